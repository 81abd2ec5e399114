//! Writes changes to the tables of a SQL database.

pub mod dialect;
pub mod fit;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;
