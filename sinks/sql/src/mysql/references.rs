//! Foreign keys. Our sessions do not check them, so adding one reads no rows.
//!
//! MySQL wants both ends to have the same type, and changes neither while the key stands. So to
//! widen one, the keys are dropped, all the ends are widened, and the keys are added again. Those
//! statements are saved first, and after a crash they are all run again.

use rowtide_client_mysql::{number, quote_ident, quote_literal};
use rowtide_model::design::FittingKind;
use rowtide_model::{Name, Result};

use super::catalog::Catalog;
use super::draft::{Draft, is_called};
use super::session::MysqlSession;
use super::types::SqlType;
use crate::dialect::{Fitted, STATE_TABLE, standard};

const NOT_THERE: u16 = 1091;
/// The columns cannot be indexed, their types do not go together, or their index is missing.
const IMPOSSIBLE: [u16; 8] = [1005, 1071, 1170, 1215, 1822, 1830, 3780, 6125];

/// A column of a table.
type End = (Name, Name);

impl MysqlSession {
    pub async fn add_foreign_key(&mut self, fitted: &Fitted, table: &Catalog) -> Result<()> {
        let (Some(to), FittingKind::ForeignKey { columns, .. }) =
            (&fitted.refers_to, &fitted.fitting.kind)
        else {
            return Ok(());
        };
        let (name, own) = (&fitted.fitting.name, &fitted.fitting.columns);
        let mut keys = table.foreign_keys.iter();
        if keys.any(|key| {
            is_called(&key.name, name, &table.name)
                || (&key.columns, &key.to, &key.to_columns) == (own, &to.table, columns)
        }) {
            return Ok(());
        }
        let parent = self.catalog(&to.table).await?;
        for (own, other) in own.iter().zip(columns) {
            let Some((own, other)) = table.column(own).zip(parent.column(other)) else {
                continue;
            };
            for (table, narrow, wide) in [(table, own, other), (&parent, other, own)] {
                if must_follow(&narrow.ty, &wide.ty) {
                    self.retype_linked(&table.name, &narrow.name, &wide.ty)
                        .await?;
                }
            }
        }

        let (key, reactions) = standard::foreign_key(&self.dialect, fitted).unwrap_or_default();
        // Said or unsaid, it is the same as RESTRICT, and tools that compare tables expect it unsaid.
        let reactions = reactions.replace("ON DELETE NO ACTION", "");
        let reactions = reactions.replace("ON UPDATE NO ACTION", "");
        let statement = format!(
            "ALTER TABLE {} ADD {key} {reactions}",
            quote_ident(&table.name)
        );
        self.connection.execute(statement).await.map(drop)
    }

    pub async fn drop_foreign_key(&mut self, name: &str, draft: &mut Draft) -> Result<()> {
        for key in draft
            .stored
            .foreign_keys
            .iter()
            .filter(|key| is_called(&key.name, name, &draft.stored.name))
        {
            self.connection
                .execute(drop_statement(&draft.stored.name, &key.name))
                .await?;
        }
        for catalog in [&mut draft.stored, &mut draft.wanted] {
            (catalog.foreign_keys).retain(|key| !is_called(&key.name, name, &catalog.name));
        }
        Ok(())
    }

    /// For each column of each foreign key in the database, the key's name and its two ends.
    async fn links(&mut self) -> Result<Vec<(String, [End; 2])>> {
        let links = "SELECT constraint_name, table_name, column_name, referenced_table_name, referenced_column_name
                     FROM information_schema.key_column_usage
                     WHERE table_schema = DATABASE() AND referenced_table_schema = DATABASE()";
        let read = |[name, table, column, to, to_column]: [String; 5]| {
            (
                name,
                [(table, column), (to, to_column)].map(|(table, column)| end(&table, &column)),
            )
        };
        Ok(self
            .connection
            .texts(links)
            .await?
            .into_iter()
            .map(read)
            .collect())
    }

