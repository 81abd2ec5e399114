//! The patterns of Java's `SimpleDateFormat`, in UTC and in English, translated for `strftime`.
//!
//! Reading is strict, where Java takes a 13th month and ignores what follows the pattern.

use bumpalo::collections::String as ArenaString;
use jiff::fmt::StdFmtWrite;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp, civil};
use rowtide_model::Arena;
use rowtide_model::calendar::EPOCH;
use rowtide_model::settings::Setting;

use crate::moment::SECOND;

/// The ways to write a zone, the most usual first.
const ZONES: [&str; 7] = ["Z", "%:z", "%z", "%:::z", "UTC", "GMT", "GMT%:z"];
/// Java puts a year of two digits at most this far into the future.
const YEARS_AHEAD: i16 = 20;

#[derive(Clone, Debug)]
pub(crate) struct DateFormat {
    pub pattern: String,
    for_writing: String,
    /// Several, if the pattern has a zone.
    for_reading: Vec<String>,
    has_short_year: bool,
}

enum Piece {
    /// Its forms for writing and for reading.
    Part(&'static str, &'static str),
    Fraction(usize),
    /// How it writes UTC.
    Zone(&'static str),
    Literal(char),
}

fn piece(letter: char, count: usize) -> Result<Piece, String> {
    let both = |form| Piece::Part(form, form);
    let number = |bare, padded| Piece::Part(if count == 1 { bare } else { padded }, padded);
    Ok(match (letter, count) {
        // Without weeks, a week's year is a slip, which in Java is wrong around New Year.
        ('y' | 'Y', 2) => both("%y"),
        ('y' | 'Y', ..=4) => both("%Y"),
        ('M' | 'L', ..=2) => number("%-m", "%m"),
        ('M' | 'L', 3) => both("%b"),
        ('M' | 'L', _) => both("%B"),
        ('d', ..=2) => number("%-d", "%d"),
        ('D', 1 | 3) => number("%-j", "%j"),
        ('E', ..=3) => both("%a"),
        ('E', _) => both("%A"),
        ('u', 1) => both("%u"),
        ('a', _) => both("%p"),
        ('H', ..=2) => number("%-H", "%H"),
        ('h', ..=2) => number("%-I", "%I"),
        ('m', ..=2) => number("%-M", "%M"),
        ('s', ..=2) => number("%-S", "%S"),
        ('S', ..=9) => Piece::Fraction(count),
        ('X', ..=3) => Piece::Zone("Z"),
        ('Z', _) => Piece::Zone("+0000"),
        ('z', ..=3) => Piece::Zone("UTC"),
        _ => {
            let letters = letter.to_string().repeat(count);
            return Err(format!("Rowtide has no `{letters}` in a date's pattern"));
        }
    })
}

fn pieces(pattern: &str) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut is_quoted) = (Vec::new(), false);
    let mut rest = pattern.chars().peekable();
    while let Some(next) = rest.next() {
        if next == '\'' && rest.next_if_eq(&'\'').is_none() {
            is_quoted = !is_quoted;
        } else if is_quoted || !next.is_ascii_alphabetic() {
            pieces.push(Piece::Literal(next));
        } else {
            let count = 1 + std::iter::from_fn(|| rest.next_if_eq(&next)).count();
            pieces.push(piece(next, count)?);
        }
    }
    match is_quoted {
        true => Err("a quote is not closed".to_owned()),
        false => Ok(pieces),
    }
}

impl Setting for DateFormat {
    fn parse(text: &str) -> Result<Self, String> {
        let pieces = pieces(text.trim())?;
        let has = |form| (pieces.iter()).any(|it| matches!(it, Piece::Part(_, it) if *it == form));
        // With a zone's spelling it is for reading.
        let translate = |zone: Option<&str>| {
            let forms = pieces.iter().map(|piece| match (piece, zone) {
                (Piece::Part(form, _) | Piece::Zone(form), None) => (*form).to_owned(),
                (Piece::Part(_, "%I"), _) if !has("%p") => "%H".to_owned(),
                (Piece::Part(_, form), _) => (*form).to_owned(),
                (Piece::Zone(_), Some(zone)) => zone.to_owned(),
                (Piece::Fraction(digits), None) => format!("%{digits}f"),
                (Piece::Fraction(_), _) => "%f".to_owned(),
                (Piece::Literal('%'), _) => "%%".to_owned(),
                (Piece::Literal(other), _) => other.to_string(),
            });
            forms.collect::<String>()
        };
        let mut for_reading = ZONES.map(|zone| translate(Some(zone))).to_vec();
        for_reading.dedup();
        Ok(Self {
            pattern: text.trim().to_owned(),
            for_writing: translate(None),
            for_reading,
            has_short_year: has("%y"),
        })
    }
}

impl DateFormat {
    /// `None` for a year that the pattern cannot hold.
    pub fn write<'a>(&self, nanos: i128, arena: &'a Arena) -> Option<&'a str> {
        // A `Timestamp` ends before the last day of 9999.
        let since = SignedDuration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as i32);
        let moment = EPOCH.checked_add(since).ok()?;
        let mut text = StdFmtWrite(ArenaString::with_capacity_in(32, arena));
        let written = BrokenDownTime::from(moment).format(&self.for_writing, &mut text);
        written.ok().map(|()| text.0.into_bump_str())
    }

    /// Nanoseconds since 1970. What the pattern leaves out is as in the first moment of that year.
    pub fn read(&self, text: &str) -> Option<i128> {
        let mut forms = self.for_reading.iter();
        let mut found = forms.find_map(|form| BrokenDownTime::parse(form, text).ok())?;
        let mut year = found.year().unwrap_or(1970);
        if self.has_short_year {
            let last = Offset::UTC.to_datetime(Timestamp::now()).year() + YEARS_AHEAD;
            year = last - (last - year).rem_euclid(100);
        }
        found.set_year(Some(year)).ok()?;
        if found.day_of_year().is_none() {
            found.set_month(found.month().or(Some(1))).ok()?;
            found.set_day(found.day().or(Some(1))).ok()?;
        }
        if found.hour().is_none() {
            found.set_hour(Some(0)).ok()?;
        }
        found.set_minute(found.minute().or(Some(0))).ok()?;
        found.set_second(found.second().or(Some(0))).ok()?;
        let moment = civil::DateTime::from_parts(found.to_date().ok()?, found.to_time().ok()?);
        let offset = found.offset().unwrap_or(Offset::UTC);
        Some(moment.duration_since(EPOCH).as_nanos() - i128::from(offset.seconds()) * SECOND)
    }
}

#[test]
fn writes_what_it_reads_from_the_year_1_to_the_end_of_9999() {
    let format = <DateFormat as Setting>::parse("yyyy-MM-dd HH:mm:ss.SSS").unwrap();
    let arena = Arena::new();
    for text in [
        "0001-01-01 00:00:00.000",
        "1969-12-31 23:59:59.999",
        "9999-12-31 23:59:59.999",
    ] {
        assert_eq!(format.write(format.read(text).unwrap(), &arena), Some(text));
    }
}
