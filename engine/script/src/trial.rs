//! Learns what a script does to a table's rows, by running it on made-up ones.
//!
//! A sink makes its table before the first row, and a schema that came from real rows would differ
//! with whichever of them came first. What is learnt here is only a forecast: each real record is
//! still checked against it.

use std::collections::BTreeSet;

use rowtide_model::{Field, Name, Op, Result, Schema, Type, Width, part};

use crate::event::Event;
use crate::interpreter::{Interpreters, TIMED_OUT};
use crate::loose::{Lens, Loose};
use crate::sample::{self, Level};

#[derive(Default)]
pub(crate) struct Forecast {
    /// `None` if it goes by the row or the operation.
    pub topic: Option<String>,
    /// Each with its type, unless it has had no value.
    pub added: Vec<(Name, Option<Schema>)>,
    pub removed: BTreeSet<Name>,
    pub changed: BTreeSet<Name>,
    /// Whether it treats `before` and `after` differently.
    pub is_lopsided: bool,
}

/// One row, as an object before and after the script.
struct Trial<'a> {
    level: Level,
    is_new: bool,
    given: Loose<'a>,
    made: Loose<'a>,
}

impl Trial<'_> {
    /// The columns that have another value now.
    fn changed(&self) -> impl Iterator<Item = &str> {
        let given = self.given.members().iter();
        given.filter_map(|(name, was)| (!self.made.member(name)?.is(was)).then_some(*name))
    }
}

/// `columns` are those of the rows of `real`, of which no value is used.
pub(crate) fn forecast(
    script: &Interpreters,
    real: &Event<'_>,
    columns: &[Field],
) -> Result<Forecast> {
    let (mut forecast, lens) = (Forecast::default(), real.lens);
    let (mut trials, mut kept, mut dropped) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let is_envelope = real.record.shape.row().is_some();
    let runs = [Op::Create, Op::Read, Op::Update, Op::Delete]
        .map(|op| [(op, Level::High), (op, Level::Low)]);
    for &(op, level) in runs.as_flattened() {
        let event = sample::like(real, op, level)?;
        let outcome = match script.run(event) {
            Ok(outcome) => outcome,
            Err(error) if error.code() == Some(TIMED_OUT) => break,
            Err(_) => continue,
        };
        if outcome.is_dropped {
            dropped.insert(outcome.topic);
            continue;
        }
        kept.insert(outcome.topic);
        let given = lens.unfold(Loose::Kept(event.record.value, &event.record.shape.value))?;
        let made = lens.unfold(outcome.value)?;
        let trial = |is_new, given: Option<_>, made: Option<_>| {
            let [given, made] = [given, made].map(|row| lens.unfold(row?).ok());
            let rows = given.zip(made);
            let (given, made) =
                rows.filter(|it| matches!(it, (Loose::Object(_), Loose::Object(_))))?;
            Some(Trial {
                level,
                is_new,
                given,
                made,
            })
        };
        let in_envelope = |part: usize| {
            let name = part::NAMES[part];
            trial(part == part::AFTER, given.member(name), made.member(name))
        };
        let [old, new] = match is_envelope {
            true => [part::BEFORE, part::AFTER].map(in_envelope),
            false => [None, trial(true, Some(given), Some(made))],
        };
        if let (Some(old), Some(new)) = (&old, &new) {
            forecast.is_lopsided |= !old.changed().eq(new.changed());
        }
        trials.extend(new.into_iter().chain(old));
    }

    let topics = if kept.is_empty() { dropped } else { kept };
    let topic = topics.first().copied().unwrap_or(real.record.topic);
    forecast.topic = (topics.len() <= 1).then(|| topic.to_owned());
    forecast.changed = trials
        .iter()
        .flat_map(Trial::changed)
        .map(Name::from)
        .collect();

    let new = || trials.iter().filter(|trial| trial.is_new);
    let is_removed =
        |name: &Name| new().count() > 0 && new().all(|it| it.made.member(name).is_none());
    let names = columns.iter().map(|column| column.name.clone());
    forecast.removed = names.filter(is_removed).collect();

    for &(name, _) in trials.iter().flat_map(|trial| trial.made.members()) {
        let is_new = match columns.iter().find(|column| *column.name == *name) {
            // A column that has only been null gets its type like a new one.
            Some(column) => {
                lens.is_inferred && column.schema.ty == Type::Any && forecast.changed.contains(name)
            }
            // A name that comes and goes may be made of a sample's value.
            None => {
                script.code.text.contains(name) || new().all(|it| it.made.member(name).is_some())
            }
        };
        if is_new && forecast.added.iter().all(|(known, _)| **known != *name) {
            forecast
                .added
                .push((name.into(), schema_for(name, &trials, lens)));
        }
    }
    Ok(forecast)
}

/// A copy of a column has that column's type, so that renaming one loses nothing.
fn schema_for<'a>(name: &str, trials: &[Trial<'a>], lens: Lens<'a>) -> Option<Schema> {
    let made = |trial: &Trial<'a>| trial.made.member(name).filter(|it| !it.is_missing());
    let with_value = Vec::from_iter(trials.iter().filter_map(|it| Some((it, made(it)?))));
    let shows = |given, value: &Loose<'a>| lens.unfold(given).is_ok_and(|seen| seen.is(value));
    let is_copy_of = |column: &str| {
        (with_value.iter()).all(|(trial, value)| {
            trial
                .given
                .member(column)
                .is_some_and(|it| shows(it, value))
        })
    };
    let high = with_value
        .iter()
        .find(|(trial, _)| trial.level == Level::High);
    // Looking each column up by its name would be cubic, for a script that renames them all.
    let original = high.and_then(|(trial, value)| {
        let mut columns = trial.given.members().iter();
        columns.find(|(column, kept)| shows(*kept, value) && is_copy_of(column))
    });
    original
        .map(|(_, kept)| *kept)
        .or(with_value.first().map(|(_, it)| *it))
        .map(schema_of)
}

/// The type of a field that is first seen with this value. A number is a float whatever its value.
pub(crate) fn schema_of(value: Loose<'_>) -> Schema {
    Schema::optional(match value {
        Loose::Kept(_, schema) if schema.ty == Type::Any && schema.native.is_none() => Type::Json,
        Loose::Kept(_, schema) => {
            // The source's own type may limit a length, which the script knows nothing of.
            let native = schema.native.clone().filter(|_| schema.ty == Type::Any);
            return Schema {
                native,
                ..schema.clone().or_null()
            };
        }
        Loose::Bool(_) => Type::Bool,
        Loose::Number(_) => Type::Float64,
        Loose::BigInt(_) => Type::Int(Width::W64),
        Loose::Text(_) | Loose::Undefined | Loose::Null => Type::Text,
        Loose::Bytes(_) => Type::Bytes,
        Loose::Date(_) => Type::Instant,
        Loose::List(_) | Loose::Object(_) => Type::Json,
    })
}
