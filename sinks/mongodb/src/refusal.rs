//! Why the server has not taken one write. Its own words often quote a value, so they are never shown.

use mongodb::bson::{Bson, Document};
use rowtide_client_mongodb::shortage;
use rowtide_model::{Error, Result};
use serde::Deserialize;

pub(crate) const DUPLICATE: i32 = 11000;
/// A replacement has met a document whose `_id` is the same only by the collection's collation.
pub(crate) const OTHER_ID: i32 = 66;
pub(crate) const INVALID: i32 = 121;
pub(crate) const TOO_LARGE: i32 = 10334;
const TOO_DEEP: i32 = 15;
/// A value or a name that the server does not store, and a replacement that is too large.
const MALFORMED: [i32; 10] = [2, 14, 22, 52, 53, 55, 56, 57, 17419, 17420];
/// An index cannot take a value: arrays, places, languages and long keys.
const UNINDEXABLE: [i32; 13] = [
    171, 201, 13026, 13027, 13068, 16746, 16755, 16756, 16766, 16804, 17261, 17262, 17280,
];
pub(crate) const ID_INDEX: &str = "_id_";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Refusal {
    /// The write's place in its command.
    pub index: usize,
    pub code: i32,
    pub errmsg: String,
    pub err_info: Option<Bson>,
}

impl Refusal {
    pub fn is_clash(&self) -> bool {
        [DUPLICATE, OTHER_ID].contains(&self.code)
    }

    /// Fails unless the document is to blame. For any other reason the server would refuse them all,
    /// and none may be passed over.
    pub fn blame_document(&self) -> Result<()> {
        let own = [DUPLICATE, OTHER_ID, INVALID, TOO_LARGE, TOO_DEEP];
        match self.code {
            code if [&own[..], &MALFORMED, &UNINDEXABLE]
                .iter()
                .any(|it| it.contains(&code)) =>
            {
                Ok(())
            }
            code if let Some(shortage) = shortage(code) => Err(shortage),
            code => Err(
                Error::stop(format!("MongoDB refuses to write, with error {code}"))
                    .help("MongoDB's log and its list of error codes have the reason"),
            ),
        }
    }

    /// The unique index in which it has clashed. Only the message names it.
    pub fn unique_index(&self) -> &str {
        let rest = self
            .errmsg
            .split_once(" index: ")
            .filter(|_| self.code == DUPLICATE);
        let name = rest.and_then(|(_, rest)| rest.split_once(" dup key: "));
        name.map_or(ID_INDEX, |(name, _)| {
            name.split(" collation: ").next().unwrap_or(name)
        })
    }

    /// `id` is as people write it.
    pub fn explain(&self, collection: &str, id: &str) -> Error {
        let (why, remedy) = match self.code {
            _ if self.is_clash() && self.unique_index() == ID_INDEX => (
                "the collection's collation takes another document's `_id` for the same".to_owned(),
                "drop the collection, and let Rowtide create it",
            ),
            DUPLICATE => (
                format!(
                    "another has the same value in the unique index `{}`",
                    self.unique_index()
                ),
                "drop that index, or remove the other document",
            ),
            INVALID => (
                match self.invalid_fields().join("`, `") {
                    none if none.is_empty() => "it fails the collection's validator".to_owned(),
                    fields => format!("it fails the collection's validator, in `{fields}`"),
                },
                "loosen the validator with collMod",
            ),
            TOO_LARGE => (
                "it is over MongoDB's limit of 16 MB".to_owned(),
                "leave the large column out with column.exclude.list",
            ),
            TOO_DEEP => (
                "it nests deeper than MongoDB allows".to_owned(),
                "leave the deep column out with column.exclude.list",
            ),
            code => (
                format!("error {code}"),
                "MongoDB's list of error codes has the reason; often an index cannot take one of the document's values",
            ),
        };
        Error::bad_record(format!("{collection} refuses the document {id}: {why}")).help(remedy)
    }

    fn invalid_fields(&self) -> Vec<&str> {
        let mut fields = Vec::new();
        if let Some(details) = &self.err_info {
            name_fields(details, &mut fields);
        }
        fields.dedup();
        fields
    }
}

/// Walks a validator's report, and never into the values that it quotes.
fn name_fields<'a>(report: &'a Bson, fields: &mut Vec<&'a str>) {
    let items = report.as_array().into_iter().flatten();
    items.for_each(|item| name_fields(item, fields));
    let is_query = |rule: &Document| {
        rule.get_str("operatorName")
            .is_ok_and(|it| it.starts_with('$'))
    };
    for (name, part) in report.as_document().into_iter().flatten() {
        match (&**name, part) {
            ("propertyName", Bson::String(field)) => fields.push(field),
            ("missingProperties" | "additionalProperties", Bson::Array(names)) => {
                fields.extend(names.iter().filter_map(Bson::as_str));
            }
            ("specifiedAs", Bson::Document(test)) if report.as_document().is_some_and(is_query) => {
                fields.extend(
                    test.keys()
                        .map(String::as_str)
                        .filter(|it| !it.starts_with('$')),
                );
            }
            _ if name == "details" || name.ends_with("NotSatisfied") => name_fields(part, fields),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use rowtide_model::ErrorKind::{NeedsPerson, Transient};

    use super::*;
    use crate::server::Reply;

    fn refusal(code: i32) -> Refusal {
        Refusal {
            code,
            ..Refusal::default()
        }
    }

    #[test]
    fn a_full_cache_or_disk_is_waited_out_and_is_no_documents_fault() {
        for (code, kind) in [
            (112, Transient),
            (365, Transient),
            (388, Transient),
            (14031, Transient),
            (371, NeedsPerson),
        ] {
            assert_eq!(refusal(code).blame_document().unwrap_err().kind(), kind);
            let mut reply = Reply::default();
            reply.write_errors.push(refusal(code));
            assert_eq!(reply.whole().err().unwrap().kind(), kind);
        }
        refusal(INVALID).blame_document().unwrap();
    }
}
