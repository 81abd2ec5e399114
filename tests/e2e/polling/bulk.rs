//! Mode `bulk`.

use rowtide_kit::{MysqlDatabase, Probe, servers::Flavor};

use super::*;

#[test]
fn a_mirror_ends_equal_and_its_readers_never_see_it_part_filled() {
    const ROWS: usize = 3000;
    on(Engine::KINDS, |db| {
        db.sql("CREATE TABLE t (id {ID}, v int); CREATE TABLE keyless (v int); INSERT INTO keyless VALUES (1), (1), (2)");
        db.fill(ROWS);
        // Postgres empties a table by TRUNCATE, and MySQL by DELETE.
        let (postgres, mysql) = (Database::create(), MysqlDatabase::create(Flavor::Mariadb));
        let into_mysql = matches!(db.engine, Engine::Mysql | Engine::Sqlite);
        let read = |query: &str| {
            if into_mysql {
                mysql.json(query)
            } else {
                postgres.json(query)
            }
        };
        let run = command("run", &db.url(), "bulk").arg(if into_mysql {
            mysql.url()
        } else {
            postgres.url()
        });
        let probe = Probe::default();
        let mut running = probe.spawn(&run);
        probe.wait_for_phase(&mut running, "streaming");
        probe.wait_until(&mut running, "two more reads", || {
            assert_eq!(read("SELECT count(*) AS n FROM t"), [json!({"n": ROWS})]);
            probe.copied() > 3 * ROWS
        });
        running.kill();

        db.sql("DELETE FROM t WHERE id > 2; UPDATE t SET v = 9 WHERE id = 1; DELETE FROM keyless WHERE v = 2");
        run.once().succeed();
        for query in ["SELECT * FROM t", "SELECT * FROM keyless"] {
            assert_eq!(read(query), db.json(query));
        }
    });
}

#[test]
fn each_later_read_follows_a_truncate_and_one_run_reads_once() {
    on(Engine::KINDS, |db| {
        db.sql(TABLE);
        db.fill(2);
        let printer = Printer::new(db, "bulk").with("poll.interval.ms", 60_000);
        assert_eq!(printer.sync(), "r1=0 r2=1");
        db.sql("DELETE FROM t WHERE id = 1");
        let events = printer.run.once().succeed().json_lines();
        assert_eq!([&events[..1], &events[1..]].map(summary), ["t", "r2=1"]);
    });
}
