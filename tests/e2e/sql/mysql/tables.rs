//! The tables that we create, and how they follow the source's.

use super::*;

const SHOP: &str = r"
    CREATE TABLE customers (
        id serial PRIMARY KEY,
        tenant int NOT NULL DEFAULT 7,
        email text NOT NULL,
        plan varchar(8) DEFAULT 'it''s',
        note text DEFAULT '🦀 ''\',
        tags jsonb DEFAULT '{}',
        seal bytea DEFAULT '\x00ff',
        active bool DEFAULT true,
        joined timestamptz DEFAULT now(),
        UNIQUE (tenant, email)
    );
    CREATE TABLE orders (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        customer int REFERENCES customers ON DELETE CASCADE ON UPDATE CASCADE,
        memo text
    );
    CREATE INDEX ON orders (memo, customer);
    INSERT INTO customers (id, email) VALUES (0, 'zero'), (40, 'forty');
    INSERT INTO orders (customer, memo) VALUES (0, 'a'), (40, 'b')";

fn assert_quiet(log: &str) {
    assert!(!log.contains("left out") && !log.contains("stays"), "{log}");
}

#[test]
fn sq14_an_application_can_work_on_the_copy() {
    for flavor in FLAVORS {
        let pair = Pair::new(flavor, SHOP);
        assert_quiet(&pair.sync());
        pair.change(
            "UPDATE customers SET id = 50 WHERE id = 40; INSERT INTO orders (customer) VALUES (0)",
        );
        pair.assert_same("SELECT * FROM orders");
        pair.assert_same("SELECT id, email FROM customers");

        let target = &pair.target;
        target.sql("SET time_zone = '+09:00'; INSERT INTO customers (email) VALUES ('new')");
        let new = "SELECT id, tenant, plan, note, tags, HEX(seal), active,
                          ABS(TIMESTAMPDIFF(MINUTE, joined, UTC_TIMESTAMP())) < 30
                   FROM customers WHERE email = 'new'";
        assert_eq!(target.text(new), r"51|7|it's|🦀 '\|{}|00FF|1|1");
        pair.refuses("INSERT INTO customers (email) VALUES ('new')", "Duplicate");
        pair.refuses(
            "INSERT INTO customers (email) VALUES (NULL)",
            "cannot be null",
        );
        pair.refuses("INSERT INTO orders (customer) VALUES (99)", "foreign key");
        target.sql("DELETE FROM customers WHERE id = 0; INSERT INTO orders (memo) VALUES ('c')");
        assert_eq!(
            target.lines("SELECT id > 3, customer, memo FROM orders ORDER BY id"),
            ["0|50|b", "1|NULL|c"]
        );
        assert_eq!(
            target
                .rows("SHOW INDEX FROM orders WHERE key_name LIKE '%memo%'")
                .len(),
            2
        );
    }
}

#[test]
fn follows_a_migration() {
    for flavor in FLAVORS {
        let pair = Pair::new(flavor, SHOP);
        pair.sync();
        assert_quiet(&pair.change(
            "ALTER TABLE customers ADD level int NOT NULL DEFAULT 3, ADD motto text DEFAULT 'é',
                 ALTER email DROP NOT NULL, ALTER plan TYPE text, DROP tenant;
             ALTER TABLE customers RENAME note TO remark;
             ALTER TABLE orders RENAME customer TO buyer;
             INSERT INTO customers (id, plan) VALUES (41, repeat('p', 99));
             CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)",
        ));
        pair.assert_same("SELECT id, email, plan, remark, level, motto FROM customers");
        assert_eq!(
            pair.target
                .lines("SELECT tenant FROM customers ORDER BY id"),
            ["7", "7", "NULL"]
        );

        assert_quiet(&pair.change(
            "ALTER TABLE customers ALTER id TYPE bigint;
             INSERT INTO customers (id) VALUES (5000000000);
             ALTER TABLE orders RENAME TO purchases;
             DROP INDEX orders_memo_customer_idx;
             TRUNCATE items; INSERT INTO items VALUES (2)",
        ));
        pair.assert_same("SELECT id FROM customers");
        pair.assert_same("SELECT * FROM purchases");
        pair.assert_same("SELECT * FROM items");
        pair.refuses("INSERT INTO purchases (buyer) VALUES (99)", "foreign key");
        pair.target.sql("INSERT INTO customers () VALUES ()");
        let new =
            "SELECT id, plan, remark, HEX(seal), level FROM customers ORDER BY id DESC LIMIT 1";
        assert_eq!(pair.target.text(new), r"5000000001|it's|🦀 '\|00FF|3");
    }
}

