//! Writes text into a row's arena, and reads the text that Postgres prints for its odd types.

use std::cell::RefCell;
use std::io::Write;

use rowtide_model::calendar::MICROS_PER_DAY;
use rowtide_model::{Arena, Value};
use rowtide_schemas::json::scalar;
use rowtide_schemas::{calendar, java};

thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

/// What `write` appends to a buffer that is used again.
pub fn bytes(arena: &Arena, write: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.clear();
        write(scratch);
        &*arena.alloc_slice_copy(scratch)
    })
}

/// As [`bytes`], for text. `None` if `write` gives up.
pub fn written(arena: &Arena, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<Value<'_>> {
    let mut outcome = None;
    let text = bytes(arena, |out| outcome = write(out));
    outcome.and(str::from_utf8(text).ok()).map(Value::Text)
}

pub fn hex<'a>(bytes: &[u8], arena: &'a Arena) -> &'a str {
    let digits = arena.alloc_slice_fill_copy(2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, digits).expect("there is room for each digit");
    str::from_utf8(digits).expect("digits are text")
}

/// Ends a time that [`scalar::time`] has written with so many digits after the second, and a `Z`.
/// 0 means as many as it takes.
pub fn end_in_utc(micros: i64, digits: usize, out: &mut Vec<u8>) {
    let has_fraction = micros % 1_000_000 != 0;
    if digits > 0 {
        out.extend_from_slice(if has_fraction { b"" } else { b".000000" });
        out.truncate(out.len() - (6 - digits.min(6)));
    } else if has_fraction {
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    out.push(b'Z');
}

/// A `timetz`, moved to UTC.
pub fn zoned_time<'a>(text: &str, arena: &'a Arena) -> Option<Value<'a>> {
    let (clock, zone) = text.split_at(text.find(['+', '-'])?);
    let mut offset = 0;
    for (part, seconds) in zone[1..].split(':').zip([3600, 60, 1]) {
        offset += i64::from(part.parse::<u8>().ok()?) * seconds * 1_000_000;
    }
    let offset = if zone.starts_with('-') {
        -offset
    } else {
        offset
    };
    let micros = i64::try_from(calendar::nanos(clock)? / 1000).ok()?;
    if (micros, offset) == (MICROS_PER_DAY, 0) {
        return Some(Value::Text("24:00:00Z"));
    }
    let micros = (micros - offset).rem_euclid(MICROS_PER_DAY);
    written(arena, |out| {
        scalar::time(micros, out).ok()?;
        end_in_utc(micros, 0, out);
        Some(())
    })
}

/// The numbers of an interval in ISO 8601: years, months, days, hours, minutes and seconds.
pub struct Interval<'a>([&'a str; 6]);

impl<'a> Interval<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix('P')?;
        let (days, time) = text.split_once('T').unwrap_or((text, ""));
        let mut parts = ["0"; 6];
        for (mut rest, letters, first) in [(days, "YMD", 0), (time, "HMS", 3)] {
            for (place, letter) in letters.chars().enumerate() {
                if let Some(split) = rest.split_once(letter) {
                    (parts[first + place], rest) = split;
                }
            }
        }
        Some(Self(parts))
    }

    /// A year has 365.25 days, and a month is a twelfth of that.
    pub fn micros(&self) -> Option<i64> {
        const SECONDS: [i128; 5] = [31_557_600, 2_629_800, 86_400, 3600, 60];
        let mut micros = (self.0[5].parse::<f64>().ok()? * 1e6).round() as i128;
        for (part, seconds) in self.0.iter().zip(SECONDS) {
            micros += i128::from(part.parse::<i64>().ok()?) * seconds * 1_000_000;
        }
        micros.try_into().ok()
    }

    pub fn write(&self, out: &mut Vec<u8>) -> Option<()> {
        let [years, months, days, hours, minutes, seconds] = self.0;
        write!(
            out,
            "P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"
        )
        .ok()
    }
}

/// The entries of an `hstore`, in the order of Java's hash table.
pub fn hstore<'a>(mut text: &'a str, arena: &'a Arena) -> Option<&'a [[Value<'a>; 2]]> {
    let entries = arena.alloc_slice_fill_copy(text.matches("=>").count(), [Value::Null; 2]);
    let mut count = 0;
    while !text.is_empty() {
        let (key, rest) = quoted(text, arena)?;
        let rest = rest.strip_prefix("=>")?;
        let (value, rest) = match rest.strip_prefix("NULL") {
            Some(rest) => (Value::Null, rest),
            None => quoted(rest, arena)?,
        };
        (entries[count], count) = ([key, value], count + 1);
        text = rest.trim_start_matches([',', ' ']);
    }
    java::hash_order(&mut entries[..count]);
    Some(&entries[..count])
}

/// The text in double quotes that `text` starts with, and what follows it.
fn quoted<'a>(text: &'a str, arena: &'a Arena) -> Option<(Value<'a>, &'a str)> {
    let mut rest = text.strip_prefix('"')?.chars();
    let inner = written(arena, |out| {
        loop {
            let letter = match rest.next()? {
                '"' => return Some(()),
                '\\' => rest.next()?,
                letter => letter,
            };
            out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        }
    })?;
    Some((inner, rest.as_str()))
}

/// Bits from the last to the first, without the zeros that lead the text.
pub fn bits<'a>(text: &str, arena: &'a Arena) -> &'a [u8] {
    let groups = text.trim_start_matches('0').as_bytes().rchunks(8);
    let byte = |group: &[u8]| group.iter().fold(0, |byte, digit| byte << 1 | digit & 1);
    arena.alloc_slice_fill_iter(groups.map(byte))
}
