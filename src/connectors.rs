//! The table of connectors.

use std::sync::Arc;

use rowtide_model::settings::{Definition, Reader, Settings};
use rowtide_model::sink::Sink;
use rowtide_model::source::Source;
use rowtide_model::{Error, Result};
use rowtide_sink_file::{FileSink, StdoutSink};
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
use rowtide_sink_sql as sql;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
use rowtide_source_polling as polling;

/// They name a file, so they need no `//`.
const FILE_SCHEMES: [&str; 2] = ["file", "sqlite"];

pub struct Connector {
    /// The first is the usual one. The empty scheme stands for no URL at all.
    pub schemes: &'static [&'static str],
    pub definitions: &'static [&'static [Definition]],
    pub make: Make,
}

/// Reads a URL and settings. It does no I/O.
pub type Constructor<T> = fn(&str, &mut Reader<'_>) -> Result<T>;

pub enum Make {
    Source(Constructor<Arc<dyn Source>>),
    /// A source that is chosen by the setting `mode`, unless its scheme has no other.
    #[cfg_attr(
        not(any(feature = "mysql", feature = "postgres", feature = "sqlite")),
        expect(dead_code)
    )]
    Poller(Constructor<Arc<dyn Source>>),
    Sink(Constructor<Outlet>),
}

/// A sink, and the routes of its built-in schema registry if it uses one.
pub struct Outlet {
    pub sink: Arc<dyn Sink>,
    pub registry: Option<axum::Router>,
}

impl Outlet {
    pub fn plain(sink: Arc<dyn Sink>) -> Self {
        let registry = None;
        Self { sink, registry }
    }
}

