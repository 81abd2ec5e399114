//! Where the stream stands, and where a dump can start.
//!
//! A [`Position`] is a file and an offset, which order all transactions of one server, with or
//! without GTIDs. After a failover the GTID set finds our place on the new server, and its files are
//! numbered on from the old one's, so positions still only grow.

use rowtide_model::{Checkpoint, Entries, FORMAT, Position, Result};
use rowtide_mysql_binlog::{Coordinates, Gtids, Start};
use serde::{Deserialize, Serialize};

use crate::handover::Sent;

const ENTRY: &str = "source.position";
const OFFSET_BITS: u32 = 40;

/// The server whose binlog we read, and how its files are counted in positions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub server: String,
    first_file: u32,
    first_index: u32,
}

impl Lineage {
    /// One whose positions, from `first_file` on, are all greater than `after`.
    pub fn new(server: String, first_file: u32, after: Position) -> Self {
        Self {
            server,
            first_file,
            first_index: (after.log >> OFFSET_BITS) as u32 + 1,
        }
    }

    pub fn position(&self, at: Coordinates) -> Position {
        let index =
            u64::from(self.first_index) + u64::from(at.file.saturating_sub(self.first_file));
        Position::at(index << OFFSET_BITS | at.offset)
    }

    /// `None` for a position on an earlier server.
    pub fn coordinates(&self, position: Position) -> Option<Coordinates> {
        let files = ((position.log >> OFFSET_BITS) as u32).checked_sub(self.first_index)?;
        Some(Coordinates {
            file: self.first_file + files,
            offset: position.log & ((1 << OFFSET_BITS) - 1),
        })
    }
}

/// A place between two transactions, with all that it takes to go on from there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Anchor {
    pub position: Position,
    /// The number of the last file seen, and when it was made: a reset log uses its names again.
    pub file: Option<(u32, u32)>,
    /// Every transaction before this place.
    pub gtids: Gtids,
    /// Whether the latest transaction had a GTID. Otherwise the set does not tell our place.
    pub has_gtids: bool,
    /// Until it has passed this, only the set tells what was read: another server may have logged
    /// the same transactions in another order, and a set read beside a busy log lags behind it.
    pub by_gtid_until: Option<Position>,
}

impl Anchor {
    pub fn start(&self, lineage: &Lineage) -> Start {
        match lineage.coordinates(self.position) {
            Some(at) if self.by_gtid_until.is_none() => Start::At(at),
            _ => Start::After(self.gtids.clone()),
        }
    }

    /// Takes note that the log has been read up to `position`.
    pub fn reach(&mut self, position: Position) {
        self.position = self.position.max(position);
        self.by_gtid_until.take_if(|until| *until <= position);
    }
}

/// The anchors that are stored. While a table is copied, the runtime comes back for the changes
/// after its snapshot, so one anchor stays behind whatever it may still ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Anchors {
    format: u32,
    pub lineage: Lineage,
    pub latest: Anchor,
    base: Anchor,
    /// Becomes the base once it is durable.
    #[serde(skip)]
    next_base: Option<Anchor>,
    /// The name of a binlog file without its number.
    #[serde(default)]
    pub file_stem: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_by_another: Option<Sent>,
}

/// The entry, with both anchors spelt out for other readers of the binlog.
#[derive(Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    anchors: &'a Anchors,
    places: [Option<Place<'a>>; 2],
}

#[derive(Serialize)]
struct Place<'a> {
    position: Position,
    file: String,
    offset: u64,
    gtids: Option<&'a Gtids>,
}

impl Anchors {
    pub fn new(lineage: Lineage, anchor: Anchor) -> Self {
        Self {
            format: FORMAT,
            lineage,
            latest: anchor.clone(),
            base: anchor,
            next_base: None,
            file_stem: String::new(),
            sent_by_another: None,
        }
    }

    pub fn load(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        checkpoint.get(ENTRY)
    }

