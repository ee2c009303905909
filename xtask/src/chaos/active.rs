//! Which members and nodes have a fault, and when it ended.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use super::cache::Placed;
use super::journal::{Journal, Time};
use testkit::testbed::Node;

#[derive(Clone, PartialEq)]
pub enum Target {
    Member(String),
    /// Every member on it.
    Node(Node),
    Manager,
    ApiServer,
    Store,
}

#[derive(Default)]
pub struct ActiveFaults(Mutex<Vec<(Target, Option<Time>)>>);

/// Releases its target when dropped.
pub struct Hold<'a> {
    active_faults: &'a ActiveFaults,
    journal: &'a Journal,
    index: usize,
}

impl ActiveFaults {
    fn all(&self) -> MutexGuard<'_, Vec<(Target, Option<Time>)>> {
        self.0.lock().expect("no panic under this lock")
    }

    /// Takes a target that no other fault holds, so that no fault is undone by another's end.
    pub fn hold<'a>(&'a self, target: Target, journal: &'a Journal) -> Option<Hold<'a>> {
        let mut all = self.all();
        if all.contains(&(target.clone(), None)) {
            return None;
        }
        all.push((target, None));
        Some(Hold {
            active_faults: self,
            journal,
            index: all.len() - 1,
        })
    }

    pub fn holds(&self, target: Target) -> bool {
        self.all().contains(&(target, None))
    }

    pub fn nodes_held(&self) -> usize {
        let all = self.all();
        let held = |fault: &&(Target, _)| matches!(fault, (Target::Node(_), None));
        all.iter().filter(held).count()
    }

    /// The members that were held at any moment from `since` on.
    pub fn faulted_since(&self, since: Time, pods: &[Placed]) -> BTreeSet<String> {
        let mut faulted = BTreeSet::new();
        for (target, until) in self.all().iter() {
            let hits = |pod: &&Placed| match target {
                Target::Member(name) => *name == pod.name,
                Target::Node(node) => *node == pod.node,
                _ => false,
            };
            if until.is_none_or(|until| until >= since) {
                faulted.extend(pods.iter().filter(hits).map(|pod| pod.name.clone()));
            }
        }
        faulted
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.active_faults.all()[self.index].1 = Some(self.journal.now());
    }
}
