//! What the plan and the status need to know of TLS and authentication.

use crate::{
    api::{EtcdClusterStatus, Reason},
    controllers::cluster::observation::Observation,
    runtime::conditions::{self, Condition},
};
use std::collections::BTreeSet;

const CONDITION: &str = "CertificatesReady";
pub(super) const ISSUING: Reason = Reason::IssuingCertificates;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Why certificates or authentication cannot be as the spec asks.
    pub problem: Option<Problem>,
    /// There are no members yet, and none may be made: it would lack what the spec asks for.
    pub hold: bool,
    /// Why the members do not answer.
    pub unreachable: Option<Problem>,
    pub action: Option<Action>,
    /// `None` is not known.
    pub auth_enabled: Option<bool>,
    /// Authentication is not known, is about to change, or rejects the operator.
    pub auth_unsettled: bool,
    /// No client has been let in, and none is until authentication is on.
    pub keep_out: bool,
    /// Members that trust one of these accept none of the cluster's certificates.
    pub dead_bundles: BTreeSet<String>,
    /// Those of them with which a member is proven to take no new connection from a peer.
    pub closed_to_peers: BTreeSet<String>,
    /// `None` without TLS.
    pub certificates: Option<Condition>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// A change to etcd's authentication.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Enable,
    Disable,
    ChangePassword,
    /// Gives restored data the password that the cluster had before the restore.
    KeepPassword,
}

/// Adds `authEnabled` and the condition of the certificates to a status.
pub fn report(status: &mut EtcdClusterStatus, observation: &Observation, generation: Option<i64>) {
    let facts = &observation.security;
    status.auth_enabled = facts.auth_enabled.unwrap_or(status.auth_enabled);
    let conditions = &mut status.conditions;
    match facts.certificates.clone() {
        Some(condition) => conditions::set(
            conditions,
            CONDITION,
            condition,
            generation,
            observation.now,
        ),
        None => conditions.retain(|condition| condition.type_ != CONDITION),
    }
}

impl Facts {
    /// Whether certificates are at hand that the next chore will store.
    pub fn is_issuing(&self) -> bool {
        self.problem.as_ref().is_some_and(|p| p.reason == ISSUING)
    }

    /// What keeps the cluster from being available, if it is of this kind.
    pub fn obstacle(&self) -> Option<&Problem> {
        let holding = self.problem.as_ref().filter(|_| self.hold);
        holding.or(self.unreachable.as_ref())
    }
}
