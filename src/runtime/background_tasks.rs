//! Calls that outlast a reconcile: one at a time for each cluster, with the last one's result.
//!
//! They live in memory, so whoever starts one must cope with finding none.

use super::{Key, Queue, by_key::ByKey};
use jiff::Timestamp;
use std::sync::Arc;
use tracing::Instrument;

#[derive(Clone, Debug)]
pub struct BackgroundTask<T> {
    /// Tells this task from earlier ones.
    pub tag: String,
    pub started: Timestamp,
    /// `None` while it runs.
    pub outcome: Option<T>,
}

#[derive(Clone)]
pub struct BackgroundTasks<T> {
    latest: Arc<ByKey<BackgroundTask<T>>>,
    queue: Queue,
}

impl<T: Clone + Send + 'static> BackgroundTasks<T> {
    /// The end of a task wakes its key in `queue`.
    pub fn new(queue: &Queue) -> Self {
        Self {
            latest: Arc::default(),
            queue: queue.clone(),
        }
    }

    pub fn get(&self, key: &Key) -> Option<BackgroundTask<T>> {
        self.latest.lock().get(key).cloned()
    }

    pub fn put(&self, key: &Key, tag: String, outcome: Option<T>) {
        let task = BackgroundTask {
            tag,
            started: Timestamp::now(),
            outcome,
        };
        self.latest.set(key, task);
    }

    /// `work` must have a deadline of its own.
    pub fn start(&self, key: &Key, tag: String, work: impl Future<Output = T> + Send + 'static) {
        self.put(key, tag.clone(), None);
        let (tasks, key) = (self.clone(), key.clone());
        let run = async move {
            let outcome = work.await;
            if let Some(task) = tasks.latest.lock().get_mut(&key)
                && task.tag == tag
            {
                task.outcome = Some(outcome);
            }
            tasks.queue.wake(key);
        };
        tokio::spawn(run.in_current_span());
    }

    pub fn forget(&self, key: &Key) {
        self.latest.forget(key);
    }
}
