use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rowtide_kit::Rowtide;
use rowtide_kit::conformance::{Row, Source, Table, Write};
use serde_json::json;

use crate::file::Lines;

/// A file is rotated once it has this many bytes.
const ROTATION: u64 = 100_000;

/// A file of change events in JSON, and the tables that they add up to.
pub struct Events {
    file: Lines,
    runs: AtomicUsize,
    /// Stamps, by table and `id`.
    rows: Mutex<BTreeMap<(Table, i64), i64>>,
}

impl Source for Events {
    // Lines have no key, so every table is keyless in the sink.
    const KEYLESS: bool = false;
    const DELETES: bool = true;
    const EVERY_CHANGE: bool = true;
    const COPIES: bool = false;

    fn create() -> Self {
        Self {
            file: Lines::create("events.jsonl", ""),
            runs: AtomicUsize::new(0),
            rows: Mutex::default(),
        }
    }

    fn database(&self) -> String {
        "shop".to_owned()
    }

    fn attach(&self, command: Rowtide) -> Rowtide {
        self.runs.fetch_add(1, Relaxed);
        command.arg(self.file.url()).set("format", "json")
    }

    fn create_table(&self, _: Table) {}

    fn apply(&self, writes: &[(Table, Write)]) {
        let (mut rows, mut text) = (self.rows.lock().unwrap(), String::new());
        for &(table, write) in writes {
            let mut send = |op: &str, id: i64, stamp: Option<i64>| {
                let before = match stamp {
                    Some(stamp) => rows.insert((table, id), stamp),
                    None => rows.remove(&(table, id)),
                };
                let [before, after] =
                    [before, stamp].map(|it| it.map(|stamp| json!({"id": id, "stamp": stamp})));
                let source = json!({"connector": "test", "db": "shop", "table": table.name});
                let event = json!({"before": before, "after": after, "source": source, "op": op});
                text += &format!("{event}\n");
            };
            match write {
                Write::Insert(row) => send("c", row.id, Some(row.stamp)),
                Write::Update(id, row) if id == row.id => send("u", id, Some(row.stamp)),
                Write::Update(id, row) => {
                    send("d", id, None);
                    send("c", row.id, Some(row.stamp));
                }
                Write::Delete(id) => send("d", id, None),
            }
        }
        let path = self.file.path();
        // What is rotated before the first run has begun is not the pipeline's.
        if self.runs.load(Relaxed) > 1 && path.metadata().unwrap().len() > ROTATION {
            let mut names = (1..).map(|number| self.file.beside(&format!(".{number}")));
            std::fs::rename(path, names.find(|name| !name.exists()).unwrap()).unwrap();
        }
        self.file.append(text);
    }

    fn rows(&self, table: Table) -> Vec<Row> {
        let rows = self.rows.lock().unwrap();
        let rows = rows.iter().filter(|((of, _), _)| *of == table);
        rows.map(|(&(_, id), &stamp)| Row { id, stamp }).collect()
    }
}
