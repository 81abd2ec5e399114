//! The files under `docker/`, with a real Prometheus.

use std::fs;
use std::process::Stdio;

use regex::Regex;
use rowtide_kit::servers::command::{checkout, output};
use rowtide_kit::servers::{Prometheus, tool};
use rowtide_kit::{Api, Database, Files, MysqlDatabase, Probe, wait_until};
use serde_json::Value;

use super::{Replica, streaming};

fn read(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap()
}

fn check(name: &str, folder: &str, arguments: &str) -> String {
    let mut program = tool(name).unwrap();
    program.current_dir(checkout().join(folder));
    output(program.args(arguments.split(' '))).unwrap()
}

#[test]
fn the_rules_pass_their_unit_tests_and_each_has_its_row_in_the_docs() {
    check(
        "promtool",
        "docker/prometheus",
        "check config prometheus.yml",
    );
    check(
        "promtool",
        "docker/prometheus",
        "test rules alerts-test.yml",
    );
    let (rules, docs) = (
        read("docker/prometheus/alerts.yml"),
        read("docs/operations.md"),
    );
    let alerts = rules
        .lines()
        .filter_map(|line| line.split_once("- alert: "));
    let alerts = Vec::from_iter(alerts.map(|(_, name)| name));
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(docs.contains(&format!("| `{alert}` |")), "{alert}");
    }
}

#[test]
fn the_compose_file_is_valid_and_keeps_every_port_on_loopback() {
    let config = check("docker-compose", "docker", "config --format json");
    let config: Value = serde_json::from_str(&config).unwrap();
    let services = config["services"].as_object().unwrap();
    assert_eq!(services.len(), 8);
    for (name, service) in services {
        let list = |key: &str| service[key].as_array().cloned().unwrap_or_default();
        let hosts = Vec::from_iter(list("ports").iter().map(|it| it["host_ip"].clone()));
        assert_eq!(hosts, ["127.0.0.1"], "{name}");
        for mount in list("volumes") {
            assert!(
                fs::exists(mount["source"].as_str().unwrap()).unwrap(),
                "{mount}"
            );
        }
    }
}

/// Ours, with minutes as seconds.
fn watch(probes: &[&Probe]) -> Prometheus {
    let targets = Vec::from_iter(probes.iter().map(|it| it.address())).join("\", \"");
    let config = read("docker/prometheus/prometheus.yml").replace("15s", "250ms");
    let rules = read("docker/prometheus/alerts.yml").replace("> 60", "> 1");
    let rules = Regex::new(r"(\d)m\b").unwrap().replace_all(&rules, "${1}s");
    Prometheus::start(&config.replace("rowtide:8081", &targets), &rules).unwrap()
}

fn query(prometheus: &Prometheus, expression: &str) -> Vec<Value> {
    let mut url = reqwest::Url::parse("http://unused/").unwrap();
    url.query_pairs_mut().append_pair("query", expression);
    let reply = Api::at(prometheus.url()).get(&format!("/api/v1/query?{}", url.query().unwrap()));
    reply["data"]["result"].as_array().unwrap().clone()
}

#[test]
fn prometheus_answers_every_query_of_the_dashboard_and_fires_when_the_sink_stops() {
    let replica = Replica::of(Database::create());
    let (probe, mut running) = streaming(&replica.run);
    // Only a source that discards its log by age has all of the gauges that Postgres lacks.
    let (mysql, files) = (
        MysqlDatabase::source(rowtide_kit::servers::Flavor::Mysql9),
        Files::create(),
    );
    mysql.sql("CREATE TABLE t (id int PRIMARY KEY)");
    let (other, _running) = streaming(&super::run(&mysql.url(), &files.url("out.jsonl")));
    let prometheus = watch(&[&probe, &other]);

    let dashboard: Value = serde_json::from_str(&read("docker/grafana/rowtide.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap())
    {
        let expression = target["expr"].as_str().unwrap().replace("$pipeline", ".+");
        let expression = expression.replace("$__rate_interval", "1m");
        wait_until(&expression, || !query(&prometheus, &expression).is_empty());
    }

    fs::write(files.path("metrics"), probe.get("metrics").unwrap().1).unwrap();
    let mut lint = tool("promtool").unwrap();
    lint.stdin(Stdio::from(fs::File::open(files.path("metrics")).unwrap()));
    output(lint.args(["check", "metrics"])).unwrap();

    let lagging = format!(
        r#"ALERTS{{alertname="RowtideLagging", alertstate="firing", instance="{}"}}"#,
        probe.address()
    );
    let fires = || !query(&prometheus, &lagging).is_empty();
    probe.wait_until(&mut running, "quiet", || !fires());
    replica.link.refuse();
    probe.wait_until(&mut running, "the alert", fires);
    replica.link.resume();
    probe.wait_until(&mut running, "its end", || !fires());
}
