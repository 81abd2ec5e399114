//! Foreign keys that change rows without the source logging that.
//!
//! The source tells of the first step, in a record marked [`cascade`](crate::Origin::cascade). A
//! sink with tables finds the rows, and takes the further steps by itself.

use std::collections::HashSet;
use std::ops::Range;

use crate::design::Reaction;
use crate::{Name, TableName};

#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    pub name: Name,
    pub columns: Vec<Name>,
    pub parent: TableName,
    /// They may differ in letter case from the parent's own names.
    pub parent_columns: Vec<Name>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
    /// For each of `columns` that holds text, how the source compares it, if that is known.
    pub collations: Vec<Option<Collation>>,
    /// The generated columns whose values may depend on `columns`.
    pub derived: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collation {
    /// If set, it may ignore accents and more, but no other difference in printable ASCII. If not,
    /// it compares bytes.
    pub ignores_case: bool,
    pub ignores_trailing_spaces: bool,
}

/// What may happen to some rows of a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect<'a> {
    Deletes,
    Sets(&'a [Name]),
    SetsAny,
}

impl Cascade {
    /// `Cascade` or `SetNull`, if it acts on this effect on its parent.
    pub fn reaction(&self, effect: Effect<'_>) -> Option<Reaction> {
        let is_referred = |name: &Name| {
            let is_it = |own: &Name| own == name || own.to_lowercase() == name.to_lowercase();
            self.parent_columns.iter().any(is_it)
        };
        let reaction = match effect {
            Effect::Deletes => self.on_delete,
            Effect::Sets(columns) if !columns.iter().any(is_referred) => return None,
            Effect::Sets(_) | Effect::SetsAny => self.on_update,
        };
        matches!(reaction, Reaction::Cascade | Reaction::SetNull).then_some(reaction)
    }

    /// What this effect on its parent does to its own rows.
    pub fn effect(&self, on_parent: Effect<'_>) -> Option<Effect<'_>> {
        Some(match (self.reaction(on_parent)?, on_parent) {
            (Reaction::Cascade, Effect::Deletes) => Effect::Deletes,
            _ => Effect::Sets(&self.columns),
        })
    }
}

/// The places in `keys`, each a table with one of its foreign keys, of all that may act after
/// `effect` on `table`, and what they do. The nearest come first.
pub fn onward<'a>(
    keys: &[(&'a TableName, &'a Cascade)],
    table: &TableName,
    effect: Effect<'_>,
) -> Vec<(usize, Effect<'a>)> {
    onward_among(|place| keys[place], |_| 0..keys.len(), table, effect)
}

/// As [`onward`], where `near` gives the places among which are all keys that refer to a table.
pub fn onward_among<'a>(
    key_at: impl Fn(usize) -> (&'a TableName, &'a Cascade),
    near: impl Fn(&TableName) -> Range<usize>,
    table: &TableName,
    effect: Effect<'_>,
) -> Vec<(usize, Effect<'a>)> {
    let (mut acting, mut seen) = (Vec::new(), HashSet::new());
    let mut step =
        |acting: &mut Vec<(usize, Effect<'a>)>, table: &TableName, effect: Effect<'_>| {
            for place in near(table) {
                let (_, key) = key_at(place);
                // A key either deletes or sets its own columns.
                if key.parent == *table
                    && let Some(next) = key.effect(effect)
                    && seen.insert((place, next == Effect::Deletes))
                {
                    acting.push((place, next));
                }
            }
        };
    step(&mut acting, table, effect);
    let mut done = 0;
    while let Some(&(place, effect)) = acting.get(done) {
        step(&mut acting, key_at(place).0, effect);
        done += 1;
    }
    acting
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cascade_goes_on_only_through_what_it_changes() {
        let name = |table: &str| TableName {
            db: "shop".into(),
            schema: None,
            table: table.into(),
        };
        let key = |table, parent, referred: &str, on_delete| {
            let key = Cascade {
                name: "key".into(),
                columns: vec!["up".into()],
                parent: name(parent),
                parent_columns: vec![referred.into()],
                on_delete,
                on_update: Reaction::Cascade,
                collations: vec![None],
                derived: Vec::new(),
            };
            (name(table), key)
        };
        let keys = [
            key("b", "a", "id", Reaction::SetNull),
            key("by_id", "b", "id", Reaction::Cascade),
            key("by_up", "b", "UP", Reaction::NoAction),
            key("a", "a", "id", Reaction::Cascade),
        ];
        let keys = Vec::from_iter(keys.iter().map(|(table, key)| (table, key)));
        let acting = onward(&keys, &name("a"), Effect::Deletes).into_iter();
        let acting = Vec::from_iter(acting.map(|(place, it)| (place, it == Effect::Deletes)));
        assert_eq!(acting, [(0, false), (3, true), (2, false)]);
    }
}
