//! The database's tables as of any position that may still be read.
//!
//! Each statement is applied once, when the stream first meets it, and the result commits with the
//! position. What it replaced is kept for as long as the stream may come back before it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowtide_client_mysql::definition::Definition;
use rowtide_model::{Checkpoint, Entries, Name, Position, Result, now_ms};
use rowtide_mysql_ddl::{Catalog, Statement, Tracked};
use serde::{Deserialize, Serialize};

const CATALOG: &str = "source.catalog";
const TABLE: &str = "source.table.";

/// What a name stood for before `until`.
#[derive(Clone, Serialize, Deserialize)]
struct Former {
    until: Position,
    table: Option<Arc<Tracked>>,
}

#[derive(Serialize, Deserialize)]
struct StoredCatalog {
    charset: Name,
    applied: Position,
}

#[derive(Serialize, Deserialize)]
struct StoredTable {
    now: Option<Arc<Tracked>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    before: Vec<Former>,
}

/// The tables that have had a cascading key, by its parent. Those that have been unknown, and so may
/// refer to any table, are under `None`. None is taken out, so it serves for every position.
#[derive(Default)]
struct Children(BTreeMap<Option<Name>, BTreeSet<Name>>);

impl Children {
    fn note(&mut self, name: &Name, table: &Tracked) {
        let Some(definition) = &table.definition else {
            self.0.entry(None).or_default().insert(name.clone());
            return;
        };
        for key in definition.foreign_keys.iter().filter(|it| it.cascades()) {
            let parent = Some(key.parent.clone());
            self.0.entry(parent).or_default().insert(name.clone());
        }
    }

    fn of(&self, parent: Option<Name>) -> impl Iterator<Item = Name> {
        self.0.get(&parent).into_iter().flatten().cloned()
    }
}

pub(crate) struct History {
    catalog: Catalog,
    /// Of the last statement that has changed the catalog.
    applied: Position,
    /// Oldest first.
    before: BTreeMap<Name, Vec<Former>>,
    children: Children,
    /// `None` if all is stored.
    unsaved: Option<BTreeSet<Name>>,
}

impl History {
    pub fn load(checkpoint: &Checkpoint, database: Name) -> Result<Self> {
        let stored: Option<StoredCatalog> = checkpoint.get(CATALOG)?;
        let (charset, applied) =
            stored.map_or_else(Default::default, |it| (it.charset, it.applied));
        let (mut tables, mut before) = (BTreeMap::new(), BTreeMap::new());
        let mut children = Children::default();
        for (name, table) in checkpoint.under::<StoredTable>(TABLE)? {
            let name = Name::from(name);
            let formers = table.before.iter().flat_map(|it| &it.table);
            for version in formers.chain(&table.now) {
                children.note(&name, version);
            }
            tables.extend(table.now.map(|now| (name.clone(), now)));
            if !table.before.is_empty() {
                before.insert(name, table.before);
            }
        }
        // A sink may have seen an id that was never stored here, so they come from the clock too.
        let highest = tables.values().map(|table: &Arc<Tracked>| table.id).max();
        let next_id = highest.map_or(0, |id| id + 1).max(now_ms() as u64 * 1000);
        Ok(Self {
            catalog: Catalog {
                database,
                charset,
                next_id,
                tables,
            },
            applied,
            before,
            children,
            unsaved: None,
        })
    }

    /// Adds what has changed since the last call.
    pub fn store(&mut self, entries: &mut Entries) {
        let Some(names) = self.unsaved.take() else {
            return;
        };
        let (charset, applied) = (self.catalog.charset.clone(), self.applied);
        entries.set(CATALOG, &StoredCatalog { charset, applied });
        for name in names {
            let key = format!("{TABLE}{name}");
            match (self.now(&name).cloned(), self.before.get(&name).cloned()) {
                (None, None) => entries.remove(key),
                (now, before) => {
                    let before = before.unwrap_or_default();
                    entries.set(key, &StoredTable { now, before });
                }
            }
        }
    }

    /// The tables after the last statement that the stream has met.
    pub fn tables(&self) -> &BTreeMap<Name, Arc<Tracked>> {
        &self.catalog.tables
    }

    pub fn now(&self, name: &str) -> Option<&Arc<Tracked>> {
        self.catalog.tables.get(name)
    }

    pub fn at(&self, name: &str, position: Position) -> Option<&Arc<Tracked>> {
        let mut before = self.before.get(name).into_iter().flatten();
        match before.find(|former| position < former.until) {
            Some(former) => former.table.as_ref(),
            None => self.now(name),
        }
    }

