//! For tests: the samples of what releases have stored, in `tests/stored`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Fails unless `T` reads what `pointer` names in the sample `file`, and keeps all of it.
#[track_caller]
pub fn assert_opens<T: Serialize + DeserializeOwned>(file: &str, pointer: &str) {
    let path = format!("{}/../tests/stored/{file}.json", env!("CARGO_MANIFEST_DIR"));
    let sample: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let stored = sample
        .pointer(pointer)
        .expect("the sample has no such part");
    let opened: T = serde_json::from_str(&stored.to_string()).unwrap();
    let again = serde_json::to_value(opened).unwrap();
    assert!(holds(&again, stored), "{stored} has become {again}");
}

/// A later release may add members.
fn holds(later: &Value, earlier: &Value) -> bool {
    match (later, earlier) {
        (Value::Object(later), Value::Object(earlier)) => earlier
            .iter()
            .all(|(name, member)| holds(later.get(name).unwrap_or(&Value::Null), member)),
        (Value::Array(later), Value::Array(earlier)) => {
            later.len() == earlier.len() && later.iter().zip(earlier).all(|(a, b)| holds(a, b))
        }
        _ => later == earlier,
    }
}
