//! Puts fittings on and takes them off: by their native text between like databases, else by
//! their neutral fields.

use rowtide_client_postgres::design::native::{
    Definition, Native, NativeFitting, Numbering, Qualified,
};
use rowtide_client_postgres::{quote_ident, quote_literal};
use rowtide_model::design::{Fitting, FittingKind, Literal, PARTITION_SLOT, Preset};
use rowtide_model::{Error, Name, Result, Value};

use super::ddl::oid_of;
use super::state::schema_of;
use super::types::Resolved;
use super::{Work, sequences};
use crate::dialect::{Fitted, Form, Holds, standard};

/// Leaves room for a suffix in the name of a sequence.
const LONGEST_STEM: usize = 55;

pub fn carries(fitting: &Fitting, like: bool) -> bool {
    if like && fitting.native.is_some() {
        return true;
    }
    match fitting.kind {
        _ if fitting.slot.starts_with(PARTITION_SLOT) => false,
        FittingKind::Default(None) | FittingKind::Check => false,
        FittingKind::Index { plain, .. } => plain,
        _ => true,
    }
}

pub fn not_carried() -> Error {
    Error::stop("only the source's own system can make it")
}

/// What a message calls it.
pub fn title(fitting: &Fitting) -> String {
    let (name, columns) = (&fitting.name, fitting.columns.join(", "));
    match fitting.kind {
        FittingKind::NotNull => format!("NOT NULL on {columns}"),
        FittingKind::Default(_) => format!("the default of {columns}"),
        FittingKind::AutoIncrement => format!("the numbering of {columns}"),
        FittingKind::Index { .. } => format!("the index {name}"),
        FittingKind::Check => format!("the check {name}"),
        FittingKind::ForeignKey { .. } => format!("the foreign key {name}"),
    }
}

