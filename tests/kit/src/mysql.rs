//! A MySQL or MariaDB database of a test's own.

use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Row};
use rowtide_servers::{Flavor, Mysql};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use crate::{Proxy, unique_name};

/// What the manual asks for.
const GRANTS: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES, TRIGGER, CREATE TEMPORARY TABLES";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    runtime.expect("cannot start a runtime")
});

/// The superuser's URL for a shared server. Only MariaDB allows `LOAD DATA LOCAL` by default.
fn shared_server(flavor: Flavor) -> String {
    static SERVERS: [OnceLock<Mysql>; 3] = [const { OnceLock::new() }; 3];
    let variable = match flavor {
        Flavor::Mysql9 => "ROWTIDE_TEST_MYSQL",
        Flavor::Mysql8 => "ROWTIDE_TEST_MYSQL8",
        Flavor::Mariadb => "ROWTIDE_TEST_MARIADB",
    };
    let start = || {
        Mysql::options()
            .flavor(flavor)
            .without_fsync()
            .start()
            .expect("cannot start MySQL")
    };
    std::env::var(variable).unwrap_or_else(|_| SERVERS[flavor as usize].get_or_init(start).url())
}

/// A fresh database, and a fresh user of the same name who has a password and grants on it alone.
/// Dropping it removes both. Its own statements run as the superuser, in UTC.
pub struct MysqlDatabase {
    name: String,
    url: Url,
    superuser: Mutex<Conn>,
}

impl MysqlDatabase {
    /// A database on the shared server of this flavor.
    pub fn create(flavor: Flavor) -> Self {
        Self::create_at(&shared_server(flavor))
    }

    /// A database on the server of a superuser's URL.
    pub fn create_at(server: &str) -> Self {
        let options = OptsBuilder::from_opts(Opts::from_url(server).expect("not a MySQL URL"));
        let superuser = RUNTIME.block_on(Conn::new(options.prefer_socket(false)));
        let (name, password) = (unique_name(), unique_name());
        let mut url = Url::parse(server).expect("not a URL");
        url.set_username(&name).expect("the URL has a host");
        url.set_password(Some(&password))
            .expect("the URL has a host");
        url.set_path(&name);
        let setup = format!(
            "SET NAMES utf8mb4, time_zone = '+00:00'; CREATE DATABASE {name}; USE {name};
             CREATE USER {name} IDENTIFIED BY '{password}'; GRANT {GRANTS} ON {name}.* TO {name}"
        );
        let superuser = superuser.expect("cannot connect to MySQL").into();
        let database = Self {
            name,
            url,
            superuser,
        };
        database.sql(&setup);
        database
    }

    /// The name of the database, and of its user.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn password(&self) -> &str {
        self.url.password().expect("one was set")
    }

    /// The user's URL, password included.
    pub fn url(&self) -> String {
        self.url.to_string()
    }

    /// A proxy in front of the server, and the user's URL through it.
    pub fn proxy(&self) -> (Proxy, String) {
        let (proxy, mut url) = (Proxy::to(self.url.port().unwrap_or(3306)), self.url.clone());
        url.set_port(Some(proxy.port()))
            .expect("the URL has a host");
        (proxy, url.into())
    }

    /// Runs statements separated by semicolons, and returns the rows of the first.
    fn run(&self, statements: &str) -> mysql_async::Result<Vec<Row>> {
        let mut superuser = self
            .superuser
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        RUNTIME.block_on(async {
            let mut result = superuser.query_iter(statements).await?;
            let rows = result.collect().await?;
            result.drop_result().await.map(|()| rows)
        })
    }

    /// The server's error, if it refuses one of the statements.
    pub fn try_sql(&self, statements: &str) -> Result<(), String> {
        self.run(statements)
            .map(drop)
            .map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.rows(statements);
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Vec<Option<String>>> {
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => {
                Some(String::from_utf8(bytes).expect("select bytes with HEX()"))
            }
            _ => None,
        };
        match self.run(query) {
            Ok(rows) => rows
                .into_iter()
                .map(|row| row.unwrap().into_iter().map(text).collect())
                .collect(),
            Err(error) => panic!("{error}\nin: {query}"),
        }
    }

    /// Each row as its values joined by `|`, with `NULL` spelt out.
    #[track_caller]
    pub fn lines(&self, query: &str) -> Vec<String> {
        let line = |row: &Vec<Option<String>>| {
            Vec::from_iter(row.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join("|")
        };
        self.rows(query).iter().map(line).collect()
    }

    /// The one row of a query, as in [`MysqlDatabase::lines`].
    #[track_caller]
    pub fn text(&self, query: &str) -> String {
        let [line] = self.lines(query).try_into().expect("not one row");
        line
    }

    /// The rows of a table as objects, in which what reads as JSON is that, and the rest is a
    /// string. There are none while there is no such table.
    #[track_caller]
    pub fn objects(&self, table: &str) -> Vec<Value> {
        let rows = match self.run(&format!("SELECT * FROM `{table}`")) {
            Err(mysql_async::Error::Server(error)) if error.state == "42S02" => Vec::new(),
            rows => rows.expect("cannot read the table"),
        };
        let object = |row: &Row| {
            let member = |(place, column): (usize, &mysql_async::Column)| {
                let text: Option<String> = row.get(place).expect("the row has the column");
                let value =
                    text.map(|text| serde_json::from_str(&text).unwrap_or(Value::String(text)));
                (column.name_str().into_owned(), value.unwrap_or_default())
            };
            Value::Object(row.columns_ref().iter().enumerate().map(member).collect())
        };
        rows.iter().map(object).collect()
    }
}

impl Drop for MysqlDatabase {
    fn drop(&mut self) {
        let name = &self.name;
        let remove = format!("SET lock_wait_timeout = 5; DROP USER {name}; DROP DATABASE {name}");
        if let Err(error) = self.try_sql(&remove) {
            eprintln!("cannot remove database {name}: {error}");
        }
    }
}
