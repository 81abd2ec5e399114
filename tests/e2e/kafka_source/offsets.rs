//! Where reading begins, goes on and ends.

use rdkafka::producer::Producer;
use rowtide_kit::servers::{Folder, Kafka};
use rowtide_kit::{Broker, PATIENCE, Probe, Signal, unique_name, wait_until};

use super::{Feed, await_numbers, follow, group_offsets, numbers, print, rowtide};

#[test]
fn kf3_a_new_pipeline_reads_from_the_earliest_record_and_then_resumes() {
    let feed = Feed::new(3);
    feed.count(0, 0..5);
    feed.count(2, 5..7);
    feed.expire(0, 3);
    let run = follow(&feed).once();
    let first = run.succeed();
    assert_eq!(numbers(&first), [3, 4, 5, 6]);
    assert!(!first.stderr.contains("slot"));
    assert_eq!(run.succeed().stdout, "");
    feed.count(1, 7..9);
    assert_eq!(numbers(&run.succeed()), [7, 8]);
}

#[test]
fn kf3_stops_where_unread_records_were_removed_until_the_gap_is_accepted() {
    let feed = Feed::new(2);
    let run = follow(&feed).once();
    feed.count(1, 0..2);
    run.succeed();
    feed.count(1, 2..6);
    feed.expire(1, 4);
    let place = format!("topic {}, partition 1 no longer has offset 2", feed.name);
    for _ in 0..2 {
        assert_eq!(run.finish().expect_code(1).expect_log(&place).stdout, "");
    }
    assert_eq!(numbers(&run.arg("--recopy").succeed()), [4, 5]);
}

#[test]
fn kf3_stops_at_a_recreated_topic_even_if_it_has_our_offset() {
    let feed = Feed::new(1);
    feed.count(0, 0..2);
    let run = follow(&feed);
    let mut running = run.spawn();
    await_numbers(&mut running, &[0, 1]);
    Broker::shared().delete_topic(&feed.name);
    let feed = Feed::named(&feed.name, 1, &[]);
    running.wait().expect_code(1).expect_log("made anew");

    feed.count(0, 10..14);
    let refused = run.once().finish().expect_code(1);
    assert_eq!(refused.expect_log("deleted and made anew").stdout, "");
    let accepted = run.once().arg("--recopy").succeed();
    assert_eq!(numbers(&accepted), [10, 11, 12, 13]);
}

#[test]
fn kf8_reads_only_committed_records_and_ends_behind_an_aborted_tail() {
    let feed = Feed::new(2);
    let writer = feed.transaction();
    for (first, commit) in [(0, true), (10, false), (20, true), (30, false)] {
        writer.count(0, first..first + 2);
        writer.count(1, first + 2..first + 3);
        match commit {
            true => writer.producer.commit_transaction(PATIENCE).unwrap(),
            false => writer.producer.abort_transaction(PATIENCE).unwrap(),
        }
        writer.producer.begin_transaction().unwrap();
    }
    let exit = follow(&feed).once().succeed();
    assert_eq!(numbers(&exit), [0, 1, 2, 20, 21, 22]);
    let group = format!("rowtide.{}", feed.name);
    assert_eq!(group_offsets(&group, &feed.name), [Some(12), Some(8)]);
}

#[test]
fn kf8_once_waits_for_records_behind_an_open_transaction() {
    let feed = Feed::new(1);
    feed.count(0, 0..1);
    let writer = feed.transaction();
    writer.count(0, 1..2);
    feed.count(0, 2..3);
    let mut running = print(&feed).once().spawn();
    await_numbers(&mut running, &[0]);
    writer.producer.abort_transaction(PATIENCE).unwrap();
    assert_eq!(numbers(&running.wait().expect_code(0)), [0, 2]);
}

#[test]
fn kf8_the_gaps_that_compaction_leaves_are_no_error() {
    let configs = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let feed = Feed::named(&unique_name(), 1, &configs);
    let put = |key: &str, number: i64| {
        // The broker starts a new segment, and so lets go of the last, by the records' times.
        let (text, time) = (number.to_string(), 1_700_000_000_000 + number * 1000);
        let record = feed.record(0).key(key.as_bytes()).timestamp(time);
        feed.queue(record.payload(text.as_bytes()));
        feed.flush();
    };
    let run = follow(&feed).once();
    put("1", 0);
    assert_eq!(numbers(&run.succeed()), [0]);
    for (key, number) in [("2", 1), ("3", 2), ("3", 3), ("2", 4), ("4", 5)] {
        put(key, number);
    }
    wait_until("the broker to compact", || {
        Broker::shared().topic(&feed.name).events().len() == 4
    });
    assert_eq!(numbers(&run.succeed()), [3, 4, 5]);
}

