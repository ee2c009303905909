//! Moves the active TLS Secret towards its sources, as far as is safe now: first everybody trusts a
//! new CA, then its certificates are used, and then the old CA goes.

use crate::{
    api::{EtcdCluster, MemberTls, Reason},
    controllers::cluster::model::{CertificateSource, CertificateSources, DeadBundles},
    pki::{Authority, Bundle, Leaf, Request},
    runtime::{
        active_tls::{ActiveTls, Port},
        conditions::Condition,
    },
};
use jiff::{SignedDuration, Timestamp};
use std::{collections::BTreeSet, fmt::Debug, time::Duration};

const OVERLAP: Duration = Duration::from_secs(3600);
/// The kubelets need a moment to bring new certificates to the members.
const LEAST_OVERLAP: Duration = Duration::from_secs(10);

/// The later in this list, the more remains to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RotationPhase {
    Current,
    Retiring { until: Timestamp },
    Trusting,
}

impl RotationPhase {
    pub fn condition(self, advice: Option<&str>) -> Condition {
        match (self, advice) {
            (Self::Trusting, _) => Condition::yes(
                Reason::TrustingNewCA,
                "The new certificates wait until every member has restarted to trust their CA",
            ),
            (Self::Retiring { until }, _) => Condition::yes(
                Reason::RetiringOldCA,
                format!(
                    "The old CA is trusted until {until:.0}; its clients need new certificates"
                ),
            ),
            (Self::Current, Some(advice)) => Condition::yes(Reason::NamesIncomplete, advice),
            (Self::Current, None) => {
                Condition::yes(Reason::Valid, "The certificates are valid and in use")
            }
        }
    }
}

/// What the members need of one port.
struct Users<'a> {
    any: bool,
    need_operator: bool,
    bundles: Vec<&'a Bundle>,
}

/// Makes a certificate, or gives `None` to leave the port's as they are.
pub type Issue<'a> = &'a mut dyn FnMut(&Authority, &Request) -> anyhow::Result<Option<Leaf>>;

pub fn advance(
    cluster: &EtcdCluster,
    stored: &ActiveTls,
    sources: &CertificateSources,
    in_use: &[MemberTls],
    now: Timestamp,
    issue: Issue,
) -> anyhow::Result<(ActiveTls, RotationPhase)> {
    let overlap = cluster
        .spec
        .tls
        .as_ref()
        .and_then(|t| t.ca_overlap.as_ref());
    let overlap = overlap.map_or(OVERLAP, |span| span.duration().max(LEAST_OVERLAP));
    let overlap = SignedDuration::try_from(overlap)?;
    let (client_ids, peer_ids) = bundle_ids(in_use);
    let bundles = |ids: &BTreeSet<&String>| {
        Vec::from_iter(ids.iter().filter_map(|id| stored.bundles.get(*id)))
    };
    let clients = Users {
        any: in_use.iter().any(MemberTls::client_https),
        need_operator: in_use.iter().any(|tls| tls.client_mtls),
        bundles: bundles(&client_ids),
    };
    let peers = Users {
        any: in_use.iter().any(|tls| tls.peer_secret_ref.is_some()),
        need_operator: false,
        bundles: bundles(&peer_ids),
    };
    let (client, client_phase) = follow(
        stored.client.as_ref(),
        &sources.client,
        &clients,
        overlap,
        now,
        issue,
    )?;
    let (peer, peer_phase) = follow(
        stored.peer.as_ref(),
        &sources.peer,
        &peers,
        overlap,
        now,
        issue,
    )?;

    let mut next = ActiveTls {
        client,
        peer,
        ..stored.clone()
    };
    next.bundles.clear();
    for (port, ids) in [(&next.client, client_ids), (&next.peer, peer_ids)] {
        let current = port.as_ref().map(|port| &port.trust);
        // A bundle that was lost with the active TLS Secret gets a stand-in, so that its Pods can
        // start.
        let mounted = ids
            .into_iter()
            .filter_map(|id| Some((id.clone(), stored.bundles.get(id).or(current)?.clone())));
        next.bundles.extend(mounted);
        next.bundles.extend(current.map(|t| (t.id(), t.clone())));
    }
    Ok((next, client_phase.max(peer_phase)))
}

fn bundle_ids(in_use: &[MemberTls]) -> (BTreeSet<&String>, BTreeSet<&String>) {
    (
        in_use.iter().flat_map(|tls| &tls.client_trust).collect(),
        in_use.iter().flat_map(|tls| &tls.peer_trust).collect(),
    )
}

