//! How a change travels from the encoder to the writer: a head, the new row, the old row.

use rowtide_model::Arena;

use crate::dialect::{Cell, Form, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub table: u32,
    pub kind: Kind,
    pub form: Form,
    /// Whether the new row has absent cells.
    pub holes: bool,
    /// Whether the source has values for some of those, so that only a row that is there completes it.
    pub partial: bool,
    pub superseded: bool,
    /// Whether it is a foreign key's action, which is laid out otherwise: see `cascade`.
    pub cascade: bool,
    /// As [`Origin::serial`](rowtide_model::Origin::serial).
    pub serial: u64,
    /// The rows' lengths. In a mirror, a change that keeps its key has no old row.
    pub new: u32,
    pub old: u32,
}

impl Head {
    pub const BYTES: usize = 22;

    /// For whole rows in the plain form, whose lengths are yet to be filled in.
    #[inline]
    pub fn plain(table: u32, kind: Kind) -> Self {
        Self {
            table,
            kind,
            form: Form::Plain,
            holes: false,
            partial: false,
            superseded: false,
            cascade: false,
            serial: 0,
            new: 0,
            old: 0,
        }
    }

    #[inline]
    pub fn write(&self, out: &mut [u8]) {
        let flags = [
            self.form == Form::Packed,
            self.holes,
            self.partial,
            self.superseded,
            self.cascade,
        ];
        out[..4].copy_from_slice(&self.table.to_ne_bytes());
        out[4] = self.kind as u8;
        out[5] = flags
            .iter()
            .rev()
            .fold(0, |bits, flag| bits << 1 | u8::from(*flag));
        out[6..10].copy_from_slice(&self.new.to_ne_bytes());
        out[10..14].copy_from_slice(&self.old.to_ne_bytes());
        out[14..22].copy_from_slice(&self.serial.to_ne_bytes());
    }

    #[inline]
    fn read(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let flag = |bit: u8| bytes[5] >> bit & 1 == 1;
        let length = |at: usize| Some(u32::from_ne_bytes(*bytes[at..].first_chunk()?));
        Some(Self {
            table: u32::from_ne_bytes(*bytes.first_chunk()?),
            kind: [Kind::Insert, Kind::Update, Kind::Delete, Kind::Truncate][usize::from(bytes[4])],
            form: if flag(0) { Form::Packed } else { Form::Plain },
            holes: flag(1),
            partial: flag(2),
            superseded: flag(3),
            cascade: flag(4),
            new: length(6)?,
            old: length(10)?,
            serial: u64::from_ne_bytes(*bytes.last_chunk()?),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub head: Head,
    pub new: Row<'a>,
    pub old: Row<'a>,
}

pub fn changes(mut batch: &[u8]) -> impl Iterator<Item = Change<'_>> {
    std::iter::from_fn(move || {
        let head = Head::read(batch.split_off(..Head::BYTES)?.try_into().ok()?)?;
        let (new, old) = (
            Row(batch.split_off(..head.new as usize)?),
            Row(batch.split_off(..head.old as usize)?),
        );
        Some(Change { head, new, old })
    })
}

/// Appends a change whose rows are given in pieces.
pub fn push(mut head: Head, new: &[&[u8]], old: &[&[u8]], out: &mut Vec<u8>) {
    let length = |pieces: &[&[u8]]| pieces.iter().map(|piece| piece.len() as u32).sum();
    (head.new, head.old) = (length(new), length(old));
    let mut bytes = [0; Head::BYTES];
    head.write(&mut bytes);
    out.extend_from_slice(&bytes);
    (new.iter().chain(old)).for_each(|piece| out.extend_from_slice(piece));
}

impl<'a> Row<'a> {
    /// The same row, with its absent cells taken from `earlier`.
    pub fn over(self, earlier: Self, arena: &'a Arena) -> Self {
        let cells = self.framed().zip(earlier.framed());
        let cells = cells.map(|(new, earlier)| if new == Cell::ABSENT { earlier } else { new });
        Row(joined(cells, arena))
    }
}

impl<'a> Change<'a> {
    /// As it came.
    pub fn to_bytes(self) -> Box<[u8]> {
        let mut head = [0; Head::BYTES];
        self.head.write(&mut head);
        [&head, self.new.0, self.old.0].concat().into()
    }

    pub fn has_old(&self) -> bool {
        self.head.old > 0
    }

    /// The same change, with what it leaves absent taken from the state before it.
    pub fn over(mut self, earlier: &Self, arena: &'a Arena) -> Self {
        if !self.head.holes {
            return self;
        }
        self.new = self.new.over(earlier.new, arena);
        self.head.holes = earlier.head.holes;
        self.head.partial &= earlier.head.partial;
        self.head.superseded |= earlier.head.superseded;
        self
    }
}

pub fn joined<'a, 'b>(cells: impl Iterator<Item = &'b [u8]>, arena: &'a Arena) -> &'a [u8] {
    let mut bytes = bumpalo::collections::Vec::new_in(arena);
    cells.for_each(|cell| bytes.extend_from_slice_copy(cell));
    bytes.into_bump_slice()
}

/// The bytes that tell a row from others: the cells of its key.
#[inline]
pub fn key_of<'a>(row: Row<'a>, key: &[usize], arena: &'a Arena) -> &'a [u8] {
    match key {
        [_] => row.pick(key).next().unwrap_or_default(),
        _ => joined(row.pick(key), arena),
    }
}

/// The columns in which the row has a value or NULL.
pub fn present(row: Row<'_>) -> impl Iterator<Item = usize> {
    row.framed()
        .enumerate()
        .filter(|(_, cell)| *cell != Cell::ABSENT)
        .map(|(index, _)| index)
}
