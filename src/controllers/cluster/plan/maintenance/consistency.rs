//! What follows from a comparison of the members' data, and from a CORRUPT alarm.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Fault, Stage, View},
        plan::{
            gate,
            step::{Next, Step},
            wait::{MaintenanceWait, Wait},
        },
    },
    etcd::{Alarm, AlarmKind, Finding, MemberId},
    runtime::conditions::Condition,
};
use jiff::Timestamp;
use std::time::Duration;

/// etcd's check at start stops whichever member starts, be it the good one. That member starts
/// without the check, so that a comparison of all can find the majority.
pub fn skip_initial_check(view: &View) -> Option<Next> {
    let member = view.members.iter().find(|member| {
        member.fault() == Some(Fault::FailedInitialCheck) && member.has_staying_pod()
    })?;
    let (name, permit) = (member.name().to_owned(), gate::idle(view, member)?);
    let message = format!(
        "Restarting {name} without etcd's initial corruption check, to find out which member's data is wrong"
    );
    let mut state = view.state.clone();
    let mut steps = Vec::new();
    if !state.maintenance.unchecked.contains(&name) {
        state.maintenance.unchecked.push(name.clone());
        steps.push(state.into());
    }
    steps.push(Step::DeletePod(permit));
    Next::with_event(steps, Reason::RecreatingPod, message)
}

/// Records who is corrupt. That takes it out of the client Service, and is its reason to leave.
pub fn record(view: &View) -> Option<Next> {
    view.membership?;
    let (maintenance, alarmed) = (
        &view.observation.maintenance,
        view.alarmed(AlarmKind::Corrupt),
    );
    let mut state = view.state.clone();
    let stored = &mut state.maintenance;
    stored.corrupt.retain(|name| is_unfinished(view, name));
    stored.answered.retain(|id| alarmed.contains(id));
    let decided = matches!(
        maintenance.finding,
        Some(Finding::Agree | Finding::Differ(_))
    ) || view.voters().count() == 1;
    let undecided = |name: &String| {
        view.members
            .iter()
            .any(|m| m.name() == name && !(m.healthy && decided))
    };
    stored.unchecked.retain(undecided);
    let named = names(view, &alarmed);
    let (culprits, why) = match &maintenance.finding {
        Some(Finding::Differ(ids)) => (
            names(view, ids),
            "holds data that differs from the majority's",
        ),
        // etcd's own check may have seen history that is compacted by now.
        Some(Finding::Agree)
            if stored.answered.is_empty() && named.len() * 2 < view.voters().count() =>
        {
            (named, "has a CORRUPT alarm")
        }
        _ => (Vec::new(), ""),
    };
    stored.split = match &maintenance.finding {
        Some(Finding::Split(groups)) => Some(describe(view, groups)),
        Some(_) => None,
        None => (stored.split.take())
            .filter(|_| !maintenance.check_interval.is_zero() && view.voters().count() > 1),
    };
    if culprits.is_empty() || !stored.corrupt.is_empty() {
        return (state != *view.state).then(|| Next::Do(vec![state.into()], None));
    }
    let message = format!("Taking {} out of service: it {why}", culprits.join(", "));
    (stored.corrupt, stored.answered) = (culprits, alarmed);
    Next::with_event(vec![state.into()], Reason::MemberCorrupt, message)
}

/// Whether a corrupt member has yet to leave, or its volume to be retained.
fn is_unfinished(view: &View, name: &str) -> bool {
    let volume = view.volume_of(name);
    let unlabelled = volume.is_some_and(|volume| volume.retained.is_none());
    (view.state.member(name)).is_some_and(|member| member.stage != Stage::Retired || unlabelled)
}

/// Disarms the alarms whose cause has left, or else says why they stay.
pub fn disarm(view: &View) -> Option<Next> {
    view.membership?;
    let kind = AlarmKind::Corrupt;
    let alarms = view
        .alarmed(kind)
        .into_iter()
        .map(|member| Alarm { member, kind });
    let steps = alarms.filter_map(|alarm| gate::disarm(view, alarm).map(Step::Disarm));
    let message = "Disarming the CORRUPT alarm, because the corrupt member has left";
    Next::with_event(steps.collect(), Reason::AlarmDisarmed, message.into()).or_else(|| {
        let problem = view.inconsistency()?.message;
        Some(Next::Wait(Wait::Maintenance(
            MaintenanceWait::Inconsistent(problem),
        )))
    })
}

