//! Which members and nodes the faults hold, and when they let go.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use super::journal::{Journal, Time};
use super::sight::Placed;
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
pub struct Blows(Mutex<Vec<(Target, Option<Time>)>>);

/// Lets go when it is dropped.
pub struct Hold<'a> {
    blows: &'a Blows,
    journal: &'a Journal,
    index: usize,
}

impl Blows {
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
            blows: self,
            journal,
            index: all.len() - 1,
        })
    }

    pub fn holds(&self, target: Target) -> bool {
        self.all().contains(&(target, None))
    }

    pub fn nodes_held(&self) -> usize {
        let all = self.all();
        let held = |blow: &&(Target, _)| matches!(blow, (Target::Node(_), None));
        all.iter().filter(held).count()
    }

    /// The members that were held at any moment from `since` on.
    pub fn struck_since(&self, since: Time, pods: &[Placed]) -> BTreeSet<String> {
        let mut struck = BTreeSet::new();
        for (target, until) in self.all().iter() {
            let hits = |pod: &&Placed| match target {
                Target::Member(name) => *name == pod.name,
                Target::Node(node) => *node == pod.node,
                _ => false,
            };
            if until.is_none_or(|until| until >= since) {
                struck.extend(pods.iter().filter(hits).map(|pod| pod.name.clone()));
            }
        }
        struck
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.blows.all()[self.index].1 = Some(self.journal.now());
    }
}
