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
    Running { lane: Urgency, due_again: bool },
}

#[derive(Default)]
struct Lane {
    /// With keys that have since moved to the other lane.
    waiting: VecDeque<Key>,
    /// Oldest first, with the end of each one's youth.
    young: VecDeque<(Key, Instant)>,
    running: usize,
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Lane; 2],
    places: HashMap<Key, Place>,
    hurried: HashSet<Key>,
}

impl Lanes {
    /// The key's next pass will answer an event.
    pub fn hurry(&mut self, key: Key) {
        self.hurried.insert(key);
    }

    pub fn push(&mut self, key: Key) {
        let lane = match self.hurried.contains(&key) {
            true => Urgency::Event,
            false => Urgency::Routine,
        };
        match self.places.get_mut(&key) {
            Some(Place::Running { due_again, .. }) => *due_again = true,
            Some(Place::Waiting(present)) if *present == lane => {}
            _ => {
                self.places.insert(key.clone(), Place::Waiting(lane));
                self.lanes[lane as usize].waiting.push_back(key);
            }
        }
    }

    /// A key whose pass is to start now. With no processor time to `spare`, old passes are only
    /// slow: more would make their calls time out, and healthy members would seem silent.
    pub fn start(&mut self, now: Instant, spare: bool) -> Option<Key> {
        let most = if spare { RUNNING } else { YOUNG };
        for urgency in [Urgency::Event, Urgency::Routine] {
            let lane = &mut self.lanes[urgency as usize];
            lane.young.retain(|(_, until)| now < *until);
            while lane.young.len() < YOUNG
                && lane.running < most
                && let Some(key) = lane.waiting.pop_front()
            {
                let place = self.places.get_mut(&key);
                if let Some(place) = place.filter(|place| **place == Place::Waiting(urgency)) {
                    *place = Place::Running {
                        lane: urgency,
                        due_again: false,
                    };
                    self.hurried.remove(&key);
                    let youth = match urgency {
                        Urgency::Event => YOUTH_OF_EVENTS,
                        Urgency::Routine => YOUTH,
                    };
                    lane.young.push_back((key.clone(), now + youth));
                    lane.running += 1;
                    return Some(key);
                }
            }
        }
        None
    }

    /// Returns whether the key fell due again during its pass.
    pub fn finish(&mut self, key: &Key) -> bool {
        let Some(Place::Running { lane, due_again }) = self.places.remove(key) else {
            return false;
        };
        let lane = &mut self.lanes[lane as usize];
        lane.young.retain(|(other, _)| other != key);
        lane.running -= 1;
        due_again
    }

    /// When a waiting key may start even if no pass has finished.
    pub fn next_opening(&self, now: Instant) -> Option<Instant> {
        let lanes = self.lanes.iter();
        let open = lanes.filter(|lane| !lane.waiting.is_empty() && lane.running < RUNNING);
        let opening = |lane: &Lane| match lane.young.front() {
            Some((_, until)) if lane.young.len() == YOUNG => *until,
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

    fn started(lanes: &mut Lanes, now: Instant) -> Vec<Key> {
        std::iter::from_fn(|| lanes.start(now, true)).collect()
    }

    #[test]
    fn an_event_overtakes_a_thousand_checks_that_hang() {
        let (mut lanes, mut now) = (Lanes::default(), Instant::now());
        (0..1000).for_each(|number| lanes.push(key(number)));
        assert_eq!(started(&mut lanes, now).len(), YOUNG);
        assert!(!lanes.finish(&key(0)));
        assert_eq!(started(&mut lanes, now), [key(YOUNG)]);
        let mut running = YOUNG;
        while let Some(opening) = lanes.next_opening(now) {
            now = opening;
            running += started(&mut lanes, now).len();
        }
        assert_eq!(running, RUNNING);

        let next = key(RUNNING + 1);
        lanes.hurry(next.clone());
        lanes.push(next.clone());
        assert_eq!(started(&mut lanes, now), [next]);
        // Its old place in the routine lane does not start it a second time.
        lanes.finish(&key(1));
        assert_eq!(started(&mut lanes, now + YOUTH), [key(RUNNING + 2)]);
    }

    #[test]
    fn an_event_starts_within_a_second_behind_a_hundred_that_hang() {
        let (mut lanes, start) = (Lanes::default(), Instant::now());
        for number in 0..=100 {
            lanes.hurry(key(number));
            lanes.push(key(number));
        }
        let mut now = start;
        while !started(&mut lanes, now).contains(&key(100)) {
            now = lanes.next_opening(now).unwrap();
        }
        assert!(now - start < Duration::from_secs(1));
    }

    #[test]
    fn a_busy_process_starts_a_pass_only_for_one_that_ends() {
        let (mut lanes, now) = (Lanes::default(), Instant::now());
        (0..1000).for_each(|number| lanes.push(key(number)));
        started(&mut lanes, now);
        let later = now + 4 * YOUTH;
        assert_eq!(lanes.start(later, false), None);
        assert_eq!(lanes.next_opening(later), Some(later + RESPITE));
        lanes.finish(&key(0));
        assert_eq!(lanes.start(later, false), Some(key(YOUNG)));
    }

    #[test]
    fn a_key_that_falls_due_during_its_pass_runs_afterwards() {
        let (mut lanes, now) = (Lanes::default(), Instant::now());
        lanes.push(key(0));
        lanes.push(key(0));
        assert_eq!(started(&mut lanes, now), [key(0)]);
        lanes.hurry(key(0));
        lanes.push(key(0));
        assert_eq!(started(&mut lanes, now), []);
        assert!(lanes.finish(&key(0)));
    }
}
