//! Confluent's JDBC source and sink, for Postgres, MySQL, MariaDB and SQLite.

mod offsets;
mod rows;
mod sink;
mod source;
mod tables;
#[cfg(test)]
mod tests;
mod types;
mod url;

pub use self::sink::SINK;
pub use self::source::SOURCE;
