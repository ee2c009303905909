//! Keeps connections between calls.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{CallMetrics, Connection, Endpoint, Result, Security};

const IDLE_LIMIT: Duration = Duration::from_secs(300);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// Connections by endpoint and credentials. Clones share them.
#[derive(Clone, Default)]
pub struct Pool {
    metrics: CallMetrics,
    entries: Arc<Mutex<Entries>>,
}

#[derive(Default)]
struct Entries {
    last_used: HashMap<(Endpoint, Vec<u8>), (Connection, Instant)>,
    swept: Option<Instant>,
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
        if entries.swept.is_none_or(|at| now - at >= SWEEP_INTERVAL) {
            entries.swept = Some(now);
            entries.last_used.retain(|_, e| now - e.1 < IDLE_LIMIT);
        }
        let connection = match entries.last_used.get(&key) {
            Some((connection, _)) => connection.clone(),
            None => Connection::new(endpoint, security, self.metrics.clone())?,
        };
        entries.last_used.insert(key, (connection.clone(), now));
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
            pool.entries.lock().unwrap().last_used.len()
        };
        assert_eq!(entries_after("first", 0), 1);
        assert_eq!(entries_after("first", 1), 1);
        assert_eq!(entries_after("second", 200), 2);
        assert_eq!(entries_after("second", 400), 1);
    }
}
