//! Cursor values that tie, are missing, lie in the future, or start over.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rowtide_kit::{Broker, Probe, wait_until};

use super::*;

#[test]
fn pl2_rows_that_share_a_timestamp_arrive_once_across_a_kill() {
    const ROWS: usize = 1500;
    on(Engine::KINDS, |db| {
        db.sql(TABLE);
        let (link, url) = db.proxy().unzip();
        let run = command("run", &url.unwrap_or_else(|| db.url()), "timestamp");
        let run = run.arg(Broker::shared().url()).set("format", "json");
        let (probe, mut topic) = (
            Probe::default(),
            Broker::shared().topic(&format!("{}.t", db.name())),
        );
        let mut running = probe.spawn(&run.set("batch.max.rows", 1));
        probe.wait_for_phase(&mut running, "streaming");
        link.iter()
            .for_each(|link| link.delay(Duration::from_millis(15)));
        db.fill(ROWS);
        probe.wait_until(&mut running, "some of the rows", || probe.changes() > 0);
        running.kill();
        link.iter().for_each(|link| link.delay(Duration::ZERO));
        let rest = run.once().succeed();
        // Nothing slows SQLite down, so there the kill may come after the last row.
        assert!(
            link.is_none() || !rest.stderr.contains(" 0 changes"),
            "{rest:?}"
        );
        assert_eq!(db.json("SELECT DISTINCT changed FROM t").len(), 1);
        assert_eq!((topic.events().len(), topic.rows().len()), (ROWS, ROWS));
    });
}

#[test]
fn pages_may_end_on_keys_of_text_and_of_several_columns() {
    on(Engine::ALL, |db| {
        db.sql(
            "CREATE TABLE t (id varchar(9), v int, changed {TIME} NOT NULL, PRIMARY KEY (id, v))",
        );
        let printer = Printer::new(db, "timestamp").with("batch.max.rows", 1);
        assert_eq!(printer.sync(), "");
        let keys = ["'a'", "'B'", "'c''d'", "'ñ'", "''"]
            .map(|id| [-1, 2].map(|v| format!("({id}, {v}, {{NOW}})")));
        db.sql(&format!("INSERT INTO t VALUES {}", keys.concat().join(",")));
        let expected =
            r#"u""=-1 u""=2 u"B"=-1 u"B"=2 u"a"=-1 u"a"=2 u"c'd"=-1 u"c'd"=2 u"ñ"=-1 u"ñ"=2"#;
        assert_eq!(printer.sync(), expected);
    });
}

#[test]
fn pl4_null_negative_and_old_values_are_in_the_first_read_and_a_later_null_stops() {
    on(Engine::ALL, |db| {
        db.sql(
            "CREATE TABLE t (id bigint PRIMARY KEY, v int, changed {TIME});
             INSERT INTO t VALUES (-5, -7, '1950-01-01 00:00:00'), (0, NULL, NULL), (1, -1, '1969-12-31 23:59:59')",
        );
        let by_time = Printer::new(db, "timestamp");
        let by_number = Printer::new(db, "incrementing").with("incrementing.column.name", "v");
        for printer in [&by_time, &by_number] {
            assert_eq!(printer.sync(), "r-5=-7 r0 r1=-1");
        }
        db.sql("UPDATE t SET v = 0, changed = {NOW} WHERE id = 0");
        assert_eq!([by_time.sync(), by_number.sync()], ["u0=0", "c0=0"]);

        db.sql("INSERT INTO t VALUES (2, NULL, NULL)");
        by_time.stops(&["changed is NULL", "validate.non.null=false"]);
        by_number.stops(&["v is NULL"]);
        assert_eq!(by_number.with("validate.non.null", false).sync(), "");
        db.sql("UPDATE t SET changed = {NOW} WHERE id = 2");
        assert_eq!(by_time.sync(), "u2");
    });
}

#[test]
fn the_first_of_several_timestamps_that_is_set_counts() {
    on(Engine::KINDS, |db| {
        db.sql(
            "CREATE TABLE t (id {ID}, v int, changed {TIME}, made {TIME} NOT NULL DEFAULT {NOW})",
        );
        let printer = Printer::new(db, BOTH).with("timestamp.columns.mapping", "t:[changed|made]");
        db.fill(1);
        assert_eq!(printer.sync(), "r1=0");
        db.sql("UPDATE t SET v = 5, changed = {NOW}; INSERT INTO t (v) VALUES (6)");
        assert_eq!(printer.sync(), "u1=5 u2=6");
    });
}

