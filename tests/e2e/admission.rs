//! Policies, webhooks and other people's objects that refuse or alter the manager's writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, DENIED, Harness, Webhook, Writer, condition, name_of};
use testkit::testbed::BUSYBOX;

use crate::support::*;

const WRITES: [&str; 2] = ["CREATE", "UPDATE"];
const FLAG: &str = "--snapshot-count=777";

fn with_flag() -> Value {
    json!({"options": {"snapshotCount": 777}})
}

/// Only lost data can then cause a replacement.
fn no_timed_replacement() -> Value {
    json!({"healing": {"replaceAfter": "1d"}})
}

/// Forces a label of one object to `value`, and counts the writes that set it to anything else.
async fn force_label(
    t: &Harness,
    (resource, name): (&str, &'static str),
    (label, value): (&'static str, &'static str),
) -> Result<(Webhook, Arc<AtomicU64>)> {
    let reverted = Arc::new(AtomicU64::new(0));
    let count = reverted.clone();
    let review = move |request: Value| {
        let written = &request["object"]["metadata"]["labels"][label];
        let reverts = request["name"] == name && written.is_string() && written != value;
        count.fetch_add(reverts.into(), Ordering::Relaxed);
        let path = format!("/metadata/labels/{}", label.replace('/', "~1"));
        let patch = reverts.then(|| json!({"op": "replace", "path": path, "value": value}));
        async move { Ok(Value::from_iter(patch)) }
    };
    Ok((t.webhook(&WRITES, &[resource], review).await?, reverted))
}

/// Retries after 1 s, doubling to 30 s, stay far below this, even if they start over a few times.
fn backed_off(writes: &AtomicU64, since: Instant) -> Result<()> {
    let (writes, seconds) = (writes.load(Ordering::Relaxed), since.elapsed().as_secs());
    ensure!(
        writes <= 20 + seconds / 5,
        "{writes} reverted writes in {seconds} s"
    );
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_reverted_label_is_named_and_backed_off_while_members_heal() {
    harness::test(async |t| {
        let writer = running(t, no_timed_replacement()).await?;
        let label = "example.com/team";
        let (webhook, writes) = force_label(t, ("services", "c-client"), (label, "theirs")).await?;
        let start = Instant::now();
        edit(
            t,
            json!({"additionalMetadata": {"labels": {label: "ours"}}}),
        )
        .await?;
        let named = not_ready(t, "ObjectRefused", &["c-client", label]).await;
        named.with_context(|| format!("after {writes:?} reverted writes"))?;

        t.wipe_member("c-0").await?;
        left_etcd(t, "c-0").await?;
        not_ready(t, "ObjectRefused", &["c-client", label]).await?;
        backed_off(&writes, start)?;

        drop(webhook);
        replaced(t, &["c-0"]).await?;
        ensure!(t.get("Service", "c-client").await?["metadata"]["labels"][label] == "ours");
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_reverted_role_label_does_not_stop_healing() {
    harness::test(async |t| {
        let writer = running(t, no_timed_replacement()).await?;
        let label = "etcd-operator.cozystack.io/role";
        let (webhook, writes) = force_label(t, ("pods", "c-1"), (label, "other")).await?;
        let start = Instant::now();
        t.patch(
            "Pod",
            "c-1",
            json!({"metadata": {"labels": {label: "other"}}}),
        )
        .await?;

        t.wipe_member("c-0").await?;
        let healed = left_etcd(t, "c-0").await;
        healed.with_context(|| format!("after {writes:?} reverted writes"))?;
        not_ready(t, "ObjectRefused", &["c-1", label]).await?;
        backed_off(&writes, start)?;

        drop(webhook);
        replaced(t, &["c-0"]).await?;
        writer.finish().await.map(drop)
    });
}

/// A cluster that has removed c-0 from etcd, and may not delete its EtcdMember.
async fn with_undeletable_member(t: &Harness) -> Result<Writer> {
    let writer = running(t, no_timed_replacement()).await?;
    t.deny("DELETE", "etcdmembers").await?;
    t.wipe_member("c-0").await?;
    says(t, DENIED).await?;
    Ok(writer)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_denied_deletion_holds_up_no_other_work() {
    harness::test(async |t| {
        let writer = with_undeletable_member(t).await?;
        left_etcd(t, "c-0").await?;
        let service = t.get("Service", "c").await?["metadata"]["uid"].take();
        let pod = t.get("Pod", "c-1").await?["metadata"]["uid"].take();
        t.delete("Service", "c").await?;
        t.delete("Pod", "c-1").await?;
        t.wait("Service", "c", |new| new["metadata"]["uid"] != service)
            .await?;
        t.wait("Pod", "c-1", |new| new["metadata"]["uid"] != pod)
            .await?;
        edit(t, with_flag()).await?;
        rolled(t, &["c-1", "c-2", "c-3"], FLAG).await?;
        not_ready(t, "ObjectRefused", &["c-0", DENIED]).await?;

        t.allow().await?;
        t.wait_gone("EtcdMember", "c-0").await?;
        replaced(t, &["c-0"]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_availability_follows_the_members_while_a_write_is_denied() {
    harness::test(async |t| {
        with_undeletable_member(t).await?.stop().await?;
        for (signal, available) in [("STOP", "False"), ("CONT", "True")] {
            for member in ["c-1", "c-2"] {
                t.signal_container(member, "etcd", signal).await?;
            }
            let cluster = t
                .wait_condition(CLUSTER, "c", ("Available", available))
                .await?;
            let degraded = condition(&cluster, "Degraded");
            ensure!(
                available == "True" || degraded["status"] == "True",
                "{degraded}"
            );
        }
        t.wait_condition(CLUSTER, "c", ("Degraded", "False"))
            .await
            .map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_availability_is_unknown_while_the_manager_cannot_observe() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        for mut role in t.list("Role", "").await? {
            let rules = role["rules"].as_array_mut().context("no rules")?;
            let resources = rules
                .iter_mut()
                .filter_map(|rule| rule["resources"].as_array_mut());
            for resource in resources.flatten().filter(|name| *name == "pods") {
                *resource = "podtemplates".into();
            }
            t.patch("Role", name_of(&role), json!({"rules": role["rules"]}))
                .await?;
        }
        edit(t, with_flag()).await?;
        testkit::wait_for(
            "Available and Degraded to be Unknown",
            testkit::TIMEOUT,
            || async {
                let cluster = t.get(CLUSTER, "c").await?;
                for kind in ["Available", "Degraded"] {
                    let found = condition(&cluster, kind);
                    ensure!(found["status"] == "Unknown", "{found}");
                }
                Ok(())
            },
        )
        .await?;

        t.install_manager(json!({})).await?;
        let is_ready = || async { t.wait_ready(CLUSTER, "c").await };
        let cluster = testkit::wait_for("the rights to return", testkit::TIMEOUT, is_ready).await?;
        ensure!(condition(&cluster, "Available")["status"] == "True");
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_foreign_disruption_budget_is_named_and_does_not_stop_healing() {
    harness::test(async |t| {
        const BUDGET: &str = "PodDisruptionBudget";
        let writer = running(t, no_timed_replacement()).await?;
        t.stop_manager().await?;
        t.delete(BUDGET, "c").await?;
        let theirs = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "other"}}});
        t.apply_spec(BUDGET, "c", theirs.clone()).await?;
        t.start_manager().await?;

        t.wipe_member("c-0").await?;
        left_etcd(t, "c-0").await?;
        let names_it = |cluster: &Value| {
            let ready = condition(cluster, "Ready");
            ready["status"] == "False" && ready["message"].to_string().contains(BUDGET)
        };
        t.wait(CLUSTER, "c", names_it).await?;
        ensure!(t.get(BUDGET, "c").await?["spec"] == theirs);

        t.delete(BUDGET, "c").await?;
        replaced(t, &["c-0"]).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_restarted_sidecar_hides_neither_an_old_pod_nor_lost_data() {
    harness::test(async |t| {
        let inject = |request: Value| async move {
            let spec = &request["object"]["spec"];
            let sidecar = json!({
                "name": "sidecar",
                "image": BUSYBOX,
                "restartPolicy": "Always",
                "command": ["busybox", "sh", "-c", "trap exit TERM; busybox sleep inf & wait"],
                "securityContext": spec["containers"][0]["securityContext"],
            });
            let add = json!({"op": "add", "path": "/spec/initContainers", "value": [sidecar]});
            Ok(Value::from_iter(
                (spec["containers"][0]["name"] == "etcd").then_some(add),
            ))
        };
        let _webhook = t.webhook(&["CREATE"], &["pods"], inject).await?;
        let writer = running(t, no_timed_replacement()).await?;
        let restart_sidecar = async |member| {
            t.kill_container(member, "sidecar").await?;
            let restarted = |pod: &Value| {
                let sidecar = &pod["status"]["initContainerStatuses"][0];
                sidecar["restartCount"] == 1 && sidecar["ready"] == true
            };
            t.wait("Pod", member, restarted).await
        };

        restart_sidecar("c-0").await?;
        change(t, with_flag()).await?;
        for pod in t.member_pods("c").await? {
            ensure!(
                has_flag(&pod, FLAG),
                "Ready, but {} runs the old spec",
                name_of(&pod)
            );
        }

        restart_sidecar("c-1").await?;
        t.wipe_member("c-1").await?;
        left_etcd(t, "c-1").await?;
        replaced(t, &["c-1"]).await?;
        writer.finish().await.map(drop)
    });
}

/// The webhook stores each object before it admits the request. The manager thus gets the answer
/// that it gets for a repeated create.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_create_that_finds_its_own_object_is_no_error() {
    harness::test(async |t| {
        let backup = json!({"destination": t.s3_location("c"), "schedule": "0 0 1 1 *"});
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        t.wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
            .await?;

        let (namespace, stored) = (
            t.sibling(&t.name),
            Arc::new(std::sync::Mutex::new(Vec::new())),
        );
        let kinds = stored.clone();
        let store_first = move |request: Value| {
            let (namespace, kinds) = (namespace.clone(), kinds.clone());
            async move {
                let kind = request["kind"]["kind"].as_str().context("no kind")?;
                let object = serde_json::from_value(request["object"].clone())?;
                namespace
                    .api(kind)?
                    .create(&Default::default(), &object)
                    .await?;
                kinds.lock().unwrap().push(kind.to_owned());
                Ok(json!([]))
            }
        };
        let resources = [
            "etcdsnapshots",
            "etcdmembers",
            "persistentvolumeclaims",
            "pods",
        ];
        let _webhook = t.webhook(&["CREATE"], &resources, store_first).await?;
        never_ready_as(t, "Error", async {
            // A rollback takes a snapshot first, and then creates a member.
            t.apply_spec("EtcdRestore", "r", json!({"clusterRef": {"name": "c"}}))
                .await?;
            t.wait_ready("EtcdRestore", "r").await?;
            t.wait_ready(CLUSTER, "c").await
        })
        .await?;

        let stored = stored.lock().unwrap().clone();
        for kind in ["EtcdSnapshot", "EtcdMember", "PersistentVolumeClaim", "Pod"] {
            ensure!(
                stored.iter().any(|it| it == kind),
                "no {kind} was created twice"
            );
        }
        for event in t.list("Event", "").await? {
            let failed = matches!(event["reason"].as_str(), Some("Error" | "ObjectRefused"))
                || event["message"].to_string().contains("already exists");
            let ours = event["involvedObject"]["kind"] == CLUSTER;
            ensure!(
                !(ours && failed),
                "{}: {}",
                event["reason"],
                event["message"]
            );
        }
        Ok(())
    });
}
