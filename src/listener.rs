//! `--listen`. Loopback is open to this machine's programs, but not to web pages that point their
//! own host name at it (DNS rebinding). Any other address needs a decision about credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::sha::sha256;
use rowtide_model::{Error, Result};
use serde_json::json;
use tokio::net::TcpListener;

#[derive(Clone, Copy)]
pub struct Listener {
    address: SocketAddr,
    /// The digest of `user:password`. Comparing digests tells a guesser nothing by its timing.
    credential: Option<[u8; 32]>,
}

impl Listener {
    /// It does no I/O.
    pub fn new(address: &str, auth: Option<&str>) -> Result<Self> {
        let port = address
            .trim_start_matches("localhost")
            .trim_start_matches(':');
        let local = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let address: SocketAddr = local.or_else(|_| address.parse()).map_err(|_| {
            Error::usage("--listen is not an address")
                .help("give a port such as 8081, or an IP address and port such as 0.0.0.0:8081")
        })?;
        let credential = match auth {
            Some("none") => None,
            Some(login) if login.split_once(':').is_some_and(|it| !it.1.is_empty()) => {
                Some(sha256(login.as_bytes()))
            }
            Some(_) => {
                return Err(Error::usage(
                    "--listen-auth (or ROWTIDE_LISTEN_AUTH) is neither USER:PASSWORD nor `none`",
                ));
            }
            None if address.ip().is_loopback() => None,
            None => {
                return Err(Error::usage(format!(
                    "other machines could reach {address}, and no credential is set"
                ))
                .help("set ROWTIDE_LISTEN_AUTH=USER:PASSWORD, or add --listen-auth none"));
            }
        };
        Ok(Self {
            address,
            credential,
        })
    }

    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves in the background, until the process ends. Returns its URL.
    pub async fn serve(self, routes: Router) -> Result<String> {
        let refuse = |cause| {
            Error::stop(format!("cannot listen on {}", self.address))
                .because(cause)
                .help("choose another address with --listen")
        };
        let socket = TcpListener::bind(self.address).await.map_err(refuse)?;
        let url = format!("http://{}", socket.local_addr().map_err(refuse)?);
        let routes = routes.layer(middleware::from_fn_with_state(self, Self::guard));
        tokio::spawn(axum::serve(socket, routes).into_future());
        Ok(url)
    }

    async fn guard(State(this): State<Self>, request: Request, next: Next) -> Response {
        let is_probe = matches!(request.uri().path(), "/health" | "/health/pipelines");
        match this.refusal(request.headers()) {
            None => next.run(request).await,
            // Probes carry no credentials, so they get the verdict without names and errors.
            Some(refusal) if is_probe && refusal.status() == StatusCode::UNAUTHORIZED => {
                let status = next.run(request).await.status();
                (status, Json(json!({"healthy": status.is_success()}))).into_response()
            }
            Some(refusal) => refusal,
        }
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let host = headers.get(header::HOST);
        if self.address.ip().is_loopback() && host.is_some_and(|host| !is_local(host.as_bytes())) {
            let why = "this listener only answers to localhost and loopback addresses";
            return Some(fault(StatusCode::FORBIDDEN, why).into_response());
        }
        let expected = self.credential?;
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"rowtide\"")];
        let why = "send the listener's user and password, by basic auth";
        (login(headers).map(|login| sha256(&login)) != Some(expected))
            .then(|| (challenge, fault(StatusCode::UNAUTHORIZED, why)).into_response())
    }
}

/// In the form that the clients of Kafka Connect and of a schema registry read.
fn fault(status: StatusCode, message: &str) -> (StatusCode, Json<serde_json::Value>) {
    (
        status,
        Json(json!({"error_code": status.as_u16(), "message": message})),
    )
}

fn is_local(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn login(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?
        .split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok();
    login.filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(listener: Listener, name: header::HeaderName, text: &str) -> u16 {
        let headers = HeaderMap::from_iter([(name, text.parse().unwrap())]);
        let refusal = listener.refusal(&headers);
        refusal.map_or(200, |refusal| refusal.status().as_u16())
    }

    #[test]
    fn a_bare_port_is_on_loopback() {
        for address in ["8081", ":8081", "localhost:8081", "127.0.0.1:8081"] {
            let listener = Listener::new(address, None).unwrap();
            assert_eq!(listener.address.to_string(), "127.0.0.1:8081");
        }
    }

    #[test]
    fn any_other_address_needs_a_decision() {
        for (auth, accepted) in [
            (None, false),
            (Some(""), false),
            (Some("ann:"), false),
            (Some("none"), true),
            (Some("ann:pw"), true),
        ] {
            assert_eq!(Listener::new("0.0.0.0:1", auth).is_ok(), accepted);
        }
    }

    #[test]
    fn loopback_answers_only_to_local_names() {
        let listener = Listener::new("8081", None).unwrap();
        for (host, status) in [
            ("localhost:8081", 200),
            ("127.0.0.1", 200),
            ("[::1]:8081", 200),
            ("localhost.example:8081", 403),
            ("127.0.0.1.example", 403),
        ] {
            assert_eq!(answer(listener, header::HOST, host), status, "{host}");
        }
    }

    #[test]
    fn a_credential_must_match() {
        let listener = Listener::new("0.0.0.0:1", Some("ann:pw")).unwrap();
        for (login, status) in [("ann:pw", 200), ("ann:px", 401), ("", 401)] {
            let basic = format!("Basic {}", BASE64_STANDARD.encode(login));
            assert_eq!(answer(listener, header::AUTHORIZATION, &basic), status);
        }
    }
}
