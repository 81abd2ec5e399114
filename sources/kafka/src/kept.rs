//! A record that outlasts its batch.

use rowtide_client_kafka::Consumed;

pub struct Kept {
    time: Option<i64>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Kept {
    pub fn new(record: &Consumed<'_>) -> Self {
        let headers = record.headers.iter();
        Self {
            time: record.time,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: headers
                .map(|it| (it.0.into(), it.1.map(Vec::from)))
                .collect(),
        }
    }

    pub fn record(&self) -> Consumed<'_> {
        let headers = self.headers.iter();
        Consumed {
            time: self.time,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: headers.map(|it| (&*it.0, it.1.as_deref())).collect(),
        }
    }
}
