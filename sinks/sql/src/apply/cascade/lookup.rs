//! Reads the rows that a rehearsal has missed, as they are before its stretch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use rowtide_model::{Arena, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::rows::value_of;
use super::spelling::{KINDS, SURVEYED, Speller, Spellings};
use super::web::{Link, Web};
use crate::apply::Bound;
use crate::apply::transaction::Transactions;
use crate::dialect::{Cell, Dialect, Row};

/// What the rows of one stretch may take in memory.
const MOST_BYTES: usize = 48 << 20;
/// What a row costs besides its cells, while it is read and rehearsed.
const OVERHEAD: usize = 200;
/// Whole rows may be large, so a few of them show first how many fit.
const SAMPLE_ROWS: usize = 256;
/// Of the values in one query. Without an index, each query reads the whole table.
const QUERY_BYTES: usize = 2 << 20;
const MOST_STRAYS: usize = 200_000;

/// Some columns of a member, by which its rows are sought.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Probe {
    Link(usize),
    Key(usize),
}

impl Probe {
    fn resolve(self, web: &Web) -> (usize, &[usize]) {
        match self {
            Self::Link(link) => (web.links[link].child, &web.links[link].columns),
            Self::Key(member) => (member, &web.table(member).key),
        }
    }
}

type Values = FxHashSet<Box<[u8]>>;

#[derive(Default)]
pub struct Wants {
    pub rows: BTreeMap<Probe, Values>,
    /// Links, for the kinds of spelling in their columns, and for their strays.
    pub surveys: BTreeSet<usize>,
    pub strays: BTreeSet<usize>,
}

impl Wants {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.surveys.is_empty() && self.strays.is_empty()
    }
}

pub enum Reading {
    Done,
    TooMuch,
    /// This member has a value that we cannot write back, or rows that we cannot tell apart.
    Unreadable(usize),
}

#[derive(Default)]
pub struct Found {
    /// Each with its member. None is here twice.
    pub rows: Vec<(usize, Box<[u8]>)>,
    /// The values for which all rows are here.
    sought: FxHashMap<Probe, Values>,
    /// By link. `None` if there are too many.
    pub strays: FxHashMap<usize, Option<Spellings>>,
    bytes: usize,
    /// Whether it takes as many rows of one cause as fit, and none of their children.
    pub is_page: bool,
    pub has_more: bool,
}

impl Found {
    pub fn page() -> Self {
        Self {
            is_page: true,
            ..Self::default()
        }
    }

    pub fn has_room_for_as_much_again(&self) -> bool {
        2 * self.bytes < MOST_BYTES
    }

    pub fn covers(&self, probe: Probe, value: &[u8]) -> bool {
        self.sought.get(&probe).is_some_and(|it| it.contains(value))
    }

    pub async fn read(
        &mut self,
        transactions: &mut Transactions,
        web: &Web,
        wants: Wants,
    ) -> Result<Reading> {
        let mut reader = Reader { transactions, web };
        for link in wants.surveys {
            reader.survey(&web.links[link]).await?;
        }
        for link in wants.strays {
            let strays = reader.strays(&web.links[link]).await?;
            self.strays.insert(link, strays);
        }
        for (probe, values) in wants.rows {
            let mut values = values.into_iter().peekable();
            while values.peek().is_some() {
                let (mut some, mut bytes) = (Values::default(), 0);
                while let Some(value) = values.next_if(|_| bytes < QUERY_BYTES) {
                    bytes += value.len() + 16;
                    some.insert(value);
                }
                match self.read_rows(&mut reader, probe, some).await? {
                    Reading::Done => {}
                    other => return Ok(other),
                }
            }
        }
        Ok(Reading::Done)
    }

