//! Shows how a pipeline is getting on: in a few lines that are redrawn, or in the log.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use rowtide_runtime::{CopyStatus, Phase, Pipeline, Status};
use rowtide_verify::Reading;

use crate::console::SCREEN;

/// How often to log, and over how long a rate is averaged.
const PERIOD: Duration = Duration::from_secs(10);
const REDRAW: Duration = Duration::from_millis(250);
const SHOWN_TABLES: usize = 8;
const BAR_WIDTH: usize = 12;

#[derive(Clone, Copy)]
pub enum Progress {
    Drawn,
    Logged,
}

impl Progress {
    /// Events that are printed, also through a pipe to `jq`, would run into redrawn lines.
    pub fn choose(prints_events: bool) -> Self {
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let to_file = stdout
            .and_then(|it| it.metadata())
            .is_ok_and(|it| it.is_file());
        match SCREEN.is_hidden() || crate::log::is_json() || (prints_events && !to_file) {
            true => Self::Logged,
            false => Self::Drawn,
        }
    }

    /// Dropping the future clears its lines.
    pub async fn show(self, pipeline: &Pipeline) -> Infallible {
        let (mut meter, mut lines) = (Meter::default(), Lines::default());
        meter.read(&pipeline.status());
        loop {
            tokio::time::sleep(self.pause()).await;
            let status = pipeline.status();
            let rates = meter.read(&status);
            match self {
                Self::Drawn => lines.draw(describe(&status, rates)),
                Self::Logged if rates.rows + rates.changes > 0.0 => {
                    tracing::info!("{}", summary(&status, rates));
                }
                Self::Logged => {}
            }
        }
    }

    /// Dropping the future clears its line.
    pub async fn show_comparison(self, progress: &rowtide_verify::Progress) -> Infallible {
        let mut lines = Lines::default();
        loop {
            tokio::time::sleep(self.pause()).await;
            let Reading {
                step,
                parts,
                parts_done,
                rows,
            } = progress.read();
            let text = match (100 * parts_done).checked_div(parts) {
                Some(share) => format!("{step}: {share}%, {} rows read", HumanCount(rows)),
                None => step.to_owned(),
            };
            match self {
                Self::Drawn => lines.draw(vec![text]),
                Self::Logged => tracing::info!("{text}"),
            }
        }
    }

    fn pause(self) -> Duration {
        match self {
            Self::Drawn => REDRAW,
            Self::Logged => PERIOD,
        }
    }
}

/// For each second.
#[derive(Clone, Copy)]
struct Rates {
    rows: f64,
    changes: f64,
}

/// Counts of rows and changes, the oldest from about one period ago.
#[derive(Default)]
struct Meter(VecDeque<(Instant, u64, u64)>);

impl Meter {
    fn read(&mut self, status: &Status) -> Rates {
        self.0
            .push_back((Instant::now(), status.copied_rows, status.changes));
        while self.0.get(1).is_some_and(|(at, ..)| at.elapsed() >= PERIOD) {
            self.0.pop_front();
        }
        let (since, rows, changes) = self.0[0];
        let rate = |count: u64| count as f64 / since.elapsed().max(REDRAW).as_secs_f64();
        Rates {
            rows: rate(status.copied_rows - rows),
            changes: rate(status.changes - changes),
        }
    }
}

#[derive(Default)]
struct Lines(Vec<ProgressBar>);

impl Lines {
    fn draw(&mut self, texts: Vec<String>) {
        self.keep(texts.len());
        while self.0.len() < texts.len() {
            let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
            let line = ProgressBar::no_length().with_style(style);
            self.0.push(match self.0.last() {
                Some(last) => SCREEN.insert_after(last, line),
                None => SCREEN.add(line),
            });
        }
        for (line, text) in self.0.iter().zip(texts) {
            line.set_message(text);
        }
    }

    fn keep(&mut self, count: usize) {
        for line in self.0.drain(count.min(self.0.len())..) {
            line.finish_and_clear();
            SCREEN.remove(&line);
        }
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        self.keep(0);
    }
}

fn share(copy: &CopyStatus) -> f64 {
    copy.parts_done as f64 / copy.parts.max(1) as f64
}

fn unfinished(status: &Status) -> impl Iterator<Item = &CopyStatus> {
    status
        .copies
        .iter()
        .filter(|copy| copy.parts_done < copy.parts)
}

fn rows_left(copy: &CopyStatus) -> f64 {
    copy.estimated_rows as f64 * (1.0 - share(copy))
}

/// Empty while there is no rate or estimate to go by.
fn time_left(rows: f64, rates: Rates) -> String {
    match Duration::try_from_secs_f64((rows / rates.rows).ceil()) {
        Ok(left) if !left.is_zero() => format!(", {:#} left", HumanDuration(left)),
        _ => String::new(),
    }
}

fn summary(status: &Status, rates: Rates) -> String {
    let name = &status.name;
    match status.phase {
        Phase::Copying => format!(
            "{name}: copying, {} rows at {}/s, {} to go{}",
            HumanCount(status.copied_rows),
            HumanCount(rates.rows as u64),
            counted(unfinished(status).count(), "table"),
            time_left(unfinished(status).map(rows_left).sum(), rates),
        ),
        Phase::Streaming => format!(
            "{name}: streaming, {} at {}/s, lag {:.1}s{}",
            counted(status.changes as usize, "change"),
            HumanCount(rates.changes.round() as u64),
            status.lag.as_secs_f64(),
            match status.margins.held_bytes.unwrap_or(0) {
                0 => String::new(),
                held => format!(", {} of log held", HumanBytes(held)),
            },
        ),
        phase => format!("{name}: {}", phase.as_str()),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(count as u64))
}

/// The summary, and the first few tables. Each table waits for those before it.
fn describe(status: &Status, rates: Rates) -> Vec<String> {
    let mut ahead = 0.0;
    let tables = unfinished(status).take(SHOWN_TABLES).map(|copy| {
        ahead += rows_left(copy);
        format!(
            "  {:<28} [{:<BAR_WIDTH$}] {:>3.0}% {} rows{}",
            copy.table.to_string().replace(char::is_control, "?"),
            "=".repeat((share(copy) * BAR_WIDTH as f64) as usize),
            (share(copy) * 100.0).floor(),
            HumanCount(copy.rows),
            time_left(ahead, rates),
        )
    });
    std::iter::once(summary(status, rates))
        .chain(tables)
        .collect()
}

#[cfg(test)]
mod tests {
    use rowtide_model::TableName;

    use super::*;

    #[test]
    fn a_thousand_tables_take_a_few_lines() {
        let copy = |number| CopyStatus {
            table: TableName {
                db: "shop".into(),
                schema: None,
                table: format!("t{number}").into(),
            },
            rows: 1000,
            estimated_rows: 4000,
            parts_done: 1,
            parts: 4,
        };
        let status = Status {
            name: "shop".to_owned(),
            phase: Phase::Copying,
            copied_rows: 1_000_000,
            copies: (0..1000).map(copy).collect(),
            ..Status::default()
        };
        let rates = |rows| Rates { rows, changes: 0.0 };
        let lines = describe(&status, rates(1000.0));
        assert_eq!(lines.len(), 1 + SHOWN_TABLES);
        assert_eq!(
            lines[0],
            "shop: copying, 1,000,000 rows at 1,000/s, 1,000 tables to go, 50m left"
        );
        assert!(lines[2].ends_with("[===         ]  25% 1,000 rows, 6s left"));
        assert!(describe(&status, rates(0.0))[0].ends_with("to go"));
    }
}
