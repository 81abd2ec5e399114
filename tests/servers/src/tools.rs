//! Programs that check our files.

use std::process::Command;

use anyhow::Result;

use crate::{conda, debian};

const PACKAGES: [&str; 4] = [
    "biome==2.4.10",
    "docker-compose==5.5.1",
    "shellcheck==0.11.0",
    "typescript==5.9.3",
];

/// `biome`, `docker-compose`, `prometheus`, `promtool`, `shellcheck` or `tsc`.
pub fn tool(name: &str) -> Result<Command> {
    let prefix = match name {
        // conda-forge's package has no promtool.
        "prometheus" | "promtool" => debian::unpack(&["prometheus", "promtool"])?.join("usr"),
        _ => conda::environment("tools", &PACKAGES)?,
    };
    let mut command = Command::new(prefix.join("bin").join(name));
    // `tsc` looks there for Node.js, and for itself.
    command
        .env("PATH", prefix.join("bin"))
        .env("CONDA_PREFIX", prefix);
    Ok(command)
}
