//! What one timeline's snapshots and log can restore between them.

use std::fmt;

use anyhow::Result;

use crate::agent_api::{LogPoint, LogWindow, Target};
use crate::store::log::{Entry, ListedHours, Log, parse_timeline};
use crate::store::{Catalog, Manifest};

pub struct Timeline {
    pub id: u64,
    /// Those whose object is there, newest first.
    pub(super) snapshots: Vec<Manifest>,
    pub(super) runs: Vec<Entry>,
}

impl Timeline {
    pub async fn read(catalog: &Catalog, id: u64, listed: &mut ListedHours) -> Result<Self> {
        let ours = |snapshot: &&Manifest| parse_timeline(&snapshot.timeline) == Some(id);
        let snapshots = Vec::from_iter(catalog.backups().filter(ours).cloned());
        let newest = snapshots
            .first()
            .map_or(i64::MAX, |it| it.revision.at_least);
        Ok(Self {
            id,
            snapshots,
            runs: Log::new(&catalog.folder, id).runs(listed, newest).await?,
        })
    }

    fn run_from(&self, snapshot: &Manifest) -> Option<&Entry> {
        let revision = snapshot.revision.at_least;
        self.runs
            .iter()
            .find(|run| run.first - 1 <= revision && revision <= run.last)
    }

    /// How far the log goes on from a snapshot without a hole.
    pub(super) fn reach(&self, snapshot: &Manifest) -> LogPoint {
        self.run_from(snapshot).map_or(snapshot.start(), Entry::end)
    }

    /// The snapshots from which the log leads to the target, best first.
    pub(in crate::store) fn bases(&self, target: Target) -> Vec<Manifest> {
        let leads_there = |snapshot: &&Manifest| {
            let (reach, own) = (self.reach(snapshot), snapshot.revision);
            match target {
                Target::Newest => true,
                Target::Revision(revision) => {
                    (own.at_least..=reach.revision.max(own.at_most)).contains(&revision)
                }
                Target::Time(time) => {
                    (snapshot.time..=reach.time.max(snapshot.time)).contains(&time)
                }
            }
        };
        let mut bases = Vec::from_iter(self.snapshots.iter().filter(leads_there).cloned());
        if let Target::Revision(revision) = target {
            // A snapshot that may already be past the revision is the last resort.
            bases.sort_by_key(|snapshot| snapshot.revision.at_most > revision);
        }
        bases
    }

    /// The highest revision that the log names, reachable or not.
    pub(super) fn end_of_log(&self) -> i64 {
        self.runs.last().map_or(0, |run| run.last)
    }

    /// The stretches that can be restored, oldest first.
    pub fn windows(&self) -> Vec<LogWindow> {
        let window = |snapshot: &Manifest| {
            let reach = self.reach(snapshot);
            LogWindow {
                from: LogPoint {
                    revision: snapshot.revision.at_most.min(reach.revision),
                    time: snapshot.time,
                },
                to: LogPoint {
                    time: reach.time.max(snapshot.time),
                    ..reach
                },
            }
        };
        let mut windows: Vec<_> = self.snapshots.iter().rev().map(window).collect();
        windows.dedup_by_key(|window| window.to.revision);
        windows
    }

    /// Whether the log has no hole from the newest snapshot up to `revision`.
    pub fn reaches(&self, revision: i64) -> bool {
        self.snapshots
            .first()
            .is_some_and(|newest| self.reach(newest).revision >= revision)
    }

    /// Where archiving goes on: after the newest log that continues a snapshot, or else after
    /// the newest snapshot. If etcd lacks what came up to `gap`, then at the first point past that.
    pub fn resume_point(&self, gap: Option<i64>) -> Option<LogPoint> {
        let logged = self
            .snapshots
            .iter()
            .find(|snapshot| self.run_from(snapshot).is_some());
        let end = self.reach(logged.or(self.snapshots.first())?);
        let Some(gap) = gap.filter(|&gap| end.revision < gap) else {
            return Some(end);
        };
        let ends = self.snapshots.iter().map(|snapshot| self.reach(snapshot));
        ends.filter(|end| end.revision >= gap).min()
    }
}

/// For the message that refuses a target.
impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 4;
        let windows = self.windows();
        write!(f, "timeline {:x} has", self.id)?;
        for (i, LogWindow { from, to }) in windows.iter().rev().take(SHOWN).enumerate() {
            f.write_str(if i == 0 { " " } else { ", and " })?;
            if from == to {
                write!(f, "revision {} at {}", from.revision, from.time)?;
            } else {
                write!(
                    f,
                    "revisions {} to {} from {} to {}",
                    from.revision, to.revision, from.time, to.time
                )?;
            }
        }
        match windows.len() {
            0 => write!(f, " no snapshot"),
            1..=SHOWN => Ok(()),
            all => write!(
                f,
                ", and {} more back to {}",
                all - SHOWN,
                windows[0].from.time
            ),
        }
    }
}
