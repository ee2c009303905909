//! How long a recovery from lost quorum takes, and how long a rollback refuses writes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::members::{fill, longest_wait, seconds};
use super::{Bench, Target};
use testkit::harness::Harness;
use testkit::{TIMEOUT, wait_for};

const CLUSTER: &str = "EtcdCluster";
const RESTORE: &str = "EtcdRestore";
const MEBIBYTES: i64 = 100;

fn worst(seconds: Vec<f64>) -> f64 {
    seconds.into_iter().fold(0.0, f64::max)
}

/// With TLS and authentication.
async fn filled_cluster(t: &Harness) -> Result<()> {
    t.create_cluster("c", json!({})).await?;
    t.wait_ready(CLUSTER, "c").await?;
    fill(t.etcd("c").client().await?, MEBIBYTES).await
}

/// Returns when the restored data is served.
async fn restore(t: &Harness, name: &str, mut spec: Value) -> Result<()> {
    spec["clusterRef"] = json!({"name": "c"});
    t.apply_spec(RESTORE, name, spec).await?;
    t.wait_ready(RESTORE, name).await.map(drop)
}

async fn three_voters(t: &Harness) -> Result<()> {
    let client = t.etcd("c").client().await?;
    wait_for("three voters", TIMEOUT, || async {
        let list = client.clone().member_list().await?;
        let voters = list.members().iter().filter(|m| !m.is_learner()).count();
        ensure!(voters == 3, "there are {voters}");
        Ok(())
    })
    .await
}

pub async fn recover(bench: &Bench, t: &Harness) -> Result<()> {
    filled_cluster(t).await?;
    let _quiet = bench.quiet()?;
    let (mut served, mut whole) = (Vec::new(), Vec::new());
    for run in 0..bench.options.runs {
        let (name, lost) = (format!("recover{run}"), t.members("c").await?.split_off(1));
        // Frozen, neither can help replace the other.
        for member in &lost {
            t.signal_container(member, "etcd", "STOP").await?;
        }
        for member in &lost {
            t.wipe_member(member).await?;
        }
        t.wait_condition(CLUSTER, "c", ("Available", "QuorumLost"))
            .await?;
        let first = seconds(restore(t, &name, json!({"recover": {}}))).await?;
        served.push(first);
        whole.push(first + seconds(three_voters(t)).await?);
        t.wait_ready(CLUSTER, "c").await?;
        t.delete(RESTORE, &name).await?;
    }
    for (what, times, target) in [
        (
            "from the request to three voters",
            whole,
            Target::AtMost(25.0),
        ),
        ("from the request to the first member", served, Target::None),
    ] {
        let detail = format!("{times:.1?} s, {MEBIBYTES} MiB");
        bench.figure(what, worst(times), "s", target, detail);
    }
    Ok(())
}

pub async fn rollback(bench: &Bench, t: &Harness) -> Result<()> {
    filled_cluster(t).await?;
    let spec = json!({"clusterRef": {"name": "c"}, "destination": t.s3_location("manual")});
    t.apply_spec("EtcdSnapshot", "good", spec).await?;
    t.wait_ready("EtcdSnapshot", "good").await?;
    let _quiet = bench.quiet()?;
    let (mut stalls, mut times) = (Vec::new(), Vec::new());
    for run in 0..bench.options.runs {
        let name = format!("rollback{run}");
        let until_ready = async {
            restore(t, &name, json!({"snapshotRef": {"name": "good"}})).await?;
            t.wait_ready(CLUSTER, "c").await.map(drop)
        };
        let (stall, took) = longest_wait(t, "c", until_ready).await?;
        stalls.push(stall);
        times.push(took);
        t.delete(RESTORE, &name).await?;
    }
    let detail = format!("{stalls:.1?} s, {MEBIBYTES} MiB, Ready after {times:.0?} s");
    let what = "longest refusal of writes in a rollback";
    bench.figure(what, worst(stalls), "s", Target::AtMost(10.0), detail);
    Ok(())
}
