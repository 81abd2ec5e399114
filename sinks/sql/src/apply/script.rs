//! Steps, and what it means when one of them finds fewer rows than it was given.

use rowtide_model::Error;
use rustc_hash::FxHashMap;

use super::Bound;
use super::frame::{Change, present};
use crate::dialect::{Action, Batch, Failure, Form, Pair, Row, Session, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shortfall {
    Harmless,
    /// The rows are whole, so those that are missing are inserted afterwards.
    Insert,
    /// The same, before the next step.
    InsertAtOnce,
    /// The rows are not whole, and the table should have had them.
    Lost,
    /// Which rows are missing cannot be told, so the changes must be applied one at a time.
    Clash,
    /// The pipeline has another owner.
    Fenced,
}

impl Shortfall {
    pub fn of_partial(change: &Change<'_>) -> Self {
        if change.head.superseded {
            Self::Harmless
        } else {
            Self::Lost
        }
    }
}

#[derive(Default)]
pub struct Script<'a> {
    steps: Vec<Step<'a>>,
    notes: Vec<(Option<&'a Bound>, Shortfall)>,
}

#[derive(Default)]
pub struct Outcome<'a> {
    pub lost: Vec<&'a Bound>,
    pub fenced: bool,
}

pub struct Refusal<'a> {
    pub table: Option<&'a Bound>,
    pub failure: Failure,
    /// The row, if the step had just one: the new one, or that of a delete.
    pub row: Option<Row<'a>>,
}

impl<'a> Script<'a> {
    /// A step that is about none of the user's tables.
    pub fn push(&mut self, step: Step<'a>, shortfall: Shortfall) {
        self.steps.push(step);
        self.notes.push((None, shortfall));
    }

    pub fn sql(&mut self, sql: impl Into<String>) {
        self.push(Step::Sql(sql.into()), Shortfall::Harmless);
    }

    pub fn clear(&mut self, table: &'a Bound) {
        self.steps.push(Step::Sql(table.clear.clone()));
        self.notes.push((Some(table), Shortfall::Harmless));
    }

    pub fn add(&mut self, table: &'a Bound, batch: Batch<'a>, shortfall: Shortfall) {
        if batch.action != Action::Update || !batch.set.is_empty() {
            self.steps.push(Step::Rows(batch));
            self.notes.push((Some(table), shortfall));
        } else if shortfall == Shortfall::Lost {
            let set = batch.find.clone();
            self.add(table, Batch { set, ..batch }, shortfall);
        } else if shortfall == Shortfall::Insert {
            // With nothing to write but the key, all that matters is that the rows are there.
            let set = batch.find.clone();
            self.add(
                table,
                Batch {
                    action: Action::InsertMissing,
                    set,
                    ..batch
                },
                Shortfall::Harmless,
            );
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.steps.append(&mut later.steps);
        self.notes.append(&mut later.notes);
    }

    pub async fn run(&self, session: &mut dyn Session) -> Result<Outcome<'a>, Refusal<'a>> {
        let (mut outcome, mut steps) = (Outcome::default(), &self.steps[..]);
        for notes in self
            .notes
            .split_inclusive(|(_, shortfall)| *shortfall == Shortfall::InsertAtOnce)
        {
            let stretch;
            (stretch, steps) = steps.split_at(notes.len());
            let refusal = |failure: Failure| Refusal {
                table: notes.get(failure.step).and_then(|note| note.0),
                row: match stretch.get(failure.step) {
                    Some(Step::Rows(Batch { rows, action, .. })) if rows.len() == 1 => {
                        Some(if *action == Action::Delete {
                            rows[0].find
                        } else {
                            rows[0].set
                        })
                    }
                    _ => None,
                },
                failure,
            };
            let counts = session.apply(stretch).await.map_err(refusal)?;
            let mut sequel = Self::default();
            for ((step, &(table, shortfall)), count) in stretch.iter().zip(notes).zip(counts) {
                let Step::Rows(batch) = step else { continue };
                match (shortfall, table) {
                    _ if count >= batch.rows.len() as u64 => {}
                    (Shortfall::Insert | Shortfall::InsertAtOnce, Some(table)) => {
                        sequel.add(table, insert_rest(batch, count), Shortfall::Harmless);
                    }
                    (Shortfall::Lost, _) => outcome.lost.extend(table),
                    (Shortfall::Fenced, _) => outcome.fenced = true,
                    (Shortfall::Clash, _) => {
                        let failure = Failure {
                            step: 0,
                            error: Error::stop("rows are missing"),
                            clash: true,
                        };
                        return Err(Refusal {
                            table,
                            failure,
                            row: None,
                        });
                    }
                    _ => {}
                }
            }
            if !sequel.steps.is_empty() {
                Box::pin(sequel.run(session)).await?;
            }
        }
        Ok(outcome)
    }
}

/// Inserts the rows that an update did not find.
fn insert_rest<'a>(update: &Batch<'a>, found: u64) -> Batch<'a> {
    Batch {
        action: if found == 0 {
            Action::Insert
        } else {
            Action::InsertMissing
        },
        find: if found == 0 {
            Vec::new()
        } else {
            update.find.clone()
        },
        set: present(update.rows[0].set).collect(),
        rows: update.rows.clone(),
        ..*update
    }
}

