//! `column.include.list` and `column.exclude.list`. A column is known by every name that it has
//! had, so renaming an excluded one does not bring it back.

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use rowtide_model::settings::Setting;
use rowtide_model::transform::{Next, Step, Transform};
use rowtide_model::{Arena, Error, Field, Record, Result, Shape, Value};

use crate::rows::{self, Place, Side};

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    text: String,
    whole: Regex,
}

impl Setting for Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        // Alone first: `a)(b` is only valid inside our brackets.
        let whole = Regex::new(text).and_then(|_| {
            RegexBuilder::new(&format!("^(?:{text})$"))
                .case_insensitive(true)
                .dot_matches_new_line(true)
                .build()
        });
        let refuse = |_| format!("`{text}` is not a regular expression; `.*` stands for any text");
        Ok(Self {
            text: text.to_owned(),
            whole: whole.map_err(refuse)?,
        })
    }
}

pub(crate) struct ColumnFilter {
    patterns: Vec<Pattern>,
    includes: bool,
}

impl ColumnFilter {
    pub fn including(patterns: Vec<Pattern>) -> Self {
        Self {
            patterns,
            includes: true,
        }
    }

    pub fn excluding(patterns: Vec<Pattern>) -> Self {
        Self {
            patterns,
            includes: false,
        }
    }

    fn keeps(&self, shape: &Shape, column: &Field) -> Result<bool> {
        let mut named = column.clone();
        if self.includes {
            named.possible_names.clear();
        }
        let names = rows::spellings(shape, &named);
        let matches = |pattern: &&Pattern| names.iter().any(|name| pattern.whole.is_match(name));
        let matching = self.patterns.iter().find(matches);
        match (matching, rows::is_in_key(shape, column)) {
            (Some(pattern), true) if !self.includes => Err(Error::usage(format!(
                "cannot exclude {}: it is part of the key, and would stay in the record's key",
                rows::full_name(shape, column)
            ))
            .help(format!(
                "narrow `{}` in column.exclude.list, or leave the table out with --tables",
                pattern.text
            ))),
            (_, in_key) => Ok(in_key || matching.is_some() == self.includes),
        }
    }
}

impl Transform for ColumnFilter {
    fn bind(&self, input: &Arc<Shape>) -> Result<Option<Box<dyn Step>>> {
        let Some((place, row)) = Side::Value.rows(input) else {
            return Ok(None);
        };
        let mut kept = Vec::new();
        for (index, column) in row.fields().iter().enumerate() {
            if self.keeps(input, column)? {
                kept.push(index);
            }
        }
        if kept.len() == row.fields().len() {
            return Ok(None);
        }
        let row = row.with_fields(kept.iter().map(|&index| row.fields()[index].clone()));
        let shape = place.reshape(input, row);
        Ok(Some(Box::new(Projection { shape, place, kept })))
    }

    fn review(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        self.patterns.iter().try_for_each(|pattern| {
            let matches = |name: &str| pattern.whole.is_match(name);
            Side::Value.require_match(inputs, "the column filter", &pattern.text, matches)
        })?;
        inputs
            .iter()
            .try_for_each(|shape| self.bind(shape).map(drop))
    }
}

struct Projection {
    shape: Arc<Shape>,
    place: Place,
    kept: Vec<usize>,
}

impl Step for Projection {
    fn apply(&self, record: Record<'_>, arena: &Arena, next: Next<'_>) -> Result<()> {
        let record = self.place.rewrite(record, arena, |row| {
            let row = rows::members(row)?;
            let kept = self.kept.iter().map(|&index| row[index]);
            Ok(Value::Struct(arena.alloc_slice_fill_iter(kept)))
        })?;
        next(Record {
            shape: &self.shape,
            ..record
        })
    }
}
