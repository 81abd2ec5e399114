//! A connection to the target. All the steps of a call go out before the first reply is read.

use rowtide_client_postgres::design::read_counters;
use rowtide_client_postgres::{Connection, Mode, quote_literal};
use rowtide_model::design::Counter;
use rowtide_model::{Error, Finding, Result, async_trait};

use super::Postgres;
use super::bulk::{self, Arrays};
use super::catalog::{self, Catalog};
use crate::dialect::{
    Action, Alteration, Batch, Column, ColumnType, ColumnWish, Dialect, Existing, FIRST_COPY_SEAT,
    Failure, Form, Installed, Numbered, Pair, Place, Session, Step, TablePlan,
};

const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// Violations of a foreign key, a unique index, an exclusion constraint and RESTRICT.
const CLASHES: [&str; 4] = ["23503", "23505", "23P01", "23001"];

/// A table that is being filled has no statistics, or wrong ones, so rows with a key are always
/// found through its index. Rows without one need the planner's judgement.
fn planner(by_key: bool) -> String {
    let (switch, mode) = if by_key {
        ("off", "force_generic_plan")
    } else {
        ("on", "force_custom_plan")
    };
    format!(
        "SELECT set_config('enable_seqscan', '{switch}', false), set_config('enable_hashjoin', '{switch}', false),
                set_config('enable_mergejoin', '{switch}', false), set_config('enable_bitmapscan', '{switch}', false),
                set_config('plan_cache_mode', '{mode}', false)"
    )
}

pub struct PostgresSession {
    dialect: Postgres,
    connection: Connection,
    catalog: Catalog,
    /// The COPY that is open.
    pouring: Option<(String, Form)>,
}

impl PostgresSession {
    pub async fn open(dialect: Postgres) -> Result<Self> {
        let mut connection = Connection::open(&dialect.address, Mode::Sql, "rowtide").await?;
        // The source discards its log once we have committed.
        let durable = "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";
        connection.execute(durable).await?;
        if !dialect.fires_triggers {
            match connection
                .execute("SET session_replication_role = replica")
                .await
            {
                Err(error) if error.code() == Some(INSUFFICIENT_PRIVILEGE) => {}
                outcome => outcome?,
            }
        }
        Ok(Self {
            dialect,
            connection,
            catalog: Catalog::default(),
            pouring: None,
        })
    }

    /// Adds a step's statements to the pipeline, and for each one whether its rows count.
    fn enqueue(&mut self, step: &Step<'_>, counted: &mut Vec<bool>) -> Result<()> {
        let mut once = |connection: &mut Connection, sql: &str, counts| {
            counted.push(counts);
            connection.enqueue_once(sql)
        };
        let batch = match step {
            Step::Rows(batch) => batch,
            Step::Sql(sql) => {
                once(&mut self.connection, sql, true)?;
                let begins = sql == self.dialect.traits().begin;
                return if begins {
                    once(&mut self.connection, "SET CONSTRAINTS ALL DEFERRED", false)
                } else {
                    Ok(())
                };
            }
        };
        let scans = batch.action != Action::Insert && (!batch.keyed || batch.find.is_empty());
        if scans {
            once(&mut self.connection, &planner(false), false)?;
        }
        let statements = bulk::enqueue(&self.dialect, &mut self.connection, batch)?;
        counted.extend(std::iter::repeat_n(true, statements));
        if scans {
            counted.push(false);
            self.connection.enqueue_once(&planner(true))?;
        }
        Ok(())
    }

    /// Runs steps in one round trip, and appends their counts.
    async fn pipeline(&mut self, steps: &[Step<'_>], counts: &mut Vec<u64>) -> Result<()> {
        let (mut counted, mut ends, mut completed) = (Vec::new(), Vec::new(), Vec::new());
        let enqueued = steps.iter().try_for_each(|step| {
            self.enqueue(step, &mut counted)
                .map(|()| ends.push(counted.len()))
        });
        let outcome = self.connection.complete(&mut completed).await;
        let mut start = 0;
        for end in ends.into_iter().take_while(|end| *end <= completed.len()) {
            counts.push(
                (start..end)
                    .filter(|&index| counted[index])
                    .map(|index| completed[index])
                    .sum(),
            );
            start = end;
        }
        outcome.and(enqueued)
    }

    async fn count(&mut self, batch: &Batch<'_>, sql: fn(&Arrays<'_>) -> String) -> Result<u64> {
        let arrays = Arrays {
            dialect: &self.dialect,
            batch,
        };
        arrays.enqueue(&mut self.connection, &sql(&arrays))?;
        let mut counts = Vec::new();
        self.connection.complete(&mut counts).await?;
        Ok(counts.iter().sum())
    }

