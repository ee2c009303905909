//! A work queue: each key is worked on by one task at a time, and no key waits for another.

use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube::{
    Resource, ResourceExt,
    runtime::scheduler::{ScheduleRequest, scheduler},
};
use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use tracing::Instrument;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &impl Resource) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// When to look at an object again, unless it is woken first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    After(Duration),
    OnChange,
}

/// Wakes collect in a set, so a standby that never works on them holds one for each object.
#[derive(Clone, Default)]
pub struct Queue {
    woken: Arc<Mutex<HashSet<Key>>>,
    signal: Arc<Notify>,
}

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// Every call has its own deadline; this one catches what those miss.
const LONGEST_PASS: Duration = Duration::from_secs(300);

impl Queue {
    pub fn wake(&self, key: Key) {
        self.woken
            .lock()
            .expect("no panic under this lock")
            .insert(key);
        self.signal.notify_one();
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.woken, &other.woken)
    }

    fn wakes(&self) -> impl Stream<Item = Key> + '_ {
        stream::repeat(())
            .then(|()| async {
                self.signal.notified().await;
                stream::iter(std::mem::take(
                    &mut *self.woken.lock().expect("no panic under this lock"),
                ))
            })
            .flatten()
    }

    /// Works on woken keys until dropped, which also cancels the work under way. An error is
    /// logged and retried with a growing delay.
    pub async fn run<F>(&self, controller: &'static str, reconcile: impl Fn(Key) -> F)
    where
        F: Future<Output = anyhow::Result<Next>> + Send + 'static,
    {
        let (again, timers) = mpsc::unbounded();
        let now = |message| ScheduleRequest {
            message,
            run_at: Instant::now(),
        };
        let mut due = std::pin::pin!(scheduler(stream::select(self.wakes().map(now), timers)));
        let mut tasks = JoinSet::new();
        let mut keys = HashMap::new();
        let mut woken_while_busy: HashMap<Key, bool> = HashMap::new();
        let mut retries: HashMap<Key, Duration> = HashMap::new();
        loop {
            tokio::select! {
                Some(key) = due.next() => {
                    if let Some(woken) = woken_while_busy.get_mut(&key) {
                        *woken = true;
                        continue;
                    }
                    let span = tracing::info_span!("reconcile", controller, object = %key);
                    let pass = tokio::time::timeout(LONGEST_PASS, reconcile(key.clone()));
                    let measured = async move {
                        let started = Instant::now();
                        let outcome = pass.await.unwrap_or_else(|late| Err(late.into()));
                        super::passes::record(controller, started.elapsed(), outcome.as_ref().ok());
                        outcome
                    };
                    let task = tasks.spawn(measured.instrument(span));
                    keys.insert(task.id(), key.clone());
                    woken_while_busy.insert(key, false);
                }
                Some(joined) = tasks.join_next_with_id() => {
                    let (id, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
                    let Some(key) = keys.remove(&id) else { continue };
                    let last_retry = retries.remove(&key);
                    let next = outcome.unwrap_or_else(|error| {
                        tracing::warn!(controller, object = %key, "will try again: {error:#}");
                        let retry = last_retry.map_or(FIRST_RETRY, |last| (last * 2).min(SLOWEST_RETRY));
                        retries.insert(key.clone(), retry);
                        Next::After(retry)
                    });
                    let delay = match (woken_while_busy.remove(&key), next) {
                        (Some(true), _) => Duration::ZERO,
                        (_, Next::After(delay)) => delay,
                        (_, Next::OnChange) => continue,
                    };
                    let _ = again.unbounded_send(ScheduleRequest { message: key, run_at: Instant::now() + delay });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_hung_key_delays_no_other_and_a_failed_one_is_retried() {
        let queue = Queue::default();
        let (seen, mut calls) = tokio::sync::mpsc::unbounded_channel();
        let reconcile = |key: Key| {
            let seen = seen.clone();
            async move {
                seen.send(key.name.clone())?;
                match key.name.as_str() {
                    "hung" => std::future::pending().await,
                    _ => panic!("a bug in one pass"),
                }
            }
        };
        let check = async {
            queue.wake(Key::new("n", "hung"));
            assert_eq!(calls.recv().await.unwrap(), "hung");
            queue.wake(Key::new("n", "hung"));
            queue.wake(Key::new("n", "failing"));
            assert_eq!(calls.recv().await.unwrap(), "failing");
            assert_eq!(calls.recv().await.unwrap(), "failing");
        };
        tokio::select! {
            () = queue.run("test", reconcile) => unreachable!(),
            () = check => {}
        }
    }
}
