//! Counts of days and of fractions of a second, as values. What the model's type cannot hold
//! exactly, a year BC or a nanosecond, becomes `Value::Verbatim` in Postgres's spelling.

use jiff::civil;
use rowtide_model::calendar::{EPOCH, MICROS_PER_DAY};
use rowtide_model::{Arena, Value};

use crate::json::scalar::{self, DAYS};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;
/// The calendar repeats every 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    #[inline]
    fn exact_micros(self, count: i64) -> Option<i64> {
        match self {
            Self::Millis => count.checked_mul(1000),
            Self::Micros => Some(count),
            Self::Nanos => (count % 1000 == 0).then_some(count / 1000),
        }
    }

    fn nanos(self, count: i64) -> i128 {
        let each = match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        };
        i128::from(count) * each
    }
}

/// `days` since 1970.
#[inline]
pub fn date(days: i32, arena: &Arena) -> Value<'_> {
    match DAYS.contains(&days.into()) {
        true => Value::Date(days),
        false => far_day(days.into(), "", arena),
    }
}

/// `count` since midnight.
#[inline]
pub fn time(count: i64, unit: Unit, arena: &Arena) -> Value<'_> {
    match unit.exact_micros(count) {
        Some(micros @ 0..MICROS_PER_DAY) => Value::Time(micros),
        _ => Value::Verbatim(duration(count, unit, arena)),
    }
}

/// Hours, minutes and seconds, with as many hours as it takes.
pub fn duration(count: i64, unit: Unit, arena: &Arena) -> &str {
    clock(unit.nanos(count), arena)
}

/// `count` since 1970: an instant if `zoned`, else a reading of a wall clock.
#[inline]
pub fn moment(count: i64, unit: Unit, zoned: bool, arena: &Arena) -> Value<'_> {
    const FIRST: i64 = *DAYS.start() * MICROS_PER_DAY;
    const END: i64 = (*DAYS.end() + 1) * MICROS_PER_DAY;
    match unit.exact_micros(count) {
        Some(micros @ FIRST..END) if zoned => Value::Instant(micros),
        Some(micros @ FIRST..END) => Value::Timestamp(micros),
        _ => odd_moment(unit.nanos(count), zoned, arena),
    }
}

/// The text of a moment that the model cannot hold, `nanos` after 1970.
#[cold]
pub fn odd_moment(nanos: i128, zoned: bool, arena: &Arena) -> Value<'_> {
    let time = clock(nanos.rem_euclid(NANOS_PER_DAY), arena);
    let rest = format!(" {time}{}", if zoned { "+00" } else { "" });
    far_day(nanos.div_euclid(NANOS_PER_DAY) as i64, &rest, arena)
}

#[cold]
fn far_day<'a>(days: i64, rest: &str, arena: &'a Arena) -> Value<'a> {
    let mut near = Vec::new();
    scalar::date(days.rem_euclid(DAYS_PER_CYCLE), &mut near).expect("it is before 2370");
    let near = String::from_utf8_lossy(&near);
    let (year, month_and_day) = near.split_at(4);
    let year: i64 = year.parse().expect("four digits were written");
    let (year, era) = match year + 400 * days.div_euclid(DAYS_PER_CYCLE) {
        year @ 1.. => (year, ""),
        year => (1 - year, " BC"),
    };
    Value::Verbatim(arena.alloc_str(&format!("{year:04}{month_and_day}{rest}{era}")))
}

fn clock(nanos: i128, arena: &Arena) -> &str {
    let sign = if nanos < 0 { "-" } else { "" };
    let (seconds, fraction) = (
        nanos.abs() / NANOS_PER_SECOND,
        nanos.abs() % NANOS_PER_SECOND,
    );
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    let text = bumpalo::format!(
        in arena, "{}{:02}:{:02}:{:02}.{:09}", sign, hours, minutes, seconds, fraction
    );
    let text = text.into_bump_str().trim_end_matches('0');
    text.trim_end_matches('.')
}

/// The way back from such text: nanoseconds since 1970, or for a time since midnight.
pub fn nanos(text: &str) -> Option<i128> {
    let before_christ = text.strip_suffix(" BC");
    let text = before_christ.unwrap_or(text).trim_end_matches("+00");
    let (day, time) = match text.split_once(' ') {
        Some(both) => both,
        None if text.contains(':') => return clock_nanos(text),
        None => (text, "00:00:00"),
    };
    let [year, month, day] = numbers(day, '-').filter(|[year, ..]| *year > 0)?;
    let year = before_christ.map_or(year, |_| 1 - year);
    let near = 2000 + year.rem_euclid(400) as i16;
    let near = civil::Date::new(near, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let shift = i128::from((year.div_euclid(400) - 5) * DAYS_PER_CYCLE) * NANOS_PER_DAY;
    Some(near.duration_since(EPOCH.date()).as_nanos() + shift + clock_nanos(time)?)
}

fn clock_nanos(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix('-');
    let (sign, text) = unsigned.map_or((1, text), |text| (-1, text));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let [hours, minutes, seconds] = numbers(whole, ':')?;
    let unit = 10i128.pow(9u32.checked_sub(fraction.len().try_into().ok()?)?);
    let fraction = i128::from(fraction.parse::<u32>().ok()?) * unit;
    Some(sign * (i128::from(hours * 3600 + minutes * 60 + seconds) * NANOS_PER_SECOND + fraction))
}

fn numbers(text: &str, between: char) -> Option<[i64; 3]> {
    let mut parts = text.splitn(3, between);
    let mut next = || parts.next()?.parse::<u32>().ok().map(i64::from);
    Some([next()?, next()?, next()?])
}

#[cfg(test)]
mod tests {
    use super::Unit::{Micros, Millis, Nanos};
    use super::*;

    #[test]
    fn av3_what_a_type_cannot_hold_is_spelt_out() {
        let arena = &Arena::new();
        for (value, text) in [
            (date(-719_163, arena), "0001-12-31 BC"),
            (date(2_932_897, arena), "10000-01-01"),
            (date(i32::MAX, arena), "5881580-07-11"),
            (time(86_400_000, Millis, arena), "24:00:00"),
            (time(-1, Micros, arena), "-00:00:00.000001"),
            (time(1_500, Nanos, arena), "00:00:00.0000015"),
            (
                moment(-1, Nanos, true, arena),
                "1969-12-31 23:59:59.999999999+00",
            ),
            (
                moment(i64::MAX, Millis, false, arena),
                "292278994-08-17 07:12:55.807",
            ),
        ] {
            assert_eq!(value, Value::Verbatim(text));
        }
        for count in [i64::MIN, -62_135_596_800_001, i64::MAX] {
            let Value::Verbatim(text) = moment(count, Millis, count < 0, arena) else {
                panic!("{count} is within the years 1 to 9999");
            };
            assert_eq!(nanos(text), Some(Millis.nanos(count)), "{text}");
        }
        assert_eq!(nanos("-838:59:59.5"), Some(-3_020_399_500_000_000));
        for invalid in ["0000-00-00", "2023-02-29", "NaN", "1:2", ""] {
            assert_eq!(nanos(invalid), None);
        }
        assert_eq!(moment(-1000, Nanos, false, arena), Value::Timestamp(-1));
        assert_eq!(moment(-1, Millis, true, arena), Value::Instant(-1000));
    }
}
