//! One pipeline's rows in the state table.
//!
//! The `owner` row fences: a takeover writes a new token there, and every transaction updates that
//! row where it still has its own. So a commit either precedes the takeover, which then waits for
//! it and reads its checkpoint, or finds no row and is rolled back.

use std::sync::Arc;

use rowtide_model::{Arena, Checkpoint, Entries, Error, Result, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dialect::{
    Action, Batch, Dialect, Form, Layout, Misfit, Pair, Row, STATE_TABLE, Session, Step,
};
use crate::encoder::push_cell;

pub const OWNER: &str = "owner";
const ENTRY: &str = "entry.";
const REQUEST: &str = "request.";

/// Rows to write, by name. `None` removes one.
pub type Writes = Vec<(String, Option<String>)>;

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored is plain data with text keys")
}

pub fn entry_writes(entries: &Entries) -> Writes {
    let write =
        |(name, value): (_, &Option<_>)| (format!("{ENTRY}{name}"), value.as_ref().map(json));
    entries.0.iter().map(write).collect()
}

pub struct State {
    dialect: Arc<dyn Dialect>,
    layout: Layout,
    pub pipeline: String,
}

impl State {
    /// `None` if the table is not there, and is not to be made.
    pub async fn open(
        dialect: &Arc<dyn Dialect>,
        session: &mut dyn Session,
        pipeline: &str,
        create: bool,
    ) -> Result<Option<Self>> {
        let Some(place) = session.state_table(create).await? else {
            return Ok(None);
        };
        let existing = session.describe(&place).await?.unwrap_or_default();
        let column = |name: &str| {
            existing
                .columns
                .iter()
                .find(|column| *column.name == *name)
                .cloned()
        };
        let columns = ["pipeline", "name", "value"]
            .map(column)
            .into_iter()
            .collect::<Option<_>>();
        let columns = columns.ok_or_else(|| {
            Error::stop(format!(
                "{place} is not the table that Rowtide keeps under that name"
            ))
            .help(format!("give it a name other than {STATE_TABLE}"))
        })?;
        let name = dialect.qualified(&place);
        let layout = Layout {
            addressed: name.clone(),
            name,
            place,
            columns,
            valid_to: None,
        };
        Ok(Some(Self {
            dialect: dialect.clone(),
            layout,
            pipeline: pipeline.to_owned(),
        }))
    }

    fn ours(&self) -> String {
        format!(
            "FROM {} WHERE pipeline = {}",
            self.layout.name,
            self.dialect.literal(&self.pipeline)
        )
    }

    /// The rows whose names start with `prefix`, by the rest of the name.
    pub async fn read<T: DeserializeOwned>(
        &self,
        session: &mut dyn Session,
        prefix: &'static str,
    ) -> Result<Vec<(String, T)>> {
        let sql = format!(
            "SELECT name, value {} AND name LIKE '{prefix}%'",
            self.ours()
        );
        let parse = |row: Vec<Option<String>>| {
            let mut fields = row.into_iter().map(Option::unwrap_or_default);
            let (name, value) = fields.next().zip(fields.next()).unwrap_or_default();
            let value = serde_json::from_str(&value).map_err(|cause| {
                Error::stop(format!(
                    "the row `{name}` of {} cannot be read",
                    self.layout.place
                ))
                .because(cause)
                .help(
                    "run the release of Rowtide that wrote it, or start over after `rowtide drop`",
                )
            })?;
            Ok((
                name.get(prefix.len()..).unwrap_or_default().to_owned(),
                value,
            ))
        };
        session.rows(&sql).await?.into_iter().map(parse).collect()
    }

    pub async fn checkpoint(&self, session: &mut dyn Session) -> Result<Checkpoint> {
        Ok(Checkpoint(
            self.read(session, ENTRY).await?.into_iter().collect(),
        ))
    }

    pub async fn owner(&self, session: &mut dyn Session) -> Result<Option<String>> {
        Ok(self
            .read(session, OWNER)
            .await?
            .pop()
            .map(|(_, token)| token))
    }

