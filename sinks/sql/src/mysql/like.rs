//! What a table keeps when its source is MySQL or MariaDB too.
//!
//! Such a source tells of a change of type at its place in the log. The target's rows are then the
//! source's, so the same ALTER does the same to them, and no column needs room for two types. Only
//! details such as a collation come from today's server, and may be ahead of the rows.

use rowtide_client_mysql::design::native::{
    Extras, Native, NativeColumn, NativeFitting, NativeTable,
};
use rowtide_client_mysql::design::shown::{Check, Generation};
use rowtide_client_mysql::design::words::{names_in, replace_names, same};
use rowtide_client_mysql::{number, quote_ident};
use rowtide_model::design::{Fitting, FittingKind};
use rowtide_model::{Name, Result};

use super::catalog::{Catalog, Definition};
use super::draft::{Draft, is_called};
use super::session::MysqlSession;
use super::types::{SqlType, exact_collation, tells_wide_labels};
use crate::dialect::{ColumnPlan, ColumnWish, TablePlan};

const UNKNOWN_COLLATION: u16 = 1273;

pub fn native_of(fitting: &Fitting, like: bool) -> Option<NativeFitting> {
    NativeFitting::read(fitting.native.as_ref().filter(|_| like))
}

fn native_table(plan: &TablePlan) -> Option<NativeTable> {
    let design = plan.source.design.as_ref().filter(|_| plan.like)?;
    NativeTable::read(design.native.as_ref())
}

/// The source's primary key, with its prefixes and its order.
pub fn key_body(plan: &TablePlan) -> Option<String> {
    let (columns, body) = native_table(plan)?.key?;
    let is_exact = |it: &ColumnPlan| it.design.is_some() || !columns.contains(&it.name);
    (columns == plan.key && plan.columns.iter().all(is_exact)).then_some(body)
}

/// The collations of a character set that tell most texts apart, the better one first.
fn finest(charset: &str) -> [String; 3] {
    ["0900_bin", "nopad_bin", "bin"].map(|kind| format!("{charset}_{kind}"))
}

impl MysqlSession {
    async fn has_collation(&mut self, collation: &str) -> Result<bool> {
        if !self.collations.contains_key(collation) {
            let sql = format!("DO NULL COLLATE {}", quote_ident(collation));
            let has = match self.connection.execute(sql).await {
                Err(error) if error.is_transient() => return Err(error),
                // It is looked up before it is found not to suit NULL.
                outcome => outcome.err().and_then(|it| number(&it)) != Some(UNKNOWN_COLLATION),
            };
            self.collations.insert(collation.into(), has);
        }
        Ok(self.collations[collation])
    }

    /// The source's collation, or else one under which no two of its keys are the same.
    async fn collation_for(
        &mut self,
        own: Option<String>,
        charset: &str,
    ) -> Result<Option<String>> {
        let binary = (charset == "binary").then(|| charset.to_owned());
        for collation in own.into_iter().chain(binary).chain(finest(charset)) {
            if self.has_collation(&collation).await? {
                return Ok(Some(collation));
            }
        }
        Ok(None)
    }

    /// The source's own type, if this server has it.
    pub async fn own_type(&mut self, wish: &ColumnWish<'_>) -> Result<Option<SqlType>> {
        let design = wish.design.filter(|_| wish.system == "mysql");
        let Some(native) = design.and_then(|it| NativeColumn::read(it.native.as_ref())) else {
            return Ok(None);
        };
        let (server, mut ty) = (self.server(), SqlType::parse(&native.ty, ""));
        let since = |version| server.is_mariadb && server.version >= version;
        let is_known = match &*ty.base {
            "json" => !server.is_mariadb,
            "uuid" => since((10, 7, 0)),
            "inet4" => since((10, 10, 0)),
            "inet6" => server.is_mariadb,
            "vector" => !server.is_mariadb && server.version >= (9, 0, 0) || since((11, 7, 0)),
            "enum" | "set" => {
                let is_wide = ty.arguments.chars().any(|it| it.len_utf8() == 4);
                !ty.arguments.contains(r"\0") && (!is_wide || tells_wide_labels(server))
            }
            "decimal" => server.is_mariadb || ty.argument(1) <= 30,
            _ => true,
        };
        let is_flag = ty.base == "tinyint" && ty.arguments == "1" && !ty.unsigned;
        if !server.is_mariadb && ty.is_integer() && !ty.zerofill && !is_flag {
            ty.arguments.clear();
        }
        if let Some(charset) = &native.charset {
            let own = self.collation_for(native.collation, charset).await?;
            let Some(collation) = own else {
                return Ok(None);
            };
            ty.collation = collation;
        }
        Ok(is_known.then_some(ty))
    }

    /// A table without columns.
    pub async fn new_table(&mut self, plan: &TablePlan) -> Result<Catalog> {
        let NativeTable {
            collation, comment, ..
        } = native_table(plan).unwrap_or_default();
        let is_known = !collation.is_empty() && self.has_collation(&collation).await?;
        Ok(Catalog {
            name: plan.place.table.clone(),
            collation: if is_known {
                collation
            } else {
                exact_collation(self.server()).into()
            },
            comment,
            ..Catalog::default()
        })
    }

