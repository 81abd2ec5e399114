//! What we remember of each collection that we write. It is stored with the position, and ahead
//! of the documents that it speaks of.

use std::collections::{BTreeMap, BTreeSet};

use rowtide_model::{Checkpoint, Entries, Name, Result, Table, TableName};
use serde::{Deserialize, Serialize};

use crate::cascade::collated_columns;
use crate::copies::Ending;
use crate::key::Key;

const CLAIM: &str = "sink.claim.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub source: TableName,
    /// The topic of its records, before any transform.
    pub topic: String,
    pub system: Name,
    /// As [`Opened::identity`](crate::Opened::identity).
    pub identity: String,
    /// What its ids are made of. `None` while it is empty.
    pub key: Option<Key>,
    /// Whether it held documents when we found it, about which nothing was done yet.
    pub foreign: bool,
    /// Whether a copy has begun that [`Session::loaded`](crate::Session::loaded) is yet to end.
    pub loading: bool,
    /// What that copy waits for.
    #[serde(default)]
    pub ending: Ending,
    /// The text columns of its foreign keys in which every document has a plain spelling.
    pub plain: BTreeSet<Name>,
    /// The term that has writes under way which would come out otherwise if they were repeated.
    pub unrepeatable: Option<u64>,
    /// Set while keyless rows are being removed. Which of several like rows goes is our choice, and
    /// a replay must make the same.
    pub removing: Option<Vec<Removal>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Removal {
    pub digest: String,
    /// In hexadecimal.
    pub id: String,
}

impl Claim {
    pub fn new(table: &Table, identity: String) -> Self {
        Self {
            source: table.name.clone(),
            topic: table.topic.clone(),
            system: table.system.clone(),
            identity,
            key: None,
            foreign: false,
            loading: false,
            ending: Ending::Usual,
            plain: Self::all_plain(table),
            unrepeatable: None,
            removing: None,
        }
    }

    pub fn all_plain(table: &Table) -> BTreeSet<Name> {
        collated_columns(table)
            .map(|(name, _)| name.clone())
            .collect()
    }
}

/// By the collections' names.
pub struct Claims {
    all: BTreeMap<String, Claim>,
    unsaved: Entries,
}

impl Claims {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        let all = checkpoint.under(CLAIM)?.into_iter();
        Ok(Self {
            all: all.map(|(name, claim)| (name.to_owned(), claim)).collect(),
            unsaved: Entries::default(),
        })
    }

    pub fn get(&self, name: &str) -> Option<&Claim> {
        self.all.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Claim)> {
        self.all.iter()
    }

    pub fn set(&mut self, name: &str, claim: Claim) {
        if self.get(name) != Some(&claim) {
            self.unsaved.set(format!("{CLAIM}{name}"), &claim);
            self.all.insert(name.to_owned(), claim);
        }
    }

    pub fn update(&mut self, name: &str, change: impl FnOnce(&mut Claim)) {
        if let Some(mut claim) = self.get(name).cloned() {
            change(&mut claim);
            self.set(name, claim);
        }
    }

    pub fn take_unsaved(&mut self) -> Entries {
        std::mem::take(&mut self.unsaved)
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Claim>("1/document-store", "/head/set/sink.claim.orders");
    assert_opens::<Claim>("1/rare-entries", "/document-store/sink.claim.NAME");
}
