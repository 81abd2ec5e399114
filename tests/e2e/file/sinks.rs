//! What lines become in each sink, and what the commands say.

use rowtide_kit::{Broker, Registry, SqliteFile, unique_name};
use serde_json::{Value, json};

use super::Lines;
use crate::{BINARY, rowtide};

#[test]
fn lines_are_printed_as_strings_and_json_lines_as_they_are() {
    let line = r#"{"n":12345678901234567890.10,"b":[1, 2]}"#;
    let file = Lines::create("x.jsonl", format!("{line}\n"));
    let print = file.command("run").once();
    assert_eq!(print.succeed().json_lines(), [line]);
    let printed = print.set("format", "json").succeed().stdout;
    assert_eq!(printed, format!("{line}\n"));
}

#[test]
fn json_lines_become_rows_however_the_file_was_saved() {
    let clean = "{\"id\":1,\"name\":\"Zoë\"}\n{\"id\":2,\"tags\":[\"a\"]}\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n").trim_end());
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [clean.into(), windows.into_bytes(), utf16] {
        let (file, db) = (Lines::create("people.jsonl", content), SqliteFile::create());
        let run = file.command("run").arg(db.url()).set("format", "json");
        run.once().succeed();
        run.once().succeed();
        assert_eq!(
            db.json("SELECT * FROM people"),
            [
                json!({"id": 1, "name": "Zoë", "tags": null}),
                json!({"id": 2, "name": null, "tags": r#"["a"]"#}),
            ]
        );
    }
}

#[test]
fn many_new_fields_in_a_row_are_no_outage() {
    let lines = String::from_iter((0..30).map(|n| format!("{{\"f{n}\":1}}\n")));
    let (file, db) = (Lines::create("x.jsonl", lines), SqliteFile::create());
    let run = file.command("run").arg(db.url()).set("format", "json");
    assert!(!run.once().succeed().stderr.contains("trying again"));
    assert_eq!(db.json("SELECT f29 FROM x").len(), 30);
}

#[test]
fn a_key_makes_later_lines_replace_earlier_ones_and_a_bad_line_can_be_corrected() {
    let good = "{\"id\":1,\"n\":1}\n{\"id\":1,\"n\":2}\n";
    let file = Lines::create("x.jsonl", format!("{good}{{\"id\":hunter2}}\n"));
    let db = SqliteFile::create();
    let run = file.command("run").arg(db.url()).set("format", "json");
    let run = run.set("pk.fields", "id").set("destination", "counts");
    let failed = run.once().finish().expect_code(1).expect_log("line 3 of ");
    assert!(!failed.stderr.contains("hunter2"));
    assert_eq!(db.json("SELECT * FROM counts"), [json!({"id": 1, "n": 2})]);

    std::fs::write(file.path(), format!("{good}{{\"id\":2}}\n")).unwrap();
    run.once().succeed();
    assert_eq!(db.json("SELECT * FROM counts").len(), 2);
}

#[test]
fn lines_reach_kafka_in_order_as_avro_strings_or_as_json() {
    let lines = Vec::from_iter((0..3000).map(|n| json!({ "n": n })));
    let text = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    let strings = Vec::from_iter(text.lines().map(Value::from));
    for (format, expected) in [("avro", strings), ("json", lines)] {
        let (broker, name) = (Broker::shared(), unique_name());
        let file = Lines::create(&format!("{name}.2026.log"), &text);
        broker.create_topic(&name, 3, &[]);
        let run = file.command("run").arg(broker.url()).set("format", format);
        run.once().succeed();
        let mut topic = broker.topic(&name).registry(Registry::shared(BINARY).url());
        assert!(topic.events().iter().map(|it| &it.value).eq(&expected));
    }
}

#[test]
fn a_dropped_pipeline_reads_its_file_again() {
    let (file, db) = (Lines::create("app.log", "a\n"), SqliteFile::create());
    let command = |verb| file.command(verb).arg(db.url());
    command("check").succeed();
    command("run").once().succeed();
    assert!(command("status").succeed().stdout.ends_with(": started\n"));
    let as_json = command("run").once().set("format", "json").finish();
    as_json.expect_code(1).expect_log("format: was unset");
    command("drop").succeed();
    let again = command("run").once().set("existing.rows", "merge");
    again.succeed();
    assert_eq!(db.column("SELECT value FROM app"), ["a", "a"]);
}

#[test]
fn mistakes_are_named() {
    let file = Lines::create("app.log", "a\n");
    let folder = format!("file:{}", file.folder.path().display());
    for (args, code, text) in [
        (&["run", "file:"][..], 2, "names no file"),
        (&["run", &(file.url() + "s")], 1, "there is no file"),
        (&["run", &folder], 1, "it is a folder"),
        (&["run", &file.url(), "--tables", "a"], 1, "chooses nothing"),
        (
            &["run", &file.url(), "--set", "format=csv"],
            2,
            "unless it is `json`",
        ),
    ] {
        let exit = rowtide().args(args).once().finish();
        exit.expect_code(code).expect_log(text);
    }
}
