//! Dates and times as they are stored. Each function is given exactly its format's count of bytes.

use crate::bytes::{big, little, signed};
use crate::temporal::{Clock, Day, unit, unpack_moment};

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// Big-endian fields of bits, then a byte for every two digits after the second.
    Current,
    /// From before MySQL 5.6: little-endian, in whole seconds.
    Old,
    /// From before MariaDB 10.1: a big-endian count in the unit of the last digit. The log does not
    /// say how many digits there are, so only the definition tells it from `Old`.
    Mariadb,
}

/// One second more than a TIME can hold.
const TIME_LIMIT: i64 = 839 * 3600;

impl Format {
    pub fn time_size(self, digits: u8) -> u8 {
        match self {
            Self::Current => 3 + digits.div_ceil(2),
            Self::Old | Self::Mariadb => [3, 4, 4, 5, 5, 5, 6][usize::from(digits)],
        }
    }

    pub fn datetime_size(self, digits: u8) -> u8 {
        match self {
            Self::Current => 5 + digits.div_ceil(2),
            Self::Old | Self::Mariadb => [8, 6, 6, 7, 7, 7, 8][usize::from(digits)],
        }
    }

    #[inline]
    pub fn time(self, bytes: &[u8], digits: u8) -> Clock {
        match self {
            Self::Current => {
                // The sign covers the fraction too, so it must come off before the two are parted.
                let number = big(bytes) as i64 - (1 << (8 * bytes.len() - 1));
                let (size, fraction_bytes) = (number.unsigned_abs(), digits.div_ceil(2));
                let whole = size >> (8 * fraction_bytes);
                let fraction = size - (whole << (8 * fraction_bytes));
                Clock {
                    is_negative: number < 0,
                    micros: fraction as u32 * unit(2 * fraction_bytes),
                    ..Clock::unpack((whole << 24) as i64)
                }
            }
            Self::Old => {
                let number = signed(bytes);
                Clock {
                    is_negative: number < 0,
                    ..decimal_clock(number.unsigned_abs())
                }
            }
            Self::Mariadb => {
                let micros = big(bytes) as i64 * i64::from(unit(digits)) - TIME_LIMIT * 1_000_000;
                Clock {
                    is_negative: micros < 0,
                    ..counted_clock(micros.unsigned_abs())
                }
            }
        }
    }

    #[inline]
    pub fn datetime(self, bytes: &[u8], digits: u8) -> (Day, Clock) {
        match self {
            Self::Current => {
                let (whole, fraction) = bytes.split_at(5);
                let (day, clock) = unpack_moment((big(whole) ^ 1 << 39) << 24);
                let micros = big(fraction) as u32 * unit(2 * digits.div_ceil(2));
                (day, Clock { micros, ..clock })
            }
            Self::Old => {
                let (day, clock) = (little(bytes) / 1_000_000, little(bytes) % 1_000_000);
                let day = Day {
                    year: (day / 10_000) as u32,
                    month: (day / 100 % 100) as u32,
                    day: (day % 100) as u32,
                };
                (day, decimal_clock(clock))
            }
            Self::Mariadb => {
                let unit = u64::from(unit(digits));
                let per_day = 86_400_000_000 / unit;
                let (days, rest) = (big(bytes) / per_day, big(bytes) % per_day);
                let day = Day {
                    year: (days / 32 / 13) as u32,
                    month: (days / 32 % 13) as u32,
                    day: (days % 32) as u32,
                };
                (day, counted_clock(rest * unit))
            }
        }
    }

    /// Seconds since 1970 in UTC, and microseconds.
    #[inline]
    pub fn timestamp(self, bytes: &[u8], digits: u8) -> (u32, u32) {
        let (seconds, fraction) = bytes.split_at(4);
        let (seconds, digits) = match self {
            Self::Current => (big(seconds), 2 * digits.div_ceil(2)),
            Self::Old => (little(seconds), 0),
            Self::Mariadb => (big(seconds), digits),
        };
        (seconds as u32, big(fraction) as u32 * unit(digits))
    }
}

#[inline]
pub(super) fn date(bytes: &[u8]) -> Day {
    let packed = little(bytes) as u32;
    Day {
        year: packed >> 9,
        month: packed >> 5 & 15,
        day: packed & 31,
    }
}

/// From a number that reads HHMMSS.
fn decimal_clock(number: u64) -> Clock {
    Clock {
        hours: (number / 10_000) as u32,
        minutes: (number / 100 % 100) as u32,
        seconds: (number % 100) as u32,
        ..Clock::default()
    }
}

fn counted_clock(micros: u64) -> Clock {
    let seconds = micros / 1_000_000;
    Clock {
        is_negative: false,
        hours: (seconds / 3600) as u32,
        minutes: (seconds / 60 % 60) as u32,
        seconds: (seconds % 60) as u32,
        micros: (micros % 1_000_000) as u32,
    }
}
