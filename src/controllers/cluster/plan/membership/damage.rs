//! Has the files of a crashing member read. On some damage etcd dies with a stack dump or a nil
//! pointer, and it says the same of a blank volume as of one that it cannot read.

use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Fault, FileCheck, Stage, View},
        plan::step::{Next, Step},
    },
};
use std::time::Duration;

const TRY_AGAIN: Duration = Duration::from_secs(30);

pub fn check(view: &View) -> Option<Next> {
    // A restore reads the volumes itself.
    let possible = view.observation.maintenance.has_agents
        && !view.spec.in_memory()
        && view.state.restores.current.is_none();
    view.members.iter().find_map(|m| {
        m.pod().filter(|pod| !pod.terminating)?;
        let member = m.name().to_owned();
        if let Some(check) = view.observation.maintenance.checks.get(&member) {
            let again = matches!(check, FileCheck::Failed(at) if view.has_passed(TRY_AGAIN, *at));
            let end = (m.healthy || again).then_some(Step::EndCheck { member });
            return Next::quietly(view.observation.unskipped(end));
        }
        let has_files =
            m.state.stage == Stage::Established && m.volume().is_some_and(|v| !v.terminating);
        if !possible || !has_files || m.fault() != Some(Fault::Crashed) {
            return None;
        }
        let message = format!("Checking the files of {member}, which {}", m.problem());
        Next::with_event(
            view.observation.unskipped([Step::CheckFiles { member }]),
            Reason::CheckingFiles,
            message,
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;

    #[test]
    fn an_unexplained_crash_gets_one_check_and_only_damage_replaces_the_member() {
        let mut cluster = Fixture::running(serde_json::json!({"version": "3.6.14"}));
        cluster.0.maintenance.has_agents = true;
        cluster.crash(1, Fault::Crashed);
        cluster.record();
        assert_eq!(cluster.reason(), "CheckingFiles");
        cluster
            .0
            .maintenance
            .checks
            .insert("c-1".into(), FileCheck::Failed(cluster.0.now));
        assert_eq!(cluster.reason(), "WaitingForMember");
        cluster.0.now += TRY_AGAIN;
        assert!(check(&cluster.view()).is_some());
        cluster
            .0
            .maintenance
            .checks
            .insert("c-1".into(), FileCheck::NoDamage);
        assert_eq!(cluster.reason(), "WaitingForMember");
        cluster
            .0
            .maintenance
            .checks
            .insert("c-1".into(), FileCheck::Damage("it is empty".into()));
        cluster.record();
        assert_eq!(cluster.reason(), "RemovingMember");

        cluster.start(1);
        let Some(Next::Do(steps, _)) = check(&cluster.view()) else {
            panic!()
        };
        assert!(matches!(steps[..], [Step::EndCheck { .. }]));
    }
}
