//! A time zone, as a setting. Times are microseconds since 1970.

use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use rowtide_model::settings::Setting;

use rowtide_model::calendar::EPOCH;

const SECOND: i64 = 1_000_000;

/// `None` is UTC.
#[derive(Clone, Debug)]
pub struct Zone(Option<TimeZone>);

impl Setting for Zone {
    fn parse(text: &str) -> Result<Self, String> {
        let refuse =
            |_| format!("`{text}` is no zone that this machine knows, such as Europe/Berlin");
        Ok(Self(match text.trim() {
            "UTC" | "GMT" | "Etc/UTC" | "Z" => None,
            name => Some(TimeZone::get(name).map_err(refuse)?),
        }))
    }
}

impl Zone {
    pub fn is_utc(&self) -> bool {
        self.0.is_none()
    }

    /// What its wall clock shows at `instant`.
    #[inline]
    pub fn wall_clock(&self, instant: i64) -> i64 {
        let Some(zone) = &self.0 else { return instant };
        let near = instant.clamp(
            Timestamp::MIN.as_microsecond(),
            Timestamp::MAX.as_microsecond(),
        );
        let offset = zone.to_offset(Timestamp::from_microsecond(near).unwrap_or_default());
        instant.saturating_add(i64::from(offset.seconds()) * SECOND)
    }

    /// When it shows `wall_clock`. Of an hour that is repeated it is the second, as in Java's calendar.
    #[inline]
    pub fn instant(&self, wall_clock: i64) -> i64 {
        let Some(zone) = &self.0 else {
            return wall_clock;
        };
        let shown = EPOCH.saturating_add(SignedDuration::from_micros(wall_clock));
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { after: offset, .. }) =
            zone.to_ambiguous_timestamp(shown).offset();
        wall_clock.saturating_sub(i64::from(offset.seconds()) * SECOND)
    }
}
