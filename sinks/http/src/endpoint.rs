//! The receiver, and how one request is made to it.
//!
//! All of its URL but scheme, host and port may be a secret. So may whatever it answers, which can
//! repeat the URL or a row. Neither is ever shown.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{
    AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT,
};
use reqwest::{Client, StatusCode};
use rowtide_client_http as http;
use rowtide_model::settings::Reader;
use rowtide_model::{Error, Result, lock, now_ms};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use url::{Host, Url};

use crate::config::Config;
use crate::id::Id;
use crate::signature::{SigningKey, sign};

const ID: &str = "webhook-id";
const TIMESTAMP: &str = "webhook-timestamp";
const SIGNATURE: &str = "webhook-signature";
const OWN_HEADERS: [&str; 5] = [
    ID,
    TIMESTAMP,
    SIGNATURE,
    "content-length",
    "transfer-encoding",
];
const AGENT: &str = concat!("rowtide/", env!("CARGO_PKG_VERSION"));
const CA_KEY: &str = "http.ssl.ca.location";
/// A reply's body is read only to keep the connection.
const MOST_REPLY_BYTES: usize = 64 << 10;
/// A mistaken `Retry-After` must not keep the source's log for days.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Endpoint {
    client: Client,
    /// Without its login.
    url: Url,
    signing_keys: Vec<SigningKey>,
    /// The names of all secrets that a request has.
    pub credentials: Vec<String>,
    /// Bounds the requests of all lanes together.
    in_flight: Semaphore,
    /// `Retry-After` is about the receiver, so it holds back every request.
    paused_until: Mutex<Instant>,
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

impl Endpoint {
    pub fn new(text: &str, config: &Config, reader: &mut Reader<'_>) -> Result<Self> {
        let mut headers = headers(config, reader);
        let mut url = parse(text)?;
        let credentials = credentials(&url, config);
        if let Some(login) = http::take_login(&mut url)
            && headers.insert(AUTHORIZATION, http::basic(login)).is_some()
        {
            reader.refuse(
                "http.headers.Authorization",
                "the URL has a user too; keep one",
            );
        }
        let client = http::builder(config.ca_location.as_deref(), CA_KEY)?
            .default_headers(headers)
            .timeout(Duration::from_millis(config.timeout_ms.0 as u64));
        Ok(Self {
            client: http::build(client)?,
            url,
            signing_keys: config.signing_keys.clone(),
            credentials,
            in_flight: Semaphore::new(config.in_flight.0),
            paused_until: Mutex::new(Instant::now()),
        })
    }

    /// It leaves out the scheme, the login and the query, which change while the receiver stays.
    pub fn identity(&self) -> String {
        let place = &self.url[url::Position::BeforeHost..url::Position::AfterPath];
        hex::encode(openssl::sha::sha256(place.as_bytes()))
    }

    /// Whether requests leave this machine unencrypted.
    pub fn is_exposed(&self) -> bool {
        let is_local = match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        self.url.scheme() == "http" && !is_local
    }

    /// The error is transient if there was no answer.
    pub async fn post(&self, id: Id, body: Bytes) -> Result<Answer> {
        let _turn = self.in_flight.acquire().await;
        while let Some(until) = self.pause() {
            tokio::time::sleep_until(until).await;
        }
        let (id, seconds) = (id.to_string(), now_ms() / 1000);
        let mut request = self.client.post(self.url.clone());
        if !self.signing_keys.is_empty() {
            let signature = sign(&self.signing_keys, &id, seconds, &body);
            let failed = |cause| Error::stop("cannot sign a request").because(cause);
            request = request.header(SIGNATURE, signature.map_err(failed)?);
        }
        let request = request.header(ID, id).header(TIMESTAMP, seconds).body(body);
        let mut reply = request.send().await.map_err(|it| self.silence(it))?;
        let status = reply.status();
        let retry_after = http::retry_after(reply.headers()).filter(|_| is_passing(status));
        let retry_after = retry_after.map(|wait| wait.min(LONGEST_PAUSE));
        if let Some(wait) = retry_after {
            let mut until = lock(&self.paused_until);
            *until = until.max(Instant::now() + wait);
        }
        let _ = http::body(&mut reply, MOST_REPLY_BYTES).await;
        Ok(Answer {
            status,
            retry_after,
        })
    }

    fn pause(&self) -> Option<Instant> {
        Some(*lock(&self.paused_until)).filter(|until| *until > Instant::now())
    }

