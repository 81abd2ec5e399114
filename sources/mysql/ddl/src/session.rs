//! What decides the meaning of a statement besides its text.

use rowtide_model::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dialect {
    pub is_mariadb: bool,
    pub version: (u16, u16, u16),
    /// Whether `lower_case_table_names` is other than 0.
    pub folds_names: bool,
}

impl Dialect {
    /// The name of a table or a database as the binlog's rows have it.
    pub fn fold(self, name: &str) -> Name {
        match self.folds_names {
            true => name.to_lowercase().into(),
            false => name.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Logged<'a> {
    pub sql: &'a str,
    /// The session's default, which may be empty.
    pub database: &'a str,
    pub sql_mode: u64,
    /// `explicit_defaults_for_timestamp`, if the event has it.
    pub explicit_timestamp_defaults: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Session {
    pub dialect: Dialect,
    pub sql_mode: u64,
    pub explicit_timestamp_defaults: Option<bool>,
}

/// Each is the number of its bit in `sql_mode`.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    RealAsFloat = 0,
    AnsiQuotes = 2,
    Oracle = 9,
    Mssql = 10,
    Maxdb = 12,
    NoAutoValueOnZero = 19,
    NoBackslashEscapes = 20,
    StrictTransTables = 21,
    StrictAllTables = 22,
    NoEngineSubstitution = 30,
    PadCharToFullLength = 31,
    EmptyStringIsNull = 32,
}

impl Session {
    pub fn has(&self, mode: Mode) -> bool {
        self.sql_mode >> mode as u32 & 1 == 1
    }

    /// Whether `SHOW CREATE TABLE` leaves out options, as it does in the modes that imitate other
    /// databases, up to `ANSI`.
    pub fn hides_options(&self) -> bool {
        const IMITATIONS: u64 = (1 << 19) - (1 << 8);
        self.sql_mode & IMITATIONS != 0
    }

    /// For the bits that MySQL uses otherwise, or not at all.
    pub fn mariadb_has(&self, mode: Mode) -> bool {
        self.dialect.is_mariadb && self.has(mode)
    }
}
