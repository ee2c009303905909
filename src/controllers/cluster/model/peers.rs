//! Peer TLS that the spec does not spell out, and the scheme that existing data was written with.
//!
//! The peer port takes raft messages and, before etcd 3.6, the whole client API. Left in plain
//! text, it is a way around client certificates and logins.

use super::Problem;
use crate::{
    api::{EtcdCluster, Lifetimes, MemberTls, Origin, PeerTls, Reason, names},
    runtime::conditions::Condition,
};
use kube::{ResourceExt, api::ObjectMeta};
use std::{borrow::Cow, fmt::Debug};

/// What the members' claims and Pods say of their peer URLs, which etcd keeps with the data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ExistingPeers {
    pub any: bool,
    /// What most of them have, and in a tie https, since a URL changes after its member. `None` if none says.
    pub https: Option<bool>,
    /// Some member is still on the claim that a StatefulSet gave it.
    pub adopted: bool,
}

impl ExistingPeers {
    pub fn of<'a>(objects: impl Iterator<Item = &'a ObjectMeta>) -> Self {
        let (mut found, mut https, mut http) = (Self::default(), 0, 0);
        for object in objects {
            if (object.labels.iter()).any(|labels| labels.contains_key(names::RETAINED_LABEL)) {
                continue;
            }
            found.any = true;
            let Some(annotations) = &object.annotations else {
                continue;
            };
            found.adopted |= Origin::read(annotations).service.is_some();
            match annotations
                .get(names::PEER_SCHEME_ANNOTATION)
                .map(String::as_str)
            {
                Some("https") => https += 1,
                Some("http") => http += 1,
                _ => {}
            }
        }
        found.https = (https + http > 0).then_some(https >= http);
        found
    }

    /// Whether members must start without a TLS listener, since their peers dial none. Data that
    /// does not say is from a release in which only `tls.peer` turned it on.
    pub fn is_plaintext(self, given: &EtcdCluster) -> bool {
        (self.https).map_or(self.any && is_implied(given), |https| !https)
    }

    /// Why members cannot start on this data: without certificates they could not dial each other.
    pub fn refusal(self, resolved: &EtcdCluster) -> Option<Problem> {
        let can_dial = resolved.spec.peer_tls().is_some() || has_auto_tls(resolved);
        (self.https == Some(true) && !can_dial).then(|| {
            Problem::new(
                Reason::PeerTLSRequired,
                "The members on the existing volumes know each other by https URLs; set spec.tls.peer to {managed: {}}, and turn it off once the cluster is ready",
            )
        })
    }
}

pub fn has_auto_tls(cluster: &EtcdCluster) -> bool {
    let value = cluster.annotations().get(names::PEER_AUTO_TLS_ANNOTATION);
    value.is_some_and(|value| value == "true")
}

/// Clients need TLS or a login, and nothing is said of the peers.
fn is_implied(cluster: &EtcdCluster) -> bool {
    let spec = &cluster.spec;
    (spec.client_tls().is_some() || spec.root_secret().is_some())
        && spec.tls.as_ref().is_none_or(|tls| tls.peer.is_none())
        && !has_auto_tls(cluster)
}

/// The cluster with `tls.peer` filled in or, for adopted members, why it is not: the StatefulSet
/// that they may go back to has no peer certificates.
pub fn resolve<'a>(
    cluster: &'a EtcdCluster,
    existing: ExistingPeers,
    in_use: &[MemberTls],
) -> (Cow<'a, EtcdCluster>, Option<Condition>) {
    if !is_implied(cluster) {
        return (Cow::Borrowed(cluster), None);
    }
    let can_dial = in_use.iter().any(MemberTls::has_peer_certificate);
    if existing.adopted && existing.https != Some(true) && !can_dial {
        let message = "The adopted members' peer port is in plain text, which bypasses client TLS and authentication; set spec.tls.peer to {managed: {}}, or to {plaintext: true} to be able to return to the StatefulSet";
        let condition = Condition::yes(Reason::PeersInPlaintext, message);
        return (Cow::Borrowed(cluster), Some(condition));
    }
    let mut resolved = cluster.clone();
    resolved.spec.tls.get_or_insert_default().peer = Some(PeerTls {
        managed: Some(Lifetimes::default()),
        ..PeerTls::default()
    });
    (Cow::Owned(resolved), None)
}
