//! The Gregorian calendar, extended back to the year 1.

use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, civil};

pub const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
pub const MICROS_PER_DAY: i64 = 86_400_000_000;
const DAYS_FROM_YEAR_1_TO_1970: i32 = 719_162;
/// In a common year. The last entry ends December.
const DAYS_BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];

/// Days since 1970, for a year up to 9999. `None` if there is no such day.
#[inline]
pub fn days(year: u32, month: u32, day: u32) -> Option<i32> {
    let past_years = year.checked_sub(1)?;
    let month = month.checked_sub(1)? as usize;
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let start =
        |month: usize| Some(DAYS_BEFORE_MONTH.get(month)? + u32::from(is_leap && month >= 2));
    let day_of_year = start(month)? + day.checked_sub(1)?;
    let leap_days = past_years / 4 - past_years / 100 + past_years / 400;
    let days = past_years * 365 + leap_days + day_of_year;
    (day_of_year < start(month + 1)?).then_some(days as i32 - DAYS_FROM_YEAR_1_TO_1970)
}

/// A moment as ISO 8601 text has it. jiff's `Timestamp` would not do: it ends before the last day
/// of 9999, which many tables hold for "never".
#[derive(Clone, Copy)]
pub struct Iso {
    /// What the clock shows, since 1970.
    shown: SignedDuration,
    offset: Option<SignedDuration>,
}

impl Iso {
    /// `None` also for a leap second, which would become the one before it, and for a zone's name
    /// without an offset.
    pub fn parse(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok().filter(|_| !text.contains(":60"))?;
        let offset = pieces.to_numeric_offset();
        let shown = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        (offset.is_some() || pieces.time_zone_annotation().is_none()).then(|| Self {
            shown: shown.duration_since(EPOCH),
            offset: offset.map(|it| SignedDuration::from_secs(it.seconds().into())),
        })
    }

    /// Since 1970, where a text without an offset is in UTC.
    pub fn in_utc(self) -> SignedDuration {
        self.shown - self.offset.unwrap_or_default()
    }

    /// Since 1970, if the text has an offset.
    pub fn instant(self) -> Option<SignedDuration> {
        Some(self.shown - self.offset?)
    }

    /// Since 1970, if the text has no offset or that of UTC.
    pub fn local(self) -> Option<SignedDuration> {
        self.offset
            .is_none_or(|it| it.is_zero())
            .then_some(self.shown)
    }
}

#[test]
fn iso_text_is_read_to_the_end_of_9999_and_never_guessed_at() {
    let last = 253_402_300_799;
    for (text, instant, local) in [
        ("9999-12-31T23:59:59Z", Some(last), Some(last)),
        ("9999-12-31T23:59:59+02:00", Some(last - 7200), None),
        ("9999-12-31 23:59:59", None, Some(last)),
        ("1970-01-02", None, Some(86_400)),
        ("2016-12-31T23:59:60Z", None, None),
        ("2020-01-01T00:00:00[Europe/Paris]", None, None),
    ] {
        let read = [Iso::instant, Iso::local].map(|way| Iso::parse(text).and_then(way));
        assert_eq!(
            read.map(|it| it.map(|it| it.as_secs())),
            [instant, local],
            "{text}"
        );
    }
}
