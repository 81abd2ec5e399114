//! A Postgres target follows the application's migrations, whether the pipeline sees each step as
//! it happens, or finds them all done and has their log yet to read.

mod columns;
mod partitions;
mod rows;
mod tables;
mod types;

use rowtide_kit::servers::Postgres;
use rowtide_kit::{Database, Rowtide, Session};

use super::LARGE;
use crate::rowtide;

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b text);
                 INSERT INTO t SELECT n, n, 'b' || n FROM generate_series(1, 5) n";
/// Changes to `T` that leave its first row alone.
const BEFORE: &str = "INSERT INTO t VALUES (6, 6, 'before'); UPDATE t SET a = 20 WHERE id = 2; DELETE FROM t WHERE id = 3";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Timing {
    Lagging,
    Running,
}

/// A source and a target that has followed it through a migration.
struct Migrated {
    source: Database,
    target: Database,
    timing: Timing,
    log: String,
    /// The target's first transaction after the first copy.
    first_copy_ended: i64,
}

/// Takes `steps`, each a transaction, with either timing. The target must come out like the source.
fn migrate(setup: &str, steps: &[&str]) -> [Migrated; 2] {
    [Timing::Lagging, Timing::Running]
        .map(|timing| migrate_with(Database::create(), timing, setup, steps))
}

fn migrate_with(source: Database, timing: Timing, setup: &str, steps: &[&str]) -> Migrated {
    let target = Database::create();
    source.sql(setup);
    let run = run(&source, &target);
    run.once().succeed();
    let first_copy_ended = target.int("SELECT pg_current_xact_id()::xid");
    let mut log = String::new();
    match timing {
        Timing::Lagging => steps.iter().for_each(|step| source.sql(step)),
        Timing::Running => {
            let mut running = run.spawn();
            running.wait_until("the stream", |_| is_streaming(&source));
            let (mut ours, mut theirs) = (source.session(), target.session());
            for step in steps {
                source.sql(step);
                running.wait_until(step, |_| unequal_rows(&mut ours, &mut theirs).is_none());
            }
            log = running.terminate().stderr;
        }
    }
    log += &run.once().succeed().stderr;
    let migrated = Migrated {
        source,
        target,
        timing,
        log,
        first_copy_ended,
    };
    migrated.assert_alike();
    migrated
}

fn run(source: &Database, target: &Database) -> Rowtide {
    let command = rowtide().args(["run", &source.url(), &target.url()]);
    command.set("table.poll.interval.ms", 100)
}

fn is_streaming(source: &Database) -> bool {
    source.int(
        "SELECT count(*) FROM pg_replication_slots WHERE database = current_database() AND active",
    ) > 0
}

const TABLES: &str =
    "FROM pg_class c WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relname <> '_rowtide_state'";

/// The first table or partition that has other values in the columns that the source has.
fn unequal_rows(source: &mut Session, target: &mut Session) -> Option<String> {
    let queries = source.column(&format!(
        "SELECT format('SELECT (SELECT concat_ws(''='', left(x, 60), md5(x)) FROM concat(ROW(%s)) x) FROM %s ORDER BY 1', (
             SELECT string_agg(format('t.%I', attname), ', ') FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
         ), oid::regclass || ' t') {TABLES}"
    ));
    queries.into_iter().find_map(|query| {
        let found = target.client().query(&query, &[]);
        let found =
            found.map(|rows| Vec::from_iter(rows.iter().map(|row| row.get::<_, String>(0))));
        let expected = source.column(&query);
        (found.as_ref().ok() != Some(&expected))
            .then(|| format!("{query}\nsource: {expected:#?}\ntarget: {found:#?}"))
    })
}

/// A line for each column, index and constraint.
fn definitions(db: &Database) -> Vec<String> {
    db.column(&format!(
        "SELECT c.oid::regclass || ': ' || line FROM (SELECT oid {TABLES}) c, LATERAL (
             SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
                              nullif(attgenerated::text, ''), pg_get_expr(adbin, adrelid))
             FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
             UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid AND contype <> 'n'
             UNION ALL SELECT concat(indisunique, substring(pg_get_indexdef(indexrelid) FROM ' USING .*')) FROM pg_index WHERE indrelid = c.oid
         ) lines(line) ORDER BY 1"
    ))
}

impl Migrated {
    fn assert_alike(&self) {
        let Self {
            source,
            target,
            timing,
            ..
        } = self;
        if let Some(difference) = unequal_rows(&mut source.session(), &mut target.session()) {
            panic!("{timing:?}: {difference}");
        }
        let (mut lacking, found) = (definitions(source), definitions(target));
        lacking.retain(|line| !found.contains(line));
        assert!(
            lacking.is_empty(),
            "{timing:?}: the target lacks {lacking:#?}, and has {found:#?}"
        );
    }

    /// The target has nothing that the source has lost.
    #[track_caller]
    fn assert_nothing_left_over(&self) {
        assert_eq!(
            definitions(&self.target),
            definitions(&self.source),
            "{:?}",
            self.timing
        );
    }

    /// Some row of `table` is still as the first copy wrote it.
    #[track_caller]
    fn assert_not_copied_again(&self, table: &str) {
        assert!(
            !self.log.contains("again, because"),
            "{:?}: {}",
            self.timing,
            self.log
        );
        let first = format!(
            "SELECT count(*) FROM {table} WHERE xmin::text::int8 < {}",
            self.first_copy_ended
        );
        assert!(
            self.target.int(&first) > 0,
            "{:?}: every row of {table} was written anew",
            self.timing
        );
    }
}
