//! A view of some tables as of one position, on several connections.
//!
//! The runtime is given a table only if no DDL lies between the stream and the view, so the copy
//! and the changes after it have the same columns. Otherwise it lets the stream catch up, and asks
//! again. No lock on a table outlasts one part, so DDL may also come during the copy. Each part
//! therefore looks through the log once it holds its table: a renamed column leaves no other sign.

mod changed;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rowtide_client_mysql::{Connection, number, quote_ident};
use rowtide_model::read_back::{Checksum, Ranges};
use rowtide_model::source::{Layout, Part, PartReader, Plan, Rows, Snapshot, View};
use rowtide_model::{
    Envelope, Error, Finding, Name, Result, TableName, Value, async_trait, lock, now_ms,
};
use rowtide_mysql_copy::{Splitter, Stamp, Subject, read_part, sum_part};
use tokio::sync::{Mutex, MutexGuard};

use self::changed::Keys;
use self::views::Views;
use crate::capture::Capture;
use crate::lookout::Lookout;
use crate::reconcile::{is_near, reconcile};

/// The table, a column or the key is gone, DDL has it locked, or it was rebuilt after the view.
const ALTERED: [u16; 5] = [1054, 1146, 1176, 1205, 1412];

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

fn is_altered(error: &Error) -> bool {
    number(error).is_some_and(|it| ALTERED.contains(&it))
}

fn unless_altered<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if is_altered(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[derive(Default)]
pub(crate) struct Snapshots {
    splitter: Splitter,
    /// Whether the last call only had the stream catch up.
    put_off: bool,
    /// After the last failure to open views.
    pause: Duration,
    /// Outlasts a call that the runtime cancels, to let the held tables stream.
    opening_since: Option<Instant>,
}

struct Wanted<'a> {
    subject: Subject,
    envelope: Arc<Envelope>,
    earlier: Option<&'a Layout>,
}

impl Snapshots {
    pub async fn take(
        &mut self,
        capture: &Arc<Capture>,
        asked: &[(TableName, Option<Layout>)],
    ) -> Result<Snapshot> {
        let (feed, streams) = (&capture.feed, capture.demand.streams);
        let mut connection = views::connect(feed).await?;
        let read = lock(&capture.tables).read;
        let end = if streams {
            feed.end(&mut connection).await?
        } else {
            read
        };
        let mut copying = Copying {
            capture: capture.clone(),
            stamp: Stamp {
                position: end,
                taken_ms: now_ms(),
            },
            subjects: BTreeMap::new(),
            changed: BTreeMap::new(),
            connections: Vec::new(),
            locked: false,
            lookout: Mutex::new(Lookout::new(read)),
        };
        let mut plans = BTreeMap::new();
        self.put_off = !self.put_off && !is_near(read, end);
        if !self.put_off {
            plans = self.plan(&mut copying, connection, asked).await?;
        }
        Ok(Snapshot {
            position: copying.stamp.position,
            taken_ms: copying.stamp.taken_ms,
            plans: asked
                .iter()
                .map(|(name, _)| plans.remove(&name.table))
                .collect(),
            view: Arc::new(Readers {
                copying: Arc::new(copying),
                count: AtomicUsize::new(0),
            }),
        })
    }

    async fn plan(
        &mut self,
        copying: &mut Copying,
        mut connection: Connection,
        asked: &[(TableName, Option<Layout>)],
    ) -> Result<BTreeMap<Name, Plan>> {
        let (capture, lookout) = (&*copying.capture, copying.lookout.get_mut());
        let (feed, names) = (
            &capture.feed,
            Vec::from_iter(asked.iter().map(|it| it.0.table.clone())),
        );
        Finding::refuse_blockers(
            &reconcile(capture, &mut connection, Some(&names), lookout).await?,
        )?;
        if capture.demand.streams {
            lookout.advance(feed, copying.stamp.position).await?;
        }
        let mut wanted = wanted(capture, asked, lookout);
        // Tables without read views stay locked while they are read, so they do not wait for others.
        if wanted.iter().any(|it| !it.subject.definition.transactional) {
            wanted.retain(|it| !it.subject.definition.transactional);
        }
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }

        let subjects = Vec::from_iter(wanted.iter().map(|it| (&it.subject, it.earlier)));
        let splitting = self.splitter.split(
            &mut connection,
            &subjects,
            feed.server.config.part_bytes.get(),
        );
        let Some(layouts) = unless_altered(splitting.await)? else {
            return Ok(BTreeMap::new());
        };
        let parts: u64 = layouts.iter().map(|layout| layout.parts).sum();
        let lanes = capture.demand.copy_lanes.min(parts as usize).max(1);
        let subjects = Vec::from_iter(wanted.iter().map(|it| &it.subject));
        let began = *self.opening_since.get_or_insert_with(Instant::now);
        let views = Views::open(capture, connection, &subjects, lanes, began).await;
        self.opening_since = None;
        let views = match views {
            Err(error) if is_altered(&error) => {
                // Each wait for a lock holds the application up, so they become rare.
                self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                let (first, pause) = (&subjects[0].name, self.pause);
                tracing::warn!(
                    remedy = error.remedy(),
                    "cannot begin to copy {first} yet: {}; trying again in {pause:?}",
                    error.message()
                );
                tokio::time::sleep(pause).await;
                return Ok(BTreeMap::new());
            }
            views => views?,
        };
        self.pause = Duration::ZERO;
        if capture.demand.streams {
            lookout.advance(feed, views.latest).await?;
        }

