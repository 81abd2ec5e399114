//! Turns a `kafka://` URL and the user's `producer.*` or `consumer.*` settings into librdkafka's
//! configuration.

use std::time::Duration;

use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use rowtide_model::settings::{Prefixed, Reader, nearest};
use rowtide_model::{Error, Result};

const EVERY_CLIENT: &[(&str, &str)] = &[
    ("client.id", "rowtide"),
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.connection.setup.timeout.ms", "10000"),
    // These three start at 100 ms, which a new connection or a new topic would wait out.
    ("reconnect.backoff.ms", "20"),
    ("retry.backoff.ms", "5"),
    ("topic.metadata.refresh.fast.interval.ms", "5"),
    ("reconnect.backoff.max.ms", "1000"),
];

/// Settings that start so are about reaching the cluster, and every client gets them.
const CONNECTION: &[&str] = &[
    "api.version.",
    "broker.",
    "client.",
    "connections.",
    "debug",
    "enable.sasl.",
    "enable.ssl.",
    "https.",
    "reconnect.",
    "sasl.",
    "security.",
    "socket.",
    "ssl.",
];

/// librdkafka has two names for these, and would apply both in no fixed order.
const ALIASES: &[(&str, &str)] = &[
    ("queue.buffering.max.ms", "linger.ms"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("request.required.acks", "acks"),
];

/// What a misspelling is compared with, as librdkafka does not list its settings.
const COMMON: &[&str] = &[
    "batch.num.messages",
    "batch.size",
    "client.id",
    "compression.level",
    "enable.ssl.certificate.verification",
    "fetch.max.bytes",
    "fetch.wait.max.ms",
    "linger.ms",
    "request.timeout.ms",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "transaction.timeout.ms",
];

/// Whose settings they are: a sink's or a source's. It shows as the word that their keys start with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Producer,
    Consumer,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Producer => "producer",
            Self::Consumer => "consumer",
        })
    }
}

/// How to reach one cluster. It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct ClientSettings {
    brokers: String,
    connection: ClientConfig,
    role: Role,
    /// The user's settings for the client that carries the records.
    tuning: Vec<(String, String)>,
}

impl ClientSettings {
    /// `given` holds the settings under `producer.`. Bad ones are noted in `reader`.
    pub fn new(url: &str, given: &Prefixed, reader: &mut Reader<'_>) -> Result<Self> {
        Self::read(Role::Producer, url, given, reader)
    }

    /// As [`Self::new`], for the settings under `consumer.`.
    pub fn for_consumer(url: &str, given: &Prefixed, reader: &mut Reader<'_>) -> Result<Self> {
        Self::read(Role::Consumer, url, given, reader)
    }

    fn read(role: Role, url: &str, given: &Prefixed, reader: &mut Reader<'_>) -> Result<Self> {
        let brokers = brokers(url, role)?;
        let mut connection = ClientConfig::new();
        connection.set_log_level(RDKafkaLogLevel::Debug);
        connection.set("bootstrap.servers", &brokers);
        for (key, value) in EVERY_CLIENT {
            connection.set(*key, *value);
        }
        if !given.0.contains_key("ssl.ca.pem") {
            // The OpenSSL that we link does not know where this system keeps its roots.
            connection.set("ssl.ca.location", "probe");
        }
        let mut tuning = Vec::new();
        for (written, value) in &given.0 {
            let alias = ALIASES.iter().find(|(alias, _)| alias == written);
            let (key, value) = (alias.map_or(&**written, |pair| pair.1), value.expose());
            let of_consumers = reserved_of_consumers(key, value).filter(|_| role == Role::Consumer);
            let why = of_consumers.or(reserved(key, value)).map(String::from);
            if let Some(why) = why.or_else(|| invalid(key, value, role)) {
                reader.refuse(&format!("{role}.{written}"), why);
            } else if CONNECTION.iter().any(|prefix| key.starts_with(prefix)) {
                connection.set(key, value);
            } else {
                tuning.push((key.to_owned(), value.to_owned()));
            }
        }
        // librdkafka would choose Kerberos, and advise compiling it again.
        let protocol = connection.get("security.protocol").unwrap_or_default();
        let mechanism = connection
            .get("sasl.mechanism")
            .or(connection.get("sasl.mechanisms"));
        if protocol.to_lowercase().starts_with("sasl") && mechanism.is_none() {
            let why = "SASL needs it: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";
            reader.refuse(&format!("{role}.sasl.mechanism"), why);
        }
        Ok(Self {
            brokers,
            connection,
            role,
            tuning,
        })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// After this long the broker aborts a transaction, and we give up on a delivery.
    pub fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(self.number("transaction.timeout.ms").unwrap_or(30_000))
    }

