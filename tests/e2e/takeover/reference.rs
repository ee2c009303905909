//! What cozystack/etcd-operator leaves when it is stopped, as of its commit a371f0c.

use super::*;
use crate::support::{change, edit, ids, replaced};
use aws_lc_rs::digest::{SHA256, digest};
use etcd_client::{Client, MemberAddOptions};
use kube::api::{Patch, PatchParams};
use testkit::harness::{self, API_VERSION};
use testkit::testbed::Access;

const MEMBER: &str = "EtcdMember";
const FINALIZER: &str = "etcd-operator.cozystack.io/member-cleanup";
const CLUSTER_LABEL: &str = "etcd-operator.cozystack.io/cluster";
const ROLE_LABEL: &str = "etcd-operator.cozystack.io/role";

/// One of its clusters. The first member bootstraps it, and the others join one by one.
#[derive(Default)]
struct Left<'a> {
    name: &'a str,
    members: &'a [&'a str],
    /// It came from the aenix operator, and has that one's Service, data directory and peer TLS.
    migrated: bool,
    /// `spec.bootstrap.restore`.
    restore: Option<Value>,
}

impl Left<'_> {
    fn service(&self) -> String {
        match self.migrated {
            true => format!("{}-headless", self.name),
            false => self.name.into(),
        }
    }

    fn peer_scheme(&self) -> &'static str {
        if self.migrated { "https" } else { "http" }
    }

    fn metadata(&self, name: &str, member: Option<&str>, owner: &Value) -> Value {
        let mut labels = json!({
            "app.kubernetes.io/name": "etcd",
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/managed-by": "etcd-operator",
            CLUSTER_LABEL: self.name,
        });
        if let Some(member) = member {
            labels["app.kubernetes.io/component"] = member.into();
        }
        json!({"name": name, "labels": labels, "ownerReferences": controlled_by(owner)})
    }

    /// Returns the UIDs of its Pods, which are ready.
    async fn form(&self, t: &Harness) -> Result<BTreeMap<String, String>> {
        let cluster = self.create_cluster(t).await?;
        let uid = cluster["metadata"]["uid"].as_str().context("no UID")?;
        let token = format!("{}-{}-{uid}", t.name, self.name);
        let mut owners = Vec::new();
        for index in 0..self.members.len() {
            let member = self.create_member(t, &cluster, &token, index).await?;
            let mut owner = controlled_by(&member)[0].take();
            owner["controller"] = false.into();
            owner["blockOwnerDeletion"] = false.into();
            owners.push(owner);
        }
        if self.migrated {
            let selector = json!({
                "app.kubernetes.io/name": "etcd",
                "app.kubernetes.io/instance": self.name,
                "app.kubernetes.io/managed-by": "etcd-operator",
            });
            let metadata =
                json!({"name": self.service(), "labels": selector, "ownerReferences": owners});
            let service = object("v1", "Service", metadata, headless_spec(&selector));
            t.apply_json(service).await?;
        }

        listed(t, &self.service(), self.members).await?;
        for (index, member) in self.members.iter().copied().enumerate() {
            let learner = match index {
                0 => None,
                _ => Some(self.add_learner(t, member).await?),
            };
            start(t, json!({"name": member}), json!({}), &[member]).await?;
            if let Some(id) = learner {
                wait_for("a promotion", TIMEOUT, || async {
                    let mut first = self.first(t).await?;
                    let list = first.member_list().await?;
                    if (list.members().iter()).any(|m| m.id() == id && m.is_learner()) {
                        first.member_promote(id).await?;
                    }
                    Ok(())
                })
                .await?;
            }
        }
        let pods = ready(t, self.members).await?;
        self.report(t, &cluster, &token, &pods).await?;
        Ok(pods)
    }

    async fn first(&self, t: &Harness) -> Result<Client> {
        t.etcd(self.name).member(self.members[0]).await
    }

    async fn add_learner(&self, t: &Harness, member: &str) -> Result<u64> {
        let (scheme, service) = (self.peer_scheme(), self.service());
        let url = format!("{scheme}://{member}.{service}.{}.svc:2380", t.name);
        wait_for("etcd to take a learner", TIMEOUT, || async {
            let mut first = self.first(t).await?;
            let list = first.member_list().await?;
            if let Some(added) = list.members().iter().find(|m| m.peer_urls().contains(&url)) {
                return Ok(added.id());
            }
            let learner = MemberAddOptions::new().with_is_learner();
            let added = first.member_add([url.clone()], Some(learner)).await?;
            Ok(added.member().context("no member was added")?.id())
        })
        .await
    }

    async fn create_cluster(&self, t: &Harness) -> Result<Value> {
        let mut metadata = json!({"name": self.name});
        if self.migrated {
            metadata["annotations"] = json!({"etcd-operator.cozystack.io/peer-auto-tls": "true"});
        }
        let mut spec = json!({
            "replicas": self.members.len(),
            "version": tools::etcd(Release::Newest)?.version,
            "storage": {"size": "1Gi"},
            "progressDeadlineSeconds": 600,
        });
        if let Some(restore) = &self.restore {
            spec["bootstrap"] = json!({"restore": restore});
        }
        t.apply_json(object(API_VERSION, CLUSTER, metadata, spec))
            .await?;
        let cluster = t.get(CLUSTER, self.name).await?;

        let selector = json!({CLUSTER_LABEL: self.name});
        let client = format!("{}-client", self.name);
        let budget = json!({
            "minAvailable": self.members.len() / 2 + 1,
            "selector": {"matchLabels": {CLUSTER_LABEL: self.name, ROLE_LABEL: "voter"}},
        });
        for (version, kind, name, spec) in [
            ("v1", "Service", self.name, headless_spec(&selector)),
            ("v1", "Service", client.as_str(), client_spec(&selector)),
            ("policy/v1", BUDGET, self.name, budget),
        ] {
            let metadata = self.metadata(name, None, &cluster);
            t.apply_json(object(version, kind, metadata, spec)).await?;
        }
        Ok(cluster)
    }

    /// An EtcdMember, with the claim and the Pod that it owns.
    async fn create_member(
        &self,
        t: &Harness,
        cluster: &Value,
        token: &str,
        index: usize,
    ) -> Result<Value> {
        let (name, service) = (self.members[index], self.service());
        let (scheme, domain) = (self.peer_scheme(), format!("{service}.{}.svc", t.name));
        let known = peers(scheme, &self.members[..=index], &domain);
        let restore = self.restore.as_ref().filter(|_| index == 0);

        let mut metadata = self.metadata(name, Some(name), cluster);
        metadata["finalizers"] = json!([FINALIZER]);
        let mut spec = json!({
            "clusterName": self.name,
            "clusterToken": token,
            "initialCluster": known,
            "version": cluster["spec"]["version"],
            "storage": {"size": "1Gi"},
            "resources": {},
            "replicas": 1,
        });
        if self.migrated {
            metadata["annotations"] = json!({
                "etcd-operator.cozystack.io/headless-service-name": service,
                "etcd-operator.cozystack.io/data-dir-subpath": "default.etcd",
            });
            spec["tls"] = json!({"peerAutoTLS": true});
        } else if index == 0 {
            spec["bootstrap"] = true.into();
        }
        if let Some(restore) = restore {
            spec["restore"] = restore.clone();
        }
        t.apply_json(object(API_VERSION, MEMBER, metadata, spec))
            .await?;
        let member = t.get(MEMBER, name).await?;

        let claim = format!("data-{name}");
        let metadata = self.metadata(&claim, Some(name), &member);
        t.apply_json(object("v1", CLAIM, metadata, claim_spec()))
            .await?;

        let state = if index == 0 { "new" } else { "existing" };
        let folder = if self.migrated { "/default.etcd" } else { "" };
        let mut command = vec![
            "etcd".to_owned(),
            format!("--name={name}"),
            format!("--data-dir=/var/lib/etcd{folder}"),
            format!("--listen-peer-urls={scheme}://0.0.0.0:2380"),
            "--listen-client-urls=http://0.0.0.0:2379".into(),
            format!("--advertise-client-urls=http://{name}.{domain}:2379"),
            format!("--initial-advertise-peer-urls={scheme}://{name}.{domain}:2380"),
            format!("--initial-cluster={known}"),
            format!("--initial-cluster-token={token}"),
            format!("--initial-cluster-state={state}"),
            "--listen-metrics-urls=http://0.0.0.0:2381".into(),
        ];
        command.extend(self.migrated.then(|| "--peer-auto-tls".to_owned()));
        let etcd = json!({
            "name": "etcd",
            "image": image(Release::Newest)?,
            "command": command,
            // The test's own: see `start`.
            "envFrom": [{"configMapRef": {"name": name}}],
            "ports": [
                {"name": "client", "containerPort": 2379},
                {"name": "peer", "containerPort": 2380},
                {"name": "metrics", "containerPort": 2381},
            ],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "livenessProbe": {"tcpSocket": {"port": 2380}, "initialDelaySeconds": 15},
            "readinessProbe": {
                "httpGet": {"path": "/health", "port": 2381},
                "initialDelaySeconds": 5,
                "periodSeconds": 5,
            },
            "securityContext": container_security(),
            "volumeMounts": [{"name": "data", "mountPath": "/var/lib/etcd"}],
        });
        let mut spec = json!({
            "hostname": name,
            "subdomain": service,
            "automountServiceAccountToken": false,
            "securityContext": pod_security(65532),
            "containers": [etcd],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        });
        if restore.is_some() {
            // The testbed lacks that operator's image. These restore nothing, so a replay shows.
            let stand_ins = ["install-tools", "restore"].map(|name| {
                json!({
                    "name": name,
                    "image": testbed::BUSYBOX,
                    "command": ["/bin/busybox", "true"],
                    "securityContext": container_security(),
                })
            });
            spec["initContainers"] = json!(stand_ins);
        }
        let mut metadata = self.metadata(name, Some(name), &member);
        metadata["labels"][ROLE_LABEL] = "voter".into();
        t.apply_json(object("v1", "Pod", metadata, spec)).await?;
        Ok(member)
    }

    async fn report(
        &self,
        t: &Harness,
        cluster: &Value,
        token: &str,
        pods: &BTreeMap<String, String>,
    ) -> Result<()> {
        let list = t.etcd(self.name).client().await?.member_list().await?;
        let (selector, spec) = (format!("{CLUSTER_LABEL}={}", self.name), &cluster["spec"]);
        for member in list.members() {
            let name = member.name();
            let status = json!({
                "memberID": format!("{:016x}", member.id()),
                "podName": name,
                "podUID": pods.get(name),
                "pvcName": format!("data-{name}"),
                "isVoter": true,
                "replicas": 1,
                "selector": format!("{selector},app.kubernetes.io/component={name}"),
                "version": spec["version"],
                "conditions": conditions(1, &[
                    ("Ready", "True", "PodReady"),
                    ("VersionDrifted", "False", "VersionMatched"),
                ]),
            });
            set_status(t, MEMBER, name, status).await?;
        }
        let id = list.header().context("no header")?.cluster_id();
        let status = json!({
            "clusterID": format!("{id:016x}"),
            "clusterToken": token,
            "readyMembers": pods.len(),
            "selector": selector,
            "observed": {"replicas": pods.len(), "version": spec["version"], "storage": spec["storage"]},
            "conditions": conditions(1, &[
                ("Available", "True", "QuorumHealthy"),
                ("Degraded", "False", "QuorumHealthy"),
                ("Progressing", "False", "Reconciled"),
            ]),
        });
        set_status(t, CLUSTER, self.name, status).await
    }

    /// That operator shrinks a cluster to one member, and keeps that one dormant.
    async fn pause(&self, t: &Harness) -> Result<()> {
        let member = self.members[0];
        t.patch(CLUSTER, self.name, json!({"spec": {"replicas": 0}}))
            .await?;
        t.patch(MEMBER, member, json!({"spec": {"dormant": true}}))
            .await?;
        t.delete("Pod", member).await?;
        t.delete(BUDGET, self.name).await?;
        let paused = conditions(2, &[("Ready", "False", "Paused")]);
        let status = json!({"podName": null, "podUID": null, "conditions": paused});
        set_status(t, MEMBER, member, status).await?;
        let paused = ["Available", "Degraded", "Progressing"].map(|kind| (kind, "False", "Paused"));
        let status = json!({
            "readyMembers": null,
            "observed": {"replicas": 0},
            "conditions": conditions(2, &paused),
        });
        set_status(t, CLUSTER, self.name, status).await?;
        t.wait_gone("Pod", member).await
    }

    /// Waits until deleting an EtcdMember would neither hang nor take a volume along.
    async fn taken(&self, t: &Harness) -> Result<()> {
        for name in self.members {
            let free = |member: &Value| member["metadata"]["finalizers"][0] != FINALIZER;
            t.wait(MEMBER, name, free).await?;
            let claim = t.get(CLAIM, &format!("data-{name}")).await?;
            ensure!(!owner_kinds(&claim).contains(&MEMBER), "{claim}");
        }
        Ok(())
    }
}

