//! The collections whose changes are wanted during one run of the stream.

use rowtide_client_mongodb::bson::{Elements, utf8};
use rowtide_model::source::{Outbox, Window};
use rowtide_model::{Result, TableName};
use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, Known};
use crate::pipeline::lacks;

pub(super) struct Target {
    pub known: Known,
    pub window: Window,
}

impl Target {
    pub fn name(&self) -> &TableName {
        &self.known.envelope.table().name
    }
}

pub(super) struct Targets {
    pub all: Vec<Target>,
    places: FxHashMap<(Box<str>, Box<str>), usize>,
    /// The bytes of the namespaces that events have had. Most have that of the one before.
    seen: FxHashMap<Box<[u8]>, Option<usize>>,
    last: (Vec<u8>, Option<usize>),
}

impl Targets {
    /// Temporary collections come and go, each with a name of its own.
    const MOST_SEEN: usize = 100_000;

    pub fn new(catalog: &Catalog, out: &dyn Outbox) -> Self {
        let targets = catalog.known.iter().map(|(name, known)| Target {
            known: known.clone(),
            window: out.window(name),
        });
        let all = Vec::from_iter(targets.filter(|target| target.window != Window::SHUT));
        let place = |(place, target): (usize, &Target)| {
            let name = target.name();
            (((*name.db).into(), (*name.table).into()), place)
        };
        Self {
            places: all.iter().enumerate().map(place).collect(),
            all,
            seen: FxHashMap::default(),
            last: (Vec::new(), None),
        }
    }

    /// Where the collection of an event's `ns` stands in [`Targets::all`].
    #[inline]
    pub fn find(&mut self, namespace: &[u8]) -> Result<Option<usize>> {
        if namespace.is_empty() {
            return Err(lacks("ns"));
        }
        if namespace != self.last.0 {
            self.last.1 = match self.seen.get(namespace) {
                Some(&place) => place,
                None => self.learn(namespace)?,
            };
            namespace.clone_into(&mut self.last.0);
        }
        Ok(self.last.1)
    }

    fn learn(&mut self, namespace: &[u8]) -> Result<Option<usize>> {
        let part = |name| {
            let element = Elements::named(namespace, name)?.ok_or_else(|| lacks("ns"))?;
            utf8(element.string()?).map(Box::from)
        };
        let place = self.places.get(&(part("db")?, part("coll")?)).copied();
        if self.seen.len() == Self::MOST_SEEN {
            self.seen.clear();
        }
        self.seen.insert(namespace.into(), place);
        Ok(place)
    }
}
