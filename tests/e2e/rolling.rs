//! Changes to members' Pods, and upgrades.

use crate::support::*;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, tools, wait_until};

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_roll_takes_the_leader_last_and_metadata_needs_none() {
    harness::test(async |t| {
        let writer = running(t, json!({"additionalMetadata": {"labels": {"old": "1"}}})).await?;
        let (before, pods) = (ids(t).await?, pod_uids(t).await?);
        // Another operator image, as after an upgrade.
        t.install_manager(
            json!({"manager": {"extraArgs": ["--operator-image=example.test/etcd-operator:next"]}}),
        )
        .await?;
        change(
            t,
            json!({"additionalMetadata": {"labels": {"old": null, "new": "2"}}}),
        )
        .await?;
        ensure!(t.list("Pod", "new=2,!old").await?.len() == 3);
        ensure!(pod_uids(t).await? == pods);

        edit(
            t,
            json!({"suspend": true, "resources": {"requests": {"cpu": "20m"}}}),
        )
        .await?;
        t.wait_condition(CLUSTER, "c", ("Progressing", "Suspended"))
            .await?;
        ensure!(pod_uids(t).await? == pods);

        change(t, json!({"suspend": false})).await?;
        ensure!(
            of_pods(t, "/spec/containers/0/resources/requests/cpu")
                .await?
                .values()
                .all(|cpu| cpu == "20m")
        );
        ensure!(ids(t).await? == before);
        let (restarts, moves) = (
            events(t, "Restarting").await?,
            events(t, "MovingLeader").await?,
        );
        ensure!(
            restarts.len() == 3 && !moves.is_empty(),
            "{restarts:?} {moves:?}"
        );
        let last = restarts[2].split(' ').nth(1).unwrap_or_default();
        ensure!(
            moves
                .iter()
                .all(|note| note.contains(&format!("from {last} "))),
            "{restarts:?} {moves:?}"
        );
        writer.finish().await.map(drop)
    });
}

/// Applies a change that breaks a member, sees it stop at that one, and reverts it.
async fn breaks_one(t: &Harness, bad: Value, symptom: &str, good: Value) -> Result<()> {
    let (before, pods) = (ids(t).await?, pod_uids(t).await?);
    edit(t, bad).await?;
    says(t, symptom).await?;
    t.wait(CLUSTER, "c", |cluster| {
        condition(cluster, "Progressing")["reason"] == "DeadlineExceeded"
    })
    .await?;
    let now = pod_uids(t).await?;
    let untouched = pods
        .iter()
        .filter(|(name, uid)| now.get(*name) == Some(uid))
        .count();
    ensure!(
        untouched == 2 && ids(t).await? == before,
        "{untouched} Pods are untouched"
    );
    change(t, good).await?;
    ensure!(ids(t).await? == before);
    Ok(())
}

/// Healing is so eager that it would have replaced the broken member before the deadline.
fn eager_healing() -> Value {
    json!({"healing": {"replaceAfter": "10s"}, "progressDeadlineSeconds": 25})
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_bad_flag_stops_at_one_member_and_reverting_repairs_it() {
    harness::test(async |t| {
        let writer = running(t, eager_healing()).await?;
        let (bad, good) = (
            json!({"options": {"extraArgs": {"nonsense": "1"}}}),
            json!({"options": null}),
        );
        breaks_one(t, bad, "flag provided but not defined: -nonsense", good).await?;
        writer.finish().await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_missing_image_or_too_little_memory_stops_at_one_member() {
    harness::test(async |t| {
        let writer = running(t, eager_healing()).await?;
        let newest = tools::etcd(tools::Release::Newest)?;
        let (missing, version) = (format!("{}.999", newest.series()), newest.version);
        breaks_one(
            t,
            json!({"version": missing}),
            "cannot be pulled",
            json!({"version": version}),
        )
        .await?;
        let starved = json!({"resources": {"limits": {"memory": "6Mi"}}});
        breaks_one(t, starved, "memory", json!({"resources": null})).await?;
        writer.finish().await.map(drop)
    });
}

/// Walks a cluster up through the three oldest etcd releases here, and back by one patch release.
async fn upgrade(t: &Harness, replicas: usize) -> Result<()> {
    let versions = Vec::from_iter(tools::etcds()?.into_iter().map(|etcd| etcd.version));
    let [oldest, middle, newest, ..] = &versions[..] else {
        eprintln!("skipped: an upgrade needs three etcd versions, and there are {versions:?}");
        return Ok(());
    };
    let writer = running(t, json!({"replicas": replicas, "version": oldest})).await?;
    let (before, pods) = (ids(t).await?, pod_uids(t).await?);
    edit(t, json!({"version": "3.6.6"})).await?;
    says(t, "one minor version at a time").await?;
    ensure!(pod_uids(t).await? == pods);

    if replicas > 1 {
        // Half way, the old minor version can still come back.
        edit(t, json!({"version": middle})).await?;
        wait_until("a member to run the new version", TIMEOUT, || async {
            let images = of_pods(t, "/spec/containers/0/image").await?;
            Ok(images.values().any(|image| image.ends_with(middle)))
        })
        .await?;
        change(t, json!({"version": oldest})).await?;
        all_run(t, oldest).await?;
    }
    change(t, json!({"version": middle})).await?;
    all_run(t, middle).await?;

    let pods = pod_uids(t).await?;
    for (version, advice) in [
        (oldest.as_str(), "cannot be downgraded"),
        ("3.6.6", "set spec.version to 3.5.26 first"),
    ] {
        edit(t, json!({"version": version})).await?;
        says(t, advice).await?;
    }
    ensure!(pod_uids(t).await? == pods);
    // The refusal above is all that a release of a later series can get from here.
    let patch = newest.starts_with("3.5.").then_some(newest);
    for version in patch.into_iter().chain([middle]) {
        change(t, json!({"version": version})).await?;
        all_run(t, version).await?;
    }
    ensure!(ids(t).await? == before);
    writer.finish().await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn one_member_upgrades_by_etcds_rules() {
    harness::test(async |t| upgrade(t, 1).await);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_three_members_upgrade_by_etcds_rules() {
    harness::test(async |t| upgrade(t, 3).await);
}
