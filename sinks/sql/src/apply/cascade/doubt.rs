//! What happens where the rows of a cascade cannot be told: their tables are replaced by a copy.

use rowtide_model::cascade::Effect;
use rowtide_model::sink::Request;
use rowtide_model::{Error, Result, lock};

use super::web::{Member, Web};
use crate::apply::transaction::Transactions;

/// How often in a row a table may go stale while it is copied, for a reason that will not pass.
const MOST_VAIN_COPIES: u32 = 5;

/// Only a copy can make these members right.
#[derive(Clone)]
pub struct Doubt {
    pub members: Vec<usize>,
    pub why: String,
    /// Set if the reason lasts until a person acts.
    pub remedy: Option<&'static str>,
    pub committed_ms: i64,
}

impl Doubt {
    pub fn new(members: impl IntoIterator<Item = usize>, why: String) -> Self {
        let mut members = Vec::from_iter(members);
        members.sort_unstable();
        members.dedup();
        Self {
            members,
            why,
            remedy: None,
            committed_ms: 0,
        }
    }

    /// For a member and all that can depend on it.
    pub fn from_here_on(web: &Web, member: usize, why: String) -> Self {
        let own = web.members[member].bound.as_ref().map(|_| member);
        let reached = [Effect::Deletes, Effect::SetsAny].map(|it| web.reached_from(member, it));
        Self::new(reached.concat().into_iter().chain(own), why)
    }

    /// For all that a link reaches, if it `deletes` its rows or else sets them.
    pub fn for_link(web: &Web, link: usize, deletes: bool, why: String) -> Self {
        let beyond = web.beyond(link, deletes).iter().copied();
        Self::new(beyond.chain([web.links[link].child]), why)
    }

    pub fn unreadable(web: &Web, member: usize) -> Self {
        let name = &web.members[member].source;
        Self::from_here_on(web, member, format!("a row of {name} cannot be read back"))
    }
}

/// Gives up the open transaction. The next attempt finds the requests, and passes over those tables.
pub async fn replace(transactions: &mut Transactions, web: &Web, doubt: Doubt) -> Result<Error> {
    let members = Vec::from_iter(doubt.members.iter().map(|&member| &web.members[member]));
    let names = Vec::from_iter(members.iter().map(|member| &*member.source.table)).join(",");
    let problem = format!(
        "cannot repeat a foreign key's action on {names}: {}",
        doubt.why
    );
    if members.iter().any(|member| !member.can_be_copied) {
        return Ok(Error::stop(problem).help(format!(
            "`rowtide recopy SOURCE SINK --tables {names}` makes the sink right again"
        )));
    }
    if let Some(remedy) = doubt.remedy {
        let mut copies = lock(&transactions.tenure.setbacks.vain_copies);
        let copies = copies.entry(names).or_default();
        let came_meanwhile = doubt.committed_ms < web.since_ms;
        *copies = if came_meanwhile { *copies + 1 } else { 0 };
        if *copies >= MOST_VAIN_COPIES {
            let problem = format!("{problem}, and it acts too often for copies to keep up");
            return Ok(Error::stop(problem).help(remedy));
        }
    }
    let request = |member: &&Member| Request::Replace {
        table: member.source.clone(),
        reason: format!("a foreign key has acted on it, and {}", doubt.why),
    };
    let requests = Vec::from_iter(members.iter().map(request));
    transactions.give_up_for(&requests).await?;
    Ok(Error::look_again(problem))
}
