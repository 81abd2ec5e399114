//! What polling needs of a database.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rowtide_model::read_back::{Checksum, Ranges};
use rowtide_model::source::{Identity, Layout, Rows};
use rowtide_model::{
    Envelope, Event, Field, Finding, Name, Result, Table, TableName, Type, Width, async_trait,
};
use serde::{Deserialize, Serialize};

use crate::config::{Config, Kind};
use crate::time::{self, Moment, YEARS};

/// A value exactly as the database has it, for comparing rows with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cell {
    /// In plain digits.
    Number(String),
    /// The bits of a float.
    Real(u64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    pub fn integer(&self) -> Option<i128> {
        match self {
            Self::Number(text) | Self::Text(text) => text.parse().ok(),
            Self::Real(_) | Self::Bytes(_) => None,
        }
    }
}

/// Whether a [`Cell::Number`], which may come from a stored entry, can stand in SQL as it is.
pub fn is_plain_number(text: &str) -> bool {
    rowtide_model::decimal::Digits::parse(text.as_bytes()).is_some()
}

/// An expression to select, or to order by.
#[derive(Clone, Debug)]
pub struct Term {
    pub sql: String,
    pub ty: Type,
}

impl Term {
    pub fn integer(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            ty: Type::Int(Width::W64),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Relation {
    pub name: TableName,
    pub kind: Kind,
}

/// What the rows of `query` count as.
pub const QUERY: &str = "query";

/// A user's query as a table. The line break ends a comment at its end.
pub fn subquery(query: &str) -> String {
    let query = query.trim_end_matches(|it: char| it == ';' || it.is_whitespace());
    format!("({query}\n) AS polled")
}

/// A table, a view or a query as it is now.
pub struct Described<R> {
    pub table: Table,
    /// What stands for it after `FROM`.
    pub from: String,
    /// Differs for another table of this name. Empty where the database does not tell.
    pub id: String,
    /// Where `id` cannot tell, this changes when the table may have been emptied or replaced.
    pub stamp: String,
    /// What holds its rows. While one of these remains, a new `stamp` only means that partitions came or went.
    pub parts: BTreeSet<u64>,
    /// One for each column. Where the database has none, it follows from the name.
    pub column_ids: Vec<u32>,
    pub numberings: Vec<Numbering>,
    /// The columns that an index starts with; `None` for a view or a query.
    pub indexed: Option<Vec<Name>>,
    /// The database's own means to read the rows.
    pub reading: R,
}

/// Each table, or why it cannot be read.
pub type Descriptions<R> = Vec<(TableName, Result<Described<R>>)>;

/// A table, and the layout of its unfinished copy.
pub type Splittable<'a, R> = (&'a Described<R>, Option<&'a Layout>);

/// For a database that knows a column only by its name.
pub fn id_by_name(name: &str) -> u32 {
    crc32fast::hash(name.as_bytes())
}

/// How the database numbers a column.
#[derive(Clone, Debug)]
pub struct Numbering {
    pub column: usize,
    /// SQL for the last number handed out, which is NULL if that is not known.
    pub last: String,
    /// Changes when the numbering may have started over.
    pub stamp: String,
    /// Why a later row may get a lower number, or we may not notice that in time.
    pub flaw: Option<Finding>,
}

/// What may yet commit a row whose cursor value is taken already. Each has a name that tells it from
/// later ones, and that a person can find it by.
#[derive(Default)]
pub struct Activity {
    /// Those that were listed first. With an age, the name is used again, and the age is at most a
    /// second too low.
    pub running: Vec<(String, Option<Duration>)>,
    /// What those may turn into when they end.
    pub uncommitted: Vec<String>,
}

/// A read-only connection. A call that is cancelled may leave it unusable.
#[async_trait]
pub trait Session: Send + Sized + 'static {
    type Address: Send + Sync;
    type Reading: Send + Sync;

    /// Whether a column's type says nothing certain of its values.
    const IS_LOOSE: bool = false;

    /// Whether the present may reach a column with a zone by way of the wall clock, so that the
    /// repeated hour is taken for the one before.
    const CONVERTS_WALL_CLOCK: bool = false;

    async fn connect(address: &Self::Address, config: &Arc<Config>) -> Result<Self>;

    /// As [`PartReader::sum`](rowtide_model::source::PartReader::sum), for what follows `FROM`.
    async fn sum(
        &mut self,
        _table: &Described<Self::Reading>,
        _source: &str,
        _by: &Ranges,
    ) -> Result<Option<Vec<Checksum>>> {
        Ok(None)
    }

    /// A condition that a row is in one of the wanted ranges.
    fn is_wanted(_ranges: &Ranges) -> Option<String> {
        None
    }

    /// The same as for a source that reads this database's log.
    async fn identity(&mut self) -> Result<Identity>;

    /// As [`Source::location`](rowtide_model::source::Source::location).
    async fn location(&mut self) -> Result<String>;

    /// Shows other processes that `pipeline` runs, for as long as the session lasts.
    async fn announce(&mut self, pipeline: &str) -> Result<()>;

    async fn is_announced(&mut self, pipeline: &str) -> Result<bool>;

    async fn relations(&mut self) -> Result<Vec<Relation>>;

    /// Leaves out those that have gone. A table gets its design only if `designs` is set.
    async fn describe(
        &mut self,
        relations: &[Relation],
        designs: bool,
    ) -> Result<Descriptions<Self::Reading>>;

    /// The rows of `from`, which is a [`subquery`].
    async fn describe_query(&mut self, from: String) -> Result<Described<Self::Reading>>;

    /// By the database's clock, in microseconds since 1970.
    async fn now(&mut self) -> Result<i64>;

    /// What a wall clock in `db.timezone` shows at each instant.
    async fn wall_clock(&mut self, instants: [i64; 3]) -> Result<[i64; 3]>;

    /// The inner error says why it cannot be seen from here.
    async fn activity(&mut self) -> Result<Result<Activity, Finding>>;

    /// The first row of `SELECT terms rest`. `None` stands for NULL, and for what no cell can hold.
    async fn cells(
        &mut self,
        table: &Described<Self::Reading>,
        terms: &[Term],
        rest: &str,
    ) -> Result<Option<Vec<Option<Cell>>>>;

    /// Splits each table by ranges of its own key. It keeps its earlier layout if that still holds.
    async fn split(&mut self, tables: &[Splittable<'_, Self::Reading>]) -> Result<Vec<Layout>>;

    /// What follows `FROM` for one part. It ends in a condition, to which `AND` can add.
    fn part(table: &Described<Self::Reading>, layout: &Layout, part: u64) -> Result<String>;

    /// Sends each row of `source`, which follows `FROM`, in an event like the given one.
    async fn read(
        &mut self,
        table: &Described<Self::Reading>,
        source: &str,
        like: (&Envelope, Event<'_>),
        out: &mut dyn Rows,
    ) -> Result<()>;

    fn quote(name: &str) -> String;

    /// The cell as SQL.
    fn spell(cell: &Cell) -> String;

    /// Whether the column's values can be compared with cells.
    fn is_ordered(column: &Field) -> bool {
        has_exact_order(&column.schema.ty)
    }

    /// The time that a cell of a timestamp column stands for.
    fn moment(cell: &Cell, ty: &Type) -> Option<Moment> {
        let Cell::Text(text) = cell else { return None };
        let micros = match Moment::parse(text.as_bytes()) {
            Some(moment) => moment.micros,
            None if text.starts_with(['-', '0']) || text.ends_with(" BC") => YEARS.start,
            None if text.find('-').is_none_or(|digits| digits > 4) => YEARS.end,
            None => return None,
        };
        Some(Moment {
            offset: (*ty == Type::Instant).then_some(0),
            ..Moment::utc(micros)
        })
    }

    /// A time, written as `_like` is.
    fn time(micros: i64, _like: &Cell) -> Cell {
        Cell::Text(time::format(micros))
    }

    /// A condition for times that sort before `_like` because of how they are written.
    fn unlike(_time: &str, _like: &Cell) -> Option<String> {
        None
    }
}

pub fn has_exact_order(ty: &Type) -> bool {
    use Type::*;
    matches!(
        ty,
        Int(_) | Decimal { .. } | Numeric | Text | Uuid | Bytes | Date | Timestamp | Instant
    )
}

/// An outage fails the whole look. Any other error is one finding among others.
pub fn unless_outage<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.is_transient() => Err(error),
        outcome => Ok(outcome),
    }
}

pub fn senseless() -> rowtide_model::Error {
    rowtide_model::Error::stop("cannot make sense of the database's answer")
}
