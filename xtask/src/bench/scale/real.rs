//! Real clusters on the testbed, under a manager in its Pod.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::manager::{Page, Usage};
use super::rest::SPAN;
use crate::bench::members::seconds;
use crate::bench::{Bench, Target};
use testkit::harness::{Harness, MANAGER_PODS};
use testkit::{TIMEOUT, wait_for};

/// Forming saturates the machine, and `LatencyHealthy` tells of the last minute.
const SETTLE: Duration = Duration::from_secs(130);

pub async fn twenty(bench: &Bench, t: &Harness) -> Result<()> {
    // Its metrics do not tell the Lease's writes from others.
    let values = json!({"manager": {"extraArgs": ["--leader-elect=false"]}});
    t.stop_manager().await?;
    t.install_manager(values).await?;
    let pods = t.list("Pod", MANAGER_PODS).await?;
    let address = pods.first().and_then(|pod| pod["status"]["podIP"].as_str());
    let address = format!("{}:8080", address.context("the manager has no address")?);
    wait_for("the manager's metrics", TIMEOUT, || Page::of(&address)).await?;

    let _quiet = bench.quiet()?;
    for (numbers, memory) in [(0..1, Target::AtMost(32.0)), (1..20, Target::None)] {
        let names = Vec::from_iter(numbers.clone().map(|number| format!("c{number}")));
        let formed = seconds(async {
            for name in &names {
                // Sixty members' default requests do not fit the testbed's nodes.
                let small = json!({"resources": {"requests": {"cpu": "10m"}}});
                t.create_cluster(name, small).await?;
            }
            for name in &names {
                t.wait_ready("EtcdCluster", name).await?;
            }
            Ok(())
        });
        let formed = formed.await?;
        if names.len() > 1 {
            tokio::time::sleep(SETTLE).await;
        }
        let what = |figure| format!("{} at rest: {figure}", numbers.end);
        let usage = Usage::over(SPAN, &address).await?;
        let formed = format!("after forming {} at once in {formed:.0} s", names.len());
        bench.figure(what("memory"), usage.mebibytes, "MiB", memory, formed);
        bench.figure(
            what("of a core"),
            usage.core_percent,
            "%",
            Target::None,
            &usage,
        );
        bench.figure(what("writes"), usage.writes, "", Target::AtMost(0.0), "");
    }
    Ok(())
}
