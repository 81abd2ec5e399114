//! Gives each table its layout, and turns a layout's parts into conditions.
//!
//! A call may be cancelled and repeated. What was learnt is kept, and a query that was cut short is
//! tried in a smaller form or given up, so that some call ends.

use std::collections::HashMap;

use rowtide_client_mysql::definition::Definition;
use rowtide_client_mysql::{Connection, number};
use rowtide_model::source::Layout;
use rowtide_model::{Error, Result, TableName};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Subject;
use super::cut::Cutter;
use super::key::{Key, Side, unreadable};
use super::size::{Size, measure};

const TABLES_PER_QUERY: usize = 200;
/// How often a table's next step is begun before the table is left as it is.
const MOST_ATTEMPTS: u8 = 4;

/// A layout's detail.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Ranges {
    key: Key,
    /// Where each part but the first starts: a value for each of the key's columns.
    bounds: Vec<Json>,
    /// Whether it is one part only because the table could not be looked at.
    provisional: bool,
}

/// What follows `FROM` in the query for a part.
pub fn part_source(subject: &Subject, layout: &Layout, part: u64) -> Result<String> {
    if layout.parts == 1 {
        return Ok(subject.qualified());
    }
    let ranges = Ranges::deserialize(&layout.detail).map_err(|_| unreadable())?;
    let bounds = Vec::from_iter(ranges.bounds.chunks(ranges.key.0.len().max(1)));
    if ranges.key.0.is_empty() || bounds.len() as u64 + 1 != layout.parts || part >= layout.parts {
        return Err(unreadable());
    }
    let part = part as usize;
    let from = part.checked_sub(1).map(|it| (Side::From, bounds[it]));
    let before = bounds.get(part).map(|&bound| (Side::Before, bound));
    let condition = ranges.key.within(from.into_iter().chain(before))?;
    Ok(format!("{} WHERE {condition}", subject.by_key()))
}

#[derive(Default)]
pub struct Splitter {
    tables: HashMap<TableName, Work>,
}

struct Work {
    /// What was asked. The work is void if the next call asks otherwise.
    definition: Definition,
    earlier: Option<Layout>,
    stage: Stage,
    /// Steps begun since the last that succeeded.
    attempts: u8,
}

enum Stage {
    /// There is an earlier layout, which holds if the key is still this one.
    Earlier(Key, Layout),
    Unmeasured,
    Big(Size),
    Cutting(Cutter),
    Done(Layout),
}

impl Splitter {
    /// Each table keeps its earlier layout if that still holds. The connection must not be in a
    /// transaction, which would keep every table locked against DDL.
    pub async fn split(
        &mut self,
        connection: &mut Connection,
        subjects: &[(&Subject, Option<&Layout>)],
        part_bytes: usize,
    ) -> Result<Vec<Layout>> {
        for &(subject, earlier) in subjects {
            let is_known = self.tables.get(&subject.name).is_some_and(|work| {
                work.definition == subject.definition && work.earlier.as_ref() == earlier
            });
            if !is_known {
                (self.tables).insert(subject.name.clone(), Work::new(subject, earlier));
            }
        }
        let subjects = Vec::from_iter(subjects.iter().map(|(subject, _)| *subject));
        let part_bytes = part_bytes as u64;

        // A table that is locked must not hold up the others.
        let mut settings =
            String::from("SET @rowtide_lock_wait = @@lock_wait_timeout, lock_wait_timeout = 1");
        if !connection.server().is_mariadb {
            settings += ", information_schema_stats_expiry = 0";
        }
        connection.execute(settings).await?;
        for batch in subjects.chunks(TABLES_PER_QUERY) {
            self.measure_together(connection, batch, part_bytes).await?;
        }
        let mut layouts = Vec::new();
        for subject in subjects {
            if let Some(work) = self.tables.get_mut(&subject.name) {
                let layout = work.complete(connection, subject, part_bytes).await?;
                tracing::debug!("parts of {}: {}", subject.name, layout.parts);
                layouts.push(layout);
            }
        }
        (connection.execute("SET lock_wait_timeout = @rowtide_lock_wait")).await?;
        self.tables.clear();
        Ok(layouts)
    }

