//! One table's changes in Debezium's envelope, with its keys and tombstones.

use std::sync::Arc;

use rowtide_model::transform::{Next, Step};
use rowtide_model::{
    Arena, Error, Field, Header, Op, Origin, Record, Result, Schema, Shape, Table, Type, Value,
    aside,
};
use rowtide_transforms::OLD_KEY;

use super::columns::Column;
use super::format::Format;
use super::kinds::{INT64, versioned};
use super::provenance;

type Row<'a> = Option<&'a [Value<'a>]>;

pub struct Changes {
    format: Arc<Format>,
    topic: String,
    shape: Arc<Shape>,
    /// For a row with null in a required field, as one from before SET NOT NULL.
    lenient: Arc<Shape>,
    key: Vec<Column>,
    has_own_key: bool,
    row: Vec<Column>,
}

impl Changes {
    pub fn new(format: Arc<Format>, table: &Arc<Table>) -> Result<Self> {
        let (rules, topic) = (&format.columns, format.names.topic(&table.name));
        let places = rules.key(table);
        let key = places.iter().map(|&place| {
            Column::new(&format, table, place).ok_or_else(|| {
                Error::usage(format!(
                    "the key of {} has a type that Debezium lacks",
                    table.name
                ))
                .help("set include.unknown.datatypes=true")
            })
        });
        let key = key.collect::<Result<Vec<_>>>()?;
        let mut row = Vec::new();
        for (place, source) in table.columns.iter().enumerate() {
            let column = Column::new(&format, table, place).filter(|_| rules.keeps(table, source));
            row.extend(match (column, rules.mask(table, source)) {
                (Some(column), Some(mask)) => {
                    Some(column.masked(mask, source, places.contains(&place))?)
                }
                (column, _) => column,
            });
        }
        let names = Vec::from_iter(row.iter().map(|it| &it.field.name));
        if let Some(twice) = (1..names.len()).find(|&at| names[..at].contains(&names[at])) {
            let problem = format!(
                "two columns of {} would be called {}",
                table.name, names[twice]
            );
            return Err(Error::stop(problem).help("set field.name.adjustment.mode=avro_unicode"));
        }

        let structure = |last, columns: &[Column], lenient: bool| {
            let field = |column: &Column| {
                let mut field = column.field.clone();
                if lenient && !places.contains(&column.from) {
                    field.schema.optional = true;
                    if let Type::List(item) = &mut field.schema.ty {
                        Arc::make_mut(item).optional = true;
                    }
                }
                field
            };
            Schema::structure(format.names.schema(&topic, last), columns.iter().map(field))
        };
        let [shape, lenient] = [false, true].map(|lenient| {
            let row = structure("Value", &row, lenient).or_null();
            let envelope = [
                Field::new("before", row.clone()),
                Field::new("after", row),
                Field::new("source", provenance::schema(format.system)),
                aside::transaction_block(),
                Field::new("op", Schema::required(Type::Text)),
                Field::new("ts_ms", Schema::optional(INT64)),
                Field::new("ts_us", Schema::optional(INT64)),
                Field::new("ts_ns", Schema::optional(INT64)),
            ];
            let name = format.names.schema(&topic, "Envelope");
            Arc::new(Shape {
                key: (!key.is_empty()).then(|| structure("Key", &key, false)),
                value: versioned(Schema::structure(name, envelope), 2),
                table: Some(table.clone()),
            })
        });
        Ok(Self {
            has_own_key: places != table.key,
            format,
            topic,
            shape,
            lenient,
            key,
            row,
        })
    }

    /// Also notes in `lacks` whether a required field is null.
    #[inline]
    fn convert<'a>(
        columns: &'a [Column],
        row: Row<'a>,
        lacks: &mut bool,
        arena: &'a Arena,
    ) -> Result<Value<'a>> {
        let Some(row) = row else {
            return Ok(Value::Null);
        };
        let values = arena.alloc_slice_fill_iter(columns.iter().map(|column| row[column.from]));
        for (value, column) in values.iter_mut().zip(columns) {
            if !column.is_plain || value.is_missing() {
                *value = column.convert(*value, arena)?;
                *lacks |= column.lacks(value);
            }
        }
        Ok(Value::Struct(values))
    }

    fn is_logged(&self, row: &[Value<'_>]) -> bool {
        (self.key.iter()).all(|column| !matches!(row[column.from], Value::Absent))
    }

    #[inline]
    fn key_of<'a>(&'a self, row: Row<'a>, origin: &Origin, arena: &'a Arena) -> Result<Value<'a>> {
        match row {
            _ if self.key.is_empty() => Ok(Value::Null),
            Some(row) if self.has_own_key && !origin.trial && !self.is_logged(row) => Err(
                Error::bad_record("the log lacks a column of `message.key.columns`")
                    .help("give the table REPLICA IDENTITY FULL"),
            ),
            Some(_) => Self::convert(&self.key, row, &mut false, arena),
            // Debezium's truncate has no key. One that nobody asked for must also suit a compacted topic.
            None if self.format.skipped.is_some() => Ok(Value::Null),
            None => Ok(Value::Struct(
                arena.alloc_slice_fill_copy(self.key.len(), Value::Null),
            )),
        }
    }

    fn moves(&self, before: Row<'_>, after: Row<'_>, origin: &Origin) -> bool {
        match before.zip(after).filter(|_| self.has_own_key) {
            Some((old, new)) => {
                self.is_logged(old) && self.key.iter().any(|it| old[it.from] != new[it.from])
            }
            None => origin.moved,
        }
    }

    /// A header's value has no schema, so a key goes there as a map.
    fn header<'a>(&'a self, name: &'a str, key: Value<'a>, arena: &'a Arena) -> Option<Header<'a>> {
        let named = self.key.iter().zip(key.members()?);
        let entries = named.map(|(column, value)| [Value::Text(&column.field.name), *value]);
        Some((name, Value::Map(arena.alloc_slice_fill_iter(entries))))
    }
}

