//! Writes down what a cause has done, as the changes that a source would have logged.
//!
//! The order suits a target that enforces its foreign keys: a child goes or lets go before its
//! parent, and takes a new value after it.

use rowtide_model::{Arena, Error, Op, Result, Value};

use super::cause::Cause;
use super::rows::{Fate, Rows};
use super::web::Web;
use crate::apply::frame::{self, Change, Head, Kind};
use crate::apply::{Bound, history_values};
use crate::dialect::{Cell, Dialect, Form, Misfit, Row};
use crate::encoder::push_cell;

pub struct Logbook<'a> {
    dialect: &'a dyn Dialect,
    web: &'a Web,
    arena: &'a Arena,
    changes: Vec<u8>,
    /// Changes that wait for that of the parent with this number, if it comes next.
    waiting: Option<(u32, Vec<u8>)>,
    /// The cells that a history adds to a new row and an old one.
    tails: [Vec<u8>; 2],
}

impl<'a> Logbook<'a> {
    pub fn new(dialect: &'a dyn Dialect, web: &'a Web, arena: &'a Arena) -> Self {
        let (changes, waiting, tails) = Default::default();
        Self {
            dialect,
            web,
            arena,
            changes,
            waiting,
            tails,
        }
    }

    pub fn add(&mut self, change: &Change<'_>) {
        if (self.waiting.as_ref()).is_some_and(|(parent, _)| *parent != change.head.table) {
            self.release();
        }
        frame::push(
            change.head,
            &[change.new.0],
            &[change.old.0],
            &mut self.changes,
        );
        self.release();
    }

    fn release(&mut self) {
        if let Some((_, mut waiting)) = self.waiting.take() {
            self.changes.append(&mut waiting);
        }
    }

    pub fn end(mut self) -> Vec<u8> {
        self.release();
        self.changes
    }

    /// `touched` has parents before their children, each with its cells before the cause.
    pub fn add_effects(
        &mut self,
        cause: &Cause<'_>,
        touched: &[(usize, Row<'_>)],
        rows: &Rows<'_>,
    ) -> Result<()> {
        let has_value = |new| Row(new).framed().any(|cell| cell != Cell::NULL);
        let link = cause.link.map(|link| &self.web.links[link]);
        let parent = link.and_then(|link| link.parent.filter(|it| *it != link.child));
        let parent = parent.and_then(|parent| self.web.members[parent].bound.as_ref());
        if let Some(parent) =
            parent.filter(|it| it.ties.is_some() && cause.new.is_some_and(has_value))
        {
            self.waiting.get_or_insert((parent.number, Vec::new()));
        }
        let lives = |(place, _): &&(usize, Row<'_>)| rows.all[*place].fate == Fate::Lives;
        let deleted = touched.iter().rev().filter(|row| !lives(row));
        for row @ (place, before) in touched.iter().filter(lives).chain(deleted) {
            let held = &rows.all[*place];
            self.add_effect(
                cause,
                held.member,
                *before,
                lives(&row).then_some(held.cells),
            )?;
        }
        Ok(())
    }

    fn add_effect(
        &mut self,
        cause: &Cause<'_>,
        member: usize,
        before: Row<'_>,
        after: Option<Row<'_>>,
    ) -> Result<()> {
        let (table, member) = (self.web.table(member), &self.web.members[member]);
        let row = after.unwrap_or(before);
        let gaps = || {
            row.framed()
                .enumerate()
                .filter(|(_, it)| *it == Cell::ABSENT)
        };
        let head = Head {
            holes: gaps().next().is_some(),
            partial: after.is_some() && gaps().any(|(column, _)| member.is_fed(column)),
            ..Head::plain(table.number, after.map_or(Kind::Delete, |_| Kind::Update))
        };
        let (mut new, mut old) = (row.0, before.0);
        self.tails.iter_mut().for_each(Vec::clear);
        if table.layout.valid_to.is_some() {
            self.stamp(table, after.map_or(Op::Delete, |_| Op::Update), cause)?;
        } else if after.is_none() {
            new = &[];
        } else if !table.key.is_empty() && before.pick(&table.key).eq(row.pick(&table.key)) {
            old = &[];
        }
        let out = self
            .waiting
            .as_mut()
            .map_or(&mut self.changes, |(_, it)| it);
        frame::push(head, &[new, &self.tails[0]], &[old, &self.tails[1]], out);
        Ok(())
    }

    fn stamp(&mut self, table: &Bound, op: Op, cause: &Cause<'_>) -> Result<()> {
        let columns = &table.layout.columns[table.data_columns().len()..];
        let values: [[Value<'_>; 4]; 2] = history_values(op, cause.committed_ms, cause.order);
        for (values, out) in values.into_iter().zip(&mut self.tails) {
            for (value, column) in values.into_iter().zip(columns) {
                let pushed = push_cell(self.dialect, value, column, Form::Plain, self.arena, out);
                pushed.map_err(|Misfit(why)| {
                    let (name, place) = (&column.name, &table.layout.place);
                    Error::stop(format!(
                        "column {name} of {place} cannot hold a value {why}"
                    ))
                    .help("give it the type that Rowtide chooses for it")
                })?;
            }
        }
        Ok(())
    }
}
