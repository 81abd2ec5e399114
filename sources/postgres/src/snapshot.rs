//! Copies tables by ranges of pages, on connections that share one snapshot.
//!
//! The snapshot comes with a new slot, so it holds exactly the transactions that commit before
//! the slot's position. `pg_current_wal_lsn()` would not do: a commit is in the log before it is
//! visible. A table is locked only while one part of it is read, so migrations are not held up.
//! Since a rewritten table looks empty to an older snapshot, each part first checks, under its
//! lock, that the table still has the same files and columns.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rowtide_client_postgres::{
    ColumnOrigin, Connection, Reply, oid_array, quote_ident, quote_literal, ranges, send_rows,
};
use rowtide_model::read_back::{self, Checksum};
use rowtide_model::source::{Demand, Layout, Part, PartReader, Plan, Rows, Snapshot, View};
use rowtide_model::{
    Arena, Error, Event, Op, Position, Record, Result, TableName, Value, async_trait, now_ms,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::catalog::{self, Facts, Oid, Storage};
use crate::publication::Publication;
use crate::server::{
    BRIEF_LOCK_WAIT, Server, USUAL_LOCK_WAIT, field, is_ddl_race, parse, unless_locked,
};
use crate::slot::{self, Kind};
use crate::tracker::{Known, Tracker};

/// Part `n` is the same range of pages in each of the table's partitions.
#[derive(Serialize, Deserialize)]
struct Ranges {
    pages_per_part: u64,
    /// A row keeps its page for as long as it is unchanged and its file is the same.
    storage: Vec<Storage>,
}

#[derive(Deserialize)]
struct Size {
    oid: Oid,
    pages: u64,
    /// With the values that are stored out of line.
    bytes: u64,
    rows: u64,
}

struct SharedSnapshot {
    server: Arc<Server>,
    /// The SQL that starts a transaction in it.
    begin: String,
    position: Position,
    taken_ms: i64,
    tables: HashMap<TableName, Arc<Facts>>,
    /// The snapshot can be imported for as long as this connection does nothing else.
    _exporter: Mutex<Connection>,
    spare: Mutex<Option<Connection>>,
}

pub(crate) async fn take(
    server: &Arc<Server>,
    tracker: &Mutex<Tracker>,
    demand: &Demand,
    asked: &[(TableName, Option<Layout>)],
) -> Result<Snapshot> {
    let ((exporter, position, name), mut connection) =
        tokio::try_join!(export(server, demand), open_reader(server))?;
    // At once, and by the clock of the commits: those in the snapshot are not later than this.
    let clock = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::int8";
    let taken_ms = parse(field(&server.in_time(connection.rows(clock)).await?, 0)?)?;
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
        quote_literal(&name)
    );

    connection.execute(&begin).await?;
    let listed = catalog::list(
        &mut connection,
        Publication::new(&server.config, demand).scope(demand.mirrored),
        catalog::Stamped::Named(asked.iter().map(|(name, _)| &*name.table).collect()),
    )
    .await?;
    let stamps: HashMap<_, _> = listed
        .into_iter()
        .filter_map(|table| Some((table.table_name(), table.stamp?)))
        .collect();
    connection.execute("COMMIT").await?;
    let mut known = as_of_snapshot(tracker, asked, &stamps).await?;
    let sizes = measure(server, &mut connection, &mut known).await?;

    let (mut plans, mut tables) = (Vec::new(), HashMap::new());
    for ((name, earlier), known) in asked.iter().zip(known) {
        plans.push(known.map(
            |Known {
                 facts, envelope, ..
             }| {
                let layout = earlier
                    .clone()
                    .filter(|earlier| still_fits(earlier, &facts));
                let layout = layout.unwrap_or_else(|| {
                    lay_out(&facts, &sizes, server.config.part_bytes.get() as u64)
                });
                tables.insert(name.clone(), facts);
                Plan { envelope, layout }
            },
        ));
    }
    let (_exporter, spare) = (Mutex::new(exporter), Mutex::new(Some(connection)));

    let shared = SharedSnapshot {
        server: server.clone(),
        begin,
        position,
        taken_ms,
        tables,
        _exporter,
        spare,
    };
    Ok(Snapshot {
        position,
        taken_ms,
        plans,
        view: Arc::new(SnapshotView(Arc::new(shared))),
    })
}

async fn export(server: &Server, demand: &Demand) -> Result<(Connection, Position, String)> {
    if !demand.streams {
        let mut connection = server.sql().await?;
        let exported = connection
            .rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_export_snapshot()")
            .await?;
        return Ok((
            connection,
            Position::default(),
            field(&exported, 0)?.to_owned(),
        ));
    }
    let mut connection = server.replication().await?;
    let (position, name) =
        slot::create(&mut connection, &slot::temporary_name(), Kind::Snapshot).await?;
    Ok((
        connection,
        position,
        name.ok_or_else(|| Error::stop("the server exported no snapshot"))?,
    ))
}

