//! One connection to Postgres.

use postgres::{Client, NoTls, SimpleQueryMessage};
use serde_json::Value;

use crate::shared::Era;
use crate::{PATIENCE, sorted};

/// A connection, for statements that must share one: an open transaction, a lock, a `SET`.
pub struct Session {
    client: Client,
    url: String,
    era: Era,
}

impl Session {
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).expect("cannot connect to Postgres")
    }

    pub(crate) fn try_connect(url: &str) -> Result<Self, postgres::Error> {
        Ok(Self {
            era: Era::now(),
            client: Client::connect(url, NoTls)?,
            url: url.to_owned(),
        })
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        self.client().is_valid(PATIENCE).is_ok()
    }

    /// The driver's client, for `COPY` and bound parameters.
    pub fn client(&mut self) -> &mut Client {
        if self.era.is_over() {
            *self = Self::connect(&self.url);
        }
        &mut self.client
    }

    /// Runs statements. Those of one call are one transaction, unless they say otherwise.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) {
        self.rows(statements);
    }

    /// Runs statements that may fail.
    pub fn try_sql(&mut self, statements: &str) -> Result<(), postgres::Error> {
        self.client().batch_execute(statements)
    }

    /// A query's rows, each value as Postgres prints it.
    #[track_caller]
    pub fn rows(&mut self, query: &str) -> Vec<Vec<Option<String>>> {
        let messages = match self.client().simple_query(query) {
            Ok(messages) => messages,
            Err(error) => match error.as_db_error() {
                Some(refusal) => panic!("{refusal}\nin: {query}"),
                None => panic!("{error:?}\nin: {query}"),
            },
        };
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        rows.map(|row| {
            (0..row.len())
                .map(|i| row.get(i).map(String::from))
                .collect()
        })
        .collect()
    }

    /// The values of a query's first column, none of them NULL.
    #[track_caller]
    pub fn column(&mut self, query: &str) -> Vec<String> {
        let values = self
            .rows(query)
            .into_iter()
            .map(|mut row| row.swap_remove(0));
        match values.collect() {
            Some(values) => values,
            None => panic!("NULL from: {query}"),
        }
    }

    /// A query's only value.
    #[track_caller]
    pub fn text(&mut self, query: &str) -> String {
        let mut values = self.column(query);
        assert_eq!(values.len(), 1, "not one row from: {query}");
        values.remove(0)
    }

    /// A query's only value, an integer.
    #[track_caller]
    pub fn int(&mut self, query: &str) -> i64 {
        self.text(query).parse().expect("not an integer")
    }

    /// A query's rows as `to_json` gives them, [`sorted`], to compare with a [`fold`](crate::fold).
    ///
    /// Cast decimals to text and times to numbers in the query, as that is how events show them.
    #[track_caller]
    pub fn json(&mut self, query: &str) -> Vec<Value> {
        let rows = self.column(&format!(
            "SELECT to_json(whole_row) FROM ({query}) whole_row"
        ));
        sorted(
            rows.iter()
                .map(|row| serde_json::from_str(row).expect("Postgres gives JSON")),
        )
    }
}
