//! The binlog reader against real servers. Each test has servers of its own, whose logs hold
//! nothing else.

use std::sync::Arc;

use rowtide_kit::servers::{Flavor, MysqlOptions};
use rowtide_kit::{MysqlDatabase, wait_until};
use rowtide_mysql_binlog::{self as binlog, Coordinates, GAP, Gtids, Item, Start};

use super::binlog_reading::*;
use super::*;

/// With them, MySQL refuses a write to MyISAM in a transaction. MariaDB has them always.
fn without_gtids(flavor: Flavor) -> MysqlOptions {
    match flavor {
        Flavor::Mariadb => server(flavor),
        _ => {
            (server(flavor).setting("gtid-mode", "OFF")).setting("enforce-gtid-consistency", "OFF")
        }
    }
}

/// Where the server itself says that transactions start.
fn listed_starts(db: &MysqlDatabase, log: &Log, from: Coordinates) -> Vec<Coordinates> {
    let mut starts = Vec::new();
    let files = log.ask(binlog::files);
    for file in files.iter().filter(|file| file.number >= from.file) {
        for event in db.rows(&format!("SHOW BINLOG EVENTS IN '{}'", file.name)) {
            let [offset, kind] = [1, 2].map(|column| event[column].as_deref().unwrap());
            let (file, offset) = (file.number, offset.parse().unwrap());
            let opens = matches!(kind, "Gtid" | "Anonymous_Gtid");
            starts.extend(opens.then_some(Coordinates { file, offset }));
        }
    }
    starts.retain(|&start| start >= from);
    starts
}

fn transactions(items: &[Item]) -> impl Iterator<Item = &binlog::Transaction> {
    items.iter().filter_map(|item| match item {
        Item::Begin(transaction) => Some(transaction),
        _ => None,
    })
}

fn statements(items: &[Item]) -> impl Iterator<Item = &binlog::Statement> {
    items.iter().filter_map(|item| match item {
        Item::Statement(statement) => Some(statement),
        _ => None,
    })
}

#[test]
fn my19_reading_resumes_at_every_boundary_across_rotations_and_a_crash() {
    for flavor in flavors() {
        let (mut server, db) = alone(without_gtids(flavor), TABLES);
        db.sql("CREATE DATABASE other; CREATE TABLE other.t (id int)");
        let log = Log::of(&db);
        let start = log.end();
        db.sql(
            "BEGIN; INSERT INTO t VALUES (1), (2); INSERT INTO other.t VALUES (7);
             UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 1; COMMIT;
             INSERT INTO other.t VALUES (8); INSERT INTO plain VALUES (1);
             SET GLOBAL binlog_checksum = NONE; CREATE TABLE copy AS SELECT * FROM t;
             SET GLOBAL binlog_checksum = CRC32; TRUNCATE TABLE copy; INSERT INTO t VALUES (4)",
        );
        // The server dies while it writes a transaction, short of the 31 bytes of its commit.
        db.sql("INSERT INTO t VALUES (5)");
        let last = log.ask(binlog::files).pop().unwrap();
        server.kill();
        let path = server.data_dir().join(&last.name);
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_len(last.size - 31).unwrap();
        server.start().unwrap();
        db.sql("INSERT INTO t VALUES (6)");

        let items = log.items(Start::At(start));
        let expected = [
            "+t1 +t2 ~t2 -t1",
            "+plain1",
            "CREATE TABLE +copy3",
            "TRUNCATE TABLE",
            "+t4",
            "+t6",
        ];
        assert_eq!(lines(&items), expected);
        assert_eq!(items[1], Item::Idle(start));
        let mut listed = listed_starts(&db, &log, start);
        if flavor == Flavor::Mariadb {
            // MySQL removes what was cut short, and MariaDB leaves it.
            listed.remove(listed.len() - 2);
        }
        let starts = Vec::from_iter(transactions(&items).map(|it| it.start));
        assert_eq!(starts, listed);
        for (index, item) in items.iter().enumerate() {
            match *item {
                Item::End(at) | Item::Idle(at) => {
                    assert_eq!(log.since(at), lines(&items[index + 1..]), "from {at}");
                }
                Item::File { number, created } => {
                    let files = log.ask(binlog::files);
                    let file = files.iter().find(|file| file.number == number).unwrap();
                    let told = RUNTIME.block_on(binlog::created(&log.address, file));
                    assert_eq!(told.unwrap(), created);
                }
                _ => {}
            }
        }

        // Neither a place inside a transaction nor one that is gone is taken for a start.
        let second = db.rows(&format!("SHOW BINLOG EVENTS IN '{}'", last.name));
        let map = (second.iter()).find(|event| event[2].as_deref() == Some("Table_map"));
        let inside = map.unwrap()[1].as_deref().unwrap().parse().unwrap();
        db.sql(&format!("PURGE BINARY LOGS TO '{}'", last.name));
        let file = last.number;
        for offset in [inside, inside + 1, last.size + 1] {
            let error = log
                .follow(Start::At(Coordinates { file, offset }))
                .failure();
            assert_eq!(error.code(), Some(GAP), "{error}");
        }
    }
}

