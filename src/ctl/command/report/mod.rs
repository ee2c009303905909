//! `report`: a support archive. It lists no Secret, and names no key and no other cluster.

mod logs;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Event, Node, PersistentVolumeClaim, Pod, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::api::LogParams;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::status::{Facts, screen};
use crate::{
    api::{EtcdDefrag, EtcdMember, EtcdRestore, EtcdSnapshot, names},
    ctl::{
        client::{Cluster, Kube},
        objects::{Meta, Object, PodExt, kind, readable},
        options::{Options, Which},
        term::{self, Progress, units},
    },
};

const LOG_LINES: i64 = 5000;
const LOG_BYTES: i64 = 8 << 20;
const REDACTED: &str = "REDACTED";
/// The variables whose values the operator chooses. Others may be users' tokens.
const PLAIN_VARIABLES: [&str; 3] = ["ETCD_INITIAL_", "ETCD_ENDPOINTS", "OPERATOR_IMAGE"];
/// The manager's flags whose values name other tenants.
const TENANT_FLAGS: [&str; 2] = ["watch-namespace", "cluster-selector"];

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    which: Which,
    /// The archive to write [default: etcd-report-NAMESPACE-CLUSTER-TIME.tar.gz]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Leave out the logs
    #[arg(long)]
    no_logs: bool,
}

impl Report {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        let stamp = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        let root = format!(
            "etcd-report-{}-{}-{stamp}",
            cluster.kube.namespace, cluster.name
        );
        let path = self.file.clone().unwrap_or(format!("{root}.tar.gz").into());
        let shown = path.display();
        ensure!(!path.exists(), "{shown} exists; give another --file");
        let folder = std::path::absolute(&path)?.with_file_name("");
        let draft =
            NamedTempFile::new_in(folder).with_context(|| format!("cannot write {shown}"))?;
        let mut archive = Archive {
            tar: tar::Builder::new(GzEncoder::new(draft, Compression::fast())),
            root,
            missing: Vec::new(),
        };
        self.fill(&mut archive, &cluster).await?;
        let missing = std::mem::take(&mut archive.missing);
        if !missing.is_empty() {
            archive.add("missing.txt", Ok(missing.join("\n") + "\n"))?;
            term::warn(&format!(
                "{} parts could not be read; missing.txt says why",
                missing.len()
            ));
        }
        let file = archive
            .tar
            .into_inner()?
            .finish()?
            .persist_noclobber(&path)?;
        let text = format!("Wrote {shown} ({})", units::size(file.metadata()?.len()));
        term::show(
            options,
            &json!({"file": shown.to_string(), "missing": missing}),
            text,
        )
    }

    async fn fill(&self, archive: &mut Archive, cluster: &Cluster) -> Result<()> {
        let (kube, progress) = (&cluster.kube, Progress::steps(4));
        let facts = Facts::gather(cluster).await;
        let page = anstream::adapter::strip_str(&screen(&facts, 100)).to_string();
        archive.add("status.txt", Ok(logs::without_keys(&page) + "\n"))?;
        archive.add_objects("status", Ok(json!(facts)))?;
        let kubernetes = kube.version().await;
        let versions = |k| json!({"plugin": env!("CARGO_PKG_VERSION"), "kubernetes": k});
        archive.add_objects("versions", kubernetes.map(versions))?;
        archive.add_objects("etcdcluster", Ok(json!(cluster.raw)))?;
        progress.bar.inc(1);

        let labels = format!("{}={}", names::CLUSTER_LABEL, cluster.name);
        let (mut names, mut pods) = (BTreeSet::from([cluster.name.clone()]), Vec::new());
        let owned = [
            kind::<EtcdMember>(),
            kind::<EtcdSnapshot>(),
            kind::<EtcdRestore>(),
            kind::<EtcdDefrag>(),
        ];
        let labelled = [
            kind::<Pod>(),
            kind::<ConfigMap>(),
            kind::<Deployment>(),
            kind::<Service>(),
            kind::<PersistentVolumeClaim>(),
            kind::<Job>(),
            kind::<PodDisruptionBudget>(),
            kind::<NetworkPolicy>(),
        ];
        for kind in owned.iter().chain(&labelled) {
            let objects = match owned.contains(kind) {
                true => cluster.owned(kind).await,
                false => kube.list_raw(kind, &labels).await,
            };
            names.extend(objects.iter().flatten().map(|object| object.name().into()));
            if let (Ok(objects), "Pod") = (&objects, &*kind.kind) {
                pods = readable::<Pod>(objects);
            }
            archive.add_objects(&kind.plural, objects.map(|all| json!(all)))?;
        }
        let events = kube.list("").await;
        archive.add(
            "events.txt",
            events.map(|all| event_lines(&all, &cluster.name, &names)),
        )?;
        progress.bar.inc(1);

        for node in BTreeSet::from_iter(pods.iter().filter_map(|pod| pod.node())) {
            let found = kube.within("").get::<Node>(node).await;
            let brief = found.map(|node| {
                let Node {
                    metadata,
                    spec,
                    status,
                } = node.typed;
                let status = status.unwrap_or_default();
                json!({
                    "labels": metadata.labels,
                    "spec": spec,
                    "conditions": status.conditions,
                    "allocatable": status.allocatable,
                    "nodeInfo": status.node_info,
                })
            });
            archive.add_objects(&format!("nodes/{node}"), brief)?;
        }
        let mut managers = Vec::new();
        if let Some(manager) = facts.manager.and_then(|it| it.deployment) {
            archive.add_objects("manager", Ok(without_tenants(json!(manager.raw))))?;
            let selector = manager
                .spec
                .iter()
                .flat_map(|it| &it.selector.match_labels)
                .flatten();
            let selector = Vec::from_iter(selector.map(|(key, value)| format!("{key}={value}")));
            match kube
                .within(manager.namespace())
                .list::<Pod>(&selector.join(","))
                .await
            {
                Ok(found) => managers = found,
                Err(error) => archive.add("the manager's Pods", Err(error))?,
            }
        }
        progress.bar.inc(1);
        if self.no_logs {
            return Ok(());
        }
        for pod in &pods {
            archive.add_logs(kube, pod, logs::without_keys).await?;
        }
        let is_ours = |object: &str| {
            let parts = object.split_once('/');
            parts.is_some_and(|(place, name)| place == kube.namespace && names.contains(name))
        };
        for pod in &managers {
            let clean = |log: &str| logs::without_keys(&logs::of_manager(log, is_ours));
            let theirs = kube.within(pod.namespace());
            archive.add_logs(&theirs, pod, clean).await?;
        }
        Ok(())
    }
}

