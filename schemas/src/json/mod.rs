//! JSON with no schema wrapper. No number ever passes through a float that was not one before.

mod codec;
pub mod scalar;
mod writer;

pub use codec::{CODEC, NUMBER};
pub use writer::{Writer, write_any};

use rowtide_model::Error;

/// How deep a schemaless document may nest when it has to be taken apart.
const MAX_DEPTH: usize = 128;

fn too_deep() -> Error {
    Error::bad_record(format!("a document nests deeper than {MAX_DEPTH} levels"))
}
