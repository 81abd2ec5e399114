//! Reads what tables, views and queries are made of.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::prelude::Queryable;
use rowtide_client_mysql::definition::{Column, DataType, Definition, Size, charset_named};
use rowtide_client_mysql::design::Today;
use rowtide_client_mysql::design::words::same;
use rowtide_client_mysql::{describe, from_driver, quote_ident, quote_literal};
use rowtide_model::{Error, Field, Name, Result, Table, TableName};
use rowtide_mysql_copy::Subject;
use rowtide_mysql_values::{design, schema};

use super::Mysql;
use super::storage::Storage;
use crate::config::{Kind, Mode};
use crate::database::{Described, Descriptions, Numbering, Relation, id_by_name, unless_outage};

/// The number of the character set `binary`.
const BINARY: u16 = 63;

impl Mysql {
    fn name_of(&self, table: &str) -> TableName {
        TableName {
            db: self.database.as_str().into(),
            schema: None,
            table: table.into(),
        }
    }

    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", quote_ident(&self.database), quote_ident(table))
    }

    pub(super) async fn list(&mut self) -> Result<Vec<Relation>> {
        let sql = "SELECT IF(@@lower_case_table_names, LOWER(table_name), table_name), table_type
            FROM information_schema.tables
            WHERE table_schema = DATABASE() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED', 'VIEW')";
        let found = self.connection.texts(sql).await?;
        let relation = |[table, kind]: [String; 2]| Relation {
            name: self.name_of(&table),
            kind: if kind == "VIEW" {
                Kind::View
            } else {
                Kind::Table
            },
        };
        Ok(found.into_iter().map(relation).collect())
    }

    pub(super) async fn describe_all(
        &mut self,
        relations: &[Relation],
        designs: bool,
    ) -> Result<Descriptions<Subject>> {
        let (views, tables): (Vec<_>, Vec<_>) =
            relations.iter().partition(|it| it.kind == Kind::View);
        let names = Vec::from_iter(tables.iter().map(|it| it.name.table.clone()));
        let (connection, database) = (&mut self.connection, &self.database);
        let definitions = describe(connection, database, Some(&names)).await?.tables;
        let today = match designs {
            true => Some(Today::read(connection, database, Some(&names)).await?),
            false => None,
        };
        let sql = "SELECT table_name, column_name FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND seq_in_index = 1";
        let mut indexed = HashMap::<String, Vec<Name>>::new();
        for [table, column] in connection.texts(sql).await? {
            let columns = indexed.entry(table.to_ascii_lowercase()).or_default();
            columns.push(column.into());
        }
        let storage = match self.config.mode {
            Some(Mode::Bulk) => Storage::default(),
            _ => unless_outage(Storage::read(connection, database).await)?.unwrap_or_default(),
        };

        let mut found = Vec::new();
        for (table, definition) in definitions {
            let described = definition.map(|definition| {
                let mut described = self.described(&table, self.qualified(&table), definition, today.as_ref());
                let indexed = indexed.get(&table.to_ascii_lowercase());
                described.indexed = Some(indexed.cloned().unwrap_or_default());
                described.parts = storage.of(&table);
                described.stamp = described.parts.first().map(u64::to_string).unwrap_or_default();
                let definition = &described.reading.definition;
                let numbered = definition.auto_increment.iter().flat_map(|it| definition.position(it));
                described.numberings.extend(numbered.map(|column| Numbering {
                    column,
                    last: format!(
                        "(SELECT auto_increment - 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = {})",
                        quote_literal(&table)
                    ),
                    stamp: described.stamp.clone(),
                    flaw: None,
                }));
                described
            });
            found.push((self.name_of(&table), described));
        }
        for Relation { name, .. } in views {
            let described = self.describe_result(&name.table, self.qualified(&name.table));
            found.push((name.clone(), unless_outage(described.await)?));
        }
        Ok(found)
    }

    /// A view or a query, by what the server says of its result.
    pub(super) async fn describe_result(
        &mut self,
        name: &str,
        from: String,
    ) -> Result<Described<Subject>> {
        let sql = format!("SELECT * FROM {from} LIMIT 0");
        let result = self
            .connection
            .driver()
            .exec_iter(sql, ())
            .await
            .map_err(from_driver)?;
        let sent = result.columns_ref().to_vec();
        result.drop_result().await.map_err(from_driver)?;
        // The result names the character set that it is sent in, and we read text unconverted.
        let charset =
            |it: &mysql_async::Column| format!("CHARSET(no_rows.{})", quote_ident(&it.name_str()));
        let sql = format!(
            "SELECT {} FROM (SELECT 1) AS one LEFT JOIN (SELECT * FROM {from} LIMIT 0) AS no_rows ON TRUE",
            Vec::from_iter(sent.iter().map(charset)).join(", ")
        );
        let charsets = self.connection.rows(&sql).await?.pop().unwrap_or_default();
        let mut definition = Definition::default();
        for (sent, charset) in sent.iter().zip(charsets) {
            let name = Name::from(sent.name_str());
            let ty = type_of(sent).ok_or_else(|| {
                Error::stop(format!("its column {name} has a type that cannot be read"))
                    .help("cast it to another")
            })?;
            let is_text = matches!(ty, DataType::Varchar(_) | DataType::Text(_));
            definition.columns.push(Column {
                name,
                id: 0,
                ty,
                charset: charset.filter(|_| is_text).map(|it| charset_named(&it)),
                nullable: true,
                generated: false,
                former_names: Vec::new(),
                older_rows: None,
            });
        }
        Ok(self.described(name, from, definition, None))
    }

    fn described(
        &self,
        table: &str,
        from: String,
        mut definition: Definition,
        today: Option<&Today>,
    ) -> Described<Subject> {
        let (name, mut mappings) = (self.name_of(table), Vec::new());
        let own_key = definition.key_positions();
        let chosen_key = self
            .config
            .keys
            .of(&name, own_key.is_empty())
            .unwrap_or_default();
        for column in &mut definition.columns {
            column.id = id_by_name(&column.name);
            let mapping = self.server.mappings.of(table, column);
            let is_in_key = definition.key.contains(&column.name)
                || chosen_key.iter().any(|it| same(it, &column.name));
            mappings.push(if is_in_key { mapping.in_key() } else { mapping });
        }
        let columns = &definition.columns;
        let design = today.map(|today| {
            let id = id_by_name(table).into();
            design(today, &name, id, &definition, &BTreeMap::new(), &mappings)
        });
        let fields = columns
            .iter()
            .zip(&mappings)
            .map(|(it, mapping)| Field::new(it.name.clone(), schema(it, *mapping)));
        Described {
            table: Table {
                design: design.map(Arc::new),
                ..Table::new("mysql", name.clone(), fields.collect(), own_key)
            },
            from,
            id: String::new(),
            stamp: String::new(),
            parts: Default::default(),
            column_ids: columns.iter().map(|column| column.id).collect(),
            numberings: Vec::new(),
            indexed: None,
            reading: Subject {
                name,
                definition,
                mappings,
            },
        }
    }
}

