//! What a pipeline is made of.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rowtide_model::settings::Settings;
use rowtide_model::sink::{ExistingRows, Sink};
use rowtide_model::source::{Demand, Source, Tolerance};
use rowtide_model::transform::{Purpose, Transform};
use rowtide_model::{Error, Result, TableFilter, choice, settings};

use crate::coordinator::Mender;
use crate::errors::Patience;
use crate::host::Host;
use crate::monitor::Outline;

choice! {
    pub enum SnapshotMode {
        Initial = "initial",
        NoData = "no_data",
        InitialOnly = "initial_only",
    }
}

settings! {
    /// The settings that every pipeline knows.
    pub struct Config {
        /// The tables to capture, such as `orders,audit.*,!*_tmp`. A pattern matches `table` or
        /// `schema.table`; `*` stands for any text and `!` excludes. Empty means all.
        /// `/REGEX/` matches all of `schema.table`, and `in /REGEX/` keeps to some schemas.
        "tables" tables: TableFilter = "",
        /// `initial` copies the tables and then streams. `no_data` streams without the rows that
        /// exist at the first start. `initial_only` copies and ends, and keeps no log on the source.
        /// For a webhook the default is `no_data`.
        "snapshot.mode" snapshot_mode: SnapshotMode = "initial",
        /// How many connections copy at once. Empty means one for each core, up to 4.
        "snapshot.max.threads" copy_lanes: Option<NonZeroUsize> = "",
        /// What to do when a table's target holds rows that this pipeline did not write: `stop`,
        /// `replace` them, or `merge` with them.
        "existing.rows" existing_rows: ExistingRows = "stop",
        /// Whether to copy a table again when its rows change with no trace in the log, as when a
        /// column is added with a default. Empty means `true`, except under `snapshot.mode=no_data`,
        /// for a webhook, and with the outbox router, whose table is not even copied on request.
        "recopy.automatic" automatic_recopy: Option<bool> = "",
        /// For Postgres and MySQL: send [BEGIN and END](sagas.md#transaction-metadata) around each
        /// transaction, and number its events. All tables then wait while any is copied.
        "provide.transaction.metadata" marks_transactions: bool = "false",
        /// A captured table, as `schema.table`, whose new rows are [signals](commands.md#signals) to copy tables again.
        "signal.data.collection" signals: Option<String> = "",
        /// The topic of BEGIN and END. Empty means `<db>.transaction`.
        "transaction.topic" transaction_topic: Option<String> = "",
        /// Longest wait before an idle pipeline stores its position, so that the source can
        /// discard its log.
        "heartbeat.interval.ms" heartbeat: Duration = "10000",
        /// A topic that gets a record at each `heartbeat.interval.ms` while the log is being read.
        "heartbeat.topic" heartbeat_topic: Option<String> = "",
        /// How often to look for new and altered tables, and for `rowtide recopy` requests.
        "table.poll.interval.ms" survey_interval: Duration = "2000",
        /// How many megabytes of log Postgres may hold for a pipeline that is down, before that
        /// [gives up its slot](operations.md#protecting-the-source). 0 means no limit. Empty means
        /// 10240 for a mirror, which loses nothing by a new copy, and no limit for the others.
        "log.budget.mb" log_budget_mb: Option<u64> = "",
        /// `none` stops at a record that cannot be read, transformed or written. `all`
        /// [passes over it](converters.md#errors).
        "errors.tolerance" tolerance: Tolerance = "none",
        /// Log every record that is passed over, and not only the first 20 and each thousandth.
        "errors.log.enable" logs_errors: bool = "false",
        /// With `errors.log.enable`, also log the key and value that a transform or the sink refuses.
        "errors.log.include.messages" logs_records: bool = "false",
        /// For how many milliseconds an outage is retried; -1 means for ever. So does 0, but only
        /// after a good start.
        "errors.retry.timeout" patience: Patience = "0",
        /// The longest wait between two tries.
        "errors.retry.delay.max.ms" longest_back_off: Duration = "10000",
    }
}

impl Config {
    /// Takes the default for a sink whose rows a new copy would bring back, each and all.
    pub fn budget_as_mirror(&mut self) {
        let copies_all =
            self.snapshot_mode == SnapshotMode::Initial && self.automatic_recopy != Some(false);
        if copies_all && self.existing_rows != ExistingRows::Merge {
            self.log_budget_mb.get_or_insert(10_240);
        }
    }

    /// Takes the defaults for a sink that [fires events](rowtide_model::sink::Capabilities::fires_events).
    pub fn copy_only_on_request(&mut self, given: &Settings) {
        if !given.contains_key("snapshot.mode") {
            self.snapshot_mode = SnapshotMode::NoData;
        }
        self.automatic_recopy.get_or_insert(false);
    }

    pub fn lanes(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        self.copy_lanes.map_or_else(cores, NonZeroUsize::get)
    }

