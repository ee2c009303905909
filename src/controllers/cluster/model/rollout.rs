//! Whether voluntary work may go on, and what members get meanwhile.

use super::{Fault, Member, Part, Space, Template, View, version};
use crate::{
    api::{MemberSettings, MemberTls, Reason, RolloutPhase, RolloutStatus, change},
    etcd::AlarmKind,
    runtime::{refusals::Write, rollouts::Turn, windows::Openness},
};

/// This feature's part of the observation.
#[derive(Clone, Debug, Default)]
pub struct RolloutFacts {
    pub window: Openness,
    /// The manager limits how many clusters do voluntary work.
    pub is_limited: bool,
    pub follows_catalog: bool,
    /// From the cluster's status.
    pub last: Option<RolloutStatus>,
    /// A person has asked for its changes to start.
    pub is_forced: bool,
    /// A person has resumed its halt.
    pub is_resumed: bool,
    /// The changes that have left other clusters unhealthy. Filled only while its own wait.
    pub halted: Vec<String>,
    pub backup_fails: bool,
    /// For its changes, if they wait for other clusters alone.
    pub turn: Option<Turn>,
}

impl RolloutFacts {
    /// Whether this change takes its turn among the clusters.
    pub fn paces(&self, change: &str) -> bool {
        self.is_limited || (self.follows_catalog && change::is_version(change))
    }

    fn may_hold(&self) -> bool {
        self.window != Openness::Open || self.is_limited || self.follows_catalog
    }
}

