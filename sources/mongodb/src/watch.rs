//! The command that opens a change stream.

use std::collections::BTreeMap;

use mongodb::bson::{RawArrayBuf, RawBson, RawDocumentBuf, Timestamp, cstr, rawdoc};
use rowtide_model::{Name, TableName};

use crate::deployment::Deployment;
use crate::position::ClusterTime;

/// What a stream covers. A narrower one needs fewer rights, and less of the server.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    database: Option<Name>,
    collection: Option<Name>,
}

#[derive(Clone)]
pub(crate) enum Start {
    At(ClusterTime),
    /// The last token of an earlier stream.
    After(RawDocumentBuf),
}

impl Scope {
    /// The narrowest that has all of `names`.
    pub fn of(names: &[TableName], deployment: &Deployment) -> Self {
        let (database, collection) = match names {
            [only] => (Some(only.db.clone()), Some(only.table.clone())),
            [first, rest @ ..] if rest.iter().all(|name| name.db == first.db) => {
                (Some(first.db.clone()), None)
            }
            _ => (deployment.database.clone(), None),
        };
        Self {
            database,
            collection,
        }
    }

    /// Where the command is sent.
    pub fn database(&self) -> &str {
        self.database.as_deref().unwrap_or("admin")
    }

    /// A stage that passes only the events of `names`, and renames, whose target may be one of them.
    pub fn only(&self, names: &[TableName]) -> Option<RawDocumentBuf> {
        let mut by_database = BTreeMap::<&str, RawArrayBuf>::new();
        for name in names {
            by_database.entry(&name.db).or_default().push(&*name.table);
        }
        let tests = (by_database.into_iter())
            .map(|(db, tables)| rawdoc! {"ns.db": db, "ns.coll": {"$in": tables}})
            .chain([rawdoc! {"operationType": "rename"}]);
        let stage = rawdoc! {"$match": {"$or": RawArrayBuf::from_iter(tests)}};
        self.collection.is_none().then_some(stage)
    }

    /// `options` are those of `$changeStream`, and `batch` limits the first reply.
    pub fn command(
        &self,
        start: Start,
        mut options: RawDocumentBuf,
        stages: impl IntoIterator<Item = RawDocumentBuf>,
        batch: u32,
    ) -> RawDocumentBuf {
        match start {
            Start::At(time) => options.append(cstr!("startAtOperationTime"), Timestamp::from(time)),
            Start::After(token) => options.append(cstr!("startAfter"), token),
        }
        if self.database.is_none() {
            options.append(cstr!("allChangesForCluster"), true);
        }
        let stages = std::iter::once(rawdoc! {"$changeStream": options}).chain(stages);
        rawdoc! {
            "aggregate": self.collection.as_deref().map_or(RawBson::Int32(1), RawBson::from),
            "pipeline": RawArrayBuf::from_iter(stages),
            "cursor": {"batchSize": i64::from(batch)},
        }
    }
}
