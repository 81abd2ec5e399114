//! The Gregorian calendar, extended back to the year 1.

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