impl View<'_> {
    /// Whether this change must wait.
    pub fn holds(&self, change: &str) -> bool {
        let facts = &self.observation.rollout;
        if !facts.may_hold() || !self.state.initialized {
            return false;
        }
        let last = facts.last.as_ref().filter(|last| last.covers(change));
        let must_finish = self.has_member_in_hand() || self.is_between_versions();
        if last.is_some_and(|last| facts.is_forced || (last.has_begun() && must_finish)) {
            return false;
        }
        if [change::VOLUMES, change::DEFRAGMENTATION].contains(&change) && self.needs_room() {
            return false;
        }
        // One that is stuck on an obstacle keeps trying, and takes its turn again afterwards.
        let runs = |it: &RolloutStatus| {
            it.phase == RolloutPhase::Running
                || (it.has_begun() && self.rollout_obstacle().is_some())
        };
        facts.window != Openness::Open || (facts.paces(change) && !last.is_some_and(runs))
    }

    pub fn has_member_in_hand(&self) -> bool {
        self.members.iter().any(|it| !it.healthy || !it.votes())
            || self.members.len() != self.spec.replicas
            || self.state.maintenance.current_member.is_some()
    }

    /// No member can join during a downgrade, and a raft snapshot after every entry is no way to run.
    fn is_between_versions(&self) -> bool {
        let count = |template: &Template| template.settings.options.snapshot_count;
        let asked = count(self.spec.template_for(self.state));
        self.downgrade_target().is_some()
            || self.state.maintenance.raft_snapshot_template.is_some()
            || (asked != Some(1)
                && (self.members.iter()).any(|it| count(&it.state.template) == Some(1)))
    }

    /// The quota is full, or nearly.
    pub fn needs_room(&self) -> bool {
        !self.alarmed(AlarmKind::NoSpace).is_empty()
            || Space::of_answering(self).any(|(_, space)| !space.has_room())
    }

    /// How the members' templates differ from the spec's.
    pub fn template_changes(&self) -> Vec<String> {
        let asked = self.spec.template_for(self.state);
        let mut changes = Vec::new();
        for member in self.members.iter().filter(|it| it.state.template != *asked) {
            changes.extend(differences(&member.state.template, asked));
        }
        changes.sort();
        changes.dedup();
        let facts = &self.observation.rollout;
        let is_behind = |it: &Member| it.has_staying_pod() && !it.runs(asked);
        if changes.is_empty() && self.members.iter().any(is_behind) {
            // The last member has been given its template, and has yet to restart.
            let last = facts
                .last
                .iter()
                .filter(|it| it.phase != RolloutPhase::Done);
            let last = last.flat_map(|it| &it.changes);
            changes.extend(last.filter(|it| change::is_of_template(it)).cloned());
            changes.extend(changes.is_empty().then(|| change::RESTART.into()));
        }
        changes
    }

    /// Whether the members keep their own templates for now.
    pub(super) fn holds_template(&self) -> bool {
        if !self.observation.rollout.may_hold() {
            return false;
        }
        self.template_changes().iter().any(|it| self.holds(it))
    }

    /// What a member gets while the spec's template is held.
    pub(super) fn held_template(&self, member: &Member) -> Template {
        let (own, asked) = (&member.state.template, self.spec.template_for(self.state));
        // A hold ends etcd's downgrade mode, and the older release may then not start.
        let is_below = version::downgraded_from(&self.members, own.version()).is_some();
        let has_worked = member.state.known_good || (own == asked && !is_below);
        let base = if has_worked { own } else { &self.wanted };
        let fault = member.fault().filter(|_| !member.is_lost());
        let lacks_image = fault == Some(Fault::CannotStart) && self.is_known_good(own);
        let fails = member.refused.is_some()
            || matches!(
                fault,
                Some(
                    Fault::OutOfMemory
                        | Fault::Unschedulable
                        | Fault::Crowded
                        | Fault::Crashed
                        | Fault::CannotStart
                )
            );
        let repairs = || [lacks_image, true, false].map(|it| self.repair(base, it));
        let repair = match (has_worked, fails) {
            (true, false) => None,
            _ if !has_worked && repairs().contains(&Some(own.clone())) => Some(own.clone()),
            (_, true) => (self.repair(base, lacks_image)).or_else(|| self.repair(base, false)),
            // Before a downgrade, even a template that never worked is kept.
            (false, false) if base != asked && !self.is_known_good(base) => {
                self.repair(base, false)
            }
            (false, false) => None,
        };
        self.with_urgent(repair.as_ref().unwrap_or(base), !self.is_too_small(member))
    }

    /// `base` with the spec's edits, for a member that fails and has nothing to lose by them. It
    /// keeps its TLS and, unless `with_release`, its release. `None` if a halt may forbid that.
    fn repair(&self, base: &Template, with_release: bool) -> Option<Template> {
        let (facts, asked) = (
            &self.observation.rollout,
            self.spec.template_for(self.state),
        );
        let mut settings = (*asked.settings).clone();
        if !with_release || base.version().series() != asked.version().series() {
            (settings.version, settings.image) = (base.version(), base.settings.image.clone());
        }
        let repair = self.template_of(settings, &base.tls);
        let mut changes = differences(base, &repair);
        changes.retain(|it| change::has_value(it));
        let is_clear = |it: &String| {
            facts.last.iter().any(|last| last.covers(it)) && !facts.halted.contains(it)
        };
        (!changes.is_empty() && changes.iter().all(is_clear)).then_some(repair)
    }

    fn template_of(&self, settings: MemberSettings, tls: &MemberTls) -> Template {
        let asked = self.spec.template_for(self.state);
        match settings == *asked.settings && *tls == *asked.tls {
            true => asked.clone(),
            false => Template::new(settings).with_tls(tls.clone()),
        }
    }

    /// What keeps a healthy cluster from going on with its rollout, until a person ends it.
    pub fn rollout_obstacle(&self) -> Option<(Reason, String)> {
        let facts = &self.observation.rollout;
        let target = self.spec.template_for(self.state).version();
        let backup = version::awaited_backup(self.spec, &self.members, target);
        let backup = backup.filter(|_| facts.backup_fails);
        backup.map(|it| (Reason::WaitingForBackup, it)).or_else(|| {
            let stop = |it: &Member| Write::new("stop", Part::Pod.of(it.name()));
            let refused = (self.members.iter()).find_map(|it| self.observation.refused(&stop(it)));
            refused.map(|it| (Reason::ObjectRefused, it.into()))
        })
    }

    /// `own` with the parts of the spec that cannot wait: certificates and, if `has_volume`, room.
    pub(super) fn with_urgent(&self, own: &Template, has_volume: bool) -> Template {
        let asked = self.spec.template_for(self.state);
        let new_tls = self.observation.security.is_urgent && own.tls != asked.tls;
        let new_quota = has_volume && own.quota() < asked.quota() && self.needs_room();
        if !new_tls && !new_quota {
            return own.clone();
        }
        let mut settings = (*own.settings).clone();
        if new_quota || !self.spec.in_memory() {
            settings.storage = asked.settings.storage.clone();
        }
        if new_quota {
            settings.options.quota_backend_bytes = asked.settings.options.quota_backend_bytes;
        }
        self.template_of(settings, if new_tls { &asked.tls } else { &own.tls })
    }
}

fn differences(own: &Template, asked: &Template) -> Vec<String> {
    // Those options are the operator's own, and part of the change of version.
    let prepares_upgrade = own.settings.options.snapshot_count == Some(1)
        && own.version().series() < asked.version().series();
    let fields = |template: &Template| {
        let mut all = match serde_json::to_value(&*template.settings) {
            Ok(serde_json::Value::Object(all)) => all,
            _ => Default::default(),
        };
        let in_pod = template.settings.storage.in_memory();
        all.retain(|name, _| match name.as_str() {
            "version" | "image" => false,
            "storage" => in_pod,
            "options" => !prepares_upgrade,
            _ => true,
        });
        all
    };
    let (before, after) = (fields(own), fields(asked));
    let names = before.keys().chain(after.keys());
    let changed = names.filter(|name| before.get(*name) != after.get(*name));
    let mut changes = Vec::from_iter(
        changed.map(|name| change::field(name, after.get(name).unwrap_or_default())),
    );
    let release = |it: &Template| change::version(it.version(), &it.settings.image);
    changes.extend(Some(release(asked)).filter(|it| *it != release(own)));
    changes.extend((own.tls != asked.tls).then(|| change::TLS.into()));
    changes.extend(changes.is_empty().then(|| change::RESTART.into()));
    changes
}
