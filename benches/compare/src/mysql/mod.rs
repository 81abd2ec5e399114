//! MySQL as the source. The races run on a server as shipped, so both contenders use TLS.

mod shapes;

use std::time::{Duration, Instant};

use anyhow::Result;
use rowtide_kit::servers::Mysql;
use rowtide_kit::{Broker, MysqlDatabase, PATIENCE};

use crate::bench::Bench;
use crate::debezium::{self, Debezium, FOR_THROUGHPUT};
use crate::ledger::Ledger;
use crate::orders::Orders;
use crate::report::{Report, count};
use crate::{throughput, usage};

pub fn names() -> impl Iterator<Item = &'static str> {
    let named = [
        "mysql-copy",
        "mysql-stream",
        shapes::TRANSACTION,
        shapes::GROUP,
    ];
    named.into_iter().chain(shapes::names())
}

pub fn measure(bench: &Bench, report: &mut Report, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    if wanted("mysql-copy") {
        throughput::copy(bench, &MysqlOrders::load(bench.rows)?, report)?;
    }
    if wanted("mysql-stream") {
        throughput::stream(bench, &MysqlOrders::load(bench.rows)?, report)?;
    }
    shapes::measure(bench, report, wanted)
}

/// The reference table, and the procedures that fill and change it.
fn orders_schema() -> String {
    // The server finds the end of a procedure by itself. Only the `mysql` program must be told.
    let script = include_str!("../../../workloads/mysql-orders.sql");
    let lines = script.lines().filter(|line| !line.starts_with("DELIMITER"));
    Vec::from_iter(lines).join("\n").trim().replace("//", ";")
}

/// Waits until the server has purged and flushed what the last writes left.
fn settle(process: u32) -> Result<()> {
    const PAUSE: Duration = Duration::from_millis(300);
    let started = Instant::now();
    loop {
        let earlier = usage::cpu(process)?;
        std::thread::sleep(PAUSE);
        if usage::cpu(process)? - earlier < PAUSE / 20 || started.elapsed() > PATIENCE {
            return Ok(());
        }
    }
}

struct MysqlOrders {
    db: MysqlDatabase,
    process: u32,
    _server: Mysql,
}

impl MysqlOrders {
    fn load(rows: u64) -> Result<Self> {
        eprintln!("Loading {} rows into MySQL", count(rows));
        let server = Mysql::options().start()?;
        let db = MysqlDatabase::source_at(&server.url());
        db.sql(&orders_schema());
        let load = format!("SET sql_log_bin = 0; CALL load_orders({rows}); ANALYZE TABLE orders");
        db.session().sql(&load);
        let orders = Self {
            db,
            process: usage::mysql_process(&server)?,
            _server: server,
        };
        orders.flush().map(|()| orders)
    }

    fn flush(&self) -> Result<()> {
        settle(self.process)?;
        (self.db).sql("FLUSH TABLES orders FOR EXPORT; UNLOCK TABLES");
        Ok(())
    }
}

impl Orders for MysqlOrders {
    const COPY_GOAL: f64 = 5.0;
    const STREAM_GOAL: f64 = 8.0;

    fn url(&self) -> String {
        self.db.url()
    }

    fn topic(&self) -> String {
        self.db.topic("orders")
    }

    fn ledger(&self) -> Result<Ledger> {
        Ledger::read_mysql(&self.db, "orders")
    }

    fn churn(&self, transactions: u64) -> Result<()> {
        self.db.sql(&format!("CALL churn_orders({transactions})"));
        self.flush()
    }

    fn server_cpu(&self) -> Result<Duration> {
        usage::cpu(self.process)
    }

    fn peer(&self, broker: &Broker) -> Result<Debezium> {
        Debezium::on_mysql(&self.db, broker, &FOR_THROUGHPUT, "initial")
    }

    fn waiting_peer(&self, broker: &Broker) -> Result<Debezium> {
        Debezium::on_mysql(&self.db, broker, &FOR_THROUGHPUT, "no_data")?.take_place_in_binlog()
    }

    fn peer_topic(&self) -> String {
        debezium::mysql_topic(&self.db)
    }
}
