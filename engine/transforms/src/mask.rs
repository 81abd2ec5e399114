//! MaskField. What it cannot hide, it refuses: no path lets a named field through as it was.

use std::sync::Arc;

use rowtide_model::settings::{Reader, Setting};
use rowtide_model::transform::Transform;
use rowtide_model::{Error, Field, Result, Shape};

use crate::hide::{Hide, Rule, Verdict};
use crate::named::Earlier;
use crate::rows::{Scope, Side};
use crate::stand_in::StandIn;

pub(crate) struct Mask {
    side: Side,
    fields: Vec<String>,
    replacement: Option<String>,
    masked_in_key: Vec<String>,
}

impl Mask {
    pub fn read(reader: &mut Reader<'_>, side: Side, earlier: &mut Earlier) -> Arc<dyn Transform> {
        let fields = ["fields", "field"].map(|key| Vec::<String>::read(reader, key, ""));
        let fields = fields.concat();
        if fields.is_empty() {
            reader.refuse("fields", "it must name what to mask");
        }
        if side == Side::Key {
            earlier.masked_in_key.extend_from_slice(&fields);
        }
        Hide::by(Self {
            side,
            fields,
            replacement: Setting::read(reader, "replacement", ""),
            masked_in_key: earlier.masked_in_key.clone(),
        })
    }
}

impl Rule for Mask {
    fn side(&self) -> Side {
        self.side
    }

    fn verdict(&self, scope: &Scope, column: &Field) -> Result<Verdict> {
        let names = scope.spellings(column);
        let among = |fields: &[String]| names.iter().any(|name| fields.contains(name));
        if !among(&self.fields) {
            return Ok(Verdict::Keep);
        }
        let name = scope.full_name(column);
        if scope.is_in_key(column) && !among(&self.masked_in_key) {
            return Err(Error::usage(format!(
                "cannot mask {name}: it is part of the key, and would show in the record's key"
            ))
            .help(
                "leave the table out with --tables; or list a MaskField$Key for the column before \
                 this transform, and accept that rows will share a key",
            ));
        }
        let Some(replacement) = &self.replacement else {
            return Ok(Verdict::Cover(StandIn::zero(&column.schema.ty)));
        };
        let unfit = || {
            let ty = column.schema.native.as_deref().unwrap_or("its type");
            Error::usage(format!(
                "cannot mask {name} with `{replacement}`: {ty} does not take that replacement"
            ))
            .help("give the column a MaskField of its own; one with no replacement fits any type")
        };
        let stand_in = StandIn::parse(&column.schema.ty, replacement);
        stand_in.ok_or_else(unfit).map(Verdict::Cover)
    }

    fn require_matches(&self, inputs: &[Arc<Shape>]) -> Result<()> {
        self.fields.iter().try_for_each(|field| {
            let matches = |name: &str| name == field;
            (self.side).require_match(inputs, "the masked field", field, matches)
        })
    }
}
