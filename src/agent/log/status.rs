//! What the agent says about itself, as JSON for the manager and as Prometheus metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::http::header::CONTENT_TYPE;
use axum::{Router, routing::get};
use jiff::Timestamp;
use prometheus_client::metrics::{counter::ConstCounter, gauge::ConstGauge};
use prometheus_client::registry::Registry;

use crate::agent::listen;
use crate::agent_api::{LogGap, LogPoint, LogState, LogStatus};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The parts of the work that fail and recover on their own.
#[derive(Clone, Copy)]
pub enum Component {
    Store,
    Etcd,
    Folder,
}

#[derive(Clone)]
pub struct Reporter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    status: LogStatus,
    /// The log is behind once it ends longer ago than this.
    allowed_lag: Duration,
    failures: [Option<String>; 3],
    segments: u64,
    bytes: u64,
    gaps: u64,
    errors: u64,
}

impl Reporter {
    pub fn new(flush_interval: Duration) -> Self {
        Self(Arc::new(Mutex::new(State {
            // An idle log moves on once in up to seven intervals.
            allowed_lag: 8 * flush_interval + Duration::from_secs(20),
            ..State::default()
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn status(&self) -> LogStatus {
        let state = self.state();
        let last_error = state.failures.iter().flatten().next().cloned();
        let lag = (state.status.archived).map(|end| Timestamp::now().duration_since(end.time));
        let is_behind =
            lag.is_some_and(|lag| lag.is_positive() && lag.unsigned_abs() > state.allowed_lag);
        LogStatus {
            format: LogStatus::FORMAT,
            state: match state.status.state {
                LogState::Archiving if is_behind => LogState::Behind,
                other => other,
            },
            last_error,
            ..state.status.clone()
        }
    }

    pub fn update(&self, change: impl FnOnce(&mut LogStatus)) {
        change(&mut self.state().status);
    }

    pub fn fail(&self, component: Component, error: &anyhow::Error) {
        let (mut state, message) = (self.state(), format!("{error:#}"));
        state.errors += 1;
        if state.failures[component as usize].as_ref() != Some(&message) {
            tracing::warn!("{message}");
            state.failures[component as usize] = Some(message);
        }
    }

    pub fn succeed(&self, component: Component) {
        self.state().failures[component as usize] = None;
    }

    pub fn archived(&self, end: LogPoint, bytes: usize) {
        self.succeed(Component::Store);
        let mut state = self.state();
        state.segments += 1;
        state.bytes += bytes as u64;
        state.status.archived = Some(end);
        if let Some(window) = &mut state.status.window {
            window.to = window.to.max(end);
        }
    }

    pub fn gap(&self, after_revision: i64, cause: String) {
        tracing::warn!("the log has a gap after revision {after_revision}: {cause}");
        let mut state = self.state();
        state.gaps += 1;
        state.status.gap = Some(LogGap {
            after_revision,
            closed_at_revision: None,
            detected: Timestamp::now(),
            cause,
        });
    }

    fn metrics(&self) -> String {
        let status = self.status();
        let seconds = |time: Timestamp| time.as_millisecond() as f64 / 1e3;
        let (archived, from) = (
            status.archived.unwrap_or_default(),
            status.window.map(|window| window.from),
        );
        let mut registry = Registry::with_prefix("etcd_operator_log");
        for (name, help, value) in [
            (
                "etcd_revision",
                "The newest revision that etcd is known to have",
                status.etcd_revision as f64,
            ),
            (
                "archived_revision",
                "The newest revision in the store",
                archived.revision as f64,
            ),
            (
                "archived_timestamp_seconds",
                "All writes before this time are in the store",
                seconds(archived.time),
            ),
            (
                "restorable_from_timestamp_seconds",
                "The start of the restorable window",
                seconds(from.unwrap_or_default().time),
            ),
            (
                "needs_snapshot",
                "1 while the log waits for a snapshot",
                f64::from(status.state == LogState::NeedsSnapshot),
            ),
            (
                "failing",
                "1 while etcd or the store fails, or the log is behind",
                f64::from(status.last_error.is_some() || status.state == LogState::Behind),
            ),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        let state = self.state();
        for (name, help, value) in [
            ("segments", "Segments written", state.segments),
            ("written_bytes", "Bytes written to the store", state.bytes),
            ("gaps", "Gaps in the log", state.gaps),
            (
                "errors",
                "Failed attempts to reach etcd or the store",
                state.errors,
            ),
        ] {
            registry.register(name, help, ConstCounter::new(value));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    /// Serves in the background until the process ends.
    pub async fn serve(&self, address: &str) -> Result<()> {
        if address == "0" {
            return Ok(());
        }
        let listener = listen(address, "--metrics-bind-address; 0 turns it off").await?;
        let (for_status, for_metrics) = (self.clone(), self.clone());
        let status = async move || {
            let json = serde_json::to_string(&for_status.status()).unwrap_or_default();
            ([(CONTENT_TYPE, "application/json")], json)
        };
        let routes = Router::new()
            .route(LogStatus::PATH, get(status))
            .route(
                "/metrics",
                get(async move || ([(CONTENT_TYPE, OPENMETRICS)], for_metrics.metrics())),
            )
            .route("/healthz", get(async || "ok"));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}
