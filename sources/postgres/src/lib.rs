//! Captures Postgres by logical replication with `pgoutput`, with no extension and no superuser.
//!
//! The `stream` delivers what the log holds. The log does not hold everything: a column's default,
//! a rewrite or a dropped partition changes rows without a trace. So the `tracker` watches the
//! `catalog` too, and asks for a `snapshot` of any table that the stream alone cannot keep right.

mod catalog;
mod check;
mod config;
mod cutover;
mod forfeit;
mod handover;
mod lineage;
mod log;
mod publication;
mod server;
mod slot;
mod snapshot;
mod source;
mod stream;
mod tracker;

pub use config::Config;
pub use source::PostgresSource;
