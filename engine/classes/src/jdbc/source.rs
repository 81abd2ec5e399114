//! The source's settings. With a `mode` it polls, and without one it reads the log.

use std::sync::Arc;

use rowtide_model::settings::{Definition, Reader, Secret, Setting, Settings};
use rowtide_model::{Result, choice, settings};
use rowtide_schemas::Zone;
use rowtide_schemas::numeric::NumericMapping;

use super::offsets::Cursors;
use super::rows::FlatRows;
use super::types::{Granularity, Types};
use super::url::{self, Database, System};
use crate::passing::{lacks, passed_on, suits_topic};
use crate::{Class, Recipe, Role};

choice! {
    pub enum Mode {
        Bulk = "bulk",
        Incrementing = "incrementing",
        Timestamp = "timestamp",
        Both = "timestamp+incrementing",
    }
}

settings! {
    struct Config {
        /// `bulk`, `incrementing`, `timestamp` or `timestamp+incrementing`. Empty reads the log.
        "mode" mode: Option<Mode> = "",
        /// Stands before a table's name in its topic. For a query it is the topic.
        "topic.prefix" prefix: String = "",
        /// A SELECT to poll in place of tables.
        "query" query: Option<String> = "",
        /// The same, hidden in replies.
        "query.masked" masked_query: Option<Secret> = "",
        /// `none`, `precision_only`, `best_fit` or `best_fit_eager_double`, for Postgres's `numeric`.
        "numeric.mapping" numeric: Option<NumericMapping> = "",
        /// `true` is the older way to say `numeric.mapping=precision_only`.
        "numeric.precision.mapping" maps_precision: bool = "false",
        /// `connect_logical`, or `micros_` or `nanos_` with `long`, `string` or `iso_datetime_string`.
        "timestamp.granularity" granularity: Granularity = "connect_logical",
        /// The zone of times that have none.
        "db.timezone" zone: Zone = "UTC",
        /// Whether SQLite's `INTEGER` is an int64, and not an int32.
        "sqlite.wide.integers" wide_integers: bool = "false",
    }
}

const fn given(key: &'static str, default: &'static str, doc: &'static str) -> Definition {
    Definition { key, default, doc }
}

/// Polling has these under the same names. A log has no use for the first two lists.
const PACE: &[Definition] = &[
    given("poll.interval.ms", "5000", "The pause between two polls."),
    given(
        "timestamp.delay.interval.ms",
        "0",
        "A wait before new rows are read.",
    ),
    given(
        "validate.non.null",
        "true",
        "Whether to stop when a row appears with NULL in its cursor.",
    ),
];
const CURSORS: &[Definition] = &[
    given(
        "incrementing.column.name",
        "",
        "A whole number that rises with each new row.",
    ),
    given(
        "incrementing.column.mapping",
        "",
        "The same for some tables, such as `orders:id`.",
    ),
    given(
        "timestamp.column.name",
        "",
        "The time of a row's last change.",
    ),
    given(
        "timestamp.columns.mapping",
        "",
        "The same for some tables, such as `orders:[at]`.",
    ),
    given(
        "timestamp.initial",
        "",
        "Leaves out rows from before this time. -1 is the first start.",
    ),
];
const TABLES: &[Definition] = &[
    given("table.whitelist", "", "Captures only these tables."),
    given("table.blacklist", "", "Leaves out these tables."),
    given(
        "table.include.list",
        "",
        "Polls only tables that match one of these regular expressions.",
    ),
    given(
        "table.exclude.list",
        "",
        "Does not poll tables that match one of them.",
    ),
    given(
        "schema.pattern",
        "",
        "Captures only schemas that are LIKE this.",
    ),
    given(
        "catalog.pattern",
        "",
        "Captures tables only if the database's name is LIKE this.",
    ),
    given(
        "table.types",
        "TABLE",
        "Which of `TABLE`, `VIEW` and `MATERIALIZED VIEW` to poll.",
    ),
];
const SURVEY: &[Definition] = &[given(
    "table.poll.interval.ms",
    "2000",
    "How often to look for new tables.",
)];

pub static SOURCE: Class = Class {
    name: "io.confluent.connect.jdbc.JdbcSourceConnector",
    role: Role::Source,
    definitions: &[
        url::Config::DEFINITIONS,
        Config::DEFINITIONS,
        CURSORS,
        PACE,
        TABLES,
        SURVEY,
    ],
    ignored: &[
        "batch.max.rows",
        "connection.attempts",
        "connection.backoff.ms",
        "date.calendar.system",
        "dialect.name",
        "max.buffer.size",
        "poll.linger.ms",
        "query.retry.attempts",
        "quote.sql.identifiers",
        "table.monitoring.startup.polling.limit.ms",
        "transaction.isolation.mode",
    ],
    secrets: &["connection.password", "query.masked"],
    read,
};

