//! Comments, quotes, modes and the names of types.

use super::*;

fn created(mut session: Session, items: &str) -> String {
    session.run(&format!("CREATE TABLE t ({items})"));
    session.show("t")
}

fn in_mode(bit: u32) -> Session {
    Session {
        sql_mode: 1 << bit,
        ..Session::new(MARIADB)
    }
}

#[test]
fn my1_ordinary_migrations_end_in_the_right_tables() {
    let session = Session::after(include_str!("../migrations.sql"));
    let names = Vec::from_iter(session.catalog.tables.keys().map(|name| &**name));
    assert_eq!(names, ["_orders_del", "a3", "a4", "a5", "a8", "orders"]);
    let columns = "id bigint unsigned!, n varchar(255), st enum('a','b')!, u timestamp(6)";
    assert_eq!(session.show("orders"), format!("{columns}, v varchar(20)!"));
    assert_eq!(
        session.show("_orders_del"),
        format!("c1 bigint unsigned, {columns}, c5 mediumint")
    );
    assert_eq!(session.counters("a4"), (0, 1));
}

#[test]
fn my1_comments_run_or_not_by_the_servers_version() {
    let items = "a int /*!80023 NOT NULL */, b int /*!80034 NOT NULL /* x */ */, c int /*M!100300 NOT NULL*/,
        d int /*!NOT NULL*/, e int /*!100100 NOT NULL */ # NOT NULL\n, f int -- NOT NULL\n";
    assert_eq!(
        created(Session::new(MARIADB), items),
        "a int, b int, c int!, d int!, e int!, f int"
    );
    let newer = Dialect {
        version: (9, 6, 0),
        ..MYSQL
    };
    assert_eq!(
        created(Session::new(newer), &items.replace("/* x */", "")),
        "a int!, b int!, c int, d int!, e int, f int"
    );
}

#[test]
fn my1_sql_mode_decides_on_quotes_escapes_and_real() {
    assert_eq!(created(in_mode(2), r#""a""b" int"#), "a\"b int");
    assert_eq!(
        created(in_mode(20), r"e enum('\','n')"),
        r"e enum('\\','n')"
    );
    assert_eq!(
        created(in_mode(21), r#"e enum('\',', "n\n ")"#),
        "e enum('\\',','n\n')"
    );
    assert_eq!(created(in_mode(0), "r real"), "r float");
    assert_eq!(created(in_mode(9), "d date"), "unknown");
    // Under ANSI, a statement that the server has rewritten lacks the table's options.
    assert_eq!(created(in_mode(18), "\n  a text\n"), "unknown");
    assert_eq!(created(in_mode(20), "\n  e enum('\\n')\n"), "unknown");
}

#[test]
fn my1_types_are_known_by_all_their_names() {
    for (written, meant) in [
        ("SERIAL", "bigint unsigned!"),
        ("bool", "tinyint(1)"),
        ("tinyint(1) zerofill", "tinyint unsigned"),
        ("float(25)", "double"),
        ("fixed", "decimal(10,0)"),
        ("national char varying(3)", "varchar(3) utf8mb3"),
        ("long varchar ascii", "mediumtext latin1"),
        ("text(63)", "tinytext"),
        ("text(64)", "text"),
        ("varchar(20000)", "mediumtext"),
        ("char(2) byte", "binary(2)"),
        ("text collate binary", "blob"),
        ("enum('a ') charset binary", "enum('a ') binary"),
        ("int default -1e-3 not null", "int!"),
    ] {
        assert_eq!(
            created(Session::new(MYSQL), &format!("c {written}")),
            format!("c {meant}")
        );
    }
}

#[test]
fn my1_what_is_not_certain_makes_the_table_unknown() {
    for items in [
        "c xmltype",
        "c int SPARKLING",
        "c char(1) CHARSET klingon",
        "c enum('€') CHARSET cp1251",
        "c enum('\u{fffd}')",
        "c enum(x'61')",
        "\n  `c` enum('?')\n",
        "c int, PRIMARY KEY (x)",
        "c int COMMENT 'open",
    ] {
        assert_eq!(created(Session::new(MYSQL), items), "unknown", "{items}");
    }
    for (setting, shown) in [
        (Some(true), "c timestamp"),
        (Some(false), "c timestamp!"),
        (None, "unknown"),
    ] {
        let session = Session {
            explicit_timestamp_defaults: setting,
            ..Session::new(MYSQL)
        };
        assert_eq!(created(session, "c timestamp"), shown);
    }
}
