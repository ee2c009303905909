//! What follows from a comparison of the members' data, and from a CORRUPT alarm.

use super::{
    step::{Plan, Step},
    view::View,
    wait::Wait,
};
use crate::{
    cluster::care::{Action, Hold},
    control::conditions::Verdict,
    etcd::{Alarm, AlarmKind, Finding, MemberId},
};

/// Records who is corrupt. That takes it out of the client Service, and is its reason to leave.
pub fn judge(view: &View) -> Option<Plan> {
    view.membership?;
    let (care, accused) = (&view.observation.care, view.accused(AlarmKind::Corrupt));
    let mut roster = view.roster.clone();
    let notes = &mut roster.care;
    notes
        .corrupt
        .retain(|name| view.roster.seat(name).is_some());
    notes.answered.retain(|id| accused.contains(id));
    let named = names(view, &accused);
    let (culprits, why) = match &care.finding {
        Some(Finding::Differ(ids)) => (names(view, ids), "holds other data than the majority"),
        // etcd's own check may have seen history that is compacted by now.
        Some(Finding::Agree)
            if notes.answered.is_empty() && named.len() * 2 < view.voters().count() =>
        {
            (named, "has a CORRUPT alarm")
        }
        _ => (Vec::new(), ""),
    };
    notes.split = match &care.finding {
        Some(Finding::Split(groups)) => Some(describe(view, groups)),
        Some(_) => None,
        None => (notes.split.take()).filter(|_| care.compares && view.voters().count() > 1),
    };
    if culprits.is_empty() || !notes.corrupt.is_empty() {
        return (roster != *view.roster).then(|| Plan::Do(vec![roster.into()], None));
    }
    let message = format!("taking {} out of service: it {why}", culprits.join(", "));
    (notes.corrupt, notes.answered) = (culprits, accused);
    Plan::noting(vec![roster.into()], "MemberCorrupt", message)
}

/// Lifts the alarms whose cause has left, or else says why they stay.
pub fn settle(view: &View) -> Option<Plan> {
    let (membership, notes) = (view.membership?, &view.roster.care);
    let sound = view.observation.care.finding == Some(Finding::Agree);
    // An alarm for member 0 is etcd's way to say that it found no majority.
    let has_left = |id: MemberId| id.0 != 0 && membership.get(id).is_none() && sound;
    let kind = AlarmKind::Corrupt;
    let spent = (view.accused(kind).into_iter())
        .filter(|id| notes.corrupt.is_empty() && (notes.answered.contains(id) || has_left(*id)));
    let steps =
        Vec::from_iter(spent.map(|member| Step::Care(Action::Disarm(Alarm { member, kind }))));
    if steps.is_empty() {
        let trouble = view.inconsistency()?.message;
        return Some(Plan::Wait(Wait::Care(Hold::Inconsistent(trouble))));
    }
    let message = "lifting the CORRUPT alarm, because the corrupt member has left";
    Plan::noting(steps, "AlarmDisarmed", message.into())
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
    /// The Degraded condition, if the members' data is in doubt.
    pub fn inconsistency(&self) -> Option<Verdict> {
        let notes = &self.roster.care;
        // A suspended cluster records nothing, and still reports.
        let (differing, split) = match &self.observation.care.finding {
            Some(Finding::Differ(ids)) => (names(self, ids), None),
            Some(Finding::Split(groups)) => (Vec::new(), Some(describe(self, groups))),
            _ => (notes.corrupt.clone(), notes.split.clone()),
        };
        if let Some(groups) = split {
            let message = format!(
                "the members hold different data ({groups}) and no majority agrees, so none is replaced: find out which is right, or restore a backup"
            );
            Some(Verdict::yes("Inconsistent", message))
        } else if !differing.is_empty() {
            let message = format!("the data of {} is corrupt", differing.join(", "));
            Some(Verdict::yes("Inconsistent", message))
        } else {
            self.accused(AlarmKind::Corrupt).first()?;
            let message = "etcd has raised a CORRUPT alarm and refuses writes; a member is replaced only if a majority agrees without it";
            Some(Verdict::yes("Corrupt", message))
        }
    }
}
