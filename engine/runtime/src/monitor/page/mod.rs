//! The status page: three files that are built in, and the figures that they ask for each second.
//!
//! Its links are relative, so that a proxy may serve it under any path.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use rowtide_model::{lock, now_ms};
use serde_json::{Value, json};

use super::status::error_json;
use super::{CopyStatus, End, Metrics, Monitor};

const SHOWN_COPIES: usize = 50;
/// Should a name ever be taken for markup, it could still run nothing and reach nobody.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; frame-ancestors 'none'";

pub(super) fn router() -> Router<Metrics> {
    let file = |kind: &'static str, text: &'static str| {
        let headers = [
            (header::CONTENT_TYPE, format!("{kind}; charset=utf-8")),
            (header::CONTENT_SECURITY_POLICY, POLICY.to_owned()),
            (header::CACHE_CONTROL, "no-cache".to_owned()),
        ];
        get((headers, text))
    };
    Router::new()
        .route("/ui", file("text/html", include_str!("page.html")))
        .route("/ui/", get(axum::response::Redirect::permanent("../ui")))
        .route("/ui/page.css", file("text/css", include_str!("page.css")))
        .route(
            "/ui/page.js",
            file("text/javascript", include_str!("page.js")),
        )
        .route("/ui/pipelines", get(pipelines))
}

async fn pipelines(State(metrics): State<Metrics>) -> impl IntoResponse {
    let pipelines = Vec::from_iter(metrics.monitors().iter().map(|it| describe(it)));
    let version = env!("CARGO_PKG_VERSION");
    let body = json!({"version": version, "now_ms": now_ms(), "pipelines": pipelines});
    ([(header::CACHE_CONTROL, "no-store")], Json(body))
}

fn describe(monitor: &Monitor) -> Value {
    let (status, outline) = (monitor.status(), &monitor.outline);
    let end = |it: &End| json!({"system": it.system, "place": status.started.then_some(&it.place)});
    let last_error = lock(&monitor.state).last_error.clone();
    let last_error = last_error.map(|(error, time)| {
        let mut shown = error_json(&error);
        shown["time_ms"] = time.into();
        shown["is_over"] = status.error.is_none().into();
        shown
    });
    let (mut copies, is_done) = (status.copies.clone(), |it: &CopyStatus| {
        it.parts_done >= it.parts
    });
    copies.sort_by_key(is_done);
    let copy = |it: &CopyStatus| {
        let share = if is_done(it) {
            1.0
        } else {
            it.parts_done as f64 / it.parts as f64
        };
        json!({"table": it.table.to_string(), "rows": it.rows, "share": share})
    };
    json!({
        "name": status.name,
        "state": if status.stuck && status.error.is_none() { "stuck" } else { status.phase.as_str() },
        "is_healthy": status.is_healthy(),
        "source": end(&outline.source),
        "transforms": outline.transforms,
        "sink": end(&outline.sink),
        "copied_rows": status.copied_rows,
        "changes": status.changes,
        "lag_seconds": status.lag.as_secs_f64(),
        "held_bytes": status.margins.held_bytes,
        "room_bytes": status.margins.room_bytes,
        "room_seconds": status.room.map(|it| it.as_secs()),
        "copies": Vec::from_iter(copies.iter().take(SHOWN_COPIES).map(copy)),
        "more_copies": copies.len().saturating_sub(SHOWN_COPIES),
        "error": last_error,
        "obstacles": status.alerts,
    })
}
