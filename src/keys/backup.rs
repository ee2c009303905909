//! Keys from a snapshot and the log that leads on from it, with no etcd.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{FutureExt, maybe_done, pending};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::{Change, Record, Scope, State, Values, decode_event, key_of};
use crate::agent_api::{ClusterId, Location, LogWindow, Rollback, Target};
use crate::datadir::{Extract, Extractor};
use crate::store::{Choice, Download, Folder, Found, History, Identities, Route, Selection};

/// A log whose end is no older than this is taken to be growing.
const RECENT: SignedDuration = SignedDuration::from_mins(1);
/// While nothing is written, the default log moves on once in 30 s.
const LOG_WAIT: Duration = Duration::from_secs(40);

/// A backup folder or one snapshot.
#[derive(Clone)]
pub struct Source {
    pub location: Location,
    pub identities: Identities,
    pub timeline: Option<ClusterId>,
    /// Unless `timeline` is set, a folder's backups must be of this cluster's past.
    pub rollback: Option<Rollback>,
    /// Wait for a log that has yet to reach the target.
    pub waits_for_log: bool,
}

/// The way to one moment of a source.
pub struct Backup<'a> {
    source: &'a Source,
    scope: &'a Scope,
    target: Target,
    selection: Selection,
    snapshot: OnceCell<Snapshot>,
}

struct Snapshot {
    extract: Extract,
    uri: String,
    warnings: Vec<String>,
}

impl Source {
    async fn select(&self, target: Target) -> Result<Selection> {
        let choice = match (self.timeline, &self.rollback) {
            (Some(id), _) => Choice::Timeline(id),
            (None, Some(own)) => Choice::Rollback(own),
            (None, None) => Choice::Newest,
        };
        let deadline = Instant::now() + LOG_WAIT;
        loop {
            let identities = self.identities.clone();
            match Selection::find(&self.location, target, choice, identities).await {
                Err(_) if Instant::now() < deadline && self.is_coming(target).await => {
                    sleep(Duration::from_secs(1)).await;
                }
                // The log may have got there since the first look.
                Err(_) if self.waits_for_log && target != Target::Newest => {
                    let identities = self.identities.clone();
                    return Selection::find(&self.location, target, choice, identities).await;
                }
                result => return result,
            }
        }
    }

    async fn is_coming(&self, target: Target) -> bool {
        if !self.waits_for_log || target == Target::Newest {
            return false;
        }
        let read = async { History::read(&Folder::open(&self.location)?).await };
        let Ok(history) = read.await else {
            return false;
        };
        let windows = history.timelines().iter().flat_map(|it| it.windows());
        let end = windows.map(|it| it.to).max_by_key(|end| end.time);
        let growing = end.filter(|end| Timestamp::now().duration_since(end.time) < RECENT);
        growing.is_some_and(|end| match target {
            Target::Revision(revision) => revision > end.revision,
            Target::Time(time) => time > end.time,
            Target::Newest => false,
        })
    }
}

impl<'a> Backup<'a> {
    /// Downloads no snapshot.
    pub async fn find(source: &'a Source, scope: &'a Scope, target: Target) -> Result<Self> {
        let is_folder = source.location.names_folder();
        ensure!(
            is_folder || !matches!(target, Target::Time(_)),
            "a snapshot records no times; give a revision, or a backup folder with a log, ending in `/`"
        );
        let selection = source.select(if is_folder { target } else { Target::Newest });
        Ok(Self {
            source,
            scope,
            target,
            selection: selection.await?,
            snapshot: OnceCell::new(),
        })
    }

    fn route(&self) -> Option<&Route> {
        match &self.selection.found {
            Found::Route(_, route) => Some(route),
            Found::Object(..) | Found::Url => None,
        }
    }

    /// In a folder: the cluster ID and the revision of the moment.
    pub fn position(&self) -> Option<(ClusterId, i64)> {
        (self.route()).map(|route| (route.bases[0].cluster_id(), route.last_revision))
    }

