//! The MySQL source, on MySQL 9, MySQL 8.0 and MariaDB, as a user who may only read and replicate.

mod binlog;
mod binlog_reading;
mod cascades;
mod check;
mod commands;
mod copying;
mod failover;
mod formats;
mod history;
mod into_postgres;
mod like;
mod login;
mod mariadb;
mod parts;
mod pipelines;
mod positions;
mod random_ddl;
mod sinks;
mod swaps;
mod tables;
mod times;
mod transactions;
mod values;
mod values_charsets;
mod values_random;
mod values_reading;

pub use like::every_type;
pub use pipelines::*;

use crate::{Ending, stops, streaming};
