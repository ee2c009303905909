//! Keeps etcd refusing writes for as long as the cluster has the annotation of a final snapshot.

use crate::{
    api::{EtcdCluster, Reason, names},
    etcd::{self, Freeze},
    runtime::{
        Context, Key, access,
        backups::{self, FROZEN, Report},
        conditions::Condition,
    },
};
use anyhow::Result;
use kube::ResourceExt;

/// Returns whether nothing is left to watch over. A cluster that should take writes is asked once
/// for each manager and cluster ID, since data that etcdutl restored still has its source's alarm.
pub async fn sync(context: &Context, cluster: &EtcdCluster, report: &mut Report) -> bool {
    let frozen_by = backups::frozen_by(cluster);
    let id = cluster.status.as_ref().and_then(|s| s.cluster_id.clone());
    if frozen_by.is_none() && report.seen_unfrozen == id && report.frozen.is_none() {
        return true;
    }
    let was_frozen = (report.frozen.as_ref()).map_or(cluster.is(FROZEN), |verdict| verdict.holds);
    let outcome = converge(context, cluster, frozen_by.is_some()).await;
    report.seen_unfrozen = id.filter(|_| frozen_by.is_none() && matches!(outcome, Ok(false)));
    let is_frozen = *outcome.as_ref().unwrap_or(&was_frozen);
    let obstacle = outcome.map_or_else(
        |error| format!("{error:#}"),
        |_| match cluster.spec.suspend {
            true => "spec.suspend is set".into(),
            false => "etcd has other alarms that override it; see `kubectl etcd alarm list`".into(),
        },
    );
    report.frozen = match (frozen_by, is_frozen) {
        (Some(snapshot), true) => Some(Condition::yes(
            Reason::FinalSnapshot,
            format!(
                "writes are refused for the final EtcdSnapshot {snapshot}; to allow them again: kubectl annotate etcdcluster -n {} {} {}-",
                cluster.namespace().unwrap_or_default(),
                cluster.name_any(),
                names::FROZEN_ANNOTATION
            ),
        )),
        (Some(_), false) => Some(Condition::no(
            Reason::CannotFreeze,
            format!("writes cannot be stopped: {obstacle}"),
        )),
        (None, true) => Some(Condition::yes(
            Reason::CannotThaw,
            format!("writes cannot be allowed again: {obstacle}"),
        )),
        (None, false) => None,
    };
    report.seen_unfrozen.is_some()
}

/// Returns whether etcd now refuses writes.
async fn converge(context: &Context, cluster: &EtcdCluster, wanted: bool) -> Result<bool> {
    anyhow::ensure!(cluster.is("Available"), "the cluster is not available");
    let key = Key::of(cluster);
    let pods = context.pods.of(&key);
    let serving = (pods.iter())
        .filter(|pod| access::is_member(pod) && pod.labels().contains_key(names::SERVING_LABEL));
    let endpoints = Vec::from_iter(serving.filter_map(|pod| access::endpoint(&key, pod)));
    let security = access::security(context, cluster).await?;
    let members = etcd::Cluster::new(&context.etcd, &endpoints, &security)?;
    let mut found = members.freeze().await?;
    let goal = if wanted {
        Freeze::Enforced
    } else {
        Freeze::Off
    };
    if found != goal && !cluster.spec.suspend {
        let change = |member: etcd::Connection| async move {
            match found {
                Freeze::Lapsed if wanted => member.renew_freeze().await,
                _ => member.set_frozen(wanted).await,
            }
        };
        members.any(change).await?;
        found = members.freeze().await?;
    }
    Ok((found == goal) == wanted)
}
