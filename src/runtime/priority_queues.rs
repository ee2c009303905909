//! Which of the keys that are due may start a reconcile now.
//!
//! A thousand reconciles at once would each hold their objects and connections, and finish no
//! sooner. So few start at a time, but one that hangs soon stops counting, and events have a queue
//! of their own beside the routine checks.

use super::Key;
use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};
use tokio::time::Instant;

/// In each queue, this many reconciles may have started recently.
const BURST: usize = 8;
/// An older reconcile is taken to be waiting for somebody else.
const RECENT_FOR: Duration = Duration::from_millis(250);
/// One dead node brings events for hundreds of clusters, whose reconciles all wait for it.
const EVENT_RECENT_FOR: Duration = Duration::from_millis(40);
/// The most reconciles of any age in each queue, which bounds memory when everything hangs.
const RUNNING: usize = 256;
/// A reconcile that takes longer has waited for a member that hangs.
const HUNG: Duration = Duration::from_secs(2);
/// The events of a reconcile's own writes come within this.
const OWN_EVENTS: Duration = Duration::from_millis(500);
/// How soon to check again for spare processor time.
const RECHECK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    Event,
    Routine,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting(Urgency),
    Running {
        queue: Urgency,
        due_again: bool,
        since: Instant,
    },
}

#[derive(Default)]
struct PriorityQueue {
    /// With keys that have since moved to the other queue.
    waiting: VecDeque<Key>,
    /// Oldest first, with the time until which each counts as recent.
    recent: VecDeque<(Key, Instant)>,
    running: usize,
}

#[derive(Default)]
pub struct PriorityQueues {
    queues: [PriorityQueue; 2],
    states: HashMap<Key, State>,
    urgent: HashSet<Key>,
    /// Until when events leave a key that has just hung in the routine queue. Otherwise the writes of
    /// a hundred such keys would keep the first event of another waiting.
    hung: HashMap<Key, Instant>,
}

impl PriorityQueues {
    /// The key's next reconcile will answer an event.
    pub fn hurry(&mut self, key: Key, now: Instant) {
        if self.hung.get(&key).is_none_or(|until| *until <= now) {
            self.urgent.insert(key);
        }
    }

    pub fn push(&mut self, key: Key) {
        let queue = match self.urgent.contains(&key) {
            true => Urgency::Event,
            false => Urgency::Routine,
        };
        match self.states.get_mut(&key) {
            Some(State::Running { due_again, .. }) => *due_again = true,
            Some(State::Waiting(present)) if *present == queue => {}
            _ => {
                self.states.insert(key.clone(), State::Waiting(queue));
                self.queues[queue as usize].waiting.push_back(key);
            }
        }
    }

    /// A key whose reconcile is to start now. With no processor time to `spare`, old reconciles are
    /// only slow: more would make their calls time out, and healthy members would seem unreachable.
    pub fn start(&mut self, now: Instant, spare: bool) -> Option<Key> {
        let most = if spare { RUNNING } else { BURST };
        for urgency in [Urgency::Event, Urgency::Routine] {
            let queue = &mut self.queues[urgency as usize];
            queue.recent.retain(|(_, until)| now < *until);
            while queue.recent.len() < BURST
                && queue.running < most
                && let Some(key) = queue.waiting.pop_front()
            {
                let state = self.states.get_mut(&key);
                if let Some(state) = state.filter(|state| **state == State::Waiting(urgency)) {
                    *state = State::Running {
                        queue: urgency,
                        due_again: false,
                        since: now,
                    };
                    self.urgent.remove(&key);
                    let recent_for = match urgency {
                        Urgency::Event => EVENT_RECENT_FOR,
                        Urgency::Routine => RECENT_FOR,
                    };
                    queue.recent.push_back((key.clone(), now + recent_for));
                    queue.running += 1;
                    return Some(key);
                }
            }
        }
        None
    }

    /// Whether the key's reconcile has started from the queue of events.
    pub fn answers_event(&self, key: &Key) -> bool {
        let state = self.states.get(key);
        matches!(state, Some(State::Running { queue, .. }) if *queue == Urgency::Event)
    }