#[test]
fn pl5_a_row_dated_2099_is_copied_and_hides_no_other() {
    on(Engine::KINDS, |db| {
        db.sql(TABLE);
        db.sql("INSERT INTO t (v, changed) VALUES (1, '2099-01-01 00:00:00'), (2, {NOW})");
        let printer = Printer::new(db, BOTH);
        assert_eq!(printer.sync(), "r1=1 r2=2");
        db.sql("INSERT INTO t (v) VALUES (3)");
        assert_eq!(printer.sync(), "u3=3");
        db.sql("INSERT INTO t (v, changed) VALUES (4, '2098-01-01 00:00:00')");
        printer.stops(&["changed lies in the future"]);
    });
}

/// Moves the time of day of the program that preloads it.
const SHIFTED_CLOCK: &str = "
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec *time) {
        int failed = syscall(SYS_clock_gettime, clock, time);
        if (!failed && clock == CLOCK_REALTIME) time->tv_sec += SECONDS;
        return failed;
    }";

#[test]
fn pl5_our_own_clock_may_be_ahead_or_behind() {
    for seconds in [3600, -3600] {
        let folder = Folder::new("clock").unwrap();
        std::fs::write(folder.join("shift.c"), SHIFTED_CLOCK).unwrap();
        let mut compiler = std::process::Command::new("cc");
        (compiler.current_dir(folder.path()))
            .args(["-shared", "-fPIC", "-o", "shift.so", "shift.c"])
            .arg(format!("-DSECONDS={seconds}"));
        rowtide_kit::servers::command::output(&mut compiler).unwrap();
        // SQLite has no clock of its own.
        on(Engine::SERVERS, |db| {
            db.sql(TABLE);
            db.sql("INSERT INTO t (v, changed) VALUES (1, '2001-01-01 00:00:00')");
            let printer = |key: &str, value: i64| {
                let mut printer = Printer::new(db, BOTH).with(key, value);
                let library = folder.join("shift.so");
                printer.run = printer.run.env("LD_PRELOAD", library.to_str().unwrap());
                printer
            };
            let from_now = printer("timestamp.initial", -1);
            let plain = printer("timestamp.delay.interval.ms", 0);
            assert_eq!(from_now.sync(), "");
            let copied = &plain.run.once().succeed().json_lines()[0];
            let shift = copied["ts_ms"].as_i64().unwrap() / 1000 - Timestamp::now().as_second();
            assert!(
                (shift - seconds).abs() < 600,
                "our clock is off by {shift} s"
            );

            db.sql("INSERT INTO t (v) VALUES (2)");
            assert_eq!([from_now.sync(), plain.sync()], ["u2=2", "u2=2"]);
            // By a clock that is ahead, the new row would be old enough.
            let delayed = printer("timestamp.delay.interval.ms", 1_800_000);
            assert_eq!(summary(&delayed.spawn().terminate().json_lines()), "r1=1");
        });
    }
}

fn wall_clock(at: Timestamp, hours: i64) -> String {
    let shown = at + SignedDuration::from_hours(hours);
    shown.strftime("'%Y-%m-%d %H:%M:%S'").to_string()
}

#[test]
fn pl5_times_from_another_zone_stop_until_that_is_named() {
    on(Engine::ALL, |db| {
        let tokyo = wall_clock(Timestamp::now() - SignedDuration::from_secs(5), 9);
        db.sql(&format!("CREATE TABLE t (id {{ID}}, v int, changed {{SECONDS}}); INSERT INTO t VALUES (1, 1, {tokyo})"));
        let printer = Printer::new(db, BOTH);
        printer.stops(&["minutes ahead of the database's clock", "db.timezone"]);
        stops(
            &printer.run.set("db.timezone", "Nowhere/Land"),
            &["db.timezone cannot be used"],
        );
        let zone = if Engine::MYSQLS.contains(&db.engine) {
            "+09:00"
        } else {
            "JST-9"
        };
        assert_eq!(printer.with("db.timezone", zone).sync(), "r1=1");
    });
}

