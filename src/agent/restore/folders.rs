//! Looks for the target in the backup folder and in its mirrors.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::backup::{Backup, Search};
use crate::agent_api::{RestoreJob, Target};
use crate::store::{Folder, History, is_unreachable};

/// How long a mirror may keep a restore waiting that has another folder to go on with.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Candidate<'a> {
    /// Its name, unless it is the first folder.
    pub mirror: Option<String>,
    pub found: Result<Backup<'a>>,
    search: Search<'a>,
    held_up_to: Option<i64>,
}

/// The first folder, if the job has one, and then its mirrors.
pub async fn find(job: &RestoreJob, timeline: Option<u64>, target: Target) -> Vec<Candidate<'_>> {
    let Some(location) = &job.location else {
        return Vec::new();
    };
    let first = Search {
        job,
        location,
        identity_path: job.identity_path.as_deref(),
        timeline,
        target,
    };
    let mirrors = job.mirrors.iter().zip(1..).map(|(mirror, number)| {
        let search = Search {
            location: &mirror.location,
            identity_path: mirror.identity_path.as_deref().or(first.identity_path),
            ..first
        };
        let name = mirror.name.clone().unwrap_or(format!("{number}"));
        (Some(name), search, mirror.held_up_to)
    });
    let one_is_found = &CancellationToken::new();
    let all = [(None, first, job.held_up_to)].into_iter().chain(mirrors);
    let mut all = join_all(all.map(async |(mirror, search, held_up_to)| {
        let patience = async {
            one_is_found.cancelled().await;
            tokio::time::sleep(PATIENCE).await;
        };
        let found = tokio::select! {
            found = Backup::find(search) => found.inspect(|_| one_is_found.cancel()),
            () = patience, if mirror.is_some() => Err(Slow.into()),
        };
        Candidate {
            mirror,
            found,
            search,
            held_up_to,
        }
    }))
    .await;
    let lineage = job.rollback.as_ref().and_then(|own| own.lineage.clone());
    let lineage = lineage.or_else(|| all[0].found.as_ref().ok()?.lineage().cloned());
    for mirror in &mut all[1..] {
        let own = mirror.found.as_ref().ok().and_then(Backup::lineage);
        if let Some((own, _)) = own
            .zip(lineage.as_ref())
            .filter(|(own, wanted)| own != wanted)
        {
            mirror.found = Err(anyhow!(
                "it holds backups of another cluster (lineage {own})"
            ));
        }
    }
    all
}

#[derive(Debug, thiserror::Error)]
#[error("its store is slow to answer")]
struct Slow;

impl Candidate<'_> {
    /// The highest revision that it is seen to hold, if it can be listed.
    async fn holds(&self) -> Option<i64> {
        match &self.found {
            Ok(backup) => Some(backup.highest_revision()),
            Err(error) if is_unreachable(error) || error.is::<Slow>() => None,
            Err(_) => {
                let (folder, _) = Folder::locate(self.search.location).ok()?;
                let history = History::read(&folder).await.ok()?;
                let has_timeline = (self.search.timeline).is_none_or(|id| history.has_timeline(id));
                Some(if has_timeline {
                    history.highest_revision()
                } else {
                    0
                })
            }
        }
    }

    /// The highest revision that it may hold or have held, where no way to its newest state was found.
    pub async fn at_most(&self, another_is_found: bool) -> i64 {
        match (self.holds().await, self.held_up_to) {
            (Some(highest), held) => highest.max(held.unwrap_or(0)),
            (None, Some(held)) if another_is_found => held,
            (None, _) => i64::MAX,
        }
    }
}
