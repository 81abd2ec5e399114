//! The source before a pipeline runs: checking, and finding where to start.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rowtide_client_mysql::{Address, Connection, Described, describe};
use rowtide_model::cutover::Inventory;
use rowtide_model::settings::Reader;
use rowtide_model::source::{
    Demand, HANDOVER, Hold, Identity, Opened, Resume, Source, TransactionId,
};
use rowtide_model::{
    Checkpoint, Entries, Error, ErrorKind, Finding, Position, Result, TableFilter, Value,
    async_trait,
};
use rowtide_mysql_binlog::{self as binlog, File, Gtids};
use rowtide_mysql_ddl::Dialect;
use rowtide_mysql_values::Mappings;

use crate::capture::{Capture, Tables};
use crate::check::unreadable;
use crate::feed::Feed;
use crate::handover::Handover;
use crate::history::History;
use crate::log::MysqlLog;
use crate::lookout::Lookout;
use crate::news::Told;
use crate::position::{Anchor, Anchors, Lineage};
use crate::resume::{explain, find_place, gap, is_gap};
use crate::server::{Server, logs_cascades};
use crate::standing::standing;
use crate::visibility::{Visibility, settle};
use crate::{Config, check, cutover};

/// How often the first look at the tables may be spoilt by DDL.
const LOOKS: u32 = 100;

const LOGS_CASCADES: &str = "source.logs_cascades";

pub struct MysqlSource {
    server: Arc<Server>,
}

impl MysqlSource {
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let config = Config::read(reader);
        if config.timeout.as_secs() < 2 {
            reader.refuse(
                "database.timeout.ms",
                "it must be at least 2000, since we ask for a sign of life twice a second",
            );
        }
        let mappings = Mappings::new(&config.mappings).unwrap_or_else(|(key, problem)| {
            reader.refuse(&format!("column.map.{key}"), &problem);
            Mappings::default()
        });
        let address = Address::parse(url)?;
        Ok(Self {
            server: Arc::new(Server {
                address,
                config,
                mappings,
                misfits: Mutex::default(),
                vain_copies: Mutex::default(),
            }),
        })
    }

    async fn feed(&self, connection: &mut Connection, lineage: Lineage) -> Result<Feed> {
        let [folding] = connection.row("SELECT @@lower_case_table_names").await?;
        let dialect = Dialect {
            is_mariadb: connection.server().is_mariadb,
            version: connection.server().version,
            folds_names: folding != "0",
        };
        Ok(Feed {
            server: self.server.clone(),
            database: dialect.fold(self.server.address.database()),
            dialect,
            lineage,
        })
    }

    /// The anchors that the last run left, unless its log is lost and the user has accepted that.
    async fn go_on(
        &self,
        connection: &mut Connection,
        files: &[File],
        resume: &Resume<'_>,
    ) -> Result<Option<Anchors>> {
        let Some(floor) = resume.position else {
            return Ok(None);
        };
        let found = async {
            let stored = Anchors::load(resume.checkpoint)?;
            let stored = stored.ok_or_else(|| {
                gap("the pipeline has only copied, so it has no position in the binlog")
            })?;
            let finding = find_place(connection, &self.server.address, files, stored, resume);
            let anchors = self.server.in_time(finding).await?;
            if resume.accept_gap {
                // What stopped the last run may lie further on.
                let (anchor, lineage) = (anchors.before(floor), anchors.lineage.clone());
                if anchor.by_gtid_until.is_some() {
                    return Err(gap("the stream has yet to find its place by GTID"));
                }
                let (feed, mut lookout) = (
                    self.feed(connection, lineage).await?,
                    Lookout::new(anchor.position),
                );
                lookout.advance(&feed, feed.end(connection).await?).await?;
                if lookout.saw_text {
                    return Err(gap("the binlog has changes that were logged as text"));
                }
            }
            Ok(anchors)
        };
        match found.await {
            Err(error) if is_gap(&error) && resume.accept_gap => {
                tracing::warn!(
                    "{}; starting anew, with a copy of every table",
                    error.message()
                );
                Ok(None)
            }
            outcome => outcome.map(Some).map_err(explain),
        }
    }

    /// What a quick check leaves out, since it must not hold up a pipeline that has run before.
    fn refuse_mistakes(
        &self,
        demand: &Demand,
        resume: &Resume<'_>,
        described: &Described,
    ) -> Result<()> {
        let (server, tables) = (&self.server, &described.tables);
        if resume.position.is_none() {
            let names = Vec::from_iter(tables.keys().map(|name| server.name_of(name)));
            let misspelt = Finding::refuse_blockers(&Finding::of_misspelt(&demand.tables, &names));
            misspelt.map_err(|error| error.with_kind(ErrorKind::Usage))?;
        }
        let is_captured =
            |name| server.captures(&demand.tables, name, |it| tables.contains_key(it));
        let captured = tables.iter().filter(|(name, _)| is_captured(name));
        let failed = captured
            .filter_map(|(name, it)| Some(unreadable(&server.name_of(name), it.as_ref().err()?)));
        Finding::refuse_blockers(&Vec::from_iter(failed))
    }

    /// The end of the log, and the tables as they are there.
    async fn start_anew(
        &self,
        connection: &mut Connection,
        feed: &Feed,
    ) -> Result<(Anchor, Described)> {
        for _ in 0..LOOKS {
            let lagging = binlog::executed(connection).await?;
            let at = binlog::end(connection).await?;
            let is_settled = settle(feed, connection).await? == Visibility::Settled;
            let settled = binlog::executed(connection).await?;
            let described = describe(connection, &feed.database, None).await?;
            let (position, end) = (feed.lineage.position(at), feed.end(connection).await?);
            let mut lookout = Lookout::new(position);
            lookout.advance(feed, end).await?;
            if lookout.saw_ddl() {
                continue;
            }
            let files = binlog::files(connection).await?;
            let file = files.iter().find(|file| file.number == at.file);
            let file =
                file.ok_or_else(|| Error::transient("the binlog was purged or reset just now"))?;
            let is_exact = is_settled && end == position;
            let gtids = if is_exact { settled } else { lagging };
            let has_gtids = gtids.is_some();
            // GTIDs may have been on before, and be switched on again.
            let gtids = match gtids {
                Some(gtids) => gtids,
                None => {
                    Gtids::parse(&connection.row::<1>("SELECT @@GLOBAL.gtid_executed").await?[0])?
                }
            };

            let anchor = Anchor {
                position,
                file: Some((at.file, binlog::created(&self.server.address, file).await?)),
                gtids,
                has_gtids,
                by_gtid_until: (has_gtids && !is_exact).then_some(position),
            };
            return Ok((anchor, described));
        }
        Err(
            Error::transient("the database's tables are altered all the time")
                .help("start when the migration is over"),
        )
    }
}

