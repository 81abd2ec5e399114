//! Debezium's logical types, which a schema tells only by name, as the model's own.
//!
//! A conversion is exact. What the new type cannot hold becomes `Value::Verbatim`.

use bumpalo::collections::String as ArenaString;
use jiff::civil;
use rowtide_model::calendar::Iso;
use rowtide_model::{Arena, Field, Schema, Type, Value};
use rowtide_schemas::calendar::{self, Unit};
use rowtide_schemas::{connect, decimal};

use super::plan::{Outline, Writer};

/// What Postgres's Java driver has for infinite timestamps, whatever the unit. Newer releases of
/// Debezium have the ends of the integer's range for microseconds.
const LAST_MOMENT: i64 = 9_223_372_036_825_200_000;
const FIRST_MOMENT: i64 = -9_223_372_036_832_400_000;
/// Debezium's infinite dates. In older releases the last one has the wrong sign.
const LAST_DAY: i64 = 2_146_033_979;
const OLD_LAST_DAY: i64 = -2_147_472_692;
const FIRST_DAY: i64 = -2_147_472_691;
/// The year of those dates. No real one is as far away.
const ENDLESS_YEAR: i64 = 5_877_611;
const INFINITY: Value<'_> = Value::Verbatim("infinity");
const MINUS_INFINITY: Value<'_> = Value::Verbatim("-infinity");

/// Of 400 years, after which the calendar repeats.
const SECONDS_PER_CYCLE: i64 = 146_097 * 86_400;
/// Marks well-known binary that has a reference system after its type.
const HAS_SRID: u32 = 0x2000_0000;
/// The longest `bit` column of any database.
const MAX_BITS: usize = 83_886_080;

pub(super) enum Conversion {
    Date,
    Time(Unit),
    Timestamp(Unit),
    /// Connect's timestamp, which Debezium uses for those with no zone.
    WallClock,
    /// Connect's date, in which two far days stand for infinity.
    Day,
    /// ISO 8601 text, for a date, a time, a timestamp or an instant.
    Iso(Type),
    Duration(Unit),
    /// The places of a struct's scale and unscaled number.
    Decimal([usize; 2]),
    /// With the column's length, if that is fixed.
    Bits(usize),
    /// The places of `x` and `y`.
    Point([usize; 2]),
    /// The places of `wkb` and `srid`.
    Geometry([usize; 2]),
    List(Box<Conversion>),
}

/// The column for a field, and what must be done to its values.
pub(super) fn column(field: &Field, outline: &Outline<'_>) -> (Field, Option<Conversion>) {
    // Our own events have Debezium's types where a converter wrote them.
    let named = match &field.schema.ty {
        Type::List(item) => &item.name,
        _ => &field.schema.name,
    };
    let is_debeziums = named
        .as_ref()
        .is_some_and(|it| it.starts_with("io.debezium.") || **it == *connect::DATE);
    if outline.writer == Writer::Rowtide && !is_debeziums {
        return (field.clone(), None);
    }
    let (schema, conversion) = convert(&field.schema, outline);
    (
        Field {
            schema,
            ..field.clone()
        },
        conversion,
    )
}

