//! What a statement means for one database.

use rowtide_mysql_ddl::Reach;

use super::*;

#[track_caller]
fn expect(database: &'static str, expected: Reach, lines: &str) {
    let session = Session {
        database,
        ..Session::new(MARIADB)
    };
    for sql in lines.lines() {
        assert_eq!(session.parse(sql).reach("d"), expected, "{sql}");
    }
}

#[test]
fn statements_on_other_things_reach_nothing() {
    expect(
        "d",
        Reach::Nothing,
        "ALTER TABLE other.t SPARKLE
        CREATE DEFINER=`a`@`%` TRIGGER x AFTER INSERT ON t FOR EACH ROW DELETE FROM u
        CREATE OR REPLACE ALGORITHM=MERGE VIEW v AS SELECT * FROM t
        CREATE TEMPORARY TABLE t SELECT 1
        DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`
        ALTER USER 'a' IDENTIFIED BY 'b'
        SET PASSWORD FOR a = 'b'
        ANALYZE TABLE t
        DROP DATABASE other
        # Dummy event",
    );
    expect(
        "other",
        Reach::Nothing,
        "DROP TABLE t\nSPARKLE t\nSELECT f()\nALTER DATABASE CHARSET ascii",
    );
}

#[test]
fn ddl_names_its_tables() {
    let alters = Reach::Alters(vec!["t".into(), "1u".into()]);
    expect(
        "other",
        alters,
        "RENAME TABLE d.t TO x, x TO d.1u
        SET STATEMENT max_statement_time = 1 FOR ALTER TABLE d.t SPARKLE (a, b), RENAME TO `d`.`1u`
        ALTER TABLE d.t EXCHANGE PARTITION p WITH TABLE d.1u WITHOUT VALIDATION
        DROP TABLE d.t, t, d.1u",
    );
    expect(
        "d",
        Reach::Truncates("t".into()),
        "TRUNCATE t\n/* x */ truncate table d.t",
    );
    expect(
        "d",
        Reach::AltersAll,
        "DROP SCHEMA IF EXISTS d\nALTER DATABASE CHARSET ascii\nSPARKLE t",
    );
    expect("other", Reach::AltersAll, "SPARKLE d.t");
}

#[test]
fn my3_text_counts_by_the_tables_that_it_writes() {
    expect(
        "d",
        Reach::Writes(Some("t".into())),
        "INSERT LOW_PRIORITY IGNORE t VALUES (1)
        LOAD DATA INFILE 'INTO TABLE x' REPLACE INTO TABLE `t`
        UPDATE t SET a = 1, b = (SELECT 1 FROM u) ORDER BY a, b
        UPDATE other.x JOIN t ON x.a = t.a SET b = 1
        UPDATE (other.x, t AS y) SET y.b = 1
        DELETE FROM t WHERE a IN (SELECT a FROM u)
        DELETE y.* FROM u USE INDEX FOR JOIN (i) JOIN t y USING (a)
        DELETE FROM t USING t, u
        WITH c AS (SELECT 1) DELETE FROM t
        ANALYZE FORMAT=JSON UPDATE t SET a = 1
        CREATE TABLE t (a int) AS (SELECT 1)",
    );
    expect(
        "d",
        Reach::Writes(None),
        "SELECT `f`()\nDO f()\nCALL p()\nUPDATE t, u SET a = 1",
    );
    expect("other", Reach::Writes(None), "SELECT `d`.`f`()");
    expect(
        "d",
        Reach::Nothing,
        "REPLACE INTO other.t SELECT * FROM d.t
        UPDATE other.x JOIN t ON x.a = t.a SET other.x.b = t.b
        UPDATE other.x, (SELECT a FROM t JOIN u) s SET b = s.a
        DELETE x FROM other.x JOIN t
        CREATE TABLE other.t SELECT * FROM t",
    );
}

#[test]
fn letter_case_counts_unless_the_server_folds_it() {
    let folding = Session::new(Dialect {
        folds_names: true,
        ..MYSQL
    });
    assert_eq!(
        folding.parse("TRUNCATE D.T").reach("d"),
        Reach::Truncates("t".into())
    );
    expect("d", Reach::Nothing, "TRUNCATE D.T");
}