    async fn read_rows(
        &mut self,
        reader: &mut Reader<'_>,
        probe: Probe,
        values: Values,
    ) -> Result<Reading> {
        let web = reader.web;
        let (member, columns) = probe.resolve(web);
        let (table, read) = (web.table(member), &web.members[member].read);
        let query = reader.select_among(table, read, columns, &values);
        let room = MOST_BYTES.saturating_sub(self.bytes);
        let mut limit = match *read == web.members[member].watched {
            true => room / (OVERHEAD + 32 * read.len()),
            false => SAMPLE_ROWS,
        };
        let texts = loop {
            let sql = format!("{query} LIMIT {}", limit + 1);
            let texts = reader.transactions.search(table, &sql).await?;
            if texts.len() <= limit {
                break texts;
            }
            let size = |text: &Option<String>| 32 + text.as_ref().map_or(0, String::len);
            let bytes: usize = texts.iter().flatten().map(size).sum();
            match room / (OVERHEAD + bytes / texts.len()) {
                fitting if fitting > 2 * limit => limit = fitting,
                _ if self.is_page => {
                    self.has_more = true;
                    break texts;
                }
                _ => return Ok(Reading::TooMuch),
            }
        };

        let own = web.members[member]
            .own
            .iter()
            .map(|&link| Probe::Link(link));
        let earlier = own.chain([Probe::Key(member)]);
        let earlier = earlier.filter_map(|it| Some((it.resolve(web).1, self.sought.get(&it)?)));
        let (earlier, mut arena) = (Vec::from_iter(earlier), Arena::new());
        let known = self.rows.len();
        for texts in texts {
            arena.reset();
            let Some(cells) = reader.cells(member, read, texts, &arena) else {
                return Ok(Reading::Unreadable(member));
            };
            let is_among = |columns: &[usize], values: &Values| {
                value_of(Row(&cells), columns, &arena).is_some_and(|it| values.contains(it))
            };
            // The target's `=` may take more for equal than the very same.
            if is_among(columns, &values) && !earlier.iter().any(|(it, all)| is_among(it, all)) {
                self.bytes += OVERHEAD + 32 * read.len() + cells.len();
                self.rows.push((member, cells.into()));
            }
        }
        if self.has_more && self.rows.len() == known {
            return Ok(Reading::Unreadable(member));
        }
        self.sought.entry(probe).or_default().extend(values);
        Ok(Reading::Done)
    }
}

struct Reader<'a> {
    transactions: &'a mut Transactions,
    web: &'a Web,
}

