//! The servers that this process has started for all its tests, and how to restart them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use rowtide_servers::{Kafka, Mongodb, Mysql, Opensearch, Postgres, free_port};

use crate::Proxy;

/// Set by a test that has the process to itself, before it uses a server.
static ALONE: OnceLock<()> = OnceLock::new();
static SERVERS: Mutex<Vec<Server>> = Mutex::new(Vec::new());
static RESTARTS: AtomicUsize = AtomicUsize::new(0);
static KAFKA_LINK: OnceLock<Proxy> = OnceLock::new();

pub(crate) enum Server {
    Kafka(Kafka),
    Mongodb(Mongodb),
    Mysql(Mysql),
    Opensearch(Opensearch),
    Postgres(Postgres),
}

impl Server {
    /// Keeps it until the process ends, and returns its URL.
    pub fn share(self) -> String {
        let url = self.url();
        SERVERS.lock().unwrap().push(self);
        url
    }

    fn url(&self) -> String {
        match self {
            Self::Kafka(it) => it.url(),
            Self::Mongodb(it) => it.url(),
            Self::Mysql(it) => it.url(),
            Self::Opensearch(it) => it.url(),
            Self::Postgres(it) => it.url(),
        }
    }

    fn crash_and_start(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Kafka(it) => {
                it.crash();
                it.start()
            }
            Self::Mongodb(it) => {
                it.kill();
                it.start()
            }
            Self::Mysql(it) => {
                it.kill();
                it.start()
            }
            Self::Opensearch(it) => it.crash_and_start(),
            Self::Postgres(it) => {
                it.crash();
                it.start()
            }
        }
    }
}

/// Says that no other test runs in this process, so that its servers may be disturbed.
pub fn claim() {
    ALONE.get_or_init(|| ());
}

pub(crate) fn is_claimed() -> bool {
    ALONE.get().is_some()
}

/// Returns its URL. Once claimed, it is behind [`kafka_link`].
pub(crate) fn start_kafka() -> String {
    let options = Kafka::options().without_optimiser();
    if !is_claimed() {
        return Server::Kafka(options.start().expect("cannot start Kafka")).share();
    }
    let port = free_port();
    let server = options
        .advertising(port)
        .start()
        .expect("cannot start Kafka");
    KAFKA_LINK.get_or_init(|| Proxy::between(port, server.port()));
    Server::Kafka(server).share();
    format!("kafka://127.0.0.1:{port}")
}

pub(crate) fn kafka_link() -> Option<&'static Proxy> {
    KAFKA_LINK.get()
}

/// Kills the servers whose URLs have this scheme, and starts them again. Says whether there were any.
pub(crate) fn restart(scheme: &str) -> bool {
    let (mut servers, mut found) = (SERVERS.lock().unwrap(), false);
    for server in servers.iter_mut().filter(|it| it.url().starts_with(scheme)) {
        server.crash_and_start().expect("cannot restart a server");
        RESTARTS.fetch_add(1, SeqCst);
        found = true;
    }
    found
}

/// Tells a connection that it must be made anew.
pub(crate) struct Era(usize);

impl Era {
    pub fn now() -> Self {
        Self(RESTARTS.load(SeqCst))
    }

    pub fn is_over(&self) -> bool {
        self.0 != Self::now().0
    }
}
