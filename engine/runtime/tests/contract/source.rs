use std::sync::Arc;
use std::time::Duration;

use rowtide_model::source::{
    Control, Demand, Flow, Hold, Identity, Layout, Log, Opened, Outbox, Pace, Resume, Rows,
    Snapshot, Source, Survey,
};
use rowtide_model::{
    Codec, Entries, Error, Finding, Origin, Position, Record, Result, Schema, Shape, TableName,
    Type, Value, async_trait,
};

use crate::world::{Step, World, until};

/// The sink speaks it, so nothing on the way has a reason to look inside.
pub static OPAQUE: Codec = Codec {
    name: "opaque",
    decode: |_, _| Err(Error::stop("a document was taken apart")),
    write_json: None,
};

#[async_trait]
impl Source for World {
    async fn identify(&self) -> Result<Identity> {
        Ok(Identity {
            label: "memory".into(),
            id: "memory".into(),
        })
    }

    async fn check(&self, _: &Demand) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        self.pass(Step::Holds).map(|()| Vec::new())
    }

    async fn release(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open(&self, _: &Demand, resume: Resume<'_>) -> Result<Opened> {
        self.state().opened += 1;
        if std::mem::take(&mut self.state().slow_to_open) {
            until("another to open it", || self.state().sent > 0).await;
        }
        self.pass(Step::Open)?;
        Ok(Opened {
            log: Arc::new(self.clone()),
            anew: resume.position.is_none().then(Position::default),
            entries: Entries::default(),
        })
    }
}

#[async_trait]
impl Log for World {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, control: Control) -> Result<()> {
        self.state().durable = Some(control.durable);
        let shape = Arc::new(Shape {
            key: None,
            value: Schema::required(Type::Any),
            table: None,
        });
        let mut position = from;
        loop {
            let next = self.state().log.get(position.log as usize).cloned();
            if let Some(document) = next {
                self.pass(Step::Read)?;
                position.log += 1;
                let record = Record {
                    shape: &shape,
                    topic: "documents",
                    partition: None,
                    time: None,
                    key: Value::Null,
                    value: Value::Wire(&OPAQUE, &document),
                    headers: &[],
                    origin: Origin {
                        position,
                        ..Origin::default()
                    },
                };
                (out as &mut dyn Rows).send(&record).await?;
                self.state().sent += 1;
            } else {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            if out.boundary(position, Pace::CaughtUp).await? == Flow::Stop {
                return Ok(());
            }
        }
    }

    async fn end(&self) -> Result<Position> {
        Ok(Position::at(self.state().log.len() as u64))
    }

    async fn survey(&self) -> Result<Survey> {
        self.pass(Step::Survey).map(|()| Survey::default())
    }

    async fn snapshot(&self, _: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        Err(Error::stop(
            "a snapshot was asked of a source without tables",
        ))
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
