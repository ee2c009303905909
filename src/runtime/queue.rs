//! A work queue: each key is worked on by one task at a time, and none waits for one that hangs.

use super::{
    by_key::ByKey,
    priority_queues::{PriorityQueues, Urgency},
};
use futures::{StreamExt, channel::mpsc};
use kube::{
    Resource, ResourceExt,
    runtime::scheduler::{ScheduleRequest, scheduler},
};
use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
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

/// When to reconcile an object again, unless it is woken first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    After(Duration),
    OnChange,
}

/// Wakes collect by key.
#[derive(Clone, Default)]
pub struct Queue {
    woken: Arc<Mutex<HashMap<Key, Urgency>>>,
    quiet: Arc<ByKey<Instant>>,
    signal: Arc<Notify>,
}

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// A shorter wait is a step of work under way, which must not queue behind routine checks.
const UNDER_WAY: Duration = Duration::from_millis(500);
/// Every call has its own deadline; this one catches what those miss.
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(300);

tokio::task_local! {
    static ANSWERS_EVENT: bool;
}

/// Whether this task is a reconcile that something has happened to, and no routine one.
pub fn answers_event() -> bool {
    ANSWERS_EVENT.try_get().unwrap_or(false)
}

impl Queue {
    /// Something has happened to the object.
    pub fn wake(&self, key: Key) {
        self.end_quiet(&key);
        self.woken().insert(key, Urgency::Event);
        self.signal.notify_one();
    }

    /// Asks for a reconcile that may wait among the routine ones.
    pub fn remind(&self, key: Key) {
        self.end_quiet(&key);
        self.woken().entry(key).or_insert(Urgency::Routine);
        self.signal.notify_one();
    }

    /// The object counts as quiet for `span`, unless it is woken first.
    pub fn begin_quiet(&self, key: &Key, span: Duration) {
        self.quiet.set(key, Instant::now() + span);
    }

    pub fn end_quiet(&self, key: &Key) {
        self.quiet.forget(key);
    }

    pub fn is_quiet(&self, key: &Key) -> bool {
        (self.quiet.lock().get(key)).is_some_and(|until| Instant::now() < *until)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.woken, &other.woken)
    }

    pub(super) fn woken(&self) -> MutexGuard<'_, HashMap<Key, Urgency>> {
        self.woken.lock().expect("no panic under this lock")
    }

    /// Works on woken keys until dropped, which also cancels the work under way. An error is
    /// logged and retried with a growing delay.
    pub async fn run<F>(&self, controller: &'static str, reconcile: impl Fn(Key) -> F)
    where
        F: Future<Output = anyhow::Result<Next>> + Send + 'static,
    {
        let (again, timers) = mpsc::unbounded();
        let schedule = |message, delay| {
            let run_at = Instant::now() + delay;
            let _ = again.unbounded_send(ScheduleRequest { message, run_at });
        };
        let mut due = std::pin::pin!(scheduler(timers));
        let mut tasks = JoinSet::new();
        let mut keys = HashMap::new();
        let mut queues = PriorityQueues::default();
        let mut retries: HashMap<Key, Duration> = HashMap::new();
        // The first lists have woken every object, and what happens next must not wait for those.
        for urgency in self.woken().values_mut() {
            *urgency = Urgency::Routine;
        }
        loop {
            while let Some(key) = queues.start(Instant::now(), has_idle_worker()) {
                let span = tracing::info_span!("reconcile", controller, object = %key);
                let running =
                    tokio::time::timeout(RECONCILE_TIMEOUT, Box::pin(reconcile(key.clone())));
                let measured = async move {
                    let started = Instant::now();
                    let outcome = running.await.unwrap_or_else(|late| Err(late.into()));
                    super::reconcile_metrics::record(
                        controller,
                        started.elapsed(),
                        outcome.as_ref().ok(),
                    );
                    outcome
                };
                let measured = ANSWERS_EVENT.scope(queues.answers_event(&key), measured);
                keys.insert(tasks.spawn(measured.instrument(span)).id(), key);
            }
            let opening = queues.next_opening(Instant::now());
            tokio::select! {
                () = self.signal.notified() => {
                    for (key, urgency) in std::mem::take(&mut *self.woken()) {
                        if urgency == Urgency::Event {
                            queues.hurry(key.clone(), Instant::now());
                        }
                        // Through the scheduler, where it takes the place of the key's timer.
                        schedule(key, Duration::ZERO);
                    }
                }
                Some(key) = due.next() => queues.push(key),
                () = tokio::time::sleep_until(opening.unwrap_or_else(Instant::now)), if opening.is_some() => {}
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
                    if !retries.contains_key(&key) && matches!(next, Next::After(delay) if delay < UNDER_WAY) {
                        queues.hurry(key.clone(), Instant::now());
                    }
                    match (queues.finish(&key, Instant::now()), next) {
                        (true, _) => schedule(key, Duration::ZERO),
                        (false, Next::After(delay)) => schedule(key, delay),
                        (false, Next::OnChange) => {}
                    }
                }
            }
        }
    }
}

fn has_idle_worker() -> bool {
    let runtime = tokio::runtime::Handle::current().metrics();
    // The count is odd while the worker sleeps.
    (0..runtime.num_workers()).any(|worker| runtime.worker_park_unpark_count(worker) % 2 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_or_the_clock_ends_the_quiet() {
        let (queue, key) = (Queue::default(), Key::new("n", "c"));
        for disturb in [Queue::wake, Queue::remind] {
            queue.begin_quiet(&key, RECONCILE_TIMEOUT);
            assert!(queue.is_quiet(&key));
            disturb(&queue, key.clone());
            assert!(!queue.is_quiet(&key));
        }
        queue.begin_quiet(&key, Duration::ZERO);
        assert!(!queue.is_quiet(&key));
    }

    #[tokio::test]
    async fn a_hung_key_delays_no_other_and_a_failed_one_is_retried() {
        let queue = Queue::default();
        let (facts, mut calls) = tokio::sync::mpsc::unbounded_channel();
        let reconcile = |key: Key| {
            let facts = facts.clone();
            async move {
                facts.send(key.name.clone())?;
                match key.name.as_str() {
                    "hung" => std::future::pending().await,
                    _ => panic!("a bug in one reconcile"),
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
