//! Dates and times in any of their forms, as nanoseconds since 1970 in UTC.

use rowtide_model::calendar::Iso;
use rowtide_model::{Record, Schema, Value};
use rowtide_schemas::connect;

pub(crate) const MICRO: i128 = 1000;
pub(crate) const MILLI: i128 = 1000 * MICRO;
pub(crate) const SECOND: i128 = 1000 * MILLI;
pub(crate) const DAY: i128 = 86_400 * SECOND;

/// What an integer counts, where the name of its logical type tells.
pub(crate) fn unit_of(schema: &Schema) -> Option<i128> {
    let name = schema.name.as_deref()?;
    Some(
        match name.strip_prefix("io.debezium.time.").unwrap_or(name) {
            connect::DATE | "Date" => DAY,
            connect::TIME | connect::TIMESTAMP | "Time" | "Timestamp" => MILLI,
            "MicroTime" | "MicroTimestamp" => MICRO,
            "NanoTime" | "NanoTimestamp" => 1,
            _ => return None,
        },
    )
}

/// `unit` is for an integer. Text must be ISO 8601, with an offset.
#[inline]
pub(crate) fn nanos(value: Value<'_>, unit: Option<i128>) -> Option<i128> {
    Some(match value {
        Value::Date(days) => i128::from(days) * DAY,
        Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros) => {
            i128::from(micros) * MICRO
        }
        Value::Int(count) => i128::from(count) * unit?,
        Value::Text(text) => Iso::parse(text)?.instant()?.as_nanos(),
        _ => return None,
    })
}

/// In milliseconds. A change from a database has no time of its own, so it is that of its commit.
pub(crate) fn time_of(record: &Record<'_>) -> Option<i64> {
    (record.time).or(record.origin.op.map(|_| record.origin.committed_ms))
}
