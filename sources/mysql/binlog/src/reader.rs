//! Follows the log and gives what was committed, in bounded memory.
//!
//! Only a transaction's end tells which of its rows count. A small one is held until then. A large
//! one is let go, and a second dump reads it again once its end is known; the log never changes,
//! so both ways give the same items. A prepared XA transaction is held or read again likewise.

use std::convert::Infallible;

use rowtide_client_mysql::{Address, Connection};
use rowtide_model::{Error, Result};
use tokio::task::JoinHandle;

use crate::assembler::{Assembler, Group, Purpose, Step};
use crate::dump::{Dump, FIRST_OFFSET};
use crate::outbox::{self, BATCH_BYTES, Inbox, Outbox};
use crate::xa::{Prepared, Search, Xid};
use crate::{Coordinates, Item, Options, Start, end, gap, identity};

const HELD_BYTES: usize = 8 << 20;
const HEARTBEATS_PER_LOOK: u32 = 10;

/// Reads in a task of its own. Dropping it ends the dump.
pub struct Binlog {
    inbox: Inbox,
    task: JoinHandle<()>,
}

impl Binlog {
    /// Must be called in a Tokio runtime. A failure to start comes out of [`Binlog::next`].
    pub fn read(address: Address, start: Start, options: Options) -> Self {
        let (mut outbox, inbox) = outbox::channel();
        let task = tokio::spawn(async move {
            let Err(error) = Reader::run(address, start, options, &mut outbox).await;
            outbox.fail(error).await;
        });
        Self { inbox, task }
    }

    /// All that has arrived, up to about 256 KB. An error comes after the items before it, which
    /// may end inside a transaction. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Item>> {
        self.inbox.next().await
    }

    /// Whether a batch is waiting, or bytes of one are.
    pub fn has_more(&self) -> bool {
        self.inbox.has_more()
    }
}

impl Drop for Binlog {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Reader<'a> {
    address: Address,
    options: Options,
    dump: Dump,
    assembler: Assembler,
    prepared: Prepared,
    outbox: &'a mut Outbox,
}

impl<'a> Reader<'a> {
    async fn run(
        address: Address,
        start: Start,
        options: Options,
        outbox: &'a mut Outbox,
    ) -> Result<Infallible> {
        let dump = Dump::open(&address, &start, Some(&options.server), options.timeout).await?;
        let purpose = Purpose::Follow(HELD_BYTES);
        let mut assembler = Assembler::new(options.clone(), purpose, dump.skip_to);
        assembler.files = dump.files.clone();
        let mut reader = Self {
            address,
            options,
            dump,
            assembler,
            prepared: Prepared::default(),
            outbox,
        };
        reader.follow().await
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let (mut unflushed, mut idle) = (0, 0);
        loop {
            let event = match self.dump.try_next() {
                Some(event) => event?,
                None => {
                    unflushed = 0;
                    self.outbox.flush(self.is_near_an_end()).await;
                    self.dump.next().await?
                }
            };
            unflushed += event.body.len();
            match self.assembler.push(event)? {
                // What is ready must not wait behind a long transaction.
                Step::Nothing if unflushed > BATCH_BYTES && self.assembler.open().is_some() => {
                    unflushed = 0;
                    self.outbox.flush(self.is_near_an_end()).await;
                }
                Step::Nothing => {}
                Step::File(items) => {
                    for item in items {
                        self.outbox.put(item).await;
                    }
                }
                Step::Idle => {
                    self.outbox.put(Item::Idle(self.assembler.at())).await;
                    idle = (idle + 1) % HEARTBEATS_PER_LOOK;
                    if idle == 0 {
                        Box::pin(self.look_for_reset()).await?;
                    }
                }
                Step::Item(item) => self.outbox.put(item).await,
                Step::Group(group) => {
                    idle = 0;
                    self.deliver(group).await?;
                }
            }
        }
    }

