//! `switchover` and `promote`: which of two sites serves.

mod check;
mod promote;
mod switchover;

pub use promote::Promote;
pub use switchover::Switchover;

use anyhow::Result;
use serde_json::Value;

use crate::{
    api::{EtcdCluster, Reason},
    ctl::{
        client::Cluster,
        follow::{Poll, Waiting},
        objects::{Object, kind},
    },
};

/// Fails if the cluster has changed since it was read, unless only its status has.
async fn patch(cluster: &mut Cluster, mut patch: Value) -> Result<()> {
    let seen = cluster.object()?.metadata.clone();
    let now = cluster.kube.get::<EtcdCluster>(&cluster.name).await?;
    anyhow::ensure!(
        now.metadata.generation == seen.generation,
        "the spec of {} has changed meanwhile; run the command again",
        cluster.as_arguments()
    );
    patch["metadata"]["uid"] = seen.uid.into();
    let patched = cluster
        .kube
        .patch(&kind::<EtcdCluster>(), &cluster.name, patch)
        .await?;
    cluster.update(patched);
    Ok(())
}

/// Waits until `is_done` holds of a status that describes the present spec.
async fn wait(
    waiting: &Waiting,
    cluster: &mut Cluster,
    is_done: impl Fn(&EtcdCluster) -> bool,
) -> Result<()> {
    let generation = cluster.object()?.metadata.generation;
    let poll = async || {
        let Some(object) = cluster.kube.find::<EtcdCluster>(&cluster.name).await? else {
            return Ok(Poll::Failed(format!(
                "{} was deleted",
                cluster.as_arguments()
            )));
        };
        Ok(judge(object, generation, &is_done))
    };
    let done = waiting.quickly().until(1, poll).await?;
    cluster.update(done);
    Ok(())
}

fn judge(
    object: Object<EtcdCluster>,
    generation: Option<i64>,
    is_done: impl Fn(&EtcdCluster) -> bool,
) -> Poll {
    let working = |message: &str| Poll::Working {
        done: 0,
        message: message.into(),
    };
    if object.metadata.generation != generation {
        return Poll::Failed(
            "the spec was changed meanwhile, as by a GitOps tool; see `kubectl etcd status`".into(),
        );
    }
    let Some(ready) = (object.condition("Ready")).filter(|it| it.observed_generation == generation)
    else {
        return working("waiting for the operator");
    };
    match Reason::of(&ready.reason) {
        _ if is_done(&object) => Poll::Done(object.raw.into()),
        Reason::DemotionRefused | Reason::PromotionRefused => Poll::Failed(ready.message.clone()),
        _ => working(&ready.message),
    }
}

fn serves(cluster: &EtcdCluster) -> bool {
    cluster.standby().is_none() && cluster.is("Available")
}
