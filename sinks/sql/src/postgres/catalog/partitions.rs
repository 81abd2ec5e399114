//! Keeps a table's partitions like the source's.
//!
//! Rows are written through the table itself, so a partition that must wait costs no row: they go
//! to the one that covers them meanwhile, or the write fails.

use rowtide_client_postgres::design::native::{Partition, Qualified};
use rowtide_client_postgres::{Connection, quote_ident, quote_literal};
use rowtide_model::{Context, Name, Result};
use serde::Deserialize;

use super::ddl::oid_of;
use super::{Catalog, Work};
use crate::dialect::{Dialect, TablePlan};

/// Its bounds overlap another's, or the default partition holds rows within them.
const CONFLICTS: [&str; 2] = ["42P17", "23514"];

const LOST: &str = "the source no longer has this partition";

/// Whether `spare_name` has made it.
fn is_aside(name: &str) -> bool {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    stem.len() < name.len() && stem.ends_with("_old")
}

#[derive(Deserialize)]
struct Present {
    name: Qualified,
    /// `None` for the table itself.
    parent: Option<Qualified>,
    bound: String,
    partitioned_by: Option<String>,
}

impl Present {
    fn has_place_of(&self, wanted: &Partition) -> bool {
        (&self.parent, &self.bound) == (&wanted.parent, &wanted.bound)
            && self.partitioned_by == wanted.storage.partitioned_by
    }

    fn is(&self, wanted: &Partition) -> bool {
        self.name == wanted.name && self.has_place_of(wanted)
    }
}

impl Catalog {
    pub async fn can_shed(
        &mut self,
        dialect: &dyn Dialect,
        connection: &mut Connection,
        table: &TablePlan,
        expected: usize,
    ) -> Result<bool> {
        let mut work = Work::new(self, dialect, connection, table)?;
        if !work.is_partitioned_alike().await? {
            return Ok(false);
        }
        work.follow_partitions(false).await?;
        let (wanted, present) = (work.native.partitions.clone(), work.partitions().await?);
        let is_lost = |old: &&Present| !wanted.iter().any(|new| old.is(new));
        let lost = Vec::from_iter(present.iter().filter(is_lost));
        for old in lost.iter().filter(|old| {
            !lost
                .iter()
                .any(|parent| old.parent.as_ref() == Some(&parent.name))
        }) {
            work.set_aside(&old.name, LOST).await?;
        }
        // A default partition would get the rows that a lost one still takes here.
        let is_in_place =
            |new: &Partition| new.bound != "DEFAULT" && present.iter().any(|old| old.is(new));
        Ok(lost.len() == expected && wanted.iter().all(is_in_place))
    }
}