impl Step for Changes {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let (format, origin) = (&*self.format, record.origin);
        let (Some(&[before, after, source, _, millis, ..]), Some(op)) =
            (record.value.members(), origin.op)
        else {
            return Err(Error::bad_record("a change is not in its envelope"));
        };
        let (old, new, mut lacks) = (before.members(), after.members(), false);
        let moves = op == Op::Update && self.moves(old, new, &origin);
        if !moves && format.skips(op) {
            return Ok(());
        }
        let before = Self::convert(&self.row, old, &mut lacks, arena)?;
        let after = Self::convert(&self.row, new, &mut lacks, arena)?;
        if format.skips_unchanged && op == Op::Update && !moves && before == after && !origin.trial
        {
            return Ok(());
        }
        let source = provenance::value(format, source, &origin, arena);
        let [micros, nanos] = provenance::finer(millis);
        let shape = if lacks && !origin.trial {
            &self.lenient
        } else {
            &self.shape
        };

        let mut send = |op: Op, key, [before, after]: [Value<'_>; 2], header| {
            if moves && format.skips(op) {
                return Ok(());
            }
            let word = Value::Text(op.as_str());
            let envelope = [
                before,
                after,
                source,
                Value::Null,
                word,
                millis,
                micros,
                nanos,
            ];
            let change = Record {
                shape,
                topic: &self.topic,
                key,
                value: Value::Struct(&envelope),
                headers: format.headers(header, arena),
                origin: Origin {
                    op: Some(op),
                    moved: false,
                    split: moves,
                    ..origin
                },
                ..record
            };
            next(change)?;
            match op == Op::Delete && format.tombstones {
                true => next(Record {
                    value: Value::Null,
                    ..change
                }),
                false => Ok(()),
            }
        };
        let key = self.key_of(new.or(old), &origin, arena)?;
        if !moves {
            return send(op, key, [before, after], None);
        }
        let old_key = self.key_of(old, &origin, arena)?;
        let to = self.header("__debezium.newkey", key, arena);
        send(Op::Delete, old_key, [before, Value::Null], to)?;
        let from = self.header(OLD_KEY, old_key, arena);
        send(Op::Create, key, [Value::Null, after], from)
    }
}
