//! Every source into every sink under random faults. A trial's seed picks its pair too.

use std::collections::BTreeMap;

use rowtide_kit::conformance::{Fault, chaos, seed, variable};

use super::matrix::{Copies, Relayed};
use super::*;

type Trial = fn(&str, u64, usize) -> BTreeMap<Fault, usize>;

macro_rules! pairs {
    ([$($source:ty),*], $sinks:tt) => { [$(pairs!(@row $source, $sinks)),*].concat() };
    (@row $source:ty, [$($sink:ty),*]) => {
        [$((concat!(stringify!($source), " into ", stringify!($sink)), chaos::<$source, $sink> as Trial)),*]
    };
}

fn pairs() -> Vec<(&'static str, Trial)> {
    pairs!(
        [
            Postgres,
            binlog::Mysql8,
            mongodb::WithImages,
            polling::Sqlite,
            Topics,
            file::Events,
            Relayed<Postgres>,
            binlog::Mariadb
        ],
        [
            PostgresSink,
            Copies,
            Mysql,
            Sqlite,
            MongodbSink,
            Search,
            webhook::Webhook,
            file_sink::JsonLines,
            file_sink::Avro
        ]
    )
}

fn trial(seed: u64, faults: usize) -> BTreeMap<Fault, usize> {
    let pairs = pairs();
    let (name, trial) = pairs[seed as usize % pairs.len()];
    eprintln!("chaos: seed {seed}, {name}");
    trial(BINARY, seed, faults)
}

#[test]
fn a_few_faults_lose_nothing() {
    // Postgres into Postgres, and MySQL into files.
    for seed in [0, 16] {
        assert_eq!(trial(seed, 6).values().sum::<usize>(), 6);
    }
}

#[test]
#[ignore = "it crashes the servers, and takes half an hour: run `cargo xtask chaos`"]
fn campaign() {
    rowtide_kit::shared::claim();
    let seeds = seed()..seed() + variable("ROWTIDE_TEST_TRIALS", pairs().len() as u64);
    let (mut all, mut failed) = (BTreeMap::<Fault, usize>::new(), Vec::new());
    for seed in seeds {
        match std::panic::catch_unwind(|| trial(seed, 15)) {
            Ok(faults) => (faults.into_iter()).for_each(|(it, n)| *all.entry(it).or_default() += n),
            Err(_) => failed.push(seed),
        }
    }
    eprintln!(
        "chaos: survived {} faults: {all:?}",
        all.values().sum::<usize>()
    );
    assert_eq!(failed, [0; 0], "these seeds have failed");
}
