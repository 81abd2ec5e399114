//! The Schema Registry REST API. Every reply is JSON, refusals and unknown routes included.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{
    DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request as Http,
};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::BuiltinRegistry;
use super::catalog::{Catalog, Entry, Level};
use super::fault::{Answer, Fault, code};
use super::ledger::Ledger;
use super::rules::{Offer, Request};
use crate::Reference;
use crate::registry::MEDIA_TYPE;

/// A schema must fit in one record of the journal, and Kafka's default limit is a megabyte.
const MAX_BODY_BYTES: usize = 900_000;

/// The routes, and a fallback: a router that it is merged with must have none.
pub fn router(registry: Arc<BuiltinRegistry>) -> Router {
    let config = || get(level).put(set_level).delete(delete_level);
    Router::new()
        .route("/schemas/types", get(async || Reply(json!(["AVRO"]))))
        .route("/schemas/ids/{id}", get(schema))
        .route("/schemas/ids/{id}/schema", get(schema_text))
        .route("/schemas/ids/{id}/subjects", get(schema_subjects))
        .route("/schemas/ids/{id}/versions", get(schema_versions))
        .route("/subjects", get(subjects))
        .route("/subjects/{subject}", post(lookup).delete(delete_subject))
        .route("/subjects/{subject}/versions", get(versions).post(register))
        .route(
            "/subjects/{subject}/versions/{version}",
            get(version).delete(delete_version),
        )
        .route(
            "/subjects/{subject}/versions/{version}/schema",
            get(version_text),
        )
        .route(
            "/subjects/{subject}/versions/{version}/referencedby",
            get(referrers),
        )
        .route(
            "/compatibility/subjects/{subject}/versions",
            post(compatibility),
        )
        .route(
            "/compatibility/subjects/{subject}/versions/{version}",
            post(compatibility),
        )
        .route("/config", config())
        .route("/config/{subject}", config())
        .method_not_allowed_fallback(async || Fault::new(code::NO_METHOD, "method not allowed"))
        .fallback(async || Fault::new(code::NO_ROUTE, "not found"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(registry.ledger.clone())
}

/// A request, taken apart.
struct Call {
    ledger: Arc<Ledger>,
    path: HashMap<String, String>,
    query: HashMap<String, String>,
    says_json: bool,
    body: Bytes,
}

impl FromRequest<Arc<Ledger>> for Call {
    type Rejection = Fault;

    async fn from_request(request: Http, ledger: &Arc<Ledger>) -> Answer<Self> {
        let malformed = |why| Fault::new(code::BAD_REQUEST, why);
        let (mut head, body) = request.into_parts();
        let Path(path) = (Path::from_request_parts(&mut head, ledger).await)
            .map_err(|why| malformed(why.body_text()))?;
        let Query(query) =
            Query::try_from_uri(&head.uri).map_err(|why| malformed(why.body_text()))?;
        let media_type = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let media_type = media_type
            .and_then(|value| value.split(';').next())
            .unwrap_or("")
            .trim();
        let says_json = media_type.ends_with("json") || media_type == "application/octet-stream";
        let body = Bytes::from_request(Http::from_parts(head, body), ledger)
            .await
            .map_err(|why| {
                let message =
                    format!("cannot read the body, which may have up to {MAX_BODY_BYTES} bytes");
                Fault::new(why.status().as_u16().into(), message)
            })?;
        Ok(Self {
            ledger: ledger.clone(),
            path,
            query,
            says_json,
            body,
        })
    }
}

impl Call {
    fn part(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    fn subject(&self) -> &str {
        self.part("subject").unwrap_or_default()
    }

    fn id(&self) -> Answer<u32> {
        let id = self.part("id").and_then(|id| id.parse().ok());
        id.ok_or_else(|| Fault::new(code::NO_SCHEMA, "a schema's id is a whole number"))
    }

    /// `None` for the latest.
    fn number(&self) -> Answer<Option<u32>> {
        match self.part("version") {
            None | Some("latest" | "-1") => Ok(None),
            Some(text) => match text.parse::<i32>() {
                Ok(number @ 1..) => Ok(Some(number.unsigned_abs())),
                _ => Err(Fault::new(
                    code::BAD_VERSION,
                    "a version is `latest`, or from 1 to 2147483647",
                )),
            },
        }
    }

    fn flag(&self, name: &str) -> bool {
        (self.query.get(name))
            .is_some_and(|value| value.is_empty() || value.eq_ignore_ascii_case("true"))
    }

    fn entry(&self, catalog: &Catalog) -> Answer<Entry> {
        catalog.entry(self.subject(), self.number()?, self.flag("deleted"))
    }

    /// A web page can post a form to a loopback port unasked, but not JSON, so the type must be said.
    fn json<T: DeserializeOwned>(&self, code: u32) -> Answer<T> {
        if !self.says_json {
            return Err(Fault::new(
                code::BAD_MEDIA_TYPE,
                format!("send Content-Type: {MEDIA_TYPE}"),
            ));
        }
        serde_json::from_slice(&self.body).map_err(|why| {
            let code = if why.is_data() {
                code
            } else {
                code::BAD_REQUEST
            };
            Fault::new(code, format!("cannot read the body: {why}"))
        })
    }

    fn offer(&self) -> Answer<Offer> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            schema: String,
            schema_type: Option<String>,
            references: Option<Vec<Reference>>,
        }
        let body: Body = self.json(code::BAD_SCHEMA)?;
        if body.schema_type.is_some_and(|kind| kind != "AVRO") {
            return Err(Fault::bad_schema("this registry keeps only AVRO"));
        }
        Offer::new(&body.schema, body.references.unwrap_or_default())
    }

    async fn read(&self, look: impl FnOnce(&Catalog) -> Answer<Json>) -> Answer<Reply> {
        self.ledger.read(look).await.map(Reply)
    }

    /// The versions that use the schema of the path's id.
    fn uses<'a>(&self, catalog: &'a Catalog) -> Answer<Vec<(&'a str, Entry)>> {
        let id = self.id()?;
        catalog.content(id)?;
        Ok(catalog
            .all(self.flag("deleted"))
            .filter(|(_, entry)| entry.id == id)
            .collect())
    }
}

