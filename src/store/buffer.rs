//! Large buffers that are used again, so that a transfer neither faults in fresh pages for every
//! part nor fragments the heap.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

#[derive(Clone)]
pub(super) struct Pool {
    size: usize,
    free: Arc<Mutex<Vec<Vec<u8>>>>,
}

/// Goes back to its pool when dropped.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    pool: Pool,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            free: Arc::default(),
        }
    }

    /// An empty buffer with room for the pool's size.
    pub fn take(&self) -> Buffer {
        let used = self.free.lock().ok().and_then(|mut free| free.pop());
        Buffer {
            bytes: used.unwrap_or_else(|| Vec::with_capacity(self.size)),
            pool: self.clone(),
        }
    }
}

impl Buffer {
    pub fn room(&self) -> usize {
        self.pool.size - self.bytes.len()
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.bytes.clear();
        if let Ok(mut free) = self.pool.free.lock() {
            free.push(std::mem::take(&mut self.bytes));
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}
