//! The tables that unlogged cascades run between, as they are bound in the target.

use std::sync::atomic::AtomicU8;
use std::sync::{Arc, OnceLock};

use rowtide_model::cascade::{Cascade, Collation, Effect, onward};
use rowtide_model::design::Reaction;
use rowtide_model::sink::{Stage, Target};
use rowtide_model::{Field, Name, TableName, Type};
use rustc_hash::FxHashMap;

use crate::apply::Bound;
use crate::dialect::Holds;
use crate::encoder::Binding;

const LET_THROUGH: &str =
    "let the columns of the foreign key through unmasked, or leave the table out with --tables";
const SAME_TYPES: &str = "give the columns of keys and foreign keys the types that Rowtide chooses";

pub struct Web {
    pub members: Vec<Member>,
    pub links: Vec<Link>,
    /// When the tables were last prepared, as after a copy.
    pub since_ms: i64,
    /// The members that have links, by [`Bound::number`].
    numbers: FxHashMap<u32, usize>,
}

pub struct Member {
    pub source: TableName,
    keys: Vec<Cascade>,
    /// `None` while a copy is about to replace all its rows.
    pub bound: Option<Arc<Bound>>,
    /// For each column of the table, the field that fills it.
    fields: Vec<Option<Field>>,
    /// Whether it lacks rows, as its copy is under way.
    pub is_incomplete: bool,
    pub can_be_copied: bool,
    /// Its own links, and those that refer to it.
    pub own: Vec<usize>,
    pub dependants: Vec<usize>,
    /// The columns that decide what happens to a row, ascending.
    pub watched: Vec<usize>,
    /// Those, or all where a changed row must be written whole.
    pub read: Vec<usize>,
    /// Whether one of those may come back in another spelling, as JSON does.
    pub respells: bool,
}

/// A foreign key.
pub struct Link {
    pub key: Cascade,
    pub child: usize,
    pub parent: Option<usize>,
    /// In the key's order. Empty where the target lacks one, or cannot compare it.
    pub columns: Vec<usize>,
    pub parent_columns: Vec<usize>,
    /// The places in `columns` that hold text, which the source compares under a collation.
    pub texts: Vec<usize>,
    /// A column that the source computes from those, and the target does not.
    pub derived: Option<Name>,
    /// The kinds of [`spelling`](super::spelling) that those columns may hold.
    pub spellings: AtomicU8,
    /// The members that it may reach through others, when it sets and when it deletes.
    beyond: [OnceLock<Vec<usize>>; 2],
}

impl Member {
    pub fn new(target: &Target, binding: Option<Binding>) -> Option<Self> {
        let (table, row) = (target.shape.table.as_ref()?, target.shape.row()?);
        let inputs = binding.iter().flat_map(|binding| &binding.inputs);
        let fields = inputs.map(|input| Some(row.fields()[input.as_ref()?.field].clone()));
        Some(Self {
            source: table.name.clone(),
            keys: table.cascades.clone(),
            fields: fields.collect(),
            bound: binding.map(|binding| binding.table),
            is_incomplete: target.incomplete,
            can_be_copied: target.stage != Stage::Streaming,
            own: Vec::new(),
            dependants: Vec::new(),
            watched: Vec::new(),
            read: Vec::new(),
            respells: false,
        })
    }

    /// Whether the source has a value for the column.
    pub fn is_fed(&self, column: usize) -> bool {
        self.fields[column].is_some()
    }

    /// `None` unless they all hold the source's values.
    fn columns_named(&self, names: &[Name]) -> Option<Vec<usize>> {
        let place = |name: &Name| {
            let is_it = |field: &Field| field.name.to_lowercase() == name.to_lowercase();
            let mut fields = self.fields.iter();
            fields.position(|it| it.as_ref().is_some_and(|it| is_it(it) && !it.masked))
        };
        names.iter().map(place).collect()
    }

    fn holds(&self, column: usize) -> Option<&Holds> {
        Some(&self.bound.as_ref()?.layout.columns[column].ty.holds)
    }

    /// Whether a value that is read back has the very cell that it was written as.
    fn comes_back_alike(&self, column: usize) -> bool {
        let ty = self.fields[column].as_ref().map(|field| &field.schema.ty);
        match (self.holds(column), ty) {
            (Some(Holds::Decimal { scale, .. }), Some(Type::Decimal { scale: own, .. })) => {
                i64::from(*scale) == i64::from(*own)
            }
            (Some(Holds::Decimal { scale, .. }), _) => *scale == 0,
            (Some(Holds::Other { .. }), ty) => ty == Some(&Type::Text),
            (holds, _) => !matches!(holds, None | Some(Holds::Json | Holds::List(_))),
        }
    }

    fn is_comparable(&self, columns: &[usize]) -> bool {
        let key = self.bound.iter().flat_map(|bound| &bound.key);
        (columns.iter().chain(key)).all(|&column| self.comes_back_alike(column))
    }
}

