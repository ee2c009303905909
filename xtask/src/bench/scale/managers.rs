//! Managers that start, take over and share a thousand clusters.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::world::{Tenant, account};
use super::{MANY, World, seconds_until};
use crate::bench::{Bench, Target};

pub async fn change(bench: &Bench, world: &mut World) -> Result<()> {
    world.grow(MANY).await?;
    let _quiet = bench.quiet()?;
    let writes = world.writes()?;
    let first = world.manager(&[])?;
    let seconds = first.wait_seen(MANY).await?;
    let reads = format!("{} reads", first.page().await?.requests("GET"));
    bench.figure(
        "from a start until all are seen",
        seconds,
        "s",
        Target::AtMost(15.0),
        reads,
    );

    let standby = world.manager(&[])?;
    standby.wait_ready().await?;
    ensure!(
        standby.page().await?.healthy().is_empty(),
        "the standby acts"
    );
    let stopped = Instant::now();
    first.terminate()?;
    let seen = async || anyhow::Ok(standby.page().await?.healthy().len());
    let one = seconds_until("the takeover", stopped, async || Ok(seen().await? > 0)).await?;
    let all = seconds_until("the rest", stopped, async || Ok(seen().await? == MANY)).await?;
    let all = format!("it has seen all after {all:.1} s");
    bench.figure(
        "from SIGTERM until the standby acts",
        one,
        "s",
        Target::AtMost(3.0),
        all,
    );
    standby.stop().await?;

    split(bench, world).await?;
    let writes = (world.writes()? - writes) as f64;
    bench.figure(
        "writes but the Leases",
        writes,
        "",
        Target::AtMost(0.0),
        "by all four managers",
    );
    Ok(())
}

async fn split(bench: &Bench, world: &World) -> Result<()> {
    let mut managers = Vec::new();
    for parity in 0..2 {
        let selector = format!("--cluster-selector=half={}", Tenant(parity).half());
        managers.push(world.manager(&[&selector])?);
    }
    let mut misplaced = 0;
    for (parity, manager) in managers.iter().enumerate() {
        manager.wait_seen(MANY / 2).await?;
        let page = manager.page().await?;
        let seen = String::from_iter(page.healthy());
        let is_wrong = |n: &usize| seen.contains(&Tenant(*n).namespace()) != (n % 2 == parity);
        misplaced += (0..MANY).filter(is_wrong).count();
    }
    let peaks = Vec::from_iter(managers.iter().map(|manager| manager.peak_mebibytes()));
    let detail = format!("{} each, in {peaks:.0?} MiB at the peak", MANY / 2);
    let none = Target::AtMost(0.0);
    bench.figure(
        "two selectors: clusters misplaced",
        misplaced as f64,
        "",
        none,
        detail,
    );
    Ok(())
}

/// A start while the API server gives the manager a few seats, and refuses whatever exceeds them.
pub async fn shed(bench: &Bench, world: &mut World) -> Result<()> {
    world.grow(MANY).await?;
    let level = json!({"type": "Limited", "limited": {
        "nominalConcurrencyShares": 1,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }});
    let schema = json!({
        "matchingPrecedence": 500,
        "priorityLevelConfiguration": {"name": "scarce"},
        "rules": [{
            "subjects": [{"kind": "User", "user": {"name": account()}}],
            "resourceRules": [{
                "apiGroups": ["", "apps", "batch", "policy", "etcd-operator.cozystack.io"],
                "resources": ["*"], "verbs": ["*"], "namespaces": ["*"], "clusterScope": true,
            }],
        }],
    });
    let objects = [
        ("PriorityLevelConfiguration", level),
        ("FlowSchema", schema),
    ];
    for (kind, spec) in objects {
        let version = "flowcontrol.apiserver.k8s.io/v1";
        let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "scarce"}, "spec": spec});
        let file = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(&file, &object)?;
        let file = format!("--filename={}", file.path().display());
        world.plane.admin.kubectl(&["create", &file]).await?;
    }

    let _quiet = bench.quiet()?;
    let (writes, manager) = (world.writes()?, world.manager(&[])?);
    let seconds = manager.wait_seen(MANY).await?;
    let page = manager.page().await?;
    let (refused, all) = (page.requests("\"429\""), page.requests(""));
    ensure!(refused > 0.0, "the API server refused nothing");
    let detail = format!("{refused} of {all} requests refused");
    bench.figure(
        "from a start until all are seen",
        seconds,
        "s",
        Target::None,
        detail,
    );
    let (writes, none) = ((world.writes()? - writes) as f64, Target::AtMost(0.0));
    let peak = format!("{:.1} MiB at its peak", manager.peak_mebibytes());
    bench.figure("writes but the Lease", writes, "", none, peak);
    Ok(())
}
