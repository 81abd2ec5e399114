//! MySQL's binary JSON as the text that `SELECT` gives, byte for byte.
//!
//! A container holds offsets to its keys and values. In a sound document no two of them overlap, so
//! each byte is charged for when it is read. That bounds the text by the document's size.

pub(crate) mod diff;
mod scalar;

use bumpalo::collections::Vec as ArenaVec;
use rowtide_model::Arena;

use crate::bytes::{byte, little, signed, take};
use crate::fault::{Decoded, Fault, OrMalformed};

/// The server stores no deeper document.
const MAX_DEPTH: u8 = 100;

const SMALL_OBJECT: u8 = 0;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

/// The text is UTF-8 if the document's strings are.
pub(crate) fn text<'a>(document: &[u8], arena: &'a Arena) -> Decoded<&'a [u8]> {
    // Rows that are older than a NOT NULL column have no bytes in it.
    let Some((&tag, body)) = document.split_first() else {
        return Ok(b"null");
    };
    let mut printer = Printer {
        out: ArenaVec::with_capacity_in(document.len() + 16, arena),
        unread: body.len(),
    };
    printer.value(tag, body, 0)?;
    Ok(printer.out.into_bump_slice())
}

struct Printer<'a> {
    out: ArenaVec<'a, u8>,
    unread: usize,
}

impl Printer<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice_copy(bytes);
    }

    #[inline]
    fn read<'b>(&mut self, data: &mut &'b [u8], count: usize) -> Decoded<&'b [u8]> {
        self.unread = self.unread.checked_sub(count).or_malformed()?;
        take(data, count)
    }

    /// Bytes that follow their count, which has seven bits to a byte.
    #[inline]
    fn read_counted<'b>(&mut self, data: &mut &'b [u8]) -> Decoded<&'b [u8]> {
        let mut count = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = byte(data)?;
            count |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return self.read(data, count);
            }
        }
        Err(Fault::Malformed)
    }

    fn value(&mut self, tag: u8, mut data: &[u8], depth: u8) -> Decoded<()> {
        match tag {
            SMALL_OBJECT..=LARGE_ARRAY if depth < MAX_DEPTH => match tag & 1 {
                0 => self.container::<2>(tag < 2, data, depth + 1)?,
                _ => self.container::<4>(tag < 2, data, depth + 1)?,
            },
            LITERAL => self.put(match byte(&mut data)? {
                0 => b"null",
                1 => b"true",
                2 => b"false",
                _ => return Err(Fault::Malformed),
            }),
            INT16 => self.integer(signed(take(&mut data, 2)?)),
            UINT16 => self.integer(little(take(&mut data, 2)?)),
            INT32 => self.integer(signed(take(&mut data, 4)?)),
            UINT32 => self.integer(little(take(&mut data, 4)?)),
            INT64 => self.integer(signed(take(&mut data, 8)?)),
            UINT64 => self.integer(little(take(&mut data, 8)?)),
            DOUBLE => self.double(f64::from_bits(little(take(&mut data, 8)?)))?,
            STRING => {
                let string = self.read_counted(&mut data)?;
                self.string(string);
            }
            OPAQUE => {
                let ty = byte(&mut data)?;
                let bytes = self.read_counted(&mut data)?;
                self.opaque(ty, bytes)?;
            }
            _ => return Err(Fault::Malformed),
        }
        Ok(())
    }

    /// `WIDTH` is the size of its counts and offsets.
    fn container<const WIDTH: usize>(
        &mut self,
        is_object: bool,
        data: &[u8],
        depth: u8,
    ) -> Decoded<()> {
        let mut head = data;
        let count = little(self.read(&mut head, WIDTH)?) as usize;
        let size = little(self.read(&mut head, WIDTH)?) as usize;
        let data = data.get(..size).or_malformed()?;
        let at = |offset: &[u8]| data.get(little(offset) as usize..).or_malformed();
        let key_size = if is_object { WIDTH + 2 } else { 0 };
        let mut keys = self.read(&mut head, count.saturating_mul(key_size))?;
        let values = self.read(&mut head, count.saturating_mul(1 + WIDTH))?;

        self.out.push(if is_object { b'{' } else { b'[' });
        for (place, entry) in values.chunks_exact(1 + WIDTH).enumerate() {
            if place > 0 {
                self.put(b", ");
            }
            if is_object {
                let (offset, length) = take(&mut keys, WIDTH + 2)?.split_at(WIDTH);
                let key = self.read(&mut at(offset)?, little(length) as usize)?;
                self.string(key);
                self.put(b": ");
            }
            let (tag, field) = (entry[0], &entry[1..]);
            let is_inline = matches!(tag, LITERAL | INT16 | UINT16)
                || WIDTH == 4 && matches!(tag, INT32 | UINT32);
            self.value(tag, if is_inline { field } else { at(field)? }, depth)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}
