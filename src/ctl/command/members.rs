//! The commands on membership. The operator removes members that it did not add and replaces those that it
//! misses, so these commands ask it instead of etcd.

use std::slice::from_ref;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject};
use serde_json::json;

use crate::{
    api::{EtcdCluster, EtcdMember, Reason, names},
    ctl::{
        client::{Cluster, Kube, bare_name},
        follow::Waiting,
        objects::{Meta, Object, kind},
        options::{Options, Which},
        term::{self, PLAIN, Table, paint},
    },
    etcd::{Consistency, MemberId},
};

pub async fn list(which: Which, options: &Options) -> Result<()> {
    let cluster = Cluster::open(options, which.cluster.as_deref()).await?;
    let (link, _) = cluster.best().await?;
    let mut members = link
        .call(link.etcd.members(Consistency::Local))
        .await?
        .members;
    members.sort_by_key(|member| (member.name.len(), member.name.clone()));
    // The columns of cozystack's plugin, which scripts read.
    let mut table = Table::new("ID, HOSTNAME, PEER URLS, CLIENT URLS, LEARNER");
    let mut items = Vec::new();
    for member in &members {
        table.row(vec![
            member.id.to_string(),
            paint(PLAIN, &member.name),
            paint(PLAIN, member.peer_urls.join(",")),
            paint(PLAIN, member.client_urls.join(",")),
            member.is_learner.to_string(),
        ]);
        items.push(json!({
            "id": member.id.to_string(),
            "name": member.name,
            "peerURLs": member.peer_urls,
            "clientURLs": member.client_urls,
            "learner": member.is_learner,
        }));
    }
    term::show(options, &json!({"items": items}), table)
}

#[derive(Args)]
pub struct Restart {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    waiting: Waiting,
}

impl Restart {
    pub async fn run(self, options: &Options) -> Result<()> {
        ensure!(
            options.pod.is_none(),
            "restart takes every member in turn; to restart one, delete its Pod"
        );
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        self.waiting.check_can_change(&cluster).await?;
        let name = &cluster.name;
        if cluster.replicas()? < 3 && !cluster.object()?.spec.members.storage.in_memory() {
            let outage = format!(
                "{name} has fewer than three members, so it is unavailable while each restarts."
            );
            term::confirm(options, &outage).await?;
        }
        let request =
            json!({"metadata": {"annotations": {names::RESTART_ANNOTATION: Timestamp::now()}}});
        let object = cluster
            .kube
            .patch(&kind::<EtcdCluster>(), name, request)
            .await?;
        if !self.waiting.wait {
            return term::show(
                options,
                &object,
                format!("The operator will restart {name}"),
            );
        }
        let object = self.waiting.settled(&cluster, &cluster.pods).await?;
        term::show(
            options,
            &object,
            format!("Restarted every member of {name}"),
        )
    }
}

