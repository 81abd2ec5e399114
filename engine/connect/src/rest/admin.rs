//! The routes about the worker itself.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use rowtide_model::settings::Setting;
use serde_json::{Value, json};

use super::{Api, Body, Parameters, Shared, VERSION, values};
use crate::fault::{Answer, Fault};
use crate::loggers::Level;
use crate::submission;

pub fn routes() -> Router<Arc<Api>> {
    // It is about the worker, so that a probe restarts none for the sake of one connector.
    let health = json!({"status": "healthy", "message": "The worker is ready for requests."});
    Router::new()
        .route("/", get(root))
        .route("/health", get(Json(health)))
        .route(
            "/admin/loggers",
            get(async |api: Shared| Json(api.loggers.all())),
        )
        .route("/admin/loggers/{logger}", get(level).put(set_level))
}

async fn root(api: Shared) -> Json<Value> {
    Json(json!({"version": VERSION, "commit": "rowtide", "kafka_cluster_id": api.cluster_id}))
}

async fn level(api: Shared, Path(name): Path<String>) -> Answer<Json<Value>> {
    let level = api.loggers.all().remove(&name).map(Json);
    level.ok_or_else(|| Fault::not_found(format!("Logger {name} not found.")))
}

async fn set_level(
    api: Shared,
    Path(name): Path<String>,
    parameters: Parameters,
    Body(body): Body,
) -> Answer<Response> {
    let level = submission::patch(&body)?.remove("level").flatten();
    let level = level.ok_or_else(|| Fault::bad_request("the body has no `level`"))?;
    let level = Level::parse(&level).map_err(Fault::not_found)?;
    let changed = api.loggers.set(&name, level);
    if !values(&parameters, "scope").any(|it| it.eq_ignore_ascii_case("cluster")) {
        return Ok(Json(changed).into_response());
    }
    api.worker.site.spread_level(&name, level).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
