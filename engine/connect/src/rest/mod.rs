//! Kafka Connect's REST API. Every reply is JSON, refusals and unknown routes included.

mod admin;
mod connectors;
mod plugins;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};

use crate::fault::{Answer, Fault};
use crate::files::LARGEST;
use crate::{Loggers, Worker};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Api {
    pub worker: Worker,
    pub loggers: Arc<Loggers>,
    /// The worker's `HOST:PORT`.
    pub id: String,
    pub cluster_id: String,
}

type Shared = axum::extract::State<Arc<Api>>;

impl Api {
    /// `registry` serves the built-in schema registry, whose paths are none of Connect's.
    /// It also answers for unknown paths, in the form that the two share.
    pub fn router(self, registry: Router) -> Router {
        let watching = self.worker.runner.metrics.router("/health/pipelines");
        let routes = (connectors::routes()
            .merge(plugins::routes())
            .merge(admin::routes()))
        .method_not_allowed_fallback(async || plain(StatusCode::METHOD_NOT_ALLOWED))
        .fallback_service(registry)
        .layer(DefaultBodyLimit::max(LARGEST))
        .with_state(Arc::new(self));
        // A layer of the routes themselves would come too late to change the path.
        let outer = Router::new().fallback_service(routes);
        // The status page is a web page, and its routes change nothing.
        watching.fallback_service(outer.layer(middleware::from_fn(admit)))
    }
}

fn plain(status: StatusCode) -> Fault {
    Fault::new(status, format!("HTTP {status}"))
}

async fn admit(mut request: Request, next: Next) -> Response {
    if let Some(fault) = refusal(request.headers()) {
        return fault.into_response();
    }
    if let Some(uri) = without_last_slash(request.uri()) {
        *request.uri_mut() = uri;
    }
    // A caller that hangs up must not cut a change short.
    let served = tokio::spawn(next.run(request)).await;
    served.unwrap_or_else(|_| plain(StatusCode::INTERNAL_SERVER_ERROR).into_response())
}

fn refusal(headers: &HeaderMap) -> Option<Fault> {
    // A browser says so with each request that can change something, and no page can keep it from that.
    let is_foreign = headers
        .get("sec-fetch-site")
        .is_some_and(|site| site != "none");
    if is_foreign || headers.contains_key(header::ORIGIN) {
        let why = "requests from web pages are refused";
        return Some(Fault::new(StatusCode::FORBIDDEN, why));
    }
    let length = headers.get(header::CONTENT_LENGTH)?.to_str().ok()?;
    (length.parse::<u64>().ok()? > LARGEST as u64).then(too_large)
}

fn too_large() -> Fault {
    Fault::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "the body is larger than 1 MiB",
    )
}

fn without_last_slash(uri: &Uri) -> Option<Uri> {
    let path = uri
        .path()
        .strip_suffix('/')
        .filter(|path| !path.is_empty())?;
    let query = uri.query().map(|query| format!("?{query}"));
    format!("{path}{}", query.unwrap_or_default()).parse().ok()
}

/// The text of a request that says that it is JSON.
struct Body(String);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = Fault;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE);
        let kind = kind.and_then(|it| it.to_str().ok()?.split(';').next());
        if !kind.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
            let why = "send the header Content-Type: application/json";
            return Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        match String::from_request(request, state).await {
            Ok(text) => Ok(Self(text.trim_start_matches('\u{feff}').to_owned())),
            Err(cause) if cause.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
            Err(_) => Err(Fault::bad_request("the body is cut short, or not UTF-8")),
        }
    }
}

/// A query's parameters, of which one may come several times.
type Parameters = axum::extract::Query<Vec<(String, String)>>;

fn values<'a>(parameters: &'a Parameters, name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = parameters.iter().filter(move |(key, _)| key == name);
    named.map(|(_, value)| value.as_str())
}

fn flag(parameters: &Parameters, name: &str) -> Option<bool> {
    let value = values(parameters, name).next();
    value.map(|value| value.eq_ignore_ascii_case("true"))
}
