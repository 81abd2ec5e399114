//! The reference table into Postgres: the first copy, and a backlog directly and out of Kafka.
//!
//! They share one source. Each contender's copy is what its backlog is then applied to.

use anyhow::Result;
use rowtide_kit::servers::Kafka;
use rowtide_kit::{Database, Rowtide};

use super::checksum::Checksum;
use super::subscription::{self, Subscription};
use super::{Cost, Race, Site};
use crate::bench::{self, settle};
use crate::host::catch_up;
use crate::report::{Goal, Pair, Report, count};

const TABLE: &str = "orders";
const GOAL: Goal = Goal::Times(2.0);

/// A pipeline of Rowtide's, with the database that it fills.
struct Replica {
    rowtide: Rowtide,
    target: Database,
}

impl Replica {
    fn of(site: &Site, source: &str) -> Result<Self> {
        let target = Database::create_on(&site.target);
        let rowtide = site.rowtide(source, &target.url())?;
        Ok(Self { rowtide, target })
    }

    fn check(&self, expected: &Checksum) -> Result<()> {
        expected.expect("Rowtide", Checksum::of(&self.target, &[TABLE])?)
    }
}

/// Postgres to Kafka, and from there to Postgres. Only the second pipeline is timed.
struct Relay {
    feed: Rowtide,
    replica: Replica,
    _kafka: Kafka,
}

impl Relay {
    /// Takes the first copy through the broker, which also warms that up.
    fn start(site: &Site, source: &Database) -> Result<Self> {
        eprintln!("  The first copy, through Kafka");
        let kafka = Kafka::options().start()?;
        let mut replica = Replica::of(site, &kafka.url())?;
        replica.rowtide = replica.rowtide.set("topics", source.topic(TABLE));
        let relay = Self {
            feed: site.rowtide(&source.url(), &kafka.url())?,
            replica,
            _kafka: kafka,
        };
        catch_up(&relay.feed)?;
        catch_up(&relay.replica.rowtide)?;
        settle(&relay.replica.target);
        Ok(relay)
    }

    fn drain(&self, site: &Site) -> Result<Cost> {
        catch_up(&self.feed)?;
        let mut cost = site.time_run(&self.replica.rowtide)?;
        cost.source = Default::default();
        Ok(cost)
    }
}

pub fn measure(site: &Site, report: &mut Report, wanted: &dyn Fn(&str) -> bool) -> Result<()> {
    let [copy, stream, kafka] = ["replica-copy", "replica-stream", "kafka-replica"].map(wanted);
    if !(copy || stream || kafka) {
        return Ok(());
    }
    eprintln!("Replica: loading {} rows", count(site.rows));
    let source = bench::orders(&site.source, site.rows);
    let with_rowtide = site.binary.is_some();

    let direct = (with_rowtide && (copy || stream)).then(|| Replica::of(site, &source.url()));
    let direct = direct.transpose()?;
    let ours = direct
        .as_ref()
        .map(|it| site.time_run(&it.rowtide))
        .transpose()?;
    let (dumped, theirs) = (site.with_peer.then(|| site.dump(&source, TABLE)))
        .transpose()?
        .unzip();
    if copy {
        let expected = Checksum::of(&source, &[TABLE])?;
        direct.iter().try_for_each(|it| it.check(&expected))?;
        if let Some(dumped) = &dumped {
            expected.expect("pg_dump", Checksum::of(dumped, &[TABLE])?)?;
        }
        let race = Race {
            title: "Copy",
            peer: r"`pg_dump \| psql`",
            item: "row",
            items: site.rows,
            goal: GOAL,
        };
        race.report(
            report,
            Pair {
                rowtide: ours,
                peer: theirs,
            },
        );
    }
    if !(stream || kafka) {
        return Ok(());
    }

    let direct = direct.filter(|_| stream).inspect(|it| settle(&it.target));
    let relay = (with_rowtide && kafka).then(|| Relay::start(site, &source));
    let relay = relay.transpose()?;
    let mut subscription = dumped.map(|target| Subscription::hold(&source, TABLE, target));
    let transactions = site.rows / 2_000;
    let changes = transactions * 1_000;
    eprintln!("  Making {} changes", count(changes));
    source.sql(&format!("CALL churn_orders({transactions})"));

    // The source is read only after all the timings, since a read would add pages to its log.
    let ours = direct
        .as_ref()
        .map(|it| site.time_run(&it.rowtide))
        .transpose()?;
    let peer = subscription
        .as_mut()
        .map(|it| it.drain(site, &source))
        .transpose()?;
    let relayed = relay.as_ref().map(|it| it.drain(site)).transpose()?;
    let expected = Checksum::of(&source, &[TABLE])?;
    subscription.iter().try_for_each(|it| it.check(&expected))?;
    for (is_wanted, title, replica, rowtide) in [
        (stream, "Stream", direct.as_ref(), ours),
        (
            kafka,
            "From Kafka",
            relay.as_ref().map(|it| &it.replica),
            relayed,
        ),
    ] {
        replica.iter().try_for_each(|it| it.check(&expected))?;
        if is_wanted {
            let race = Race {
                title,
                peer: subscription::NAME,
                item: "change",
                items: changes,
                goal: GOAL,
            };
            race.report(report, Pair { rowtide, peer });
        }
    }
    Ok(())
}
