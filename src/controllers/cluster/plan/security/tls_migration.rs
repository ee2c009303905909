//! The TLS settings that members should have next.
//!
//! Peers change in two rolls. A member that has certificates can dial either scheme, so all get
//! them first, and only then does each start to listen with TLS. The way down is the reverse.

use crate::{
    api::{EtcdCluster, MemberTls, Reference, names},
    controllers::cluster::model::{Observation, Stage, peers},
    runtime::active_tls::ActiveTls,
};
use kube::ResourceExt;

/// Where the members stand.
#[derive(Default)]
pub struct Standing {
    /// Empty while no member has started.
    pub in_use: Vec<MemberTls>,
    /// Initial members were told each other's URLs, which cannot change until they have a quorum.
    pub bootstrapping: bool,
    /// There is a quorum, every member has worked as it is set up, and no peer URL has TLS. New
    /// members count too: a learner's URL cannot be changed.
    pub stable_and_plain: bool,
    /// With nothing in use, there is data all the same, and its peer URLs have no TLS.
    pub resumes_plaintext: bool,
}

impl Standing {
    pub fn of(observation: &Observation, in_use: Vec<MemberTls>, resumes_plaintext: bool) -> Self {
        let state = observation.state.as_ref();
        let members = || state.into_iter().flat_map(|state| &state.members);
        let uninitialized = state.is_some_and(|state| !state.initialized);
        let unstarted = uninitialized && members().all(|member| member.stage == Stage::Planned);
        let plain = observation.membership.as_ref().is_some_and(|membership| {
            let mut urls = membership.members.iter().flat_map(|m| &m.peer_urls);
            urls.all(|url| url.starts_with("http://"))
        });
        Self {
            in_use: if unstarted { Vec::new() } else { in_use },
            bootstrapping: uninitialized
                && members().any(|member| matches!(member.stage, Stage::Bootstrapping { .. })),
            stable_and_plain: plain
                && members().all(|member| member.known_good || member.stage == Stage::Retired),
            resumes_plaintext,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Auto,
    Certificates,
}

fn kind(tls: &MemberTls) -> Kind {
    match &tls.peer_secret_ref {
        Some(_) => Kind::Certificates,
        None if tls.peer_auto_tls => Kind::Auto,
        None => Kind::Plain,
    }
}

pub fn wanted(cluster: &EtcdCluster, active_tls: &ActiveTls, standing: &Standing) -> MemberTls {
    peer(cluster, active_tls, standing).with_client_port_of(&client(cluster, active_tls, standing))
}

fn active_tls_of(cluster: &EtcdCluster) -> Option<Reference> {
    let name = names::active_tls(&cluster.name_any());
    Some(Reference { name })
}

fn client(cluster: &EtcdCluster, active_tls: &ActiveTls, standing: &Standing) -> MemberTls {
    match (cluster.spec.client_tls(), &active_tls.client) {
        (Some(asked), Some(port)) => {
            let client_mtls = asked.requires_client_cert() && port.operator.is_some();
            MemberTls {
                client_server_secret_ref: active_tls_of(cluster),
                client_mtls,
                client_trust: client_mtls.then(|| port.trust.id()),
                ..MemberTls::default()
            }
        }
        (None, _) if cluster.spec.has_plaintext_login() => MemberTls::default(),
        // TLS stays until authentication is off, so that no password travels in the clear.
        (None, _) if active_tls.password.is_none() => MemberTls::default(),
        _ => {
            let secured = standing.in_use.iter().find(|tls| tls.client_https());
            secured.cloned().unwrap_or_default()
        }
    }
}

fn peer(cluster: &EtcdCluster, active_tls: &ActiveTls, standing: &Standing) -> MemberTls {
    let in_use = || standing.in_use.iter();
    let as_it_is = || in_use().next().cloned().unwrap_or_default();
    let target = match (cluster.spec.peer_tls(), &active_tls.peer) {
        (Some(_), None) => return as_it_is(),
        (Some(_), Some(port)) => MemberTls {
            peer_secret_ref: active_tls_of(cluster),
            peer_trust: Some(port.trust.id()),
            ..MemberTls::default()
        },
        (None, _) => MemberTls {
            peer_auto_tls: peers::has_auto_tls(cluster),
            ..MemberTls::default()
        },
    };
    let arrived = |tls: &MemberTls| kind(tls) == kind(&target);
    if standing.bootstrapping && !in_use().all(arrived) {
        return as_it_is();
    }
    // A migration step that one member has taken applies to all, also while a restart makes the
    // cluster unreachable.
    let any_https = in_use().any(MemberTls::peer_https);
    let leaving = in_use().find(|tls| !arrived(tls) && kind(tls) != Kind::Plain);
    if let Some(leaving) = leaving
        && (any_https || !(standing.stable_and_plain || in_use().any(arrived)))
    {
        return MemberTls {
            peer_plaintext: true,
            ..leaving.clone()
        };
    }
    let all_can_dial =
        standing.stable_and_plain && !standing.in_use.is_empty() && in_use().all(arrived);
    let from_the_start = standing.in_use.is_empty() && !standing.resumes_plaintext;
    let listen = any_https || all_can_dial || from_the_start;
    MemberTls {
        peer_plaintext: !listen && kind(&target) != Kind::Plain,
        ..target
    }
}
