//! Checksums of [`Ranges`], computed by the server.

use rowtide_model::read_back::Ranges;
use rowtide_model::{Field, Type};

use crate::quote_ident;

/// A type's own hash is several times as fast as that of its text. But it goes by `=`, and that of
/// a number or of JSON even overlooks the sign, so it serves only for the plainest types.
fn hashed(column: &Field) -> String {
    let (name, native) = (quote_ident(&column.name), column.schema.native.as_deref());
    let native = native.unwrap_or_default();
    match column.schema.ty {
        Type::Int(_) if ["smallint", "integer"].contains(&native) => name,
        Type::Bool | Type::Uuid | Type::Bytes | Type::Date => name,
        Type::Time | Type::Timestamp | Type::Instant => name,
        // The hash of a bigint folds its halves, and so takes -1 for 4294967295.
        Type::Int(_) if native == "bigint" => format!("{name}, ({name} >> 32)::int"),
        Type::Text if native != "text" && !native.starts_with("character varying") => {
            // A cast may drop padding, or a prefix length.
            format!(r#"format('%L', {name}) COLLATE "C""#)
        }
        _ => format!(r#"{name}::text COLLATE "C""#),
    }
}

fn hash(columns: &[Field]) -> String {
    let list = Vec::from_iter(columns.iter().map(hashed)).join(", ");
    format!("hash_record_extended(ROW({list}), 0)")
}

fn range(ranges: &Ranges) -> String {
    let hash = match &ranges.key[..] {
        // Keys that share a hash only share a range, and making a row of this one takes as long as its hash.
        [key] if matches!(key.schema.native.as_deref(), Some("bigint" | "integer")) => {
            format!("hashint8extended({}, 0)", quote_ident(&key.name))
        }
        key => hash(key),
    };
    format!("({hash} & {})", Ranges::COUNT - 1)
}

/// The query for the rows of `source`, which follows `FROM`.
pub fn checksums(ranges: &Ranges, source: &str) -> String {
    // A row's hash is a weighted sum of its values'. Without another round, two rows could swap one.
    let row = format!("hashint4extended(0, {})", hash(&ranges.columns));
    let range = range(ranges);
    format!("SELECT {range}, count(*), sum({row}) FROM {source} GROUP BY 1")
}

/// A condition that a row is in a wanted range.
pub fn is_wanted(ranges: &Ranges) -> String {
    ranges.among_wanted(&range(ranges))
}