#[test]
fn my7_rolled_back_rows_stay_out_of_small_and_large_transactions() {
    for flavor in flavors() {
        let (_server, db) = alone(without_gtids(flavor), TABLES);
        let log = Log::of(&db);
        let start = log.end();
        db.sql(
            "BEGIN; INSERT INTO t VALUES (1); SAVEPOINT `A``b`; INSERT INTO t VALUES (2);
             INSERT INTO plain VALUES (1); SAVEPOINT c; INSERT INTO t VALUES (3); ROLLBACK TO c;
             SET sql_mode = ANSI_QUOTES; ROLLBACK TO `a``B`; INSERT INTO t VALUES (4); COMMIT;
             BEGIN; INSERT INTO t VALUES (5); INSERT INTO plain VALUES (2); ROLLBACK;
             BEGIN; SAVEPOINT first; INSERT INTO t VALUES (6); INSERT INTO plain VALUES (3);
             ROLLBACK TO first; INSERT INTO t VALUES (7); COMMIT",
        );
        let (kept, undone, more) = (megabytes(0..6), megabytes(6..10), megabytes(10..12));
        db.sql(&format!(
            "BEGIN; {kept}; SAVEPOINT s; {undone}; INSERT INTO plain VALUES (4); ROLLBACK TO s;
             {more}; COMMIT; INSERT INTO t VALUES (8)"
        ));
        let file = log.ask(binlog::files).pop().unwrap().name;
        let events = db.lines(&format!("SHOW BINLOG EVENTS IN '{file}'"));
        let rollbacks = events.iter().filter(|line| line.contains("ROLLBACK TO"));
        // Under row logging, MySQL keeps what was undone out of the log.
        assert_eq!(
            rollbacks.count(),
            if flavor == Flavor::Mariadb { 3 } else { 0 }
        );
        let large = wide((0..6).chain(10..12));
        let expected = [
            "+plain1", "+t1 +t4", "+plain2", "+plain3", "+t7", "+plain4", &large, "+t8",
        ];
        let items = log.items(Start::At(start));
        assert_eq!(lines(&items), expected);
        let maps = Vec::from_iter(items.iter().filter_map(|item| match item {
            Item::Rows(rows) if &*rows.map.table == "t" => Some(&rows.map),
            _ => None,
        }));
        assert!(maps.iter().all(|map| Arc::ptr_eq(map, maps[0])));
    }
}

