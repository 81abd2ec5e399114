//! Kafka Connect's connector classes. Each is a table of settings plus a chain of transforms over
//! a source or sink that exists anyway. Kafka is at the pipeline's other end.

mod class;
mod coordinates;
mod debezium;
mod elasticsearch;
mod file;
mod jdbc;
#[cfg(feature = "mongodb")]
mod mongodb;
mod passing;
#[cfg(test)]
mod tests;

pub use self::class::{Class, Offset, Offsets, Recipe, Role};
pub use self::debezium::slot_of;

pub static CLASSES: &[&Class] = &[
    &debezium::MARIADB,
    &debezium::MYSQL,
    &debezium::POSTGRES,
    &elasticsearch::SINK,
    &file::SOURCE,
    &file::SINK,
    &jdbc::SOURCE,
    &jdbc::SINK,
    #[cfg(feature = "mongodb")]
    &mongodb::SOURCE,
    #[cfg(feature = "mongodb")]
    &mongodb::SINK,
];
