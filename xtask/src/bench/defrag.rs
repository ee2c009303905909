//! How long a real kube-apiserver stalls while its etcd is defragmented.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::{Bench, Target, members::fill};
use testkit::harness::{Harness, Namespace};
use testkit::tools::{self, Release};

const MEBIBYTES: i64 = 200;

pub async fn stall(bench: &Bench, t: &Harness) -> Result<()> {
    let version = tools::etcd(Release::Newest)?.version;
    let spec = json!({"version": version, "storage": {"size": "2Gi"}});
    t.apply_spec("EtcdCluster", "c", spec).await?;
    t.wait_ready("EtcdCluster", "c").await?;
    fill(t.etcd("c").client().await?, MEBIBYTES).await?;
    let server = t.etcd("c").apiserver().await?;
    let api = &server.default;
    api.create_secret("probe", &[("at", "0")]).await?;
    let by_operator = async |name: &str, disconnect_above: &str| {
        let spec = json!({"maintenance": {"disconnectClientsAbove": disconnect_above}});
        t.patch("EtcdCluster", "c", json!({"spec": spec})).await?;
        let spec = json!({"clusterRef": {"name": "c"}, "rule": {"all": true}});
        t.apply_spec("EtcdDefrag", name, spec).await?;
        t.wait_ready("EtcdDefrag", name).await.map(drop)
    };
    // What `etcdctl defrag --cluster` does.
    let by_hand = async {
        for member in t.members("c").await? {
            t.etcd("c").member(&member).await?.defragment().await?;
        }
        Ok(())
    };

    let _quiet = bench.quiet()?;
    let nothing = async {
        tokio::time::sleep(Duration::from_secs(10)).await;
        Ok(())
    };
    let floor = longest_wait(api, nothing).await?;
    let peer = longest_wait(api, by_hand).await?;
    let in_place = longest_wait(api, by_operator("in-place", "1Ti")).await?;
    let restarted = longest_wait(api, by_operator("restarted", "1")).await?;
    for (what, (seconds, failed)) in [
        ("longest wait, at rest", floor),
        ("longest wait, member by member by hand", peer),
        ("longest wait, EtcdDefrag in place", in_place),
        ("longest wait, EtcdDefrag with restarts", restarted),
    ] {
        let detail = format!("{failed} failed requests, {MEBIBYTES} MiB");
        bench.figure(what, seconds, "s", Target::None, detail);
    }
    let ratio = peer.0 / restarted.0;
    bench.figure(
        "shorter than by hand",
        ratio,
        "x",
        Target::AtLeast(1.0),
        "with restarts",
    );
    Ok(())
}

/// The most seconds between two writes through `api` while `work` runs, and how many failed.
async fn longest_wait(
    api: &Namespace,
    work: impl Future<Output = Result<()>>,
) -> Result<(f64, u32)> {
    let done = std::cell::Cell::new(false);
    let work = async {
        let outcome = work.await;
        done.set(true);
        outcome
    };
    let probe = async {
        let (mut longest, mut failed, mut last) = (Duration::ZERO, 0, Instant::now());
        while !done.get() {
            let patch = json!({"stringData": {"at": fastrand::u64(..).to_string()}});
            let written = api.patch("Secret", "probe", patch).await.is_ok();
            longest = longest.max(last.elapsed());
            tokio::time::sleep(Duration::from_millis(20)).await;
            match written {
                true => last = Instant::now(),
                false => failed += 1,
            }
        }
        Ok((longest.as_secs_f64(), failed))
    };
    Ok(tokio::try_join!(work, probe)?.1)
}
