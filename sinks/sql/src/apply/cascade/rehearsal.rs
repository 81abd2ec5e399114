//! Plays a stretch through on the rows that are known, and writes down what its causes do to them.
//!
//! The result is right if it wants nothing: every value that a cause has sought was then read, and
//! every later change to a row with it was seen here. Where a change cannot be followed in memory,
//! the stretch ends before it, and the next one starts from what the target holds.

use std::collections::VecDeque;

use rowtide_model::cascade::Effect;
use rowtide_model::design::Reaction;
use rowtide_model::{Arena, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cause::Cause;
use super::doubt::Doubt;
use super::logbook::Logbook;
use super::lookup::{Found, Probe, Wants};
use super::rows::{Fate, Rows, cells_of, value_of};
use super::spelling::{Speller, Spellings};
use super::web::Web;
use crate::apply::frame::{Change, Kind, joined};
use crate::dialect::{Cell, Dialect, Form, Row};

pub struct Rehearsed {
    /// How many of the stretch's changes it has got through.
    pub taken: usize,
    /// Those, with ordinary changes in the place of the causes.
    pub changes: Vec<u8>,
    /// For a page, the causes that its rows give rise to.
    pub sequels: Vec<u8>,
    pub wants: Wants,
    pub doubt: Option<Doubt>,
}

enum Halt {
    /// The stretch must end before this change.
    Cut,
    Doubt(Doubt),
}

pub fn rehearse<'a>(
    dialect: &'a dyn Dialect,
    web: &'a Web,
    changes: &[Change<'a>],
    found: &'a Found,
    arena: &'a Arena,
) -> Result<Rehearsed> {
    let mut rehearsal = Rehearsal {
        dialect,
        web,
        found,
        arena,
        rows: Rows::new(web, arena),
        written: FxHashMap::default(),
        respelt: FxHashSet::default(),
        wants: Wants::default(),
        sequels: Vec::new(),
    };
    for (member, cells) in &found.rows {
        rehearsal.rows.add(*member, Row(cells), true);
    }
    let (mut logbook, mut taken, mut doubt) = (Logbook::new(dialect, web, arena), 0, None);
    for change in changes {
        let outcome = if change.head.cascade {
            let cause = Cause::of(change);
            match rehearsal.act(cause, taken) {
                Ok(touched) => Ok(logbook.add_effects(&cause, &touched, &rehearsal.rows)?),
                Err(halt) => Err((halt, cause.committed_ms)),
            }
        } else {
            let is_news = rehearsal.follow(change);
            if matches!(is_news, Ok(true)) {
                logbook.add(change);
            }
            is_news.map(drop).map_err(|halt| (halt, 0))
        };
        match outcome {
            Ok(()) => taken += 1,
            Err((Halt::Cut, _)) => break,
            Err((Halt::Doubt(found), committed_ms)) => {
                doubt = Some(Doubt {
                    committed_ms,
                    ..found
                });
                break;
            }
        }
    }
    Ok(Rehearsed {
        taken,
        changes: logbook.end(),
        sequels: rehearsal.sequels,
        wants: rehearsal.wants,
        doubt,
    })
}

struct Rehearsal<'a> {
    dialect: &'a dyn Dialect,
    web: &'a Web,
    found: &'a Found,
    arena: &'a Arena,
    rows: Rows<'a>,
    /// For a link with text, the values that the stretch has written: those not yet sorted, and the rest.
    written: FxHashMap<usize, (Vec<&'a [u8]>, Spellings)>,
    /// The members of which a row was written anew from cells that may not be the source's own.
    respelt: FxHashSet<usize>,
    wants: Wants,
    sequels: Vec<u8>,
}

impl<'a> Rehearsal<'a> {
    fn want(&mut self, probe: Probe, value: &[u8]) {
        if !self.found.covers(probe, value) {
            let values = self.wants.rows.entry(probe).or_default();
            values.insert(value.into());
        }
    }

    /// Follows a logged change. Says `false` if a cause has made it already, as when a row that is
    /// deleted refers to itself.
    fn follow(&mut self, change: &Change<'a>) -> Result<bool, Halt> {
        let (web, arena, head) = (self.web, self.arena, change.head);
        let Some(index) = web.member(head.table) else {
            return Ok(true);
        };
        if head.kind == Kind::Truncate || head.form != Form::Plain {
            return Err(Halt::Cut);
        }
        let (member, table) = (&web.members[index], web.table(index));
        let data = |row: Row<'a>| {
            let cells = row.framed().take(table.data_columns().len());
            Row(&row.0[..cells.map(<[u8]>::len).sum()])
        };
        let new = data(change.new);
        let old = if change.has_old() {
            data(change.old)
        } else {
            new
        };
        let keyed = !table.key.is_empty();
        let place = (keyed || head.kind != Kind::Insert).then(|| self.rows.find(index, old));
        let place = place.flatten();
        let living = place.filter(|&it| self.rows.all[it].fate == Fate::Lives);
        if !keyed && head.kind != Kind::Insert && living.is_none() && self.may_be_read(index, old) {
            return Err(Halt::Cut);
        }
        if head.kind == Kind::Delete {
            place
                .into_iter()
                .for_each(|it| self.rows.all[it].fate = Fate::Deleted);
            return Ok(living == place);
        }

        let earlier = living.map(|it| self.rows.all[it].cells);
        let earlier = earlier.or((!keyed).then_some(old));
        let cells = match earlier.filter(|_| head.partial) {
            Some(earlier) => new.over(earlier, arena),
            None => new,
        };
        let has_gaps = |columns: &[usize]| cells.pick(columns).any(|it| it == Cell::ABSENT);
        if head.holes && has_gaps(if keyed { &member.read } else { &member.watched }) {
            if !head.partial || earlier.is_some() {
                // The target has filled them in, with its defaults.
                return Err(Halt::Cut);
            }
            let is_given = |&column: &usize| !has_gaps(&[column]);
            let mut own = member.own.iter().flat_map(|&link| &web.links[link].columns);
            let key = self.rows.identity(index, old);
            if own.any(is_given) || key != self.rows.identity(index, new) {
                // If it is not there either, the table is refilled once the update is applied.
                self.want(Probe::Key(index), key);
            }
            return Ok(true);
        }
        for &link in member
            .own
            .iter()
            .filter(|&&it| !web.links[it].texts.is_empty())
        {
            let value = value_of(cells, &web.links[link].columns, arena);
            self.written.entry(link).or_default().0.extend(value);
        }
        if let Some(place) = living {
            self.rows.all[place].fate = Fate::Deleted;
        }
        let was_read = head.partial && living.is_some_and(|it| self.rows.all[it].was_read);
        self.rows.add(index, cells, was_read);
        Ok(true)
    }

    /// Whether a keyless row that we do not find may be among those read, in another spelling.
    fn may_be_read(&self, member: usize, row: Row<'a>) -> bool {
        let has_alike = |&link: &usize| {
            let value = value_of(row, &self.web.links[link].columns, self.arena);
            let mut alike = value.into_iter().flat_map(|it| self.rows.having(link, it));
            alike.any(|place| self.rows.all[place].was_read)
        };
        self.respelt.contains(&member) || self.web.members[member].own.iter().any(has_alike)
    }

    /// Returns the rows that it has changed, each with its cells before.
    fn act(&mut self, first: Cause<'a>, number: usize) -> Result<Vec<(usize, Row<'a>)>, Halt> {
        let (web, arena) = (self.web, self.arena);
        let (mut due, mut touched) = (VecDeque::from([first]), Vec::new());
        while let Some(cause) = due.pop_front() {
            let Some(link) = self.admit(&cause)? else {
                continue;
            };
            let mut places = Vec::new();
            for value in self
                .other_spellings(link, &cause)?
                .into_iter()
                .chain([cause.sought])
            {
                self.want(Probe::Link(link), value);
                self.rows.take(link, value, &mut places);
            }
            if let Some(name) = web.links[link].derived.as_ref()
                && cause.new.is_some()
                && !places.is_empty()
            {
                let why = format!("the source has computed column {name} anew");
                let remedy = Some("leave the column out with column.exclude.list");
                return Err(Halt::Doubt(Doubt {
                    remedy,
                    ..Doubt::for_link(web, link, false, why)
                }));
            }
            for place in places {
                let held = &mut self.rows.all[place];
                let before = held.cells;
                if held.cause.replace(number) != Some(number) {
                    touched.push((place, before));
                }
                if held.was_read && cause.new.is_some() && web.members[cause.member].respells {
                    self.respelt.insert(cause.member);
                }
                let after = cause
                    .new
                    .map(|new| put(before, &web.links[link].columns, new, arena));
                match after {
                    Some(after) => self.rows.set(place, after),
                    None => held.fate = Fate::TakenAlong,
                }
                for &next in &web.members[cause.member].dependants {
                    match self.sequel(&cause, next, before, after)? {
                        Some(sequel) if self.found.is_page => sequel.write(0, &mut self.sequels),
                        sequel => due.extend(sequel),
                    }
                }
            }
        }
        Ok(touched)
    }

    /// What the link does about a change to its parent's row.
    fn sequel(
        &self,
        cause: &Cause<'a>,
        index: usize,
        before: Row<'a>,
        after: Option<Row<'a>>,
    ) -> Result<Option<Cause<'a>>, Halt> {
        let (link, arena) = (&self.web.links[index], self.arena);
        let own = cause.link.map(|it| &self.web.links[it].key.columns);
        let effect = own.filter(|_| after.is_some());
        let reaction = link
            .key
            .reaction(effect.map_or(Effect::Deletes, |it| Effect::Sets(it)));
        let Some(reaction) = reaction else {
            return Ok(None);
        };
        let deletes = after.is_none() && reaction == Reaction::Cascade;
        if link.parent_columns.is_empty() {
            return self.pass_over(index, deletes).map(|()| None);
        }
        let Some(sought) = value_of(before, &link.parent_columns, arena) else {
            return Ok(None);
        };
        let new = match after.map(|after| cells_of(after, &link.parent_columns, arena)) {
            Some(new) if new == sought => return Ok(None),
            new if reaction == Reaction::Cascade => new,
            _ => Some(joined(
                link.parent_columns.iter().map(|_| &Cell::NULL[..]),
                arena,
            )),
        };
        Ok(Some(Cause {
            member: link.child,
            link: Some(index),
            sought,
            new,
            ..*cause
        }))
    }

    /// For a link whose rows cannot be found. That is no harm if all that it reaches await a copy.
    fn pass_over(&self, index: usize, deletes: bool) -> Result<(), Halt> {
        let (web, child) = (self.web, self.web.links[index].child);
        if web.members[child].bound.is_some() {
            let (why, remedy) = web.blindness(index);
            let doubt = Doubt::for_link(web, index, deletes, why);
            let remedy = Some(remedy);
            return Err(Halt::Doubt(Doubt { remedy, ..doubt }));
        }
        self.doubt_for_copy_of(child, web.beyond(index, deletes).iter().copied())
    }

    fn doubt_for_copy_of(
        &self,
        member: usize,
        lost: impl Iterator<Item = usize>,
    ) -> Result<(), Halt> {
        let mut lost = lost.peekable();
        if lost.peek().is_none() {
            return Ok(());
        }
        let why = format!("{} is being copied", self.web.members[member].source);
        Err(Halt::Doubt(Doubt::new(lost, why)))
    }

    /// The cause's link, if its rows can be found. `None` if it is moot.
    fn admit(&self, cause: &Cause<'a>) -> Result<Option<usize>, Halt> {
        let (web, deletes) = (self.web, cause.new.is_none());
        let member = &web.members[cause.member];
        let Some(index) = cause.link else {
            let why = format!("{} no longer takes such a change", member.source);
            let doubt = Doubt::from_here_on(web, cause.member, why);
            return if doubt.members.is_empty() {
                Ok(None)
            } else {
                Err(Halt::Doubt(doubt))
            };
        };
        let link = &web.links[index];
        if link.columns.is_empty() {
            return self.pass_over(index, deletes).map(|()| None);
        }
        if member.is_incomplete {
            // A row that is yet to be copied may have children that were, or move to a part that was.
            let key = &web.table(cause.member).key;
            let moves = !deletes && link.columns.iter().any(|it| key.contains(it));
            let lost = web.beyond(index, deletes).iter().copied();
            self.doubt_for_copy_of(cause.member, lost.chain(moves.then_some(cause.member)))?;
        }

        Ok(Some(index))
    }

    /// The values besides the one sought that the source has taken for it.
    fn other_spellings(&mut self, index: usize, cause: &Cause<'a>) -> Result<Vec<&'a [u8]>, Halt> {
        let (dialect, link) = (self.dialect, &self.web.links[index]);
        if link.texts.is_empty() {
            return Ok(Vec::new());
        }
        let speller = Speller { dialect, link };
        cause.new.into_iter().for_each(|new| speller.note(new));
        let is_beyond_doubt = speller.is_beyond_doubt(cause.sought);
        if is_beyond_doubt != Some(false) {
            self.wants
                .surveys
                .extend(is_beyond_doubt.is_none().then_some(index));
            return Ok(Vec::new());
        }
        let (unsorted, written) = self.written.entry(index).or_default();
        unsorted.drain(..).for_each(|it| written.add(speller, it));
        // Whether one that we cannot judge is a stray at all, the target can tell once it has it.
        let mut spellings = written.of(speller, cause.sought).ok_or(Halt::Cut)?;
        match self.found.strays.get(&index) {
            None => drop(self.wants.strays.insert(index)),
            Some(strays) => {
                let strays = strays.as_ref().and_then(|it| it.of(speller, cause.sought));
                spellings.extend(strays.ok_or_else(|| {
                    let name = &link.key.name;
                    let why =
                        format!("a row may spell the text of {name} otherwise than its parent");
                    Halt::Doubt(Doubt::for_link(self.web, index, cause.new.is_none(), why))
                })?);
            }
        }
        // A row that has the new value already would be found for ever.
        spellings.retain(|it| Some(*it) != cause.new);
        Ok(Vec::from_iter(
            spellings.iter().map(|it| &*self.arena.alloc_slice_copy(it)),
        ))
    }
}

/// `row` with `cells` in the given columns.
fn put<'a>(row: Row<'a>, columns: &[usize], cells: &'a [u8], arena: &'a Arena) -> Row<'a> {
    let cell = |(index, own)| {
        let place = columns.iter().position(|column| *column == index);
        place
            .and_then(|it| Row(cells).framed().nth(it))
            .unwrap_or(own)
    };
    Row(joined(row.framed().enumerate().map(cell), arena))
}
