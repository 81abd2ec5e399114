//! The routes under `/connector-plugins`.

use std::sync::Arc;

use axum::extract::Path;
use axum::routing::{get, put};
use axum::{Json, Router};
use rowtide_classes::Class;
use rowtide_model::settings::Definition;
use serde_json::{Value, json};

use super::{Api, Body, Parameters, Shared, VERSION, flag};
use crate::fault::{Answer, Fault};
use crate::plugins::{self, CLASS, COMMON};
use crate::{problems, secrets, submission};

const GROUP: &str = "Common";

pub fn routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/connector-plugins", get(list))
        .route("/connector-plugins/{class}/config", get(settings))
        .route("/connector-plugins/{class}/config/validate", put(validate))
}

async fn list(api: Shared, parameters: Parameters) -> Json<Vec<Value>> {
    let mut all =
        Vec::from_iter(plugins::all().map(|it| (plugins::word_for(it.role), it.name.to_owned())));
    all.sort();
    if flag(&parameters, "connectorsOnly") == Some(false) {
        let parts = plugins::parts(&api.worker.runner.translator);
        all.extend(parts.map(|it| (it.kind, it.class)));
    }
    let show = |(kind, class)| json!({"class": class, "type": kind, "version": VERSION});
    Json(all.into_iter().map(show).collect())
}

fn definitions(class: &Class) -> impl Iterator<Item = &Definition> {
    let all = COMMON
        .iter()
        .chain(class.definitions.iter().copied().flatten());
    all.filter(|it| !it.key.ends_with('*'))
}

async fn settings(api: Shared, Path(name): Path<String>) -> Answer<Json<Vec<Value>>> {
    let mut parts = plugins::parts(&api.worker.runner.translator);
    let known = match parts.find(|it| plugins::is_called(&it.class, &name)) {
        Some(part) => Vec::from_iter(part.definitions),
        None => definitions(plugins::find(&name).map_err(Fault::not_found)?).collect(),
    };
    let described = (1..)
        .zip(known)
        .map(|(order, it)| describe(it.key, Some(it), order));
    Ok(Json(described.collect()))
}

fn describe(key: &str, definition: Option<&Definition>, order: usize) -> Value {
    json!({
        "name": key,
        "type": if secrets::is_secret(key) { "PASSWORD" } else { "STRING" },
        "required": key == "name" || key == CLASS,
        "default_value": definition.map(|it| it.default).filter(|it| !it.is_empty()),
        "importance": "MEDIUM",
        "documentation": definition.map_or("", |it| it.doc.trim()),
        "group": GROUP,
        "order_in_group": order,
        "width": "NONE",
        "display_name": key,
        "dependents": [],
    })
}

async fn validate(api: Shared, Path(name): Path<String>, Body(body): Body) -> Answer<Json<Value>> {
    let class = plugins::find(&name).map_err(Fault::bad_request)?;
    let config = submission::whole(submission::patch(&body)?)?;
    if plugins::class_of(&config).is_none_or(|named| named.name != class.name) {
        return Err(Fault::bad_request(format!(
            "`{CLASS}` must be {}, as in the path",
            class.name
        )));
    }
    let shown = secrets::hide(&config);
    let problems = api.worker.validate(config).await.err();
    let problems = problems.as_ref().map(problems::of).unwrap_or_default();

    let mut rows = Vec::from_iter(definitions(class).map(|it| (it.key, Some(it))));
    let mut others =
        std::collections::BTreeSet::from_iter(problems.iter().map(|it| it.key.as_str()));
    others.retain(|other| rows.iter().all(|(key, _)| key != other));
    rows.extend(others.into_iter().map(|key| (key, None)));
    let row = |(order, (key, definition)): (usize, (&str, Option<&Definition>))| {
        let errors = problems
            .iter()
            .filter(|it| it.key == key)
            .map(|it| &it.message);
        let default = definition.map(|it| it.default).filter(|it| !it.is_empty());
        json!({
            "definition": describe(key, definition, order),
            "value": {
                "name": key,
                "value": shown.get(key).map(String::as_str).or(default),
                "recommended_values": [],
                "errors": Vec::from_iter(errors),
                "visible": true,
            },
        })
    };
    Ok(Json(json!({
        "name": shown.get(CLASS),
        "error_count": problems.len(),
        "groups": [GROUP],
        "configs": Vec::from_iter((1..).zip(rows).map(row)),
    })))
}
