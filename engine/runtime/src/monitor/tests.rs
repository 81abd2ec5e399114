use std::sync::Arc;

use super::*;

fn monitor(metrics: &Metrics, budget: Option<u64>) -> Arc<Monitor> {
    metrics.monitor("p", Outline::default(), budget)
}

fn table(name: &str) -> TableName {
    TableName {
        db: "db".into(),
        schema: None,
        table: name.into(),
    }
}

fn is_healthy_a_while_later(monitor: &Monitor) -> bool {
    lock(&monitor.state).last_progress -= STUCK_AFTER + Duration::from_secs(1);
    let healthy = monitor.status().is_healthy();
    monitor.committed(Duration::ZERO);
    healthy
}

#[test]
fn rt11_a_start_stream_or_copy_that_makes_no_progress_is_unhealthy_and_an_idle_one_is_not() {
    let monitor = monitor(&Metrics::default(), None);
    assert!(!is_healthy_a_while_later(&monitor));
    monitor.enter(Phase::Streaming);
    assert!(is_healthy_a_while_later(&monitor));
    monitor.lag_began(now_ms());
    assert!(!is_healthy_a_while_later(&monitor));
    monitor.lag_ended();
    monitor.rewind();
    assert!(!is_healthy_a_while_later(&monitor));

    let layout = Layout {
        parts: 2,
        estimated_rows: 0,
        detail: serde_json::Value::Null,
    };
    monitor.enter(Phase::Copying);
    monitor.copy_began(&table("t"), &layout, 0);
    assert!(monitor.status().is_healthy());
    assert!(!is_healthy_a_while_later(&monitor));
    monitor.enter(Phase::Paused);
    assert!(is_healthy_a_while_later(&monitor));
}

#[test]
fn lag_grows_through_an_outage_that_began_while_idle_and_takes_the_room_away() {
    let (monitor, hour) = (
        monitor(&Metrics::default(), None),
        Duration::from_secs(3600),
    );
    monitor.enter(Phase::Streaming);
    monitor.measured(Margins {
        retention: Some(hour),
        ..Margins::default()
    });
    let status = monitor.status();
    assert_eq!((status.lag, status.room), (Duration::ZERO, Some(hour)));

    monitor.fail(Phase::Retrying, &Error::transient("down"));
    let earlier = Instant::now() - STUCK_AFTER;
    lock(&monitor.state).idle_since.replace(earlier).unwrap();
    monitor.fail(Phase::Retrying, &Error::transient("still down"));
    let status = monitor.status();
    assert!(status.lag >= STUCK_AFTER && status.room == Some(hour - status.lag));
    monitor.enter(Phase::Streaming);
    assert_eq!(monitor.status().lag, Duration::ZERO);
}

#[test]
fn the_room_is_the_lesser_of_the_servers_and_the_budgets() {
    for (budget, server, room) in [
        (None, None, None),
        (Some(100), None, Some(70)),
        (Some(100), Some(50), Some(50)),
        (Some(20), Some(50), Some(0)),
    ] {
        let monitor = monitor(&Metrics::default(), budget);
        monitor.measured(Margins {
            held_bytes: Some(30),
            room_bytes: server,
            ..Margins::default()
        });
        assert_eq!(monitor.status().margins.room_bytes, room);
    }
}

#[test]
fn ten_thousand_tables_make_a_bounded_number_of_series_and_all_are_counted() {
    let metrics = Metrics::default();
    let monitor = monitor(&metrics, None);
    (0..10_000).for_each(|number| monitor.superseded(&table(&format!("t{number}"))));
    let text = metrics.render();
    let series = text
        .lines()
        .filter(|it| it.starts_with("rowtide_superseded"));
    let counts = series.map(|it| it.rsplit(' ').next().unwrap().parse::<u32>().unwrap());
    let counts = Vec::from_iter(counts);
    assert_eq!((counts.len(), counts.iter().sum()), (1001, 10_000));
}

#[test]
fn a_pipeline_that_is_gone_or_replaced_leaves_no_series() {
    let metrics = Metrics::default();
    let (earlier, later) = (monitor(&metrics, None), monitor(&metrics, None));
    earlier.fail(Phase::Retrying, &Error::transient("down"));
    let text = metrics.render();
    assert!(text.contains("rowtide_retries_total{pipeline=\"p\"} 0\n"));
    assert_eq!(text.matches("\nrowtide_retries_total").count(), 1);
    drop((earlier, later));
    assert!(!metrics.render().contains("pipeline="));
}