#[test]
fn my7_xa_rows_come_with_their_commit_wherever_reading_starts() {
    for flavor in flavors() {
        let (_server, db) = alone(without_gtids(flavor), TABLES);
        let log = Log::of(&db);
        let start = log.end();
        let prepare = |xid: &str, sql: &str| {
            let mut session = db.session();
            session.sql(&format!(
                "XA START {xid}; {sql}; XA END {xid}; XA PREPARE {xid}"
            ));
            session
        };
        let insert = |key: u32| format!("INSERT INTO t VALUES ({key})");
        prepare("'again'", &insert(1)).sql("XA COMMIT 'again'");
        db.sql("XA START 'one'; INSERT INTO t VALUES (6); XA END 'one'; XA COMMIT 'one' ONE PHASE");
        prepare("'idle'", "SELECT * FROM t").sql("XA COMMIT 'idle'");
        prepare("'loose'", "INSERT INTO plain VALUES (2)").sql("XA COMMIT 'loose'");
        // A statement that writes to MyISAM outlives a rollback.
        let text = "DELETE FROM t; INSERT IGNORE INTO plain VALUES (3)";
        db.sql(&format!(
            "SET binlog_format = STATEMENT; XA START 'text'; {text}; XA END 'text';
             XA ROLLBACK 'text'; SET binlog_format = ROW"
        ));
        let mut odd = prepare("X'00ff27', 'b,c', 77", &insert(2));
        let mut undone = prepare("'undone'", &insert(3));
        db.sql("FLUSH BINARY LOGS");
        let mut large = prepare("'large'", &megabytes(0..9));
        let partly = "INSERT INTO t VALUES (4); SAVEPOINT s; INSERT INTO t VALUES (5);
            INSERT INTO plain VALUES (1); ROLLBACK TO s";
        let mut again = prepare("'again'", partly);
        db.sql("FLUSH BINARY LOGS");
        assert_eq!(
            log.since(start),
            [
                "+t1",
                "+t6",
                "+plain2",
                "DELETE FROM INSERT IGNORE",
                "+plain1"
            ]
        );

        let middle = log.end();
        again.sql("XA COMMIT 'again'");
        undone.sql("XA ROLLBACK 'undone'");
        large.sql("XA COMMIT 'large'");
        odd.sql("XA COMMIT X'00ff27', 'b,c', 77");
        let committed = ["+t4", &wide(0..9), "+t2"];
        assert_eq!(log.since(start)[5..], committed);
        assert_eq!(log.since(middle), committed);

        let files = log.ask(binlog::files);
        let second = files.iter().find(|file| file.number > start.file).unwrap();
        wait_until("the purge", || {
            db.sql(&format!("PURGE BINARY LOGS TO '{}'", second.name));
            log.ask(binlog::files)[0] == *second
        });
        let (items, error) = log.follow(Start::At(middle)).try_until(log.end());
        assert_eq!(lines(&items), committed[..2]);
        assert_eq!(error.unwrap().code(), Some(GAP));
        let error = log.follow(Start::At(start)).failure();
        assert_eq!(error.code(), Some(GAP), "{error}");
    }
}

#[test]
fn my6_compressed_events_and_statements_of_every_kind_are_read() {
    for flavor in flavors() {
        let options = without_gtids(flavor).setting("max-allowed-packet", "1200000");
        let (_server, db) = alone(options, TABLES);
        let log = Log::of(&db);
        let start = log.end();
        // An update holds its row twice, and so is larger than any packet may be.
        db.sql(&megabytes(0..1));
        db.sql("UPDATE wide SET id = 99");
        assert_eq!(log.since(start), ["+wide0", "~wide0"]);
        db.sql("FLUSH BINARY LOGS");
        let start = log.end();
        db.sql(match flavor {
            Flavor::Mariadb => {
                "SET GLOBAL log_bin_compress = 1, GLOBAL log_bin_compress_min_len = 10"
            }
            _ => "SET binlog_transaction_compression = 1, binlog_rows_query_log_events = 1",
        });
        db.sql(&format!(
            "{}; UPDATE wide SET id = 1 WHERE id = 0; DELETE FROM wide WHERE id = 1;
             BEGIN; {}; COMMIT; INSERT INTO t VALUES (1)",
            megabytes(0..1),
            megabytes(0..9)
        ));
        assert!(log.end().offset - start.offset < 1 << 20, "not compressed");
        let large = wide(0..9);
        let expected = ["+wide0", "~wide0", "-wide1", &large, "+t1"];
        let items = log.items(Start::At(start));
        assert_eq!(lines(&items), expected);
        let starts = Vec::from_iter(transactions(&items).map(|it| it.start));
        assert_eq!(starts, listed_starts(&db, &log, start));

        let start = log.end();
        db.sql(
            "SET NAMES latin1, sql_mode = ANSI_QUOTES, explicit_defaults_for_timestamp = 0,
                 auto_increment_increment = 2, lc_time_names = 'de_DE';
             CREATE TABLE counted (id int AUTO_INCREMENT PRIMARY KEY, n int, at timestamp);
             SET explicit_defaults_for_timestamp = 1; CREATE TABLE timed (at timestamp)",
        );
        let items = log.items(Start::At(start));
        let facts = Vec::from_iter(statements(&items).map(|it| {
            let session = (it.database.as_str(), it.sql_mode, it.client_collation);
            (session, it.explicit_timestamp_defaults)
        }));
        let session = (db.name(), 4, Some(8));
        assert_eq!(facts, [(session, Some(false)), (session, Some(true))]);

        let start = log.end();
        db.sql(
            "SET binlog_format = STATEMENT, @n = 1; INSERT INTO counted (n) VALUES (@n + RAND());
             BEGIN; DELETE FROM t; INSERT IGNORE INTO plain VALUES (1); ROLLBACK",
        );
        db.try_sql("INSERT INTO plain VALUES (2), (1)").unwrap_err();
        let expected = ["INSERT INTO", "DELETE FROM INSERT IGNORE", "INSERT INTO"];
        let items = log.items(Start::At(start));
        assert_eq!(lines(&items), expected);
        let failures = Vec::from_iter(statements(&items).map(|it| it.failed));
        assert_eq!(failures, [false, false, false, true]);

        let start = log.end();
        db.sql("SET GLOBAL local_infile = 1");
        let loaded = Log::at(&db.superuser_url()).ask(async |connection| {
            connection.execute("SET binlog_format = STATEMENT").await?;
            let sql = "LOAD DATA LOCAL INFILE 'keys' INTO TABLE t";
            connection.load(sql, b"7\n8\n".into()).await
        });
        assert_eq!((loaded, log.since(start)), (2, vec!["LOAD DATA".into()]));

        if flavor == Flavor::Mariadb {
            let start = log.end();
            db.sql("SET binlog_alter_two_phase = 1; ALTER TABLE t ADD n int DEFAULT 1, ALGORITHM = COPY");
            db.try_sql("ALTER TABLE t ADD UNIQUE (n)").unwrap_err();
            let items = log.items(Start::At(start));
            assert_eq!(transactions(&items).count(), 4);
            assert_eq!(lines(&items[..]), ["ALTER TABLE"]);
            let second = transactions(&items).nth(1).unwrap().start;
            assert_eq!(log.since(second), ["ALTER TABLE"]);
        }
    }
}

