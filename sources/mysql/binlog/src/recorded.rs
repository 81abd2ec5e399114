//! Reads events that are in memory, with no server.

use bytes::Bytes;
use rowtide_model::Result;

use crate::assembler::{Assembler, Purpose, Step};
use crate::event::{Event, Format, HEADER, Header, code};
use crate::input::Input;
use crate::reader::unprepared;
use crate::xa::Prepared;
use crate::{Item, Options, damaged};

/// Appends the items of a run of events, as far as it is sound. Those of a compressed transaction
/// must follow it inflated, as they do when the driver hands them over.
pub fn read_recorded(events: &[u8], options: Options, items: &mut Vec<Item>) -> Result<()> {
    let mut assembler = Assembler::new(options, Purpose::Follow(usize::MAX), None);
    let mut prepared = Prepared::default();
    let mut input = Input(events);
    while !input.0.is_empty() {
        let event = frame(&mut input, &assembler)?;
        match assembler.push(event)? {
            Step::Nothing => {}
            Step::File(opening) => items.extend(opening),
            Step::Idle => items.push(Item::Idle(assembler.at())),
            Step::Item(item) => items.push(item),
            Step::Group(group) => {
                let (transaction, end) = (group.transaction.clone(), group.end);
                let committed = match prepared.settle(group) {
                    Ok(None) => None,
                    Ok(Some(group)) if group.content.is_held() => Some(group.content),
                    _ => return Err(unprepared(transaction.start)),
                };
                items.push(Item::Begin(transaction));
                items.extend(committed.into_iter().flat_map(|all| all.into_items()));
                items.push(Item::End(end));
            }
        }
    }
    Ok(())
}

pub(crate) fn frame(input: &mut Input, assembler: &Assembler) -> Result<Event> {
    let header = Header::read(input)?;
    let whole = input.take((header.size as usize).wrapping_sub(HEADER))?;
    let split = || (whole.split_last_chunk()).ok_or_else(|| damaged("an event ends too early"));
    let is_inflated = assembler.is_inflating();
    let (body, checksum) = if header.code == code::FORMAT_DESCRIPTION {
        // It has room for a checksum even where it says that there are none.
        let (body, checksum) = split()?;
        let has_checksums = Format::read(Input(body))?.has_checksums;
        (body, has_checksums.then_some(*checksum))
    } else if assembler.format().has_checksums && !is_inflated {
        split().map(|(body, checksum)| (body, Some(*checksum)))?
    } else {
        (whole, None)
    };
    Ok(Event {
        header,
        body: Bytes::copy_from_slice(body),
        checksum,
        is_inflated,
    })
}
