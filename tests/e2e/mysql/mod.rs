//! The MySQL source, on MySQL 9, MySQL 8.0 and MariaDB, as a user who may only read and replicate.

mod binlog;
mod binlog_reading;
mod check;
mod into_postgres;
mod like;
mod parts;
mod pipelines;
mod values;
mod values_charsets;
mod values_random;
mod values_reading;

pub use pipelines::*;
