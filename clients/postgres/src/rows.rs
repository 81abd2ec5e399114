//! Sends a query's rows as records. While the sink has no room, nothing is read and the server
//! waits, so memory stays flat.

use std::time::Duration;

use rowtide_model::source::Rows;
use rowtide_model::{Arena, Context, Envelope, Error, Event, Record, Result, Value, now_ms};

use crate::{Connection, Decoder, Reply};

/// Reads the rest of a [started](Connection::start) query, and sends each row in an event like
/// `event`. Those of a binary COPY go undecoded. The server may be silent for `timeout`.
pub async fn send_rows(
    connection: &mut Connection,
    decoders: &[Decoder],
    envelope: &Envelope,
    mut event: Event<'_>,
    timeout: Duration,
    out: &mut dyn Rows,
) -> Result<()> {
    let (lasting, mut arena, mut rows) = (Arena::new(), Arena::new(), 0u64);
    let blank = Record {
        key: Value::Null,
        ..envelope.record(&event, &lasting)
    };
    let columns = &envelope.table().columns;
    loop {
        match connection.next_reply()? {
            Some(Reply::Row(fields)) => {
                arena.reset();
                let row = arena.alloc_slice_fill_copy(decoders.len(), Value::Null);
                for (index, (field, decoder)) in fields.zip(decoders).enumerate() {
                    if let Some(text) = field? {
                        row[index] = (decoder.decode(text, &arena))
                            .during(|| format!("column {}", columns[index].name))?;
                    }
                }
                let after = Some(&*row);
                let record = envelope.record(&Event { after, ..event }, &arena);
                out.send(&record).await?;
                rows += 1;
            }
            Some(Reply::CopyData(message)) => {
                if let Some(row) = binary_row(message) {
                    let value = Value::Bytes(row);
                    out.send(&Record { value, ..blank }).await?;
                    rows += 1;
                }
            }
            Some(Reply::Ready) => {
                connection.read_in_gulps(false);
                return Ok(());
            }
            Some(_) => {}
            None => {
                // A gulp's wait would be most of the time that a small table takes.
                connection.read_in_gulps(rows > 2000);
                in_time(timeout, connection.fill()).await?;
                event.seen_ms = now_ms();
            }
        }
    }
}

/// TCP keepalives cannot see past a proxy, so each wait for the server has a limit too.
pub async fn in_time<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(timeout, work).await;
    outcome.unwrap_or_else(|_| Err(silence(timeout)))
}

pub fn silence(timeout: Duration) -> Error {
    Error::transient(format!("Postgres has not answered for {timeout:?}"))
        .help("if it is only slow, raise database.timeout.ms")
}

/// The cells in a message of a binary COPY. Each holds one row, the first behind a header, and the
/// last only says -1.
#[inline]
fn binary_row(message: &[u8]) -> Option<&[u8]> {
    const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
    let (count, cells) = message
        .strip_prefix(HEADER)
        .unwrap_or(message)
        .split_first_chunk()?;
    (i16::from_be_bytes(*count) >= 0).then_some(cells)
}
