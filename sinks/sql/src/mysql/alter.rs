//! Creates and alters tables.
//!
//! Each statement commits by itself, so a crash can fall between any two. Every alteration first
//! looks at what is there, and is safe to repeat. Those that may rewrite the table share a
//! statement; those that only touch its description get their own.

use rowtide_client_mysql::design::shown::Index;
use rowtide_client_mysql::design::words::same;
use rowtide_client_mysql::{number, quote_ident};
use rowtide_model::design::{Fitting, FittingKind};
use rowtide_model::{Context, Error, Result};

use super::catalog::{Catalog, Definition};
use super::draft::{Draft, constant, preset};
use super::like;
use super::session::MysqlSession;
use super::types::SqlType;
use crate::dialect::{Alteration, ColumnType, Holds, TablePlan};

const ROW_TOO_LARGE: u16 = 1118;
/// `sql_require_primary_key`, and MariaDB's `innodb_force_primary_key`.
const NEEDS_PRIMARY_KEY: [u16; 2] = [3750, 1173];
const ROW_NUMBER: &str = "_rowtide_row";

impl MysqlSession {
    pub async fn create_table(&mut self, plan: &TablePlan) -> Result<()> {
        let mut draft = Draft::new(self.new_table(plan).await?, plan.like);
        let columns = plan.columns.iter();
        draft.wanted.columns = columns.map(|it| self.new_column(it, plan)).collect();
        draft.add_key(plan);
        match self.send(&mut draft, plan).await {
            Err(error) if number(&error).is_some_and(|it| NEEDS_PRIMARY_KEY.contains(&it)) => {
                let mut column = Definition::new(ROW_NUMBER, SqlType::parse("bigint", ""));
                let traits = &mut column.traits;
                (traits.not_null, traits.auto_increment, traits.invisible) = (true, true, true);
                draft.add_column(column, &[]);
                draft.add_index(
                    Index::PRIMARY,
                    Index::PRIMARY,
                    vec![ROW_NUMBER.into()],
                    None,
                );
                self.send(&mut draft, plan).await.map(drop)
            }
            sent => sent.map(drop),
        }
    }

    pub async fn alter_table(
        &mut self,
        plan: &TablePlan,
        alterations: &[Alteration],
    ) -> Result<()> {
        let table = &plan.place.table;
        for alteration in alterations {
            if let Alteration::RenameFrom(old) = alteration
                && Catalog::read(&mut self.connection, &old.table)
                    .await?
                    .is_some()
            {
                let (old, new) = (quote_ident(&old.table), quote_ident(table));
                self.connection
                    .execute(format!("RENAME TABLE {old} TO {new}"))
                    .await?;
            }
        }
        // AUTO_INCREMENT needs NOT NULL, and a foreign key may need an index, wherever those stand.
        let rank = |alteration: &&Alteration| match alteration {
            Alteration::Add(fitted) => match fitted.fitting.kind {
                FittingKind::AutoIncrement => 1,
                FittingKind::ForeignKey { .. } => 2,
                _ => 0,
            },
            _ => 0,
        };
        let mut ordered = Vec::from_iter(alterations);
        ordered.sort_by_key(rank);
        let mut draft = Draft::new(self.catalog(table).await?, plan.like);
        for alteration in ordered {
            self.take(alteration, &mut draft, plan).await?;
        }
        self.send(&mut draft, plan).await.map(drop)
    }

    async fn take(
        &mut self,
        alteration: &Alteration,
        draft: &mut Draft,
        plan: &TablePlan,
    ) -> Result<()> {
        match alteration {
            Alteration::RenameFrom(_) => {}
            Alteration::Native { .. } => self.follow_expressions(draft, plan),
            Alteration::AddColumn(column, default) => {
                if draft.stored.column(&column.name).is_some() {
                    self.flush(draft, plan).await?;
                }
                let names = plan.columns.iter().map(|it| &it.name);
                let later = names.skip_while(|name| **name != column.name);
                let later = Vec::from_iter(later.filter(|_| plan.like));
                let mut column = self.new_column(column, plan);
                let default = default
                    .as_ref()
                    .filter(|_| column.traits.generated.is_none())
                    .map(|it| constant(it, &column.ty))
                    .transpose();
                column.traits.default = default
                    .during(|| format!("cannot add column {}", column.name))?
                    .flatten();
                draft.add_column(column, &later);
            }
            Alteration::RenameColumn { from, to } => {
                self.flush(draft, plan).await?;
                // If the new name is taken, a column with the old one has been added since.
                let is_done = draft.stored.columns.iter().any(|column| column.name == *to);
                if !is_done && draft.stored.column(from).is_some() {
                    let rename = like::renaming(&draft.stored, from, to);
                    self.alter_now(draft, &rename).await?;
                }
            }
            Alteration::Retype(name, ty) => self.retype(name, ty, draft, plan).await?,
            Alteration::Convert(name, ty) => {
                draft.converts = true;
                self.set_type(name, SqlType::of(ty), draft, plan).await?;
            }
            Alteration::Retire(name) => {
                draft.allow_null(name);
                draft.change(name, |column| column.traits.default = None);
                like::retire(name, draft);
            }
            Alteration::DropColumn(name) => {
                let keys = draft.stored.foreign_keys.clone();
                for key in keys
                    .iter()
                    .filter(|key| key.columns.iter().any(|it| same(it, name)))
                {
                    self.drop_foreign_key(&key.name, draft).await?;
                }
                draft.drop_column(name);
            }
            Alteration::AddKey => draft.add_key(plan),
            Alteration::DropKey(key) => draft.drop_key(key, plan),
            Alteration::Add(fitted)
                if matches!(fitted.fitting.kind, FittingKind::ForeignKey { .. }) =>
            {
                self.flush(draft, plan).await?;
                self.add_foreign_key(fitted, &draft.stored).await?;
                *draft = Draft::new(self.catalog(&plan.place.table).await?, plan.like);
            }
            Alteration::Add(fitted) => self.add(&fitted.fitting, draft, plan).await?,
            Alteration::Remove(fitted) => self.remove(&fitted.fitting, draft).await?,
        }
        Ok(())
    }

