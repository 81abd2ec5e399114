//! From an address to a session: each host in turn, with or without TLS, then the pinned settings.

use std::{io, net::SocketAddr, os::fd::AsFd};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rowtide_model::{Error, Result};
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream, lookup_host},
    time::timeout,
};

use super::{
    Connection, Mode, auth,
    errors::{lost, unsendable, violation},
    tls,
    wire::Wire,
};
use crate::address::{Address, Server, SslMode, Target};

/// Each setting with the first server version that has it. A role or a database may set them
/// otherwise, which would change the text of values, hide rows, or cut a long copy short.
const PINNED: &[(u32, &str)] = &[
    (0, "statement_timeout = 0"),
    (170_000, "transaction_timeout = 0"),
    (0, "lock_timeout = 0"),
    (0, "idle_in_transaction_session_timeout = 0"),
    (140_000, "idle_session_timeout = 0"),
    (0, "DateStyle = 'ISO, YMD'"),
    (0, "IntervalStyle = iso_8601"),
    (0, "TimeZone = 'UTC'"),
    (0, "bytea_output = hex"),
    (0, "lc_monetary = 'C'"),
    (0, "extra_float_digits = 3"),
    (0, "standard_conforming_strings = on"),
    (0, "quote_all_identifiers = off"),
    (0, "array_nulls = on"),
    (0, "xmloption = content"),
    (0, "search_path = ''"),
    (0, "row_security = off"),
    (110_000, "jit = off"),
    (0, "default_transaction_isolation = 'read committed'"),
];

/// The SQLSTATE with which `pg_hba.conf` turns a connection down.
const NOT_ADMITTED: &str = "28000";

impl Connection {
    /// Connects to the first host that answers and suits `target_session_attrs`.
    ///
    /// An `application_name` in the address replaces the one given here.
    pub async fn open(address: &Address, mode: Mode, application_name: &str) -> Result<Self> {
        let targets = match address.target {
            Target::PreferStandby => vec![Target::Standby, Target::Any],
            target => vec![target],
        };
        let mut outages = Vec::new();
        for target in targets {
            outages.clear();
            for server in &address.servers {
                let attempt = Attempt {
                    address,
                    server,
                    mode,
                    application_name,
                    target,
                };
                let error = match attempt.connect().await {
                    Ok(connection) => return Ok(connection),
                    Err(error) => {
                        error.during(format_args!("cannot connect to Postgres at {server}"))
                    }
                };
                // As in libpq, a refusal is final: the next host is for outages.
                if !error.is_transient() {
                    return Err(error);
                }
                outages.push(error);
            }
        }
        let together = outages
            .into_iter()
            .reduce(|earlier, later| later.during(earlier.message()));
        Err(together.unwrap_or_else(|| Error::usage("the Postgres URL names no host")))
    }
}

struct Attempt<'a> {
    address: &'a Address,
    server: &'a Server,
    mode: Mode,
    application_name: &'a str,
    target: Target,
}