    /// No UPDATE may name a column that is GENERATED ALWAYS AS IDENTITY. It is left out if it has its
    /// values already, as it nearly always does. Otherwise the rule is lifted for one statement.
    async fn update_fixed(&mut self, batch: &Batch<'_>) -> Result<u64> {
        let (fixed, free): (Vec<_>, Vec<_>) = batch
            .set
            .iter()
            .partition(|&&index| batch.table.columns[index].fixed);
        let with = |set: &[usize]| Batch {
            set: set.to_vec(),
            find: batch.find.clone(),
            rows: batch.rows.clone(),
            ..*batch
        };
        let differs = match batch.keyed {
            true => {
                self.count(&with(&fixed), |arrays| arrays.differing())
                    .await?
                    > 0
            }
            false => {
                free.is_empty()
                    || batch
                        .rows
                        .iter()
                        .any(|Pair { find, set }| find.pick(&fixed).ne(set.pick(&fixed)))
            }
        };
        let mut counts = Vec::new();
        if !differs && free.is_empty() {
            return self.count(&with(&[]), |arrays| arrays.found()).await;
        } else if !differs {
            self.pipeline(&[Step::Rows(with(&free))], &mut counts)
                .await?;
            return Ok(counts[0]);
        }
        let generated = |how: &str| {
            let clause = |column: &Column| {
                format!(
                    "ALTER {} SET GENERATED {how}",
                    self.dialect.quote(&column.name)
                )
            };
            let clauses = Vec::from_iter(batch.columns(&fixed).map(clause));
            Step::Sql(format!(
                "ALTER TABLE {} {}",
                batch.table.name,
                clauses.join(", ")
            ))
        };
        let steps = [
            generated("BY DEFAULT"),
            Step::Rows(with(&batch.set)),
            generated("ALWAYS"),
        ];
        self.pipeline(&steps, &mut counts).await?;
        Ok(counts[1])
    }

    async fn run(&mut self, steps: &[Step<'_>], counts: &mut Vec<u64>) -> Result<()> {
        for run in steps.split_inclusive(|step| sets_fixed(step).is_some()) {
            let special = run.last().and_then(sets_fixed);
            self.pipeline(&run[..run.len() - usize::from(special.is_some())], counts)
                .await?;
            if let Some(batch) = special {
                counts.push(self.update_fixed(batch).await?);
            }
        }
        Ok(())
    }
}

fn sets_fixed<'s, 'a>(step: &'s Step<'a>) -> Option<&'s Batch<'a>> {
    match step {
        Step::Rows(batch)
            if batch.action == Action::Update
                && batch.columns(&batch.set).any(|column| column.fixed) =>
        {
            Some(batch)
        }
        _ => None,
    }
}

/// The two halves of the advisory lock that a pipeline's sessions share.
fn lock_keys(pipeline: &str) -> (&'static str, String) {
    (
        "1919907700",
        format!("(hashtext({}) & 2147483647)", quote_literal(pipeline)),
    )
}

#[async_trait]
impl Session for PostgresSession {
    async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.connection.rows(sql).await
    }

    async fn search(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.connection.execute(&planner(false)).await?;
        let rows = self.connection.rows(sql).await?;
        self.connection.execute(&planner(true)).await.map(|()| rows)
    }