#[derive(Args)]
pub struct Add {
    /// The EtcdCluster. A peer URL is added to etcd as a learner, where no operator would remove it
    #[arg(value_name = "CLUSTER|URL")]
    cluster: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

impl Add {
    pub async fn run(self, options: &Options) -> Result<()> {
        if let Some(url) = self.cluster.as_deref().filter(|word| word.contains("://")) {
            return add_by_hand(&Cluster::open(options, None).await?, url.trim()).await;
        }
        let mut cluster = Cluster::open(options, self.cluster.as_deref()).await?;
        self.waiting.check_can_change(&cluster).await?;
        let replicas = cluster.replicas()? + 1;
        scale(&mut cluster, replicas).await?;
        if !self.waiting.wait {
            return term::show(options, &cluster.raw, "The operator will add a member");
        }
        let object = self.waiting.settled::<Pod>(&cluster, &[]).await?;
        term::show(
            options,
            &object,
            format!("{} has {replicas} members", cluster.name),
        )
    }
}

async fn add_by_hand(cluster: &Cluster, url: &str) -> Result<()> {
    let unmanaged = cluster.object().is_ok_and(|it| it.spec.suspend)
        || cluster
            .kube
            .find_raw(&kind::<EtcdCluster>(), &cluster.name)
            .await?
            .is_none();
    ensure!(
        unmanaged,
        "the operator would remove {url} as an unmanaged member, so it was not added; `kubectl etcd add-member {}` grows the cluster, and spec.suspend allows members added by hand",
        cluster.as_arguments()
    );
    let (link, _) = cluster.with_quorum().await?;
    let id = link.call(link.etcd.add_learner(url)).await?;
    term::info(format_args!(
        "{id} is a learner, so that it costs no quorum; once it runs: etcdctl member promote {id}"
    ));
    let data = json!({"id": id.to_string(), "peerURLs": [url], "learner": true});
    term::show(&cluster.options, &data, "Member successfully added")
}

async fn scale(cluster: &mut Cluster, replicas: u64) -> Result<()> {
    let patch =
        json!({"metadata": {"uid": cluster.object()?.uid()}, "spec": {"replicas": replicas}});
    cluster.update(
        cluster
            .kube
            .patch(&kind::<EtcdCluster>(), &cluster.name, patch)
            .await?,
    );
    term::info(format_args!(
        "spec.replicas is now {replicas}; if a manifest sets it, change that too"
    ));
    if replicas.is_multiple_of(2) {
        term::warn(&format!(
            "{replicas} members survive no more failures than {}",
            replicas - 1
        ));
    }
    Ok(())
}

#[derive(Args)]
pub struct Replace {
    /// The member's name, or its ID in hex
    member: String,
    #[command(flatten)]
    waiting: Waiting,
}

impl Replace {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (mut cluster, member) = locate(options, &self.member).await?;
        let member = member.with_context(|| no_such_member(&cluster, &self.member))?;
        let removal = Removal {
            shrink: false,
            waiting: self.waiting,
        };
        term::confirm(options, &removal.prepare(&cluster, &member).await?).await?;
        removal.execute(&mut cluster, member).await
    }
}

#[derive(Args)]
pub struct Remove {
    /// The member's ID in hex, or its name
    member: String,
    #[command(flatten)]
    removal: Removal,
}

impl Remove {
    pub async fn run(self, options: &Options) -> Result<()> {
        self.removal.remove(options, &self.member).await
    }
}

#[derive(Args)]
pub struct Removal {
    /// Lower spec.replicas by one, so that no new member takes its place
    #[arg(long)]
    shrink: bool,
    #[command(flatten)]
    waiting: Waiting,
}

impl Removal {
    pub async fn leave(self, options: &Options) -> Result<()> {
        let pod = options.pod.as_deref();
        self.remove(options, pod.context("name the member that leaves with -p")?)
            .await
    }

    async fn remove(self, options: &Options, word: &str) -> Result<()> {
        let (mut cluster, member) = locate(options, word).await?;
        let Some(member) = member else {
            return remove_by_hand(&cluster, word).await;
        };
        let mut loss = self.prepare(&cluster, &member).await?;
        if !self.shrink {
            loss += " --shrink would leave its place empty.";
        }
        term::confirm_unless_scripted(options, &loss).await?;
        self.execute(&mut cluster, member).await
    }

    /// Refuses what cannot work, and says what the rest costs.
    async fn prepare(&self, cluster: &Cluster, member: &EtcdMember) -> Result<String> {
        self.waiting.check_can_change(cluster).await?;
        let available = cluster.object()?.condition("Available");
        ensure!(
            available.is_none_or(|it| it.reason != Reason::QuorumLost),
            cluster.no_quorum()
        );
        let (name, replicas) = (member.name(), cluster.replicas()?);
        ensure!(
            !self.shrink || replicas > 1,
            "{name} is the last member; to stop it and keep its data, scale to 0"
        );
        let volume = member.status.as_ref().and_then(|it| it.pvc_name.as_ref());
        let volume = volume.map(|claim| format!(", and its volume {claim} is deleted"));
        let after = match self.shrink {
            true => format!("The cluster shrinks to {}.", replicas - 1),
            false => format!("A new member takes its place, since spec.replicas is {replicas}."),
        };
        let (namespace, cluster) = (member.namespace(), &cluster.name);
        Ok(format!(
            "{name} leaves {namespace}/{cluster} once that is safe{}. {after}",
            volume.unwrap_or_default()
        ))
    }

