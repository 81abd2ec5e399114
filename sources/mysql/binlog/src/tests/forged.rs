//! Writes logs that no server would write on demand.

use std::time::Duration;

use rowtide_model::Result;

use crate::event::{HEADER, Header, code};
use crate::{Coordinates, Item, Options, read_recorded};

pub const MYSQL: &str = "8.4.0";
pub const MARIADB: &str = "11.4.0-MariaDB";
pub const ARTIFICIAL: u16 = 0x20;

pub fn options() -> Options {
    Options {
        server: String::new(),
        database: "shöp".into(),
        folds_names: false,
        timeout: Duration::ZERO,
    }
}

/// The events of a dump.
#[derive(Clone)]
pub struct Forged {
    pub bytes: Vec<u8>,
    pub at: Coordinates,
    server: &'static str,
    has_checksums: bool,
}

impl Forged {
    pub fn new(server: &'static str, has_checksums: bool, offset: u64) -> Self {
        let mut log = Self {
            bytes: Vec::new(),
            at: Coordinates::default(),
            server,
            has_checksums,
        };
        log.next_file(offset);
        log
    }

    pub fn next_file(&mut self, offset: u64) -> &mut Self {
        let file = self.at.file + 1;
        self.at = Coordinates { file, offset };
        let name = format!("a.b.{file:06}");
        let rotate = [&offset.to_le_bytes(), name.as_bytes()].concat();
        self.write(code::ROTATE, ARTIFICIAL, 0, &rotate);
        let description = Self::description(self.server, self.has_checksums);
        self.write(code::FORMAT_DESCRIPTION, 0, 0, &description)
    }

    pub fn description(server: &str, has_checksums: bool) -> Vec<u8> {
        let mut body = [b"\x04\0", server.as_bytes()].concat();
        body.resize(56, 0);
        body.extend([HEADER as u8, has_checksums.into()]);
        body.extend(&[0; 4][..if has_checksums { 0 } else { 4 }]);
        body
    }

    fn size(&self, body: &[u8]) -> u32 {
        (HEADER + body.len()) as u32 + if self.has_checksums { 4 } else { 0 }
    }

    /// An event that takes no room in the file.
    pub fn write(&mut self, code: u8, flags: u16, end: u32, body: &[u8]) -> &mut Self {
        let header = Header {
            time: 7,
            code,
            server_id: 1,
            size: self.size(body),
            end,
            flags,
        };
        self.bytes.extend(header.to_bytes().iter().chain(body));
        (self.bytes).extend(header.checksum(body).iter().filter(|_| self.has_checksums));
        self
    }

    pub fn flagged(&mut self, code: u8, flags: u16, body: &[u8]) -> &mut Self {
        self.at.offset += u64::from(self.size(body));
        // As MariaDB 11.4 does.
        let is_inside = matches!(code, code::TABLE_MAP | code::WRITE_ROWS_V1);
        let is_blank = self.server == MARIADB && is_inside;
        let end = if is_blank { 0 } else { self.at.offset as u32 };
        self.write(code, flags, end, body)
    }

    pub fn event(&mut self, code: u8, body: &[u8]) -> &mut Self {
        self.flagged(code, 0, body)
    }

    pub fn begin(&mut self) -> &mut Self {
        match self.server {
            MARIADB => self.event(code::MARIADB_GTID, &[0; 19]),
            _ => self.event(code::ANONYMOUS_GTID, &[0; 42]).query("BEGIN"),
        }
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.event(code::QUERY, &[&[0; 14], sql.as_bytes()].concat())
    }

    /// Maps table 1 to `t`, with one TINYINT.
    pub fn map(&mut self, database: &str) -> &mut Self {
        let head = [1, 0, 0, 0, 0, 0, 0, 0, database.len() as u8];
        let body = [&head, database.as_bytes(), b"\0\x01t\0\x01\x01\0\0"].concat();
        self.event(code::TABLE_MAP, &body)
    }

    pub fn rows(&mut self, code: u8, data: &[u8]) -> &mut Self {
        self.event(code, &[&[1, 0, 0, 0, 0, 0, 1, 0, 1, 1], data].concat())
    }

    pub fn insert(&mut self, key: u8) -> &mut Self {
        self.map("shöp").rows(code::WRITE_ROWS_V1, &[0, key])
    }

    pub fn commit(&mut self) -> &mut Self {
        self.event(code::XID, &[0; 8])
    }

    pub fn read(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        read_recorded(&self.bytes, options(), &mut items).map(|()| items)
    }
}
