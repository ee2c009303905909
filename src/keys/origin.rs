//! Chooses between a running cluster and its backups, for a moment or for a stretch of history.

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};

use super::{Backup, Live, Record, Scope, Source, State, Values};
use crate::agent_api::Target;
use crate::etcd;

pub struct Origin {
    /// Absent for a folder or a file. The error says why the cluster does not answer.
    pub live: Option<Result<Live, String>>,
    /// Or why there is none to read.
    pub source: Result<Source, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Since {
    /// As far back as is known without a gap.
    Start,
    /// After this one.
    Revision(i64),
    Time(Timestamp),
}

/// What was visited.
#[derive(Default)]
pub struct Span {
    pub after: i64,
    pub last: i64,
    pub warnings: Vec<String>,
}

/// Hands each change on with the value that it replaces, if that is wanted.
struct Visitor<F> {
    visit: F,
    since: Since,
    state: Option<State>,
}

impl<F: FnMut(&Record, Option<Bytes>) -> Result<()>> Visitor<F> {
    fn take(&mut self, record: Record) -> Result<()> {
        let mut earlier = None;
        if let Some(state) = &mut self.state {
            earlier = state.value(record.key())?;
            state.apply(&record.change, None)?;
        }
        match (self.since, &record.time) {
            (Since::Time(since), Some(time)) if *time.end() < since => Ok(()),
            (Since::Revision(after), _) if record.revision <= after => Ok(()),
            _ => (self.visit)(&record, earlier),
        }
    }
}

impl Origin {
    async fn backup<'a>(&'a self, scope: &'a Scope, target: Target) -> Result<Backup<'a>> {
        let source = self.source.as_ref().map_err(|why| anyhow!("{why}"))?;
        Backup::find(source, scope, target).await
    }

    /// The cluster with its ID and revision. Only its present state cannot come from a backup.
    async fn cluster(&self, target: Target) -> Result<Option<(&Live, u64, i64)>> {
        let live = match &self.live {
            Some(Ok(live)) => live,
            Some(Err(why)) if target == Target::Newest || self.source.is_err() => {
                return Err(anyhow!("{why}"));
            }
            _ => return Ok(None),
        };
        let (id, now) = live.revision().await?;
        ensure!(
            !matches!(target, Target::Revision(revision) if revision > now),
            "the cluster is only at revision {now}; give that or an earlier one"
        );
        let asked = self.source.as_ref().ok().and_then(|source| source.timeline);
        Ok(asked
            .is_none_or(|asked| asked.0 == id)
            .then_some((live, id, now)))
    }

    pub async fn state(&self, scope: &Scope, target: Target, values: Values) -> Result<State> {
        let Some((live, id, now)) = self.cluster(target).await? else {
            return self.backup(scope, target).await?.state(values).await;
        };
        let (revision, backup) = match target {
            Target::Newest => (Some(now), None),
            Target::Revision(revision) => (Some(revision), None),
            Target::Time(_) => {
                let backup = self.backup(scope, target).await.map_err(needs_log)?;
                let position = backup.position().filter(|it| it.0.0 == id);
                (position.map(|it| it.1), Some(backup))
            }
        };
        if let Some(revision) = revision {
            match live.state(scope, revision, values).await {
                Err(error) if matches!(error.downcast_ref(), Some(etcd::Error::Compacted(_))) => {}
                result => return result,
            }
        }
        let backup = match backup {
            Some(backup) => Ok(backup),
            None => {
                self.backup(scope, revision.map_or(target, Target::Revision))
                    .await
            }
        };
        let backup = backup.map_err(|it| it.context("etcd has compacted that revision"))?;
        backup.state(values).await
    }