impl Attempt<'_> {
    async fn connect(&self) -> Result<Connection> {
        if let Some(path) = self.server.unix_socket() {
            let connect = async {
                let stream = UnixStream::connect(path)
                    .await
                    .map_err(unreachable_server)?;
                self.start_session(Wire::new(Box::new(stream), None), None)
                    .await
            };
            return self.in_time(connect).await;
        }
        let Server { host, ip, port } = self.server;
        let host = ip.map_or_else(|| host.clone(), |ip| ip.to_string());
        let look_up = async { lookup_host((host, *port)).await.map_err(unreachable_server) };
        let mut outcome = Err(unreachable_server(io::ErrorKind::NotFound.into()));
        for socket in self.in_time(look_up).await? {
            outcome = self.in_time(self.connect_by_sslmode(socket)).await;
            if !outcome.as_ref().is_err_and(Error::is_transient) {
                break;
            }
        }
        outcome
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.address.connect_timeout;
        timeout(limit, work).await.unwrap_or_else(|_| {
            Err(
                Error::transient(format!("no answer in {} s", limit.as_secs()))
                    .help("check the host, the port and any firewall, or raise connect_timeout")
                    .with_code("08006"),
            )
        })
    }

    /// `allow` and `prefer` try the other way when their first is turned down.
    async fn connect_by_sslmode(&self, socket: SocketAddr) -> Result<Connection> {
        let mode = self.address.security.mode;
        let ask_for_tls = mode >= SslMode::Prefer;
        let first = match self.connect_tcp(socket, ask_for_tls).await {
            Err(error)
                if matches!(mode, SslMode::Allow | SslMode::Prefer)
                    && matches!(error.code(), Some(NOT_ADMITTED | tls::HANDSHAKE_FAILED)) =>
            {
                error
            }
            outcome => return outcome,
        };
        let second = self.connect_tcp(socket, !ask_for_tls).await;
        second.map_err(|second| {
            if second.code() == Some(NOT_ADMITTED) {
                first
            } else {
                second
            }
        })
    }

    async fn connect_tcp(&self, socket: SocketAddr, ask_for_tls: bool) -> Result<Connection> {
        let security = &self.address.security;
        let mut tcp = TcpStream::connect(socket)
            .await
            .map_err(unreachable_server)?;
        self.tune(&tcp).map_err(lost)?;
        let handle = Some(tcp.as_fd().try_clone_to_owned().map_err(lost)?);
        if ask_for_tls && (security.direct || agrees_to_tls(&mut tcp).await?) {
            let stream = tls::handshake(tcp, &self.server.host, security).await?;
            let end_point = tls::end_point(stream.ssl());
            let session = self.start_session(Wire::new(Box::new(stream), handle), end_point);
            // TLS 1.3 refuses a certificate only now, and a reset may overtake the server's alert.
            session.await.map_err(|error| {
                match error.code() == Some("08006") && security.certificate.is_some() {
                    true => {
                        error.help("if it happens each time, check that the server trusts sslcert")
                    }
                    false => error,
                }
            })
        } else if security.mode >= SslMode::Require {
            Err(
                Error::stop("the server does not offer TLS, which this sslmode requires")
                    .help("set ssl = on in the server's configuration, or use sslmode=prefer"),
            )
        } else {
            self.start_session(Wire::new(Box::new(tcp), handle), None)
                .await
        }
    }

    fn tune(&self, tcp: &TcpStream) -> io::Result<()> {
        let socket = SockRef::from(tcp);
        if let Some(keepalive) = &self.address.keepalive {
            socket.set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(self.address.user_timeout))?;
        tcp.set_nodelay(true)
    }

    async fn start_session(
        &self,
        mut wire: Wire,
        end_point: Option<Vec<u8>>,
    ) -> Result<Connection> {
        let address = self.address;
        let name = address
            .application_name
            .as_deref()
            .unwrap_or(self.application_name);
        let parameters = [
            ("user", address.user()),
            ("database", address.database()),
            ("application_name", name),
            ("client_encoding", "UTF8"),
        ]
        .into_iter()
        .chain(
            address
                .options
                .as_deref()
                .map(|options| ("options", options)),
        )
        .chain((self.mode == Mode::Replication).then_some(("replication", "database")));
        frontend::startup_message(parameters, &mut wire.outbox).map_err(unsendable)?;
        auth::log_in(&mut wire, address, self.server, end_point).await?;

        let greeting = Greeting::read(&mut wire).await?;
        wire.inbox.allow_long_messages();
        let mut connection = Connection::new(wire, greeting.version);
        if let Some(flaw) = greeting.flaw(self.target) {
            connection.close().await;
            return Err(Error::transient(format!(
                "{flaw}, which target_session_attrs rules out"
            )));
        }
        let pinned = PINNED
            .iter()
            .filter(|(since, _)| *since <= greeting.version);
        let sql = String::from_iter(pinned.map(|(_, setting)| format!("SET {setting};")));
        connection.execute(&sql).await?;
        Ok(connection)
    }
}

/// Reads exactly one byte, so that nothing sent in the clear can pass for part of the session.
async fn agrees_to_tls(tcp: &mut TcpStream) -> Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    tcp.write_all(&request).await.map_err(lost)?;
    match tcp.read_u8().await.map_err(lost)? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        b'E' => Err(lost("the server could not start a session")),
        _ => Err(violation("it did not understand a request for TLS")),
    }
}

fn unreachable_server(cause: io::Error) -> Error {
    Error::transient(cause.to_string())
        .help("check the host and the port in the URL, and that the server is running")
        .with_code("08006")
}

/// What the server says of itself after a login.
#[derive(Default)]
struct Greeting {
    version: u32,
    is_standby: bool,
    is_read_only: bool,
}

impl Greeting {
    async fn read(wire: &mut Wire) -> Result<Self> {
        let mut greeting = Self::default();
        loop {
            let (tag, body) = auth::next_message(wire).await?;
            let body = String::from_utf8_lossy(&body);
            match (tag, body.trim_end_matches('\0').split_once('\0')) {
                (b'Z', _) => return Ok(greeting),
                (b'S', Some(("server_version", version))) => {
                    greeting.version = version_number(version)
                }
                (b'S', Some(("in_hot_standby", "on"))) => greeting.is_standby = true,
                (b'S', Some(("default_transaction_read_only", "on"))) => {
                    greeting.is_read_only = true
                }
                (b'S' | b'K', _) => {}
                _ => return Err(violation("it sent results before any request")),
            }
        }
    }

    fn flaw(&self, target: Target) -> Option<&'static str> {
        let is_read_only = self.is_standby || self.is_read_only;
        match target {
            Target::ReadWrite if is_read_only => Some("it is read-only"),
            Target::ReadOnly if !is_read_only => Some("it accepts writes"),
            Target::Primary if self.is_standby => Some("it is a standby"),
            Target::Standby if !self.is_standby => Some("it is a primary"),
            _ => None,
        }
    }
}

/// From `18.6 (Debian 18.6-1)` or `19beta1`.
fn version_number(version: &str) -> u32 {
    let mut parts = version.split(|c: char| !c.is_ascii_digit());
    let mut next = || {
        parts
            .next()
            .and_then(|part| part.parse::<u16>().ok())
            .map_or(0, u32::from)
    };
    next() * 10_000 + next()
}
