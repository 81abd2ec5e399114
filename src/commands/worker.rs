//! What `rowtide standalone` and `rowtide distributed` share. Their connectors are planned like any
//! pipeline.

use std::net::ToSocketAddrs;
use std::path::Path;
use std::time::{Duration, Instant};

use rowtide_connect::{Api, Order, Planned, Translator, WorkerSettings};
use rowtide_model::settings::Reader;
use rowtide_model::sink::Sink;
use rowtide_model::{Context, Error, Result};

use crate::arguments::Listen;
use crate::connectors::{self, Outlet};
use crate::draft::{self, Draft};
use crate::listener::Listener;
use crate::plan::Plan;

/// How long the start waits for the brokers, as Connect does.
const PATIENCE: Duration = Duration::from_secs(60);

/// The worker's own cluster, as a sink that writes `format`.
pub fn kafka(settings: &WorkerSettings, file: &Path, format: &str) -> Result<Outlet> {
    let (url, mut clients) = settings.kafka();
    clients.insert("format".into(), format.into());
    let mut reader = Reader::new(&clients);
    let kafka = connectors::sink(Some(&url))?.make(&url, &mut reader);
    let kafka = kafka.during(|| "setting `bootstrap.servers`")?;
    reader.finish().during(|| file.display()).map(|()| kafka)
}

pub fn translator(settings: WorkerSettings) -> Translator {
    if !settings.ignored.is_empty() {
        let keys = settings.ignored.join(", ");
        tracing::info!("these settings of the worker have no effect here: {keys}");
    }
    Translator {
        transforms: &[
            #[cfg(feature = "script")]
            (rowtide_script::TYPE, rowtide_script::Config::DEFINITIONS),
        ],
        ..Translator::new(settings, plan)
    }
}

/// Returns the listeners' URLs.
pub async fn serve(api: Api, kafka: Outlet, listeners: Vec<Listener>) -> Result<Vec<String>> {
    let (routes, mut urls) = (api.router(kafka.registry.unwrap_or_default()), Vec::new());
    for listener in listeners {
        urls.push(listener.serve(routes.clone()).await?);
    }
    Ok(urls)
}

pub fn announce(urls: &[String]) {
    tracing::info!("the REST API is listening on {}", urls.join(" and "));
}

pub async fn cluster_id(kafka: &dyn Sink) -> Result<String> {
    let id = patiently(async || kafka.identify().await).await;
    id.during(|| "setting `bootstrap.servers`")
}

/// Kafka may have been started together with the worker.
pub async fn patiently<T>(ask: impl AsyncFn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match ask().await {
            Err(error) if error.is_transient() && began.elapsed() < PATIENCE => {
                tracing::warn!(
                    remedy = error.remedy(),
                    "{}; trying again, for up to {PATIENCE:?}",
                    error.message()
                );
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            outcome => return outcome,
        }
    }
}

fn plan(order: Order) -> Result<Planned> {
    draft::check_name(&order.name).during(|| "setting `rowtide.name`")?;
    let plan = Plan::new(Draft {
        source: order.source,
        sink: order.sink,
        name: Some(order.name),
        settings: order.settings,
        state: order.state,
        under_worker: true,
        class: order.class,
        ..Draft::default()
    })?;
    Ok(Planned {
        drop_command: plan.command("drop"),
        uses_registry: plan.registry.is_some(),
        spec: plan.spec,
    })
}

/// Each as `IP:PORT`.
fn addresses(listen: &Listen, settings: &WorkerSettings) -> Result<Vec<String>> {
    match &listen.address {
        Some(address) => Ok(vec![address.clone()]),
        None => settings.listeners.iter().map(|it| resolve(it)).collect(),
    }
}

/// Where a name has both kinds of address, Java takes the one of IPv4.
fn resolve(address: &str) -> Result<String> {
    let found = address.to_socket_addrs().ok();
    let found = found.and_then(|all| all.min_by_key(|it| it.is_ipv6()));
    found.map(|it| it.to_string()).ok_or_else(|| {
        Error::usage(format!("cannot listen on {address}: no such host is known"))
            .help("correct `listeners` in the worker's file")
    })
}

pub fn listeners(listen: &Listen, settings: &WorkerSettings) -> Result<Vec<Listener>> {
    if settings.expects_login && listen.auth.is_none() {
        return Err(Error::usage(
            "setting `rest.extension.classes`: Rowtide loads no jars, so nothing would ask for a login",
        )
        .help("set ROWTIDE_LISTEN_AUTH=USER:PASSWORD, or add --listen-auth none"));
    }
    addresses(listen, settings)?
        .iter()
        .map(|it| Listener::new(it, listen.auth.as_deref()))
        .collect()
}