fn convert(schema: &Schema, outline: &Outline<'_>) -> (Schema, Option<Conversion>) {
    use Conversion as C;
    use Unit::{Micros, Millis, Nanos};
    let is_postgres = outline.system == "postgresql";
    let name = schema.name.as_deref().unwrap_or_default();
    let places =
        |[first, second]: [&str; 2]| Some([schema.position(first)?, schema.position(second)?]);
    let iso = |ty: Type| (ty.clone(), Some(C::Iso(ty)), None);
    let (ty, conversion, obvious) = match (
        name.strip_prefix("io.debezium.").unwrap_or_default(),
        &schema.ty,
    ) {
        ("time.Date", Type::Int(_)) => (Type::Date, Some(C::Date), None),
        ("time.Time", Type::Int(_)) => (Type::Time, Some(C::Time(Millis)), None),
        ("time.MicroTime", Type::Int(_)) => (Type::Time, Some(C::Time(Micros)), None),
        ("time.NanoTime", Type::Int(_)) => (Type::Time, Some(C::Time(Nanos)), None),
        ("time.Timestamp", Type::Int(_)) => (Type::Timestamp, Some(C::Timestamp(Millis)), None),
        ("time.MicroTimestamp", Type::Int(_)) => {
            (Type::Timestamp, Some(C::Timestamp(Micros)), None)
        }
        ("time.NanoTimestamp", Type::Int(_)) => (Type::Timestamp, Some(C::Timestamp(Nanos)), None),
        ("time.IsoDate", Type::Text) => iso(Type::Date),
        ("time.IsoTime", Type::Text) => iso(Type::Time),
        ("time.IsoTimestamp", Type::Text) => iso(Type::Timestamp),
        ("time.ZonedTimestamp", Type::Text) => iso(Type::Instant),
        ("time.ZonedTime", Type::Text) => (Type::Text, None, Some("time with time zone")),
        ("time.Interval", Type::Text) => (Type::Text, None, Some("interval")),
        ("time.MicroDuration", Type::Int(_)) => {
            (Type::Text, Some(C::Duration(Micros)), Some("interval"))
        }
        ("time.NanoDuration", Type::Int(_)) => (Type::Text, Some(C::Duration(Nanos)), None),
        ("data.Json", Type::Text) => (Type::Json, None, None),
        ("data.Uuid", Type::Text) => (Type::Uuid, None, None),
        ("data.Xml", Type::Text) => (Type::Text, None, Some("xml")),
        ("data.Ltree", Type::Text) => (Type::Text, None, Some("ltree")),
        ("data.Bits", Type::Bytes) => (Type::Text, Some(C::Bits(fixed_bits(schema))), None),
        ("data.VariableScaleDecimal", _) if let Some(places) = places(["scale", "value"]) => {
            (Type::Numeric, Some(C::Decimal(places)), None)
        }
        ("data.geometry.Point", _) if is_postgres && let Some(places) = places(["x", "y"]) => {
            (Type::Text, Some(C::Point(places)), Some("point"))
        }
        (name, _)
            if name.starts_with("data.geometry.")
                && let Some(places) = places(["wkb", "srid"]) =>
        {
            let native = if name.ends_with("Geography") {
                "geography"
            } else {
                "geometry"
            };
            (Type::Text, Some(C::Geometry(places)), Some(native))
        }
        (_, Type::Instant) if name == connect::TIMESTAMP && outline.writer == Writer::Debezium => {
            (Type::Timestamp, Some(C::WallClock), None)
        }
        (_, Type::Date) if name == connect::DATE => (Type::Date, Some(C::Day), None),
        (_, Type::List(item)) => {
            let (item, conversion) = convert(item, outline);
            (
                Type::List(item.into()),
                conversion.map(|each| C::List(each.into())),
                None,
            )
        }
        (_, ty) => (ty.clone(), None, None),
    };
    let of_items = match &ty {
        Type::List(item) => item
            .native
            .as_ref()
            .map(|native| format!("{native}[]").into()),
        _ => None,
    };
    let told = schema
        .native
        .clone()
        .filter(|native| reads(native, &ty, conversion.as_ref()));
    let obvious = obvious.filter(|_| is_postgres).map(Into::into);
    let schema = Schema {
        native: told.or(obvious).or(of_items),
        notes: None,
        name: schema.name.clone().filter(|_| ty == schema.ty),
        optional: schema.optional,
        ty,
    };
    (schema, conversion)
}

/// Whether a column of the source's own type would read Debezium's form of its values as meant.
fn reads(native: &str, ty: &Type, conversion: Option<&Conversion>) -> bool {
    match ty {
        _ if matches!(conversion, Some(Conversion::Geometry(_))) => native.starts_with("geo"),
        Type::Bool => native.starts_with("bool"),
        Type::Json => native.starts_with("json"),
        Type::Text => native != "bytea" && !native.contains("blob") && !native.contains("binary"),
        Type::Map(_) | Type::Struct(_) => false,
        _ => true,
    }
}

fn fixed_bits(schema: &Schema) -> usize {
    let length =
        (schema.native.as_deref()).and_then(|it| it.strip_prefix("bit(")?.strip_suffix(')'));
    length
        .and_then(|length| length.parse().ok())
        .filter(|bits| *bits <= MAX_BITS)
        .unwrap_or(0)
}

