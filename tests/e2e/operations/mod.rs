//! What an operator sees and relies on: metrics, alerts, the status page, logs, the log's budget.

mod budget;
mod library;
mod logs;
mod margins;
mod page;
mod prometheus;
mod secrets;

use rowtide_kit::{Database, Proxy, Rowtide};

use crate::{rowtide, streaming};

/// With short intervals.
fn run(source: &str, sink: &str) -> Rowtide {
    rowtide()
        .args([
            "run",
            source,
            sink,
            "--name",
            &format!("p{:x}", fastrand::u64(..)),
        ])
        .set("table.poll.interval.ms", 50)
        .set("heartbeat.interval.ms", 200)
        .set("errors.retry.delay.max.ms", 200)
}

/// A table `t` of two rows, and a replica that can be cut off.
struct Replica {
    source: Database,
    target: Database,
    link: Proxy,
    run: Rowtide,
}

impl Replica {
    fn of(source: Database) -> Self {
        source.sql("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1), (2)");
        let target = Database::create();
        let (link, url) = target.proxy();
        Self {
            run: run(&source.url(), &url),
            source,
            target,
            link,
        }
    }

    fn ids(&self) -> Vec<String> {
        let ids = self
            .target
            .session()
            .client()
            .query("SELECT id::text FROM t ORDER BY 1", &[]);
        ids.unwrap_or_default()
            .iter()
            .map(|row| row.get(0))
            .collect()
    }
}
