//! Waits until nothing is left that could commit a row behind the values that we have seen.
//!
//! Whoever took such a value did so before we saw a higher one, and has either ended or is still
//! active now. So it is enough to list what is active, and to wait for those alone. A fixed delay
//! would lose the rows of any transaction that outlasts it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowtide_model::{Error, Finding, Result, lock};

use crate::config::Config;
use crate::database::{Activity, Session};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A longer wait is reported.
const NOTABLE: Duration = Duration::from_secs(3);

/// What is keeping us, and when we last saw it.
#[derive(Default)]
pub struct Waiting(Mutex<Option<(String, Instant)>>);

/// With a delay the user has accepted that we may see nothing.
pub async fn activity<S: Session>(
    session: &mut S,
    config: &Config,
) -> Result<Result<Activity, Finding>> {
    Ok(match config.in_time(session.activity()).await? {
        Err(_) if !config.delay.is_zero() => Ok(Activity::default()),
        Err(Finding {
            problem, remedy, ..
        }) => Err(Finding::blocker(
            format!("{problem}, so a row that commits late would be missed"),
            format!(
                "{remedy}, or set timestamp.delay.interval.ms to longer than any commit can take to show here"
            ),
        )),
        Ok(activity) => Ok(activity),
    })
}

impl Waiting {
    pub async fn outlast<S: Session>(&self, session: &mut S, config: &Config) -> Result<()> {
        let refuse = |finding: Finding| Error::stop(finding.problem).help(finding.remedy);
        let mut awaited = activity(session, config).await?.map_err(refuse)?;
        let (listed, mut pause) = (Instant::now(), FIRST_PAUSE);
        while let Some(name) = awaited.first() {
            if listed.elapsed() > NOTABLE {
                *lock(&self.0) = Some((name.clone(), Instant::now()));
            }
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            let waited = listed.elapsed();
            awaited.narrow(activity(session, config).await?.map_err(refuse)?, waited);
        }
        *lock(&self.0) = None;
        Ok(())
    }

    pub fn alert(&self) -> Option<Finding> {
        // The wait may have been cancelled.
        let (name, _) = lock(&self.0)
            .clone()
            .filter(|(_, seen)| seen.elapsed() < NOTABLE)?;
        Some(Finding::advice(
            format!("polling waits for {name}, which may yet commit rows"),
            "nothing is lost; end it if it was left open by mistake",
        ))
    }
}

impl Activity {
    fn first(&self) -> Option<&String> {
        let running = self.running.first().map(|(name, _)| name);
        running.or(self.uncommitted.first())
    }

    /// Keeps what is still there `now`, which is at least `waited` after the first look.
    fn narrow(&mut self, now: Self, waited: Duration) {
        match self.running.is_empty() {
            true => self.uncommitted.retain(|it| now.uncommitted.contains(it)),
            false => self.uncommitted = now.uncommitted,
        }
        let is_as_old = |age: Duration| age + Duration::from_secs(1) >= waited;
        self.running.retain(|(name, _)| {
            let is_it = |(other, age): &(String, Option<Duration>)| {
                other == name && age.is_none_or(is_as_old)
            };
            now.running.iter().any(is_it)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(running: &[(&str, u64)], uncommitted: &[&str]) -> Activity {
        let aged = |&(name, age): &(&str, u64)| (name.to_owned(), Some(Duration::from_secs(age)));
        Activity {
            running: running.iter().map(aged).collect(),
            uncommitted: uncommitted.iter().map(ToString::to_string).collect(),
        }
    }

    #[test]
    fn waits_for_what_a_statement_leaves_open_and_for_nothing_later() {
        let mut awaited = look(&[("a", 0)], &[]);
        for (seconds, now, expected) in [
            (5, look(&[("a", 4), ("b", 0)], &[]), Some("a")),
            // Another statement on the same connection.
            (6, look(&[("a", 0), ("b", 1)], &["t"]), Some("t")),
            (7, look(&[("b", 2)], &["t", "u"]), Some("t")),
            (8, look(&[("b", 3)], &["u"]), None),
        ] {
            awaited.narrow(now, Duration::from_secs(seconds));
            assert_eq!(awaited.first().map(String::as_str), expected, "{seconds}");
        }
    }
}
