//! One connection on which the server sends its log.
//!
//! The server never reads from it again, and learns that we have gone when a write fails. The
//! heartbeats see to it that there is one within a second.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::CatchUnwind;
use futures_util::{FutureExt, StreamExt};
use mysql_async::binlog::events::Event as Framed;
use mysql_async::{BinlogStream, BinlogStreamRequest};
use rowtide_client_mysql::{Address, Connection, from_driver};
use rowtide_model::{Error, Result};

use crate::event::{Event, Header, code};
use crate::{Coordinates, File, Start, damaged, files, gap, identity};

/// After the four bytes that mark a file as a binlog.
pub const FIRST_OFFSET: u64 = 4;

/// Heartbeats twice a second. A sink may stall for a day before the server gives up on us.
/// Capability 4 makes MariaDB send its own GTID events.
const SETTINGS: &str = "SET @master_heartbeat_period = 500000000,
    @source_heartbeat_period = 500000000, @mariadb_slave_capability = 4, net_write_timeout = 86400";

pub(crate) struct Dump {
    /// The driver panics on some damaged events.
    stream: CatchUnwind<AssertUnwindSafe<BinlogStream>>,
    early: Option<Result<Event>>,
    timeout: Duration,
    /// As of the dump's start.
    pub files: Vec<File>,
    /// The start that was asked for, if the dump begins before it.
    pub skip_to: Option<Coordinates>,
}

impl Dump {
    /// `server` is the identity of the one that must answer.
    pub async fn open(
        address: &Address,
        start: &Start,
        server: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        // An event may be larger than max_allowed_packet: an update holds its row twice.
        let connection = Connection::open_for_large_packets(address).await?;
        let requested = Self::request(connection, start, server, timeout);
        (tokio::time::timeout(timeout, requested).await).map_err(|_| silent(timeout))?
    }

    async fn request(
        mut connection: Connection,
        start: &Start,
        server: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        if let Some(server) = server
            && server != identity(&mut connection).await?
        {
            return Err(Error::transient("another server answers at the address"));
        }
        connection.execute(SETTINGS).await?;
        let files = files(&mut connection).await?;
        let is_mariadb = connection.server().is_mariadb;
        // The server ends a dump when another comes with the same id. People pick small ones.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..u32::MAX));
        let mut skip_to = None;
        let request = match start {
            Start::At(at) => {
                let file = files.iter().find(|file| file.number == at.file);
                let file = file.filter(|file| at.offset <= file.size);
                let file = file.ok_or_else(|| gap(format!("the binlog no longer has {at}")))?;
                // A request has 32 bits for the offset.
                skip_to = (at.offset > u32::MAX.into()).then_some(*at);
                let offset = skip_to.map_or(at.offset.max(FIRST_OFFSET), |_| FIRST_OFFSET);
                request.with_filename(file.name.as_bytes()).with_pos(offset)
            }
            Start::After(gtids) if !gtids.suit(is_mariadb) => {
                return Err(gap("MySQL and MariaDB do not know each other's GTIDs"));
            }
            Start::After(gtids) if is_mariadb => {
                // Strict: the server must have these very transactions, not merely later ones.
                let state =
                    format!("SET @slave_connect_state = '{gtids}', @slave_gtid_strict_mode = 1");
                connection.execute(state).await?;
                request
            }
            Start::After(gtids) => request.with_gtid().with_gtid_set(gtids.sids()?),
        };
        let stream = connection.into_driver().get_binlog_stream(request).await;
        Ok(Self {
            stream: AssertUnwindSafe(stream.map_err(failure)?).catch_unwind(),
            early: None,
            timeout,
            files,
            skip_to,
        })
    }

    /// The next event, if it has arrived.
    pub fn try_next(&mut self) -> Option<Result<Event>> {
        (self.early.take()).or_else(|| self.stream.next().now_or_never().map(received))
    }

    pub async fn next(&mut self) -> Result<Event> {
        if let Some(event) = self.try_next() {
            return event;
        }
        let next = tokio::time::timeout(self.timeout, self.stream.next()).await;
        received(next.map_err(|_| silent(self.timeout))?)
    }

    /// The driver keeps an inflated transaction until it is asked for the event after that.
    pub fn free_inflated(&mut self) {
        self.early = self.try_next();
    }
}

fn received(next: Option<std::thread::Result<mysql_async::Result<Framed>>>) -> Result<Event> {
    match next {
        Some(Ok(Ok(framed))) => Ok(adopt(framed)),
        Some(Ok(Err(error))) => Err(failure(error)),
        Some(Err(_)) => Err(damaged("an event cannot be framed").during("cannot read the binlog")),
        None => Err(Error::transient(
            "the server has stopped sending its binlog",
        )),
    }
}

struct Body(Framed);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.data()
    }
}

fn adopt(framed: Framed) -> Event {
    let (header, footer) = (framed.header(), framed.footer());
    let header = Header {
        time: header.timestamp(),
        code: header.event_type_raw(),
        server_id: header.server_id(),
        size: header.event_size(),
        end: header.log_pos(),
        flags: header.flags_raw(),
    };
    let is_inflated = !footer.get_checksum_enabled();
    let algorithm = footer.get_checksum_alg();
    let algorithm = algorithm.map_or(u8::MAX, |known| known.map_or(u8::MAX, |known| known as u8));
    let checksum = framed.checksum().filter(|_| algorithm != 0 && !is_inflated);
    let body = match header.code {
        // The driver has taken the algorithm off the end.
        code::FORMAT_DESCRIPTION => [framed.data(), &[algorithm]].concat().into(),
        _ => Bytes::from_owner(Body(framed)),
    };
    Event {
        header,
        body,
        checksum,
        is_inflated,
    }
}

fn failure(error: mysql_async::Error) -> Error {
    const CANNOT_SEND_LOG: u16 = 1236;
    const SAME_REPLICA_ID: u16 = 4052;
    /// Every fault of a dump has the one number, so only words tell those that pass.
    const PASSING: [&str; 6] = [
        "same server_",
        "net_write",
        "net_flush",
        "heartbeat",
        "memory",
        "Unknown error",
    ];
    match error {
        mysql_async::Error::Server(error)
            if matches!(error.code, CANNOT_SEND_LOG | SAME_REPLICA_ID) =>
        {
            let what = "the server cannot send its binlog";
            match PASSING.iter().any(|words| error.message.contains(words)) {
                true => Error::transient(what).because(error.message),
                false => gap(what).because(error.message),
            }
        }
        error => from_driver(error),
    }
}

fn silent(timeout: Duration) -> Error {
    Error::transient(format!("the server has sent nothing for {timeout:?}"))
}
