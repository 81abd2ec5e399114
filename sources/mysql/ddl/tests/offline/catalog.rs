//! Ids, counters and foreign keys through a table's life.

use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(9))";

impl Session {
    /// Each column as its id, its names from the oldest on, and `older_rows`.
    fn lineage(&self, table: &str) -> String {
        let columns = &self.catalog.tables[table]
            .definition
            .as_ref()
            .unwrap()
            .columns;
        let columns = columns.iter().map(|column| {
            let former = String::from_iter(column.former_names.iter().map(|it| format!("{it}>")));
            let older = String::from_iter(column.older_rows.iter().map(|it| format!("={it}")));
            format!("{}:{former}{}{older}", column.id, column.name)
        });
        Vec::from_iter(columns).join(" ")
    }
}

#[test]
fn my1_clauses_name_old_columns_and_places_name_new_ones() {
    let mut session = Session::after(TABLE);
    session.run("ALTER TABLE t ADD c int AFTER a, CHANGE a b int FIRST, CHANGE b a varchar(9)");
    assert_eq!(session.lineage("t"), "2:a>b 1:id 3:b>a 4:c");
    session.run("ALTER TABLE t ADD c int DEFAULT 7, DROP c");
    assert_eq!(session.lineage("t"), "2:a>b 1:id 3:b>a 5:c=7");
    assert_eq!(session.counters("t"), (0, 0));
}

#[test]
fn my11_older_rows_keep_their_constant_through_later_changes() {
    let mut session = Session::after(TABLE);
    session.run_lines(
        "ALTER TABLE t ADD c int NOT NULL DEFAULT '007', ADD d char(4) DEFAULT 'x  '
        ALTER TABLE t MODIFY c decimal(14,2) DEFAULT 9, ALTER d DROP DEFAULT",
    );
    assert_eq!(session.lineage("t"), "1:id 2:a 3:b 4:c=7.00 5:d=x");
    assert_eq!(session.counters("t"), (0, 0));
}

#[test]
fn my11_doubt_raises_a_counter() {
    for (clauses, sql_mode, counters) in [
        ("MODIFY a tinyint NOT NULL", STRICT, (0, 0)),
        ("MODIFY a tinyint", 0, (1, 0)),
        ("MODIFY a int NOT NULL", 0, (1, 0)),
        ("MODIFY b varchar(8)", STRICT, (1, 0)),
        ("MODIFY b varchar(9) CHARSET latin1", STRICT, (1, 0)),
        ("ADD c int DEFAULT 1.5", STRICT, (1, 0)),
        ("ADD c int DEFAULT (rand())", STRICT, (1, 0)),
        ("ADD c date NOT NULL", 0, (1, 0)),
        ("MODIFY id int AUTO_INCREMENT", STRICT, (1, 1)),
        ("DROP PRIMARY KEY, ADD PRIMARY KEY (id)", STRICT, (0, 0)),
        ("DROP PRIMARY KEY, ADD PRIMARY KEY (id, a)", STRICT, (0, 1)),
        ("ENGINE = BLACKHOLE", 1 << 30, (0, 1)),
        ("IMPORT TABLESPACE", STRICT, (0, 1)),
    ] {
        let mut session = Session {
            sql_mode,
            ..Session::after(TABLE)
        };
        assert_eq!(session.run(&format!("ALTER TABLE t {clauses}")), "t");
        assert_eq!(session.counters("t"), counters, "{clauses}");
        assert_eq!(
            session.catalog.tables["t"].reason.is_empty(),
            counters == (0, 0)
        );
    }
}

#[test]
fn my11_a_generated_column_changes_when_its_input_is_replaced() {
    let session = Session::after(
        "CREATE TABLE t (a int, twice int AS (a * 2))
        ALTER TABLE t DROP a, ADD a int",
    );
    assert_eq!(session.counters("t"), (1, 0));
}

#[test]
fn my12_a_shadow_takes_over_the_table_that_it_replaces() {
    for made in ["LIKE t", "(id int PRIMARY KEY, a int, b varchar(9))"] {
        let mut session = Session::after(TABLE);
        session.run_lines(&format!(
            "ALTER TABLE t DROP a, ADD a int AFTER id
            CREATE TABLE _t_gho {made}
            ALTER TABLE _t_gho RENAME COLUMN b TO c, ADD b int"
        ));
        let id = session.catalog.tables["t"].id;
        assert_eq!(
            session.run("RENAME TABLE t TO _t_del, _t_gho TO t"),
            "_t_del _t_gho t"
        );
        assert_eq!(session.lineage("t"), "1:id 4:a 3:b>c 5:b");
        assert_eq!(session.counters("t"), (1, 0));
        let tables = &session.catalog.tables;
        assert!(tables["t"].id == id && tables["_t_del"].id > id);
        assert!(tables.values().all(|table| table.former_names.is_empty()));
    }
}