    /// In the order of their numbers.
    pub async fn requests(
        &self,
        session: &mut dyn Session,
    ) -> Result<Vec<(u64, serde_json::Value)>> {
        let rows = self.read(session, REQUEST).await?.into_iter();
        let mut requests = Vec::from_iter(
            rows.filter_map(|(number, request)| Some((number.parse().ok()?, request))),
        );
        requests.sort_by_key(|(number, _)| *number);
        Ok(requests)
    }

    /// Adds a request and returns its number. No transaction may be open, as a clash could end it.
    pub async fn request(
        &self,
        session: &mut dyn Session,
        request: &impl Serialize,
    ) -> Result<u64> {
        loop {
            if let Some(number) = self.try_request(session, request).await? {
                return Ok(number);
            }
        }
    }

    /// `None` if another process has just taken the next number.
    pub async fn try_request(
        &self,
        session: &mut dyn Session,
        request: &impl Serialize,
    ) -> Result<Option<u64>> {
        let number = self
            .requests(session)
            .await?
            .last()
            .map_or(1, |(last, _)| last + 1);
        let arena = Arena::new();
        let row = self.row(&format!("{REQUEST}{number}"), &json(request), &arena)?;
        let insert = [self.step(Action::Insert, &[], &[0, 1, 2], vec![row])];
        match session.apply(&insert).await {
            Err(failure) if failure.clash => Ok(None),
            Err(failure) => Err(failure.error),
            Ok(_) => Ok(Some(number)),
        }
    }

    /// Says whether there were any rows.
    pub async fn forget(&self, session: &mut dyn Session) -> Result<bool> {
        let delete = [Step::Sql(format!("DELETE {}", self.ours()))];
        Ok(session.apply(&delete).await?[0] > 0)
    }

    /// Matches one row if the owner is `from`, and then makes it `to`.
    pub fn pass_ownership<'a>(
        &'a self,
        from: &str,
        to: &str,
        arena: &'a Arena,
    ) -> Result<Step<'a>> {
        let (from, to) = (
            self.row(OWNER, &json(&from), arena)?,
            self.row(OWNER, &json(&to), arena)?,
        );
        Ok(self.step(
            Action::Update,
            &[0, 1, 2],
            &[2],
            vec![Pair {
                find: from.find,
                ..to
            }],
        ))
    }

    /// Each write is one statement's work, so none is torn where DDL has ended the transaction.
    pub fn write<'a>(&'a self, writes: &Writes, arena: &'a Arena) -> Result<Vec<Step<'a>>> {
        let (mut set, mut removed) = (Vec::new(), Vec::new());
        for (name, value) in writes {
            let row = self.row(name, value.as_deref().unwrap_or_default(), arena)?;
            if value.is_some() {
                &mut set
            } else {
                &mut removed
            }
            .push(row);
        }
        let mut steps = Vec::new();
        if !removed.is_empty() {
            steps.push(self.step(Action::Delete, &[0, 1], &[], removed));
        }
        if !set.is_empty() {
            steps.push(self.step(Action::Update, &[0, 1], &[2], set.clone()));
            steps.push(self.step(Action::InsertMissing, &[0, 1], &[0, 1, 2], set));
        }
        Ok(steps)
    }

    fn step<'a>(
        &'a self,
        action: Action,
        find: &[usize],
        set: &[usize],
        rows: Vec<Pair<'a>>,
    ) -> Step<'a> {
        let (find, set) = (find.to_vec(), set.to_vec());
        Step::Rows(Batch {
            action,
            table: &self.layout,
            form: Form::Plain,
            find,
            set,
            keyed: true,
            rows,
        })
    }

    fn row<'a>(&self, name: &str, value: &str, arena: &'a Arena) -> Result<Pair<'a>> {
        let mut cells = Vec::new();
        for (text, column) in [&self.pipeline, name, value]
            .into_iter()
            .zip(&self.layout.columns)
        {
            push_cell(
                &*self.dialect,
                Value::Text(text),
                column,
                Form::Plain,
                arena,
                &mut cells,
            )
            .map_err(|Misfit(why)| {
                Error::stop(format!(
                    "cannot store `{name}`: {} is given a value {why}",
                    self.layout.place
                ))
            })?;
        }
        let row = Row(arena.alloc_slice_copy(&cells));
        Ok(Pair {
            find: row,
            set: row,
        })
    }
}
