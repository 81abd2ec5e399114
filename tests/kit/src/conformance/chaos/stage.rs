//! One pipeline's process, with a bad network on both sides.

use std::thread::sleep;
use std::time::Duration;

use url::Url;

use crate::{Exit, Probe, Proxy, Rowtide, Running, Signal, shared};

/// Where source and sink stand in a command line, after `run`.
const ENDS: usize = 2;

pub struct Stage {
    command: Rowtide,
    /// Source and sink, each with its scheme.
    ends: Vec<(String, Option<Proxy>)>,
    probe: Probe,
    running: Option<Running>,
}

impl Stage {
    pub fn new(command: Rowtide) -> Self {
        let mut ends = Vec::new();
        let command = command.map_args(|argument| {
            let url = Url::parse(argument).ok().filter(|_| ends.len() < ENDS);
            let Some(mut url) = url else {
                return argument.to_owned();
            };
            // A broker tells its clients its own address.
            let is_movable = url.scheme() != "kafka";
            let link = url.port().filter(|_| is_movable).map(Proxy::to);
            ends.push((url.scheme().to_owned(), link));
            match &ends[ends.len() - 1].1 {
                Some(link) => url.set_port(Some(link.port())).unwrap(),
                None => return argument.to_owned(),
            }
            if url.scheme() == "mongodb" {
                url.set_query(Some("directConnection=true"));
            }
            url.into()
        });
        Self {
            command: (command.set("errors.retry.timeout", -1))
                .set("errors.retry.delay.max.ms", 300),
            ends,
            probe: Probe::default(),
            running: None,
        }
    }

    /// The source's is 0, and the sink's 1.
    pub fn scheme(&self, side: usize) -> &str {
        self.ends.get(side).map_or("none", |(scheme, _)| scheme)
    }

    pub fn link(&self, side: usize) -> Option<&Proxy> {
        match self.ends.get(side)? {
            (scheme, _) if scheme == "kafka" => shared::kafka_link(),
            (_, link) => link.as_ref(),
        }
    }

    /// Returns once it has derived its name, which is not tried twice.
    pub fn start(&mut self) {
        let mut running = self.probe.spawn(&self.command);
        (self.probe).wait_until(&mut running, "its name", || !self.probe.phase().is_empty());
        self.running = Some(running);
    }

    pub fn has_delivered(&self, table: &str) -> bool {
        self.probe.metric("changes_total", table) > 0.0
    }

    pub fn await_phase(&mut self, phases: &[&str]) {
        let (probe, running) = (&self.probe, self.running.as_mut().unwrap());
        probe.wait_until(running, phases[0], || phases.contains(&&*probe.phase()));
    }

    pub fn assert_alive(&self) {
        assert_ne!(self.probe.phase(), "failed");
    }

    pub fn signal(&mut self, signal: Signal) {
        self.running.as_mut().unwrap().signal(signal);
    }

    pub fn stop(&mut self) -> Exit {
        self.running.take().unwrap().terminate()
    }

    pub fn restart(&mut self, signal: Signal) -> Exit {
        self.assert_alive();
        self.replace(signal)
    }

    /// It may have failed, but only for `reason`.
    pub fn restart_after(&mut self, reason: &str) -> Exit {
        let has_failed = self.probe.phase() == "failed";
        let exit = self.replace(Signal::SIGKILL);
        assert!(
            !has_failed || exit.stderr.contains(reason),
            "{}",
            exit.stderr
        );
        exit
    }

    /// Lets a second instance run beside it for a while. Either may be refused or taken over.
    pub fn compete(&mut self, is_frozen: bool, wait: Duration) -> [Exit; 2] {
        self.assert_alive();
        if is_frozen {
            self.signal(Signal::SIGSTOP);
        }
        let second = Probe::default().spawn(&self.command);
        sleep(wait + Duration::from_millis(300));
        self.signal(Signal::SIGCONT);
        sleep(wait / 2);
        let second = second.kill();
        [self.replace(Signal::SIGKILL), second]
    }

    fn replace(&mut self, signal: Signal) -> Exit {
        let exit = self.running.take().unwrap().stop(signal);
        self.start();
        exit
    }
}
