//! One connection to MySQL or MariaDB.

use std::sync::LazyLock;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Opts, OptsBuilder, Row};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use crate::shared::Era;
use crate::sorted;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    runtime.expect("cannot start a runtime")
});

/// A connection, in utf8mb4 and UTC, for statements that must share one.
pub struct MysqlSession {
    connection: Conn,
    url: String,
    era: Era,
}

impl MysqlSession {
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).expect("cannot connect to MySQL")
    }

    pub(crate) fn try_connect(url: &str) -> mysql_async::Result<Self> {
        let options = OptsBuilder::from_opts(Opts::from_url(url)?).prefer_socket(false);
        let mut session = Self {
            era: Era::now(),
            connection: RUNTIME.block_on(Conn::new(options))?,
            url: url.to_owned(),
        };
        session.run("SET NAMES utf8mb4, time_zone = '+00:00'")?;
        Ok(session)
    }

    /// After a restart of the server.
    pub(crate) fn reconnect_at(&mut self, url: &str) {
        self.url = url.to_owned();
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        RUNTIME.block_on(self.connection.ping()).is_ok()
    }

    /// Runs statements separated by semicolons, and returns the rows of the first.
    fn run(&mut self, statements: &str) -> mysql_async::Result<Vec<Row>> {
        if self.era.is_over() {
            *self = Self::try_connect(&self.url)?;
        }
        RUNTIME.block_on(async {
            let mut result = self.connection.query_iter(statements).await?;
            let rows = result.collect().await?;
            result.drop_result().await.map(|()| rows)
        })
    }

    #[track_caller]
    fn must_run(&mut self, statements: &str) -> Vec<Row> {
        match self.run(statements) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {statements:.2000}"),
        }
    }

    /// The server's error, if it refuses one of the statements.
    pub fn try_sql(&mut self, statements: &str) -> Result<(), String> {
        self.run(statements)
            .map(drop)
            .map_err(|error| error.to_string())
    }

    /// Runs statements separated by semicolons. Each commits by itself, unless they say otherwise.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) {
        self.must_run(statements);
    }

    /// A query's rows, each value as the server prints it.
    #[track_caller]
    pub fn rows(&mut self, query: &str) -> Vec<Vec<Option<String>>> {
        let texts = |row: &Row| (0..row.len()).map(|place| text(row, place)).collect();
        self.must_run(query).iter().map(texts).collect()
    }

    /// Each row as its values joined by `|`, with `NULL` spelt out.
    #[track_caller]
    pub fn lines(&mut self, query: &str) -> Vec<String> {
        let line = |row: &Vec<Option<String>>| {
            Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join("|")
        };
        self.rows(query).iter().map(line).collect()
    }

    /// The one row of a query, as in [`MysqlSession::lines`].
    #[track_caller]
    pub fn text(&mut self, query: &str) -> String {
        let [line] = self.lines(query).try_into().expect("not one row");
        line
    }

    /// A query's rows as objects, [`sorted`], to compare with a [`fold`](crate::fold). Integers
    /// are numbers, and all else is a string.
    #[track_caller]
    pub fn json(&mut self, query: &str) -> Vec<Value> {
        use ColumnType::*;
        let value = |column: &Column, text: String| match column.column_type() {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
            | MYSQL_TYPE_LONGLONG => text.parse().expect("not an integer"),
            _ => Value::String(text),
        };
        sorted(self.must_run(query).iter().map(|row| object(row, value)))
    }

    /// The rows of a table as objects, in which what reads as JSON is that, and the rest is a
    /// string. There are none while there is no such table.
    #[track_caller]
    pub fn objects(&mut self, table: &str) -> Vec<Value> {
        let rows = match self.run(&format!("SELECT * FROM `{table}`")) {
            Err(mysql_async::Error::Server(error)) if error.state == "42S02" => Vec::new(),
            rows => rows.expect("cannot read the table"),
        };
        let value =
            |_: &Column, text: String| serde_json::from_str(&text).unwrap_or(Value::String(text));
        rows.iter().map(|row| object(row, value)).collect()
    }
}

fn text(row: &Row, place: usize) -> Option<String> {
    match &row[place] {
        mysql_async::Value::Bytes(bytes) => {
            Some(String::from_utf8(bytes.clone()).expect("select bytes with HEX()"))
        }
        _ => None,
    }
}

fn object(row: &Row, value: impl Fn(&Column, String) -> Value) -> Value {
    let member = |(place, column): (usize, &Column)| {
        let value = text(row, place).map(|text| value(column, text));
        (column.name_str().into_owned(), value.unwrap_or_default())
    };
    Value::Object(row.columns_ref().iter().enumerate().map(member).collect())
}
