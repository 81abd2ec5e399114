//! Alters a table. Neighbouring alterations that would each read all of it share one statement.

use std::mem::discriminant;

use rowtide_client_postgres::design::native::{Definition, Qualified};
use rowtide_client_postgres::{Connection, quote_ident, quote_literal};
use rowtide_model::design::{FittingKind, Literal};
use rowtide_model::{Context, Name, Result};
use serde::Deserialize;

use super::fittings::title;
use super::state::schema_of;
use super::types::{RESOLVED, Resolved};
use super::{Catalog, Work, native_of};
use crate::dialect::{Alteration, ColumnPlan, ColumnType, Dialect, Holds, Place, TablePlan};

/// Gives index builds as much as the server's shared buffers, up to 512 MB. Several may run at once.
/// And the commit does not wait for the disk, as a thousand tables would make it a thousand times.
const HASTE: &str = "
    SELECT set_config('maintenance_work_mem', greatest(
        pg_size_bytes(current_setting('maintenance_work_mem')),
        least(pg_size_bytes(current_setting('shared_buffers')), 512 << 20)) / 1024 || 'kB', true),
        set_config('synchronous_commit', 'off', true)";

/// A column as the target has it just now.
#[derive(Deserialize)]
pub(super) struct Present {
    #[serde(rename = "type")]
    pub ty: Resolved,
    pub identity: bool,
    /// The indexes that keep it NOT NULL: a primary key, or the replica identity.
    pub keys: Vec<Name>,
    /// What generates it.
    pub expression: Option<String>,
    is_virtual: bool,
    /// The generated columns that read it.
    readers: Vec<Name>,
}

impl Catalog {
    pub async fn alter(
        &mut self,
        dialect: &dyn Dialect,
        connection: &mut Connection,
        table: &TablePlan,
        alterations: &[Alteration],
    ) -> Result<()> {
        if alterations.is_empty() {
            return Ok(());
        }
        connection.execute(HASTE).await?;
        let mut work = Work::new(self, dialect, connection, table)?;
        let same_run = |left: &Alteration, right: &Alteration| match (left, right) {
            (Alteration::Add(_) | Alteration::AddKey, Alteration::Add(_) | Alteration::AddKey) => {
                true
            }
            (
                Alteration::Remove(_) | Alteration::DropKey(_),
                Alteration::Remove(_) | Alteration::DropKey(_),
            ) => true,
            _ => discriminant(left) == discriminant(right),
        };
        for run in alterations.chunk_by(same_run) {
            if let Err(error) = work.run(run).await {
                return Err(self.explain(error));
            }
        }
        Ok(())
    }
}

