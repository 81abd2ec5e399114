//! A line with a schema that a registry might hold, and then any bytes as its datum.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rowtide_model::Arena;
use rowtide_schemas::avro::{Parser, interpret, obstacles};
use rowtide_schemas::json::Writer;

fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    let schema = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Ok(tree) = Parser::default().parse(&schema) else {
        return;
    };
    obstacles(&tree, &tree);
    let (datum, arena) = (parts.next().unwrap_or_default(), Arena::new());
    for is_key in [false, true] {
        if let Ok(reader) = interpret(&tree, is_key)
            && let Ok(value) = reader.read_framed(datum, &arena)
        {
            let _ = Writer::new(&reader.schema).write(&value, &mut Vec::new());
        }
    }
});
