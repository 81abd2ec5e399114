//! OpenSearch, as a cluster of one node. The package has no security plug-in, so it asks for no login.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::{Folder, Process, cache, conda, free_port};

/// Each with a Java that it runs on. The first is the default.
const RELEASES: [(&str, &str); 2] = [("3.5.0", "openjdk==25.0.2"), ("2.19.1", "openjdk=21")];
/// Every other module would only add to the time that a start takes.
const MODULES: [&str; 2] = ["reindex", "transport-netty4"];
const LOGGING: &str = "\
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{ISO8601} %p %c{1} %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
";

/// How to start an [`Opensearch`].
#[derive(Clone)]
#[must_use]
pub struct OpensearchOptions {
    java_options: Vec<&'static str>,
    settings: Vec<String>,
}

impl OpensearchOptions {
    /// Adds a line to `opensearch.yml`.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("{name}: {value}\n"));
        self
    }

    /// A small heap, and a JVM that starts soon and never gets fast.
    pub fn small(mut self) -> Self {
        self.java_options = vec![
            "-Xms768m",
            "-Xmx768m",
            "-XX:TieredStopAtLevel=1",
            "-XX:ReservedCodeCacheSize=160m",
            "-XX:+UseSerialGC",
        ];
        // This collector lets garbage fill the heap, which the breaker would take for a shortage.
        self.setting("indices.breaker.total.use_real_memory", "false")
    }

    /// Starts the release that [`Opensearch::VERSION_VARIABLE`] begins, or else the newest.
    pub fn start(self) -> Result<Opensearch> {
        let wanted = std::env::var(Opensearch::VERSION_VARIABLE).unwrap_or_default();
        let (version, java) = RELEASES
            .into_iter()
            .find(|(version, _)| version.starts_with(&wanted))
            .with_context(|| format!("OpenSearch {wanted} is neither 3.5 nor 2.19"))?;
        let install = install(version, java)?;
        let home = install.join("libexec/opensearch");

        let (folder, port) = (Folder::new("opensearch")?, free_port());
        let config = folder.join("config");
        fs::create_dir(&config)?;
        fs::write(config.join("log4j2.properties"), LOGGING)?;
        let root = folder.path().display();
        let settings = format!(
            "network.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: {}\n\
             discovery.type: single-node\npath.data: {root}/data\npath.logs: {root}/logs\n\
             path.repo: {root}/snapshots\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n{}",
            free_port(),
            self.settings.concat()
        );
        fs::write(config.join("opensearch.yml"), settings)?;

        // The package's script would start three more JVMs, only to work out these options.
        let mut server = Command::new(install.join("lib/jvm/bin/java"));
        server.current_dir(folder.path()).env_clear();
        server.env("LC_ALL", "C.UTF-8").args(&self.java_options);
        match version.starts_with('2') {
            true => server.arg("-Djava.security.manager=allow"),
            false => server.arg(format!(
                "-javaagent:{}/agent/opensearch-agent.jar",
                home.display()
            )),
        };
        server
            .args(["-Dio.netty.noUnsafe=true", "-Dlog4j2.disable.jmx=true"])
            .arg(format!("-Djava.io.tmpdir={root}"))
            .arg(format!("-Dopensearch.path.home={}", home.display()))
            .arg(format!("-Dopensearch.path.conf={}", config.display()))
            .args(["-Dopensearch.distribution.type=tar", "-cp"])
            .arg(home.join("lib/*"))
            .arg("org.opensearch.bootstrap.OpenSearch");
        if geteuid().is_root() {
            let user = User::from_name("nobody")?.context("OpenSearch needs the user nobody")?;
            let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
            for path in [folder.path(), &config] {
                chown(path, Some(uid), Some(gid))?;
            }
            server.uid(uid).gid(gid);
        }
        Ok(Opensearch {
            process: serve(&mut server, &folder)?,
            server,
            folder,
            version,
            port,
        })
    }
}

fn serve(server: &mut Command, folder: &Folder) -> Result<Process> {
    let ready = |log: &str| log.contains("Node started") && log.contains("recovered [");
    Process::serve(server, Signal::SIGKILL, &folder.join("log"), ready)
}

fn install(version: &str, java: &str) -> Result<PathBuf> {
    let package = format!("opensearch=={version}");
    let recipe = format!("{package}\n{java}\n{MODULES:?}");
    cache::entry(&format!("opensearch-{version}"), &recipe, |prefix| {
        let home = prefix.join("libexec/opensearch");
        // The server does not start without it, and cannot create it.
        fs::create_dir_all(home.join("plugins"))?;
        conda::install(prefix, &[&package, java])?;
        for module in fs::read_dir(home.join("modules"))? {
            let module = module?;
            if !MODULES.iter().any(|name| module.file_name() == *name) {
                fs::remove_dir_all(module.path())?;
            }
        }
        Ok(())
    })
}

/// An OpenSearch node on loopback.
pub struct Opensearch {
    process: Process,
    server: Command,
    folder: Folder,
    version: &'static str,
    port: u16,
}

impl Opensearch {
    /// The variable that points the tests at a server that runs already.
    pub const VARIABLE: &str = "ROWTIDE_TEST_OPENSEARCH";
    /// The variable that chooses a release, as `2.19` does.
    pub const VERSION_VARIABLE: &str = "ROWTIDE_TEST_OPENSEARCH_VERSION";

    /// With the heap and the collector that the package ships with.
    pub fn options() -> OpensearchOptions {
        OpensearchOptions {
            java_options: vec!["-Xms1g", "-Xmx1g", "-XX:+UseG1GC"],
            settings: Vec::new(),
        }
    }

    pub fn crash_and_start(&mut self) -> Result<()> {
        self.process.stop(Signal::SIGKILL)?;
        self.process = serve(&mut self.server, &self.folder)?;
        Ok(())
    }

    pub fn version(&self) -> &'static str {
        self.version
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// As Rowtide takes it.
    pub fn url(&self) -> String {
        format!("opensearch://127.0.0.1:{}", self.port)
    }
}
