//! A record's key or value as a document, with the BSON types that the Java connector gives it.

use rowtide_client_mongodb::bson::{self, Decimal, append_binary, append_string, kind, utf8};
use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::{Arena, Error, Result, Schema, Type, Value, Width};
use rowtide_schemas::json::scalar;
use rowtide_schemas::{calendar, connect, decimal, java};

/// Puts the document in `out`. A string holds it as JSON, and bytes as BSON.
pub(super) fn document(
    value: Value<'_>,
    schema: &Schema,
    arena: &Arena,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.clear();
    let found = match open(value, arena)? {
        Value::Text(text) => bson::read_shell(text, out),
        Value::Bytes(bytes) => {
            // One document that is not whole would have the server refuse all that are sent with it.
            bson::write_document(bytes, out)?;
            bytes.clone_into(out);
            Some(kind::DOCUMENT)
        }
        opened => Some(Converter { arena, out }.value(opened, Some(schema), 0)?),
    };
    match found {
        Some(kind::DOCUMENT) => Ok(()),
        _ => Err(
            Error::bad_record("it is no struct, no map, and no document in JSON or BSON")
                .help("check the converter, or put it in a field with the transform HoistField"),
        ),
    }
}

fn open<'a>(value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    Ok(match rowtide_transforms::content::open(value, arena)? {
        // Java reads it into a `HashMap`, and in an `_id` the order of the members counts.
        Value::Map(entries) if matches!(value, Value::Wire(..)) => {
            let entries = arena.alloc_slice_copy(entries);
            java::hash_order(entries);
            Value::Map(entries)
        }
        other => other,
    })
}

struct Converter<'a> {
    arena: &'a Arena,
    out: &'a mut Vec<u8>,
}

