//! Remembers that a costly check has passed, so that a poll need not repeat it. Forgetting is safe.

use super::Key;
use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

const GOOD_FOR: Duration = Duration::from_secs(300);

/// The hash of the inputs, and until when the pass counts.
type Passes = HashMap<(Key, &'static str), (u64, Instant)>;

#[derive(Default)]
pub struct Checked {
    hasher: RandomState,
    passes: Mutex<Passes>,
}

impl Checked {
    /// Whether `check` has lately passed for this object with these very inputs.
    pub fn lately(&self, object: &Key, check: &'static str, inputs: impl Hash) -> bool {
        let inputs = self.hasher.hash_one(inputs);
        let pass = self.passes().get(&(object.clone(), check)).copied();
        pass.is_some_and(|(then, until)| then == inputs && Instant::now() < until)
    }

    pub fn pass(&self, object: &Key, check: &'static str, inputs: impl Hash) {
        self.pass_for(GOOD_FOR, object, check, inputs);
    }

    /// A little less than `span` in fact, so that checks which passed together do not recur
    /// together.
    pub fn pass_for(&self, span: Duration, object: &Key, check: &'static str, inputs: impl Hash) {
        let (mut passes, now) = (self.passes(), Instant::now());
        passes.retain(|_, (_, until)| now < *until);
        let until = now + span.mul_f64(0.8 + 0.2 * fastrand::f64());
        let pass = (self.hasher.hash_one(inputs), until);
        passes.insert((object.clone(), check), pass);
    }

    pub fn forget(&self, object: &Key, check: &'static str) {
        self.passes().remove(&(object.clone(), check));
    }

    fn passes(&self) -> MutexGuard<'_, Passes> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
