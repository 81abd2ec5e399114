//! MySQL compresses whole transactions, and MariaDB the text or the rows of single events.

use std::io::Read;

use flate2::bufread::ZlibDecoder;
use rowtide_model::Result;

use crate::input::Input;
use crate::{damaged, gap};

/// No server sends a larger event uncompressed either.
const LARGEST_EVENT: u64 = 1 << 30;
const LARGEST_TRANSACTION: u64 = 4 << 30;

/// Appends the inflated form of MariaDB's compressed bytes. Memory grows with what really comes
/// out, whatever size is announced.
pub(crate) fn inflate(mut input: Input, into: &mut Vec<u8>) -> Result<()> {
    let width = match input.byte()? {
        mark @ 0x81..=0x84 => usize::from(mark & 7),
        _ => return Err(gap("an event is compressed in an unknown way")),
    };
    let size = (input.take(width)?.iter()).fold(0, |size, &byte| size << 8 | u64::from(byte));
    if size > LARGEST_EVENT {
        return Err(gap("a compressed event inflates to more than 1 GiB"));
    }
    into.reserve(size.min(1 << 16) as usize);
    match ZlibDecoder::new(input.0).take(size + 1).read_to_end(into) {
        Ok(count) if count as u64 == size => Ok(()),
        _ => Err(damaged("a compressed event cannot be inflated")),
    }
}

/// How many bytes of events must follow MySQL's transaction payload event. The driver inflates
/// them, and hands over none if that fails.
pub(crate) fn payload_size(mut input: Input) -> Result<u64> {
    const ZSTD: u64 = 0;
    const NONE: u64 = 255;
    let (mut stored, mut algorithm, mut inflated) = (0, None, 0);
    while let Some((number, mut value)) = input.field()? {
        match number {
            1 => stored = value.packed()?,
            2 => algorithm = Some(value.packed()?),
            3 => inflated = value.packed()?,
            _ => {}
        }
    }
    let size = match algorithm {
        Some(ZSTD) => inflated,
        Some(NONE) => stored,
        _ => return Err(gap("a transaction is compressed in an unknown way")),
    };
    match size {
        0 => Err(damaged("a compressed transaction is empty")),
        1..=LARGEST_TRANSACTION => Ok(size),
        _ => Err(gap("a compressed transaction inflates to more than 4 GiB")),
    }
}