impl Reader<'_> {
    fn dialect(&self) -> &dyn Dialect {
        &*self.transactions.tenure.dialect
    }

    fn name(&self, alias: &str, table: &Bound, column: usize) -> String {
        let name = &table.layout.columns[column].name;
        format!("{alias}.{}", self.dialect().quote(name))
    }

    fn shown(&self, table: &Bound, columns: &[usize]) -> Vec<String> {
        let shown = |&index: &usize| {
            let column = &table.layout.columns[index];
            self.dialect().shown(&self.name("t", table, index), column)
        };
        columns.iter().map(shown).collect()
    }

    /// `FROM .. WHERE ..`, for the present rows that meet all of `conditions`.
    fn from(&self, alias: &str, table: &Bound, mut conditions: Vec<String>) -> String {
        let valid_to = table.layout.valid_to.map(|it| self.name(alias, table, it));
        conditions.extend(valid_to.map(|name| format!("{name} IS NULL")));
        let (table, conditions) = (&table.layout.addressed, conditions.join(" AND "));
        format!("FROM {table} {alias} WHERE {conditions}")
    }

    fn select_among(&self, table: &Bound, read: &[usize], by: &[usize], values: &Values) -> String {
        let dialect = self.dialect();
        let spell = |value: &[u8]| {
            let cells = Row(value).framed().filter_map(|it| Cell::of(it).bytes());
            let columns = by.iter().map(|&index| &table.layout.columns[index]);
            let constants = cells
                .zip(columns)
                .map(|(cell, it)| dialect.constant(cell, it));
            Vec::from_iter(constants).join(", ")
        };
        let values = Vec::from_iter(values.iter().map(|value| spell(value)));
        let names = Vec::from_iter(by.iter().map(|&index| self.name("t", table, index)));
        let condition = match &names[..] {
            [name] => format!("{name} IN ({})", values.join(", ")),
            _ => {
                let rows = dialect.listed_rows(&format!("({})", values.join("), (")));
                format!("({}) IN ({rows})", names.join(", "))
            }
        };
        let shown = self.shown(table, read).join(", ");
        format!("SELECT {shown} {}", self.from("t", table, vec![condition]))
    }

    /// A row of the member in which only the columns `read` are present.
    fn cells(
        &self,
        member: usize,
        read: &[usize],
        texts: Vec<Option<String>>,
        arena: &Arena,
    ) -> Option<Vec<u8>> {
        let (mut row, mut texts) = (Vec::new(), read.iter().zip(texts).peekable());
        for (index, column) in self.web.table(member).data_columns().iter().enumerate() {
            match texts.next_if(|(place, _)| **place == index) {
                None => row.extend_from_slice(&Cell::ABSENT),
                Some((_, None)) => row.extend_from_slice(&Cell::NULL),
                Some((_, Some(text))) => {
                    let start = row.len() + 4;
                    row.extend_from_slice(&[0; 4]);
                    self.dialect()
                        .read_back(&text, column, arena, &mut row)
                        .ok()?;
                    let length = i32::try_from(row.len() - start).ok()?;
                    row[start - 4..start].copy_from_slice(&length.to_be_bytes());
                }
            }
        }
        Some(row)
    }

    async fn survey(&mut self, link: &Link) -> Result<()> {
        let table = self.web.table(link.child);
        let names = link.texts.iter();
        let names = Vec::from_iter(names.map(|&it| self.name("t", table, link.columns[it])));
        let has_any = |(_, characters): (u8, &str)| {
            let tests = names
                .iter()
                .map(|it| self.dialect().has_character(it, characters));
            let tests = Vec::from_iter(tests).join(" OR ");
            format!("MAX(CASE WHEN {tests} THEN 1 ELSE 0 END)")
        };
        let filled = names.iter().map(|name| format!("{name} IS NOT NULL"));
        let from = self.from("t", table, filled.collect());
        let sql = format!("SELECT {} {from}", KINDS.map(has_any).join(", "));
        let answers = self.transactions.search(table, &sql).await?.concat();
        let held = KINDS.iter().zip(answers);
        let held = held.filter(|(_, answer)| answer.as_deref() == Some("1"));
        let kinds = held.fold(SURVEYED, |all, ((kind, _), _)| all | kind);
        link.spellings.fetch_or(kinds, Relaxed);
        Ok(())
    }

    /// Where the parents cannot be asked, every value counts as a stray.
    async fn strays(&mut self, link: &Link) -> Result<Option<Spellings>> {
        let (web, dialect) = (self.web, self.transactions.tenure.dialect.clone());
        let table = web.table(link.child);
        let names = Vec::from_iter(link.columns.iter().map(|&it| self.name("t", table, it)));
        let mut conditions = Vec::from_iter(names.iter().map(|it| format!("{it} IS NOT NULL")));
        // A cause does not say which of two such keys it is for.
        let is_twin = |other: &&usize| web.links[**other].columns == link.columns;
        let has_twin = web.members[link.child].own.iter().filter(is_twin).count() > 1;
        if let Some(parent) = link
            .parent
            .filter(|_| !link.parent_columns.is_empty() && !has_twin)
        {
            let (parent, mut same) = (web.table(parent), Vec::new());
            for (place, (ours, &column)) in names.iter().zip(&link.parent_columns).enumerate() {
                let theirs = self.name("p", parent, column);
                same.push(format!("{theirs} = {ours}"));
                if parent.layout.columns[column].loose
                    || table.layout.columns[link.columns[place]].loose
                {
                    same.push(format!(
                        "{} = {}",
                        dialect.exact(&theirs),
                        dialect.exact(ours)
                    ));
                }
            }
            let parents = self.from("p", parent, same);
            conditions.push(format!("NOT EXISTS (SELECT 1 {parents})"));
        }
        let mut read = link.columns.clone();
        read.sort_unstable();
        let mut shown = self.shown(table, &read);
        shown.extend(link.texts.iter().map(|&it| dialect.exact(&names[it])));
        let (shown, from) = (shown.join(", "), self.from("t", table, conditions));
        let sql = format!("SELECT DISTINCT {shown} {from} LIMIT {MOST_STRAYS}");
        let rows = self.transactions.search(table, &sql).await?;

        let (mut strays, mut arena) = (Spellings::default(), Arena::new());
        let (dialect, is_all) = (&*dialect, rows.len() < MOST_STRAYS);
        for texts in rows {
            arena.reset();
            let Some(cells) = self.cells(link.child, &read, texts, &arena) else {
                return Ok(None);
            };
            let value = value_of(Row(&cells), &link.columns, &arena);
            strays.add(Speller { dialect, link }, value.unwrap_or_default());
        }
        Ok(is_all.then_some(strays))
    }
}
