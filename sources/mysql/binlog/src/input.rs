//! Reads fields off the front of an event. Every read is checked, so no length is ever trusted.

use rowtide_model::Result;

use crate::damaged;

#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..count)).ok_or_else(|| damaged("an event ends too early"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// A little-endian number of up to 8 bytes.
    pub fn number(&mut self, width: usize) -> Result<u64> {
        let bytes = self.take(width)?.iter().rev();
        Ok(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The protocol's length-encoded number.
    pub fn packed(&mut self) -> Result<u64> {
        match self.byte()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            _ => Err(damaged("an event has a malformed number")),
        }
    }

    /// A number of MySQL's serialization library: each low 1 bit announces one more byte.
    pub fn varying(&mut self) -> Result<u64> {
        let first = self.byte()?;
        match first.trailing_ones() {
            8 => self.number(8),
            more => Ok((self.number(more as usize)? << 8 | u64::from(first)) >> (more + 1)),
        }
    }

    /// Bytes after their count, which takes one byte.
    pub fn short_bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.byte()?;
        self.take(count.into())
    }

    /// Bytes after their length-encoded count.
    pub fn packed_bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.packed()?;
        self.take(usize::try_from(count).unwrap_or(usize::MAX))
    }

    /// The next of a list of numbered fields, which ends with the number 0.
    pub fn field(&mut self) -> Result<Option<(u64, Input<'a>)>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        Ok(match self.packed()? {
            0 => None,
            number => Some((number, Input(self.packed_bytes()?))),
        })
    }
}
