//! The project's commands, the same on a laptop and in CI.
//!
//! Every build for development names the whole workspace. Naming one package would give its dependencies
//! other features, and OpenSSL and librdkafka would be compiled a second time.

mod check;
mod dist;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rowtide_servers::command::{cargo, run};
use rowtide_servers::{Flavor, Kafka, Mongodb, MysqlOptions, Opensearch, Postgres};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo [--keep]     stream a small shop database into a throwaway Kafka and a replica
  test [FILTER]     format, lints, unit tests and tests against real servers;
                    with FILTER, only the tests whose names contain it
  check             format and lints
  bless [FILTER]    regenerate snapshots and docs; read the diff
  bench [ARGS]      measure Rowtide beside Debezium and the databases' own tools;
                    `cargo xtask bench --help` lists the scenarios
  chaos             put every source and sink through 1,080 random faults, in half an hour
  dist              make the release's tarball, in target/dist
  servers           start Postgres, Kafka, MySQL, MariaDB, MongoDB and OpenSearch, until Ctrl-C

Servers are installed on first use. ROWTIDE_CACHE chooses the folder.";

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["test"] => check::all().and_then(|()| test(&[], &[])),
        ["test", ref filter @ ..] => test(filter, &[]),
        ["check"] => check::all(),
        ["bless", ref filter @ ..] => test(
            filter,
            &[("INSTA_UPDATE", "always"), ("ROWTIDE_BLESS", "1")],
        ),
        ["demo", ref args @ ..] => become_program("debug", "rowtide-demo", args),
        ["bench", ref args @ ..] => {
            let quick = args
                .iter()
                .any(|arg| ["--debug", "--help", "-h"].contains(arg));
            become_program(
                if quick { "debug" } else { "release" },
                "rowtide-compare",
                args,
            )
        }
        ["chaos"] => run(cargo()
            .args(["test", "--workspace", "--test", "e2e", "--"])
            .args([
                "conformance::chaos::campaign",
                "--exact",
                "--ignored",
                "--nocapture",
            ])),
        ["dist"] => dist::build(&target_folder()?),
        ["servers"] => servers(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

/// The unit tests, then the server tests, which plain `cargo test` leaves out.
fn test(filter: &[&str], env: &[(&str, &str)]) -> Result<()> {
    // The server tests mostly wait, so more of them run at once than there are cores.
    let threads = std::env::var("RUST_TEST_THREADS").unwrap_or_else(|_| "4".into());
    for targets in [&[][..], &["--test", "e2e"]] {
        run(cargo()
            .env("RUST_TEST_THREADS", &threads)
            .args(["test", "--workspace"])
            .args(targets)
            .arg("--")
            .args(filter)
            .envs(env.iter().copied()))?;
    }
    Ok(())
}

/// Builds the workspace, and replaces this process with one of its programs.
fn become_program(profile: &str, name: &str, args: &[&str]) -> Result<()> {
    // Building xtask again may replace the running file, so its path is read first.
    let program = target_folder()?.join(profile).join(name);
    let release = (profile == "release").then_some("--release");
    run(cargo().args(["build", "--workspace"]).args(release))?;
    Err(Command::new(&program).args(args).exec())
        .with_context(|| format!("cannot run {}", program.display()))
}

fn target_folder() -> Result<PathBuf> {
    let xtask = std::env::current_exe()?;
    let target = xtask.ancestors().nth(2).map(Path::to_owned);
    target.context("xtask is not in a target folder")
}

fn servers() -> Result<()> {
    let postgres = Postgres::options().without_fsync().start()?;
    let kafka = Kafka::options().without_optimiser().start()?;
    println!("export ROWTIDE_TEST_POSTGRES={}", postgres.url());
    println!("export ROWTIDE_TEST_KAFKA={}", kafka.url());
    let mut mysqls = Vec::new();
    for flavor in Flavor::ALL {
        let server = MysqlOptions::shared(flavor).start()?;
        println!("export {}={}", flavor.variable(), server.url());
        mysqls.push(server);
    }
    let mongodb = Mongodb::options().small().start()?;
    println!("export {}={}", Mongodb::VARIABLE, mongodb.url());
    let opensearch = Opensearch::options().small().start()?;
    println!("export {}={}", Opensearch::VARIABLE, opensearch.url());
    println!("# psql: {}", postgres.bin_dir().join("psql").display());
    println!("# With these variables set, the tests use these servers. Ctrl-C removes them.");
    loop {
        std::thread::park();
    }
}
