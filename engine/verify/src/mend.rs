//! Writes the rows that differ, for a pipeline that holds their tables.

use std::sync::{Arc, Mutex};

use rowtide_model::sink::{Encoded, Encoder, Lane, Writer};
use rowtide_model::{
    Entries, Error, Op, Origin, Record, Result, TableName, Value, async_trait, lock, now_ms,
};
use rowtide_runtime::{Mended, Mender, Mending};
use rustc_hash::FxHashMap;

use crate::pair::{Pair, Pairing, Row};
use crate::scan::{Scanner, Side, Visit, Visitor};
use crate::spill::{Note, Seen, Spill, notes};
use crate::sums::{Marks, sift};
use crate::verdict::{Case, Verdict};

const BATCH_BYTES: usize = 256 << 10;

pub struct Repairs;

/// A note's load is what the sink's encoder makes of writing the source's row, or removing the sink's.
struct Drafts {
    marks: Marks,
    encoders: FxHashMap<u32, Mutex<Box<dyn Encoder>>>,
    spill: Mutex<Spill>,
}

impl Visitor for Drafts {
    fn visit(&self, pair: &Pair, side: Side, row: &Row<'_>, record: &Record<'_>) -> Result<()> {
        if !self.marks.contains(row.key) {
            return Ok(());
        }
        let (mut encoder, mut load) = (lock(&self.encoders[&pair.number]), Vec::new());
        let encoded = match side {
            Side::Source => encoder.encode(record, &mut load)?,
            Side::Sink if pair.stored.documents.is_some() => {
                encoder.erase(row.id, &mut load).map(|()| Encoded::Done)?
            }
            Side::Sink => {
                let delete = Record {
                    shape: &pair.target.shape,
                    topic: &pair.target.topic,
                    value: Value::Struct(&[Value::Struct(row.values), Value::Null]),
                    origin: Origin {
                        op: Some(Op::Delete),
                        committed_ms: now_ms(),
                        copied: true,
                        ..Origin::default()
                    },
                    ..*record
                };
                encoder.encode(&delete, &mut load)?
            }
        };
        if encoded != Encoded::Done {
            return Err(Error::stop("the sink is not ready for its rows"));
        }
        lock(&self.spill).push(Note {
            table: pair.number,
            seen: side.into(),
            key: row.key,
            hash: row.hash,
            load: &load,
        })
    }
}

#[async_trait]
impl Mender for Repairs {
    async fn mend(&self, mending: Mending<'_>) -> Result<Vec<Mended>> {
        let Mending {
            spec, transforms, ..
        } = mending;
        let names = Vec::from_iter(
            mending
                .plans
                .iter()
                .map(|it| it.envelope.table().name.clone()),
        );
        let pairing = Pairing::new(spec, transforms, mending.plans.clone(), mending.target).await?;
        if let Some(sink) = pairing.view {
            let scanner = Scanner::new(spec, transforms, mending.rows_per_second, &Arc::default());
            let views = [mending.view.clone(), sink];
            let (pairs, marks) = sift(&scanner, &views, pairing.pairs.clone()).await?;
            let mut encoders = FxHashMap::default();
            for pair in &pairs {
                encoders.insert(
                    pair.number,
                    Mutex::new(mending.lease.bind(&pair.target).await?),
                );
            }
            let spill = Mutex::new(Spill::new(marks.rows_of(&pairs)));
            let drafts = Arc::new(Visit(Drafts {
                marks,
                encoders,
                spill,
            }));
            scanner
                .both("repairing", &views, &pairs, drafts.clone())
                .await?;
            drop(views);
            let spill = std::mem::replace(&mut *lock(&drafts.0.spill), Spill::new(0));
            write(&mending, &pairs, &spill).await?;
        }
        let troubles = pairing
            .pairs
            .iter()
            .filter_map(|it| Some((it.name.clone(), it.trouble()?)));
        let mut troubles = FxHashMap::from_iter(troubles.chain(pairing.refused));
        let outcome = |name: &TableName| match troubles.remove(name) {
            None => Mended::Done,
            Some(error) if error.is_transient() => {
                tracing::warn!(
                    remedy = error.remedy(),
                    "cannot repair {name} yet: {}",
                    error.message()
                );
                Mended::Outdated
            }
            Some(error) => Mended::Impossible(error),
        };
        Ok(names.iter().map(outcome).collect())
    }
}

/// Rows are removed first, since they may hold the unique values of others.
async fn write(mending: &Mending<'_>, pairs: &[Arc<Pair>], spill: &Spill) -> Result<()> {
    let pairs = pairs.iter().filter(|pair| pair.trouble().is_none());
    let pairs = FxHashMap::from_iter(pairs.map(|pair| (pair.number, &**pair)));
    if pairs.is_empty() {
        return Ok(());
    }
    let mut writer = mending.lease.open(Lane::Copy(0)).await?;
    let removed = send(&mut *writer, &pairs, spill, Seen::InSink).await?;
    if !mending.spec.sink.capabilities().transactional {
        writer.commit(&Entries::default()).await?;
    }
    let written = send(&mut *writer, &pairs, spill, Seen::InSource).await?;
    writer.commit(&Entries::default()).await?;
    for (number, pair) in pairs {
        let [written, removed] = [&written, &removed].map(|it| it.get(&number).unwrap_or(&0));
        tracing::info!(
            "repaired {}: {written} written, {removed} removed",
            pair.name
        );
    }
    Ok(())
}

/// Sends the drafts of one side that are called for. Says how many each table has had.
async fn send(
    writer: &mut dyn Writer,
    pairs: &FxHashMap<u32, &Pair>,
    spill: &Spill,
    side: Seen,
) -> Result<FxHashMap<u32, u64>> {
    let (mut batch, mut sent) = (Vec::new(), FxHashMap::default());
    for pile in 0..spill.piles() {
        let due = |(key, case): (u64, Case)| {
            let pair = pairs.get(&case.table)?;
            match (case.verdict(pair), side) {
                (Verdict::Extra(_), _) if pair.spares_extra => None,
                // Removing by a key removes every row that has it.
                (Verdict::Extra(_), Seen::InSource) if !pair.key.is_empty() => {
                    Some((key, case.source.rows))
                }
                (Verdict::Extra(rows), Seen::InSink) | (Verdict::Missing(rows), Seen::InSource) => {
                    Some((key, rows))
                }
                (Verdict::Different, Seen::InSource) => Some((key, 1)),
                _ => None,
            }
        };
        let mut due = FxHashMap::from_iter(Case::of_pile(spill, pile)?.into_iter().filter_map(due));
        for chunk in spill.chunks(pile) {
            for note in notes(&chunk?).filter(|note| note.seen == side) {
                if let Some(left @ 1..) = due.get_mut(&note.key) {
                    *left -= 1;
                    *sent.entry(note.table).or_default() += 1;
                    batch.extend_from_slice(note.load);
                }
            }
            if batch.len() >= BATCH_BYTES {
                writer.write(std::mem::take(&mut batch)).await?;
            }
        }
    }
    if !batch.is_empty() {
        writer.write(batch).await?;
    }
    Ok(sent)
}