    pub fn store(&self, entries: &mut Entries) {
        let places = [&self.latest, &self.base].map(|anchor| {
            let at = self.lineage.coordinates(anchor.position)?;
            Some(Place {
                position: anchor.position,
                file: self.file_name(at.file),
                offset: at.offset,
                gtids: anchor.has_gtids.then_some(&anchor.gtids),
            })
        });
        let anchors = self;
        entries.set(ENTRY, &Stored { anchors, places });
    }

    pub fn file_name(&self, number: u32) -> String {
        format!("{}.{number:06}", self.file_stem)
    }

    /// The last one that is not past `position`.
    pub fn before(&self, position: Position) -> &Anchor {
        match self.latest.position <= position {
            true => &self.latest,
            false => &self.base,
        }
    }

    /// Nothing before this is ever read again.
    pub fn oldest(&self) -> Position {
        self.base.position
    }

    /// Says whether anything has changed.
    pub fn advance(&mut self, latest: &Anchor, durable: Position) -> bool {
        if self.latest == *latest {
            return false;
        }
        let earlier = std::mem::replace(&mut self.latest, latest.clone());
        if earlier.position <= durable {
            (self.base, self.next_base) = (earlier, None);
        } else if let Some(base) = self.next_base.take_if(|next| next.position <= durable) {
            self.base = base;
        }
        self.next_base.get_or_insert_with(|| latest.clone());
        true
    }
}

#[test]
fn opens_what_format_1_stored() {
    let sample = include_str!("../../../tests/stored/1/mysql-checkpoint.json");
    let sample: Checkpoint = serde_json::from_str(sample).unwrap();
    let mut again = Entries::default();
    Anchors::load(&sample).unwrap().unwrap().store(&mut again);
    assert_eq!(again.0[ENTRY].as_ref(), sample.0.get(ENTRY));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(file: u32, offset: u64) -> Coordinates {
        Coordinates { file, offset }
    }

    fn anchor(log: u64) -> Anchor {
        Anchor {
            position: Position::at(log),
            file: Some((7, 1_800_000_000)),
            gtids: Gtids::default(),
            has_gtids: false,
            by_gtid_until: None,
        }
    }

    #[test]
    fn my19_positions_grow_past_4_gib_across_files_and_across_servers() {
        let old = Lineage::new("a".into(), 900, Position::default());
        let places = [at(900, 4), at(900, 5 << 30), at(901, 4)];
        let positions = places.map(|place| old.position(place));
        assert!(positions.is_sorted());
        assert_eq!(positions.map(|it| old.coordinates(it)), places.map(Some));

        let new = Lineage::new("b".into(), 1, positions[2]);
        assert!(new.position(at(1, 4)) > positions[2]);
        assert_eq!(new.coordinates(positions[2]), None);
    }

    #[test]
    fn an_anchor_stays_behind_what_is_durable() {
        let lineage = Lineage::new("a".into(), 1, Position::default());
        let mut anchors = Anchors::new(lineage, anchor(10));
        for (latest, durable, base) in [
            (20, 10, 10),
            (30, 15, 10),
            (40, 25, 20),
            (50, 25, 20),
            (60, 45, 40),
            (70, 60, 60),
        ] {
            assert!(anchors.advance(&anchor(latest), Position::at(durable)));
            assert_eq!(anchors.before(Position::at(durable)), &anchor(base));
            assert_eq!(anchors.before(Position::at(latest)), &anchor(latest));
        }
    }

    #[test]
    fn a_stored_position_is_read_back_unless_it_is_from_a_later_release() {
        let lineage = Lineage::new("a".into(), 1, Position::default());
        let (anchors, mut entries) = (Anchors::new(lineage, anchor(10)), Entries::default());
        anchors.store(&mut entries);
        let mut checkpoint = Checkpoint::default();
        checkpoint.apply(entries);
        assert_eq!(Anchors::load(&checkpoint).unwrap(), Some(anchors));

        checkpoint
            .0
            .insert(ENTRY.into(), serde_json::json!({"format": 2}));
        let error = Anchors::load(&checkpoint).unwrap_err();
        assert_eq!(error.remedy(), Some("upgrade Rowtide"));
    }
}