pub const CONNECTORS: &[Connector] = &[
    #[cfg(feature = "postgres")]
    Connector {
        schemes: &["postgres", "postgresql"],
        definitions: &[rowtide_source_postgres::Config::DEFINITIONS],
        make: Make::Source(|url, reader| {
            Ok(Arc::new(rowtide_source_postgres::PostgresSource::new(
                url, reader,
            )?))
        }),
    },
    #[cfg(feature = "mysql")]
    Connector {
        schemes: &["mysql", "mariadb"],
        definitions: &[rowtide_source_mysql::Config::DEFINITIONS],
        make: Make::Source(|url, reader| {
            let source = rowtide_source_mysql::MysqlSource::new(url, reader)?;
            Ok(Arc::new(source))
        }),
    },
    #[cfg(feature = "postgres")]
    Connector {
        schemes: &["postgres", "postgresql"],
        definitions: &[polling::Config::DEFINITIONS],
        make: Make::Poller(polling::postgres),
    },
    #[cfg(feature = "mysql")]
    Connector {
        schemes: &["mysql", "mariadb"],
        definitions: &[polling::Config::DEFINITIONS],
        make: Make::Poller(polling::mysql),
    },
    #[cfg(feature = "sqlite")]
    Connector {
        schemes: &["sqlite"],
        definitions: &[polling::Config::DEFINITIONS],
        make: Make::Poller(polling::sqlite),
    },
    #[cfg(feature = "mongodb")]
    Connector {
        schemes: &["mongodb", "mongodb+srv"],
        definitions: &[
            rowtide_source_mongodb::Config::DEFINITIONS,
            rowtide_source_mongodb::InferenceConfig::DEFINITIONS,
            rowtide_source_mongodb::EventsConfig::DEFINITIONS,
        ],
        make: Make::Source(|url, reader| {
            let source = rowtide_source_mongodb::MongodbSource::new(url, reader)?;
            Ok(Arc::new(source))
        }),
    },
    #[cfg(feature = "kafka")]
    Connector {
        schemes: &["kafka"],
        definitions: &[
            rowtide_source_kafka::Config::DEFINITIONS,
            rowtide_sink_kafka::SECURITY_DEFINITIONS,
            rowtide_schemas::converter::Converters::DEFINITIONS,
            rowtide_schemas::RegistryConfig::DEFINITIONS,
            rowtide_source_kafka::Config::OWN_REGISTRY,
        ],
        make: Make::Source(|url, reader| {
            let source = rowtide_source_kafka::KafkaSource::new(url, reader)?;
            Ok(Arc::new(source))
        }),
    },
    Connector {
        schemes: &["file"],
        definitions: &[rowtide_source_file::Config::DEFINITIONS],
        make: Make::Source(|url, reader| {
            Ok(Arc::new(rowtide_source_file::FileSource::new(url, reader)?))
        }),
    },
    #[cfg(feature = "kafka")]
    Connector {
        schemes: &["kafka"],
        definitions: &[
            rowtide_sink_kafka::Config::DEFINITIONS,
            rowtide_sink_kafka::SECURITY_DEFINITIONS,
            rowtide_schemas::converter::Converters::DEFINITIONS,
            rowtide_schemas::RegistryConfig::DEFINITIONS,
        ],
        make: Make::Sink(|url, reader| {
            let sink = Arc::new(rowtide_sink_kafka::KafkaSink::new(url, reader)?);
            let registry = sink.builtin_registry().map(rowtide_schemas::router);
            Ok(Outlet { sink, registry })
        }),
    },
    #[cfg(feature = "postgres")]
    Connector {
        schemes: &["postgres", "postgresql"],
        definitions: &[sql::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            tables(
                sql::postgres::Postgres::new(url)?,
                (polling::postgres, url),
                reader,
            )
        }),
    },
    #[cfg(feature = "mysql")]
    Connector {
        schemes: &["mysql", "mariadb"],
        definitions: &[sql::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            tables(sql::mysql::Mysql::new(url)?, (polling::mysql, url), reader)
        }),
    },
    #[cfg(feature = "sqlite")]
    Connector {
        schemes: &["sqlite"],
        definitions: &[sql::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            tables(
                sql::sqlite::Sqlite::new(url)?,
                (polling::sqlite, url),
                reader,
            )
        }),
    },
    Connector {
        schemes: &["file"],
        definitions: &[rowtide_sink_file::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| Ok(Outlet::plain(Arc::new(FileSink::new(url, reader)?)))),
    },
    #[cfg(feature = "elasticsearch")]
    Connector {
        schemes: &[
            "elasticsearch",
            "elasticsearch+https",
            "opensearch",
            "opensearch+https",
        ],
        definitions: &[rowtide_sink_elasticsearch::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            let system = rowtide_sink_elasticsearch::Elasticsearch::new(url, reader)?;
            Ok(documents(system, reader))
        }),
    },
    #[cfg(feature = "mongodb")]
    Connector {
        schemes: &["mongodb", "mongodb+srv"],
        definitions: &[rowtide_sink_mongodb::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            let mut system = rowtide_sink_mongodb::Mongodb::new(url, reader)?;
            let statements = system.statements.take();
            let mut outlet = documents(system, reader);
            if let Some(statements) = statements {
                outlet.sink = statements.around(outlet.sink);
            }
            Ok(outlet)
        }),
    },
    #[cfg(feature = "http")]
    Connector {
        schemes: &["https", "http"],
        definitions: &[rowtide_sink_http::Config::DEFINITIONS],
        make: Make::Sink(|url, reader| {
            let sink = Arc::new(rowtide_sink_http::WebhookSink::new(url, reader)?);
            Ok(Outlet::plain(sink))
        }),
    },
    Connector {
        schemes: &[""],
        definitions: &[&[
            Definition {
                key: "format",
                default: "json",
                doc: "Printing has one format: `json`, a line for each event.",
            },
            Definition {
                key: "raw.strings",
                default: "false",
                doc: "Print a value that is a string as it is, and not as JSON.",
            },
        ]],
        make: Make::Sink(|_, reader| Ok(Outlet::plain(Arc::new(StdoutSink::new(reader)?)))),
    },
];

/// Its tables are read back by polling them in bulk.
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
fn tables(
    dialect: impl sql::dialect::Dialect + 'static,
    (poller, url): (Constructor<Arc<dyn Source>>, &str),
    reader: &mut Reader<'_>,
) -> Result<Outlet> {
    // As dates, SQLite's would be refused where they are `infinity`. The others take no notice.
    let settings = [("mode", "bulk"), ("column.map.*", "text")];
    let settings = Settings::from_iter(settings.map(|(key, text)| (key.into(), text.into())));
    let source = poller(url, &mut Reader::new(&settings))?;
    let sink = Arc::new(sql::SqlSink::new(dialect, reader).read_by(source));
    Ok(Outlet::plain(sink))
}

