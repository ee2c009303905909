//! `check-agent`: reads a member's files, where etcd's termination message does not say why it crashed.

use anyhow::Result;

use crate::agent_api::{CheckJob, CheckReport, Report};
use crate::datadir;

pub async fn run(job: CheckJob) -> Result<Report> {
    let damage = tokio::task::spawn_blocking(move || datadir::find_damage(&job.data_dir)).await??;
    super::say(damage.as_deref().unwrap_or("no damage found"));
    Ok(Report::Check(CheckReport { damage }))
}
