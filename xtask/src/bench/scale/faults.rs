//! How soon a failure in one of a thousand clusters is answered.

use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::DeleteParams;

use super::manager::Usage;
use super::world::{CLUSTER, Tenant, member};
use super::{MANY, World, node, seconds_until};
use crate::bench::{Bench, Target};
use testkit::harness::condition;

const HUNG: usize = 100;
/// The member that fails. It does not lead.
const VICTIM: usize = 2;

pub async fn answer(bench: &Bench, world: &mut World) -> Result<()> {
    world.grow(MANY).await?;
    let _quiet = bench.quiet()?;
    let manager = world.manager(&[])?;
    manager.wait_seen(MANY).await?;
    let mut victims = (HUNG..MANY).rev().map(Tenant).cycle();
    fail_some(bench, world, &mut victims, "").await?;

    // Their Pods stay ready, so every call to them takes its longest deadline.
    for tenant in (0..HUNG).map(Tenant) {
        for ordinal in 0..3 {
            tenant.freeze(ordinal, true).await?;
        }
    }
    let noticed = async || Ok(manager.page().await?.healthy().len() <= MANY - HUNG);
    seconds_until("the hung clusters to be noticed", Instant::now(), noticed).await?;
    fail_some(bench, world, &mut victims, ", 100 hung").await?;
    let usage = Usage::over(Duration::from_secs(30), &manager.metrics).await?;
    let peak = format!("{:.1} MiB at its peak", manager.peak_mebibytes());
    bench.figure(
        "100 hung: memory",
        usage.mebibytes,
        "MiB",
        Target::None,
        peak,
    );
    bench.figure(
        "100 hung: of a core",
        usage.core_percent,
        "%",
        Target::None,
        &usage,
    );

    // As when their node is found dead: the failure comes right behind a hundred other events.
    for tenant in (0..HUNG).map(Tenant) {
        node::set_ready(&world.place(tenant), VICTIM, false).await?;
    }
    let seconds = delete_pod(world, Tenant(HUNG)).await?;
    let what = "a deleted Pod made again, after 100 events";
    bench.figure(what, seconds, "s", Target::AtMost(2.0), "");
    Ok(())
}

async fn fail_some(
    bench: &Bench,
    world: &World,
    victims: &mut impl Iterator<Item = Tenant>,
    setting: &str,
) -> Result<()> {
    let (mut deleted, mut frozen) = (Vec::new(), Vec::new());
    for tenant in victims.take(bench.options.runs as usize) {
        deleted.push(delete_pod(world, tenant).await?);
        frozen.push(freeze_member(world, tenant).await?);
    }
    for (what, times, most) in [
        ("a deleted Pod made again", deleted, 1.0),
        ("a frozen member reported", frozen, 2.0),
    ] {
        bench.figure(
            format!("{what}{setting}"),
            times.iter().copied().fold(0.0, f64::max),
            "s",
            Target::AtMost(most),
            format!("the slowest of {times:.2?}"),
        );
    }
    Ok(())
}

async fn delete_pod(world: &World, tenant: Tenant) -> Result<f64> {
    let (place, name, start) = (world.place(tenant), member(VICTIM), Instant::now());
    let at_once = DeleteParams::default().grace_period(0);
    place.api("Pod")?.delete(&name, &at_once).await?;
    let made = async || Ok(place.find("Pod", &name).await?.is_some());
    let seconds = seconds_until("a new Pod", start, made).await?;
    place
        .wait_condition("EtcdCluster", CLUSTER, ("Degraded", "True"))
        .await?;
    node::run(&place, tenant, VICTIM).await?;
    place.wait_ready("EtcdCluster", CLUSTER).await?;
    Ok(seconds)
}

async fn freeze_member(world: &World, tenant: Tenant) -> Result<f64> {
    let place = world.place(tenant);
    tenant.freeze(VICTIM, true).await?;
    let start = Instant::now();
    node::set_ready(&place, VICTIM, false).await?;
    let degraded = async || {
        let cluster = place.get("EtcdCluster", CLUSTER).await?;
        Ok(condition(&cluster, "Degraded")["status"] == "True")
    };
    let seconds = seconds_until("Degraded", start, degraded).await?;
    tenant.freeze(VICTIM, false).await?;
    node::set_ready(&place, VICTIM, true).await?;
    place.wait_ready("EtcdCluster", CLUSTER).await?;
    Ok(seconds)
}
