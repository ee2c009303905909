//! How long a switchover refuses writes, against a move by a final snapshot, a copy and a restore.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Bench, Target, members::fill};
use testkit::harness::Harness;
use testkit::process::output_async;
use testkit::{TIMEOUT, wait_until};

const CLUSTER: &str = "EtcdCluster";
const COPY: &str = "EtcdBackupCopy";
const LIMIT: Duration = Duration::from_mins(15);

pub async fn small(bench: &Bench, east: &Harness) -> Result<()> {
    with_standby(east, 3, 100, async |west| {
        let _quiet = bench.quiet()?;
        let (mut from, mut to, mut times) = (east, west, Vec::new());
        for _ in 0..bench.options.runs {
            times.push(switch(bench, from, to).await?);
            (from, to) = (to, from);
        }
        let (worst, detail) = (
            times.iter().copied().fold(0.0, f64::max),
            format!("{times:.1?} s"),
        );
        bench.figure(
            "100 MiB: writes refused, at worst",
            worst,
            "s",
            Target::AtMost(15.0),
            detail,
        );
        Ok(())
    })
    .await
}

pub async fn large(bench: &Bench, east: &Harness) -> Result<()> {
    // On both ways one member serves first, and more would only compete for the machine.
    with_standby(east, 1, 1024, async |west| {
        let _quiet = bench.quiet()?;
        let ours = switch(bench, east, west).await?;
        settled(west, east).await?;
        east.delete(CLUSTER, "c").await?;
        let moved = move_to(east, west).await?;
        let detail = format!("{ours:.1} s against {moved:.1} s");
        let third = Target::AtLeast(3.0);
        bench.figure(
            "1 GiB: a move's outage over a switchover's",
            moved / ours,
            "x",
            third,
            detail,
        );
        Ok(())
    })
    .await
}

fn spec(site: &Harness, replicas: u32) -> Value {
    let backup =
        json!({"destination": site.s3_location("c"), "schedule": "@every 5000w", "continuous": {}});
    let resources = json!({"requests": {"cpu": "100m"}});
    json!({"replicas": replicas, "storage": {"size": "8Gi"}, "resources": resources, "backup": backup})
}

async fn with_standby(
    east: &Harness,
    replicas: u32,
    mebibytes: i64,
    body: impl AsyncFnOnce(&Harness) -> Result<()>,
) -> Result<()> {
    let west = east.beside("bench-west").await?;
    let outcome = async {
        let mut primary = spec(east, replicas);
        let backup = primary["backup"].take();
        east.create_cluster("c", primary).await?;
        west.install_manager(json!({})).await?;
        east.wait_ready(CLUSTER, "c").await?;
        fill(east.etcd("c").client().await?, mebibytes).await?;
        east.patch(CLUSTER, "c", json!({"spec": {"backup": backup}}))
            .await?;
        let mut standby = spec(&west, replicas);
        standby["standby"] = json!({"source": east.s3_location("c")});
        west.create_cluster("c", standby).await?;
        body(&west).await
    };
    let outcome = outcome.await;
    outcome.and(west.finish().await)
}

async fn settled(primary: &Harness, standby: &Harness) -> Result<()> {
    primary.wait_ready(CLUSTER, "c").await?;
    let primary = primary
        .wait_condition(CLUSTER, "c", ("BackupHealthy", "True"))
        .await?;
    let follows =
        |it: &Value| it["status"]["standby"]["clusterID"] == primary["status"]["clusterID"];
    standby.wait(CLUSTER, "c", follows).await?;
    standby.wait_ready(CLUSTER, "c").await.map(drop)
}

async fn switch(bench: &Bench, from: &Harness, to: &Harness) -> Result<f64> {
    settled(from, to).await?;
    let mut command = Command::new(&bench.executable);
    command.env("KUBECONFIG", &from.kubeconfig);
    command.args(["ctl", "switchover", "c", "--yes", "--new-credentials"]);
    command.args(["-n", &from.name, "--to-namespace", &to.name]);
    outage((from, "c"), (to, "c"), async {
        output_async(command).await.map(drop)
    })
    .await
}

/// As docs/backup.md describes it, with a copy beforehand and no pause between the steps.
async fn move_to(to: &Harness, from: &Harness) -> Result<f64> {
    let mut copy = json!({"source": from.s3_location("c"), "target": to.s3_location("moved")});
    to.apply_spec(COPY, "before", copy.clone()).await?;
    to.wait_ready(COPY, "before").await?;
    copy["waitForFinalSnapshot"] = json!({"enabled": true, "timeout": "15m"});
    to.apply_spec(COPY, "move", copy).await?;
    to.wait_condition(COPY, "move", ("Ready", "JobRunning"))
        .await?;
    let steps = async {
        let last = json!({"clusterRef": {"name": "c"}, "final": true});
        from.apply_spec("EtcdSnapshot", "last", last).await?;
        to.wait_ready(COPY, "move").await?;
        let mut moved = spec(to, 1);
        moved["backup"].take();
        moved["bootstrap"] = json!({"restore": {"source": to.s3_location("moved/")}});
        to.create_cluster("moved", moved).await
    };
    outage((from, "c"), (to, "moved"), steps).await
}

/// The seconds from the last write that the old cluster acknowledged until the new one's first.
async fn outage(
    old: (&Harness, &str),
    new: (&Harness, &str),
    work: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let (mut client, last) = (old.0.etcd(old.1).client().await?, Cell::new(Instant::now()));
    let writing = async {
        loop {
            if let Ok(Ok(_)) = timeout(TIMEOUT, client.put("key", "value", None)).await {
                last.set(Instant::now());
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let served = async {
        let write = || async {
            let mut client = new.0.etcd(new.1).dial_service().await?;
            Ok(
                timeout(Duration::from_secs(1), client.put("key", "value", None))
                    .await?
                    .is_ok(),
            )
        };
        wait_until("the new cluster to take a write", LIMIT, write).await?;
        Ok(last.get().elapsed().as_secs_f64())
    };
    tokio::select! {
        never = writing => never,
        both = async { tokio::try_join!(served, work) } => Ok(both?.0),
    }
}
