//! How a foreign key's action travels from the encoder to the writer.

use std::sync::Arc;

use rowtide_model::{Arena, Change, Name, Op, Schema, Shape, Value};

use super::spelling;
use super::web::Web;
use crate::apply::frame::{self, Head, Kind};
use crate::dialect::Form;
use crate::encoder::{Binding, push_cell};
use crate::lease::Tenure;

/// A foreign key acts on the rows that have some values. Values are cells in the key's order.
#[derive(Clone, Copy)]
pub struct Cause<'a> {
    pub member: usize,
    /// `None` if the table has no such foreign key any more, or the target cannot hold `new`.
    pub link: Option<usize>,
    pub sought: &'a [u8],
    /// `None` if the rows are deleted.
    pub new: Option<&'a [u8]>,
    pub committed_ms: i64,
    /// The `change_order` of the versions that it adds to a history.
    pub order: i64,
}

impl<'a> Cause<'a> {
    pub fn write(&self, table: u32, out: &mut Vec<u8>) {
        let link = self.link.map_or(-1, |link| link as i64);
        let numbers = [self.member as i64, link, self.committed_ms, self.order];
        let (numbers, new) = (numbers.map(i64::to_ne_bytes), self.new.unwrap_or_default());
        let kind = self.new.map_or(Kind::Delete, |_| Kind::Update);
        let head = Head {
            cascade: true,
            ..Head::plain(table, kind)
        };
        frame::push(head, &[numbers.as_flattened(), new], &[self.sought], out);
    }

    pub fn of(change: &frame::Change<'a>) -> Self {
        let (numbers, new) = change.new.0.split_at(32);
        let number = |place: usize| i64::from_ne_bytes(numbers.as_chunks().0[place]);
        Self {
            member: number(0) as usize,
            link: number(1).try_into().ok(),
            sought: change.old.0,
            new: (change.head.kind == Kind::Update).then_some(new),
            committed_ms: number(2),
            order: number(3),
        }
    }
}

/// What the stream's encoder does for a table that cascades reach.
pub struct CauseEncoder {
    web: Arc<Web>,
    member: usize,
    /// Each link with those of its fields that the shape has, in the key's order.
    links: Vec<(usize, Vec<usize>)>,
}

impl CauseEncoder {
    pub fn new(web: Arc<Web>, shape: &Shape) -> Option<Self> {
        let (table, fields) = (shape.table.as_ref()?, shape.row().map(Schema::fields)?);
        let member = web.members.iter().position(|it| it.source == table.name)?;
        let field = |name: &Name| fields.iter().position(|field| field.name == *name);
        let with_fields = |&link: &usize| {
            let names = web.links[link].key.columns.iter();
            (link, Vec::from_iter(names.filter_map(field)))
        };
        let mut links = Vec::from_iter(web.members[member].own.iter().map(with_fields));
        // With a column left out, one key may look like another. The one to fear comes first.
        links.sort_by_key(|(link, _)| !web.links[*link].columns.is_empty());
        Some(Self { web, member, links })
    }

    /// Takes note of a row that is written.
    #[inline]
    pub fn note(&self, row: &[Value<'_>]) {
        for (link, fields) in &self.links {
            let link = &self.web.links[*link];
            for place in &link.texts {
                if let Some(Value::Text(text)) = fields.get(*place).map(|&field| row[field]) {
                    spelling::note(link, text.as_bytes());
                }
            }
        }
    }

    pub fn encode(
        &self,
        tenure: &Tenure,
        binding: &Binding,
        (change, committed_ms): (&Change<'_>, i64),
        arena: &Arena,
        out: &mut Vec<u8>,
    ) {
        let before = change.before.unwrap_or_default();
        let given = before.iter().filter(|it| **it != Value::Absent).count();
        let is_it = |(_, fields): &&(usize, Vec<usize>)| {
            fields.len() == given && fields.iter().all(|&it| before[it] != Value::Absent)
        };
        let (mut link, mut sought, mut new) = (None, Vec::new(), Vec::new());
        if let Some((index, fields)) = self.links.iter().find(is_it) {
            let columns = &self.web.links[*index].columns;
            let fits = |row: &[Value<'_>], cells: &mut Vec<u8>| {
                fields.iter().zip(columns).all(|(&field, &column)| {
                    let column = &binding.table.layout.columns[column];
                    push_cell(
                        &*tenure.dialect,
                        row[field],
                        column,
                        Form::Plain,
                        arena,
                        cells,
                    )
                    .is_ok()
                })
            };
            // The parent's column may be the wider one, and then no row has its value.
            if !fits(before, &mut sought) {
                return;
            }
            let is_known = fields.len() >= columns.len();
            link = (is_known && change.after.is_none_or(|it| fits(it, &mut new))).then_some(*index);
        }
        let cause = Cause {
            member: self.member,
            link,
            sought: &sought,
            new: (change.op == Op::Update).then_some(&new),
            committed_ms,
            order: binding
                .table
                .layout
                .valid_to
                .map_or(0, |_| tenure.next_order()),
        };
        cause.write(binding.table.number, out);
    }
}
