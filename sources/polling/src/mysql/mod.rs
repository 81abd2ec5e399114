//! MySQL and MariaDB, for a user who has SELECT and PROCESS.

mod activity;
mod describe;
mod storage;

use std::sync::Arc;

use rowtide_client_mysql::{
    Address, Connection, MARK, announce, is_running, quote_ident, quote_literal, ranges,
};
use rowtide_model::read_back::{self, Checksum};
use rowtide_model::settings::Reader;
use rowtide_model::source::{Identity, Layout, Rows, Source};
use rowtide_model::{Envelope, Error, Event, Finding, Result, Type, async_trait};
use rowtide_mysql_copy::{Splitter, Subject, part_source, prepare_reader, read_rows};
use rowtide_mysql_values::Mappings;

use crate::config::Config;
use crate::database::{
    Activity, Cell, Described, Descriptions, Relation, Session, Splittable, Term, is_plain_number,
    senseless,
};
use crate::ranges::Ranges;
use crate::source::PollingSource;
use crate::time::{self, Moment};

/// Whatever the server's default, we must not see what may be rolled back, nor take locks.
const SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY";

pub fn source(url: &str, reader: &mut Reader<'_>) -> Result<Arc<dyn Source>> {
    let config = Config::read_checked(reader);
    let mappings = Mappings::new(&config.mappings).unwrap_or_else(|(key, problem)| {
        reader.refuse(&format!("column.map.{key}"), &problem);
        Mappings::default()
    });
    let server = Arc::new(Server {
        address: Address::parse(url)?,
        mappings,
        splitter: Default::default(),
    });
    Ok(PollingSource::<Mysql>::shared(server, config))
}

pub struct Server {
    address: Address,
    mappings: Mappings,
    /// It keeps what it has learnt when a snapshot is given up.
    splitter: tokio::sync::Mutex<Splitter>,
}

pub struct Mysql {
    connection: Connection,
    database: String,
    config: Arc<Config>,
    server: Arc<Server>,
    /// Whether it is set up to read rows.
    is_reader: bool,
}

