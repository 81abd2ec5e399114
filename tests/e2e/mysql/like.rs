//! MySQL to MySQL: the target's tables are the source's, in their definitions and in every value.

use rowtide_kit::servers::Flavor;
use rowtide_kit::{Exit, MysqlDatabase, Rowtide};

use super::*;

/// A table with every type, its rows, and the rows that only MySQL can hold.
pub fn every_type() -> [&'static str; 3] {
    let (table, rest) = include_str!("like.sql").split_once("-- rows").unwrap();
    let (rows, odd_rows) = rest.split_once("-- odd rows").unwrap();
    [table, rows, odd_rows]
}

struct Pair {
    source: MysqlDatabase,
    target: MysqlDatabase,
}

impl Pair {
    #[track_caller]
    fn new(from: Flavor, to: Flavor, statements: &str) -> Self {
        Self {
            source: database(from, statements),
            target: MysqlDatabase::create(to),
        }
    }

    fn command(&self) -> Rowtide {
        command("run", &self.source.url(), &self.target.url()).set("dropped.columns", "drop")
    }

    #[track_caller]
    fn sync(&self) -> Exit {
        self.command().once().succeed()
    }

    #[track_caller]
    fn assert_values(&self, table: &str) {
        let (found, expected) = (values(&self.target, table), values(&self.source, table));
        assert_eq!(found.len(), expected.len(), "the rows of {table}");
        for (found, expected) in found.concat().iter().zip(&expected.concat()) {
            assert_eq!(found, expected, "in {table}");
        }
    }

    /// Catches up, and compares all tables.
    #[track_caller]
    fn assert_mirrors(&self) {
        let exit = self.sync();
        assert!(!exit.stderr.contains("left out"), "{}", exit.stderr);
        self.assert_equal();
    }

    #[track_caller]
    fn assert_equal(&self) {
        for table in self.source.lines("SHOW TABLES") {
            let [found, expected] = [&self.target, &self.source].map(|db| definition(db, &table));
            assert!(found == expected, "target: {found}\nsource: {expected}");
            self.assert_values(&table);
        }
    }
}

/// `SHOW CREATE TABLE`, without what depends on the order of statements or on how they were spelt.
fn definition(db: &MysqlDatabase, table: &str) -> String {
    let shown = db.rows(&format!("SHOW CREATE TABLE `{table}`"))[0][1].clone();
    let shown = shown.unwrap();
    let lines = shown.lines().map(|line| line.trim_end_matches(','));
    let (mut columns, mut others): (Vec<_>, Vec<_>) = lines.partition(|it| it.starts_with("  `"));
    others.sort_unstable();
    columns.append(&mut others);
    let words = columns.join("\n");
    // MySQL names a collation that was asked for, even if it goes without saying.
    let implied = [
        "COLLATE latin1_swedish_ci",
        "COLLATE utf16_general_ci",
        "COLLATE gbk_chinese_ci",
        "COLLATE utf8mb4_0900_ai_ci",
        "COLLATE utf8mb3_general_ci",
        "CHARACTER SET utf8mb4",
        "CHARACTER SET utf8mb3",
    ];
    (implied.iter()).fold(words, |words, it| words.replace(&format!(" {it}"), ""))
}

/// Each value with its column's name, in a form that tells all values apart.
fn values(db: &MysqlDatabase, table: &str) -> Vec<Vec<String>> {
    let columns = db.rows(&format!("SHOW COLUMNS FROM `{table}`"));
    let exact = |column: &Vec<Option<String>>| {
        let [name, ty] = [0, 1].map(|place| column[place].clone().unwrap());
        let value = match ty.split(['(', ' ']).next().unwrap() {
            "float" | "double" => format!("`{name}` + 0e0"),
            "bit" => format!("`{name}` + 0"),
            "binary" | "varbinary" | "mediumblob" | "point" | "geometry" | "vector" => {
                format!("HEX(`{name}`)")
            }
            _ => format!("CONVERT(`{name}` USING utf8mb4)"),
        };
        format!("CONCAT('{name}=', QUOTE({value}))")
    };
    let list = Vec::from_iter(columns.iter().map(exact)).join(", ");
    let rows = db
        .rows(&format!("SELECT {list} FROM `{table}`"))
        .into_iter();
    let mut rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.into_iter().flatten())));
    rows.sort();
    rows
}