/// Keeps what is known of the tables' earlier names, which masks depend on.
fn adopt_all(history: &mut History, described: Described, position: Position) {
    let gone = history
        .tables()
        .keys()
        .filter(|name| !described.tables.contains_key(*name));
    for name in BTreeSet::from_iter(gone.cloned()) {
        history.remove(&name, position);
    }
    for (name, definition) in described.tables {
        match definition {
            Ok(definition) => history.adopt(&name, definition, position),
            Err(_) => history.forget(&name, position),
        }
    }
    history.restart(position, described.charset);
}

/// Some of the log that we have yet to read was written the other way.
fn distrust_children(history: &mut History) {
    for (name, table) in history.tables().clone() {
        let mut keys = table.definition.iter().flat_map(|it| &it.foreign_keys);
        if keys.any(|key| key.cascades()) {
            history.distrust(&name, "the server has changed how it logs cascades");
        }
    }
}

#[async_trait]
impl Source for MysqlSource {
    /// Nothing tells a server's replicas from other servers, and the pipeline must go on after a
    /// failover. So the name is all, and the stored position then proves which server it is.
    async fn identify(&self) -> Result<Identity> {
        let label = self.server.address.database().to_owned();
        Ok(Identity {
            id: format!("{label} on MySQL"),
            label,
        })
    }

    fn transaction_id(&self) -> Option<TransactionId> {
        Some(|source| match source {
            [.., Value::Text(gtid), _, _, _] => Some((*gtid).to_owned()),
            [.., Value::Text(file), Value::Int(pos), _] => Some(format!("file={file},pos={pos}")),
            _ => None,
        })
    }

    async fn location(&self) -> Result<String> {
        let mut connection = self.server.connect().await?;
        let server = self.server.in_time(connection.server_identity()).await?;
        Ok(format!("{server}/{}", self.server.address.database()))
    }