fn read(reader: &mut Reader<'_>) -> Result<Recipe> {
    let (config, tables) = (Config::read(reader), passed_on(reader, TABLES));
    let catalog = tables.get("catalog.pattern").filter(|it| !it.contains('%'));
    let database = Database::read(reader, catalog.map(String::as_str));
    let why = "Rowtide orders and pages the rows itself; put anything else into `query`";
    lacks(reader, "query.suffix", "", why);
    let masked = config.masked_query.map(|it| it.expose().to_owned());
    let (query, prefix) = (config.query.or(masked), config.prefix.trim());
    if !prefix.chars().all(suits_topic) || (query.is_some() && prefix.is_empty()) {
        let why =
            "it takes letters, digits, `.`, `_` and `-`, and a `query` needs it for its topic";
        reader.refuse("topic.prefix", why);
    }

    let (mut settings, pace) = (passed_on(reader, CURSORS), passed_on(reader, PACE));
    settings.extend(passed_on(reader, SURVEY));
    let mut set = |key: &str, text: &str| settings.insert(key.into(), text.into());
    let table = if query.is_some() { "" } else { "[table]" };
    set("destination", &format!("{prefix}{table}"));
    if let Some(query) = &query {
        set("query", query);
    }
    if !database.mappings.is_empty() {
        set("column.map.*", &database.mappings.join(","));
    }
    match config.mode {
        Some(mode) => {
            set("mode", mode.as_str());
            // Rows with no key would reach their consumers twice after each new column.
            set("recopy.automatic", "false");
            if mode == Mode::Incrementing {
                // Several readers would shuffle a table of events.
                set("snapshot.max.threads", "1");
            }
            // Unset, polling goes by the server's zone, in which the database assigns its times.
            if let Some(zone) = reader.take("db.timezone") {
                set(
                    "db.timezone",
                    if config.zone.is_utc() {
                        "UTC"
                    } else {
                        zone.trim()
                    },
                );
            }
            settings.extend(pace.into_iter().chain(tables));
        }
        None if database.system == System::Sqlite => {
            reader.refuse("mode", "SQLite has no log to read, so it must be bulk, incrementing, timestamp or timestamp+incrementing");
        }
        None => drop(set("tables", &table_filter(tables, &database, reader))),
    }

    let offsets = (config.mode.filter(|mode| *mode != Mode::Bulk)).map(|mode| Cursors {
        mode,
        is_query: query.is_some(),
        database: database.name.clone(),
        system: database.system,
        zone: config.zone.clone(),
    });
    let types = Types {
        system: database.system,
        numeric: NumericMapping::chosen(config.numeric, config.maps_precision),
        granularity: config.granularity,
        zone: config.zone,
        plain_years: database.plain_years,
        wide_integers: config.wide_integers,
    };
    Ok(Recipe {
        url: database.url,
        settings,
        transforms: vec![Arc::new(FlatRows {
            types,
            polls: config.mode.is_some(),
            is_query: query.is_some(),
        })],
        offsets: offsets.map(|it| Arc::new(it) as _),
        ..Recipe::default()
    })
}

/// The table lists as the setting `tables`, which is all that a log's source has.
fn table_filter(mut lists: Settings, database: &Database, reader: &mut Reader<'_>) -> String {
    lists.retain(|key, text| match key.as_str() {
        "catalog.pattern" => *text != database.name && text != "%",
        "table.types" => !text.eq_ignore_ascii_case("TABLE"),
        "schema.pattern" => database.system == System::Postgres,
        _ => true,
    });
    let schemas = lists
        .remove("schema.pattern")
        .map(|it| it.replace('%', "*"));
    let mut patterns = Vec::new();
    for (key, sign) in [("table.whitelist", ""), ("table.blacklist", "!")] {
        let list = lists.remove(key).unwrap_or_default();
        for name in Vec::<String>::parse(&list).unwrap_or_default() {
            let name = name.replace(['"', '`'], "");
            if name.contains('*') || name.starts_with('!') {
                reader.refuse(key, "it takes names, and no patterns");
            }
            let in_database = name.strip_prefix(&format!("{}.", database.name));
            patterns.push(
                match (in_database.filter(|it| it.contains('.')), &schemas) {
                    (Some(name), _) => format!("{sign}{name}"),
                    (None, Some(schemas)) if !name.contains('.') => {
                        format!("{sign}{schemas}.{name}")
                    }
                    (None, _) => format!("{sign}{name}"),
                },
            );
        }
        if patterns.is_empty() && sign.is_empty() {
            patterns.extend(schemas.iter().map(|schemas| format!("{schemas}.*")));
        }
    }
    for key in lists.keys() {
        let why = "it is for polling, which needs `mode`; with the log, use `table.whitelist` or `rowtide.tables`";
        reader.refuse(key, why);
    }
    patterns.join(",")
}
