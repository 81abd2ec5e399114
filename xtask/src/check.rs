//! Format and lints, for Rust, the status page, shell scripts and Python.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rowtide_servers::command::{cargo, checkout, run};
use rowtide_servers::{python, tool};

const PAGE_SCRIPT: &str = "engine/runtime/src/monitor/page/page.js";

pub fn all() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    // The installer gets no clippy, which would compile its 300 crates for one short file.
    run(cargo().args([
        "fmt",
        "--check",
        "--manifest-path",
        "xtask/installer/Cargo.toml",
    ]))?;
    // "All" leaves out a test that plain `cargo test` does not run.
    for targets in ["--all-targets", "--test=e2e"] {
        run(cargo().args(["clippy", "--workspace", targets, "--", "--deny", "warnings"]))?;
    }

    let types = "--noEmit --allowJs --checkJs --strict --target es2023 --module es2022 --moduleDetection force";
    for (name, arguments) in [
        ("biome", "ci --error-on-warnings"),
        ("tsc", &format!("{types} {PAGE_SCRIPT}")),
        ("shellcheck", ".ci/run docker/furnish.sh"),
    ] {
        run(tool(name)?
            .current_dir(checkout())
            .args(arguments.split(' ')))?;
    }

    let files = python_files(checkout())?;
    if files.is_empty() {
        return Ok(());
    }
    for linter in [
        &["ruff", "format", "--no-cache", "--check"][..],
        &["ruff", "check", "--no-cache"],
        &["mypy", "--strict", "--cache-dir=target/mypy"],
    ] {
        run(python()?
            .current_dir(checkout())
            .arg("-m")
            .args(linter)
            .args(&files))?;
    }
    Ok(())
}

fn python_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if name.ends_with(".py") {
            files.push(entry.path());
        } else if entry.file_type()?.is_dir() && name != "target" && !name.starts_with('.') {
            files.extend(python_files(&entry.path())?);
        }
    }
    Ok(files)
}
