//! Events that hold SQL.
//!
//! The server writes the statements that steer a transaction in its own words, whatever the client
//! sent, so comparing bytes finds them.

use std::borrow::Cow;

use rowtide_model::Result;

use super::{Event, Format, code, compressed};
use crate::input::Input;
use crate::xa::Xid;
use crate::{Statement, damaged};

pub(crate) enum Meaning {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaEnd,
    XaCommit(Xid),
    XaRollback(Xid),
    Statement,
}

pub(crate) struct Query<'a> {
    variables: Input<'a>,
    database: &'a [u8],
    sql: Cow<'a, [u8]>,
    failed: bool,
}

impl<'a> Query<'a> {
    pub fn read(event: &'a Event) -> Result<Self> {
        let mut input = event.input();
        // The thread and the duration.
        input.take(8)?;
        let database = input.byte()?;
        let failed = input.number(2)? != 0;
        let variables = input.number(2)?;
        if event.header.code == code::EXECUTE_LOAD_QUERY {
            input.take(13)?;
        }
        let variables = Input(input.take(variables as usize)?);
        let database = input.take(database.into())?;
        input.byte()?;
        let mut sql = Cow::Borrowed(input.0);
        if event.header.code == code::QUERY_COMPRESSED {
            sql = Cow::Owned(Vec::new());
            compressed::inflate(input, sql.to_mut())?;
        }
        Ok(Self {
            variables,
            database,
            sql,
            failed,
        })
    }

    pub fn meaning(&self) -> Result<Meaning> {
        let after = |words: &str| self.sql.strip_prefix(words.as_bytes());
        let xid = |text| Xid::parse(text).ok_or_else(|| damaged("an XA id is malformed"));
        Ok(match &*self.sql {
            b"BEGIN" => Meaning::Begin,
            b"COMMIT" => Meaning::Commit,
            b"ROLLBACK" => Meaning::Rollback,
            _ if let Some(name) = after("SAVEPOINT ") => Meaning::Savepoint(unquote(name)),
            _ if let Some(name) = after("ROLLBACK TO ") => Meaning::RollbackTo(unquote(name)),
            _ if after("XA START ").is_some() => Meaning::Begin,
            _ if after("XA END ").is_some() => Meaning::XaEnd,
            _ if let Some(text) = after("XA COMMIT ") => Meaning::XaCommit(xid(text)?),
            _ if let Some(text) = after("XA ROLLBACK ") => Meaning::XaRollback(xid(text)?),
            _ => Meaning::Statement,
        })
    }

    pub fn into_statement(self, format: Format) -> Result<Statement> {
        const MARIADB_EXPLICIT_DEFAULTS: u64 = 1 << 24;
        let mut statement = Statement {
            sql: self.sql.into_owned(),
            database: String::from_utf8_lossy(self.database).into_owned(),
            sql_mode: 0,
            client_collation: None,
            explicit_timestamp_defaults: None,
            failed: self.failed,
        };
        let mut input = self.variables;
        while let Ok(variable) = input.byte() {
            match variable {
                0 => {
                    let is_set = input.number(4)? & MARIADB_EXPLICIT_DEFAULTS != 0;
                    let is_logged = format.is_mariadb && format.version >= (10, 10);
                    statement.explicit_timestamp_defaults = is_logged.then_some(is_set);
                }
                1 => statement.sql_mode = input.number(8)?,
                4 => statement.client_collation = Some(input.number(6)? as u16),
                16 => statement.explicit_timestamp_defaults = Some(input.byte()? != 0),
                3 | 10 => _ = input.take(4)?,
                5 | 6 => _ = input.short_bytes()?,
                7 | 8 => _ = input.take(2)?,
                9 => _ = input.take(8)?,
                11 => _ = (input.short_bytes()?, input.short_bytes()?),
                12 => skip_database_names(&mut input)?,
                13 => _ = input.take(3)?,
                // Variables do not say how long they are. Servers write new ones last, so that a
                // reader can stop at the first that it does not know.
                _ => break,
            }
        }
        Ok(statement)
    }
}

fn skip_database_names(input: &mut Input) -> Result<()> {
    const TOO_MANY_TO_LIST: u8 = 254;
    let count = input.byte()?;
    for _ in 0..if count == TOO_MANY_TO_LIST { 0 } else { count } {
        while input.byte()? != 0 {}
    }
    Ok(())
}

/// The quotes depend on the session's settings, and the server ignores a savepoint's case.
fn unquote(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name).to_lowercase();
    for quote in ["`", "\""] {
        if let Some(inner) = (name.strip_prefix(quote)).and_then(|rest| rest.strip_suffix(quote)) {
            return inner.replace(&quote.repeat(2), quote);
        }
    }
    name
}
