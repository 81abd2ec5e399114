//! A table's parts hold each row once, whatever its key, and are read through the index.

#[path = "parts_keys.rs"]
mod keys;

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Output, Stdio};
use std::time::Duration;

use rowtide_kit::servers::Flavor;
use rowtide_kit::{Broker, Exit, MysqlDatabase, Probe, Rowtide, sorted};
use serde_json::Value;

use self::keys::{keys, numbers};
use super::*;
use crate::rowtide;

/// Prints the tables, in parts of about 40 rows.
fn print(url: &str) -> Rowtide {
    rowtide()
        .args(["run", url, "--once"])
        .set("snapshot.part.bytes", 9_000)
        .env("ROWTIDE_LOG", "info,rowtide_mysql_copy=debug")
}

fn parts(exit: &Exit, db: &MysqlDatabase, table: &str) -> u32 {
    let label = format!("parts of {}: ", db.topic(table));
    let (_, rest) = exit.stderr.rsplit_once(&label).expect(&label);
    rest.lines().next().unwrap().parse().unwrap()
}

/// The column `n` of the printed rows, sorted, by table.
fn printed_numbers(events: Vec<Value>) -> HashMap<String, Vec<u64>> {
    let mut tables = HashMap::<_, Vec<_>>::new();
    for event in events {
        let table = event["source"]["table"].as_str().unwrap().to_owned();
        let number = event["after"]["n"].as_u64().unwrap();
        tables.entry(table).or_default().push(number);
    }
    tables.values_mut().for_each(|numbers| numbers.sort());
    tables
}

/// Makes the named tables of [`keys`], of `rows` rows each.
fn fill(db: &MysqlDatabase, flavor: Flavor, rows: u32, tables: &[&str]) {
    db.sql(&numbers(rows));
    for keyed in keys(flavor).iter().filter(|it| tables.contains(&it.name)) {
        db.sql(&keyed.sql());
    }
}

#[test]
fn rt4_every_kind_of_key_is_split_so_that_each_row_is_copied_once() {
    for flavor in flavors() {
        let (db, keys) = (database(flavor, &numbers(300)), keys(flavor));
        keys.iter().for_each(|keyed| db.sql(&keyed.sql()));
        let exit = print(&db.url()).succeed();
        let printed = printed_numbers(exit.json_lines());
        for keyed in keys {
            let (name, parts) = (keyed.name, parts(&exit, &db, keyed.name));
            assert_eq!(printed[name], Vec::from_iter(0..300), "{name}");
            assert_eq!(parts > 1, keyed.splits, "{name} has {parts} parts");
        }
    }
}

#[test]
fn a_part_is_read_through_the_index_even_if_the_statistics_know_of_no_rows() {
    const ROWS: u32 = 1_500;
    let tables = ["mixed", "labels", "texts", "wide", "snowflake"];
    for flavor in flavors() {
        let options = server(flavor).setting("innodb-stats-auto-recalc", "0");
        let (_server, db) = alone(options, "DO 0");
        fill(&db, flavor, ROWS, &tables);
        // The server then knows only what it stored when the tables were empty.
        db.sql("DROP TABLE numbers; FLUSH TABLES");
        let rows_read = || {
            let counters = db.rows("SHOW GLOBAL STATUS LIKE 'Handler\\_read\\_%'");
            let count = |row: &Vec<Option<String>>| row[1].as_ref()?.parse::<u32>().ok();
            counters.iter().filter_map(count).sum::<u32>()
        };
        let earlier = rows_read();
        let exit = print(&db.url()).succeed();
        let read = rows_read() - earlier;
        for table in tables {
            let parts = parts(&exit, &db, table);
            assert!((25..100).contains(&parts), "{table} has {parts} parts");
        }
        // Scanning even one of the tables for each of its parts would take more.
        assert!(read < 25 * ROWS, "the server read {read} rows");
    }
}

/// Kills the first copy of `table` early, and returns the command that goes on with it.
fn interrupt_copy(db: &MysqlDatabase, table: &str) -> Rowtide {
    let run = |url: &str| {
        command("run", url, &Broker::shared().url())
            .args(["--tables", table])
            .set("snapshot.part.bytes", 9_000)
    };
    let ((proxy, url), probe) = (db.proxy(), Probe::default());
    // A slow link draws the copy out.
    proxy.delay(Duration::from_millis(5));
    let mut running = probe.spawn(&run(&url).set("snapshot.max.threads", 1));
    probe.wait_until(&mut running, "copied rows", || probe.copied() > 0);
    running.kill();
    let status = to_kafka("status", db).arg("--json").succeed().stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    let share = status["pipelines"][0]["tables"][0]["copied"].as_f64();
    assert!(share.is_some_and(|it| 0.0 < it && it < 1.0), "{share:?}");
    run(&db.url()).once()
}

