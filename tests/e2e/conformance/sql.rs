use rowtide_kit::conformance::{Content, Sink, Stalls, Table};
use rowtide_kit::{Database, Proxy, Rowtide};

/// A database whose owner is no superuser.
pub struct PostgresSink {
    proxy: Proxy,
    db: Database,
}

impl Sink for PostgresSink {
    const EXACTLY_ONCE: bool = true;

    fn create(_: &str, _: &str) -> Self {
        let db = Database::create();
        Self {
            proxy: Proxy::to(db.port()),
            db,
        }
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        command.arg(self.db.url_at(self.proxy.port()))
    }

    fn read(&mut self, Table { name, .. }: Table, _: &str) -> Content {
        let exists = self.db.int(&format!("SELECT count(to_regclass('{name}'))")) > 0;
        Content::Rows(if exists {
            self.db.json(&format!("TABLE {name}"))
        } else {
            Vec::new()
        })
    }
}

impl Stalls for PostgresSink {
    fn create_apart(binary: &str, database: &str) -> Self {
        Self::create(binary, database)
    }

    fn link(&self) -> &Proxy {
        &self.proxy
    }
}