async fn open_reader(server: &Server) -> Result<Connection> {
    let mut connection = server.sql().await?;
    server
        .in_time(
            connection.execute("SET enable_seqscan = off; SET max_parallel_workers_per_gather = 0"),
        )
        .await?;
    Ok(connection)
}

/// What we know of each table, if that is just how the snapshot has it.
async fn as_of_snapshot(
    tracker: &Mutex<Tracker>,
    asked: &[(TableName, Option<Layout>)],
    stamps: &HashMap<TableName, String>,
) -> Result<Vec<Option<Known>>> {
    let matching = |tracker: &Tracker| {
        let same = |name| {
            tracker
                .known(name)
                .filter(|known| known.stamp.is_some() && known.stamp.as_ref() == stamps.get(name))
                .cloned()
        };
        asked.iter().map(|(name, _)| same(name)).collect::<Vec<_>>()
    };
    let mut tracker = tracker.lock().await;
    if matching(&tracker).iter().any(Option::is_none) {
        tracker.refresh().await?;
    }
    Ok(matching(&tracker))
}

/// The sizes of the tables' files. A table that is locked is taken out, so that the others go on.
async fn measure(
    server: &Server,
    connection: &mut Connection,
    tables: &mut [Option<Known>],
) -> Result<HashMap<Oid, Size>> {
    const SQL: &str = "
        SELECT oid::int8, coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int AS pages,
               coalesce(pg_table_size(oid), 0) AS bytes, greatest(reltuples, 0)::int8 AS rows
        FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind <> 'p'";
    connection
        .execute(&format!("SET {BRIEF_LOCK_WAIT}"))
        .await?;
    let (mut sizes, mut groups) = (HashMap::new(), vec![tables]);
    while let Some(group) = groups.pop() {
        let storage = group
            .iter()
            .flatten()
            .flat_map(|known| &known.facts.storage);
        let oids = oid_array(storage.map(|storage| storage.oid));
        match unless_locked(
            server
                .in_time(connection.query::<Size>(SQL, &[&oids]))
                .await,
        )? {
            Some(found) => sizes.extend(found.into_iter().map(|size| (size.oid, size))),
            None if group.len() > 1 => groups.extend(group.chunks_mut(group.len().div_ceil(2))),
            None => group.fill(None),
        }
    }
    connection
        .execute(&format!("SET {USUAL_LOCK_WAIT}"))
        .await?;
    Ok(sizes)
}

/// The rows of a partition that came later arrive by the stream, or the table is copied anew.
fn still_fits(earlier: &Layout, facts: &Facts) -> bool {
    Ranges::deserialize(&earlier.detail).is_ok_and(|ranges| {
        ranges
            .storage
            .iter()
            .all(|storage| facts.storage.contains(storage))
    })
}

fn lay_out(facts: &Facts, sizes: &HashMap<Oid, Size>, part_bytes: u64) -> Layout {
    let sizes = || {
        facts
            .storage
            .iter()
            .filter_map(|storage| sizes.get(&storage.oid))
    };
    let pages = sizes().map(|size| size.pages).max().unwrap_or(0).max(1);
    let wanted_parts = sizes()
        .map(|size| size.bytes)
        .sum::<u64>()
        .div_ceil(part_bytes)
        .max(1);
    let pages_per_part = pages.div_ceil(wanted_parts);
    Layout {
        parts: pages.div_ceil(pages_per_part),
        estimated_rows: sizes().map(|size| size.rows).sum(),
        detail: serde_json::json!(Ranges {
            pages_per_part,
            storage: facts.storage.clone()
        }),
    }
}

struct SnapshotView(Arc<SharedSnapshot>);

#[async_trait]
impl View for SnapshotView {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        let spare = self.0.spare.lock().await.take();
        let connection = match spare {
            Some(connection) => connection,
            None => open_reader(&self.0.server).await?,
        };
        Ok(Box::new(Reader {
            snapshot: self.0.clone(),
            connection,
        }))
    }
}

struct Reader {
    snapshot: Arc<SharedSnapshot>,
    connection: Connection,
}

#[async_trait]
impl PartReader for Reader {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let outcome = self.send_part(plan, part, out).await?;
        if outcome == Part::Outdated {
            self.snapshot
                .server
                .in_time(self.connection.execute("ROLLBACK"))
                .await?;
        }
        Ok(outcome)
    }

    async fn sum(
        &mut self,
        plan: &Plan,
        part: u64,
        by: &read_back::Ranges,
    ) -> Result<Option<Vec<Checksum>>> {
        let name = &plan.envelope.table().name;
        let (begin, facts) = (&self.snapshot.begin, &self.snapshot.tables[name]);
        let sql = part_sql(begin, name, facts, pages_of(plan, part)?, |rows| {
            ranges::checksums(by, rows)
        });
        let mut rows = self.connection.rows(&sql).await?;
        let is_current = !rows.is_empty() && field(&rows[..1], 0)? == "t";
        is_current
            .then(|| Checksum::parse(rows.split_off(1)))
            .transpose()
    }
}