impl Converter<'_> {
    fn fixed(&mut self, kind: u8, bytes: &[u8]) -> u8 {
        self.out.extend_from_slice(bytes);
        kind
    }

    /// Appends a value, and returns its kind.
    fn value(&mut self, value: Value<'_>, schema: Option<&Schema>, depth: usize) -> Result<u8> {
        let ty = schema.map_or(&Type::Any, |it| &it.ty);
        Ok(match (open(value, self.arena)?, ty) {
            (Value::Absent | Value::Null, _) => kind::NULL,
            (Value::Bool(truth), _) => self.fixed(kind::BOOL, &[truth.into()]),
            (Value::Int(number), Type::Int(Width::W8 | Width::W16 | Width::W32))
                if let Ok(small) = i32::try_from(number) =>
            {
                self.fixed(kind::INT32, &small.to_le_bytes())
            }
            (Value::Int(number), _) => self.fixed(kind::INT64, &number.to_le_bytes()),
            (Value::Float32(number), _) => {
                self.fixed(kind::DOUBLE, &f64::from(number).to_le_bytes())
            }
            (Value::Float64(number), _) => self.fixed(kind::DOUBLE, &number.to_le_bytes()),
            (Value::Wire(_, digits), _) => self.number(utf8(digits)?)?,
            (Value::Decimal(unscaled, scale), _) => {
                let mut digits = bumpalo::collections::Vec::new_in(self.arena);
                scalar::decimal(unscaled, scale, &mut digits);
                self.decimal(utf8(&digits)?)?
            }
            (Value::Text(digits), Type::Numeric) => self.decimal(digits)?,
            (Value::Date(days), _) => {
                self.moment(i128::from(days) * i128::from(MICROS_PER_DAY), schema)?
            }
            (Value::Time(micros) | Value::Timestamp(micros) | Value::Instant(micros), _) => {
                self.moment(micros.into(), schema)?
            }
            (Value::Verbatim(text), Type::Date | Type::Time | Type::Timestamp | Type::Instant)
                if let Some(nanos) = calendar::nanos(text).filter(|it| it % 1000 == 0) =>
            {
                self.moment(nanos / 1000, schema)?
            }
            (Value::Text(text) | Value::Verbatim(text), _) => {
                append_string(text.as_bytes(), self.out)
            }
            (Value::Bytes(bytes), _) => append_binary(0, bytes, self.out),
            (Value::Struct(values), _) => {
                let start = bson::open(self.out);
                for (&value, field) in values.iter().zip(schema.map_or(&[][..], Schema::fields)) {
                    self.member(&field.name, value, Some(&field.schema), depth)?;
                }
                bson::close(self.out, start);
                kind::DOCUMENT
            }
            (Value::Map(entries), _) => {
                let start = bson::open(self.out);
                let each = if let Type::Map(entry) = ty {
                    Some(&entry[1])
                } else {
                    None
                };
                for &[name, value] in entries {
                    let Value::Text(name) = name else {
                        return Err(Error::bad_record("a map's key is no string"));
                    };
                    self.member(name, value, each, depth)?;
                }
                bson::close(self.out, start);
                kind::DOCUMENT
            }
            (Value::List(items), _) => {
                let start = bson::open(self.out);
                let each = if let Type::List(item) = ty {
                    Some(&**item)
                } else {
                    None
                };
                for (index, &item) in items.iter().enumerate() {
                    self.member(itoa::Buffer::new().format(index), item, each, depth)?;
                }
                bson::close(self.out, start);
                kind::ARRAY
            }
        })
    }

    fn member(
        &mut self,
        name: &str,
        value: Value<'_>,
        schema: Option<&Schema>,
        depth: usize,
    ) -> Result<()> {
        bson::refuse_depth(depth)?;
        if name.contains('\0') {
            return Err(Error::bad_record("a field's name has a NUL character"));
        }
        let at = self.out.len();
        bson::Element::new(0, name, &[]).append_to(self.out);
        self.out[at] = self.value(value, schema, depth + 1)?;
        Ok(())
    }

    /// One from JSON with no schema that is no plain integer of 64 bits.
    fn number(&mut self, digits: &str) -> Result<u8> {
        if let Ok(zero) = digits.parse::<i64>() {
            return Ok(self.fixed(kind::INT64, &zero.to_le_bytes()));
        }
        match decimal::exact_double(digits).filter(|_| digits.contains(['.', 'e', 'E'])) {
            Some(number) => Ok(self.fixed(kind::DOUBLE, &number.to_le_bytes())),
            // Java would round it, or keep an integer's lowest bits.
            None => self.decimal(digits),
        }
    }

    fn decimal(&mut self, digits: &str) -> Result<u8> {
        let number = Decimal::parse(digits).ok_or_else(|| {
            Error::bad_record("a number has more digits than the 34 of Decimal128")
                .help("make it a string with the transform Cast")
        })?;
        Ok(self.fixed(kind::DECIMAL, &number.to_le_bytes()))
    }

    /// Connect's own times count milliseconds, and become dates. Avro's finer ones stay numbers.
    fn moment(&mut self, micros: i128, schema: Option<&Schema>) -> Result<u8> {
        let is_date = schema.is_some_and(|it| {
            it.ty == Type::Date
                || matches!(it.name.as_deref(), Some(connect::TIME | connect::TIMESTAMP))
        });
        let (kind, count) = match is_date {
            true => (kind::DATE, micros.div_euclid(1000)),
            false => (kind::INT64, micros),
        };
        let count =
            i64::try_from(count).map_err(|_| Error::bad_record("a time is out of range"))?;
        Ok(self.fixed(kind, &count.to_le_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_a_double_would_round_keeps_its_digits() {
        let (arena, out) = (&Arena::new(), &mut Vec::new());
        let mut converter = Converter { arena, out };
        for (digits, expected) in [
            ("-0", kind::INT64),
            ("0.1", kind::DOUBLE),
            ("-0.0", kind::DOUBLE),
            ("0.30000000000000004", kind::DOUBLE),
            ("12345678901234567.89", kind::DECIMAL),
            ("1e-400", kind::DECIMAL),
            ("100000000000000000000", kind::DECIMAL),
        ] {
            assert_eq!(converter.number(digits).unwrap(), expected, "{digits}");
        }
    }
}
