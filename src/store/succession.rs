//! How a folder's timelines relate: which is the newest, and who may write and prune.
//!
//! Revisions compare only within a timeline, and clocks may be wrong. So a manifest says what its
//! timeline was restored from and which ones it replaced. Times decide only where none says so.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::log::Log;
use super::{Catalog, Manifest};
use crate::agent_api::{Ancestry, ClusterId, LogPoint, Parent};

pub(super) struct Succession(BTreeMap<ClusterId, Facts>);

/// What the folder shows of a timeline that has a snapshot in it.
struct Facts {
    id: ClusterId,
    /// The name of its cluster, where the snapshots give one.
    cluster: Option<String>,
    ancestry: Ancestry,
    /// The timelines that it says it replaced, each with the sequence number of its latest claim.
    claims: BTreeMap<ClusterId, u64>,
    first_snapshot: Timestamp,
    last_snapshot: Timestamp,
    /// The highest revision and the latest time, of the log too.
    end: LogPoint,
    is_final: bool,
}

/// A cluster that wants to write to a folder as its own.
pub struct Writer<'a> {
    pub lineage: &'a str,
    pub timeline: ClusterId,
    pub ancestry: &'a Ancestry,
    pub take_over_from: Option<ClusterId>,
}

/// Why a writer of the right lineage may not write. Only a person can settle it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InUse(String);

/// Puts the newest data first.
pub(super) fn sort(manifests: &mut [Manifest]) {
    // Users and leases change without a revision. The sequence numbers order such snapshots, if
    // all of them have one.
    let state = |manifest: &Manifest| (manifest.cluster_id(), manifest.revision);
    let unnumbered = manifests.iter().filter(|m| m.sequence.is_none());
    let unnumbered = BTreeSet::from_iter(unnumbered.map(state));
    manifests.sort_by_cached_key(|manifest| {
        let is_numbered = !unnumbered.contains(&state(manifest));
        let sequence = manifest.sequence.filter(|_| is_numbered);
        let (time, name) = (manifest.time, manifest.object.clone());
        Reverse((manifest.revision, sequence, time, name))
    });
    let ranks = Succession::of(manifests).ranks();
    manifests.sort_by_key(|manifest| ranks[&manifest.cluster_id()]);
}

impl Succession {
    /// `manifests` have each timeline's newest first.
    pub fn of(manifests: &[Manifest]) -> Self {
        let mut timelines = BTreeMap::new();
        for manifest in manifests {
            let (id, time) = (manifest.cluster_id(), manifest.time);
            let facts = timelines.entry(id).or_insert_with(|| Facts {
                id,
                cluster: manifest.cluster.clone(),
                ancestry: Ancestry::default(),
                claims: BTreeMap::new(),
                first_snapshot: time,
                last_snapshot: time,
                end: LogPoint {
                    revision: manifest.revision.at_least,
                    time,
                },
                is_final: manifest.is_final,
            });
            facts.first_snapshot = facts.first_snapshot.min(time);
            facts.last_snapshot = facts.last_snapshot.max(time);
            facts.end.time = facts.last_snapshot;
            if facts.ancestry.is_empty() {
                facts.ancestry = manifest.ancestry.clone();
            }
            for &other in (manifest.ancestry.predecessors.iter()).chain(&manifest.replaces) {
                let latest = facts.claims.entry(other).or_default();
                *latest = manifest.sequence.unwrap_or(0).max(*latest);
            }
        }
        Self(timelines)
    }

    /// Adds what a timeline's log shows.
    fn extend(&mut self, id: ClusterId, log: LogPoint) {
        if let Some(Facts { end, .. }) = self.0.get_mut(&id) {
            (end.revision, end.time) = (end.revision.max(log.revision), end.time.max(log.time));
        }
    }

    /// Of two that each say that they replaced the other, the later claim wins.
    fn replaces(&self, later: &Facts, earlier: ClusterId) -> bool {
        let reply = (self.0.get(&earlier)).and_then(|earlier| earlier.claims.get(&later.id));
        later.claims.get(&earlier) > reply
    }

    fn has_gone_on(&self, parent: Parent) -> bool {
        self.0.get(&parent.timeline).is_some_and(|facts| {
            facts.end.revision > parent.revision || facts.last_snapshot > parent.time
        })
    }

    fn follows(&self, later: &Facts, earlier: &Facts) -> bool {
        let link = |child: &Facts, id| child.ancestry.parent.filter(|p| p.timeline == id);
        if self.replaces(later, earlier.id) {
            return true;
        }
        if self.replaces(earlier, later.id) || link(earlier, later.id).is_some() {
            return false;
        }
        match link(later, earlier.id) {
            // Under another name it may be a clone, which is no newer for having written last.
            Some(parent) => {
                !self.has_gone_on(parent) && (earlier.is_final || earlier.cluster == later.cluster)
            }
            None => earlier.end.time < later.first_snapshot,
        }
    }