    /// Returns whether the key fell due again during its reconcile.
    pub fn finish(&mut self, key: &Key, now: Instant) -> bool {
        let Some(State::Running {
            queue,
            due_again,
            since,
        }) = self.states.remove(key)
        else {
            return false;
        };
        self.hung.retain(|_, until| now < *until);
        let is_one_of_many = self.queues.iter().any(|queue| queue.running > 2 * BURST);
        if now - since > HUNG && is_one_of_many {
            self.urgent.remove(key);
            self.hung.insert(key.clone(), now + OWN_EVENTS);
        }
        let queue = &mut self.queues[queue as usize];
        queue.recent.retain(|(other, _)| other != key);
        queue.running -= 1;
        due_again
    }

    /// When a waiting key may start even if no reconcile has finished.
    pub fn next_opening(&self, now: Instant) -> Option<Instant> {
        let queues = self.queues.iter();
        let open = queues.filter(|queue| !queue.waiting.is_empty() && queue.running < RUNNING);
        let opening = |queue: &PriorityQueue| match queue.recent.front() {
            Some((_, until)) if queue.recent.len() == BURST => *until,
            _ => now + RECHECK,
        };
        open.map(opening).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::new("n", &number.to_string())
    }

    fn started(queues: &mut PriorityQueues, now: Instant) -> Vec<Key> {
        std::iter::from_fn(|| queues.start(now, true)).collect()
    }

    #[test]
    fn an_event_overtakes_a_thousand_checks_that_hang() {
        let (mut queues, mut now) = (PriorityQueues::default(), Instant::now());
        (0..1000).for_each(|number| queues.push(key(number)));
        assert_eq!(started(&mut queues, now).len(), BURST);
        assert!(!queues.finish(&key(0), now));
        assert_eq!(started(&mut queues, now), [key(BURST)]);
        let mut running = BURST;
        while let Some(opening) = queues.next_opening(now) {
            now = opening;
            running += started(&mut queues, now).len();
        }
        assert_eq!(running, RUNNING);

        let next = key(RUNNING + 1);
        queues.hurry(next.clone(), now);
        queues.push(next.clone());
        assert_eq!(started(&mut queues, now), [next]);
        // Its old place in the routine queue does not start it a second time.
        queues.finish(&key(1), now);
        assert_eq!(started(&mut queues, now + RECENT_FOR), [key(RUNNING + 2)]);
    }

    #[test]
    fn an_event_starts_within_a_second_behind_a_hundred_that_hang() {
        let (mut queues, start) = (PriorityQueues::default(), Instant::now());
        for number in 0..=100 {
            queues.hurry(key(number), start);
            queues.push(key(number));
        }
        let mut now = start;
        while !started(&mut queues, now).contains(&key(100)) {
            now = queues.next_opening(now).unwrap();
        }
        assert!(now - start < Duration::from_secs(1));
    }

    #[test]
    fn the_writes_of_keys_that_hang_hold_up_no_other_event() {
        let (mut queues, start) = (PriorityQueues::default(), Instant::now());
        (0..4 * BURST).for_each(|number| queues.push(key(number)));
        (0..4).for_each(|round| drop(started(&mut queues, start + round * RECENT_FOR)));
        let now = start + 2 * HUNG;
        for number in (0..BURST).chain([100]) {
            queues.finish(&key(number), now);
            queues.hurry(key(number), now);
            queues.push(key(number));
        }
        assert_eq!(queues.start(now, true), Some(key(100)));
        queues.hurry(key(3), now + OWN_EVENTS);
        queues.push(key(3));
        assert_eq!(queues.start(now, true), Some(key(3)));
    }

    #[test]
    fn a_busy_process_starts_a_reconcile_only_for_one_that_ends() {
        let (mut queues, now) = (PriorityQueues::default(), Instant::now());
        (0..1000).for_each(|number| queues.push(key(number)));
        started(&mut queues, now);
        let later = now + 4 * RECENT_FOR;
        assert_eq!(queues.start(later, false), None);
        assert_eq!(queues.next_opening(later), Some(later + RECHECK));
        queues.finish(&key(0), now);
        assert_eq!(queues.start(later, false), Some(key(BURST)));
    }

    #[test]
    fn a_key_that_falls_due_during_its_reconcile_runs_afterwards() {
        let (mut queues, now) = (PriorityQueues::default(), Instant::now());
        queues.push(key(0));
        queues.push(key(0));
        assert_eq!(started(&mut queues, now), [key(0)]);
        queues.hurry(key(0), now);
        queues.push(key(0));
        assert_eq!(started(&mut queues, now), []);
        assert!(queues.finish(&key(0), now));
    }
}