    async fn apply(&mut self, steps: &[Step<'_>]) -> Result<Vec<u64>, Failure> {
        let mut counts = Vec::with_capacity(steps.len());
        match self.run(steps, &mut counts).await {
            Ok(()) => Ok(counts),
            Err(error) => Err(Failure {
                step: counts.len(),
                clash: error.code().is_some_and(|code| CLASHES.contains(&code)),
                error,
            }),
        }
    }

    async fn pour(&mut self, batch: Batch<'_>) -> Result<()> {
        let sql = bulk::copy_statement(&self.dialect, &batch);
        if self.pouring.as_ref().is_none_or(|(open, _)| *open != sql) {
            self.end_pouring().await?;
            bulk::begin_copy(&mut self.connection, &sql, batch.form)?;
            self.pouring = Some((sql, batch.form));
        }
        bulk::copy_rows(&mut self.connection, &batch)?;
        self.connection.send().await
    }

    async fn end_pouring(&mut self) -> Result<()> {
        let Some((_, form)) = self.pouring.take() else {
            return Ok(());
        };
        bulk::end_copy(&mut self.connection, form)?;
        self.connection.complete(&mut Vec::new()).await
    }

    async fn identity(&mut self) -> Result<String> {
        let sql = "SELECT current_database() || ' on system ' || system_identifier FROM pg_control_system()";
        let identity = self
            .connection
            .rows(sql)
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .next();
        identity.ok_or_else(|| Error::stop("the server does not say which it is"))
    }

    async fn findings(&mut self) -> Result<Vec<Finding>> {
        catalog::findings(&mut self.connection).await
    }

    async fn state_table(&mut self, create: bool) -> Result<Option<Place>> {
        catalog::state_table(&self.dialect, &mut self.connection, create).await
    }

    async fn enlist(&mut self, pipeline: &str, seat: usize) -> Result<()> {
        let (class, object) = lock_keys(pipeline);
        let mut sql = format!("SELECT pg_advisory_lock_shared({class}, {object});");
        if seat > 0 {
            // An extension's `=` is in its schema, and the user's functions count on the role's path.
            sql += "RESET search_path;
                SELECT set_config('search_path', concat_ws(', ', nullif(nullif(current_setting('search_path'), ''), '\"\"'),
                    (SELECT string_agg(DISTINCT extnamespace::regnamespace::text, ', ') FROM pg_extension WHERE extnamespace <> 11)), false);";
            sql += &planner(true);
        }
        if seat >= FIRST_COPY_SEAT {
            // A part that a crash takes goes with its entry. The commit that ends the copy is durable, and later.
            sql += "; SET synchronous_commit = off";
        }
        self.connection.execute(&sql).await
    }

    async fn evict(&mut self, pipeline: &str) -> Result<()> {
        let (class, object) = lock_keys(pipeline);
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND classid = {class} AND objid = {object}::oid AND objsubid = 2 AND pid <> pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        match self.connection.execute(&sql).await {
            // They are another role's. The owner's row fences them all the same.
            Err(error) if error.code() == Some(INSUFFICIENT_PRIVILEGE) => Ok(()),
            outcome => outcome,
        }
    }

    async fn describe(&mut self, place: &Place) -> Result<Option<Existing>> {
        catalog::describe(&self.dialect, &mut self.connection, place).await
    }

    async fn furnish(&mut self, surroundings: &str) -> Result<()> {
        self.catalog
            .furnish(&mut self.connection, surroundings)
            .await
    }

    async fn column_type(&mut self, wish: &ColumnWish<'_>) -> Result<ColumnType> {
        self.catalog
            .column_type(&self.dialect, &mut self.connection, wish)
            .await
    }

    async fn create(&mut self, table: &TablePlan) -> Result<()> {
        self.catalog
            .create(&self.dialect, &mut self.connection, table)
            .await
    }

    async fn alter(&mut self, table: &TablePlan, alterations: &[Alteration]) -> Result<()> {
        self.catalog
            .alter(&self.dialect, &mut self.connection, table, alterations)
            .await
    }

    async fn can_shed(&mut self, table: &TablePlan, lost: usize) -> Result<bool> {
        self.catalog
            .can_shed(&self.dialect, &mut self.connection, table, lost)
            .await
    }

    async fn installed(&mut self, place: &Place) -> Result<Option<Vec<Installed>>> {
        let name = (&self.dialect as &dyn Dialect).qualified(place);
        let sql = include_str!("catalog/installed.sql");
        self.connection.query(sql, &[&name]).await.map(Some)
    }

    async fn counters(&mut self) -> Result<Option<Vec<Counter>>> {
        read_counters(&mut self.connection).await.map(Some)
    }

    async fn advance_tables(&mut self, tables: &[Numbered], _pause: bool) -> Result<()> {
        let counters = catalog::sequences_of(&self.dialect, &mut self.connection, tables).await?;
        self.advance(&counters).await
    }

    async fn advance(&mut self, counters: &[Counter]) -> Result<()> {
        catalog::advance(&mut self.connection, counters).await
    }
}
