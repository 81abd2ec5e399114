//! Puts the steps for the tables of one stretch in order.

use std::collections::{BTreeSet, HashMap};
use std::mem::take;

use rowtide_model::Arena;

use super::fold::{Folded, fold};
use super::frame::Change;
use super::replay::replay;
use super::script::Script;
use super::{Bound, Care, Tables, history};
use crate::dialect::Place;

/// Where foreign keys are checked, parents are written before their children and deleted after them.
pub fn write_script<'a>(
    changes: &[Change<'a>],
    tables: &'a Tables,
    care: &mut HashMap<u32, Care>,
    arena: &'a Arena,
    script: &mut Script<'a>,
) {
    let mut sorted;
    let by_table = match tables.len() {
        ..=1 => changes,
        _ => {
            sorted = changes.to_vec();
            sorted.sort_by_key(|change| change.head.table);
            &sorted
        }
    };
    let (mut tied, mut tied_in_order) = (Vec::<(&Bound, Folded)>::new(), false);
    for own in by_table.chunk_by(|left, right| left.head.table == right.head.table) {
        let table = &*tables[&own[0].head.table];
        if table.layout.valid_to.is_some() {
            history::append(table, own, arena, script);
            continue;
        }
        let care = care.entry(table.number).or_insert(Care::Hopeful);
        match (*care < Care::InOrder)
            .then(|| fold(table, own, *care, arena))
            .flatten()
        {
            Some(folded) if table.ties.is_some() => tied.push((table, folded)),
            Some(Folded {
                clear,
                deletes,
                writes,
            }) => [clear, deletes, writes]
                .into_iter()
                .for_each(|part| script.append(part)),
            None => {
                *care = Care::InOrder;
                match table.ties {
                    Some(_) => tied_in_order = true,
                    None => own.iter().for_each(|change| replay(table, change, script)),
                }
            }
        }
    }
    if tied_in_order {
        for change in changes {
            let table = &*tables[&change.head.table];
            if table.ties.is_some() && table.layout.valid_to.is_none() {
                care.insert(table.number, Care::InOrder);
                replay(table, change, script);
            }
        }
        return;
    }
    let order = parents_first(&Vec::from_iter(tied.iter().map(|(table, _)| {
        let parents = table.ties.as_ref().map_or(&[][..], |ties| &ties.parents);
        (&table.layout.place, parents)
    })));
    for &at in order.iter().rev() {
        script.append(take(&mut tied[at].1.clear));
    }
    for &at in &order {
        script.append(take(&mut tied[at].1.writes));
    }
    for &at in order.iter().rev() {
        script.append(take(&mut tied[at].1.deletes));
    }
}

/// The indexes of `tables`, each of which comes with its parents.
///
/// A cycle is entered anywhere. If that clashes, the source's own order is taken.
fn parents_first(tables: &[(&Place, &[Place])]) -> Vec<usize> {
    let mut children = HashMap::<&Place, Vec<usize>>::new();
    for (child, &(_, parents)) in tables.iter().enumerate() {
        for parent in parents {
            children.entry(parent).or_default().push(child);
        }
    }
    let children_of = |parent: usize| {
        let all = children.get(tables[parent].0).into_iter().flatten();
        all.copied().filter(move |child| *child != parent)
    };
    let mut awaited = vec![0usize; tables.len()];
    for child in (0..tables.len()).flat_map(children_of) {
        awaited[child] += 1;
    }
    // Those that wait for none sort first.
    let mut left = BTreeSet::from_iter((0..tables.len()).map(|at| (awaited[at] > 0, at)));
    let mut order = Vec::new();
    while let Some((_, next)) = left.pop_first() {
        order.push(next);
        for child in children_of(next) {
            awaited[child] -= 1;
            if awaited[child] == 0 && left.remove(&(true, child)) {
                left.insert((false, child));
            }
        }
    }
    order
}

#[test]
fn parents_come_first_in_a_long_chain_and_a_cycle_is_entered() {
    let places = Vec::from_iter((0..=5000).map(|number| Place {
        schema: None,
        table: format!("t{number}").into(),
    }));
    // Each refers to itself and to the next.
    let chain = Vec::from_iter(places.windows(2).map(|pair| (&pair[0], pair)));
    assert!(parents_first(&chain).into_iter().eq((0..5000).rev()));
    let cycle = [
        (&places[0], &places[1..2]),
        (&places[1], &places[..1]),
        (&places[2], &places[..0]),
    ];
    assert_eq!(parents_first(&cycle), [2, 0, 1]);
}
