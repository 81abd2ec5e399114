//! Copies the rows that are behind a table's mark, in parts, with no snapshot.
//!
//! None is needed. The mark is settled, so no row appears behind it. One that changes meanwhile
//! moves past the mark and arrives by a later poll, and any other stays in its range of keys. The
//! mark commits with the start of the copy, and the table is not polled while its parts are read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use rowtide_model::read_back::{Checksum, Ranges};
use rowtide_model::source::{Layout, Part, PartReader, Plan, Rows, Snapshot, View};
use rowtide_model::{
    Context, Entries, Error, Op, Position, Result, TableName, async_trait, lock, now_ms,
};

use crate::database::Session;
use crate::horizon::{Horizon, highest};
use crate::poller::Poller;
use crate::position::Progress;
use crate::table::{Polled, event};

struct Subject<S: Session> {
    table: Arc<Polled<S>>,
    /// Where it stands if its copy begins now. `None` if no polls follow a mark.
    start: Option<Progress>,
    /// What `timestamp.initial` adds to a condition.
    since: String,
}

struct Copying<S: Session> {
    poller: Arc<Poller<S>>,
    position: Position,
    taken_ms: i64,
    subjects: HashMap<TableName, Subject<S>>,
}

/// Where `tables` stand once their present rows are copied, or left out.
pub async fn starts<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    tables: &[Arc<Polled<S>>],
) -> Result<HashMap<TableName, Progress>> {
    let (mut horizon, mut starts) = (Horizon::new(poller, session, false), HashMap::new());
    for table in tables.iter().filter(|_| poller.demand.streams) {
        let (Some(cursor), name) = (&table.cursor, &table.described.table.name) else {
            continue;
        };
        if let Some(chosen) = (poller.progress_of(name, cursor)).filter(|it| it.spares_copy) {
            starts.insert(name.clone(), chosen);
            continue;
        }
        match poller.config.in_time(horizon.start(table, cursor)).await {
            Ok(start) => starts.insert(name.clone(), start),
            Err(error) => {
                return Err(poller.explain(std::slice::from_ref(table), error).await)
                    .during(|| format!("cannot poll {name}"));
            }
        };
    }
    horizon.settle().await.map(|()| starts)
}

pub async fn take<S: Session>(
    poller: &Arc<Poller<S>>,
    asked: &[(TableName, Option<Layout>)],
) -> Result<Snapshot> {
    let (mut session, taken_ms) = (poller.sessions.take().await?, now_ms());
    let known = lock(&poller.tables).clone();
    let present = asked
        .iter()
        .filter_map(|(name, earlier)| Some((known.get(name)?.clone(), earlier.as_ref())));
    let (tables, earlier): (Vec<_>, Vec<_>) = present.unzip();
    let mut starts = starts(poller, &mut session, &tables).await?;

    let (mut plans, mut subjects, mut ceilings) = (HashMap::new(), HashMap::new(), HashMap::new());
    let planning = async {
        let described = Vec::from_iter(tables.iter().map(|it| &it.described).zip(earlier));
        let layouts = session.split(&described).await?;
        for (table, mut layout) in tables.iter().cloned().zip(layouts) {
            let (name, envelope) = (table.described.table.name.clone(), table.envelope.clone());
            let (start, mut since) = (starts.remove(&name), String::new());
            if start.as_ref().is_some_and(|start| start.spares_copy) {
                (layout.parts, layout.estimated_rows) = (0, 0);
            }
            if let Some(cursor) = table.cursor.as_ref().filter(|_| poller.since.is_some()) {
                let top = highest(&mut session, &table, cursor, &cursor.after(&[])).await?;
                since = poller.and_since(cursor, top.as_ref().and_then(|top| top.first()));
            }
            // A number stays where it is, unless it has started over.
            if let Some(start) = start.as_ref().filter(|it| !it.mark.is_empty())
                && table.cursor.as_ref().is_some_and(|cursor| cursor.is_time)
            {
                ceilings.insert(name.clone(), start.mark.clone());
            }
            plans.insert(name.clone(), Plan { envelope, layout });
            subjects.insert(
                name,
                Subject {
                    table,
                    start,
                    since,
                },
            );
        }
        Ok(())
    };
    if let Err(error) = poller.config.in_time(planning).await {
        return Err(poller.explain(&tables, error).await)
            .during(|| "cannot split the tables into parts");
    }
    let plans = asked.iter().map(|(name, _)| plans.remove(name)).collect();
    *lock(&poller.ceilings) = ceilings;
    let position = poller.draw();
    let copying = Copying {
        poller: poller.clone(),
        position,
        taken_ms,
        subjects,
    };
    let snapshot = Snapshot {
        position,
        taken_ms,
        plans,
        view: Arc::new(Readers(Arc::new(copying))),
    };
    poller.sessions.keep(session, snapshot)
}

