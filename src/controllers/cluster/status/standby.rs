//! What being a standby adds to a cluster's status.

use crate::{
    api::{EtcdClusterStatus, Reason, StandbyStatus},
    controllers::cluster::{model::View, plan::step::Next},
    runtime::conditions::Condition,
};
use jiff::SignedDuration;

/// How far a standby's time moves before that is worth a write.
const STEP: SignedDuration = SignedDuration::from_mins(1);

pub fn publish(view: &View, status: &mut EtcdClusterStatus) {
    status.demotion_token = view.demotion_token().map(String::from);
    let shown = status.standby.take().unwrap_or_default();
    if view.state.standby.following().is_none() {
        return;
    }
    status.endpoints.clear();
    let is_of_members = |kind: &str| {
        [
            "SpaceHealthy",
            "PlacementHealthy",
            "LatencyHealthy",
            "VersionSafe",
        ]
        .contains(&kind)
    };
    status.conditions.retain(|it| !is_of_members(&it.type_));
    let Some(report) = view.observation.standby.reported() else {
        status.standby = Some(shown);
        return;
    };
    let new = report
        .data
        .as_ref()
        .map(StandbyStatus::from)
        .unwrap_or_default();
    let moved_little = (new.time.as_ref().zip(shown.time.as_ref())).is_some_and(|(new, shown)| {
        new.0.duration_since(shown.0) < STEP
            && view.now.duration_since(shown.0) < view.observation.standby.allowed_lag
    });
    let same_base =
        (&new.cluster_id, &new.snapshot_time) == (&shown.cluster_id, &shown.snapshot_time);
    status.standby = Some(if moved_little && same_base {
        shown
    } else {
        new
    });
}

/// A standby is never available, and is degraded while it is behind.
pub fn amend(view: &View, plan: &Next, available: &mut Condition, degraded: &mut Condition) {
    let is_running = view.state.standby.following().is_some() && view.spec.replicas > 0;
    let Some(wait) = view.between_roles().filter(|_| is_running) else {
        return;
    };
    *available = Condition::no(wait.reason(), wait.to_string());
    *degraded = match plan {
        Next::Wait(wait) if wait.reason() == Reason::StandbyBehind => {
            Condition::yes(wait.reason(), wait.to_string())
        }
        _ if view.observation.is_standby_behind() => {
            Condition::yes(Reason::StandbyBehind, "The standby is behind")
        }
        _ => Condition::no(Reason::Standby, "The standby is not behind"),
    };
}
