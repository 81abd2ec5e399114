//! Names of transactions that hold on every server of a replication group.
//!
//! MySQL numbers transactions by origin and tag, and a set of them may have holes. MariaDB orders
//! them within each domain, so the last of each domain stands for all before it.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::{GnoInterval, Sid};
use rowtide_model::{Error, Result};
use serde::{Deserialize, Serialize};

const LONGEST_TAG: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gtid(Flavoured);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Flavoured {
    Mysql(Origin, u64),
    Mariadb(u32, Last),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Origin {
    uuid: u128,
    /// Padded with zeros.
    tag: [u8; LONGEST_TAG],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Last {
    server: u32,
    sequence: u64,
}

impl Origin {
    fn new(uuid: u128, name: &[u8]) -> Option<Self> {
        let is_word = (name.iter()).all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut tag = [0; LONGEST_TAG];
        tag.get_mut(..name.len())?.copy_from_slice(name);
        tag.make_ascii_lowercase();
        (is_word && !tag[0].is_ascii_digit()).then_some(Self { uuid, tag })
    }

    fn tag(&self) -> Option<&str> {
        let name = self.tag.split(|&byte| byte == 0).next()?;
        str::from_utf8(name).ok().filter(|name| !name.is_empty())
    }

    fn write_uuid(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = |shift: u32, bits: u32| self.uuid >> shift & ((1 << bits) - 1);
        write!(f, "{:08x}-{:04x}-", group(96, 32), group(80, 16))?;
        write!(f, "{:04x}-{:04x}-", group(64, 16), group(48, 16))?;
        write!(f, "{:012x}", group(0, 48))
    }

    fn write_tag(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tag().map_or(Ok(()), |tag| write!(f, ":{tag}"))
    }
}

fn is_mysql_number(number: u64) -> bool {
    (1..i64::MAX as u64).contains(&number)
}

impl Gtid {
    pub(crate) fn mysql(uuid: u128, tag: &[u8], number: u64) -> Option<Self> {
        let origin = Origin::new(uuid, tag)?;
        is_mysql_number(number).then_some(Self(Flavoured::Mysql(origin, number)))
    }

    pub(crate) fn mariadb(domain: u32, server: u32, sequence: u64) -> Self {
        Self(Flavoured::Mariadb(domain, Last { server, sequence }))
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Flavoured::Mysql(origin, number) => {
                origin.write_uuid(f)?;
                origin.write_tag(f)?;
                write!(f, ":{number}")
            }
            Flavoured::Mariadb(domain, last) => {
                write!(f, "{domain}-{}-{}", last.server, last.sequence)
            }
        }
    }
}

/// Inclusive ranges in order, of which no two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Numbers(Vec<(u64, u64)>);

impl Numbers {
    fn add(&mut self, first: u64, last: u64) {
        let from = self.0.partition_point(|range| range.1 + 1 < first);
        let to = self.0.partition_point(|range| range.0 <= last + 1);
        if from == to {
            return self.0.insert(from, (first, last));
        }
        self.0[from] = (first.min(self.0[from].0), last.max(self.0[to - 1].1));
        self.0.drain(from + 1..to);
    }

    fn contains(&self, first: u64, last: u64) -> bool {
        let at = self.0.partition_point(|range| range.1 < last);
        self.0.get(at).is_some_and(|range| range.0 <= first)
    }
}

/// MySQL's set, or MariaDB's state by domain. It is stored as the server's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Gtids {
    origins: BTreeMap<Origin, Numbers>,
    domains: BTreeMap<u32, Last>,
}

impl Gtids {
    pub fn parse(text: &str) -> Result<Self> {
        let mut gtids = Self::default();
        for part in text.split(',').map(str::trim) {
            let added = match part.split_once(':') {
                Some((uuid, ranges)) => gtids.add_ranges(uuid, ranges),
                None if part.is_empty() => continue,
                None => gtids.add_domain(part),
            };
            added.ok_or_else(|| Error::stop(format!("cannot read the GTIDs {part:.200}")))?;
        }
        Ok(gtids)
    }

