//! A pipeline under random faults, with the source as the oracle.
//!
//! The seed draws the tables, the writes, the DDL and the faults. Where in the pipeline's work a
//! fault lands is up to the scheduler, so a seed repeats a failure often, not always.

mod disk;
mod stage;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use self::disk::SmallDisk;
use self::stage::Stage;
use super::trial::{KEYED, Trial};
use super::{AddsColumns, Sink, Table};
use crate::{Signal, shared};

const MORE_TABLES: [&str; 5] = ["alpha", "bravo", "charlie", "delta", "echo"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Freeze,
    /// It starts while the first is frozen or runs, and both are killed later.
    SecondWriter,
    Cut,
    Outage,
    /// The server hears nothing more of a connection that the client has given up.
    HalfOpen,
    ServerCrash,
    FullStateDisk,
}

/// Each as often as it is listed.
const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        Kill,
        Kill,
        Kill,
        Terminate,
        Freeze,
        SecondWriter,
        SecondWriter,
        Cut,
        Cut,
        Outage,
        HalfOpen,
        HalfOpen,
        ServerCrash,
        FullStateDisk,
    ]
};

/// Runs one trial, and returns how many faults of each kind it has had.
pub fn chaos<S: AddsColumns, K: Sink>(
    binary: &str,
    seed: u64,
    faults: usize,
) -> BTreeMap<Fault, usize> {
    let mut random = Rng::with_seed(seed);
    let (disk, rows) = (SmallDisk::mount(), [0, 50, 2000, 4000][random.usize(..4)]);
    let trial = Trial::<S, K>::seeded(binary, rows, K::create, seed).with_state_in(&disk.path());
    let upstream = trial.source.upstream().map(|command| trial.tune(command));
    let commands = upstream.into_iter().chain([trial.command("run")]);
    let mut chaos = Chaos {
        stages: commands.map(Stage::new).collect(),
        spare_tables: MORE_TABLES.into(),
        unseen: Vec::new(),
        extended: Vec::new(),
        trial,
        random,
        disk,
    };
    for _ in 0..chaos.random.usize(..3) {
        chaos.add_table();
    }
    chaos.begin();
    let mut done = BTreeMap::new();
    while done.values().sum::<usize>() < faults {
        chaos.work();
        let fault = FAULTS[chaos.random.usize(..FAULTS.len())];
        if chaos.inject(fault) {
            *done.entry(fault).or_default() += 1;
        }
    }
    chaos.finish();
    done
}

struct Chaos<S, K> {
    /// The pipeline, or the two on either side of Kafka.
    stages: Vec<Stage>,
    trial: Trial<S, K>,
    random: Rng,
    spare_tables: Vec<&'static str>,
    /// New tables that the pipeline may not have noticed yet. A copy stands in for their changes.
    unseen: Vec<&'static str>,
    /// The tables that have got the column `extra`.
    extended: Vec<Table>,
    disk: SmallDisk,
}

impl<S: AddsColumns, K: Sink> Chaos<S, K> {
    fn begin(&mut self) {
        for stage in &mut self.stages {
            stage.start();
            // What the source has before a first start need not arrive as changes.
            stage.await_phase(&["copying", "streaming"]);
        }
        self.trial.start_writing();
    }

    /// Lets the pipeline get somewhere, or not, and alters the tables under it.
    fn work(&mut self) {
        self.unseen.retain(|it| !self.stages[0].has_delivered(it));
        if self.random.bool() {
            self.stages
                .iter_mut()
                .for_each(|it| it.await_phase(&["streaming"]));
            if self.unseen.is_empty() || (!S::COPIES && self.stages.len() == 1) {
                self.trial.load().follow();
            }
        }
        match self.random.u8(..12) {
            0 => self.add_table(),
            1..=3 if S::ALTERS => self.alter_table(),
            4..=6 => self.trial.write(self.random.usize(1..400)),
            _ => {}
        }
        self.pause(300);
        self.stages.iter().for_each(Stage::assert_alive);
    }

    fn add_table(&mut self) {
        if let Some(name) = self.spare_tables.pop() {
            let keyed = !S::KEYLESS || self.random.u8(..3) > 0;
            let (table, rows) = (Table { name, keyed }, self.random.usize(1..1000));
            eprintln!("chaos: new table {table:?}");
            self.trial
                .load()
                .add_table(&*self.trial.source, table, rows);
            self.unseen.push(name);
        }
    }

    fn alter_table(&mut self) {
        let tables = Vec::from_iter(self.trial.load().journals.keys().copied());
        let table = tables[self.random.usize(..tables.len())];
        eprintln!("chaos: altering {}", table.name);
        // The writer would deadlock with DDL now and then.
        let _alone = self.trial.load();
        if self.extended.contains(&table) || (table != KEYED && self.random.bool()) {
            self.trial.source.alter(table, self.random.u16(..));
        } else {
            self.trial.source.add_column(table, "extra", 7);
            self.extended.push(table);
        }
    }

    fn pause(&mut self, most_millis: u64) {
        sleep(Duration::from_millis(self.random.u64(..most_millis)));
    }

    /// Returns `false` if this pipeline cannot have such a fault.
    fn inject(&mut self, fault: Fault) -> bool {
        let (place, side) = (
            self.random.usize(..self.stages.len()),
            self.random.usize(..2),
        );
        let (wait, coin) = (
            Duration::from_millis(self.random.u64(..1200)),
            self.random.bool(),
        );
        let stage = &mut self.stages[place];
        eprintln!("chaos: {fault:?} at stage {place}, side {side}, for {wait:?}");
        let mut exits = Vec::new();
        match fault {
            Fault::Kill => exits.push(stage.restart(Signal::SIGKILL)),
            Fault::Terminate => exits.push(stage.restart(Signal::SIGTERM)),
            Fault::Freeze => {
                stage.signal(Signal::SIGSTOP);
                sleep(wait);
                stage.signal(Signal::SIGCONT);
            }
            Fault::SecondWriter => exits.extend(stage.compete(coin, wait)),
            Fault::Cut | Fault::Outage | Fault::HalfOpen => {
                let Some(link) = stage.link(side) else {
                    return false;
                };
                match fault {
                    Fault::Cut => link.cut(),
                    Fault::Outage => link.refuse(),
                    _ => link.half_open(),
                }
                if fault != Fault::Cut {
                    sleep(wait);
                    link.give_up_half_open();
                    link.resume();
                }
            }
            Fault::ServerCrash => {
                // A commit that the crash interrupts would leave the oracle in doubt.
                let mut load = self.trial.load();
                load.transact(&*self.trial.source, Some(200));
                // A polled server is none of the shared ones.
                let is_shared = shared::is_claimed() && (S::DELETES || side == 1);
                return is_shared && shared::restart(stage.scheme(side));
            }
            Fault::FullStateDisk => {
                if !self.disk.is_used() {
                    return false;
                }
                self.disk.fill();
                sleep(wait + Duration::from_secs(1));
                self.disk.free();
                let last = self.stages.last_mut().expect("there is a stage");
                exits.push(last.restart_after("No space left"));
            }
        }
        exits.iter().for_each(|exit| self.trial.keep(exit));
        true
    }

    fn finish(mut self) {
        self.trial.stop_writing();
        for stage in &mut self.stages {
            stage.await_phase(&["streaming"]);
            self.trial.keep(&stage.stop());
        }
        self.trial.finish(None);
        for table in self.extended {
            let rows = self.trial.rows(table);
            assert_eq!(rows.iter().find(|row| row["extra"] != 7), None, "{table:?}");
        }
    }
}
