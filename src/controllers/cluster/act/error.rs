//! Why a step did not take place.

use crate::{
    api::Reason,
    controllers::cluster::plan::step::Event,
    etcd,
    runtime::{
        refusals::{Refusals, Write},
        users::AlignError,
    },
};
use jiff::Timestamp;
use std::fmt::Debug;

#[derive(Debug)]
pub enum StepError {
    /// Something has changed since it was observed.
    Stale,
    /// etcd or a disruption budget declines for now, or the call did not get through.
    NotYet(String),
    Refused(Reason, String),
}

pub type Outcome<T = ()> = Result<T, StepError>;

impl StepError {
    pub fn refused(cause: impl Into<String>) -> Self {
        Self::Refused(Reason::ObjectRefused, cause.into())
    }
}

impl From<kube::Error> for StepError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 409) => Self::Stale,
            kube::Error::Api(status) if matches!(status.code, 429 | 500..) => {
                Self::NotYet(status.message)
            }
            kube::Error::Api(status) => Self::refused(status.message),
            other => Self::NotYet(other.to_string()),
        }
    }
}

impl From<etcd::Error> for StepError {
    fn from(error: etcd::Error) -> Self {
        match error.is_transient() {
            true => Self::NotYet(error.to_string()),
            false => Self::Refused(Reason::Error, error.to_string()),
        }
    }
}

impl From<anyhow::Error> for StepError {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(Reason::Error, format!("{error:#}"))
    }
}

impl From<AlignError> for StepError {
    fn from(error: AlignError) -> Self {
        match error {
            AlignError::Kubernetes(error) => error.into(),
            AlignError::Etcd(etcd::Error::Auth(cause)) => anyhow::anyhow!("clients are kept out until revoked users are removed, and etcd refuses that ({cause}); set spec.auth with its root password").into(),
            AlignError::Etcd(error) => error.into(),
        }
    }
}

/// Remembers how a step went, for the next plan. Returns whether all other work waits for it.
pub fn remember(
    refusals: &mut Refusals,
    write: Write,
    fingerprint: Option<u64>,
    event: Option<&Event>,
    outcome: &Outcome,
    now: Timestamp,
) -> bool {
    match outcome {
        Ok(()) | Err(StepError::Stale) => refusals.made(write, fingerprint, now),
        Err(StepError::Refused(reason, cause)) => refusals.refused(write, *reason, cause, now),
        Err(StepError::NotYet(why)) => {
            let (reason, message) = match event {
                Some(event) => (event.reason, format!("{}; waiting: {why}", event.message)),
                None => (Reason::Updating, format!("Waiting to {write}: {why}")),
            };
            return refusals.declined(write, reason, message, now);
        }
    }
    false
}
