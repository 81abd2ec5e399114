//! The database's clock, as a timestamp column reads it.

use rowtide_model::Result;

use crate::database::Session;
use crate::time::{HOUR, Moment, SECOND};

#[derive(Clone, Copy)]
pub struct Clock {
    utc: Span,
    wall: Span,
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
        let utc = session.now().await?;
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
        Ok(Self { utc, wall })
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
    pub fn limit(&self, delay: std::time::Duration) -> i64 {
        self.earliest - delay.as_micros() as i64 + SECOND
    }
}
