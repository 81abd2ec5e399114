//! Puts the steps for the tables of one stretch in order.

use std::collections::HashMap;

use rowtide_model::Arena;

use super::fold::{Folded, fold};
use super::frame::Change;
use super::replay::replay;
use super::script::Script;
use super::{Bound, Care, Tables, history};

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
    let mut ordered = parents_first(tied);
    ordered
        .iter_mut()
        .rev()
        .for_each(|folded| script.append(std::mem::take(&mut folded.clear)));
    ordered
        .iter_mut()
        .for_each(|folded| script.append(std::mem::take(&mut folded.writes)));
    ordered
        .into_iter()
        .rev()
        .for_each(|folded| script.append(folded.deletes));
}

/// A cycle is entered anywhere. If that clashes, the source's own order is taken.
fn parents_first<T>(mut tables: Vec<(&Bound, T)>) -> Vec<T> {
    let mut ordered = Vec::new();
    while !tables.is_empty() {
        let waits_for = |child: &Bound, parent: &Bound| {
            child.number != parent.number
                && child
                    .ties
                    .iter()
                    .any(|ties| ties.parents.contains(&parent.layout.place))
        };
        let is_free =
            |(child, _): &(&Bound, T)| !tables.iter().any(|(parent, _)| waits_for(child, parent));
        ordered.push(
            tables
                .remove(tables.iter().position(is_free).unwrap_or(0))
                .1,
        );
    }
    ordered
}
