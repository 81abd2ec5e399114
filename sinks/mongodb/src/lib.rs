//! Keeps a MongoDB collection for each table, with a document for each row.
//!
//! A `form` writes a row straight into BSON, `bulk` sends those bytes, and nothing counts as written
//! before a majority has it. `untangle` gets writes past unique indexes, which `indexes` takes over
//! from a MongoDB source. `statements` is for writes that replace no whole document.

mod archive;
mod bulk;
mod check;
mod collection;
mod config;
mod form;
mod indexes;
mod lookup;
mod refusal;
mod server;
mod session;
mod shelf;
mod statements;
mod system;
mod untangle;
mod watch;

pub use config::Config;
pub use statements::Statements;
pub use system::Mongodb;
