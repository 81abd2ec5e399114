//! Dates and times as ISO 8601 text, in microseconds since 1970.

use std::ops::Range;

use rowtide_model::calendar::{MICROS_PER_DAY, days};

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
/// The years 1 to 9999.
pub const YEARS: Range<i64> = -719_162 * MICROS_PER_DAY..2_932_897 * MICROS_PER_DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// As written, whatever the offset.
    pub micros: i64,
    /// How far that is ahead of UTC, if the text says.
    pub offset: Option<i64>,
    pub has_seconds: bool,
    /// Whether digits after the microseconds were dropped.
    pub is_cut: bool,
}

impl Moment {
    pub fn utc(micros: i64) -> Self {
        Self {
            micros,
            offset: Some(0),
            has_seconds: true,
            is_cut: false,
        }
    }

    pub fn is_utc(&self) -> bool {
        self.offset == Some(0)
    }

    /// `2027-01-31`, perhaps with a time of day after a space or a `T`.
    pub fn parse(mut text: &[u8]) -> Option<Self> {
        let year = digits(&mut text, b"", 4)?;
        let (month, day) = (digits(&mut text, b"-", 2)?, digits(&mut text, b"-", 2)?);
        let mut moment = match text {
            [] => Self::default(),
            [b' ' | b'T', time @ ..] => Self::parse_time(time)?,
            _ => return None,
        };
        moment.micros += i64::from(days(year, month, day)?) * MICROS_PER_DAY;
        Some(moment)
    }

    /// `13:05`, `13:05:00` or `13:05:00.25`, perhaps with an offset.
    pub fn parse_time(mut text: &[u8]) -> Option<Self> {
        let text = &mut text;
        let mut below = |prefix: &[u8], end| digits(text, prefix, 2).filter(|it| *it < end);
        let mut moment = Self {
            micros: i64::from(below(b"", 24)? * 60 + below(b":", 60)?) * MINUTE,
            ..Self::default()
        };
        if text.starts_with(b":") {
            moment.micros += i64::from(digits(text, b":", 2).filter(|it| *it < 60)?) * SECOND;
            moment.has_seconds = true;
        }
        if let (true, [b'.', rest @ ..]) = (moment.has_seconds, *text) {
            let (fraction, mut unit);
            (fraction, *text) =
                rest.split_at(rest.iter().take_while(|it| it.is_ascii_digit()).count());
            unit = SECOND;
            for digit in fraction.iter().map(|digit| i64::from(digit - b'0')) {
                unit /= 10;
                moment.micros += digit * unit;
                moment.is_cut |= unit == 0 && digit > 0;
            }
        }
        moment.offset = match text.trim_ascii_start() {
            [] => None,
            b"Z" => Some(0),
            [sign @ (b'+' | b'-'), rest @ ..] => {
                *text = rest;
                let hours = digits(text, b"", 2).filter(|it| *it < 24)?;
                let minutes = match text.len() {
                    0 => 0,
                    2 => digits(text, b"", 2)?,
                    3 => digits(text, b":", 2)?,
                    _ => return None,
                };
                let size = i64::from(hours * 60 + minutes) * MINUTE;
                Some(if *sign == b'-' { -size } else { size })
            }
            _ => return None,
        };
        Some(moment)
    }
}

fn digits(text: &mut &[u8], prefix: &[u8], count: usize) -> Option<u32> {
    let (head, rest) = text.strip_prefix(prefix)?.split_at_checked(count)?;
    *text = rest;
    (head.iter()).try_fold(0, |sum, digit| {
        Some(sum * 10 + char::from(*digit).to_digit(10)?)
    })
}

/// With a space between date and time, and no fraction if that is zero.
pub fn format(micros: i64) -> String {
    let since_1970 = jiff::SignedDuration::from_micros(micros.clamp(YEARS.start, YEARS.end - 1));
    let time = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0).saturating_add(since_1970);
    time.to_string().replace('T', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_writes_from_the_first_year_to_the_last() {
        for micros in [YEARS.start, -1, 0, 1_800_000_000_250_000, YEARS.end - 1] {
            assert_eq!(
                Moment::parse(format(micros).as_bytes()).unwrap().micros,
                micros
            );
        }
        assert_eq!(format(YEARS.end - 1), "9999-12-31 23:59:59.999999");
        assert_eq!(format(YEARS.start), "0001-01-01 00:00:00");
    }

    #[test]
    fn notes_offsets_and_digits_that_it_drops() {
        let parse = |text: &str| Moment::parse(format!("1970-01-01T{text}").as_bytes()).unwrap();
        assert_eq!(parse("00:01Z").offset, Some(0));
        assert_eq!(parse("00:01:00-05:30").offset, Some(-330 * MINUTE));
        assert_eq!(parse("00:01:00.5 +0200").offset, Some(2 * HOUR));
        assert!(!parse("00:00:00.000001000").is_cut && parse("00:00:00.000001001").is_cut);
    }

    #[test]
    fn guesses_nothing() {
        for text in [
            "",
            "01/02/2027",
            "20270102",
            "2027-02-30",
            "2027-01-02 24:00:00",
            "2027-01-02 10:00:60",
            "2027-01-02 10:00.5",
            "2027-01-02 10:00:00 PM",
            "2027-01-02 10:00:00+2",
        ] {
            assert_eq!(Moment::parse(text.as_bytes()), None, "{text}");
        }
    }
}
