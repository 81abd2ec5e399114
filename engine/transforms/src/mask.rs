//! MaskField. What it cannot hide, it refuses: no path lets a named field through as it was.

use std::sync::Arc;

use rowtide_model::settings::{Reader, Setting};
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Error, Field, Record, Result, Shape, Type, Value};

use crate::named::Earlier;
use crate::rows::{self, Place, Side};
use crate::stand_in::{ByValue, StandIn};

pub(crate) struct Mask {
    side: Side,
    fields: Vec<String>,
    replacement: Option<String>,
    masked_in_key: Vec<String>,
}

impl Mask {
    pub fn read(reader: &mut Reader<'_>, side: Side, earlier: &mut Earlier) -> Arc<dyn Transform> {
        let fields = ["fields", "field"].map(|key| Vec::<String>::read(reader, key, ""));
        let fields = fields.concat();
        if fields.is_empty() {
            reader.refuse("fields", "it must name what to mask");
        }
        if side == Side::Key {
            earlier.masked_in_key.extend_from_slice(&fields);
        }
        Arc::new(Self {
            side,
            fields,
            replacement: Setting::read(reader, "replacement", ""),
            masked_in_key: earlier.masked_in_key.clone(),
        })
    }

    fn stand_in(&self, shape: &Shape, column: &Field) -> Result<Option<StandIn>> {
        let names = rows::spellings(shape, column);
        let among = |fields: &[String]| names.iter().any(|name| fields.contains(name));
        if !among(&self.fields) {
            return Ok(None);
        }
        let name = rows::full_name(shape, column);
        if rows::is_in_key(shape, column) && !among(&self.masked_in_key) {
            return Err(Error::usage(format!(
                "cannot mask {name}: it is part of the key, and would show in the record's key"
            ))
            .help(
                "leave the table out with --tables; or list a MaskField$Key for the column before \
                 this transform, and accept that rows will share a key",
            ));
        }
        let Some(replacement) = &self.replacement else {
            return Ok(Some(StandIn::zero(&column.schema.ty)));
        };
        let unfit = || {
            let ty = column.schema.native.as_deref().unwrap_or("its type");
            Error::usage(format!(
                "cannot mask {name} with `{replacement}`: {ty} does not take that replacement"
            ))
            .help("give the column a MaskField of its own; one with no replacement fits any type")
        };
        let stand_in = StandIn::parse(&column.schema.ty, replacement);
        stand_in.ok_or_else(unfit).map(Some)
    }
}

impl Transform for Mask {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let Some((place, row)) = self.side.rows(input) else {
            return Ok(None);
        };
        let Type::Struct(columns) = &row.ty else {
            let mut keys = Vec::new();
            for qualifier in rows::qualifiers(input) {
                let fields = self.fields.iter();
                keys.extend(
                    fields.filter_map(|field| Some(field.strip_prefix(&qualifier)?.into())),
                );
            }
            let stand_in = ByValue::new(self.replacement.as_deref());
            return Ok(Some(Box::new(Entries {
                place,
                keys,
                stand_in,
            })));
        };
        let mut masked = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            masked.extend(self.stand_in(input, column)?.map(|with| (index, with)));
        }
        if masked.is_empty() {
            return Ok(None);
        }
        let mut columns = columns.to_vec();
        for (index, _) in &masked {
            columns[*index].masked = true;
        }
        let shape = place.reshape(input, row.with_fields(columns));
        Ok(Some(Box::new(Columns {
            shape,
            place,
            masked,
        })))
    }

    fn review(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        for field in &self.fields {
            let matches = |name: &str| name == field;
            self.side
                .require_match(inputs, "the masked field", field, matches)?;
        }
        inputs
            .iter()
            .try_for_each(|shape| self.bind(shape).map(drop))
    }
}

struct Columns {
    shape: Arc<Shape>,
    place: Place,
    masked: Vec<(usize, StandIn)>,
}

impl Step for Columns {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let record = Record {
            shape: &self.shape,
            ..record
        };
        next(self.place.rewrite(record, arena, |row| {
            let row = arena.alloc_slice_copy(rows::members(row)?);
            for (index, stand_in) in &self.masked {
                row[*index] = stand_in.cover(row[*index], arena)?;
            }
            Ok(Value::Struct(row))
        })?)
    }
}

/// Masks the top-level entries of a document.
struct Entries {
    place: Place,
    keys: Vec<String>,
    stand_in: ByValue,
}

impl Step for Entries {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        next(self.place.rewrite(record, arena, |document| {
            let decoded = match document {
                Value::Wire(codec, bytes) => (codec.decode)(bytes, arena)?,
                other => other,
            };
            let Value::Map(entries) = decoded else {
                return Err(Error::bad_record("cannot mask a record that is not a map")
                    .help("apply MaskField only to records that have fields"));
            };
            let entries = arena.alloc_slice_copy(entries);
            for [key, value] in entries.iter_mut() {
                if matches!(key, Value::Text(key) if self.keys.iter().any(|masked| masked == key)) {
                    *value = self.stand_in.cover(*value, arena)?;
                }
            }
            Ok(Value::Map(entries))
        })?)
    }
}
