//! Keeps a collection's indexes like those of its MongoDB source.
//!
//! An index goes as soon as the source has lost it, and is built only when the stream has passed the
//! look at which it was seen, so that it holds for the documents here. Its name is noted before it
//! is built, and only noted ones are ever dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use mongodb::bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use rowtide_client_mongodb::{code_of, from_json};
use rowtide_model::design::{Design, FittingKind};
use rowtide_model::sink::Target;
use rowtide_model::{Context, Error, FORMAT, Result, lock};
use serde::{Deserialize, Serialize};

use crate::collection::Collection;
use crate::form::has_whole_documents;
use crate::refusal::{DUPLICATE, ID_INDEX};
use crate::server::forgiving;
use crate::session::Tenure;

const INDEX_NOT_FOUND: i32 = 27;
/// An index of the user's has the same name or the same key.
const IN_THE_WAY: [i32; 2] = [85, 86];
/// They say how an index was built, and not what it does.
const INCIDENTAL: [&str; 4] = ["name", "v", "ns", "background"];

/// What a term knows of a collection's indexes.
#[derive(Default)]
pub(crate) struct Indexes {
    /// The design that the rest was worked out for.
    design: Option<Arc<Design>>,
    missing: Vec<Document>,
    built: BTreeSet<String>,
    /// The unique ones that hold in the source, or did at the last look.
    shared: BTreeSet<String>,
}

impl Indexes {
    pub fn is_the_sources(&self, name: &str) -> bool {
        self.shared.contains(name)
    }

    pub fn is_finished(&self) -> bool {
        self.missing.is_empty()
    }

    pub fn follows_some(&self) -> bool {
        !self.built.is_empty()
    }

    pub fn has_looked(&self) -> bool {
        self.design.is_some()
    }
}

/// Which indexes of a collection the pipeline has built.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    format: u32,
    built: BTreeSet<String>,
}

pub(crate) fn design_of(target: &Target) -> Option<&Arc<Design>> {
    let table = target.shape.table.as_ref()?;
    table
        .design
        .as_ref()
        .filter(|_| *table.system == *rowtide_client_mongodb::row::SYSTEM)
}

/// The source collection's default collation.
pub(crate) fn collation_of(design: &Design) -> Option<Document> {
    parse(design.native.as_deref()?)
}

fn parse(json: &str) -> Option<Document> {
    from_json(json).ok()?.as_document().cloned()
}

fn name_of(index: &Document) -> &str {
    index.get_str("name").unwrap_or_default()
}

/// The order of an index's options means nothing, and that of its key does.
fn is_alike(one: &Document, other: &Document) -> bool {
    let essence = |index: &Document| {
        let options = index
            .iter()
            .filter(|(name, _)| !INCIDENTAL.contains(&name.as_str()));
        BTreeMap::from_iter(options.map(|(name, value)| (name.clone(), value.to_string())))
    };
    essence(one) == essence(other)
}

impl Tenure {
    /// Drops what the source no longer has, and finds out what is missing.
    pub(crate) async fn loosen(
        &self,
        collection: &Collection,
        target: &Target,
        design: &Arc<Design>,
    ) -> Result<()> {
        if lock(&collection.indexes).design.as_ref() == Some(design) {
            return Ok(());
        }
        let (place, wanted) = (&collection.place, self.wanted(target, design));
        let listing = rawdoc! {"listIndexes": &*place.name};
        let present = self.server.list(&place.db, listing).await;
        let mut present = present.during(|| format!("cannot list the indexes of {place}"))?;
        let noted = self.noted(collection).await?;
        let is_obsolete = |index: &mut Document| {
            let is_it = |it: &Document| name_of(it) == name_of(index) && is_alike(it, index);
            self.follows_indexes && noted.contains(name_of(index)) && !wanted.iter().any(is_it)
        };
        for index in Vec::from_iter(present.extract_if(.., is_obsolete)) {
            let name = name_of(&index);
            tracing::info!("dropping the index `{name}` of {place}, as the source has");
            let command = rawdoc! {"dropIndexes": &*place.name, "index": name};
            let dropped = forgiving(
                &[INDEX_NOT_FOUND],
                self.server.change(&place.db, command).await,
            );
            dropped.during(|| format!("cannot drop the index `{name}` of {place}"))?;
        }
        let names = present.iter().map(|it| name_of(it).to_owned());
        let built = BTreeSet::from_iter(names.filter(|it| noted.contains(it)));
        if built != noted {
            self.note(collection, &built).await?;
        }

        let has = |list: &[Document], index: &Document| list.iter().any(|it| is_alike(it, index));
        let shared = present.iter().filter(|it| has(&wanted, it));
        let mut shared = BTreeSet::from_iter(shared.map(|it| name_of(it).to_owned()));
        let collation = collation_of(design);
        if collation != collection.collation {
            tracing::warn!(
                "{place} has another collation than its source; drop it to have it made like that"
            );
        } else if collation.is_some() {
            shared.insert(ID_INDEX.to_owned());
        }
        let missing = wanted
            .into_iter()
            .filter(|it| self.follows_indexes && !has(&present, it));
        *lock(&collection.indexes) = Indexes {
            design: Some(design.clone()),
            missing: missing.collect(),
            built,
            shared,
        };
        Ok(())
    }

