//! Rows from the binlog.
//!
//! An image is a bit for each column that it includes, set for NULL, and then the other values back
//! to back. Only the table map says where one ends, and only the definition says what it means.

pub(crate) mod code;
mod extras;
mod field;
mod layout;
mod mariadb;
mod temporal;

use extras::Extras;
use field::Field;
use layout::{Encoding, Frame, Stored, layout};
use rowtide_client_mysql::definition::{Definition, Versioning};
use rowtide_client_mysql::quote_ident;
use rowtide_model::{Arena, Error, Result, Value};

use crate::Mapping;
use crate::bytes::{bit, packed, take};
use crate::fault::{Decoded, Fault};
use crate::reader::Reader;

/// The one bit of `binlog_row_value_options`.
const PARTIAL_JSON: u64 = 1;

/// Decodes one table's rows, for as long as its definition and its table map stay the same.
pub struct Logged {
    fields: Vec<Field>,
    /// What MariaDB logs after them: the two ends of a row's period, and the hashes of long keys.
    hidden: Vec<Frame>,
    /// Where the end of a row's period stands, in a table with system versioning.
    row_end: Option<usize>,
}

#[derive(Debug)]
pub struct Image<'a> {
    /// One for each column of the definition.
    pub values: &'a mut [Value<'a>],
    /// Whether none is `Absent`.
    pub complete: bool,
    /// False for a row of a system-versioned table's history.
    pub current: bool,
}

impl Logged {
    /// Takes the three parts of a table map, and fails if they do not fit `definition`.
    pub fn new(
        definition: &Definition,
        mappings: &[Mapping],
        types: &[u8],
        metadata: &[u8],
        optional: &[u8],
        is_mariadb: bool,
    ) -> Result<Self> {
        let unreadable =
            |_| Error::stop("the binlog describes the table in a way that is not known");
        let stored = Stored::all(types, metadata).map_err(unreadable)?;
        let extras = Extras::all(&stored, optional, is_mariadb).map_err(unreadable)?;
        let count = definition.columns.len();
        let hidden = hidden(definition, &stored, &extras, is_mariadb).ok_or_else(|| {
            let logged = stored.len();
            Error::stop(format!("the binlog has {logged} columns, and not {count}"))
        })?;

        let readers = Reader::all(definition, mappings, is_mariadb)?;
        let field = |(place, reader): (usize, Reader)| {
            let column = &definition.columns[place];
            let differs = |what| {
                let name = quote_ident(&column.name);
                Error::stop(format!("column {name} has another {what} in the binlog"))
            };
            if let Some(what) = extras[place].difference(column) {
                return Err(differs(what));
            }
            let (frame, encoding) = layout(column, stored[place]).ok_or_else(|| differs("type"))?;
            Ok(Field {
                frame,
                encoding,
                reader,
            })
        };
        let fields = readers.into_iter().enumerate().map(field);
        Ok(Self {
            fields: fields.collect::<Result<_>>()?,
            hidden,
            row_end: match &definition.versioning {
                None => None,
                Some(Versioning::Implicit) => Some(count + 1),
                Some(Versioning::Explicit { end, .. }) => definition.position(end),
            },
        })
    }

    /// Reads one image from the front of `data`. What is not in the bitmap `columns` is `Absent`.
    ///
    /// `before` must be given for the after image of a partial update, and for no other. A change to
    /// a document that `before` lacks is `Absent` too, though its column is in `columns`.
    ///
    /// After a bad record `data` has moved past the image, so the next can be read.
    pub fn image<'a>(
        &'a self,
        data: &mut &'a [u8],
        columns: &[u8],
        before: Option<&[Value<'a>]>,
        arena: &'a Arena,
    ) -> Result<Image<'a>> {
        let cut_short = |_| self.error(self.fields.len(), Fault::Malformed);
        let mut rest = *data;
        let partial = match before {
            Some(_) => self.partial_columns(&mut rest).map_err(cut_short)?,
            None => &[],
        };
        let included = count_set(columns, self.fields.len() + self.hidden.len());
        let nulls = take(&mut rest, included.div_ceil(8)).map_err(cut_short)?;
        let values = arena.alloc_slice_fill_copy(self.fields.len(), Value::Absent);
        let (mut seen, mut current, mut bad) = (0, true, None);