fn follow(
    current: Option<&Port>,
    source: &CertificateSource,
    users: &Users,
    overlap: SignedDuration,
    now: Timestamp,
    issue: Issue,
) -> anyhow::Result<(Option<Port>, RotationPhase)> {
    let offer = match source {
        CertificateSource::Off => {
            return Ok((
                current.filter(|_| users.any).cloned(),
                RotationPhase::Current,
            ));
        }
        CertificateSource::Unusable(_) => return Ok((current.cloned(), RotationPhase::Current)),
        CertificateSource::Given(port) => port.clone(),
        CertificateSource::Managed {
            authority,
            leaf,
            operator,
        } => {
            let trust = authority.bundle();
            let trusted = users.bundles.iter().all(|bundle| bundle.includes(&trust));
            let working = current.filter(|port| port.is_accepted_by(&port.trust, now));
            let mut renewed = |request: &Request, existing: Option<&Leaf>| match existing {
                Some(existing)
                    if request.is_met_by(existing, now)
                        && (!trusted || authority.signed(existing)) =>
                {
                    Ok(Some(existing.clone()))
                }
                _ => issue(authority, request),
            };
            let existing = working.and_then(|port| port.operator.as_ref());
            let leaf = renewed(leaf, working.map(|port| &port.leaf))?;
            let operator = operator
                .as_ref()
                .map(|r| renewed(r, existing))
                .transpose()?;
            let (leaf, operator) = match (leaf, operator, current) {
                (Some(leaf), operator @ (None | Some(Some(_))), _) => (leaf, operator.flatten()),
                (.., Some(current)) => (current.leaf.clone(), current.operator.clone()),
                (.., None) => return Ok((None, RotationPhase::Current)),
            };
            Port {
                leaf,
                operator,
                trust,
                retiring_since: None,
            }
        }
    };
    let (port, phase) = match current.filter(|_| users.any) {
        Some(current) => approach(current, offer, users, overlap, now),
        None => (offer, RotationPhase::Current),
    };
    Ok((Some(port), phase))
}

fn approach(
    current: &Port,
    mut offer: Port,
    users: &Users,
    overlap: SignedDuration,
    now: Timestamp,
) -> (Port, RotationPhase) {
    if offer.operator.is_none() && users.need_operator {
        offer.operator.clone_from(&current.operator);
    }
    if offer == *current {
        return (offer, RotationPhase::Current);
    }
    let both = offer.trust.with_valid_of(&current.trust, now);
    let accepted = users.bundles.iter().all(|b| offer.is_accepted_by(b, now));
    // Certificates that no longer work have nothing to protect.
    let usable = accepted || !current.is_accepted_by(&current.trust, now);
    if !usable || !offer.is_accepted_by(&offer.trust, now) {
        let waiting = Port {
            trust: both,
            retiring_since: None,
            ..if usable { offer } else { current.clone() }
        };
        return (waiting, RotationPhase::Trusting);
    }
    let switched = current.is_accepted_by(&offer.trust, now);
    let since = current.retiring_since.filter(|_| switched).unwrap_or(now);
    let until = since.saturating_add(overlap).unwrap_or(Timestamp::MAX);
    if both == offer.trust || now >= until {
        return (offer, RotationPhase::Current);
    }
    let retiring = Port {
        trust: both,
        retiring_since: Some(since),
        ..offer
    };
    (retiring, RotationPhase::Retiring { until })
}

/// Of the client port and of the peer port, which may well have the same bundle.
pub fn dead_bundles(stored: &ActiveTls, in_use: &[MemberTls], now: Timestamp) -> [DeadBundles; 2] {
    let (client_ids, peer_ids) = bundle_ids(in_use);
    [(&stored.client, client_ids), (&stored.peer, peer_ids)].map(|(port, ids)| {
        let Some(port) = (port.as_ref()).filter(|port| port.is_accepted_by(&port.trust, now))
        else {
            return DeadBundles::default();
        };
        let alive = |id: &String| {
            let bundle = stored.bundles.get(id).filter(|bundle| bundle.id() == *id);
            bundle.is_some_and(|bundle| *bundle == port.trust || port.is_accepted_by(bundle, now))
        };
        DeadBundles {
            ids: ids.into_iter().filter(|id| !alive(id)).cloned().collect(),
            successor: port.trust.id(),
        }
    })
}

/// The dead bundles of the peer port, without those that are merely lost and may work well.
pub fn closed_to_peers(stored: &ActiveTls, [_, peer]: &[DeadBundles; 2]) -> BTreeSet<String> {
    let known = |id: &&String| stored.bundles.get(*id).is_some_and(|b| b.id() == **id);
    peer.ids.iter().filter(known).cloned().collect()
}