impl Work<'_> {
    async fn run(&mut self, run: &[Alteration]) -> Result<()> {
        let place = &self.plan.place;
        (self.set_not_null(run).await).during(|| format!("cannot set NOT NULL in {place}"))?;
        let mut run = Vec::from_iter(run);
        // A foreign key needs an index, and a key or an identity needs NOT NULL.
        run.sort_by_key(|alteration| match alteration {
            Alteration::Remove(fitted) => match fitted.fitting.kind {
                FittingKind::ForeignKey { .. } => 0,
                FittingKind::NotNull => 2,
                _ => 1,
            },
            _ => 1,
        });
        let (mut retyped, mut retypings) = (Vec::new(), Vec::new());
        for alteration in run {
            let outcome = match alteration {
                Alteration::RenameFrom(old) => {
                    self.rename(&qualified(old), &qualified(place)).await
                }
                Alteration::AddColumn(column, older) => {
                    self.add_column(column, older.as_ref()).await
                }
                Alteration::RenameColumn { from, to } => {
                    let clause = format!("RENAME {} TO {}", quote_ident(from), quote_ident(to));
                    self.alter(&[clause]).await
                }
                Alteration::Retype(name, ty) | Alteration::Convert(name, ty) => {
                    retyped.push(format!("{name} to {}", ty.sql));
                    (self.retyping(name, ty).await).map(|clauses| retypings.extend(clauses))
                }
                Alteration::Retire(name) => self.retire(name).await,
                Alteration::DropColumn(name) => self.drop_column(name).await,
                Alteration::AddKey => self.add_key().await,
                Alteration::DropKey(columns) => self.drop_key(columns).await,
                Alteration::Add(fitted) => self.add(fitted).await,
                Alteration::Remove(fitted) => self.remove(fitted).await,
                Alteration::Native { sheds } => self.follow_native(*sheds).await,
            };
            outcome.during(|| format!("cannot {} {place}", deed(alteration)))?;
        }
        (self.alter(&retypings).await)
            .during(|| format!("cannot change {} in {place}", retyped.join(", ")))
    }

    pub(super) async fn present(&mut self, column: &str) -> Result<Option<Present>> {
        let sql = format!(
            "SELECT a.attidentity <> '' AS identity, a.attgenerated = 'v' AS is_virtual,
                 (SELECT ({RESOLVED}) FROM (VALUES (a.atttypid, a.atttypmod, a.attcollation)) given(type, typmod, coll)) AS type,
                 ARRAY(SELECT relname FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = a.attrelid
                       AND (indisprimary OR indisreplident) AND a.attnum = ANY (indkey[0:indnkeyatts - 1])) AS keys,
                 (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                  WHERE adrelid = a.attrelid AND adnum = a.attnum AND a.attgenerated <> '') AS expression,
                 ARRAY(SELECT g.attname FROM pg_attribute g JOIN pg_attrdef ad ON adrelid = g.attrelid AND adnum = g.attnum
                       WHERE g.attrelid = a.attrelid AND g.attgenerated <> '' AND g.attnum <> a.attnum AND EXISTS (
                           SELECT FROM pg_depend WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
                           AND (classid, objid, objsubid) IN ((ad.tableoid, ad.oid, 0), (refclassid, refobjid, g.attnum)))) AS readers
             FROM pg_attribute a WHERE a.attrelid = to_regclass($1) AND a.attname = $2 AND NOT a.attisdropped"
        );
        let found = self.ddl.connection.query(&sql, &[&self.name, column]).await;
        Ok(found?.pop())
    }

    /// One scan serves all columns, and spares the key its own.
    async fn set_not_null(&mut self, run: &[Alteration]) -> Result<()> {
        let columns = run.iter().flat_map(|alteration| match alteration {
            Alteration::Add(fitted) if fitted.fitting.kind == FittingKind::NotNull => {
                &fitted.fitting.columns[..]
            }
            Alteration::AddKey if !self.plan.history => &self.plan.key,
            _ => &[],
        });
        let clause = |name: &Name| format!("ALTER {} SET NOT NULL", quote_ident(name));
        let mut clauses = Vec::from_iter(columns.map(clause));
        clauses.sort_unstable();
        clauses.dedup();
        self.alter(&clauses).await
    }

    async fn add_column(&mut self, column: &ColumnPlan, older: Option<&Literal>) -> Result<()> {
        let ty = (self.catalog.resolve(self.ddl.connection, &column.ty.sql)).await?;
        let default = match older {
            _ if self.generation(column)?.is_some() => None,
            Some(literal) => Some(self.constant(literal, &ty)?),
            // The domain refuses NULL for the rows in the table, as it did at the source.
            None if ty.not_null => self.default_at_source(&column.name)?,
            None => None,
        };
        let default = default.map(|default| format!(" DEFAULT ({default})"));
        let clause = format!(
            "ADD {}{}",
            self.define(column)?,
            default.unwrap_or_default()
        );
        self.alter(&[clause]).await
    }

    fn default_at_source(&self, column: &Name) -> Result<Option<String>> {
        let fittings = self.plan.source.design.iter().flat_map(|it| &it.fittings);
        for fitting in fittings.filter(|fitting| fitting.columns.contains(column)) {
            if let Some(native) = self.native_fitting(fitting)?
                && let Definition::Default { expression, .. } = native.definition
            {
                return Ok(Some(expression));
            }
        }
        Ok(None)
    }

    /// The clauses that give a column another type.
    async fn retyping(&mut self, name: &str, ty: &ColumnType) -> Result<Vec<String>> {
        let Some(old) = self.present(name).await? else {
            return Ok(Vec::new());
        };
        let new = self.catalog.resolve(self.ddl.connection, &ty.sql).await?;
        // Postgres does not retype a column that an expression reads.
        for generated in old.readers.iter().map(|name| &**name).chain([name]) {
            self.drop_expression(generated).await?;
        }
        let column = quote_ident(name);
        if old.identity && !(matches!(ty.holds, Holds::Int { .. }) && new.sql == new.base) {
            self.alter(&[format!("ALTER {column} DROP IDENTITY")])
                .await?;
        }
        let retype = format!("ALTER {column} TYPE {}", new.sql);
        if self.is_assignable(&old.ty, &new).await? {
            return Ok(vec![retype]);
        }
        // The cast has no modifier, since that would cut where the assignment refuses.
        let using = format!("{retype} USING {column}::text::{}", new.base);
        let drop_default = (!old.identity).then(|| format!("ALTER {column} DROP DEFAULT"));
        Ok(Vec::from_iter(drop_default.into_iter().chain([using])))
    }

    async fn is_assignable(&mut self, old: &Resolved, new: &Resolved) -> Result<bool> {
        const FLOATS: [u32; 2] = [700, 701];
        const TEXTS: [u32; 3] = [25, 1042, 1043];
        let same_shape = old.delimiter.is_some() == new.delimiter.is_some();
        if old.base == new.base || (TEXTS.contains(&new.scalar) && new.delimiter.is_none()) {
            return Ok(true);
        }
        // The cast from a float to a number drops digits that its text has.
        if !same_shape || (FLOATS.contains(&old.scalar) && !FLOATS.contains(&new.scalar)) {
            return Ok(false);
        }
        let cast = format!(
            "pg_cast WHERE castsource = {} AND casttarget = {} AND castcontext <> 'e'",
            old.scalar, new.scalar
        );
        self.ddl.exists(&cast).await
    }

    async fn retire(&mut self, name: &str) -> Result<()> {
        self.drop_expression(name).await?;
        let Some(present) = self.present(name).await? else {
            return Ok(());
        };
        for key in &present.keys {
            self.drop_named(&self.name.clone(), key).await?;
        }
        let column = quote_ident(name);
        let source = if present.identity {
            "IDENTITY"
        } else {
            "DEFAULT"
        };
        self.alter(&[format!("ALTER {column} DROP {source}")])
            .await?;
        let mut clauses = vec![format!("ALTER {column} DROP NOT NULL")];
        // A domain may refuse NULL, or fill in a value that the source never had.
        if present.ty.not_null || present.ty.has_default {
            for reader in &present.readers {
                self.drop_expression(reader).await?;
            }
            clauses.push(format!("ALTER {column} TYPE {}", present.ty.modified_base));
        }
        self.alter(&clauses).await
    }

    async fn drop_column(&mut self, name: &str) -> Result<()> {
        let Some(present) = self.present(name).await? else {
            return Ok(());
        };
        for reader in &present.readers {
            self.drop_expression(reader).await?;
        }
        self.alter(&[format!("DROP {}", quote_ident(name))]).await
    }

    /// Makes a generated column a plain one with the same values.
    async fn drop_expression(&mut self, name: &str) -> Result<()> {
        let Some(Present {
            expression: Some(expression),
            is_virtual,
            ty,
            ..
        }) = self.present(name).await?
        else {
            return Ok(());
        };
        let column = quote_ident(name);
        if !is_virtual {
            return self
                .alter(&[format!("ALTER {column} DROP EXPRESSION")])
                .await;
        }
        // A virtual column has no values to keep, so a stored one takes its place.
        let stored = format!(
            "ADD {column} {} GENERATED ALWAYS AS ({expression}) STORED",
            ty.sql
        );
        for clause in [
            format!("DROP {column}"),
            stored,
            format!("ALTER {column} DROP EXPRESSION"),
        ] {
            self.alter(&[clause]).await?;
        }
        Ok(())
    }

    async fn follow_native(&mut self, sheds: bool) -> Result<()> {
        let generated = format!(
            "SELECT attname, pg_get_expr(adbin, adrelid) FROM pg_attribute
             JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE attrelid = to_regclass({}) AND attgenerated <> ''",
            quote_literal(&self.name)
        );
        for [name, expression] in self.ddl.values(&generated).await?.as_chunks().0 {
            let Some(column) = self.planned(name) else {
                continue;
            };
            match native_of(column)?.map(|native| native.generated) {
                Some(Some(at_source)) if at_source.expression != *expression => {
                    if self.ddl.connection.server_version() >= 170_000
                        && self.generation(column)?.is_some()
                    {
                        let (name, new) = (quote_ident(name), at_source.expression);
                        self.alter(&[format!("ALTER {name} SET EXPRESSION AS ({new})")])
                            .await?;
                        continue;
                    }
                    tracing::warn!(
                        "column {name} of {} cannot get the source's new expression, so it is now an ordinary column",
                        self.plan.place
                    );
                    self.drop_expression(name).await?;
                }
                Some(None) => self.drop_expression(name).await?,
                _ => {}
            }
        }
        self.follow_partitions(sheds).await
    }
}

fn qualified(place: &Place) -> Qualified {
    Qualified(schema_of(place).into(), place.table.clone())
}

/// What stands between "cannot" and the table's name.
fn deed(alteration: &Alteration) -> String {
    match alteration {
        Alteration::RenameFrom(old) => format!("rename {old} to"),
        Alteration::AddColumn(column, _) => format!("add the column {} to", column.name),
        Alteration::RenameColumn { from, to } => format!("rename the column {from} to {to} in"),
        Alteration::Retype(name, ty) | Alteration::Convert(name, ty) => {
            format!("change {name} to {} in", ty.sql)
        }
        Alteration::Retire(name) => format!("let new rows go without the column {name} in"),
        Alteration::DropColumn(name) => format!("drop the column {name} of"),
        Alteration::AddKey => "add the key to".to_owned(),
        Alteration::DropKey(_) => "drop the old key of".to_owned(),
        Alteration::Add(fitted) => format!("add {} to", title(&fitted.fitting)),
        Alteration::Remove(fitted) => format!("take {} off", title(&fitted.fitting)),
        Alteration::Native { .. } => "follow the partitions and expressions of".to_owned(),
    }
}
