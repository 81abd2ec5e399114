//! The table that a shape asks for.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::design::{ColumnDesign, Design, Fitting, FittingKind, Literal, PARTITION_SLOT};
use rowtide_model::sink::Target;
use rowtide_model::{
    Context, Error, Field, Name, Op, Result, Schema, Table, TableName, Type, Width, now_ms,
};

use crate::WriteMode;
use crate::dialect::{ColumnPlan, ColumnWish, Dialect, Fitted, Place, Session, TablePlan};
use crate::lease::Tenure;

/// Whether a shape is the source's table of today, or one that some records have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    Today,
    Some,
}

pub struct Wanted {
    pub plan: TablePlan,
    /// One for each of the plan's columns but a history's own.
    pub inputs: Vec<Wish>,
    /// Set for [`Tense::Today`] in a mirror. Columns are then known by their ids, not their names.
    pub design: Option<Arc<Design>>,
    pub fittings: Vec<Fitted>,
    /// When the source had this shape, in milliseconds since 1970.
    pub seen_ms: i64,
    /// What the first record of this shape does.
    pub op: Option<Op>,
    /// Whether that record belongs to a copy, which also its truncate does.
    pub copied: bool,
}

pub struct Wish {
    pub field: Field,
    pub id: Option<u32>,
    pub older_rows: Option<Literal>,
    pub chosen: Option<String>,
    pub key_width: Option<usize>,
    /// Whether it has only been null. It fills a column that is there, and cannot make or alter one.
    pub is_untyped: bool,
}

/// The table of a target, and the fields of its rows.
pub fn table_of(target: &Target) -> Result<(&Arc<Table>, &[Field])> {
    let found = target
        .shape
        .table
        .as_ref()
        .zip(target.shape.row().map(Schema::fields));
    found
        .filter(|(_, fields)| !fields.is_empty())
        .ok_or_else(|| {
            Error::bad_record(format!(
                "the records of {} have no columns, so no table can hold them",
                target.topic
            ))
            .help("leave it out")
        })
}

/// `named` says whether the user has given a template for the tables' names.
pub fn place_of(dialect: &dyn Dialect, named: bool, target: &Target) -> Result<Place> {
    let (table, _) = table_of(target)?;
    Ok(match named || target.topic != table.topic {
        true => dialect.place_named(&target.topic),
        false => dialect.place(&table.name),
    })
}

impl Tenure {
    pub fn place_of(&self, target: &Target) -> Result<Place> {
        let place = place_of(&*self.dialect, self.named, target)?;
        for name in place.schema.iter().chain([&place.table]) {
            self.check_name(name, "give `destination` a template that makes another")?;
        }
        Ok(place)
    }

    /// What a place is among others, where letter case does not count.
    pub fn folded(&self, place: &Place) -> Place {
        match self.dialect.traits().ignores_case {
            true => Place {
                schema: place.schema.clone(),
                table: place.table.to_lowercase().into(),
            },
            false => place.clone(),
        }
    }

    /// Postgres would cut a long name short, and two might end up the same.
    fn check_name(&self, name: &str, remedy: &str) -> Result<()> {
        let traits = self.dialect.traits();
        let longest = traits.longest_name;
        let (length, unit) = match traits.counts_characters {
            true => (name.chars().count(), "characters"),
            false => (name.len(), "bytes"),
        };
        if name.is_empty() || length > longest || name.contains('\0') {
            let problem = format!(
                "the target cannot have the name {name:.200?}: it takes 1 to {longest} {unit}, and no NUL"
            );
            return Err(Error::bad_record(problem).help(remedy));
        }
        Ok(())
    }

    /// `name`, shortened if it must be, in a way that keeps it apart from others.
    pub fn within_limit(&self, name: &str) -> Name {
        let longest = self.dialect.traits().longest_name;
        if name.len() <= longest {
            return name.into();
        }
        let digest = name.bytes().fold(0u32, |hash, byte| {
            hash.wrapping_mul(31).wrapping_add(byte.into())
        });
        format!(
            "{}_{digest:08x}",
            &name[..name.floor_char_boundary(longest - 9)]
        )
        .into()
    }
}