    /// `None` if the source cannot tell.
    fn extras(&self, column: &ColumnPlan, plan: &TablePlan) -> Option<Extras> {
        let native = NativeColumn::read(column.design.as_ref()?.native.as_ref())?;
        let is_mariadb = self.server().is_mariadb;
        let arrives = |name: &Name| {
            let mut columns = plan.columns.iter();
            columns.any(|it| same(&it.name, name) && it.design.is_some())
        };
        // Otherwise it is an ordinary column, and gets the source's values.
        let is_computed = |generation: &Generation| {
            native.is_mariadb == is_mariadb
                && !plan.key.contains(&column.name)
                && names_in(&generation.expression).iter().all(arrives)
        };
        let mut extras = native
            .extras
            .or((!native.is_generated).then(Extras::default))?;
        extras.generated.take_if(|it| !is_computed(it));
        extras.srid.take_if(|_| is_mariadb);
        Some(extras)
    }

    pub fn new_column(&self, column: &ColumnPlan, plan: &TablePlan) -> Definition {
        let mut new = Definition::new(&column.name, SqlType::of(&column.ty));
        let (extras, traits) = (
            self.extras(column, plan).unwrap_or_default(),
            &mut new.traits,
        );
        (traits.generated, traits.invisible) = (extras.generated, extras.invisible);
        (traits.srid, traits.comment) = (extras.srid, extras.comment);
        new
    }

    /// Follows what would otherwise give a column other values than the source's, or refuse some.
    pub fn follow_expressions(&self, draft: &mut Draft, plan: &TablePlan) {
        for column in &plan.columns {
            let Some(extras) = self.extras(column, plan) else {
                continue;
            };
            draft.change(&column.name, |Definition { traits, .. }| {
                traits
                    .srid
                    .take_if(|srid| extras.srid.as_ref() != Some(srid));
                // No ALTER makes a virtual column a stored or an ordinary one.
                let stored = extras.generated.as_ref().is_none_or(|it| it.stored);
                if traits
                    .generated
                    .as_ref()
                    .is_some_and(|it| it.stored == stored)
                {
                    traits.generated = extras.generated;
                }
            });
        }
    }

    pub fn add_native(&self, fitting: &Fitting, native: NativeFitting, draft: &mut Draft) {
        match native {
            NativeFitting::Default { value, on_update } => {
                let name = fitting.columns.first().map_or("", |name| name);
                draft.change(name, |Definition { traits, .. }| {
                    (traits.default, traits.on_update) = (value, on_update);
                });
            }
            NativeFitting::Index { kind, body } => {
                draft.add_index(&fitting.name, &kind, fitting.columns.clone(), Some(body));
            }
            NativeFitting::Check {
                body,
                within: Some(column),
            } if self.server().is_mariadb => {
                draft.change(&column, |column| column.traits.check = Some(body));
            }
            NativeFitting::Check { body, .. } => {
                let (table, name) = (&mut draft.wanted, fitting.name.clone());
                if !(table.checks.iter()).any(|it| is_called(&it.name, &name, &table.name)) {
                    table.checks.push(Check { name, body });
                }
            }
        }
    }
}

/// Takes off the parts of a fitting that only a like source gives.
pub fn remove(fitting: &Fitting, draft: &mut Draft) {
    match native_of(fitting, draft.like) {
        Some(NativeFitting::Default { .. }) => {
            let name = fitting.columns.first().map_or("", |name| name);
            draft.change(name, |column| column.traits.on_update = None);
        }
        Some(NativeFitting::Check { within, .. }) => {
            let table = &mut draft.wanted;
            let count = table.checks.len();
            (table.checks).retain(|it| !is_called(&it.name, &fitting.name, &table.name));
            if let Some(name) = within.filter(|_| table.checks.len() == count) {
                draft.change(&name, |column| column.traits.check = None);
            }
        }
        _ => {}
    }
}

/// A column that the source has dropped must not hold on to others. A virtual one has no values.
pub fn retire(name: &str, draft: &mut Draft) {
    let generation = draft
        .wanted
        .column(name)
        .and_then(|it| it.traits.generated.as_ref());
    match generation.map(|it| it.stored) {
        _ if !draft.like => {}
        Some(false) => draft.drop_column(name),
        _ => draft.change(name, |Definition { traits, .. }| {
            (traits.generated, traits.on_update) = (None, None);
        }),
    }
}

/// The clauses that rename a column. MySQL wants the expressions that use it changed with it.
pub fn renaming(table: &Catalog, from: &str, to: &str) -> String {
    let renamed =
        |sql: &str| replace_names(sql, |it| quote_ident(if same(it, from) { to } else { it }));
    let mut clauses = vec![format!(
        "RENAME COLUMN {} TO {}",
        quote_ident(from),
        quote_ident(to)
    )];
    for column in &table.columns {
        let mut changed = column.clone();
        let traits = &mut changed.traits;
        let expression = traits.generated.iter_mut().map(|it| &mut it.expression);
        expression
            .chain(&mut traits.default)
            .for_each(|sql| *sql = renamed(sql));
        if changed != *column {
            clauses.push(format!("MODIFY {}", changed.sql(&table.collation)));
        }
    }
    clauses.join(", ")
}

