//! What a process costs, by the kernel's own counters.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rowtide_kit::servers::{Mysql, Postgres, command};
use rowtide_kit::{Exit, MysqlSession, Rowtide};

/// The cost of one piece of work.
#[derive(Clone, Copy)]
pub struct Usage {
    pub elapsed: Duration,
    pub cpu: Duration,
    pub peak_mb: f64,
}

impl Usage {
    /// Runs a command that ends by itself, well or not, from before its start until after its exit.
    pub fn of_command(rowtide: &Rowtide) -> Result<(Self, Exit)> {
        let earlier = cpu_of_ended_children()?;
        let started = Instant::now();
        let mut running = rowtide.spawn();
        let mut peak = 0.0;
        while running.is_running() {
            // The kernel keeps the peak, but forgets it at the exit.
            peak = peak_mb(running.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        let elapsed = started.elapsed();
        let cpu = cpu_of_ended_children()? - earlier;
        let exit = running.wait();
        let usage = Self {
            elapsed,
            cpu,
            peak_mb: peak,
        };
        Ok((usage, exit))
    }

    /// Runs `from | into`. Their memory is not measured.
    pub fn of_pipe(from: &mut Command, into: &mut Command) -> Result<Self> {
        let earlier = cpu_of_ended_children()?;
        let started = Instant::now();
        let mut writer = from.stdout(Stdio::piped()).spawn()?;
        let read = command::output(into.stdin(writer.stdout.take().context("no pipe")?));
        // Our own end of the pipe would keep the writer waiting for a reader that has failed.
        into.stdin(Stdio::null());
        let status = writer.wait()?;
        read?;
        anyhow::ensure!(status.success(), "{} failed", command::describe(from));
        Ok(Self {
            elapsed: started.elapsed(),
            cpu: cpu_of_ended_children()? - earlier,
            peak_mb: 0.0,
        })
    }
}

fn cpu_of_ended_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}

/// The CPU time of all threads of a running process so far.
pub fn cpu(process: u32) -> Result<Duration> {
    Ok(Stat::of(process)?.own)
}

/// The CPU time of all processes so far.
pub fn cpu_of_machine() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/stat")?;
    // User, nice and system time, in hundredths of a second.
    let ticks = stat
        .split_whitespace()
        .skip(1)
        .take(3)
        .map(str::parse::<u64>);
    Ok(Duration::from_millis(ticks.sum::<Result<u64, _>>()? * 10))
}

pub fn cpu_of_postgres(server: &Postgres) -> Result<Duration> {
    let lock = fs::read_to_string(server.data_dir().join("postmaster.pid"))?;
    cpu_of_family(lock.lines().next().unwrap_or_default().parse()?)
}

pub fn mysql_process(server: &Mysql) -> Result<u32> {
    let file = MysqlSession::connect(&server.url()).text("SELECT @@pid_file");
    Ok(fs::read_to_string(file)?.trim().parse()?)
}

/// The CPU time of a running process and of its children, living or ended.
fn cpu_of_family(process: u32) -> Result<Duration> {
    let mut living = Duration::ZERO;
    for entry in fs::read_dir("/proc")? {
        let id = entry?.file_name().to_string_lossy().parse();
        let stat = id.ok().and_then(|id| Stat::of(id).ok());
        living += (stat.filter(|stat| stat.parent == process)).map_or(Duration::ZERO, |it| it.own);
    }
    let head = Stat::of(process)?;
    Ok(head.own + head.ended_children + living)
}

/// See proc_pid_stat(5).
struct Stat {
    parent: u32,
    own: Duration,
    ended_children: Duration,
}

impl Stat {
    fn of(process: u32) -> Result<Self> {
        let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
        let (_, after_name) = stat
            .rsplit_once(')')
            .context("/proc/PID/stat has no name")?;
        let fields = Vec::from_iter(after_name.split_whitespace());
        // User and system time, in hundredths of a second.
        let time = |first: usize| -> Result<Duration> {
            let ticks = fields[first].parse::<u64>()? + fields[first + 1].parse::<u64>()?;
            Ok(Duration::from_millis(ticks * 10))
        };
        Ok(Self {
            parent: fields[1].parse()?,
            own: time(11)?,
            ended_children: time(13)?,
        })
    }
}

pub fn resident_mb(process: u32) -> Result<f64> {
    memory_mb(process, "VmRSS:")
}

pub fn peak_mb(process: u32) -> Result<f64> {
    memory_mb(process, "VmHWM:")
}

fn memory_mb(process: u32, label: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let mut words = status.split_whitespace().skip_while(|word| *word != label);
    let kib: f64 = words.nth(1).context("the process has ended")?.parse()?;
    Ok(kib * 1024.0 / 1e6)
}
