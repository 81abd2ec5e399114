use std::collections::BTreeMap;
use std::sync::Mutex;

use rowtide_kit::conformance::{Row, Source, Table, Write};
use rowtide_kit::{Broker, Rowtide, unique_name};
use serde_json::{Value, json};

use crate::kafka_source::Feed;

const PARTITIONS: i64 = 3;

/// A table's rows, by `id`.
type Stamps = BTreeMap<i64, i64>;

/// Topics of change events in JSON, and the tables that they add up to.
pub struct Topics {
    database: String,
    tables: Mutex<BTreeMap<Table, (Feed, Stamps)>>,
}

impl Source for Topics {
    const KEYLESS: bool = false;
    const DELETES: bool = true;
    const EVERY_CHANGE: bool = true;
    const COPIES: bool = false;

    fn create() -> Self {
        Self {
            database: unique_name(),
            tables: Mutex::default(),
        }
    }

    fn database(&self) -> String {
        self.database.clone()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        let command = command.arg(Broker::shared().url());
        command.set("topics", format!("{}.*", self.database))
    }

    fn create_table(&self, table: Table) {
        let topic = format!("{}.{}", self.database, table.name);
        let feed = Feed::named(&topic, PARTITIONS as usize, &[]);
        self.tables
            .lock()
            .unwrap()
            .insert(table, (feed, BTreeMap::new()));
    }

    fn apply(&self, writes: &[(Table, Write)]) {
        let mut tables = self.tables.lock().unwrap();
        for (table, write) in writes {
            let (feed, rows) = tables.get_mut(table).unwrap();
            let mut send = |op: &str, id: i64, stamp: Option<i64>| {
                let before = match stamp {
                    Some(stamp) => rows.insert(id, stamp),
                    None => rows.remove(&id),
                };
                let row = |stamp: Option<i64>| {
                    stamp.map_or(Value::Null, |stamp| json!({"id": id, "stamp": stamp}))
                };
                let source = json!({"connector": "test", "db": self.database, "table": table.name});
                let value = json!({
                    "before": row(before), "after": row(stamp), "source": source, "op": op, "ts_ms": 0,
                });
                let (key, value) = (json!({"id": id}).to_string(), value.to_string());
                let record = feed.record((id % PARTITIONS) as i32);
                feed.queue(record.key(key.as_bytes()).payload(value.as_bytes()));
            };
            match *write {
                Write::Insert(row) => send("c", row.id, Some(row.stamp)),
                Write::Update(id, row) if id == row.id => send("u", id, Some(row.stamp)),
                Write::Update(id, row) => {
                    send("d", id, None);
                    send("c", row.id, Some(row.stamp));
                }
                Write::Delete(id) => send("d", id, None),
            }
        }
        tables.values().for_each(|(feed, _)| feed.flush());
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        let tables = self.tables.lock().unwrap();
        let rows = tables[&table].1.iter();
        rows.map(|(&id, &stamp)| Row { id, stamp }).collect()
    }
}