#[test]
fn my6_a_damaged_event_and_an_incident_stop_the_reading() {
    for flavor in flavors() {
        let options = server(flavor).setting("max-binlog-stmt-cache-size", "4096");
        let options = options.setting("binlog-stmt-cache-size", "4096");
        let (server, db) = alone(options, TABLES);
        db.sql("CREATE TABLE loose (id int, filler longblob) ENGINE = MyISAM");
        let log = Log::of(&db);
        let start = log.end();
        db.sql("INSERT INTO t VALUES (1); INSERT INTO wide VALUES (1, 'secret')");
        let (middle, file) = (log.end(), log.ask(binlog::files).pop().unwrap());
        let path = server.data_dir().join(file.name);
        let bytes = std::fs::read(&path).unwrap();
        let at = bytes.windows(6).rposition(|it| it == b"secret").unwrap();
        let file = std::fs::File::options().write(true).open(path).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, b"S", at as u64).unwrap();
        let (items, error) = log.follow(Start::At(start)).try_until(middle);
        assert_eq!(lines(&items), ["+t1"]);
        let error = error.unwrap();
        assert!(
            error.code() == Some(GAP) && error.message().contains("checksum"),
            "{error}"
        );

        // The rows are written, and do not fit the cache for the log.
        let rows = "(1, REPEAT('x', 9000)), (2, REPEAT('x', 9000)), (3, REPEAT('x', 9000))";
        (db.try_sql(&format!("INSERT INTO loose VALUES {rows}"))).unwrap_err();
        let error = log
            .follow(Start::At(middle))
            .try_until(log.end())
            .1
            .unwrap();
        assert!(
            error.code() == Some(GAP) && error.message().contains("incident"),
            "{error}"
        );
    }
}

