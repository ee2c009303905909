//! Stops a manager's requests once it cannot be sure that it leads.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use http::Method;
use tokio::time::Instant;

/// A moment on two clocks: the monotonic one stands still while the machine is suspended, and
/// the wall clock can be set back. It has passed when either says so.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub monotonic: Instant,
    wall: SystemTime,
}

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self {
            monotonic: Instant::now() + duration,
            wall: SystemTime::now() + duration,
        }
    }

    pub fn has_passed(self) -> bool {
        Instant::now() >= self.monotonic || SystemTime::now() >= self.wall
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Open,
    Standby,
    Leading(Deadline),
    Closed,
}

/// Checked on every request, so it holds even if the task that renews the Lease gets no turn.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<State>>);

impl Fence {
    /// Admits everything.
    pub fn open() -> Self {
        Self(Arc::new(Mutex::new(State::Open)))
    }

    /// Admits reads, which keep a standby's caches warm.
    pub fn standby() -> Self {
        Self(Arc::new(Mutex::new(State::Standby)))
    }

    /// Has no effect once a deadline has passed: what was decided before it may be stale.
    pub fn lead_until(&self, deadline: Deadline) {
        self.with(|state| {
            if !matches!(state, State::Closed) {
                *state = State::Leading(deadline);
            }
        });
    }

    pub fn close(&self) {
        self.with(|state| *state = State::Closed);
    }

    /// The end of the current term, while there is one.
    pub fn deadline(&self) -> Option<Deadline> {
        self.with(|state| match state {
            State::Leading(deadline) => Some(*deadline),
            _ => None,
        })
    }

    pub fn admits(&self, method: &Method) -> bool {
        self.with(|state| match state {
            State::Open | State::Leading(_) => true,
            State::Standby => method == Method::GET,
            State::Closed => false,
        })
    }

    fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(*state, State::Leading(deadline) if deadline.has_passed()) {
            *state = State::Closed;
        }
        act(&mut state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_renewal_does_not_reopen_the_fence() {
        let distant = Deadline::after(Duration::from_secs(3600));
        let (monotonic, wall) = (Instant::now(), SystemTime::now());
        for passed in [
            Deadline {
                monotonic,
                ..distant
            },
            Deadline { wall, ..distant },
        ] {
            let fence = Fence::standby();
            fence.lead_until(distant);
            assert!(fence.admits(&Method::DELETE));
            fence.lead_until(passed);
            fence.lead_until(distant);
            assert!(!fence.admits(&Method::GET));
        }
    }
}
