//! Reads stored documents back.

use std::collections::HashMap;

use bytes::Bytes;
use mongodb::bson::{RawArrayBuf, RawDocumentBuf, Regex, cstr, rawdoc};
use rowtide_client_mongodb::bson::{self, Element, close, kind, open};
use rowtide_documents::Document;
use rowtide_model::sink::Target;
use rowtide_model::{Context, Result, Value, lock};

use crate::collection::{Collection, Place};
use crate::form::{Id, RowForm, id_of, member};
use crate::server::{Server, forgiving, raw};

/// Of a reply that the caller can ask for in parts.
const MOST_BYTES: usize = 24 << 20;
const IDS_AT_ONCE: usize = 1000;
/// The server tries each pattern on each document that it finds.
const PATTERNS_AT_ONCE: usize = 50;
/// The user has such an index under another name, or the collection has as many as it can.
const INDEX_NOT_MADE: [i32; 3] = [67, 85, 86];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Ids,
    Documents,
}

/// Those that have exactly one of `ids`, whatever the collation, each with its id's place.
pub(crate) async fn by_ids(
    server: &Server,
    place: &Place,
    ids: &[Id<'_>],
    wanted: Wanted,
) -> Result<Vec<(usize, Vec<u8>)>> {
    Ok(by_ids_within(server, place, ids, wanted, usize::MAX)
        .await?
        .unwrap_or_default())
}

async fn by_ids_within(
    server: &Server,
    place: &Place,
    ids: &[Id<'_>],
    wanted: Wanted,
    mut most: usize,
) -> Result<Option<Vec<(usize, Vec<u8>)>>> {
    let spelling = |id: Element| {
        let mut text = Vec::new();
        bson::write_key(id, &mut text).map(|()| text)
    };
    let places = ids
        .iter()
        .zip(0..)
        .map(|(id, at)| Ok((spelling(id.element())?, at)));
    let (places, mut all) = (places.collect::<Result<HashMap<_, usize>>>()?, Vec::new());
    for ids in ids.chunks(IDS_AT_ONCE) {
        let filter = bson::document(|out| any_of("_id", ids.iter().map(|it| it.element()), out));
        let Some(found) = server
            .find(&place.db, find(place, raw(filter), wanted), most)
            .await?
        else {
            return Ok(None);
        };
        for document in found {
            most -= document.len();
            let at = places.get(&spelling(id_of(&document)?)?);
            all.extend(at.map(|&at| (at, document)));
        }
    }
    Ok(Some(all))
}

pub(crate) async fn documents(
    server: &Server,
    place: &Place,
    ids: &[Bytes],
) -> Result<Option<Vec<Document>>> {
    let asked = Vec::from_iter(ids.iter().map(|id| Id(id)));
    let most = if ids.len() == 1 {
        usize::MAX
    } else {
        MOST_BYTES
    };
    let found = by_ids_within(server, place, &asked, Wanted::Documents, most).await?;
    let document = |(at, body): (usize, Vec<u8>)| Document {
        id: ids[at].clone(),
        body: body.into(),
    };
    Ok(found.map(|found| found.into_iter().map(document).collect()))
}

pub(crate) async fn by_digests(
    server: &Server,
    place: &Place,
    digests: &[&str],
) -> Result<Option<Vec<Document>>> {
    let mut all = Vec::new();
    for digests in digests.chunks(PATTERNS_AT_ONCE) {
        let pattern = |digest: &&str| {
            Some(Regex {
                pattern: format!(r"^\Q{digest}\E").try_into().ok()?,
                options: cstr!("").into(),
            })
        };
        let filter =
            rawdoc! {"_id": {"$in": RawArrayBuf::from_iter(digests.iter().filter_map(pattern))}};
        match all_of(server, place, find(place, filter, Wanted::Ids)).await? {
            Some(found) => all.extend(found),
            None => return Ok(None),
        }
    }
    Ok(Some(all))
}

/// Each column is matched by itself, and text without regard to case or accents, as MySQL may.
pub(crate) async fn having(
    server: &Server,
    collection: &Collection,
    target: &Target,
    (columns, values): (&[usize], &[&[Value<'_>]]),
) -> Result<Option<Vec<Document>>> {
    let (form, place) = (RowForm::new(target)?, &collection.place);
    let (mut filter, mut key, mut has_text) = (Vec::new(), RawDocumentBuf::new(), false);
    let start = open(&mut filter);
    for (at, &column) in columns.iter().enumerate() {
        let name = form.name(column);
        let is_path = name.is_empty() || name.starts_with('$') || name.contains('.');
        let (false, Ok(field)) = (is_path, <&mongodb::bson::raw::CStr>::try_from(name)) else {
            return Ok(None);
        };
        key.append(field, 1);
        let encoded = values.iter().map(|row| form.encode(column, row[at]));
        let encoded = encoded.collect::<Result<Vec<_>>>()?;
        has_text |= encoded.iter().any(|it| it[0] == kind::STRING);
        any_of(name, encoded.iter().map(|it| Id(it).element()), &mut filter);
    }
    close(&mut filter, start);
    let collation = match has_text {
        true => rawdoc! {"locale": "en", "strength": 1},
        false => rawdoc! {"locale": "simple"},
    };
    let name = Vec::from_iter(columns.iter().map(|&column| form.name(column))).join("_");
    if !lock(&collection.searched).contains(&name) {
        let index = rawdoc! {"key": key, "name": format!("_rowtide_{name}"), "collation": collation.clone()};
        let made = forgiving(&INDEX_NOT_MADE, server.create_index(place, index).await);
        made.during(|| format!("cannot index the foreign key of {place}"))?;
        lock(&collection.searched).insert(name);
    }
    let mut command = find(place, raw(filter), Wanted::Documents);
    command.append(cstr!("collation"), collation);
    all_of(server, place, command).await
}

async fn all_of(
    server: &Server,
    place: &Place,
    command: RawDocumentBuf,
) -> Result<Option<Vec<Document>>> {
    let document = |body: Vec<u8>| {
        let id = Id::bytes_of(id_of(&body)?).into();
        Ok(Document {
            id,
            body: body.into(),
        })
    };
    let found = server.find(&place.db, command, MOST_BYTES).await?;
    found
        .map(|found| found.into_iter().map(document).collect())
        .transpose()
}

pub(crate) fn find(place: &Place, filter: RawDocumentBuf, wanted: Wanted) -> RawDocumentBuf {
    let mut command = rawdoc! {"find": &*place.name, "filter": filter, "batchSize": 1_000_000};
    if wanted == Wanted::Ids {
        command.append(cstr!("projection"), rawdoc! {"_id": 1});
    }
    command
}

/// Appends `name: {$in: values}`.
fn any_of<'a>(name: &str, values: impl Iterator<Item = Element<'a>>, out: &mut Vec<u8>) {
    member(kind::DOCUMENT, name, out);
    let test = open(out);
    member(kind::ARRAY, "$in", out);
    let list = open(out);
    for (index, value) in values.enumerate() {
        member(value.kind, itoa::Buffer::new().format(index), out);
        out.extend_from_slice(value.bytes);
    }
    close(out, list);
    close(out, test);
}
