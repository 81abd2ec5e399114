//! Reads the rows that a rehearsal has missed, as they are before its stretch.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_model::{Arena, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::reader::Reader;
use super::rows::value_of;
use super::spelling::Spellings;
use super::web::Web;
use crate::apply::transaction::Transactions;
use crate::dialect::Row;

/// What the rows of one stretch may take in memory.
const MOST_BYTES: usize = 48 << 20;
/// What a row costs besides its cells, while it is read and rehearsed.
const OVERHEAD: usize = 200;
/// Whole rows may be large, so a few of them show first how many fit.
const SAMPLE_ROWS: usize = 256;
/// Of the values in one query. Without an index, each query reads the whole table.
const QUERY_BYTES: usize = 2 << 20;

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

pub type Values = FxHashSet<Box<[u8]>>;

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
