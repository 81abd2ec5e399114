//! A MySQL or MariaDB database of a test's own.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rowtide_servers::{Flavor, MysqlOptions};
use serde_json::Value;
use url::Url;

use crate::shared::Server;
use crate::{MysqlSession, Proxy, unique_name};

/// What the manual asks of a sink's user.
const SINK_GRANTS: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES, TRIGGER, CREATE TEMPORARY TABLES";

/// A fresh database, and a fresh user who has a password and grants on it alone. Dropping it
/// removes both. Its own statements run in one [`MysqlSession`] of the superuser.
pub struct MysqlDatabase {
    name: String,
    url: Url,
    server: Url,
    superuser: Mutex<MysqlSession>,
}

impl MysqlDatabase {
    /// The superuser's URL for a shared server. Only MariaDB allows `LOAD DATA LOCAL` by default.
    pub fn shared_server(flavor: Flavor) -> String {
        static URLS: [OnceLock<String>; 3] = [const { OnceLock::new() }; 3];
        let start = || {
            let server = MysqlOptions::shared(flavor).start();
            Server::Mysql(server.expect("cannot start MySQL")).share()
        };
        std::env::var(flavor.variable())
            .unwrap_or_else(|_| URLS[flavor as usize].get_or_init(start).clone())
    }

    /// A database to write into, on the shared server of this flavor.
    pub fn create(flavor: Flavor) -> Self {
        Self::create_at(&Self::shared_server(flavor))
    }

    /// A database to write into, on the server of a superuser's URL.
    pub fn create_at(server: &str) -> Self {
        let name = unique_name();
        let database = Self::bare(server, &name, &name);
        database.grant(SINK_GRANTS);
        database
    }

    /// A database to capture, on the shared server of this flavor.
    pub fn source(flavor: Flavor) -> Self {
        Self::source_at(&Self::shared_server(flavor))
    }

    /// A database to capture, on the server of a superuser's URL. Its user has only `SELECT`,
    /// `REPLICATION SLAVE` and `REPLICATION CLIENT`.
    pub fn source_at(server: &str) -> Self {
        let name = unique_name();
        Self::bare(server, &name, &name).with_source_grants()
    }

    /// As [`MysqlDatabase::source_at`], with a name that need not be a plain identifier.
    pub fn source_named(server: &str, name: &str) -> Self {
        Self::bare(server, name, &unique_name()).with_source_grants()
    }

    fn with_source_grants(self) -> Self {
        self.grant("SELECT");
        self.sql(&format!(
            "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}",
            self.user()
        ));
        self
    }

    fn bare(server: &str, name: &str, user: &str) -> Self {
        let (password, quoted) = (unique_name(), quote(name));
        let mut superuser = MysqlSession::connect(server);
        superuser.sql(&format!(
            "CREATE DATABASE {quoted}; USE {quoted}; CREATE USER {user} IDENTIFIED BY '{password}'"
        ));
        let mut server = Url::parse(server).expect("not a URL");
        (server.path_segments_mut().expect("the URL has a host"))
            .clear()
            .push(name);
        superuser.reconnect_at(server.as_str());
        let mut url = server.clone();
        url.set_username(user).expect("the URL has a host");
        url.set_password(Some(&password))
            .expect("the URL has a host");
        Self {
            name: name.into(),
            url,
            server,
            superuser: superuser.into(),
        }
    }

    /// Gives the user more privileges on this database, such as `LOCK TABLES`.
    pub fn grant(&self, privileges: &str) {
        let (name, user) = (quote(&self.name), self.user());
        self.sql(&format!("GRANT {privileges} ON {name}.* TO {user}"));
    }

    /// From now on this stands for the same database on the server at `port`, a replica.
    pub fn move_to(&mut self, port: u16) {
        for url in [&mut self.url, &mut self.server] {
            url.set_port(Some(port)).expect("the URL has a host");
        }
        self.superuser = self.session().into();
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same as the database's name, unless the test chose that.
    pub fn user(&self) -> &str {
        self.url.username()
    }

    pub fn password(&self) -> &str {
        self.url.password().expect("one was set")
    }

    pub fn port(&self) -> u16 {
        self.url.port().unwrap_or(3306)
    }

    /// The user's URL, password included.
    pub fn url(&self) -> String {
        self.url.to_string()
    }

    /// The superuser's URL for this database.
    pub fn superuser_url(&self) -> String {
        self.server.to_string()
    }

    /// A proxy in front of the server, and the user's URL through it.
    pub fn proxy(&self) -> (Proxy, String) {
        let (proxy, mut url) = (Proxy::to(self.port()), self.url.clone());
        url.set_port(Some(proxy.port()))
            .expect("the URL has a host");
        (proxy, url.into())
    }

    /// The topic that Rowtide gives `table`.
    pub fn topic(&self, table: &str) -> String {
        format!("{}.{table}", self.name)
    }

    /// One more connection to this database, as the superuser.
    #[track_caller]
    pub fn session(&self) -> MysqlSession {
        MysqlSession::connect(self.server.as_str())
    }

    /// [`MysqlSession::try_sql`].
    pub fn try_sql(&self, statements: &str) -> Result<(), String> {
        self.superuser().try_sql(statements)
    }

    /// [`MysqlSession::sql`].
    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.superuser().sql(statements);
    }

    /// [`MysqlSession::rows`].
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Vec<Option<String>>> {
        self.superuser().rows(query)
    }

    /// [`MysqlSession::lines`].
    #[track_caller]
    pub fn lines(&self, query: &str) -> Vec<String> {
        self.superuser().lines(query)
    }

    /// [`MysqlSession::text`].
    #[track_caller]
    pub fn text(&self, query: &str) -> String {
        self.superuser().text(query)
    }

    /// [`MysqlSession::json`].
    #[track_caller]
    pub fn json(&self, query: &str) -> Vec<Value> {
        self.superuser().json(query)
    }

    /// [`MysqlSession::objects`].
    #[track_caller]
    pub fn objects(&self, table: &str) -> Vec<Value> {
        self.superuser().objects(table)
    }

    /// The superuser's connection, made again if the test has restarted the server.
    fn superuser(&self) -> MutexGuard<'_, MysqlSession> {
        let mut superuser = (self.superuser.lock()).unwrap_or_else(PoisonError::into_inner);
        if !superuser.is_alive() {
            *superuser = self.session();
        }
        superuser
    }
}

impl Drop for MysqlDatabase {
    fn drop(&mut self) {
        let (name, user) = (quote(&self.name), self.user());
        let remove = format!(
            "UNLOCK TABLES; SET lock_wait_timeout = 5; DROP USER {user}; DROP DATABASE IF EXISTS {name}"
        );
        let superuser = (self.superuser.get_mut()).unwrap_or_else(PoisonError::into_inner);
        // A server of the test's own that has stopped takes the database with it.
        if superuser.is_alive()
            && let Err(error) = superuser.try_sql(&remove)
        {
            eprintln!("cannot remove database {name}: {error}");
        }
    }
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
