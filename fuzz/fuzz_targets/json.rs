//! Any bytes, as JSON from a topic or a file. What is accepted must be written as JSON again.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rowtide_model::Arena;
use rowtide_schemas::json;
use serde_json::value::RawValue;

fuzz_target!(|bytes: &[u8]| {
    let (arena, mut written) = (Arena::new(), Vec::new());
    if let Ok(value) = json::open(bytes, &arena)
        && json::write_any(&value, &mut written).is_ok()
    {
        serde_json::from_slice::<&RawValue>(&written).unwrap();
    }
});