impl Conversion {
    /// `None` if the value is not what the logical type says.
    pub fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Option<Value<'a>> {
        let pair = |[first, second]: [usize; 2]| value.members().map(|it| (it[first], it[second]));
        Some(match (self, value) {
            (_, Value::Null | Value::Absent) => value,
            (Self::Date, Value::Int(LAST_DAY | OLD_LAST_DAY))
            | (Self::Timestamp(_), Value::Int(LAST_MOMENT | i64::MAX))
            | (Self::Iso(_), Value::Text("infinity")) => INFINITY,
            (Self::Date, Value::Int(FIRST_DAY))
            | (Self::Timestamp(_), Value::Int(FIRST_MOMENT | i64::MIN))
            | (Self::Iso(_), Value::Text("-infinity")) => MINUS_INFINITY,
            (Self::Date, Value::Int(days)) => calendar::date(days.try_into().ok()?, arena),
            (&Self::Time(unit), Value::Int(count)) => calendar::time(count, unit, arena),
            (&Self::Timestamp(unit), Value::Int(count)) => {
                calendar::moment(count, unit, false, arena)
            }
            (Self::Day, Value::Verbatim(_)) => {
                let is = |days: i64| value == calendar::date(days as i32, arena);
                match (is(LAST_DAY), is(FIRST_DAY)) {
                    (true, _) => INFINITY,
                    (_, true) => MINUS_INFINITY,
                    _ => value,
                }
            }
            (Self::Day, _) => value,
            (Self::WallClock, Value::Instant(micros)) => Value::Timestamp(micros),
            (Self::WallClock, Value::Verbatim(text)) => {
                let is = |count| value == calendar::moment(count, Unit::Millis, true, arena);
                match (is(LAST_MOMENT), is(FIRST_MOMENT)) {
                    (true, _) => INFINITY,
                    (_, true) => MINUS_INFINITY,
                    _ => Value::Verbatim(arena.alloc_str(&text.replace("+00", ""))),
                }
            }
            (Self::Iso(ty), Value::Text(text)) => iso(text, ty, arena)?,
            (&Self::Duration(unit), Value::Int(count)) => {
                Value::Text(calendar::duration(count, unit, arena))
            }
            (&Self::Decimal(places), _)
                if let (Value::Int(scale), Value::Bytes(unscaled)) = pair(places)? =>
            {
                Value::Text(decimal::digits(unscaled, scale, arena)?)
            }
            (&Self::Bits(length), Value::Bytes(bytes)) => Value::Text(bits(bytes, length, arena)),
            (&Self::Point(places), _)
                if let (Value::Float64(x), Value::Float64(y)) = pair(places)? =>
            {
                Value::Text(bumpalo::format!(in arena, "({:?},{:?})", x, y).into_bump_str())
            }
            (&Self::Geometry(places), _) if let (Value::Bytes(wkb), srid) = pair(places)? => {
                Value::Text(arena.alloc_str(&hex::encode_upper(with_srid(wkb, srid)?)))
            }
            (Self::List(each), Value::List(items)) => {
                let items = items.iter().map(|item| each.apply(*item, arena).ok_or(()));
                Value::List(arena.alloc_slice_try_fill_iter(items).ok()?)
            }
            _ => return None,
        })
    }
}

/// Java writes years of any length, with a sign, and a `Z` even after what has no zone.
fn iso<'a>(text: &'a str, ty: &Type, arena: &'a Arena) -> Option<Value<'a>> {
    if *ty == Type::Time {
        let time: civil::Time = text.trim_end_matches('Z').parse().ok()?;
        let nanos = time.duration_since(civil::Time::midnight()).as_nanos();
        return Some(calendar::time(nanos as i64, Unit::Nanos, arena));
    }
    let (year, rest) = text.split_at(1 + text.get(1..)?.find('-')?);
    let year = i64::from(year.parse::<i32>().ok()?);
    let (cycles, near) = match year {
        1000..9000 => (0, text),
        ENDLESS_YEAR.. => return Some(INFINITY),
        _ if year <= -ENDLESS_YEAR => return Some(MINUS_INFINITY),
        _ => {
            let near = bumpalo::format!(in arena, "{}{}", 2000 + year.rem_euclid(400), rest);
            (year.div_euclid(400) - 5, near.into_bump_str())
        }
    };
    let since = match ty {
        Type::Instant => Iso::parse(near)?.instant()?,
        _ => Iso::parse(near.trim_end_matches('Z'))?.local()?,
    };
    let nanos = since.as_nanos() + i128::from(cycles * SECONDS_PER_CYCLE) * 1_000_000_000;
    Some(match ty {
        Type::Date => calendar::date((nanos / 86_400_000_000_000).try_into().ok()?, arena),
        _ => match (i64::try_from(nanos / 1000), nanos % 1000) {
            (Ok(micros), 0) => calendar::moment(micros, Unit::Micros, *ty == Type::Instant, arena),
            _ => calendar::odd_moment(nanos, *ty == Type::Instant, arena),
        },
    })
}

/// The bytes are a little-endian number, which has lost the zeros in front.
fn bits<'a>(bytes: &[u8], length: usize, arena: &'a Arena) -> &'a str {
    let is_set = |place: &usize| {
        bytes
            .get(place / 8)
            .is_some_and(|byte| byte >> (place % 8) & 1 == 1)
    };
    let used = (0..bytes.len() * 8)
        .rfind(is_set)
        .map_or(bytes.len().min(1), |place| place + 1);
    let digits = (0..used.max(length))
        .rev()
        .map(|place| if is_set(&place) { '1' } else { '0' });
    ArenaString::from_iter_in(digits, arena).into_bump_str()
}

/// PostGIS's extension of well-known binary, which loses neither part.
fn with_srid(wkb: &[u8], srid: Value<'_>) -> Option<Vec<u8>> {
    let (&[order, ref kind @ ..], rest) = wkb.split_first_chunk::<5>()?;
    let ordered = |number: u32| {
        if order == 0 {
            number.to_be_bytes()
        } else {
            number.to_le_bytes()
        }
    };
    let kind = if order == 0 {
        u32::from_be_bytes(*kind)
    } else {
        u32::from_le_bytes(*kind)
    };
    Some(match srid {
        Value::Int(srid @ 1..) if kind & HAS_SRID == 0 => [
            &[order][..],
            &ordered(kind | HAS_SRID),
            &ordered(srid.try_into().ok()?),
            rest,
        ]
        .concat(),
        _ => wkb.to_vec(),
    })
}