/// A zone at UTC, whose summer of a few hours ends at `end`.
fn zone_with_summer(db: &Db, end: Timestamp) -> String {
    let hour = SignedDuration::from_hours(1);
    if !Engine::MYSQLS.contains(&db.engine) {
        let rule = |at: Timestamp| {
            let day: u32 = at.strftime("%j").to_string().parse().unwrap();
            format!("{}/{}", day - 1, at.strftime("%H:%M:%S"))
        };
        return format!("AAA0BBB,{},{}", rule(end - hour * 3), rule(end + hour));
    }
    let [start, end] = [end - hour * 3, end].map(Timestamp::as_second);
    db.sql(&format!(
        "INSERT INTO mysql.time_zone (Use_leap_seconds) VALUES ('N'); SET @zone = LAST_INSERT_ID();
         INSERT INTO mysql.time_zone_name VALUES (DATABASE(), @zone);
         INSERT INTO mysql.time_zone_transition_type VALUES (@zone, 0, 0, 0, 'AAA'), (@zone, 1, 3600, 1, 'BBB');
         INSERT INTO mysql.time_zone_transition VALUES (@zone, {start}, 1), (@zone, {end}, 0)"
    ));
    db.name()
}

#[test]
fn pl5_no_row_is_skipped_when_summer_time_ends() {
    on(Engine::ALL, |db| {
        let now = Timestamp::now();
        let zone = zone_with_summer(db, now + SignedDuration::from_secs(600));
        // MySQL may take the repeated hour for the one before in a column with a zone too.
        let zoned = Engine::MYSQLS
            .contains(&db.engine)
            .then_some(("zoned", "timestamp NULL", 0));
        for (table, ty, summer) in [("t", "{SECONDS}", 1)].into_iter().chain(zoned) {
            let [earlier, repeated, present] =
                [2, 1, 0].map(|hours| wall_clock(now, summer - hours));
            db.sql(&format!(
                "CREATE TABLE {table} (id {{ID}}, v int, changed {ty});
                 INSERT INTO {table} VALUES (1, 1, {earlier}), (2, 2, {present})"
            ));
            let printer = Printer::new(db, BOTH)
                .with("db.timezone", &zone)
                .with("tables", table);
            let mut running = printer.spawn();
            await_summary(&mut running, "r1=1");
            // Row 2 is held back, so a row that is an hour behind it is still ahead of the mark.
            db.sql(&format!("INSERT INTO {table} VALUES (3, 3, {repeated})"));
            await_summary(&mut running, "r1=1 u3=3");
        }
    });
}

#[test]
fn pl7_a_numbering_that_starts_over_has_the_table_copied_again() {
    on(Engine::ALL, |db| {
        db.sql(TABLE);
        let printer = Printer::new(db, "incrementing");
        db.fill(3);
        assert_eq!(printer.sync(), "r1=0 r2=1 r3=2");
        db.sql(match db.engine {
            Engine::Postgres => "DELETE FROM t; SELECT setval('t_id_seq', 1, false)",
            Engine::Sqlite => "DELETE FROM t; DELETE FROM sqlite_sequence",
            _ => "DELETE FROM t; ALTER TABLE t AUTO_INCREMENT = 1",
        });
        db.sql("INSERT INTO t (v) VALUES (7)");
        assert_eq!(printer.sync(), "r1=7");
        db.sql("INSERT INTO t (v) VALUES (8)");
        assert_eq!(printer.sync(), "c2=8");

        // By the next poll the numbers have passed the cursor again.
        match db.engine {
            Engine::Sqlite => return,
            Engine::Postgres => db.sql("TRUNCATE t RESTART IDENTITY"),
            _ => db.sql("TRUNCATE t"),
        }
        db.fill(3);
        assert_eq!(printer.sync(), "r1=0 r2=1 r3=2");
    });
}

#[test]
fn a_truncate_is_noticed_under_a_name_that_mysql_respells_on_disk() {
    on(&[Engine::Mysql, Engine::Mariadb], |db| {
        for (table, place) in [("`t-1`", "TABLESPACE innodb_system"), ("`été-1`", "")] {
            let fill = format!("INSERT INTO {table} (v) VALUES (0), (1)");
            db.sql(&format!(
                "CREATE TABLE {table} (id {{ID}}, v int) {place}; {fill}"
            ));
            let printer = Printer::new(db, "incrementing");
            assert_eq!(printer.sync(), "r1=0 r2=1");
            db.sql(&format!("TRUNCATE {table}; {fill}"));
            assert_eq!(printer.sync(), "r1=0 r2=1", "{table}");
            db.sql(&format!("DROP TABLE {table}"));
        }
    });
}

