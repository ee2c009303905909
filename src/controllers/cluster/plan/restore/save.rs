//! The snapshot of the old cluster's last state, with which a rollback can be undone.

use super::Run;
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Backups, Check, LastSnapshot},
        plan::step::{Next, Step},
    },
};
use jiff::Timestamp;
use std::time::Duration;

const TO_SAVE: Duration = Duration::from_mins(10);
/// From its start. The old members have served all the while.
const OUT_OF_DATE: Duration = Duration::from_mins(15);
const FOR_QUORUM: Duration = Duration::from_mins(5);
/// A forced rollback still waits for an election or a missed answer.
const FOR_QUORUM_FORCED: Duration = Duration::from_secs(20);

impl Run<'_> {
    /// Puts the old cluster's state into its backup folder, unless the log does. Gives a warning if
    /// the rollback may go on without, or else the plan. `built` is when the new data was ready.
    pub(super) fn save(&self, built: Timestamp) -> Result<Option<String>, Option<Next>> {
        let (view, facts) = (self.view, &self.view.observation.restores);
        let needed = matches!(
            facts.backups,
            Backups::Snapshots | Backups::Continuous { healthy: false }
        );
        if !needed || self.record.recover || !view.state.initialized {
            return Ok(None);
        }
        let may_skip = self.is_forced() || Check::LastSnapshot.is_off();
        let for_quorum = match may_skip {
            true => FOR_QUORUM_FORCED,
            false => FOR_QUORUM,
        };
        let warning = |cause| format!("the old cluster's last state has no snapshot: {cause}");
        let cause = match &facts.last_snapshot {
            Some(LastSnapshot::Complete(began)) if view.has_passed(OUT_OF_DATE, *began) => {
                "the snapshot that was taken is out of date"
            }
            Some(LastSnapshot::Complete(_)) => return Ok(None),
            Some(LastSnapshot::Failed(cause)) => cause,
            None if view.membership.is_some() => {
                match view.observation.refused(&Step::TakeLastSnapshot.write()) {
                    Some(cause) if view.has_passed(for_quorum, built) => cause,
                    _ => return Err(Next::quietly(vec![Step::TakeLastSnapshot])),
                }
            }
            _ if view.membership.is_none() && view.is_quorum_gone() => {
                return Ok(Some(warning("its quorum is permanently lost")));
            }
            Some(LastSnapshot::Running(began)) if view.has_passed(TO_SAVE, *began) => {
                "it took too long"
            }
            Some(LastSnapshot::Running(_)) => {
                return Err(self.wait(Reason::Saving, "Taking a last snapshot of the old cluster"));
            }
            None if view.has_passed(for_quorum, built) => "no quorum answers",
            None => {
                let doing = "Waiting for a quorum of the old cluster, to take a last snapshot; \
                             set spec.force to go on without one";
                return Err(self.wait(Reason::Saving, doing));
            }
        };
        if may_skip {
            return Ok(Some(warning(cause)));
        }
        let message = format!(
            "Nothing was replaced, because {}; create the EtcdRestore again, with spec.force to accept that the rollback cannot be undone",
            warning(cause)
        );
        Err(self.abandon(Reason::SnapshotFailed, message))
    }
}
