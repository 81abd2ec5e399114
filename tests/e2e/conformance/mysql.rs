use rowtide_kit::conformance::{Content, Sink, Stalls, Table};
use rowtide_kit::servers::Flavor;
use rowtide_kit::{MysqlDatabase, Proxy, Rowtide};

/// A database on the shared MySQL 9, behind a proxy of its own.
pub struct Mysql {
    // It goes first, and with it the sessions that would keep the database from being dropped.
    proxy: Proxy,
    url: String,
    database: MysqlDatabase,
}

impl Sink for Mysql {
    const EXACTLY_ONCE: bool = true;

    fn create(_: &str, _: &str) -> Self {
        let database = MysqlDatabase::create(Flavor::Mysql9);
        let (proxy, url) = database.proxy();
        Self {
            proxy,
            url,
            database,
        }
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        command.arg(&self.url)
    }

    fn read(&mut self, table: Table, _: &str) -> Content {
        Content::Rows(self.database.objects(table.name))
    }
}

impl Stalls for Mysql {
    fn create_apart(binary: &str, database: &str) -> Self {
        Self::create(binary, database)
    }

    fn link(&self) -> &Proxy {
        &self.proxy
    }
}
