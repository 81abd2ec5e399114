//! Puts one table's design together.
//!
//! The server gives indexes and checks no identity but their names, and today's may not be the one
//! that had the name at the stream's position. So a slot holds the whole definition, with columns by
//! their ids: it outlasts a rename of a column or of the table, and no other change.

use std::collections::BTreeMap;

use rowtide_model::design::{ColumnDesign, Design, Fitting, FittingKind, Literal};
use rowtide_model::{Name, TableName};

use super::native::{Extras, Native, NativeColumn, NativeFitting, NativeTable};
use super::shown::{Generation, Index, ShownColumn, ShownTable};
use super::words::{lasting_name, names_in, replace_names, split};
use super::{Today, preset};
use crate::definition::{Column, DataType, Definition, ForeignKey, Size};

/// The most characters of a column that is indexed whole where the source indexes only a prefix.
/// Postgres refuses a row whose index entry has more than 2,700 bytes.
const LONGEST_INDEXED: u32 = 670;

pub(super) struct Designer<'a> {
    pub today: &'a Today,
    pub shown: Option<&'a ShownTable>,
    pub name: &'a TableName,
    pub definition: &'a Definition,
    pub dropped: &'a BTreeMap<Name, u32>,
    pub literal: &'a dyn Fn(usize, &str) -> Option<Literal>,
}

impl<'a> Designer<'a> {
    pub fn design(&self, id: u64) -> Design {
        let mut design = Design {
            id: id.to_string().into(),
            native: self.native_table().and_then(|table| table.to_text()),
            ..Design::default()
        };
        for (place, column) in self.definition.columns.iter().enumerate() {
            design.columns.push(self.column(place, column));
            self.add_fittings(place, column, &mut design.fittings);
        }
        let fittings = &mut design.fittings;
        if let Some(shown) = self.shown {
            fittings.extend(shown.indexes.iter().filter_map(|it| self.index(it)));
            let checks = shown.checks.iter();
            fittings.extend(checks.filter_map(|it| self.check(&it.name, &it.body, None)));
        }
        let keys = self.definition.foreign_keys.iter();
        fittings.extend(keys.map(|key| self.foreign_key(key)));
        design
    }

    fn native_table(&self) -> Option<NativeTable> {
        let shown = self.shown?;
        let key = shown.indexes.iter().find(|it| it.kind == Index::PRIMARY);
        Some(NativeTable {
            collation: self.collation_of(&shown.charset, &shown.collation)?.into(),
            comment: shown.comment.clone(),
            key: key.map(|key| (key.columns.clone(), key.body.clone())),
        })
    }

    fn collation_of(&self, charset: &str, collation: &'a str) -> Option<&'a str> {
        let default = || Some(&**self.today.default_collations.get(charset)?);
        Some(collation).filter(|it| !it.is_empty()).or_else(default)
    }

    /// Today's, if the column still has its name and its character set.
    fn collation(&self, column: &Column) -> Option<String> {
        let (table, charset) = (self.shown?, column.charset.as_deref()?);
        let shown = table.column(&column.name)?;
        let collation = match shown.charset.is_empty() && shown.collation.is_empty() {
            true => self.collation_of(&table.charset, &table.collation),
            false => self.collation_of(&shown.charset, &shown.collation),
        }?;
        let collation = collation.replace("utf8_", "utf8mb3_");
        (collation.split('_').next() == Some(charset)).then_some(collation)
    }

    /// Today's column, if it still has its name and its type.
    fn unaltered(&self, column: &Column) -> Option<&'a ShownColumn> {
        let shown = self.shown?.column(&column.name)?;
        is_spelling(&shown.ty, &column.ty).then_some(shown)
    }

    fn column(&self, place: usize, column: &Column) -> ColumnDesign {
        let shown = self.unaltered(column);
        let is_computable = |generation: &Generation| {
            // A value that was stored may depend on the time zone of the session that wrote it.
            let is_fixed =
                |used: &&Column| !generation.stored || !matches!(used.ty, DataType::Timestamp(_));
            let used = self.columns_in(&generation.expression);
            generation.expression.starts_with('(') && used.is_some_and(|it| it.iter().all(is_fixed))
        };
        let extras = shown.map(|shown| &shown.traits).map(|traits| Extras {
            generated: (traits.generated.clone())
                .filter(|it| column.generated && is_computable(it)),
            invisible: traits.invisible,
            srid: traits.srid.clone(),
            comment: traits.comment.clone(),
        });
        let native = NativeColumn {
            is_mariadb: self.today.is_mariadb,
            ty: match (shown, &column.ty) {
                (None, ty) | (_, ty @ (DataType::Enum(_) | DataType::Set(_))) => ty.to_string(),
                (Some(shown), _) => shown.ty.clone(),
            },
            charset: column.charset.clone(),
            collation: self.collation(column),
            extras,
            is_generated: column.generated,
        };
        let older_rows = column.older_rows.as_ref();
        ColumnDesign {
            name: column.name.clone(),
            id: column.id,
            older_rows: older_rows.and_then(|text| (self.literal)(place, text)),
            longest: match column.ty {
                DataType::Char(length) | DataType::Varchar(length) if length > 0 => Some(length),
                _ => None,
            },
            native: native.to_text(),
        }
    }

