//! The polling source's cursors as the JDBC source's offsets.
//!
//! Invariant: an offset that is shown is never ahead of what was sent, so whoever goes on from it
//! misses nothing.

use std::collections::BTreeMap;

use rowtide_model::{Checkpoint, Entries, Error, Result, TableName};
use rowtide_schemas::Zone;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::source::Mode;
use super::url::System;
use crate::{Offset, Offsets};

/// The polling source's entries: how far each table is read, and where a person wants it to go on.
const PROGRESS: &str = "source.cursor.";
const CHOSEN: &str = "source.chosen.";
/// The runtime's entries for the tables.
const TABLES: &str = "table.";
const QUERY: &str = "query";
const SECOND: i64 = 1_000_000;
/// The years 1 to 9999, in milliseconds.
const YEARS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

pub struct Cursors {
    pub mode: Mode,
    pub is_query: bool,
    pub database: String,
    pub system: System,
    pub zone: Zone,
}

#[derive(Deserialize)]
struct Progress {
    reached: Option<Reached>,
    #[serde(default)]
    spares_copy: bool,
}

#[derive(Deserialize)]
struct Reached {
    table: TableName,
    micros: Option<i64>,
    is_utc: bool,
    number: Option<i64>,
    is_amid: bool,
}

#[derive(Deserialize)]
struct Table {
    name: TableName,
    standing: String,
    copy: Option<Json>,
}

#[derive(Default, Serialize, Deserialize)]
struct Chosen {
    /// In UTC, and on the wall clock.
    time: Option<[i64; 2]>,
    number: Option<i64>,
}

impl Offsets for Cursors {
    fn show(&self, stored: &Checkpoint) -> Result<Vec<Offset>> {
        let (tables, chosen) = (
            stored.under::<Table>(TABLES)?,
            stored.under::<Chosen>(CHOSEN)?,
        );
        let mut places = BTreeMap::new();
        for (_, progress) in stored.under::<Progress>(PROGRESS)? {
            let Some(reached) = progress.reached else {
                continue;
            };
            let name = &reached.table;
            // During a copy the cursor stands where the copy will end.
            let is_sent = |(_, it): &(_, Table)| {
                it.name == *name
                    && it.standing == "captured"
                    && (it.copy.is_none() || progress.spares_copy)
            };
            let spellings = [
                name.table.to_string(),
                name.to_string(),
                format!("{}.{name}", name.db),
            ];
            if !tables.iter().any(is_sent)
                || chosen
                    .iter()
                    .any(|(it, _)| spellings.iter().any(|known| known == it))
            {
                continue;
            }
            let instant = reached.micros.map(|it| {
                if reached.is_utc {
                    it
                } else {
                    self.zone.instant(it)
                }
            });
            // The connector would pass over the other rows of this time.
            let back = i64::from(reached.is_amid && reached.number.is_none());
            let [bare, qualified, _] = spellings;
            let name = if self.system == System::Sqlite {
                bare
            } else {
                qualified
            };
            places.insert(name, (instant.map(|it| it - back), reached.number));
        }
        for (name, Chosen { time, number }) in chosen {
            places.insert(name.to_owned(), (time.map(|[instant, _]| instant), number));
        }
        places.retain(|_, place| *place != (None, None));
        Ok(places
            .into_iter()
            .map(|(name, place)| self.offset(name, place))
            .collect())
    }

    fn alter(&self, stored: &Checkpoint, offsets: &[Offset]) -> Result<Entries> {
        let (mut entries, mut offsets) = (Entries::default(), Vec::from_iter(offsets));
        // The older form of a partition counts only where the newer is missing.
        // Of two spellings of one table, the further cursor counts.
        offsets.sort_by_key(|it| {
            let cursor =
                ["timestamp", "timestamp_nanos", "incrementing"].map(|key| it.offset[key].as_i64());
            (it.partition.get("protocol").is_some(), cursor)
        });
        let has_polled = stored.0.keys().any(|key| key.starts_with(PROGRESS));
        for Offset { partition, offset } in offsets {
            let name = match self.is_query {
                true => partition[QUERY].as_str().filter(|it| *it == QUERY),
                false => partition["table"].as_str().filter(|it| !it.is_empty()),
            };
            let refuse = || {
                Error::usage(match self.is_query {
                    true => r#"the partition of a query is {"query": "query"}"#,
                    false => r#"a partition is like {"protocol": "1", "table": "public.users"}"#,
                })
            };
            // Some releases of Postgres's driver have put the database in front.
            let name = name.ok_or_else(refuse)?;
            let short = name
                .split_once('.')
                .filter(|(db, rest)| *db == self.database && rest.contains('.'));
            let key = [CHOSEN, short.map_or(name, |it| it.1)].concat();
            match offset {
                Json::Null if !has_polled => entries.remove(key),
                Json::Null => entries.set(key, &Chosen::default()),
                offset => entries.set(key, &self.chosen(offset).ok_or_else(|| self.refusal())?),
            }
        }
        Ok(entries)
    }
}

impl Cursors {
    fn offset(&self, name: String, (instant, number): (Option<i64>, Option<i64>)) -> Offset {
        let mut offset = json!({});
        if let Some(micros) = instant {
            offset["timestamp_nanos"] = json!(micros.rem_euclid(SECOND) * 1000);
            offset["timestamp"] = json!(micros.div_euclid(1000));
        }
        if let Some(number) = number {
            offset["incrementing"] = json!(number);
        }
        let partition = match self.is_query {
            true => json!({QUERY: QUERY}),
            false => json!({"protocol": "1", "table": name}),
        };
        Offset { partition, offset }
    }

    /// A member that is missing counts as it does for the connector: as 1970, or as -1.
    fn chosen(&self, offset: &Json) -> Option<Chosen> {
        let read = |name| match offset.get(name) {
            None => Some(None),
            Some(number) => number.as_i64().map(Some),
        };
        let number = read("incrementing")?.filter(|_| self.mode != Mode::Timestamp);
        let millis = read("timestamp")?.filter(|_| self.mode != Mode::Incrementing);
        number.or(millis)?;
        let millis = Some(millis.unwrap_or(0)).filter(|it| YEARS.contains(it))?;
        let instant = match read("timestamp_nanos")? {
            Some(nanos @ 0..1_000_000_000) => millis.div_euclid(1000) * SECOND + nanos / 1000,
            Some(_) => return None,
            None => millis * 1000,
        };
        Some(Chosen {
            time: (self.mode != Mode::Incrementing)
                .then(|| [instant, self.zone.wall_clock(instant)]),
            number: (self.mode != Mode::Timestamp).then(|| number.unwrap_or(-1)),
        })
    }

    fn refusal(&self) -> Error {
        let members = match self.mode {
            Mode::Incrementing => "`incrementing`",
            Mode::Timestamp => "`timestamp` and `timestamp_nanos`",
            _ => "`timestamp`, `timestamp_nanos` and `incrementing`",
        };
        Error::usage(format!(
            "in this mode an offset is null, or has whole numbers for {members}"
        ))
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Chosen>("1/rare-entries", "/polling/source.chosen.orders");
}
