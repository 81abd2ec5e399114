//! The columns of a primary key by which a table can be split, and conditions on them.
//!
//! A range read through the index misses rows unless the index and the comparison agree on the
//! order. The key therefore ends before the first column for which that is not certain. Conditions
//! are spelt out column by column, since the servers use no index for `(a, b) >= (1, 2)`.

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_client_mysql::{Connection, quote_ident, quote_literal};
use rowtide_model::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Subject;

/// A comparison with an ENUM lists its values, since only equality uses the index.
const MOST_LABELS: usize = 1000;

/// A value for each column of a [`Key`]: a number, bytes in hex, or the server's text.
pub(super) type Bound = Vec<Json>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Key(pub Vec<KeyColumn>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeyColumn {
    pub name: String,
    pub kind: Kind,
    /// Here so that keys differ when their types do.
    #[serde(rename = "type")]
    pub ty: DataType,
    pub descending: bool,
    /// How many characters or bytes are indexed, if not all.
    pub prefix: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Integer,
    /// With its count of labels. It sorts by their numbers.
    Enum(usize),
    Decimal,
    Real,
    Date,
    Time,
    /// A UUID or an address, which the server reads from text.
    Spelt,
    Bytes,
    Text {
        charset: String,
        collation: String,
    },
}

/// Where keys lie from a bound, in the order of the index.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Before,
    Through,
    From,
    After,
}

impl Key {
    /// It is empty if the table cannot be split.
    pub async fn read(connection: &mut Connection, subject: &Subject) -> Result<Self> {
        let table = format!(
            "TABLE_SCHEMA = {} AND TABLE_NAME = {}",
            quote_literal(&subject.name.db),
            quote_literal(&subject.name.table)
        );
        let index = format!(
            "SELECT COLUMN_NAME, COLLATION, SUB_PART FROM information_schema.STATISTICS
             WHERE {table} AND INDEX_NAME = 'PRIMARY' AND INDEX_TYPE = 'BTREE' ORDER BY SEQ_IN_INDEX"
        );
        let index: Vec<[String; 3]> = connection.texts(&index).await?;
        let texts = format!(
            "SELECT COLUMN_NAME, CHARACTER_SET_NAME, COLLATION_NAME
             FROM information_schema.COLUMNS WHERE {table}"
        );
        let texts: Vec<[String; 3]> = connection.texts(&texts).await?;

        let (definition, mut columns) = (&subject.definition, Vec::new());
        for ([name, order, prefix], position) in index.into_iter().zip(definition.key_positions()) {
            let (column, prefix) = (&definition.columns[position], prefix.parse().ok());
            let kind = (texts.iter())
                .find(|[text, ..]| *text == name && definition.position(text) == Some(position))
                .and_then(|[_, charset, collation]| {
                    Kind::of(column, charset, collation, prefix.is_some())
                });
            let Some(kind) = kind else { break };
            columns.push(KeyColumn {
                name,
                kind,
                ty: column.ty.clone(),
                descending: order == "D",
                prefix,
            });
            if prefix.is_some() {
                break;
            }
        }
        Ok(Self(columns))
    }

    /// Whether the server can sort by it without reading every row.
    pub fn is_sorted(&self) -> bool {
        self.0.iter().all(|column| column.prefix.is_none())
    }

    pub fn order_by(&self, backwards: bool) -> String {
        if !self.is_sorted() {
            return String::new();
        }
        let term = |column: &KeyColumn| match column.descending == backwards {
            true => quote_ident(&column.name),
            false => format!("{} DESC", quote_ident(&column.name)),
        };
        let terms = Vec::from_iter(self.0.iter().map(term));
        format!("ORDER BY {}", terms.join(", "))
    }

    /// What to select for [`Key::bound`].
    pub fn select_list(&self) -> String {
        Vec::from_iter(self.0.iter().map(KeyColumn::selected)).join(", ")
    }

    /// `None` if the key has a value that no literal stands for.
    pub fn bound(&self, row: &[Option<String>]) -> Option<Bound> {
        let cells = self.0.iter().zip(row);
        (cells.map(|(column, text)| column.kind.cell(text.as_deref()?))).collect()
    }

