//! A cluster's ancestry in its status, which carries it from the cluster state to the agents.

use crate::{
    agent_api::{Ancestry, ClusterId, Parent, Rollback},
    api::{EtcdCluster, EtcdClusterStatus, RestoredFrom},
    runtime::conditions,
};

pub fn of(cluster: &EtcdCluster) -> Ancestry {
    cluster.status.as_ref().map(read).unwrap_or_default()
}

/// What keeps a restore from the cluster's own folder to its own past.
pub fn rollback(cluster: &EtcdCluster, replaced_id: Option<u64>) -> Option<Rollback> {
    cluster.spec.backup.as_ref()?;
    Some(Rollback {
        timeline: ClusterId(replaced_id?),
        lineage: cluster.status.as_ref()?.lineage.clone(),
        ancestry: of(cluster),
    })
}

fn read(status: &EtcdClusterStatus) -> Ancestry {
    let parent = status.restored_from.as_ref().and_then(|from| {
        Some(Parent {
            timeline: from.cluster_id.parse().ok()?,
            revision: from.revision,
            time: from.time.0,
        })
    });
    let previous = status.previous_cluster_ids.iter();
    Ancestry {
        parent,
        predecessors: previous.filter_map(|id| id.parse().ok()).collect(),
    }
}

/// A cluster state that was rebuilt may know less than the status, which then keeps the rest.
pub fn publish(known: &Ancestry, status: &mut EtcdClusterStatus) {
    let shown = read(status);
    let padded = |id: &ClusterId| format!("{:016x}", id.0);
    status.restored_from = known.parent.or(shown.parent).map(|parent| RestoredFrom {
        cluster_id: padded(&parent.timeline),
        revision: parent.revision,
        time: conditions::time(parent.time),
    });
    let earlier = (shown.predecessors.iter()).filter(|id| !known.predecessors.contains(id));
    let all = known.predecessors.iter().chain(earlier);
    status.previous_cluster_ids = all.take(Ancestry::REMEMBERED).map(padded).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_keeps_what_a_rebuilt_state_has_forgotten() {
        let mut whole = Ancestry {
            parent: Some(Parent {
                timeline: ClusterId(0xa),
                revision: 7,
                time: "2026-12-25T10:00:00Z".parse().unwrap(),
            }),
            predecessors: vec![ClusterId(0xb)],
        };
        let mut status = EtcdClusterStatus::default();
        publish(&whole, &mut status);
        let rebuilt = Ancestry {
            parent: None,
            predecessors: vec![ClusterId(0xc)],
        };
        publish(&rebuilt, &mut status);
        publish(&rebuilt, &mut status);
        whole.predecessors.insert(0, ClusterId(0xc));
        assert_eq!(read(&status), whole);
        assert_eq!(status.previous_cluster_ids[0], "000000000000000c");
    }
}
