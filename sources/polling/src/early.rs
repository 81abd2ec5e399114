//! Sends the rows beyond the horizon early, and leaves them out when the mark passes them.
//!
//! A row that changes all the time is beyond each horizon by the time that is settled, so pages
//! alone would never send it. Any committed version may be sent, as long as the mark stays behind
//! it. The digests of those that were sent commit with them.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use rowtide_model::source::{Outbox, Rows};
use rowtide_model::{Event, Record, Result, Sighting, Value, async_trait, part};
use serde::{Deserialize, Serialize};

use crate::clock::Clock;
use crate::cursor::{Cursor, mark_of, order_by};
use crate::database::Session;
use crate::poller::Poller;
use crate::position::Progress;
use crate::table::Polled;

/// The latest so many are taken, which keeps the checkpoint small.
const MOST_ROWS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Early {
    digests: HashSet<u64>,
    /// What a digest is of. A hidden value could be guessed from it, and a new column must not change
    /// it. The time always counts, or a row that returns to its earlier values would be left out.
    columns: Vec<usize>,
    /// No row among them is later.
    until: Option<i64>,
}

impl Early {
    pub fn is_empty(&self) -> bool {
        self.digests.is_empty()
    }
}

/// Follows the pages of a poll.
pub async fn send<S: Session>(
    poller: &Poller<S>,
    session: &mut S,
    (table, cursor): (&Polled<S>, &Cursor),
    progress: &mut Progress,
    event: Event<'_>,
    out: &mut dyn Outbox,
) -> Result<()> {
    let (like, config) = (&progress.mark[0], &poller.config);
    let mark = S::moment(like, &cursor.first().ty).unwrap_or_default();
    let until = config
        .in_time(Clock::read(session))
        .await?
        .span(mark)
        .limit(config.delay);
    // The clock has gone back, so not all of the earlier ones would be met again.
    if progress.early.until > Some(until) {
        return Ok(());
    }
    let within = cursor.compare("<=", &S::time(until, like))
        + &poller.and_since_for(cursor, progress, Some(like));
    let (mut after, latest_first) = (
        cursor.after(&progress.mark),
        order_by(&cursor.terms, " DESC"),
    );
    let start = format!("{after} AND {within} {latest_first} LIMIT 1 OFFSET {MOST_ROWS}");
    if let Some(start) = config
        .in_time(table.find(session, &cursor.terms, &start))
        .await?
    {
        after = format!("{after} AND {}", cursor.after(&mark_of(start)));
    }
    // More may have come by now.
    let (from, order) = (&table.described.from, order_by(&cursor.terms, ""));
    let rows = format!(
        "{from} WHERE {after} AND {within} {order} LIMIT {}",
        2 * MOST_ROWS
    );
    let (hidden, all) = (
        out.hidden_columns(&table.envelope)?,
        0..table.described.table.columns.len(),
    );
    let mut met = Early {
        digests: HashSet::new(),
        columns: all
            .filter(|place| !hidden.contains(place) || cursor.columns.contains(place))
            .collect(),
        until: Some(until),
    };
    let mut sieve = Sieve::new(&progress.early, cursor, out);
    sieve.met = Some(&mut met);
    table.send(session, &rows, event, &mut sieve).await?;
    progress.early = met;
    Ok(())
}

/// Leaves out the rows that were sent early, and gives the others their [`Sighting`].
pub struct Sieve<'a> {
    sent: &'a Early,
    /// Takes the digest of each row, sent now or before.
    met: Option<&'a mut Early>,
    cursor: &'a Cursor,
    /// A digest of the cursor's series, since another may have the same values.
    series: u64,
    /// The digest of the last row's cursor, and how many rows without a key have had it.
    ties: (u64, u64),
    out: &'a mut dyn Rows,
}

impl<'a> Sieve<'a> {
    pub fn new(sent: &'a Early, cursor: &'a Cursor, out: &'a mut dyn Rows) -> Self {
        Self {
            sent,
            met: None,
            cursor,
            series: digest(&[0], &[Value::Text(&cursor.series)]),
            ties: (0, 0),
            out,
        }
    }
}

#[async_trait]
impl Rows for Sieve<'_> {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        let row = record
            .value
            .members()
            .and_then(|parts| parts[part::AFTER].members());
        let (row, sent) = (row.unwrap_or_default(), self.sent);
        if let Some(met) = &mut self.met {
            met.digests.insert(met.digest(row));
        }
        if !sent.digests.is_empty() && sent.digests.contains(&sent.digest(row)) {
            return Ok(true);
        }
        let (cursor, mut record) = (digest(&self.cursor.columns, row), *record);
        let place = if self.ties.0 == cursor {
            self.ties.1
        } else {
            0
        };
        record.origin.sighting = Some(Sighting::Poll(cursor ^ self.series ^ place));
        let is_taken = self.out.offer(&record)?;
        self.ties = (
            cursor,
            place + u64::from(is_taken && record.shape.key.is_none()),
        );
        Ok(is_taken)
    }

    async fn make_room(&mut self) -> Result<()> {
        self.out.make_room().await
    }
}

impl Early {
    fn digest(&self, row: &[Value<'_>]) -> u64 {
        digest(&self.columns, row)
    }
}

/// Should another release hash otherwise, a few rows are sent twice.
fn digest(columns: &[usize], row: &[Value<'_>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    let values = columns.iter().filter_map(|&place| row.get(place));
    values.for_each(|value| feed(value, &mut hasher));
    hasher.finish()
}

fn feed(value: &Value<'_>, hasher: &mut DefaultHasher) {
    std::mem::discriminant(value).hash(hasher);
    match *value {
        Value::Absent | Value::Null => {}
        Value::Bool(value) => value.hash(hasher),
        Value::Int(number)
        | Value::Time(number)
        | Value::Timestamp(number)
        | Value::Instant(number) => number.hash(hasher),
        Value::Date(days) => days.hash(hasher),
        Value::Float32(number) => number.to_bits().hash(hasher),
        Value::Float64(number) => number.to_bits().hash(hasher),
        Value::Decimal(bytes, scale) => (bytes, scale).hash(hasher),
        Value::Text(text) | Value::Verbatim(text) => text.hash(hasher),
        Value::Bytes(bytes) | Value::Wire(_, bytes) => bytes.hash(hasher),
        Value::Map(pairs) => feed(&Value::List(pairs.as_flattened()), hasher),
        Value::List(items) | Value::Struct(items) => {
            items.len().hash(hasher);
            items.iter().for_each(|item| feed(item, hasher));
        }
    }
}
