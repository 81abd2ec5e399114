//! Debian's packages, for what conda-forge lacks.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use crate::cache;
use crate::command::output;

/// Installs `packages` unless all of `programs` exist. Only root can; others are told how.
pub(crate) fn install(programs: &[&str], packages: &[&str]) -> Result<()> {
    let _turn = turn()?;
    if programs.iter().all(|program| Path::new(program).exists()) {
        return Ok(());
    }
    let names = packages.join(" ");
    let advice = || format!("the tests need more programs: run sudo apt-get install {names}");
    ensure!(geteuid().is_root(), advice());
    eprintln!("Installing {names} with apt-get");
    output(Command::new("apt-get").arg("update")).with_context(advice)?;
    let mut install = Command::new("apt-get");
    install.env("DEBIAN_FRONTEND", "noninteractive");
    install.args(["install", "--yes", "--no-remove", "--no-install-recommends"]);
    output(install.args(packages))
        .with_context(advice)
        .map(drop)
}

/// The files of those of `packages` that this release has, in the cache. So no service is set up.
pub(crate) fn unpack(packages: &[&str]) -> Result<PathBuf> {
    cache::entry(packages[0], &packages.join("\n"), |folder| {
        let _turn = turn()?;
        if geteuid().is_root() {
            output(Command::new("apt-get").arg("update"))?;
        }
        fs::create_dir_all(folder)?;
        let names = Vec::from_iter(packages.iter().map(|it| format!("?exact-name({it})")));
        let names = format!("?or({})", names.join(","));
        output(
            Command::new("apt-get")
                .current_dir(folder)
                .args(["download", &names]),
        )?;
        for archive in Vec::from_iter(fs::read_dir(folder)?) {
            output(
                Command::new("dpkg")
                    .arg("-x")
                    .arg(archive?.path())
                    .arg(folder),
            )?;
        }
        Ok(())
    })
}

/// apt refuses to run twice at once.
fn turn() -> Result<File> {
    let file = File::create(cache::root()?.join("apt.lock"))?;
    file.lock()?;
    Ok(file)
}