    fn silence(&self, error: reqwest::Error) -> Error {
        let first: &dyn std::error::Error = &error;
        let mut causes = std::iter::successors(Some(first), |it| it.source());
        let is_tls = error.is_connect() && causes.any(|it| it.is::<openssl::error::ErrorStack>());
        let problem = match is_tls {
            _ if error.is_builder() => {
                return Error::usage(format!("cannot make a request for {self}"))
                    .because(http::cause(error))
                    .help("check the webhook's URL");
            }
            true => {
                format!("cannot set up TLS with {self} (a private authority goes in `{CA_KEY}`)")
            }
            false if error.is_timeout() => {
                format!("{self} did not answer within `http.request.timeout.ms`")
            }
            false => format!("cannot reach {self}"),
        };
        Error::transient(problem).because(http::cause(error))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the webhook at {}",
            self.url.origin().ascii_serialization()
        )
    }
}

fn parse(text: &str) -> Result<Url> {
    let wrong = |why: &dyn fmt::Display| {
        Error::usage("the webhook's URL is not valid").because(why).help(
            "write http[s]://[user:password@]host[:port]/path; percent-encode any `/`, `\\`, `?` \
             or `#` in the password, and write an `@` after the host as %40",
        )
    };
    let (_, rest) = text.split_once(':').unwrap_or_default();
    let rest = rest.trim_start_matches(['/', '\\']);
    // The parser would take `app:123/x@host` for a host and a port, which errors show. With no colon
    // there is no password, and some services have an `@` in their paths.
    match rest.split_once(['/', '\\', '?', '#']) {
        Some((authority, after)) if authority.contains(':') && after.contains('@') => {
            Err(wrong(&"it is not clear where its password ends"))
        }
        _ => Url::parse(text).map_err(|cause| wrong(&cause)),
    }
}

fn credentials(url: &Url, config: &Config) -> Vec<String> {
    let headers = (config.headers.0.iter()).filter(|(_, text)| !text.expose().trim().is_empty());
    let headers = headers.map(|(name, _)| format!("http.headers.{}", name.to_ascii_lowercase()));
    let others = [
        (!config.signing_keys.is_empty(), "http.signing.secrets"),
        // The pipeline's name depends on neither, so it would be found without them.
        (url.authority().contains('@'), "the URL's login"),
        (url.query().is_some(), "the URL's query"),
    ];
    let others = others.into_iter().filter(|(is_given, _)| *is_given);
    (headers.chain(others.map(|(_, name)| name.to_owned()))).collect()
}

/// Whether the same request may well be taken later.
pub fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 425 | 429 | 500..)
}

fn headers(config: &Config, reader: &mut Reader<'_>) -> HeaderMap {
    let usual = [(CONTENT_TYPE, "application/json"), (USER_AGENT, AGENT)];
    let mut headers =
        HeaderMap::from_iter(usual.map(|(name, text)| (name, HeaderValue::from_static(text))));
    for (written, value) in &config.headers.0 {
        let value = http::secret_header(value.expose().trim());
        let problem = match (HeaderName::try_from(written), value) {
            (Err(_), _) => "that is not the name of a header",
            (Ok(name), _) if OWN_HEADERS.contains(&name.as_str()) => "Rowtide sets that header",
            (_, None) => "it holds a control character",
            (Ok(name), Some(value)) => {
                headers.insert(name, value);
                continue;
            }
        };
        reader.refuse(&format!("http.headers.{written}"), problem);
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_secret_is_named() {
        let named = |url, settings: &[(&str, &str)]| {
            let settings = settings.iter().map(|it| (it.0.into(), it.1.into()));
            let config = Config::read(&mut Reader::new(&settings.collect()));
            credentials(&parse(url).unwrap(), &config).join(", ")
        };
        let key = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
        let all = [("http.headers.X-Key", "a"), ("http.signing.secrets", key)];
        assert_eq!(
            named("https://:pw@host/hook?token=a", &all),
            "http.headers.x-key, http.signing.secrets, the URL's login, the URL's query"
        );
        let blank = all.map(|(key, _)| (key, " "));
        assert_eq!(named("https://host/a@b", &blank), "");
    }

    #[test]
    fn a_password_is_never_taken_for_a_host_or_a_port() {
        for login in ["123/x", "443?x", "123#x", "123\\x", "/x", "p@123/x"] {
            let error = parse(&format!("https://app:{login}@host/p")).unwrap_err();
            assert!(error.remedy().unwrap().contains("percent-encode"));
            assert!(!error.to_string().contains("123"), "{error}");
        }
        for url in ["https://host/a@b?c=d@e", "https://app:1%2Fx@host:1/a%40b"] {
            assert_eq!(parse(url).unwrap().host_str(), Some("host"));
        }
    }
}