    fn add_ranges(&mut self, uuid: &str, ranges: &str) -> Option<()> {
        let digits = Some(uuid.replace('-', "")).filter(|digits| digits.len() == 32)?;
        let mut origin = Origin::new(u128::from_str_radix(&digits, 16).ok()?, b"")?;
        for part in ranges.split(':').map(str::trim) {
            if !part.bytes().next()?.is_ascii_digit() {
                origin = Origin::new(origin.uuid, part.as_bytes())?;
                continue;
            }
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let number = |text: &str| text.parse().ok().filter(|&n| is_mysql_number(n));
            let first = number(first)?;
            let last = number(last).filter(|&last| first <= last)?;
            self.origins.entry(origin).or_default().add(first, last);
        }
        Some(())
    }

    fn add_domain(&mut self, text: &str) -> Option<()> {
        let (domain, rest) = text.split_once('-')?;
        let (server, sequence) = rest.split_once('-')?;
        let (server, sequence) = (server.parse().ok()?, sequence.parse().ok()?);
        let earlier = (self.domains).insert(domain.parse().ok()?, Last { server, sequence });
        earlier.is_none().then_some(())
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match gtid.0 {
            Flavoured::Mysql(origin, number) => {
                self.origins.entry(origin).or_default().add(number, number);
            }
            Flavoured::Mariadb(domain, last) => {
                self.domains.insert(domain, last);
            }
        }
    }

    /// For MariaDB this goes by sequence numbers, which only `gtid_strict_mode` forces to rise.
    pub fn contains(&self, gtid: &Gtid) -> bool {
        match &gtid.0 {
            Flavoured::Mysql(origin, number) => self.has_range(origin, *number, *number),
            Flavoured::Mariadb(domain, last) => self.has_reached(domain, last),
        }
    }

    pub fn contains_all(&self, other: &Self) -> bool {
        let has_all = |(origin, numbers): (&Origin, &Numbers)| {
            (numbers.0.iter()).all(|&(first, last)| self.has_range(origin, first, last))
        };
        other.origins.iter().all(has_all)
            && (other.domains.iter()).all(|(domain, last)| self.has_reached(domain, last))
    }

    fn has_range(&self, origin: &Origin, first: u64, last: u64) -> bool {
        (self.origins.get(origin)).is_some_and(|numbers| numbers.contains(first, last))
    }

    fn has_reached(&self, domain: &u32, last: &Last) -> bool {
        (self.domains.get(domain)).is_some_and(|own| own == last || own.sequence > last.sequence)
    }

    pub fn is_empty(&self) -> bool {
        self.origins.is_empty() && self.domains.is_empty()
    }

    pub(crate) fn suit(&self, is_mariadb: bool) -> bool {
        match is_mariadb {
            true => self.origins.is_empty(),
            false => self.domains.is_empty(),
        }
    }

    /// MySQL's set as a dump request takes it.
    pub(crate) fn sids(&self) -> Result<Vec<Sid<'_>>> {
        let mut sids = Vec::new();
        for (origin, numbers) in &self.origins {
            let intervals = numbers.0.iter();
            let intervals = intervals.map(|&(first, last)| GnoInterval::new(first, last + 1));
            let sid = Sid::new(origin.uuid.to_be_bytes()).with_intervals(intervals.collect());
            sids.push(match origin.tag().map(TryInto::try_into) {
                None => sid,
                Some(Ok(tag)) => sid.with_tag(tag),
                Some(Err(cause)) => return Err(Error::stop("cannot send a GTID").because(cause)),
            });
        }
        Ok(sids)
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut separator, mut uuid) = ("", None);
        for (origin, numbers) in &self.origins {
            if uuid.replace(origin.uuid) != Some(origin.uuid) {
                f.write_str(std::mem::replace(&mut separator, ","))?;
                origin.write_uuid(f)?;
            }
            origin.write_tag(f)?;
            for (first, last) in &numbers.0 {
                match first == last {
                    true => write!(f, ":{first}")?,
                    false => write!(f, ":{first}-{last}")?,
                }
            }
        }
        for (&domain, &last) in &self.domains {
            f.write_str(std::mem::replace(&mut separator, ","))?;
            Gtid(Flavoured::Mariadb(domain, last)).fmt(f)?;
        }
        Ok(())
    }
}

impl TryFrom<String> for Gtids {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl From<Gtids> for String {
    fn from(gtids: Gtids) -> Self {
        gtids.to_string()
    }
}

#[cfg(test)]
mod tests;
