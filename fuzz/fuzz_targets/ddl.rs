//! Any text, as statements on a few ordinary tables. The first line is the server and the `sql_mode`.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use rowtide_mysql_ddl::{Catalog, Dialect, Logged, Statement, parse, shadow_of};

static ORDINARY: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = Catalog::new("d".into(), "utf8mb4".into());
    let migrations = include_str!("../../sources/mysql/ddl/tests/migrations.sql").lines();
    for sql in migrations.take_while(|sql| sql.starts_with("CREATE")) {
        catalog.apply(&statement(sql, &[]));
    }
    catalog
});

fn statement(sql: &str, settings: &[u8]) -> Statement {
    let byte = |place| settings.get(place).copied().unwrap_or(0);
    let (is_mariadb, version) = match byte(0) & 3 {
        0 => (false, (8, 0, 33)),
        1 => (false, (9, 6, 0)),
        2 => (true, (10, 11, 6)),
        _ => (true, (12, 1, 0)),
    };
    let dialect = Dialect {
        is_mariadb,
        version,
        folds_names: byte(0) & 4 != 0,
    };
    let logged = Logged {
        sql,
        database: "d",
        sql_mode: u64::from_le_bytes(std::array::from_fn(|place| byte(place + 1))),
        explicit_timestamp_defaults: (byte(0) & 8 == 0).then_some(byte(0) & 16 == 0),
    };
    parse(&logged, dialect)
}

fuzz_target!(|bytes: &[u8]| {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let settings = lines.next().unwrap_or_default();
    let mut catalog = ORDINARY.clone();
    for line in lines {
        let sql = String::from_utf8_lossy(line);
        shadow_of(&sql);
        let statement = statement(&sql, settings);
        statement.reach("d");
        let before = catalog.tables.clone();
        let reported = catalog.apply(&statement);
        for name in before.keys().chain(catalog.tables.keys()) {
            assert!(reported.contains(name) || before.get(name) == catalog.tables.get(name));
        }
        for definition in catalog.tables.values().flat_map(|it| &it.definition) {
            assert_eq!(definition.key_positions().len(), definition.key.len());
        }
    }
});
