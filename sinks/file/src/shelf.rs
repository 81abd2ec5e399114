//! All files of a pipeline. It takes one lane's commit at a time, so lanes never mix within one.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowtide_model::sink::{ExistingRows, Keeper};
use rowtide_model::{Checkpoint, Entries, Error, FORMAT, Result};
use rowtide_schemas::Format;
use serde::{Deserialize, Serialize};

use crate::disk::{self, At};
use crate::encoder::Route;
use crate::journal::{DAMAGED, Journal, Steps};
use crate::names;
use crate::series::{Series, Site};
use crate::spool::{Span, Spool};
use crate::workshop::Workshop;

const LAST_COMMIT: &str = "sink.commit";
const SERIES: &str = "sink.file.";

#[derive(Serialize, Deserialize)]
struct LastCommit {
    format: u32,
    journal: String,
}

/// Whole records for one file: lines, or an Avro block.
pub struct Piece {
    pub route: Arc<Route>,
    pub span: Span,
}

pub struct Shelf {
    site: Arc<Site>,
    keeper: Arc<dyn Keeper>,
    existing: ExistingRows,
    /// Each with the name that its topic asks for, ending included.
    series: Vec<(String, Series)>,
    places: HashMap<String, usize>,
    /// The names in lower case, as some disks see them.
    folded: HashSet<String>,
    /// By folder and then by stem, the numbers of the finished files that were there at first.
    listings: HashMap<PathBuf, HashMap<String, Vec<u64>>>,
    /// After it, what we remember may be ahead of the files.
    failure: Option<Error>,
}

/// Does what a crash or a full disk has kept it from doing. `keep` saves what that changes.
pub fn complete_last_commit(
    stored: &Checkpoint,
    workshop: &Workshop,
    folder: &Path,
    keep: impl FnOnce(Entries) -> Result<()>,
) -> Result<()> {
    let damaged = |error: Error| error.with_code(DAMAGED);
    let Some(last) = stored.get::<LastCommit>(LAST_COMMIT).map_err(damaged)? else {
        return Ok(());
    };
    let Some(journal) = Journal::find(&workshop.path.join(last.journal))? else {
        return Ok(());
    };
    let journal = journal.divert(workshop, folder, |ends| {
        let mut entries = Entries::default();
        for (name, end) in ends {
            let key = format!("{SERIES}{name}");
            if let Some(series) = stored.get::<Series>(&key).map_err(damaged)? {
                entries.set(key, &series.ending_at(end));
            }
        }
        keep(entries)
    })?;
    journal.complete(folder)
}

impl Shelf {
    pub fn open(
        site: Arc<Site>,
        stored: &Checkpoint,
        keeper: Arc<dyn Keeper>,
        existing: ExistingRows,
    ) -> Result<Self> {
        let mut current = stored.clone();
        complete_last_commit(stored, &site.workshop, &site.place.folder, |entries| {
            current.apply(entries.clone());
            keeper.keep(entries)
        })?;
        site.workshop.sweep()?;
        let mut shelf = Self {
            site,
            keeper,
            existing,
            series: Vec::new(),
            places: HashMap::new(),
            folded: HashSet::new(),
            listings: HashMap::new(),
            failure: None,
        };
        for (name, series) in current.under(SERIES)? {
            shelf.add(name.to_owned(), series);
        }
        Ok(shelf)
    }

    fn add(&mut self, name: String, series: Series) -> usize {
        self.folded.insert(name.to_lowercase());
        self.places.insert(name.clone(), self.series.len());
        self.series.push((name, series));
        self.series.len() - 1
    }