impl Wanted {
    /// `places` has the tables that a foreign key may refer to.
    pub async fn new(
        tenure: &Tenure,
        session: &mut dyn Session,
        target: &Target,
        tense: Tense,
        places: &HashMap<TableName, Place>,
    ) -> Result<Self> {
        let (dialect, place) = (&*tenure.dialect, tenure.place_of(target)?);
        let (table, fields) = table_of(target)?;
        let design = table.design.clone().filter(|_| tense == Tense::Today);
        let key = target.shape.key.iter().flat_map(Schema::fields);
        let mut plan = TablePlan {
            renamed: place != dialect.place(&table.name),
            place,
            source: table.clone(),
            like: dialect.is_like(table),
            columns: Vec::new(),
            key: key.map(|field| field.name.clone()).collect(),
            history: tenure.config.mode == WriteMode::History,
        };
        let is_untyped = |field: &Field| table.basis.is_inferred() && field.schema.ty == Type::Any;
        if let Some(name) = plan.key.iter().find(|name| {
            fields
                .iter()
                .all(|field| field.name != **name || is_untyped(field))
        }) {
            return Err(Error::bad_record(format!(
                "the key of {} has a field {name}, and its rows do not",
                table.name
            )));
        }
        let all = design.iter().flat_map(|design| &design.fittings);
        let fittings = Vec::from_iter(
            all.filter_map(|fitting| carried(tenure, &plan, fields, fitting, places)),
        );

        let mut inputs = Vec::new();
        let own = history_fields(tenure);
        for (index, field) in fields.iter().chain(&own).enumerate() {
            let name = &field.name;
            tenure.check_name(name, "leave the column out with column.exclude.list")?;
            let is_same = |other: &ColumnPlan| {
                other.name == *name
                    || (dialect.traits().ignores_case
                        && other.name.to_lowercase() == name.to_lowercase())
            };
            if plan.columns.iter().any(is_same) {
                let error = Error::stop(format!(
                    "{} would have two columns named {name}",
                    plan.place
                ));
                return Err(error.help(match index < fields.len() {
                    true => "leave one out with column.exclude.list",
                    false => "give the history's columns other names, as with --set history.column.prefix=_",
                }));
            }
            let column = design.as_ref().and_then(|design| design.column(name));
            let chosen = tenure
                .config
                .types
                .of_column(&table.name, field.names())
                .map(|(_, sql)| sql);
            let guards = |fitted: &Fitted| {
                use FittingKind::{ForeignKey, Index};
                matches!(
                    fitted.fitting.kind,
                    ForeignKey { .. } | Index { refuses: true, .. }
                ) && fitted.fitting.columns.contains(name)
            };
            // The source's exact type may have no room for what stands in.
            let masked = column.filter(|_| field.masked).map(|column| ColumnDesign {
                native: None,
                ..column.clone()
            });
            let wish = ColumnWish {
                schema: &field.schema,
                system: &table.system,
                design: masked.as_ref().or(column),
                key_width: plan.key.contains(name).then_some(plan.key.len()),
                indexed: fittings.iter().any(guards),
                chosen,
            };
            let ty = session.column_type(&wish).await;
            let ty =
                ty.during(|| format!("cannot choose a type for column {name} of {}", plan.place))?;
            let unaltered = column.filter(|_| !field.masked);
            let native = unaltered.filter(|_| plan.like && chosen.is_none());
            plan.columns.push(ColumnPlan {
                name: name.clone(),
                ty,
                design: native.cloned(),
            });
            inputs.push(Wish {
                field: field.clone(),
                id: column.map(|column| column.id),
                older_rows: unaltered.and_then(|column| column.older_rows.clone()),
                chosen: chosen.map(str::to_owned),
                key_width: wish.key_width,
                is_untyped: is_untyped(field) && chosen.is_none(),
            });
        }
        inputs.truncate(fields.len());
        Ok(Self {
            plan,
            inputs,
            design,
            fittings,
            seen_ms: target.first.map_or_else(now_ms, |first| first.committed_ms),
            op: target.first.and_then(|first| first.op),
            copied: target.first.is_some_and(|first| first.copied),
        })
    }

