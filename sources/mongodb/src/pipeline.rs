//! The user's stages, which the server applies to change events and to copied documents alike.

use mongodb::bson::{Bson, RawDocumentBuf, rawdoc};
use rowtide_client_mongodb::{code, code_of, from_json};
use rowtide_model::Error;
use rowtide_model::settings::Setting;

const NEEDED: &str =
    "the pipeline must keep `_id`, `operationType`, `ns`, `documentKey` and `fullDocument`";

#[derive(Clone, Debug)]
pub struct Pipeline(Vec<RawDocumentBuf>);

impl Setting for Pipeline {
    fn parse(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = r#"write an array such as [{"$match": {"operationType": "delete"}}]"#;
        if text.trim().is_empty() {
            return Ok(Self(Vec::new()));
        }
        let parsed = from_json(text).map_err(|why| format!("it is not JSON: {why}; {EXAMPLE}"))?;
        let Bson::Array(stages) = parsed else {
            return Err(format!("it is not an array; {EXAMPLE}"));
        };
        let raw = |stage: &Bson| match stage.as_document() {
            Some(stage) if stage.len() == 1 => stage.try_into().map_err(|why| format!("{why}")),
            _ => Err(format!("a stage is an object with one member; {EXAMPLE}")),
        };
        // We add this one ourselves, and it may stand only once.
        let is_ours = |stage: &Bson| {
            (stage.as_document()).is_some_and(|it| it.contains_key("$changeStreamSplitLargeEvent"))
        };
        let stages = stages.iter().filter(|stage| !is_ours(stage));
        stages.map(raw).collect::<Result<_, _>>().map(Self)
    }
}

impl Pipeline {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a change stream. No `$match` may hide a rename, which can replace a whole collection.
    pub(crate) fn for_changes(&self) -> impl Iterator<Item = RawDocumentBuf> {
        // A stage that sets a field would make a document out of a look-up that found none.
        let found =
            rawdoc! {"$match": {"$nor": [{"operationType": "update", "fullDocument": null}]}};
        let stages = self
            .0
            .iter()
            .map(|stage| match stage.get_document("$match") {
                Ok(test) => {
                    rawdoc! {"$match": {"$or": [test.to_owned(), {"operationType": "rename"}]}}
                }
                Err(_) => stage.clone(),
            });
        (!self.is_empty())
            .then_some(found)
            .into_iter()
            .chain(stages)
    }

    /// For the documents of a collection, which come out as events if there is any stage.
    pub(crate) fn for_copy(
        &self,
        db: &str,
        collection: &str,
        (time, wall_time): (Bson, Bson),
    ) -> impl Iterator<Item = RawDocumentBuf> {
        let as_insert = mongodb::bson::doc! {"$replaceWith": {
            "_id": {"_id": "$_id", "copyingData": true},
            "operationType": "insert",
            "clusterTime": time,
            "wallTime": wall_time,
            "fullDocument": "$$ROOT",
            "ns": {"$literal": {"db": db, "coll": collection}},
            "documentKey": {"_id": "$_id"},
        }};
        let as_insert = RawDocumentBuf::try_from(as_insert).expect("no name has a NUL");
        let first = (!self.is_empty()).then_some(as_insert);
        first.into_iter().chain(self.0.iter().cloned())
    }

    /// When a stage fails on a document, the server's reason quotes its values, so only the code stays.
    pub(crate) fn discreetly(&self, error: Error) -> Error {
        match code_of(&error) {
            Some(number)
                if !self.is_empty() && !error.is_transient() && number != code::UNAUTHORIZED =>
            {
                Error::stop(format!(
                    "MongoDB cannot apply the pipeline to a document: error {number}"
                ))
                .help(format!("the server's log has the reason; {NEEDED}"))
            }
            _ => error,
        }
    }
}

pub(crate) fn lacks(field: &str) -> Error {
    Error::usage(format!("a change event has no `{field}`")).help(NEEDED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stages_are_extended_json() {
        let pipeline = Pipeline::parse(r#"[{"$set": {"a": {"$numberLong": "1"}, "b": -1}}]"#);
        assert_eq!(
            pipeline.unwrap().0,
            [rawdoc! {"$set": {"a": 1i64, "b": -1}}]
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, problem) in [
            ("[{$match: {}}]", "not JSON"),
            (r#"{"$match": {}}"#, "not an array"),
            (r#"[{"$match": {}, "$unset": "a"}]"#, "one member"),
            ("[1]", "one member"),
        ] {
            assert!(
                Pipeline::parse(text).unwrap_err().contains(problem),
                "{text}"
            );
        }
    }
}
