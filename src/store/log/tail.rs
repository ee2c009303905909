//! What a log has after some revision, for a reader that asks again and again.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{Entry, Log, Reader, runs::join};
use crate::agent_api::LogPoint;
use crate::store::Identities;

impl Log {
    /// The segments that go on from `revision` without a hole, and where they end. Once a reader
    /// has caught up, this takes two requests.
    pub(crate) async fn tail(
        &self,
        revision: i64,
        identities: &Identities,
    ) -> Result<Option<(Reader, LogPoint)>> {
        let (mut entries, now) = (Vec::new(), Timestamp::now().as_microsecond());
        for hour in self.folder.subfolders().await?.iter().rev() {
            let objects = self.folder.child(hour).list().await?;
            let all = Vec::from_iter(objects.iter().filter_map(|it| Entry::parse(hour, &it.name)));
            // An hour in the future is of an agent whose clock was wrong.
            let is_enough = (all.iter()).any(|it| it.first <= revision + 1 && it.until <= now);
            entries.extend(all.into_iter().filter(|it| it.last >= revision));
            if is_enough {
                break;
            }
        }
        entries.sort();
        let runs = join(entries.clone());
        let Some(run) = runs.first() else {
            return Ok(None);
        };
        let is_stuck = run.last == revision && runs.len() > 1;
        if run.first > revision + 1 || is_stuck {
            let uri = self.folder.uri("");
            bail!("{uri} has a gap after revision {revision}, which the next snapshot closes");
        }
        let reader = Reader::new(
            self.clone(),
            entries,
            revision..run.last,
            identities.clone(),
        );
        Ok(Some((reader, run.end())))
    }
}
