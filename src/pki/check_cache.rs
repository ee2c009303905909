//! Remembers which signatures and keys have been checked. Each reconcile of a cluster asks about the
//! same twenty again, and the arithmetic would be most of what it costs.

use aws_lc_rs::digest::{Context, SHA256};
use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

/// Room for some 3,000 clusters, in 3 MiB. Forgetting only costs time.
const CAPACITY: usize = 1 << 16;

static PASSED: Mutex<BTreeSet<[u8; 32]>> = Mutex::new(BTreeSet::new());

/// Runs `check` unless it has passed before. Its result must depend on nothing but `inputs`.
pub fn once<'a, E>(
    claim: &'a str,
    inputs: impl IntoIterator<Item = &'a [u8]>,
    check: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let mut hash = Context::new(&SHA256);
    for part in [claim.as_bytes()].into_iter().chain(inputs) {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    }
    let mut digest = [0; 32];
    digest.copy_from_slice(hash.finish().as_ref());
    let passed = || PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if passed().contains(&digest) {
        return Ok(());
    }
    check()?;
    let mut passed = passed();
    if passed.len() >= CAPACITY {
        passed.clear();
    }
    passed.insert(digest);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_with_the_same_inputs_is_remembered() {
        let passes = |claim, inputs: [&str; 2], outcome| {
            once(claim, inputs.map(str::as_bytes), || outcome).is_ok()
        };
        assert!(!passes("a", ["b", "c"], Err(())));
        assert!(!passes("a", ["b", "c"], Err(())));
        assert!(passes("a", ["b", "c"], Ok(())));
        assert!(passes("a", ["b", "c"], Err(())));
        assert!(!passes("a", ["bc", ""], Err(())));
        assert!(!passes("z", ["b", "c"], Err(())));
    }
}