    /// The condition for keys that lie on the given side of each of the bounds.
    pub fn within<'a>(
        &self,
        limits: impl IntoIterator<Item = (Side, &'a [Json])>,
    ) -> Result<String> {
        let conditions = limits.into_iter().map(|(side, at)| self.beside(side, at));
        let conditions = conditions.collect::<Option<Vec<_>>>();
        Ok(match conditions.ok_or_else(unreadable)? {
            none if none.is_empty() => "TRUE".into(),
            conditions => conditions.join(" AND "),
        })
    }

    fn beside(&self, side: Side, bound: &[Json]) -> Option<String> {
        let later = matches!(side, Side::From | Side::After);
        let (mut equal, mut cases) = (String::new(), Vec::new());
        for (index, column) in self.0.iter().enumerate() {
            let literal = column.kind.literal(bound.get(index)?)?;
            let inclusive = index + 1 == self.0.len() && matches!(side, Side::From | Side::Through);
            let comparison = column.compare(later != column.descending, inclusive, &literal);
            cases.push(format!("{equal}{comparison}"));
            equal += &format!("{} = {literal} AND ", quote_ident(&column.name));
        }
        Some(format!("({})", cases.join(" OR ")))
    }
}

pub(super) fn unreadable() -> Error {
    Error::stop("a stored layout cannot be read")
}

impl KeyColumn {
    pub fn compare(&self, greater: bool, or_equal: bool, literal: &str) -> String {
        let name = quote_ident(&self.name);
        if let (Kind::Enum(labels), Ok(at)) = (&self.kind, literal.parse::<usize>()) {
            // Number 0 is what a lenient session stores for a wrong label.
            let fits = |&it: &usize| {
                if it == at {
                    or_equal
                } else {
                    (it > at) == greater
                }
            };
            let numbers = Vec::from_iter((0..=*labels).filter(fits).map(|it| it.to_string()));
            return match numbers.is_empty() {
                true => "FALSE".into(),
                false => format!("{name} IN ({})", numbers.join(", ")),
            };
        }
        let operator = if greater { '>' } else { '<' };
        let equal = if or_equal { "=" } else { "" };
        format!("{name} {operator}{equal} {literal}")
    }

    fn selected(&self) -> String {
        let name = quote_ident(&self.name);
        let value = match self.prefix {
            Some(length) => format!("LEFT({name}, {length})"),
            None => name,
        };
        match &self.kind {
            Kind::Integer | Kind::Enum(_) => format!("{value} + 0"),
            // A FLOAT shows only six digits.
            Kind::Real => format!("{value} + 0e0"),
            Kind::Decimal | Kind::Time | Kind::Spelt => value,
            // No literal stands for 30 February, though a column may hold it.
            Kind::Date => format!(
                "IF(DAY({value}) <= 28 OR DAY({value}) <= DAY(LAST_DAY({value})), {value}, NULL)"
            ),
            Kind::Bytes => format!("HEX({value})"),
            // Nor for bytes that are wrong in the column's character set.
            Kind::Text { charset, .. } => format!(
                "IF(HEX(CONVERT(CAST({value} AS BINARY) USING {})) = HEX({value}), HEX({value}), NULL)",
                quote_ident(charset)
            ),
        }
    }
}

impl Kind {
    fn of(column: &Column, charset: &str, collation: &str, is_prefix: bool) -> Option<Self> {
        use DataType::*;
        Some(match &column.ty {
            Boolean | Int { .. } | Bit(_) | Year => Self::Integer,
            Enum(labels) if labels.len() <= MOST_LABELS => Self::Enum(labels.len()),
            Decimal { .. } => Self::Decimal,
            Float | Double => Self::Real,
            Date | Datetime(_) | Timestamp(_) => Self::Date,
            Time(_) => Self::Time,
            Uuid | Inet4 | Inet6 => Self::Spelt,
            Binary(_) | Varbinary(_) | Blob(_) => Self::Bytes,
            // MariaDB's index compares these with their padding, and a condition without.
            Char(_) if collation.contains("_nopad_") => return None,
            // Where "ß" equals "ss", prefixes do not sort as the whole texts do.
            _ if is_prefix && !weighs_each_character(collation) => return None,
            Char(_) | Varchar(_) | Text(_) if !collation.is_empty() => Self::Text {
                charset: charset.into(),
                collation: collation.into(),
            },
            _ => return None,
        })
    }

