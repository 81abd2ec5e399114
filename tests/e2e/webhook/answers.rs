//! What each answer leads to.

use std::time::Duration;

use rowtide_kit::{Answer, Probe, Proxy, Receiver};
use serde_json::json;

use super::{followed, numbers, transcript, values};

/// Gives these answers, and then 204.
fn script<const N: usize>(receiver: &Receiver, answers: [Answer; N]) {
    let mut answers = answers.into_iter();
    receiver.answer(move |_| answers.next().unwrap_or(Answer::status(204)));
}

fn refuse_three(receiver: &Receiver, status: u16) {
    receiver.answer(move |request| match values(request).contains(&json!(3)) {
        true => Answer::status(status),
        false => Answer::status(204),
    });
}

#[test]
fn rt9_a_timeout_429_and_5xx_are_retried_in_order_under_one_id() {
    let receiver = Receiver::start();
    let answers = [0, 429, 200, 500, 503, 202, 408].map(|status| match status {
        0 => Answer::never(),
        status => Answer::status(status),
    });
    script(&receiver, answers);
    let (_file, run) = numbers(3, &receiver.url());
    run.set("http.request.timeout.ms", 4000).once().succeed();
    let requests = receiver.requests();
    let expected = "1:0 1:429 1:200 2:500 2:503 2:202 3:408 3:204";
    assert_eq!(transcript(&requests), expected);
    for pair in requests.windows(2) {
        let same_id = pair[0].header("webhook-id") == pair[1].header("webhook-id");
        assert_eq!(same_id, pair[0].body == pair[1].body);
    }
}

#[test]
fn rt9_a_redirect_or_a_4xx_stops_and_loses_nothing() {
    let receiver = Receiver::start();
    let (_file, run) = numbers(1, &receiver.url());
    for (status, remedy) in [
        (302, "redirects are not followed"),
        (307, "add --name numbers_"),
        (304, "304 Not Modified"),
        (400, "http.skipped.events=evt_"),
        (401, "`http.signing.secrets`"),
        (404, "takes POST requests"),
        (413, "http.skipped.statuses=413"),
    ] {
        script(&receiver, [Answer::status(status).header("location", "/b")]);
        run.once().finish().expect_code(1).expect_log(remedy);
        assert_eq!(transcript(&receiver.take_requests()), format!("1:{status}"));
    }
    run.once().succeed();
    run.once().succeed();
    assert_eq!(transcript(&receiver.requests()), "1:204");
}

#[test]
fn retry_after_is_heeded_as_seconds_and_as_a_date() {
    let receiver = Receiver::start();
    let dated = Answer::status(503)
        .header("date", "Sun, 06 Nov 1994 08:49:37 GMT")
        .header("retry-after", "Sun, 06 Nov 1994 08:49:38 GMT");
    script(
        &receiver,
        [Answer::status(429).header("retry-after", "1"), dated],
    );
    let (_file, run) = numbers(1, &receiver.url());
    run.once().succeed().expect_log("429 Too Many Requests");
    let requests = receiver.requests();
    assert_eq!(transcript(&requests), "1:429 1:503 1:204");
    for pair in requests.windows(2) {
        assert!(pair[1].arrived - pair[0].arrived >= Duration::from_secs(1));
        assert_ne!(
            pair[0].header("webhook-timestamp"),
            pair[1].header("webhook-timestamp")
        );
    }
}

#[test]
fn retry_after_holds_back_the_other_keys_too() {
    let receiver = Receiver::start();
    let (db, run) = followed("CREATE TABLE t (id int PRIMARY KEY)", &receiver);
    db.sql("INSERT INTO t SELECT generate_series(1, 200)");
    let mut count = 0;
    receiver.answer(move |_| {
        count += 1;
        match count {
            20 => Answer::status(429).header("retry-after", "3600"),
            _ => Answer::status(204).after(Duration::from_millis(50)),
        }
    });
    let probe = Probe::default();
    let mut running = probe.spawn(&run.set("table.poll.interval.ms", 500));
    probe.wait_until(&mut running, "the trouble to show", || {
        probe.health().1.to_string().contains("429 Too Many")
    });
    probe.wait_until(&mut running, "some lag", || {
        let refused = receiver.requests().into_iter().find(|it| it.status == 429);
        refused.unwrap().arrived.elapsed() > Duration::from_secs(1)
    });
    // The seven other lines may each have been about to send.
    assert!(receiver.count() < 20 + 16, "{}", receiver.count());
}

#[test]
fn a_receiver_that_is_down_is_waited_for() {
    let receiver = Receiver::start();
    let link = Proxy::to(receiver.port());
    link.refuse();
    let (_file, run) = numbers(2, &format!("http://127.0.0.1:{}", link.port()));
    let mut running = run.once().spawn();
    running.wait_for_log("cannot reach the webhook at http://127.0.0.1:");
    link.resume();
    running.wait().expect_code(0);
    assert_eq!(transcript(&receiver.requests()), "1:204 2:204");
}

#[test]
fn a_refused_event_is_found_in_its_batch_and_can_be_passed_over() {
    let receiver = Receiver::start();
    refuse_three(&receiver, 400);
    let (_file, run) = numbers(4, &receiver.url());
    let run = run.set("http.batch.max.events", 10).once();
    let stopped = run.finish().expect_code(1);
    let requests = receiver.take_requests();
    assert_eq!(transcript(&requests), "1,2,3,4:400 1,2:204 3,4:400 3:400");
    let id = &requests[3].events()[0].0;
    stopped.expect_log(&format!("--set http.skipped.events={id}"));

    let passing = run.set("http.skipped.events", id).succeed();
    passing.expect_log(&format!("passing over event {id}"));
    run.succeed();
    assert_eq!(transcript(&receiver.requests()), "1,2,4:204");
}

#[test]
fn a_status_can_be_passed_over_and_takes_no_neighbour_along() {
    for status in [422, 500] {
        let receiver = Receiver::start();
        refuse_three(&receiver, status);
        let (_file, run) = numbers(6, &receiver.url());
        let run = run.set("http.batch.max.events", 10).once();
        let exit = run.set("http.skipped.statuses", status).succeed();
        assert_eq!(exit.stderr.matches("passing over event evt_").count(), 1);
        assert_eq!(receiver.events(), [1, 2, 4, 5, 6]);
    }
}

#[test]
fn batches_keep_to_their_limits_and_shrink_when_they_are_too_large() {
    let receiver = Receiver::start();
    receiver.answer(|request| Answer::status(if request.body.len() > 2000 { 413 } else { 200 }));
    let (_file, run) = numbers(300, &receiver.url());
    let run = run.set("http.batch.max.events", 100);
    run.set("http.batch.max.bytes", 5000).once().succeed();
    assert_eq!(receiver.events(), Vec::from_iter(1..=300));
    let requests = receiver.requests();
    assert!(requests.iter().all(|request| request.body.len() <= 5000));
    assert_eq!(requests.iter().filter(|it| it.status == 413).count(), 2);
}