    async fn add(&mut self, fitting: &Fitting, draft: &mut Draft, plan: &TablePlan) -> Result<()> {
        if let Some(native) = like::native_of(fitting, plan.like) {
            self.add_native(fitting, native, draft);
            return Ok(());
        }
        let Some(column) = fitting
            .columns
            .first()
            .and_then(|name| draft.wanted.column(name))
            .cloned()
        else {
            return Ok(());
        };
        let name = &column.name;
        match &fitting.kind {
            FittingKind::NotNull => draft.change(name, |column| column.traits.not_null = true),
            FittingKind::Default(Some(default)) if !column.traits.auto_increment => {
                // The rows in the table get the default with which a column is added.
                if draft.stored.column(name).is_none() {
                    self.flush(draft, plan).await?;
                }
                let column = draft.wanted.column(name).unwrap_or(&column);
                let default = preset(default, column, plan)?;
                draft.change(name, |column| column.traits.default = default);
            }
            FittingKind::AutoIncrement if !column.traits.auto_increment => {
                let is_integer = column.ty.is_integer();
                let is_first = !draft
                    .wanted
                    .columns
                    .iter()
                    .any(|it| it.traits.auto_increment);
                if !(is_integer && is_first && column.traits.not_null) {
                    return Err(Error::stop(
                        "MySQL numbers only one column, an integer that is NOT NULL",
                    ));
                }
                // In the same statement, NULLs would get numbers and not be refused.
                if draft
                    .stored
                    .column(name)
                    .is_none_or(|stored| !stored.traits.not_null)
                {
                    self.flush(draft, plan).await?;
                }
                draft.change(name, |column| {
                    (column.traits.auto_increment, column.traits.default) = (true, None)
                });
                like::index_for_numbering(name, draft, plan);
            }
            FittingKind::Index { refuses, .. } => {
                let kind = if *refuses { "UNIQUE" } else { "" };
                draft.add_index(&fitting.name, kind, fitting.columns.clone(), None);
            }
            _ => {}
        }
        Ok(())
    }

    async fn remove(&mut self, fitting: &Fitting, draft: &mut Draft) -> Result<()> {
        let name = fitting.columns.first().map_or("", |name| name);
        like::remove(fitting, draft);
        match fitting.kind {
            FittingKind::NotNull => draft.allow_null(name),
            FittingKind::Default(_) => draft.change(name, |column| column.traits.default = None),
            FittingKind::AutoIncrement => {
                draft.change(name, |column| column.traits.auto_increment = false)
            }
            FittingKind::Index { .. } => draft
                .wanted
                .indexes
                .retain(|it| !same(&it.name, &fitting.name)),
            FittingKind::ForeignKey { .. } => self.drop_foreign_key(&fitting.name, draft).await?,
            FittingKind::Check => {}
        }
        Ok(())
    }