struct Reply<T = Json>(T);

impl<T: ToString> IntoResponse for Reply<T> {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, MEDIA_TYPE)], self.0.to_string()).into_response()
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = json!({"error_code": self.code, "message": self.error.to_string()});
        (status, Reply(body)).into_response()
    }
}

fn describe(catalog: &Catalog, subject: &str, entry: Entry) -> Json {
    let mut reply = json!(catalog.schemas[&entry.id]);
    reply["subject"] = json!(subject);
    reply["version"] = json!(entry.version);
    reply["id"] = json!(entry.id);
    reply
}

async fn schema(call: Call) -> Answer<Reply> {
    let id = call.id()?;
    let look = |catalog: &Catalog| {
        let mut reply = json!(catalog.content(id)?);
        if call.flag("fetchMaxId") {
            reply["maxId"] = json!(catalog.last_id());
        }
        Ok(Reply(reply))
    };
    call.ledger.read_permanent(look).await
}

async fn schema_text(call: Call) -> Answer<Reply<String>> {
    let id = call.id()?;
    let look = |catalog: &Catalog| Ok(Reply(catalog.content(id)?.schema.clone()));
    call.ledger.read_permanent(look).await
}

async fn schema_subjects(call: Call) -> Answer<Reply> {
    call.read(|catalog| {
        let mut subjects: Vec<_> = call.uses(catalog)?.iter().map(|used| used.0).collect();
        subjects.dedup();
        Ok(json!(subjects))
    })
    .await
}

async fn schema_versions(call: Call) -> Answer<Reply> {
    let pair =
        |(subject, entry): (&str, Entry)| json!({"subject": subject, "version": entry.version});
    call.read(|catalog| Ok(call.uses(catalog)?.into_iter().map(pair).collect()))
        .await
}

async fn subjects(call: Call) -> Answer<Reply> {
    let prefix = call.query.get("subjectPrefix").map_or("", String::as_str);
    // `:*:` means any context, and there is only the default one.
    let prefix = prefix.trim_start_matches(":*:");
    call.read(|catalog| {
        let all = catalog
            .all(call.flag("deleted"))
            .map(|(subject, _)| subject);
        let mut subjects: Vec<_> = all.filter(|subject| subject.starts_with(prefix)).collect();
        subjects.dedup();
        Ok(json!(subjects))
    })
    .await
}

