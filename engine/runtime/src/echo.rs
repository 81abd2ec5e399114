//! Keeps a pipeline within one system from writing what it reads, which would never end. It comes
//! last in the chain, where a record has the topic that the sink would use.

use std::sync::Arc;

use rowtide_model::source::Source;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Error, Record, Result, Shape};

#[derive(Clone)]
pub(crate) struct NoEcho(pub Arc<dyn Source>);

impl Transform for NoEcho {
    fn bind(&self, _: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        Ok(Some(Box::new(self.clone())))
    }
}

impl Step for NoEcho {
    fn apply(&self, record: Record<'_>, _: &Arena, next: Next<'_>) -> Result<()> {
        if !self.0.reads(record.topic) {
            return next(record);
        }
        let problem = format!("the pipeline would read its own output in {}", record.topic);
        Err(Error::usage(problem)
            .help("write to topics that it does not read, as with --set 'destination=copy.*'"))
    }
}