    /// A reset starts the log again with file 1. A dump that stands in a file of that name does
    /// not notice, and gets heartbeats until the new file has outgrown the old.
    async fn look_for_reset(&mut self) -> Result<()> {
        let at = self.assembler.at();
        if at.file != 1 {
            return Ok(());
        }
        self.outbox.flush(false).await;
        let asking = async {
            let mut connection = Connection::open(&self.address).await?;
            let is_ours = identity(&mut connection).await? == self.options.server;
            Ok::<_, Error>(is_ours && end(&mut connection).await? < at)
        };
        match tokio::time::timeout(self.options.timeout, asking).await {
            Ok(Ok(true)) => Err(gap(format!("the binlog was reset, and no longer has {at}"))),
            // A server that is short of connections need not end a sound dump.
            _ => Ok(()),
        }
    }

    /// The server sends only whole transactions, so the rest of one is on its way.
    fn is_near_an_end(&self) -> bool {
        let read = |start: Coordinates| self.assembler.at().offset.saturating_sub(start.offset);
        (self.assembler.open()).is_some_and(|open| read(open.start) < HELD_BYTES as u64)
    }

    async fn deliver(&mut self, group: Group) -> Result<()> {
        let (transaction, end) = (group.transaction.clone(), group.end);
        let committed = match self.prepared.settle(group) {
            Ok(committed) => committed,
            Err(xid) => Some(Box::pin(self.search(&xid, transaction.start)).await?),
        };
        self.outbox.put(Item::Begin(transaction)).await;
        match committed {
            Some(group) if group.content.is_held() => {
                for item in group.content.into_items() {
                    self.outbox.put(item).await;
                }
            }
            Some(group) => Box::pin(self.repeat(group)).await?,
            None => {}
        }
        self.outbox.put(Item::End(end)).await;
        Ok(())
    }

    async fn another_dump(&self, at: Coordinates, purpose: Purpose) -> Result<(Dump, Assembler)> {
        let (start, server) = (Start::At(at), Some(&*self.options.server));
        let dump = Dump::open(&self.address, &start, server, self.options.timeout).await?;
        let assembler = Assembler::new(self.options.clone(), purpose, dump.skip_to);
        Ok((dump, assembler))
    }

    async fn repeat(&mut self, group: Group) -> Result<()> {
        let start = group.transaction.start;
        tracing::debug!("reading the transaction at {start} again");
        self.dump.free_inflated();
        let purpose = Purpose::Repeat(group.content.undone);
        let (mut dump, mut assembler) = self.another_dump(start, purpose).await?;
        std::mem::swap(&mut assembler.tables, &mut self.assembler.tables);
        loop {
            match assembler.push(dump.next().await?)? {
                Step::Item(item) if assembler.open() == Some(&group.transaction) => {
                    self.outbox.put(item).await;
                }
                Step::Group(again)
                    if again.transaction == group.transaction
                        && (again.end, again.content.count) == (group.end, group.content.count) =>
                {
                    self.assembler.tables = assembler.tables;
                    return Ok(());
                }
                Step::Nothing | Step::File(_) | Step::Idle if assembler.at() < group.end => {}
                // A compressed transaction's events all stand at its end.
                Step::Nothing if assembler.is_inflating() => {}
                _ => return Err(Error::transient("the binlog has changed while it was read")),
            }
        }
    }

    /// Finds the XA PREPARE that belongs to the XA COMMIT at `commit`, and remembers all others
    /// that are still open there.
    async fn search(&mut self, xid: &Xid, commit: Coordinates) -> Result<Group> {
        tracing::info!("searching the binlog for the XA transaction that commits at {commit}");
        self.outbox.flush(false).await;
        let mut search = Search::default();
        let mut next = Some(commit.file);
        while let Some(file) = next.filter(|_| !search.has_found(xid)) {
            let offset = FIRST_OFFSET;
            let start = Coordinates { file, offset };
            let (mut dump, mut assembler) = self.another_dump(start, Purpose::Search).await?;
            while assembler.at() < commit && assembler.at().file <= file {
                if let Step::Group(group) = assembler.push(dump.next().await?)? {
                    search.note(group);
                }
            }
            search.end_file();
            next = (dump.files.iter().map(|file| file.number)).rfind(|&number| number < file);
        }
        self.prepared.learn(search);
        self.prepared.take(xid).ok_or_else(|| unprepared(commit))
    }
}

pub(crate) fn unprepared(commit: Coordinates) -> Error {
    gap(format!(
        "the binlog no longer has the rows of the XA transaction that commits at {commit}"
    ))
}
