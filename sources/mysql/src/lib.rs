//! Captures MySQL and MariaDB through the binlog.

mod config;

pub use config::Config;
