//! The types that only MariaDB has.

use std::fmt::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

use bumpalo::collections::String as ArenaString;
use flate2::{Decompress, FlushDecompress, Status};
use rowtide_model::{Arena, Value};

use crate::bytes::{big, take};
use crate::fault::{Decoded, Fault, OrMalformed};

/// No deflated byte stands for more.
const MOST_INFLATION: usize = 1032;

/// With the zeros at its end put back.
fn whole<const SIZE: usize>(bytes: &[u8]) -> Decoded<[u8; SIZE]> {
    let mut whole = [0; SIZE];
    (whole.get_mut(..bytes.len()).or_malformed()?).copy_from_slice(bytes);
    Ok(whole)
}

fn text(arena: &Arena, write: impl FnOnce(&mut ArenaString) -> fmt::Result) -> Value<'_> {
    let mut text = ArenaString::with_capacity_in(40, arena);
    write(&mut text).expect("a string takes any text");
    Value::Text(text.into_bump_str())
}

/// A table may store its parts in another order, but the log has them as they are shown.
pub(super) fn uuid<'a>(bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
    let bytes: [u8; 16] = whole(bytes)?;
    let [a, b, c, d, e] = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| big(&bytes[part]));
    Ok(text(arena, |out| {
        write!(out, "{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
    }))
}

pub(super) fn inet4<'a>(bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
    let address = Ipv4Addr::from(whole::<4>(bytes)?);
    Ok(text(arena, |out| write!(out, "{address}")))
}

/// Unlike the standard's form, the server's shortens even a lone zero, and writes `::1.2.3.4`.
pub(super) fn inet6<'a>(bytes: &[u8], arena: &'a Arena) -> Decoded<Value<'a>> {
    let address = Ipv6Addr::from(whole::<16>(bytes)?);
    let words = address.segments();
    let zeros = |start: usize| words[start..].iter().take_while(|&&word| word == 0).count();
    // Of equal runs this gives the first.
    let gap = (0..8).rev().max_by_key(|&start| zeros(start)).unwrap_or(0);
    let list = |words: &[u16], out: &mut ArenaString| {
        (words.iter().enumerate()).try_for_each(|(place, word)| match place {
            0 => write!(out, "{word:x}"),
            _ => write!(out, ":{word:x}"),
        })
    };
    let inner = Ipv4Addr::from(address.to_bits() as u32);
    Ok(text(arena, |out| match (gap, zeros(gap)) {
        (_, 0) => list(&words, out),
        (0, 6) => write!(out, "::{inner}"),
        (0, 5) if words[5] == 0xffff => write!(out, "::ffff:{inner}"),
        (_, count) => {
            list(&words[..gap], out)?;
            out.push_str("::");
            list(&words[gap + count..], out)
        }
    }))
}

/// The value of a COMPRESSED column that holds `most` bytes. Its first byte is 0 if the rest is plain.
/// Else it names zlib, says whether zlib's header is left out, and how many bytes give the size.
pub(super) fn inflate<'a>(bytes: &'a [u8], most: u32, arena: &'a Arena) -> Decoded<&'a [u8]> {
    let (head, mut rest) = match bytes {
        [] => return Ok(bytes),
        [0, plain @ ..] => return Ok(plain),
        [head @ 0x80..0x90, rest @ ..] => (head, rest),
        _ => return Err(Fault::Malformed),
    };
    let size = big(take(&mut rest, usize::from(head & 7))?);
    if size > u64::from(most) || size as usize > rest.len().saturating_mul(MOST_INFLATION) {
        return Err(Fault::Malformed);
    }
    let plain = arena.alloc_slice_fill_copy(size as usize, 0);
    let mut inflater = Decompress::new(head & 8 == 0);
    match inflater.decompress(rest, plain, FlushDecompress::Finish) {
        Ok(Status::StreamEnd) if inflater.total_out() == size => Ok(plain),
        _ => Err(Fault::Malformed),
    }
}
