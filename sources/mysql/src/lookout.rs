//! Reads the binlog ahead of the stream, to learn which tables have been altered there.

use std::collections::{BTreeSet, VecDeque};

use rowtide_model::{Error, Name, Position, Result};
use rowtide_mysql_binlog::{Binlog, Item, Start};
use rowtide_mysql_ddl::Reach;

use crate::feed::Feed;

/// Goes through the log in stretches. It connects only once there is something to read.
pub(crate) struct Cursor {
    at: Position,
    with_rows: bool,
    binlog: Option<Binlog>,
    waiting: VecDeque<Item>,
}

impl Cursor {
    pub fn new(at: Position, with_rows: bool) -> Self {
        Self {
            at,
            with_rows,
            binlog: None,
            waiting: VecDeque::new(),
        }
    }

    /// The next statement or rows before `end`, which is between transactions.
    pub async fn next(&mut self, feed: &Feed, end: Position) -> Result<Option<Item>> {
        while self.at < end {
            match self.waiting.pop_front() {
                Some(Item::End(at) | Item::Idle(at)) => {
                    self.at = self.at.max(feed.lineage.position(at));
                }
                Some(item @ (Item::Statement(_) | Item::Rows(_))) => return Ok(Some(item)),
                Some(Item::File { .. } | Item::Begin(_)) => {}
                None => {
                    let Some(at) = feed.lineage.coordinates(self.at) else {
                        return Err(Error::look_again(
                            "the stream has yet to find its place on this server",
                        ));
                    };
                    let open = || feed.read(Start::At(at), self.with_rows);
                    self.waiting = self.binlog.get_or_insert_with(open).next().await?.into();
                }
            }
        }
        Ok(None)
    }
}

pub(crate) struct Lookout {
    cursor: Cursor,
    altered: BTreeSet<Name>,
    truncated: BTreeSet<Name>,
    all_altered: bool,
    /// Whether it has passed a write that was logged as text.
    pub saw_text: bool,
}

impl Lookout {
    pub fn new(from: Position) -> Self {
        Self {
            cursor: Cursor::new(from, false),
            altered: BTreeSet::new(),
            truncated: BTreeSet::new(),
            all_altered: false,
            saw_text: false,
        }
    }

    pub async fn advance(&mut self, feed: &Feed, end: Position) -> Result<()> {
        while let Some(item) = self.cursor.next(feed, end).await? {
            let Item::Statement(statement) = item else {
                continue;
            };
            match feed.parse(&statement).await?.reach(&feed.database) {
                Reach::Nothing => {}
                Reach::Truncates(name) => drop(self.truncated.insert(name)),
                Reach::Alters(names) => self.altered.extend(names),
                Reach::AltersAll => self.all_altered = true,
                Reach::Writes(_) => self.saw_text = true,
            }
        }
        Ok(())
    }

    pub fn saw_altered(&self, table: &str) -> bool {
        self.all_altered || self.altered.contains(table) || self.truncated.contains(table)
    }

    pub fn saw_ddl(&self) -> bool {
        self.all_altered || !self.altered.is_empty() || !self.truncated.is_empty()
    }

    /// Whether the definition of a table that `matters` may have changed.
    pub fn saw_redefined(&self, matters: impl Fn(&Name) -> bool) -> bool {
        self.all_altered || self.altered.iter().any(matters)
    }
}
