//! A replica takes the place of the primary, behind the same address.

use rowtide_kit::servers::Flavor::{self, Mariadb, Mysql8, Mysql9};
use rowtide_kit::servers::{Mysql, MysqlOptions};
use rowtide_kit::{MysqlSession, Proxy, Running, wait_until};

use super::sinks::Sinks;
use super::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

struct Cluster {
    sinks: Sinks,
    proxy: Proxy,
    primary: Mysql,
    replica: Mysql,
}

impl Cluster {
    fn start(options: MysqlOptions) -> Self {
        let (primary, db) = alone(options, TABLE);
        // The replica's files get lower numbers, so its positions seem older than the sink's.
        db.sql("FLUSH BINARY LOGS; FLUSH BINARY LOGS; FLUSH BINARY LOGS");
        let mut sinks = Sinks::of(db);
        Self {
            proxy: sinks.proxy(),
            replica: primary.replica().unwrap(),
            primary,
            sinks,
        }
    }

    /// Lets the replica catch up, and takes it off the primary.
    fn detach_replica(&self) {
        let db = self.sinks.db();
        let mut replica = MysqlSession::connect(&self.replica.url());
        let rows = table_rows(db, "t");
        let query = format!("SELECT * FROM {}.t", db.name());
        wait_until("the replica to catch up", || {
            replica.try_sql(&query).is_ok() && replica.json(&query) == rows
        });
        replica.sql("STOP REPLICA; RESET REPLICA ALL");
    }

    fn fail_over(&mut self) {
        self.primary.kill();
        self.sinks.postgres.source.move_to(self.replica.port());
        self.proxy.redirect(self.replica.port());
    }
}

/// Inserts each id in a transaction whose GTID is unusual in the way that the flavor allows.
fn insert_with_odd_gtids(sinks: &Sinks, flavor: Flavor, ids: [u32; 2]) {
    for id in ids {
        let (odd, usual) = match flavor {
            Mysql9 => (
                format!("gtid_next = 'AUTOMATIC:tag_{}'", id % 2),
                "gtid_next = 'AUTOMATIC'",
            ),
            Mysql8 => (
                format!("gtid_next = 'aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa:{id}'"),
                "gtid_next = 'AUTOMATIC'",
            ),
            Mariadb => (
                format!("gtid_domain_id = {}", 7 + id % 2),
                "gtid_domain_id = 0",
            ),
        };
        sinks.sql(&format!(
            "SET {odd}; INSERT INTO t (id) VALUES ({id}); SET {usual}"
        ));
    }
}

#[test]
fn my9_resumes_on_a_promoted_replica_from_gtids_with_holes_tags_and_domains() {
    for flavor in flavors() {
        let mut cluster = Cluster::start(server(flavor).with_gtids());
        let mut running = cluster.sinks.spawn();
        cluster.sinks.await_equal(&mut running, &["t"]);
        insert_with_odd_gtids(&cluster.sinks, flavor, [10, 13]);
        cluster.sinks.await_equal(&mut running, &["t"]);

        // These reach only the replica, and fill the hole between the two above.
        cluster.proxy.refuse();
        insert_with_odd_gtids(&cluster.sinks, flavor, [11, 12]);
        cluster
            .sinks
            .sql("ALTER TABLE t ADD c int FIRST; INSERT INTO t VALUES (5, 20)");
        cluster.detach_replica();
        cluster.fail_over();
        let sinks = &cluster.sinks;
        sinks.sql("UPDATE t SET c = 6");
        cluster.proxy.resume();
        sinks.await_equal(&mut running, &["t"]);
        drop(running.map(Running::kill));

        sinks.follow("DELETE FROM t WHERE id = 1", &["t"]);
        let ops = sinks.ops("t");
        assert_eq!(changes(sinks.db(), "t").len(), 12, "{ops}");
        assert!(ops.starts_with("rccccc") && !ops.contains('t'), "{ops}");

        // A copy from the new server must count as later than all that came from the old one.
        for recopy in sinks.commands("recopy") {
            recopy.succeed();
        }
        sinks.follow("INSERT INTO t VALUES (7, 30)", &["t"]);
        assert_eq!(sinks.ops("t"), ops + "trrrrrc");
    }
}

#[test]
fn my9_a_promoted_replica_that_lacks_what_the_sink_has_stops_the_pipeline() {
    for flavor in [Mysql8, Mariadb] {
        let mut cluster = Cluster::start(server(flavor).with_gtids());
        cluster.sinks.sync();
        cluster.detach_replica();
        cluster.sinks.follow("INSERT INTO t VALUES (2)", &["t"]);
        cluster.fail_over();
        // On MariaDB these take the lost transaction's sequence number, and pass it.
        cluster
            .sinks
            .sql("INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)");
        cluster.sinks.stop_until_recopied(&[]);
        assert_eq!(cluster.sinks.ops("t"), "rctrrrc");
    }
}

#[test]
fn my9_without_gtids_a_failover_stops_the_pipeline() {
    let mut cluster = Cluster::start(server(Mysql8));
    cluster.sinks.sync();
    cluster.sinks.sql("INSERT INTO t VALUES (2)");
    cluster.detach_replica();
    cluster.fail_over();
    cluster.sinks.stop_until_recopied(&["GTID"]);
    assert_eq!(cluster.sinks.ops("t"), "rtrrc");
}

#[test]
fn a_replica_that_logs_what_it_replays_can_be_the_source() {
    for flavor in [Mysql9, Mariadb] {
        let (primary, mut db) = alone(server(flavor), TABLE);
        let (replica, mut writer) = (primary.replica().unwrap(), db.session());
        let arrived = |query: &str| {
            let mut session = MysqlSession::connect(&replica.url());
            wait_until(query, || {
                session.try_sql(query).is_ok() && !session.rows(query).is_empty()
            });
        };
        let name = db.name().to_owned();
        arrived(&format!("SELECT 1 FROM {name}.t"));
        db.move_to(replica.port());
        db.sql("SET GLOBAL read_only = 1");
        let sinks = Sinks::copied(db);
        writer
            .sql("INSERT INTO t VALUES (2); ALTER TABLE t ADD c int; INSERT INTO t VALUES (3, 3)");
        arrived(&format!("SELECT 1 FROM {name}.t WHERE id = 3"));
        sinks.sync();
        sinks.postgres.assert_equal(&["t"]);
        assert_eq!(
            changes(sinks.db(), "t"),
            [r#"c {"id":2}"#, r#"c {"id":3,"c":3}"#]
        );
    }
}
