//! Which of the keys that are due may start a pass now.
//!
//! A thousand passes at once would each hold their objects and connections, and finish no sooner.
//! So few start at a time, but one that hangs soon stops counting, and events have a lane of their
//! own beside the routine checks.

use super::Key;
use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};
use tokio::time::Instant;

/// In each lane, this many passes may be young at once.
const YOUNG: usize = 8;
/// An older pass is taken to be waiting for somebody else.
const YOUTH: Duration = Duration::from_millis(250);
/// One dead node brings events for hundreds of clusters, whose passes all wait for it.
const YOUTH_OF_EVENTS: Duration = Duration::from_millis(40);
/// The most passes of any age in each lane, which bounds memory when everything hangs.
const RUNNING: usize = 256;
/// How soon to look again for spare processor time.
const RESPITE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    Event,
    Routine,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Waiting(Urgency),
    Running {
        priority_queue: Urgency,
        due_again: bool,
    },
}

#[derive(Default)]
struct PriorityQueue {
    /// With keys that have since moved to the other lane.
    waiting: VecDeque<Key>,
    /// Oldest first, with the end of each one's youth.
    young: VecDeque<(Key, Instant)>,
    running: usize,
}

#[derive(Default)]
pub struct PriorityQueues {
    priority_queues: [PriorityQueue; 2],
    places: HashMap<Key, Place>,
    hurried: HashSet<Key>,
}

impl PriorityQueues {
    /// The key's next pass will answer an event.
    pub fn hurry(&mut self, key: Key) {
        self.hurried.insert(key);
    }

    pub fn push(&mut self, key: Key) {
        let priority_queue = match self.hurried.contains(&key) {
            true => Urgency::Event,
            false => Urgency::Routine,
        };
        match self.places.get_mut(&key) {
            Some(Place::Running { due_again, .. }) => *due_again = true,
            Some(Place::Waiting(present)) if *present == priority_queue => {}
            _ => {
                self.places
                    .insert(key.clone(), Place::Waiting(priority_queue));
                self.priority_queues[priority_queue as usize]
                    .waiting
                    .push_back(key);
            }
        }
    }

    /// A key whose pass is to start now. With no processor time to `spare`, old passes are only
    /// slow: more would make their calls time out, and healthy members would seem silent.
    pub fn start(&mut self, now: Instant, spare: bool) -> Option<Key> {
        let most = if spare { RUNNING } else { YOUNG };
        for urgency in [Urgency::Event, Urgency::Routine] {
            let priority_queue = &mut self.priority_queues[urgency as usize];
            priority_queue.young.retain(|(_, until)| now < *until);
            while priority_queue.young.len() < YOUNG
                && priority_queue.running < most
                && let Some(key) = priority_queue.waiting.pop_front()
            {
                let place = self.places.get_mut(&key);
                if let Some(place) = place.filter(|place| **place == Place::Waiting(urgency)) {
                    *place = Place::Running {
                        priority_queue: urgency,
                        due_again: false,
                    };
                    self.hurried.remove(&key);
                    let youth = match urgency {
                        Urgency::Event => YOUTH_OF_EVENTS,
                        Urgency::Routine => YOUTH,
                    };
                    priority_queue.young.push_back((key.clone(), now + youth));
                    priority_queue.running += 1;
                    return Some(key);
                }
            }
        }
        None
    }

    /// Returns whether the key fell due again during its pass.
    pub fn finish(&mut self, key: &Key) -> bool {
        let Some(Place::Running {
            priority_queue,
            due_again,
        }) = self.places.remove(key)
        else {
            return false;
        };
        let priority_queue = &mut self.priority_queues[priority_queue as usize];
        priority_queue.young.retain(|(other, _)| other != key);
        priority_queue.running -= 1;
        due_again
    }

    /// When a waiting key may start even if no pass has finished.
    pub fn next_opening(&self, now: Instant) -> Option<Instant> {
        let priority_queues = self.priority_queues.iter();
        let open = priority_queues.filter(|priority_queue| {
            !priority_queue.waiting.is_empty() && priority_queue.running < RUNNING
        });
        let opening = |priority_queue: &PriorityQueue| match priority_queue.young.front() {
            Some((_, until)) if priority_queue.young.len() == YOUNG => *until,
            _ => now + RESPITE,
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

    fn started(priority_queues: &mut PriorityQueues, now: Instant) -> Vec<Key> {
        std::iter::from_fn(|| priority_queues.start(now, true)).collect()
    }

    #[test]
    fn an_event_overtakes_a_thousand_checks_that_hang() {
        let (mut priority_queues, mut now) = (PriorityQueues::default(), Instant::now());
        (0..1000).for_each(|number| priority_queues.push(key(number)));
        assert_eq!(started(&mut priority_queues, now).len(), YOUNG);
        assert!(!priority_queues.finish(&key(0)));
        assert_eq!(started(&mut priority_queues, now), [key(YOUNG)]);
        let mut running = YOUNG;
        while let Some(opening) = priority_queues.next_opening(now) {
            now = opening;
            running += started(&mut priority_queues, now).len();
        }
        assert_eq!(running, RUNNING);

        let next = key(RUNNING + 1);
        priority_queues.hurry(next.clone());
        priority_queues.push(next.clone());
        assert_eq!(started(&mut priority_queues, now), [next]);
        // Its old place in the routine lane does not start it a second time.
        priority_queues.finish(&key(1));
        assert_eq!(
            started(&mut priority_queues, now + YOUTH),
            [key(RUNNING + 2)]
        );
    }

    #[test]
    fn an_event_starts_within_a_second_behind_a_hundred_that_hang() {
        let (mut priority_queues, start) = (PriorityQueues::default(), Instant::now());
        for number in 0..=100 {
            priority_queues.hurry(key(number));
            priority_queues.push(key(number));
        }
        let mut now = start;
        while !started(&mut priority_queues, now).contains(&key(100)) {
            now = priority_queues.next_opening(now).unwrap();
        }
        assert!(now - start < Duration::from_secs(1));
    }

    #[test]
    fn a_busy_process_starts_a_pass_only_for_one_that_ends() {
        let (mut priority_queues, now) = (PriorityQueues::default(), Instant::now());
        (0..1000).for_each(|number| priority_queues.push(key(number)));
        started(&mut priority_queues, now);
        let later = now + 4 * YOUTH;
        assert_eq!(priority_queues.start(later, false), None);
        assert_eq!(priority_queues.next_opening(later), Some(later + RESPITE));
        priority_queues.finish(&key(0));
        assert_eq!(priority_queues.start(later, false), Some(key(YOUNG)));
    }

    #[test]
    fn a_key_that_falls_due_during_its_pass_runs_afterwards() {
        let (mut priority_queues, now) = (PriorityQueues::default(), Instant::now());
        priority_queues.push(key(0));
        priority_queues.push(key(0));
        assert_eq!(started(&mut priority_queues, now), [key(0)]);
        priority_queues.hurry(key(0));
        priority_queues.push(key(0));
        assert_eq!(started(&mut priority_queues, now), []);
        assert!(priority_queues.finish(&key(0)));
    }
}