#[test]
fn every_value_arrives_identical_by_copy_and_by_stream() {
    let [table, rows, odd_rows] = every_type();
    for flavor in flavors() {
        let own_types = match flavor {
            Flavor::Mariadb => "u uuid, four inet4, six inet6",
            Flavor::Mysql8 => "mood enum('fine', 'why?') CHARACTER SET latin1",
            _ => "mood set('😀', '?'), v vector(3)",
        };
        let own_values = match flavor {
            Flavor::Mariadb => {
                "'123e4567-e89b-12d3-a456-426614174000', '10.0.0.1', '::ffff:1.2.3.4'"
            }
            Flavor::Mysql8 => "'why?'",
            _ => "'😀,?', TO_VECTOR('[1.5, 0, -3e9]')",
        };
        let fill = format!("{rows} {odd_rows} INSERT INTO own VALUES ({own_values});");
        let statements = format!(
            "{table} CREATE TABLE own ({own_types}) CHARACTER SET utf8mb4; {fill}
             CREATE TABLE keyless AS SELECT * FROM every; ALTER TABLE keyless DROP id"
        );
        let pair = Pair::new(flavor, flavor, &statements);
        pair.assert_mirrors();
        pair.source.sql(&fill);
        pair.assert_mirrors();
        // Rows are now found by their keys, and by all their values.
        pair.source.sql(
            "SET sql_mode = 'ALLOW_INVALID_DATES'; UPDATE every SET tiny = 7; UPDATE keyless SET tiny = 7;
             DELETE FROM own LIMIT 1",
        );
        pair.assert_mirrors();
    }
}

/// MySQL 8.0 reads about one in ten of these wrongly from their usual text.
#[test]
fn every_double_in_json_arrives_identical() {
    let numbers = numbers(3000);
    let statements = format!(
        "CREATE TABLE t (id int PRIMARY KEY, doc json);
         INSERT INTO t SELECT n, JSON_ARRAY(RAND(1) * 360 - 180, (RAND(2) - 0.5) * POW(10, n % 600 - 300)) FROM {numbers}"
    );
    Pair::new(Flavor::Mysql8, Flavor::Mysql8, &statements).assert_mirrors();
}

/// MariaDB gets these through `LOAD DATA`, and the year 0 among them.
#[test]
fn numbers_with_fixed_digits_survive_the_servers_rounding() {
    let statements = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, fine double(18,15), coarse float(7,3), yr year);
         INSERT INTO t SELECT n, 0, (RAND(1) - 0.5) * 20, (RAND(2) - 0.5) * 999, n % 2 FROM {}",
        numbers(3000)
    );
    for flavor in [Flavor::Mysql9, Flavor::Mariadb] {
        let pair = Pair::new(flavor, flavor, &statements);
        pair.assert_mirrors();
        pair.source.sql("UPDATE t SET n = 1");
        pair.assert_mirrors();
    }
}

#[test]
fn values_cross_between_mysql_and_mariadb() {
    let statements = every_type().concat() + "SET sql_mode = '';" + &ORDERS.replace("{more}", "");
    for (from, to) in [
        (Flavor::Mysql9, Flavor::Mariadb),
        (Flavor::Mariadb, Flavor::Mysql9),
    ] {
        let pair = Pair::new(from, to, &statements);
        pair.sync();
        // MySQL's JSON has its own spacing and order, where MariaDB's is text.
        for table in ["every", "customers", "orders"] {
            pair.assert_values(table);
        }
        let orders = definition(&pair.target, "orders");
        for kept in [
            "FULLTEXT KEY",
            "`note`(10)",
            "CHECK",
            "ON DELETE CASCADE",
            "AUTO_INCREMENT=4",
        ] {
            assert!(orders.contains(kept), "{kept} is not in {orders}");
        }
        assert!(definition(&pair.target, "every").contains("`rounded` float(10,2)"));
    }
}

