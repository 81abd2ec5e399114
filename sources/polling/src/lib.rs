//! Captures tables, views and queries by asking for their rows again and again.
//!
//! Each table has a `cursor`: columns whose values rise as rows are written. The `horizon` finds
//! how far no row can still appear, and the `stream` reads up to there. A `snapshot` takes the rows
//! behind the cursor, and the `catalog` watches the tables. All that is written once, over the
//! trait in `database`.

// Each database uses some of what they share.
#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code)
)]

mod catalog;
mod chosen;
mod clock;
mod config;
mod cursor;
mod database;
mod early;
mod facts;
mod horizon;
mod inspection;
mod log;
#[cfg(feature = "mysql")]
mod mysql;
mod numbering;
mod numeric;
mod poller;
mod position;
#[cfg(feature = "postgres")]
mod postgres;
mod ranges;
mod selection;
mod sessions;
mod snapshot;
mod source;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stream;
mod table;
mod time;
mod waiting;

pub use config::{Config, shapes_output};
#[cfg(feature = "mysql")]
pub use mysql::source as mysql;
#[cfg(feature = "postgres")]
pub use postgres::source as postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::source as sqlite;