    fn has_holds(&self) -> bool {
        false
    }

    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let mut connection = self.server.connect().await?;
        let checking = check::check(&mut connection, &self.server, demand);
        match demand.thorough {
            true => checking.await,
            false => self.server.in_time(checking).await,
        }
    }

    async fn writers(&self, _tables: &TableFilter) -> Result<Vec<Finding>> {
        let mut connection = self.server.connect().await?;
        self.server.in_time(cutover::writers(&mut connection)).await
    }

    async fn inventory(&self, _tables: &TableFilter) -> Result<Inventory> {
        let mut connection = self.server.connect().await?;
        self.server
            .in_time(cutover::inventory(&mut connection, &self.server))
            .await
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(Vec::new())
    }

    async fn standing(&self, pipeline: &str, checkpoint: &Checkpoint) -> Result<Option<Hold>> {
        if checkpoint.0.is_empty() {
            return Ok(None);
        }
        let mut connection = self.server.connect().await?;
        let standing = standing(&mut connection, pipeline, Anchors::load(checkpoint)?);
        self.server.in_time(standing).await.map(Some)
    }

    async fn release(&self, _pipeline: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open(&self, demand: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let (server, mut connection) = (&self.server, self.server.connect().await?);
        let (mut files, mut anchors) = (Vec::new(), None);
        if demand.streams {
            files = server.in_time(binlog::files(&mut connection)).await?;
            anchors = self.go_on(&mut connection, &files, &resume).await?;
        }
        let is_new = anchors.is_none();
        let feeding = async {
            let lineage = match &anchors {
                Some(anchors) => anchors.lineage.clone(),
                None => {
                    let first_file = files.first().map_or(0, |file| file.number);
                    Lineage::new(
                        binlog::identity(&mut connection).await?,
                        first_file,
                        resume.furthest,
                    )
                }
            };
            self.feed(&mut connection, lineage).await
        };
        let feed = server.in_time(feeding).await?;
        // This reads the log, which may take longer than any answer should.
        let mut handed = None;
        if demand.streams
            && resume.position.is_none()
            && let Some(handover) = resume.checkpoint.get::<Handover>(HANDOVER)?
        {
            handed = Some(handover.take(&mut connection, &feed, demand).await?);
        }
        let sent_by_another = handed.as_ref().map(|(.., sent)| *sent);
        let opening = async {
            let mut history = History::load(resume.checkpoint, feed.database.clone())?;
            if !demand.streams {
                let described = describe(&mut connection, &feed.database, None).await?;
                self.refuse_mistakes(demand, &resume, &described)?;
                adopt_all(&mut history, described, Position::default());
            } else if is_new {
                let (anchor, described) = match handed {
                    Some((anchor, described, _)) => (anchor, described),
                    None => self.start_anew(&mut connection, &feed).await?,
                };
                self.refuse_mistakes(demand, &resume, &described)?;
                adopt_all(&mut history, described, anchor.position);
                anchors = Some(Anchors::new(feed.lineage.clone(), anchor));
            } else {
                check::refuse_setup(&mut connection, &feed.database).await?;
            }
            Ok((history, logs_cascades(&mut connection).await?))
        };
        let (mut history, logs_cascades) = server.in_time(opening).await?;

        let mut entries = Entries::default();
        let logged_before = resume.checkpoint.get(LOGS_CASCADES)?;
        if demand.streams && logged_before != Some(logs_cascades) {
            entries.set(LOGS_CASCADES, &logs_cascades);
            if logged_before.is_some() {
                distrust_children(&mut history);
            }
        }
        // A run that only copies must not put today's tables beside an earlier run's position.
        if demand.streams || Anchors::load(resume.checkpoint)?.is_none() {
            history.store(&mut entries);
        }

        if let Some(anchors) = &mut anchors {
            let stem = files.last().and_then(|file| file.name.rsplit_once('.'));
            anchors.file_stem = stem.map_or("", |(stem, _)| stem).to_owned();
            anchors.sent_by_another = sent_by_another.or(anchors.sent_by_another);
            anchors.store(&mut entries);
        }
        let read = anchors
            .as_ref()
            .map_or_else(Position::default, |it| it.latest.position);
        let anew = (is_new && (demand.streams || resume.position.is_none())).then_some(read);
        let tables = Tables {
            history,
            told: Told::recall(resume.tables)?,
            read,
        };
        let capture = Capture {
            feed,
            demand: demand.clone(),
            logs_cascades,
            tables: Mutex::new(tables),
        };
        Ok(Opened {
            log: Arc::new(MysqlLog::new(capture, anchors, connection, is_new)),
            anew,
            entries,
        })
    }
}