    /// The number of the series that `topic` goes to. Files that are in its way are dealt with as
    /// `existing.rows` says.
    pub fn claim(&mut self, topic: &str) -> Result<usize> {
        let site = self.site.clone();
        let (place, mut stem) = (&site.place, site.place.stem(topic));
        let name = format!("{stem}{}", place.ending);
        if let Some(&known) = self.places.get(&name) {
            return Ok(known);
        }
        if self.folded.contains(&name.to_lowercase()) {
            stem = names::with_digest(&stem, &stem);
        }
        disk::refuse_links(&place.folder, disk::parent(Path::new(&stem)))?;
        let path_of = |stem: &str| place.folder.join(format!("{stem}{}", place.ending));
        let (current, mut numbers) = (path_of(&stem), self.finished_files(&stem)?);
        let finished = numbers
            .iter()
            .map(|&it| path_of(&names::numbered(&stem, it)));
        let (mut finished, file) = (Vec::from_iter(finished), disk::open(&current)?);
        let occupied = file.filter(|file| file.metadata().is_ok_and(|it| it.len() > 0));
        match self.existing {
            ExistingRows::Merge => {}
            ExistingRows::Stop => {
                if let Some(path) = occupied.map(|_| current).or(finished.pop()) {
                    return Err(ExistingRows::refusal(&[path.display().to_string()]));
                }
            }
            ExistingRows::Replace => {
                match occupied {
                    Some(file) if place.format == Format::Json => file.set_len(0).at(&current)?,
                    // An empty file is not Avro.
                    Some(_) => finished.push(current),
                    None => {}
                }
                (finished.iter())
                    .try_for_each(|it| disk::if_found(fs::remove_file(it)).at(it).map(drop))?;
                numbers.clear();
            }
        }
        let last = numbers.into_iter().max().unwrap_or(0);
        Ok(self.add(name, Series::new(stem, last)))
    }

    fn finished_files(&mut self, stem: &str) -> Result<Vec<u64>> {
        let place = &self.site.place;
        let (inner, stem) = stem.rsplit_once('/').unwrap_or(("", stem));
        if !self.listings.contains_key(Path::new(inner)) {
            let mut listing = HashMap::<_, Vec<_>>::new();
            for name in disk::list(&place.folder.join(inner))? {
                let bare = name.strip_suffix(&place.ending);
                if let Some((stem, number)) = bare.and_then(names::split_number) {
                    listing.entry(stem.to_owned()).or_default().push(number);
                }
            }
            self.listings.insert(inner.into(), listing);
        }
        let listing = self.listings.get_mut(Path::new(inner));
        Ok(listing.and_then(|it| it.remove(stem)).unwrap_or_default())
    }

    /// Fails now, and not with the next event, if the current file was changed.
    pub fn examine(&mut self, series: usize) -> Result<()> {
        self.series[series].1.examine(&self.site).map(drop)
    }

    /// Saves `entries` and adds the spooled pieces to their files, as one.
    pub fn commit(&mut self, spooled: Option<(Spool, Vec<Piece>)>, entries: Entries) -> Result<()> {
        self.guarded(|shelf| match spooled {
            None if entries.is_empty() => Ok(()),
            None => shelf.keeper.keep(entries),
            Some((spool, mut pieces)) => {
                pieces.sort_by_key(|piece| piece.route.series);
                let groups = pieces.chunk_by(|a, b| a.route.series == b.route.series);
                shelf.apply(spool, groups.map(|it| (it[0].route.series, it)), entries)
            }
        })
    }

    /// Finishes the files that have had their time, and get no event that would do so.
    pub fn roll(&mut self) -> Result<()> {
        self.guarded(|shelf| {
            let Site { place, config, .. } = &*shelf.site;
            // Those with another ending are from before a change of `format`.
            let is_due = |&number: &usize| {
                let (name, series) = &shelf.series[number];
                name.ends_with(&place.ending) && series.is_due(config)
            };
            let due = Vec::from_iter((0..shelf.series.len()).filter(is_due));
            if due.is_empty() {
                return Ok(());
            }
            let spool = Spool::create(&shelf.site.workshop)?;
            let groups = due.into_iter().map(|number| (number, &[][..]));
            shelf.apply(spool, groups, Entries::default())
        })
    }

    fn guarded(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = work(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn apply<'a>(
        &mut self,
        mut spool: Spool,
        groups: impl Iterator<Item = (usize, &'a [Piece])>,
        mut entries: Entries,
    ) -> Result<()> {
        let mut steps = Steps::default();
        for (number, pieces) in groups {
            let (name, series) = &mut self.series[number];
            let pieces = pieces.iter().map(|piece| (&*piece.route, piece.span));
            series.plan(name, &self.site, pieces, &mut spool, &mut steps)?;
            entries.set(format!("{SERIES}{name}"), series);
        }
        let journal = Journal::write(spool, steps)?;
        let last = LastCommit {
            format: FORMAT,
            journal: journal.name(),
        };
        entries.set(LAST_COMMIT, &last);
        self.keeper.keep(entries)?;
        journal.complete(&self.site.place.folder)
    }
}

#[test]
fn opens_what_format_1_stored() {
    use rowtide_model::sample::assert_opens;
    assert_opens::<LastCommit>("1/file-checkpoint", "/sink.commit");
    assert_opens::<Series>("1/file-checkpoint", "/sink.file.lines.jsonl");
}
