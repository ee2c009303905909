//! `copy-agent`: the backups of one folder into another.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::agent_api::{CopyJob, Report, text};
use crate::store::{Catalog, Folder};

const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(job: CopyJob) -> Result<Report> {
    let source = Folder::open(&job.source).context("the source")?;
    let target = Folder::open(&job.target).context("the target")?;
    let catalog = match job.wait_for_final {
        Some(timeout) => {
            // Wrong keys for the target should show now, not once the cluster has stopped.
            let copied = Catalog::read(&target).await?;
            wait_for_final(&source, copied, timeout).await?
        }
        None => Catalog::read(&source).await?,
    };
    let report = catalog
        .copy_to(&target, &job.limits, Timestamp::now())
        .await?;
    ensure!(
        report.newest_is_final || job.wait_for_final.is_none(),
        "the cluster of {} went on during the copy, so its snapshot is not final; take another with `final` set",
        source.uri("")
    );
    super::say(format_args!(
        "backups copied: copied={} skipped={} size={} newest={:?}",
        report.copied, report.skipped, report.bytes, report.newest_uri
    ));
    Ok(Report::Copy(report))
}

/// A final snapshot counts only as the newest: a later one, or later log, shows that the cluster went on.
async fn wait_for_final(
    source: &Folder,
    mut copied: Catalog,
    timeout: Duration,
) -> Result<Catalog> {
    let started = Instant::now();
    tracing::info!("waiting for a final snapshot in {}", source.uri(""));
    let mut catalog = Catalog::read(source).await?;
    loop {
        let check = async {
            catalog.withdraw_finals(&mut copied).await?;
            catalog.ends_with_final().await
        };
        match check.await {
            Ok(true) => return Ok(catalog),
            Ok(false) => {}
            Err(error) => tracing::warn!("{error:#}"),
        }
        let left = timeout.saturating_sub(started.elapsed());
        ensure!(
            !left.is_zero(),
            "no final snapshot appeared in {} within {}, or the cluster went on after it; take one with `final` set",
            source.uri(""),
            text::show_duration(timeout)
        );
        tokio::time::sleep(left.min(POLL_INTERVAL)).await;
        // The old cluster may already refuse writes, so an outage must not end the move.
        match Catalog::read(source).await {
            Ok(newer) => catalog = newer,
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
}
