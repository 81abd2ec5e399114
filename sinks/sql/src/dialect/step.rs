//! What a session is asked to do with rows.

use super::{Column, Dialect, Place};

/// How a dialect has encoded the cells of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The form that holds any value.
    Plain,
    /// A faster one for common types.
    Packed,
}

/// The columns that we write in one table. A row has a cell for each.
#[derive(Debug)]
pub struct Layout {
    pub place: Place,
    /// Its name, quoted.
    pub name: String,
    /// What UPDATE, DELETE and SELECT call it.
    pub addressed: String,
    pub columns: Vec<Column>,
    /// In a history, the column that is NULL in a row's present version. Only such versions are
    /// updated. The two columns before it are the operation and the order of the changes.
    pub valid_to: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Absent,
    Null,
    Bytes(&'a [u8]),
}

impl<'a> Cell<'a> {
    pub const NULL: [u8; 4] = (-1i32).to_be_bytes();
    pub const ABSENT: [u8; 4] = (-2i32).to_be_bytes();

    #[inline]
    pub fn of(framed: &'a [u8]) -> Self {
        match framed.split_first_chunk() {
            Some((&Self::NULL, _)) => Self::Null,
            Some((&Self::ABSENT, _)) | None => Self::Absent,
            Some((_, bytes)) => Self::Bytes(bytes),
        }
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Cells, each behind its length in four big-endian bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    /// Each cell with its length in front.
    #[inline]
    pub fn framed(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let length = i32::from_be_bytes(*rest.first_chunk()?).max(0);
            rest.split_off(..4 + length as usize)
        })
    }

    /// As [`Row::framed`], for the given columns, which ascend.
    #[inline]
    pub fn pick(self, columns: &[usize]) -> impl Iterator<Item = &'a [u8]> {
        let (mut cells, mut next) = (self.framed(), 0);
        columns
            .iter()
            .map_while(move |&column| cells.nth(column - std::mem::replace(&mut next, column + 1)))
    }

    pub fn cells(self, columns: &[usize]) -> impl Iterator<Item = Cell<'a>> {
        self.pick(columns).map(Cell::of)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Inserts `set`. A row that is there already is a clash.
    Insert,
    /// Inserts `set`, unless `find` matches a row.
    InsertMissing,
    /// Writes `set` in the rows that `find` matches.
    Update,
    Delete,
    /// In a history, inserts `set` with the other columns of the latest version that `find` matches.
    Continue,
}

/// The row to find, and the row to take values from. They are often the same.
#[derive(Clone, Copy, Debug)]
pub struct Pair<'a> {
    pub find: Row<'a>,
    pub set: Row<'a>,
}

/// One action on rows whose order does not matter. No cell under `find` or `set` is absent.
#[derive(Debug)]
pub struct Batch<'a> {
    pub action: Action,
    pub table: &'a Layout,
    pub form: Form,
    /// The columns to match on, ascending.
    pub find: Vec<usize>,
    /// The columns to write, ascending.
    pub set: Vec<usize>,
    /// If set, `find` is a key, and no two rows have the same. Otherwise values must be exactly
    /// the same, NULL matches NULL, and each row here stands for just one of the table's.
    pub keyed: bool,
    pub rows: Vec<Pair<'a>>,
}

#[derive(Debug)]
pub enum Step<'a> {
    /// One statement, whose rows nobody wants.
    Sql(String),
    Rows(Batch<'a>),
}

impl<'a> Batch<'a> {
    pub fn columns(&self, which: &[usize]) -> impl Iterator<Item = &'a Column> {
        let table = self.table;
        which.iter().map(move |&index| &table.columns[index])
    }

    /// The cells for the placeholders of [`Batch::statement`], each with its column.
    pub fn parameters(&self, pair: Pair<'a>) -> impl Iterator<Item = (&'a Column, Cell<'a>)> {
        let set = self.columns(&self.set).zip(pair.set.cells(&self.set));
        set.chain(self.columns(&self.find).zip(pair.find.cells(&self.find)))
    }

    /// The statement for one row. It serves any batch, where a dialect has no faster way.
    pub fn statement(&self, dialect: &dyn Dialect) -> String {
        let Layout {
            name,
            addressed,
            valid_to,
            columns,
            ..
        } = self.table;
        let mut numbers = 1..;
        let mut parameters = |which| {
            let numbered = self.columns(which).zip(&mut numbers);
            Vec::from_iter(
                numbered
                    .map(|(column, number)| (column, dialect.parameter(number, column, self.form))),
            )
        };
        let (set, find) = (parameters(&self.set), parameters(&self.find));
        let equals = |(column, value): &(&Column, String)| {
            format!("{} = {value}", dialect.quote(&column.name))
        };
        let mut conditions = Vec::from_iter(find.iter().map(|pair| match self.keyed {
            true => equals(pair),
            false => dialect.is_same(pair.0, &pair.1),
        }));
        let quoted = |index: usize| dialect.quote(&columns[index].name);
        conditions.extend(valid_to.map(|index| match self.action {
            Action::Continue => format!("{} <> 'd'", quoted(index - 2)),
            _ => format!("{} IS NULL", quoted(index)),
        }));
        let mut condition = if conditions.is_empty() {
            "1 = 1".to_owned()
        } else {
            // One long chain would pass SQLite's limit on the depth of an expression.
            let groups = conditions.chunks(100).map(|group| group.join(" AND "));
            format!("({})", Vec::from_iter(groups).join(") AND ("))
        };
        if !self.keyed && matches!(self.action, Action::Update | Action::Delete) {
            condition = dialect.just_one(self.table, &condition);
        }

        let mut names = Vec::from_iter(self.set.iter().map(|&index| quoted(index)));
        let mut values = Vec::from_iter(set.iter().map(|(_, value)| value.clone()));
        if self.action == Action::Continue {
            let kept = Vec::from_iter(
                (0..columns.len())
                    .filter(|index| !self.set.contains(index))
                    .map(quoted),
            );
            names.extend_from_slice(&kept);
            values.extend(kept);
        }
        let insert = format!(
            "INSERT INTO {name} ({}){}",
            names.join(", "),
            dialect.traits().overriding
        );
        let values = values.join(", ");
        match self.action {
            Action::Insert => format!("{insert} VALUES ({values})"),
            Action::InsertMissing => format!(
                "{insert} SELECT {values} FROM (SELECT 1) one WHERE NOT EXISTS (SELECT 1 FROM {addressed} WHERE {condition})"
            ),
            Action::Continue => format!(
                "{insert} SELECT {values} FROM {addressed} WHERE {condition} ORDER BY {} DESC LIMIT 1",
                quoted(valid_to.map_or(0, |index| index - 1))
            ),
            Action::Update => {
                let assignments = Vec::from_iter(set.iter().map(equals)).join(", ");
                format!("UPDATE {addressed} SET {assignments} WHERE {condition}")
            }
            Action::Delete => format!("DELETE FROM {addressed} WHERE {condition}"),
        }
    }
}