    /// The most bytes that librdkafka puts in a batch of several records.
    pub fn batch_size(&self) -> usize {
        self.number("batch.size").unwrap_or(1_000_000) as usize
    }

    fn number(&self, key: &str) -> Option<u64> {
        let (_, value) = self.tuning.iter().find(|(given, _)| given == key)?;
        value.trim().parse().ok()
    }

    pub(crate) fn client(&self, own: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.connection.clone();
        for (key, value) in own {
            config.set(*key, *value);
        }
        config
    }

    /// For a producer of the user's records. The user's settings win over `defaults`.
    pub(crate) fn producer(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let timeout = self.transaction_timeout().as_millis().to_string();
        let mut config = self.client(&[
            ("enable.idempotence", "true"),
            ("transaction.timeout.ms", &timeout),
            ("message.timeout.ms", &timeout),
            // A report for each delivered record would cost a third of the producer's time.
            ("delivery.report.only.error", "true"),
            // librdkafka's own limits would refuse a large record for ever. `Producer` bounds the
            // queue, and the topic bounds the record.
            ("message.max.bytes", "1000000000"),
            ("queue.buffering.max.kbytes", "2097151"),
            ("queue.buffering.max.messages", "0"),
        ]);
        for (key, value) in defaults {
            config.set(*key, *value);
        }
        self.tune(Role::Producer, config)
    }

    /// For a consumer of the user's records. The user's settings win over `defaults`.
    pub(crate) fn consumer(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> ClientConfig {
        self.tune(Role::Consumer, self.client(&[defaults, fixed].concat()))
    }

    fn tune(&self, role: Role, mut config: ClientConfig) -> ClientConfig {
        for (key, value) in self.tuning.iter().filter(|_| role == self.role) {
            config.set(key, value);
        }
        config
    }
}

/// Why the user may not set this.
fn reserved(key: &str, value: &str) -> Option<&'static str> {
    // librdkafka also accepts the settings of topics with this in front.
    Some(match key.strip_prefix("topic.").unwrap_or(key) {
        "acks" | "request.required.acks" if !matches!(value, "all" | "-1") => {
            "only `all` keeps a record when a broker fails"
        }
        "enable.idempotence" if value != "true" => "without it a retry repeats or reorders records",
        "bootstrap.servers" | "metadata.broker.list" => "the brokers are named in the URL",
        "transactional.id" => "it follows from the pipeline's name, so that a restart can fence",
        "partitioner" => "keys are always placed as Java's producer places them",
        "message.max.bytes" => "the limit is the topic's own `max.message.bytes`",
        "queue.buffering.max.kbytes" | "queue.buffering.max.messages" => {
            "Rowtide bounds the queue itself"
        }
        "allow.auto.create.topics"
        | "delivery.report.only.error"
        | "enable.gapless.guarantee"
        | "queuing.strategy"
        | "blacklist" => "Rowtide's guarantees depend on its own value",
        key if key.starts_with("test.") || key.starts_with("plugin.") => "it is not supported",
        _ => return None,
    })
}

/// As [`reserved`], for what only a consumer has.
fn reserved_of_consumers(key: &str, value: &str) -> Option<&'static str> {
    Some(match key.strip_prefix("topic.").unwrap_or(key) {
        "isolation.level" if value != "read_committed" => "aborted records would be delivered",
        "auto.offset.reset" => "a lost offset is never passed over; `start.at` says where to begin",
        "group.id" => "the setting is `group.id`, with nothing in front",
        key if key.starts_with("group.") => "partitions are assigned, and no group is joined",
        "enable.auto.commit"
        | "auto.commit.enable"
        | "enable.auto.offset.store"
        | "offset.store.method" => "an offset is committed only once the sink has its records",
        "enable.partition.eof" => "Rowtide's guarantees depend on its own value",
        _ => return None,
    })
}

/// librdkafka's own words are not passed on, because they repeat the value.
fn invalid(key: &str, value: &str, role: Role) -> Option<String> {
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => None,
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            let hint = match nearest(key, COMMON.iter().copied()) {
                Some(near) => format!("the nearest common one is `{role}.{near}`"),
                None => "its CONFIGURATION.md lists them".to_owned(),
            };
            Some(format!("librdkafka has no such setting; {hint}"))
        }
        Err(_) => Some("librdkafka does not accept this value; see its CONFIGURATION.md".into()),
    }
}

