//! Moves bytes both ways at once.
//!
//! Only whole messages enter the queue of unsent bytes, and a byte leaves it only once written. So
//! two tasks may send, and either may be cancelled, without tearing a message.

use std::{
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    pin::Pin,
    sync::{Arc, Weak},
    task::Poll,
};

use bytes::BytesMut;
use postgres_protocol::message::frontend::CopyData;
use rowtide_model::Result;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf},
    sync::Mutex,
};

use super::{
    errors::{lost, unsendable},
    gulps::Gulps,
    inbox::Inbox,
    tls,
};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Wire {
    pub inbox: Inbox,
    /// Whole messages, to be sent during the next wait.
    pub outbox: BytesMut,
    reader: ReadHalf<Box<dyn Stream>>,
    writer: Arc<Mutex<Writer>>,
    is_writing: bool,
    pub gulps: Gulps,
}

struct Writer {
    half: WriteHalf<Box<dyn Stream>>,
    unsent: BytesMut,
}

impl Writer {
    async fn send(&mut self, messages: BytesMut) -> io::Result<()> {
        self.unsent.unsplit(messages);
        self.half.write_all_buf(&mut self.unsent).await?;
        // Lets go of the memory of a large request.
        self.unsent = BytesMut::new();
        self.half.flush().await
    }
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>, tcp_socket: Option<OwnedFd>) -> Self {
        let (reader, half) = tokio::io::split(stream);
        Self {
            inbox: Inbox::new(),
            outbox: BytesMut::new(),
            reader,
            writer: Arc::new(Mutex::new(Writer {
                half,
                unsent: BytesMut::new(),
            })),
            is_writing: false,
            gulps: Gulps::new(tcp_socket),
        }
    }

    /// Sends the outbox without reading.
    pub async fn flush(&mut self) -> Result<()> {
        send(&self.writer, &mut self.outbox, &mut self.is_writing)
            .await
            .map_err(lost)
    }

    /// Waits for more bytes, sending the outbox meanwhile. Cancel-safe.
    pub async fn fill(&mut self, gulp: bool) -> Result<()> {
        // The room ends just behind such a message, so a short read does not mean a dry sender.
        let gulp = gulp && !self.inbox.is_amid_long_message();
        let room = self.inbox.room()?;
        if room.is_empty() {
            return Ok(());
        }
        let count = tokio::select! {
            biased;
            Err(error) = send(&self.writer, &mut self.outbox, &mut self.is_writing) => Err(error),
            count = self.gulps.wait(gulp, read_available(&mut self.reader, room)) => count,
        };
        match count.map_err(tls::read_failed)? {
            0 => return Err(lost("the server closed it")),
            count => self.inbox.received(count),
        }
        Ok(())
    }

    pub fn copy_sender(&self) -> CopySender {
        CopySender(Arc::downgrade(&self.writer))
    }
}

async fn send(
    writer: &Mutex<Writer>,
    outbox: &mut BytesMut,
    is_writing: &mut bool,
) -> io::Result<()> {
    if *is_writing || !outbox.is_empty() {
        *is_writing = true;
        let mut writer = writer.lock().await;
        writer.send(std::mem::take(outbox)).await?;
        *is_writing = false;
    }
    Ok(())
}

/// Reads until the stream would block, since TLS hands over one record at a time.
async fn read_available(
    reader: &mut (impl AsyncRead + Unpin),
    room: &mut [u8],
) -> io::Result<usize> {
    poll_fn(|context| {
        let mut buffer = ReadBuf::new(room);
        loop {
            let before = buffer.filled().len();
            match Pin::new(&mut *reader).poll_read(context, &mut buffer) {
                Poll::Ready(Ok(())) if buffer.filled().len() > before && buffer.remaining() > 0 => {
                }
                // What came before a failure may explain it. The next read fails again.
                _ if !buffer.filled().is_empty() => return Poll::Ready(Ok(buffer.filled().len())),
                nothing => return nothing.map_ok(|()| 0),
            }
        }
    })
    .await
}

/// Sends on a replication stream, from any task. It does not keep the connection open.
#[derive(Clone)]
pub struct CopySender(Weak<Mutex<Writer>>);

impl CopySender {
    /// Sends one CopyData message. The server ignores any that arrive after the stream has ended.
    pub async fn send(&self, payload: &[u8]) -> Result<()> {
        let writer = self.0.upgrade().ok_or_else(|| lost("it was closed"))?;
        let mut message = BytesMut::new();
        CopyData::new(payload)
            .map_err(unsendable)?
            .write(&mut message);
        let mut writer = writer.lock().await;
        writer.send(message).await.map_err(lost)
    }
}
