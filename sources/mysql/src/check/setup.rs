//! The server's settings, with each provider's way to change them.

use std::collections::HashMap;

use rowtide_client_mysql::{Connection, Server};
use rowtide_model::source::POLLING;
use rowtide_model::{Finding, Name, Result};

use super::grants::unless_denied;

const VARIABLES: &str = "'log_bin', 'binlog_format', 'binlog_row_image', 'server_id', 'gtid_mode',
    'log_slave_updates', 'log_replica_updates', 'wsrep_on', 'binlog_expire_logs_seconds',
    'binlog_expire_logs_auto_purge', 'lower_case_table_names', 'basedir', 'version'";
const RETENTION: &str = "binlog_expire_logs_seconds";
const DAY: u64 = 86_400;
/// A pipeline that stops on Friday evening may not be seen to before Monday.
const SHORTEST_RETENTION: u64 = 3 * DAY;

/// Managed services have no option file, and let nobody set a global variable.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Provider {
    Rds,
    CloudSql,
    Azure,
}

pub(super) struct Setup {
    server: Server,
    variables: HashMap<String, String>,
}

pub(super) fn too_old(server: Server) -> Option<Finding> {
    let (name, oldest) = match server.is_mariadb {
        true => ("MariaDB", (10, 6)),
        false => ("MySQL", (8, 0)),
    };
    let (major, minor, _) = server.version;
    ((major, minor) < oldest).then(|| {
        Finding::blocker(
            format!("this is {name} {major}.{minor}"),
            format!("upgrade to {name} {}.{} or later", oldest.0, oldest.1),
        )
    })
}

/// The databases that the binlog is limited to, and those that it leaves out.
pub(super) async fn filters(connection: &mut Connection) -> Result<Vec<[String; 2]>> {
    let sql = connection.server().show_log_status();
    let rows = connection.texts(sql).await?.into_iter();
    Ok(rows.map(|[_, _, only, except]| [only, except]).collect())
}

impl Setup {
    pub async fn read(connection: &mut Connection) -> Result<Self> {
        let sql = format!("SHOW GLOBAL VARIABLES WHERE variable_name IN ({VARIABLES})");
        let rows = connection.texts(&sql).await?;
        Ok(Self {
            server: connection.server(),
            variables: rows.into_iter().map(Into::into).collect(),
        })
    }

    /// Empty if the server has no such variable.
    fn get(&self, variable: &str) -> &str {
        self.variables.get(variable).map_or("", |value| value)
    }

    /// The name of a database or a table, as the binlog spells it.
    pub fn fold(&self, name: &str) -> Name {
        match self.get("lower_case_table_names") {
            "0" => name.into(),
            _ => name.to_lowercase().into(),
        }
    }

    fn provider(&self) -> Option<Provider> {
        match (self.get("basedir"), self.get("version")) {
            (folder, _) if folder.starts_with("/rdsdbbin") => Some(Provider::Rds),
            (_, version) if version.contains("-google") => Some(Provider::CloudSql),
            (_, version) if version.contains("-azure") => Some(Provider::Azure),
            _ => None,
        }
    }

    pub async fn blockers(
        &self,
        connection: &mut Connection,
        database: &str,
    ) -> Result<Vec<Finding>> {
        let mut findings = self.logging();
        for [only, except] in unless_denied(filters(connection).await)?.unwrap_or_default() {
            let has_ours = |list: &str| list.split(',').any(|it| *self.fold(it) == *database);
            let (option, remedy) = match only.is_empty() {
                true if has_ours(&except) => ("binlog-ignore-db", "take out the line"),
                false if !has_ours(&only) => ("binlog-do-db", "add the line"),
                _ => continue,
            };
            findings.push(Finding::blocker(
                format!("{option} keeps the database {database} out of the binlog"),
                format!("in the option file, {remedy} {option}={database}, and restart the server"),
            ));
        }
        let mut variables = ["log_replica_updates", "log_slave_updates"].into_iter();
        if let Some(variable) = variables.find(|variable| self.get(variable) == "OFF")
            && self.is_replica(connection).await?
        {
            findings.push(Finding::blocker(
                format!("this server is a replica, and with {variable} off its binlog lacks the changes that it replicates"),
                format!("connect to its source, or {}; if it has been promoted, run RESET REPLICA ALL", self.set_at_start(variable, "ON")),
            ));
        }
        Ok(findings)
    }

