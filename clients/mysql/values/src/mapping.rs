//! The `column.map.*` settings: the only ways in which a value is changed on purpose.

use std::collections::BTreeMap;
use std::iter::once;

use rowtide_client_mysql::definition::{Column, DataType};
use rowtide_client_mysql::design::words::same;
use rowtide_model::settings::Prefixed;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mapping {
    pub boolean: bool,
    pub zero_date_as_null: bool,
    pub strip_nul: bool,
}

impl Mapping {
    fn parse(list: &str) -> Result<Self, String> {
        let mut mapping = Self::default();
        for word in list.split(',').map(str::trim) {
            match word {
                "boolean" => mapping.boolean = true,
                "zero-date-as-null" => mapping.zero_date_as_null = true,
                "strip-nul" => mapping.strip_nul = true,
                "none" | "" => {}
                _ => {
                    return Err(format!(
                        "`{word}` is not one of boolean, zero-date-as-null, strip-nul and none"
                    ));
                }
            }
        }
        Ok(mapping)
    }

    /// What of it applies to a column of a key. The rest could make two keys one.
    pub fn in_key(self) -> Self {
        Self {
            boolean: self.boolean,
            ..Self::default()
        }
    }

    /// What of it means something for `ty`.
    pub(crate) fn suited(self, ty: &DataType) -> Self {
        use DataType::*;
        let is_text = matches!(ty, Char(_) | Varchar(_) | Text(_) | Enum(_) | Set(_) | Json);
        let is_dated = matches!(ty, Date | Datetime(_) | Timestamp(_));
        Self {
            boolean: self.boolean && matches!(ty, Boolean | Int { .. }),
            zero_date_as_null: self.zero_date_as_null && is_dated,
            strip_nul: self.strip_nul && is_text,
        }
    }
}

/// By key, such as `orders.paid`.
#[derive(Clone, Debug, Default)]
pub struct Mappings(BTreeMap<String, Mapping>);

impl Mappings {
    /// An error is the rest of a key, and what is wrong with its value.
    pub fn new(settings: &Prefixed) -> Result<Self, (String, String)> {
        let parsed = (settings.0.iter()).map(|(key, list)| match Mapping::parse(list.expose()) {
            Ok(mapping) => Ok((key.clone(), mapping)),
            Err(problem) => Err((key.clone(), problem)),
        });
        parsed.collect::<Result<_, _>>().map(Self)
    }

    /// The most specific key decides alone, so that it can exempt a column from `*`.
    pub fn of(&self, table: &str, column: &Column) -> Mapping {
        let named = |prefix: &str| {
            let mut names = once(&column.name).chain(column.former_names.iter().rev());
            names.find_map(|name| self.find(prefix, name))
        };
        let for_all = || {
            let all = self.find("", "*")?;
            let boolean = all.boolean && column.ty == DataType::Boolean;
            Some(Mapping { boolean, ..all })
        };
        let mapping = named(&format!("{table}.")).or_else(|| named(""));
        let mapping = mapping.or_else(for_all).unwrap_or_default();
        mapping.suited(&column.ty)
    }

    /// The server ignores letter case in the names of columns, but not of tables.
    fn find(&self, prefix: &str, column: &str) -> Option<Mapping> {
        self.0
            .iter()
            .find_map(|(key, mapping)| same(key.strip_prefix(prefix)?, column).then_some(*mapping))
    }
}
