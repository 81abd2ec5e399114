//! The first copy into MySQL.

use anyhow::Result;
use rowtide_kit::servers::{Mysql, command};

use super::checksum::Checksum;
use super::{Cost, Race, Site};
use crate::bench;
use crate::host::catch_up;
use crate::report::{Goal, Pair, Report, count};
use crate::usage::{self, Usage};

const OURS: &str = "rowtide";
const THEIRS: &str = "peer";

/// A server with an empty database for each contender.
pub struct MysqlTarget(Mysql);

impl MysqlTarget {
    /// As shipped, but for allowing LOAD DATA LOCAL.
    pub fn start() -> Result<Self> {
        let target = Self(Mysql::options().setting("local-infile", "1").start()?);
        target.ask(
            "mysql",
            &format!("CREATE DATABASE {OURS}; CREATE DATABASE {THEIRS}"),
        )?;
        Ok(target)
    }

    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/{OURS}", self.0.port())
    }

    /// Of what Rowtide has written.
    pub fn checksum(&self) -> Result<Checksum> {
        self.checksum_in(OURS)
    }

    /// Writes the dirty pages of Rowtide's table, as a checkpoint does.
    pub fn flush(&self) -> Result<()> {
        self.ask(OURS, "FLUSH TABLES orders FOR EXPORT").map(drop)
    }

    fn checksum_in(&self, database: &str) -> Result<Checksum> {
        Checksum::of_orders_in_mysql(|query| self.ask(database, query))
    }

    fn ask(&self, database: &str, sql: &str) -> Result<String> {
        let arguments = ["--skip-column-names", "--execute", sql, database];
        command::output(self.0.tool("mysql").args(arguments))
    }

    /// As [`Site::time`], with this server as the target.
    fn time(&self, site: &Site, work: impl FnOnce() -> Result<Usage>) -> Result<Cost> {
        let process = usage::mysql_process(&self.0)?;
        let earlier = usage::cpu(process)?;
        let cost = site.time(work)?;
        let target = usage::cpu(process)? - earlier;
        Ok(Cost { target, ..cost })
    }
}

/// The peer dumps the table that Rowtide has made, so both write the same rows in the same types.
pub fn copy(site: &Site, report: &mut Report) -> Result<()> {
    eprintln!("Into MySQL: loading {} rows", count(site.rows));
    let target = MysqlTarget::start()?;
    let source = bench::orders(&site.source, site.rows);
    let rowtide = site.rowtide(&source.url(), &target.url())?;
    let mut cost = Pair {
        rowtide: Some(target.time(site, || catch_up(&rowtide))?),
        peer: None,
    };
    let expected = Checksum::of_orders(&source)?;
    expected.expect("Rowtide", target.checksum()?)?;
    if site.with_peer {
        target.flush()?;
        let (mut dump, mut load) = (target.0.tool("mysqldump"), target.0.tool("mysql"));
        dump.args([
            "--single-transaction",
            "--set-gtid-purged=OFF",
            OURS,
            "orders",
        ]);
        cost.peer = Some(target.time(site, || Usage::of_pipe(&mut dump, load.arg(THEIRS)))?);
        expected.expect("mysqldump", target.checksum_in(THEIRS)?)?;
    }
    let race = Race {
        title: "Into MySQL",
        peer: r"`mysqldump \| mysql`",
        item: "row",
        items: site.rows,
        goal: Goal::Times(2.0),
    };
    race.report(report, cost);
    Ok(())
}
