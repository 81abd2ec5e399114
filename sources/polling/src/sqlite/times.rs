//! The forms in which SQLite's applications write a time.
//!
//! For a cursor the unit of a number is told by its size, which is certain for any time near the
//! present. That only decides how long a poll waits. The values that are sent never rest on it.

use crate::database::Cell;
use crate::time::{self, Moment, SECOND, YEARS};

/// The Julian day at which 1970 began.
const JULIAN_1970: f64 = 2_440_587.5;
const MILLIS_PER_DAY: f64 = 86_400_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    JulianDay,
    /// Since 1970, with so many to a second.
    Unix(i64),
}

impl Unit {
    /// Each with the lowest number that is taken to be in it, after seconds, which take the rest.
    const FINER: [(i64, i64); 3] = [
        (1_000_000_000, 10i64.pow(17)),
        (SECOND, 10i64.pow(14)),
        (1000, 10i64.pow(11)),
    ];

    fn of(cell: &Cell) -> Option<Self> {
        let number = match cell {
            Cell::Real(bits) if (1e6..6e6).contains(&f64::from_bits(*bits)) => {
                return Some(Self::JulianDay);
            }
            Cell::Real(bits) => f64::from_bits(*bits) as i64,
            Cell::Number(digits) => digits.parse().ok()?,
            Cell::Text(_) | Cell::Bytes(_) => return None,
        };
        let finer = Self::FINER.iter().find(|(_, lowest)| number >= *lowest);
        Some(Self::Unix(finer.map_or(1, |(unit, _)| *unit)))
    }

    pub fn micros_of_integer(self, number: i64) -> Option<i64> {
        let Self::Unix(unit) = self else {
            return self.micros_of_real(number as f64);
        };
        let micros = i128::from(number) * i128::from(SECOND) / i128::from(unit);
        micros
            .try_into()
            .ok()
            .filter(|micros| YEARS.contains(micros))
    }

    /// To the millisecond for a Julian day, as SQLite has it.
    pub fn micros_of_real(self, number: f64) -> Option<i64> {
        let micros = match self {
            Self::JulianDay => ((number - JULIAN_1970) * MILLIS_PER_DAY).round() * 1000.0,
            Self::Unix(unit) => (number * (SECOND as f64 / unit as f64)).round(),
        };
        Some(micros as i64).filter(|micros| YEARS.contains(micros))
    }
}

pub fn moment(cell: &Cell) -> Option<Moment> {
    let (micros, is_negative) = match cell {
        Cell::Text(text) => return Moment::parse(text.as_bytes()),
        Cell::Real(bits) => (
            Unit::of(cell)?.micros_of_real(f64::from_bits(*bits)),
            f64::from_bits(*bits) < 0.0,
        ),
        Cell::Number(digits) => (
            Unit::of(cell)?.micros_of_integer(digits.parse().ok()?),
            digits.starts_with('-'),
        ),
        Cell::Bytes(_) => return None,
    };
    Some(Moment::utc(micros.or(is_negative.then_some(YEARS.start))?))
}

fn has_t(text: &str) -> bool {
    text.as_bytes().get(10) == Some(&b'T')
}

pub fn written_like(micros: i64, like: &Cell) -> Cell {
    match (like, Unit::of(like)) {
        (_, Some(Unit::JulianDay)) => {
            Cell::Real((micros as f64 / 1000.0 / MILLIS_PER_DAY + JULIAN_1970).to_bits())
        }
        (_, Some(Unit::Unix(unit))) => Cell::Number(
            (i128::from(micros) * i128::from(unit))
                .div_euclid(SECOND.into())
                .to_string(),
        ),
        (Cell::Text(text), _) if has_t(text) => Cell::Text(time::format(micros).replace(' ', "T")),
        _ => Cell::Text(time::format(micros)),
    }
}

/// Every number sorts before every text, a space before a `T`, and a coarse unit before a fine one.
pub fn unlike(time: &str, like: &Cell) -> Option<String> {
    Some(match (like, Unit::of(like)) {
        (Cell::Text(text), _) => {
            let is_day = |day: &&str| has_t(text) && Moment::parse(day.as_bytes()).is_some();
            match text.get(..10).filter(is_day) {
                Some(day) => format!("({time} < '' OR {time} >= '{day}' AND {time} < '{day}T')"),
                None => format!("{time} < ''"),
            }
        }
        (_, Some(Unit::Unix(unit))) => {
            let finer = Unit::FINER.iter().find(|(finer, _)| *finer == unit);
            format!(
                "{time} < {}",
                finer.map_or(6_000_000, |(_, lowest)| *lowest)
            )
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_and_written_in_each_form() {
        let micros = 1_800_000_000 * SECOND;
        for cell in [
            Cell::Text("2027-01-15 08:00:00".into()),
            Cell::Text("2027-01-15T08:00:00".into()),
            Cell::Number("1800000000".into()),
            Cell::Number("1800000000000".into()),
            Cell::Number("1800000000000000".into()),
            Cell::Number("1800000000000000000".into()),
            Cell::Real(2_461_420.833_333_333_5_f64.to_bits()),
        ] {
            assert_eq!(moment(&cell).unwrap().micros, micros, "{cell:?}");
            assert_eq!(written_like(micros, &cell), cell);
        }
    }
}
