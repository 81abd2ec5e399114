//! Types as `information_schema.columns.column_type` spells them.

use rowtide_model::Name;

use crate::definition::{DataType, Size};
use crate::design::words::{inside, split, string};

pub fn parse(shown: &str) -> Option<DataType> {
    let (name, rest) = shown.split_at(shown.find(['(', ' ']).unwrap_or(shown.len()));
    match name {
        "enum" => return labels(rest).map(DataType::Enum),
        "set" => return labels(rest).map(DataType::Set),
        _ => {}
    }
    let numbers = rest.strip_prefix('(').and_then(|it| it.split_once(')'));
    let numbers = numbers.map_or("", |(numbers, _)| numbers);
    let (first, second) = numbers.split_once(',').unwrap_or((numbers, "0"));
    let unsigned = rest.contains("unsigned");
    let int = |bytes| DataType::Int { bytes, unsigned };
    let digits = first.parse().unwrap_or(0);
    Some(match name {
        "tinyint" if first == "1" && !unsigned => DataType::Boolean,
        "tinyint" => int(1),
        "smallint" => int(2),
        "mediumint" => int(3),
        "int" => int(4),
        "bigint" => int(8),
        "decimal" => DataType::Decimal {
            precision: first.parse().ok()?,
            scale: second.parse().ok()?,
        },
        "float" => DataType::Float,
        "double" => DataType::Double,
        "bit" => DataType::Bit(first.parse().ok()?),
        "year" if first != "2" => DataType::Year,
        "date" => DataType::Date,
        "time" => DataType::Time(digits),
        "datetime" => DataType::Datetime(digits),
        "timestamp" => DataType::Timestamp(digits),
        "char" => DataType::Char(first.parse().ok()?),
        "varchar" => DataType::Varchar(first.parse().ok()?),
        "binary" => DataType::Binary(first.parse().ok()?),
        "varbinary" => DataType::Varbinary(first.parse().ok()?),
        "tinytext" => DataType::Text(Size::Tiny),
        "text" => DataType::Text(Size::Plain),
        "mediumtext" => DataType::Text(Size::Medium),
        "longtext" => DataType::Text(Size::Long),
        "tinyblob" => DataType::Blob(Size::Tiny),
        "blob" => DataType::Blob(Size::Plain),
        "mediumblob" => DataType::Blob(Size::Medium),
        "longblob" => DataType::Blob(Size::Long),
        "json" if rest.is_empty() => DataType::Json,
        "vector" => DataType::Vector(first.parse().ok()?),
        "uuid" => DataType::Uuid,
        "inet4" => DataType::Inet4,
        "inet6" => DataType::Inet6,
        _ => return DataType::geometry(name),
    })
}

/// Reads `('a','b')`. `None` also for a label that is no text, which MySQL shows as `x'ff'`.
fn labels(list: &str) -> Option<Vec<Name>> {
    let labels = split(inside(split(list, ' ').first()?)?, ',').into_iter();
    labels.map(|label| string(label).map(Name::from)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_lose_their_escapes() {
        let labels = ["a'b", "\\", "x\ny\0", "),(", ""].map(Name::from).to_vec();
        let shown = r"enum('a''b','\\','x\ny\0','),(','')";
        assert_eq!(parse(shown), Some(DataType::Enum(labels)));
    }

    #[test]
    fn types_whose_rows_cannot_be_read_are_refused() {
        for shown in ["enum('a',x'ff')", "year(2)", "xmltype"] {
            assert_eq!(parse(shown), None, "{shown}");
        }
    }
}