#[test]
fn my9_reading_starts_after_a_set_with_holes_tags_or_domains() {
    const ORIGIN: &str = "00112233-4455-6677-8899-aabbccddeeff";
    for flavor in flavors() {
        let (_server, db) = alone(server(flavor).with_gtids(), TABLES);
        let log = Log::of(&db);
        let executed = || log.ask(binlog::executed).unwrap();
        let (before, start) = (executed(), log.end());
        let tag = if flavor == Flavor::Mysql9 {
            ":a_tag"
        } else {
            ""
        };
        let name = |key: u64| match (flavor, key) {
            (Flavor::Mariadb, _) => format!("gtid_domain_id = {}", 1 + key % 2),
            (_, 1..=3) => format!("gtid_next = '{ORIGIN}:{key}'"),
            _ => format!("gtid_next = '{ORIGIN}{tag}:{}'", key << 40),
        };
        let mut session = db.session();
        for key in 1..=6 {
            session.sql(&format!("SET {}; INSERT INTO t VALUES ({key})", name(key)));
        }
        let items = log.items(Start::At(start));
        let all = Vec::from_iter(transactions(&items));
        let with = |keys: &[usize]| {
            let mut gtids = before.clone();
            (keys.iter()).for_each(|key| gtids.add(all[key - 1].gtid.as_ref().unwrap()));
            gtids
        };
        assert_eq!(with(&[1, 2, 3, 4, 5, 6]), executed());
        let now: i64 = db.text("SELECT UNIX_TIMESTAMP() * 1000").parse().unwrap();
        assert!(all.iter().all(|it| (now - it.committed_ms).abs() < 600_000));
        for (had, left) in [
            (&[][..], &[1, 2, 3, 4, 5, 6][..]),
            (&[1, 3, 5], &[2, 4, 6]),
            (&[1, 2, 4, 6], &[3, 5]),
            (&[1, 2, 3, 4, 5, 6], &[]),
        ] {
            let items = log.items(Start::After(with(had)));
            let expected = left.iter().map(|key| all[key - 1]);
            assert!(transactions(&items).eq(expected), "{had:?}: {items:?}");
        }

        // A dump that skips to the very end follows into a file that is newer than itself.
        let mut follower = log.follow(Start::After(executed()));
        follower.until(log.end());
        db.sql("FLUSH BINARY LOGS; INSERT INTO t VALUES (7)");
        assert_eq!(lines(&follower.until(log.end())), ["+t7"]);
        drop(follower);
        let last = log.ask(binlog::files).pop().unwrap().name;
        wait_until("the purge", || {
            db.sql(&format!("PURGE BINARY LOGS TO '{last}'"));
            log.ask(binlog::files).len() == 1
        });
        for lacking in [with(&[1, 2, 3]), Gtids::default()] {
            let error = log.follow(Start::After(lacking)).failure();
            assert_eq!(error.code(), Some(GAP), "{error}");
        }
    }
}

#[test]
fn my21_dumps_coexist_outlast_a_stall_and_end_when_dropped() {
    for flavor in flavors() {
        let options = server(flavor).setting("net-write-timeout", "1");
        let (mut server, db) = alone(options, TABLES);
        let log = Log::of(&db);
        let start = log.end();
        let dumps = "FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
        let count = || db.text(&format!("SELECT COUNT(*) {dumps}"));
        let (mut stalled, mut eager) = (log.follow(Start::At(start)), log.follow(Start::At(start)));
        // More than the reader and both ends of the socket hold.
        db.sql(&megabytes(0..24));
        let end = log.end();
        assert_eq!(lines(&eager.until(end)).len(), 24);
        // These heartbeats take longer than the server's net_write_timeout.
        for _ in 0..4 {
            assert_eq!(eager.batch().unwrap().last(), Some(&Item::Idle(end)));
        }
        assert!(stalled.0.has_more());
        assert_eq!(lines(&stalled.until(end)).len(), 24);
        let mut blocked = log.follow(Start::At(start));
        blocked.batch().unwrap();
        assert_eq!(count(), "3");
        drop((stalled, blocked));
        wait_until("two dumps to end", || count() == "1");

        db.sql(&format!("KILL {}", db.text(&format!("SELECT id {dumps}"))));
        let error = eager.failure();
        assert!(error.is_transient(), "{error}");
        let mut elsewhere = Log::of(&db);
        elsewhere.options.server = "another".into();
        assert!(elsewhere.follow(Start::At(end)).failure().is_transient());
        let mut last = log.follow(Start::At(end));
        last.until(end);
        server.kill();
        assert!(last.failure().is_transient());
    }
}

#[test]
fn my8_a_reset_is_noticed_by_a_dump_whose_file_keeps_its_name() {
    for (flavor, then) in [
        (
            Flavor::Mysql9,
            "RESET BINARY LOGS AND GTIDS; INSERT INTO t VALUES (1); FLUSH BINARY LOGS",
        ),
        (Flavor::Mysql8, "RESET MASTER; INSERT INTO t VALUES (1)"),
        (
            Flavor::Mariadb,
            "RESET MASTER; INSERT INTO t VALUES (1); FLUSH BINARY LOGS",
        ),
    ] {
        let (_server, db) = alone(server(flavor), TABLES);
        let log = Log::of(&db);
        let end = log.end();
        assert_eq!(end.file, 1);
        let mut follower = log.follow(Start::At(end));
        follower.until(end);
        db.sql(then);
        let error = follower.failure();
        assert_eq!(error.code(), Some(GAP), "{flavor:?}: {error}");
    }
}
