//! Streams every change in a database to Kafka, another database, or your own code.
//!
//! [`Builder`] starts a pipeline inside your program, and a [`Handler`] is the simplest sink:
//!
//! ```no_run
//! # async fn run() -> rowtide::Result<()> {
//! let pipeline = rowtide::Builder::new("shop", "postgres://app@localhost/shop")
//!     .set("tables", "orders")
//!     .sink_url("kafka://localhost:9092")
//!     .start()?;
//! pipeline.wait().await
//! # }
//! ```

// Flags, files and builders make `draft`s, which are only text. Each is read once into a `plan`, so
// every mistake in the settings is reported before any connection is made.
mod arguments;
mod commands;
mod connectors;
mod console;
mod credentials;
mod draft;
mod embed;
mod listener;
mod log;
mod outline;
mod pipeline_file;
mod plan;
mod progress;
mod redact;
#[cfg(all(test, feature = "kafka", feature = "postgres"))]
mod reference;
mod scripts;
mod signals;

use std::process::ExitCode;

pub use rowtide_model::{self as model, Error, Result, async_trait};
pub use rowtide_runtime::{Metrics, Phase, Pipeline, Status};

pub use self::embed::{Builder, Event, Handler};

/// The command line. The process should end when it returns.
pub fn main() -> ExitCode {
    let arguments = arguments::parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    log::start(arguments.log_format);
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|cause| Error::stop("cannot start threads").because(cause))
        .and_then(|runtime| {
            let outcome = runtime.block_on(commands::execute(arguments.command));
            // A thread may still wait for a prompt's answer, or for a broker that is down. And
            // MongoDB's driver panics if its tasks are dropped under one another.
            std::mem::forget(runtime);
            outcome
        });
    outcome.unwrap_or_else(|error| {
        console::report(&error);
        console::exit_code(&error)
    })
}
