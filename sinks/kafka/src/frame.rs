//! How records lie in a batch between the encoder and the writer: a head of fixed size, then the
//! key, the value and the headers. Batches never leave the process, so reading trusts them.

/// The largest record that librdkafka sends.
pub const LARGEST: usize = 999_000_000;
pub const HEAD: usize = 28;
/// The partition of a record that goes to all of them.
pub const EVERYWHERE: i32 = -1;
/// The length of a null.
const NULL: u32 = u32::MAX;

pub struct Head {
    pub route: u32,
    pub partition: i32,
    /// 0 leaves it to the writer's clock.
    pub time: i64,
    /// Lengths, with `None` for null.
    pub key: Option<usize>,
    pub value: Option<usize>,
    pub headers: usize,
}

fn length(of: Option<usize>) -> [u8; 4] {
    of.map_or(NULL, |length| length as u32).to_le_bytes()
}

impl Head {
    /// Fills in the room that was left at the start of `frame`.
    pub fn write(&self, frame: &mut [u8]) {
        let head = &mut frame[..HEAD];
        head[..4].copy_from_slice(&self.route.to_le_bytes());
        head[4..8].copy_from_slice(&self.partition.to_le_bytes());
        head[8..16].copy_from_slice(&self.time.to_le_bytes());
        head[16..20].copy_from_slice(&length(self.key));
        head[20..24].copy_from_slice(&length(self.value));
        head[24..].copy_from_slice(&length(Some(self.headers)));
    }
}

pub fn push_header(batch: &mut Vec<u8>, name: &str, value: Option<&[u8]>) {
    for part in [Some(name.as_bytes()), value] {
        batch.extend_from_slice(&length(part.map(<[u8]>::len)));
        batch.extend_from_slice(part.unwrap_or_default());
    }
}

/// The most that a record takes in a Kafka batch, beside its key, value and headers.
pub const RECORD_OVERHEAD: usize = 36;
/// What a Kafka batch takes beside its records.
pub const BATCH_OVERHEAD: usize = 61;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame<'a> {
    pub route: u32,
    pub partition: i32,
    pub time: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// The most that it takes in a Kafka batch.
    pub size: usize,
}

/// A record's headers as they lie in the batch. Neighbours often have the same, and are read once.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Headers<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn read(self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        let mut rest = Frames(self.0);
        std::iter::from_fn(move || {
            (!rest.0.is_empty()).then(|| {
                let name = str::from_utf8(rest.prefixed().unwrap_or_default());
                (name.expect("a header's name is text"), rest.prefixed())
            })
        })
    }
}

pub struct Frames<'a>(pub &'a [u8]);

impl<'a> Frames<'a> {
    fn fixed<const N: usize>(&mut self) -> [u8; N] {
        let (bytes, rest) = self.0.split_first_chunk().expect("a frame is whole");
        self.0 = rest;
        *bytes
    }

    fn bytes(&mut self, length: [u8; 4]) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(length);
        (length != NULL).then(|| {
            self.0
                .split_off(..length as usize)
                .expect("a frame is whole")
        })
    }

    fn prefixed(&mut self) -> Option<&'a [u8]> {
        let length = self.fixed();
        self.bytes(length)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        let before = self.0.len();
        if before == 0 {
            return None;
        }
        let route = u32::from_le_bytes(self.fixed());
        let partition = i32::from_le_bytes(self.fixed());
        let time = i64::from_le_bytes(self.fixed());
        let (key, value) = (self.fixed(), self.fixed());
        let headers = self.fixed();
        let (key, value) = (self.bytes(key), self.bytes(value));
        let headers = Headers(self.bytes(headers).unwrap_or_default());
        Some(Frame {
            route,
            partition,
            time,
            key,
            value,
            headers,
            size: before - self.0.len() - HEAD + RECORD_OVERHEAD,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kf7_null_and_empty_stay_apart() {
        let mut batch = vec![0; HEAD];
        push_header(&mut batch, "a", None);
        push_header(&mut batch, "", Some(b"b"));
        let head = Head {
            route: 3,
            partition: EVERYWHERE,
            time: 1 << 40,
            key: Some(0),
            value: None,
            headers: 18,
        };
        head.write(&mut batch);
        let expected = || Frame {
            route: 3,
            partition: EVERYWHERE,
            time: 1 << 40,
            key: Some(b""),
            value: None,
            headers: Headers(&batch[HEAD..]),
            size: 18 + RECORD_OVERHEAD,
        };
        let twice = batch.repeat(2);
        assert_eq!(Vec::from_iter(Frames(&twice)), [expected(), expected()]);
        let headers = Vec::from_iter(expected().headers.read());
        assert_eq!(headers, [("a", None), ("", Some(&b"b"[..]))]);
    }
}