    /// The stretch of log that the moment is in, and whether an earlier one lies before a gap.
    pub(super) fn window(&self) -> Option<(LogWindow, bool)> {
        let (Found::Route(history, _), (id, last)) = (&self.selection.found, self.position()?)
        else {
            return None;
        };
        let windows = history
            .timelines()
            .iter()
            .find(|it| it.id == id.0)?
            .windows();
        let holds = |it: &LogWindow| (it.from.revision..=it.to.revision).contains(&last);
        let at = windows
            .iter()
            .position(|it| holds(it) && it.from.time < it.to.time)?;
        Some((windows[at], at > 0))
    }

    /// The same timeline at another moment.
    pub(super) fn same_timeline(&self) -> Source {
        Source {
            timeline: self.position().map(|it| it.0),
            waits_for_log: false,
            ..self.source.clone()
        }
    }

    async fn snapshot(&self) -> Result<&Snapshot> {
        let extract = async |download: Download| {
            let (uri, scope) = (download.uri.clone(), self.scope.clone());
            let extractor = Extractor::new(move |key| scope.contains(key))?;
            let (extractor, verified) = download.write_to(extractor).await?;
            let unverified = format!("{uri} has no SHA-256 trailer, so damage may go unnoticed");
            Ok(Snapshot {
                extract: extractor.finish().with_context(|| format!("read {uri}"))?,
                warnings: Vec::from_iter((!verified.has_trailer).then_some(unverified)),
                uri,
            })
        };
        let download = async || {
            let (mut snapshot, damage) = self.selection.download(extract).await?;
            let damage = damage.map(|it| format!("read from an older snapshot: {it:#}"));
            snapshot.warnings.extend(damage);
            Ok(snapshot)
        };
        self.snapshot.get_or_try_init(download).await
    }

    /// The revision after which the snapshot has every change.
    pub(super) async fn compact_revision(&self) -> Result<i64> {
        Ok(self.snapshot().await?.extract.compact_revision()?.max(1))
    }

    /// Where the moment is, unless it is wherever the snapshot and the log end.
    fn limit(&self) -> Option<i64> {
        match self.target {
            Target::Newest => None,
            Target::Revision(revision) => Some(revision),
            Target::Time(_) => self.position().map(|it| it.1),
        }
    }

    pub async fn state(&self, values: Values) -> Result<State> {
        let (mut state, mut settled) = (State::new(values)?, BTreeSet::new());
        let last = self.position().map_or(0, |it| it.1);
        let mut log_left = last;
        // For a few keys the log is read beside the snapshot, and may make that needless.
        if let Some(base) = self.route().map(|route| &route.bases[0])
            && self.scope.is_by_name()
            && last > base.revision.at_most
        {
            log_left = base.revision.at_least;
            let mut snapshot = pin!(maybe_done(self.snapshot()));
            let log = self.replay(log_left, last, |record, ttl| {
                settled.insert(record.key().to_vec());
                state.apply(&record.change, ttl)
            });
            let beside = snapshot.as_mut().then(|()| pending());
            tokio::select! {
                read = log => read?,
                () = beside => {}
            }
            if self.scope.objects.is_empty() && settled == self.scope.keys {
                (state.revision, state.uri) = (last, self.folder_uri());
                return Ok(state);
            }
            snapshot.as_mut().await;
            snapshot.take_output().transpose()?;
        }
        let reached = self
            .read_snapshot(&mut state, self.limit(), &settled)
            .await?;
        self.replay(reached, log_left, |record, ttl| {
            match settled.contains(record.key()) {
                true => Ok(()),
                false => state.apply(&record.change, ttl),
            }
        })
        .await?;
        state.revision = reached.max(last);
        self.check_reaches(&state.uri, state.revision)?;
        Ok(state)
    }

    /// An earlier state from the snapshot's own history.
    pub(super) async fn state_in_snapshot(&self, revision: i64) -> Result<State> {
        let mut state = State::new(Values::Keep)?;
        (self.read_snapshot(&mut state, Some(revision), &BTreeSet::new())).await?;
        Ok(state)
    }