    fn cell(&self, text: &str) -> Option<Json> {
        let cell = match self {
            Self::Integer | Self::Enum(_) => integer_cell(text.parse().ok()?)?,
            _ => text.into(),
        };
        self.literal(&cell).map(|_| cell)
    }

    /// The cell may come from a stored layout, so nothing in it is trusted.
    pub fn literal(&self, cell: &Json) -> Option<String> {
        let made_of =
            |allowed: fn(char) -> bool| cell.as_str().filter(|it| it.chars().all(allowed));
        let hex = || made_of(|it| it.is_ascii_hexdigit());
        Some(match self {
            Self::Integer | Self::Enum(_) => integer(cell)?.to_string(),
            Self::Decimal => {
                let text = cell.as_str().filter(|it| it.parse::<f64>().is_ok());
                made_of(|it| matches!(it, '0'..='9' | '-' | '.'))
                    .and(text)?
                    .into()
            }
            Self::Real => {
                let number = cell.as_str()?.parse::<f64>().ok();
                format!("{:e}", number.filter(|it| it.is_finite())?)
            }
            Self::Date | Self::Spelt => quote_literal(cell.as_str()?),
            Self::Time => format!("TIME {}", quote_literal(cell.as_str()?)),
            Self::Bytes => format!("X'{}'", hex()?),
            // Naming the collation keeps the bounds in order even if the column gets another.
            Self::Text { charset, collation } => {
                let is_word = charset.chars().all(|it| it.is_ascii_alphanumeric());
                let (charset, collation) = (is_word.then_some(charset)?, quote_ident(collation));
                format!("_{charset} X'{}' COLLATE {collation}", hex()?)
            }
        })
    }
}

fn weighs_each_character(collation: &str) -> bool {
    let plain = ["ascii_", "latin1_", "utf8mb3_", "utf8mb4_", "utf8_"];
    let rules = plain.iter().find_map(|it| collation.strip_prefix(it));
    matches!(rules, Some("bin" | "0900_bin" | "general_ci")) || collation == "latin1_swedish_ci"
}

pub(super) fn integer(cell: &Json) -> Option<i128> {
    cell.as_number()?.as_i128()
}

pub(super) fn integer_cell(number: i128) -> Option<Json> {
    serde_json::Number::from_i128(number).map(Json::Number)
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn column(name: &str, kind: Kind, descending: bool) -> KeyColumn {
        KeyColumn {
            name: name.into(),
            kind,
            ty: DataType::Int {
                bytes: 8,
                unsigned: false,
            },
            descending,
            prefix: None,
        }
    }

    pub fn text(charset: &str) -> Kind {
        Kind::Text {
            charset: charset.into(),
            collation: "c".into(),
        }
    }

    #[test]
    fn conditions_follow_each_columns_direction() {
        let key = Key(vec![
            column("e", Kind::Enum(3), false),
            column("n`", Kind::Integer, true),
        ]);
        let (from, before) = ([json!(1), json!(u64::MAX)], [json!(3), json!(-5)]);
        assert_eq!(
            key.within([(Side::From, &from[..]), (Side::Before, &before)])
                .unwrap(),
            "(`e` IN (2, 3) OR `e` = 1 AND `n``` <= 18446744073709551615) \
             AND (`e` IN (0, 1, 2) OR `e` = 3 AND `n``` > -5)"
        );
    }

    #[test]
    fn a_stored_bound_stays_data() {
        let odd = json!("1' OR 1 -- ");
        for kind in [
            Kind::Integer,
            Kind::Enum(2),
            Kind::Decimal,
            Kind::Real,
            Kind::Bytes,
            text("utf8mb4"),
        ] {
            assert_eq!(kind.literal(&odd), None, "{kind:?}");
        }
        assert_eq!(Kind::Decimal.literal(&json!("1--")), None);
        assert_eq!(text("a OR").literal(&json!("61")), None);
        assert_eq!(Kind::Date.literal(&odd).unwrap(), r"'1\' OR 1 -- '");
    }
}
