//! The REST API of a Kafka Connect worker, ours or the real one.

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use rowtide_servers::ConnectWorker;
use serde_json::{Value, json};

use crate::{http, wait_for};

#[derive(Clone)]
pub struct Api {
    url: String,
}

#[derive(Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    /// Null if there is none, and a string if it is not JSON.
    pub body: Value,
}

impl Reply {
    /// The body of a reply that must have `status`.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// The message of a refusal that must have `status`.
    #[track_caller]
    pub fn refusal(self, status: u16) -> String {
        let body = self.expect(status);
        assert_eq!(body["error_code"], status);
        body["message"]
            .as_str()
            .expect("the refusal has no message")
            .to_owned()
    }
}

impl Api {
    pub fn at(url: impl Into<String>) -> Self {
        Self { url: url.into() }
    }

    /// Waits until the real worker answers.
    pub fn of(worker: &mut ConnectWorker) -> Self {
        let api = Self::at(worker.url());
        wait_for("Connect to answer", || {
            let condition = worker.condition().expect("cannot read Connect's log");
            assert!(condition.starts_with("Connect is running"), "{condition}");
            let reply = api.request("GET", "/health").send().ok();
            reply.filter(|reply| reply.status().is_success())
        });
        api
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// For a request with headers or a body of its own. [`Api::send`] sends it.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let method = Method::from_bytes(method.as_bytes()).expect("not a method");
        http().request(method, format!("{}{path}", self.url))
    }

    #[track_caller]
    pub fn send(request: RequestBuilder) -> Reply {
        let reply = request.send().expect("the worker does not answer");
        let status = reply.status().as_u16();
        let body = match reply.text().expect("the reply is cut short") {
            text if text.is_empty() => Value::Null,
            text => serde_json::from_str(&text).unwrap_or(Value::String(text)),
        };
        Reply { status, body }
    }

    /// A null `body` stands for none.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        let request = self.request(method, path);
        Self::send(if body.is_null() {
            request
        } else {
            request.json(body)
        })
    }

    /// The body, which must come with 200.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null).expect(200)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, &body)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.call("PUT", path, &body)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: Value) -> Reply {
        self.call("PATCH", path, &body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, &Value::Null)
    }

    #[track_caller]
    pub fn create(&self, name: &str, config: Value) -> Reply {
        self.post("/connectors", json!({"name": name, "config": config}))
    }

    /// Has the connector `pause`, `resume` or `stop`.
    #[track_caller]
    pub fn tell(&self, name: &str, verb: &str) {
        let status = if verb == "stop" { 204 } else { 202 };
        self.put(&format!("/connectors/{name}/{verb}"), Value::Null)
            .expect(status);
    }

    /// Waits until the connector's task has failed, and returns why.
    #[track_caller]
    pub fn failure(&self, name: &str) -> String {
        wait_for("the task to fail", || {
            let task = &self.get(&format!("/connectors/{name}/status"))["tasks"][0];
            let trace = task["trace"].as_str().filter(|_| task["state"] == "FAILED");
            trace.map(str::to_owned)
        })
    }
}