const ORDERS: &str = "
    CREATE TABLE customers (
      email varchar(900) CHARACTER SET latin1 PRIMARY KEY, number int NOT NULL AUTO_INCREMENT,
      name varchar(20) NOT NULL DEFAULT 'it''s' COMMENT 'as on the bill', KEY by_number (number), UNIQUE (name)
    ) COLLATE utf8mb4_unicode_ci COMMENT 'who buys';
    CREATE TABLE orders (
      id int AUTO_INCREMENT, email varchar(900) CHARACTER SET latin1, note text, count int NOT NULL DEFAULT 1,
      price decimal(7,2) DEFAULT (1 + 1), total decimal(9,2) AS (count * price) STORED,
      half int AS (count DIV 2) VIRTUAL, secret int DEFAULT 3 INVISIBLE,
      paid datetime NOT NULL DEFAULT '0000-00-00 00:00:00', rush bit(1) DEFAULT b'1',
      touched timestamp(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
      place point NOT NULL, PRIMARY KEY (id DESC), KEY start (note(10), count DESC), KEY (half),
      FULLTEXT words (note), SPATIAL (place), CHECK (count > 0), {more}
      CONSTRAINT buyer FOREIGN KEY (email) REFERENCES customers (email) ON DELETE CASCADE
    );
    INSERT INTO customers (email, name) VALUES ('abc', 'A'), ('def', 'D');
    INSERT INTO orders (email, note, count, place) VALUES
      ('ABC', 'first', 3, POINT(1, 2)), ('def', 'second', 4, POINT(3, 4)), (NULL, 'gone', 5, POINT(0, 0));
    DELETE FROM orders WHERE id = 3;";

fn orders(flavor: Flavor) -> String {
    let more = match flavor {
        Flavor::Mariadb => "UNIQUE whole (note),",
        _ => {
            "UNIQUE lower ((LOWER(LEFT(note, 9)))), KEY unused (price) COMMENT 'soon gone' INVISIBLE,"
        }
    };
    format!("SET sql_mode = ''; {}", ORDERS.replace("{more}", more))
}

#[test]
fn a_table_keeps_its_defaults_indexes_constraints_and_counter() {
    for flavor in flavors() {
        let pair = Pair::new(flavor, flavor, &orders(flavor));
        pair.assert_mirrors();
        pair.source.sql(
            "UPDATE orders SET count = 9, touched = touched WHERE id = 1; UPDATE orders SET price = 5;
             INSERT INTO customers (email, name) VALUES ('x', 'X'); DELETE FROM customers WHERE email = 'x'",
        );
        pair.assert_mirrors();
    }
}

#[test]
fn a_key_may_change_in_letter_case_alone() {
    for (flavor, charset) in [(Flavor::Mysql9, "utf8mb4"), (Flavor::Mariadb, "latin1")] {
        let statements = format!(
            "CREATE TABLE t (k varchar(9) CHARACTER SET {charset} PRIMARY KEY, v int);
             INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3), ('e', 4)"
        );
        let pair = Pair::new(flavor, flavor, &statements);
        pair.sync();
        pair.source.sql(
            "UPDATE t SET k = 'A' WHERE k = 'a'; UPDATE t SET v = 5; DELETE FROM t WHERE k = 'b';
             INSERT INTO t VALUES ('B', 6), ('d', 7); UPDATE t SET k = 'D' WHERE k = 'd';
             UPDATE t SET k = 'C' WHERE k = 'c'; UPDATE t SET k = 'c' WHERE k = 'c';
             UPDATE t SET k = 'é' WHERE k = 'e'; DELETE FROM t WHERE k = 'A'; INSERT INTO t VALUES ('á', 8)",
        );
        pair.assert_mirrors();
    }
}

const SHOP: &str = "
    CREATE TABLE shelves (id int PRIMARY KEY, code varchar(9) NOT NULL, UNIQUE (code));
    CREATE TABLE items (
      id int AUTO_INCREMENT PRIMARY KEY, shelf int, a varchar(9), b varchar(9) DEFAULT 'b', size enum('s', 'm'),
      bits bit(2), weight float(5,1), made timestamp NULL, count int, twice int AS (count * 2) VIRTUAL,
      KEY (a), KEY (size), CHECK (weight > 0), FOREIGN KEY (shelf) REFERENCES shelves (id)
    );
    CREATE TABLE words (k varchar(9) PRIMARY KEY) CHARACTER SET utf8mb4;
    INSERT INTO shelves VALUES (1, 'top'); INSERT INTO words VALUES ('a');
    INSERT INTO items (shelf, a, size, bits, weight, count) VALUES (1, 'a', 'm', 3, 1.5, 2)";

