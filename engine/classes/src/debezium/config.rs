//! The settings that Debezium's connectors share, and the recipe that they make.

use std::sync::Arc;

use rowtide_model::settings::{Pattern, Reader, Secret, Setting, Settings};
use rowtide_model::{Op, choice, settings};

use super::System;
use super::columns::{ColumnRules, KeyColumns};
use super::format::{AsDebezium, Format};
use super::kinds::{Binary, Decimals, Modes};
use super::names::{Adjustment, Names};
use super::offsets::LogOffsets;
use crate::Recipe;
use crate::passing::escape;

choice! {
    pub enum SnapshotMode {
        Initial = "initial",
        InitialOnly = "initial_only",
        NoData = "no_data",
        WhenNeeded = "when_needed",
        Recovery = "recovery",
        Never = "never",
        Exported = "exported",
        SchemaOnly = "schema_only",
        SchemaOnlyRecovery = "schema_only_recovery",
    }
}

choice! {
    pub enum OnMisfit {
        Fail = "fail",
        Warn = "warn",
        Skip = "skip",
    }
}

settings! {
    pub struct Config {
        /// The server's host.
        "database.hostname" host: String = "",
        /// The user to log in as.
        "database.user" user: String = "",
        /// That user's password.
        "database.password" password: Option<Secret> = "",
        /// The start of every topic's name. A position belongs to it.
        "topic.prefix" prefix: Option<String> = "",
        /// What stands between the parts of a topic's name.
        "topic.delimiter" delimiter: String = ".",
        /// Capture only the tables whose `schema.table` or `database.table` matches one of these
        /// regular expressions.
        "table.include.list" included_tables: Option<Patterns> = "",
        /// Leave out the tables that match one of these.
        "table.exclude.list" excluded_tables: Option<Patterns> = "",
        /// Keep only the columns whose full name matches one of these.
        "column.include.list" included_columns: Option<Patterns> = "",
        /// Leave out the columns that match one of these. A key's columns stay in the key.
        "column.exclude.list" excluded_columns: Option<Patterns> = "",
        /// Other keys for some tables, such as `public.orders:shop,number;public.log:at`.
        "message.key.columns" key_columns: KeyColumns = "",
        /// `initial`, `initial_only` or `no_data`.
        "snapshot.mode" snapshot_mode: SnapshotMode = "initial",
        /// How many connections copy at once. Empty means one for each core, up to 4.
        "snapshot.max.threads" threads: Option<std::num::NonZeroUsize> = "",
        /// Any of `c`, `u`, `d` and `t`, or `none`. Empty means `none`.
        "skipped.operations" skipped: Option<Skipped> = "",
        /// Whether a tombstone follows each delete.
        "tombstones.on.delete" tombstones: bool = "true",
        /// Whether to leave out an update that changes none of the columns that are kept.
        "skip.messages.without.change" skips_unchanged: bool = "false",
        /// `precise`, `double` or `string`.
        "decimal.handling.mode" decimals: Decimals = "precise",
        /// `bytes`, `base64`, `base64-url-safe` or `hex`.
        "binary.handling.mode" binary: Binary = "bytes",
        /// `fail` makes a bad record of a value that its type cannot hold. `warn` and `skip` make it null.
        "event.converting.failure.handling.mode" on_misfit: OnMisfit = "fail",
        /// `none`, `avro` or `avro_unicode`, for the names of schemas.
        "schema.name.adjustment.mode" schema_names: Adjustment = "none",
        /// The same for the names of fields.
        "field.name.adjustment.mode" field_names: Adjustment = "none",
        /// Whether each record has the headers `__debezium.context.*`.
        "extended.headers.enabled" context_headers: bool = "true",
        /// The table whose new rows are signals.
        "signal.data.collection" signals: Option<String> = "",
        /// Whether BEGIN and END surround each transaction, and its events are numbered.
        "provide.transaction.metadata" marks_transactions: bool = "false",
        /// What follows `topic.prefix` in their topic.
        "topic.transaction" transaction_topic: String = "transaction",
        /// The pause between two heartbeats. 0 sends none.
        "heartbeat.interval.ms" heartbeat: u32 = "0",
        /// What stands before `topic.prefix` in their topic.
        "topic.heartbeat.prefix" heartbeat_prefix: String = "__debezium-heartbeat",
        /// Their topic's whole name instead.
        "topic.heartbeat.name" heartbeat_topic: Option<String> = "",
    }
}

/// Regular expressions with commas between them. `\,` is a comma inside one.
#[derive(Clone, Debug, Default)]
pub struct Patterns(pub Vec<Pattern>);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// As items of the setting `tables`.
    fn items(&self, opening: &str) -> impl Iterator<Item = String> {
        self.0.iter().map(move |pattern| {
            let text = pattern.text.replace(r"\/", "/").replace('/', r"\x2F");
            format!("{opening}/{text}/")
        })
    }
}

impl Setting for Patterns {
    fn parse(text: &str) -> Result<Self, String> {
        let mut previous = ' ';
        let items =
            text.split(|letter| std::mem::replace(&mut previous, letter) != '\\' && letter == ',');
        let items = items.map(str::trim).filter(|item| !item.is_empty());
        let patterns = items.map(|item| Pattern::parse(&item.replace(r"\,", ",")));
        patterns.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Debug)]
pub struct Skipped(pub Vec<Op>);

impl Setting for Skipped {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            "none" => Ok(Self(Vec::new())),
            list => Setting::parse(list).map(Self),
        }
    }
}

/// An include list or an exclude list. Debezium 1 called them whitelist and blacklist.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub included: Patterns,
    pub excluded: Patterns,
}

