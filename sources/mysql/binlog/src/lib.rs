//! Reads a server's binlog as whole, committed transactions.
//!
//! Nothing is skipped unawares: where the log cannot be followed, reading ends with an error whose
//! code is [`GAP`]. No statement's text and no row value reaches an error from here.

mod assembler;
mod content;
mod cursor;
mod dump;
mod event;
mod gtid;
mod input;
mod item;
mod outbox;
mod reader;
mod recorded;
mod server;
#[cfg(test)]
mod tests;
mod xa;

use std::time::Duration;

use rowtide_model::{Error, Name};

pub use dump::FIRST_OFFSET;
pub use gtid::{Gtid, Gtids};
pub use item::{Coordinates, Item, Kind, Rows, Statement, TableMap, Transaction};
pub use reader::Binlog;
pub use recorded::read_recorded;
pub use server::{File, created, end, executed, files, identity};

/// The code of errors which mean that the log cannot be followed from here, now or later.
pub const GAP: &str = "gap";

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// A place between transactions.
    At(Coordinates),
    /// All transactions but these. Some of these may lie beyond coordinates that the reader gives,
    /// so a later start at such coordinates must leave them out itself.
    After(Gtids),
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The [`identity`] of the server that every connection must reach.
    pub server: String,
    /// Rows of other databases are dropped. Statements are not.
    pub database: Name,
    /// Whether the server's `lower_case_table_names` is other than 0.
    pub folds_names: bool,
    /// The longest silence of the server's.
    pub timeout: Duration,
}

impl Options {
    fn covers(&self, database: &[u8]) -> bool {
        fn folded(name: &str) -> impl Iterator<Item = char> {
            // The server maps each character to one.
            (name.chars()).filter_map(|character| character.to_lowercase().next())
        }
        let is_alike = |name| folded(name).eq(folded(&self.database));
        database == self.database.as_bytes()
            || (self.folds_names && str::from_utf8(database).is_ok_and(is_alike))
    }
}

fn gap(message: impl Into<String>) -> Error {
    Error::stop(message).with_code(GAP)
}

#[cold]
fn damaged(how: &str) -> Error {
    gap("it is damaged").because(how)
}