    fn followers(&self, earlier: &Facts) -> usize {
        let others = self.0.values().filter(|other| other.id != earlier.id);
        others.filter(|other| self.follows(other, earlier)).count()
    }

    /// The timelines that no other follows. There are several once a cluster and its clone have
    /// both gone on.
    pub fn newest(&self) -> Vec<ClusterId> {
        let timelines = self.0.values().filter(|facts| self.followers(facts) == 0);
        match Vec::from_iter(timelines.map(|facts| facts.id)) {
            // Wrong clocks can make a circle, and then none is known to be older.
            none if none.is_empty() => self.0.keys().copied().collect(),
            newest => newest,
        }
    }

    /// Each timeline's place, from 0, after all that follow it.
    fn ranks(&self) -> BTreeMap<ClusterId, usize> {
        let mut waiting = Vec::from_iter(self.0.values().map(|t| (self.followers(t), t)));
        let mut ranks = BTreeMap::new();
        let place = |(followers, facts): (usize, &Facts)| (followers, Reverse(facts.end.time));
        while let Some(next) = (0..waiting.len()).min_by_key(|&index| place(waiting[index])) {
            let (_, next) = waiting.remove(next);
            ranks.insert(next.id, ranks.len());
            for (followers, earlier) in &mut waiting {
                *followers -= usize::from(self.follows(next, earlier));
            }
        }
        ranks
    }

    /// These timelines and all that they replaced, the nearest first.
    pub fn with_replaced(&self, mut ids: Vec<ClusterId>) -> Vec<ClusterId> {
        let mut index = 0;
        while let Some(id) = ids.get(index) {
            if let Some(facts) = self.0.get(id) {
                let is_new =
                    |other: &ClusterId| !ids.contains(other) && self.replaces(facts, *other);
                ids.extend(Vec::from_iter(facts.claims.keys().copied().filter(is_new)));
            }
            index += 1;
        }
        ids
    }

    /// The timelines that hold a cluster's past, the nearest first. A parent's belongs to it only
    /// up to the restored point.
    pub fn past(&self, own: ClusterId, known: &Ancestry) -> Vec<(ClusterId, Option<Parent>)> {
        let recorded = |id| self.0.get(&id).map(|facts| &facts.ancestry);
        let mut past = vec![(own, None)];
        let mut next = Some(known).filter(|a| !a.is_empty()).or(recorded(own));
        while let Some(ancestry) = next {
            past.extend(ancestry.predecessors.iter().map(|&id| (id, None)));
            let is_new = |parent: &Parent| past.iter().all(|(id, _)| *id != parent.timeline);
            let parent = ancestry.parent.filter(is_new);
            past.extend(parent.map(|parent| (parent.timeline, Some(parent))));
            next = parent.and_then(|parent| recorded(parent.timeline));
        }
        past
    }

    /// A `takeOverFrom` stays in the spec. It counts once, or two clusters that name each other
    /// would prune each other's backups for ever.
    fn has_taken_back(&self, other: ClusterId, writer: &[ClusterId], ancestry: &Ancestry) -> bool {
        let written = Vec::from_iter(writer.iter().filter_map(|id| self.0.get(id)));
        // Its own claim may be pruned by now. A source claims its clone only in answer to that.
        let is_source = ancestry
            .parent
            .is_some_and(|parent| parent.timeline == other);
        let used = is_source
            || written
                .iter()
                .any(|facts| facts.claims.contains_key(&other));
        used && (self.0.get(&other))
            .is_some_and(|other| writer.iter().any(|&id| self.replaces(other, id)))
    }

    /// The writer's timelines, or the one that stands in its way and why.
    fn admit(&self, writer: &Writer) -> Result<Vec<ClusterId>, (ClusterId, String)> {
        let itself = [&[writer.timeline][..], &writer.ancestry.predecessors].concat();
        let take_over_from = writer
            .take_over_from
            .filter(|&other| !self.has_taken_back(other, &itself, writer.ancestry));
        let told = itself.iter().copied().chain(take_over_from);
        let mut own = self.with_replaced(told.collect());
        let other_that_replaced = |id| {
            let mut others = self.0.values().filter(|facts| !own.contains(&facts.id));
            Some(others.find(|other| self.replaces(other, id))?.id)
        };
        if let Some(other) = itself.iter().find_map(|&id| other_that_replaced(id)) {
            return Err((other, "has taken the folder over from this cluster".into()));
        }
        let Some(parent) = writer.ancestry.parent else {
            return Ok(own);
        };
        let is_newcomer = own.iter().all(|id| !self.0.contains_key(id));
        let sibling = (self.newest().into_iter()).find(|&id| is_newcomer && id != parent.timeline);
        if let Some(other) = other_that_replaced(parent.timeline).or(sibling) {
            let why = format!("came after {}, this cluster's source", parent.timeline);
            return Err((other, why));
        }
        let Some(source) = self
            .0
            .get(&parent.timeline)
            .filter(|source| !own.contains(&source.id))
        else {
            return Ok(own);
        };
        let taken_over = take_over_from.and_then(|id| self.0.get(&id));
        let has_ended = match self.has_gone_on(parent) {
            // Its last snapshot was final: the cluster has moved.
            false => source.is_final,
            true if taken_over.is_some_and(|other| self.follows(other, source)) => true,
            true => {
                let revision = parent.revision;
                let why = format!(
                    "has gone on since this cluster was restored from its revision {revision}"
                );
                return Err((source.id, why));
            }
        };
        own.extend(has_ended.then_some(source.id));
        Ok(self.with_replaced(own))
    }
}

