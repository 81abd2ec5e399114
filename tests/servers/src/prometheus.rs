//! Prometheus, on loopback.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::{Folder, Process, free_port, tool};

pub struct Prometheus {
    _process: Process,
    _folder: Folder,
    address: String,
}

impl Prometheus {
    /// With the texts of `prometheus.yml` and `alerts.yml`.
    pub fn start(config: &str, alerts: &str) -> Result<Self> {
        let (folder, address) = (
            Folder::new("prometheus")?,
            format!("127.0.0.1:{}", free_port()),
        );
        fs::write(folder.join("prometheus.yml"), config)?;
        fs::write(folder.join("alerts.yml"), alerts)?;
        let mut server = tool("prometheus")?;
        server.current_dir(folder.path());
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        server.args(["--web.listen-address", &address]);
        let ready = |log: &str| log.contains("Server is ready");
        Ok(Self {
            _process: Process::serve(&mut server, Signal::SIGKILL, &folder.join("log"), ready)?,
            _folder: folder,
            address,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
