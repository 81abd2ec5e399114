use rowtide_kit::conformance::{AddsColumns, Row, Source, Table, Write};
use rowtide_kit::servers::Flavor;
use rowtide_kit::{MysqlDatabase, Rowtide};

pub type Mysql9 = Binlog<{ Flavor::Mysql9 as usize }>;
pub type Mysql8 = Binlog<{ Flavor::Mysql8 as usize }>;
pub type Mariadb = Binlog<{ Flavor::Mariadb as usize }>;

/// A database on a shared server. Only on MySQL 8.0, which has no GTIDs, may its user lock tables.
pub struct Binlog<const FLAVOR: usize>(MysqlDatabase);

impl<const FLAVOR: usize> Binlog<FLAVOR> {
    const LOCKS: bool = matches!(Flavor::ALL[FLAVOR], Flavor::Mysql8);
}

impl<const FLAVOR: usize> Source for Binlog<FLAVOR> {
    /// MySQL needs a lock to copy a keyless table that is written to all the time.
    const KEYLESS: bool = !matches!(Flavor::ALL[FLAVOR], Flavor::Mysql9);
    const DELETES: bool = true;
    const EVERY_CHANGE: bool = true;

    fn create() -> Self {
        let db = MysqlDatabase::source(Flavor::ALL[FLAVOR]);
        if Self::LOCKS {
            db.grant("LOCK TABLES");
        }
        Self(db)
    }

    fn database(&self) -> String {
        self.0.name().to_owned()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let url = format!("{}?ssl-mode=DISABLED", self.0.url());
        command.arg(url).set("snapshot.part.bytes", 8192)
    }

    fn create_table(&self, Table { name, keyed }: Table) {
        let (key, filler) = (if keyed { "PRIMARY KEY" } else { "KEY" }, "x".repeat(150));
        self.0.sql(&format!(
            "CREATE TABLE {name} (id bigint, stamp bigint, filler varchar(150) DEFAULT '{filler}', {key} (id))"
        ));
    }

    fn apply(&self, writes: &[(Table, Write)]) {
        let statement = |(Table { name, .. }, write): &(Table, Write)| match write {
            Write::Insert(Row { id, stamp }) => {
                format!("INSERT INTO {name} (id, stamp) VALUES ({id}, {stamp});")
            }
            Write::Update(old, Row { id, stamp }) => {
                format!("UPDATE {name} SET id = {id}, stamp = {stamp} WHERE id = {old};")
            }
            Write::Delete(id) => format!("DELETE FROM {name} WHERE id = {id};"),
        };
        let statements: String = writes.iter().map(statement).collect();
        self.0.sql(&format!("BEGIN; {statements} COMMIT"));
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        table.select(|query| self.0.json(query))
    }
}

impl<const FLAVOR: usize> AddsColumns for Binlog<FLAVOR> {
    const ALTERS: bool = true;

    fn alter(&self, table: Table, choice: u16) {
        self.0.sql(&table.altering(choice));
    }

    fn add_column(&self, table: Table, column: &str, value: i64) {
        self.0.sql(&table.adding(column, value));
    }
}
