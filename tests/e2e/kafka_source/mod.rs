//! Kafka as a source.

mod bad_records;
mod feed;
mod formats;
mod offsets;
mod selection;
mod tables;
mod truncates;

use rowtide_kit::{Broker, Database, Exit, Rowtide, Running};
use serde_json::Value;

pub use self::feed::{Feed, group_offsets};
use crate::rowtide;

/// `rowtide VERB SOURCE`, from the shared broker.
fn from_kafka(verb: &str) -> Rowtide {
    let command = rowtide().args([verb, &Broker::shared().url()]);
    command.set("table.poll.interval.ms", 200)
}

/// Prints the topic, as a try-out.
fn print(feed: &Feed) -> Rowtide {
    from_kafka("run").set("topics", &feed.name)
}

/// Prints the topic, as a pipeline of the same name that resumes.
fn follow(feed: &Feed) -> Rowtide {
    print(feed).args(["--name", &feed.name])
}

/// Writes the topic to the table `t` of `db`.
fn load(feed: &Feed, db: &Database) -> Rowtide {
    print(feed).arg(db.url()).set("destination", "t")
}

/// The printed numbers, sorted: partitions have no order among them.
fn numbers(exit: &Exit) -> Vec<i64> {
    sorted(&exit.json_lines())
}

fn sorted(lines: &[Value]) -> Vec<i64> {
    let mut numbers: Vec<_> = lines.iter().map(|line| line.as_i64().unwrap()).collect();
    numbers.sort();
    numbers
}

#[track_caller]
fn await_numbers(running: &mut Running, wanted: &[i64]) {
    running.wait_until("the records", |it| it.json_lines().len() >= wanted.len());
    assert_eq!(sorted(&running.json_lines()), wanted);
}
