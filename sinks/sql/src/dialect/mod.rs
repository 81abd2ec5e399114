//! What a database must supply: its type names, its quoting and its bulk path. What to write, in
//! which order, and when to alter a table is decided elsewhere, once for all of them.

mod holds;
pub mod standard;
mod step;
mod table;

use rowtide_model::design::{Counter, Fitting};
use rowtide_model::sink::Refusals;
use rowtide_model::{Arena, Error, Finding, Result, Table, TableName, Value, async_trait};

pub use self::holds::Holds;
pub use self::step::{Action, Batch, Cell, Form, Layout, Pair, Row, Step};
pub use self::table::{
    Alteration, Column, ColumnPlan, ColumnType, ColumnWish, Existing, Fitted, Installed, Numbered,
    Place, Reference, Sort, TablePlan,
};

/// The table that holds checkpoints, requests and what we know of the tables that we write. Its
/// text columns are `pipeline`, `name` (together the key; they compare byte for byte) and `value`.
pub use rowtide_model::sink::STATE_TABLE;

/// Seat 0 alters tables, seat 1 writes the stream, and the rest copy.
pub const FIRST_COPY_SEAT: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// As [`Table::system`] of a source on such a database.
    pub system: &'static str,
    /// Whether a table is loaded faster if its key is added afterwards.
    pub key_last: bool,
    /// Whether DDL commits with the rest of its transaction.
    pub transactional_ddl: bool,
    /// Whether only one session can have a write transaction open.
    pub single_writer: bool,
    /// Whether names that differ in letter case alone are the same.
    pub ignores_case: bool,
    /// The most bytes in a name, or characters if it counts those.
    pub longest_name: usize,
    pub counts_characters: bool,
    /// The statement that starts a write transaction.
    pub begin: &'static str,
    /// Stands between the columns and the values of an INSERT.
    pub overriding: &'static str,
}

/// Why a value cannot be stored as it is. It completes "a value", and never quotes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit(pub &'static str);

/// A configured database. Making one does no I/O.
#[async_trait]
pub trait Dialect: Send + Sync {
    fn traits(&self) -> Traits;

    fn refusals(&self) -> Refusals {
        Refusals::default()
    }

    /// Has its sessions leave triggers and foreign keys as other clients have them.
    fn fire_triggers(&mut self);

    async fn connect(&self) -> Result<Box<dyn Session>>;

    /// Where a table goes by default.
    fn place(&self, name: &TableName) -> Place {
        Place {
            schema: None,
            table: name.table.clone(),
        }
    }

    /// Where a table goes that the user has named.
    fn place_named(&self, name: &str) -> Place {
        Place {
            schema: None,
            table: name.into(),
        }
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Whether [`Alteration::Add`] can make the fitting. If `like`, its native text is for us.
    fn carries(&self, fitting: &Fitting, like: bool) -> bool;

    /// Whether each table names its indexes for itself, and apart from its constraints.
    fn names_indexes_by_table(&self) -> bool {
        false
    }

    /// Whether [`Alteration::Native`] may have something to do about the column.
    fn is_intricate(&self, column: &Column) -> bool {
        column.generated
    }

    /// If a like source tells of its tables as of the stream: the type that a column is to have from
    /// here on, as it is `present` and the source's is `wanted`. Otherwise rows of both may follow.
    fn in_step(
        &self,
        _present: &ColumnType,
        _wanted: &ColumnType,
        _in_key: bool,
    ) -> Option<ColumnType> {
        None
    }

    /// The form in which rows of these columns start out.
    fn form(&self, _columns: &[Column]) -> Form {
        Form::Plain
    }

    /// Appends the bytes of a cell. The value is not missing, and has been through
    /// [`fit`](crate::fit::fit) for the column. `false` means that it needs [`Form::Plain`].
    fn encode(
        &self,
        value: Value<'_>,
        column: &Column,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Result<bool, Misfit>;

    /// Whether the column takes the packed cells that a like source sends for the same type. If the
    /// table is `loading`, they are only ever inserted.
    fn takes_native(&self, _column: &Column, _loading: bool) -> bool {
        false
    }

    /// The number in such a cell.
    fn native_integer(&self, _cell: &[u8]) -> Option<i64> {
        None
    }

    /// The placeholder for a cell of `column`. They are numbered from 1, in the order of the text.
    fn parameter(&self, _number: usize, _column: &Column, _form: Form) -> String {
        "?".to_owned()
    }

    /// A condition that the column holds exactly the parameter's value, or that both are NULL.
    /// `parameter` must stand in it once.
    fn is_same(&self, column: &Column, parameter: &str) -> String;

    /// What follows WHERE in an UPDATE or DELETE of just one of the rows that meet `condition`.
    fn just_one(&self, table: &Layout, condition: &str) -> String;

    /// A cell of [`Form::Plain`] as a constant in a query.
    fn constant(&self, cell: &[u8], column: &Column) -> String;

    /// What stands in the brackets of `(a, b) IN (..)`, given `(1, 2), (3, 4)`.
    fn listed_rows(&self, rows: &str) -> String {
        format!("SELECT * FROM (VALUES {rows}) listed")
    }

    /// What to select so that [`Dialect::read_back`] gets the whole value of the column `name`.
    fn shown(&self, name: &str, column: &Column) -> String;

    /// Appends the plain cell that writes the value again.
    fn read_back(
        &self,
        shown: &str,
        column: &Column,
        arena: &Arena,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let value = standard::value_shown(shown, &column.ty.holds, arena)?;
        self.encode(value, column, Form::Plain, out).map(drop)
    }

    /// The text in a plain cell of text. A backslash may begin an escape.
    fn text_in<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell
    }

    /// A text, such that only the very same text equals it.
    fn exact(&self, text: &str) -> String;

    /// A condition that a text has one of `characters`, which are as between a pattern's brackets.
    fn has_character(&self, text: &str, characters: &str) -> String;

    /// A statement that moves a [`Column::sequence`] past `value`, unless it is there.
    fn pass(&self, _sequence: &str, _value: i64) -> Option<String> {
        None
    }
}

/// A step that the database refused, or during which it was lost.
#[derive(Debug)]
pub struct Failure {
    pub step: usize,
    /// It holds no row value. A deadlock or a lost connection is transient, and a value that
    /// is refused is a bad record.
    pub error: Error,
    /// Whether rows clashed with others, over a key, a unique index or a foreign key. Another order
    /// might work.
    pub clash: bool,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// One connection. It is in autocommit unless a step has begun a transaction, and dropping it
/// rolls that back. Its commits are durable, it stores values strictly, and it switches triggers
/// and foreign keys off where it may.
#[async_trait]
pub trait Session: Send {
    /// Runs one statement, and returns its rows as text.
    async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>>;

