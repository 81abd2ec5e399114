//! The commands and their flags. Values stay text here, because clap's errors repeat what they
//! refuse, and any argument may hold a password.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, Parser, Subcommand};
use rowtide_model::settings::Setting;

use crate::log::Format;

/// Streams every change in a database to Kafka or another database, exactly once
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  rowtide run postgres://app@localhost/shop                          Try it: print rows and changes
  rowtide run postgres://app@localhost/shop kafka://localhost:9092   Copy, then stream, as Avro
  rowtide run postgres://old/shop postgres://new/shop                Keep a working copy current
  rowtide run mysql://old/shop postgres://new/shop                   The same, from MySQL
  rowtide run shop.toml                                              Run the pipelines of a file

Exit status: 0 done, 1 failed, 2 wrong usage or settings. ROWTIDE_LOG=debug logs more."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// `text`, or `json` for an object on each line of standard error
    #[arg(long, global = true, value_name = "FORMAT", display_order = 100)]
    #[arg(env = "ROWTIDE_LOG_FORMAT", hide_env_values = true)]
    #[arg(default_value = "text", value_parser = log_format)]
    pub log_format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy the tables, then stream their changes
    #[command(after_help = "\
The same command resumes where it stopped. With no SINK and no --name it is a try-out, which
prints JSON Lines and leaves nothing behind.

Examples:
  rowtide run postgres://app@localhost/shop --tables orders --once
  rowtide run postgres://app@localhost/shop kafka://localhost:9092 --listen 8081
  rowtide run postgres://app@localhost/shop kafka://localhost:9092 --set format=json")]
    Run(Run),
    /// List everything that would stop a pipeline, each with its fix
    #[command(after_help = "\
Example:
  rowtide check postgres://app@localhost/shop kafka://localhost:9092")]
    Check {
        #[command(flatten)]
        target: Target,
        /// Apply the fixes that Rowtide can apply itself
        #[arg(long)]
        fix: bool,
    },
    /// Show a pipeline's phase, position and lag; with no SINK, every pipeline on the source
    #[command(after_help = "\
Examples:
  rowtide status postgres://app@localhost/shop
  rowtide status postgres://app@localhost/shop kafka://localhost:9092 --json")]
    Status {
        #[command(flatten)]
        target: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Copy tables again, all of them or those of --tables
    #[command(after_help = "\
A running pipeline does the copy itself. Otherwise it is done here, under the masks and filters
of the pipeline's last run.

Example:
  rowtide recopy postgres://app@localhost/shop kafka://localhost:9092 --tables orders")]
    Recopy {
        #[command(flatten)]
        target: Target,
        /// Also accept a schema or key that is incompatible with the earlier ones
        #[arg(long)]
        accept_schema: bool,
    },
    /// Compare every row of the source with the sink; exit with 0 only if all are equal
    #[command(after_help = "\
It goes by the masks and filters of the pipeline's last run, and may run beside it.

Examples:
  rowtide verify mysql://old/shop postgres://new/shop
  rowtide verify postgres://app@localhost/shop elasticsearch://localhost:9200 --tables orders --repair")]
    Verify(Verify),
    /// Once the application has stopped writing: drain, move sequences, verify, and say go or no-go
    #[command(after_help = "\
The pipeline may be running or stopped, and the command may be run again. It exits with 0 for go.
docs/migration.md has the steps.

Examples:
  rowtide cutover mysql://old/shop postgres://new/shop
  rowtide cutover mysql://old/shop postgres://new/shop --reverse")]
    Cutover(Cutover),
    /// Remove a pipeline's slot, publication and position; never your data
    #[command(after_help = "\
Examples:
  rowtide drop postgres://app@localhost/shop kafka://localhost:9092
  rowtide drop postgres://app@localhost/shop --name audit")]
    Drop(Target),
    /// Serve the built-in schema registry alone
    #[command(after_help = "\
It listens on 127.0.0.1:8081 unless --listen says otherwise.

Example:
  rowtide registry kafka://localhost:9092")]
    Registry(Registry),
    /// Be a Kafka Connect worker: take its files, and serve its REST API
    #[cfg(feature = "kafka")]
    #[command(after_help = "\
It listens on 127.0.0.1:8083 unless the worker's file says otherwise.

Example:
  rowtide standalone worker.properties orders.properties search.json")]
    Standalone(Standalone),
    /// Be one of several Kafka Connect workers that share their connectors
    #[cfg(feature = "kafka")]
    #[command(after_help = "\
Workers with one group.id make a cluster. It goes on from the configs and offsets that Java's
workers have stored, once those are stopped.

Examples:
  rowtide distributed worker.properties --check
  rowtide distributed worker.properties")]
    Distributed(Distributed),
    /// Print the completions for a shell
    #[command(after_help = "\
Example:
  rowtide completions bash > ~/.local/share/bash-completion/completions/rowtide")]
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    #[command(after_help = "\
Example:
  rowtide manual | man -l -")]
    Manual,
}