        for (place, (field, value)) in self.fields.iter().zip(&mut *values).enumerate() {
            if !bit(columns, place) {
                continue;
            }
            seen += 1;
            if bit(nulls, seen - 1) {
                *value = Value::Null;
                continue;
            }
            let bytes = (field.frame.take(&mut rest)).map_err(|fault| self.error(place, fault))?;
            if self.row_end == Some(place) {
                current = is_endless(bytes);
            }
            let decoded = match before {
                Some(before) if self.is_partial(partial, place) => {
                    field.patched(before.get(place), bytes, arena)
                }
                _ => field.value(bytes, arena),
            };
            match decoded {
                Ok(decoded) => *value = decoded,
                Err(Fault::Malformed) => return Err(self.error(place, Fault::Malformed)),
                Err(fault) => bad = bad.or(Some((place, fault))),
            }
        }
        let complete =
            seen == self.fields.len() && (partial.is_empty() || !values.contains(&Value::Absent));

        for (place, frame) in (self.fields.len()..).zip(&self.hidden) {
            seen += usize::from(bit(columns, place));
            if bit(columns, place) && !bit(nulls, seen - 1) {
                let bytes = frame.take(&mut rest).map_err(cut_short)?;
                current &= self.row_end != Some(place) || is_endless(bytes);
            }
        }
        *data = rest;
        match bad {
            // History is never sent, so what it holds does not matter.
            Some((place, fault)) if current => Err(self.error(place, fault)),
            _ => Ok(Image {
                values,
                complete,
                current,
            }),
        }
    }

    fn json_columns(&self, end: usize) -> usize {
        let is_json = |field: &&Field| matches!(field.encoding, Encoding::Json);
        self.fields[..end].iter().filter(is_json).count()
    }

    /// A bit for each JSON column, included or not: whether the image has only the changes to it.
    fn partial_columns<'a>(&self, data: &mut &'a [u8]) -> Decoded<&'a [u8]> {
        match packed(data)? {
            0 => Ok(&[]),
            PARTIAL_JSON => take(data, self.json_columns(self.fields.len()).div_ceil(8)),
            _ => Err(Fault::Malformed),
        }
    }

    fn is_partial(&self, partial: &[u8], place: usize) -> bool {
        matches!(self.fields[place].encoding, Encoding::Json)
            && bit(partial, self.json_columns(place))
    }

    #[cold]
    fn error(&self, place: usize, fault: Fault) -> Error {
        match self.fields.get(place) {
            Some(field) => fault.in_column(&field.reader.name),
            None => Error::stop("a row in the binlog does not fit its table")
                .help("copy the table again with `rowtide recopy`"),
        }
    }
}

/// The frames of the logged columns that follow the definition's, if all are ones that a server hides.
/// MySQL logs none, not even those behind its functional indexes.
fn hidden(
    definition: &Definition,
    stored: &[Stored],
    extras: &[Extras],
    is_mariadb: bool,
) -> Option<Vec<Frame>> {
    let count = definition.columns.len();
    let ends = 2 * usize::from(definition.versioning == Some(Versioning::Implicit));
    let frame = |place: usize| {
        let is_hash = |name: &[u8]| name.starts_with(b"DB_ROW_HASH_");
        match stored.get(place)?.code {
            code::TIMESTAMP if place < count + ends => Some(Frame::Fixed(7)),
            code::LONGLONG if place < count + ends => Some(Frame::Fixed(8)),
            code::LONGLONG if is_mariadb && extras[place].name.is_none_or(is_hash) => {
                Some(Frame::Fixed(8))
            }
            _ => None,
        }
    };
    (stored.len() >= count + ends).then(|| (count..stored.len()).map(frame).collect())?
}

/// Whether a row's period ends at the greatest value there is: the last TIMESTAMP(6), which was in
/// 2038 until MariaDB 11.5 and is now in 2106, or the last number of a transaction.
fn is_endless(row_end: &[u8]) -> bool {
    matches!(
        row_end,
        [0x7f | 0xff, 0xff, 0xff, 0xff, 0x0f, 0x42, 0x3f]
            | [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]
    )
}

/// How many of the first `count` bits are set. MariaDB may set the spare ones too.
#[inline]
fn count_set(bitmap: &[u8], count: usize) -> usize {
    let whole = bitmap.iter().take(count / 8).map(|byte| byte.count_ones());
    let last = (bitmap.get(count / 8)).map_or(0, |byte| byte & ((1 << (count % 8)) - 1));
    (whole.sum::<u32>() + last.count_ones()) as usize
}
