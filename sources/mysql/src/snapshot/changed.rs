//! The keys of the rows that a short stretch of the log has changed.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use rowtide_model::design::Literal;
use rowtide_model::{Arena, Name, Position, Result, TableName, Value, lock};
use rowtide_mysql_binlog::{Item, Kind, Rows};
use rowtide_mysql_copy::Subject;
use rowtide_mysql_ddl::Reach;
use rowtide_mysql_values::Logged;
use rustc_hash::{FxHashMap, FxHasher};

use super::views::Obstacle;
use crate::capture::Capture;
use crate::feed::Feed;
use crate::foreign_keys::{ForeignKeys, Referred};
use crate::lookout::Cursor;
use crate::stream::Change;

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
                Value::Int(number)
                | Value::Time(number)
                | Value::Timestamp(number)
                | Value::Instant(number) => number.hash(&mut hasher),
                Value::Date(days) => days.hash(&mut hasher),
                Value::Float32(number) => number.to_bits().hash(&mut hasher),
                Value::Float64(number) => number.to_bits().hash(&mut hasher),
                Value::Text(text) | Value::Verbatim(text) => text.hash(&mut hasher),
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
    let foreign_keys = capture
        .sink_repeats_cascades()
        .then(|| ForeignKeys::new(&feed.server, lock(&capture.tables).history.tables()));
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
        if let Some(keys) = &foreign_keys
            && let Some(subject) = cascades_into(capture, keys, &rows, subjects).await?
        {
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
        match add_keys(feed, keys, subject, &rows) {
            Some(added) if count + added <= MOST_KEYS => count += added,
            Some(_) => return obstacle(subject, "very many of its rows change at a time"),
            None => return obstacle(subject, "the binlog does not hold its whole rows"),
        }
    }
    Ok(Ok(changed))
}

/// Says how many; `None` if a row is not whole.
fn add_keys(feed: &Feed, keys: &mut Keys, subject: &Subject, rows: &Rows) -> Option<usize> {
    let decoder = feed
        .decoder(&subject.definition, &subject.mappings, &rows.map)
        .ok()?;
    let (arena, mut data, mut count) = (Arena::new(), rows.data(), 0);
    if data.is_empty() {
        return None;
    }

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

/// A table that is being copied, and that the stream cannot make right if only some views show what
/// these rows have set off. Deleting or detaching a parent's children twice does no harm. But
/// grandchildren are found through their parents, and values that have moved may move again.
async fn cascades_into<'a>(
    capture: &Capture,
    keys: &ForeignKeys,
    rows: &Rows,
    subjects: &[&'a Subject],
) -> Result<Option<&'a Subject>> {
    if !rows.checks_foreign_keys || matches!(rows.kind, Kind::Insert) {
        return Ok(None);
    }
    let (map, deletes) = (&rows.map, matches!(rows.kind, Kind::Delete));
    let copied = |table: &TableName| subjects.iter().find(|it| it.name == *table).copied();
    for first @ (table, key, effect) in Vec::from_iter(keys.first_steps(&map.table, deletes)) {
        let further = keys.steps_after(table, effect);
        let spoilt = match deletes && further.is_empty() {
            true => None,
            false => further.iter().chain([&first]).find_map(|it| copied(it.0)),
        };
        let Some(subject) = spoilt else { continue };
        let parent = lock(&capture.tables).history.now(&map.table).cloned();
        let Some((parent, definition)) = parent
            .as_ref()
            .and_then(|it| Some((it, it.definition.as_ref()?)))
        else {
            return Ok(Some(subject));
        };
        capture.feed.learn_charsets(definition).await?;
        let mappings = capture.mappings(&map.table, parent, definition);
        let decoder = capture.feed.decoder(definition, &mappings, map);
        let referred = Referred::new(key, Some(definition));
        if !decoder.is_ok_and(|decoder| are_idle(&referred, &decoder, rows)) {
            return Ok(Some(subject));
        }
    }
    Ok(None)
}

fn are_idle(referred: &Referred, decoder: &Logged, rows: &Rows) -> bool {
    let (arena, mut data) = (Arena::new(), rows.data());
    while !data.is_empty() {
        let change = Change::read(decoder, rows, &mut data, &arena);
        if !change.is_ok_and(|it| it.is_none_or(|change| referred.is_idle(&change))) {
            return false;
        }
    }
    true
}

#[test]
fn keys_of_every_type_are_spread() {
    let mut keys = Keys {
        columns: vec![0],
        by_hash: FxHashMap::default(),
    };
    let values = [
        Value::Date(1),
        Value::Time(2),
        Value::Float32(3.0),
        Value::Float64(4.0),
        Value::Verbatim("0000-00-00"),
    ];
    for value in values {
        assert!(!keys.has(&[value]));
        keys.add(&[value]);
        assert!(keys.has(&[value]));
    }
    assert_eq!(keys.by_hash.len(), values.len());
}
