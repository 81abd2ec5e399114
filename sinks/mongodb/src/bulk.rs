//! Writes many documents of one collection, each whole and in any order.
//!
//! An insert costs the server a fraction of a replacement, and a failed one far more. So what is
//! probably new is inserted, and replaced only if its `_id` turns out to be there.

use std::sync::atomic::Ordering::Relaxed;

use mongodb::bson::{RawDocumentBuf, cstr};
use rowtide_client_mongodb::bson::{Elements, append_string, close, kind, open};
use rowtide_client_mongodb::statement::Verb;
use rowtide_model::{Error, Result};

use crate::collection::{Collection, Place};
use crate::form::{Id, member};
use crate::lookup;
use crate::refusal::{DUPLICATE, Refusal, TOO_LARGE};
use crate::server::{Server, raw};

pub(crate) const LARGEST_DOCUMENT: usize = 16 << 20;
/// A command is a document too. A larger one has a single write.
const COMMAND_BYTES: usize = 4 << 20;
pub(crate) const COMMAND_WRITES: usize = 20_000;
/// Fewer writes say nothing about those to come.
const TELLING: usize = 50;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub id: Id<'a>,
    /// `None` deletes.
    pub body: Option<&'a [u8]>,
    pub fresh: bool,
}

impl<'a> Entry<'a> {
    pub fn deletion(id: Id<'a>) -> Self {
        Self {
            id,
            body: None,
            fresh: false,
        }
    }
}

/// Returns the refusals in order, each with its place among `entries`.
pub(crate) async fn write(
    server: &Server,
    collection: &Collection,
    entries: &[Entry<'_>],
) -> Result<Vec<Refusal>> {
    let (place, is_growing) = (&collection.place, collection.is_growing.load(Relaxed));
    let (mut deletes, mut inserts, mut replacements) = (Vec::new(), Vec::new(), Vec::new());
    let mut refusals = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        match entry.body {
            None => deletes.push(index),
            Some(body) if body.len() > LARGEST_DOCUMENT => refusals.push(Refusal {
                index,
                code: TOO_LARGE,
                ..Refusal::default()
            }),
            Some(_) if entry.fresh || is_growing => inserts.push(index),
            Some(_) => replacements.push(index),
        }
    }
    if collection.collation.is_some() && !deletes.is_empty() {
        // The server would delete `A` for `a`. No other id can take the place of one that is there.
        let ids = Vec::from_iter(deletes.iter().map(|&index| entries[index].id));
        let present = lookup::by_ids(server, place, &ids, lookup::Wanted::Ids).await?;
        deletes = present.iter().map(|(at, _)| deletes[*at]).collect();
    }
    let send = async |verb, chosen: &[usize]| send(server, place, verb, entries, chosen).await;

    // First, since a new document may need a unique value that a deleted one has.
    refusals.extend(send(Verb::Delete, &deletes).await?.0);
    let (mut refused, _) = send(Verb::Insert, &inserts).await?;
    let planned = replacements.len();
    replacements.extend(
        refused
            .extract_if(.., |it| it.code == DUPLICATE)
            .map(|it| it.index),
    );
    refusals.extend(refused);
    let (refused, made) = send(Verb::Update, &replacements).await?;
    refusals.extend(refused);

    if is_growing && (replacements.len() - planned) * 10 > inserts.len() {
        collection.is_growing.store(false, Relaxed);
    } else if planned >= TELLING && made == planned {
        collection.is_growing.store(true, Relaxed);
    }
    refusals.sort_by_key(|it| it.index);
    Ok(refusals)
}

