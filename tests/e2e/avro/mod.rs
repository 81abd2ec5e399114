//! Avro and its registries, from Postgres to what a consumer decodes.

mod confluent;
mod evolution;
mod registries;
mod values;

use std::sync::LazyLock;

use reqwest::Method;
use rowtide_kit::servers::Apicurio;
use rowtide_kit::{Broker, Database, Registry, Rowtide, Topic, http, wait_for};
use serde_json::{Value, json};

use crate::{BINARY, pipeline};

/// One Apicurio for all tests, at the level that other registries start with.
pub fn apicurio() -> &'static Apicurio {
    static SHARED: LazyLock<Apicurio> = LazyLock::new(|| {
        let apicurio = Apicurio::start().unwrap();
        let level = json!({"compatibility": "BACKWARD"});
        let (status, _) = call(Method::PUT, &format!("{}/config", apicurio.url()), &level);
        assert_eq!(status, 200);
        // Its first registration is slow, and holds a lock that others time out on.
        let first = format!("{}/subjects/first/versions", apicurio.url());
        assert_eq!(
            call(Method::POST, &first, &json!({"schema": r#""int""#})).0,
            200
        );
        apicurio
    });
    &SHARED
}

/// The status and body of a registry's reply.
fn call(method: Method, url: &str, body: &Value) -> (u16, Value) {
    // Apicurio's database in memory fails some of the requests that come at once.
    let reply = wait_for("the registry to answer", || {
        let mut request = http().request(method.clone(), url);
        if !body.is_null() {
            request = request.json(body);
        }
        let reply = request.send().unwrap();
        (!reply.status().is_server_error()).then_some(reply)
    });
    (reply.status().as_u16(), reply.json().unwrap_or_default())
}

/// The registry that a test's pipeline uses.
#[derive(Clone, Copy)]
enum Through {
    Builtin,
    Apicurio,
}

impl Through {
    fn url(self) -> String {
        match self {
            Self::Builtin => Registry::shared(BINARY).url().to_owned(),
            Self::Apicurio => apicurio().url(),
        }
    }

    fn pipeline(self, verb: &str, db: &Database) -> Rowtide {
        match self {
            Self::Builtin => pipeline(verb, db),
            Self::Apicurio => pipeline(verb, db).set("schema.registry.url", self.url()),
        }
    }

    fn topic(self, db: &Database, table: &str) -> Topic {
        let topic = Broker::shared().topic(&db.topic(table));
        topic.registry(&self.url())
    }

    fn get(self, path: &str) -> (u16, Value) {
        call(Method::GET, &format!("{}/{path}", self.url()), &Value::Null)
    }

    fn versions(self, subject: &str) -> usize {
        let (_, versions) = self.get(&format!("subjects/{subject}/versions"));
        versions.as_array().unwrap().len()
    }
}

/// The field `name` of the row in an envelope's schema.
fn column<'a>(envelope: &'a Value, name: &str) -> &'a Value {
    let fields = envelope["fields"][0]["type"][1]["fields"].as_array();
    let field = fields.unwrap().iter().find(|field| field["name"] == name);
    field.unwrap_or_else(|| panic!("no field {name} in {envelope}"))
}
