//! Reads a table three ways: from the binlog, as a copy does, and as the server itself prints it.
//! A table's first column is its key.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, ToSpan};
use mysql_async::Row;
use mysql_async::prelude::Queryable;
use rowtide_client_mysql::definition::{Column, DataType, Definition};
use rowtide_client_mysql::{Connection, describe, quote_ident};
use rowtide_kit::servers::{Flavor, Mysql};
use rowtide_kit::{MysqlDatabase, decimal_text};
use rowtide_model::{Arena, Result, Type, Value, Width};
use rowtide_mysql_binlog::{self as binlog, Item, Kind, Rows, Start};
use rowtide_mysql_values::{Logged, Mapping, Selected, learn_charsets, schema};

use super::binlog_reading::{Log, RUNTIME};

/// A database on a server with full table maps and a zone far from UTC. MariaDB also stores times in
/// its old formats there, and compresses with zlib's header.
pub fn on_unusual_server(flavor: Flavor) -> MysqlDatabase {
    static SERVERS: [OnceLock<Mysql>; 3] = [const { OnceLock::new() }; 3];
    let start = || {
        let mut options = (super::server(flavor))
            .setting("binlog-row-metadata", "FULL")
            .setting("default-time-zone", "-09:30");
        if flavor == Flavor::Mariadb {
            options = options.setting("mysql56-temporal-format", "OFF");
            options = options.setting("column-compression-zlib-wrap", "ON");
        }
        options.start().unwrap()
    };
    MysqlDatabase::source_at(&SERVERS[flavor as usize].get_or_init(start).url())
}

pub type Line = Vec<String>;

/// One row's images, where they are current.
#[derive(Debug, PartialEq)]
pub struct Change(pub Option<Line>, pub Option<Line>);

pub struct Readings<'a> {
    db: &'a MysqlDatabase,
    log: Log,
    connection: Connection,
    /// For every column.
    pub mapping: Mapping,
    /// How many such events have been decoded.
    pub partial_updates: usize,
}

impl<'a> Readings<'a> {
    /// The statements of `db` may then store whatever a server can hold.
    pub fn of(db: &'a MysqlDatabase) -> Self {
        db.sql("SET sql_mode = 'ALLOW_INVALID_DATES', group_concat_max_len = 1000000");
        let log = Log::of(db);
        Self {
            connection: RUNTIME.block_on(Connection::open(&log.address)).unwrap(),
            mapping: Mapping::default(),
            partial_updates: 0,
            db,
            log,
        }
    }

    pub fn definition(&mut self, table: &str) -> Definition {
        RUNTIME.block_on(async {
            let only = [table.into()];
            let described = describe(&mut self.connection, self.db.name(), Some(&only)).await;
            let definition = described.unwrap().tables.remove(table).unwrap().unwrap();
            let learnt = learn_charsets(&mut self.connection, &definition).await;
            learnt.map(|()| definition).unwrap()
        })
    }

    /// Runs the statements, and returns what they log for `table`.
    #[track_caller]
    pub fn events(&mut self, table: &str, statements: &str) -> Vec<Rows> {
        let start = RUNTIME.block_on(binlog::end(&mut self.connection)).unwrap();
        // Reading stops at the marker, since other tests write to this log too.
        let marker = "CREATE TABLE IF NOT EXISTS marker (n int); INSERT INTO marker VALUES (1)";
        self.db.sql(&format!("{statements}; {marker}"));
        let (mut follower, mut events) = (self.log.follow(Start::At(start)), Vec::new());
        loop {
            for item in follower.batch().unwrap() {
                match item {
                    Item::Rows(rows) if &*rows.map.table == "marker" => return events,
                    Item::Rows(rows) if &*rows.map.table == table => events.push(rows),
                    _ => {}
                }
            }
        }
    }

    pub fn decoder(&self, definition: &Definition, rows: &Rows) -> Result<Logged> {
        let (map, is_mariadb) = (&rows.map, self.connection.server().is_mariadb);
        let mappings = vec![self.mapping; definition.columns.len()];
        let (types, metadata, optional) = (&map.types, &map.metadata, &map.optional);
        Logged::new(definition, &mappings, types, metadata, optional, is_mariadb)
    }

