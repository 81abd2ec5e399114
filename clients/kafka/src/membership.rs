//! Membership of a group, whose coordinator finds out who is alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use rowtide_model::{Error, Result};
use tokio::sync::watch;

use crate::error::{from_code, from_kafka};
use crate::handle::{ANSWER, Handle, Reports, blocking};
use crate::{ClientSettings, Cluster, native};

/// How soon the member's thread notices that it is to leave.
const STEP: Duration = Duration::from_millis(50);

/// Who is in a group.
pub enum Members {
    /// The client ids of its consumers.
    Consumers(Vec<String>),
    /// The hosts of members that speak another protocol, as the workers of Kafka Connect do.
    Others(Vec<String>),
}

/// How a member shows that it is alive.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub heartbeat: Duration,
    pub session: Duration,
}

/// A member. It joins again by itself whenever the coordinator has dropped it.
pub struct Membership {
    leaving: Arc<AtomicBool>,
    /// Why the group refuses it. The sender goes once it has left.
    refusal: watch::Receiver<Option<Error>>,
}

impl Membership {
    /// A consumer can only join for the sake of some `topic`. What it reads there is dropped.
    pub async fn join(
        settings: &ClientSettings,
        (group, topic): (&str, &str),
        client: &str,
        pulse: Pulse,
    ) -> Result<Self> {
        let millis = |span: Duration| span.as_millis().to_string();
        let setup = settings.client(&[
            ("group.id", group),
            ("client.id", client),
            ("group.protocol", "classic"),
            ("heartbeat.interval.ms", &millis(pulse.heartbeat)),
            ("session.timeout.ms", &millis(pulse.session)),
            // librdkafka refuses a session that is longer than this.
            (
                "max.poll.interval.ms",
                &millis(pulse.session.max(Duration::from_secs(300))),
            ),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "latest"),
        ]);
        let consumer = blocking(move || Handle::<BaseConsumer<Reports>>::new(&setup)).await?;
        let what = format!("cannot join group {group}");
        (consumer.subscribe(&[topic])).map_err(|error| from_kafka(&error, &what))?;

        let (leaving, (refuse, refusal)) = (Arc::<AtomicBool>::default(), watch::channel(None));
        let is_leaving = leaving.clone();
        let serve = move || {
            while !is_leaving.load(Ordering::Relaxed) {
                let code = consumer.poll(STEP).and_then(Result::err);
                let code = code.and_then(|error| error.rdkafka_error_code());
                if let Some((code, remedy)) = code.and_then(|it| Some((it, remedy(it)?))) {
                    refuse.send_replace(Some(Error::stop(format!("{what}: {code}")).help(remedy)));
                }
            }
            // This leaves the group, which `leave` learns from the end of `refuse`.
            consumer.close_here();
        };
        let spawned = thread::Builder::new().spawn(serve);
        spawned.map_err(|cause| Error::stop("cannot start a thread").because(cause))?;
        Ok(Self { leaving, refusal })
    }

    /// Waits until the group refuses this member for good, which as a rule is never.
    pub async fn refusal(&self) -> Error {
        let mut refusal = self.refusal.clone();
        let found = refusal.wait_for(Option::is_some).await.ok();
        let found = found.and_then(|it| it.clone());
        found.unwrap_or_else(|| Error::stop("the group's client has ended"))
    }

    /// Tells the coordinator, so that nobody waits for the session to run out.
    pub async fn leave(mut self) {
        self.leaving.store(true, Ordering::Relaxed);
        let left = self.refusal.wait_for(|_| false);
        let _ = tokio::time::timeout(Duration::from_secs(2), left).await;
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leaving.store(true, Ordering::Relaxed);
    }
}

fn remedy(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::GroupAuthorizationFailed => "grant this user Read on the group",
        Code::InconsistentGroupProtocol => {
            "stop the group's other members, such as Java workers, or choose another group.id"
        }
        Code::InvalidSessionTimeout => {
            "keep session.timeout.ms between the brokers' group.min.session.timeout.ms and \
             group.max.session.timeout.ms"
        }
        _ => return None,
    })
}

impl Cluster {
    /// A group that does not exist has no members.
    pub async fn members(self: &Arc<Self>, group: &str) -> Result<Members> {
        let group = group.to_owned();
        self.run(move |cluster| {
            let (session, what) = (cluster.session()?, format!("cannot describe group {group}"));
            match native::group_clients(&session, &group) {
                Ok(clients) => Ok(Members::Consumers(clients)),
                Err(Code::GroupIdNotFound) => Ok(Members::Consumers(Vec::new())),
                // Only this call knows other protocols. It needs an answer from every broker.
                Err(Code::InvalidArgument) => {
                    let list = session
                        .native
                        .client()
                        .fetch_group_list(Some(&group), ANSWER);
                    let list = list.map_err(|error| from_kafka(&error, &what))?;
                    let members = list.groups().iter().flat_map(|it| it.members());
                    let hosts = members.map(|it| it.client_host().trim_start_matches('/').into());
                    Ok(Members::Others(hosts.collect()))
                }
                Err(code) => Err(match remedy(code) {
                    Some(remedy) => Error::stop(format!("{what}: {code}")).help(remedy),
                    None => from_code(code, what),
                }),
            }
        })
        .await
    }
}
