//! The log's format and levels.

use rowtide_kit::{Api, Database};
use serde_json::Value;

use super::{Replica, streaming};

#[test]
fn as_json_every_line_is_an_object_and_the_level_changes_at_run_time() {
    let replica = Replica::of(Database::create());
    let run = replica.run.args(["--log-format", "json"]);
    let (probe, mut running) = streaming(&run);
    let api = Api::at(format!("http://{}", probe.address()));
    let put = |level: &str| {
        let reply = api
            .request("PUT", "/log-level")
            .body(level.to_owned())
            .send();
        reply.unwrap().status().as_u16()
    };
    assert!(!running.stderr().contains("DEBUG"));
    assert_eq!([put("loud"), put(""), put("debug")], [400, 400, 200]);
    replica.source.sql("ALTER TABLE t RENAME TO u");
    running.wait_for_log("DEBUG");
    assert_eq!(put("error"), 200);

    let log = running.terminate().stderr + &run.set("tabels", "t").finish().stderr;
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let lines: Vec<Value> = log.lines().map(parse).collect();
    let find = |text: &str| {
        let has_text = |line: &&Value| line["message"].as_str().unwrap().contains(text);
        lines.iter().find(has_text)
    };
    let pipeline = find("streaming").unwrap()["span"]["pipeline"].as_str();
    assert!(find(&format!("pipeline `{}` keeps", pipeline.unwrap())).is_some());
    assert!(find("stopped after").is_none());
    assert!(
        find("keeps its slot").is_some(),
        "that is said at any level"
    );
    assert_eq!(find("tabels").unwrap()["level"], "ERROR");
}
