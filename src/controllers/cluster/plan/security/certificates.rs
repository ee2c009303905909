//! Certificates flow from their source (a user's Secret, cert-manager or our CA) into the active
//! TLS Secret, which Pods mount. Writing it disturbs no member, so that is a sync step. Whatever
//! needs a restart becomes part of the wanted template, and the ordinary roll applies it. No phase
//! is stored: each follows from that Secret and from what the members run with.

use super::{
    auth::Findings,
    rotation::{self, Issue, RotationPhase},
    tls_migration::{self, Standing},
};
use crate::{
    api::{MemberTls, Reason, names},
    controllers::cluster::{
        model::{
            CertificateSource, Certificates, ISSUING, Observation, Problem, SecurityFacts,
            SecurityInputs, issued_ports, tls_in_use,
        },
        plan::step::Step,
        render::{
            change::{Change, Operation},
            secrets::{
                authorities_data, certificate_resource, is_up_to_date, requested_rotation,
                secrets_to_publish,
            },
        },
    },
    etcd,
    runtime::{
        active_tls::{self, ActiveTls},
        conditions::Condition,
    },
};
use kube::ResourceExt;
use std::time::Duration;

const NEAR_ITS_END: Duration = Duration::from_hours(30 * 24);

/// What the active TLS Secret should hold next.
pub fn next_active_tls(
    inputs: &SecurityInputs,
    observation: &Observation,
    issue: Issue,
) -> anyhow::Result<(ActiveTls, RotationPhase, Findings)> {
    let SecurityInputs {
        cluster,
        stored,
        sources,
        ..
    } = inputs;
    let in_use = tls_in_use(observation);
    let (mut next, phase) =
        rotation::advance(cluster, stored, sources, &in_use, observation.now, issue)?;
    next.requested = inputs.certificates.any;
    let auth = super::auth::findings(inputs, observation, &mut next);
    Ok((next, phase, auth))
}

/// Fills in `observation.security` and the TLS of the wanted template, and gives the sync steps.
pub fn resolve(
    inputs: &SecurityInputs,
    observation: &mut Observation,
) -> anyhow::Result<Vec<Step>> {
    let (cluster, stored, now) = (&*inputs.cluster, &inputs.stored, observation.now);
    let mut needs_keys = false;
    let (next, phase, auth) = next_active_tls(inputs, observation, &mut |_, _| {
        needs_keys = true;
        Ok(None)
    })?;
    let in_use = tls_in_use(observation);
    let asked = cluster.spec.client_tls().is_some() || cluster.spec.peer_tls().is_some();
    let concerned = asked
        || cluster.spec.root_secret().is_some()
        || in_use.iter().any(|tls| *tls != MemberTls::default());
    let taken = inputs.active.as_ref().err().filter(|_| concerned);
    let problem = taken
        .or(inputs.certificates.problem.as_ref())
        .or(inputs.sources.problem())
        .or(inputs.published.values().find_map(|it| it.as_ref().err()));

    let lacking = (cluster.spec.client_tls().is_some() && stored.client.is_none())
        || (cluster.spec.peer_tls().is_some() && stored.peer.is_none());
    let issuing = || Problem::new(ISSUING, "Storing the certificates");
    let problem = problem.cloned().or_else(|| lacking.then(issuing));
    let lacks_password = cluster.spec.root_secret().is_some() && stored.password.is_none();
    let resuming = in_use.is_empty();
    // The claims of initial members that were given up have no data.
    let is_forming = (observation.state.iter()).any(|it| !it.initialized && it.next_ordinal > 0);
    let finds_data = resuming && !is_forming;
    let cannot_resume = inputs.existing.refusal(cluster).filter(|_| finds_data);
    let certificates = (asked || inputs.plaintext_peers.is_some()).then(|| {
        match problem.as_ref().or(inputs.refused_names.as_ref()) {
            Some(problem) => Condition::no(problem.reason, &problem.message),
            None => (inputs.plaintext_peers.clone())
                .filter(|_| phase == RotationPhase::Current)
                .unwrap_or_else(|| phase.condition(inputs.sources.advice.as_deref())),
        }
    });
    let dead_bundles = rotation::dead_bundles(stored, &in_use, now);
    observation.security = SecurityFacts {
        blocks_bootstrap: (lacking || lacks_password || cannot_resume.is_some()) && resuming,
        unreachable: unreachable(observation, auth.problem.as_ref(), problem.as_ref()),
        problem: cannot_resume
            .or(problem)
            .or(auth.problem)
            .or_else(|| lacks_password.then(issuing))
            .or(inputs.refused_names.clone()),
        // etcd is given only a password that is stored.
        action: auth.action.filter(|_| next == *stored),
        auth_enabled: auth.enabled,
        auth_unsettled: auth.unsettled,
        keep_out: auth.keep_out,
        closed_to_peers: rotation::closed_to_peers(stored, &dead_bundles),
        dead_bundles,
        is_urgent: false,
        certificates,
    };
    let standing = Standing::of(observation, in_use, finds_data && inputs.plaintext_data);
    let tls = tls_migration::wanted(cluster, stored, &standing);
    let tls = observation.security.without_dead_bundles(tls);
    observation.security.is_urgent = is_urgent(inputs, observation, &tls);
    let spec = &mut observation.spec;
    spec.template = spec.template.with_tls(tls.clone());
    spec.template_without_quota = spec.template_without_quota.with_tls(tls);

    let active = inputs
        .active
        .as_ref()
        .ok()
        .and_then(|secret| match secret.as_deref() {
            _ if needs_keys => Some(Step::IssueCertificates),
            None if next == *stored => None,
            secret => {
                (!is_up_to_date(cluster, secret, &next.data())).then_some(Step::StoreActiveTls)
            }
        });
    let steps = store_authorities(inputs, observation)
        .into_iter()
        .chain(publish(inputs));
    Ok(steps
        .chain(active)
        .chain(request(&inputs.certificates))
        .collect())
}

