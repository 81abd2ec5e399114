//! Makes and drops indexes and constraints, the table's key among them.

use rowtide_client_postgres::design::native::Definition;
use rowtide_client_postgres::{quote_ident, quote_literal};
use rowtide_model::{Name, Result};

use super::Work;
use super::ddl::oid_of;
use super::state::schema_of;

const PRIMARY_KEY: &str = "PRIMARY KEY";

impl Work<'_> {
    pub(super) async fn add_key(&mut self) -> Result<()> {
        let (plan, table) = (self.plan, self.name.clone());
        let columns = self.dialect.list(&plan.key);
        if plan.history {
            let valid_to = plan.columns.last().map(|column| &column.name);
            let columns = self.dialect.list(plan.key.iter().chain(valid_to));
            let sql = format!("CREATE INDEX ON {table} ({columns})");
            return self.ddl.run(&sql).await;
        }
        if plan.key.is_empty() {
            return Ok(());
        }
        let own = self.native.key.clone().filter(|own| {
            own.columns.starts_with(&plan.key)
                && own.columns.iter().all(|column| self.is_exact(column))
        });
        let Some(own) = own else {
            let definition = Definition::Constraint(format!("{PRIMARY_KEY} ({columns})"));
            return self.add_named(&table, None, &definition).await;
        };
        let is_free =
            !plan.renamed && !self.ddl.is_taken(schema_of(&plan.place), &own.name).await?;
        let name = is_free.then_some(&*own.name);
        self.add_named(&table, name, &own.definition).await?;
        if own.is_identity && is_free {
            let identity = format!("REPLICA IDENTITY USING INDEX {}", quote_ident(&own.name));
            self.alter(&[identity]).await?;
        }
        Ok(())
    }

    /// Adds an index or a constraint to `table`. Without a name, the server finds one.
    pub(super) async fn add_named(
        &mut self,
        table: &str,
        name: Option<&str>,
        definition: &Definition,
    ) -> Result<()> {
        let name = name.map(quote_ident);
        let sql = match definition {
            Definition::Index { unique, using } => format!(
                "CREATE {}INDEX {} ON {table} {using}",
                if *unique { "UNIQUE " } else { "" },
                name.unwrap_or_default()
            ),
            Definition::Constraint(constraint) => {
                let primary = format!(
                    "pg_index WHERE indrelid = {} AND indisprimary",
                    oid_of(table)
                );
                let constraint = match constraint.strip_prefix(PRIMARY_KEY) {
                    Some(rest) if self.ddl.exists(&primary).await? => format!("UNIQUE{rest}"),
                    _ => constraint.clone(),
                };
                let name = name.map(|name| format!("CONSTRAINT {name} "));
                format!(
                    "ALTER TABLE {table} ADD {}{constraint}",
                    name.unwrap_or_default()
                )
            }
            _ => return Err(super::fittings::not_carried()),
        };
        self.ddl.run(&sql).await
    }

    pub(super) async fn drop_key(&mut self, key: &[Name]) -> Result<()> {
        let valid_to = self.plan.columns.last().filter(|_| self.plan.history);
        let columns = key.iter().chain(valid_to.map(|column| &column.name));
        let columns = Vec::from_iter(columns.map(|name| quote_literal(name))).join(", ");
        let found = format!(
            "SELECT relname FROM pg_index JOIN pg_class x ON x.oid = indexrelid
             WHERE indrelid = {} AND indisunique <> {} AND indpred IS NULL AND indexprs IS NULL AND ARRAY(
                 SELECT attname FROM generate_series(0, indnkeyatts - 1) place
                 JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place] ORDER BY place) = ARRAY[{columns}]::name[]
             ORDER BY NOT indisreplident, NOT indisprimary, indexrelid LIMIT 1",
            self.oid, self.plan.history
        );
        let Some(index) = self.ddl.values(&found).await?.pop() else {
            return Ok(());
        };
        // The source may keep its old key as an ordinary one, with foreign keys that refer to it.
        let design = self.plan.source.design.as_ref().filter(|_| self.plan.like);
        let mut fittings = design.iter().flat_map(|design| &design.fittings);
        if fittings.any(|fitting| *fitting.name == index && fitting.columns == key) {
            return Ok(());
        }
        self.drop_named(&self.name.clone(), &index).await
    }

    /// Drops an index or a constraint of `table`, unless it has become part of its parent's.
    pub(super) async fn drop_named(&mut self, table: &str, name: &str) -> Result<()> {
        let (oid, name) = (oid_of(table), quote_literal(name));
        let index = format!(
            "pg_index JOIN pg_class x ON x.oid = indexrelid
             WHERE indrelid = {oid} AND x.relname = {name} AND NOT x.relispartition"
        );
        let dependents = format!(
            "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
             WHERE contype = 'f' AND conparentid = 0 AND conindid IN (SELECT indexrelid FROM {index})"
        );
        for statement in self.ddl.values(&dependents).await? {
            tracing::warn!(
                "a foreign key of the target goes with the index that it needs: {statement}"
            );
            self.ddl.run(&statement).await?;
        }
        self.ddl
            .run_each(&format!(
                "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
                 WHERE conrelid = {oid} AND conname = {name} AND conparentid = 0 AND coninhcount = 0
                 UNION ALL
                 SELECT format('DROP INDEX %s', indexrelid::regclass) FROM {index} LIMIT 1"
            ))
            .await
    }

    /// Whether `table` has an index or a constraint of this name.
    pub(super) async fn has_named(&mut self, table: &str, name: &str) -> Result<bool> {
        let oid = oid_of(table);
        self.ddl
            .exists(&format!(
                "(SELECT conname FROM pg_constraint WHERE conrelid = {oid} UNION ALL
                  SELECT relname FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = {oid}
                 ) named WHERE conname = {}",
                quote_literal(name)
            ))
            .await
    }
}