fn conditions(generation: i64, all: &[(&str, &str, &str)]) -> Value {
    Value::from_iter(all.iter().map(|(kind, status, reason)| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": "",
            "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    }))
}

async fn set_status(t: &Harness, kind: &str, name: &str, status: Value) -> Result<()> {
    let (api, patch) = (t.api(kind)?, Patch::Merge(json!({"status": status})));
    api.patch_status(name, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

/// A complete EtcdSnapshot `nightly` of `c`, stored as that operator does: a bare `NAME.db`.
async fn finished_snapshot(t: &Harness) -> Result<Value> {
    let mut client = t.etcd("c").client().await?;
    let (mut stream, mut bytes) = (client.snapshot().await?, Vec::new());
    while let Some(part) = stream.message().await? {
        bytes.extend_from_slice(part.blob());
    }
    let hash = digest(&SHA256, &bytes);
    let hash = Vec::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}"))).concat();
    let (s3, key) = (testbed::s3(), format!("{}/backups/nightly.db", t.name));
    let status = json!({
        "phase": "Complete",
        "artifact": {
            "uri": format!("s3://{}/{key}", s3.bucket),
            "sizeBytes": bytes.len(),
            "checksum": format!("sha256:{hash}"),
        },
    });
    let (store, path) = (s3.client()?, object_store::path::Path::from(key));
    store
        .put_opts(&path, bytes.into(), Default::default())
        .await?;
    leave_snapshot(t, "nightly", status).await
}

async fn leave_snapshot(t: &Harness, name: &str, status: Value) -> Result<Value> {
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("backups")});
    t.apply_spec(SNAPSHOT, name, spec).await?;
    set_status(t, SNAPSHOT, name, status).await?;
    t.get(SNAPSHOT, name).await
}

async fn has_key(t: &Harness, cluster: &str, key: &str) -> Result<bool> {
    wait_for("a read", TIMEOUT, || async {
        let mut client = t.etcd(cluster).dial_service().await?;
        Ok(client.get(key, None).await?.count() > 0)
    })
    .await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_takeover_restarts_nothing_while_suspended_and_then_rolls_once() {
    harness::test_without_manager(Access::Shared, async |t| {
        let left = Left {
            name: "c",
            // One suffix happens to be a number.
            members: &["c-x7k2p", "c-24567", "c-bq9zd"],
            ..Left::default()
        };
        let pods = left.form(t).await?;
        let (writer, members) = (t.etcd("c").writer().await?, ids(t).await?);
        let snapshots = [
            finished_snapshot(t).await?,
            leave_snapshot(t, "broken", json!({"phase": "Failed"})).await?,
        ];
        let before = t.get(CLUSTER, "c").await?["status"].take();
        let address = t.get("Service", "c-client").await?["spec"]["clusterIP"].take();

        edit(t, json!({"suspend": true})).await?;
        t.install_manager(json!({})).await?;
        left.taken(t).await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "Suspended"))
            .await?;
        t.wait_condition(CLUSTER, "c", ("Available", "True"))
            .await?;
        undisturbed(t, &pods).await?;

        edit(t, json!({"suspend": null})).await?;
        rolled_once(t, &pods, "data").await?;
        ensure!(ids(t).await? == members);
        let after = t.get(CLUSTER, "c").await?["status"].take();
        for field in ["clusterID", "clusterToken"] {
            ensure!(after[field] == before[field], "{field}: {after}");
        }
        let first = t.get("Pod", left.members[0]).await?["spec"].to_string();
        ensure!(!first.contains("state=new") && !first.contains("\"new\""));
        ensure!(t.get("Service", "c-client").await?["spec"]["clusterIP"] == address);
        resolve(t, &["c", "c-client", "c-x7k2p.c"]).await?;
        for old in &snapshots {
            ensure!(t.get(SNAPSHOT, name_of(old)).await?["status"] == old["status"]);
        }
        ensure!(t.list("Job", "").await?.is_empty());
        t.etcd("c").verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_members_that_came_from_aenix_keep_their_names_and_data() {
    harness::test_without_manager(Access::Shared, async |t| {
        let left = Left {
            name: "c",
            members: &PODS,
            migrated: true,
            ..Left::default()
        };
        let pods = left.form(t).await?;
        let (writer, members) = (t.etcd("c").writer().await?, ids(t).await?);
        t.install_manager(json!({})).await?;
        left.taken(t).await?;
        rolled_once(t, &pods, "data").await?;
        ensure!(ids(t).await? == members);
        ensure!(owner_kinds(&t.get("Service", "c-headless").await?) == [CLUSTER]);

        t.delete(MEMBER, "c-0").await?;
        replaced(t, &["c-0"]).await?;
        for (pod, service, folder) in [
            ("c-1", "c-headless", "/var/lib/etcd/default.etcd"),
            ("c-3", "c", "/var/lib/etcd"),
        ] {
            let spec = t.get("Pod", pod).await?["spec"].take();
            let command = spec["containers"][0]["command"].to_string();
            ensure!(
                spec["subdomain"] == service
                    && command.contains(&format!("\"--data-dir={folder}\""))
                    && command.contains("--peer-auto-tls"),
                "{spec}"
            );
        }
        resolve(t, &["c", "c-client", "c-1.c-headless", "c-3.c"]).await?;
        t.etcd("c").verify(&never_stalled(writer).await?).await
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_paused_cluster_resumes_and_a_backup_restores_only_when_asked() {
    harness::test_without_manager(Access::Shared, async |t| {
        let paused = Left {
            name: "c",
            members: &["c-m4tw8"],
            ..Left::default()
        };
        let restored = Left {
            name: "r",
            members: &["r-zh5vn"],
            restore: Some(json!({"source": t.s3_location("backups/nightly.db")})),
            ..Left::default()
        };
        let (_, pods) = tokio::try_join!(paused.form(t), restored.form(t))?;
        let mut client = t.etcd("c").client().await?;
        client.put("early", "", None).await?;
        finished_snapshot(t).await?;
        client.put("late", "", None).await?;
        let writes = t.etcd("c").writer().await?.stop().await?;
        paused.pause(t).await?;
        let writer = t.etcd("r").writer().await?;

        t.install_manager(json!({})).await?;
        paused.taken(t).await?;
        restored.taken(t).await?;
        t.wait_condition(CLUSTER, "c", ("Ready", "Paused")).await?;
        ensure!(t.members("c").await?.is_empty());
        change(t, json!({"replicas": 3})).await?;
        ensure!(ids(t).await?.contains_key("c-m4tw8"));
        t.etcd("c").verify(&writes).await?;

        let is_new = |pod: &Value| pod["metadata"]["uid"] != pods["r-zh5vn"];
        let pod = t.wait("Pod", "r-zh5vn", is_new).await?;
        ensure!(pod["spec"]["initContainers"].is_null());
        t.wait_ready(CLUSTER, "r").await?;
        writer.finish().await?;
        ensure!(!has_key(t, "r", "early").await?, "the restore ran again");

        let spec = json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": "nightly"}});
        t.apply_spec("EtcdRestore", "back", spec).await?;
        t.wait_ready("EtcdRestore", "back").await?;
        ensure!(has_key(t, "c", "early").await? && !has_key(t, "c", "late").await?);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_headless_service_that_cozystacks_chart_keeps_is_left_alone() {
    harness::test_without_manager(Access::Shared, async |t| {
        let left = Left {
            name: "c",
            members: &["c-0"],
            migrated: true,
            ..Left::default()
        };
        let pods = left.form(t).await?;
        let metadata =
            json!({"name": "c-headless", "labels": {"app.kubernetes.io/managed-by": "Helm"}});
        let spec = headless_spec(&json!({CLUSTER_LABEL: "c"}));
        t.apply_json(object("v1", "Service", metadata, spec))
            .await?;
        let service = t.get("Service", "c-headless").await?;
        ensure!(owner_kinds(&service).is_empty());

        t.install_manager(json!({})).await?;
        rolled_once(t, &pods, "data").await?;
        let now = t.get("Service", "c-headless").await?;
        ensure!(now == service, "{now}");

        // The member's name still needs it.
        t.delete("Service", "c-headless").await?;
        let is_ours = |service: &Value| owner_kinds(service) == [CLUSTER];
        t.wait("Service", "c-headless", is_ours).await.map(drop)
    });
}
