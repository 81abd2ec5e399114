//! The prepared statements of one connection.
//!
//! After an error the server skips the rest of a pipeline, so we cannot tell which statements it
//! prepared. We then forget them all. Names come from a fixed set and each is closed before it is
//! prepared again, so forgetting neither collides nor leaks on the server.

use std::collections::HashMap;

use bytes::BytesMut;
use postgres_protocol::{
    IsNull,
    message::frontend::{self, BindError},
};
use rowtide_model::Result;

use super::errors::unsendable;

const CAPACITY: usize = 256;

/// Names by SQL text.
#[derive(Default)]
pub struct Statements(HashMap<String, String>);

impl Statements {
    pub fn forget(&mut self) {
        self.0.clear();
    }

    /// Appends the messages that run `sql`. If they cannot be made, it is at most prepared.
    pub fn run(&mut self, sql: &str, params: &[Option<&[u8]>], out: &mut BytesMut) -> Result<()> {
        let name = self.prepare(sql, out)?;
        let before = out.len();
        execute(name, params, out).inspect_err(|_| out.truncate(before))
    }

    /// The name of the statement, after appending the messages that prepare it if need be.
    pub fn prepare(&mut self, sql: &str, out: &mut BytesMut) -> Result<&str> {
        if !self.0.contains_key(sql) {
            if self.0.len() == CAPACITY {
                self.forget();
            }
            let (name, before) = (format!("rowtide{}", self.0.len()), out.len());
            let written = frontend::close(b'S', &name, out)
                .and_then(|()| frontend::parse(&name, sql, [], out));
            written
                .map_err(unsendable)
                .inspect_err(|_| out.truncate(before))?;
            self.0.insert(sql.to_owned(), name);
        }
        Ok(&self.0[sql])
    }
}

fn execute(name: &str, params: &[Option<&[u8]>], out: &mut BytesMut) -> Result<()> {
    let write = |param: &Option<&[u8]>, out: &mut BytesMut| {
        out.extend_from_slice(param.unwrap_or_default());
        Ok(if param.is_some() {
            IsNull::No
        } else {
            IsNull::Yes
        })
    };
    frontend::bind("", name, [], params, write, [], out).map_err(|error| match error {
        BindError::Conversion(error) => unsendable(error),
        BindError::Serialization(error) => unsendable(error),
    })?;
    frontend::execute("", 0, out).map_err(unsendable)
}