/// Each is followed by a row that the table could not have had before.
const MIGRATIONS: [&str; 13] = [
    "ALTER TABLE items ADD c int NOT NULL DEFAULT 7 COMMENT 'new' AFTER id; INSERT INTO items (c) VALUES (8)",
    "ALTER TABLE items RENAME COLUMN a TO first; INSERT INTO items (first) VALUES ('f')",
    "ALTER TABLE items RENAME COLUMN first TO b, RENAME COLUMN b TO first; INSERT INTO items (b) VALUES ('s')",
    "ALTER TABLE items MODIFY id bigint unsigned AUTO_INCREMENT, MODIFY b varchar(30), MODIFY bits bit(9),
       MODIFY made datetime, MODIFY weight float(9,3);
     INSERT INTO items (id, b, bits, made, weight) VALUES (5000000000, REPEAT('b', 30), 511, '2100-01-01', 12345.125)",
    "ALTER TABLE items MODIFY size enum('s', 'm', 'l') DEFAULT 'l'; INSERT INTO items () VALUES ()",
    "ALTER TABLE items MODIFY size enum('xs', 'l', 'm', 's'); INSERT INTO items (size) VALUES ('xs')",
    "ALTER TABLE items CHANGE count amount int, MODIFY twice int AS (amount * 3) VIRTUAL;
     INSERT INTO items (amount) VALUES (5)",
    "SET sql_mode = ''; ALTER TABLE items MODIFY b varchar(3); INSERT INTO items (b) VALUES ('cut')",
    "ALTER TABLE words MODIFY k varchar(9) COLLATE utf8mb4_bin; INSERT INTO words VALUES ('A')",
    "ALTER TABLE shelves DROP INDEX code, ADD INDEX code (code(3), id); INSERT INTO shelves VALUES (2, 'top')",
    "RENAME TABLE items TO goods; INSERT INTO goods (c) VALUES (9)",
    "ALTER TABLE goods DROP FOREIGN KEY goods_ibfk_1, DROP twice, DROP amount; INSERT INTO goods (shelf) VALUES (9)",
    "ALTER TABLE goods DROP CONSTRAINT {check}; INSERT INTO goods (weight) VALUES (-1)",
];

fn migrations(flavor: Flavor) -> [String; 13] {
    let check = match flavor {
        Flavor::Mariadb => "CONSTRAINT_1",
        _ => "goods_chk_1",
    };
    MIGRATIONS.map(|migration| migration.replace("{check}", check))
}

#[test]
fn migrations_are_followed_one_by_one() {
    for flavor in [Flavor::Mysql9, Flavor::Mariadb] {
        let pair = Pair::new(flavor, flavor, SHOP);
        pair.assert_mirrors();
        for migration in migrations(flavor) {
            eprintln!("{flavor:?}: {migration}");
            pair.source.sql(&migration);
            pair.assert_mirrors();
        }
    }
}

#[test]
fn migrations_are_followed_from_far_behind() {
    let pair = Pair::new(Flavor::Mysql8, Flavor::Mysql8, SHOP);
    pair.sync();
    pair.source.sql(&migrations(Flavor::Mysql8).join(";"));
    pair.assert_mirrors();
}

#[test]
fn rows_pass_that_came_while_a_constraint_was_off() {
    let statements = "CREATE TABLE t (id int PRIMARY KEY, n int, UNIQUE once (n), CONSTRAINT plus CHECK (n > 0))";
    let pair = Pair::new(Flavor::Mysql9, Flavor::Mysql9, statements);
    pair.sync();
    pair.source.sql(
        "ALTER TABLE t DROP INDEX once, DROP CHECK plus; INSERT INTO t VALUES (1, -1), (2, -1);
         ALTER TABLE t ADD c int; UPDATE t SET n = id;
         ALTER TABLE t ADD UNIQUE once (n), ADD CONSTRAINT plus CHECK (n > 0)",
    );
    pair.assert_mirrors();
}

#[test]
fn a_column_made_of_a_masked_or_retyped_one_gets_the_sources_values() {
    let statements = "CREATE TABLE t (
          id int PRIMARY KEY, size enum('s'), n int, letters int AS (LENGTH(size)), twice int AS (n * 2));
        INSERT INTO t (id, size, n) VALUES (1, 's', 2)";
    let pair = Pair::new(Flavor::Mysql9, Flavor::Mysql9, statements);
    (pair
        .command()
        .set("column.type.t.n", "text")
        .set("transforms", "mask"))
    .set("transforms.mask.type", "MaskField$Value")
    .set("transforms.mask.fields", "size")
    .set("transforms.mask.replacement", "hidden")
    .once()
    .succeed();
    let row = "SELECT CONCAT_WS(' ', size, n, letters, twice) FROM t";
    assert_eq!(pair.target.text(row), "hidden 2 1 4");
}

#[test]
fn tables_made_from_the_sources_dump_are_used_as_they_are() {
    let flavor = Flavor::Mysql9;
    let pair = Pair::new(flavor, flavor, &orders(flavor));
    for table in ["customers", "orders"] {
        let dump = pair.source.rows(&format!("SHOW CREATE TABLE {table}"))[0][1].clone();
        pair.target
            .sql(&format!("SET sql_mode = ''; {}", dump.unwrap()));
    }
    pair.assert_mirrors();
}
