//! A store in memory, of JSON documents, that can crash at any write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fastrand::Rng;
use rowtide_model::sink::Target;
use rowtide_model::{Arena, Error, Finding, Name, Result, TableName, Value, async_trait, lock};
use serde_json::{Map, json};

use crate::*;

pub type Object = Map<String, serde_json::Value>;

#[derive(Default)]
pub struct Contents {
    pub collections: BTreeMap<String, BTreeMap<Bytes, Bytes>>,
    pub shelf: BTreeMap<String, (String, u64)>,
    revisions: u64,
    /// How many more writes it takes.
    pub fuse: Option<usize>,
    /// What readers see of the collections that a copy is filling out of sight.
    pub shown: BTreeMap<String, BTreeMap<Bytes, Bytes>>,
    /// Whether `value` has a unique index.
    pub is_unique: bool,
    /// The `id` that no document may have.
    pub invalid: Option<i64>,
}

impl Contents {
    fn burn(&mut self) -> Result<()> {
        match &mut self.fuse {
            Some(0) => return Err(Error::transient("crashed")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Memory(pub Arc<Mutex<Contents>>);

pub fn object(body: &[u8]) -> Object {
    serde_json::from_slice(body).unwrap()
}

#[async_trait]
impl System for Memory {
    type Session = Self;

    fn limits(&self) -> Limits {
        Limits {
            lines: 2,
            parcels: 3,
            bytes: 1 << 20,
        }
    }

    async fn identify(&self) -> Result<String> {
        Ok("memory".to_owned())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn shelf(&self) -> Arc<dyn Shelf> {
        Arc::new(self.clone())
    }

    async fn begin(&self, _: &Term) -> Result<Self> {
        Ok(self.clone())
    }
}

#[async_trait]
impl Shelf for Memory {
    async fn get(&self, _: &str, name: &str) -> Result<Option<(String, Revision)>> {
        let stored = lock(&self.0).shelf.get(name).cloned();
        Ok(stored.map(|(text, number)| (text, Revision(number.to_string()))))
    }

    async fn put(
        &self,
        _: &str,
        name: &str,
        text: String,
        over: Option<&Revision>,
    ) -> Result<Option<Revision>> {
        assert!(text.len() <= 1 << 20);
        let contents = &mut *lock(&self.0);
        contents.burn()?;
        let stored = contents
            .shelf
            .get(name)
            .map(|(_, number)| Revision(number.to_string()));
        if stored.as_ref() != over {
            return Ok(None);
        }
        contents.revisions += 1;
        contents
            .shelf
            .insert(name.to_owned(), (text, contents.revisions));
        Ok(Some(Revision(contents.revisions.to_string())))
    }

    async fn remove(&self, _: &str, name: &str) -> Result<()> {
        lock(&self.0).shelf.remove(name);
        Ok(())
    }
}

#[async_trait]
impl Session for Memory {
    type Collection = String;

    const NOUN: &str = "collection";

    fn name(&self, table: &TableName, _: Option<&str>) -> Result<String> {
        Ok(table.table.to_string())
    }

    async fn open(&self, name: &str) -> Result<Option<Opened<String>>> {
        let exists = lock(&self.0).collections.contains_key(name);
        let (collection, identity) = (name.to_owned(), String::new());
        Ok(exists.then_some(Opened {
            collection,
            identity,
        }))
    }

    async fn create(&self, name: &str, _: &Target) -> Result<Opened<String>> {
        lock(&self.0)
            .collections
            .entry(name.to_owned())
            .or_default();
        Ok(self.open(name).await?.unwrap())
    }

    async fn is_occupied(&self, name: &String) -> Result<bool> {
        Ok(!lock(&self.0).collections[name].is_empty())
    }

    fn form(&self, _: &Arc<String>, target: &Target) -> Result<Box<dyn Form>> {
        Ok(Box::new(Fields::of(target)))
    }

    async fn write(&self, writes: &[Write<String>]) -> Result<Outcome> {
        let (contents, mut outcome) = (&mut *lock(&self.0), Outcome::default());
        let mut places = Vec::from_iter(0..writes.len());
        Rng::with_seed(contents.revisions).shuffle(&mut places);
        for place in places {
            contents.burn()?;
            let Write {
                collection,
                id,
                body,
                ..
            } = writes[place].clone();
            let documents = contents.collections.get_mut(&*collection).unwrap();
            let Some(body) = body else {
                documents.remove(&id);
                continue;
            };
            let is_rival = |(other, its): (&Bytes, &Bytes)| {
                *other != id && object(its)["value"] == object(&body)["value"]
            };
            if contents.invalid.is_some_and(|it| object(&body)["id"] == it) {
                outcome.refused.push((place, Error::bad_record("invalid")));
            } else if contents.is_unique && documents.iter().any(is_rival) {
                outcome.clashes.push(place);
            } else {
                documents.insert(id, body);
            }
        }
        Ok(outcome)
    }

    async fn untangle(&self, writes: &[Write<String>]) -> Result<Vec<(usize, Error)>> {
        let clashes = self.write(writes).await?.clashes.into_iter();
        Ok(clashes.map(|it| (it, Error::bad_record("taken"))).collect())
    }

    async fn clear(&self, name: &String, copy_follows: bool) -> Result<()> {
        let contents = &mut *lock(&self.0);
        contents.burn()?;
        let old = contents.collections.insert(name.clone(), BTreeMap::new());
        match old.filter(|_| copy_follows) {
            Some(old) => drop(contents.shown.entry(name.clone()).or_insert(old)),
            None => drop(contents.shown.remove(name)),
        }
        Ok(())
    }

    async fn loaded(&self, name: &String) -> Result<()> {
        lock(&self.0).shown.remove(name);
        Ok(())
    }

    async fn look_up(&self, name: &String, query: Query<'_>) -> Result<Option<Vec<Document>>> {
        let is_wanted = |(id, body): &(&Bytes, &Bytes)| match query {
            Query::Ids(ids) => ids.contains(id),
            Query::Digests(digests) => digests.iter().any(|it| id.starts_with(it.as_bytes())),
            Query::Having {
                target,
                columns,
                values,
            } => {
                let (form, arena) = (Fields::of(target), Arena::new());
                let own =
                    Vec::from_iter(columns.iter().flat_map(|&it| form.field(body, it, &arena)));
                values.contains(&&own[..])
            }
        };
        let contents = lock(&self.0);
        let found = contents.collections[name].iter().filter(is_wanted);
        let found = Vec::from_iter(found.map(|(id, body)| Document {
            id: id.clone(),
            body: body.clone(),
        }));
        Ok(Some(found))
    }

    fn overlay(&self, body: &[u8], part: &[u8], _: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut whole = object(body);
        whole.extend(object(part));
        out.extend(json!(whole).to_string().bytes());
        Ok(())
    }

    async fn watch(&self) -> Result<()> {
        Ok(())
    }
}

/// Columns of integers.
struct Fields(Vec<Name>);

impl Fields {
    fn of(target: &Target) -> Self {
        let fields = target.shape.row().unwrap().fields().iter();
        Self(fields.map(|field| field.name.clone()).collect())
    }
}

impl Form for Fields {
    fn id(&mut self, key: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        out.extend(format!("{key:?}").bytes());
        Ok(())
    }

    fn keyless_id(&mut self, text: &str, out: &mut Vec<u8>) {
        out.extend(text.bytes());
    }

    fn body(&mut self, _: &[u8], row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        let field = |(name, value): (&Name, &Value<'_>)| match value {
            Value::Absent => None,
            Value::Int(number) => Some((name.to_string(), json!(number))),
            _ => Some((name.to_string(), json!(null))),
        };
        let document = Object::from_iter(self.0.iter().zip(row).filter_map(field));
        out.extend(json!(document).to_string().bytes());
        Ok(())
    }

    fn field<'a>(&self, body: &'a [u8], column: usize, _: &'a Arena) -> Option<Value<'a>> {
        Some(
            object(body)[&*self.0[column]]
                .as_i64()
                .map_or(Value::Null, Value::Int),
        )
    }
}
