//! What `binlog_row_value_options=PARTIAL_JSON` logs in place of a document: a list of replacements,
//! insertions and removals, each at a path.
//!
//! They are applied to the text of the document as it was. That text is our own, so its spacing is
//! known, and its keys stand in the server's order: shorter ones first, then by their bytes.

use std::borrow::Cow;
use std::ops::Range;

use rowtide_model::Arena;

use crate::bytes::{byte, counted};
use crate::fault::{Decoded, OrMalformed};
use crate::reader::without_escaped_nul;

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// `strips_nul` says that `before` has lost its NUL characters, so the paths must lose theirs.
pub(crate) fn apply<'a>(
    before: &str,
    mut diffs: &[u8],
    strips_nul: bool,
    arena: &'a Arena,
) -> Decoded<&'a [u8]> {
    let mut text = before.as_bytes().to_vec();
    while !diffs.is_empty() {
        let operation = byte(&mut diffs)?;
        let path = str::from_utf8(counted(&mut diffs)?).ok().or_malformed()?;
        let path = match strips_nul {
            true => Cow::from(without_escaped_nul(path)),
            false => path.into(),
        };
        let value = match operation {
            REMOVE => &[],
            _ => super::text(counted(&mut diffs)?, arena)?,
        };
        let (span, replacement) = edit(&text, operation, &path, value).or_malformed()?;
        text.splice(span, replacement);
    }
    Ok(arena.alloc_slice_copy(&text))
}

/// What part of `text` gives way to what.
fn edit(text: &[u8], operation: u8, path: &str, value: &[u8]) -> Option<(Range<usize>, Vec<u8>)> {
    let (mut path, mut start) = (path.strip_prefix('$')?, 0);
    let (members, leg, place) = loop {
        let leg = Leg::take(&mut path)?;
        let members = members(text, start, matches!(leg, Leg::Key(_)))?;
        let place = leg.find(&members);
        if path.is_empty() {
            break (members, leg, place);
        }
        start = members[place.ok()?].value;
    };
    Some(match (operation, place, &leg) {
        (REPLACE, Ok(place), _) => (members[place].value..members[place].end, value.to_vec()),
        (REMOVE, Ok(place), _) => {
            let (member, next) = (&members[place], members.get(place + 1));
            let span = match (next, place.checked_sub(1)) {
                (Some(next), _) => member.start..next.start,
                (None, Some(previous)) => members[previous].end..member.end,
                (None, None) => member.start..member.end,
            };
            (span, Vec::new())
        }
        (INSERT, Ok(place), Leg::Index(_) | Leg::FromLast(_)) | (INSERT, Err(place), _) => {
            let member = match &leg {
                Leg::Key(key) => [&serde_json::to_vec(key).ok()?[..], b": ", value].concat(),
                _ => value.to_vec(),
            };
            match (members.get(place), members.last()) {
                (Some(next), _) => (next.start..next.start, [&member[..], b", "].concat()),
                (None, Some(last)) => (last.end..last.end, [b", ", &member[..]].concat()),
                (None, None) => (start + 1..start + 1, member),
            }
        }
        _ => return None,
    })
}

/// One step of a path.
enum Leg<'a> {
    Key(Cow<'a, str>),
    Index(usize),
    FromLast(usize),
}

impl<'a> Leg<'a> {
    fn take(path: &mut &'a str) -> Option<Self> {
        if let Some(rest) = path.strip_prefix('[') {
            let index;
            (index, *path) = rest.split_once(']')?;
            return Some(match index.strip_prefix("last") {
                Some("") => Self::FromLast(0),
                Some(back) => Self::FromLast(back.strip_prefix('-')?.parse().ok()?),
                None => Self::Index(index.parse().ok()?),
            });
        }
        let rest = path.strip_prefix('.')?;
        let key;
        if rest.starts_with('"') {
            (key, *path) = rest.split_at(string_end(rest.as_bytes(), 0)?);
            return unquote(key.as_bytes()).map(Self::Key);
        }
        (key, *path) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        Some(Self::Key(key.into()))
    }

    /// Which member it names, or else where that would be inserted.
    fn find(&self, members: &[Member]) -> Result<usize, usize> {
        match self {
            Self::Key(key) => {
                let is_before = |it: &&Member| (it.key.len(), &it.key) < (key.len(), key);
                (members.iter().position(|member| member.key == *key))
                    .ok_or_else(|| members.iter().take_while(is_before).count())
            }
            Self::Index(index) if *index < members.len() => Ok(*index),
            Self::Index(_) => Err(members.len()),
            Self::FromLast(back) => (members.len().checked_sub(back.saturating_add(1))).ok_or(0),
        }
    }
}

/// Of an object or an array. The numbers are places in the text.
struct Member<'a> {
    key: Cow<'a, str>,
    start: usize,
    value: usize,
    end: usize,
}

/// The members of the container that opens at `start`.
fn members(text: &[u8], start: usize, is_object: bool) -> Option<Vec<Member<'_>>> {
    let [open, close] = if is_object { *b"{}" } else { *b"[]" };
    let (mut members, mut end) = (Vec::new(), start + 1);
    (*text.get(start)? == open).then_some(())?;
    while *text.get(end)? != close {
        let start = end + if members.is_empty() { 0 } else { b", ".len() };
        let (key, value) = if is_object {
            let key_end = string_end(text, start)?;
            (unquote(&text[start..key_end])?, key_end + b": ".len())
        } else {
            (Cow::default(), start)
        };
        end = value_end(text, value)?;
        members.push(Member {
            key,
            start,
            value,
            end,
        });
    }
    Some(members)
}

/// Where the member's value that begins at `place` ends.
fn value_end(text: &[u8], mut place: usize) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        match text.get(place)? {
            b'"' => place = string_end(text, place)? - 1,
            b',' | b']' | b'}' if depth == 0 => return Some(place),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        place += 1;
    }
}

/// The place after the string whose opening quote is at `start`.
fn string_end(text: &[u8], start: usize) -> Option<usize> {
    let mut place = start + 1;
    loop {
        place += memchr::memchr2(b'"', b'\\', text.get(place..)?)?;
        match text[place] {
            b'"' => return Some(place + 1),
            _ => place += 2,
        }
    }
}

fn unquote(quoted: &[u8]) -> Option<Cow<'_, str>> {
    match quoted.contains(&b'\\') {
        true => serde_json::from_slice(quoted).ok().map(Cow::Owned),
        false => serde_json::from_slice(quoted).ok().map(Cow::Borrowed),
    }
}
