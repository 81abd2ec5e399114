//! Rowtide's built-in schema registry, served alone.

use std::path::Path;
use std::sync::OnceLock;

use rowtide_servers::free_port;

use crate::{Broker, Rowtide, Running};

/// A running `rowtide registry`.
pub struct Registry {
    url: String,
    _process: Running,
}

impl Registry {
    /// The one that serves the shared broker's schemas.
    pub fn shared(binary: impl AsRef<Path>) -> &'static Self {
        static SHARED: OnceLock<Registry> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(binary, Broker::shared()))
    }

    pub fn start(binary: impl AsRef<Path>, broker: &Broker) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let url = format!("http://{address}");
        let mut process = Rowtide::new(binary.as_ref())
            .quiet()
            .args(["registry", &broker.url(), "--listen", &address])
            .spawn();
        process.wait_until("the registry to answer", |_| {
            let reply = crate::http().get(format!("{url}/subjects")).send();
            reply.is_ok_and(|reply| reply.status().is_success())
        });
        Self {
            url,
            _process: process,
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }
}
