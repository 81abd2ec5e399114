//! Where in the log a dump stands.
//!
//! An event's header has only the low 32 bits of its end. Adding up sizes is not enough either,
//! since the server leaves events out: MariaDB's annotations, and transactions with known GTIDs.
//! But a dump only moves forward, so the true end is the first offset with those low bits that is
//! not before the sum. That is exact while less than 4 GiB is left out at once.

use rowtide_model::Result;

use crate::event::{Event, Format, Header, code, file_number};
use crate::{Coordinates, damaged};

#[derive(Default)]
pub(crate) struct Cursor {
    pub at: Coordinates,
}

impl Cursor {
    /// Moves past an event of the dump.
    pub fn pass(&mut self, event: &Event, format: Format) -> Result<()> {
        let Header { size, end, .. } = event.header;
        let mut input = event.input();
        match event.header.code {
            code::ROTATE => {
                let offset = sane(input.number(8)?)?;
                let file = file_number(input.0)?;
                self.at = Coordinates { file, offset };
            }
            // These come from the head of the file, also when the dump starts further on.
            code::FORMAT_DESCRIPTION | code::START_ENCRYPTION => self.reach(end.into()),
            // Past 4 GiB, MariaDB puts the offset before the name.
            code::HEARTBEAT if format.is_mariadb && end == 0 => {
                let offset = sane(input.number(8)?)?;
                self.hear(input.0, offset)?;
            }
            code::HEARTBEAT => {
                let ahead = end.wrapping_sub(self.at.offset as u32).cast_signed();
                self.hear(input.0, self.at.offset.saturating_add_signed(ahead.into()))?;
            }
            code::HEARTBEAT_V2 => {
                let (mut name, mut offset) = (&[][..], 0);
                while let Some((number, mut value)) = input.field()? {
                    match number {
                        1 => name = value.0,
                        2 => offset = sane(value.packed()?)?,
                        _ => {}
                    }
                }
                self.hear(name, offset)?;
            }
            _ => {
                if !event.header.is_artificial() {
                    self.at.offset += u64::from(size);
                }
                // From 11.4 on, MariaDB leaves it 0 between a transaction's first and last event.
                if end != 0 {
                    self.at.offset += u64::from(end.wrapping_sub(self.at.offset as u32));
                }
            }
        }
        Ok(())
    }

    fn hear(&mut self, file: &[u8], offset: u64) -> Result<()> {
        if file_number(file)? == self.at.file {
            self.reach(offset);
        }
        Ok(())
    }

    fn reach(&mut self, offset: u64) {
        self.at.offset = self.at.offset.max(offset);
    }
}

fn sane(offset: u64) -> Result<u64> {
    match offset < 1 << 60 {
        true => Ok(offset),
        false => Err(damaged("an event has an impossible offset")),
    }
}
