//! The crate's behaviour without a server. That servers do what is expected here is tested with them.

mod catalog;
mod limits;
mod reach;
mod syntax;

use rowtide_mysql_ddl::{Catalog, Dialect, Logged, Statement, parse};

const STRICT: u64 = 1 << 21;
const MYSQL: Dialect = Dialect {
    is_mariadb: false,
    version: (8, 0, 33),
    folds_names: false,
};
const MARIADB: Dialect = Dialect {
    is_mariadb: true,
    version: (10, 11, 6),
    folds_names: false,
};

/// A session in the database `d`, and the catalog of that.
struct Session {
    dialect: Dialect,
    database: &'static str,
    sql_mode: u64,
    explicit_timestamp_defaults: Option<bool>,
    catalog: Catalog,
}

impl Session {
    fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            database: "d",
            sql_mode: STRICT,
            explicit_timestamp_defaults: Some(true),
            catalog: Catalog::new("d".into(), "utf8mb4".into()),
        }
    }

    /// Each line is a statement.
    fn after(lines: &str) -> Self {
        let mut session = Self::new(MYSQL);
        session.run_lines(lines);
        session
    }

    fn parse(&self, sql: &str) -> Statement {
        let logged = Logged {
            sql,
            database: self.database,
            sql_mode: self.sql_mode,
            explicit_timestamp_defaults: self.explicit_timestamp_defaults,
        };
        parse(&logged, self.dialect)
    }

    /// Returns the names that it touched.
    fn run(&mut self, sql: &str) -> String {
        let statement = self.parse(sql);
        self.catalog.apply(&statement).join(" ")
    }

    fn run_lines(&mut self, lines: &str) {
        lines.lines().for_each(|sql| drop(self.run(sql)));
    }

    /// Its columns, with `!` for NOT NULL, and any character set but utf8mb4.
    fn show(&self, table: &str) -> String {
        let Some(definition) = &self.catalog.tables[table].definition else {
            return "unknown".into();
        };
        let columns = definition.columns.iter().map(|column| {
            let charset = column.charset.iter().filter(|it| &***it != "utf8mb4");
            let charset = String::from_iter(charset.map(|it| format!(" {it}")));
            let required = if column.nullable { "" } else { "!" };
            format!("{} {}{charset}{required}", column.name, column.ty)
        });
        Vec::from_iter(columns).join(", ")
    }

    /// `rewrites` and `removals`.
    fn counters(&self, table: &str) -> (u32, u32) {
        let table = &self.catalog.tables[table];
        (table.rewrites, table.removals)
    }
}
