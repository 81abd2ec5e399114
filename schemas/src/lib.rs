//! Records as bytes: Avro with its evolution rules, JSON, and both ends of a schema registry.
//!
//! A sink binds a [`Serializer`] to each target once, and then encodes rows with no lookups. A
//! source's [`Deserializer`] plans each writer's schema once, and then borrows from the bytes.

#[doc(hidden)]
pub mod avro;
pub mod calendar;
pub mod connect;
pub mod converter;
pub mod decimal;
mod deserializer;
pub mod java;
pub mod json;
pub mod numeric;
mod registry;
mod serializer;
pub mod tombstone;
mod zone;

pub use avro::scrub as avro_name;
pub use avro::{Container, DatumWriter, Widenings};
pub use deserializer::{Decoded, Deserializer, DeserializerConfig, ReadFormat};
pub use registry::{
    BuiltinRegistry, Reference, Registered, Registry, RegistryConfig, RemoteRegistry, Version,
    router,
};
pub use serializer::{Format, Serialized, Serializer};
pub use zone::Zone;