/// `AUTO_INCREMENT` needs an index at once. If the key is not that, it gets the source's own.
pub fn index_for_numbering(column: &Name, draft: &mut Draft, plan: &TablePlan) {
    let leads = |columns: &[Name]| columns.first() == Some(column);
    if draft
        .wanted
        .indexes
        .iter()
        .any(|index| leads(&index.columns))
    {
        return;
    }
    let is_there = |name: &Name| draft.wanted.column(name).is_some();
    let mut fittings = plan
        .source
        .design
        .iter()
        .flat_map(|design| &design.fittings);
    let index = fittings.find(|it| {
        matches!(it.kind, FittingKind::Index { plain: true, .. })
            && leads(&it.columns)
            && it.columns.iter().all(is_there)
    });
    if let Some(index) = index
        && let Some(NativeFitting::Index { kind, body }) = native_of(index, plan.like)
    {
        draft.add_index(&index.name, &kind, index.columns.clone(), Some(body));
    }
}

/// MariaDB hides no column that an INSERT must fill.
pub fn show_required(draft: &mut Draft) {
    for Definition { traits, .. } in &mut draft.wanted.columns {
        traits.invisible &= !traits.not_null || traits.default.is_some() || traits.auto_increment;
    }
}

/// `ty` without what is known only as of today.
fn without_details(ty: &SqlType) -> SqlType {
    let is_float = matches!(&*ty.base, "float" | "double");
    let has_width = is_float || ty.is_integer();
    SqlType {
        base: ty.base.clone(),
        arguments: if has_width { "" } else { &ty.arguments }.into(),
        unsigned: ty.unsigned && ty.is_integer(),
        zerofill: false,
        collation: ty.charset().into(),
    }
}

pub fn is_same_but_details(left: &SqlType, right: &SqlType) -> bool {
    without_details(left) == without_details(right)
}

/// `wanted`, but where its details are new, with ones that let in the rows of both.
pub fn in_step(present: &SqlType, mut wanted: SqlType, in_key: bool) -> SqlType {
    if wanted.collation != present.collation && wanted.charset() == present.charset() {
        let finest = finest(wanted.charset());
        let rank = |collation: &str| {
            let pads = !collation.contains("0900") && !collation.contains("nopad");
            (finest.iter().any(|it| it == collation), !pads)
        };
        // Elsewhere than in a key, a collation refuses nothing.
        wanted.collation = match (rank(&present.collation), rank(&wanted.collation)) {
            _ if !in_key => present.collation.clone(),
            ((true, old), (_, new)) if old >= new => present.collation.clone(),
            ((_, old), (true, new)) if new >= old => wanted.collation,
            ((_, false), (_, false)) => finest[2].clone(),
            _ if [present, &wanted]
                .iter()
                .any(|it| it.collation.contains("0900")) =>
            {
                finest[0].clone()
            }
            _ => finest[1].clone(),
        };
    }
    let limits = |ty: &SqlType| (ty.base.clone(), ty.arguments.clone(), ty.unsigned);
    if !wanted.is_integer() && limits(&wanted) != limits(present) {
        let collation = std::mem::take(&mut wanted.collation);
        wanted = SqlType {
            collation,
            ..without_details(&wanted)
        };
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_from_today_waits_unless_it_lets_in_more() {
        let ty = |sql: &str| {
            let (text, collation) = sql.split_once(" / ").unwrap_or((sql, ""));
            SqlType::parse(text, collation)
        };
        for (present, wanted, in_key, expected) in [
            ("int", "bigint unsigned", true, "bigint unsigned"),
            ("float(7,2)", "float(9,4)", false, "float"),
            (
                "decimal(5,2)",
                "decimal(9,2) unsigned",
                false,
                "decimal(9,2)",
            ),
            (
                "char(1) / latin1_bin",
                "char(2) / ascii_bin",
                false,
                "char(2) / ascii_bin",
            ),
            (
                "char(1) / latin1_swedish_ci",
                "char(2) / latin1_bin",
                false,
                "char(2) / latin1_swedish_ci",
            ),
            (
                "char(1) / latin1_swedish_ci",
                "char(1) / latin1_bin",
                true,
                "char(1) / latin1_bin",
            ),
            (
                "char(1) / latin1_bin",
                "char(1) / latin1_swedish_ci",
                true,
                "char(1) / latin1_bin",
            ),
            (
                "char(1) / latin1_danish_ci",
                "char(1) / latin1_swedish_ci",
                true,
                "char(1) / latin1_bin",
            ),
            (
                "char(1) / utf8mb4_0900_ai_ci",
                "char(1) / utf8mb4_bin",
                true,
                "char(1) / utf8mb4_0900_bin",
            ),
        ] {
            assert_eq!(
                in_step(&ty(present), ty(wanted), in_key),
                ty(expected),
                "{present} to {wanted}"
            );
        }
    }
}
