//! Keeps connections between calls.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{CallMetrics, Connection, Endpoint, Result, Security, connection::Session};

/// An open connection costs some 70 KiB and a file descriptor. Members beyond this many are dialled
/// anew by each caller. Open ones stay open: they are all used in turn, so evicting
/// the least recent would evict the next.
const MAX_OPEN: usize = 300;
/// Among more members than this, most calls dial anyway, and the memory is better saved.
const MANY_MEMBERS: usize = 1500;
const MAX_OPEN_WITH_MANY_MEMBERS: usize = 100;
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const EVICTION_INTERVAL: Duration = Duration::from_secs(30);

/// Connections by endpoint and credentials. Clones share them.
#[derive(Clone, Default)]
pub struct Pool {
    metrics: CallMetrics,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
struct Entries {
    members: HashMap<(Endpoint, Vec<u8>), Entry>,
    kept: usize,
    evicted: Option<Instant>,
}

struct Entry {
    kept: Option<Connection>,
    session: Arc<Session>,
    used: Instant,
}

impl Pool {
    pub fn new(metrics: CallMetrics) -> Self {
        Self {
            metrics,
            entries: Arc::default(),
        }
    }

    /// Fails only on unusable settings: nothing is dialled before the first call.
    pub fn connection(&self, endpoint: &Endpoint, security: &Security) -> Result<Connection> {
        self.connection_at(endpoint, security, Instant::now())
    }

    fn connection_at(
        &self,
        endpoint: &Endpoint,
        security: &Security,
        now: Instant,
    ) -> Result<Connection> {
        let key = (endpoint.clone(), security.fingerprint());
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let Entries {
            members,
            kept,
            evicted,
        } = &mut *entries;
        if evicted.is_none_or(|at| now - at >= EVICTION_INTERVAL) {
            *evicted = Some(now);
            members.retain(|_, entry| now - entry.used < IDLE_LIMIT);
            *kept = members.values().filter(|e| e.kept.is_some()).count();
        }
        let limit = if members.len() > MANY_MEMBERS {
            MAX_OPEN_WITH_MANY_MEMBERS
        } else {
            MAX_OPEN
        };
        let open = members.values_mut().filter_map(|entry| entry.kept.take());
        *kept -= open.take(kept.saturating_sub(limit)).count();
        let entry = members.entry(key).or_insert_with(|| Entry {
            kept: None,
            session: Arc::default(),
            used: now,
        });
        entry.used = now;
        if let Some(connection) = &entry.kept {
            return Ok(connection.clone());
        }
        let (session, metrics) = (entry.session.clone(), self.metrics.clone());
        let connection = Connection::new(endpoint, security, session, metrics)?;
        if *kept < limit {
            *kept += 1;
            entry.kept = Some(connection.clone());
        }
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::Login;

    #[test]
    fn keeps_one_entry_for_each_login_until_it_idles() {
        let pool = Pool::default();
        let start = Instant::now();
        let entries_after = |password: &str, seconds| {
            let security = Security {
                tls: None,
                login: Some(Login {
                    user: "root".into(),
                    password: password.into(),
                }),
            };
            assert!(!format!("{security:?}").contains(password));
            let endpoint = Endpoint::parse("127.0.0.1:2379").unwrap();
            let now = start + Duration::from_secs(seconds);
            pool.connection_at(&endpoint, &security, now).unwrap();
            pool.entries.lock().unwrap().members.len()
        };
        assert_eq!(entries_after("first", 0), 1);
        assert_eq!(entries_after("first", 1), 1);
        assert_eq!(entries_after("second", 200), 2);
        assert_eq!(entries_after("second", 400), 1);
    }

    #[test]
    fn members_beyond_the_limit_keep_their_login_and_wait_for_a_place() {
        let (pool, start) = (Pool::default(), Instant::now());
        let endpoint = |n: usize| Endpoint::parse(&format!("member-{n}")).unwrap();
        let open = |n, after| {
            let now = start + after;
            (pool.connection_at(&endpoint(n), &Security::default(), now)).unwrap()
        };
        let is_kept = |after| {
            let (first, second) = (open(MAX_OPEN, after), open(MAX_OPEN, after));
            let entries = pool.entries.lock().unwrap();
            let key = (endpoint(MAX_OPEN), Security::default().fingerprint());
            let kept = std::ptr::eq(first.link(), second.link());
            let sharing = Arc::strong_count(&entries.members[&key].session) - 1;
            assert_eq!(sharing, if kept { 1 } else { 2 });
            kept
        };
        (0..MAX_OPEN).for_each(|n| drop(open(n, Duration::ZERO)));
        assert!(!is_kept(IDLE_LIMIT / 2));
        assert!(is_kept(IDLE_LIMIT));
    }

    #[test]
    fn with_many_members_fewer_connections_stay_open() {
        let (pool, now) = (Pool::default(), Instant::now());
        let open_after = |members| {
            for n in 0..members {
                let endpoint = Endpoint::parse(&format!("member-{n}")).unwrap();
                (pool.connection_at(&endpoint, &Security::default(), now)).unwrap();
            }
            let entries = pool.entries.lock().unwrap();
            let open = entries.members.values().filter(|e| e.kept.is_some());
            (open.count(), entries.kept)
        };
        assert_eq!(open_after(MANY_MEMBERS), (MAX_OPEN, MAX_OPEN));
        assert_eq!(
            open_after(2 * MANY_MEMBERS),
            (MAX_OPEN_WITH_MANY_MEMBERS, MAX_OPEN_WITH_MANY_MEMBERS)
        );
    }
}