impl Catalog {
    /// With the end of each log, where that can matter: among several timelines, and for `also`.
    pub(super) async fn succession(&self, also: Option<ClusterId>) -> Result<Succession> {
        let mut succession = Succession::of(&self.manifests);
        for id in Vec::from_iter(succession.0.keys().copied()) {
            if (succession.0.len() > 1 || Some(id) == also)
                && let Some(end) = Log::new(&self.folder, id.0).end().await?
            {
                succession.extend(id, end);
            }
        }
        Ok(succession)
    }

    /// Whether the newest snapshot is a final one, and nothing in the folder has gone on from it.
    pub async fn ends_with_final(&self) -> Result<bool> {
        let newest = self.manifests.first();
        let Some(newest) = newest.filter(|m| m.is_final && self.entry(m).is_ok()) else {
            return Ok(false);
        };
        if self.check_is_newest(Some(newest)).is_err() {
            return Ok(false);
        }
        let id = newest.cluster_id();
        let succession = self.succession(Some(id)).await?;
        // A clone's last snapshot stays in the folder for good.
        let ended_before =
            |other: &ClusterId| *other == id || succession.0[other].end.time < newest.time;
        let last = succession.newest();
        Ok(last.contains(&id)
            && last.iter().all(ended_before)
            && succession.0[&id].end.revision <= newest.revision.at_most)
    }

    /// Whether `manifest` is marked final although this folder shows later data of its cluster.
    /// The manifest may come from a copy. A cluster that was restored from it is another cluster.
    pub(super) async fn refutes_final(&self, manifest: &Manifest) -> Result<bool> {
        if !manifest.is_final {
            return Ok(false);
        }
        let id = manifest.cluster_id();
        let mut own = Vec::from_iter(self.newest_of(id).into_iter().chain([manifest]).cloned());
        sort(&mut own);
        let was_rolled_back = |other: &Manifest| other.ancestry.predecessors.contains(&id);
        if own[0].object != manifest.object || self.manifests.iter().any(was_rolled_back) {
            return Ok(true);
        }
        let end = Log::new(&self.folder, id.0).end().await?;
        Ok(end.is_some_and(|end| end.revision > manifest.revision.at_most))
    }

    /// The timelines whose backups are the writer's to prune, its own first. Fails if the folder
    /// is another cluster's.
    pub async fn admit(&self, writer: &Writer<'_>) -> Result<Vec<ClusterId>> {
        self.check_lineage(writer.lineage)?;
        let parent = writer.ancestry.parent.map(|parent| parent.timeline);
        match self.succession(parent).await?.admit(writer) {
            Ok(own) => Ok(own),
            Err((other, why)) if writer.take_over_from == Some(other) => bail!(InUse(format!(
                "{} holds the backups of cluster ID {other}, which {why}; a takeOverFrom counts only once, so back up to another folder",
                self.folder.uri("")
            ))),
            Err((other, why)) => bail!(InUse(format!(
                "{} holds the backups of cluster ID {other}, which {why}; back up to another folder or, \
                 if that cluster is given up, set spec.backup.takeOverFrom (--take-over-from) to {other}",
                self.folder.uri("")
            ))),
        }
    }

    /// As [`Self::admit`], for a timeline by what its snapshots say.
    pub async fn admit_recorded(&self, lineage: &str, timeline: ClusterId) -> Result<()> {
        let Some(newest) = self.newest_of(timeline) else {
            return self.check_lineage(lineage);
        };
        let writer = Writer {
            lineage,
            timeline,
            ancestry: &newest.ancestry,
            take_over_from: None,
        };
        self.admit(&writer).await.map(drop)
    }

    /// The timeline's newest backup, whole or not.
    pub fn newest_of(&self, timeline: ClusterId) -> Option<&Manifest> {
        (self.manifests.iter()).find(|manifest| manifest.cluster_id() == timeline)
    }

    /// The sequence number for a snapshot that comes after all of these.
    pub fn next_sequence(&self) -> u64 {
        let numbers = self.manifests.iter().filter_map(|m| m.sequence);
        numbers.max().unwrap_or(0).saturating_add(1)
    }
}
