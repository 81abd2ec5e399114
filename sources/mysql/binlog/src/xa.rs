//! XA transactions, whose rows are logged when they are prepared and count when they commit.

use std::collections::{HashMap, HashSet};

use rowtide_model::Result;

use crate::assembler::{Ending, Group};
use crate::input::Input;

/// Of all prepared transactions together. The others are read again when they commit.
const HELD_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Xid {
    format: u32,
    global: Vec<u8>,
    branch: Vec<u8>,
}

impl Xid {
    /// As an XA PREPARE event has it.
    pub fn read(input: &mut Input) -> Result<Self> {
        let (format, global, branch) = (input.number(4)?, input.number(4)?, input.number(4)?);
        Ok(Self {
            format: format as u32,
            global: input.take(global as usize)?.to_vec(),
            branch: input.take(branch as usize)?.to_vec(),
        })
    }

    /// As the server writes it in SQL: `X'6162',X'',1`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = str::from_utf8(text).ok()?.splitn(3, ',');
        let mut bytes = || hex::decode(parts.next()?.strip_prefix("X'")?.strip_suffix('\'')?).ok();
        let (global, branch) = (bytes()?, bytes()?);
        Some(Self {
            format: parts.next()?.parse::<i128>().ok()? as u32,
            global,
            branch,
        })
    }
}

/// The transactions that are prepared, as of a place in the log.
#[derive(Default)]
pub(crate) struct Prepared {
    groups: HashMap<Xid, Group>,
    held_bytes: usize,
}

impl Prepared {
    /// The group whose content this one commits, if any. The error is the id of a transaction
    /// that it commits, and that was prepared before all that has been read.
    pub fn settle(&mut self, group: Group) -> Result<Option<Group>, Xid> {
        match &group.ending {
            Ending::Plain => return Ok(Some(group)),
            Ending::XaCommit(xid) => return self.take(xid).map(Some).ok_or_else(|| xid.clone()),
            Ending::XaPrepare(xid) => self.insert(xid.clone(), group),
            Ending::XaRollback(xid) => {
                // One that was never prepared has its content in this very group.
                let mut undone = self.take(xid).unwrap_or(group);
                undone.content.roll_back();
                return Ok(undone.content.has_statements.then_some(undone));
            }
        }
        Ok(None)
    }

    fn insert(&mut self, xid: Xid, mut group: Group) {
        self.take(&xid);
        if held_bytes(&group) > HELD_BYTES - self.held_bytes {
            group.content.let_go();
        }
        self.held_bytes += held_bytes(&group);
        self.groups.insert(xid, group);
    }

    pub fn take(&mut self, xid: &Xid) -> Option<Group> {
        let group = self.groups.remove(xid)?;
        self.held_bytes -= held_bytes(&group);
        Some(group)
    }

    /// Takes in what a search has found.
    pub fn learn(&mut self, search: Search) {
        for (xid, group) in search.found {
            if !self.groups.contains_key(&xid) {
                self.insert(xid, group);
            }
        }
    }
}

fn held_bytes(group: &Group) -> usize {
    match group.content.is_held() {
        true => group.content.bytes,
        false => 0,
    }
}

/// Finds the transactions that are prepared at some place, from the files before it, latest first.
/// An id may be used again, so one that a later file ends is not taken from an earlier one.
#[derive(Default)]
pub(crate) struct Search {
    found: HashMap<Xid, Group>,
    ended_later: HashSet<Xid>,
    open_in_file: HashMap<Xid, Group>,
    ended_in_file: Vec<Xid>,
}

impl Search {
    pub fn note(&mut self, group: Group) {
        match &group.ending {
            Ending::Plain => {}
            Ending::XaPrepare(xid) => _ = self.open_in_file.insert(xid.clone(), group),
            Ending::XaCommit(xid) | Ending::XaRollback(xid) => {
                if self.open_in_file.remove(xid).is_none() {
                    self.ended_in_file.push(xid.clone());
                }
            }
        }
    }

    pub fn end_file(&mut self) {
        for (xid, group) in self.open_in_file.drain() {
            if !self.ended_later.contains(&xid) {
                self.found.entry(xid).or_insert(group);
            }
        }
        self.ended_later.extend(self.ended_in_file.drain(..));
    }

    pub fn has_found(&self, xid: &Xid) -> bool {
        self.found.contains_key(xid)
    }
}
