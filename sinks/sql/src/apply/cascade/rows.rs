//! The rows that a rehearsal knows, by their keys and by the values of their links.
//!
//! They are those that were read, and those that the stretch has written. Any other row is as it was
//! before the stretch, and has none of the values that were sought.

use rowtide_model::Arena;
use rustc_hash::FxHashMap;

use super::web::Web;
use crate::apply::frame::{joined, key_of};
use crate::dialect::{Cell, Row};

/// The cells in the given order, whether or not they have values.
pub fn cells_of<'a>(row: Row<'a>, columns: &[usize], arena: &'a Arena) -> &'a [u8] {
    let cell = |&column: &usize| row.framed().nth(column).unwrap_or(&Cell::ABSENT);
    match columns {
        [column] => cell(column),
        _ => joined(columns.iter().map(cell), arena),
    }
}

/// `None` if one of the cells has no value, as such a row refers to nothing.
pub fn value_of<'a>(row: Row<'a>, columns: &[usize], arena: &'a Arena) -> Option<&'a [u8]> {
    let cells = cells_of(row, columns, arena);
    let has_value = |cell| Cell::of(cell).bytes().is_some();
    (!columns.is_empty() && Row(cells).framed().all(has_value)).then_some(cells)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Lives,
    /// By a logged change.
    Deleted,
    TakenAlong,
}

pub struct Held<'a> {
    pub member: usize,
    /// Without those that a history adds.
    pub cells: Row<'a>,
    pub fate: Fate,
    /// Whether its cells were read back, and so may be spelt otherwise than the source does.
    pub was_read: bool,
    /// The last cause that has changed it, by its place in the stretch.
    pub cause: Option<usize>,
}

/// A row stays listed under what it once had, so whoever looks it up checks.
type Index<'a> = FxHashMap<(usize, &'a [u8]), Vec<usize>>;

pub struct Rows<'a> {
    web: &'a Web,
    arena: &'a Arena,
    pub all: Vec<Held<'a>>,
    by_identity: Index<'a>,
    by_link: Index<'a>,
}

impl<'a> Rows<'a> {
    pub fn new(web: &'a Web, arena: &'a Arena) -> Self {
        let (all, by_identity, by_link) = Default::default();
        Self {
            web,
            arena,
            all,
            by_identity,
            by_link,
        }
    }

    /// Its key, or all of a keyless row.
    pub fn identity(&self, member: usize, row: Row<'a>) -> &'a [u8] {
        match &self.web.table(member).key[..] {
            [] => row.0,
            key => key_of(row, key, self.arena),
        }
    }

    pub fn add(&mut self, member: usize, cells: Row<'a>, was_read: bool) {
        self.all.push(Held {
            member,
            cells: Row::default(),
            fate: Fate::Lives,
            was_read,
            cause: None,
        });
        self.set(self.all.len() - 1, cells);
    }

    pub fn set(&mut self, place: usize, cells: Row<'a>) {
        let (member, earlier) = (self.all[place].member, self.all[place].cells);
        self.all[place].cells = cells;
        let (identity, is_new) = (self.identity(member, cells), earlier.0.is_empty());
        if is_new || identity != self.identity(member, earlier) {
            let listed = self.by_identity.entry((member, identity));
            listed.or_default().push(place);
        }
        for &link in &self.web.members[member].own {
            let value = |row| value_of(row, &self.web.links[link].columns, self.arena);
            if let Some(now) = value(cells).filter(|now| is_new || value(earlier) != Some(now)) {
                self.by_link.entry((link, now)).or_default().push(place);
            }
        }
    }

    /// A row that is like `row` and lives, or else the last such row that a cascade took along.
    pub fn find(&mut self, member: usize, row: Row<'a>) -> Option<usize> {
        let identity = self.identity(member, row);
        let mut listed = std::mem::take(self.by_identity.get_mut(&(member, identity))?);
        let has = |place: &usize, fate| {
            let held = &self.all[*place];
            held.fate == fate && self.identity(member, held.cells) == identity
        };
        let mut taken = None;
        while let Some(place) = listed.pop_if(|place| !has(place, Fate::Lives)) {
            taken = taken.or(Some(place).filter(|place| has(place, Fate::TakenAlong)));
        }
        let found = listed.last().copied().or(taken);
        self.by_identity.insert((member, identity), listed);
        found
    }

    /// The living rows that have `value` in the link's columns. One may come twice.
    pub fn having(&self, link: usize, value: &'a [u8]) -> impl Iterator<Item = usize> {
        let listed = self.by_link.get(&(link, value)).into_iter().flatten();
        listed.copied().filter(move |&it| self.has(it, link, value))
    }

    /// Adds the living rows that have `value`, each once, for a cause that leaves it to none of them.
    pub fn take(&mut self, link: usize, value: &'a [u8], places: &mut Vec<usize>) {
        let mut listed = self.by_link.remove(&(link, value)).unwrap_or_default();
        listed.sort_unstable();
        listed.dedup();
        places.extend(listed.into_iter().filter(|&it| self.has(it, link, value)));
    }

    fn has(&self, place: usize, link: usize, value: &[u8]) -> bool {
        let (held, columns) = (&self.all[place], &self.web.links[link].columns);
        held.fate == Fate::Lives && cells_of(held.cells, columns, self.arena) == value
    }
}