impl Choice {
    /// `lists` are the two settings about `what`, under their present names.
    pub fn read(reader: &mut Reader<'_>, what: &str, lists: [Option<Patterns>; 2]) -> Self {
        let mut or_old = |list: Option<Patterns>, old| {
            let old = Patterns::read(reader, &format!("{what}.{old}"), "");
            list.unwrap_or(old)
        };
        let [included, excluded] = lists;
        let (included, excluded) = (or_old(included, "whitelist"), or_old(excluded, "blacklist"));
        if !included.0.is_empty() && !excluded.0.is_empty() {
            let why = format!("it cannot be combined with `{what}.include.list`");
            reader.refuse(&format!("{what}.exclude.list"), why);
        }
        Self { included, excluded }
    }
}

/// What one system's class adds.
pub struct Particulars {
    pub system: System,
    pub port: u16,
    pub database: String,
    /// Of the URL.
    pub parameters: Vec<(&'static str, String)>,
    pub schemas: Choice,
    pub modes: Modes,
    pub settings: Settings,
}

impl Config {
    /// Takes Debezium 1's spellings too.
    pub fn read_all(reader: &mut Reader<'_>) -> (Self, Choice) {
        let mut config = Self::read(reader);
        let old_prefix = Option::read(reader, "database.server.name", "");
        config.prefix = config.prefix.or(old_prefix);
        if let Some(prefix) = Option::read(reader, "heartbeat.topics.prefix", "") {
            config.heartbeat_prefix = prefix;
        }
        if bool::read(reader, "sanitize.field.names", "false") {
            config.field_names = Adjustment::Avro;
        }
        let lists = [config.included_tables.take(), config.excluded_tables.take()];
        (config, Choice::read(reader, "table", lists))
    }

    pub fn recipe(mut self, tables: &Choice, own: Particulars, reader: &mut Reader<'_>) -> Recipe {
        let names = Names::new(&self, reader);
        let url = self.url(&own, reader);
        let mut settings = own.settings;
        let mut set = |key: &str, text: &str| settings.insert(key.into(), text.into());
        let items = (tables.included.items(""))
            .chain(tables.excluded.items("!"))
            .chain(own.schemas.included.items("in "))
            .chain(own.schemas.excluded.items("!in "))
            .chain(
                self.signals
                    .clone()
                    .filter(|_| !tables.included.0.is_empty()),
            );
        if let Some(signals) = &self.signals {
            set("signal.data.collection", signals);
        }
        set("tables", &Vec::from_iter(items).join(","));
        set("snapshot.mode", self.copying(own.system, reader));
        set("column.notes", "true");
        // Debezium's consumers do not expect a table's rows to come again after a migration.
        set("recopy.automatic", "false");
        if let Some(threads) = self.threads {
            set("snapshot.max.threads", &threads.to_string());
        }
        let topic = |last: &str| [&*names.prefix, last].join(&self.delimiter);
        if own.system == System::Postgres {
            set("logical.messages", "true");
            // Debezium leaves `topic.delimiter` out of this one name.
            set("message.topic", &format!("{}.message", names.prefix));
        }
        if self.marks_transactions {
            set("provide.transaction.metadata", "true");
            set("transaction.topic", &topic(&self.transaction_topic));
        }
        if self.heartbeat > 0 {
            let usual = [&*self.heartbeat_prefix, &names.prefix].join(&self.delimiter);
            set("heartbeat.interval.ms", &self.heartbeat.to_string());
            set(
                "heartbeat.topic",
                self.heartbeat_topic.as_ref().unwrap_or(&usual),
            );
        }

        let lists = [self.included_columns.take(), self.excluded_columns.take()];
        let kept = Choice::read(reader, "column", lists);
        let columns = ColumnRules::read(reader, kept, std::mem::take(&mut self.key_columns));
        let scope = names.prefix.clone();
        let offsets = LogOffsets {
            system: own.system,
            server: scope.clone(),
        };
        let format = Format::new(own.system, &self, names, own.modes, columns);
        Recipe {
            url,
            settings,
            transforms: vec![Arc::new(AsDebezium(Arc::new(format)))],
            offsets: Some(Arc::new(offsets)),
            scope,
        }
    }

    fn copying(&self, system: System, reader: &mut Reader<'_>) -> &'static str {
        use SnapshotMode::*;
        if self.snapshot_mode == Never && system != System::Postgres {
            let why = "`never` reads the binlog from its start; use `no_data`, or give the connector an offset";
            reader.refuse("snapshot.mode", why);
        }
        match self.snapshot_mode {
            Initial | WhenNeeded | Exported => "initial",
            InitialOnly => "initial_only",
            NoData | Never | Recovery | SchemaOnly | SchemaOnlyRecovery => "no_data",
        }
    }

    fn url(&self, own: &Particulars, reader: &mut Reader<'_>) -> String {
        let host = self.host.trim_matches(['[', ']']);
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-:".contains(letter);
        if host.is_empty() || !host.chars().all(is_allowed) {
            reader.refuse("database.hostname", "it must be one host's name or address");
        }
        if self.user.is_empty() {
            reader.refuse("database.user", "it is missing");
        }
        let host = match host.contains(':') {
            true => format!("[{host}]"),
            false => host.to_owned(),
        };
        let scheme = match own.system {
            System::Postgres => "postgres",
            System::Mysql | System::Mariadb => "mysql",
        };
        let password = self
            .password
            .iter()
            .map(|it| format!(":{}", escape(it.expose())));
        let parameters = own.parameters.iter();
        let parameters = parameters.map(|(name, value)| format!("{name}={}", escape(value)));
        format!(
            "{scheme}://{}{}@{host}:{}/{}?{}",
            escape(&self.user),
            String::from_iter(password),
            own.port,
            escape(&own.database),
            Vec::from_iter(parameters).join("&"),
        )
    }
}
