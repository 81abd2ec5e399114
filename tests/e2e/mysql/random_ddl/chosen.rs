//! Statements whose effect on the catalog is stated, as well as checked against the server.

use rowtide_client_mysql::definition::DataType;
use rowtide_kit::servers::Flavor;

use super::witness::{Effect, Witness};
use crate::mysql::server;

const NOTHING: Effect = Effect {
    unknown: false,
    rewrites: false,
    removals: false,
};
const REWRITES: Effect = Effect {
    rewrites: true,
    ..NOTHING
};
const REMOVALS: Effect = Effect {
    removals: true,
    ..NOTHING
};
const UNKNOWN: Effect = Effect {
    unknown: true,
    ..NOTHING
};

fn on_each_flavor(test: impl Fn(&mut Witness)) {
    for flavor in Flavor::ALL {
        eprintln!("=== on {flavor:?}");
        test(&mut Witness::start(server(flavor)));
    }
}

/// Each line is a statement.
#[track_caller]
fn expect(witness: &mut Witness, effect: Effect, lines: &str) {
    for sql in lines.lines() {
        assert_eq!(witness.follow(sql), effect, "{sql}");
    }
}

#[test]
fn my1_ordinary_migrations_are_understood() {
    on_each_flavor(|witness| {
        for sql in include_str!("../../../../sources/mysql/ddl/tests/migrations.sql").lines() {
            let sql = match witness.dialect.is_mariadb {
                true => (sql.replace("j->>'$.a'", "json_value(j, '$.a')"))
                    .replace(" SRID 4326", "")
                    .replace("utf8mb4_0900_ai_ci", "utf8mb4_general_ci")
                    .replace(", ALGORITHM=INPLACE, LOCK=NONE", ""),
                false => sql.into(),
            };
            assert!(!witness.follow(&sql).unknown, "{sql}");
        }
    });
}

#[test]
fn my11_only_ddl_that_may_change_rows_has_a_table_copied_again() {
    on_each_flavor(|witness| {
        witness.follow(
            "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, name varchar(10), price decimal(6,2),
                state enum('new','paid'), seen datetime, note text CHARSET utf8mb3, spare int);
            CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id) (
                PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20));
            CREATE TABLE lists (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2));
            CREATE TABLE loose (id int PRIMARY KEY)",
        );
        witness.write(
            "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
            INSERT INTO t VALUES (0, 'abc  ', 1.25, 'paid', '2020-01-02 03:04:05', 'é', NULL);
            INSERT INTO parts VALUES (1), (11); INSERT INTO lists VALUES (1), (2); INSERT INTO loose VALUES (0)",
        );
        expect(witness, NOTHING,
            "ALTER TABLE t ADD a int, ADD b int NOT NULL DEFAULT 7 AFTER id, ADD c varchar(5) NOT NULL
            ALTER TABLE t ADD d bool NOT NULL DEFAULT FALSE, ADD e decimal(5,2) DEFAULT '1.5' FIRST
            ALTER TABLE t ADD f enum('x','y') NOT NULL, ADD g double DEFAULT 0.5, ADD h bit NOT NULL DEFAULT b'1'
            ALTER TABLE t ADD i datetime(3) NOT NULL DEFAULT '2020-01-01', ADD j text NOT NULL, ADD k timestamp NULL
            ALTER TABLE t MODIFY id bigint unsigned NOT NULL AUTO_INCREMENT, MODIFY b bigint NOT NULL
            ALTER TABLE t MODIFY name varchar(300), MODIFY price decimal(12,4), MODIFY seen datetime(6)
            ALTER TABLE t MODIFY state enum('new','paid','sent') NOT NULL COMMENT 'x'
            ALTER TABLE t MODIFY state enum('new','paid','sent') NULL, MODIFY note mediumtext
            ALTER TABLE t RENAME COLUMN a TO z, DROP c, ALTER b SET DEFAULT 8
            ALTER TABLE t ADD UNIQUE KEY u (name), ADD CONSTRAINT ok CHECK (b > 0), COMMENT 'y', ENGINE = InnoDB
            ALTER TABLE t DROP CONSTRAINT ok, RENAME INDEX u TO w, ORDER BY b, z DESC
            DROP INDEX w ON t
            OPTIMIZE TABLE t, parts
            ALTER TABLE parts ADD PARTITION (PARTITION p2 VALUES LESS THAN (30))
            ALTER TABLE parts REORGANIZE PARTITION p1, p2 INTO (PARTITION p1 VALUES LESS THAN (40))
            CREATE TRIGGER tr BEFORE INSERT ON t FOR EACH ROW SET NEW.b = 1
            CREATE VIEW view AS SELECT * FROM t; RENAME TABLE view TO sight; DROP VIEW sight
            CREATE PROCEDURE p() BEGIN DROP TABLE t; DELETE FROM parts; END
            CREATE USER someone; GRANT SELECT ON t TO someone; RENAME USER someone TO nobody; FLUSH PRIVILEGES
            CREATE TEMPORARY TABLE t (x int); ALTER TABLE t ADD y int; DROP TABLE t
            CREATE TABLE other.t (x int); ALTER TABLE other.t MODIFY x float; DROP TABLE other.t",
        );
        expect(
            witness,
            REWRITES,
            "ALTER TABLE t MODIFY price decimal(12,1)
            ALTER TABLE t MODIFY name varchar(3)
            ALTER TABLE t MODIFY state enum('PAID','new')
            ALTER TABLE t ADD created timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP
            ALTER TABLE t ADD twice bigint AS (b * 2)
            SET sql_mode = ''; ALTER TABLE t MODIFY spare int NOT NULL
            ALTER TABLE t CONVERT TO CHARACTER SET ascii",
        );
        expect(
            witness,
            REMOVALS,
            "ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE loose
            ALTER TABLE parts TRUNCATE PARTITION p0
            ALTER TABLE parts DROP PARTITION p1
            ALTER TABLE lists REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))
            ALTER TABLE loose DROP PRIMARY KEY",
        );
        expect(
            witness,
            UNKNOWN,
            "CREATE TABLE other.x (a int); RENAME TABLE other.x TO x",
        );
    });
}

