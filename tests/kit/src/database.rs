//! A database of a test's own.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rowtide_servers::Postgres;
use serde_json::Value;
use url::Url;

use crate::shared::Server;
use crate::{Proxy, Session, unique_name};

/// The superuser's URL for the shared server.
fn shared_server() -> String {
    static URL: LazyLock<String> = LazyLock::new(|| {
        let server = Postgres::options().without_fsync().start();
        Server::Postgres(server.expect("cannot start Postgres")).share()
    });
    std::env::var("ROWTIDE_TEST_POSTGRES").unwrap_or_else(|_| URL.clone())
}

/// A fresh database, owned by a fresh role of the same name that has `LOGIN REPLICATION` and a
/// SCRAM password, and is no superuser. Dropping it removes both, and the database's slots.
///
/// Creating a slot waits for every transaction on the server that has written, in any database,
/// so a test that holds one open for long should have a server of its own.
pub struct Database {
    name: String,
    password: String,
    server: Url,
    owner: Mutex<Session>,
}

impl Database {
    /// A database on the shared Postgres 18.
    pub fn create() -> Self {
        Self::create_at(&shared_server(), &unique_name())
    }

    /// A database on the test's own server.
    pub fn create_on(server: &Postgres) -> Self {
        Self::create_at(&server.url(), &unique_name())
    }

    /// The database `name`, a plain identifier, on the server of a superuser's URL.
    pub fn create_at(server: &str, name: &str) -> Self {
        let password = unique_name();
        let mut superuser = Session::connect(server);
        superuser.sql(&format!(
            "CREATE ROLE {name} LOGIN REPLICATION PASSWORD '{password}'"
        ));
        superuser.sql(&format!("CREATE DATABASE {name} OWNER {name}"));
        let server = Url::parse(server).expect("not a URL");
        let owner = Session::connect(owner_url(&server, name, &password).as_str());
        Self {
            name: name.into(),
            password,
            server,
            owner: Mutex::new(owner),
        }
    }

    /// The name of the database, and of its owner.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn port(&self) -> u16 {
        self.server.port().unwrap_or(5432)
    }

    /// The owner's URL, password included.
    pub fn url(&self) -> String {
        self.url_at(self.port())
    }

    /// The owner's URL with another port: a standby's or a proxy's.
    pub fn url_at(&self, port: u16) -> String {
        let mut url = owner_url(&self.server, &self.name, &self.password);
        url.set_port(Some(port)).expect("the URL has a host");
        url.into()
    }

    /// A proxy in front of the server, and the owner's URL through it.
    pub fn proxy(&self) -> (Proxy, String) {
        let proxy = Proxy::to(self.port());
        let url = self.url_at(proxy.port());
        (proxy, url)
    }

    /// The topic that Rowtide gives `table`.
    pub fn topic(&self, table: &str) -> String {
        format!("{}.{table}", self.name)
    }

    /// One more connection as the owner.
    pub fn session(&self) -> Session {
        Session::connect(&self.url())
    }

    /// A superuser's connection to this database, for set-up.
    pub fn superuser(&self) -> Session {
        let mut url = self.server.clone();
        url.set_path(&self.name);
        Session::connect(url.as_str())
    }

    /// [`Session::sql`] as the owner.
    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.owner().sql(statements);
    }

    /// [`Session::rows`] as the owner.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Vec<Option<String>>> {
        self.owner().rows(query)
    }

    /// [`Session::column`] as the owner.
    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        self.owner().column(query)
    }

    /// [`Session::text`] as the owner.
    #[track_caller]
    pub fn text(&self, query: &str) -> String {
        self.owner().text(query)
    }

    /// [`Session::int`] as the owner.
    #[track_caller]
    pub fn int(&self, query: &str) -> i64 {
        self.owner().int(query)
    }

    /// [`Session::json`] as the owner.
    #[track_caller]
    pub fn json(&self, query: &str) -> Vec<Value> {
        self.owner().json(query)
    }

    /// The names of this database's replication slots.
    pub fn slots(&self) -> Vec<String> {
        self.column(
            "SELECT slot_name FROM pg_replication_slots
             WHERE database = current_database() ORDER BY 1",
        )
    }

    /// Drops this database's slots. The server lets go of one a moment after its reader has ended.
    #[track_caller]
    pub fn drop_slots(&self) {
        let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                    WHERE database = current_database()";
        crate::wait_until("the slots to be free", || {
            self.owner().try_sql(drop).is_ok()
        });
    }

    /// The owner's connection, made again if the test has restarted the server.
    fn owner(&self) -> MutexGuard<'_, Session> {
        let mut owner = self.owner.lock().unwrap_or_else(PoisonError::into_inner);
        if !owner.is_alive() {
            *owner = self.session();
        }
        owner
    }

    fn remove(&self, superuser: &mut Session) -> Result<(), postgres::Error> {
        let name = &self.name;
        superuser.try_sql(&format!(
            "SELECT pg_terminate_backend(active_pid, 5000)
             FROM pg_replication_slots WHERE database = '{name}'"
        ))?;
        // This drops the slots too, once none is in use.
        superuser.try_sql(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"))?;
        superuser.try_sql(&format!("DROP ROLE IF EXISTS {name}"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A server that the test has stopped takes the database with it.
        let Ok(mut superuser) = Session::try_connect(self.server.as_str()) else {
            return;
        };
        let started = Instant::now();
        while let Err(error) = self.remove(&mut superuser) {
            if started.elapsed() > Duration::from_secs(5) {
                return eprintln!("cannot remove database {}: {error:?}", self.name);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

fn owner_url(server: &Url, name: &str, password: &str) -> Url {
    let mut url = server.clone();
    url.set_username(name).expect("the URL has a host");
    url.set_password(Some(password))
        .expect("the URL has a host");
    url.set_path(name);
    url
}
