//! What the binlog says as text: DDL, which we follow, and writes, which we cannot.

use rowtide_model::source::{Outbox, Rows};
use rowtide_model::{Name, Result, lock};
use rowtide_mysql_binlog as binlog;
use rowtide_mysql_ddl::{Reach, Statement};

use super::{Change, Stream};
use crate::news::has_same_rows;
use crate::resume::gap;

impl Stream<'_> {
    pub(super) async fn follow(
        &mut self,
        logged: &binlog::Statement,
        out: &mut dyn Outbox,
    ) -> Result<()> {
        let feed = &self.capture.feed;
        let statement = feed.parse(logged).await?;
        match statement.reach(&feed.database) {
            Reach::Truncates(name) => return self.truncate(&name, out).await,
            Reach::Writes(name) => self.refuse_text(name.as_ref(), out)?,
            Reach::Alters(_) | Reach::AltersAll => self.bindings.clear(),
            // It may still rename a foreign key's parent.
            Reach::Nothing => {}
        }
        self.apply(&statement, out);
        Ok(())
    }

    fn apply(&mut self, statement: &Statement, out: &mut dyn Outbox) {
        let (capture, position) = (self.capture, self.stamp.position);
        let tables = &mut *lock(&capture.tables);
        let changed = tables.history.apply(statement, position);
        let concerns_sink =
            |name: &Name| tables.told.contains_key(name) || capture.captures(tables, name);
        if changed.iter().any(concerns_sink) {
            self.altered.get_or_insert(position.log);
        }
        if !capture.demand.mirrored {
            return;
        }
        // A mirror is about to be altered, while this table's earlier changes are yet to come.
        for name in &changed {
            let Some(table) = tables.history.now(name).cloned() else {
                continue;
            };
            let is_held = tables.told.iter().any(|(was, told)| {
                let is_same = was == name
                    && told
                        .present
                        .as_ref()
                        .is_some_and(|(told, _)| has_same_rows(told, &table));
                told.facts.id == table.id
                    && !is_same
                    && !out
                        .window(&capture.feed.server.name_of(was))
                        .admits(position)
            });
            if is_held {
                tables
                    .history
                    .distrust(name, "it was altered while it was being copied");
            }
        }
    }

    async fn truncate(&mut self, name: &Name, out: &mut dyn Outbox) -> Result<()> {
        self.start_over_if_altered_before(out).await?;
        let (capture, position) = (self.capture, self.stamp.position);
        if !out
            .window(&capture.feed.server.name_of(name))
            .admits(position)
        {
            return Ok(());
        }
        let table = lock(&capture.tables).history.at(name, position).cloned();
        // Without an envelope the table is unknown or replaced, and is copied again anyway.
        match table.and_then(|table| super::bound::envelope(capture, name, &table)) {
            Some(envelope) => {
                self.arena.reset();
                let record = self.stamp.record(&envelope, Change::TRUNCATE, &self.arena);
                (out as &mut dyn Rows).send(&record).await
            }
            None => Ok(()),
        }
    }

    /// A write to any table of the database counts, as its triggers may write to a captured one.
    fn refuse_text(&self, table: Option<&Name>, out: &mut dyn Outbox) -> Result<()> {
        let (server, tables) = (&self.capture.feed.server, lock(&self.capture.tables));
        let is_wanted = |name: &Name| {
            out.window(&server.name_of(name))
                .admits(self.stamp.position)
        };
        if !tables.told.keys().any(is_wanted) {
            return Ok(());
        }
        let target = table.map_or_else(
            || "the database".to_owned(),
            |name| server.name_of(name).to_string(),
        );
        let (file, offset) = (&self.stamp.file, self.stamp.offset);
        Err(gap(format!("a write to {target} was logged as a statement, at {file}:{offset}, so its rows are unknown"))
            .help("set binlog_format=ROW on the server, and keep its clients from changing that"))
    }
}
