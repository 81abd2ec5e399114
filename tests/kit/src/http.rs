//! The HTTP client for servers on loopback.

use std::sync::LazyLock;

use reqwest::blocking::Client;

use crate::PATIENCE;

/// There is only one, since making a client parses all of the system's authorities.
pub fn http() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let client = Client::builder().no_proxy().timeout(PATIENCE).build();
        client.expect("cannot make an HTTP client")
    });
    &CLIENT
}