struct Archive {
    tar: tar::Builder<GzEncoder<NamedTempFile>>,
    root: String,
    /// What could not be read, and why.
    missing: Vec<String>,
}

impl Archive {
    fn add(&mut self, name: &str, content: Result<String>) -> Result<()> {
        let content = match content {
            Ok(content) => without_logins(&content),
            Err(error) => {
                self.missing.push(format!("{name}: {error:#}"));
                return Ok(());
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        let path = format!("{}/{name}", self.root);
        (self.tar.append_data(&mut header, path, content.as_bytes())).context("write the archive")
    }

    fn add_objects(&mut self, name: &str, objects: Result<Value>) -> Result<()> {
        let yaml = objects.and_then(|mut objects| {
            redact(&mut objects);
            Ok(crate::api::to_yaml(&objects)?)
        });
        self.add(&format!("{name}.yaml"), yaml)
    }

    async fn add_logs(
        &mut self,
        kube: &Kube,
        pod: &Pod,
        clean: impl Fn(&str) -> String,
    ) -> Result<()> {
        let lists = pod
            .status
            .iter()
            .flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
        for container in lists.flatten().flatten() {
            let (pod, name) = (pod.name(), &container.name);
            let mut params = LogParams {
                container: Some(name.clone()),
                tail_lines: Some(LOG_LINES),
                limit_bytes: Some(LOG_BYTES),
                timestamps: true,
                ..LogParams::default()
            };
            let log = kube.log(pod, &params).await.map(|log| clean(&log));
            self.add(&format!("logs/{pod}/{name}.log"), log)?;
            if container.restart_count > 0 {
                params.previous = true;
                let log = kube.log(pod, &params).await.map(|log| clean(&log));
                self.add(&format!("logs/{pod}/{name}.previous.log"), log)?;
            }
        }
        Ok(())
    }
}

/// Oldest first, with those of members that are gone.
fn event_lines(events: &[Object<Event>], cluster: &str, names: &BTreeSet<String>) -> String {
    let lines = events.iter().filter_map(|event| {
        let about = &event.involved_object;
        let [kind, name, level, reason, message] = [
            &about.kind,
            &about.name,
            &event.type_,
            &event.reason,
            &event.message,
        ]
        .map(|text| text.as_deref().unwrap_or_default());
        let member = names::ordinal(cluster, name.trim_start_matches("data-"));
        let time = (event.last_timestamp.as_ref().map(|time| time.0))
            .or(event.event_time.as_ref().map(|time| time.0))
            .or(event
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0))?;
        let message = logs::without_keys(message);
        (names.contains(name) || member.is_some())
            .then(|| format!("{time:.3} {level} {kind}/{name} {reason}: {message}\n"))
    });
    String::from_iter(BTreeSet::from_iter(lines))
}

fn without_tenants(mut deployment: Value) -> Value {
    let containers = deployment.pointer_mut("/spec/template/spec/containers");
    for container in containers
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        for list in ["command", "args"] {
            let words = container.get_mut(list).and_then(Value::as_array_mut);
            let mut is_value = false;
            for word in words.into_iter().flatten() {
                let text = word.as_str().unwrap_or_default().to_owned();
                let flag = text.split('=').next().unwrap_or_default();
                let names_tenants = TENANT_FLAGS.contains(&flag.trim_start_matches('-'));
                if is_value {
                    *word = REDACTED.into();
                } else if names_tenants && flag != text {
                    *word = format!("{flag}={REDACTED}").into();
                }
                is_value = names_tenants && flag == text;
            }
        }
    }
    deployment
}