impl Work<'_> {
    /// Whether the source's partitions suit the table. A history outlives them.
    pub(super) fn has_partitions(&self) -> bool {
        let suits = |column: &Name| {
            self.is_exact(column) && (self.plan.key.is_empty() || self.plan.key.contains(column))
        };
        self.native.storage.partitioned_by.is_some()
            && !self.plan.renamed
            && !self.plan.history
            && self.native.partition_columns.iter().all(suits)
    }

    async fn is_partitioned_alike(&mut self) -> Result<bool> {
        let key = format!("SELECT pg_get_partkeydef({})", self.oid);
        Ok(self.has_partitions()
            && self.ddl.values(&key).await?.pop() == self.native.storage.partitioned_by)
    }

    pub(super) async fn follow_partitions(&mut self, sheds: bool) -> Result<()> {
        if !self.is_partitioned_alike().await? {
            return Ok(());
        }
        let wanted = self.native.partitions.clone();
        let mut present = self.partitions().await?;
        for partition in &wanted {
            let is_renamed = |old: &&Present| {
                old.has_place_of(partition)
                    && !is_aside(&old.name.1)
                    && wanted.iter().all(|new| new.name != old.name)
            };
            if let Some(old) = present.iter().find(is_renamed)
                && self.clear_name(&partition.name).await?
            {
                self.rename(&old.name, &partition.name).await?;
                present = self.partitions().await?;
            }
        }
        // Parents come first, and take their own partitions along.
        while sheds
            && let Some(lost) = (present.iter()).find(|old| !wanted.iter().any(|new| old.is(new)))
        {
            self.detach(lost).await?;
            present = self.partitions().await?;
        }
        let mut waiting = Vec::new();
        for partition in &wanted {
            let Qualified(schema, name) = &partition.name;
            if present.iter().any(|old| old.name == partition.name) {
                continue;
            }
            let parent_waits = (partition.parent.iter()).any(|parent| waiting.contains(&parent));
            let made = !parent_waits
                && (self.add_partition(partition).await)
                    .during(|| format!("its partition {schema}.{name}"))?;
            if !made {
                waiting.push(&partition.name);
            }
        }
        Ok(())
    }

    async fn partitions(&mut self) -> Result<Vec<Present>> {
        let sql = "
            SELECT json_build_array(n.nspname, c.relname) AS name, pg_get_expr(c.relpartbound, c.oid) AS bound,
                   CASE WHEN level > 1 THEN json_build_array(pn.nspname, p.relname) END AS parent,
                   pg_get_partkeydef(c.oid) AS partitioned_by
            FROM pg_partition_tree($1::text::regclass)
            JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = c.relnamespace
            JOIN pg_class p ON p.oid = parentrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
            WHERE level > 0 ORDER BY level, c.oid";
        self.ddl.connection.query(sql, &[&self.name]).await
    }

    fn parent(&self, parent: Option<&Qualified>) -> String {
        parent.map_or_else(|| self.name.clone(), Qualified::to_string)
    }

    /// `false` if it must wait until the table is emptied.
    async fn add_partition(&mut self, partition: &Partition) -> Result<bool> {
        self.ddl.ensure_schema(&partition.name.0).await?;
        self.clear_name(&partition.name).await?;
        let parent = self.parent(partition.parent.as_ref());
        let body = format!("PARTITION OF {parent} {}", partition.bound);
        let name = partition.name.to_string();
        match self.make(&name, &body, &partition.storage).await {
            Err(error) if error.code().is_some_and(|code| CONFLICTS.contains(&code)) => {
                tracing::info!("the partition {name} cannot be made yet: {error}");
                Ok(false)
            }
            made => made.map(|()| true),
        }
    }

    /// Says whether the name is free. A table that the source has attached since we copied it
    /// makes way, with its own partitions.
    async fn clear_name(&mut self, name: &Qualified) -> Result<bool> {
        let table = format!(
            "pg_class WHERE oid = {} AND relkind IN ('r', 'p') AND NOT relispartition",
            oid_of(&name.to_string())
        );
        if self.ddl.exists(&table).await? {
            self.set_aside(name, "a partition needs its name").await?;
        }
        Ok(!self.ddl.is_taken(&name.0, &name.1).await?)
    }

    async fn detach(&mut self, partition: &Present) -> Result<()> {
        let (parent, name) = (self.parent(partition.parent.as_ref()), &partition.name);
        let detach = format!("ALTER TABLE {parent} DETACH PARTITION {name}");
        self.ddl.run(&detach).await?;
        self.set_aside(name, LOST).await
    }

    /// Frees the names of a table, its partitions and their indexes. Its foreign keys go, or
    /// they would refuse later deletes, or pass them on to the rows that it keeps.
    async fn set_aside(&mut self, table: &Qualified, why: &str) -> Result<()> {
        let oid = oid_of(&table.to_string());
        let tree = format!("SELECT {oid}::oid UNION SELECT relid FROM pg_partition_tree({oid})");
        self.ddl
            .run_each(&format!(
                "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
                 FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND conrelid IN ({tree})"
            ))
            .await?;
        if why == LOST && is_aside(&table.1) {
            return Ok(());
        }
        let named = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE c.oid IN ({tree} UNION SELECT indexrelid FROM pg_index WHERE indrelid IN ({tree}))"
        );
        for [schema, name] in self.ddl.values(&named).await?.as_chunks().0 {
            let old = Qualified((**schema).into(), (**name).into());
            let aside = self.spare_name(&[schema], name).await?;
            let rename = format!("ALTER TABLE {old} RENAME TO {}", quote_ident(&aside));
            self.ddl.run(&rename).await?;
            if old == *table {
                tracing::warn!("{schema}.{name} is kept as {schema}.{aside} in the target: {why}");
            }
        }
        Ok(())
    }

    /// A name like `name` that is free in all of `schemas`.
    async fn spare_name(&mut self, schemas: &[&str], name: &str) -> Result<String> {
        let stem = &name[..name.floor_char_boundary(50)];
        let mut number = 0;
        'numbers: loop {
            number += 1;
            let spare = format!("{stem}_old{number}");
            for schema in schemas {
                if self.ddl.is_taken(schema, &spare).await? {
                    continue 'numbers;
                }
            }
            return Ok(spare);
        }
    }

    /// Gives a table or a partition another name, another schema, or both.
    pub(super) async fn rename(&mut self, from: &Qualified, to: &Qualified) -> Result<()> {
        let rename = |from: &Qualified, to: &str| {
            format!("ALTER TABLE {from} RENAME TO {}", quote_ident(to))
        };
        if from.0 == to.0 {
            return self.ddl.run(&rename(from, &to.1)).await;
        }
        self.ddl.ensure_schema(&to.0).await?;
        // Its sequences move with it, but `furnish` has made those of the source there already.
        self.ddl
            .run_each(&format!(
                "SELECT format('ALTER SEQUENCE %s OWNED BY NONE', s.oid::regclass)
                 FROM pg_depend JOIN pg_class s ON s.oid = objid AND classid = s.tableoid AND s.relkind = 'S'
                 WHERE refobjid = {} AND deptype = 'a' AND to_regclass(format('%I.%I', {}, s.relname)) IS NOT NULL",
                oid_of(&from.to_string()),
                quote_literal(&to.0)
            ))
            .await?;
        // Halfway, either name might be another table's.
        let spare = self.spare_name(&[&from.0, &to.0], &from.1).await?;
        let [before, after] = [from, to].map(|end| Qualified(end.0.clone(), (*spare).into()));
        let statements = [
            rename(from, &spare),
            format!("ALTER TABLE {before} SET SCHEMA {}", quote_ident(&to.0)),
            rename(&after, &to.1),
        ];
        self.ddl.run(&statements.join("; ")).await
    }
}
