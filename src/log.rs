//! The log: its format, and its levels at the start and later.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::put;
use rowtide_model::choice;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, fmt, reload};

use crate::console::AboveProgress;

/// The target of what the user is told at any level.
pub const SAID: &str = "rowtide::said";

choice! {
    #[derive(Default)]
    pub enum Format {
        #[default]
        Text = "text",
        Json = "json",
    }
}

static LOG: OnceLock<(Format, reload::Handle<EnvFilter, Registry>)> = OnceLock::new();

pub fn start(format: Format) {
    let (levels, handle) = reload::Layer::new(usual_levels());
    LOG.get_or_init(|| (format, handle));
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer().with_writer(|| AboveProgress);
    let lines = match format {
        Format::Text => lines.with_target(false).with_ansi(colour).boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    // Below that, a library may log whole requests, with their passwords and rows.
    let is_safe =
        filter_fn(|it| it.target().starts_with("rowtide") || *it.level() <= LevelFilter::INFO);
    Registry::default()
        .with(levels)
        .with(is_safe)
        .with(lines)
        .init();
}

pub fn is_json() -> bool {
    LOG.get().is_some_and(|(format, _)| *format == Format::Json)
}

fn usual_levels() -> EnvFilter {
    EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("ROWTIDE_LOG")
        .from_env_lossy()
        .add_directive(format!("{SAID}=info").parse().expect("it is a directive"))
}

/// Adds `directives` to those of `ROWTIDE_LOG`, in place of any that were added before.
pub fn set_levels(directives: &str) {
    let directives = directives.split(',').filter(|it| !it.is_empty());
    let directives = directives.filter_map(|it| it.parse().ok());
    if let Some((_, levels)) = LOG.get() {
        let _ = levels.reload(directives.fold(usual_levels(), EnvFilter::add_directive));
    }
}

/// `/log-level`. A browser sends no PUT for another site's page.
pub fn router() -> Router {
    let set = async |body: String| match body.trim().parse::<LevelFilter>() {
        Ok(level) if !body.trim().is_empty() => {
            set_levels(&format!("{level},rowtide={level}"));
            (StatusCode::OK, format!("{level}\n"))
        }
        _ => {
            let why = "send one of error, warn, info, debug and trace\n";
            (StatusCode::BAD_REQUEST, why.to_owned())
        }
    };
    Router::new().route("/log-level", put(set))
}
