//! Helpers that many tests share.

use anyhow::{Context, Result, ensure};
use etcd_operator::agent_api::{LogJob, LogStatus};
use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use testkit::harness::{Harness, Writer, Writes, condition, name_of};
use testkit::{TIMEOUT, wait_for};

pub const CLUSTER: &str = "EtcdCluster";

/// A ready cluster `c` under a writer.
pub async fn running(t: &Harness, spec: Value) -> Result<Writer> {
    t.create_cluster("c", spec).await?;
    t.wait_ready(CLUSTER, "c").await?;
    t.etcd("c").writer().await
}

pub async fn edit(t: &Harness, spec: Value) -> Result<()> {
    t.patch(CLUSTER, "c", json!({"spec": spec})).await
}

/// Edits the spec and waits until the cluster has reached it.
pub async fn change(t: &Harness, spec: Value) -> Result<Value> {
    edit(t, spec).await?;
    t.wait_ready(CLUSTER, "c").await
}

/// Waits until the status of the current spec says this about what is awaited.
pub async fn says(t: &Harness, words: &str) -> Result<Value> {
    let said = t.wait(CLUSTER, "c", |cluster| {
        let ready = condition(cluster, "Ready");
        ready["observedGeneration"] == cluster["metadata"]["generation"]
            && ready["message"]
                .as_str()
                .is_some_and(|message| message.contains(words))
    });
    said.await.with_context(|| format!("wanted {words:?}"))
}

/// etcd's own list: each member's ID by name.
pub async fn ids(t: &Harness) -> Result<BTreeMap<String, u64>> {
    wait_for("the member list", TIMEOUT, || async {
        let list = t.etcd("c").dial_service().await?.member_list().await?;
        Ok(list
            .members()
            .iter()
            .map(|member| (member.name().to_owned(), member.id()))
            .collect())
    })
    .await
}

/// One field of each member's Pod, by name.
pub async fn of_pods(t: &Harness, pointer: &str) -> Result<BTreeMap<String, String>> {
    let pods = t.member_pods("c").await?;
    let field = |pod: &Value| {
        pod.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned()
    };
    Ok(pods
        .iter()
        .map(|pod| (name_of(pod).to_owned(), field(pod)))
        .collect())
}

pub async fn pod_uids(t: &Harness) -> Result<BTreeMap<String, String>> {
    of_pods(t, "/metadata/uid").await
}

pub async fn claims(t: &Harness) -> Result<BTreeSet<String>> {
    let claims = t.list("PersistentVolumeClaim", "").await?;
    Ok(claims
        .iter()
        .map(|claim| name_of(claim).to_owned())
        .collect())
}

/// Waits until these members have left etcd and Kubernetes, and the cluster is whole again.
pub async fn replaced(t: &Harness, old: &[&str]) -> Result<()> {
    for member in old {
        t.wait_gone("Pod", member).await?;
        t.wait_gone("PersistentVolumeClaim", &format!("data-{member}"))
            .await?;
    }
    wait_for("the cluster to be whole", TIMEOUT, || async {
        let cluster = t.wait_ready(CLUSTER, "c").await?;
        let ids = ids(t).await?;
        ensure!(
            old.iter().all(|member| !ids.contains_key(*member)),
            "etcd lists {ids:?}"
        );
        ensure!(
            cluster["spec"]["replicas"] == ids.len() && t.members("c").await?.iter().eq(ids.keys()),
            "etcd lists {ids:?}"
        );
        Ok(())
    })
    .await
}

/// Waits until each of these Pods has been made again, and the cluster is ready.
pub async fn returned(t: &Harness, old: &BTreeMap<String, String>) -> Result<()> {
    for (name, uid) in old {
        t.wait("Pod", name, |pod| {
            pod["metadata"]["uid"] != *uid && condition(pod, "Ready")["status"] == "True"
        })
        .await?;
    }
    t.wait_ready(CLUSTER, "c").await.map(drop)
}

/// What the operator's Events of one reason said, oldest first.
pub async fn events(t: &Harness, reason: &str) -> Result<Vec<String>> {
    let mut events = t.list("Event", "").await?;
    events.retain(|event| event["reason"] == reason);
    events.sort_by_key(|event| event["eventTime"].as_str().map(str::to_owned));
    Ok(events
        .iter()
        .filter_map(|event| {
            Some(
                event["note"]
                    .as_str()
                    .or(event["message"].as_str())?
                    .to_owned(),
            )
        })
        .collect())
}

/// Lets Kubernetes create no volume in the namespace, so that no new member can start.
pub async fn forbid_new_volumes(t: &Harness) -> Result<()> {
    t.apply_spec(
        "ResourceQuota",
        "no-volumes",
        json!({"hard": {"persistentvolumeclaims": "0"}}),
    )
    .await?;
    t.wait("ResourceQuota", "no-volumes", |quota| {
        quota["status"]["hard"].is_object()
    })
    .await
    .map(drop)
}

pub async fn all_run(t: &Harness, version: &str) -> Result<()> {
    for member in t.members("c").await? {
        let running = t.etcd("c").member(&member).await?.status().await?;
        ensure!(
            running.version() == version,
            "{member} runs {}",
            running.version()
        );
    }
    Ok(())
}

