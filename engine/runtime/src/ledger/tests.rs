use rowtide_model::source::Absent;

use super::charter::PIPELINE;
use super::*;

fn name(table: &str) -> TableName {
    TableName {
        db: "db".into(),
        schema: None,
        table: table.into(),
    }
}

fn window(ledger: &Ledger, table: &str) -> Option<(u64, u64)> {
    ledger
        .windows(|_| Absent::Never)
        .get(&name(table))
        .map(|window| (window.after.log, window.through.log))
}

/// What a restart would find.
fn reload(ledger: &mut Ledger, stored: &mut Checkpoint) -> Ledger {
    stored.apply(ledger.take_changes());
    Ledger::load(stored).unwrap()
}

#[test]
fn a_recopied_table_streams_to_its_snapshot_waits_and_catches_up() {
    let (mut ledger, mut stored) = (Ledger::default(), Checkpoint::default());
    ledger.start_at(Position::at(10));
    ledger.add(name("other"));
    let copied = ledger.add(name("copied"));
    ledger.order_copy(copied, CopyOrder::default());

    ledger.hold(&[copied]);
    ledger.advance(Position::at(30));
    assert_eq!(
        (window(&ledger, "copied"), window(&ledger, "other")),
        (None, Some((30, u64::MAX)))
    );

    ledger.hold_at(Position::at(20));
    assert_eq!(window(&ledger, "copied"), Some((10, 20)));
    ledger.advance(Position::at(50));
    assert_eq!((window(&ledger, "copied"), ledger.floor().log), (None, 20));
    assert_eq!(
        window(&reload(&mut ledger, &mut stored), "copied"),
        Some((20, u64::MAX))
    );

    ledger.release();
    ledger.advance(Position::at(40));
    assert_eq!(
        (window(&ledger, "copied"), window(&ledger, "other")),
        (Some((40, u64::MAX)), Some((50, u64::MAX)))
    );
    ledger.advance(Position::at(60));
    assert_eq!((ledger.floor().log, ledger.stream.cohorts.len()), (60, 0));
}

#[test]
fn a_fresh_table_skips_what_its_copy_covers() {
    let mut ledger = Ledger::default();
    ledger.start_at(Position::at(10));
    let id = ledger.add(name("new"));
    ledger.order_copy(
        id,
        CopyOrder {
            fresh: true,
            ..CopyOrder::default()
        },
    );
    ledger.hold(&[id]);
    ledger.hold_at(Position::at(20));
    assert_eq!(window(&ledger, "new"), None);

    ledger.reach_hold();
    ledger.end_copy(id);
    ledger.release();
    ledger.advance(Position::at(15));
    assert_eq!(
        (window(&ledger, "new"), ledger.floor().log),
        (Some((20, u64::MAX)), 15)
    );
}

#[test]
fn a_table_never_rejoins_a_cohort_that_dissolved() {
    let mut ledger = Ledger::default();
    let (first, second) = (ledger.add(name("first")), ledger.add(name("second")));
    ledger.hold(&[first]);
    ledger.release();
    ledger.advance(Position::at(5));
    ledger.hold(&[second]);
    assert_eq!(
        (window(&ledger, "first"), window(&ledger, "second")),
        (Some((5, u64::MAX)), None)
    );
}

#[test]
fn rt6_refuses_a_newer_format_and_a_missing_position() {
    let mut stored = Checkpoint::default();
    stored.0.insert(
        PIPELINE.into(),
        serde_json::json!({"format": rowtide_model::FORMAT + 1}),
    );
    assert_eq!(
        Charter::load(&stored).unwrap_err().remedy(),
        Some("upgrade Rowtide")
    );

    let mut ledger = Ledger::default();
    ledger.add(name("t"));
    stored.apply(ledger.take_changes());
    stored.0.remove(STREAM);
    assert!(
        Ledger::load(&stored)
            .unwrap_err()
            .message()
            .contains("damaged")
    );
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Charter>("1/postgres-checkpoint", "/pipeline");
    assert_opens::<Stream>("1/postgres-checkpoint", "/stream");
    assert_opens::<TableEntry>("1/postgres-checkpoint", "/table.1");
    assert_opens::<PartSet>("1/postgres-checkpoint", "/copied.1.0");
    assert_opens::<Stream>("1/rare-entries", "/stream");
    assert_opens::<Vec<TableEntry>>("1/rare-entries", "/table.N");
}
