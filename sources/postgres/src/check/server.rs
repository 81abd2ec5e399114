//! The server's settings and the user's rights, with each provider's way to change them.

use rowtide_client_postgres::Connection;
use rowtide_model::source::{Demand, POLLING};
use rowtide_model::{Finding, Result};
use serde::Deserialize;

use crate::server::one;

/// Managed services have no `ALTER SYSTEM` and no superuser. Each is known by a role of its own.
#[derive(Clone, Copy, Deserialize)]
enum Provider {
    #[serde(rename = "rds_superuser")]
    Rds,
    #[serde(rename = "cloudsqlsuperuser")]
    CloudSql,
    #[serde(rename = "azure_pg_admin")]
    Azure,
}

#[derive(Deserialize)]
pub(super) struct Setup {
    /// Quoted where SQL needs it, as is `database`.
    pub role: String,
    database: String,
    provider: Option<Provider>,
    wal_level: String,
    standby: bool,
    may_replicate: bool,
    may_create: bool,
    slots: Capacity,
    senders: Capacity,
    log_is_capped: bool,
    /// Whether `synchronous_standby_names` matches our connections.
    may_be_synchronous: bool,
    version: u32,
}

#[derive(Deserialize)]
struct Capacity {
    used: u32,
    most: u32,
}

impl Setup {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = r#"
            SELECT quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
                (SELECT min(rolname) FROM pg_roles WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin')) AS provider,
                current_setting('wal_level') AS wal_level, pg_is_in_recovery() AS standby,
                EXISTS (SELECT FROM pg_roles WHERE (rolname = current_user AND (rolreplication OR rolsuper))
                                                OR (rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))) AS may_replicate,
                has_database_privilege(current_database(), 'CREATE') AS may_create,
                (SELECT json_build_object('used', count(*), 'most', current_setting('max_replication_slots')::int) FROM pg_replication_slots) AS slots,
                (SELECT json_build_object('used', count(*), 'most', current_setting('max_wal_senders')::int) FROM pg_stat_replication) AS senders,
                current_setting('max_slot_wal_keep_size') <> '-1' AS log_is_capped,
                EXISTS (SELECT FROM regexp_matches(current_setting('synchronous_standby_names'), '"((?:[^"]|"")*)"|([^\s,()"]+)', 'g') word
                        WHERE lower(coalesce(replace(word[1], '""', '"'), word[2])) IN ('*', lower(current_setting('application_name')))) AS may_be_synchronous,
                current_setting('server_version_num')::int AS version"#;
        one(connection, sql, &[]).await
    }

    pub fn findings(
        &self,
        demand: &Demand,
        resuming: bool,
        creates_publication: bool,
    ) -> Vec<Finding> {
        let Self { role, database, .. } = self;
        let mut findings = Vec::new();
        let mut block = |when: bool, problem: String, remedy: String| {
            findings.extend(when.then(|| Finding::blocker(problem, remedy)))
        };
        block(
            self.standby,
            "this server is a standby".into(),
            "connect to the primary".into(),
        );
        block(
            self.wal_level != "logical",
            format!(
                "wal_level is {}, and capturing changes needs logical",
                self.wal_level
            ),
            format!("{}\nhelp: or {POLLING}", self.enable_logical()),
        );
        let grant = match self.provider {
            Some(Provider::Rds) => format!("GRANT rds_replication TO {role};"),
            _ => format!("ALTER ROLE {role} REPLICATION;"),
        };
        block(
            !self.may_replicate,
            format!("role {role} may not read the log"),
            format!("{grant}\nhelp: or {POLLING}"),
        );
        block(
            creates_publication && !self.may_create,
            format!("role {role} may not create a publication"),
            format!(
                "GRANT CREATE ON DATABASE {database} TO {role}; or name one that was made for it with --set publication.name=NAME"
            ),
        );
        block(
            self.may_be_synchronous,
            "synchronous_standby_names matches Rowtide, so a commit may wait for Rowtide while Rowtide waits for that commit".into(),
            "list only the real standbys in synchronous_standby_names, with neither `*` nor Rowtide's application_name".into(),
        );
        // One of each for the stream, and one for the snapshot of a copy. A try-out moves between two.
        let needed = if resuming {
            0
        } else {
            2 + u32::from(demand.temporary)
        };
        for (setting, what, capacity) in [
            ("max_replication_slots", "replication slots", &self.slots),
            ("max_wal_senders", "WAL senders", &self.senders),
        ] {
            let free = capacity.most.saturating_sub(capacity.used);
            let remedy = self.set(
                setting,
                &(capacity.used + 10).to_string(),
                "and restart the server",
            );
            block(
                free < needed,
                format!("{free} {what} are free, and a pipeline needs {needed}"),
                remedy,
            );
        }

        if !self.log_is_capped && !demand.temporary {
            findings.push(Finding::advice(
                "the server keeps log without limit for a pipeline that is down, until its disk is full",
                self.set("max_slot_wal_keep_size", "51200", "(megabytes, or what the disk can spare) and reload the configuration"),
            ));
        }
        findings.extend(upgrade_advice(self.version));
        findings
    }

    fn enable_logical(&self) -> String {
        match self.provider {
            Some(Provider::Rds) => {
                self.set("rds.logical_replication", "1", "and reboot the instance")
            }
            Some(Provider::CloudSql) => self.set(
                "cloudsql.logical_decoding",
                "on",
                "and let the instance restart",
            ),
            Some(Provider::Azure) | None => {
                self.set("wal_level", "logical", "and restart the server")
            }
        }
    }

    fn set(&self, setting: &str, value: &str, then: &str) -> String {
        match self.provider {
            Some(Provider::Rds) => format!(
                "in the RDS parameter group (on Aurora, the cluster's) set {setting} = {value} {then}"
            ),
            Some(Provider::CloudSql) => {
                format!("set the Cloud SQL database flag {setting} = {value} {then}")
            }
            Some(Provider::Azure) => {
                format!("set the Azure server parameter {setting} = {value} {then}")
            }
            None => format!("ALTER SYSTEM SET {setting} = {value}; {then}"),
        }
    }
}

/// Before the releases of May 2025, the server went on decoding an open transaction with its old
/// idea of what is published.
fn upgrade_advice(version: u32) -> Option<Finding> {
    let (major, minor) = (version / 10_000, version % 10_000);
    let fixed = match major {
        14 => 18,
        15 => 13,
        16 => 9,
        17 => 5,
        _ => 0,
    };
    (minor < fixed).then(|| {
        Finding::advice(
            format!("Postgres {major}.{minor} can lose changes of a table that is published while a transaction writes to it"),
            format!("upgrade to {major}.{fixed} or later"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_minor_that_loses_changes_is_told_to_upgrade() {
        for (fixed, name) in [
            (140_018, "14.18"),
            (150_013, "15.13"),
            (160_009, "16.9"),
            (170_005, "17.5"),
        ] {
            assert!(upgrade_advice(fixed - 1).unwrap().remedy.contains(name));
            assert_eq!(upgrade_advice(fixed), None);
        }
        assert_eq!(upgrade_advice(180_000), None);
    }
}
