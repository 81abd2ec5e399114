//! The keys of the rows that a short stretch of the log has changed.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use rowtide_model::design::{Literal, Reaction};
use rowtide_model::{Arena, Name, Position, Result, Value, lock};
use rowtide_mysql_binlog::{Item, Kind, Rows};
use rowtide_mysql_ddl::Reach;
use rowtide_mysql_values::Logged;
use rustc_hash::{FxHashMap, FxHasher};

use super::views::Obstacle;
use crate::capture::Capture;
use crate::copy::Subject;
use crate::lookout::Cursor;
use crate::stream::{Change, children, family};

/// Past this, a quieter moment is better than the memory.
const MOST_KEYS: usize = 100_000;

pub(super) struct Keys {
    columns: Vec<usize>,
    by_hash: FxHashMap<u64, Vec<Vec<Option<Literal>>>>,
}

impl Keys {
    /// It only has to spread keys, as [`Keys::has`] then compares them.
    fn hash(&self, row: &[Value]) -> u64 {
        let mut hasher = FxHasher::default();
        for &column in &self.columns {
            match row[column] {
                Value::Int(number) | Value::Timestamp(number) | Value::Instant(number) => {
                    number.hash(&mut hasher)
                }
                Value::Text(text) => text.hash(&mut hasher),
                Value::Bytes(bytes) | Value::Decimal(bytes, _) => bytes.hash(&mut hasher),
                _ => {}
            }
        }
        hasher.finish()
    }

    fn key(&self, row: &[Value]) -> Vec<Option<Literal>> {
        self.columns
            .iter()
            .map(|&column| Literal::of(&row[column]))
            .collect()
    }

    fn add(&mut self, row: &[Value]) {
        let key = self.key(row);
        self.by_hash.entry(self.hash(row)).or_default().push(key);
    }

    pub fn has(&self, row: &[Value]) -> bool {
        let similar = self.by_hash.get(&self.hash(row));
        similar.is_some_and(|keys| keys.contains(&self.key(row)))
    }
}

/// By table. Each such row then arrives whole by stream, or is deleted by it.
pub(super) async fn changed_keys<'a>(
    capture: &Capture,
    subjects: &[&'a Subject],
    from: Position,
    to: Position,
) -> Result<Result<BTreeMap<Name, Keys>, Obstacle<'a>>> {
    let feed = &capture.feed;
    let (mut cursor, mut changed, mut count) = (Cursor::new(from, true), BTreeMap::new(), 0);
    let obstacle = |subject, why| Ok(Err(Obstacle { subject, why }));
    while let Some(item) = cursor.next(feed, to).await? {
        let rows = match item {
            Item::Rows(rows) => rows,
            Item::Statement(statement) => match feed.parse(&statement).await?.reach(&feed.database)
            {
                Reach::Writes(_) => return obstacle(subjects[0], "writes are logged as text"),
                // The lookout sees to DDL.
                _ => continue,
            },
            _ => continue,
        };
        if let Some(subject) = cascades_into(capture, &rows, subjects) {
            return obstacle(
                subject,
                "a foreign key changes its rows all the time, unlogged",
            );
        }
        let Some(subject) = subjects.iter().find(|it| it.name.table == rows.map.table) else {
            continue;
        };
        if subject.definition.key.is_empty() {
            return obstacle(
                subject,
                "it has no primary key, and is written all the time",
            );
        }
        feed.learn_charsets(&subject.definition).await?;
        let keys = changed
            .entry(subject.name.table.clone())
            .or_insert_with(|| Keys {
                columns: subject.definition.key_positions(),
                by_hash: FxHashMap::default(),
            });
        match add_keys(keys, subject, &rows, feed.dialect.is_mariadb) {
            Some(added) if count + added <= MOST_KEYS => count += added,
            Some(_) => return obstacle(subject, "very many of its rows change at a time"),
            None => return obstacle(subject, "the binlog does not hold its whole rows"),
        }
    }
    Ok(Ok(changed))
}

/// Says how many; `None` if a row is not whole.
fn add_keys(keys: &mut Keys, subject: &Subject, rows: &Rows, is_mariadb: bool) -> Option<usize> {
    let (map, definition) = (&rows.map, &subject.definition);
    let decoder = Logged::new(
        definition,
        &subject.mappings,
        &map.types,
        &map.metadata,
        &map.optional,
        is_mariadb,
    )
    .ok()?;
    let (arena, mut data, mut count) = (Arena::new(), rows.data(), 0);
    while !data.is_empty() {
        let Some(change) = Change::read(&decoder, rows, &mut data, &arena).ok()? else {
            continue;
        };
        if !change.complete {
            return None;
        }
        change
            .before
            .into_iter()
            .chain(change.after)
            .for_each(|row| keys.add(row));
        count += 1;
    }
    Some(count)
}

/// A table that is being copied, and whose rows these may have changed without logging that.
fn cascades_into<'a>(
    capture: &Capture,
    rows: &Rows,
    subjects: &[&'a Subject],
) -> Option<&'a Subject> {
    if capture.logs_cascades || !capture.demand.into_tables || matches!(rows.kind, Kind::Insert) {
        return None;
    }
    let tables = lock(&capture.tables);
    let (tables, deletes) = (tables.history.tables(), matches!(rows.kind, Kind::Delete));
    let acting = children(tables, &rows.map.table)
        .filter(|(.., key)| deletes || key.on_update != Reaction::NoAction);
    let mut reached = acting.flat_map(|(child, ..)| family(tables, child));
    reached.find_map(|name| subjects.iter().find(|it| it.name.table == name).copied())
}
