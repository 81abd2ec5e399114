//! What the search and MongoDB sinks share, against both.

mod polls;
mod tables;
mod topics;

use rowtide_kit::bson::{Bson, doc};
use rowtide_kit::{MongoDatabase, Rowtide, SearchIndices};
use serde_json::Value;

use crate::in_order;

pub enum Documents {
    Mongodb(MongoDatabase),
    Search(SearchIndices),
}

impl Documents {
    pub fn all() -> [Self; 2] {
        [
            Self::Mongodb(MongoDatabase::create()),
            Self::Search(SearchIndices::create()),
        ]
    }

    pub fn attach(&self, command: &Rowtide) -> Rowtide {
        self.attach_as(command, "[table]")
    }

    pub fn attach_as(&self, command: &Rowtide, table: &str) -> Rowtide {
        match self {
            Self::Mongodb(db) => command.arg(db.url()).set("destination", table),
            Self::Search(indices) => command
                .arg(indices.url())
                .set("destination", indices.index(table)),
        }
    }

    /// Its documents without their ids, in a fixed order.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        in_order(match self {
            Self::Search(indices) => indices.rows(table),
            Self::Mongodb(db) => {
                Vec::from_iter(db.documents(table).into_iter().map(|mut document| {
                    document.remove("_id");
                    Bson::from(document).into_relaxed_extjson()
                }))
            }
        })
    }

    /// As a user's mistake would.
    pub fn remove(&self, table: &str) {
        match self {
            Self::Mongodb(db) => drop(db.run(doc! {"drop": table})),
            Self::Search(indices) => {
                let all = indices.get(&format!("@{table}"));
                for name in all.as_object().unwrap().keys() {
                    indices.call("DELETE", name, Value::Null);
                }
            }
        }
    }

    #[track_caller]
    pub fn assert_holds(&self, table: &str, rows: Vec<Value>) {
        let kind = if let Self::Search(_) = self {
            "search"
        } else {
            "MongoDB"
        };
        let [found, wanted] = [self.rows(table), in_order(rows)].map(Value::from);
        assert!(
            found == wanted,
            "{table} in {kind} has {found:.2000}\nand not {wanted:.2000}"
        );
    }
}
