//! Rowtide inside another program.

use std::sync::mpsc;

use rowtide::{Builder, Error, Event, Handler, Result, async_trait};
use rowtide_kit::{Database, Files};

/// Refuses the first change that it is given.
struct Forwarder {
    events: mpsc::Sender<Event>,
    has_refused: bool,
}

#[async_trait]
impl Handler for Forwarder {
    async fn handle(&mut self, events: Vec<Event>) -> Result<()> {
        let has_change = events
            .iter()
            .any(|it| it.value.get().contains(r#""op":"c""#));
        if has_change && !std::mem::replace(&mut self.has_refused, true) {
            return Err(Error::transient("not now"));
        }
        events
            .into_iter()
            .for_each(|it| self.events.send(it).unwrap());
        Ok(())
    }
}

#[test]
fn a_handler_gets_every_row_and_digit_through_a_refusal_and_resumes() {
    let (db, files) = (Database::create(), Files::create());
    db.sql("CREATE TABLE t (id int PRIMARY KEY, doc jsonb); INSERT INTO t VALUES (1)");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let builder = Builder::new(db.name(), &db.url())
        .state(files.path("state"))
        .once(true);
    let run = || {
        let ((events, received), has_refused) = (mpsc::channel(), false);
        let builder = builder.clone().handler(Forwarder {
            events,
            has_refused,
        });
        runtime
            .block_on(async { builder.start()?.wait().await })
            .unwrap();
        Vec::from_iter(received.try_iter())
    };
    let keys = |events: &[Event]| Vec::from_iter(events.iter().map(|it| it.key.to_string()));
    assert_eq!(keys(&run()), [r#"{"id":1}"#]);

    let digits = "123456789012345678901234567890.5";
    db.sql(&format!("INSERT INTO t VALUES (2, '[{digits}]')"));
    let events = run();
    assert_eq!(keys(&events), [r#"{"id":2}"#]);
    assert_eq!(events[0].topic, db.topic("t"));
    assert!(events[0].value.get().contains(digits));

    let mistake = builder.set("tabels", "t").validate().unwrap_err();
    assert!(mistake.message().contains("the nearest is `tables`"));
}
