//! The scenarios that every source and sink must pass. They know no system, only fixtures.
//!
//! A connector implements [`Source`] or [`Sink`], pairs it with a fixture of the other kind, and
//! names the pair's capabilities, each of which adds tests:
//!
//! ```text
//! conformance::suite!(postgres_to_kafka: Postgres => Kafka, BINARY, [acknowledges, stalls]);
//! ```
//!
//! | Capability | Needs |
//! |-|-|
//! | `acknowledges` | [`Acknowledges`] of the source |
//! | `adds_columns` | [`AddsColumns`] of the source |
//! | `stalls` | [`Stalls`] of the sink |
//! | `fences` | a sink that the later of two instances takes over |
//! | `locks` | a sink that refuses the later of two instances |
//!
//! A source without [`Source::COPIES`] has `no_copies,` before the list.
//!
//! `ROWTIDE_TEST_SEED` picks other random writes and kills, and `ROWTIDE_TEST_KILLS` more kills.

mod audit;
mod chaos;
mod fixture;
mod load;
pub mod scenarios;
mod trial;

pub use chaos::{Fault, chaos};
pub use fixture::{
    Acknowledges, AddsColumns, Content, Entry, Row, Sink, Source, Stalls, Table, Write,
};

pub use trial::{seed, variable};

pub use crate::conformance_suite as suite;

/// Makes a module of tests for one pair of fixtures. See the [module](crate::conformance).
#[macro_export]
macro_rules! conformance_suite {
    ($name:ident: $source:ty => $sink:ty, $binary:ident, [$($capability:ident),*]) => {
        $crate::conformance_suite!($name: $source => $sink, $binary, no_copies, [copies $(, $capability)*]);
    };
    ($name:ident: $source:ty => $sink:ty, $binary:ident, no_copies, [$($capability:ident),*]) => {
        mod $name {
            use super::*;

            $crate::conformance_suite!(@tests $source, $sink, $binary:
                copies_under_writes
                resumes_after_a_kill_in_the_stream
                rt1_survives_random_kills_under_load
                rt8_copies_a_table_added_later
            );
            $($crate::conformance_suite!(@$capability $source, $sink, $binary);)*
        }
    };
    (@copies $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*:
            rt3_resumes_after_a_kill_in_the_copy
            recopies_while_other_tables_stream
        );
    };
    (@acknowledges $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*:
            an_idle_source_releases_its_log
            survives_a_kill_between_commit_and_acknowledgement
        );
    };
    (@adds_columns $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*: follows_a_new_column);
    };
    (@stalls $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*:
            rt1_survives_random_kills_with_a_slow_sink
            rt1_waits_for_a_stalled_sink
            rt1_survives_a_kill_before_the_commit
        );
    };
    (@fences $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*: rt2_fences_a_stale_writer);
    };
    (@locks $($pair:tt)*) => {
        $crate::conformance_suite!(@tests $($pair)*: rt2_refuses_a_second_writer);
    };
    (@tests $source:ty, $sink:ty, $binary:ident: $($scenario:ident)*) => {$(
        #[test]
        fn $scenario() {
            $crate::conformance::scenarios::$scenario::<$source, $sink>($binary);
        }
    )*};
}