        copying.stamp = Stamp {
            position: views.position,
            taken_ms: views.taken_ms,
        };
        (copying.changed, copying.locked) = (views.changed, views.locked);
        copying.connections = views.connections.into_iter().map(Mutex::new).collect();
        let mut plans = BTreeMap::new();
        for (
            Wanted {
                subject, envelope, ..
            },
            layout,
        ) in wanted.into_iter().zip(layouts)
        {
            if views.tables.contains(&subject.name.table)
                && !lookout.saw_altered(&subject.name.table)
            {
                plans.insert(subject.name.table.clone(), Plan { envelope, layout });
                copying.subjects.insert(subject.name.table.clone(), subject);
            }
        }
        Ok(plans)
    }
}

/// The tables that are as the runtime was told, as far as the lookout has seen.
fn wanted<'a>(
    capture: &Capture,
    asked: &'a [(TableName, Option<Layout>)],
    lookout: &Lookout,
) -> Vec<Wanted<'a>> {
    let tables = lock(&capture.tables);
    let wanted = |(name, earlier): &'a (TableName, Option<Layout>)| {
        let (told, envelope) = tables.told.get(&name.table)?.present.as_ref()?;
        if tables.history.now(&name.table) != Some(told) || lookout.saw_altered(&name.table) {
            return None;
        }
        let definition = told.definition.clone()?;
        let subject = Subject {
            name: name.clone(),
            mappings: capture.mappings(&name.table, told, &definition),
            definition,
        };
        Some(Wanted {
            subject,
            envelope: envelope.clone(),
            earlier: earlier.as_ref(),
        })
    };
    asked.iter().filter_map(wanted).collect()
}

struct Copying {
    capture: Arc<Capture>,
    stamp: Stamp,
    subjects: BTreeMap<Name, Subject>,
    /// Rows that the views may show as of a later position. The stream brings them.
    changed: BTreeMap<Name, Keys>,
    connections: Vec<Mutex<Connection>>,
    /// Whether the one connection holds all the tables locked.
    locked: bool,
    lookout: Mutex<Lookout>,
}

impl Copying {
    /// Keeps DDL off the table, and says whether there has been none since the view.
    async fn hold(&self, connection: &mut Connection, table: &str) -> Result<bool> {
        let feed = &self.capture.feed;
        let sql = format!("SELECT 1 FROM {} LIMIT 0", quote_ident(table));
        feed.server.in_time(connection.execute(sql)).await?;
        if !self.capture.demand.streams {
            return Ok(true);
        }
        let end = feed.end(connection).await?;
        let mut lookout = self.lookout.lock().await;
        lookout.advance(feed, end).await?;
        Ok(!lookout.saw_altered(table))
    }

    async fn read(
        &self,
        connection: &mut Connection,
        plan: &Plan,
        part: u64,
        out: &mut dyn Rows,
    ) -> Result<Part> {
        let table = &plan.envelope.table().name.table;
        if !self.locked && !self.hold(connection, table).await? {
            return Ok(Part::Outdated);
        }
        let skip = self
            .changed
            .get(table)
            .filter(|_| !out.wants_every_row())
            .map(|keys| |row: &[Value]| keys.has(row));
        let skip = skip.as_ref().map(|skip| skip as _);
        let timeout = self.capture.feed.server.config.timeout;
        read_part(
            connection,
            &self.subjects[table],
            plan,
            part,
            self.stamp,
            skip,
            timeout,
            out,
        )
        .await?;
        Ok(Part::Copied)
    }
}

struct Readers {
    copying: Arc<Copying>,
    count: AtomicUsize,
}

#[async_trait]
impl View for Readers {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        let lane = self.count.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(Reader {
            copying: self.copying.clone(),
            lane,
        }))
    }
}

struct Reader {
    copying: Arc<Copying>,
    lane: usize,
}

impl Reader {
    async fn connection(&self) -> MutexGuard<'_, Connection> {
        let connections = &self.copying.connections;
        connections[self.lane % connections.len()].lock().await
    }

    /// Ends the work on a part. `None` if that was outdated.
    async fn let_go<T>(
        &self,
        connection: &mut Connection,
        outcome: Result<T>,
    ) -> Result<Option<T>> {
        let (outcome, server) = (unless_altered(outcome)?, &self.copying.capture.feed.server);
        if !self.copying.locked {
            server.in_time(connection.execute(views::LET_GO)).await?;
        }
        Ok(outcome)
    }
}

#[async_trait]
impl PartReader for Reader {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let connection = &mut *self.connection().await;
        let outcome = self.copying.read(connection, plan, part, out).await;
        Ok((self.let_go(connection, outcome).await?).unwrap_or(Part::Outdated))
    }

    async fn sum(&mut self, plan: &Plan, part: u64, by: &Ranges) -> Result<Option<Vec<Checksum>>> {
        let subject = &self.copying.subjects[&plan.envelope.table().name.table];
        let connection = &mut *self.connection().await;
        let outcome = sum_part(connection, subject, (plan, part), by).await;
        self.let_go(connection, outcome).await
    }
}
