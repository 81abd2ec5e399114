//! The server's change events as they are, drops and renames too.
//!
//! To the runtime they are the rows of one table. So no collection is surveyed, none is copied when
//! it appears or is replaced, and all that is watched has one position and one copy.

mod config;
mod copy;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use mongodb::bson::{RawDocumentBuf, cstr, rawdoc};
use rowtide_client_mongodb::events::{self, Mark};
use rowtide_model::settings::Reader;
use rowtide_model::source::{
    Control, Demand, Layout, Log, Margins, News, Opened, Outbox, Resume, Snapshot, Survey,
};
use rowtide_model::{Envelope, Finding, Position, Result, TableName, async_trait, lock};

pub use self::config::Config;
use self::config::FullDocument;
use self::stream::Relay;
use crate::catalog::{Catalog, envelope_of};
use crate::check;
use crate::deployment::{Deployment, unreadable};
use crate::listing::Listing;
use crate::pipeline::split_stage;
use crate::position::ClusterTime;
use crate::resume::{self, Origin, find_gap};
use crate::snapshot::Bookmarks;
use crate::stream::Stream;
use crate::watch::{Request, Scope};

/// A copy reads ranges apart, so it takes only stages that see one document and give at most one.
const COPY_STAGES: [&str; 9] = [
    "$match",
    "$project",
    "$addFields",
    "$set",
    "$unset",
    "$replaceRoot",
    "$replaceWith",
    "$redact",
    "$lookup",
];

pub(crate) struct Events {
    config: Config,
    scope: Scope,
}

impl Events {
    /// `None` unless they are asked for.
    pub fn read(reader: &mut Reader<'_>) -> Option<Self> {
        let config = Config::read(reader);
        if let Some(name) = (config.copy_pipeline.names()).find(|it| !COPY_STAGES.contains(it)) {
            let known = COPY_STAGES.join(", ");
            let why = format!("a copy is read in ranges, so it takes {known}, and not {name}");
            reader.refuse("events.copy.pipeline", why);
        }
        let mut names = config.namespace.splitn(2, '.').filter(|it| !it.is_empty());
        let scope = Scope {
            database: names.next().map(Into::into),
            collection: names.next().map(Into::into),
        };
        config.is_enabled.then_some(Self { config, scope })
    }

    pub fn database(&self) -> Option<&str> {
        self.scope.database.as_deref()
    }

    /// The one that is watched, if it is only one.
    fn collection(&self) -> Option<TableName> {
        Some(TableName {
            db: self.scope.database.clone()?,
            schema: None,
            table: self.scope.collection.clone()?,
        })
    }

    pub async fn check(&self, deployment: &Deployment) -> Result<Vec<Finding>> {
        let mut findings = check::of_server(deployment, true);
        if findings.is_empty() {
            findings.extend(check::try_watching(deployment, &self.request(deployment)).await?);
        }
        Ok(findings)
    }

    /// Whether we find updated documents, many at a time, where the server would one by one. It
    /// must do so itself for a stage to see them, or to go by a shard key.
    fn looks_up(&self, deployment: &Deployment) -> bool {
        self.config.full_document == FullDocument::UpdateLookup
            && deployment.config.pipeline.is_empty()
            && !deployment.hello.is_sharded()
    }

    fn request(&self, deployment: &Deployment) -> Request {
        let full_document = match self.looks_up(deployment) {
            true => FullDocument::Default,
            false => self.config.full_document,
        };
        let mut options = rawdoc! {
            "fullDocument": full_document.as_str(),
            "fullDocumentBeforeChange": deployment.config.pre_images.as_str(),
        };
        if self.config.is_expanded {
            options.append(cstr!("showExpandedEvents"), true);
        }
        let stages = (deployment.config.pipeline.stages()).chain([split_stage()]);
        let mut request = Request::new(self.scope.clone(), options, stages);
        request.collation = self.config.collation.clone().map(|it| it.0);
        request
    }
}

/// How a pipeline's stream goes on.
enum Course {
    /// From its position. The mark is set while that is still where it began without a copy.
    Resumes(Option<Mark>),
    BeginsAt(Mark),
    BeginsWithCopy,
}