    async fn execute(&self, cluster: &mut Cluster, member: Object<EtcdMember>) -> Result<()> {
        // Deleted first, or the operator would choose which member to remove.
        cluster
            .kube
            .delete(&kind::<EtcdMember>(), &member.raw, DeleteParams::default())
            .await?;
        if self.shrink {
            scale(cluster, cluster.replicas()? - 1).await?;
        }
        let (name, options) = (member.name(), &cluster.options);
        if !self.waiting.wait {
            return term::show(
                options,
                &member.raw,
                format!("The operator will remove {name}"),
            );
        }
        // The Pod outlasts the EtcdMember, unless there is none.
        let object = match cluster.pod(name) {
            Some(pod) => self.waiting.settled(cluster, from_ref(pod)).await?,
            None => {
                self.waiting
                    .settled(cluster, from_ref(&member.typed))
                    .await?
            }
        };
        cluster.refresh().await?;
        let staying = cluster.pods.iter().filter(|pod| !pod.is_terminating());
        let staying = Vec::from_iter(staying.map(Meta::name)).join(", ");
        let text = format!("{name} has left; the members are {staying}");
        term::show(&cluster.options, &object, text)
    }
}

/// The cluster of a member that is given by name or ID, and its EtcdMember if it has one.
async fn locate(options: &Options, word: &str) -> Result<(Cluster, Option<Object<EtcdMember>>)> {
    let kube = Kube::connect(options).await?;
    let (name, id) = (bare_name(word).ok(), word.parse::<MemberId>().ok());
    let mut members = kube.list_raw(&kind::<EtcdMember>(), "").await?;
    // Read by itself, so that a member that cannot be parsed is still found and then named.
    let id_of = |it: &DynamicObject| it.data["status"]["memberID"].as_str()?.parse().ok();
    members.retain(|member| Some(member.name()) == name || (id.is_some() && id == id_of(member)));
    ensure!(
        members.len() < 2,
        "several namespaces have a member {word}; choose one with -n"
    );
    let Some(member) = members.pop() else {
        return Ok((Cluster::open(options, None).await?, None));
    };
    let member = Object::<EtcdMember>::parse(member)?;
    let options = Options {
        namespace: Some(member.namespace().into()),
        all_namespaces: false,
        ..options.clone()
    };
    let cluster = Cluster::open(&options, Some(&member.spec.cluster_name)).await?;
    Ok((cluster, Some(member)))
}

fn no_such_member(cluster: &Cluster, word: &str) -> String {
    let (name, arguments) = (&cluster.name, cluster.as_arguments());
    format!("{name} has no member {word}; `kubectl etcd members {arguments}` lists them")
}

/// For a member that has no EtcdMember. etcd itself refuses a removal that would cost its quorum.
async fn remove_by_hand(cluster: &Cluster, word: &str) -> Result<()> {
    let (link, _) = cluster.with_quorum().await?;
    let members = link
        .call(link.etcd.members(Consistency::Linearizable))
        .await?
        .members;
    let found = members
        .iter()
        .find(|m| m.name == word || word.parse() == Ok(m.id));
    let Some(member) = found else {
        bail!(no_such_member(cluster, word));
    };
    let (id, urls) = (member.id, member.peer_urls.join(","));
    let loss = format!(
        "{id} ({urls}) leaves {} and cannot return with its data.",
        cluster.name
    );
    term::confirm_unless_scripted(&cluster.options, &loss).await?;
    // The one that leaves may stop before it answers.
    let others = cluster.answering_among(None).await?;
    let other = others.iter().find(|(_, status)| status.member_id != id);
    let link = other.map_or(&link, |(link, _)| link);
    link.call(link.etcd.remove(id)).await?;
    term::show(
        &cluster.options,
        &json!({"id": id.to_string()}),
        format!("Removed {id}"),
    )
}
