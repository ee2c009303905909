//! One cluster through every minor version of etcd.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness};
use testkit::tools;

/// The newest release of each of these minor versions, or `None` if one is missing.
pub fn releases<const N: usize>(series: [&str; N]) -> Result<Option<[String; N]>> {
    let builds = series
        .into_iter()
        .map(tools::etcd_of)
        .collect::<Result<Option<Vec<_>>>>()?;
    Ok(builds.and_then(|builds| {
        Vec::from_iter(builds.into_iter().map(|b| b.version))
            .try_into()
            .ok()
    }))
}

async fn upgrade(t: &Harness, version: &str) -> Result<()> {
    change(t, json!({"version": version})).await?;
    all_run(t, version).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_goes_from_3_4_to_3_7_and_each_stages_backups_restore() {
    harness::test(async |t| {
        let Some(versions) = releases(["3.4", "3.5", "3.6", "3.7"])? else {
            return Ok(());
        };
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": "@every 5000w",
            "continuous": {"flushInterval": "200ms"},
        });
        let throughout = running(t, json!({"version": versions[0], "backup": backup})).await?;
        let members = ids(t).await?;
        let mut backups = Vec::new();
        for (stage, version) in versions.iter().enumerate() {
            let mut writer = t.etcd("c").writer().await?;
            upgrade(t, version).await?;
            writer.wait_for_writes(20).await?;
            let (name, writes) = (format!("snapshot-{stage}"), writer.stop().await?);
            t.apply_spec("EtcdSnapshot", &name, json!({"clusterRef": {"name": "c"}}))
                .await?;
            let source = t.s3_location(&stored_object(t, &name).await?);
            backups.push((name, version, json!({"source": source}), writes));

            let writes = t.etcd("c").writer().await?.stop().await?;
            let revision = last_revision(&writes)?;
            archived(t, revision).await?;
            let restore = json!({"source": t.s3_location("c/"), "target": {"revision": revision}});
            backups.push((format!("log-{stage}"), version, restore, writes));
        }
        let all = throughout.finish().await?;
        eprintln!(
            "{} writes acknowledged and none lost; the longest wait was {:?}",
            all.acknowledged.len(),
            all.longest_gap
        );
        ensure!(ids(t).await? == members && events(t, "PreparingUpgrade").await?.len() == 2);
        for pod in t.member_pods("c").await? {
            ensure!(pod["status"]["containerStatuses"][0]["restartCount"] == 0);
        }
        t.delete(CLUSTER, "c").await?;

        for (name, version, restore, writes) in backups {
            let spec = json!({"version": version, "bootstrap": {"restore": restore}});
            restores(t, &name, spec, &writes).await?;
        }
        Ok(())
    });
}

/// Each new member replays the log that the leader sends it.
#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_cluster_in_memory_goes_from_3_4_to_3_7() {
    harness::test(async |t| {
        let Some([first, later @ ..]) = releases(["3.4", "3.5", "3.6", "3.7"])? else {
            return Ok(());
        };
        let storage = json!({"medium": "Memory", "size": "512Mi"});
        let writer = running(
            t,
            json!({"replicas": 1, "version": first, "storage": storage}),
        )
        .await?;
        for version in later {
            upgrade(t, &version).await?;
        }
        ensure!(events(t, "AbandoningJoiner").await?.is_empty());
        writer.finish().await.map(drop)
    });
}

async fn is_repaired(t: &Harness, series: [&str; 3]) -> Result<()> {
    let Some([first, second, third]) = releases(series)? else {
        return Ok(());
    };
    let writer = running(t, json!({"replicas": 1, "version": first})).await?;
    upgrade(t, &second).await?;
    // As the previous release did, the manager then sees no need for a raft snapshot.
    let map = t.get("ConfigMap", "c-roster").await?;
    let mut state: Value = serde_json::from_str(
        map["data"]["roster.json"]
            .as_str()
            .context("no cluster state")?,
    )?;
    state["care"]["v2Requests"] = json!({"Gone": {"series": series[1]}});
    t.patch(
        "ConfigMap",
        "c-roster",
        json!({"data": {"roster.json": state.to_string()}}),
    )
    .await?;

    upgrade(t, &third).await?;
    ensure!(events(t, "PreparingUpgrade").await?.len() == 1);
    ensure!(t.members("c").await? == ["c-0"]);
    writer.finish().await.map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_member_that_was_upgraded_too_early_is_repaired() {
    for series in [["3.4", "3.5", "3.6"], ["3.5", "3.6", "3.7"]] {
        harness::test(async |t| is_repaired(t, series).await);
    }
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_member_counts_every_voter_after_a_lower_snapshot_count() {
    harness::test(async |t| {
        let Some([version]) = releases(["3.6"])? else {
            return Ok(());
        };
        t.create_cluster("c", json!({"replicas": 1, "version": version}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        // More entries than the new count, and one so large that a replay pauses before it.
        let mut client = t.etcd("c").client().await?;
        for size in [1; 600].into_iter().chain([1_200_000]) {
            client.put("key", vec![b'x'; size], None).await?;
        }
        change(t, json!({"replicas": 3})).await?;
        change(t, json!({"options": {"snapshotCount": 500}})).await?;

        let pods = pod_uids(t).await?;
        t.delete("Pod", "c-0").await?;
        returned(t, &pods.into_iter().take(1).collect()).await?;
        let log = t.kubectl(&["logs", "c-0", "--container=etcd"]).await?;
        let voters = (log.rsplit_once("switched to configuration voters=("))
            .and_then(|(_, rest)| rest.split_once(')'))
            .context("c-0 has logged no raft configuration")?;
        ensure!(voters.0.split(' ').count() == 3, "voters: {}", voters.0);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn an_unsafe_release_and_a_log_without_json_are_refused() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1, "version": "3.5.2", "tls": null}))
            .await?;
        says(t, "set spec.version to 3.5.6 or later").await?;
        ensure!(t.members("c").await?.is_empty());
        for (flag, value) in [("log-format", "console"), ("logger", "capnslog")] {
            let refusal = edit(t, json!({"options": {"extraArgs": {flag: value}}})).await;
            ensure!(
                format!("{refusal:?}").contains("a log in JSON"),
                "{refusal:?}"
            );
        }
        let spec = json!({
            "version": tools::etcd(tools::Release::Newest)?.version,
            "options": {"extraArgs": {"logger": "zap"}},
            "resources": {"limits": {"memory": "1000M"}},
        });
        change(t, spec).await?;
        let variables = t.get("Pod", "c-0").await?["spec"]["containers"][0]["env"].take();
        let limit = json!({"name": "GOMEMLIMIT", "value": "900000000"});
        ensure!(
            variables.as_array().is_some_and(|all| all.contains(&limit)),
            "{variables}"
        );
        Ok(())
    });
}