/// Also returns how many replacements have found no document.
async fn send(
    server: &Server,
    place: &Place,
    verb: Verb,
    entries: &[Entry<'_>],
    mut chosen: &[usize],
) -> Result<(Vec<Refusal>, usize)> {
    let (mut refusals, mut made) = (Vec::new(), 0);
    while !chosen.is_empty() {
        let mut bytes = 0;
        let fits = |&&index: &&usize| {
            bytes += entries[index].id.0.len() + entries[index].body.map_or(0, <[u8]>::len);
            bytes <= COMMAND_BYTES
        };
        let count = chosen.iter().take(COMMAND_WRITES).take_while(fits).count();
        let these;
        (these, chosen) = chosen.split_at(count.max(1));
        let command = command(
            place,
            verb,
            these.iter().map(|&index| entries[index]),
            bytes,
        )?;
        let reply = server.change(&place.db, command).await?;
        made += reply.upserted.len();
        for mut refusal in reply.write_errors {
            refusal.blame_document()?;
            let index = these.get(refusal.index);
            refusal.index =
                *index.ok_or_else(|| Error::stop("MongoDB refuses a write that was not sent"))?;
            refusals.push(refusal);
        }
    }
    Ok((refusals, made))
}

fn command<'a>(
    place: &Place,
    verb: Verb,
    entries: impl ExactSizeIterator<Item = Entry<'a>>,
    bytes: usize,
) -> Result<RawDocumentBuf> {
    let mut buffer = Vec::with_capacity(bytes.min(LARGEST_DOCUMENT) + 48 * entries.len() + 512);
    let (out, mut keeps_empty_times) = (&mut buffer, false);
    let whole = open(out);
    member(kind::STRING, verb.as_str(), out);
    append_string(place.name.as_bytes(), out);
    member(kind::ARRAY, verb.list(), out);
    let array = open(out);
    for (index, Entry { id, body, .. }) in entries.enumerate() {
        member(kind::DOCUMENT, itoa::Buffer::new().format(index), out);
        let (body, oddities) = match body {
            Some(body) => (body, Oddities::of(body)?),
            None => Default::default(),
        };
        keeps_empty_times |= oddities.empty_time;
        if verb == Verb::Insert {
            out.extend_from_slice(body);
            continue;
        }
        let statement = open(out);
        nest(&[(kind::DOCUMENT, "q")], out, |out| {
            id.element().append_to(out)
        });
        if verb == Verb::Delete {
            member(kind::INT32, "limit", out);
            out.extend_from_slice(&1i32.to_le_bytes());
        } else {
            let (way, name) = match oddities.dollar {
                // A plain replacement may not have such a name.
                true => (&AS_LITERAL[..], "$literal"),
                false => (&[][..], "u"),
            };
            nest(way, out, |out| {
                member(kind::DOCUMENT, name, out);
                out.extend_from_slice(body);
            });
            member(kind::BOOL, "upsert", out);
            out.push(1);
        }
        close(out, statement);
    }
    close(out, array);
    close(out, whole);
    let mut command = raw(buffer);
    command.append(cstr!("ordered"), false);
    // Only where it is needed, as servers from before the end of 2024 do not know it.
    if keeps_empty_times {
        command.append(cstr!("bypassEmptyTsReplacement"), true);
    }
    Ok(command)
}

const AS_LITERAL: [(u8, &str); 3] = [
    (kind::ARRAY, "u"),
    (kind::DOCUMENT, "0"),
    (kind::DOCUMENT, "$replaceWith"),
];

/// Appends what `fill` does, inside each of the members that `way` names.
fn nest(way: &[(u8, &str)], out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let [(kind, name), deeper @ ..] = way else {
        return fill(out);
    };
    member(*kind, name, out);
    let start = open(out);
    nest(deeper, out, fill);
    close(out, start);
}

/// What the server would not store as it is, among a document's own fields.
#[derive(Default)]
struct Oddities {
    dollar: bool,
    /// It puts the present time in the place of `Timestamp(0, 0)`.
    empty_time: bool,
}

impl Oddities {
    #[inline]
    fn of(body: &[u8]) -> Result<Self> {
        let mut found = Self::default();
        for element in Elements::of(body)? {
            let element = element?;
            found.dollar |= element.name.first() == Some(&b'$');
            found.empty_time |= element.kind == kind::TIMESTAMP && element.bytes == [0; 8];
        }
        Ok(found)
    }
}
