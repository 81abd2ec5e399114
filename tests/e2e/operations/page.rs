//! The status page, in a real browser. Its screenshots are left in `target/tmp`.

use std::path::Path;
use std::time::Duration;

use rowtide_kit::{Browser, Database, Files, Probe, Running, Signal, Worker};
use serde_json::json;

use super::run;
use crate::rowtide;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn the_page_follows_a_pipeline_as_text_by_keyboard_and_in_both_schemes() {
    let (source, target) = (Database::create(), Database::create());
    source.sql(&format!(
        r#"CREATE TABLE "{MARKUP}" (id int PRIMARY KEY, note text DEFAULT repeat('x', 150));
           INSERT INTO "{MARKUP}" SELECT generate_series(1, 20000)"#
    ));
    let (link, url) = source.proxy();
    let run = run(&url, &target.url())
        .set("snapshot.part.bytes", 8192)
        .set("snapshot.max.threads", 1)
        .set("transforms", "hide")
        .set("transforms.hide.type", "MaskField")
        .set("transforms.hide.fields", "note");
    let (browser, probe) = (Browser::start(), Probe::default());
    let mut running = probe.spawn(&run);
    probe.wait_for_phase(&mut running, "copying");
    link.delay(Duration::from_millis(50));
    browser.open(&format!("http://{}/ui/", probe.address()));
    browser.wait_for_text(&format!("public.{MARKUP}"));
    let share = || {
        browser
            .evaluate("document.querySelector('progress').value")
            .as_f64()
    };
    let earlier = share();
    probe.wait_until(&mut running, "the bar to move", || share() > earlier);
    link.delay(Duration::ZERO);
    browser.wait_for_text("20,000");
    let text = browser.text();
    let place = |word: &str| {
        text.find(word)
            .unwrap_or_else(|| panic!("no {word} in {text}"))
    };
    assert!(place(source.name()) < place("MaskField") && place("MaskField") < place(target.name()));
    assert!(!text.contains(source.password()));

    probe.wait_for_phase(&mut running, "streaming");
    target.sql(&format!(
        r#"ALTER TABLE "{MARKUP}" ADD CONSTRAINT "<b>no</b>" CHECK (id > 0)"#
    ));
    source.sql(&format!(r#"INSERT INTO "{MARKUP}" VALUES (-1)"#));
    for text in ["1 of 1 in trouble", "failed", "<b>no</b>", "Remedy:"] {
        browser.wait_for_text(text);
    }
    assert_eq!(browser.evaluate("document.images.length"), 0);
    let line = browser.evaluate("document.querySelector('.rate .line').getBBox().height");
    assert!(line.as_f64() > Some(10.0), "the chart is flat: {line}");

    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        browser.screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{scheme}.png")));
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_eq!(backgrounds, ["rgb(244, 246, 248)", "rgb(15, 20, 24)"]);

    browser.press([Browser::TAB].into_iter().chain("fail".chars()));
    browser.press([Browser::TAB, Browser::ENTER]);
    assert!(browser.text().contains("failed") && !browser.text().contains("Remedy:"));
    let hosts =
        "[...new Set(performance.getEntriesByType('resource').map(it => new URL(it.name).host))]";
    assert_eq!(browser.evaluate(hosts), json!([probe.address()]));
    assert_eq!(browser.complaints(), json!([]));
    running.stop(Signal::SIGTERM);
    browser.wait_for_text("No answer");
    assert_eq!(
        browser.evaluate("document.activeElement.tagName"),
        "SUMMARY"
    );

    // A worker refuses web pages, but not its own.
    let files = Files::create();
    std::fs::write(files.path("in"), "a\n").unwrap();
    let connector = format!(
        "name=lines\nconnector.class=FileStreamSource\nfile={}\ntopic={}",
        files.path("in").display(),
        source.name()
    );
    let worker = Worker::with_files(&rowtide(), "", &[("lines.properties", &connector)]);
    browser.open(&format!("{}/ui", worker.api.url()));
    browser.wait_for_text("1 of 1 healthy");
    assert_eq!(worker.api.get("/health/pipelines")["healthy"], true);

    let guarded = run_guarded(&files);
    browser.open(&format!("http://ann:pw@{}/ui", guarded.0.address()));
    browser.wait_for_text("out.jsonl");
}

fn run_guarded(files: &Files) -> (Probe, Running) {
    let (probe, run) = (
        Probe::default(),
        run(&files.url("in"), &files.url("out.jsonl")),
    );
    let mut running = probe.spawn(&run.env("ROWTIDE_LISTEN_AUTH", "ann:pw"));
    running.wait_for_log("streaming");
    (probe, running)
}

#[test]
fn without_the_login_a_probe_gets_the_verdict_and_nothing_else() {
    let files = Files::create();
    std::fs::write(files.path("in"), "a\n").unwrap();
    let (probe, _running) = run_guarded(&files);
    assert_eq!(probe.health(), (200, json!({"healthy": true})));
    for path in ["metrics", "ui", "ui/pipelines", "log-level"] {
        assert_eq!(probe.get(path).unwrap().0, 401, "{path}");
    }
}
