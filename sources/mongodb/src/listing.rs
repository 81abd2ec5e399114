//! The collections that the deployment has now.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use mongodb::bson::{Binary, Document, rawdoc};
use rowtide_client_mongodb::{OWN_PREFIX, code, code_of};
use rowtide_model::design::Design;
use rowtide_model::{Context, Finding, Name, Result, TableFilter, TableName};
use serde::Deserialize;

use crate::deployment::Deployment;

/// They have no change streams.
pub(crate) const OWN_DATABASES: [&str; 3] = ["admin", "config", "local"];

pub(crate) type Listing = BTreeMap<TableName, Collection>;

#[derive(Clone, Debug)]
pub(crate) struct Collection {
    /// It changes when another collection takes the name.
    pub uuid: String,
    pub has_images: bool,
    pub kind: Kind,
    pub collation: Option<Document>,
    /// Set where its indexes were looked at too.
    pub design: Option<Arc<Design>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    View,
    TimeSeries,
    /// Sharded by anything but `_id` alone.
    Scattered,
}

impl Kind {
    /// Why it cannot be captured. A view holds nothing of its own, so it counts only if it is asked for.
    pub fn obstacle(self, name: &TableName, filter: &TableFilter) -> Option<Finding> {
        let leave_out = format!("leave it out with --tables '!{name}'");
        Some(match self {
            Self::Plain => return None,
            Self::View if !filter.names(name) => return None,
            Self::View => Finding::blocker(
                format!("{name} is a view, which has no change events"),
                "capture the collection under it, with the view's stages as the `pipeline`",
            ),
            Self::TimeSeries => Finding::blocker(
                format!("{name} is a time series collection, which has no change events"),
                leave_out,
            ),
            Self::Scattered => Finding::blocker(
                format!(
                    "{name} is not sharded by `_id` alone, so two of its documents may have the same `_id`"
                ),
                format!("reshard it by `_id`, or {leave_out}"),
            ),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    name: String,
    r#type: String,
    options: Options,
    info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    change_stream_pre_and_post_images: Document,
    collation: Option<Document>,
}

#[derive(Default, Deserialize)]
struct Info {
    uuid: Option<Binary>,
}

pub(crate) async fn list(deployment: &Deployment) -> Result<Listing> {
    let (mut listing, scattered) = (Listing::new(), scattered(deployment).await?);
    for db in databases(deployment).await? {
        let all = deployment.ask::<Listed>(&db, rawdoc! {"listCollections": 1});
        let all = all
            .await
            .during(|| format!("cannot list the collections of {db}"))?;
        let is_users = |it: &Listed| !is_the_servers(&it.name) && !it.name.starts_with(OWN_PREFIX);
        for listed in all.into_iter().filter(is_users) {
            let name = TableName {
                db: db.clone(),
                schema: None,
                table: listed.name.into(),
            };
            let images = listed.options.change_stream_pre_and_post_images;
            let collection = Collection {
                uuid: (listed.info.uuid).map_or_else(String::new, |it| hex::encode(it.bytes)),
                has_images: images.get_bool("enabled").unwrap_or(false),
                collation: listed.options.collation,
                design: None,
                kind: match &*listed.r#type {
                    "view" => Kind::View,
                    "timeseries" => Kind::TimeSeries,
                    _ if scattered.contains(&name.to_string()) => Kind::Scattered,
                    _ => Kind::Plain,
                },
            };
            listing.insert(name, collection);
        }
    }
    Ok(listing)
}

async fn databases(deployment: &Deployment) -> Result<Vec<Name>> {
    if let Some(only) = &deployment.database {
        return Ok(vec![only.clone()]);
    }
    let names = deployment.in_time(deployment.client.list_database_names());
    let names = names
        .await
        .during(|| "cannot list the databases")?
        .into_iter();
    let is_output = |name: &String| deployment.output.as_ref() == Some(name);
    let names = names.filter(|name| !OWN_DATABASES.contains(&&**name) && !is_output(name));
    Ok(names.map(Name::from).collect())
}

/// The server's own, and those that `$out` and its kin fill and then rename.
fn is_the_servers(name: &str) -> bool {
    let is_temporary = name.strip_prefix("tmp").is_some_and(|rest| {
        let marked = rest.get(5..).unwrap_or_default();
        rest.starts_with(".agg_out.")
            || rest.starts_with(".mr.")
            || marked.starts_with(".renameCollection")
            || marked.starts_with(".convertToCapped.")
    });
    is_temporary || name.starts_with("system.")
}

async fn scattered(deployment: &Deployment) -> Result<HashSet<String>> {
    #[derive(Deserialize)]
    struct Sharded {
        _id: String,
        key: Document,
    }
    if !deployment.hello.is_sharded() {
        return Ok(HashSet::new());
    }
    let keys = rawdoc! {"find": "collections", "projection": {"key": 1}};
    let sharded = deployment.ask::<Sharded>("config", keys).await;
    let sharded = sharded.map_err(|error| match code_of(&error) {
        Some(code::UNAUTHORIZED) => (error.during("cannot read the shard keys"))
            .help("give the user the role `read` on the database `config`"),
        _ => error,
    })?;
    let scattered = sharded.into_iter().filter(|it| !it.key.keys().eq(["_id"]));
    Ok(scattered.map(|it| it._id).collect())
}
