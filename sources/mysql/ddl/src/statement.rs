//! A statement, reduced to what it means for tables and their rows.

use std::collections::BTreeSet;

use rowtide_client_mysql::definition::DataType;
use rowtide_model::Name;
use rowtide_model::design::Reaction;

use crate::session::Session;

#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) session: Session,
    pub(crate) action: Action,
}

/// What a statement does to one database.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Nothing,
    Truncates(Name),
    /// DDL on these tables, under their old and their new names, whether understood or not.
    Alters(Vec<Name>),
    /// DDL on the database itself, or of which not even the tables are known.
    AltersAll,
    /// It writes rows, or may, and was logged as text. The name is there if it writes just one table.
    Writes(Option<Name>),
}

impl Statement {
    /// What it means if its event has an error code. The server logs a statement that failed only if
    /// it has had an effect all the same.
    pub fn failed(mut self) -> Self {
        self.action = match self.action {
            // The table that it was to replace is gone.
            Action::Create {
                table,
                if_absent: false,
                ..
            } => Action::Drop(vec![table]),
            Action::Alter(table, _) => Action::Alter(table, vec![Clause::Unreadable]),
            Action::Rename(pairs) => {
                Action::AnyDdl(pairs.into_iter().flatten().map(|it| it.database).collect())
            }
            other => other,
        };
        self
    }

    pub fn reach(&self, database: &str) -> Reach {
        let database = self.session.dialect.fold(database);
        let ours = |tables: Vec<&TableRef>| {
            let mut seen = BTreeSet::new();
            let names = tables.into_iter().filter_map(|it| it.within(&database));
            Vec::from_iter(names.filter(|name| seen.insert(*name)).cloned())
        };
        let alters = |tables| match ours(tables) {
            names if names.is_empty() => Reach::Nothing,
            names => Reach::Alters(names),
        };
        let writes = |tables| match &ours(tables)[..] {
            [] => Reach::Nothing,
            [name] => Reach::Writes(Some(name.clone())),
            _ => Reach::Writes(None),
        };
        match &self.action {
            Action::Create {
                table,
                body: Body::Query,
                ..
            } => writes(vec![table]),
            Action::Create { table, .. } => alters(vec![table]),
            Action::Alter(table, clauses) => {
                let others = clauses.iter().filter_map(Clause::other_table);
                alters([table].into_iter().chain(others).collect())
            }
            Action::Rename(pairs) => alters(pairs.iter().flatten().collect()),
            Action::Drop(tables) | Action::Repair(tables) => alters(tables.iter().collect()),
            Action::Write(tables) => writes(tables.iter().collect()),
            Action::Truncate(table) if table.database == database => {
                Reach::Truncates(table.table.clone())
            }
            Action::Database(name, _) if *name == database => Reach::AltersAll,
            Action::AnyDdl(databases) if databases.contains(&database) => Reach::AltersAll,
            Action::AnyWrite(databases) if databases.contains(&database) => Reach::Writes(None),
            _ => Reach::Nothing,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TableRef {
    pub database: Name,
    pub table: Name,
}

impl TableRef {
    pub fn within(&self, database: &str) -> Option<&Name> {
        (*self.database == *database).then_some(&self.table)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Nothing,
    Create {
        table: TableRef,
        if_absent: bool,
        body: Body,
    },
    Alter(TableRef, Vec<Clause>),
    Rename(Vec<[TableRef; 2]>),
    Drop(Vec<TableRef>),
    Truncate(TableRef),
    Repair(Vec<TableRef>),
    Database(Name, DatabaseChange),
    Write(Vec<TableRef>),
    /// These two may concern any table of the session's database, and of those that they name.
    AnyDdl(BTreeSet<Name>),
    AnyWrite(BTreeSet<Name>),
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    /// Said as changes to a table that has nothing.
    Clauses(Vec<Clause>),
    Like(TableRef),
    Query,
}

#[derive(Clone, Debug)]
pub(crate) enum DatabaseChange {
    Create {
        if_absent: bool,
        replaces: bool,
        charset: Option<Charset>,
    },
    Alter(Option<Charset>),
    Drop,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Charset {
    Named(Name),
    /// The database's for a table, and the server's for a database.
    Inherited,
}

#[derive(Clone, Debug)]
pub(crate) enum Clause {
    /// Adds a column, or defines anew the one named `replaces`.
    Column {
        replaces: Option<Name>,
        declared: Box<Declared>,
        place: Option<Place>,
        /// Whether it has IF EXISTS or IF NOT EXISTS. The same goes for the others.
        conditional: bool,
    },
    RenameColumn {
        old: Name,
        new: Name,
        conditional: bool,
    },
    DropColumn {
        name: Name,
        conditional: bool,
    },
    ChangeDefault(Name),
    AddKey {
        columns: Vec<Name>,
        conditional: bool,
    },
    /// A unique index or a collation, under which rows may count as equal that did not before.
    Equates,
    AddReference(Box<Reference>),
    /// Also for a check.
    DropIndex(Name),
    DropReference {
        name: Name,
        conditional: bool,
    },
    /// Of whichever kind has the name.
    DropConstraint(Name),
    DefaultCharset(Charset),
    Convert(Charset),
    /// In lower case.
    Engine(Name),
    Versioned,
    Sequence,
    /// `ALTER IGNORE`.
    Ignore,
    RenameTo(TableRef),
    /// Rows go or come, by the operation of this name.
    MovesRows(&'static str),
    Exchange(TableRef),
    /// A partition becomes this table.
    Detach(TableRef),
    /// This table becomes a partition.
    Absorb(TableRef),
    Unreadable,
}

impl Clause {
    fn other_table(&self) -> Option<&TableRef> {
        match self {
            Self::RenameTo(table)
            | Self::Exchange(table)
            | Self::Detach(table)
            | Self::Absorb(table) => Some(table),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    First,
    After(Name),
}

/// A column as written. Binary types are text types with the character set `binary`.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub name: Name,
    pub ty: DataType,
    /// The `n` of `TEXT(n)`, from which the size follows.
    pub capacity: Option<u32>,
    pub charset: Option<Name>,
    /// A float with a stated count of decimals.
    pub rounds: bool,
    /// `UNSIGNED`, which [`DataType`] has only for integers.
    pub unsigned: bool,
    pub nullable: Option<bool>,
    pub default: Option<Constant>,
    pub auto_increment: bool,
    pub generated: Option<Generated>,
    /// Whether it comes with a primary or a foreign key, which then is a clause of its own.
    pub constrains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Generated {
    Formula,
    RowStart,
    RowEnd,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Constant {
    Null,
    /// As written, with its sign.
    Number(String),
    Text(String),
    /// `b'101'`.
    Bits(u64),
    /// An expression, or a literal of another kind.
    Other,
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub name: Option<Name>,
    pub conditional: bool,
    pub columns: Vec<Name>,
    /// `None` stands for the child's.
    pub parent_database: Option<Name>,
    pub parent: Name,
    /// May be left out.
    pub parent_columns: Vec<Name>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
}