#[test]
fn my12_a_migration_that_may_lose_rows_raises_removals() {
    for (shadow, clauses) in [
        ("_t_gho", "ADD UNIQUE (a)"),
        ("_t_gho", "DROP PRIMARY KEY, ADD PRIMARY KEY (a)"),
        ("_t_gho", "MODIFY id float"),
        ("_t_new", "ADD c int"),
        ("lhmn_t", "ADD c int"),
    ] {
        let session = Session::after(&format!(
            "{TABLE}
            CREATE TABLE {shadow} LIKE t
            ALTER TABLE {shadow} {clauses}
            RENAME TABLE t TO _t_old, {shadow} TO t"
        ));
        assert_eq!(session.counters("t"), (1, 1), "{clauses}");
    }
}

#[test]
fn my12_any_other_table_that_takes_a_name_stays_itself() {
    let mut session = Session::after(&format!("{TABLE}\nCREATE TABLE u (x int)"));
    session.run("RENAME TABLE t TO spare, u TO t, spare TO u");
    let table = &session.catalog.tables["t"];
    assert_eq!((table.id, &table.former_names[..]), (2, &["u".into()][..]));
}

#[test]
fn an_unknown_table_keeps_its_ids_when_it_is_adopted() {
    let described = Session::after("CREATE TABLE t (x int, b varchar(9))").catalog;
    let described = described.tables["t"].definition.clone().unwrap();
    let mut session = Session::after(&format!("{TABLE}\nALTER TABLE t SPARKLE"));
    assert_eq!(session.show("t"), "unknown");
    assert!(session.catalog.adopt(&"t".into(), described.clone()));
    assert!(!session.catalog.adopt(&"t".into(), described));
    assert_eq!(session.lineage("t"), "4:x 3:b");
    assert_eq!(
        (session.catalog.tables["t"].id, session.counters("t")),
        (1, (0, 1))
    );
}

#[test]
fn my1_tables_that_depend_on_an_unknown_default_are_unknown() {
    let session = Session::after(
        "DROP DATABASE d
        CREATE DATABASE d
        CREATE TABLE t (a text)
        CREATE TABLE u (a text) COLLATE latin1_bin
        ALTER DATABASE d DEFAULT CHARACTER SET = utf8
        CREATE DATABASE IF NOT EXISTS d CHARSET ascii
        CREATE TABLE v (a text)",
    );
    let shown = ["t", "u", "v"].map(|table| session.show(table));
    assert_eq!(shown, ["unknown", "a text latin1", "a text utf8mb3"]);
}

#[test]
fn my2_foreign_keys_follow_their_parent_even_in_another_database() {
    let mut session = Session::after(&format!(
        "{TABLE}\nCREATE TABLE c (p int, FOREIGN KEY (P) REFERENCES t (ID) ON DELETE CASCADE)"
    ));
    assert_eq!(
        session.run("RENAME TABLE t TO other.p, c TO kid"),
        "c kid t"
    );
    assert_eq!(
        session.run("ALTER TABLE other.p RENAME COLUMN id TO n"),
        "kid"
    );
    let key = &session.catalog.tables["kid"]
        .definition
        .as_ref()
        .unwrap()
        .foreign_keys[0];
    let parent = (
        key.parent_database.as_deref(),
        &*key.parent,
        &*key.parent_columns[0],
    );
    assert_eq!(
        (&*key.name, parent),
        ("kid_ibfk_1", (Some("other"), "p", "n"))
    );
}

#[test]
fn my1_a_replacement_that_failed_has_only_dropped_the_table() {
    let mut session = Session::after(TABLE);
    let statement = session.parse("CREATE OR REPLACE TABLE t (a int DEFAULT 'x')");
    session.catalog.apply(&statement.failed());
    assert!(session.catalog.tables.is_empty());
}

#[test]
fn a_catalog_survives_being_stored() {
    let session = Session::after(&format!(
        "{}\nALTER TABLE a3 SPARKLE",
        include_str!("../migrations.sql")
    ));
    let stored = serde_json::to_string(&session.catalog).unwrap();
    assert_eq!(
        serde_json::from_str::<Catalog>(&stored).unwrap(),
        session.catalog
    );
}
