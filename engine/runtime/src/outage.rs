//! How long a pipeline has been down. A good start alone does not end that, since the sink may
//! refuse the first write each time.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(crate) struct Outage {
    /// When it began, and how many records had been delivered by then.
    began: Option<(Instant, u64)>,
}

impl Outage {
    /// Takes note that the pipeline is down, and says for how long it has been. The outage before
    /// is over if a record was delivered since.
    pub fn note(&mut self, delivered: u64) -> Duration {
        self.began.take_if(|(_, earlier)| *earlier != delivered);
        let (began, _) = self.began.get_or_insert((Instant::now(), delivered));
        began.elapsed()
    }

    /// For a pipeline that has been up for a good while, with nothing to deliver.
    pub fn end(&mut self) {
        self.began = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lasts_until_a_delivery_or_its_end() {
        let long = Duration::from_secs(10);
        let old = || Outage {
            began: Some((Instant::now() - long, 1)),
        };
        assert!(old().note(1) >= long);
        assert!(old().note(2) < long);
        let mut ended = old();
        ended.end();
        assert!(ended.note(1) < long);
    }
}
