//! Holds a query's rows, so that the file is free again before any waits for the sink.
//!
//! A reader keeps writers out of a file with a rollback journal, and keeps a WAL from being reset.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use rowtide_model::{Error, Result};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tempfile::SpooledTempFile;

use super::fault;

/// More goes to a file with no name.
const IN_MEMORY: usize = 4 << 20;
const BUFFER: usize = 128 << 10;

/// A row is its length and its values. A value is its class, eight bytes, and any text or blob.
pub struct Spool {
    file: BufReader<SpooledTempFile>,
    row: Vec<u8>,
}

fn no_room(cause: io::Error) -> Error {
    Error::stop("cannot keep rows in a temporary file")
        .because(cause)
        .help("set TMPDIR to a folder with room for them")
}

impl Spool {
    pub fn fill(db: &Connection, sql: &str) -> Result<Self> {
        let mut file = BufWriter::with_capacity(BUFFER, tempfile::spooled_tempfile(IN_MEMORY));
        let mut statement = db.prepare(sql).map_err(fault)?;
        let (width, mut row) = (statement.column_count(), Vec::new());
        let mut rows = statement.raw_query();
        while let Some(stored) = rows.next().map_err(fault)? {
            row.clear();
            for place in 0..width {
                let (class, number, bytes): (_, _, &[u8]) =
                    match stored.get_ref(place).map_err(fault)? {
                        ValueRef::Null => (b'n', 0, &[]),
                        ValueRef::Integer(number) => (b'i', number.cast_unsigned(), &[]),
                        ValueRef::Real(number) => (b'r', number.to_bits(), &[]),
                        ValueRef::Text(text) => (b't', text.len() as u64, text),
                        ValueRef::Blob(bytes) => (b'b', bytes.len() as u64, bytes),
                    };
                row.push(class);
                row.extend_from_slice(&number.to_ne_bytes());
                row.extend_from_slice(bytes);
            }
            let length = file.write_all(&row.len().to_ne_bytes());
            length
                .and_then(|()| file.write_all(&row))
                .map_err(no_room)?;
        }
        let mut file = file.into_inner().map_err(|it| no_room(it.into_error()))?;
        file.rewind().map_err(no_room)?;
        let file = BufReader::with_capacity(BUFFER, file);
        Ok(Self { file, row })
    }

    pub fn next_row(&mut self) -> Result<Option<impl Iterator<Item = ValueRef<'_>>>> {
        if self.file.fill_buf().map_err(no_room)?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact(&mut length).map_err(no_room)?;
        self.row.resize(usize::from_ne_bytes(length), 0);
        self.file.read_exact(&mut self.row).map_err(no_room)?;
        let mut rest = &self.row[..];
        Ok(Some(std::iter::from_fn(move || {
            let [class, number @ ..] = *rest.split_off(..9)?.first_chunk::<9>()?;
            let number = u64::from_ne_bytes(number);
            Some(match class {
                b'i' => ValueRef::Integer(number.cast_signed()),
                b'r' => ValueRef::Real(f64::from_bits(number)),
                b't' => ValueRef::Text(rest.split_off(..number as usize)?),
                b'b' => ValueRef::Blob(rest.split_off(..number as usize)?),
                _ => ValueRef::Null,
            })
        })))
    }
}