/// The URL is never repeated in an error, since a mistaken one may hold a password.
fn brokers(url: &str, role: Role) -> Result<String> {
    let refuse = |why: &str| {
        Error::usage(format!("the Kafka URL {why}")).help(format!(
            "write kafka://host:9092[,host2:9092]; credentials go in the settings \
             {role}.sasl.username and {role}.sasl.password",
        ))
    };
    let list = url
        .strip_prefix("kafka://")
        .ok_or_else(|| refuse("does not start with kafka://"))?;
    let list = list.strip_suffix('/').unwrap_or(list);
    let broker = |address: &str| {
        let (host, port) = match address.rsplit_once(':') {
            Some(parts) if !address.ends_with(']') => parts,
            _ => (address, "9092"),
        };
        let named = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let valid = match host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')) {
            Some(ip) => ip.parse::<std::net::Ipv6Addr>().is_ok(),
            None => !host.is_empty() && host.chars().all(named),
        };
        match port.parse::<std::num::NonZeroU16>() {
            Ok(port) if valid => Ok(format!("{host}:{port}")),
            _ => Err(refuse("is not a list of hosts and ports")),
        }
    };
    let brokers: Result<Vec<_>> = list.split(',').map(broker).collect();
    Ok(brokers?.join(","))
}

#[cfg(test)]
mod tests {
    use rowtide_model::settings::{Setting, Settings};

    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<ClientSettings> {
        let settings: Settings = pairs
            .iter()
            .map(|(key, value)| (format!("producer.{key}"), value.to_string()))
            .collect();
        let mut reader = Reader::new(&settings);
        let given = Prefixed::read(&mut reader, "producer.*", "");
        let client = ClientSettings::new("kafka://localhost", &given, &mut reader)?;
        reader.finish().map(|()| client)
    }

    #[test]
    fn reads_a_list_of_brokers() {
        let found = brokers("kafka://a,b.example:1,[::1],[::1]:2/", Role::Producer).unwrap();
        assert_eq!(found, "a:9092,b.example:1,[::1]:9092,[::1]:2");
    }

    #[test]
    fn refuses_other_urls_without_repeating_them() {
        for rest in ["", "a,", "a:0", "a:99999", "a/b", "me:hunter2@a:9092"] {
            let error = brokers(&format!("kafka://{rest}"), Role::Producer).unwrap_err();
            assert!(!error.to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_bad_setting_is_named_without_its_value() {
        for key in ["sasl.pasword", "linger.ms", "security.protocol"] {
            let error = read(&[(key, "hunter2")]).err().unwrap().to_string();
            assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn kf4_refuses_settings_that_lose_or_reorder_records() {
        assert!(read(&[("acks", "all"), ("enable.idempotence", "true")]).is_ok());
        for pair in [
            ("acks", "1"),
            ("topic.request.required.acks", "0"),
            ("enable.idempotence", "false"),
        ] {
            assert!(read(&[pair]).is_err(), "{pair:?}");
        }
    }

    #[test]
    fn kf2_refuses_settings_that_let_a_consumer_move_by_itself() {
        for (key, value, allowed) in [
            ("fetch.max.bytes", "5000000", true),
            ("isolation.level", "read_committed", true),
            ("isolation.level", "read_uncommitted", false),
            ("enable.auto.commit", "true", false),
            ("topic.auto.offset.reset", "latest", false),
            ("group.id", "mine", false),
        ] {
            let settings = Settings::from([(format!("consumer.{key}"), value.to_owned())]);
            let mut reader = Reader::new(&settings);
            let given = Prefixed::read(&mut reader, "consumer.*", "");
            let client = ClientSettings::for_consumer("kafka://a", &given, &mut reader).unwrap();
            assert_eq!(reader.finish().is_ok(), allowed, "{key}");
            assert_eq!(client.consumer(&[], &[]).get(key), allowed.then_some(value));
            assert_eq!(client.producer(&[]).get(key), None);
        }
    }

    #[test]
    fn every_client_gets_the_credentials_and_only_producers_the_tuning() {
        let settings = read(&[("sasl.username", "me"), ("queue.buffering.max.ms", "9")]).unwrap();
        assert_eq!(settings.client(&[]).get("sasl.username"), Some("me"));
        assert_eq!(settings.client(&[]).get("linger.ms"), None);
        let producer = settings.producer(&[("linger.ms", "1")]);
        assert_eq!(producer.get("linger.ms"), Some("9"));
    }
}