#[test]
fn a_partitioned_mysql_table_is_copied_after_a_truncate_and_not_when_partitions_roll() {
    on(&[Engine::Mysql, Engine::Mariadb], |db| {
        db.sql(
            "CREATE TABLE t (id {ID}, v int) PARTITION BY RANGE (id)
                (PARTITION a VALUES LESS THAN (0), PARTITION b VALUES LESS THAN (10))",
        );
        db.fill(2);
        let printer = Printer::new(db, "incrementing");
        assert_eq!(printer.sync(), "r1=0 r2=1");
        db.sql("ALTER TABLE t DROP PARTITION a; ALTER TABLE t ADD PARTITION (PARTITION c VALUES LESS THAN (20))");
        db.fill(1);
        assert_eq!(printer.sync(), "c3=0");
        db.sql("TRUNCATE t");
        db.fill(4);
        assert_eq!(printer.sync(), "r1=0 r2=1 r3=2 r4=3");
    });
}

#[test]
fn deleting_the_latest_rows_is_no_restart() {
    on(Engine::ALL, |db| {
        db.sql(TABLE);
        if db.engine == Engine::Postgres {
            db.sql("GRANT SELECT ON SEQUENCE t_id_seq TO PUBLIC");
        }
        let printer = Printer::new(db, "incrementing");
        db.fill(3);
        assert_eq!(printer.sync(), "r1=0 r2=1 r3=2");
        for id in ["id = 3", "id < 3"] {
            db.sql(&format!("DELETE FROM t WHERE {id}"));
            assert_eq!(printer.sync(), "");
        }
        db.fill(1);
        assert_eq!(printer.sync(), "c4=0");
    });
}

#[test]
fn pl7_a_sequence_that_may_give_low_numbers_stops() {
    let db = Db::create(Engine::Postgres);
    db.sql("CREATE TABLE t (id serial PRIMARY KEY, v int); GRANT SELECT ON t_id_seq TO PUBLIC; ALTER SEQUENCE t_id_seq CACHE 20");
    let printer = Printer::new(&db, "incrementing");
    printer.stops(&[
        "ALTER SEQUENCE public.t_id_seq CACHE 1",
        "validate.incrementing=false",
    ]);
    db.sql("ALTER SEQUENCE t_id_seq CACHE 1; INSERT INTO t (v) VALUES (1)");
    assert_eq!(printer.sync(), "r1=1");
    db.sql("INSERT INTO t VALUES (999, 2)");
    assert_eq!(printer.sync(), "c999=2");
    db.sql("INSERT INTO t (v) VALUES (3)");
    printer.stops(&["would give a new row a lower id"]);
}

#[test]
fn the_rows_before_timestamp_initial_or_under_no_data_are_left_out() {
    on(Engine::KINDS, |db| {
        db.sql(TABLE);
        db.sql("INSERT INTO t (v, changed) VALUES (1, '2001-01-01 00:00:00'), (2, '2020-01-01 00:00:00')");
        let printers = [
            Printer::new(db, BOTH).with("timestamp.initial", 1_500_000_000_000_i64),
            Printer::new(db, BOTH).with("timestamp.initial", -1),
            Printer::new(db, "incrementing").with("snapshot.mode", "no_data"),
        ];
        assert_eq!(printers.each_ref().map(Printer::sync), ["r2=2", "", ""]);
        db.sql("INSERT INTO t (v) VALUES (3)");
        assert_eq!(
            printers.each_ref().map(Printer::sync),
            ["u3=3", "u3=3", "c3=3"]
        );
    });
}

#[test]
fn an_idle_poll_reads_a_few_index_entries() {
    const ROWS: i64 = 20_000;
    let db = Db::create(Engine::Postgres);
    db.sql(TABLE);
    db.sql(&format!("INSERT INTO t (changed) SELECT now() - n * interval '1 s' FROM generate_series(1, {ROWS}) n; ANALYZE t"));
    let read = || {
        let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'rowtide%'";
        wait_until("the sessions to report", || db.postgres().int(others) == 0);
        db.postgres().int(
            "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) FROM pg_stat_user_tables",
        )
    };
    for mode in ["incrementing", "timestamp", BOTH] {
        let printer = Printer::new(&db, mode).with("snapshot.mode", "no_data");
        printer.sync();
        db.sql("SELECT pg_stat_force_next_flush()");
        let before = read();
        assert_eq!(printer.sync(), "");
        assert!(read() - before < 20, "{mode}");
    }
}