impl Mysql {
    async fn become_reader(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_reader, true) {
            true => Ok(()),
            false => {
                self.config
                    .in_time(prepare_reader(&mut self.connection))
                    .await
            }
        }
    }

    /// A reader has text sent unconverted, and the server then calls every column of a result binary.
    async fn stop_reading(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_reader) {
            self.connection.execute("SET NAMES utf8mb4").await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Session for Mysql {
    type Address = Arc<Server>;
    type Reading = Subject;

    const CONVERTS_WALL_CLOCK: bool = true;

    async fn connect(server: &Arc<Server>, config: &Arc<Config>) -> Result<Self> {
        let mut connection = Connection::open(&server.address).await?;
        connection.execute(SETTINGS).await?;
        if !connection.server().is_mariadb {
            // AUTO_INCREMENT would come from a cache that is up to a day old.
            (connection.execute("SET information_schema_stats_expiry = 0")).await?;
        }
        Ok(Self {
            connection,
            database: server.address.database().to_owned(),
            config: config.clone(),
            server: server.clone(),
            is_reader: false,
        })
    }

    async fn identity(&mut self) -> Result<Identity> {
        Ok(Identity {
            label: self.database.clone(),
            id: format!("{} on MySQL", self.database),
        })
    }

    async fn location(&mut self) -> Result<String> {
        let server = self.connection.server_identity().await?;
        Ok(format!("{server}/{}", self.database))
    }

    async fn announce(&mut self, pipeline: &str) -> Result<()> {
        announce(&mut self.connection, pipeline).await.map(drop)
    }

    async fn is_announced(&mut self, pipeline: &str) -> Result<bool> {
        is_running(&mut self.connection, pipeline).await
    }

    async fn relations(&mut self) -> Result<Vec<Relation>> {
        self.list().await
    }

    async fn describe(
        &mut self,
        relations: &[Relation],
        designs: bool,
    ) -> Result<Descriptions<Subject>> {
        self.stop_reading().await?;
        self.describe_all(relations, designs).await
    }

    async fn describe_query(&mut self, from: String) -> Result<Described<Subject>> {
        self.stop_reading().await?;
        self.describe_result(crate::database::QUERY, from).await
    }

    async fn now(&mut self) -> Result<i64> {
        let [now] = self.connection.row("SELECT UTC_TIMESTAMP(6)").await?;
        Ok(Moment::parse(now.as_bytes()).ok_or_else(senseless)?.micros)
    }

    async fn wall_clock(&mut self, instants: [i64; 3]) -> Result<[i64; 3]> {
        let zone = match self.config.zone.as_deref() {
            // The server knows names only once its tables of zones are loaded.
            Some("UTC") => return Ok(instants),
            Some(zone) => quote_literal(zone),
            None => "@@global.time_zone".to_owned(),
        };
        let shown =
            instants.map(|it| format!("CONVERT_TZ('{}', '+00:00', {zone})", time::format(it)));
        let shown: [String; 3] = self
            .connection
            .row(&format!("SELECT {}", shown.join(", ")))
            .await?;
        match shown.map(|text| Moment::parse(text.as_bytes())) {
            [Some(first), Some(second), Some(third)] => {
                Ok([first, second, third].map(|it| it.micros))
            }
            _ => Err(Error::stop(
                "the server does not know this zone; mysql_tzinfo_to_sql loads their names",
            )),
        }
    }

    async fn activity(&mut self) -> Result<Result<Activity, Finding>> {
        activity::read(&mut self.connection).await
    }

    async fn cells(
        &mut self,
        _: &Described<Subject>,
        terms: &[Term],
        rest: &str,
    ) -> Result<Option<Vec<Option<Cell>>>> {
        let is_number = |term: &Term| matches!(term.ty, Type::Int(_) | Type::Decimal { .. });
        let selected = |term: &Term| match term.ty {
            // A BIT would come as bytes.
            _ if is_number(term) => format!("{} + 0", term.sql),
            Type::Bytes => format!("HEX({})", term.sql),
            _ => format!("CONVERT({} USING utf8mb4)", term.sql),
        };
        let list = Vec::from_iter(terms.iter().map(selected)).join(", ");
        let row = self
            .connection
            .rows(&format!("SELECT {list} {rest} {MARK}"))
            .await?
            .pop();
        let cell = |(text, term): (Option<String>, &Term)| match term.ty {
            _ if is_number(term) => text.filter(|it| is_plain_number(it)).map(Cell::Number),
            Type::Bytes => hex::decode(text?).ok().map(Cell::Bytes),
            _ => text.map(Cell::Text),
        };
        Ok(row.map(|row| row.into_iter().zip(terms).map(cell).collect()))
    }

    async fn split(&mut self, tables: &[Splittable<'_, Subject>]) -> Result<Vec<Layout>> {
        let is_table = |table: &Described<Subject>| table.indexed.is_some();
        let asked = tables.iter().filter(|(table, _)| is_table(table));
        let asked = Vec::from_iter(asked.map(|(table, earlier)| (&table.reading, *earlier)));
        let mut splitter = self.server.splitter.lock().await;
        let layouts = splitter.split(&mut self.connection, &asked, self.config.part_bytes.get());
        let mut layouts = layouts.await?.into_iter();
        let layout = |(table, _): &Splittable<'_, Subject>| match is_table(table) {
            true => layouts.next().ok_or_else(senseless),
            false => Ok(Ranges::default().layout(0)),
        };
        tables.iter().map(layout).collect()
    }

    fn part(table: &Described<Subject>, layout: &Layout, part: u64) -> Result<String> {
        match layout.parts {
            1 => Ok(format!("{} WHERE 1 = 1", table.from)),
            _ => part_source(&table.reading, layout, part),
        }
    }

    async fn read(
        &mut self,
        table: &Described<Subject>,
        source: &str,
        like: (&Envelope, Event<'_>),
        out: &mut dyn Rows,
    ) -> Result<()> {
        self.become_reader().await?;
        let Self {
            connection, config, ..
        } = self;
        let source = format!("{source} {MARK}");
        read_rows(
            connection,
            &table.reading,
            &source,
            like,
            None,
            config.timeout,
            out,
        )
        .await
    }

    async fn sum(
        &mut self,
        _: &Described<Subject>,
        source: &str,
        by: &read_back::Ranges,
    ) -> Result<Option<Vec<Checksum>>> {
        self.become_reader().await?;
        let sql = format!("{} {MARK}", ranges::checksums(by, source));
        Checksum::parse(self.connection.rows(&sql).await?).map(Some)
    }

    fn is_wanted(only: &read_back::Ranges) -> Option<String> {
        Some(ranges::is_wanted(only))
    }

    fn quote(name: &str) -> String {
        quote_ident(name)
    }

    fn spell(cell: &Cell) -> String {
        match cell {
            Cell::Number(digits) if is_plain_number(digits) => digits.clone(),
            Cell::Number(text) | Cell::Text(text) => quote_literal(text),
            Cell::Real(bits) => format!("{:e}", f64::from_bits(*bits)),
            Cell::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
        }
    }

    /// A lenient session stores this where it has no time.
    fn unlike(time: &str, _: &Cell) -> Option<String> {
        Some(format!("{time} <= '0000-00-00 00:00:00'"))
    }
}
