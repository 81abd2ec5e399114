//! Dates and times from their parts. The server stores days that no calendar has, and times that are
//! no time of day: those become `Value::Verbatim`, in the text that `SELECT` shows.

use std::fmt;

use rowtide_model::calendar::{MICROS_PER_DAY, days};
use rowtide_model::{Arena, Value};

use crate::fault::{Decoded, Fault};
use crate::reader::Reader;

#[derive(Clone, Copy, Default)]
pub(crate) struct Day {
    pub year: u32,
    pub month: u32,
    pub day: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    pub is_negative: bool,
    pub hours: u32,
    pub minutes: u32,
    pub seconds: u32,
    pub micros: u32,
}

impl Day {
    #[inline]
    fn since_1970(self) -> Option<i32> {
        (self.year <= 9999).then(|| days(self.year, self.month, self.day))?
    }
}

impl Clock {
    /// Hours, minutes and seconds in six bits each, above 24 bits of microseconds.
    #[inline]
    pub fn unpack(packed: i64) -> Self {
        let size = packed.unsigned_abs();
        Self {
            is_negative: packed < 0,
            hours: (size >> 36) as u32,
            minutes: (size >> 30 & 63) as u32,
            seconds: (size >> 24 & 63) as u32,
            micros: (size & 0xff_ffff) as u32,
        }
    }

    /// `None` unless it is a time of day.
    #[inline]
    fn since_midnight(self) -> Decoded<Option<i64>> {
        if self.minutes > 59 || self.seconds > 59 || self.micros > 999_999 {
            return Err(Fault::Malformed);
        }
        let seconds = i64::from(self.hours) * 3600 + i64::from(self.minutes * 60 + self.seconds);
        let is_in_day = !self.is_negative && self.hours < 24;
        Ok(is_in_day.then(|| seconds * 1_000_000 + i64::from(self.micros)))
    }

    /// With so many digits after the second, six at most.
    pub fn show(self, digits: u8) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let sign = if self.is_negative { "-" } else { "" };
            let (hours, minutes, seconds) = (self.hours, self.minutes, self.seconds);
            write!(f, "{sign}{hours:02}:{minutes:02}:{seconds:02}")?;
            match digits {
                0 => Ok(()),
                _ => write!(f, ".{:01$}", self.micros / unit(digits), digits.into()),
            }
        })
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.year, self.month, self.day)
    }
}

/// The microseconds in the last of so many digits after the second.
#[inline]
pub(crate) fn unit(digits: u8) -> u32 {
    [1_000_000, 100_000, 10_000, 1000, 100, 10, 1][usize::from(digits.min(6))]
}

/// As [`Clock::unpack`], with five bits of hours, under five of days and the count of months, 13 a year.
#[inline]
pub(crate) fn unpack_moment(packed: u64) -> (Day, Clock) {
    let months = (packed >> 46) as u32;
    let day = Day {
        year: months / 13,
        month: months % 13,
        day: (packed >> 41 & 31) as u32,
    };
    (day, Clock::unpack((packed & ((1 << 41) - 1)) as i64))
}

impl Reader {
    #[inline]
    pub fn date<'a>(&self, day: Day, arena: &'a Arena) -> Value<'a> {
        match day.since_1970() {
            Some(days) => Value::Date(days),
            None => self.no_day(day, None, arena),
        }
    }

    #[inline]
    pub fn time<'a>(&self, clock: Clock, digits: u8, arena: &'a Arena) -> Decoded<Value<'a>> {
        Ok(match clock.since_midnight()? {
            Some(micros) => Value::Time(micros),
            None => verbatim(format_args!("{}", clock.show(digits)), arena),
        })
    }

    /// A DATETIME or a TIMESTAMP, as `wrap` says.
    #[inline]
    pub fn moment<'a>(
        &self,
        (day, clock): (Day, Clock),
        digits: u8,
        wrap: fn(i64) -> Value<'a>,
        arena: &'a Arena,
    ) -> Decoded<Value<'a>> {
        let micros = clock.since_midnight()?.ok_or(Fault::Malformed)?;
        Ok(match day.since_1970() {
            Some(days) => wrap(i64::from(days) * MICROS_PER_DAY + micros),
            None => self.no_day(day, Some((clock, digits)), arena),
        })
    }

    #[cold]
    fn no_day<'a>(&self, day: Day, time: Option<(Clock, u8)>, arena: &'a Arena) -> Value<'a> {
        match time {
            _ if self.mapping.zero_date_as_null => Value::Null,
            None => verbatim(format_args!("{day}"), arena),
            Some((clock, digits)) => verbatim(format_args!("{day} {}", clock.show(digits)), arena),
        }
    }
}

fn verbatim<'a>(text: fmt::Arguments<'_>, arena: &'a Arena) -> Value<'a> {
    Value::Verbatim(bumpalo::format!(in arena, "{}", text).into_bump_str())
}