    async fn retype(
        &mut self,
        name: &str,
        to: &ColumnType,
        draft: &mut Draft,
        plan: &TablePlan,
    ) -> Result<()> {
        let (table, ty) = (&plan.place.table, SqlType::of(to));
        let Some(from) = draft
            .wanted
            .column(name)
            .map(|it| it.ty.column_type().holds)
        else {
            return Ok(());
        };
        // The rows are the source's by now, and so have been through this change.
        let present = draft.wanted.column(name).map(|it| &it.ty);
        let is_detail = plan.like && present.is_some_and(|it| like::is_same_but_details(it, &ty));
        if let Some(changes) = would_change(&quote_ident(name), &from, to).filter(|_| !is_detail) {
            self.flush(draft, plan).await?;
            let query = format!(
                "SELECT 1 FROM {} WHERE {changes} LIMIT 1",
                quote_ident(table)
            );
            if !self.connection.rows(&query).await?.is_empty() {
                return Err(Error::stop(format!(
                    "MySQL might change values of column {name} in making it {}",
                    to.sql
                ))
                .help("choose its type with column.type, or empty the table and copy it again"));
            }
        }
        // The server turns a FLOAT into text with six digits.
        if from == Holds::Float32 && !matches!(to.holds, Holds::Float32 | Holds::Float64) {
            draft.change(name, |column| column.ty = SqlType::parse("double", ""));
            self.flush(draft, plan).await?;
        }
        self.set_type(name, ty, draft, plan).await
    }

    async fn set_type(
        &mut self,
        name: &str,
        ty: SqlType,
        draft: &mut Draft,
        plan: &TablePlan,
    ) -> Result<()> {
        let table = &plan.place.table;
        if self.is_linked(table, name).await? {
            self.flush(draft, plan).await?;
            self.retype_linked(table, name, &ty).await?;
            *draft = Draft::new(self.catalog(table).await?, plan.like);
            return Ok(());
        }
        draft.change(name, |column| column.retype(ty));
        Ok(())
    }

    /// For a change that touches only the table's description.
    async fn alter_now(&mut self, draft: &mut Draft, change: &str) -> Result<()> {
        let table = draft.stored.name.clone();
        self.connection
            .execute(format!("ALTER TABLE {} {change}", quote_ident(&table)))
            .await?;
        *draft = Draft::new(self.catalog(&table).await?, draft.like);
        Ok(())
    }

    async fn flush(&mut self, draft: &mut Draft, plan: &TablePlan) -> Result<()> {
        if self.send(draft, plan).await? {
            *draft = Draft::new(self.catalog(&plan.place.table).await?, plan.like);
        }
        Ok(())
    }

    /// Says whether there was anything to send.
    async fn send(&mut self, draft: &mut Draft, plan: &TablePlan) -> Result<bool> {
        if self.server().is_mariadb {
            like::show_required(draft);
        }
        while let Some(statement) = draft.statement() {
            let sent = match draft.converts {
                true => self
                    .leniently(statement.as_bytes())
                    .await
                    .map(|(count, _)| count),
                false => self.connection.execute(statement).await,
            };
            match sent {
                Err(error)
                    if number(&error) == Some(ROW_TOO_LARGE) && draft.move_text_out(plan) => {}
                sent => return sent.map(|_| true),
            }
        }
        Ok(false)
    }

    pub async fn catalog(&mut self, table: &str) -> Result<Catalog> {
        let catalog = Catalog::read(&mut self.connection, table).await?;
        catalog.ok_or_else(|| Error::look_again(format!("table {table} is gone")))
    }
}

/// A condition for the values that a change of type may alter. The server would round or cut them
/// with at most a note, when it is too late.
fn would_change(column: &str, from: &Holds, to: &ColumnType) -> Option<String> {
    let (ty, to) = (SqlType::of(to), &to.holds);
    let differs_as = |ty: &str| format!("{column} <> CAST({column} AS {ty})");
    // A text is compared to a number as a double, which has too few digits to tell.
    let exact = |number: &str| format!("CAST({number} AS DECIMAL(65,30))");
    let rounds_to = |scale: i32| {
        let rounded = format!("CAST({column} AS DECIMAL(65,{scale}))");
        format!("{column} <> {rounded} OR {} <> {rounded}", exact(column))
    };
    Some(match *to {
        Holds::Float32 | Holds::Float64 if !ty.arguments.is_empty() => {
            format!("{column} IS NOT NULL")
        }
        _ if to.contains(from) => return None,
        Holds::Int { .. } => rounds_to(0),
        Holds::Decimal { scale, .. } => rounds_to(scale),
        Holds::Float32 => differs_as("FLOAT"),
        Holds::Float64 => format!(
            "{} <> {}",
            exact(column),
            exact(&format!("CAST({column} AS DOUBLE)"))
        ),
        Holds::Date => format!("CAST({column} AS DATETIME(6)) <> CAST({column} AS DATE)"),
        Holds::Time { digits } => differs_as(&format!("TIME({digits})")),
        Holds::Timestamp { digits } | Holds::Instant { digits } => {
            differs_as(&format!("DATETIME({digits})"))
        }
        Holds::Text {
            chars: Some(most), ..
        } => format!("CHAR_LENGTH({column}) > {most}"),
        Holds::Text {
            bytes: Some(most), ..
        } => format!("LENGTH({column}) > {most}"),
        Holds::Bytes { .. } if matches!(from, Holds::Bytes { .. }) => return None,
        _ => format!("{column} IS NOT NULL"),
    })
}
