//! Keeps clients supplied with tokens for OAUTHBEARER.
//!
//! librdkafka asks for a token only while it is polled, and most of our clients sit idle or wait in
//! a blocking call. So each is handed one when it is made, and the next when two thirds of its life
//! have passed. The clients of a cluster share one token.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_model::settings::Secret;
use rowtide_model::{Error, ErrorKind, Result, lock};

const RETRY: Duration = Duration::from_secs(5);
/// An issuer may hand out the same token until its last moment.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Tokens expire by the wall clock, which may jump, and a pause does not follow it.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Token {
    pub value: Secret,
    pub expires: Timestamp,
    /// Whose it is, for messages.
    pub principal: String,
    /// Names and values for the broker.
    pub extensions: Vec<[String; 2]>,
}

impl Token {
    pub fn has_expired(&self) -> bool {
        until(self.expires).is_zero()
    }
}

fn until(time: Timestamp) -> Duration {
    let left = time.duration_since(Timestamp::now());
    left.try_into().unwrap_or_default()
}

/// The time after `span`, or the last one that there is.
pub(super) fn after(span: Duration) -> Timestamp {
    Timestamp::now().checked_add(span).unwrap_or(Timestamp::MAX)
}

#[derive(Clone)]
struct Held {
    token: Arc<Token>,
    renew: Timestamp,
}

pub(crate) struct Tokens {
    issue: Box<dyn Fn() -> Result<Token> + Send + Sync>,
    held: Mutex<Option<Held>>,
}

/// Dropping it ends the supply.
pub(crate) struct Renewal {
    _stop: mpsc::Sender<()>,
}

impl Tokens {
    pub(super) fn new(issue: impl Fn() -> Result<Token> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            issue: Box::new(issue),
            held: Mutex::default(),
        })
    }

    /// Hands over a token now, and the later ones from a thread.
    pub fn supply(
        self: &Arc<Self>,
        hand_over: impl Fn(&Token) -> Result<()> + Send + 'static,
    ) -> Result<Renewal> {
        let tokens = self.clone();
        let step = move || {
            let held = tokens.current()?;
            hand_over(&held.token)?;
            Ok::<_, Error>(until(held.renew).min(LONGEST_PAUSE))
        };
        let mut pause = step()?;
        let (stop, stopped) = mpsc::channel();
        let renew = move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                // The client then fails to log in, and the one that replaces it reports the cause.
                pause = step().unwrap_or(RETRY);
            }
        };
        let started = thread::Builder::new().spawn(renew);
        started.map_err(|cause| Error::transient("cannot start a thread").because(cause))?;
        Ok(Renewal { _stop: stop })
    }

    fn current(&self) -> Result<Held> {
        let mut slot = lock(&self.held);
        let valid = |held: &Held| !held.token.has_expired();
        if let Some(held) = slot
            .clone()
            .filter(|it| valid(it) && !until(it.renew).is_zero())
        {
            return Ok(held);
        }
        let (token, pause) = match (self.fresh(), &*slot) {
            (Ok(token), _) => {
                let pause = until(token.expires) / 3 * 2;
                (Arc::new(token), pause.max(SHORTEST_PAUSE))
            }
            (Err(error), Some(held)) if valid(held) => {
                tracing::warn!(
                    remedy = error.remedy(),
                    "{}; the last token is still valid",
                    error.message()
                );
                (held.token.clone(), RETRY)
            }
            // Settings that have worked are taken to be right, and the issuer to be at fault.
            (Err(error), Some(_)) => return Err(error.with_kind(ErrorKind::Transient)),
            (Err(error), None) => return Err(error),
        };
        let renew = after(pause);
        Ok(slot.insert(Held { token, renew }).clone())
    }

    fn fresh(&self) -> Result<Token> {
        let token = (self.issue)().and_then(|token| match token.has_expired() {
            true => Err(Error::stop(format!("it expired at {}", token.expires))
                .help("renew it, or correct this machine's clock")),
            false => Ok(token),
        });
        token.map_err(|error| error.during("cannot get a token for Kafka"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(value: &str, expires: Timestamp) -> Token {
        Token {
            value: Secret::new(value),
            expires,
            principal: String::new(),
            extensions: Vec::new(),
        }
    }

    #[test]
    fn a_token_is_shared_until_it_is_due_and_outlasts_a_failed_renewal() {
        let later = after(Duration::from_secs(3600));
        let refusal = || Err(Error::stop("refused"));
        let answers = [
            refusal(),
            Ok(token("a", later)),
            refusal(),
            Ok(token("b", later)),
            refusal(),
        ];
        let answers = Mutex::new(answers.into_iter());
        let tokens = Tokens::new(move || lock(&answers).next().unwrap());
        let current = || {
            tokens
                .current()
                .map(|it| it.token.value.expose().to_owned())
        };
        let make_due = || lock(&tokens.held).as_mut().unwrap().renew = Timestamp::UNIX_EPOCH;

        assert!(!current().unwrap_err().is_transient());
        assert_eq!([current().unwrap(), current().unwrap()], ["a", "a"]);
        make_due();
        assert_eq!([current().unwrap(), current().unwrap()], ["a", "a"]);
        make_due();
        assert_eq!(current().unwrap(), "b");
        lock(&tokens.held).as_mut().unwrap().token = token("b", Timestamp::UNIX_EPOCH).into();
        assert!(current().unwrap_err().is_transient());
    }
}