/// An ENUM or a SET comes as its text.
fn type_of(column: &mysql_async::Column) -> Option<DataType> {
    use ColumnType::*;
    let unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let (length, digits) = (column.column_length(), column.decimals().min(6));
    let (int, is_binary) = (
        |bytes| DataType::Int { bytes, unsigned },
        column.character_set() == BINARY,
    );
    Some(match column.column_type() {
        MYSQL_TYPE_TINY if length == 1 && !unsigned => DataType::Boolean,
        MYSQL_TYPE_TINY => int(1),
        MYSQL_TYPE_SHORT => int(2),
        MYSQL_TYPE_INT24 => int(3),
        MYSQL_TYPE_LONG => int(4),
        MYSQL_TYPE_LONGLONG => int(8),
        MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the sign and the point.
            let scale = column.decimals();
            let precision = length.saturating_sub(u32::from(!unsigned) + u32::from(scale > 0));
            let precision = (precision.clamp(1, 81) as u8).max(scale);
            DataType::Decimal { precision, scale }
        }
        MYSQL_TYPE_FLOAT => DataType::Float,
        MYSQL_TYPE_DOUBLE => DataType::Double,
        MYSQL_TYPE_BIT => DataType::Bit(length.try_into().ok()?),
        MYSQL_TYPE_YEAR => DataType::Year,
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => DataType::Date,
        MYSQL_TYPE_TIME => DataType::Time(digits),
        MYSQL_TYPE_DATETIME => DataType::Datetime(digits),
        MYSQL_TYPE_TIMESTAMP => DataType::Timestamp(digits),
        MYSQL_TYPE_JSON => DataType::Json,
        MYSQL_TYPE_GEOMETRY => DataType::geometry("geometry")?,
        MYSQL_TYPE_VECTOR => DataType::Vector(length / 4),
        MYSQL_TYPE_STRING | MYSQL_TYPE_VAR_STRING | MYSQL_TYPE_VARCHAR if !is_binary => {
            DataType::Varchar(length.div_ceil(4))
        }
        MYSQL_TYPE_STRING | MYSQL_TYPE_VAR_STRING | MYSQL_TYPE_VARCHAR | MYSQL_TYPE_NULL => {
            DataType::Varbinary(length)
        }
        MYSQL_TYPE_TINY_BLOB | MYSQL_TYPE_BLOB | MYSQL_TYPE_MEDIUM_BLOB | MYSQL_TYPE_LONG_BLOB => {
            match is_binary {
                true => DataType::Blob(Size::Long),
                false => DataType::Text(Size::Long),
            }
        }
        _ => return None,
    })
}
