//! The database's clock, as a timestamp column reads it.

use std::time::{Duration, Instant};

use rowtide_model::Result;

use crate::database::Session;
use crate::time::{HOUR, Moment, SECOND};

/// Two sound clocks differ by no more than this, and one part in `DRIFT`.
const JITTER: i64 = SECOND / 10;
const DRIFT: i64 = 1000;

#[derive(Clone, Copy)]
pub struct Clock {
    utc: Span,
    wall: Span,
    /// By our own steady clock, it was read between these.
    read: [Instant; 2],
}

/// The two differ in the hour before summer time ends, and in the hour that is then repeated.
#[derive(Clone, Copy)]
pub struct Span {
    /// The lowest that the clock will show from now on.
    pub earliest: i64,
    /// The highest that it has shown.
    pub latest: i64,
}

impl Clock {
    pub async fn read<S: Session>(session: &mut S) -> Result<Self> {
        let asked = Instant::now();
        let utc = session.now().await?;
        let read = [asked, Instant::now()];
        let [before, now, after] = session.wall_clock([utc - HOUR, utc, utc + HOUR]).await?;
        let wall = Span {
            earliest: now.min(after - HOUR),
            latest: now.max(before + HOUR),
        };
        let doubt = match S::CONVERTS_WALL_CLOCK {
            true => wall.latest - wall.earliest,
            false => 0,
        };
        let utc = Span {
            earliest: utc - doubt,
            latest: utc,
        };
        Ok(Self { utc, wall, read })
    }

    /// The earliest time like `moment` that it may have shown since `earlier`, if it has been set back.
    pub fn setback(&self, earlier: &Self, moment: Moment) -> Option<i64> {
        let passed = self.read[0]
            .saturating_duration_since(earlier.read[1])
            .as_micros() as i64;
        let lost = passed - (self.utc.latest - earlier.utc.latest);
        (lost > JITTER + passed / DRIFT).then(|| self.span(moment).earliest - passed)
    }

    /// For times like `moment`.
    pub fn span(&self, moment: Moment) -> Span {
        match moment.is_utc() {
            true => self.utc,
            false => self.wall,
        }
    }
}

impl Span {
    /// The highest time that will be past, by `delay`, within a moment. A column may round up.
    pub fn limit(&self, delay: Duration) -> i64 {
        self.earliest - delay.as_micros() as i64 + SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pl5_a_step_back_shows_even_after_the_clock_has_made_up_for_it() {
        let began = Instant::now();
        let clock = |ours: u64, theirs: i64| {
            let span = Span {
                earliest: theirs * SECOND,
                latest: theirs * SECOND,
            };
            Clock {
                utc: span,
                wall: span,
                read: [began + Duration::from_secs(ours); 2],
            }
        };
        let setback = |later: Clock| later.setback(&clock(0, 100), Moment::default());
        assert_eq!(setback(clock(5, 103)), Some(98 * SECOND));
        assert_eq!(setback(clock(5, 105)), None);
        assert_eq!(setback(clock(5, 110)), None);
    }
}
