//! `cargo xtask demo`: the main jobs on throwaway servers, read back from Kafka and a replica.

mod replica;

use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rowtide_kit::servers::{Kafka, Postgres, free_port};
use rowtide_kit::{Broker, Database, Event, Rowtide, Running, Topic};
use serde_json::Value;

use crate::replica::Replica;

/// Streams a small shop database into a throwaway Kafka and a Postgres replica, and shows both.
#[derive(Parser)]
#[command(bin_name = "cargo xtask demo")]
struct Args {
    /// Leave everything running, and go on showing changes until Ctrl-C
    #[arg(long)]
    keep: bool,
}

/// A table's topic, and how many of its events are on the screen.
struct Feed {
    name: String,
    topic: Topic,
    shown: usize,
}

impl Feed {
    /// Waits for at least `count` more events, prints all new ones, and returns the last of all.
    fn show(&mut self, count: usize, rowtide: &mut Running) -> Result<Event> {
        let wanted = self.shown + count;
        self.topic
            .until(|events| events.len() >= wanted || !rowtide.is_running());
        ensure!(
            rowtide.is_running(),
            "rowtide stopped:\n{}",
            rowtide.stderr()
        );
        let events = self.topic.events();
        for event in &events[self.shown..] {
            let (what, row) = match event.op() {
                "r" => ("copied", event.after()),
                "c" => ("inserted", event.after()),
                "u" => ("updated", event.after()),
                "d" => ("deleted", &event.key),
                "t" => ("truncated", &event.key),
                _ => ("tombstone", &event.key),
            };
            println!("  {:<15} {what:<9} {row}", self.name);
        }
        self.shown = events.len();
        events.last().cloned().context("the topic is empty")
    }

    /// The id of the schema that `event` was written with, and its row's fields.
    fn schema(&self, event: &Event) -> Result<(u32, Vec<Value>)> {
        let id = event.value_schema.context("the event is not Avro")?;
        // The envelope's first field, `before`, is a union of null and the row.
        let schema = self.topic.schema(id);
        let fields = schema["fields"][0]["type"][1]["fields"].as_array();
        Ok((id, fields.context("the schema is not an envelope")?.clone()))
    }
}

fn main() -> Result<()> {
    let args = Args::parse();

    println!("Starting a throwaway Postgres and Kafka...");
    let kafka = thread::spawn(|| Kafka::options().without_optimiser().start());
    let postgres = Postgres::options().without_fsync().start()?;
    let kafka = kafka.join().expect("starting Kafka does not panic")?;
    let db = Database::create_at(&postgres.url(), "shop");
    db.sql(include_str!("../../shop/postgres.sql"));

    let address = format!("127.0.0.1:{}", free_port());
    let registry = format!("http://{address}");
    let command = ["run", &db.url(), &kafka.url(), "--listen", &address];
    println!("\n$ rowtide {}", command.join(" "));
    let binary = std::env::current_exe()?.with_file_name("rowtide");
    let mut rowtide = Rowtide::new(&binary).quiet().args(command).spawn();

    println!("\nFirst it copies every table. This is the Avro in Kafka, decoded:");
    let broker = Broker::at(&kafka.url());
    let mut feeds = ["customers", "products", "orders"].map(|table| {
        let name = db.topic(table);
        Feed {
            topic: broker.topic(&name).registry(&registry),
            name,
            shown: 0,
        }
    });
    let [customers, products, orders] = &mut feeds;
    customers.show(2, &mut rowtide)?;
    products.show(2, &mut rowtide)?;
    let copied = orders.show(2, &mut rowtide)?;

    let sql = |statement: &str| {
        println!("shop=> {statement};");
        db.sql(statement);
    };
    println!("\nThen it streams every change:");
    sql("INSERT INTO orders (customer, sku, total) VALUES (2, 'OAR', 89.00)");
    orders.show(1, &mut rowtide)?;
    sql("UPDATE products SET price = 14.00 WHERE sku = 'MAP'");
    products.show(1, &mut rowtide)?;
    sql("DELETE FROM orders WHERE id = 2");
    orders.show(2, &mut rowtide)?;

    println!("\nA changed table gets a new version of its schema, which can read the old events:");
    sql("ALTER TABLE orders ADD COLUMN carrier text");
    sql("UPDATE orders SET status = 'shipped', carrier = 'ferry' WHERE id = 1");
    let mut altered = orders.show(1, &mut rowtide)?;
    while altered.op() != "u" {
        altered = orders.show(1, &mut rowtide)?;
    }
    let (old_id, old_fields) = orders.schema(&copied)?;
    let (new_id, new_fields) = orders.schema(&altered)?;
    println!(
        "  {}-value went from schema {old_id} to schema {new_id}, which adds",
        orders.name
    );
    for field in new_fields
        .iter()
        .filter(|field| !old_fields.contains(field))
    {
        println!("  {field}");
    }

    let replica = Replica::show(&postgres, &db, &binary)?;

    if !args.keep {
        println!("\nCleaning up. To play with it yourself: cargo xtask demo --keep");
        rowtide.terminate();
        replica.rowtide.terminate();
        return Ok(());
    }
    println!("\nIt is all yours. Changes to these tables show here, and Ctrl-C cleans up.");
    let psql = postgres.bin_dir().join("psql");
    println!("  SQL       {} {}", psql.display(), db.url());
    println!("  Replica   {} {}", psql.display(), replica.db.url());
    println!("  Kafka     {}", broker.address());
    println!("  Schemas   {registry}/subjects");
    println!("  Metrics   {registry}/metrics");
    loop {
        for feed in &mut feeds {
            feed.show(0, &mut rowtide)?;
        }
        thread::sleep(std::time::Duration::from_millis(200));
    }
}