    #[track_caller]
    pub fn logged(&mut self, table: &str, statements: &str) -> Vec<Result<Change>> {
        let events = self.events(table, statements);
        let (definition, mut changes) = (self.definition(table), Vec::new());
        for rows in &events {
            self.partial_updates += usize::from(rows.kind == Kind::PartialUpdate);
            let decoder = self.decoder(&definition, rows);
            let decoder =
                decoder.unwrap_or_else(|error| panic!("{error}: {definition:?} {:?}", rows.map));
            let (mut data, arena) = (rows.data(), Arena::new());
            while !data.is_empty() {
                let left = data.len();
                let mut read = |columns: &[u8], before| {
                    let image = (!columns.is_empty())
                        .then(|| decoder.image(&mut data, columns, before, &arena));
                    let image = image.transpose()?.filter(|image| image.current);
                    Ok(image.map(|image| {
                        assert_eq!(image.complete, !image.values.contains(&Value::Absent));
                        &*image.values
                    }))
                };
                let line = |values| self.line(&definition, values);
                changes.push(read(rows.before_columns(), None).and_then(|before| {
                    let patched = before.filter(|_| rows.kind == Kind::PartialUpdate);
                    let after = read(rows.after_columns(), patched)?;
                    Ok(Change(before.map(line), after.map(line)))
                }));
                assert!(data.len() < left, "{:?}", changes.last());
            }
        }
        changes
    }

    pub fn selected(&mut self, table: &str) -> Vec<Result<Line>> {
        let definition = self.definition(table);
        let mappings = vec![self.mapping; definition.columns.len()];
        let is_mariadb = self.connection.server().is_mariadb;
        let decoder = Selected::new(&definition, &mappings, is_mariadb).unwrap();
        let sql = format!("SELECT {} FROM {table}", decoder.select_list());
        let rows: Vec<Row> = RUNTIME.block_on(async {
            let driver = self.connection.driver();
            driver.query_drop(Selected::SESSION).await.unwrap();
            driver.exec(sql, ()).await.unwrap()
        });
        let arena = Arena::new();
        let line = |row| Ok(self.line(&definition, decoder.row(row, &arena)?));
        rows.iter().map(line).collect()
    }

    /// By way of none of our code.
    fn printed(&self, table: &str, definition: &Definition) -> Vec<Line> {
        use DataType::*;
        let expression = |column: &Column| {
            let name = quote_ident(&column.name);
            match column.ty {
                Boolean | Int { .. } | Decimal { .. } | Bit(_) | Year => format!("{name} + 0"),
                Float | Double => format!("{name} * 1e0"),
                Binary(_) | Varbinary(_) | Blob(_) | Geometry(_) | Vector(_) => {
                    format!("HEX({name})")
                }
                _ => name,
            }
        };
        let text = |(text, column): (Option<String>, &Column)| match (text, &column.ty) {
            (None, _) => "NULL".into(),
            (Some(text), Float | Double) => format!("{:e}", text.parse::<f64>().unwrap()),
            (Some(text), _) => text,
        };
        let list = Vec::from_iter(definition.columns.iter().map(expression)).join(", ");
        let rows = self.db.rows(&format!("SELECT {list} FROM {table}"));
        let line = |row: Vec<_>| row.into_iter().zip(&definition.columns).map(text).collect();
        rows.into_iter().map(line).collect()
    }