impl<S: Session> Copying<S> {
    /// What is added to the condition of a part: the rows that no poll will send.
    fn unpolled(&self, subject: &Subject<S>) -> Result<String> {
        let Subject {
            table,
            start,
            since,
        } = subject;
        let (Some(cursor), Some(_)) = (&table.cursor, start) else {
            return Ok(since.clone());
        };
        let name = &table.described.table.name;
        let progress = self.poller.progress_of(name, cursor);
        if progress.is_none() && !lock(&self.poller.tables).contains_key(name) {
            return Err(Error::look_again(format!("{name} was dropped")));
        }
        let progress = progress.ok_or_else(|| {
            Error::stop("its cursor has changed in the middle of the copy")
                .help("`rowtide recopy` starts the copy over")
        })?;
        let mut cases = vec![cursor.through(&progress.mark)];
        cases.extend(
            cursor
                .may_be_null
                .then(|| format!("{} IS NULL", cursor.first().sql)),
        );
        cases.extend(progress.future.map(|first| cursor.compare(">=", &first)));
        Ok(format!(" AND ({}){since}", cases.join(" OR ")))
    }
}

struct Readers<S: Session>(Arc<Copying<S>>);

#[async_trait]
impl<S: Session> View for Readers<S> {
    async fn reader(&self) -> Result<Box<dyn PartReader>> {
        let (copying, session) = (self.0.clone(), self.0.poller.sessions.take().await?);
        Ok(Box::new(Reader { copying, session }))
    }

    fn begin(&self, plan: &Plan) -> Entries {
        let (poller, name) = (&self.0.poller, &plan.envelope.table().name);
        lock(&poller.read_at).insert(name.clone(), Instant::now());
        let start = self.0.subjects[name].start.as_ref();
        start.map_or_else(Entries::default, |start| poller.record(name, start))
    }
}

struct Reader<S: Session> {
    copying: Arc<Copying<S>>,
    session: S,
}

#[async_trait]
impl<S: Session> PartReader for Reader<S> {
    async fn read(&mut self, plan: &Plan, part: u64, out: &mut dyn Rows) -> Result<Part> {
        let copying = &*self.copying;
        let subject = &copying.subjects[&plan.envelope.table().name];
        let mut source = S::part(&subject.table.described, &plan.layout, part)?;
        source += &match out.wants_every_row() {
            true => subject.since.clone(),
            false => copying.unpolled(subject)?,
        };
        if let Some(condition) = out.ranges().and_then(S::is_wanted) {
            source += &format!(" AND {condition}");
        }
        let row = event(Op::Read, copying.position, copying.taken_ms);
        match subject
            .table
            .send(&mut self.session, &source, row, out)
            .await
        {
            Ok(()) => Ok(Part::Copied),
            Err(error) => Err(copying
                .poller
                .explain(std::slice::from_ref(&subject.table), error)
                .await),
        }
    }

    async fn sum(&mut self, plan: &Plan, part: u64, by: &Ranges) -> Result<Option<Vec<Checksum>>> {
        let subject = &self.copying.subjects[&plan.envelope.table().name];
        let source = S::part(&subject.table.described, &plan.layout, part)? + &subject.since;
        self.session
            .sum(&subject.table.described, &source, by)
            .await
    }
}
