//! What this process remembers of each object.

use super::Key;
use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

pub struct ByKey<T>(Mutex<HashMap<Key, T>>);

impl<T> Default for ByKey<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ByKey<T> {
    pub fn set(&self, key: &Key, value: T) {
        self.lock().insert(key.clone(), value);
    }

    pub fn forget(&self, key: &Key) {
        self.lock().remove(key);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, HashMap<Key, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
