//! What is served about a set of pipelines. All of it only reads.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use super::{Metrics, Status, page};

impl Metrics {
    /// Serves `/metrics`, the status page at `/ui`, and the pipelines' health at the given path.
    pub fn router(&self, health_path: &str) -> Router {
        let metrics = async |State(metrics): State<Self>| {
            let kind = [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)];
            (kind, metrics.render())
        };
        (page::router())
            .route("/metrics", get(metrics))
            .route(health_path, get(health))
            .with_state(self.clone())
    }
}

async fn health(State(metrics): State<Metrics>) -> impl IntoResponse {
    let statuses = Vec::from_iter(metrics.monitors().iter().map(|it| it.status()));
    let healthy = statuses.iter().all(Status::is_healthy);
    let pipelines = Vec::from_iter(statuses.iter().map(Status::to_json));
    let code = match healthy {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    (
        code,
        Json(json!({"healthy": healthy, "pipelines": pipelines})),
    )
}
