//! Reads a real server's binlog with the library alone, and shows each transaction as a line.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rowtide_client_mysql::{Address, Connection};
use rowtide_kit::{MysqlDatabase, PATIENCE};
use rowtide_model::{Error, Result};
use rowtide_mysql_binlog::{self as binlog, Binlog, Coordinates, Item, Kind, Options, Rows, Start};
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Every table's first column is its key, and all are INT or LONGBLOB and never NULL.
pub const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY);
    CREATE TABLE wide (id int PRIMARY KEY, filler longblob NOT NULL);
    CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM";

pub struct Log {
    pub address: Address,
    pub options: Options,
}

impl Log {
    pub fn of(db: &MysqlDatabase) -> Self {
        Self::at(&db.url())
    }

    pub fn at(url: &str) -> Self {
        let address = Address::parse(url).unwrap();
        let options = Options {
            server: String::new(),
            database: address.database().into(),
            folds_names: false,
            timeout: Duration::from_secs(60),
        };
        let mut log = Self { address, options };
        log.options.server = log.ask(binlog::identity);
        log
    }

    #[track_caller]
    pub fn ask<T>(&self, question: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> T {
        let answer = async { question(&mut Connection::open(&self.address).await?).await };
        RUNTIME.block_on(answer).unwrap()
    }

    pub fn end(&self) -> Coordinates {
        self.ask(binlog::end)
    }

    pub fn follow(&self, start: Start) -> Follower {
        let _runtime = RUNTIME.enter();
        let (address, options) = (self.address.clone(), self.options.clone());
        Follower(Binlog::read(address, start, options))
    }

    /// All from `start` to the present end.
    #[track_caller]
    pub fn items(&self, start: Start) -> Vec<Item> {
        self.follow(start).until(self.end())
    }

    #[track_caller]
    pub fn since(&self, start: Coordinates) -> Vec<String> {
        lines(&self.items(Start::At(start)))
    }
}

pub struct Follower(pub Binlog);

impl Follower {
    pub fn batch(&mut self) -> Result<Vec<Item>> {
        let next = async { tokio::time::timeout(PATIENCE, self.0.next()).await };
        RUNTIME.block_on(next).expect("no heartbeat")
    }

    /// The items before the error too.
    pub fn try_until(&mut self, end: Coordinates) -> (Vec<Item>, Option<Error>) {
        let (mut items, started) = (Vec::new(), Instant::now());
        while places(&items).last().is_none_or(|&at| at < end) {
            assert!(started.elapsed() < PATIENCE, "gave up waiting for {end}");
            match self.batch() {
                Ok(batch) => items.extend(batch),
                Err(error) => return (items, Some(error)),
            }
        }
        assert!(places(&items).is_sorted());
        (items, None)
    }

    #[track_caller]
    pub fn until(&mut self, end: Coordinates) -> Vec<Item> {
        let (items, error) = self.try_until(end);
        assert!(error.is_none(), "{error:?} after {:?}", lines(&items));
        assert!(places(&items).contains(&end), "{end} is not in {items:?}");
        items
    }

    /// The error that must come.
    pub fn failure(&mut self) -> Error {
        let (file, offset) = (u32::MAX, 0);
        self.try_until(Coordinates { file, offset }).1.unwrap()
    }
}

/// Where a reader may start again.
pub fn places(items: &[Item]) -> Vec<Coordinates> {
    let place = |item: &Item| match item {
        Item::End(at) | Item::Idle(at) => Some(*at),
        _ => None,
    };
    items.iter().filter_map(place).collect()
}

/// A line for each whole transaction that has something: `+t1` for an insert of key 1 into `t`,
/// `~` and `-` likewise, and the first two words of a statement.
pub fn lines(items: &[Item]) -> Vec<String> {
    let (mut lines, mut open) = (Vec::new(), None);
    for item in items {
        match item {
            Item::Begin(_) => assert!(open.replace(Vec::new()).is_none()),
            Item::End(_) => lines.push(open.take().unwrap().join(" ")),
            Item::Rows(rows) => open.as_mut().unwrap().extend(changes(rows)),
            Item::Statement(statement) => {
                let sql = String::from_utf8_lossy(&statement.sql);
                let words = sql.split_whitespace().take(2).map(String::from);
                open.as_mut().unwrap().extend(words);
            }
            Item::File { .. } | Item::Idle(_) => assert!(open.is_none()),
        }
    }
    lines.retain(|line| !line.is_empty());
    lines
}

fn changes(rows: &Rows) -> Vec<String> {
    const LONGBLOB: u8 = 252;
    let (sign, images) = match rows.kind {
        Kind::Insert => ('+', 1),
        Kind::Update | Kind::PartialUpdate => ('~', 2),
        Kind::Delete => ('-', 1),
    };
    let (mut data, mut keys) = (rows.data(), Vec::new());
    while !data.is_empty() {
        // The bits for NULL.
        data = &data[1..];
        for (column, &ty) in rows.map.types.iter().enumerate() {
            let number = u32::from_le_bytes(data[..4].try_into().unwrap());
            data = &data[4 + if ty == LONGBLOB { number as usize } else { 0 }..];
            keys.extend((column == 0).then_some(number));
        }
    }
    let change = |key| format!("{sign}{}{key}", rows.map.table);
    keys.iter().step_by(images).map(change).collect()
}

/// Inserts a row of a megabyte for each key.
pub fn megabytes(keys: std::ops::Range<u32>) -> String {
    let insert = |key| format!("INSERT INTO wide VALUES ({key}, REPEAT('x', 1 << 20))");
    Vec::from_iter(keys.map(insert)).join("; ")
}

/// What [`lines`] shows for [`megabytes`].
pub fn wide(keys: impl Iterator<Item = u32>) -> String {
    Vec::from_iter(keys.map(|key| format!("+wide{key}"))).join(" ")
}
