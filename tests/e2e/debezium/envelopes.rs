//! Debezium's topics become tables with the source's values.

use rowtide_kit::Database;

use super::capture::{CAPTURE, TABLES, values};
use super::{apply, columns};

/// Compares every column of the source but those in `except`.
#[track_caller]
fn assert_equals_the_source(target: &Database, except: &[&str]) {
    let ours = values(target);
    let compared = (CAPTURE.values.iter()).filter(|(column, _)| !except.contains(&column.as_str()));
    let differences: String = compared
        .filter(|(column, theirs)| ours.get(*column) != Some(theirs))
        .map(|(column, theirs)| format!("{column}: {:?}, not {theirs:?}\n", ours.get(column)))
        .collect();
    assert!(differences.is_empty(), "{differences}");
    let tables =
        "SELECT count(*) FROM pg_stat_user_tables WHERE relid::regclass::text !~ 'rowtide'";
    assert_eq!(target.int(tables), 4);
}

#[test]
fn pg1_debeziums_json_becomes_tables() {
    let target = Database::create();
    apply(&CAPTURE.json, &target).succeed();
    assert_equals_the_source(&target, &[]);
    insta::assert_snapshot!(columns(&target, "kinds").join(", "), @"id bigint, flag boolean, small smallint, whole integer, single real, double double precision, price numeric(12,2), number numeric, word text, note text, mood text, code uuid, doc json, bytes bytea, day date, clock time without time zone, brief time without time zone, zoned time with time zone, wall timestamp without time zone, coarse timestamp without time zone, instant timestamp with time zone, span interval, bits bit(10), spot point, address text, page xml, numbers integer[], words text[], days date[], amounts numeric[], preset text");
}

#[test]
fn pg1_debeziums_avro_becomes_tables_of_the_types_that_it_names() {
    let target = Database::create();
    let registry = crate::avro::apicurio().url();
    (apply(&CAPTURE.avro, &target).set("schema.registry.url", registry)).succeed();
    // Apicurio's converter writes a column's default for NULL, and cannot be told not to.
    assert_equals_the_source(&target, &["kinds.preset"]);
    insta::assert_snapshot!(columns(&target, "kinds").join(", "), @"id bigint, flag boolean, small smallint, whole integer, single real, double double precision, price numeric(12,2), number numeric, word character varying(16), note text, mood text, code uuid, doc jsonb, bytes bytea, day date, clock time without time zone, brief time without time zone, zoned time with time zone, wall timestamp without time zone, coarse timestamp without time zone, instant timestamp with time zone, span interval, bits bit(10), spot point, address inet, page xml, numbers integer[], words text[], days date[], amounts numeric[], preset text");
}

#[test]
fn pg1_debeziums_schemaless_json_fills_existing_tables() {
    let target = Database::create();
    target.sql(TABLES);
    // Nothing tells what these numbers, objects and arrays stand for, so they arrive as they are.
    let opaque = "kinds.day kinds.clock kinds.brief kinds.wall kinds.coarse kinds.bits kinds.spot
                  kinds.numbers kinds.words kinds.days kinds.amounts pairs.day
                  large.words large.numbers large.longs large.codes large.blobs large.docs";
    let opaque = Vec::from_iter(opaque.split_whitespace());
    for (table, column) in opaque.iter().filter_map(|name| name.split_once('.')) {
        target.sql(&format!("ALTER TABLE {table} ALTER {column} TYPE text"));
    }
    apply(&CAPTURE.schemaless, &target).succeed();
    assert_equals_the_source(&target, &opaque);
}

#[test]
fn debeziums_schemaless_json_becomes_tables_of_plain_types() {
    let target = Database::create();
    apply(&CAPTURE.schemaless, &target).succeed();
    let ours = values(&target);
    for column in [
        "kinds.id",
        "kinds.number",
        "kinds.note",
        "large.body",
        "audit.log.size",
        "pairs.late",
    ] {
        assert_eq!(ours[column], CAPTURE.values[column], "{column}");
    }
    let lengths = "SELECT DISTINCT json_array_length(list)
                   FROM large, unnest(ARRAY[words, numbers, longs, codes, blobs, docs]) list";
    assert_eq!(target.column(lengths), ["1000"]);
}

/// A run knows nothing of the records before its first.
#[test]
fn kf7_a_run_may_begin_with_a_truncate_or_a_tombstone() {
    for prefix in [&CAPTURE.json, &CAPTURE.schemaless] {
        let target = Database::create();
        let run = apply(prefix, &target).set("topics.regex", format!(r"{prefix}\.public\.pairs"));
        // The topic has: r r c c, t c c c d, a tombstone, c d, a tombstone, c.
        for records in [4, 5, 3, 2] {
            run.set("max.records", records).succeed();
        }
        let scores = target.rows("SELECT score FROM pairs ORDER BY name");
        assert_eq!(scores.concat(), CAPTURE.values["pairs.score"]);
    }
}
