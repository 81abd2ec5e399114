//! The transforms, and the settings that ask for them.
//!
//! Each resolves names once for a shape, and then allocates only in the row's arena.

mod changes;
mod columns;
mod connect;
pub mod content;
mod date_format;
mod debezium;
mod destination;
mod fields;
mod into_tables;
mod java_regex;
mod lines;
mod mask;
pub mod memo;
mod moment;
mod named;
mod path;
mod per_column;
mod predicate;
mod rows;
mod skip;
mod stand_in;
mod steps;
#[cfg(test)]
mod tests;
mod tombstones;
mod types;

use std::sync::Arc;

use rowtide_model::settings::{Definition, Pattern, Reader};
use rowtide_model::transform::Transform;
use rowtide_model::{Op, settings};

pub use changes::{Placeholder, as_changes};
use columns::ColumnFilter;
pub use debezium::outbox::OLD_KEY;
use destination::Template;
pub use into_tables::into_tables;
pub use java_regex::JavaRegex;
pub use named::Extra;
use named::Listed;
use per_column::PerColumn;
pub use rows::{Place, Side};
use skip::Skip;
pub use stand_in::is_uuid;
pub use steps::step;
pub use tombstones::tombstones_as_deletes;
pub use types::{Plugin, plugins};

settings! {
    struct Config {
        /// Operations to leave out: any of `r` (copied row), `c`, `u`, `d` (with its tombstone)
        /// and `t` (truncate).
        "skipped.operations" skipped: Vec<Op> = "",
        /// Keep only the key and the columns that match one of these regular expressions. Each
        /// must match all of `column`, `table.column` or `schema.table.column`, in any letter case.
        "column.include.list" include: Vec<Pattern> = "",
        /// Remove the columns that match one of these regular expressions.
        "column.exclude.list" exclude: Vec<Pattern> = "",
        /// A template for the topic, with `[db]`, `[schema]`, `[table]`, and `*` for the usual name.
        "destination" destination: Option<Template> = "",
        /// Names of your choice for transforms, in the order in which they apply.
        "transforms" names: Vec<String> = "",
        /// Names of your choice for predicates.
        "predicates" predicates: Vec<String> = "",
    }
}

type Transforms = Vec<Arc<dyn Transform>>;

/// The transforms that the settings ask for, and the order in which each kind of pipeline has them.
pub struct Chain {
    /// `skipped.operations` and the column filter.
    sieves: Transforms,
    /// The former, for truncates alone.
    no_truncates: Transforms,
    destination: Transforms,
    listed: Listed,
    keeps_every_change: bool,
}

impl Chain {
    /// Whether `transforms` names any.
    pub fn has_listed(&self) -> bool {
        !self.listed.all.is_empty()
    }

    /// Whether it surely leaves no change out, so that the rows' last states are all that it gives.
    pub fn keeps_every_change(&self) -> bool {
        self.keeps_every_change
    }

    pub fn joined(self) -> Transforms {
        self.for_source_class(Vec::new())
    }

    /// The user's transforms see the records that the Java connector has, which `own` makes.
    pub fn for_source_class(self, own: Transforms) -> Transforms {
        [self.sieves, self.destination, own, self.listed.all].concat()
    }

    /// From a topic into tables, with [`as_changes`] as early as it can be. The sieves go by the
    /// operations and columns that the topic has, so nothing that may alter those precedes them.
    pub fn around(self, changes: Arc<dyn Transform>) -> Transforms {
        let (early, late) = self.split(self.listed.early);
        let first = match early.is_empty() {
            true => [vec![changes], self.sieves].concat(),
            false => [self.sieves, early, vec![changes]].concat(),
        };
        [first, self.destination, late].concat()
    }

    /// A class's own settings come after the user's transforms, as in Kafka Connect. But a
    /// transform that makes records flat would stop at a truncate that is to be skipped.
    pub fn for_sink_class(
        self,
        own: Transforms,
        changes: Option<Arc<dyn Transform>>,
    ) -> Transforms {
        let listed = match changes {
            Some(_) => self.split(self.listed.all.len()).0,
            None => self.listed.all,
        };
        let last = [Vec::from_iter(changes), self.sieves, self.destination];
        [self.no_truncates, listed, own, last.concat()].concat()
    }

    /// The listed ones before [`as_changes`] and after it. That keeps only an envelope's rows.
    fn split(&self, count: usize) -> (Transforms, Transforms) {
        let mut early = self.listed.all.clone();
        let late = early.split_off(count);
        if self.listed.first_insert.is_some_and(|place| place < count) {
            early.push(into_tables());
        }
        (early, late)
    }
}

/// `extra` has further types for `transforms.NAME.type`.
pub fn chain(reader: &mut Reader<'_>, extra: &[Extra<'_>]) -> Chain {
    let config = Config::read(reader);
    let (mut sieves, mut no_truncates) = (Transforms::new(), Transforms::new());
    if !config.skipped.is_empty() {
        sieves.push(Arc::new(Skip::new(&config.skipped)));
    }
    if config.skipped.contains(&Op::Truncate) && !config.names.is_empty() {
        no_truncates.push(Arc::new(Skip::new(&[Op::Truncate])));
    }
    match (config.include.is_empty(), config.exclude.is_empty()) {
        (true, true) => {}
        (false, true) => sieves.push(PerColumn::by(ColumnFilter::including(config.include))),
        (true, false) => sieves.push(PerColumn::by(ColumnFilter::excluding(config.exclude))),
        (false, false) => reader.refuse(
            "column.exclude.list",
            "it cannot be combined with `column.include.list`",
        ),
    }
    let predicates = predicate::read(&config.predicates, reader);
    let is_mask = |name: &String| {
        let class = reader.take(&format!("transforms.{name}.type"));
        class.is_some_and(|class| class.contains("MaskField"))
    };
    Chain {
        keeps_every_change: config.skipped.is_empty() && config.names.iter().all(is_mask),
        sieves,
        no_truncates,
        destination: Vec::from_iter(config.destination.map(|template| Arc::new(template) as _)),
        listed: named::read(&config.names, &predicates, extra, reader),
    }
}

/// The rows of the reference page.
pub fn definitions() -> Vec<Definition> {
    [
        Config::DEFINITIONS,
        named::DEFINITIONS,
        changes::Config::DEFINITIONS,
    ]
    .concat()
}

/// Whether a setting belongs to a transform, and so decides what the output looks like.
pub fn shapes_output(key: &str) -> bool {
    key.starts_with("transforms.")
        || key.starts_with("predicates.")
        || definitions().iter().any(|known| known.key == key)
}
