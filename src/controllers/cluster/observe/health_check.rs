//! With many clusters, most checks of an idle one ask only the leader.

use crate::{
    api::{EtcdCluster, parse_cluster_id},
    etcd::Consistency,
    runtime::{Context, Key, access},
};
use std::time::Duration;

/// The time that each cluster adds to the pause between full reconciles, which limits them to five
/// a second.
const SHARE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The full reconcile that follows a failed check waits longer.
const TIMEOUT: Duration = Duration::from_millis(500);

/// For how long after a full reconcile the health check is enough.
pub fn suffices_for(context: &Context) -> Duration {
    let clusters = u32::try_from(context.clusters.count()).unwrap_or(u32::MAX);
    let pause = (SHARE * clusters).min(LONGEST_PAUSE);
    // Clusters that started together must not be reconciled together.
    pause.mul_f64(0.6 + 0.4 * fastrand::f64())
}

/// Whether a quorum confirms the cluster and the number of members that the status has.
pub async fn is_steady(context: &Context, key: &Key, cluster: &EtcdCluster) -> bool {
    let confirmed = async {
        // A freeze can lapse, which the member list does not show.
        let status = cluster.status.as_ref().filter(|_| !cluster.is("Frozen"))?;
        let leader = Key::new(&key.namespace, status.leader.as_ref()?);
        let leader = context.pods.get(&leader)?;
        // A change to a node wakes no cluster, and the leadership must move before the node is
        // drained.
        let node = (context.nodes).get(&Key::new("", leader.spec.as_ref()?.node_name.as_ref()?));
        if node.is_some_and(|node| super::pod::is_cordoned(&node)) {
            return None;
        }
        let endpoint = access::endpoint(key, &leader)?;
        let security = access::security(context, cluster).await.ok()?;
        let connection = context.etcd.connection(&endpoint, &security).ok()?;
        let connection = connection.with_timeout(TIMEOUT);
        let list = connection.members(Consistency::Linearizable).await.ok()?;
        let id = parse_cluster_id(status.cluster_id.as_ref()?)?;
        Some(list.cluster_id == id && list.members.len() == status.ready_members as usize)
    };
    confirmed.await == Some(true)
}