    fn logging(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if self.get("log_bin") != "ON" {
            let remedy = match self.provider() {
                Some(Provider::Rds) => {
                    "turn on automated backups; on Aurora, set binlog_format = ROW in the cluster's parameter group and reboot"
                }
                Some(Provider::CloudSql) => {
                    "turn on point-in-time recovery for the Cloud SQL instance"
                }
                _ => {
                    "under [mysqld] in the option file, add log-bin in place of any skip-log-bin, and restart the server"
                }
            };
            let problem = "log_bin is OFF, so the server keeps no binlog";
            let remedy = format!("{remedy}\nhelp: or {POLLING}");
            findings.push(Finding::blocker(problem, remedy));
        }
        for (variable, needed) in [("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
            let (value, remedy) = (self.get(variable), self.set(variable, needed));
            findings.extend((value != needed).then(|| {
                Finding::blocker(
                    format!("{variable} is {value}, and capturing changes needs {needed}"),
                    format!("{remedy}, then have the application reconnect"),
                )
            }));
        }
        if self.get("server_id") == "0" {
            let problem = "server_id is 0, so the server sends its binlog to nobody";
            findings.push(Finding::blocker(problem, self.set("server_id", "1")));
        }
        findings
    }

    async fn is_replica(&self, connection: &mut Connection) -> Result<bool> {
        if !self.server.is_mariadb {
            let sql = match self.server.version >= (8, 0, 22) {
                true => "SHOW REPLICA STATUS",
                false => "SHOW SLAVE STATUS",
            };
            let channels = unless_denied(connection.rows(sql).await)?;
            return Ok(channels.is_some_and(|channels| !channels.is_empty()));
        }
        // That takes a grant of its own. Without it, only a replica that is running shows.
        let channels = match unless_denied(connection.rows("SHOW ALL SLAVES STATUS").await)? {
            Some(channels) => channels,
            None => {
                let sql = "SHOW GLOBAL STATUS WHERE variable_name = 'Slaves_running' AND value > 0";
                connection.rows(sql).await?
            }
        };
        Ok(!channels.is_empty() || self.get("wsrep_on") == "ON")
    }

    pub async fn advice(&self, connection: &mut Connection) -> Result<Vec<Finding>> {
        let mut findings = Vec::from_iter(self.retention_advice());
        if !self.server.is_mariadb && self.get("gtid_mode") != "ON" {
            findings.push(Finding::advice(
                "GTIDs are off, so after a failover every table must be copied again",
                format!(
                    "{}; then the same for gtid_mode, by way of OFF_PERMISSIVE and ON_PERMISSIVE",
                    self.set("enforce_gtid_consistency", "ON")
                ),
            ));
        }
        let filters = unless_denied(filters(connection).await)?.unwrap_or_default();
        if filters.concat().iter().any(|list| !list.is_empty()) {
            findings.push(Finding::advice(
                "the server leaves some databases out of its binlog, and with them all DDL of a session that has USEd one",
                "USE the captured database before you alter or truncate its tables",
            ));
        }
        Ok(findings)
    }

    /// `None` if it keeps its binlog for ever, or by a setting of the provider's.
    pub fn retention_seconds(&self) -> Option<u64> {
        let seconds = self.get(RETENTION).parse().ok()?;
        let purges = match self.provider() {
            Some(Provider::Rds) => false,
            // Azure takes 0 to mean at once, and others to mean never.
            provider => seconds > 0 || provider == Some(Provider::Azure),
        };
        (purges && self.get("binlog_expire_logs_auto_purge") != "OFF").then_some(seconds)
    }

    fn retention_advice(&self) -> Option<Finding> {
        const LOSS: &str = "and a pipeline that is down for longer must copy every table again";
        if self.provider() == Some(Provider::Rds) {
            return Some(Finding::advice(
                format!("unless told otherwise, RDS keeps its binlog for minutes, {LOSS}"),
                "CALL mysql.rds_set_configuration('binlog retention hours', 168);",
            ));
        }
        let seconds = self.retention_seconds()?;
        (seconds < SHORTEST_RETENTION).then(|| {
            Finding::advice(
                format!("the server keeps its binlog for {seconds} seconds, {LOSS}"),
                self.set(RETENTION, &(7 * DAY).to_string()),
            )
        })
    }

    /// For a variable that can change while the server runs.
    fn set(&self, variable: &str, value: &str) -> String {
        match (self.provider(), self.server.is_mariadb) {
            (Some(Provider::Rds), _) => format!(
                "in the RDS parameter group (on Aurora, the cluster's) set {variable} = {value}"
            ),
            (Some(Provider::CloudSql), _) => {
                format!("set the Cloud SQL database flag {variable} = {value}")
            }
            (Some(Provider::Azure), _) => {
                format!("set the Azure server parameter {variable} = {value}")
            }
            (None, false) => format!("run SET PERSIST {variable} = {value}"),
            (None, true) => format!(
                "run SET GLOBAL {variable} = {value} and add {variable}={value} under [mysqld] in the option file"
            ),
        }
    }

    fn set_at_start(&self, variable: &str, value: &str) -> String {
        let change = match self.provider() {
            Some(_) => self.set(variable, value),
            None => format!("add {variable}={value} under [mysqld] in the option file"),
        };
        format!("{change}, and restart the server")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No managed server runs here, so these are the variables as their manuals give them.
    #[test]
    fn a_managed_server_gets_its_providers_remedies() {
        for (marks, provider, warns_of_retention) in [
            (("basedir", "/rdsdbbin/mysql-8.0.40.R1/"), "RDS", true),
            (("version", "8.0.37-google"), "Cloud SQL", false),
            (("version", "8.0.39-azure"), "Azure", true),
            (("version", "8.0.39"), "SET PERSIST", false),
        ] {
            let variables = [
                marks,
                ("log_bin", "ON"),
                ("binlog_format", "MIXED"),
                ("binlog_row_image", "FULL"),
                ("binlog_expire_logs_seconds", "0"),
            ];
            let setup = Setup {
                server: Server::default(),
                variables: variables.map(|(key, it)| (key.into(), it.into())).into(),
            };
            let [finding] = &setup.logging()[..] else {
                panic!("only the format is wrong");
            };
            assert!(finding.remedy.contains(provider), "{finding}");
            assert_eq!(setup.retention_advice().is_some(), warns_of_retention);
        }
    }

    #[test]
    fn only_an_old_server_is_told_to_upgrade() {
        for (is_mariadb, version, is_old) in [
            (false, (5, 7, 44), true),
            (false, (8, 0, 11), false),
            (true, (10, 5, 27), true),
            (true, (10, 6, 0), false),
        ] {
            let server = Server {
                is_mariadb,
                version,
                ..Server::default()
            };
            assert_eq!(too_old(server).is_some(), is_old, "{version:?}");
        }
    }
}