    pub(crate) fn streams(&self) -> bool {
        self.snapshot_mode != SnapshotMode::InitialOnly
    }
}

/// What to do when the settings that shape the output differ from the stored ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnChange {
    #[default]
    Stop,
    /// Copy every table again. This also accepts a log that no longer reaches our position.
    Recopy,
    /// Apply them to later changes only.
    FromNow,
}

#[derive(Clone)]
pub struct Spec {
    pub name: String,
    pub source: Arc<dyn Source>,
    pub transforms: Vec<Arc<dyn Transform>>,
    pub sink: Arc<dyn Sink>,
    pub config: Config,
    pub outline: Outline,
    /// The settings that decide what the output looks like, and `tables`. They are stored with
    /// the position, so they must hold no secret.
    pub shaping: Settings,
    /// Which of them, by key and text, are only stored for other commands, and may change freely.
    pub is_remembered: fn(&str, &str) -> bool,
    pub on_change: OnChange,
    /// Where checkpoints go if the sink has no store.
    pub state_folder: PathBuf,
    /// Another sink, whose store takes the place of that folder.
    pub vault: Option<Arc<dyn Sink>>,
    pub host: Option<Arc<dyn Host>>,
    /// Whether this is a try-out, which stores no position and leaves nothing on the source.
    pub temporary: bool,
    /// Whether to end once everything committed before the start is durable in the sink.
    pub once: bool,
    /// Whether the source may apply the remedies of fixable findings.
    pub consent: bool,
    /// Without one, a repair is refused.
    pub mender: Option<Arc<dyn Mender>>,
}

impl Spec {
    /// Fails if it asks for [asides](rowtide_model::aside) that its source lacks or its sink cannot hold.
    pub fn refuse_asides(&self) -> Result<()> {
        const METADATA: &str = "provide.transaction.metadata";
        if self.config.marks_transactions && self.source.transaction_id().is_none() {
            let problem = format!("`{METADATA}` needs the log of Postgres, MySQL or MariaDB");
            return Err(Error::usage(problem).help("leave it out"));
        }
        let key = match self.source.message_topic() {
            _ if !self.sink.capabilities().tables => return Ok(()),
            _ if self.config.marks_transactions => METADATA,
            Some(_) => "logical.messages",
            None => return Ok(()),
        };
        Err(Error::usage(format!(
            "`{key}` makes records that are no rows, and this sink keeps only rows"
        ))
        .help("leave it out, or send them to Kafka, a webhook or files in a pipeline of their own"))
    }

    /// Whether the source holds on to its log for it, also while it is down.
    pub(crate) fn keeps_log(&self) -> bool {
        self.source.has_holds() && !self.temporary && self.config.streams()
    }

    /// In bytes.
    pub(crate) fn log_budget(&self) -> Option<u64> {
        let megabytes = self.config.log_budget_mb;
        let megabytes = megabytes.filter(|it| *it > 0 && self.keeps_log())?;
        Some(megabytes.saturating_mul(1 << 20))
    }

    /// Whether its records are events, which a second copy would fire again.
    pub(crate) fn publishes(&self) -> bool {
        (self.transforms.iter()).any(|it| it.purpose() == Purpose::Publishes)
    }

    /// Whether it may copy a table again unasked. One that carries events would fire old ones again.
    pub(crate) fn recopies(&self) -> bool {
        let is_usual = || self.config.snapshot_mode != SnapshotMode::NoData && !self.publishes();
        self.config.automatic_recopy.unwrap_or_else(is_usual)
    }

    pub fn demand(&self) -> Demand {
        Demand {
            pipeline: self.name.clone(),
            tables: self.config.tables.clone(),
            temporary: self.temporary,
            streams: self.config.streams(),
            copies: self.config.snapshot_mode != SnapshotMode::NoData,
            recopies: self.recopies(),
            consent: self.consent,
            mirrored: self.sink.capabilities().mirrors,
            indexes: self.sink.capabilities().indexes,
            into_tables: self.sink.capabilities().tables,
            transactional: self.sink.capabilities().transactional,
            refuses: self.sink.refusals(),
            copy_lanes: self.config.lanes(),
            thorough: false,
        }
    }
}

/// Names a pipeline after the two systems themselves, so that the same command resumes under a
/// new password, host name or option, and pipelines to different sinks never share a slot.
pub async fn derive_name(source: &dyn Source, sink: &dyn Sink) -> Result<String> {
    let (source, sink) = tokio::try_join!(source.identify(), sink.identify())?;
    let label = plain_label(&source.label, 32);
    let digest = openssl::sha::sha256(format!("{}\0{sink}", source.id).as_bytes());
    Ok(format!("{label}_{}", hex::encode(&digest[..5])))
}

/// The start of `text`, in the letters that a pipeline's name may have.
pub fn plain_label(text: &str, length: usize) -> String {
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            '_'
        }
    };
    text.chars().take(length).map(plain).collect()
}