/// Sorts rows into batches by what is done to them, and by the columns that they have.
pub struct Batches<'a> {
    table: &'a Bound,
    form: Form,
    groups: Vec<(Batch<'a>, Shortfall)>,
    /// Places in `groups`.
    whole: FxHashMap<(Action, Shortfall), usize>,
    with_holes: FxHashMap<(Action, Shortfall), FxHashMap<Vec<usize>, usize>>,
    columns: Vec<usize>,
}

impl<'a> Batches<'a> {
    pub fn new(table: &'a Bound, form: Form) -> Self {
        let (whole, with_holes) = Default::default();
        Self {
            table,
            form,
            groups: Vec::new(),
            whole,
            with_holes,
            columns: Vec::new(),
        }
    }

    /// `holes` may be false only if `row` has the same columns as all others of its action.
    #[inline]
    pub fn add(&mut self, action: Action, shortfall: Shortfall, row: Row<'a>, holes: bool) {
        self.add_pair(
            action,
            shortfall,
            Pair {
                find: row,
                set: row,
            },
            holes,
        );
    }

    #[inline]
    pub fn add_pair(&mut self, action: Action, shortfall: Shortfall, pair: Pair<'a>, holes: bool) {
        let next = self.groups.len();
        let group = if holes {
            self.columns.clear();
            self.columns.extend(present(pair.set));
            let groups = self.with_holes.entry((action, shortfall)).or_default();
            match groups.get(&self.columns[..]) {
                Some(group) => *group,
                None => *groups.entry(self.columns.clone()).or_insert(next),
            }
        } else {
            *self.whole.entry((action, shortfall)).or_insert(next)
        };
        match self.groups.get_mut(group) {
            Some((batch, _)) => batch.rows.push(pair),
            None => self
                .groups
                .push((batch(self.table, self.form, action, pair), shortfall)),
        }
    }

    pub fn end(mut self, script: &mut Script<'a>) {
        // An update may free a unique value that a new row takes, and seldom the other way round.
        // But where foreign keys are checked, it may as well refer to a new row.
        let first = if self.table.ties.is_some() {
            Action::Insert
        } else {
            Action::Update
        };
        self.groups.sort_by_key(|(batch, _)| batch.action != first);
        for (batch, shortfall) in self.groups {
            script.add(self.table, batch, shortfall);
        }
    }
}

/// A batch of one row, on the columns that the row has.
pub fn batch<'a>(table: &'a Bound, form: Form, action: Action, pair: Pair<'a>) -> Batch<'a> {
    let keyed = !table.key.is_empty();
    let is_data = |column: &usize| table.layout.valid_to != Some(*column);
    let find = match action {
        Action::Insert => Vec::new(),
        _ if keyed => table.key.clone(),
        _ => present(pair.find).filter(is_data).collect(),
    };
    let mut set = Vec::from_iter(present(pair.set).filter(|_| action != Action::Delete));
    if action == Action::Update && table.layout.valid_to.is_some() {
        set = Vec::from_iter(table.layout.valid_to);
    } else if action == Action::Update && keyed && pair.find.pick(&find).eq(pair.set.pick(&find)) {
        set.retain(|column| !find.contains(column));
    }
    Batch {
        action,
        table: &table.layout,
        form,
        find,
        set,
        keyed,
        rows: vec![pair],
    }
}
