//! Standard output carries data. Standard error carries logs, messages and progress lines, and all
//! of them pass through one [`MultiProgress`], so that none garbles another.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::LazyLock;

use indicatif::MultiProgress;
use rowtide_model::{Error, ErrorKind, Result};

use crate::log::{self, SAID};

pub static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub struct AboveProgress;

impl Write for AboveProgress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // With nobody left to tell, a closed standard error is no reason to stop a pipeline.
        let _ = SCREEN.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Tells the user something, whatever the log level.
pub fn say(message: impl Display) {
    match log::is_json() {
        true => tracing::info!(target: SAID, "{message}"),
        false => drop(AboveProgress.write_all(format!("{message}\n").as_bytes())),
    }
}

pub fn report(error: &Error) {
    match log::is_json() {
        true => tracing::error!(target: SAID, remedy = error.remedy(), "{}", error.message()),
        false => say(format_args!("error: {error}")),
    }
}

pub fn exit_code(error: &Error) -> ExitCode {
    match error.kind() {
        ErrorKind::Usage => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

/// Prints a command's result. A reader that has seen enough is no failure.
pub fn print(data: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{data}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::stop("cannot write to standard output").because(cause))
        }
        _ => Ok(()),
    }
}

/// Whether there is someone to ask.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but yes is no.
pub async fn confirm(question: &str) -> bool {
    let _ = AboveProgress.write_all(format!("{question} [y/N] ").as_bytes());
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    matches!(answer, Ok(Some(Ok(line))) if matches!(&*line.trim().to_lowercase(), "y" | "yes"))
}