async fn course(
    events: &Events,
    deployment: &Deployment,
    (demand, now): (&Demand, ClusterTime),
    resume: &Resume<'_>,
) -> Result<Course> {
    let chosen = resume.checkpoint.get::<Option<Mark>>(Mark::CHOSEN)?;
    let floor = match (chosen, resume.position) {
        (Some(Some(mark)), _) => return Ok(Course::BeginsAt(mark)),
        (None, Some(floor)) => floor,
        _ if demand.copies => return Ok(Course::BeginsWithCopy),
        _ => {
            let given = (events.config.start).map(|time| ClusterTime::from(time.0).coming());
            let position = given.unwrap_or(now.passed());
            return Ok(Course::BeginsAt(Mark::new(position, None)));
        }
    };
    let beginning = Mark::at(floor, Mark::BEGINNING, resume.checkpoint)?;
    // A chosen place may lie outside the oplog, and the server knows whether that leaves a gap.
    if beginning.is_some() && !resume.accept_gap {
        return Ok(Course::Resumes(beginning));
    }
    let unknown = (&Catalog::recall(&[], demand)?, &Listing::new(), now);
    let gap = find_gap(deployment, unknown, resume, floor).await?;
    Ok(match resume::starts_anew(gap, resume)? {
        true => Course::BeginsWithCopy,
        false => Course::Resumes(beginning),
    })
}

pub(crate) async fn open(
    events: Arc<Events>,
    deployment: Deployment,
    demand: &Demand,
    resume: Resume<'_>,
) -> Result<Opened> {
    let now = deployment.now().await?;
    let (anew, beginning) = match course(&events, &deployment, (demand, now), &resume).await? {
        Course::Resumes(beginning) => (None, beginning),
        Course::BeginsAt(mark) => (Some(mark.position), Some(mark)),
        Course::BeginsWithCopy => (Some(now.passed()), None),
    };
    let mut entries = Origin::entries(deployment.members().await?, events.collection());
    if let Some(position) = anew {
        entries.merge(resume::beginning(position));
        for key in [Mark::CHOSEN, Mark::PAUSE, Mark::BEGINNING] {
            entries.remove(key);
        }
        let noted = beginning.as_ref().map(|it| it.entry(Mark::BEGINNING));
        entries.merge(noted.unwrap_or_default());
    }
    let name = events.collection().unwrap_or_else(|| TableName {
        db: events.database().unwrap_or("mongodb").into(),
        schema: None,
        table: "_events".into(),
    });
    let log = EventLog {
        envelope: envelope_of(events::table(name), demand),
        no_copy_before: Mutex::new(beginning.as_ref().map(|it| it.position)),
        streams: demand.streams,
        bookmarks: Bookmarks::default(),
        has_reported: AtomicBool::new(false),
        beginning,
        events,
        deployment,
    };
    Ok(Opened {
        log: Arc::new(log),
        anew,
        entries,
    })
}

struct EventLog {
    events: Arc<Events>,
    deployment: Deployment,
    envelope: Arc<Envelope>,
    beginning: Option<Mark>,
    /// The runtime orders a copy whenever a log starts anew. Until the stream has begun at this
    /// place, a copy is empty, and as of here.
    no_copy_before: Mutex<Option<Position>>,
    streams: bool,
    bookmarks: Bookmarks,
    has_reported: AtomicBool,
}

#[async_trait]
impl Log for EventLog {
    async fn stream(&self, from: Position, out: &mut dyn Outbox, _: Control) -> Result<()> {
        *lock(&self.no_copy_before) = None;
        let mut stream = Stream::new(&self.deployment, Relay::new(self, out), from);
        let beginning = self.beginning.as_ref().filter(|it| it.position == from);
        if let Some(token) = beginning.and_then(Mark::token) {
            stream = stream.after(RawDocumentBuf::from_bytes(token).map_err(unreadable)?);
        }
        stream.run(out).await
    }

    async fn end(&self) -> Result<Position> {
        Ok(self.deployment.now().await?.passed())
    }

    async fn survey(&self) -> Result<Survey> {
        // This is what notices a server that has gone silent.
        self.deployment.now().await?;
        let mut survey = Survey::default();
        if !self.has_reported.swap(true, Ordering::Relaxed) {
            let news = News::Present {
                envelope: self.envelope.clone(),
                facts: serde_json::Value::Null,
                stale: None,
            };
            survey.news.push((self.envelope.table().name.clone(), news));
        }
        Ok(survey)
    }

    async fn margins(&self, _: Position) -> Result<Margins> {
        self.deployment.margins().await
    }

    async fn snapshot(&self, tables: &[(TableName, Option<Layout>)]) -> Result<Snapshot> {
        let earlier = tables.first().and_then(|(_, layout)| layout.clone());
        let empty_at = *lock(&self.no_copy_before);
        copy::take(self, earlier, empty_at).await
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
