//! The contract between the runtime and its connectors, with no servers.

mod sink;
mod source;
mod world;

use rowtide_model::{Error, ErrorKind};
use rowtide_runtime::{Metrics, Phase, Pipeline, Spec};

use crate::world::{Fault, Step, World, until};

const RUNNING_STEPS: [Step; 6] = [
    Step::Read,
    Step::Survey,
    Step::Encode,
    Step::Write,
    Step::BeforeCommit,
    Step::AfterCommit,
];

async fn reaches(pipeline: &Pipeline, phase: Phase) {
    until(phase.as_str(), || pipeline.status().phase == phase).await;
}

/// A pipeline that has delivered one document.
async fn running() -> (World, Pipeline) {
    let world = World::default();
    let pipeline = world.start();
    world.append([0]);
    world.drained().await;
    (world, pipeline)
}

fn outage() -> Fault {
    Fault::Fail(Error::transient("an outage"))
}

#[tokio::test]
async fn a_schemaless_record_passes_through_untouched() {
    let world = World::default();
    world.append([r#"{"b": 9007199254740993,  "a": 1.10}"#, "not even JSON"]);
    let once = Spec {
        once: true,
        ..world.spec("p")
    };
    let pipeline = Pipeline::start(once, &Metrics::default());
    pipeline.wait().await.unwrap();
    world.drained().await;
    let status = pipeline.status();
    assert_eq!((status.phase, status.changes), (Phase::Stopped, 2));
}

#[tokio::test]
async fn two_pipelines_in_one_process_share_nothing() {
    let worlds: [World; 2] = Default::default();
    let metrics: [Metrics; 2] = Default::default();
    let pipelines = [0, 1].map(|n| Pipeline::start(worlds[n].spec("same"), &metrics[n]));
    worlds[0].state().stalled = true;
    worlds[0].append(0..100_000);
    worlds[1].append(["a", "b"]);
    worlds[1].drained().await;

    worlds[0].plan(Step::Survey, Fault::Panic);
    pipelines[0].wait().await.unwrap_err();
    worlds[1].append(["c"]);
    worlds[1].drained().await;
    assert!(pipelines[1].status().is_healthy());
    assert!(!metrics[0].render().contains("rowtide_changes_total"));
    assert!(
        metrics[1]
            .render()
            .contains(r#"pipeline="same",table="documents"} 3"#)
    );
}

#[tokio::test]
async fn a_paused_pipeline_holds_nothing_open_and_resumes_where_it_was() {
    let (world, pipeline) = running().await;
    world.append(1..1000);
    pipeline.pause();
    reaches(&pipeline, Phase::Paused).await;
    // This test's own, and the specification's source and sink.
    until("all to be closed", || world.handles() == 3).await;
    let sent = world.state().sent;
    assert_eq!(world.state().delivered.len(), sent);
    assert!(pipeline.status().is_healthy());

    world.append(1000..2000);
    pipeline.resume();
    world.drained().await;
    assert_eq!(world.state().sent, 2000);
}

#[tokio::test]
async fn a_stop_is_final_and_the_next_pipeline_goes_on_from_it() {
    let (world, pipeline) = running().await;
    world.append(1..1000);
    pipeline.stop();
    pipeline.resume();
    pipeline.wait().await.unwrap();
    assert_eq!(pipeline.status().phase, Phase::Stopped);

    let next = world.start();
    world.drained().await;
    assert_eq!(world.state().sent, 1000);
    next.pause();
    reaches(&next, Phase::Paused).await;
    next.stop();
    next.wait().await.unwrap();
}

#[tokio::test]
async fn dropping_the_last_handle_stops_the_pipeline() {
    let (world, pipeline) = running().await;
    drop(pipeline);
    until("all to be closed", || world.handles() == 1).await;
}

#[tokio::test]
async fn rt10_a_stalled_sink_stops_the_source_after_a_few_megabytes() {
    const BOUND: usize = 6 << 20;
    for (size, count) in [(1, 50_000), (10_000, 2000), (5 << 20, 5)] {
        let (world, pipeline) = running().await;
        world.state().stalled = true;
        world.append(std::iter::repeat_n("x".repeat(size), count));
        // On one thread, a source that has more to send only lets us run while it must wait.
        let (mut sent, mut still) = (0, 0);
        until("the source to wait", || {
            let earlier = std::mem::replace(&mut sent, world.state().sent - 1);
            still = if sent > 0 && sent == earlier {
                still + 1
            } else {
                0
            };
            still == 20
        })
        .await;
        assert!(
            sent < count && sent * size <= BOUND + 2 * size,
            "{sent} of {size} bytes"
        );
        assert_eq!(world.state().acknowledged(), 1);
        assert!(!pipeline.status().lag.is_zero());
        world.state().stalled = false;
        world.drained().await;
    }
}

#[tokio::test]
async fn an_outage_is_retried_and_shown_after_a_good_start() {
    for step in RUNNING_STEPS {
        let (world, pipeline) = running().await;
        world.plan(step, outage());
        world.plan(Step::Open, outage());
        world.append(1..10);
        reaches(&pipeline, Phase::Retrying).await;
        let status = pipeline.status();
        assert!(!status.is_healthy() && status.error.unwrap().is_transient());
        until("the retries", || world.state().opened == 3).await;
        reaches(&pipeline, Phase::Streaming).await;
        world.drained().await;
        assert!(pipeline.status().is_healthy(), "{step:?}");
    }
}

#[tokio::test]
async fn an_outage_before_a_good_start_ends_the_pipeline() {
    let world = World::default();
    world.plan(Step::Open, outage());
    assert!(world.start().wait().await.unwrap_err().is_transient());
    assert_eq!(world.state().opened, 1);
}

#[tokio::test]
async fn other_errors_stop_with_their_remedy_and_lose_nothing() {
    for kind in [
        ErrorKind::BadRecord,
        ErrorKind::NeedsPerson,
        ErrorKind::Usage,
    ] {
        for step in RUNNING_STEPS {
            let (world, pipeline) = running().await;
            world.plan(step, Fault::Fail(Error::new(kind, "no").help("mend it")));
            world.append(1..10);
            let error = pipeline.wait().await.unwrap_err();
            // The source would set aside the record that it holds, which is not the writer's.
            let is_writers = matches!(step, Step::Write | Step::BeforeCommit | Step::AfterCommit);
            let kind = if is_writers && kind == ErrorKind::BadRecord {
                ErrorKind::NeedsPerson
            } else {
                kind
            };
            assert_eq!((error.kind(), error.remedy()), (kind, Some("mend it")));
            assert_eq!(
                (pipeline.status().phase, world.state().opened),
                (Phase::Failed, 1)
            );

            let _mended = world.start();
            world.drained().await;
        }
    }
}

#[tokio::test]
async fn rt11_a_task_that_panics_fails_the_pipeline_and_its_health() {
    for step in RUNNING_STEPS {
        let (world, pipeline) = running().await;
        world.plan(step, Fault::Panic);
        world.append(1..10);
        let error = pipeline.wait().await.unwrap_err();
        assert!(error.message().contains("bug"), "{step:?}: {error}");
        assert!(!pipeline.status().is_healthy());

        let _again = world.start();
        world.drained().await;
    }
}

#[tokio::test]
async fn rt11_a_guard_that_panics_fails_the_pipeline_and_its_health() {
    let (world, pipeline) = running().await;
    // While no attempt runs, the guard measures the log.
    pipeline.pause();
    reaches(&pipeline, Phase::Paused).await;
    world.plan(Step::Holds, Fault::Panic);
    let error = pipeline.wait().await.unwrap_err();
    assert!(error.message().contains("bug"), "{error}");
    assert!(!pipeline.status().is_healthy());
}

#[tokio::test]
async fn rt2_an_instance_that_loses_a_first_start_leaves_the_winner_its_position() {
    let world = World::default();
    world.state().slow_to_open = true;
    let loser = world.start();
    until("the first to begin", || world.state().opened == 1).await;
    let winner = world.start();
    world.append([1]);
    assert_eq!(loser.wait().await.unwrap_err().message(), "taken over");
    world.drained().await;

    winner.stop();
    winner.wait().await.unwrap();
    assert!(world.state().checkpoint.0.contains_key("pipeline"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rt1_the_acknowledged_position_never_passes_the_durable_one() {
    let mut random = fastrand::Rng::with_seed(11);
    let (world, mut pipeline) = running().await;
    for round in 0..200 {
        let step = random.choice(RUNNING_STEPS).unwrap();
        world.append((0..random.usize(..50)).map(|n| format!("{round}.{n}")));
        world.plan(step, Fault::Fail(Error::stop("a crash")));
        until("the fault to strike", || {
            world.append([round]);
            pipeline.status().phase == Phase::Failed
        })
        .await;
        pipeline = world.start();
        reaches(&pipeline, Phase::Streaming).await;
    }
    world.drained().await;
}