#[cfg(any(feature = "elasticsearch", feature = "mongodb"))]
fn documents(system: impl rowtide_documents::System, reader: &mut Reader<'_>) -> Outlet {
    let sink = rowtide_documents::DocumentSink::new(system, reader);
    Outlet::plain(Arc::new(sink))
}

/// A connector of one role.
pub struct Found<T> {
    definitions: &'static [&'static [Definition]],
    constructor: Constructor<T>,
}

impl<T> Found<T> {
    pub fn definitions(&self) -> impl Iterator<Item = &'static Definition> + use<T> {
        self.definitions.iter().copied().flatten()
    }

    pub fn make(&self, url: &str, reader: &mut Reader<'_>) -> Result<T> {
        (self.constructor)(url, reader).inspect_err(|_| {
            // It gave up early, which does not make its other settings unknown.
            for definition in self.definitions() {
                match definition.key.strip_suffix('*') {
                    Some(prefix) => drop(reader.take_prefixed(prefix)),
                    None => drop(reader.take(definition.key)),
                }
            }
        })
    }
}

/// Whether the user has asked for polling. It misses some changes, so nothing else chooses it.
pub fn polls(settings: &Settings) -> bool {
    settings.get("mode").is_some_and(|mode| !mode.is_empty())
}

#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub use polling::shapes_output as shapes_polling;

#[cfg(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")))]
pub fn shapes_polling(_key: &str) -> bool {
    false
}

pub fn poller(url: &str) -> Option<Found<Arc<dyn Source>>> {
    let found = find("source", Some(url), |make| match make {
        Make::Poller(constructor) => Some(*constructor),
        Make::Source(_) | Make::Sink(_) => None,
    });
    found.ok()
}

pub fn source(url: &str, settings: &Settings) -> Result<Found<Arc<dyn Source>>> {
    if let Some(poller) = poller(url).filter(|_| polls(settings)) {
        return Ok(poller);
    }
    find("source", Some(url), |make| match make {
        Make::Source(constructor) | Make::Poller(constructor) => Some(*constructor),
        Make::Sink(_) => None,
    })
}

pub fn sink(url: Option<&str>) -> Result<Found<Outlet>> {
    find("sink", url, |make| match make {
        Make::Sink(constructor) => Some(*constructor),
        Make::Source(_) | Make::Poller(_) => None,
    })
}

fn find<T>(
    role: &str,
    url: Option<&str>,
    in_role: fn(&Make) -> Option<Constructor<T>>,
) -> Result<Found<T>> {
    let scheme = url.map_or(Some(""), scheme_of);
    let mut known = Vec::new();
    for connector in CONNECTORS {
        let Some(constructor) = in_role(&connector.make) else {
            continue;
        };
        if scheme.is_some_and(|scheme| connector.schemes.contains(&scheme)) {
            return Ok(Found {
                definitions: connector.definitions,
                constructor,
            });
        }
        let written = connector.schemes.iter().filter(|scheme| !scheme.is_empty());
        let new = written.map(|scheme| url_start(scheme));
        known.extend(Vec::from_iter(new.filter(|start| !known.contains(start))));
    }
    let problem = match scheme {
        Some(scheme) => format!("there is no {role} for {scheme}://"),
        None => format!("the {role} is not a URL"),
    };
    Err(Error::usage(problem).help(format!("a {role} starts with {}", known.join(" or "))))
}

pub fn url_start(scheme: &str) -> String {
    match scheme {
        _ if FILE_SCHEMES.contains(&scheme) => format!("{scheme}:"),
        _ => format!("{scheme}://"),
    }
}

/// `None` unless it is surely a scheme, and so safe to repeat.
pub fn scheme_of(url: &str) -> Option<&str> {
    let of_file = url
        .split_once(':')
        .filter(|(scheme, _)| FILE_SCHEMES.contains(scheme));
    let (scheme, _) = of_file.or(url.split_once("://"))?;
    let plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '+';
    (!scheme.is_empty() && scheme.chars().all(plain)).then_some(scheme)
}