    /// Runs statements that create `table` and change it, and asserts that the three readings agree.
    /// Returns each row's values but the key, joined by `|`.
    #[track_caller]
    pub fn agree(&mut self, table: &str, statements: &str) -> Vec<String> {
        let mut logged = BTreeMap::new();
        let changes = self.logged(table, statements);
        let definition = self.definition(table);
        let same = |what: &str, ours: &Line, theirs: &Line| {
            for ((ours, theirs), column) in ours.iter().zip(theirs).zip(&definition.columns) {
                let start = (ours.chars().zip(theirs.chars())).take_while(|(a, b)| a == b);
                let start = start.count().saturating_sub(40);
                let rest = |text: &str| String::from_iter(text.chars().skip(start).take(200));
                assert!(
                    ours == theirs,
                    "{what}: {:?}, not {:?}, in {column:?}",
                    rest(ours),
                    rest(theirs)
                );
            }
        };
        let key = |line: &Line| line[0].parse::<i64>().unwrap();
        for change in changes {
            let Change(before, after) = change.unwrap();
            if let Some(before) = before {
                same("before", &before, &logged.remove(&key(&before)).unwrap());
            }
            logged.extend(after.map(|line| (key(&line), line)));
        }
        let mut selected = Vec::from_iter(self.selected(table).into_iter().map(Result::unwrap));
        let mut printed = self.printed(table, &definition);
        selected.sort_by_key(key);
        printed.sort_by_key(key);
        assert_eq!([logged.len(), selected.len()], [printed.len(); 2]);
        for ((logged, selected), printed) in logged.values().zip(&selected).zip(&printed) {
            same("logged", logged, printed);
            same("selected", selected, printed);
        }
        printed.iter().map(|line| line[1..].join("|")).collect()
    }

    fn line(&self, definition: &Definition, values: &[Value]) -> Line {
        let columns = definition.columns.iter().zip(values);
        let show = |(column, value)| show(column, &schema(column, self.mapping).ty, value);
        columns.map(show).collect()
    }
}

/// As the server would print it. It must be a value of the type `ty`.
fn show(column: &Column, ty: &Type, value: &Value) -> String {
    const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let clock = |time: Time| match column.ty {
        DataType::Time(digits) | DataType::Datetime(digits) | DataType::Timestamp(digits) => {
            assert_eq!(
                time.subsec_nanosecond() % 10_i32.pow(9 - u32::from(digits)),
                0
            );
            format!("{time:.0$}", digits.into())
        }
        _ => unreachable!(),
    };
    match (*value, ty) {
        (Value::Null, _) => "NULL".into(),
        (Value::Absent, _) => "ABSENT".into(),
        (Value::Bool(value), Type::Bool) => u8::from(value).to_string(),
        (Value::Int(number), Type::Int(width)) => {
            let spare = 64 - (8 << (*width as u32 - Width::W8 as u32));
            assert_eq!(number << spare >> spare, number, "{column:?}");
            number.to_string()
        }
        (Value::Float32(number), Type::Float32) => format!("{:e}", f64::from(number)),
        (Value::Float64(number), Type::Float64) => format!("{number:e}"),
        (Value::Decimal(bytes, scale), Type::Decimal { scale: due, .. }) if scale == *due => {
            assert!(!matches!(
                bytes,
                [] | [0, ..0x80, ..] | [0xff, 0x80..=0xff, ..]
            ));
            decimal_text(bytes, scale as usize)
        }
        (Value::Text(text), Type::Text | Type::Json | Type::Uuid) => text.into(),
        (Value::Bytes(bytes), Type::Bytes) => hex::encode_upper(bytes),
        (Value::List(floats), Type::List(_)) => {
            String::from_iter(floats.iter().map(|it| match it {
                Value::Float32(number) => hex::encode_upper(number.to_le_bytes()),
                _ => unreachable!(),
            }))
        }
        (Value::Date(days), Type::Date) => (EPOCH.date() + days.days()).to_string(),
        (Value::Time(micros @ 0..86_400_000_000), Type::Time) => {
            clock(Time::MIN + SignedDuration::from_micros(micros))
        }
        (Value::Timestamp(micros), Type::Timestamp) | (Value::Instant(micros), Type::Instant) => {
            let moment = EPOCH + SignedDuration::from_micros(micros);
            format!("{} {}", moment.date(), clock(moment.time()))
        }
        (Value::Verbatim(text), Type::Time) if text.parse::<Time>().is_err() => text.into(),
        (Value::Verbatim(text), Type::Date | Type::Timestamp | Type::Instant)
            if !text[..10].parse::<Date>().is_ok_and(|day| day.year() > 0) =>
        {
            text.into()
        }
        _ => panic!("{value:?} is no {ty:?}, in {column:?}"),
    }
}