/// Blanks the values of variables, of the annotations that repeat whole manifests or that others
/// put there, and the keys in messages that quote a member's log.
fn redact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            fields.remove("managedFields");
            for field in ["message", "trouble"] {
                if let Some(Value::String(text)) = fields.get_mut(field) {
                    *text = logs::without_keys(text);
                }
            }
            let variables = fields.get_mut("env").and_then(Value::as_array_mut);
            for variable in variables.into_iter().flatten() {
                let name = variable["name"].as_str().unwrap_or_default();
                let plain = PLAIN_VARIABLES.iter().any(|start| name.starts_with(start));
                if let Some(value) = variable.get_mut("value").filter(|_| !plain) {
                    *value = REDACTED.into();
                }
            }
            let annotations = fields.get_mut("annotations").and_then(Value::as_object_mut);
            for (key, value) in annotations.into_iter().flatten() {
                if !key.starts_with(names::PREFIX) {
                    *value = REDACTED.into();
                }
            }
            fields.values_mut().for_each(redact);
        }
        _ => {}
    }
}

/// Blanks the `user:password` of every URL.
fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| c.is_whitespace() || "/\"".contains(c));
        clean += "://";
        match part[..end.unwrap_or(part.len())].rfind('@') {
            Some(at) => clean.extend([REDACTED, &part[at..]]),
            None => clean += part,
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_managers_flags_name_no_tenant() {
        let args = [
            "--watch-namespace=a,b",
            "-cluster-selector",
            "team=b",
            "--hub",
        ];
        let containers = json!([{"args": args}]);
        let clean =
            without_tenants(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
        assert_eq!(
            clean["spec"]["template"]["spec"]["containers"][0]["args"],
            json!([
                "--watch-namespace=REDACTED",
                "-cluster-selector",
                "REDACTED",
                "--hub"
            ])
        );
    }

    #[test]
    fn what_may_be_secret_is_blanked() {
        let mut cluster = json!({
            "metadata": {"annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": "hunter2",
                names::INITIALIZED_ANNOTATION: "kept",
            }},
            "spec": {
                "agents": {"env": [{"name": "TOKEN", "value": "hunter2"}]},
                "endpoint": "https://me:hunter2@s3.example/a@kept",
            },
        });
        redact(&mut cluster);
        let text = without_logins(&cluster.to_string());
        assert!(!text.contains("hunter2"), "{text}");
        assert_eq!(text.matches("kept").count(), 2, "{text}");
    }
}
