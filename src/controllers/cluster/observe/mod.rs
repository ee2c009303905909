//! Turns a cluster's objects and its members' answers into an [`Observation`].

mod ask;
mod assigned_ids;
mod bootstrap;
mod crash;
mod dns;
pub mod health_check;
mod history;
mod holdup;
mod maintenance;
mod nodes;
mod objects;
pub mod orphans;
mod overrides;
mod placement;
mod pod;
mod release;
pub mod restore;
mod restore_source;
mod security;
pub mod standby;
mod unlabelled;
mod volume;

use super::{
    model::{
        ClusterState, MemberFacts, ObjectFacts, ObjectRef, Objects, Observation, RolloutFacts,
        SecurityInputs, Spec, Template,
    },
    render,
};
use crate::{
    api::{AskedVersion, EtcdCluster, Origin, RolloutPhase, names, parse_cluster_id},
    etcd::Connection,
    runtime::{Context, Key, access, backups, rollouts, windows},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use restore::RestoreObjects;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

/// The group of gauges that each observation sets.
pub const MEMBER_GAUGES: &str = "members";
const METRICS_CHECK: &str = "metrics";
/// What each cluster adds to the pause between two readings of an idle one's metrics.
const METRICS_SHARE: Duration = Duration::from_millis(300);
const METRICS_PAUSES: (Duration, Duration) = (Duration::from_secs(15), Duration::from_mins(5));

/// An observation, with the objects and connections that it was made from.
pub struct Observed {
    pub observation: Observation,
    pub objects: Objects,
    pub connections: BTreeMap<String, Connection>,
    pub secrets: SecurityInputs,
    pub restores: RestoreObjects,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Enough to confirm that all is well.
    Quick,
    /// Also which members reach each other and which names resolve, as acting needs.
    Full,
}

pub async fn observe(
    context: &Context,
    objects: Objects,
    depth: Depth,
) -> anyhow::Result<Observed> {
    let cluster = &*objects.cluster;
    let state = objects.state.as_deref().and_then(render::config_map::text);
    let state = state.map(ClusterState::parse).transpose()?;
    let entry = |series| context.etcd_catalog.release(series);
    let mut spec = spec(cluster, release::resolve(cluster, state.as_ref(), entry));
    spec.backup_first = backups::comes_first(context, cluster, spec.template.version());
    spec.template_refusal = overrides::of_members(cluster, &context.settings);
    spec.agents_refusal = overrides::of_agents(cluster, &context.settings);
    for (name, claim) in &objects.claims {
        let origin = Origin::read(claim.annotations());
        if origin != Origin::default() {
            spec.origins.insert(name.clone(), origin);
        }
    }
    let now = Timestamp::now();
    let starting = objects.pods.values().any(|pod| {
        pod.status
            .as_ref()
            .is_some_and(|s| s.phase.as_deref() == Some("Pending") && s.pod_ip.is_some())
    });
    let resolving = match depth == Depth::Full && starting {
        true => dns::listed(context, cluster).await?,
        false => BTreeSet::new(),
    };

    let mut members: BTreeMap<String, MemberFacts> = BTreeMap::new();
    for (name, pod) in &objects.pods {
        let node = pod::node_name(pod).and_then(|node| context.nodes.get(&Key::new("", node)));
        let resolves = pod
            .metadata
            .uid
            .as_ref()
            .is_some_and(|uid| resolving.contains(uid));
        let mut facts = pod::facts(pod, node.as_deref(), resolves);
        facts.holdup = holdup::of(context, pod, &facts.state, now).await;
        members.entry(name.clone()).or_default().pod = Some(facts);
    }
    for (name, claim) in &objects.claims {
        let pod = objects.pods.get(name).map(|pod| &**pod);
        members.entry(name.clone()).or_default().volume =
            Some(volume::facts(claim, pod, &spec, now));
    }
    if depth == Depth::Full {
        volume::explain_unbound(context, &spec.namespace, &mut members).await;
    }
    for (name, member) in &objects.members {
        members.entry(name.clone()).or_default().object = Some(ObjectFacts {
            reference: ObjectRef::of(&**member),
            terminating: member.metadata.deletion_timestamp.is_some(),
            template: Template::new(member.spec.settings.clone()).with_tls(member.spec.tls.clone()),
            token: member.spec.cluster_token.clone(),
        });
    }
    let status = cluster.status.as_ref();
    let mut observation = Observation {
        now,
        maintenance: Default::default(),
        state,
        rollout: rollout(context, cluster, now),
        slow_members: None,
        marked_initialized: cluster
            .annotations()
            .get(names::INITIALIZED_ANNOTATION)
            .is_some_and(|uid| Some(uid) == cluster.metadata.uid.as_ref()),
        recorded_id: status.and_then(|status| parse_cluster_id(status.cluster_id.as_ref()?)),
        leftovers: objects.leftovers,
        inherited: !objects.pods.is_empty()
            && objects.pods.values().all(|pod| pod::is_foreign(pod)),
        members,
        membership: None,
        security: Default::default(),
        budget: objects.budget.as_ref().and_then(|budget| {
            match budget.spec.as_ref()?.min_available {
                Some(IntOrString::Int(count)) => count.try_into().ok(),
                _ => None,
            }
        }),
        restores: Default::default(),
        standby: standby::of_spec(context, cluster),
        bootstrap: Default::default(),
        eligible_nodes: Vec::new(),
        refusals: context
            .refusals
            .get(&Key::of(cluster), cluster.metadata.generation),
        unreadable: objects.unreadable.clone(),
        not_in_dns: None,
        assigned_ids: None,
        services_touched: (objects.services.values())
            .filter_map(|it| it.annotations().get(names::TOUCH_ANNOTATION)?.parse().ok())
            .max(),
        spec,
    };
    let restores = restore::observe(context, &objects, depth, &mut observation).await?;
    standby::observe_agents(context, &objects, &mut observation).await?;
    observation.bootstrap = bootstrap::observe(context, &objects, &observation).await?;
    observation.eligible_nodes = placement::eligible_nodes(context, &observation);
    let security = access::security(context, cluster).await?;
    if depth == Depth::Full && observation.may_touch_services() {
        // Members that are in DNS need none of this, so its failure blocks nothing.
        let overdue = dns::overdue(context, &objects, now).await;
        observation.not_in_dns = overdue
            .inspect_err(|error| tracing::debug!("no EndpointSlices: {error}"))
            .ok()
            .flatten();
        observation.assigned_ids = assigned_ids::observe(context, &objects, &observation).await?;
    }
    // A port that is closed while the cluster is idle must show before it is needed. A manager that
    // has just started first asks every cluster whether it is well.
    let key = Key::of(cluster);
    let is_known = context.gauges.has(&key, MEMBER_GAUGES);
    let with_metrics =
        depth == Depth::Full || (is_known && !context.checked.lately(&key, METRICS_CHECK, ()));
    // Permits age from here.
    observation.now = Timestamp::now();
    let connections =
        ask::ask(context, &objects, &security, with_metrics, &mut observation).await?;
    if with_metrics
        && observation
            .members
            .values()
            .all(|facts| !facts.metrics_failed)
    {
        let clusters = u32::try_from(context.clusters.count()).unwrap_or(u32::MAX);
        let pause = (METRICS_SHARE * clusters).clamp(METRICS_PAUSES.0, METRICS_PAUSES.1);
        context.checked.pass_for(pause, &key, METRICS_CHECK, ());
    }
    observation.slow_members = context.slow_members.of(&key);
    let secrets = security::observe(context, &objects, &connections, &observation).await?;
    maintenance::observe(context, &objects, &connections, depth, &mut observation).await?;
    standby::observe_demotion(context, &objects, &connections, depth, &mut observation).await;
    Ok(Observed {
        observation,
        objects,
        secrets,
        connections,
        restores,
    })
}

fn rollout(context: &Context, cluster: &EtcdCluster, now: Timestamp) -> RolloutFacts {
    let (settings, last) = (&context.settings, cluster.rollout());
    let window = windows::openness(&cluster.spec.maintenance.windows, &settings.windows, now);
    let key = Key::of(cluster);
    // The turn is decided from the cache, and holds only for the changes that it shows.
    let asks = window == windows::Openness::Open
        && last.is_some_and(|last| last.awaits_turn())
        && (context.clusters.get(&key)).is_some_and(|cached| cached.rollout() == last);
    RolloutFacts {
        window,
        is_limited: settings.max_concurrent_rollouts.is_some(),
        follows_catalog: matches!(cluster.spec.members.version, AskedVersion::Minor(_)),
        last: last.cloned(),
        is_forced: cluster.is_rollout_forced(),
        is_resumed: cluster.halt().is_none(),
        halted: match last.is_some_and(|it| it.phase == RolloutPhase::Waiting) {
            true => rollouts::halted(context, &key),
            false => Vec::new(),
        },
        backup_fails: (cluster.condition(backups::HEALTHY)).is_some_and(|it| it.status == "False"),
        turn: asks.then(|| rollouts::ask(context, &key)).flatten(),
    }
}

fn spec(cluster: &EtcdCluster, release: release::Resolved) -> Spec {
    let Key { namespace, name } = Key::of(cluster);
    let uid = cluster.uid().unwrap_or_default();
    let restart = cluster.annotations().get(names::RESTART_ANNOTATION);
    Spec {
        token: format!("{namespace}-{name}-{uid}"),
        lineage: cluster
            .status
            .as_ref()
            .and_then(|status| status.lineage.clone())
            .unwrap_or(uid),
        name,
        namespace,
        replicas: cluster.spec.replicas.try_into().unwrap_or(0),
        template: Template::with_default_quota(release.settings.clone()).restarted(restart),
        template_without_quota: Template::new(release.settings).restarted(restart),
        catalog: release.catalog,
        catalog_problem: release.problem,
        lacks_release: release.lacks_release,
        template_refusal: None,
        agents_refusal: None,
        restart: restart.cloned(),
        replace_after: cluster.spec.healing.replace_after.duration(),
        backup_first: false,
        restore: cluster.spec.restore().is_some(),
        suspend: cluster.spec.suspend,
        service: cluster.spec.headless_service_name.clone(),
        origins: BTreeMap::new(),
    }
}
