//! What healthy clusters cost.

use std::time::Duration;

use anyhow::Result;

use super::manager::{Manager, Usage};
use super::{MANY, World};
use crate::bench::{Bench, Target};

/// Long enough for five looks at each cluster.
pub const SPAN: Duration = Duration::from_secs(40);
const UNRELATED: usize = 10_000;

pub async fn hundred(bench: &Bench, world: &mut World) -> Result<()> {
    let _quiet = bench.quiet()?;
    for (clusters, memory, core) in [
        (1, Target::AtMost(32.0), Target::None),
        (100, Target::None, Target::AtMost(5.0)),
    ] {
        world.grow(clusters).await?;
        let (manager, _) = at_rest(bench, world, clusters, memory, core).await?;
        manager.stop().await?;
    }
    Ok(())
}

pub async fn thousand(bench: &Bench, world: &mut World) -> Result<()> {
    world.grow(MANY).await?;
    let _quiet = bench.quiet()?;
    let (manager, before) =
        at_rest(bench, world, MANY, Target::AtMost(128.0), Target::None).await?;
    world.add_unrelated(UNRELATED).await?;
    growth(bench, &manager, &before, "as they come").await?;
    manager.stop().await?;
    let manager = world.manager(&[])?;
    manager.wait_seen(MANY).await?;
    growth(bench, &manager, &before, "after a start").await
}

async fn growth(bench: &Bench, manager: &Manager, before: &Usage, when: &str) -> Result<()> {
    let after = Usage::over(SPAN, &manager.metrics).await?;
    bench.figure(
        format!("growth with unrelated objects, {when}"),
        100.0 * (after.mebibytes / before.mebibytes - 1.0),
        "%",
        // The heap's holes move by about this much from one scrape to the next.
        Target::AtMost(3.0),
        format!(
            "{:.1} MiB with {UNRELATED} Pods and as many Secrets",
            after.mebibytes
        ),
    );
    Ok(())
}

async fn at_rest(
    bench: &Bench,
    world: &World,
    clusters: usize,
    memory: Target,
    core: Target,
) -> Result<(Manager, Usage)> {
    let (writes, manager) = (world.writes()?, world.manager(&[])?);
    manager.wait_seen(clusters).await?;
    let usage = Usage::over(SPAN, &manager.metrics).await?;
    let what = |figure| format!("{clusters} at rest: {figure}");
    let (peak, private) = (manager.peak_mebibytes(), manager.private_mebibytes());
    let peak = format!("{peak:.1} MiB at its peak; {private:.1} MiB now, without its executable");
    bench.figure(what("memory"), usage.mebibytes, "MiB", memory, peak);
    bench.figure(what("of a core"), usage.core_percent, "%", core, &usage);
    let writes = (world.writes()? - writes) as f64;
    let none = Target::AtMost(0.0);
    bench.figure(
        what("writes but the Lease"),
        writes,
        "",
        none,
        "since its start",
    );
    Ok((manager, usage))
}
