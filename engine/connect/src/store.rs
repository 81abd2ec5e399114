//! Where a standalone worker keeps connectors between two runs. Their positions are their pipelines'.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rowtide_model::settings::Settings;
use rowtide_model::{Error, FORMAT, Result, Version, choice, lock};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

choice! {
    /// What the user wants of a connector.
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    pub enum Target {
        Running = "RUNNING",
        Paused = "PAUSED",
        Stopped = "STOPPED",
    }
}

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// As it was given, with no reference to a provider resolved.
    pub config: Settings,
    pub target: Target,
}

/// One file in a folder, which only one worker at a time can open.
pub struct FileStore {
    folder: PathBuf,
    writing: Mutex<()>,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Content<T> {
    format: u32,
    #[serde(default)]
    connectors: T,
}

impl FileStore {
    pub fn open(folder: &Path) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::stop(format!(
                "cannot keep the worker's state in {}",
                folder.display()
            ))
            .because(cause)
            .help("give each worker a folder of its own with --state")
        };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let facts = made.and_then(|()| fs::metadata(folder));
        // The usual place is in /tmp, and whoever writes there decides what this user runs.
        let facts = facts.map_err(|cause| refuse(&cause))?;
        let owners = [0, nix::unistd::geteuid().as_raw()];
        if !owners.contains(&facts.uid()) || facts.mode() & 0o002 != 0 {
            return Err(refuse(&"other users can write to it"));
        }
        let held = File::create(folder.join("worker.lock")).map_err(|cause| refuse(&cause))?;
        held.try_lock()
            .map_err(|_| refuse(&"another worker is using it"))?;
        Ok(Self {
            folder: folder.to_owned(),
            writing: Mutex::default(),
            _lock: held,
        })
    }

    /// Made up at the folder's first use.
    pub fn identity(&self) -> Result<String> {
        let path = self.folder.join("worker.id");
        let found = fs::read_to_string(&path).or_else(|cause| match cause.kind() {
            ErrorKind::NotFound => {
                let new = format!("{:016x}", fastrand::u64(..));
                self.replace(&path, new.as_bytes()).map(|()| new)
            }
            _ => Err(cause),
        });
        let refuse = |cause| Error::stop(format!("cannot use {}", path.display())).because(cause);
        Ok(found.map_err(refuse)?.trim().to_owned())
    }

    fn path(&self) -> PathBuf {
        self.folder.join("connectors.json")
    }

    fn read(&self) -> Result<BTreeMap<String, Entry>> {
        let unreadable = Error::stop(format!("cannot read {}", self.path().display()));
        let bytes = match fs::read(self.path()) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            bytes => bytes.map_err(|cause| unreadable.clone().because(cause))?,
        };
        // The parser's own words could repeat a password.
        let damaged = |cause: serde_json::Error| {
            (unreadable.clone())
                .because(format_args!("it is damaged at line {}", cause.line()))
                .help("restore it, or remove it and create the connectors again")
        };
        let version: Version = serde_json::from_slice(&bytes).map_err(damaged)?;
        version.refuse_newer(self.path().display())?;
        let content: Content<_> = serde_json::from_slice(&bytes).map_err(damaged)?;
        Ok(content.connectors)
    }

    /// A crash leaves the old file or the new one. Only its owner can read a temporary file.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(&self.folder)?.sync_all()
    }

    fn write(&self, connectors: BTreeMap<String, Entry>) -> io::Result<()> {
        let format = FORMAT;
        let bytes = serde_json::to_vec_pretty(&Content { format, connectors })?;
        self.replace(&self.path(), &bytes)
    }

    pub(crate) fn load(&self) -> Result<BTreeMap<String, Entry>> {
        block_in_place(|| self.read())
    }

    /// Returns once the change is durable. `None` removes the connector.
    pub(crate) fn put(&self, name: &str, entry: Option<&Entry>) -> Result<()> {
        block_in_place(|| {
            let _turn = lock(&self.writing);
            let mut connectors = self.read()?;
            match entry {
                Some(entry) => connectors.insert(name.to_owned(), entry.clone()),
                None => connectors.remove(name),
            };
            self.write(connectors).map_err(|cause| {
                Error::stop(format!("cannot write {}", self.path().display()))
                    .because(cause)
                    .help("make room or grant access there")
            })
        })
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<Content<BTreeMap<String, Entry>>>("1/worker-connectors", "");
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_file_is_private_to_one_worker_and_refused_when_it_is_torn_or_newer() {
        let folder = tempfile::tempdir().unwrap();
        let store = FileStore::open(folder.path()).unwrap();
        let refusal = || FileStore::open(folder.path()).err().unwrap().to_string();
        assert!(refusal().contains("another worker"));

        let entry = Entry {
            config: [("password".into(), "hunter2".into())].into(),
            target: Target::Paused,
        };
        store.put("a/b", Some(&entry)).unwrap();
        assert_eq!(store.load().unwrap()["a/b"].target, Target::Paused);
        assert_eq!(fs::metadata(store.path()).unwrap().mode() & 0o777, 0o600);

        for (content, cause) in [
            (r#"{"format":1,"connectors":{"a":"hunter2"}}"#, "damaged"),
            (r#"{"format":1,"conn"#, "damaged"),
            (r#"{"format":2}"#, "later release"),
        ] {
            fs::write(store.path(), content).unwrap();
            let error = store.put("b", None).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(refusal().contains("other users"));
    }
}