    fn add_fittings(&self, place: usize, column: &Column, fittings: &mut Vec<Fitting>) {
        let of_column = |slot: &str, kind| Fitting {
            slot: format!("{slot} {}", column.id).into(),
            version: Name::default(),
            name: Name::default(),
            columns: vec![column.name.clone()],
            kind,
            native: None,
        };
        if !column.nullable {
            fittings.push(of_column("not null", FittingKind::NotNull));
        }
        let Some(ShownColumn { traits, .. }) = self.unaltered(column) else {
            return;
        };
        if traits.auto_increment {
            fittings.push(of_column("auto increment", FittingKind::AutoIncrement));
        }
        // MariaDB shows bytes that are no text as they are, and a default may name a sequence.
        let value =
            (traits.default.as_ref()).filter(|it| !it.contains(char::REPLACEMENT_CHARACTER));
        if (value.is_some() || traits.on_update.is_some())
            && let Some(used) = self.columns_in(value.map_or("", |value| value))
        {
            let literal = |text: &str| (self.literal)(place, text);
            let preset = value.and_then(|value| preset::of(value, &column.ty, literal));
            let mut fitting = of_column("default", FittingKind::Default(preset));
            let (value, on_update) = (value.cloned(), traits.on_update.clone());
            fitting.native = NativeFitting::Default { value, on_update }.to_text();
            (fitting.columns).extend(used.iter().map(|it| it.name.clone()));
            fittings.push(fitting);
        }
        if let Some(body) = &traits.check {
            let name = format!("{}_chk_c{}", self.name.table, column.id);
            fittings.extend(self.check(&name, body, Some(&column.name)));
        }
    }

    /// The columns that `sql` names, unless one of them is not there yet.
    fn columns_in(&self, sql: &str) -> Option<Vec<&'a Column>> {
        let column = |name: &Name| Some(&self.definition.columns[self.definition.position(name)?]);
        names_in(sql).iter().map(column).collect()
    }

    fn by_ids(&self, sql: &str) -> String {
        replace_names(sql, |name| match self.definition.position(name) {
            Some(place) => format!("#{}", self.definition.columns[place].id),
            None => name.into(),
        })
    }

    fn version(&self, name: &str) -> Name {
        let count = self.dropped.get(&*name.to_lowercase());
        count.unwrap_or(&0).to_string().into()
    }

    fn index(&self, index: &Index) -> Option<Fitting> {
        let Index { name, kind, .. } = index;
        if kind == Index::PRIMARY {
            return None;
        }
        // The options may name a parser.
        let parts = *split(&index.body, ' ').first()?;
        let columns = self.columns_in(parts)?;
        let is_short = |column: &&Column| match column.ty {
            DataType::Text(size) | DataType::Blob(size) => size == Size::Tiny,
            DataType::Varchar(length) if parts.contains("`(") => length <= LONGEST_INDEXED,
            DataType::Varbinary(length) => length <= 4 * LONGEST_INDEXED,
            DataType::Json | DataType::Geometry(_) | DataType::Vector(_) => false,
            _ => true,
        };
        // Under another collation, a unique index refuses other rows.
        let compared = columns.iter().filter(|_| index.is_unique());
        let collations = Vec::from_iter(compared.filter_map(|column| self.collation(column)));
        let (body, collations) = (self.by_ids(&index.body), collations.join(" "));
        let native = NativeFitting::Index {
            kind: kind.clone(),
            body: index.body.clone(),
        };
        Some(Fitting {
            slot: format!("index {name} {kind} {body} {collations}").into(),
            version: self.version(name),
            name: name.clone(),
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            kind: FittingKind::Index {
                refuses: index.is_unique(),
                plain: index.is_plain() && columns.iter().all(is_short),
            },
            native: native.to_text(),
        })
    }

    fn check(&self, name: &str, body: &str, within: Option<&Name>) -> Option<Fitting> {
        let columns = self.columns_in(body)?;
        let native = NativeFitting::Check {
            body: body.into(),
            within: within.cloned(),
        };
        let lasting = lasting_name(name, &self.name.table);
        Some(Fitting {
            slot: format!("check {lasting} {}", self.by_ids(body)).into(),
            version: self.version(name),
            name: name.into(),
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            kind: FittingKind::Check,
            native: native.to_text(),
        })
    }

    fn foreign_key(&self, key: &ForeignKey) -> Fitting {
        let database = key.parent_database.as_ref().unwrap_or(&self.name.db);
        let lasting = lasting_name(&key.name, &self.name.table);
        let (on_delete, on_update) = (key.on_delete, key.on_update);
        Fitting {
            slot: format!("foreign key {lasting} {on_delete:?} {on_update:?}").into(),
            version: self.version(&key.name),
            name: key.name.clone(),
            columns: key.columns.clone(),
            kind: FittingKind::ForeignKey {
                table: TableName {
                    db: database.clone(),
                    schema: None,
                    table: key.parent.clone(),
                },
                columns: key.parent_columns.clone(),
                on_delete,
                on_update,
            },
            native: None,
        }
    }
}

/// Whether `shown` is `ty`, perhaps with what makes no difference to reading its values.
fn is_spelling(shown: &str, ty: &DataType) -> bool {
    let plain = ty.to_string();
    let base = |sql: &str| sql.split(['(', ' ']).next().map(str::to_owned);
    match ty {
        DataType::Int { unsigned, .. } => {
            base(shown) == base(&plain) && shown.contains("unsigned") == *unsigned
        }
        DataType::Float | DataType::Double | DataType::Year => base(shown) == base(&plain),
        DataType::Enum(_) | DataType::Set(_) => base(shown) == base(&plain),
        DataType::Geometry(_) => shown.replace("geomc", "geometryc") == plain,
        _ => shown.split(' ').next() == Some(&plain),
    }
}

#[cfg(test)]
mod tests;