#[test]
fn begins_at_an_offset_or_a_time() {
    let feed = Feed::named(&unique_name(), 2, &[("retention.ms", "-1")]);
    for number in 0..6_i64 {
        // 2020-01-01T00:00:00Z, and then one a second.
        let record = feed
            .record(number as i32 % 2)
            .timestamp(1_577_836_800_000 + number * 1000);
        feed.queue(record.payload(number.to_string().as_bytes()));
    }
    feed.flush();
    let from = |start| print(&feed).set("start.at", start).once().finish();
    for (start, wanted) in [
        ("2", &[4, 5][..]),
        ("1:2", &[0, 2, 4, 5]),
        ("2020-01-01T01:00:03+01:00", &[3, 4, 5]),
        ("2020-01-01T00:00:04.5Z", &[5]),
    ] {
        assert_eq!(numbers(&from(start).expect_code(0)), wanted, "{start}");
    }
    from("4").expect_code(2).expect_log("goes from 0 to 3");
    from("2:0").expect_code(2).expect_log("which no topic has");
}

#[test]
fn latest_is_fixed_at_the_first_start_and_does_not_hold_for_later_partitions() {
    let feed = Feed::new(1);
    feed.count(0, 0..3);
    let run = follow(&feed).set("start.at", "latest");
    let probe = Probe::default();
    let mut running = probe.spawn(&run);
    probe.wait_for_phase(&mut running, "streaming");
    assert_eq!(running.kill().stdout, "");
    Broker::shared().add_partitions(&feed.name, 2);
    feed.count(0, 3..4);
    Feed::open(&feed.name, &[]).count(1, 4..5);
    assert_eq!(numbers(&run.once().succeed()), [3, 4]);
}

#[test]
fn a_try_out_goes_on_where_it_was_after_the_broker_was_down() {
    let mut kafka = Kafka::options().without_optimiser().start().unwrap();
    let broker = Broker::at(&kafka.url());
    broker.create_topic("t", 2, &[]);
    broker.produce("t", None, Some(b"0"));
    let run = rowtide().args(["run", &broker.url()]).set("topics", "t");
    let probe = Probe::default();
    let mut running = probe.spawn(&run.set("start.at", "latest"));
    probe.wait_for_phase(&mut running, "streaming");
    broker.produce("t", None, Some(b"1"));
    probe.wait_until(&mut running, "a commit", || probe.changes() == 1);

    kafka.stop().unwrap();
    probe.wait_for_phase(&mut running, "retrying");
    running.signal(Signal::SIGSTOP);
    kafka.start().unwrap();
    broker.produce("t", None, Some(b"2"));
    running.signal(Signal::SIGCONT);
    await_numbers(&mut running, &[1, 2]);
    running.terminate();
}

#[test]
fn max_records_ends_a_run_and_the_next_goes_on() {
    let feed = Feed::new(1);
    feed.count(0, 0..3000);
    let run = follow(&feed);
    for (most, wanted) in [(1500, 0..1500), (1, 1500..1501), (1499, 1501..3000)] {
        let exit = run.set("max.records", most).succeed();
        assert_eq!(numbers(&exit), Vec::from_iter(wanted));
    }
    assert_eq!(
        numbers(&print(&feed).set("max.records", 2).succeed()),
        [0, 1]
    );
}

#[test]
fn group_offsets_show_progress_and_drop_removes_only_our_own_group() {
    let feed = Feed::new(2);
    let (own, given) = (format!("rowtide.{}", feed.name), unique_name());
    let state = Folder::new("state").unwrap();
    let state = ["--state", state.path().to_str().unwrap()];
    let running = follow(&feed).args(state).spawn();
    feed.count(1, 0..4);
    wait_until("the group's offsets", || {
        group_offsets(&own, &feed.name) == [Some(0), Some(4)]
    });
    running.terminate();

    print(&feed).set("group.id", &given).once().succeed();
    assert_eq!(group_offsets(&given, &feed.name), [None, None], "a try-out");
    follow(&feed)
        .args(state)
        .set("group.id", &given)
        .once()
        .succeed();

    let command = |verb: &str| {
        let command = rowtide().args([verb, &Broker::shared().url(), "--name", &feed.name]);
        command.args(state).set("group.id", &given).succeed().stdout
    };
    assert_eq!(command("status"), format!("{}: started\n", feed.name));
    let removed = format!("removed consumer group {own}\nremoved the stored position\n");
    assert_eq!(command("drop"), removed);
    assert_eq!(command("status"), format!("{}: not started\n", feed.name));
    assert_eq!(group_offsets(&own, &feed.name), [None, None]);
    assert_eq!(group_offsets(&given, &feed.name), [Some(0), Some(4)]);
}
