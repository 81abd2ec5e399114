//! Every character of every character set, against the server's own conversion.

use rowtide_kit::MysqlDatabase;
use rowtide_kit::servers::Flavor;
use rowtide_model::ErrorKind;
use rowtide_mysql_values::{Logged, learn_charsets};
use rowtide_mysql_values::{knows_client_charset, learn_client_charset, statement_text};

use super::binlog_reading::Log;
use super::values_reading::Readings;
use super::*;

/// Each with the most bytes in a character.
fn charsets(db: &MysqlDatabase) -> Vec<(String, u8)> {
    let sql = "SELECT character_set_name, maxlen FROM information_schema.character_sets
               WHERE character_set_name <> 'binary'";
    let read = |row: Vec<Option<String>>| {
        (
            row[0].clone().unwrap(),
            row[1].as_ref().unwrap().parse().unwrap(),
        )
    };
    db.rows(sql).into_iter().map(read).collect()
}

fn is_unicode(charset: &str) -> bool {
    charset.starts_with("utf") || matches!(charset, "ucs2" | "gb18030")
}

/// A query for the sequences of bytes that are one character, as `text`, with the `code` it converts to.
fn characters(charset: &str, widest: u8) -> String {
    let mut bytes = vec!["SELECT CHAR(n) bytes FROM b"];
    bytes.extend((widest > 1).then_some("SELECT CHAR(h.n, l.n) FROM b h, b l WHERE h.n > 127"));
    bytes.extend(
        (widest == 3)
            .then_some("SELECT CHAR(143, h.n, l.n) FROM b h, b l WHERE h.n > 127 AND l.n > 127"),
    );
    format!(
        "(SELECT CRC32(bytes) hash, text, HEX(bytes) hex, HEX(CONVERT(text USING utf32)) code
          FROM (SELECT bytes, CONVERT(bytes USING {charset}) text FROM ({}) sequences) texts
          WHERE LENGTH(CONVERT(text USING utf32)) = 4 AND HEX(text) = HEX(bytes)) characters",
        bytes.join(" UNION ALL ")
    )
}

const BYTES: &str = "CREATE TABLE b (n int PRIMARY KEY);
    INSERT INTO b WITH RECURSIVE r (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 255) SELECT n FROM r";
const IS_HOLE: &str = "(code = '0000003F' AND hex <> '3F' OR code = '0000FFFD')";

/// One table of each set serves all three servers, whichever of them it was learnt from.
#[test]
fn my16_every_character_is_read_as_the_server_converts_it() {
    let planes = (0..0x1_0100)
        .chain((0x1_0100..0x11_0000).step_by(997))
        .chain([0x10_ffff]);
    let unicode = String::from_iter(planes.filter_map(char::from_u32));
    for flavor in flavors() {
        let db = database(flavor, BYTES);
        let mut readings = Readings::of(&db);
        let (mut columns, mut values) = (String::new(), String::new());
        for (charset, widest) in charsets(&db) {
            columns += &format!(", {charset}_ mediumtext CHARACTER SET {charset}");
            values += &match is_unicode(&charset) {
                true => format!(", CONVERT(@unicode USING {charset})"),
                false => format!(
                    ", (SELECT GROUP_CONCAT(text SEPARATOR '') FROM {} WHERE NOT {IS_HOLE})",
                    characters(&charset, widest)
                ),
            };
        }
        let sql = format!(
            "SET @unicode = CONVERT(x'{}' USING utf8mb4);
             CREATE TABLE t (id int PRIMARY KEY{columns}) ENGINE = MyISAM; INSERT INTO t SELECT 1{values}",
            hex::encode(&unicode)
        );
        let rows = readings.agree("t", &sql);
        assert!(rows[0].matches(&unicode).count() >= 4);
        // Seven sets of Chinese and Japanese have it beside the Unicode ones, and one of Korean.
        assert_eq!(
            rows[0].matches('中').count(),
            if flavor == Flavor::Mariadb { 14 } else { 15 }
        );
    }
}

#[test]
fn my16_bytes_without_a_unicode_form_are_a_bad_record() {
    for flavor in flavors() {
        let db = database(flavor, BYTES);
        let mut readings = Readings::of(&db);
        let holes = |charset, widest| {
            format!(
                "text FROM {} WHERE {IS_HOLE} ORDER BY hash LIMIT 50",
                characters(charset, widest)
            )
        };
        for (charset, source) in [
            ("cp1250", holes("cp1250", 1)),
            ("tis620", holes("tis620", 1)),
            ("big5", holes("big5", 2)),
            ("ujis", holes("ujis", 3)),
            ("ucs2", "x'd800'".into()),
        ] {
            let sql = format!(
                "DROP TABLE IF EXISTS t;
                 CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, note text CHARACTER SET {charset}, n int);
                 INSERT INTO t (n, note) SELECT 1, {source}"
            );
            let logged = readings
                .logged("t", &sql)
                .into_iter()
                .map(Result::unwrap_err);
            let selected = readings.selected("t").into_iter().map(Result::unwrap_err);
            let errors = Vec::from_iter(logged.chain(selected));
            assert_eq!(
                db.text("SELECT 2 * NULLIF(COUNT(*), 0) FROM t"),
                errors.len().to_string()
            );
            for error in errors {
                assert_eq!(error.kind(), ErrorKind::BadRecord);
                assert!(
                    error
                        .message()
                        .starts_with("column `note` holds bytes that have no Unicode")
                );
            }
        }
    }
}

/// A table map names character sets by their collations.
#[test]
fn my16_every_collation_is_known_by_its_number() {
    for flavor in flavors() {
        let db = database(flavor, "CREATE TABLE t (c char(0) CHARACTER SET ascii)");
        let mut definition = Readings::of(&db).definition("t");
        let view = match flavor {
            Flavor::Mariadb => "collation_character_set_applicability",
            _ => "collations",
        };
        let sql = format!("SELECT id, character_set_name FROM information_schema.{view}");
        let collations = db.lines(&sql);
        assert!(collations.len() > 250);
        Log::of(&db).ask(async |connection| {
            for line in &collations {
                let (id, charset) = line.split_once('|').unwrap();
                let [low, high] = id.parse::<u16>().unwrap().to_le_bytes();
                let optional = [3, 3, 252, low, high];
                for name in [charset, "ascii", "latin1"]
                    .into_iter()
                    .filter(|it| *it != "binary")
                {
                    definition.columns[0].charset = Some(name.into());
                    learn_charsets(connection, &definition).await?;
                    let decoder =
                        Logged::new(&definition, &[], &[254], &[254, 0], &optional, false);
                    assert_eq!(decoder.is_ok(), name == charset, "{line} as {name}");
                }
            }
            Ok(())
        });
    }
}

#[test]
fn my16_a_statement_is_read_in_the_character_set_of_its_client() {
    const SJIS: Option<u16> = Some(13);
    // The second byte of the first character is a backslash in ASCII.
    let sql = b"ADD `\x95\x5c\x8e\xa6` blob DEFAULT _binary'\xff'";
    let db = MysqlDatabase::source(Flavor::Mysql9);
    Log::of(&db).ask(async |connection| learn_client_charset(connection, SJIS).await);
    assert!(knows_client_charset(sql, SJIS));
    assert_eq!(
        statement_text(sql, SJIS),
        "ADD `表示` blob DEFAULT _binary'\u{fffd}'"
    );
}
