//! What the plan and the status need to know of TLS and authentication.

use crate::{
    api::{MemberTls, Reason},
    runtime::conditions::Condition,
};
use std::{collections::BTreeSet, fmt::Debug};

pub const ISSUING: Reason = Reason::IssuingCertificates;

#[derive(Clone, Debug, Default)]
pub struct SecurityFacts {
    /// Why certificates or authentication cannot be as the spec asks.
    pub problem: Option<Problem>,
    /// There are no members yet, and none may be made: it would lack what the spec asks for.
    pub blocks_bootstrap: bool,
    /// Why the members do not answer.
    pub unreachable: Option<Problem>,
    pub action: Option<AuthChange>,
    /// `None` is not known.
    pub auth_enabled: Option<bool>,
    /// Authentication is not known, is about to change, or rejects the operator.
    pub auth_unsettled: bool,
    /// No client has been let in, and none is until authentication is on.
    pub keep_out: bool,
    /// Of the client port, and of the peer port.
    pub dead_bundles: [DeadBundles; 2],
    /// The dead bundles with which a member is known to take no new connection from a peer.
    pub closed_to_peers: BTreeSet<String>,
    /// A change of TLS cannot wait for a window: a certificate is near its end, or a CA must go.
    pub is_urgent: bool,
    /// `None` without TLS.
    pub certificates: Option<Condition>,
}

/// The bundles in use on one port that accept none of its certificates, although the current one
/// does: their CA has expired, or was lost together with the active TLS Secret.
#[derive(Clone, Debug, Default)]
pub struct DeadBundles {
    pub ids: BTreeSet<String>,
    pub successor: String,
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

impl SecurityFacts {
    /// Whether there are certificates that the next sync step will store.
    pub fn is_issuing(&self) -> bool {
        self.problem.as_ref().is_some_and(|p| p.reason == ISSUING)
    }

    pub fn without_dead_bundles(&self, mut tls: MemberTls) -> MemberTls {
        let trusted = [&mut tls.client_trust, &mut tls.peer_trust];
        for (trust, dead) in trusted.into_iter().zip(&self.dead_bundles) {
            if let Some(id) = trust.as_mut().filter(|id| dead.ids.contains(*id)) {
                id.clone_from(&dead.successor);
            }
        }
        tls
    }

    /// What keeps the cluster from being available, if it is of this kind.
    pub fn obstacle(&self) -> Option<&Problem> {
        let blocking = self.problem.as_ref().filter(|_| self.blocks_bootstrap);
        blocking.or(self.unreachable.as_ref())
    }
}

/// A change to etcd's authentication.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AuthChange {
    Enable,
    Disable,
    ChangePassword,
    /// Gives restored data the password that the cluster had before the restore.
    KeepPassword,
}
