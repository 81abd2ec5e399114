//! Drives the `rowtide` binary as a user would.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use rowtide_servers::{Folder, Process, Signal};
use serde_json::Value;

use crate::{PATIENCE, wait_for};

/// A command line, to run any number of times. Its runs and its clones share one state folder.
#[derive(Clone)]
#[must_use]
pub struct Rowtide {
    binary: PathBuf,
    args: Vec<String>,
    env: Vec<(String, String)>,
    state: Arc<Folder>,
    quiet: bool,
}

impl Rowtide {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            args: Vec::new(),
            quiet: false,
            env: Vec::new(),
            state: Arc::new(Folder::new("state").expect("cannot create a folder")),
        }
    }

    /// This command line with `arg` added.
    pub fn arg(&self, arg: impl AsRef<str>) -> Self {
        self.args([arg])
    }

    /// This command line with `args` added.
    pub fn args(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut longer = self.clone();
        longer
            .args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        longer
    }

    pub fn arguments(&self) -> &[String] {
        &self.args
    }

    /// The program alone, with the same state folder.
    pub fn without_args(&self) -> Self {
        let args = Vec::new();
        Self {
            args,
            ..self.clone()
        }
    }

    /// This command line with each argument replaced.
    pub fn map_args(&self, mut replace: impl FnMut(&str) -> String) -> Self {
        Self {
            args: self.args.iter().map(|arg| replace(arg)).collect(),
            ..self.clone()
        }
    }

    /// This command line with `--set key=value` added.
    pub fn set(&self, key: &str, value: impl std::fmt::Display) -> Self {
        self.args(["--set", &format!("{key}={value}")])
    }

    /// This command line with `--once` added.
    pub fn once(&self) -> Self {
        self.arg("--once")
    }

    /// This command line with an environment variable added.
    pub fn env(&self, name: &str, value: &str) -> Self {
        let mut longer = self.clone();
        longer.env.push((name.into(), value.into()));
        longer
    }

    /// Has it trust one authority that signs nothing. Parsing the system's takes longer than a short run.
    pub fn without_authorities(&self) -> Self {
        self.env(
            "SSL_CERT_FILE",
            concat!(env!("CARGO_MANIFEST_DIR"), "/authority.pem"),
        )
    }

    /// Shows a run's output only if a panic drops it: for programs with no harness to hide it.
    pub fn quiet(self) -> Self {
        Self {
            quiet: true,
            ..self
        }
    }

    /// The command itself, shielded from the `PG*` variables of whoever runs the tests.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        command
            .args(&self.args)
            .env("XDG_STATE_HOME", self.state.path())
            .envs(self.env.iter().cloned());
        command
    }

    pub fn spawn(&self) -> Running {
        let output = Folder::new("output").expect("cannot create a folder");
        let file = |name| File::create(output.join(name)).expect("cannot create a file");
        let process = Process::spawn(
            self.command().stdout(file("stdout")).stderr(file("stderr")),
            Signal::SIGKILL,
        );
        Running {
            process: process.expect("cannot start rowtide"),
            output,
            line: self.clone(),
        }
    }

    /// Runs to the end, with whatever status.
    #[track_caller]
    pub fn finish(&self) -> Exit {
        self.spawn().wait()
    }

    /// Runs to the end, which must be a success.
    #[track_caller]
    pub fn succeed(&self) -> Exit {
        self.finish().expect_code(0)
    }
}

/// A running `rowtide`, killed on drop. A test that fails shows what each one printed.
#[must_use = "dropping this kills the process"]
pub struct Running {
    process: Process,
    output: Folder,
    line: Rowtide,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// The whole JSON lines printed so far.
    pub fn json_lines(&self) -> Vec<Value> {
        json_lines(&self.stdout())
    }

    pub fn is_running(&mut self) -> bool {
        self.process
            .wait(Duration::ZERO)
            .expect("cannot wait")
            .is_none()
    }

    /// Waits for `condition`, and fails at once if the process ends without it.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = wait_for(what, || {
            let running = self.is_running();
            let holds = condition(self);
            (holds || !running).then_some(holds)
        });
        assert!(held, "rowtide ended while the test waited for {what}");
    }

    /// Waits until standard error contains `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("the log to say {text:?}"), |it| {
            it.stderr().contains(text)
        });
    }

    /// Sends a signal, and does not wait for an end.
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal).expect("cannot signal rowtide");
        // On a busy machine, other threads work on until one is scheduled to take the signal.
        if signal == Signal::SIGSTOP {
            crate::wait_until("rowtide to freeze", || self.is_frozen());
        }
    }

    /// One that has ended counts too.
    fn is_frozen(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id()));
        threads.into_iter().flatten().flatten().all(|thread| {
            let status = fs::read_to_string(thread.path().join("status")).unwrap_or_default();
            let state = status.split_once("State:\t");
            state.is_none_or(|(_, state)| state.starts_with(['T', 'Z', 'X']))
        })
    }

    /// Sends `signal` and waits for the end.
    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Exit {
        self.signal(signal);
        self.wait()
    }

    /// `SIGKILL`.
    #[track_caller]
    pub fn kill(self) -> Exit {
        self.stop(Signal::SIGKILL)
    }

    /// `SIGTERM`, which must end in success.
    #[track_caller]
    pub fn terminate(self) -> Exit {
        self.stop(Signal::SIGTERM).expect_code(0)
    }

    #[track_caller]
    pub fn wait(self) -> Exit {
        self.wait_within(PATIENCE)
    }

    #[track_caller]
    pub fn wait_within(mut self, limit: Duration) -> Exit {
        let Some(status) = self.process.wait(limit).expect("cannot wait") else {
            panic!("rowtide is still running after {limit:?}");
        };
        Exit {
            status,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.output.join(name)).expect("cannot read rowtide's output");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.line.quiet && !std::thread::panicking() {
            return;
        }
        // The test harness hides this unless the test fails, which may be long after this run.
        eprintln!(
            "--- rowtide {}\n{}--- its standard output\n{}",
            self.line.args.join(" "),
            tail(&self.stderr(), 8_000),
            tail(&self.stdout(), 2_000),
        );
    }
}

/// How a run ended.
#[derive(Debug)]
pub struct Exit {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    /// The exit status as a shell gives it: 128 and the signal's number for a killed process.
    pub fn code(&self) -> i32 {
        let killed = self.status.signal().map(|signal| 128 + signal);
        killed
            .or(self.status.code())
            .expect("a process either exits or is killed")
    }

    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(
            self.code(),
            code,
            "rowtide's exit status, after:\n{}",
            tail(&self.stderr, 2_000)
        );
        self
    }

    #[track_caller]
    pub fn expect_log(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "rowtide's log does not say {text:?}"
        );
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Rowtide {
        Rowtide::new("sh").args(["-c", script])
    }

    #[test]
    fn a_stopped_process_still_shows_its_whole_lines_and_can_be_killed() {
        let mut running = shell(r#"printf '1\n{"torn'; echo ready >&2; exec sleep 600"#).spawn();
        running.wait_for_log("ready");
        running.signal(Signal::SIGSTOP);
        assert_eq!(running.kill().expect_code(137).json_lines(), [1]);
    }

    #[test]
    #[should_panic(expected = "ended while the test waited")]
    fn waiting_for_a_log_line_fails_once_the_process_has_ended() {
        shell("exit 3").spawn().wait_for_log("ready");
    }
}