    fn folder_uri(&self) -> String {
        match &self.selection.found {
            Found::Route(history, _) => history.catalog.folder.uri(""),
            Found::Object(..) | Found::Url => String::new(),
        }
    }

    fn check_reaches(&self, uri: &str, reached: i64) -> Result<()> {
        ensure!(
            self.limit().is_none_or(|limit| limit == reached),
            "{uri} ends at revision {reached}; give that or an earlier one"
        );
        Ok(())
    }

    /// Applies all but the `settled` keys, up to `limit`. Returns the revision that this reaches.
    async fn read_snapshot(
        &self,
        state: &mut State,
        limit: Option<i64>,
        settled: &BTreeSet<Vec<u8>>,
    ) -> Result<i64> {
        let (snapshot, limit) = (self.snapshot().await?, limit.unwrap_or(i64::MAX));
        let (Snapshot { extract, uri, .. }, oldest) = (snapshot, self.compact_revision().await?);
        ensure!(
            oldest <= limit,
            "{uri} is compacted at revision {oldest}; give that or a later one"
        );
        (state.uri, state.warnings) = (uri.clone(), snapshot.warnings.clone());
        let revision = extract.each_change(|revision, change| {
            if revision > limit || settled.contains(key_of(&change)) {
                return Ok(());
            }
            match &change {
                Change::Put(it) if it.lease != 0 => state.apply(&change, extract.ttl(it.lease)?),
                _ => state.apply(&change, None),
            }
        });
        Ok(revision.with_context(|| format!("read {uri}"))?.min(limit))
    }

    /// Visits the changes after `after`, from the log or else from the snapshot's own history.
    /// Returns the revision that they reach.
    pub(super) async fn changes(
        &self,
        after: i64,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<i64> {
        if let Some((_, last)) = self.position().filter(|_| self.window().is_some()) {
            self.replay(after, last, |record, _| visit(record)).await?;
            return Ok(last);
        }
        let (snapshot, limit) = (self.snapshot().await?, self.limit().unwrap_or(i64::MAX));
        let revision = snapshot.extract.each_change(|revision, change| {
            let record = Record {
                revision,
                time: None,
                change,
            };
            match after < revision && revision <= limit {
                true => visit(record),
                false => Ok(()),
            }
        });
        let reached = revision?.min(limit);
        self.check_reaches(&snapshot.uri, reached).map(|()| reached)
    }

    /// `visit` gets each change with the TTL of its lease.
    async fn replay(
        &self,
        mut reached: i64,
        last: i64,
        mut visit: impl FnMut(Record, Option<i64>) -> Result<()>,
    ) -> Result<()> {
        let Some(route) = self.route().filter(|_| reached < last) else {
            return Ok(());
        };
        let mut segments = route.read_after(reached, &self.source.identities).await?;
        let time = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
        while reached < last
            && let Some(segment) = segments.next().await?
        {
            // The next segment is often ready, and signals and the time limit need their turn.
            tokio::task::yield_now().await;
            let ttls = HashMap::<_, _>::from_iter(segment.leases.iter().map(|it| (it.id, it.ttl)));
            for revision in segment.revisions {
                if !(reached + 1..=last).contains(&revision.number) {
                    continue;
                }
                reached = revision.number;
                for event in revision.events {
                    let (_, change) = decode_event(event.is_delete, event.key_value)
                        .with_context(|| format!("revision {reached} of the log"))?;
                    if !self.scope.contains(key_of(&change)) {
                        continue;
                    }
                    let ttl = match &change {
                        Change::Put(version) => ttls.get(&version.lease).copied().flatten(),
                        Change::Delete(_) => None,
                    };
                    let record = Record {
                        revision: reached,
                        time: Some(time(revision.not_before)..=time(revision.not_after)),
                        change,
                    };
                    visit(record, ttl)?;
                }
            }
        }
        Ok(())
    }
}
