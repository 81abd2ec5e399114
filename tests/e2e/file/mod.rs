//! A file as the source. The source's own tests have the finer points of rotation.

mod rotation;
mod sinks;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use rowtide_kit::Rowtide;
use rowtide_kit::servers::Folder;

use crate::rowtide;

/// A file in a folder of its own.
pub struct Lines {
    folder: Folder,
    name: String,
}

impl Lines {
    pub fn create(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Folder::new("lines").unwrap();
        let name = name.to_owned();
        let lines = Self { folder, name };
        lines.append(content);
        lines
    }

    pub fn path(&self) -> PathBuf {
        self.beside("")
    }

    /// The path with `ending` behind it.
    pub fn beside(&self, ending: &str) -> PathBuf {
        self.folder.join(format!("{}{ending}", self.name))
    }

    pub fn url(&self) -> String {
        format!("file:{}", self.path().display())
    }

    pub fn open(&self) -> File {
        let mut options = File::options();
        options.create(true).append(true).open(self.path()).unwrap()
    }

    pub fn append(&self, content: impl AsRef<[u8]>) {
        self.open().write_all(content.as_ref()).unwrap();
    }

    fn command(&self, verb: &str) -> Rowtide {
        rowtide().args([verb, &self.url()])
    }
}
