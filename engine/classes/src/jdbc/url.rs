//! A JDBC URL and its driver's properties, as one of our URLs.
//!
//! Invariant: no connection is less secure than the driver's would be. A property that we do not know
//! might be about that, so it is refused. No error repeats a value.

use percent_encoding::percent_decode_str;
use rowtide_model::settings;
use rowtide_model::settings::{Reader, Secret};

use crate::passing::{escape, lacks};

const URL: &str = "connection.url";

/// Properties of pgJDBC, Connector/J and MariaDB's driver that change nothing here.
const TUNING: &str = "adaptiveFetch allowLoadLocalInfile allowLocalInfile allowMultiQueries \
    allowPublicKeyRetrieval alwaysSendSetIsolation assumeMinServerVersion autoReconnect \
    autoReconnectForPools autosave binaryTransfer cachePrepStmts cacheResultSetMetadata \
    cacheServerConfiguration characterEncoding characterSetResults charSet connectionCollation \
    connectionTimeZone connectTimeout defaultFetchSize defaultRowFetchSize elideSetAutoCommits \
    enabledTLSProtocols failOverReadOnly forceConnectionTimeZoneToSession loggerLevel loginTimeout \
    maintainTimeStats maxReconnects netTimeoutForStreamingResults nullCatalogMeansCurrent \
    nullDatabaseMeansCurrent permitMysqlScheme preferQueryMode preparedStatementCacheQueries \
    prepareThreshold prepStmtCacheSize prepStmtCacheSqlLimit readOnly rewriteBatchedInserts \
    rewriteBatchedStatements serverTimezone socketTimeout stringtype tcpKeepAlive tinyInt1isBit \
    tlsVersions useCompression useCursorFetch useInformationSchema useJDBCCompliantTimezoneShift \
    useLegacyDatetimeCode useLocalSessionState useServerPrepStmts useTimezone useUnicode \
    busy_timeout cache_size journal_mode open_mode synchronous temp_store";

