//! Spells a value so that the same value has the same bytes, in whichever type a sink has it.
//!
//! It shares nothing with the sinks' conversions, and has no notion of what fits: a value that was
//! rounded, cut or shifted comes out different. So does text that is no value of its form.

use bumpalo::collections::Vec as ArenaVec;
use jiff::SignedDuration;
use rowtide_model::calendar::{Iso, MICROS_PER_DAY};
use rowtide_model::{Arena, Name, Schema, Type, Value};
use rowtide_schemas::json::{self, CODEC, NUMBER, scalar};

/// Deeper JSON is compared as text.
const MOST_LEVELS: usize = 200;
/// MongoDB has a longer number in JSON as a string.
const MOST_DIGITS: usize = 34;

/// What the values of a column mean.
#[derive(Clone, Debug)]
pub enum Form {
    /// Both sides have the very same type.
    Exact,
    /// Integers, decimals and booleans. Zeros at the end of a fraction do not count.
    Number,
    Single,
    Double,
    Moment,
    Time,
    Bytes,
    Uuid,
    Text,
    /// The sink fills it up with spaces.
    Padded,
    /// Neither the order of members counts, nor how a number is written.
    Json,
    List(Box<Form>),
    /// The forms of the members that have these names, and of the others.
    Object(Vec<(Name, Form)>, Box<Form>),
}

impl Form {
    pub fn of(source: &Schema, sink: &Schema) -> Self {
        let is_padded = |native: &str| native.starts_with("character(") || native == "bpchar";
        match (&source.ty, &sink.ty) {
            (Type::Text, Type::Text) if sink.native.as_deref().is_some_and(is_padded) => {
                Self::Padded
            }
            (Type::Text, Type::Any | Type::Bytes) => Self::Text,
            (Type::Text, _) => Self::of_type(&sink.ty),
            (Type::Float64, Type::Float32) => Self::Single,
            (Type::List(source), Type::List(sink)) => Self::List(Self::of(source, sink).into()),
            _ => Self::of_type(&source.ty),
        }
    }

    fn of_type(ty: &Type) -> Self {
        match ty {
            Type::Bool | Type::Int(_) | Type::Decimal { .. } | Type::Numeric => Self::Number,
            Type::Float32 => Self::Single,
            Type::Float64 => Self::Double,
            Type::Date | Type::Timestamp | Type::Instant => Self::Moment,
            Type::Time => Self::Time,
            Type::Bytes => Self::Bytes,
            Type::Uuid => Self::Uuid,
            Type::Text => Self::Text,
            Type::Json | Type::Any => Self::Json,
            Type::List(item) => Self::List(Self::of_type(&item.ty).into()),
            Type::Map(entry) => Self::Object(Vec::new(), Self::of_type(&entry[1].ty).into()),
            Type::Struct(fields) => {
                let members = fields
                    .iter()
                    .map(|it| (it.name.clone(), Self::of_type(&it.schema.ty)));
                Self::Object(members.collect(), Self::Json.into())
            }
        }
    }

    /// Appends a column's value. No spelling is the start of another.
    #[inline]
    pub fn spell<'a>(&'a self, value: Value<'a>, arena: &'a Arena, out: &mut Vec<u8>) {
        match value {
            Value::Null | Value::Absent => out.push(b'0'),
            _ => Speller { arena, out }.value(self, value),
        }
    }
}

struct Speller<'a, 'o> {
    arena: &'a Arena,
    out: &'o mut Vec<u8>,
}