    /// The same for a query that may find no index to use.
    async fn search(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.rows(sql).await
    }

    /// Runs the steps in order, and returns how many rows each has matched or inserted. After a
    /// failure that is not transient, `ROLLBACK` and `ROLLBACK TO SAVEPOINT` work.
    async fn apply(&mut self, steps: &[Step<'_>]) -> Result<Vec<u64>, Failure>;

    /// Inserts rows that cannot clash, inside a transaction. It need not wait for the outcome, so
    /// nothing but another `pour` may come before `end_pouring`.
    async fn pour(&mut self, batch: Batch<'_>) -> Result<()> {
        self.apply(&[Step::Rows(batch)]).await?;
        Ok(())
    }

    async fn end_pouring(&mut self) -> Result<()> {
        Ok(())
    }

    /// What tells this database from others, under any host name or password.
    async fn identity(&mut self) -> Result<String>;

    /// What a person should fix or know. It changes nothing.
    async fn findings(&mut self) -> Result<Vec<Finding>>;

    /// Finds [`STATE_TABLE`], and makes it first if `create`.
    async fn state_table(&mut self, create: bool) -> Result<Option<Place>>;

    /// Marks this session as one that may hold locks for the pipeline. Seats are numbered from 0,
    /// and no two sessions of one owner have the same.
    async fn enlist(&mut self, pipeline: &str, seat: usize) -> Result<()>;

    /// Ends the other sessions that have enlisted for the pipeline, as far as it may.
    async fn evict(&mut self, pipeline: &str) -> Result<()>;

    /// `None` if there is no such table.
    async fn describe(&mut self, place: &Place) -> Result<Option<Existing>>;

    /// Creates, or brings up to date, what the design of a table from a like database is made of.
    /// It is called outside any transaction, once for each different `Design::surroundings`.
    async fn furnish(&mut self, _surroundings: &str) -> Result<()> {
        Ok(())
    }

    /// The type for a new column: the source's own if that is known here, else the natural one.
    async fn column_type(&mut self, wish: &ColumnWish<'_>) -> Result<ColumnType>;

    /// Creates the table with its columns, all nullable but the key's. It gets its key too, unless
    /// [`Traits::key_last`].
    async fn create(&mut self, table: &TablePlan) -> Result<()>;

    /// Makes the alterations in order, in as few passes over the table as it can. It is called
    /// inside a transaction, which need not be durable before the next is. Removing what is not there is no error.
    async fn alter(&mut self, table: &TablePlan, alterations: &[Alteration]) -> Result<()>;

    /// Readies a table some of whose [parts](rowtide_model::design::Design::parts) the source has
    /// lost, inside a transaction: they give up their names. Says whether no later row can land in
    /// one of them, so that `Alteration::Native` can take off just their rows once the stream is there.
    /// It must find as many as are `lost`: one that the source has made anew looks like the old one.
    async fn can_shed(&mut self, _table: &TablePlan, _lost: usize) -> Result<bool> {
        Ok(false)
    }

    /// Says so if [`Existing::obstacles`] would leave out the triggers.
    async fn unseen_triggers(&mut self) -> Result<Option<Finding>> {
        Ok(None)
    }

    /// `None` where we cannot tell more than that we have made them.
    async fn installed(&mut self, _place: &Place) -> Result<Option<Vec<Installed>>> {
        Ok(None)
    }

    /// Where its sequences stand, as a source on this database would say. `None` if it does not tell.
    async fn counters(&mut self) -> Result<Option<Vec<Counter>>> {
        Ok(None)
    }

    /// Moves the sequences that `furnish` has made, as far as `counters` or leaves them further.
    async fn advance(&mut self, _counters: &[Counter]) -> Result<()> {
        Ok(())
    }

    /// The same for the numbering of tables. What takes a table's lock is left for a `pause`.
    async fn advance_tables(&mut self, _tables: &[Numbered], _pause: bool) -> Result<()> {
        Ok(())
    }
}

impl dyn Session + '_ {
    pub async fn execute(&mut self, sql: impl Into<String>) -> Result<()> {
        self.apply(&[Step::Sql(sql.into())]).await?;
        Ok(())
    }
}

impl dyn Dialect + '_ {
    pub fn qualified(&self, place: &Place) -> String {
        match &place.schema {
            Some(schema) => format!("{}.{}", self.quote(schema), self.quote(&place.table)),
            None => self.quote(&place.table),
        }
    }

    /// The quoted names, separated by commas.
    pub fn list(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        Vec::from_iter(names.into_iter().map(|name| self.quote(name.as_ref()))).join(", ")
    }

    /// Whether the native parts of the table's design are meant for this database.
    pub fn is_like(&self, table: &Table) -> bool {
        table.design.is_some() && *table.system == *self.traits().system
    }
}
