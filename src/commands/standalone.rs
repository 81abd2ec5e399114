//! `rowtide standalone`: a Kafka Connect worker on its own.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use rowtide_connect::{
    Api, FileStore, Legacy, Loggers, Standalone, Submission, Translator, WorkerSettings,
};
use rowtide_model::{Context, Error, Result};

use super::worker;
use crate::draft::Draft;
use crate::{arguments, signals};

pub async fn standalone(arguments: arguments::Standalone) -> Result<ExitCode> {
    let settings = WorkerSettings::load(&arguments.worker)?;
    let kafka = worker::kafka(&settings, &arguments.worker, "avro")?;
    let listeners = worker::listeners(&arguments.listen, &settings)?;
    let mut translator = worker::translator(settings);
    let files = load(&arguments.connectors, &translator)?;

    let stop = signals::watch()?;
    let Some(cluster_id) = stop
        .run_until_cancelled(worker::cluster_id(&*kafka.sink))
        .await
        .transpose()?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    if let Some(file) = &translator.worker.offset_file {
        translator.legacy = Legacy::of_file(file)?;
    }
    let folder = (arguments.state).unwrap_or_else(|| usual_folder(&translator.worker, &cluster_id));
    let store = FileStore::open(&folder)?;
    tracing::info!(
        "connectors that are made over REST are kept in {}",
        folder.display()
    );
    translator.state = Some(folder);
    // An offset file is one worker's own, and a topic is not.
    if translator.worker.offset_file.is_some() || translator.worker.offset_topic.is_none() {
        translator.identity = store.identity()?;
    }

    let site = Standalone::new(translator, store, files)?;
    let api = Api {
        worker: site.worker(),
        loggers: Arc::new(Loggers::new(crate::log::set_levels)),
        id: listeners[0].address().to_string(),
        cluster_id,
    };
    let urls = worker::serve(api, kafka, listeners).await?;
    site.start(&urls[0]).await;
    worker::announce(&urls);
    stop.cancelled().await;
    site.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// A mistake in any file keeps all from starting, as in Connect.
fn load(paths: &[PathBuf], translator: &Translator) -> Result<Vec<Submission>> {
    let mut all: Vec<Submission> = Vec::new();
    for path in paths {
        let file = Submission::load(path)?;
        translator
            .check(&file.entry.config)
            .during(|| path.display())?;
        if all.iter().any(|earlier| earlier.name == file.name) {
            return Err(Error::usage(format!(
                "two files name the connector `{}`",
                file.name
            )));
        }
        all.push(file);
    }
    Ok(all)
}

/// Workers that write to different clusters must not find each other's connectors.
fn usual_folder(settings: &WorkerSettings, cluster_id: &str) -> PathBuf {
    if let Some(file) = &settings.offset_file {
        return file.with_added_extension("rowtide");
    }
    let topic = settings.offset_topic.as_deref().unwrap_or("standalone");
    let name = format!("{cluster_id}.{topic}").replace('/', "_");
    Draft::default().state_folder().join("workers.d").join(name)
}
