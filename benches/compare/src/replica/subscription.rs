//! Postgres's own logical replication, in binary form and otherwise as shipped.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rowtide_kit::{Database, PATIENCE, Session};

use super::checksum::Checksum;
use super::{Cost, Site};
use crate::bench::settle;
use crate::usage::Usage;

pub const NAME: &str = "a subscription";

pub struct Subscription<'a> {
    table: &'a str,
    superuser: Session,
    target: Database,
}

impl<'a> Subscription<'a> {
    /// `target` holds what `table` does now. Later changes wait in the source's log.
    pub fn hold(source: &Database, table: &'a str, target: Database) -> Self {
        settle(&target);
        source.sql(&format!("CREATE PUBLICATION peer FOR TABLE {table}"));
        let mut superuser = target.superuser();
        superuser.sql(&format!(
            "CREATE SUBSCRIPTION peer CONNECTION '{}' PUBLICATION peer
             WITH (binary = true, copy_data = false, enabled = false)",
            source.url()
        ));
        Self {
            table,
            superuser,
            target,
        }
    }

    /// Timed from enabling it until it has applied all that the source's log holds now.
    pub fn drain(&mut self, site: &Site, source: &Database) -> Result<Cost> {
        let cost = site.time(|| {
            let end = source.text("SELECT pg_current_wal_flush_lsn()");
            // The worker reads a message only when it has applied the one before.
            let left = format!(
                "SELECT coalesce(min('{end}' - received_lsn), '{end}'::pg_lsn - '0/0') FROM pg_stat_subscription"
            );
            let started = Instant::now();
            self.superuser.sql("ALTER SUBSCRIPTION peer ENABLE");
            let (mut least, mut progress) = (i64::MAX, started);
            while least > 0 {
                std::thread::sleep(Duration::from_millis(20));
                let now = self.superuser.int(&left);
                if now < least {
                    (least, progress) = (now, Instant::now());
                }
                ensure!(progress.elapsed() < PATIENCE, "the subscription has stopped");
            }
            Ok(Usage {
                elapsed: started.elapsed(),
                cpu: Duration::ZERO,
                peak_mb: 0.0,
            })
        });
        self.superuser.sql("ALTER SUBSCRIPTION peer DISABLE");
        cost
    }

    pub fn check(&self, expected: &Checksum) -> Result<()> {
        expected.expect(NAME, Checksum::of(&self.target, &[self.table])?)
    }
}

impl Drop for Subscription<'_> {
    /// A database cannot be dropped while it has one.
    fn drop(&mut self) {
        if let Err(error) = self.superuser.try_sql("DROP SUBSCRIPTION peer") {
            eprintln!("cannot remove the subscription: {error:?}");
        }
    }
}