fn pages_of(plan: &Plan, part: u64) -> Result<Range<u64>> {
    let ranges = Ranges::deserialize(&plan.layout.detail)
        .map_err(|cause| Error::stop("a stored layout cannot be read").because(cause))?;
    Ok(part * ranges.pages_per_part..(part + 1) * ranges.pages_per_part)
}

impl Reader {
    async fn send_part(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let Self {
            snapshot,
            connection,
        } = self;
        let name = &plan.envelope.table().name;
        let facts = &snapshot.tables[name];
        let details = [Value::Null, Value::Int(snapshot.position.log as i64)];
        let event = Event {
            op: Op::Read,
            before: None,
            after: None,
            position: snapshot.position,
            committed_ms: snapshot.taken_ms,
            seen_ms: now_ms(),
            copied: true,
            details: &details,
        };
        let lasting = Arena::new();
        let blank = Record {
            key: Value::Null,
            ..plan.envelope.record(&event, &lasting)
        };
        let native = out.native_columns(&blank).await?;
        let read = |rows: &str| match out.ranges() {
            Some(only) => select(
                facts,
                &format!("{rows} AND {}", ranges::is_wanted(only)),
                None,
            ),
            None => select(facts, rows, native.as_deref()),
        };
        let sql = part_sql(&snapshot.begin, name, facts, pages_of(plan, part)?, read);
        connection.start(&sql).await?;

        let mut checked = false;
        loop {
            let reply = match connection.next_reply() {
                Err(error) if is_ddl_race(&error) => return Ok(Part::Outdated),
                reply => reply?,
            };
            match reply {
                Some(Reply::Row(mut verdict)) => {
                    if verdict.next().transpose()?.flatten() != Some(b"t") {
                        return Ok(Part::Outdated);
                    }
                    checked = true;
                }
                Some(Reply::Columns(columns)) if checked => match same_columns(&columns, facts) {
                    true => break,
                    false => return Ok(Part::Outdated),
                },
                Some(_) => {}
                None => snapshot.server.in_time(connection.fill()).await?,
            }
        }
        let decoders = Vec::from_iter(facts.columns.iter().map(|column| column.info.decoder()));
        let timeout = snapshot.server.config.timeout;
        send_rows(connection, &decoders, &plan.envelope, event, timeout, out).await?;
        Ok(Part::Copied)
    }
}

/// With `native`, those columns come in binary.
fn select(facts: &Facts, rows: &str, native: Option<&[usize]>) -> String {
    let columns = Vec::from_iter(facts.columns.iter().map(|it| quote_ident(&it.catalog.name)));
    let select = format!("SELECT {} FROM {rows}", columns.join(", "));
    match native {
        None => select,
        // The empty result tells what the columns are now.
        Some(wanted) => {
            let wanted = Vec::from_iter(wanted.iter().map(|&index| &*columns[index])).join(", ");
            format!(
                "{select} LIMIT 0; COPY (SELECT {wanted} FROM {rows}) TO STDOUT (FORMAT binary)"
            )
        }
    }
}

/// `read` makes the query, given what follows its `FROM`.
fn part_sql(
    begin: &str,
    name: &TableName,
    facts: &Facts,
    pages: Range<u64>,
    read: impl FnOnce(&str) -> String,
) -> String {
    let table = format!(
        "{}{}",
        if facts.partitioned { "" } else { "ONLY " },
        catalog::qualified(name)
    );
    let oids = oid_array(facts.storage.iter().map(|storage| storage.oid));
    let files = oid_array(facts.storage.iter().map(|storage| storage.file));
    let page = |page: u64| format!("'({},0)'", page.min(u32::MAX.into()));
    let read = read(&format!(
        "{table} WHERE ctid >= {} AND ctid < {}",
        page(pages.start),
        page(pages.end)
    ));
    // Unlike `pg_class`, `pg_relation_filenode` shows the present, whatever the snapshot.
    format!(
        "{begin}; LOCK TABLE {table} IN ACCESS SHARE MODE;
         SELECT bool_and(coalesce(pg_relation_filenode(oid), 0) = file) FROM unnest('{oids}'::oid[], '{files}'::oid[]) AS storage(oid, file);
         {read}; COMMIT"
    )
}

fn same_columns(sent: &[ColumnOrigin], facts: &Facts) -> bool {
    // A reply names a domain's base type, and only built-in types are certain not to be domains.
    const FIRST_POSSIBLE_DOMAIN: Oid = 10_000;
    sent.iter().zip(&facts.columns).all(|(sent, known)| {
        let known = &known.catalog;
        (sent.table, sent.attnum) == (facts.oid, known.number)
            && (known.type_oid >= FIRST_POSSIBLE_DOMAIN
                || (sent.type_oid, sent.typmod) == (known.type_oid, known.typmod))
    })
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Ranges>("1/postgres-checkpoint", "/table.1/copy/layout/detail");
}
