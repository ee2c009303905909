//! Maintenance windows, the catalog, and rollouts over many clusters.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{plugin::Plugin, support::*};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, future::try_join_all};
use jiff::{SignedDuration, Timestamp};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, MANAGER_PODS, condition, name_of};
use testkit::testbed::Access;
use testkit::tools::{self, Release};

const ORDER: &str = "etcd-operator.cozystack.io/rollout-order";
const BROKEN: &str = "localhost/no-such-image:1";

fn window(opens: Timestamp, duration: &str) -> Value {
    let schedule = opens.strftime("%-M %-H * * *").to_string();
    json!({"windows": [{"schedule": schedule, "duration": duration}]})
}

async fn install(t: &Harness, entry: Value) -> Result<()> {
    let values = json!({"etcdCatalog": [entry], "manager": {"maxConcurrentRollouts": 3}});
    t.install_manager(values).await?;
    for pod in t.list("Pod", MANAGER_PODS).await? {
        // The kubelet would take a minute to update the file.
        let touch = json!({"metadata": {"annotations": {"touched": Timestamp::now()}}});
        t.patch("Pod", name_of(&pod), touch).await?;
    }
    Ok(())
}

async fn follow_catalog(
    t: &Harness,
    name: &str,
    order: Option<&str>,
    mut spec: Value,
) -> Result<()> {
    let small = json!({"version": "3.5", "resources": {"requests": {"cpu": "50m"}}});
    harness::merge(&mut spec, small);
    spec["tls"] = Value::Null;
    t.create_cluster(name, spec).await?;
    t.patch(
        CLUSTER,
        name,
        json!({"metadata": {"labels": {ORDER: order}}}),
    )
    .await
}

async fn reaches(t: &Harness, name: &str, phase: &str, reason: &str) -> Result<Value> {
    let is_there = |it: &Value| {
        let rollout = &it["status"]["rollout"];
        rollout["phase"] == phase && rollout["reason"] == reason
    };
    t.wait(CLUSTER, name, is_there).await
}