pub fn start_hash_check(view: &View) -> Option<Step> {
    /// How soon a comparison that failed or found no majority is repeated.
    const AGAIN: Duration = Duration::from_secs(60);
    let (facts, check) = (&view.observation.maintenance, view.hash_check()?);
    // Periods are counted from the epoch, so that restarts of the manager neither put the check
    // off nor bring every cluster's on at once.
    let offset = i128::from(crc32c::crc32c(view.state.token.as_bytes()));
    let period = |at: Timestamp| {
        (i128::from(at.as_second()) + offset).checked_div(facts.check_interval.as_secs().into())
    };
    let last = facts
        .last_check
        .as_ref()
        .filter(|last| last.tag == check.tag);
    let due = last.is_none_or(|last| {
        let again =
            (view.suspects_corruption() || last.failed) && view.has_passed(AGAIN, last.started);
        again || period(last.started) != period(view.now)
    });
    // A difference is not forgotten before it has been recorded.
    let unrecorded = match facts.finding {
        Some(Finding::Differ(_)) => !view.spec.suspend,
        Some(Finding::Split(_)) => !view.spec.suspend && view.state.maintenance.split.is_none(),
        _ => false,
    };
    (due && !unrecorded && !facts.comparing).then_some(Step::StartHashCheck(check))
}

fn names(view: &View, ids: &[MemberId]) -> Vec<String> {
    let named = view
        .voters()
        .filter(|m| m.id().is_some_and(|id| ids.contains(&id)));
    named.map(|member| member.name().into()).collect()
}

fn describe(view: &View, groups: &[Vec<MemberId>]) -> String {
    let mut groups = Vec::from_iter(groups.iter().map(|ids| names(view, ids).join(" and ")));
    groups.sort();
    groups.join(" against ")
}

impl View<'_> {
    /// The Degraded condition, if the members' data may differ.
    pub fn inconsistency(&self) -> Option<Condition> {
        let stored = &self.state.maintenance;
        // A suspended cluster records nothing, and still reports.
        let (differing, split) = match &self.observation.maintenance.finding {
            Some(Finding::Differ(ids)) => (names(self, ids), None),
            Some(Finding::Split(groups)) => (Vec::new(), Some(describe(self, groups))),
            _ => (stored.corrupt.clone(), stored.split.clone()),
        };
        if let Some(groups) = split {
            let message = format!(
                "The members hold different data ({groups}) and no majority agrees, so none is replaced; find out which is right, or restore a backup"
            );
            Some(Condition::yes(Reason::Inconsistent, message))
        } else if !differing.is_empty() {
            let mut message = format!("The data of {} is corrupt", differing.join(", "));
            if self.voters().all(|member| member.corrupt) {
                let state = crate::api::names::state_config_map(&self.spec.name);
                message += &format!(
                    ", and no other voter is left; restore a backup, or go on with that data: delete ConfigMap {state}, and run etcdctl alarm disarm"
                );
            }
            Some(Condition::yes(Reason::Inconsistent, message))
        } else {
            self.alarmed(AlarmKind::Corrupt).first()?;
            let message = "etcd has raised a CORRUPT alarm and refuses writes; a member is replaced only if a majority agrees without it";
            Some(Condition::yes(Reason::Corrupt, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::{self, fixture::Fixture};

    #[test]
    fn a_member_that_fails_the_initial_check_stays_and_the_majority_decides() {
        let mut cluster = Fixture::running(serde_json::json!({"version": "3.5.30"}));
        cluster.crash(1, Fault::FailedInitialCheck);
        cluster.record();
        let Next::Do(steps, _) = plan::next(&cluster.0) else {
            panic!()
        };
        let [Step::Record(state), Step::DeletePod(_)] = &steps[..] else {
            panic!("{steps:?}");
        };
        *cluster.state() = (**state).clone();
        cluster.start(1);
        cluster.record();
        let serving = |cluster: &Fixture| {
            let view = cluster.view();
            Vec::from_iter(view.members.iter().map(|member| view.labels(member).1))
        };
        assert_eq!(serving(&cluster), [true, false, true]);
        cluster.state().maintenance.unchecked.push("c-0".into());
        assert_eq!(serving(&cluster), [true, true, true]);

        cluster.0.maintenance.finding = Some(Finding::Differ(vec![MemberId(3)]));
        cluster.record();
        assert_eq!(serving(&cluster), [true, true, false]);
        assert_eq!(cluster.state().maintenance.corrupt, ["c-2"]);
    }
}