pub fn last_revision(writes: &Writes) -> Result<i64> {
    Ok(writes.acknowledged.last().context("no write")?.1)
}

/// Waits for an EtcdSnapshot, and gives its object's key for [`Harness::s3_location`].
pub async fn stored_object(t: &Harness, snapshot: &str) -> Result<String> {
    let done = t.wait_ready("EtcdSnapshot", snapshot).await?;
    let uri = done["status"]["artifact"]["uri"]
        .as_str()
        .context("no URI")?;
    let (_, key) = uri
        .split_once(&format!("/{}/", t.name))
        .context("another folder")?;
    Ok(key.into())
}

/// Makes a cluster of one from `spec`, sees that it holds these writes, and deletes it.
pub async fn restores(t: &Harness, name: &str, mut spec: Value, writes: &Writes) -> Result<()> {
    spec["replicas"] = 1.into();
    t.create_cluster(name, spec).await?;
    t.wait_ready(CLUSTER, name).await?;
    t.etcd(name).verify(writes).await?;
    t.delete(CLUSTER, name).await
}

/// Waits until the log in the store has this revision.
pub async fn archived(t: &Harness, revision: i64) -> Result<()> {
    let what = format!("revision {revision} in the store");
    wait_for(&what, TIMEOUT, || async {
        let agents = t
            .list("Pod", "app.kubernetes.io/component=log-agent")
            .await?;
        let agent = name_of(agents.first().context("no log agent")?);
        let (port, path) = (LogJob::PORT, LogStatus::PATH);
        let url = format!(
            "--raw=/api/v1/namespaces/{}/pods/{agent}:{port}/proxy{path}",
            t.name
        );
        let status: Value = serde_json::from_str(&t.kubectl(&["get", &url]).await?)?;
        ensure!(
            status["window"]["to"]["revision"].as_i64() >= Some(revision),
            "{status}"
        );
        Ok(())
    })
    .await
}

/// Waits until `Ready` is false for this reason, with a message that has all of these words.
pub async fn not_ready(t: &Harness, reason: &str, words: &[&str]) -> Result<Value> {
    let waited = t.wait(CLUSTER, "c", |cluster| is_not_ready(cluster, reason, words));
    (waited.await).with_context(|| format!("wanted Ready to be {reason}, naming {words:?}"))
}

pub fn is_not_ready(cluster: &Value, reason: &str, words: &[&str]) -> bool {
    let ready = condition(cluster, "Ready");
    let message = ready["message"].as_str().unwrap_or_default();
    ready["observedGeneration"] == cluster["metadata"]["generation"]
        && (ready["status"] == "False" && ready["reason"] == reason)
        && words.iter().all(|word| message.contains(word))
}

/// Runs `body`, and fails as soon as the cluster's `Ready` condition has this status or reason.
pub async fn never_ready_as<T>(
    t: &Harness,
    status_or_reason: &str,
    body: impl Future<Output = Result<T>>,
) -> Result<T> {
    let changes = watcher(t.api(CLUSTER)?, Default::default()).default_backoff();
    let mut changes = std::pin::pin!(changes.applied_objects());
    let watch = async {
        while let Some(change) = changes.next().await {
            let Ok(cluster) = change else { continue };
            let ready = condition(&cluster.data, "Ready");
            ensure!(
                ready["status"] != status_or_reason && ready["reason"] != status_or_reason,
                "Ready must never be {status_or_reason}: {ready}"
            );
        }
        anyhow::bail!("the watch of the cluster has ended")
    };
    tokio::select! {
        outcome = body => outcome,
        outcome = watch => outcome,
    }
}

/// Whether a member's Pod passes this flag to etcd.
pub fn has_flag(pod: &Value, flag: &str) -> bool {
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"].map(|list| container[list].as_array());
    words
        .into_iter()
        .flatten()
        .flatten()
        .any(|word| word == flag)
}

/// Waits until etcd lists three voters without `old`, whatever `Ready` says.
pub async fn left_etcd(t: &Harness, old: &str) -> Result<()> {
    wait_for(
        &format!("{old} to be replaced in etcd"),
        TIMEOUT,
        || async {
            let list = t.etcd("c").dial_service().await?.member_list().await?;
            let voters = list.members().iter().filter(|member| !member.is_learner());
            let names = Vec::from_iter(voters.map(|member| member.name()));
            ensure!(
                names.len() == 3 && !names.contains(&old),
                "the voters are {names:?}"
            );
            Ok(())
        },
    )
    .await
}

/// Waits until each of these members has a ready Pod with this flag, whatever `Ready` says.
pub async fn rolled(t: &Harness, members: &[&str], flag: &str) -> Result<()> {
    for member in members {
        let runs = |pod: &Value| has_flag(pod, flag) && condition(pod, "Ready")["status"] == "True";
        let waited = t.wait("Pod", member, runs).await;
        waited.with_context(|| format!("wanted {member} to run with {flag}"))?;
    }
    Ok(())
}