#[test]
fn my12_foreign_keys_are_followed_through_a_restore_and_a_migration() {
    on_each_flavor(|witness| {
        expect(
            witness,
            NOTHING,
            "SET foreign_key_checks = 0
            CREATE TABLE c (p int, q int, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE)
            CREATE TABLE t (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES t (id))
            ALTER TABLE c ADD CONSTRAINT named FOREIGN KEY (q) REFERENCES t (id) ON UPDATE SET NULL
            ALTER TABLE t RENAME COLUMN id TO n
            CREATE TABLE _t_gho (n bigint, up int, x int DEFAULT 3, PRIMARY KEY (n))
            ALTER TABLE _t_gho MODIFY n int",
        );
        expect(witness, REWRITES, "RENAME TABLE t TO _t_del, _t_gho TO t");
        expect(witness, NOTHING,
            "ALTER TABLE c DROP FOREIGN KEY named, ADD CONSTRAINT _named FOREIGN KEY (q) REFERENCES t (n)
            DROP TABLE _t_del",
        );
    });
}

#[test]
fn my1_labels_that_information_schema_hides_are_read_exactly_or_not_at_all() {
    on_each_flavor(|witness| {
        witness
            .session
            .sql("CREATE TABLE t (e enum('😀','why?','x'), s set('a','b😎'))");
        if witness.dialect.version == (8, 0, 33) {
            let refusal = witness.judge().unwrap_err();
            assert!(refusal.contains("label 1 of its column `e`"), "{refusal}");
            witness.write("INSERT INTO t VALUES (1, 3), (2, 0)");
        }
        assert_eq!(witness.judge(), Ok(NOTHING));
        let labels = DataType::Set(vec!["a".into(), "b😎".into()]);
        assert_eq!(witness.definition("t").unwrap().columns[1].ty, labels);
    });
}

#[test]
fn my1_names_are_folded_where_the_server_folds_them() {
    for flavor in [Flavor::Mysql9, Flavor::Mariadb] {
        let options = server(flavor).setting("lower-case-table-names", "1");
        expect(
            &mut Witness::start(options),
            NOTHING,
            "CREATE TABLE Parent (Id int PRIMARY KEY)
            CREATE TABLE D.Child (p int, FOREIGN KEY (P) REFERENCES D.PARENT (id) ON DELETE CASCADE)
            ALTER TABLE CHILD ADD x int, RENAME Kid
            RENAME TABLE pArent TO Elder
            DROP TABLE KID",
        );
    }
}

#[test]
fn my20_what_only_mariadb_has_is_followed() {
    let witness = &mut Witness::start(server(Flavor::Mariadb));
    expect(witness, NOTHING,
        "CREATE SEQUENCE s; ALTER TABLE s COMMENT 'x'; RENAME TABLE s TO seq
        CREATE TABLE t (id int DEFAULT NEXT VALUE FOR seq PRIMARY KEY, z text COMPRESSED, y text UNIQUE, u uuid, i inet4, j json) PAGE_COMPRESSED=1
        CREATE TABLE v (id int PRIMARY KEY, s timestamp(6) AS ROW START, e timestamp(6) AS ROW END INVISIBLE, PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING
        SET system_versioning_alter_history = KEEP; ALTER TABLE v ADD x int
        CREATE TABLE w (a int WITH SYSTEM VERSIONING, b varchar(5) CHARSET utf8mb3 COLLATE uca1400_ai_ci)
        ALTER ONLINE TABLE IF EXISTS t WAIT 5 ADD IF NOT EXISTS u int, DROP IF EXISTS nothing
        CREATE OR REPLACE INDEX i ON t (u)
        SET sql_mode = ORACLE; CREATE INDEX k ON t (i)",
    );
    expect(
        witness,
        UNKNOWN,
        "CREATE TABLE o (d date, n number)
        SET sql_mode = DEFAULT; ALTER TABLE o ADD SYSTEM VERSIONING",
    );
    expect(witness, REMOVALS, "ALTER IGNORE TABLE t ADD UNIQUE (u)");
}