/// A CA that a person has asked to go may have leaked.
fn is_urgent(inputs: &SecurityInputs, observation: &Observation, wanted: &MemberTls) -> bool {
    let (stored, now, in_use) = (&inputs.stored, observation.now, tls_in_use(observation));
    let without_trust = |tls: &MemberTls| MemberTls {
        client_trust: None,
        peer_trust: None,
        ..tls.clone()
    };
    let only_trust_changes = in_use
        .iter()
        .all(|it| without_trust(it) == without_trust(wanted));
    let ends = (stored.client.iter().chain(&stored.peer)).flat_map(|port| {
        let leaves = [&port.leaf].into_iter().chain(&port.operator);
        (leaves.map(|leaf| leaf.not_after())).chain(port.trust.expiry_for(&port.leaf))
    });
    ends.min().is_some_and(|end| end < now + NEAR_ITS_END)
        || (only_trust_changes
            && inputs
                .cluster
                .annotations()
                .contains_key(names::ROTATE_CA_ANNOTATION))
        || (observation.security.dead_bundles.iter()).any(|dead| !dead.ids.is_empty())
}

/// Replaces a CA that is missing, old or asked to go. Its successor only becomes a source, which
/// is taken up as a user's new CA would be.
fn store_authorities(inputs: &SecurityInputs, observation: &Observation) -> Option<Step> {
    let now = observation.now;
    let (cluster, secret) = (&*inputs.cluster, inputs.authorities.as_ref()?.1.as_deref());
    let asked = requested_rotation(cluster, secret).is_some();
    let ports = issued_ports(cluster, &inputs.stored, observation).into_iter();
    let ports = ports.zip([&inputs.sources.client, &inputs.sources.peer]);
    let renew = Vec::from_iter(ports.filter_map(|((port, lifetimes), source)| {
        let validity = active_tls::ca_validity(&lifetimes?);
        let is_due = match source {
            CertificateSource::Managed { authority, .. } => authority.is_due(validity, now),
            _ => (secret.and_then(|secret| active_tls::authority(secret, port).ok()))
                .is_none_or(|authority| authority.is_due(validity, now)),
        };
        (asked || is_due).then_some(port)
    }));
    let data = authorities_data(inputs, secret, &tls_in_use(observation));
    let due = !renew.is_empty() || !is_up_to_date(cluster, secret, &data);
    due.then_some(Step::StoreAuthorities { renew })
}

fn publish(inputs: &SecurityInputs) -> impl Iterator<Item = Step> {
    let wanted = secrets_to_publish(inputs).into_iter();
    wanted.filter_map(|(secret, data)| {
        let current = inputs.published.get(&secret)?.as_ref().ok()?;
        (!is_up_to_date(&inputs.cluster, current.as_deref(), &data))
            .then_some(Step::PublishCertificates { secret })
    })
}

fn request(certificates: &Certificates) -> impl Iterator<Item = Step> {
    let apply = certificates.outdated.iter().map(|certificate| {
        let name = certificate["metadata"]["name"].as_str().unwrap_or_default();
        (
            name.to_owned(),
            Operation::ServerSideApply(certificate.clone()),
        )
    });
    let delete = (certificates.surplus.iter())
        .map(|name| (name.clone(), Operation::Delete(Default::default())));
    apply.chain(delete).map(|(name, operation)| {
        Change {
            resource: certificate_resource(),
            name,
            operation,
        }
        .into()
    })
}

/// Why no member answers, if the cause is a certificate or the password.
fn unreachable(
    observation: &Observation,
    auth: Option<&Problem>,
    certificates: Option<&Problem>,
) -> Option<Problem> {
    let facts = || observation.members.values();
    if observation.membership.is_some() {
        return None;
    }
    facts().find_map(|facts| match facts.error.as_ref()? {
        etcd::Error::Auth(_) => auth.cloned(),
        etcd::Error::Tls(cause) => certificates
            .cloned()
            // rustls goes on to say what time it is, which would rewrite the status every second.
            .or_else(|| {
                let cause = cause.split(": verification time").next()?;
                Some(Problem::new(Reason::TLSHandshakeFailed, cause))
            }),
        _ => None,
    })
}