impl Link {
    fn new(key: &Cascade, child: usize, members: &[Member]) -> Self {
        let (member, parent) = (
            &members[child],
            members.iter().position(|it| it.source == key.parent),
        );
        let columns = member.columns_named(&key.columns);
        let columns = (columns.filter(|columns| member.is_comparable(columns))).unwrap_or_default();
        let passes_on = |parent: &Member| {
            let theirs = parent.columns_named(&key.parent_columns)?;
            let shares_cells = |(&ours, &theirs)| match (member.holds(ours), parent.holds(theirs)) {
                (Some(Holds::Text { .. }), Some(Holds::Text { .. }))
                | (Some(Holds::Bytes { .. }), Some(Holds::Bytes { .. })) => true,
                (Some(ours @ Holds::Int { .. }), Some(theirs)) => ours.contains(theirs),
                (ours, theirs) => ours == theirs,
            };
            let suits = columns.iter().zip(&theirs).all(shares_cells);
            (suits && theirs.iter().all(|&it| parent.comes_back_alike(it))).then_some(theirs)
        };
        let is_written = |name: &Name| member.columns_named(std::slice::from_ref(name)).is_some();
        let is_text = |place: &usize| {
            let (column, field) = (columns[*place], &member.fields[columns[*place]]);
            let is_exact = |it: Collation| !it.ignores_case && !it.ignores_trailing_spaces;
            matches!(member.holds(column), Some(Holds::Text { .. }))
                && !key.collations[*place].is_some_and(is_exact)
                && field.as_ref().is_some_and(|it| it.schema.ty == Type::Text)
        };
        Self {
            key: key.clone(),
            child,
            parent,
            parent_columns: (parent.and_then(|it| passes_on(&members[it]))).unwrap_or_default(),
            texts: (0..columns.len()).filter(is_text).collect(),
            columns,
            derived: key.derived.iter().find(|name| is_written(name)).cloned(),
            spellings: AtomicU8::new(0),
            beyond: Default::default(),
        }
    }
}

impl Web {
    pub fn new(mut members: Vec<Member>, since_ms: i64) -> Self {
        let mut links = Vec::new();
        for (child, member) in members.iter().enumerate() {
            links.extend(
                member
                    .keys
                    .iter()
                    .map(|key| Link::new(key, child, &members)),
            );
        }
        for (index, link) in links.iter().enumerate() {
            members[link.child].own.push(index);
            members[link.child].watched.extend(&link.columns);
            if let Some(parent) = link.parent {
                members[parent].dependants.push(index);
                members[parent].watched.extend(&link.parent_columns);
            }
        }
        let mut numbers = FxHashMap::default();
        for (index, member) in members.iter_mut().enumerate() {
            let Some(table) = member.bound.clone().filter(|_| !member.own.is_empty()) else {
                continue;
            };
            numbers.insert(table.number, index);
            member.watched.extend(&table.key);
            member.watched.sort_unstable();
            member.watched.dedup();
            // Only whole rows get another key in bulk.
            let moves = |link: &Link| {
                link.key.on_update == Reaction::Cascade
                    && link.columns.iter().any(|it| table.key.contains(it))
            };
            let needs_all = table.layout.valid_to.is_some()
                || table.key.is_empty()
                || member.own.iter().any(|&link| moves(&links[link]));
            member.read = match needs_all {
                true => Vec::from_iter((0..member.fields.len()).filter(|&it| member.is_fed(it))),
                false => member.watched.clone(),
            };
            member.respells = !member.is_comparable(&member.read);
        }
        Self {
            members,
            links,
            since_ms,
            numbers,
        }
    }

    /// The member that a change is for, if a cascade can reach it.
    #[inline]
    pub fn member(&self, number: u32) -> Option<usize> {
        self.numbers.get(&number).copied()
    }

    pub fn bound(&self, number: u32) -> Option<&Arc<Bound>> {
        self.members[self.member(number)?].bound.as_ref()
    }

    pub fn bounds(&self) -> impl Iterator<Item = &Arc<Bound>> {
        self.members.iter().filter_map(|it| it.bound.as_ref())
    }

    /// The table of a member whose rows are in play.
    pub fn table(&self, member: usize) -> &Bound {
        let bound = self.members[member].bound.as_ref();
        bound.expect("a member that awaits its copy is passed over")
    }

    /// The members that the link's own rows may take along, if it `deletes` them or else sets them.
    pub fn beyond(&self, link: usize, deletes: bool) -> &[usize] {
        let Link { key, child, .. } = &self.links[link];
        self.links[link].beyond[usize::from(deletes)].get_or_init(|| match deletes {
            true => self.reached_from(*child, Effect::Deletes),
            false => self.reached_from(*child, Effect::Sets(&key.columns)),
        })
    }

    /// Leaves out those that await a copy.
    pub fn reached_from(&self, member: usize, effect: Effect<'_>) -> Vec<usize> {
        let keys = self.links.iter();
        let keys = Vec::from_iter(keys.map(|link| (&self.members[link.child].source, &link.key)));
        let acting = onward(&keys, &self.members[member].source, effect).into_iter();
        let reached = acting.map(|(link, _)| self.links[link].child);
        Vec::from_iter(reached.filter(|&member| self.members[member].bound.is_some()))
    }

    /// Why the link's columns are empty, and the remedy.
    pub fn blindness(&self, link: usize) -> (String, &'static str) {
        let Link {
            key, child, parent, ..
        } = &self.links[link];
        let hides = |member: usize, names| self.members[member].columns_named(names).is_none();
        match hides(*child, &key.columns) || parent.is_some_and(|it| hides(it, &key.parent_columns))
        {
            true => (
                format!("a column of {} is masked or left out", key.name),
                LET_THROUGH,
            ),
            false => (
                format!("the target has other types for the columns of {}", key.name),
                SAME_TYPES,
            ),
        }
    }
}