settings! {
    pub struct Config {
        /// Starts with `jdbc:postgresql:`, `jdbc:mysql:`, `jdbc:mariadb:` or `jdbc:sqlite:`.
        "connection.url" url: Option<Secret> = "",
        /// The user.
        "connection.user" user: Option<String> = "",
        /// The password.
        "connection.password" password: Option<Secret> = "",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum System {
    #[default]
    Postgres,
    Mysql,
    Sqlite,
}

/// It holds secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Database {
    pub system: System,
    pub url: String,
    pub name: String,
    /// Postgres's `currentSchema`.
    pub schema: Option<String>,
    /// Words for `column.map.*`.
    pub mappings: Vec<&'static str>,
    /// Whether MySQL's `year` is a number, and not a date.
    pub plain_years: bool,
}

struct Property {
    name: String,
    value: String,
    /// The setting that has it, and what an error may call it.
    key: String,
    label: String,
}

/// The last of a name counts.
struct Properties(Vec<Property>);

impl Properties {
    fn take(&mut self, name: &str) -> Option<String> {
        let found = (self.0).extract_if(.., |it| it.name.eq_ignore_ascii_case(name));
        found.last().map(|it| it.value).filter(|it| !it.is_empty())
    }

    /// pgJDBC reads a name with no value as true.
    fn flag(&mut self, name: &str) -> Option<bool> {
        let is_there = self.0.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        let is_off = |text: String| ["false", "no", "0"].contains(&&*text.to_lowercase());
        is_there.then(|| !self.take(name).is_some_and(is_off))
    }
}

type Parameters = Vec<(&'static str, String)>;

impl Database {
    /// `catalog` stands in if the URL names no database. What is wrong is noted in `reader`.
    pub fn read(reader: &mut Reader<'_>, catalog: Option<&str>) -> Self {
        let config = Config::read(reader);
        let provider = "io.confluent.connect.jdbc.util.DefaultJdbcCredentialsProvider";
        let why = "Rowtide loads no jars; use a config provider";
        lacks(reader, "jdbc.credentials.provider.class", provider, why);
        let (url, query) = {
            let url = config.url.as_ref().map_or("", Secret::expose).trim();
            url.split_once('?').unwrap_or((url, ""))
        };
        let login = [
            ("user", config.user.as_deref()),
            ("password", config.password.as_ref().map(Secret::expose)),
        ];
        let login = login.into_iter().filter_map(|(name, it)| Some((name, it?)));
        // The worker takes these two, and says that they are ignored.
        let others = reader.take_prefixed("connection.").into_iter();
        let others = others.filter(|(name, _)| !["attempts", "backoff.ms"].contains(name));
        let beside = Vec::from_iter(login.chain(others).map(|(name, value)| Property {
            name: name.into(),
            value: value.into(),
            key: format!("connection.{name}"),
            label: "it".into(),
        }));
        // pgJDBC lets the URL win, and Connector/J the settings.
        let mut all = [beside, in_query(query)];
        if !url.starts_with("jdbc:postgresql:") {
            all.reverse();
        }
        let mut properties = Properties(all.into_iter().flatten().collect());
        let database = match Self::new(url, &mut properties, catalog) {
            Ok(database) => database,
            Err(why) => {
                reader.refuse(URL, why);
                return Self::default();
            }
        };
        for Property {
            name, key, label, ..
        } in properties.0
        {
            if !(TUNING.split(' ')).any(|known| known.eq_ignore_ascii_case(&name)) {
                let why = "docs/connect-jdbc.md lists those that are";
                reader.refuse(
                    &key,
                    format!("{label} is not a supported property of the driver; {why}"),
                );
            }
        }
        database
    }

    fn new(
        url: &str,
        properties: &mut Properties,
        catalog: Option<&str>,
    ) -> Result<Self, &'static str> {
        let (mut user, mut password) = (properties.take("user"), properties.take("password"));
        let parts = url.strip_prefix("jdbc:").and_then(|it| it.split_once(':'));
        let (system, rest) = match parts {
            Some(("postgresql", rest)) => (System::Postgres, rest),
            Some(("mysql" | "mariadb", rest)) => (System::Mysql, rest),
            Some(("sqlite", path)) => return Self::sqlite(path),
            _ => {
                return Err(
                    "it must start with jdbc:postgresql:, jdbc:mysql:, jdbc:mariadb: or jdbc:sqlite:",
                );
            }
        };
        let (hosts, name) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None if system == System::Postgres => ("", rest.trim_start_matches('/')),
            None => return Err("it must name one server, as in jdbc:mysql://host:3306/database"),
        };
        let (login, hosts) = hosts.rsplit_once('@').unwrap_or(("", hosts));
        let (in_url, secret) = login.split_once(':').unwrap_or((login, ""));
        for (slot, text) in [(&mut user, in_url), (&mut password, secret)] {
            *slot = slot.take().or((!text.is_empty()).then(|| unescape(text)));
        }
        let is_plain = |it: char| it.is_alphanumeric() || ".-_:[]".contains(it);
        let is_host = |it: char| is_plain(it) || (it == ',' && system == System::Postgres);
        if !hosts.chars().all(is_host) || name.contains(['@', '/', ';']) {
            return Err("it must be like jdbc:DRIVER://host:port/database?name=value&name=value");
        }
        let mut database = Self {
            name: Some(unescape(name))
                .filter(|name| !name.is_empty())
                .or(catalog.map(str::to_owned))
                .or(user.clone().filter(|_| system == System::Postgres))
                .ok_or("it must name a database")?,
            system,
            ..Self::default()
        };
        let (scheme, parameters) = match system {
            System::Postgres => ("postgres", database.postgres(properties)?),
            _ => ("mysql", database.mysql(properties)?),
        };
        if system == System::Mysql && user.is_none() {
            return Err("it has no `user`, and neither is `connection.user` set");
        }
        let login = match (user.as_deref().map(escape), password.as_deref().map(escape)) {
            (None, None) => String::new(),
            (user, None) => user.unwrap_or_default() + "@",
            (user, Some(password)) => format!("{}:{password}@", user.unwrap_or_default()),
        };
        let hosts = if hosts.is_empty() { "localhost" } else { hosts };
        database.url = format!("{scheme}://{login}{hosts}/{}", escape(&database.name));
        for (place, (name, value)) in parameters.iter().enumerate() {
            let joint = if place == 0 { '?' } else { '&' };
            database.url += &format!("{joint}{name}={}", escape(value));
        }
        Ok(database)
    }

    fn sqlite(path: &str) -> Result<Self, &'static str> {
        let path = match path.strip_prefix("file:") {
            Some(path) => unescape(path),
            None => path.to_owned(),
        };
        if path.is_empty() || path.starts_with(':') {
            return Err("it must name a file, as in jdbc:sqlite:/var/lib/shop.db");
        }
        // With more slashes in front, ours would be a relative path.
        let root = if path.starts_with('/') { "/" } else { "" };
        Ok(Self {
            system: System::Sqlite,
            url: format!("sqlite:{root}{}", path.trim_start_matches('/')),
            name: "main".into(),
            ..Self::default()
        })
    }

    fn postgres(&mut self, properties: &mut Properties) -> Result<Parameters, &'static str> {
        let mut parameters = renamed(
            properties,
            &[
                ("ApplicationName", "application_name"),
                ("channelBinding", "channel_binding"),
                ("gssEncMode", "gssencmode"),
                ("sslcert", "sslcert"),
                ("sslkey", "sslkey"),
                ("sslNegotiation", "sslnegotiation"),
                ("sslpassword", "sslpassword"),
                ("sslrootcert", "sslrootcert"),
            ],
        );
        let mut secured = "verify-full";
        match (properties.take("sslfactory").as_deref())
            .map(|it| it.trim_start_matches("org.postgresql.ssl."))
        {
            None | Some("LibPQFactory") => {}
            Some("NonValidatingFactory") => secured = "require",
            Some("DefaultJavaSSLFactory") => parameters.push(("sslrootcert", "system".into())),
            Some(_) => {
                return Err("its `sslfactory` is not supported; use `sslmode` and `sslrootcert`");
            }
        }
        let implied = (properties.flag("ssl") == Some(true)).then(|| secured.to_owned());
        let mode = properties.take("sslmode").or(implied);
        parameters.extend(mode.map(|mode| ("sslmode", mode.to_lowercase())));
        let target = match properties.take("targetServerType").as_deref() {
            None | Some("any") => None,
            Some("primary" | "master") => Some("read-write"),
            Some("secondary" | "slave") => Some("read-only"),
            Some("preferSecondary" | "preferSlave") => Some("prefer-standby"),
            Some(_) => {
                return Err(
                    "its `targetServerType` is none of any, primary, secondary and preferSecondary",
                );
            }
        };
        parameters.extend(target.map(|it| ("target_session_attrs", it.to_owned())));

        let mut options = Vec::from_iter(properties.take("options"));
        if let Some(path) = properties.take("currentSchema") {
            // The server reads it as a search path, in which a name without quotes is folded.
            let first = path.split(',').next().unwrap_or_default().trim();
            let quoted = first.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
            self.schema = Some(quoted.map_or_else(|| first.to_lowercase(), str::to_owned));
            let path = path.replace('\\', r"\\").replace(' ', r"\ ");
            options.push(format!("-c search_path={path}"));
        }
        parameters.extend((!options.is_empty()).then(|| ("options", options.join(" "))));
        Ok(parameters)
    }

    fn mysql(&mut self, properties: &mut Properties) -> Result<Parameters, &'static str> {
        let mut parameters = renamed(
            properties,
            &[
                ("serverSslCert", "ssl-ca"),
                ("ssl-ca", "ssl-ca"),
                ("ssl-cert", "ssl-cert"),
                ("ssl-key", "ssl-key"),
            ],
        );
        // Without a file of authorities the drivers take Java's. Ours need the name checked too.
        let verified = match parameters.iter().any(|(name, _)| *name == "ssl-ca") {
            true => "VERIFY_CA",
            false => "VERIFY_IDENTITY",
        };
        let flags = ["useSSL", "requireSSL", "verifyServerCertificate"];
        let implied = match flags.map(|name| properties.flag(name)) {
            [Some(false), ..] => Some("DISABLED"),
            [_, _, Some(true)] => Some(verified),
            [Some(true), ..] | [_, Some(true), _] => Some("REQUIRED"),
            _ => None,
        };
        let given = properties.take("sslMode").or(properties.take("ssl-mode"));
        let mode = match given
            .map(|it| it.to_uppercase().replace('-', "_"))
            .as_deref()
        {
            None => implied,
            Some("DISABLED" | "DISABLE") => Some("DISABLED"),
            Some("PREFERRED") => Some("PREFERRED"),
            Some("REQUIRED" | "TRUST") => Some("REQUIRED"),
            Some("VERIFY_CA") => Some(verified),
            Some("VERIFY_IDENTITY" | "VERIFY_FULL") => Some("VERIFY_IDENTITY"),
            Some(_) => {
                return Err(
                    "its `sslMode` is none of DISABLED, PREFERRED, REQUIRED, VERIFY_CA and VERIFY_IDENTITY",
                );
            }
        };
        parameters.extend(mode.map(|mode| ("ssl-mode", mode.to_owned())));

        let zeros = properties.take("zeroDateTimeBehavior");
        match zeros
            .map(|it| it.to_lowercase().replace('_', ""))
            .as_deref()
        {
            None | Some("exception") => {}
            Some("converttonull") => self.mappings.push("zero-date-as-null"),
            Some(_) => {
                return Err("its `zeroDateTimeBehavior` is neither EXCEPTION nor CONVERT_TO_NULL");
            }
        }
        if properties.flag("transformedBitIsBoolean") == Some(true) {
            self.mappings.push("boolean");
        }
        self.plain_years = properties.flag("yearIsDateType") == Some(false);
        Ok(parameters)
    }
}

fn in_query(query: &str) -> Vec<Property> {
    let (mut properties, mut follows_secret) = (Vec::new(), false);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        // A password with an `&` spills into what follows it.
        let label = match follows_secret {
            true => format!("its parameter number {}", properties.len() + 1),
            false => format!("its parameter `{name}`"),
        };
        follows_secret |= name.to_lowercase().contains("password");
        properties.push(Property {
            name: name.into(),
            value: unescape(&value.replace('+', " ")),
            key: URL.into(),
            label,
        });
    }
    properties
}

fn renamed(properties: &mut Properties, names: &[(&str, &'static str)]) -> Parameters {
    let rename = |&(theirs, ours)| Some((ours, properties.take(theirs)?));
    names.iter().filter_map(rename).collect()
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
