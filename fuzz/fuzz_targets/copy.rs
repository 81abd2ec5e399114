//! Any bytes, as a row that Postgres has copied out and as one value. The first bytes pick the type.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rowtide_client_postgres::{Fields, TypeInfo};
use rowtide_model::Arena;
use rowtide_schemas::json::Writer;
use serde_json::json;

const SCALARS: &str = "bool int16 int32 int64 float32 float64 numeric text uuid json bytes date time timestamp instant";

fuzz_target!(|bytes: &[u8]| {
    let Some((&[kind, digits, scale], row)) = bytes.split_first_chunk() else {
        return;
    };
    let decimal = json!({"decimal": {"precision": digits.max(scale).max(1), "scale": scale}});
    let scalar = SCALARS.split(' ').nth(usize::from(kind % 16));
    let scalar = scalar.map_or(decimal, Into::into);
    let delimiter = (kind > 127).then_some(b',');
    let info = json!({"native": "any", "scalar": scalar, "delimiter": delimiter});
    let info: TypeInfo = serde_json::from_value(info).unwrap();

    let fields = Fields::new(row).into_iter().flatten().map_while(Result::ok);
    let (arena, writer) = (Arena::new(), Writer::new(&info.schema()));
    for text in fields.flatten().chain([row]) {
        if let Ok(value) = info.decoder().decode(text, &arena) {
            let _ = writer.write(&value, &mut Vec::new());
        }
    }
});
