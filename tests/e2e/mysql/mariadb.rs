//! What only MariaDB keeps in a table: history rows, hidden columns, and types of its own.

use rowtide_kit::servers::Flavor::Mariadb;

use super::sinks::Sinks;
use super::*;

#[test]
fn my20_a_versioned_table_shows_only_its_current_rows() {
    let tables = ["plain", "parted", "keyless"];
    let db = database(
        Mariadb,
        "CREATE TABLE plain (id int PRIMARY KEY, n int) WITH SYSTEM VERSIONING;
         CREATE TABLE parted (id int PRIMARY KEY, n int) WITH SYSTEM VERSIONING PARTITION BY SYSTEM_TIME;
         CREATE TABLE keyless (id int, n int) WITH SYSTEM VERSIONING",
    );
    let each =
        |statements: &str| String::from_iter(tables.map(|table| statements.replace('$', table)));
    db.sql(&each("INSERT INTO $ VALUES (1, 0), (2, 0), (3, 0); UPDATE $ SET n = 1; DELETE FROM $ WHERE id = 3;"));
    let sinks = Sinks::copied(db);
    sinks.assert_equal(&tables);
    sinks.follow(
        &each(
            "INSERT INTO $ VALUES (3, 5); UPDATE $ SET n = 2 WHERE id = 1; DELETE FROM $ WHERE id = 2;
             DELETE HISTORY FROM $;",
        ),
        &tables,
    );
    assert_eq!(
        tables.map(|table| sinks.ops(table)),
        ["rrcud-", "rrcud-", "rrcud"]
    );
    assert_eq!(
        changes(sinks.db(), "plain"),
        [
            r#"c {"id":3,"n":5}"#,
            r#"u {"id":1,"n":2}"#,
            r#"d {"id":2}"#
        ]
    );
}

#[test]
fn my20_versioning_can_be_added_and_dropped() {
    let db = database(
        Mariadb,
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)",
    );
    let sinks = Sinks::copied(db);
    sinks.follow(
        "ALTER TABLE t ADD SYSTEM VERSIONING; UPDATE t SET n = 1; DELETE FROM t WHERE id = 1;
         SET system_versioning_alter_history = KEEP; ALTER TABLE t ADD c int; UPDATE t SET c = 2",
        &["t"],
    );
    sinks.follow(
        "ALTER TABLE t DROP SYSTEM VERSIONING; DELETE FROM t WHERE id = 2",
        &["t"],
    );
}

#[test]
fn my20_hashes_of_long_unique_keys_stay_hidden_and_the_servers_own_types_are_exact() {
    let insert = |id| {
        format!(
            "INSERT INTO t VALUES ({id}, 'url {id}', '123e4567-e89b-12d3-a456-42661417400{id}',
                 '2001:db8::{id}', REPEAT('packed ', 50), 'short')"
        )
    };
    let db = database(
        Mariadb,
        "CREATE TABLE t (id int PRIMARY KEY, url text UNIQUE, u uuid, address inet6,
             packed text COMPRESSED, brief varchar(20) COMPRESSED)",
    );
    db.sql(&insert(1));
    let sinks = Sinks::copied(db);
    sinks.follow(
        &format!(
            "{}; ALTER TABLE t ADD UNIQUE (id, url); {}; UPDATE t SET url = 'new' WHERE id = 1;
             DROP INDEX url ON t; DELETE FROM t WHERE id = 2",
            insert(2),
            insert(3)
        ),
        &["t"],
    );
    assert_eq!(sinks.ops("t"), "rccud-");
}