    pub async fn is_linked(&mut self, table: &str, column: &str) -> Result<bool> {
        let end = end(table, column);
        Ok(self
            .links()
            .await?
            .iter()
            .any(|(_, ends)| ends.contains(&end)))
    }

    /// Gives a column another type, and with it those that foreign keys tie to it.
    pub async fn retype_linked(&mut self, table: &str, column: &str, ty: &SqlType) -> Result<()> {
        let links = self.links().await?;
        let (mut ends, mut done) = (vec![end(table, column)], 0);
        let (mut drops, mut changes, mut adds) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(end) = ends.get(done).cloned() {
            done += 1;
            let mut draft = Draft::new(self.catalog(&end.0).await?, false);
            draft.change(&end.1, |column| {
                if done == 1 || must_follow(&column.ty, ty) {
                    column.retype(ty.clone());
                }
            });
            let Some(change) = draft.statement() else {
                continue;
            };
            changes.push(change);
            for (name, pair) in links.iter().filter(|(_, pair)| pair.contains(&end)) {
                let (from, drop) = (&pair[0].0, drop_statement(&pair[0].0, name));
                if !drops.contains(&drop) {
                    let keys = self.catalog(from).await?.foreign_keys.into_iter();
                    let key = keys.filter(|key| *key.name == **name);
                    adds.extend(key.map(|key| {
                        format!("ALTER TABLE {} ADD {}", quote_ident(from), key.clause)
                    }));
                    drops.push(drop);
                }
                let found = Vec::from_iter(pair.iter().filter(|end| !ends.contains(end)).cloned());
                ends.extend(found);
            }
        }
        let statements =
            quote_literal(&serde_json::json!([drops, changes, adds].concat()).to_string());
        let table = quote_literal(table);
        let save = format!(
            "INSERT INTO {STATE_TABLE} (pipeline, name, value) VALUES ('', {table}, {statements})"
        );
        self.connection.execute(save).await?;
        self.connection.execute("COMMIT").await?;
        self.finish_retyping().await
    }

    /// Runs the statements that have been saved. One that fails for good does not hold up the rest.
    pub async fn finish_retyping(&mut self) -> Result<()> {
        let saved = format!("SELECT name, value FROM {STATE_TABLE} WHERE pipeline = ''");
        let mut outcome = Ok(());
        for [table, statements] in self.connection.texts(&saved).await? {
            for statement in serde_json::from_str::<Vec<String>>(&statements).unwrap_or_default() {
                let Err(error) = self.connection.execute(&statement).await else {
                    continue;
                };
                match number(&error) {
                    _ if error.is_transient() => return Err(error),
                    Some(NOT_THERE) => {}
                    Some(number)
                        if IMPOSSIBLE.contains(&number) && statement.contains(" FOREIGN KEY (") =>
                    {
                        tracing::warn!(
                            "a foreign key no longer suits {table}, and stays off: {error}"
                        );
                    }
                    _ => outcome = outcome.and(Err(error)),
                }
            }
            let table = quote_literal(&table);
            let forget =
                format!("DELETE FROM {STATE_TABLE} WHERE pipeline = '' AND name = {table}");
            self.connection.execute(forget).await?;
        }
        outcome
    }
}

fn end(table: &str, column: &str) -> End {
    (table.into(), column.to_lowercase().into())
}

/// Texts may differ in length. Numbers may not differ at all.
fn must_follow(narrow: &SqlType, wide: &SqlType) -> bool {
    let is_number = |ty: &SqlType| ty.is_integer() || ty.base == "decimal";
    let (inner, outer) = (narrow.column_type().holds, wide.column_type().holds);
    is_number(narrow) && is_number(wide) && inner != outer && outer.contains(&inner)
}

fn drop_statement(table: &str, key: &str) -> String {
    format!(
        "ALTER TABLE {} DROP FOREIGN KEY {}",
        quote_ident(table),
        quote_ident(key)
    )
}
