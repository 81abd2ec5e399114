//! OpenSearch as the sink, beside the most that it takes: ready-made bulk bodies on two connections,
//! into the same mapping, with refresh off. Both contenders end with a refresh.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rowtide_kit::servers::Opensearch;
use rowtide_kit::{Database, Rowtide, SearchIndices};
use serde_json::{Value, json};

use crate::bench::{self, Bench, settle};
use crate::host::catch_up;
use crate::report::{Goal, MEMORY, Pair, Report, count};
use crate::usage::{self, Usage};

/// The last one changes the table.
pub const NAMES: [&str; 3] = ["search-copy", "search-stalled", "search-stream"];

const CONNECTIONS: usize = 2;
const DOCUMENTS_PER_BODY: usize = 5000;

/// Each id, and the document that Rowtide writes.
const DOCUMENTS: &str = r#"
    SELECT id, to_jsonb(orders) || jsonb_build_object(
        'total', total::text,
        'updated_at', replace(to_char(updated_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', ''))
    FROM orders ORDER BY id"#;

fn properties() -> Value {
    let lenient = |kind| json!({"type": kind, "ignore_malformed": true});
    let keyword = json!({"type": "keyword", "ignore_above": 1024});
    let text = json!({"type": "text", "fields": {"keyword": keyword}});
    json!({
        "id": lenient("long"), "customer_id": lenient("long"), "reference": keyword, "status": text,
        "total": lenient("double"), "paid": {"type": "boolean"}, "note": text,
        "attributes": {"type": "flat_object"}, "ship_by": lenient("date"), "updated_at": lenient("date"),
    })
}

struct Site {
    rows: u64,
    binary: Option<PathBuf>,
    with_peer: bool,
    orders: Database,
    server: Opensearch,
}

pub fn measure(
    rows: u64,
    binary: Option<PathBuf>,
    with_peer: bool,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let rows = rows / 4;
    eprintln!(
        "Starting Postgres and OpenSearch, and loading {} rows",
        count(rows)
    );
    let postgres = Bench::postgres_options().start()?;
    let site = Site {
        rows,
        binary,
        with_peer,
        orders: bench::orders(&postgres, rows),
        server: Opensearch::options().start()?,
    };
    site.warm_up()?;
    let title = format!("PostgreSQL 18 into OpenSearch {}", site.server.version());
    let mut report = Report::new(title, "Ready-made bulk bodies");
    let scenarios = NAMES.into_iter().zip([copy, stalled, stream]);
    let outcome = (scenarios.filter(|(name, _)| wanted(name)))
        .try_for_each(|(_, scenario)| scenario(&site, &mut report));
    print!("{report}");
    outcome
}

fn copy(site: &Site, report: &mut Report) -> Result<()> {
    let ours = |_| {
        let indices = site.indices();
        let cost = site.fill(&indices, "copy")?;
        let mapped = indices.describe("orders")["mappings"]["properties"].take();
        ensure!(
            mapped == properties(),
            "the peer has another mapping than {mapped}"
        );
        Ok(cost)
    };
    let theirs = || {
        let indices = site.indices();
        let cost = site.send(&indices, site.bodies())?;
        site.check(&indices)
            .context("the peer's output is wrong")
            .map(|()| cost)
    };
    let cost = Pair {
        rowtide: site.binary.as_ref().map(ours).transpose()?,
        peer: site.with_peer.then(theirs).transpose()?,
    };
    report.costs(("Copy", site.rows), "OpenSearch", cost, Goal::Times(0.9));
    Ok(())
}

/// The sink takes nothing from early in a copy until the pipeline has filled all its queues.
fn stalled(site: &Site, report: &mut Report) -> Result<()> {
    let indices = site.indices();
    let (proxy, url) = indices.proxy();
    let Some(rowtide) = site.rowtide(&indices, &url, "stalled") else {
        return Ok(());
    };
    let mut running = rowtide.once().spawn();
    running.wait_until("the first document", |_| {
        indices.try_call("GET", "@orders/_doc/1", &Value::Null).0 == 200
    });
    proxy.stall();
    std::thread::sleep(Duration::from_secs(5));
    let peak = Pair {
        rowtide: Some(usage::peak_mb(running.id())?),
        peer: None,
    };
    proxy.resume();
    running.wait().expect_code(0);
    site.check(&indices)?;
    report.compare("Peak memory with a stalled sink", "MB", peak, MEMORY);
    Ok(())
}

fn stream(site: &Site, report: &mut Report) -> Result<()> {
    if site.binary.is_none() {
        return Ok(());
    }
    let (indices, transactions) = (site.indices(), site.rows / 2000);
    site.fill(&indices, "stream")?;
    (site.orders).sql(&format!("CALL churn_orders({transactions})"));
    settle(&site.orders);
    let cost = Pair {
        rowtide: Some(site.fill(&indices, "stream")?),
        peer: None,
    };
    report.costs(
        ("Stream", transactions * 1000),
        "OpenSearch",
        cost,
        Goal::High,
    );
    Ok(())
}

impl Site {
    fn indices(&self) -> SearchIndices {
        SearchIndices::create_at(&self.server.url())
    }

    fn rowtide(&self, indices: &SearchIndices, url: &str, name: &str) -> Option<Rowtide> {
        let rowtide = Rowtide::new(self.binary.as_ref()?).quiet();
        let rowtide = rowtide.args(["run", &self.orders.url(), url, "--name", name]);
        Some(rowtide.set("destination", indices.destination()))
    }

    /// Until Java has compiled the server's paths for both contenders, a document costs it twice as much.
    fn warm_up(&self) -> Result<()> {
        self.send(&self.indices(), self.bodies())?;
        let indices = self.indices();
        if let Some(rowtide) = self.rowtide(&indices, &indices.url(), "warming") {
            catch_up(&rowtide)?;
        }
        Ok(())
    }

    /// Runs Rowtide, and checks what it wrote. Also gives the CPU that the server has spent.
    fn fill(&self, indices: &SearchIndices, name: &str) -> Result<(Usage, Duration)> {
        let rowtide = self.rowtide(indices, &indices.url(), name);
        let earlier = usage::cpu(self.server.id())?;
        let own = catch_up(&rowtide.context("no binary")?)?;
        let cost = (own, usage::cpu(self.server.id())? - earlier);
        self.check(indices)
            .context("Rowtide's output is wrong")
            .map(|()| cost)
    }

    fn documents(&self) -> Vec<[String; 2]> {
        let rows = self.orders.rows(DOCUMENTS).into_iter();
        rows.map(|mut row| [0, 1].map(|place| row[place].take().unwrap_or_default()))
            .collect()
    }

    fn bodies(&self) -> Vec<String> {
        let lines = |[id, document]: &[String; 2]| {
            let compact: Value = serde_json::from_str(document).expect("Postgres writes JSON");
            format!("{{\"index\":{{\"_id\":\"{id}\"}}}}\n{compact}\n")
        };
        let documents = self.documents();
        (documents
            .chunks(DOCUMENTS_PER_BODY)
            .map(|some| some.iter().map(lines).collect()))
        .collect()
    }

    /// The sender's own CPU and memory are not measured.
    fn send(&self, indices: &SearchIndices, bodies: Vec<String>) -> Result<(Usage, Duration)> {
        let definition = json!({"settings": {"refresh_interval": "-1"}, "mappings": {"properties": properties()}});
        indices.call("PUT", "@orders", definition);
        let bodies = Mutex::new(bodies.into_iter());
        let next = || bodies.lock().expect("a sender has failed").next();
        let (started, earlier) = (Instant::now(), usage::cpu(self.server.id())?);
        std::thread::scope(|scope| {
            for _ in 0..CONNECTIONS {
                scope.spawn(|| {
                    std::iter::from_fn(next).for_each(|body| indices.bulk("orders", body))
                });
            }
        });
        indices.call("POST", "@orders/_refresh", Value::Null);
        let own = Usage {
            elapsed: started.elapsed(),
            cpu: Duration::ZERO,
            peak_mb: 0.0,
        };
        Ok((own, usage::cpu(self.server.id())? - earlier))
    }

    fn check(&self, indices: &SearchIndices) -> Result<()> {
        let mut wanted: HashMap<_, _> = self.documents().into_iter().map(Into::into).collect();
        let mut wrong = None;
        indices.scan("orders", |id, found| {
            let row: Option<String> = wanted.remove(id);
            if row
                .as_ref()
                .and_then(|row| serde_json::from_str::<Value>(row).ok())
                .as_ref()
                != Some(found)
            {
                wrong.get_or_insert(format!("found {found}, wanted {row:?}"));
            }
        });
        ensure!(wrong.is_none(), "{}", wrong.unwrap_or_default());
        ensure!(wanted.is_empty(), "{} documents are missing", wanted.len());
        Ok(())
    }
}