/// The pipelines that a command is about.
#[derive(Args, Default)]
pub struct Target {
    /// A URL such as postgres://app@localhost/shop, mysql://app@localhost/shop, sqlite:app.db or kafka://localhost:9092, or a FILE.toml of pipelines
    pub source: String,
    /// A URL such as kafka://localhost:9092, postgres://new/shop, mysql://new/shop, sqlite:shop.db, file:changes.jsonl or https://host/hook
    pub sink: Option<String>,
    /// Tables, such as 'orders,audit.*,!*_tmp' [default: all]
    #[arg(long, value_name = "LIST")]
    pub tables: Vec<String>,
    /// The pipeline's name, or which one of a file [default: derived from source and sink]
    #[arg(long)]
    pub name: Option<String>,
    /// Any setting of docs/settings.md; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Where a pipeline keeps its position if it prints, or writes to files or a webhook [default: $XDG_STATE_HOME/rowtide]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub target: Target,
    /// Stop when all that was committed before the start is in the sink
    #[arg(long)]
    pub once: bool,
    /// Apply the fixes that Rowtide can apply itself, to later tables too
    #[arg(long)]
    pub fix: bool,
    /// After a change of masks, filters, destination or format: write every row again
    #[arg(long, conflicts_with = "from_now")]
    pub recopy: bool,
    /// After such a change: apply it to later changes only
    #[arg(long)]
    pub from_now: bool,
    #[command(flatten)]
    pub listen: Listen,
}

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    pub target: Target,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Have the pipeline rewrite the rows that differ; this also gets it past a lost log
    #[arg(long)]
    pub repair: bool,
    /// Read at most this many rows a second from the source
    #[arg(long, value_name = "ROWS")]
    pub rate: Option<String>,
}

#[derive(Args)]
pub struct Cutover {
    #[command(flatten)]
    pub target: Target,
    /// On a go, end this pipeline and set up the one from SINK to SOURCE, for rolling back
    #[arg(long)]
    pub reverse: bool,
    /// Do not compare the rows, to keep the downtime short
    #[arg(long)]
    pub no_verify: bool,
    /// Go although the target lacks indexes, constraints or defaults
    #[arg(long)]
    pub accept_schema: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Registry {
    /// A URL such as kafka://localhost:9092
    pub kafka: String,
    /// A setting, such as security.protocol=SSL; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    #[command(flatten)]
    pub listen: Listen,
}

#[cfg(feature = "kafka")]
#[derive(Args)]
pub struct Standalone {
    /// The worker's .properties file
    pub worker: PathBuf,
    /// A connector's .properties or .json file
    pub connectors: Vec<PathBuf>,
    /// Where connectors that were made over REST are kept [default: beside the offset file, or in $XDG_STATE_HOME/rowtide]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    #[command(flatten)]
    pub listen: Listen,
}

#[cfg(feature = "kafka")]
#[derive(Args)]
pub struct Distributed {
    /// The worker's .properties file
    pub worker: PathBuf,
    /// Only list what must change before the worker and the stored connectors can run
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub listen: Listen,
}

#[derive(Args)]
pub struct Listen {
    /// Serve the built-in registry (under `run` also /metrics, /health and /ui, under a worker the REST API too) on PORT or IP:PORT
    #[arg(long = "listen", value_name = "ADDR")]
    pub address: Option<String>,
    /// USER:PASSWORD for basic auth, or `none`; needed for any address but loopback
    #[arg(long = "listen-auth", value_name = "AUTH")]
    #[arg(env = "ROWTIDE_LISTEN_AUTH", hide_env_values = true)]
    pub auth: Option<String>,
}

fn log_format(text: &str) -> Result<Format, &'static str> {
    Format::parse(text).map_err(|_| "it is neither text nor json")
}

pub fn parse(line: impl IntoIterator<Item = OsString>) -> Result<Arguments, clap::Error> {
    Arguments::try_parse_from(line).map_err(censor)
}

/// Keeps a refused argument only if it looks like a misspelt flag or command.
fn censor(mut error: clap::Error) -> clap::Error {
    let (context, start) = match error.kind() {
        ErrorKind::UnknownArgument => (ContextKind::InvalidArg, "-"),
        ErrorKind::InvalidSubcommand => (ContextKind::InvalidSubcommand, ""),
        ErrorKind::TooManyValues => (ContextKind::InvalidValue, "-"),
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => (ContextKind::InvalidValue, ""),
        _ => return error,
    };
    let refused = error.get(context).map(ToString::to_string);
    let plain = |letter: char| letter.is_ascii_alphabetic() || matches!(letter, '-' | '_');
    if !refused.is_some_and(|text| text.starts_with(start) && text.chars().all(plain)) {
        error.insert(context, ContextValue::String("[hidden]".to_owned()));
        error.remove(ContextKind::Suggested);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &str) -> String {
        let error = parse(line.split(' ').map(OsString::from)).err().unwrap();
        assert_eq!(error.exit_code(), 2);
        error.to_string()
    }

    #[test]
    fn a_refused_argument_that_may_be_a_secret_is_not_repeated() {
        for line in [
            "rowtide postgres://app:hunter@db/shop",
            "rowtide run a b postgres://app:hunter@db/shop",
            "rowtide run a b --set password hunter",
            "rowtide run a --password=hunter",
            "rowtide run a --once=hunter",
            "rowtide run a -phunter",
        ] {
            assert!(!refusal(line).contains("hunter"), "{line}");
        }
    }

    #[test]
    fn a_misspelt_flag_names_the_real_one() {
        let message = refusal("rowtide run a --table orders");
        assert!(message.contains("'--table'") && message.contains("'--tables'"));
    }

    #[test]
    fn recopy_and_from_now_exclude_each_other() {
        assert!(refusal("rowtide run a --recopy --from-now").contains("cannot be used with"));
    }
}