impl<'a> Speller<'a, '_> {
    #[inline]
    fn tagged(&mut self, tag: u8, bytes: &[u8]) {
        self.out.push(tag);
        self.out
            .extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.out.extend_from_slice(bytes);
    }

    fn value(&mut self, form: &'a Form, value: Value<'a>) {
        let value = match (form, value) {
            (Form::Exact, _) => return self.exact(value),
            (
                Form::Json | Form::List(_) | Form::Object(..),
                Value::Text(text) | Value::Verbatim(text),
            ) => json::open(text.as_bytes(), self.arena).unwrap_or(Value::Text(text)),
            (_, Value::Wire(codec, text)) if *codec == CODEC => {
                json::open(text, self.arena).unwrap_or(value)
            }
            _ => value,
        };
        if self.in_form(form, value).is_none() {
            self.json(value, 0);
        }
    }

    /// `None` if it is no value of that form, and nothing was written.
    fn in_form(&mut self, form: &'a Form, value: Value<'a>) -> Option<()> {
        match (form, value) {
            (Form::Number, Value::Bool(true) | Value::Text("true")) => self.number("1")?,
            (Form::Number, Value::Bool(false) | Value::Text("false")) => self.number("0")?,
            (Form::Number, _) => {
                let text = self.text(value)?;
                self.number(text)
                    .unwrap_or_else(|| self.tagged(b's', text.as_bytes()));
            }
            (Form::Single, Value::Float32(number)) => self.float(number.into()),
            (Form::Single, Value::Float64(wide)) => {
                // A sink may have widened it by its bits, or by its digits.
                let narrow = wide as f32;
                let prints_alike =
                    f64::from(narrow) != wide && narrow.to_string().parse() == Ok(wide);
                self.float(if prints_alike { narrow.into() } else { wide });
            }
            (Form::Single, _) => self.float(self.text(value)?.parse::<f32>().ok()?.into()),
            (Form::Double, Value::Float64(number)) => self.float(number),
            (Form::Double, _) => self.float(self.text(value)?.parse().ok()?),
            (Form::Moment | Form::Time, _) => {
                let nanos = nanos(value, matches!(form, Form::Time))?;
                self.tagged(b'm', &nanos.to_le_bytes());
            }
            (Form::Bytes | Form::Text | Form::Padded, Value::Bytes(bytes)) => {
                self.tagged(b's', bytes)
            }
            (Form::Bytes, Value::Text(text)) => self.tagged(b's', bytes_in(text, self.arena)?),
            (Form::Uuid, Value::Text(text)) => {
                let text = self.arena.alloc_slice_copy(text.as_bytes());
                text.make_ascii_lowercase();
                self.tagged(b's', text);
            }
            (Form::Text, _) => self.tagged(b's', self.text(value)?.as_bytes()),
            (Form::Padded, _) => {
                self.tagged(b's', self.text(value)?.trim_end_matches(' ').as_bytes())
            }
            (Form::List(form), Value::List(items)) => {
                self.out.push(b'[');
                items.iter().for_each(|item| self.value(form, *item));
                self.out.push(b']');
            }
            (Form::Object(named, other), Value::Map(_) | Value::Struct(_)) => {
                let members = match value {
                    Value::Map(members) => members,
                    _ => {
                        let members = named.iter().zip(value.members()?);
                        let members = members.map(|((name, _), value)| [Value::Text(name), *value]);
                        self.arena.alloc_slice_fill_iter(members)
                    }
                };
                self.object(members, |speller, name, value| {
                    let form = named.iter().find(|(known, _)| **known == *name);
                    speller.value(form.map_or(other, |(_, form)| form), value);
                });
            }
            _ => return None,
        }
        Some(())
    }

    /// Of text, or of a number. A float has the fewest digits that give it back.
    #[inline]
    fn text(&self, value: Value<'a>) -> Option<&'a str> {
        let arena = self.arena;
        Some(match value {
            Value::Text(text) | Value::Verbatim(text) => text,
            Value::Int(number) => arena.alloc_str(itoa::Buffer::new().format(number)),
            Value::Float32(number) if !number.is_finite() => {
                self.text(Value::Float64(number.into()))?
            }
            Value::Float64(f64::INFINITY) => "Infinity",
            Value::Float64(f64::NEG_INFINITY) => "-Infinity",
            Value::Float32(number) => bumpalo::format!(in arena, "{:e}", number).into_bump_str(),
            Value::Float64(number) => bumpalo::format!(in arena, "{:e}", number).into_bump_str(),
            Value::Decimal(unscaled, scale) => {
                let mut digits = ArenaVec::with_capacity_in(48, arena);
                scalar::decimal(unscaled, scale, &mut digits);
                str::from_utf8(digits.into_bump_slice()).ok()?
            }
            Value::Wire(codec, digits) if *codec == NUMBER => str::from_utf8(digits).ok()?,
            _ => return None,
        })
    }

    fn number(&mut self, text: &str) -> Option<()> {
        let (digits, exponent) = significant(text, self.arena)?;
        let is_negative = text.starts_with('-') && !digits.is_empty();
        self.tagged(if is_negative { b'-' } else { b'+' }, digits);
        self.out.extend_from_slice(&exponent.to_le_bytes());
        Some(())
    }

    /// MariaDB stores -0 as 0.
    fn float(&mut self, number: f64) {
        let number = if number.is_nan() {
            f64::NAN
        } else {
            number + 0.0
        };
        self.tagged(b'f', &number.to_le_bytes());
    }

    /// A part of a document, in which text is a string.
    fn json(&mut self, value: Value<'a>, level: usize) {
        match value {
            Value::Null | Value::Absent => self.out.push(b'n'),
            Value::Bool(truth) => self.out.push(if truth { b'T' } else { b'F' }),
            Value::Text(text) | Value::Verbatim(text) => self.tagged(b's', text.as_bytes()),
            Value::List(items) => {
                self.out.push(b'[');
                items.iter().for_each(|item| self.json(*item, level + 1));
                self.out.push(b']');
            }
            Value::Map(members) => self.object(members, |it, _, value| it.json(value, level + 1)),
            Value::Wire(codec, text) if *codec == CODEC => match json::open(text, self.arena) {
                Ok(opened) if level < MOST_LEVELS => self.json(opened, level),
                _ => {
                    let tokens = text.iter().copied().filter(|it| !it.is_ascii_whitespace());
                    self.tagged(b'j', &Vec::from_iter(tokens));
                }
            },
            _ if let Some(text) = self.text(value) => {
                let is_short =
                    significant(text, self.arena).is_some_and(|it| it.0.len() <= MOST_DIGITS);
                if !is_short || self.number(text).is_none() {
                    self.tagged(b's', text.as_bytes());
                }
            }
            _ => {
                let mut text = Vec::new();
                match json::write_any(&value, &mut text) {
                    Ok(()) => self.json(
                        Value::Wire(&CODEC, self.arena.alloc_slice_copy(&text)),
                        level,
                    ),
                    Err(_) => self.exact(value),
                }
            }
        }
    }

    /// Of members with one name, the last counts.
    fn object(
        &mut self,
        members: &[[Value<'a>; 2]],
        mut write: impl FnMut(&mut Self, &str, Value<'a>),
    ) {
        let present = members
            .iter()
            .rev()
            .filter(|[_, value]| *value != Value::Absent);
        let named = present.map(|[name, value]| (self.text(*name).unwrap_or_default(), *value));
        let mut named = ArenaVec::from_iter_in(named, self.arena);
        named.sort_by_key(|(name, _)| *name);
        named.dedup_by_key(|(name, _)| *name);
        self.out.push(b'{');
        for (name, value) in named {
            self.tagged(b's', name.as_bytes());
            write(self, name, value);
        }
        self.out.push(b'}');
    }

    fn exact(&mut self, value: Value<'a>) {
        match value {
            Value::Null | Value::Absent => self.out.push(b'n'),
            Value::Bool(truth) => self.tagged(b'i', &[truth.into()]),
            Value::Date(days) => self.tagged(b'i', &days.to_le_bytes()),
            Value::Int(it) | Value::Time(it) | Value::Timestamp(it) | Value::Instant(it) => {
                self.tagged(b'i', &it.to_le_bytes());
            }
            Value::Float32(number) => self.tagged(b'f', &number.to_le_bytes()),
            Value::Float64(number) => self.tagged(b'f', &number.to_le_bytes()),
            Value::Decimal(unscaled, scale) => {
                self.tagged(b'd', unscaled);
                self.out.extend_from_slice(&scale.to_le_bytes());
            }
            Value::Text(text) | Value::Verbatim(text) => self.tagged(b's', text.as_bytes()),
            Value::Bytes(bytes) | Value::Wire(_, bytes) => self.tagged(b'b', bytes),
            Value::Map(entries) => self.exact(Value::List(entries.as_flattened())),
            Value::List(items) | Value::Struct(items) => {
                self.out.push(b'[');
                items.iter().for_each(|item| self.exact(*item));
                self.out.push(b']');
            }
        }
    }
}

/// A number's digits without the zeros around them, and the power of ten of the last.
fn significant<'a>(text: &str, arena: &'a Arena) -> Option<(&'a [u8], i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = arena.alloc_slice_fill_copy(whole.len() + fraction.len(), 0);
    all[..whole.len()].copy_from_slice(whole.as_bytes());
    all[whole.len()..].copy_from_slice(fraction.as_bytes());
    if all.is_empty() || !all.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let is_significant = |digit: &u8| *digit != b'0';
    Some(
        match all
            .iter()
            .position(is_significant)
            .zip(all.iter().rposition(is_significant))
        {
            Some((first, last)) => (&all[first..=last], exponent + (all.len() - 1 - last) as i64),
            None => (&[], 0),
        },
    )
}

/// Since 1970, where a time without a zone is in UTC; or else since midnight.
fn nanos(value: Value<'_>, of_day: bool) -> Option<i128> {
    let text = match value {
        Value::Date(days) => return Some(i128::from(days) * i128::from(MICROS_PER_DAY) * 1000),
        Value::Time(it) | Value::Timestamp(it) | Value::Instant(it) => {
            return Some(i128::from(it) * 1000);
        }
        Value::Text(text) | Value::Verbatim(text) => text.trim_matches('"'),
        _ => return None,
    };
    if of_day {
        return text
            .parse()
            .ok()
            .map(|since: SignedDuration| since.as_nanos());
    }
    Some(Iso::parse(text)?.in_utc().as_nanos())
}

/// SQL has bytes in hexadecimal, and JSON in base64.
fn bytes_in<'a>(text: &str, arena: &'a Arena) -> Option<&'a [u8]> {
    let Some(digits) = text.strip_prefix("\\x") else {
        return json::base64(text, arena);
    };
    let byte =
        |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).map_err(drop)?, 16).map_err(drop);
    let bytes = arena.alloc_slice_try_fill_iter(digits.as_bytes().chunks(2).map(byte));
    bytes.ok().map(|bytes| &*bytes)
}

