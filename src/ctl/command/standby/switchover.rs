//! `switchover`: edits the two EtcdClusters in turn, as a person could. Run again, it goes on from
//! where it was.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

use super::{check, patch, serves, wait};
use crate::{
    api::{EtcdCluster, EtcdSnapshot, Reason, Standby, names},
    ctl::{
        client::Cluster,
        follow::Waiting,
        objects::{kind, readable},
        options::{Options, Which},
        term,
    },
};

#[derive(Args)]
#[command(group = ArgGroup::new("to").required(true).multiple(true))]
pub struct Switchover {
    #[command(flatten)]
    which: Which,
    /// The kubeconfig's context of the standby
    #[arg(long, group = "to", value_name = "CONTEXT")]
    to_context: Option<String>,
    /// The standby's namespace [default: as -n, else its context's]
    #[arg(long, group = "to", value_name = "NAMESPACE")]
    to_namespace: Option<String>,
    /// The standby's name [default: the same]
    #[arg(long, group = "to", value_name = "NAME")]
    to_cluster: Option<String>,
    /// Go on although the standby has a CA or EtcdUser Secrets of its own, which its clients then need
    #[arg(long)]
    new_credentials: bool,
    #[command(flatten)]
    waiting: Waiting,
}

const UNFINISHED: &str = "the switchover does not finish by itself, so run this again or undo the primary's spec.standby";

impl Switchover {
    pub async fn run(self, options: &Options) -> Result<()> {
        ensure!(
            self.waiting.wait,
            "a switchover needs this command at each step; to do without it, edit the two manifests"
        );
        ensure!(
            options.pod.is_none() && !options.all_namespaces,
            "a switchover takes neither -p nor -A; use -n"
        );
        let mut from = Cluster::open(options, self.which.cluster.as_deref()).await?;
        let there = Options {
            context: self.to_context.clone().or(options.context.clone()),
            namespace: self.to_namespace.clone().or(options.namespace.clone()),
            ..options.clone()
        };
        let to = Cluster::open(&there, Some(self.to_cluster.as_ref().unwrap_or(&from.name))).await;
        let mut to = to.context("find the standby")?;
        ensure!(
            from.object()?.uid() != to.object()?.uid(),
            "that is the same cluster; name the standby with --to-context"
        );
        self.waiting.check_can_change(&from).await?;
        self.waiting.check_can_change(&to).await?;

        if !check::is_promoted_from(&to, &from) {
            if from.object()?.standby().is_none() {
                self.demote(&mut from, &mut to).await?;
            }
            self.hand_over(&mut from, &mut to).await?;
        }
        wait(&self.waiting, &mut to, serves).await?;
        let revision = to
            .status()
            .and_then(|it| Some(it.restored_from.as_ref()?.revision));
        let text = format!(
            "{} serves from revision {}, and grows to its size. {} follows it.\n\
             Put both changes of spec.standby into the manifests, if they are kept elsewhere.",
            title(&to),
            json!(revision),
            title(&from),
        );
        term::show(options, &to.raw, text)
    }

    /// Writes stop only once the standby has the snapshot.
    async fn demote(&self, from: &mut Cluster, to: &mut Cluster) -> Result<()> {
        let object = from.object()?;
        let is_held = object
            .annotations()
            .contains_key(names::HOLD_DEMOTION_ANNOTATION);
        if object.is_to_follow() && !is_held {
            return check::follows(from, to);
        }
        check::follows(from, to)?;
        let standby = self.source_for(from, to).await?;
        check::suits_clients(from, to, self.new_credentials).await?;
        check::restores_no_keys(from).await?;
        let question = format!(
            "{} stops serving and becomes the standby of {}. Writes are refused for some seconds, and none is lost.",
            title(from),
            title(to)
        );
        term::confirm(&from.options, &question).await?;
        let mut standby = json!(standby);
        (standby["promotionToken"], standby["forcePromotion"]) = Default::default();
        let hold = |value| json!({"annotations": {names::HOLD_DEMOTION_ANNOTATION: value}});
        patch(
            from,
            json!({"metadata": hold(Some("true")), "spec": {"standby": standby}}),
        )
        .await?;

        let is_held = |it: &EtcdCluster| {
            it.condition("Ready")
                .is_some_and(|it| it.reason == Reason::DemotionHeld)
        };
        wait(&self.waiting, from, is_held)
            .await
            .context(UNFINISHED)?;
        let taken = snapshot_time(from).await?;
        term::info("Waiting for the standby to take up the snapshot; writes go on");
        let has_it = |it: &EtcdCluster| {
            it.is("Ready") && it.standby().is_some_and(|it| it.snapshot_time >= taken)
        };
        wait(&self.waiting, to, has_it).await.context(UNFINISHED)?;
        patch(from, json!({"metadata": hold(None)})).await
    }

    async fn hand_over(&self, from: &mut Cluster, to: &mut Cluster) -> Result<()> {
        let token = |it: &EtcdCluster| it.status.as_ref()?.demotion_token.clone();
        // A standby that has settled without a token will publish none.
        let is_demoted =
            |it: &EtcdCluster| token(it).is_some() || (it.standby().is_some() && it.is("Ready"));
        wait(&self.waiting, from, is_demoted)
            .await
            .context(UNFINISHED)?;
        let token = token(from.object()?).with_context(|| {
            format!(
                "{} is a standby, and has no demotionToken; run this on the cluster that serves",
                title(from)
            )
        })?;
        check::follows(from, to)?;
        patch(to, json!({"spec": {"standby": {"promotionToken": token}}})).await
    }

    /// What the old primary is to follow: what it followed before, or else the standby's own folder.
    async fn source_for(&self, from: &Cluster, to: &Cluster) -> Result<Standby> {
        let backup = to
            .object()?
            .spec
            .backup
            .as_ref()
            .context("the standby has no spec.backup")?;
        let standby = from
            .object()?
            .spec
            .standby
            .clone()
            .unwrap_or_else(|| Standby {
                source: backup.destination.clone(),
                identity_secret_ref: backup.identity().cloned(),
                ..Standby::default()
            });
        check::can_read(from, &standby, backup).await?;
        Ok(standby)
    }
}

fn title(cluster: &Cluster) -> String {
    let context = cluster
        .options
        .context
        .as_ref()
        .map(|it| format!(" in {it}"));
    format!(
        "{}/{}{}",
        cluster.kube.namespace,
        cluster.name,
        context.unwrap_or_default()
    )
}

/// Whichever folder the standby follows has a snapshot of the demotion from this time or later.
async fn snapshot_time(cluster: &Cluster) -> Result<Option<Time>> {
    let mut all = readable::<EtcdSnapshot>(&cluster.owned(&kind::<EtcdSnapshot>()).await?);
    all.retain(|it| {
        it.annotations()
            .get(names::CAUSE_ANNOTATION)
            .is_some_and(|it| it == names::SWITCHOVER)
    });
    let folders = cluster.object()?.spec.backup_folders();
    let mut newest =
        BTreeMap::from_iter(folders.iter().map(|it| (it.destination.folder_id(), None)));
    for snapshot in all {
        if let Some(newest) = snapshot
            .destination()
            .and_then(|it| newest.get_mut(&it.folder_id()))
        {
            *newest = newest
                .take()
                .max(snapshot.status.and_then(|it| it.artifact?.time));
        }
    }
    Ok(newest.into_values().min().flatten())
}
