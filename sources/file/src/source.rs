//! The source before a pipeline runs: checking, and finding where reading goes on.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rowtide_model::settings::Reader;
use rowtide_model::source::{Demand, Hold, Identity, Opened, Resume, Source};
use rowtide_model::{Error, Finding, Result, async_trait};
use tokio::task::block_in_place;

use crate::config::Config;
use crate::decode::Decoder;
use crate::followed::Followed;
use crate::log::FileLog;
use crate::position::{CHOSEN, Progress};
use crate::stream::Stream;
use crate::trail::Trail;

pub struct FileSource {
    path: PathBuf,
    /// Of the topic: the file's name up to its first dot.
    name: String,
    config: Config,
}

impl FileSource {
    /// Takes `file:path`, where the path stands as it is, or a `file:///` URL. It opens nothing.
    pub fn new(url: &str, reader: &mut Reader<'_>) -> Result<Self> {
        let config = Config::with_format(reader);
        let path = match url.starts_with("file://") {
            true => (url::Url::parse(url).ok()).and_then(|url| url.to_file_path().ok()),
            false => url.strip_prefix("file:").map(PathBuf::from),
        };
        let named = |path: PathBuf| {
            Some(Self {
                name: path.file_prefix()?.to_string_lossy().into_owned(),
                path: std::path::absolute(path).ok()?,
                config,
            })
        };
        path.and_then(named).ok_or_else(|| {
            Error::usage("the source names no file")
                .help("write it like file:app.log or file:/var/log/app.log")
        })
    }

    async fn begin(&self) -> Result<Trail> {
        let mut is_told = false;
        loop {
            match block_in_place(|| Trail::begin(&self.path))? {
                Some(trail) => return Ok(trail),
                None if !self.config.waits => return Err(self.missing()),
                None if std::mem::replace(&mut is_told, true) => {}
                None => tracing::warn!("waiting for the file {}", self.path.display()),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn missing(&self) -> Error {
        Error::stop(format!("there is no file {}", self.path.display()))
            .help("correct the path, which names one file, or create the file")
    }
}

#[async_trait]
impl Source for FileSource {
    /// The path, since the file there changes. So may a link there, which is left unresolved.
    async fn identify(&self) -> Result<Identity> {
        let folder = self.path.parent().and_then(|it| it.canonicalize().ok());
        let resolved = (folder.zip(self.path.file_name())).map(|(folder, name)| folder.join(name));
        Ok(Identity {
            label: self.name.clone(),
            id: format!("file:{}", resolved.as_ref().unwrap_or(&self.path).display()),
        })
    }

    fn has_tables(&self) -> bool {
        false
    }

    fn has_holds(&self) -> bool {
        false
    }

    async fn check(&self, demand: &Demand) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        if !demand.tables.includes_all() {
            findings.push(Finding::blocker(
                "--tables chooses nothing in a file",
                "to name the topic or table, use --set destination=...",
            ));
        }
        let unreadable = match Followed::open(&self.path) {
            // A run may resume in the middle of a rotation.
            Ok(None) => demand.thorough.then(|| self.missing()),
            opened => opened.err(),
        };
        findings.extend(unreadable.map(|it| Finding::of_error(&it, "")));
        Ok(findings)
    }

    async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(Vec::new())
    }

    async fn release(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn open(&self, _: &Demand, resume: Resume<'_>) -> Result<Opened> {
        let chosen = resume.checkpoint.get::<u64>(CHOSEN)?;
        let mut trail = match (resume.position, chosen) {
            (Some(_), None) => {
                let stored = Progress::load(resume.checkpoint)?;
                block_in_place(|| Trail::resume(&self.path, stored, resume.accept_gap))?
            }
            _ => self.begin().await?,
        };
        if let Some(offset) = chosen {
            block_in_place(|| trail.files[0].skip(offset))?;
        }
        let mut entries = trail.progress().entries();
        chosen.inspect(|_| entries.remove(CHOSEN));
        let position = resume.position.unwrap_or_default();
        let decoder = Decoder::new(self.name.clone(), &self.config)?;
        let stream = Stream::new(trail, decoder, self.config.clone(), position);
        Ok(Opened {
            entries,
            anew: resume.position.is_none().then_some(position),
            log: Arc::new(FileLog::new(stream)),
        })
    }
}
