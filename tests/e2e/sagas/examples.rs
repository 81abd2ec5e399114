//! The folders `order-saga` and `user-deleted` under `examples/`.

use std::collections::BTreeMap;

use rowtide_kit::{
    Broker, Database, Event, Example, Files, Receiver, Rowtide, unique_name, wait_until,
};
use serde_json::json;

use crate::rowtide;

fn run(example: &Example, name: &str, folder: &Files) -> Rowtide {
    let path = folder.path(name);
    std::fs::write(&path, example.file(name)).unwrap();
    rowtide().args(["run", path.to_str().unwrap()])
}

fn header<'a>(event: &'a Event, name: &str) -> &'a str {
    let (_, value) = event.headers.iter().find(|it| it.0 == name).unwrap();
    str::from_utf8(value.as_ref().unwrap()).unwrap()
}

#[test]
fn an_order_that_cannot_be_paid_gives_its_item_back() {
    let (prefix, folder) = (unique_name(), Files::create());
    let mut example = Example::load("order-saga")
        .replace("kafka://localhost:9092", &Broker::shared().url())
        .replace("\"saga", &format!("\"{prefix}"));
    let [orders, stock, payments] = [(); 3].map(|()| Database::create());
    for (name, db) in [
        ("orders", &orders),
        ("stock", &stock),
        ("payments", &payments),
    ] {
        example = example.replace(&format!("postgres://app@localhost/{name}"), &db.url());
        db.sql(example.file(&format!("{name}.sql")));
    }
    let run = run(&example, "saga.toml", &folder);
    run.once().succeed();

    let mut subscriptions = [
        ("order", vec![&stock]),
        ("stock", vec![&orders, &payments]),
        ("payment", vec![&orders, &stock]),
    ]
    .map(|(topic, services)| {
        let name = format!("{prefix}.{topic}");
        Broker::shared().create_topic(&name, 3, &[]);
        (Broker::shared().topic(&name), services, 0)
    });
    let mut history = BTreeMap::<String, Vec<String>>::new();
    let mut serve = || {
        for (topic, services, served) in &mut subscriptions {
            for event in &topic.events()[*served..] {
                let (id, kind) = (header(event, "id"), header(event, "type"));
                let call = format!("CALL handle('{id}', '{kind}', '{}')", event.value);
                // As a consumer that has crashed would.
                services
                    .iter()
                    .for_each(|db| db.sql(&format!("{call}; {call}")));
                let order = event.key.as_str().unwrap().to_owned();
                history.entry(order).or_default().push(kind.to_owned());
                *served += 1;
            }
        }
    };

    let running = run.spawn();
    orders.sql("CALL place(1, 'ada', 'kayak', 700); CALL place(2, 'bob', 'kayak', 700)");
    orders.sql("BEGIN; CALL place(3, 'ada', 'kayak', 1); ROLLBACK");
    orders.sql("CALL place(4, 'ada', 'paddle', 50)");
    wait_until("the stock service to hear of two orders", || {
        serve();
        stock.int("SELECT count(*) FROM inbox") >= 2
    });
    running.kill();
    let running = run.spawn();
    wait_until("every order to end", || {
        serve();
        orders.int("SELECT count(*) FROM orders WHERE status = 'pending'") == 0
    });
    running.terminate();
    serve();

    assert_eq!(
        json!(history),
        json!({
            "1": ["OrderPlaced", "StockReserved", "PaymentTaken"],
            "2": ["OrderPlaced", "StockReserved", "PaymentDeclined", "StockReleased"],
            "4": ["OrderPlaced", "OutOfStock"],
        })
    );
    let statuses = orders.column("SELECT status FROM orders ORDER BY id");
    assert_eq!(statuses, ["confirmed", "cancelled", "cancelled"]);
    let kayaks = stock.int("SELECT available FROM items WHERE name = 'kayak'");
    assert_eq!(kayaks, 1);
    let balances = payments.column("SELECT balance FROM accounts ORDER BY customer");
    assert_eq!(balances, ["300", "20"]);
}

#[test]
fn only_a_deleted_user_is_notified() {
    let (db, receiver, folder) = (Database::create(), Receiver::start(), Files::create());
    let example = Example::load("user-deleted")
        .replace("postgres://app@localhost/shop", &db.url())
        .replace("http://localhost:8080/user-deleted", &receiver.url())
        .replace("user_deleted", db.name());
    db.sql(example.file("users.sql"));
    let secret = format!("whsec_{}", "abcd".repeat(8));
    let run = run(&example, "notify.toml", &folder)
        .env("HOOK_SECRET", &secret)
        .once();
    run.succeed();

    db.sql("INSERT INTO users VALUES (3, 'Cy', 'cy@example.com', 'x3'); UPDATE users SET id = 4 WHERE id = 1");
    db.sql("BEGIN; DELETE FROM users; ROLLBACK");
    db.sql("DELETE FROM users WHERE id = 2; TRUNCATE users");
    run.succeed();
    let [request] = &receiver.requests()[..] else {
        panic!("not one request")
    };
    let user = json!({"id": 2, "name": "Bob", "email": "bob@example.com"});
    assert_eq!(
        (&request.json()["op"], &request.json()["before"]),
        (&json!("d"), &user)
    );
    assert!(request.header("webhook-signature").starts_with("v1,"));
}
