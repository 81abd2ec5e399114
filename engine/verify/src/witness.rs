//! Reads what the source has logged during a recheck, on a stream of our own.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use rowtide_model::source::{Absent, Control, Flow, Log, Outbox, Pace, Rows, Stale, Window};
use rowtide_model::{
    Arena, Change, Entries, Op, Position, Record, Result, TableName, Value, async_trait, lock,
};
use rowtide_runtime::Chain;
use tokio::sync::watch;

use crate::pair::{Digester, Pair};
use crate::scan::Scanner;
use crate::spill::{Note, Seen, Spill};
use crate::sums::Marks;

struct Witness<'a> {
    tables: HashMap<TableName, (&'a Pair, Digester)>,
    chain: Chain,
    arena: Arena,
    marks: &'a Marks,
    spill: &'a Mutex<Spill>,
    window: Window,
    durable: watch::Sender<Position>,
    upset: HashSet<u32>,
}

/// Notes the changes to marked rows, from `start` until now. Returns the tables in which the log
/// does not say which rows have changed.
pub async fn hear(
    (log, start): (&dyn Log, Position),
    scanner: &Scanner,
    pairs: &[Arc<Pair>],
    (marks, spill): (&Marks, &Mutex<Spill>),
) -> Result<HashSet<u32>> {
    let mut tables = HashMap::new();
    for pair in pairs {
        tables.insert(pair.name.clone(), (&**pair, Digester::new(pair)?));
    }
    let mut witness = Witness {
        chain: Chain::new(&scanner.transforms),
        arena: Arena::new(),
        window: Window {
            after: start,
            through: log.end().await?,
            absent: Absent::Never,
        },
        durable: watch::Sender::new(start),
        upset: HashSet::new(),
        tables,
        marks,
        spill,
    };
    let control = Control {
        durable: witness.durable.subscribe(),
        stop: Default::default(),
    };
    log.stream(start, &mut witness, control).await?;
    Ok(witness.upset)
}

#[async_trait]
impl Rows for Witness<'_> {
    fn offer(&mut self, record: &Record<'_>) -> Result<bool> {
        let table = record.shape.table.as_ref();
        let Some((pair, digester)) = table.and_then(|it| self.tables.get_mut(&it.name)) else {
            return Ok(true);
        };
        self.arena.reset();
        self.chain.run(*record, &self.arena, &mut |result| {
            let Some(change) = Change::of(&result).filter(|_| !result.origin.cascade) else {
                return Ok(());
            };
            let is_keyless = pair.key.is_empty();
            let is_gone = is_keyless || change.after.is_none() || result.origin.moved;
            let rows = [
                (Seen::Removed, change.before.filter(|_| is_gone)),
                (Seen::Written, change.after),
            ];
            let is_vague = |row: &[Value<'_>]| is_keyless && row.contains(&Value::Absent);
            if change.op == Op::Truncate
                || !pair.takes(result.shape)
                || rows.iter().any(|it| it.1.is_some_and(is_vague))
            {
                self.upset.insert(pair.number);
                return Ok(());
            }
            for (seen, row) in rows {
                let Some(row) = row else { continue };
                let row = digester.expected(row, &self.arena)?;
                if self.marks.contains(row.key) {
                    lock(self.spill).push(Note {
                        table: pair.number,
                        seen,
                        key: row.key,
                        hash: row.hash,
                        load: &Vec::from_iter(row.cells().flatten()),
                    })?;
                }
            }
            Ok(())
        })?;
        Ok(true)
    }

    async fn make_room(&mut self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Outbox for Witness<'_> {
    fn window(&self, table: &TableName) -> Window {
        match self.tables.contains_key(table) {
            true => Window {
                through: Position::MAX,
                ..self.window
            },
            false => Window::SHUT,
        }
    }

    async fn boundary(&mut self, position: Position, _: Pace) -> Result<Flow> {
        if position.ordinal > 0 || position < self.window.through {
            return Ok(Flow::Continue);
        }
        self.commit(position).await.map(|()| Flow::Stop)
    }

    async fn commit(&mut self, position: Position) -> Result<()> {
        self.durable.send_replace(position);
        Ok(())
    }

    fn note(&mut self, _: Entries) {}

    fn distrust(&mut self, table: &TableName, _: Stale) {
        self.upset
            .extend(self.tables.get(table).map(|(pair, _)| pair.number));
    }

    fn superseded(&mut self, _: &TableName) {}
}
