//! The Secrets and Certificates that TLS and authentication rest on. These hold keys and passwords,
//! so they are no part of the observation, and cannot be printed.

use super::{Observation, Problem, Stage, peers::ExistingPeers};
use crate::{
    api::{EtcdCluster, Lifetimes, MemberTls, Reference, names},
    etcd,
    pki::{Authority, Request},
    runtime::{
        active_tls::{ActiveTls, CLIENT, PEER, Port},
        conditions::Condition,
    },
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};

/// A Secret that the operator writes, or why the one of that name may not be touched.
pub type OwnSecret = Result<Option<Arc<Secret>>, Problem>;

pub struct SecurityInputs {
    /// With the peer TLS that its spec implies.
    pub cluster: Arc<EtcdCluster>,
    pub existing: ExistingPeers,
    /// The peer URLs in the existing data have no TLS.
    pub plaintext_data: bool,
    /// Why adopted members get no peer TLS.
    pub plaintext_peers: Option<Condition>,
    /// The active TLS Secret, and what it holds.
    pub active: OwnSecret,
    pub stored: ActiveTls,
    /// The name and the Secret of the operator's CAs, if it has any.
    pub authorities: Option<(String, Option<Arc<Secret>>)>,
    /// The copies of what those have issued, by name.
    pub published: BTreeMap<String, OwnSecret>,
    pub sources: CertificateSources,
    pub certificates: Certificates,
    pub refused_names: Option<Problem>,
    /// `None` where authentication is neither on nor wanted.
    pub auth: Option<AuthInputs>,
}

pub enum CertificateSource {
    /// The spec asks for no TLS on this port.
    Off,
    Unusable(Problem),
    /// Checked certificates that somebody else has issued.
    Given(Port),
    Managed {
        authority: Authority,
        leaf: Request,
        operator: Option<Request>,
    },
}

pub struct CertificateSources {
    pub client: CertificateSource,
    pub peer: CertificateSource,
    /// A flaw that the cluster can live with.
    pub advice: Option<String>,
}

impl CertificateSources {
    pub fn problem(&self) -> Option<&Problem> {
        [&self.client, &self.peer]
            .into_iter()
            .find_map(|s| match s {
                CertificateSource::Unusable(problem) => Some(problem),
                _ => None,
            })
    }
}

/// The cluster's cert-manager Certificates.
#[derive(Default)]
pub struct Certificates {
    /// Some are wanted, or still exist.
    pub any: bool,
    /// Those that are missing or differ, as they should be.
    pub outdated: Vec<Value>,
    /// The names of those that are no longer wanted.
    pub surplus: Vec<String>,
    pub problem: Option<Problem>,
}

pub struct AuthInputs {
    /// `None` without `spec.auth`.
    pub password: Option<Result<RootPassword, Problem>>,
    /// `None` is no answer.
    pub state: Option<AuthState>,
}

/// Root's password as the user gives it.
pub struct RootPassword {
    /// Without what an editor adds.
    pub clean: String,
    /// Another operator may have given etcd this, and clients then depend on it.
    pub verbatim: String,
}

/// What etcd says.
#[derive(Clone, PartialEq)]
pub enum AuthState {
    Off,
    /// With the password that it accepts, if we know one.
    On(Option<String>),
}

impl RootPassword {
    pub fn is(&self, password: &str) -> bool {
        self.clean == password || self.verbatim == password
    }
}

/// How members use TLS now, and how they would if their Pods were made again.
pub fn tls_in_use(observation: &Observation) -> Vec<MemberTls> {
    let facts = || observation.members.values();
    let templates = match &observation.state {
        Some(state) => {
            let members = state.members.iter().filter(|s| s.stage != Stage::Retired);
            let restored = state.restores.current.iter().map(|r| &r.member);
            let restored = restored.filter(|first| state.member(&first.name).is_none());
            Vec::from_iter(members.chain(restored).map(|member| &member.template))
        }
        None => Vec::from_iter(facts().filter_map(|facts| Some(&facts.object.as_ref()?.template))),
    };
    let planned = templates.into_iter().map(|t| (*t.tls).clone());
    let running = facts().filter_map(|facts| facts.pod.as_ref()?.tls.clone());
    planned.chain(running).collect()
}

pub fn managed_ports(cluster: &EtcdCluster) -> [(&'static str, Option<&Lifetimes>); 2] {
    let client = cluster.spec.client_tls().and_then(|t| t.managed.as_ref());
    let peer = cluster.spec.peer_tls().and_then(|tls| tls.managed.as_ref());
    [(CLIENT, client.map(|own| &own.lifetimes)), (PEER, peer)]
}

/// Those, and a port whose TLS is being turned off and whose certificates have expired or been lost
/// meanwhile: its members must start and answer to finish that.
pub fn issued_ports(
    cluster: &EtcdCluster,
    stored: &ActiveTls,
    observation: &Observation,
) -> [(&'static str, Option<Lifetimes>); 2] {
    type Mount = fn(&MemberTls) -> &Option<Reference>;
    let is_unusable = |port: &Option<Port>, mount: Mount| match port {
        Some(port) => !port.is_accepted_by(&port.trust, observation.now),
        None => (tls_in_use(observation).iter().flat_map(mount))
            .any(|secret| secret.name == names::active_tls(&observation.spec.name)),
    };
    let issued = |(name, managed): (_, Option<&Lifetimes>), is_asked: bool, port, mount| {
        let fallback = || (!is_asked && is_unusable(port, mount)).then(Lifetimes::default);
        (name, managed.cloned().or_else(fallback))
    };
    let ([client, peer], spec) = (managed_ports(cluster), &cluster.spec);
    [
        issued(client, spec.client_tls().is_some(), &stored.client, |tls| {
            &tls.client_server_secret_ref
        }),
        issued(peer, spec.peer_tls().is_some(), &stored.peer, |tls| {
            &tls.peer_secret_ref
        }),
    ]
}

/// Whether a member has asked the operator to log in.
pub fn login_denied(observation: &Observation) -> bool {
    (observation.members.values()).any(|facts| matches!(facts.error, Some(etcd::Error::Auth(_))))
}