    /// The table `name`, and at least all that a change to it may reach through foreign keys.
    pub fn family_at(&self, name: &Name, position: Position) -> BTreeMap<Name, Arc<Tracked>> {
        let mut pending = vec![name.clone()];
        pending.extend(self.children.of(None));
        let mut family = BTreeSet::new();
        while let Some(next) = pending.pop() {
            if family.insert(next.clone()) {
                pending.extend(self.children.of(Some(next)));
            }
        }
        let table = |name: &Name| Some((name.clone(), self.at(name, position)?.clone()));
        family.iter().filter_map(table).collect()
    }

    /// Returns the names that it has changed; none if it was applied before.
    pub fn apply(&mut self, statement: &Statement, position: Position) -> Vec<Name> {
        if position <= self.applied {
            return Vec::new();
        }
        let charset = self.catalog.charset.clone();
        let changed = self.catalog.replace(statement);
        // One that changes nothing now would change nothing if it came again.
        if !changed.is_empty() || charset != self.catalog.charset {
            self.applied = position;
            self.unsaved.get_or_insert_default();
        }

        for (name, earlier) in &changed {
            self.replaced(name, earlier.clone(), position);
        }
        changed.into_keys().collect()
    }

    /// Takes the server's word that a table is as `definition` says, from `position` on.
    pub fn adopt(&mut self, name: &Name, definition: Definition, position: Position) {
        let earlier = self.now(name).cloned();
        if self.catalog.adopt(name, definition) {
            self.replaced(name, earlier, position);
        }
    }

    /// Takes the server's word that a table is gone, from `position` on.
    pub fn remove(&mut self, name: &Name, position: Position) {
        if let Some(earlier) = self.catalog.tables.remove(name) {
            self.replaced(name, Some(earlier), position);
        }
    }

    /// Makes a table unknown, from `position` on.
    pub fn forget(&mut self, name: &Name, position: Position) {
        let earlier = self.now(name).cloned();
        self.catalog.forget_definition(name);
        self.replaced(name, earlier, position);
    }

    /// Has a table replaced by a new copy.
    pub fn distrust(&mut self, name: &Name, reason: &str) {
        if let Some(table) = self.catalog.tables.get_mut(name).map(Arc::make_mut) {
            table.removals += 1;
            table.reason = reason.to_owned();
            self.unsaved.get_or_insert_default().insert(name.clone());
        }
    }

    /// For a log that begins at `position`, with the tables as they were last adopted.
    pub fn restart(&mut self, position: Position, charset: Name) {
        (self.applied, self.catalog.charset) = (position, charset);
        self.unsaved.get_or_insert_default();
        self.prune(Position::MAX);
    }

    /// Forgets what held only before `oldest`.
    pub fn prune(&mut self, oldest: Position) {
        self.before.retain(|name, before| {
            let count = before.len();
            before.retain(|former| former.until > oldest);
            if before.len() < count {
                self.unsaved.get_or_insert_default().insert(name.clone());
            }
            !before.is_empty()
        });
    }

    fn replaced(&mut self, name: &Name, table: Option<Arc<Tracked>>, until: Position) {
        let before = self.before.entry(name.clone()).or_default();
        before.push(Former { until, table });
        if let Some(now) = self.catalog.tables.get(name) {
            self.children.note(name, now);
        }
        self.unsaved.get_or_insert_default().insert(name.clone());
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<StoredCatalog>("1/mysql-checkpoint", "/source.catalog");
    assert_opens::<StoredTable>("1/mysql-checkpoint", "/source.table.orders");
    assert_opens::<StoredTable>("1/rare-entries", "/mysql/source.table.orders");
    assert_opens::<crate::news::Facts>("1/mysql-checkpoint", "/table.1/facts");
}

#[test]
fn a_family_has_past_children_their_children_and_unknown_tables() {
    use rowtide_client_mysql::definition::ForeignKey;
    use rowtide_model::design::Reaction;

    let referring = |parent: &str| Definition {
        foreign_keys: vec![ForeignKey {
            name: "key".into(),
            columns: Vec::new(),
            parent_database: None,
            parent: parent.into(),
            parent_columns: Vec::new(),
            on_delete: Reaction::Cascade,
            on_update: Reaction::NoAction,
        }],
        ..Definition::default()
    };
    let family = |history: &History, name: &str, at| {
        let tables = history.family_at(&name.into(), Position::at(at));
        Vec::from_iter(tables.into_keys()).join(",")
    };
    let mut history = History::load(&Checkpoint::default(), "shop".into()).unwrap();
    for (name, parent) in [("a", "a"), ("b", "a"), ("c", "b"), ("d", "other")] {
        history.adopt(&name.into(), referring(parent), Position::at(1));
    }
    history.adopt(&"b".into(), Definition::default(), Position::at(2));
    assert_eq!(family(&history, "a", 1), "a,b,c");
    assert_eq!(family(&history, "c", 1), "c");
    history.forget(&"d".into(), Position::at(3));
    assert_eq!(family(&history, "c", 3), "c,d");
}
