//! What the members say, asked in parallel so that one that hangs costs one timeout.

use crate::{
    api::names,
    controllers::cluster::model::{Objects, Observation, PeerMetrics, Spec, member_in},
    etcd::{
        Connection, Consistency, Error, MemberId, Membership, Security, Status,
        member_metrics::{self, MemberMetrics},
    },
    runtime::{Context, Key, access},
};
use futures::{
    StreamExt,
    future::{OptionFuture, join_all},
    stream::FuturesUnordered,
};
use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

/// A ready Pod gets longer, so that a busy member is not taken to be unreachable.
const TIMEOUT: Duration = Duration::from_secs(3);
const IF_UNREADY: Duration = Duration::from_millis(700);
/// For the metrics of a member that is known to be alive, which may take long on a slow link.
const IF_ALIVE: Duration = Duration::from_secs(5);

/// Fills in each member's answer and the membership, and returns the connections used.
pub async fn ask(
    context: &Context,
    objects: &Objects,
    security: &Security,
    with_metrics: bool,
    observation: &mut Observation,
) -> anyhow::Result<BTreeMap<String, Connection>> {
    let key = Key::of(&*objects.cluster);
    let mut connections = BTreeMap::new();
    // Waiting for members that a restore has stopped would lengthen its outage.
    let state = observation.state.as_ref();
    let matters = |name: &str| !state.is_some_and(|state| state.restores.has_given_up(name));
    for (name, pod) in objects.pods.iter().filter(|(name, _)| matters(name)) {
        if let Some(endpoint) = access::endpoint(&key, pod) {
            connections.insert(name.clone(), context.etcd.connection(&endpoint, security)?);
        }
    }
    let initialized = state.is_none_or(|state| state.initialized);
    let with_metrics = with_metrics && initialized;
    let formed_id = state.and_then(|state| state.cluster_id);
    let questions = observation.members.iter_mut().filter_map(|(name, facts)| {
        let (connection, ip) = (
            connections.get(name)?,
            access::pod_ip(objects.pods.get(name)?)?,
        );
        let timeout = if facts.pod.as_ref()?.ready {
            TIMEOUT
        } else {
            IF_UNREADY
        };
        let foreign = super::pod::is_foreign(objects.pods.get(name)?);
        Some(async move {
            let connection = connection.with_timeout(timeout);
            let connection = &connection;
            let scrape = |timeout| async move {
                let address = SocketAddr::new(ip, names::METRICS_PORT);
                match member_metrics::scrape(address, timeout).await {
                    // Others often give etcd no metrics port.
                    Err(_) if foreign => connection.member_metrics().await.ok(),
                    scraped => scraped.ok(),
                }
            };
            let first = OptionFuture::from(with_metrics.then(|| scrape(timeout)));
            let (status, metrics) = tokio::join!(connection.status(), first);
            let mut metrics = metrics.flatten();
            let withheld = formed_id.is_some()
                && matches!(status, Err(Error::Learner(_) | Error::NoLeader(_)));
            // A learner is never ready, so its first try was a short one.
            let alive = withheld || matches!(status, Ok(_) | Err(Error::Learner(_)));
            let again = if with_metrics {
                alive && timeout < TIMEOUT
            } else {
                withheld
            };
            if metrics.is_none() && again {
                metrics = scrape(IF_ALIVE).await;
            }
            facts.metrics_failed = with_metrics && metrics.is_none() && !foreign;
            facts.error = status.as_ref().err().cloned();
            facts.answer = status
                .inspect_err(|error| tracing::debug!(member = name, "no status: {error}"))
                .ok();
            facts.metrics = metrics
                .as_ref()
                .filter(|_| with_metrics)
                .map(|metrics| PeerMetrics {
                    peers: metrics.active_peers.clone(),
                    cluster_version: (metrics.cluster_version.as_ref())
                        .and_then(|version| version.parse().ok()),
                });
            Some((name.clone(), metrics?, withheld))
        })
    });
    let scraped = Vec::from_iter(join_all(questions).await.into_iter().flatten());
    if with_metrics {
        let latencies =
            (scraped.iter()).filter_map(|(_, it, _)| Some((it.id?, it.latencies.clone())));
        (context.slow_members).record(&key, &Vec::from_iter(latencies));
    }
    observation.membership = membership(observation, &connections).await;

    let answers = observation.members.values().flat_map(|facts| &facts.answer);
    let leader = answers.max_by_key(|a| a.term).and_then(|a| a.leader);
    for (name, metrics, _) in scraped.into_iter().filter(|(.., withheld)| *withheld) {
        let answer = formed_id.and_then(|id| status_from(metrics, id, leader));
        observation.members.entry(name).or_default().answer = answer;
    }
    Ok(connections)
}