    /// The source's indexes, as they are to be here.
    fn wanted(&self, target: &Target, design: &Design) -> Vec<Document> {
        let fittings = design
            .fittings
            .iter()
            .filter(|_| has_whole_documents(target));
        let wanted = fittings.filter_map(|fitting| {
            let mut index = parse(fitting.native.as_deref()?)?;
            // The source's own deletes arrive, and nothing else may delete here.
            index.remove("expireAfterSeconds");
            index.remove("prepareUnique");
            index.remove("ns");
            if self.skips_changes
                || !matches!(fitting.kind, FittingKind::Index { refuses: true, .. })
            {
                index.remove("unique");
            }
            Some(index)
        });
        wanted.collect()
    }

    /// Builds what is missing.
    pub(crate) async fn tighten(&self, collection: &Collection) -> Result<()> {
        let place = &collection.place;
        let missing = lock(&collection.indexes).missing.clone();
        let listing = rawdoc! {"listIndexes": &*place.name};
        let present = match missing.is_empty() {
            true => return Ok(()),
            false => self.server.list(&place.db, listing).await?,
        };
        for mut index in missing {
            let name = name_of(&index).to_owned();
            let is_taken = present.iter().any(|it| name_of(it) == name);
            // An index that names no collation has none, but a new one would get the collection's.
            (index.entry("collation".to_owned())).or_insert(Bson::from(doc! {"locale": "simple"}));
            if is_taken || !self.build(collection, &name, index).await? {
                tracing::warn!(
                    "the source's index `{name}` is not built on {place}, where another has its name or its key"
                );
            }
        }
        lock(&collection.indexes).missing.clear();
        Ok(())
    }

    async fn build(&self, collection: &Collection, name: &str, index: Document) -> Result<bool> {
        let place = &collection.place;
        tracing::info!("building the index `{name}` on {place}");
        let index = RawDocumentBuf::try_from(index);
        let index =
            index.map_err(|cause| Error::stop("cannot describe an index").because(cause))?;
        let earlier = lock(&collection.indexes).built.clone();
        let mut built = earlier.clone();
        built.insert(name.to_owned());
        self.note(collection, &built).await?;
        let Err(error) = self.server.create_index(place, index).await else {
            let mut indexes = lock(&collection.indexes);
            indexes.built = built;
            indexes.shared.insert(name.to_owned());
            return Ok(true);
        };
        // The server has refused, so an index that gets this name is the user's.
        if code_of(&error).is_some() && !error.is_transient() {
            self.note(collection, &earlier).await?;
        }
        let problem = format!("cannot build the source's index `{name}` on {place}");
        // The server's reason may quote a document.
        let why = match code_of(&error) {
            Some(code) if IN_THE_WAY.contains(&code) => return Ok(false),
            Some(DUPLICATE) => "two documents have the same value".to_owned(),
            Some(code) if !error.is_transient() && error.remedy().is_none() => {
                format!("error {code}")
            }
            _ => return Err(error.during(problem)),
        };
        let error = Error::stop(problem).because(why).help(
            "remove the documents that are not the source's, or create another index of that name, or --set follow.indexes=false",
        );
        // A document that was looked up may be ahead of the others, until the stream has moved on.
        Err(self.doubts.weigh(error, 10))
    }

    async fn noted(&self, collection: &Collection) -> Result<BTreeSet<String>> {
        let (pipeline, place) = (&self.term.pipeline, &collection.place);
        let Some((text, _)) = self
            .state
            .note(pipeline, &format!("indexes of {place}"))
            .await?
        else {
            return Ok(BTreeSet::new());
        };
        match serde_json::from_str(&text) {
            Ok(Note {
                format: ..=FORMAT,
                built,
            }) => Ok(built),
            _ => Err(Error::stop(format!(
                "the indexes of {place} were noted by a newer release of Rowtide"
            ))
            .help("run that release, or start over after `rowtide drop`")),
        }
    }

    async fn note(&self, collection: &Collection, built: &BTreeSet<String>) -> Result<()> {
        let (format, built) = (FORMAT, built.clone());
        let text = serde_json::json!(Note { format, built }).to_string();
        let name = format!("indexes of {}", collection.place);
        self.state
            .set_note((&self.term.pipeline, &name), &text, |_| true)
            .await
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Note>("1/rare-entries", "/document-store/indexes");
}