impl Work<'_> {
    pub(super) fn native_fitting(&self, fitting: &Fitting) -> Result<Option<NativeFitting>> {
        let native = fitting.native.as_deref().filter(|_| self.plan.like);
        native.map(NativeFitting::from_text).transpose()
    }

    /// The table or partition that has the fitting. `None` if the target lacks that partition.
    async fn bearer(&mut self, native: Option<&NativeFitting>) -> Result<Option<String>> {
        let Some(partition) = native.and_then(|native| native.partition.as_ref()) else {
            return Ok(Some(self.name.clone()));
        };
        let name = partition.to_string();
        let attached = format!(
            "pg_partition_ancestors({}) WHERE relid = {}",
            oid_of(&name),
            self.oid
        );
        Ok(self.ddl.exists(&attached).await?.then_some(name))
    }

    /// NOT NULL is set beforehand, for all columns at once.
    pub(super) async fn add(&mut self, fitted: &Fitted) -> Result<()> {
        let fitting = &fitted.fitting;
        let native = self.native_fitting(fitting)?;
        let Some(table) = self.bearer(native.as_ref()).await? else {
            return Ok(());
        };
        if !fitting.name.is_empty() && self.has_named(&table, &fitting.name).await? {
            return Ok(());
        }
        let column = fitting.columns.first().map_or("", |name| name);
        let name = Some(&*fitting.name);
        match (native.map(|native| native.definition), &fitting.kind) {
            (_, FittingKind::NotNull) => Ok(()),
            (Some(Definition::Default { expression, owns }), _) => {
                self.own(column, &owns).await?;
                self.set_default(column, &expression).await
            }
            (
                Some(Definition::Identity {
                    always,
                    sequence,
                    numbering,
                }),
                _,
            ) => {
                let own = Some((&sequence, &numbering));
                self.add_identity(column, always, own).await
            }
            (Some(Definition::ForeignKey { before, after }), _) => {
                let other = fitted.refers_to.as_ref().ok_or_else(not_carried)?;
                let other = self.dialect.qualified(other);
                let key = Definition::Constraint(format!("{before} REFERENCES {other}{after}"));
                self.add_named(&table, name, &key).await
            }
            (Some(definition), _) => self.add_named(&table, name, &definition).await,
            (None, FittingKind::Default(Some(Preset::Now))) => {
                self.set_default(column, "CURRENT_TIMESTAMP").await
            }
            (None, FittingKind::Default(Some(Preset::Literal(literal)))) => {
                let Some(present) = self.present(column).await? else {
                    return Ok(());
                };
                let constant = self.constant(literal, &present.ty)?;
                self.set_default(column, &constant).await
            }
            (None, FittingKind::AutoIncrement) => self.add_identity(column, false, None).await,
            (None, FittingKind::Index { plain: true, .. }) => {
                let sql = standard::create_index(self.dialect, &self.plan.place, fitted);
                self.ddl.run(&sql).await
            }
            (None, _) => {
                let (key, reactions) =
                    standard::foreign_key(self.dialect, fitted).ok_or_else(not_carried)?;
                self.alter(&[format!("ADD {key} {reactions}")]).await
            }
        }
    }

    pub(super) async fn remove(&mut self, Fitted { fitting, .. }: &Fitted) -> Result<()> {
        let action = match fitting.kind {
            FittingKind::NotNull => "DROP NOT NULL",
            FittingKind::Default(_) | FittingKind::AutoIncrement => "DROP DEFAULT",
            _ => {
                let native = self.native_fitting(fitting)?;
                // The index may have become the table's key.
                let is_key = (self.native.key.iter()).any(|key| key.name == fitting.name);
                return match self.bearer(native.as_ref()).await? {
                    Some(table) if !is_key || !self.is_key(&fitting.columns) => {
                        self.drop_named(&table, &fitting.name).await
                    }
                    _ => Ok(()),
                };
            }
        };
        let column = fitting.columns.first().map_or("", |name| name);
        let Some(present) = self.present(column).await? else {
            return Ok(());
        };
        let action = match fitting.kind {
            FittingKind::NotNull if present.identity || !present.keys.is_empty() => return Ok(()),
            FittingKind::AutoIncrement if present.identity => "DROP IDENTITY",
            FittingKind::Default(_) | FittingKind::AutoIncrement
                if present.identity || present.expression.is_some() =>
            {
                return Ok(());
            }
            _ => action,
        };
        let clause = format!("ALTER {} {action}", quote_ident(column));
        self.alter(&[clause]).await
    }

    fn is_key(&self, columns: &[Name]) -> bool {
        !self.plan.key.is_empty() && columns.starts_with(&self.plan.key)
    }

    pub(super) fn constant(&self, literal: &Literal, ty: &Resolved) -> Result<String> {
        let column = ty.column("".into());
        standard::constant(self.dialect, literal, &column.ty.holds, |value| {
            let Value::List(_) = value else {
                return Ok(None);
            };
            let mut text = Vec::new();
            (self.dialect).encode(value, &column, Form::Plain, &mut text)?;
            Ok(Some(quote_literal(&String::from_utf8_lossy(&text))))
        })
    }

    async fn set_default(&mut self, column: &str, expression: &str) -> Result<()> {
        let present = self.present(column).await?;
        if present.is_none_or(|present| present.identity || present.expression.is_some()) {
            return Ok(());
        }
        let clause = format!("ALTER {} SET DEFAULT {expression}", quote_ident(column));
        self.alter(&[clause]).await
    }

    /// Makes the sequences the column's own. They may have gone with an earlier column or identity.
    async fn own(&mut self, column: &str, sequences: &[(Qualified, Numbering)]) -> Result<()> {
        for (name, numbering) in sequences {
            if !self.ddl.is_taken(&name.0, &name.1).await? {
                self.ddl.ensure_schema(&name.0).await?;
                let definition = sequences::definition(name, numbering);
                (self.ddl.run(&format!("CREATE SEQUENCE {definition}"))).await?;
            }
            // Postgres asks for the same schema and owner.
            let may = format!(
                "pg_class s JOIN pg_class t USING (relnamespace, relowner) WHERE s.oid = {} AND t.oid = {}
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = s.tableoid AND objid = s.oid AND refclassid = classid)",
                oid_of(&name.to_string()),
                self.oid
            );
            if self.ddl.exists(&may).await? {
                if sequences.len() == 1 {
                    self.for_owned(column, "ALTER SEQUENCE %s OWNED BY NONE", None)
                        .await?;
                }
                let owner = format!("{}.{}", self.name, quote_ident(column));
                (self
                    .ddl
                    .run(&format!("ALTER SEQUENCE {name} OWNED BY {owner}")))
                .await?;
            }
        }
        Ok(())
    }

    /// Runs a statement for each serial sequence of the column, or for just the one named.
    async fn for_owned(
        &mut self,
        column: &str,
        statement: &str,
        only: Option<&Qualified>,
    ) -> Result<()> {
        let only = only.map_or("seqrelid".to_owned(), |name| oid_of(&name.to_string()));
        self.ddl
            .run_each(&format!(
                "SELECT format('{statement}', seqrelid::regclass) FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                 JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
                 WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'a'
                   AND refobjid = {} AND attname = {} AND seqrelid = {only}",
                self.oid,
                quote_literal(column)
            ))
            .await
    }

    /// For a type that cannot be an identity, such as the one that holds a `bigint unsigned`.
    async fn number_by_sequence(&mut self, column: &str) -> Result<()> {
        self.for_owned(column, "DROP SEQUENCE %s CASCADE", None)
            .await?;
        let (schema, table) = (schema_of(&self.plan.place), &self.plan.place.table);
        let stem = format!("{table}_{column}");
        let stem = &stem[..stem.floor_char_boundary(LONGEST_STEM)];
        let mut name = format!("{stem}_seq");
        for number in 1.. {
            if !self.ddl.is_taken(schema, &name).await? {
                break;
            }
            name = format!("{stem}_seq{number}");
        }
        let name = format!("{}.{}", quote_ident(schema), quote_ident(&name));
        let owner = format!("{}.{}", self.name, quote_ident(column));
        (self
            .ddl
            .run(&format!("CREATE SEQUENCE {name} OWNED BY {owner}")))
        .await?;
        let next = format!("nextval({}::regclass)", quote_literal(&name));
        self.set_default(column, &next).await
    }

    async fn add_identity(
        &mut self,
        column: &str,
        always: bool,
        own: Option<(&Qualified, &Numbering)>,
    ) -> Result<()> {
        let Some(present) = self.present(column).await? else {
            return Ok(());
        };
        if present.identity || present.expression.is_some() {
            return Ok(());
        }
        if own.is_none() && matches!(present.ty.holds(), Holds::Decimal { scale: 0, .. }) {
            return self.number_by_sequence(column).await;
        }
        if !matches!(present.ty.holds(), Holds::Int { .. }) || present.ty.sql != present.ty.base {
            let place = &self.plan.place;
            tracing::warn!(
                "{place}.{column} is no plain integer in the target, so it is not numbered there"
            );
            return Ok(());
        }
        let quoted = quote_ident(column);
        let prepare = format!("ALTER {quoted} DROP DEFAULT, ALTER {quoted} SET NOT NULL");
        self.alter(&[prepare]).await?;
        let mut options = String::new();
        if let Some((name, numbering)) = own {
            options = sequences::options(numbering);
            // The source has turned a serial column into an identity.
            self.for_owned(column, "DROP SEQUENCE %s", Some(name))
                .await?;
            if !self.plan.renamed
                && *name.0 == *schema_of(&self.plan.place)
                && !self.ddl.is_taken(&name.0, &name.1).await?
            {
                options += &format!(" SEQUENCE NAME {name}");
            }
            options = format!(" ({options})");
        }
        let when = if always { "ALWAYS" } else { "BY DEFAULT" };
        let clause = format!("ALTER {quoted} ADD GENERATED {when} AS IDENTITY{options}");
        self.alter(&[clause]).await
    }
}