    /// Visits the changes up to `target`, oldest first. With `Values::Keep`, each comes with the
    /// value that it replaces.
    pub async fn changes(
        &self,
        scope: &Scope,
        (since, target): (Since, Target),
        values: Values,
        visit: impl FnMut(&Record, Option<Bytes>) -> Result<()>,
    ) -> Result<Span> {
        let (mut span, state) = (Span::default(), None);
        let mut visitor = Visitor {
            visit,
            since,
            state,
        };
        let Some((live, id, now)) = self.cluster(target).await? else {
            let backup = self.backup(scope, target).await?;
            from_backup(&backup, scope, values, &mut visitor, &mut span).await?;
            return Ok(span);
        };
        let (last, logged) = match target {
            Target::Time(_) => (0, self.backup(scope, target).await),
            Target::Newest => (now, self.log_of(id, scope, now).await),
            Target::Revision(revision) => (revision, self.log_of(id, scope, revision).await),
        };
        match logged {
            Ok(backup) => from_backup(&backup, scope, values, &mut visitor, &mut span).await?,
            Err(why) if last == 0 || matches!(since, Since::Time(_)) => return Err(needs_log(why)),
            Err(why) => {
                let warning = format!("this is etcd's own history, which has no times: {why:#}");
                span.warnings.push(warning);
                span.after = span.start(since, live.oldest_revision(now).await?, last)?;
                span.last = span.after;
                if values == Values::Keep {
                    visitor.state = Some(live.state(scope, span.after, values).await?);
                }
            }
        }
        // What the log has yet to get.
        (live.changes(scope, span.last, last, |it| visitor.take(it))).await?;
        span.last = span.last.max(last);
        Ok(span)
    }

    /// The log of the cluster `id`, as far as it goes towards `last`.
    async fn log_of<'a>(&'a self, id: u64, scope: &'a Scope, last: i64) -> Result<Backup<'a>> {
        let mut backup = self.backup(scope, Target::Newest).await?;
        if backup.position().is_some_and(|it| it.1 > last) {
            backup = self.backup(scope, Target::Revision(last)).await?;
        }
        ensure!(
            backup.position().is_some_and(|it| it.0.0 == id) && backup.window().is_some(),
            "its backup folder has no log of it"
        );
        Ok(backup)
    }
}

fn needs_log(why: anyhow::Error) -> anyhow::Error {
    why.context("a time needs the log of continuous backup")
}

impl Span {
    /// The revision after which to begin, where none before `oldest` is known.
    fn start(&mut self, since: Since, oldest: i64, last: i64) -> Result<i64> {
        ensure!(
            oldest <= last,
            "the history starts at revision {oldest}; give that or a later one"
        );
        let Since::Revision(after) = since else {
            return Ok(oldest);
        };
        if after < oldest {
            (self.warnings).push(format!("the history starts after revision {oldest}"));
        }
        Ok(after.clamp(oldest, last))
    }
}

async fn from_backup<F: FnMut(&Record, Option<Bytes>) -> Result<()>>(
    backup: &Backup<'_>,
    scope: &Scope,
    values: Values,
    visitor: &mut Visitor<F>,
    span: &mut Span,
) -> Result<()> {
    let (since, source) = (visitor.since, backup.same_timeline());
    if let Some(((window, follows_gap), (_, last))) = backup.window().zip(backup.position()) {
        span.after = span.start(since, window.from.revision, last)?;
        // Where the log cannot tell the revision of that time, the visitor passes over more.
        if let Since::Time(time) = since
            && let Ok(before) = time.checked_sub(SignedDuration::from_micros(1))
            && let Ok(then) = Backup::find(&source, scope, Target::Time(before)).await
            && let Some((_, revision)) = then.position()
        {
            span.after = revision.clamp(span.after, last);
        }
        if follows_gap && span.after == window.from.revision {
            span.warnings.push(format!(
                "the log has a gap before {:.0}; an earlier --time shows what came before it",
                window.from.time
            ));
        }
        if values == Values::Keep {
            let then = Backup::find(&source, scope, Target::Revision(span.after)).await?;
            visitor.state = Some(then.state(values).await?);
        }
    } else {
        ensure!(
            !matches!(since, Since::Time(_)),
            "a snapshot records no times, and there is no log; give a revision"
        );
        span.after = span.start(since, backup.compact_revision().await?, i64::MAX)?;
        if values == Values::Keep {
            visitor.state = Some(backup.state_in_snapshot(span.after).await?);
        }
    }
    span.last = backup.changes(span.after, |it| visitor.take(it)).await?;
    Ok(())
}
