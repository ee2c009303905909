//! How long a cluster takes to form, heal, grow and roll on the testbed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_client::{Txn, TxnOp};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Bench, Target, data};
use testkit::harness::{Harness, condition};
use testkit::tools::{self, Release};
use testkit::{TIMEOUT, testbed, wait_until};

const CLUSTER: &str = "EtcdCluster";
const ROLL_LIMIT: Duration = Duration::from_secs(600);

/// Both sides speak plain HTTP.
async fn plain_cluster(t: &Harness, name: &str) -> Result<()> {
    let spec = json!({"version": tools::etcd(Release::Newest)?.version});
    t.apply_spec(CLUSTER, name, spec).await?;
    t.wait_ready(CLUSTER, name).await.map(drop)
}

async fn stateful_set(t: &Harness, name: &str) -> Result<()> {
    let image = testbed::etcd_image(&tools::etcd(Release::Newest)?);
    let yaml = include_str!("../../../testdata/statefulset.yaml");
    t.apply(
        &yaml
            .replace("NAMESPACE", &t.name)
            .replace("NAME", name)
            .replace("IMAGE", &image),
    )
    .await?;
    t.wait("StatefulSet", name, |set| {
        set["status"]["readyReplicas"] == 3
    })
    .await
    .map(drop)
}

pub async fn seconds(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64())
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub async fn form(bench: &Bench, t: &Harness) -> Result<()> {
    // Images are unpacked on first use, which neither side should pay for.
    plain_cluster(t, "warm").await?;
    t.delete(CLUSTER, "warm").await?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for run in 0..bench.options.runs {
        let _quiet = bench.quiet()?;
        let (cluster, set) = (format!("ours{run}"), format!("plain{run}"));
        theirs.push(seconds(stateful_set(t, &set)).await?);
        ours.push(seconds(plain_cluster(t, &cluster)).await?);
        t.delete("StatefulSet", &set).await?;
        t.delete(CLUSTER, &cluster).await?;
    }
    let detail = format!("{ours:.1?} s against {theirs:.1?} s");
    bench.figure(
        "three members Ready, speed-up",
        median(theirs) / median(ours),
        "x",
        Target::AtLeast(4.0),
        detail,
    );
    Ok(())
}

/// Writes Kubernetes-like objects until the database has this size.
pub async fn fill(mut client: etcd_client::Client, mebibytes: i64) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    while client.status().await?.db_size() < mebibytes << 20 {
        let objects = std::iter::repeat_with(|| data::object(&mut rng)).take(100);
        let puts = Vec::from_iter(objects.map(|(key, value)| TxnOp::put(key, value, None)));
        client.txn(Txn::new().and_then(puts)).await?;
    }
    Ok(())
}

pub async fn heal(bench: &Bench, t: &Harness) -> Result<()> {
    plain_cluster(t, "c").await?;
    fill(t.etcd("c").client().await?, 100).await?;
    let _quiet = bench.quiet()?;
    let mut times = Vec::new();
    for _ in 0..bench.options.runs {
        let member = t.members("c").await?.remove(0);
        let replaced = async {
            t.wipe_member(&member).await?;
            t.wait_gone("EtcdMember", &member).await?;
            t.wait_ready(CLUSTER, "c").await.map(drop)
        };
        times.push(seconds(replaced).await?);
    }
    let detail = format!("{times:.1?} s, 100 MiB");
    bench.figure(
        "a wiped member replaced and voting",
        median(times),
        "s",
        Target::AtMost(20.0),
        detail,
    );

    let grown = async {
        t.patch(CLUSTER, "c", json!({"spec": {"replicas": 5}}))
            .await?;
        t.wait_ready(CLUSTER, "c").await.map(drop)
    };
    bench.figure(
        "from 3 to 5 members",
        seconds(grown).await?,
        "s",
        Target::AtMost(20.0),
        "100 MiB",
    );

    let reported = async {
        for member in &t.members("c").await?[..3] {
            t.signal_container(member, "etcd", "STOP").await?;
        }
        t.wait(CLUSTER, "c", |cluster| {
            condition(cluster, "Available")["reason"] == "QuorumLost"
        })
        .await
        .map(drop)
    };
    bench.figure(
        "lost quorum reported",
        seconds(reported).await?,
        "s",
        Target::AtMost(15.0),
        "3 of 5 frozen",
    );
    Ok(())
}

pub async fn roll(bench: &Bench, t: &Harness) -> Result<()> {
    plain_cluster(t, "c").await?;
    stateful_set(t, "plain").await?;
    let _quiet = bench.quiet()?;
    let ours = async {
        t.patch(
            CLUSTER,
            "c",
            json!({"spec": {"options": {"snapshotCount": 9999}}}),
        )
        .await?;
        let done = |cluster: &Value| {
            condition(cluster, "Ready")["status"] == "True"
                && cluster["status"]["observedGeneration"] == 2
        };
        wait_until("the roll", ROLL_LIMIT, || async {
            Ok(done(&t.get(CLUSTER, "c").await?))
        })
        .await
    };
    let theirs = async {
        t.kubectl(&["rollout", "restart", "statefulset/plain"])
            .await?;
        t.kubectl(&["rollout", "status", "statefulset/plain", "--timeout=10m"])
            .await
            .map(drop)
    };
    let (their_stall, they_took) = longest_wait(t, "plain", theirs).await?;
    t.delete("StatefulSet", "plain").await?;
    let (stall, took) = longest_wait(t, "c", ours).await?;
    bench.figure(
        "longest wait in a roll",
        stall * 1e3,
        "ms",
        Target::AtMost(500.0),
        format!("the roll took {took:.0} s"),
    );
    bench.figure(
        "the same in a StatefulSet's rollout",
        their_stall * 1e3,
        "ms",
        Target::None,
        format!("the rollout took {they_took:.0} s"),
    );
    Ok(())
}

/// The longest time between two acknowledged writes during `work`, and how long that took, in
/// seconds. The client keeps one connection to the Service, and sends a write again after 200 ms:
/// etcd drops without a word the proposals that arrive while the leadership moves.
pub async fn longest_wait(
    t: &Harness,
    cluster: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<(f64, f64)> {
    let mut client = t.etcd(cluster).client().await?;
    let took = std::cell::Cell::new(None);
    let writing = async {
        let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
        loop {
            if let Ok(Ok(_)) =
                timeout(Duration::from_millis(200), client.put("key", "value", None)).await
            {
                let wait = std::mem::replace(&mut last, Instant::now()).elapsed();
                longest = longest.max(wait);
                if wait > Duration::from_millis(150) {
                    let now = jiff::Timestamp::now();
                    eprintln!("  {cluster}: a wait of {wait:.2?} ended at {now:.3}");
                }
                if let Some(took) = took.get() {
                    return Ok((longest.as_secs_f64(), took));
                }
            }
            (last.elapsed() < TIMEOUT)
                .then_some(())
                .context("the cluster takes no writes")?;
            sleep(Duration::from_millis(10)).await;
        }
    };
    let working = async { seconds(work).await.map(|seconds| took.set(Some(seconds))) };
    Ok(tokio::try_join!(writing, working)?.0)
}
