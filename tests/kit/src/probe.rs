//! Watches a running pipeline through `/metrics` and `/health`.

use rowtide_servers::free_port;
use serde_json::Value;

use crate::{Rowtide, Running, http};

/// A listening address, for one run at a time.
pub struct Probe {
    address: String,
}

impl Default for Probe {
    fn default() -> Self {
        Self {
            address: format!("127.0.0.1:{}", free_port()),
        }
    }
}

impl Probe {
    /// Starts `run` with `--listen`, so it stays up if its pipeline fails.
    pub fn spawn(&self, run: &Rowtide) -> Running {
        run.args(["--listen", &self.address]).spawn()
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The status and body of `/health`; 0 and null while nothing listens.
    pub fn health(&self) -> (u16, Value) {
        self.get("health").map_or((0, Value::Null), |(code, body)| {
            (code, serde_json::from_str(&body).expect("not JSON"))
        })
    }

    /// The first pipeline's phase; empty while there is none.
    pub fn phase(&self) -> String {
        let (_, health) = self.health();
        let phase = health["pipelines"][0]["phase"].as_str();
        phase.unwrap_or_default().to_owned()
    }

    /// The sum of the samples of `rowtide_<name>` whose labels contain `label`.
    pub fn metric(&self, name: &str, label: &str) -> f64 {
        self.sum(name, &[label])
    }

    fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, page) = self.get("metrics").unwrap_or_default();
        let start = format!("rowtide_{name}{{");
        let samples = page
            .lines()
            .filter(|line| line.starts_with(&start) && labels.iter().any(|it| line.contains(it)));
        samples
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// The copied rows that this run has made durable.
    pub fn copied(&self) -> usize {
        self.metric("changes_total", r#"op="r""#) as usize
    }

    /// The inserts, updates and deletes that this run has made durable.
    pub fn changes(&self) -> usize {
        self.sum("changes_total", &[r#"op="c""#, r#"op="u""#, r#"op="d""#]) as usize
    }

    /// Waits for `condition`, and fails at once if the pipeline does.
    #[track_caller]
    pub fn wait_until(&self, running: &mut Running, what: &str, mut holds: impl FnMut() -> bool) {
        running.wait_until(what, |_| {
            assert_ne!(self.phase(), "failed", "while the test waited for {what}");
            holds()
        });
    }

    #[track_caller]
    pub fn wait_for_phase(&self, running: &mut Running, phase: &str) {
        self.wait_until(running, phase, || self.phase() == phase);
    }

    /// `None` while nothing listens.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let url = format!("http://{}/{path}", self.address);
        let reply = http().get(url).send().ok()?;
        Some((reply.status().as_u16(), reply.text().ok()?))
    }
}