/// Learners and members without a leader take no login, and newer etcd tells its status only to a
/// user. Their metrics say nearly as much.
fn status_from(
    metrics: MemberMetrics,
    cluster_id: u64,
    leader: Option<MemberId>,
) -> Option<Status> {
    Some(Status {
        member_id: metrics.id?,
        cluster_id,
        leader: leader.filter(|_| metrics.has_leader),
        version: metrics.version?,
        revision: 0,
        term: 0,
        raft_index: metrics.applied_index,
        applied_index: metrics.applied_index,
        db_size: metrics.db_size,
        db_size_in_use: metrics.db_size_in_use,
        is_learner: metrics.is_learner,
        ..Status::default()
    })
}

/// Asks the leader and, if that fails, the other voters at once.
async fn membership(
    observation: &Observation,
    connections: &BTreeMap<String, Connection>,
) -> Option<Membership> {
    let answers = observation
        .members
        .iter()
        .filter_map(|(name, facts)| Some((name, facts.answer.as_ref()?)));
    let voters = answers.filter(|(_, answer)| answer.leader.is_some() && !answer.is_learner);
    let (leaders, followers): (Vec<_>, Vec<_>) = voters.partition(|(_, answer)| answer.is_leader());
    for group in [leaders, followers] {
        let mut lists =
            FuturesUnordered::from_iter(group.into_iter().map(|(name, answer)| async move {
                let list = connections
                    .get(name)?
                    .with_timeout(TIMEOUT)
                    .members(Consistency::Linearizable)
                    .await
                    .ok()?;
                // A Pod's old address may have passed to a member of some other cluster.
                let urls = &list.get(answer.member_id)?.peer_urls;
                let ours = urls
                    .iter()
                    .any(|url| is_url_of(url, name, &observation.spec));
                (ours && !is_second_bootstrap(observation, name, &list)).then_some(list)
            }));
        while let Some(list) = lists.next().await {
            if list.is_some() {
                return list;
            }
        }
    }
    None
}

/// An adopted member's URL may leave the namespace to the resolver's search path.
fn is_url_of(url: &str, member: &str, spec: &Spec) -> bool {
    let host = url.split(':').nth(1).unwrap_or_default();
    let namespace = host.split('.').nth(2);
    member_in(url) == Some(member) && namespace.is_none_or(|name| name == spec.namespace)
}

/// Another operator's first member is not established: on a blank volume it bootstraps a cluster of
/// one, with the old IDs. To believe it would be to retire the members that have the data.
fn is_second_bootstrap(observation: &Observation, member: &str, list: &Membership) -> bool {
    let pod = observation.members.get(member).and_then(|s| s.pod.as_ref());
    let mut others = observation
        .members
        .iter()
        .filter(|(name, _)| *name != member);
    list.members.len() == 1
        && pod.is_some_and(|pod| pod.template.is_empty())
        && others.any(|(_, facts)| {
            let answer = facts.answer.as_ref();
            answer.is_some_and(|answer| answer.cluster_id == list.cluster_id)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_member_of_this_namespace() {
        let spec = Spec {
            namespace: "n".into(),
            ..Spec::default()
        };
        for (url, ours) in [
            ("https://c-0.c.n.svc:2380", true),
            ("http://c-0.c-headless.n.svc.cluster.local:2380", true),
            ("http://c-0.c.n:2380", true),
            ("http://c-0.c:2380", true),
            ("http://c-0.c.other.svc:2380", false),
            ("http://c-1.c.n.svc:2380", false),
        ] {
            assert_eq!(is_url_of(url, "c-0", &spec), ours, "{url}");
        }
    }
}
