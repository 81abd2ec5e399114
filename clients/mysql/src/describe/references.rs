//! Foreign keys. MariaDB hides their rules in `information_schema` from a user who has only SELECT,
//! but not in `SHOW CREATE TABLE`.

use std::collections::BTreeMap;

use rowtide_model::design::Reaction;
use rowtide_model::{Error, Name, Result};

use super::Reading;
use crate::definition::ForeignKey;
use crate::quote_ident;

impl Reading<'_> {
    pub(super) async fn read_references(&mut self) -> Result<()> {
        let children = self.read_reference_columns().await?;
        if children.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT table_name, constraint_name,
                CONCAT('ON DELETE ', delete_rule, ' ON UPDATE ', update_rule)
            FROM information_schema.referential_constraints WHERE {}",
            self.scope("constraint_schema")
        );
        let rules = self.connection.texts(&sql).await?.into_iter();
        let rules: BTreeMap<(Name, Name), String> = rules
            .map(|[table, name, rules]| ((self.folded(&table), name.into()), rules))
            .collect();
        for (table, mut keys) in children {
            let listed = |key: &ForeignKey| rules.get(&(table.clone(), key.name.clone()));
            let mut created = String::new();
            if keys.iter().any(|key| listed(key).is_none()) {
                let sql = format!("SHOW CREATE TABLE {}", self.qualified(&table));
                match self.connection.row(&sql).await {
                    Ok([_, text]) => created = text,
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) => {
                        self.refuse(&table, error);
                        continue;
                    }
                }
            }
            for key in &mut keys {
                let rules = listed(key).map(String::as_str);
                let Some(rules) = rules.or_else(|| rules_in(&created, key)) else {
                    let problem = format!("the foreign keys of {table} changed as they were read");
                    return Err(Error::transient(problem));
                };
                key.on_delete = reaction(rules, "DELETE");
                key.on_update = reaction(rules, "UPDATE");
            }
            if let Some(definition) = self.definition(&table) {
                definition.foreign_keys = keys;
            }
        }
        Ok(())
    }

    /// By table, sorted by name, and as yet without their rules.
    async fn read_reference_columns(&mut self) -> Result<BTreeMap<Name, Vec<ForeignKey>>> {
        let sql = format!(
            "SELECT table_name, constraint_name, column_name, referenced_table_schema,
                referenced_table_name, referenced_column_name
            FROM information_schema.key_column_usage
            WHERE {} AND referenced_table_name IS NOT NULL ORDER BY ordinal_position",
            self.scope("table_schema")
        );
        let ours = self.folded(self.database);
        let mut children = BTreeMap::<Name, BTreeMap<Name, ForeignKey>>::new();
        for row in self.connection.texts(&sql).await? {
            let [table, name, column, database, parent, parent_column] = row;
            if self.definition(&table).is_none() {
                continue;
            }
            let keys = children.entry(self.folded(&table)).or_default();
            let key = keys
                .entry(name.into())
                .or_insert_with_key(|name| ForeignKey {
                    name: name.clone(),
                    columns: Vec::new(),
                    parent_database: Some(self.folded(&database)).filter(|it| *it != ours),
                    parent: self.folded(&parent),
                    parent_columns: Vec::new(),
                    on_delete: Reaction::NoAction,
                    on_update: Reaction::NoAction,
                });
            key.columns.push(column.into());
            key.parent_columns.push(parent_column.into());
        }
        let children = children.into_iter();
        let listed = children.map(|(table, keys)| (table, Vec::from_iter(keys.into_values())));
        Ok(listed.collect())
    }
}

/// What follows the parent's columns on the key's line.
fn rules_in<'a>(created: &'a str, key: &ForeignKey) -> Option<&'a str> {
    let start = format!("\n  CONSTRAINT {} FOREIGN KEY (", quote_ident(&key.name));
    let (_, rest) = created.split_once(&start)?;
    let (_, rest) = rest.split_once("`) REFERENCES `")?;
    let columns = Vec::from_iter(key.parent_columns.iter().map(|name| quote_ident(name)));
    let (_, rest) = rest.split_once(&format!("` ({})", columns.join(", ")))?;
    rest.split('\n').next()
}

fn reaction(rules: &str, event: &str) -> Reaction {
    let stated = |it: &Reaction| rules.contains(&format!("ON {event} {}", it.as_sql()));
    let acting = [Reaction::Cascade, Reaction::SetNull]
        .into_iter()
        .find(stated);
    acting.unwrap_or(Reaction::NoAction)
}