    /// If this fails, each of the tables is measured on its own later.
    async fn measure_together(
        &mut self,
        connection: &mut Connection,
        subjects: &[&Subject],
        part_bytes: u64,
    ) -> Result<()> {
        let mut batch = Vec::new();
        for &subject in subjects {
            if let Some(work) = self.tables.get_mut(&subject.name)
                && matches!(work.stage, Stage::Unmeasured)
                && work.attempts == 0
            {
                work.attempts = 1;
                batch.push(subject);
            }
        }
        if batch.is_empty() {
            return Ok(());
        }
        let sizes = match measure(connection, &batch, part_bytes).await {
            Err(error) if is_about_a_table(&error) => return Ok(()),
            sizes => sizes?,
        };
        for (subject, size) in batch.into_iter().zip(sizes) {
            if let Some(work) = self.tables.get_mut(&subject.name) {
                (work.stage, work.attempts) = (Stage::measured(size), 0);
            }
        }
        Ok(())
    }
}

/// Whether the server refused a query, as for a table that is locked, altered or gone. The read of
/// the table will meet that too, if it lasts.
fn is_about_a_table(error: &Error) -> bool {
    const LOCKED: u16 = 1205;
    const REBUILT: u16 = 1412;
    number(error).is_some_and(|it| matches!(it, LOCKED | REBUILT) || !error.is_transient())
}

impl Work {
    fn new(subject: &Subject, earlier: Option<&Layout>) -> Self {
        let ranges = earlier.and_then(|layout| Ranges::deserialize(&layout.detail).ok());
        let stage = match earlier.cloned().zip(ranges) {
            Some((layout, ranges)) if layout.parts > 1 => Stage::Earlier(ranges.key, layout),
            Some((layout, ranges)) if !ranges.provisional => Stage::Done(layout),
            _ => Stage::Unmeasured,
        };
        Self {
            definition: subject.definition.clone(),
            earlier: earlier.cloned(),
            stage,
            attempts: 0,
        }
    }

    async fn complete(
        &mut self,
        connection: &mut Connection,
        subject: &Subject,
        part_bytes: u64,
    ) -> Result<Layout> {
        loop {
            let is_earlier = match &self.stage {
                Stage::Done(layout) => return Ok(layout.clone()),
                stage => matches!(stage, Stage::Earlier(..)),
            };
            // The parts that were copied are worth waiting for.
            if self.attempts >= MOST_ATTEMPTS && !is_earlier {
                self.settle();
                continue;
            }
            self.attempts = self.attempts.saturating_add(1);
            match self.step(connection, subject, part_bytes).await {
                Ok(()) => self.attempts = 0,
                Err(error) if is_about_a_table(&error) && !is_earlier => {
                    let cause = number(&error).unwrap_or_default();
                    tracing::debug!("{} is split no further, after error {cause}", subject.name);
                    self.settle();
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn step(
        &mut self,
        connection: &mut Connection,
        subject: &Subject,
        part_bytes: u64,
    ) -> Result<()> {
        match &mut self.stage {
            Stage::Earlier(key, layout) => {
                self.stage = match Key::read(connection, subject).await? == *key {
                    true => Stage::Done(layout.clone()),
                    false => Stage::Unmeasured,
                }
            }
            Stage::Unmeasured => match measure(connection, &[subject], part_bytes).await?.pop() {
                Some(size) => self.stage = Stage::measured(size),
                None => self.settle(),
            },
            Stage::Big(size) => {
                let cutter = Cutter::start(connection, subject, *size, part_bytes).await?;
                self.stage = Stage::Cutting(cutter);
            }
            Stage::Cutting(cutter) if !cutter.is_done() => cutter.step(connection).await?,
            Stage::Cutting(_) | Stage::Done(_) => self.settle(),
        }
        Ok(())
    }

    /// Makes a layout of what is known.
    fn settle(&mut self) {
        let layout = match std::mem::replace(&mut self.stage, Stage::Unmeasured) {
            Stage::Done(layout) => layout,
            Stage::Cutting(cutter) => {
                let provisional = !cutter.is_done();
                let (key, bounds, estimated_rows) = cutter.finish();
                let parts = bounds.len() as u64 + 1;
                let bounds = bounds.concat();
                let ranges = Ranges {
                    key,
                    bounds,
                    provisional,
                };
                Layout {
                    parts,
                    estimated_rows,
                    detail: serde_json::json!(ranges),
                }
            }
            Stage::Big(size) => one_part(size.rows, true),
            Stage::Earlier(..) | Stage::Unmeasured => one_part(0, true),
        };
        self.stage = Stage::Done(layout);
    }
}

impl Stage {
    fn measured(size: Size) -> Self {
        match size.is_one_part {
            true => Self::Done(one_part(size.rows, false)),
            false => Self::Big(size),
        }
    }
}

fn one_part(estimated_rows: u64, provisional: bool) -> Layout {
    Layout {
        parts: 1,
        estimated_rows,
        detail: serde_json::json!({ "provisional": provisional }),
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Ranges>("1/mysql-checkpoint", "/table.1/copy/layout/detail");
}
