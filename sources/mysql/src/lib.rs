//! Captures MySQL and MariaDB through the binlog.
//!
//! The binlog names no columns, so the source keeps a `history` of the database's tables by
//! following their DDL, and stores it with its `position`. The `stream` reads each row by that
//! history, and the `survey` tells the runtime of it. Where the log has not told everything,
//! `reconcile` asks the server, and the table is copied again from a `snapshot`.

mod capture;
mod check;
mod config;
mod cutover;
mod feed;
mod foreign_keys;
mod handover;
mod history;
mod log;
mod lookout;
mod news;
mod notes;
mod position;
mod reconcile;
mod resume;
mod server;
mod snapshot;
mod source;
mod standing;
mod stream;
mod survey;
mod visibility;

pub use config::Config;
pub use source::MysqlSource;
