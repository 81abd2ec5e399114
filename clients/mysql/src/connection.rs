//! One session, under settings that pin how text is read and shown, whatever the server's defaults.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, Row, Value};
use rowtide_model::{Error, Result};

use crate::errors::{from_driver, from_server, number};
use crate::tls::Mode;
use crate::{Address, quote_ident};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(30);
const UNKNOWN_DATABASE: u16 = 1049;

/// A pipeline may be idle for long, and this `wait_timeout` is the most that every platform takes.
const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', lc_messages = 'en_US',
    sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
    autocommit = 1, completion_type = 0, sql_auto_is_null = 0, sql_safe_updates = 0,
    sql_select_limit = 18446744073709551615, sql_quote_show_create = 1, sql_notes = 1,
    wait_timeout = 2147483";

pub type Rows = Vec<Vec<Option<String>>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Server {
    pub is_mariadb: bool,
    pub version: (u16, u16, u16),
    /// `max_allowed_packet`.
    pub longest_packet: usize,
    /// `local_infile`.
    pub allows_loading: bool,
}

impl Server {
    /// The statement that shows the binlog's end and its filters.
    pub fn show_log_status(self) -> &'static str {
        match self.is_mariadb || self.version < (8, 2, 0) {
            true => "SHOW MASTER STATUS",
            false => "SHOW BINARY LOG STATUS",
        }
    }
}

/// Dropping it closes it, which rolls back its transaction.
pub struct Connection {
    conn: Conn,
    server: Server,
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Self> {
        Self::open_with(address, None).await
    }

    /// Accepts packets of up to 1 GiB, whatever the server's `max_allowed_packet`.
    pub async fn open_for_large_packets(address: &Address) -> Result<Self> {
        Self::open_with(address, Some(1 << 30)).await
    }

    async fn open_with(address: &Address, longest_packet: Option<usize>) -> Result<Self> {
        let opened = Self::log_in(address, longest_packet);
        let opened = tokio::time::timeout(CONNECT_LIMIT, opened).await;
        let opened = opened.unwrap_or_else(|_| Err(Error::transient("the server does not answer")));
        opened.map_err(|mut error| {
            if number(&error) == Some(UNKNOWN_DATABASE) {
                let name = quote_ident(&address.database);
                error = error.help(format!("run CREATE DATABASE {name}"));
            }
            error.during(format_args!("cannot connect to {address}"))
        })
    }

    async fn log_in(address: &Address, longest_packet: Option<usize>) -> Result<Self> {
        let options = (address.tls.builder()?)
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            .user(Some(&address.user))
            .pass(address.password.as_ref().map(|secret| secret.expose()))
            .db_name(Some(&address.database))
            .prefer_socket(false)
            .max_allowed_packet(longest_packet)
            .tcp_keepalive(Some(KEEPALIVE))
            .client_found_rows(true);
        let conn = match Conn::new(options.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if address.tls.mode == Mode::Preferred =>
            {
                Conn::new(options.ssl_opts(None)).await
            }
            conn => conn,
        };
        let mut connection = Self {
            conn: conn.map_err(from_driver)?,
            server: Server::default(),
        };
        connection.execute(SETTINGS).await?;
        let facts = "SELECT @@version, @@max_allowed_packet, @@local_infile";
        let [version, packet, loading] = connection.row(facts).await?;
        connection.server = Server {
            is_mariadb: version.contains("MariaDB"),
            version: connection.conn.server_version(),
            longest_packet: packet.parse().map_err(|_| senseless())?,
            allows_loading: loading == "1",
        };
        Ok(connection)
    }

    pub fn server(&self) -> Server {
        self.server
    }

    /// For what only the driver can do. Pass its errors through [`from_driver`].
    pub fn driver(&mut self) -> &mut Conn {
        &mut self.conn
    }

    pub fn into_driver(self) -> Conn {
        self.conn
    }

    /// Tells this server from others, its replicas included.
    pub async fn server_identity(&mut self) -> Result<String> {
        let sql = match self.server.is_mariadb {
            true => "SELECT CONCAT_WS(':', @@hostname, @@port, @@server_id)",
            false => "SELECT @@server_uuid",
        };
        self.row(sql).await.map(|[identity]| identity)
    }

    pub async fn in_transaction(&mut self) -> Result<bool> {
        // An error, which may have been the last answer, says nothing of the session's state.
        self.conn.ping().await.map_err(from_driver)?;
        let status = self.conn.last_ok_packet().map(|ok| ok.status_flags());
        Ok(status.is_some_and(|status| status.contains(StatusFlags::SERVER_STATUS_IN_TRANS)))
    }

    /// Returns how many rows the statement, or the first of several, has matched or inserted.
    pub async fn execute(&mut self, sql: impl AsRef<[u8]>) -> Result<u64> {
        let result = self.conn.query_iter(sql.as_ref()).await;
        let result = result.map_err(from_driver)?;
        let count = result.affected_rows();
        result.drop_result().await.map_err(from_driver)?;
        Ok(count)
    }

    /// Runs a `LOAD DATA LOCAL` that reads `data`. No request of the server's ever reaches a file.
    pub async fn load(&mut self, sql: &str, data: Vec<u8>) -> Result<u64> {
        let (data, most) = (
            Bytes::from(data),
            self.server.longest_packet.min(1 << 17) / 2,
        );
        let packets = (0..data.len())
            .step_by(most)
            .map(move |start| Ok(data.slice(start..data.len().min(start + most))));
        (self.conn).set_infile_handler(async move { Ok(stream::iter(packets).boxed()) });
        self.execute(sql).await
    }

    /// The warnings and notes of the last statement, each as the error that it would be.
    pub async fn warnings(&mut self) -> Result<Vec<Error>> {
        let count = self.conn.get_warnings();
        if count == 0 {
            return Ok(Vec::new());
        }
        let warnings = self.texts("SHOW WARNINGS").await?;
        let read = |[_, number, message]: [String; 3]| {
            from_server(number.parse().unwrap_or_default(), &message)
        };
        let unlisted = (warnings.len() < count.into()).then(|| {
            Error::stop("the server has more warnings than it shows")
                .help("raise its max_error_count")
        });
        Ok(warnings.into_iter().map(read).chain(unlisted).collect())
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Rows> {
        let rows: Vec<Row> = self.conn.query(sql).await.map_err(from_driver)?;
        let text = |value| match value {
            Some(Value::Bytes(bytes)) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        let read = |row: Row| row.unwrap_raw().into_iter().map(text).collect();
        Ok(rows.into_iter().map(read).collect())
    }

    /// The first `N` columns of each row, with NULL as the empty text.
    pub async fn texts<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let read = |row: Vec<Option<String>>| {
            let texts = Vec::from_iter(row.into_iter().take(N).map(Option::unwrap_or_default));
            texts.try_into().map_err(|_| senseless())
        };
        self.rows(sql).await?.into_iter().map(read).collect()
    }

    /// As [`Connection::texts`], for a query that has one row.
    pub async fn row<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.texts(sql).await?.pop().ok_or_else(senseless)
    }
}

fn senseless() -> Error {
    Error::stop("cannot make sense of the server's answer")
        .help("check that the host and the port are those of a MySQL or MariaDB server")
}