    /// The columns of the index by which rows are found.
    pub fn index(&self) -> Vec<Name> {
        let valid_to = self
            .plan
            .columns
            .last()
            .filter(|_| self.plan.history && !self.plan.key.is_empty());
        self.plan
            .key
            .iter()
            .chain(valid_to.map(|column| &column.name))
            .cloned()
            .collect()
    }
}

/// In the order that [`Layout::valid_to`](crate::dialect::Layout::valid_to) counts on.
pub fn history_fields(tenure: &Tenure) -> Vec<Field> {
    if tenure.config.mode == WriteMode::Mirror {
        return Vec::new();
    }
    let columns = [
        ("valid_from", Type::Instant),
        ("operation", Type::Text),
        ("change_order", Type::Int(Width::W64)),
        ("valid_to", Type::Instant),
    ];
    let prefix = &tenure.config.history_prefix;
    columns
        .map(|(name, ty)| Field::new(format!("{prefix}{name}"), Schema::optional(ty)))
        .into()
}

/// The fitting as the target is to have it, unless the target or the transforms rule it out.
fn carried(
    tenure: &Tenure,
    plan: &TablePlan,
    fields: &[Field],
    fitting: &Fitting,
    places: &HashMap<TableName, Place>,
) -> Option<Fitted> {
    let arrives = |name: &Name| {
        fields
            .iter()
            .any(|field| field.name == *name && !field.masked)
    };
    let has_partitions = plan.like && !plan.renamed;
    // The source may turn some of its values into NULL on purpose.
    let gets_nulls = |field: &Field| field.schema.optional && fitting.columns.contains(&field.name);
    if !fitting.columns.iter().all(arrives)
        || (fitting.kind == FittingKind::NotNull && plan.source.columns.iter().any(gets_nulls))
        || (fitting.slot.starts_with(PARTITION_SLOT) && !has_partitions)
        || !tenure.dialect.carries(fitting, plan.like)
    {
        return None;
    }
    let refers_to = match &fitting.kind {
        FittingKind::ForeignKey { table, .. } => Some(places.get(table)?.clone()),
        _ => None,
    };
    let name = name_in_target(tenure, plan, fitting);
    Some(Fitted {
        fitting: Fitting {
            name,
            ..fitting.clone()
        },
        refers_to,
    })
}

/// Elsewhere a name that is unique in the source may meet another table's.
fn name_in_target(tenure: &Tenure, plan: &TablePlan, fitting: &Fitting) -> Name {
    let (name, source) = (&fitting.name, &plan.source);
    let is_index = matches!(fitting.kind, FittingKind::Index { .. });
    let is_apart = !plan.renamed || (is_index && tenure.dialect.names_indexes_by_table());
    if name.is_empty() || (plan.like && is_apart) {
        return name.clone();
    }
    let is_free = |own: &&str| {
        let mut all = source.design.iter().flat_map(|design| &design.fittings);
        all.all(|other| *other.name != **own)
    };
    let own = name.strip_prefix(&*source.name.table);
    let own = own.and_then(|rest| rest.strip_prefix('_')).filter(is_free);
    // In a source without schemas an index may be named like a foreign key, and `user` may have an
    // index `role` beside a table `user_role`.
    let suffix = match is_index && source.name.schema.is_none() {
        true => "_idx",
        false => "",
    };
    let (table, own) = (&plan.place.table, own.unwrap_or(name));
    tenure.within_limit(&format!("{table}_{own}{suffix}"))
}
