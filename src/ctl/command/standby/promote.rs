//! `promote`: a failover.

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::{patch, serves, wait};
use crate::{
    api::names,
    ctl::{
        client::{Cluster, standby::position},
        follow::Waiting,
        options::{Options, Which},
        term::{self, units},
    },
};

#[derive(Args)]
pub struct Promote {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    waiting: Waiting,
}

const UNFENCED: &str = "This does not stop the old primary. If it still runs, both take writes and the old one's are lost: \
    stop it or cut its clients off first, or use `kubectl etcd switchover`.";

impl Promote {
    pub async fn run(self, options: &Options) -> Result<()> {
        let mut cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        self.waiting.check_can_change(&cluster).await?;
        let (object, title) = (
            cluster.object()?,
            format!("{}/{}", cluster.kube.namespace, cluster.name),
        );
        let has = position(&cluster).await;
        let has = has.with_context(|| {
            format!(
                "{title} is no standby; see `kubectl etcd status {}`",
                cluster.as_arguments()
            )
        })?;
        ensure!(
            object.spec.standby.is_some(),
            "{title} has no spec.standby; put it back, and run this again"
        );
        let status = cluster.status().cloned().unwrap_or_default();
        let own = status.demotion_token.is_some()
            || (status.cluster_id.is_some() && has.revision.is_none());
        let state = has.revision.zip(has.time).map(|(revision, time)| {
            let (moment, lag) = (units::moment(time.0), units::ago(time.0, Timestamp::now()));
            format!("{title} has revision {revision}, and every write until {moment} ({lag}). Later writes are lost, unless it can still read them from the other site's folder.")
        });
        let own = own.then(|| format!("The other site has not been seen to serve. If it has nothing newer, {title} goes on with the data that it stopped with."));
        let state = Vec::from_iter(state.into_iter().chain(own)).join("\n");
        ensure!(
            !state.is_empty(),
            "{title} has no data yet; see `kubectl etcd status {}`",
            cluster.as_arguments()
        );
        term::confirm(
            options,
            &format!(
                "{state}\nThe revision is raised, so clients read everything again.\n{UNFENCED}"
            ),
        )
        .await?;

        let annotations = json!({names::CONFIRM_FAILOVER_ANNOTATION: status.cluster_id});
        let standby = json!({"forcePromotion": true, "promotionToken": null});
        patch(
            &mut cluster,
            json!({"metadata": {"annotations": annotations}, "spec": {"standby": standby}}),
        )
        .await?;
        if !self.waiting.wait {
            return term::show(
                options,
                &cluster.raw,
                format!("The promotion of {title} is left to the operator"),
            );
        }
        wait(&self.waiting, &mut cluster, serves).await?;
        let from = cluster.status().and_then(|it| it.restored_from.as_ref());
        let text = format!(
            "{title} serves, with the data up to revision {}, and grows to its size.\n\
             Put forcePromotion into the manifest, if that is kept elsewhere.\n\
             When the old primary is back, give it spec.standby, and keep its clients away until it is a standby.",
            json!(from.map(|it| it.revision))
        );
        term::show(options, &cluster.raw, text)
    }
}
