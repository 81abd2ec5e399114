//! Follows a file line by line, and keeps its byte position in the sink's checkpoint.
//!
//! `stream` says why a commit covers every line, `followed` how a position is tied to the bytes
//! before it, and `retrace` where those are looked for after a rotation.

mod chunk;
mod config;
mod decode;
mod folder;
mod followed;
mod lines;
mod log;
mod position;
mod retrace;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod trail;
mod writers;

pub use config::Config;
pub use source::FileSource;
