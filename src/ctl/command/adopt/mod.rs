//! `adopt`: hands a running StatefulSet of etcd to the operator.
//!
//! A [`Source`] reads the Pods and asks etcd, and refuses what it cannot work out. From it come a
//! manifest and a [`Plan`], which is stored in the manifest so that a second run can finish it.

mod aenix;
mod certificates;
mod flags;
mod manifest;
mod member;
mod plan;
mod pre_adoption_backup;
mod related;
mod risks;
mod source;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use serde_json::{Value, json};

use crate::{
    api::EtcdCluster,
    ctl::{
        client::{Cluster, Kube, Manager, bare_name},
        follow::{Poll, Waiting},
        objects::{Meta, kind},
        options::Options,
        term,
    },
};
use plan::Plan;
use risks::AcceptedRisks;
use source::Source;

#[derive(Args)]
pub struct Adopt {
    /// The StatefulSet. The EtcdCluster gets its name
    #[arg(value_name = "STATEFULSET")]
    set: String,
    /// Carry out the steps, or those that an interrupted run has left
    #[arg(long)]
    apply: bool,
    /// Create the EtcdCluster with spec.suspend, so that no member restarts until you unset it
    #[arg(long)]
    suspend: bool,
    /// A Secret with the tls.crt and tls.key that the operator presents to etcd
    #[arg(long, value_name = "NAME")]
    client_secret: Option<String>,
    /// The StorageClass of the claims that replace an emptyDir [default: the cluster's default]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    #[command(flatten)]
    risks: AcceptedRisks,
    /// The folder for the snapshot and the old manifests [default: STATEFULSET-before-adoption]
    #[arg(long, value_name = "FOLDER")]
    save_to: Option<PathBuf>,
    /// Stop after this many steps
    #[arg(long, value_name = "COUNT", requires = "apply", value_parser = clap::value_parser!(u32).range(1..))]
    max_steps: Option<u32>,
    #[command(flatten)]
    waiting: Waiting,
}

/// The settings that do not carry over, each as a sentence.
type Losses = Vec<String>;

/// For what cannot be worked out, or cannot be run by the operator.
fn unsupported(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!(
        "{cause}, so this cluster cannot be adopted in place; take a snapshot and restore it into a new EtcdCluster with spec.bootstrap.restore"
    )
}

impl Adopt {
    pub async fn run(self, options: &Options) -> Result<()> {
        ensure!(!options.all_namespaces, "adopt needs one namespace; use -n");
        let (kube, name) = (Kube::connect(options).await?, bare_name(&self.set)?);
        let existing = kube.find::<EtcdCluster>(name).await?;
        let begun = existing.as_deref().map(Plan::of).transpose()?.flatten();
        let set = kube.find::<StatefulSet>(name).await?;
        let set = set.filter(|set| !set.is_terminating());
        let existing = existing.map(|cluster| json!(cluster.raw));

        let (manifest, plan, losses, source) = match (existing.clone(), begun, set) {
            (None, _, None) => bail!("there is no StatefulSet {name} {}", kube.scope()),
            (Some(_), None, Some(_)) => bail!(
                "an EtcdCluster named {name} exists beside the StatefulSet; if that was adopted and has been made again, delete it with --cascade=orphan"
            ),
            (Some(_), None, None) => {
                term::info(format_args!("Nothing is left to adopt of {name}"));
                return self.follow(&kube, options, name).await;
            }
            (Some(cluster), Some(begun), None) => {
                if begun.aenix.is_some() {
                    aenix::require_stopped(&kube).await?;
                }
                (cluster, begun, Losses::new(), None)
            }
            (_, begun, Some(set)) => {
                let mut losses = Losses::new();
                let client_secret = self.client_secret.as_deref();
                let source = Source::read(&kube, options, set, client_secret, &mut losses).await?;
                let plan = Plan::new(&source);
                ensure!(
                    begun.is_none_or(|begun| begun.agrees_with(&plan)),
                    "{name} has changed since its adoption began; delete the EtcdCluster {name}, which owns nothing yet, and start again"
                );
                let fresh = manifest::translate(&source, &plan, &self, &mut losses)?;
                let peers = |cluster: &Value| cluster["spec"]["tls"]["peer"].clone();
                ensure!(
                    self.risks.peer_tls.is_none()
                        || existing.iter().all(|begun| peers(begun) == peers(&fresh)),
                    "the adoption of {name} began with another --peer-tls; leave it out, or delete the EtcdCluster {name}, which owns nothing yet, and start again"
                );
                let manifest = existing.clone().unwrap_or(fresh);
                (manifest, plan, losses, Some(source))
            }
        };
        let folder = self.save_to.clone();
        let folder = folder.unwrap_or_else(|| format!("{name}-before-adoption").into());
        let missing = match &source {
            Some(source) => self.risks.missing(source, existing.is_some())?,
            None => Vec::new(),
        };

        if !self.apply {
            let saving = format!(
                "Save a snapshot and the old manifests in {}",
                folder.display()
            );
            let mut steps = Vec::from_iter(source.map(|_| saving));
            if existing.is_none() {
                steps.push(creating(name));
                if let Err(error) = kube
                    .create(&kind::<EtcdCluster>(), manifest.clone(), true)
                    .await
                {
                    term::warn(&format!("the manifest could not be created now: {error:#}"));
                }
            }
            let rest = plan.remaining(&kube, name).await?;
            steps.extend(rest.into_iter().map(|step| step.words));
            return preview(options, manifest, &steps, &losses, &missing);
        }
        ensure!(
            missing.is_empty(),
            "{name} was not adopted, because {}",
            missing.join("; and ")
        );

        for loss in &losses {
            term::warn(loss);
        }
        if let Some(source) = source {
            pre_adoption_backup::save(&source, &folder, existing.is_some()).await?;
        }
        let mut allowed = self.max_steps.unwrap_or(u32::MAX);
        if existing.is_none() {
            term::info(creating(name));
            kube.create(&kind::<EtcdCluster>(), manifest, false).await?;
            allowed -= 1;
        }
        await_manager(&kube, name).await?;
        let mut last = None;
        while let Some(step) = plan.remaining(&kube, name).await?.into_iter().next() {
            if allowed == 0 {
                let words = format!("Stopped before: {}. Run this again to go on", step.words);
                return term::show(options, &json!({"next": step.words}), words);
            }
            ensure!(
                last.as_ref() != Some(&step.words),
                "something undoes the step {:?}; stop whatever else manages these objects, such as Argo CD or Flux, and run this again",
                step.words
            );
            term::info(&step.words);
            step.take(&kube).await?;
            allowed -= 1;
            if step.is_last() {
                break;
            }
            last = Some(step.words);
        }
        self.follow(&kube, options, name).await
    }