#[test]
fn a_column_keeps_its_type_if_mysql_would_change_its_values() {
    let pair = Pair::new(
        Mysql9,
        "CREATE TABLE t (id int PRIMARY KEY, j json, f float4, s varchar(9));
         CREATE INDEX ON t (s);
         INSERT INTO t VALUES (1, '[123456789012345678901234567890]', 0.1, 's')",
    );
    pair.sync();
    let log =
        pair.change("ALTER TABLE t ALTER j TYPE jsonb, ALTER f TYPE float8, ALTER s TYPE text");
    assert!(log.contains("might change values of column j"), "{log}");
    assert_eq!(
        pair.types("t"),
        ["id|int", "j|longtext", "f|double", "s|longtext"]
    );
    pair.assert_same("SELECT * FROM t");
    assert_eq!(
        pair.target
            .rows("SHOW INDEX FROM t WHERE column_name = 's'")
            .len(),
        1
    );
}

#[test]
fn a_row_too_wide_for_varchars_gets_some_longtexts() {
    for flavor in [Mysql9, Mariadb] {
        let columns = Vec::from_iter((1..=20).map(|n| format!("c{n} varchar({})", n * 100)));
        let pair = Pair::new(
            flavor,
            &format!(
                "CREATE TABLE t (id int PRIMARY KEY, {})",
                columns.join(", ")
            ),
        );
        pair.change("INSERT INTO t (id, c1, c20) VALUES (1, 'a', repeat('é', 2000))");
        pair.change("UPDATE t SET c2 = 'b'");
        let types = pair.types("t");
        assert_eq!([&types[1], &types[20]], ["c1|varchar(100)", "c20|longtext"]);
        pair.assert_same("SELECT * FROM t");
    }
}

#[test]
fn a_chosen_type_is_used_and_checked() {
    for flavor in [Mysql9, Mariadb] {
        let mut pair = Pair::new(
            flavor,
            "CREATE TABLE t (id int PRIMARY KEY, price numeric, size text);
             INSERT INTO t VALUES (1, 1.5, 'big')",
        );
        let run = pair.run.set("column.type.t.size", "ENUM('big', 'small')");
        let mistaken = run.set("column.type.t.price", "MONEY").finish();
        mistaken
            .expect_code(1)
            .expect_log("cannot use the type MONEY");
        pair.run = run.set("column.type.t.price", "NUMERIC(6, 2)");
        pair.sync();
        assert_eq!(
            pair.types("t")[1..],
            ["price|decimal(6,2)", "size|enum('big','small')"]
        );
        assert_eq!(pair.target.text("SELECT * FROM t"), "1|1.50|big");
        pair.source.sql("UPDATE t SET size = 'BIG'");
        pair.stops("not one of its labels");
    }
}

#[test]
fn a_history_keeps_every_version() {
    for flavor in FLAVORS {
        let mut pair = Pair::new(
            flavor,
            "CREATE TABLE t (k text PRIMARY KEY, n int, big text);
             ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
             INSERT INTO t VALUES ('a', 1, repeat('x', 9000)), ('b', 1, ''), ('c', 1, '')",
        );
        pair.run = pair.run.set("write.mode", "history");
        pair.sync();
        pair.change("UPDATE t SET n = 2");
        pair.change("DELETE FROM t WHERE k = 'b'; UPDATE t SET n = 3 WHERE k = 'c'");
        let versions = "SELECT k, n, length(big), valid_to IS NULL FROM t
                        WHERE operation <> 'd' ORDER BY k, change_order";
        assert_eq!(
            pair.target.lines(versions),
            [
                "a|1|9000|0",
                "a|2|9000|1",
                "b|1|0|0",
                "b|2|0|0",
                "c|1|0|0",
                "c|2|0|0",
                "c|3|0|1"
            ]
        );
        assert_eq!(
            pair.target.rows("SHOW INDEX FROM t WHERE non_unique").len(),
            2
        );
    }
}

#[test]
fn follows_a_new_key_swapped_names_and_a_dropped_column() {
    for flavor in [Mysql9, Mariadb] {
        let mut pair = Pair::new(
            flavor,
            "CREATE TABLE t (id serial PRIMARY KEY, code text NOT NULL, a int, b int, c int, UNIQUE (a, c));
             INSERT INTO t (code, a, b, c) VALUES ('x', 1, 2, 3), ('X', 1, 4, 5)",
        );
        pair.run = pair.run.set("dropped.columns", "drop");
        pair.sync();
        assert_quiet(&pair.change(
            "ALTER TABLE t DROP c; ALTER TABLE t RENAME a TO spare;
             ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME spare TO b",
        ));
        pair.assert_same("SELECT * FROM t");

        pair.source
            .sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code)");
        assert_quiet(&pair.change("INSERT INTO t (id, code) VALUES (1, 'y'); UPDATE t SET a = 9"));
        pair.assert_same("SELECT * FROM t");
        pair.refuses("INSERT INTO t (code) VALUES ('x')", "Duplicate");
    }
}