async fn broken_pods(t: &Harness) -> Result<Vec<String>> {
    let pods = t.list("Pod", "app.kubernetes.io/name=etcd").await?;
    let broken = pods
        .iter()
        .filter(|it| it["spec"]["containers"][0]["image"] == BROKEN);
    Ok(broken.map(|it| name_of(it).to_owned()).collect())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_change_waits_for_its_window_and_healing_does_not() {
    harness::test(async |t| {
        let opens = Timestamp::now() + SignedDuration::from_hours(5);
        let spec = json!({"tls": null, "maintenance": window(opens, "1h")});
        let k = Plugin::with_cluster(t, spec).await?;
        let writer = t.etcd("c").writer().await?;
        let pods = pod_uids(t).await?;
        let cluster = change(t, json!({"options": {"snapshotCount": 777}})).await?;
        ensure!(condition(&cluster, "Ready")["reason"] == "WaitingForWindow");
        let time = opens.strftime("%Y-%m-%dT%H:%M:00Z").to_string();
        ensure!(cluster["status"]["rollout"]["startsAt"] == time && pod_uids(t).await? == pods);
        k.says(
            "rollout status",
            &["Waiting WaitingForWindow", "options #", &time],
        )
        .await?;

        t.wipe_member("c-1").await?;
        replaced(t, &["c-1"]).await?;
        let flag = "--snapshot-count=777";
        ensure!(
            !t.member_pods("c")
                .await?
                .iter()
                .any(|pod| has_flag(pod, flag))
        );

        k.says("rollout now", &["now rolls out options"]).await?;
        reaches(t, "c", "Done", "RolledOut").await?;
        ensure!(
            t.member_pods("c")
                .await?
                .iter()
                .all(|pod| has_flag(pod, flag))
        );
        // The request was for that change alone.
        let (_, error) = k.ends(1, "restart").await?;
        ensure!(error.contains("the next maintenance window opens"));
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_bad_image_in_the_catalog_stops_at_the_canary_until_it_is_resumed() {
    harness::test_without_manager(Access::Shared, async |t| {
        let (k, version) = (Plugin::new(t)?, tools::etcd(Release::Middle)?.version);
        install(t, json!({"version": version})).await?;
        follow_catalog(t, "canary", Some("0"), json!({})).await?;
        follow_catalog(t, "c", None, json!({"replicas": 1})).await?;
        t.wait_ready(CLUSTER, "canary").await?;
        ensure!(t.wait_ready(CLUSTER, "c").await?["status"]["version"] == version);
        let pods = pod_uids(t).await?;

        install(t, json!({"version": version, "image": BROKEN})).await?;
        let canary = reaches(t, "canary", "Stuck", "MembersUnhealthy").await?;
        let halted = reaches(t, "c", "Waiting", "RolloutHalted").await?;
        ensure!(condition(&canary, "Available")["status"] == "True");
        ensure!(condition(&halted, "Ready")["status"] == "True");
        ensure!(broken_pods(t).await?.len() == 1 && pod_uids(t).await? == pods);
        k.says("rollout status", &["1 waiting, 1 stuck", "is halted by"])
            .await?;

        install(t, json!({"version": version})).await?;
        reaches(t, "canary", "Done", "Reconciled").await?;
        k.says("rollout resume canary", &["Resumed version"])
            .await?;
        t.wait(CLUSTER, "canary", |it| {
            it["status"]["rollout"]["halt"].is_null()
        })
        .await?;
        ensure!(broken_pods(t).await?.is_empty() && pod_uids(t).await? == pods);
        Ok(())
    });
}

/// When each cluster's rollout began and ended, and the most that ran at once.
async fn record_rollouts(
    t: &Harness,
    count: usize,
) -> Result<(BTreeMap<String, [Timestamp; 2]>, usize)> {
    let changes = watcher(t.api(CLUSTER)?, watcher::Config::default());
    let mut changes = std::pin::pin!(changes.default_backoff().applied_objects());
    let (mut phases, mut spans, mut most) = (BTreeMap::new(), BTreeMap::new(), 0);
    while phases.values().filter(|it| **it == "Done").count() < count {
        let Ok(cluster) = changes.next().await.context("the watch has ended")? else {
            continue;
        };
        let (name, now) = (cluster.metadata.name.context("no name")?, Timestamp::now());
        let phase = cluster.data["status"]["rollout"]["phase"].clone();
        ensure!(
            phase != "Stuck",
            "{name} is stuck: {}",
            cluster.data["status"]
        );
        if phase == "Running" || phases.get(&name).is_some_and(|it| *it == "Running") {
            spans.entry(name.clone()).or_insert([now, now])[1] = now;
        }
        phases.insert(name, phase);
        most = most.max(phases.values().filter(|it| **it == "Running").count());
    }
    Ok((spans, most))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_one_edit_upgrades_twenty_clusters_and_a_bad_one_stops_at_the_first_member() {
    harness::test_without_manager(Access::Exclusive, async |t| {
        let builds = tools::etcds()?
            .into_iter()
            .filter(|it| it.series() == "3.5");
        let versions = Vec::from_iter(builds.map(|it| it.version));
        let (k, [.., old, new]) = (Plugin::new(t)?, &versions[..]) else {
            anyhow::bail!("this needs two releases of 3.5");
        };
        install(t, json!({"version": old})).await?;
        let names = Vec::from_iter((0..20).map(|number| format!("c{number:02}")));
        for batch in names.chunks(5) {
            for name in batch {
                let order = [("c00", "0"), ("c01", "1"), ("c02", "1")];
                let order = order.iter().find(|it| it.0 == name).map(|it| it.1);
                // Sixty members' usual heartbeats would take most of two cores.
                let slow = json!({"heartbeat-interval": "500", "election-timeout": "5000"});
                follow_catalog(t, name, order, json!({"options": {"extraArgs": slow}})).await?;
            }
            try_join_all(batch.iter().map(|name| t.wait_ready(CLUSTER, name))).await?;
        }
        let start = Instant::now();
        let (text, _) = k.ends(3, "doctor -A").await?;
        eprintln!("doctor -A took {:.1?}", start.elapsed());
        ensure!(text.matches("NoBackup").count() == 20 && !text.contains("NotExamined"));

        let opens = Timestamp::from_second((Timestamp::now().as_second() / 60 + 4) * 60)?;
        for name in &names[16..] {
            t.patch(
                CLUSTER,
                name,
                json!({"spec": {"maintenance": window(opens, "1h")}}),
            )
            .await?;
        }
        let access = Vec::from_iter(names.iter().map(|name| t.etcd(name)));
        let writers = try_join_all(
            access
                .iter()
                .map(|it| it.writer_with(Duration::from_secs(1))),
        )
        .await?;
        let edit = async {
            install(t, json!({"version": new})).await?;
            // A manager that starts afresh must count those that run.
            t.wait(CLUSTER, "c00", |it| it["status"]["version"] == **new)
                .await?;
            t.wait(CLUSTER, "c01", |it| it["status"]["version"] == **new)
                .await?;
            t.wait(CLUSTER, "c02", |it| it["status"]["version"] == **new)
                .await?;
            testkit::wait_until("three rollouts", testkit::TIMEOUT, || async {
                let all = t.list(CLUSTER, "").await?;
                Ok(all
                    .iter()
                    .filter(|it| it["status"]["rollout"]["phase"] == "Running")
                    .count()
                    == 3)
            })
            .await?;
            t.stop_manager().await?;
            t.start_manager().await
        };
        let start = Instant::now();
        let ((spans, most), ()) = tokio::try_join!(record_rollouts(t, 20), edit)?;
        let took = start.elapsed();
        let writes = try_join_all(writers.into_iter().map(|it| it.finish())).await?;
        eprintln!(
            "upgraded in {took:.0?}, at most {most} at once: {} writes acknowledged and none lost, {} failed; the longest wait was {:?}",
            writes.iter().map(|it| it.acknowledged.len()).sum::<usize>(),
            writes.iter().map(|it| it.failed).sum::<usize>(),
            writes.iter().map(|it| it.longest_gap).max()
        );
        ensure!(most == 3 && spans.len() == 20);
        for (earlier, later) in [(0..1, 1..20), (1..3, 3..20)] {
            let ended = names[earlier].iter().map(|it| spans[it][1]).max();
            ensure!(
                ended <= names[later].iter().map(|it| spans[it][0]).min(),
                "{spans:?}"
            );
        }
        for (index, name) in names.iter().enumerate() {
            for pod in t.member_pods(name).await? {
                let created: Timestamp =
                    serde_json::from_value(pod["metadata"]["creationTimestamp"].clone())?;
                let image = pod["spec"]["containers"][0]["image"].as_str();
                ensure!(
                    image.is_some_and(|it| it.ends_with(&**new))
                        && (index < 16 || created >= opens)
                );
            }
        }

        install(t, json!({"version": new, "image": BROKEN})).await?;
        reaches(t, "c00", "Stuck", "MembersUnhealthy").await?;
        for name in &names[1..] {
            reaches(t, name, "Waiting", "RolloutHalted").await?;
        }
        let broken = broken_pods(t).await?;
        ensure!(
            broken.len() == 1 && broken[0].starts_with("c00-"),
            "{broken:?}"
        );
        for access in &access {
            access
                .client()
                .await?
                .put("still", "available", None)
                .await?;
        }
        k.says("rollout status -A", &["0 running, 19 waiting, 1 stuck"])
            .await?;

        // Other work is not held up.
        let pinned = json!({"version": new, "options": {"snapshotCount": 777}});
        t.patch(CLUSTER, "c05", json!({"spec": pinned})).await?;
        reaches(t, "c05", "Done", "RolledOut").await?;
        ensure!(
            t.member_pods("c05")
                .await?
                .iter()
                .all(|it| has_flag(it, "--snapshot-count=777"))
        );
        reaches(t, "c01", "Waiting", "RolloutHalted")
            .await
            .map(drop)
    });
}