    async fn follow(&self, kube: &Kube, options: &Options, name: &str) -> Result<()> {
        let cluster = kube.get_raw(&kind::<EtcdCluster>(), name).await?;
        let cluster = Cluster::of(kube, options, cluster).await?;
        if !(self.apply && self.waiting.wait) {
            let words = format!("{name} is left to the operator");
            return term::show(options, &cluster.raw, words);
        }
        if !cluster.object()?.spec.suspend {
            let object = self.waiting.settled::<Pod>(&cluster, &[]).await?;
            return term::show(options, &object, format!("{name} is adopted and ready"));
        }
        let poll = async || {
            let object = kube.get::<EtcdCluster>(name).await?;
            let message = object
                .condition("Ready")
                .map(|it| it.message.clone())
                .unwrap_or_default();
            Ok(match object.is("Available") {
                true => Poll::Done(object.raw.into()),
                false => Poll::Working { done: 0, message },
            })
        };
        let object = self.waiting.until(1, poll).await?;
        let words = format!("{name} is adopted; unset spec.suspend to have its members restarted");
        term::show(options, &object, words)
    }
}

fn creating(name: &str) -> String {
    format!("Create EtcdCluster {name}, on hold")
}

/// The Pods lose their StatefulSet only once a manager has shown that it will take them.
async fn await_manager(kube: &Kube, name: &str) -> Result<()> {
    let cause = format!(
        "no manager has seen EtcdCluster {name}; check that etcd-operator runs and watches this namespace, and run this again"
    );
    let seen = async || {
        let cluster = kube.get::<EtcdCluster>(name).await?;
        let running = Manager::find(kube).await.is_none_or(|m| m.running);
        Ok(running && cluster.condition("Ready").is_some())
    };
    poll(seen, &cause).await
}

async fn poll(holds: impl AsyncFn() -> Result<bool>, otherwise: &str) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds().await? {
        ensure!(Instant::now() < deadline, "{otherwise}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// As text it is one YAML document, with all but the manifest in comments.
fn preview(
    options: &Options,
    manifest: Value,
    steps: &[String],
    losses: &Losses,
    missing: &[String],
) -> Result<()> {
    let manifest = pre_adoption_backup::portable(&manifest);
    let mut lines = vec![crate::api::to_yaml(&manifest)?, "# Steps:".into()];
    let plain = |text: &String| term::paint(term::PLAIN, term::one_line(text));
    lines.extend(
        (1..)
            .zip(steps)
            .map(|(n, step)| format!("# {n:>3}. {}", plain(step))),
    );
    lines.push("# The operator then restarts the members one at a time.".into());
    if !losses.is_empty() {
        lines.push("#\n# Does not carry over:".into());
        lines.extend(losses.iter().map(|loss| format!("#   - {}", plain(loss))));
    }
    if !missing.is_empty() {
        lines.push("#\n# --apply refuses until you decide:".into());
        lines.extend(missing.iter().map(|risk| format!("#   - {}", plain(risk))));
    }
    lines.push("#\n# Nothing was changed. Add --apply to take these steps.".into());
    let data = json!({"manifest": manifest, "steps": steps, "notCarriedOver": losses, "toDecide": missing});
    term::show(options, &data, lines.join("\n"))
}
