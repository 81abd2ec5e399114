//! What we know of a table that we write, beyond what the target's catalog says. It is stored in
//! the transaction that alters the table.

use std::sync::Arc;

use rowtide_model::{Name, Table, TableName};
use serde::{Deserialize, Serialize};

use crate::dialect::{Fitted, Place, TablePlan};
use crate::state::json;

pub const CLAIM: &str = "table.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub place: Place,
    pub source: TableName,
    /// The topic of its records, before any transform.
    pub topic: String,
    /// The columns that its records are keyed by.
    pub key: Vec<Name>,
    /// The source table's [`Design::id`](rowtide_model::design::Design::id).
    pub id: Option<Name>,
    /// Whether the native parts of its design apply.
    pub like: bool,
    /// Whether we created it.
    pub made: bool,
    /// Whether it has had all its rows and fittings once.
    pub finished: bool,
    pub columns: Vec<Kept>,
    /// The source's [parts](rowtide_model::design::Design::parts) whose rows it may hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Name>,
    /// The columns of the index by which we find rows, if we made it.
    pub own_key: Vec<Name>,
    /// The source's fittings that the table has.
    pub built: Vec<Fitted>,
    /// Those that it lacked when we found it, which is how the user wants it.
    pub declined: Vec<Fitted>,
}

/// A column that the source has, or had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// Its name in the target.
    pub name: Name,
    /// Its names in the source, the present one last. Empty once another column has taken that.
    pub names: Vec<Name>,
    /// When it got the present one. An earlier name in a later record is another column's.
    #[serde(default)]
    pub renamed_ms: i64,
    pub id: Option<u32>,
    /// The source's name for its type.
    pub native: Option<Name>,
    /// Its type in the target, for as long as that is our choice and not the user's.
    pub our_type: Option<String>,
    /// The `column.type.*` that was applied.
    pub chosen: Option<String>,
    /// Whether its default is still the value of the rows from before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub filled: bool,
    /// Whether the source has dropped it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
    /// Whether it came and went between two looks at the source, so that it never had an `id`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passing: bool,
}

impl Claim {
    pub fn new(plan: &TablePlan, made: bool) -> Self {
        Self {
            place: plan.place.clone(),
            source: plan.source.name.clone(),
            topic: plan.source.topic.clone(),
            key: Vec::new(),
            id: plan.source.design.as_ref().map(|design| design.id.clone()),
            like: plan.like,
            made,
            finished: false,
            columns: Vec::new(),
            parts: Vec::new(),
            own_key: Vec::new(),
            built: Vec::new(),
            declined: Vec::new(),
        }
    }

    pub fn row_name(place: &Place) -> String {
        format!("{CLAIM}{}", json(&(&place.schema, &place.table)))
    }

    /// A plan that is good for taking fittings off, also where the source's table has gone.
    pub fn bare_plan(&self) -> TablePlan {
        TablePlan {
            place: self.place.clone(),
            source: Arc::new(Table::new("", self.source.clone(), Vec::new(), Vec::new())),
            like: self.like,
            renamed: false,
            columns: Vec::new(),
            key: Vec::new(),
            history: false,
        }
    }

    /// Follows a column's new name wherever we mention it.
    pub fn rename(&mut self, from: &Name, to: &Name) {
        let fittings = self
            .built
            .iter_mut()
            .flat_map(|built| &mut built.fitting.columns);
        let columns = self.columns.iter_mut().map(|kept| &mut kept.name);
        let names = fittings
            .chain(columns)
            .chain(&mut self.own_key)
            .chain(&mut self.key);
        names
            .filter(|name| *name == from)
            .for_each(|name| name.clone_from(to));
    }
}