async fn versions(call: Call) -> Answer<Reply> {
    call.read(|catalog| {
        let entries = catalog.existing(call.subject(), call.flag("deleted"))?;
        Ok(entries.iter().map(|entry| entry.version).collect())
    })
    .await
}

async fn version(call: Call) -> Answer<Reply> {
    call.read(|catalog| Ok(describe(catalog, call.subject(), call.entry(catalog)?)))
        .await
}

async fn version_text(call: Call) -> Answer<Reply<String>> {
    let look = |catalog: &Catalog| {
        Ok(Reply(
            catalog.content(call.entry(catalog)?.id)?.schema.clone(),
        ))
    };
    call.ledger.read(look).await
}

async fn referrers(call: Call) -> Answer<Reply> {
    call.read(|catalog| {
        Ok(json!(
            catalog.referrers(call.subject(), call.entry(catalog)?.version)
        ))
    })
    .await
}

async fn lookup(call: Call) -> Answer<Reply> {
    let (subject, offer, with_hidden) = (call.subject(), call.offer()?, call.flag("deleted"));
    call.read(|catalog| {
        catalog.existing(subject, with_hidden)?;
        let (content, tree) = catalog.resolve(&offer)?;
        match catalog.lookup(subject, &content, &tree, with_hidden) {
            Some(entry) => Ok(describe(catalog, subject, entry)),
            None => Err(Fault::new(
                code::NO_SCHEMA,
                format!("the subject {subject} has no such schema"),
            )),
        }
    })
    .await
}

async fn compatibility(call: Call) -> Answer<Reply> {
    let offer = call.offer()?;
    call.read(|catalog| {
        let only = match call.number()? {
            Some(_) => Some(call.entry(catalog)?),
            // `latest` of a subject with no versions is nothing, and anything is compatible with that.
            None => call.part("version").and_then(|_| call.entry(catalog).ok()),
        };
        let messages = catalog.conflicts(call.subject(), &catalog.resolve(&offer)?.1, only);
        let mut reply = json!({"is_compatible": messages.is_empty()});
        if call.flag("verbose") {
            reply["messages"] = json!(messages);
        }
        Ok(reply)
    })
    .await
}

async fn register(call: Call) -> Answer<Reply> {
    let request = Request::Register {
        offer: call.offer()?,
        checked: true,
    };
    let outcome = call.ledger.submit(call.part("subject"), request).await?;
    Ok(Reply(json!({"id": outcome.id})))
}

async fn delete_subject(call: Call) -> Answer<Reply> {
    let request = Request::DeleteSubject {
        permanent: call.flag("permanent"),
    };
    let outcome = call.ledger.submit(call.part("subject"), request).await?;
    Ok(Reply(json!(outcome.versions)))
}

async fn delete_version(call: Call) -> Answer<Reply> {
    let request = Request::DeleteVersion {
        number: call.number()?,
        permanent: call.flag("permanent"),
    };
    let outcome = call.ledger.submit(call.part("subject"), request).await?;
    Ok(Reply(json!(outcome.versions.first())))
}

async fn level(call: Call) -> Answer<Reply> {
    call.read(|catalog| {
        let level = match call.part("subject") {
            Some(subject) if !call.flag("defaultToGlobal") => catalog.own_level(subject)?,
            subject => catalog.level(subject),
        };
        Ok(json!({"compatibilityLevel": level}))
    })
    .await
}

async fn set_level(call: Call) -> Answer<Reply> {
    let body: Json = call.json(code::BAD_LEVEL)?;
    let word = body["compatibility"]
        .as_str()
        .unwrap_or("")
        .to_ascii_uppercase();
    let level: Level = serde_json::from_value(json!(word))
        .map_err(|why| Fault::new(code::BAD_LEVEL, format!("invalid `compatibility`: {why}")))?;
    call.ledger
        .submit(call.part("subject"), Request::SetLevel(Some(level)))
        .await?;
    Ok(Reply(json!({"compatibility": level})))
}

async fn delete_level(call: Call) -> Answer<Reply> {
    let outcome = call
        .ledger
        .submit(call.part("subject"), Request::SetLevel(None))
        .await?;
    Ok(Reply(json!({"compatibilityLevel": outcome.earlier_level})))
}