#[cfg(test)]
mod tests {
    use Value::{
        Bytes, Date, Decimal, Float32, Float64, Instant, Int, List, Null, Text, Time, Verbatim,
    };

    use super::*;

    fn alike(form: &Form, values: [Value<'_>; 2]) -> bool {
        let arena = Arena::new();
        let [left, right] = values.map(|value| {
            let mut out = Vec::new();
            form.spell(value, &arena, &mut out);
            out
        });
        left == right
    }

    #[test]
    fn a_value_equals_itself_in_another_type_and_nothing_near_it() {
        let dates = Form::List(Form::Moment.into());
        for (form, value, same, other) in [
            (
                Form::Number,
                Decimal(&[0, 150], 2),
                Text("1.5000"),
                Text("1.51"),
            ),
            (Form::Number, Int(-1200), Text("-1.2e3"), Int(1200)),
            (
                Form::Number,
                Int((1 << 53) + 1),
                Text("9007199254740993"),
                Float64(9007199254740992.0),
            ),
            (Form::Number, Value::Bool(true), Int(1), Int(2)),
            (Form::Number, Verbatim("NaN"), Float64(f64::NAN), Null),
            (
                Form::Single,
                Float32(0.1),
                Float64(0.1f32.into()),
                Float64(0.100_000_002),
            ),
            (
                Form::Double,
                Float64(f64::INFINITY),
                Text("Infinity"),
                Text("-Infinity"),
            ),
            (
                Form::Moment,
                Instant(1),
                Text("1970-01-01 01:00:00.000001+01:00"),
                Text("1970-01-01T00:00:00Z"),
            ),
            (
                Form::Moment,
                Instant(253_402_300_799_000_000),
                Text("9999-12-31T23:59:59Z"),
                Verbatim("infinity"),
            ),
            (Form::Moment, Date(-1), Text("1969-12-31"), Instant(-1)),
            (
                Form::Time,
                Time(1_500_000),
                Text("00:00:01.5"),
                Text("00:00:01"),
            ),
            (Form::Bytes, Bytes(b"\0a"), Text("AGE="), Text("\\x0041")),
            (Form::Text, Text("a"), Bytes(b"a"), Text("A")),
            (Form::Text, Text(""), Verbatim(""), Null),
            (Form::Text, Text("a"), Text("a"), Text("a ")),
            (
                Form::Json,
                Text(r#"{"b": 1, "a": [1.0], "b": 2}"#),
                Text(r#"{"a":[1],"b":2}"#),
                Text(r#"{"a":["1"],"b":2}"#),
            ),
            (Form::Json, Text("null"), Value::Wire(&CODEC, b"null"), Null),
            (
                dates,
                List(&[Date(0), Null]),
                Text(r#"["1970-01-01", null]"#),
                Text(r#"[null, "1970-01-01"]"#),
            ),
        ] {
            assert!(alike(&form, [value, same]), "{value:?} and {same:?}");
            assert!(!alike(&form, [value, other]), "{value:?} and {other:?}");
        }
    }
}