#[test]
fn rt4_a_killed_copy_resumes_on_a_composite_key_with_a_collation() {
    for flavor in flavors() {
        let db = MysqlDatabase::source(flavor);
        fill(&db, flavor, 1_500, &["czech"]);
        let resume = interrupt_copy(&db, "czech");
        let earlier = table_rows(&db, "czech");
        // Before the first bound, after the last, and from one end to the other.
        db.sql(
            "INSERT INTO czech VALUES ('', -1, ''), ('žž', 9000, '');
             UPDATE czech SET k = 'ž' WHERE n = 0",
        );
        resume.succeed();

        let ops = mirrored(&db, "czech");
        assert_eq!(ops.matches('c').count(), 3);
        let mut topic = topic(&db, "czech");
        let copied = topic.events().iter().filter(|event| event.op() == "r");
        let is_unchanged = |row: &Value| (1..1_500).contains(&row["n"].as_i64().unwrap());
        let copied = copied.map(|event| event.after().clone());
        assert!(
            sorted(copied.filter(is_unchanged)) == sorted(earlier.into_iter().filter(is_unchanged))
        );
    }
}

#[test]
fn rt4_a_key_that_gets_another_collation_between_two_halves_of_a_copy_loses_no_row() {
    let db = MysqlDatabase::source(Flavor::Mysql8);
    fill(&db, Flavor::Mysql8, 1_500, &["czech"]);
    let resume = interrupt_copy(&db, "czech");
    db.sql("ALTER TABLE czech MODIFY k varchar(9) COLLATE utf8mb4_bin NOT NULL");
    resume.succeed();
    mirrored(&db, "czech");
}

#[test]
fn a_locked_table_does_not_keep_the_others_from_being_split() {
    let db = MysqlDatabase::source(Flavor::Mysql9);
    fill(&db, Flavor::Mysql9, 300, &["dense", "texts"]);
    let mut locker = db.session();
    locker.sql("LOCK TABLES dense WRITE");
    let mut running = print(&db.url()).spawn();
    running.wait_for_log(&format!("parts of {}", db.topic("texts")));
    locker.sql("UNLOCK TABLES");
    let exit = running.wait().expect_code(0);
    assert!(parts(&exit, &db, "texts") > 1);
    let printed = printed_numbers(exit.json_lines());
    for table in ["dense", "texts"] {
        assert_eq!(printed[table], Vec::from_iter(0..300), "{table}");
    }
}

/// One part, of more than sockets and Rowtide's queue hold.
const BULKY_ROWS: u64 = 600;

fn bulky() -> String {
    let fill = "INSERT INTO t SELECT n, REPEAT('x', 100000) FROM numbers; DROP TABLE numbers";
    let numbers = numbers(BULKY_ROWS as u32);
    format!("{numbers} CREATE TABLE t (n int PRIMARY KEY, body mediumtext); {fill}")
}

/// Reads one row of the output, runs `meanwhile`, and reads on. Returns the rows' count and the log.
fn print_with_a_pause(url: &str, meanwhile: impl FnOnce()) -> (u64, String) {
    let run = rowtide()
        .args(["run", url, "--once"])
        .set("snapshot.part.bytes", 1 << 30)
        .set("database.timeout.ms", 2_000);
    let mut command = run.command();
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let first = lines.next().iter().count();
    meanwhile();
    let rows = first + lines.count();
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    let log = String::from_utf8(stderr).unwrap();
    assert!(status.success(), "{log}");
    (rows as u64, log)
}

#[test]
fn my21_a_copy_outlasts_a_sink_that_stalls_past_the_servers_time_limits() {
    for (flavor, limit, second) in [
        (Flavor::Mysql9, "max_execution_time", "1000"),
        (Flavor::Mariadb, "max_statement_time", "1"),
    ] {
        let options = server(flavor).setting("net-write-timeout", "1");
        let (_server, db) = alone(options, &bulky());
        db.sql(&format!("SET GLOBAL {limit} = {second}"));
        let stall = || std::thread::sleep(Duration::from_secs(3));
        let (rows, log) = print_with_a_pause(&db.url(), stall);
        assert_eq!(rows, BULKY_ROWS, "{log}");
    }
}

#[test]
fn a_server_that_goes_silent_inside_a_part_is_given_up_and_the_part_is_read_again() {
    let db = database(Flavor::Mariadb, &bulky());
    let (proxy, url) = db.proxy();
    let (rows, log) = print_with_a_pause(&url, || proxy.half_open());
    assert!(log.contains("gone silent"), "{log}");
    assert!(
        log.contains(&format!("{BULKY_ROWS} rows")) && rows > BULKY_ROWS,
        "{log}"
    );
}
