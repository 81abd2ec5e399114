//! The user's rights. They may come from roles and from patterns, so they are tried, not looked up.

use rowtide_client_mysql::definition::ForeignKey;
use rowtide_client_mysql::{Connection, number, quote_ident, quote_literal};
use rowtide_model::source::Demand;
use rowtide_model::{Finding, Name, Result, TableName};

use super::setup::filters;
use super::tables::{Listed, some_of};

const DATABASE_DENIED: u16 = 1044;
const DENIED: [u16; 4] = [DATABASE_DENIED, 1142, 1143, 1227];
const NO_SUCH_TABLE: u16 = 1146;
/// The server checks a grant before it looks for the table, so this one tells what the user may do
/// to all of them, and locks none.
const NO_TABLE: &str = "_rowtide_no_such_table";

/// `None` if the user may not do that.
pub(super) fn unless_denied<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if number(&error).is_some_and(|it| DENIED.contains(&it)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn may(connection: &mut Connection, sql: &str) -> Result<bool> {
    match connection.execute(sql).await {
        Err(error) if number(&error) == Some(NO_SUCH_TABLE) => Ok(true),
        outcome => Ok(unless_denied(outcome)?.is_some()),
    }
}

/// A parent that is merely missing, as in the middle of a restore, does no harm.
pub(crate) async fn hidden_parent(
    connection: &mut Connection,
    child: &TableName,
    key: &ForeignKey,
) -> Result<Option<Finding>> {
    let (name, parent) = (&key.name, &key.parent);
    if may(
        connection,
        &format!("SHOW CREATE TABLE {}", quote_ident(parent)),
    )
    .await?
    {
        return Ok(None);
    }
    let grants = Grants::read(connection, &child.db).await?;
    Ok(Some(Finding::blocker(
        format!(
            "foreign key {name} changes rows of {child} unlogged, along with {parent}, which {} may not read",
            grants.account
        ),
        grants.grant("SELECT"),
    )))
}

pub(super) struct Grants {
    /// Quoted, as is `database`.
    account: String,
    database: String,
}

impl Grants {
    pub async fn read(connection: &mut Connection, database: &str) -> Result<Self> {
        let [account] = connection.row("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(Self {
            account: format!("{}@{}", quote_literal(user), quote_literal(host)),
            database: quote_ident(database),
        })
    }

    fn grant(&self, privilege: &str) -> String {
        let Self { account, database } = self;
        format!("GRANT {privilege} ON {database}.* TO {account};")
    }

    pub async fn to_read(
        &self,
        connection: &mut Connection,
        tables: &Listed,
    ) -> Result<Vec<Finding>> {
        let select = |table: &str| format!("SELECT * FROM {} LIMIT 0", quote_ident(table));
        if may(connection, &select(NO_TABLE)).await? {
            return Ok(Vec::new());
        }
        let mut hidden = Vec::new();
        for table in tables.keys() {
            // Grants on single columns may satisfy the first, and still hide one that comes later.
            let show = format!("SHOW CREATE TABLE {}", quote_ident(table));
            if !may(connection, &select(table)).await? || !may(connection, &show).await? {
                hidden.push(table);
            }
        }
        let (account, grant) = (&self.account, self.grant("SELECT"));
        Ok(vec![match hidden.is_empty() {
            true => Finding::advice(
                format!(
                    "{account} has grants on single tables, so any others cannot be seen or captured"
                ),
                grant,
            ),
            false => Finding::blocker(
                format!(
                    "{account} may not read all of {}; grants on single columns do not suffice",
                    some_of(&hidden)
                ),
                format!("{grant} or leave them out with --tables"),
            ),
        }])
    }

    pub async fn to_stream(&self, connection: &mut Connection) -> Result<Option<Finding>> {
        let server = connection.server();
        let may_dump = match server.is_mariadb {
            // No statement needs this grant there. The list has those of the session's roles too.
            true => {
                let allows = |[grant]: &[String; 1]| {
                    let global = grant
                        .split_once(" ON *.* ")
                        .map_or("", |(global, _)| global);
                    global.contains("REPLICATION SLAVE") || global.contains("ALL PRIVILEGES")
                };
                connection.texts("SHOW GRANTS").await?.iter().any(allows)
            }
            false if server.version >= (8, 0, 22) => may(connection, "SHOW REPLICAS").await?,
            false => may(connection, "SHOW SLAVE HOSTS").await?,
        };
        let monitor = match server.is_mariadb {
            true => "BINLOG MONITOR",
            false => "REPLICATION CLIENT",
        };
        let may_monitor = unless_denied(filters(connection).await)?.is_some();
        let grants = [(may_dump, "REPLICATION SLAVE"), (may_monitor, monitor)];
        let lacking = grants.into_iter().filter(|(has, _)| !has);
        let lacking = Vec::from_iter(lacking.map(|(_, name)| name)).join(", ");
        let account = &self.account;
        Ok((!lacking.is_empty()).then(|| {
            Finding::blocker(
                format!("{account} may not read the binlog"),
                format!("GRANT {lacking} ON *.* TO {account};"),
            )
        }))
    }

    pub async fn to_lock(
        &self,
        connection: &mut Connection,
        tables: &Listed,
        demand: &Demand,
    ) -> Result<Option<Finding>> {
        let viewless = tables.iter().filter(|(_, transactional)| !**transactional);
        let viewless = Vec::<&Name>::from_iter(viewless.map(|(name, _)| name));
        if viewless.is_empty() && !demand.thorough {
            return Ok(None);
        }
        // A user without SELECT on all tables is refused under another number.
        let lock = format!("LOCK TABLES {NO_TABLE} READ");
        match connection.execute(lock).await {
            Err(error) if number(&error) == Some(DATABASE_DENIED) => {}
            Err(error) if error.is_transient() => return Err(error),
            _ => return connection.execute("UNLOCK TABLES").await.map(|_| None),
        }
        let (account, grant) = (&self.account, self.grant("LOCK TABLES"));
        Ok(Some(match viewless.is_empty() {
            true => Finding::advice(
                format!(
                    "{account} may not lock tables, so a copy of a busy table that has no primary key may have to wait for a quiet moment"
                ),
                grant,
            ),
            false => Finding::blocker(
                format!(
                    "the engine of {} has no transactions, so a copy needs a lock, which {account} may not take",
                    some_of(&viewless)
                ),
                format!(
                    "{grant} or convert them with ALTER TABLE .. ENGINE=InnoDB, or leave them out with --tables"
                ),
            ),
        }))
    }
}
