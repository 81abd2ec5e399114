//! Passes on what the sink has made durable, and nothing else.
//!
//! The offsets that we commit are only for show: for a topic that has a place they never count. So
//! a commit that fails or hangs never holds up the pipeline.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowtide_client_kafka::{Cluster, Group, GroupOffsets};
use rowtide_model::settings::Share;
use rowtide_model::{Position, Result, lock};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::position::Progress;

const BETWEEN_COMMITS: Duration = Duration::from_secs(1);
/// How long the end of a run waits for the last commit.
const LAST_COMMIT: Duration = Duration::from_secs(3);

/// Who learns of durable offsets.
pub enum Audience {
    Group(mpsc::UnboundedSender<Progress>, JoinHandle<()>),
    /// A try-out has no checkpoint, and goes on from here after an outage.
    Memory(Arc<Mutex<Progress>>),
    Nobody,
}

impl Audience {
    pub fn group(cluster: Arc<Cluster>, name: String, share: Share) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let showing = show(cluster, (name, share), receiver).in_current_span();
        Self::Group(sender, tokio::spawn(showing))
    }
}

pub struct Acknowledger {
    audience: Audience,
    pending: VecDeque<(Position, Progress)>,
}

impl Acknowledger {
    pub fn new(audience: Audience) -> Self {
        Self {
            audience,
            pending: VecDeque::new(),
        }
    }

    /// Takes note of what a commit of `position` will cover.
    pub fn expect(&mut self, position: Position, changes: Progress) {
        self.pending.push_back((position, changes));
    }

    pub fn durable(&mut self, durable: Position) {
        while let Some((_, changes)) = self.pending.pop_front_if(|it| it.0 <= durable) {
            match &self.audience {
                Audience::Group(sender, _) => drop(sender.send(changes)),
                Audience::Memory(memory) => lock(memory).merge(changes),
                Audience::Nobody => {}
            }
        }
    }

    pub async fn close(&mut self) {
        if let Audience::Group(sender, showing) =
            std::mem::replace(&mut self.audience, Audience::Nobody)
        {
            drop(sender);
            if tokio::time::timeout(LAST_COMMIT, showing).await.is_err() {
                tracing::warn!("the consumer group does not show the last offsets");
            }
        }
    }
}

async fn show(
    cluster: Arc<Cluster>,
    (name, share): (String, Share),
    mut changes: mpsc::UnboundedReceiver<Progress>,
) {
    let (mut group, mut unshown) = (None, Progress::default());
    let (mut open, mut warned) = (true, HashSet::new());
    while open {
        // Gathers changes for a while, unless the run ends.
        let gather = async {
            while let Some(later) = changes.recv().await {
                unshown.merge(later);
            }
        };
        open = tokio::time::timeout(BETWEEN_COMMITS, gather).await.is_err();
        if unshown.topics.is_empty() {
            continue;
        }
        match commit(&mut group, &cluster, (&name, &share), &unshown).await {
            Ok(()) => unshown.topics.clear(),
            Err(error) => {
                let advice = advice(error.code());
                if warned.insert(advice) {
                    tracing::warn!("{}; {advice}", error.message());
                }
                // Only that topic's offsets were refused, and they never will be taken.
                if error.code() == Some("UnknownTopicOrPartition") {
                    unshown.topics.clear();
                }
            }
        }
    }
}

/// We commit without joining, which a group with members refuses as it would a stale member.
fn advice(code: Option<&str>) -> &'static str {
    match code {
        Some(
            "UnknownMemberId" | "IllegalGeneration" | "RebalanceInProgress" | "StaleMemberEpoch",
        ) => "lag tools will be wrong; the group must have no members",
        Some("GroupAuthorizationFailed") => {
            "lag tools will be wrong; this user needs Read on the group"
        }
        _ => "lag tools will be wrong until a commit succeeds",
    }
}

async fn commit(
    group: &mut Option<Group>,
    cluster: &Cluster,
    (name, share): (&str, &Share),
    progress: &Progress,
) -> Result<()> {
    let group = match group {
        Some(group) => group,
        None => group.insert(Group::new(cluster.settings(), name).await?),
    };
    let offsets = progress.topics.iter().flat_map(|(topic, place)| {
        let cursors = (0..).zip(&place.partitions);
        cursors.map(|(partition, cursor)| ((topic.clone(), partition), cursor.next))
    });
    let ours = offsets.filter(|((topic, partition), _)| share.has_partition(topic, *partition));
    match GroupOffsets::from_iter(ours) {
        offsets if offsets.is_empty() => Ok(()),
        offsets => group.commit(offsets).await,
    }
}

#[test]
fn an_outage_is_not_blamed_on_members() {
    assert!(advice(Some("UnknownMemberId")).contains("no members"));
    for code in [None, Some("WaitingForCoordinator"), Some("RequestTimedOut")] {
        assert!(!advice(code).contains("members"));
    }
}
