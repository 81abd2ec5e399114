//! Single events: their framing, checksums and bodies.
//!
//! The driver frames events, but checks no checksum and knows none of MariaDB's types, so all
//! bodies are read here. The layouts are those of binlog version 4 since MySQL 5.6.

pub(crate) mod compressed;
pub(crate) mod opening;
pub(crate) mod query;
pub(crate) mod rows;

use bytes::Bytes;
use rowtide_model::Result;

use crate::input::Input;
use crate::{damaged, gap};

pub(crate) const HEADER: usize = 19;

/// Types of events. Those from 160 up are MariaDB's.
pub(crate) mod code {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const INTVAR: u8 = 5;
    pub const APPEND_BLOCK: u8 = 9;
    pub const DELETE_FILE: u8 = 11;
    pub const RAND: u8 = 13;
    pub const USER_VAR: u8 = 14;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const BEGIN_LOAD_QUERY: u8 = 17;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const UPDATE_ROWS_V1: u8 = 24;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const ROWS_QUERY: u8 = 29;
    pub const WRITE_ROWS: u8 = 30;
    pub const UPDATE_ROWS: u8 = 31;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const TRANSACTION_CONTEXT: u8 = 36;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const ANNOTATE_ROWS: u8 = 160;
    pub const BINLOG_CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const START_ENCRYPTION: u8 = 164;
    pub const QUERY_COMPRESSED: u8 = 165;
    pub const WRITE_ROWS_COMPRESSED_V1: u8 = 166;
    pub const UPDATE_ROWS_COMPRESSED_V1: u8 = 167;
    pub const DELETE_ROWS_COMPRESSED_V1: u8 = 168;
    pub const WRITE_ROWS_COMPRESSED: u8 = 169;
    pub const UPDATE_ROWS_COMPRESSED: u8 = 170;
    pub const DELETE_ROWS_COMPRESSED: u8 = 171;
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub time: u32,
    pub code: u8,
    pub server_id: u32,
    pub size: u32,
    /// The low 32 bits of the offset at which the event ends, or 0.
    pub end: u32,
    pub flags: u16,
}

impl Header {
    const FILE_IN_USE: u16 = 0x01;
    const ARTIFICIAL: u16 = 0x20;
    const IGNORABLE: u16 = 0x80;

    pub fn read(input: &mut Input) -> Result<Self> {
        Ok(Self {
            time: input.number(4)? as u32,
            code: input.byte()?,
            server_id: input.number(4)? as u32,
            size: input.number(4)? as u32,
            end: input.number(4)? as u32,
            flags: input.number(2)? as u16,
        })
    }

    pub fn to_bytes(self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..4].copy_from_slice(&self.time.to_le_bytes());
        bytes[4] = self.code;
        bytes[5..9].copy_from_slice(&self.server_id.to_le_bytes());
        bytes[9..13].copy_from_slice(&self.size.to_le_bytes());
        bytes[13..17].copy_from_slice(&self.end.to_le_bytes());
        bytes[17..].copy_from_slice(&self.flags.to_le_bytes());
        bytes
    }

    /// Made up for the dump, and not in the file.
    pub fn is_artificial(self) -> bool {
        self.flags & Self::ARTIFICIAL != 0
    }

    pub fn is_ignorable(self) -> bool {
        self.flags & Self::IGNORABLE != 0
    }

    pub fn checksum(mut self, body: &[u8]) -> [u8; 4] {
        if self.code == code::FORMAT_DESCRIPTION {
            // The server clears this flag in place when it closes the file.
            self.flags &= !Self::FILE_IN_USE;
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.to_bytes());
        hasher.update(body);
        hasher.finalize().to_le_bytes()
    }
}

pub(crate) struct Event {
    pub header: Header,
    pub body: Bytes,
    /// The last four bytes, if the latest format description says that events have checksums.
    pub checksum: Option<[u8; 4]>,
    /// Whether it came out of a compressed transaction.
    pub is_inflated: bool,
}

impl Event {
    pub fn verify(&mut self) -> Result<()> {
        if self.header.code == code::ROTATE && self.header.is_artificial() {
            // It precedes its file's description, and servers differ in whether it has a checksum.
            let mut whole = self.body.to_vec();
            whole.extend(self.checksum.take().into_iter().flatten());
            if let Some((body, checksum)) = whole.split_last_chunk()
                && self.header.checksum(body) == *checksum
            {
                whole.truncate(body.len());
            }
            self.body = whole.into();
        }
        match self.checksum {
            Some(checksum) if checksum != self.header.checksum(&self.body) => {
                Err(damaged("an event does not match its checksum"))
            }
            _ => Ok(()),
        }
    }

    pub fn input(&self) -> Input<'_> {
        Input(&self.body)
    }
}

/// What a file's first event says of the others.
#[derive(Clone, Copy, Default)]
pub(crate) struct Format {
    pub is_mariadb: bool,
    /// Major and minor, of the server that wrote the file.
    pub version: (u16, u16),
    pub has_checksums: bool,
}

impl Format {
    pub fn read(mut input: Input) -> Result<Self> {
        let layout = input.number(2)?;
        let server = String::from_utf8_lossy(input.take(50)?);
        input.take(4)?;
        let header = usize::from(input.byte()?);
        let algorithm = input.0.last().copied();
        if layout != 4 || header != HEADER || !matches!(algorithm, Some(0 | 1)) {
            return Err(gap("a file has a format that Rowtide does not know"));
        }
        let mut numbers = server.split('.').map(|part| part.parse().unwrap_or(0));
        Ok(Self {
            is_mariadb: server.contains("MariaDB"),
            version: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)),
            has_checksums: algorithm == Some(1),
        })
    }
}

/// The number in a name such as `binlog.000042`.
pub(crate) fn file_number(name: &[u8]) -> Result<u32> {
    let digits = name.rsplit(|&byte| byte == b'.').next().unwrap_or(name);
    let number = str::from_utf8(digits).ok().and_then(|n| n.parse().ok());
    number.ok_or_else(|| damaged("a file's name does not end in a number"))
}
