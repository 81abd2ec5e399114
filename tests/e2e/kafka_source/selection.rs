//! Which topics and partitions are read.

use rowtide_kit::{Broker, unique_name};

use super::{Feed, await_numbers, follow, from_kafka, numbers, print};

#[test]
fn kf6_reads_added_partitions_from_their_start() {
    let feed = Feed::new(1);
    feed.count(0, 0..1);
    let mut running = follow(&feed).spawn();
    await_numbers(&mut running, &[0]);
    Broker::shared().add_partitions(&feed.name, 3);
    Feed::open(&feed.name, &[]).count(2, 1..3);
    await_numbers(&mut running, &[0, 1, 2]);
    running.terminate();
}

#[test]
fn patterns_pick_up_new_topics_and_outlast_deleted_ones() {
    let prefix = unique_name();
    let feed = |rest: &str| Feed::named(&format!("{prefix}{rest}"), 1, &[]);
    let mut running = from_kafka("run")
        .set("topics", format!("{prefix}.in.*"))
        .set("topics.regex", format!(r"{prefix}\.\d+"))
        .set("start.at", "latest")
        .spawn();
    running.wait_for_log("matches no topic yet");
    feed(".12x").count(0, 100..101);
    let first = feed(".in.a");
    first.count(0, 0..2);
    await_numbers(&mut running, &[0, 1]);
    Broker::shared().delete_topic(&first.name);
    feed(".12").count(0, 2..3);
    await_numbers(&mut running, &[0, 1, 2]);
    running.terminate();
}

#[test]
fn a_topic_that_is_left_out_for_a_while_keeps_its_offsets() {
    let (first, second) = (Feed::new(12), Feed::new(1));
    let run = from_kafka("run").args(["--name", &first.name]).once();
    let read = |topics: &str| numbers(&run.set("topics", topics).succeed());
    first.count(11, 0..2);
    second.count(0, 10..12);
    assert_eq!(read(&first.name), [0, 1]);
    first.count(11, 2..3);
    assert_eq!(read(&second.name), [10, 11]);
    assert_eq!(read(&format!("{},{}", first.name, second.name)), [2]);
}

#[test]
fn check_names_what_would_read_nothing() {
    let (check, name) = (from_kafka("check"), unique_name());
    let says = |command: rowtide_kit::Rowtide, code, text: &str| {
        let exit = command.finish().expect_code(code);
        assert!((exit.stdout + &exit.stderr).contains(text), "{text}");
    };
    says(check.clone(), 1, "no topics are named");
    says(check.set("topics", &name), 1, "there is no topic");
    let pattern = check.set("topics", format!("{name}*"));
    says(pattern.clone(), 0, "matches no topic yet");
    says(
        pattern.args(["--tables", "a"]),
        1,
        "--tables chooses nothing",
    );
    says(
        pattern.set("consumer.enable.auto.commit", true),
        2,
        "only once the sink has",
    );
    assert!(Broker::shared().topics(&name).is_empty());
}

#[test]
fn refuses_to_read_its_own_output() {
    let feed = Feed::new(1);
    feed.count(0, 0..1);
    let copy = print(&feed)
        .arg(Broker::shared().url())
        .set("format", "json");
    let copy = copy.args(["--name", &feed.name]).once();
    copy.finish().expect_code(2).expect_log("its own output");
    assert_eq!(Broker::shared().topic(&feed.name).events().len(), 1);
}
