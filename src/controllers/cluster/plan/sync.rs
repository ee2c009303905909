//! The steps that disturb no member, and so need no place in the rule order: the Services, labels,
//! annotations and owners, the EtcdMembers' contents, and calls that only read.

use super::{maintenance::consistency, step::Step};
use crate::{
    agent_api::{InspectJob, SurvivorJob},
    api::{EtcdMember, MemberTls, names},
    controllers::cluster::{
        model::{BackupFolder, Check, Member, ObjectRef, Objects, Observation, View},
        render::{self, change::Change, inspect::job_name, member::member_status},
    },
    runtime::{Settings, active_tls::ActiveTls, agent_pod, job, metadata, object},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Service, ServiceSpec},
};
use kube::ResourceExt;
use serde_json::json;
use std::collections::BTreeSet;

/// Those that rest on the observation alone.
pub fn background(observation: &Observation) -> Vec<Step> {
    let Some(state) = &observation.state else {
        return Vec::new();
    };
    let view = View::new(observation, state);
    consistency::start_hash_check(&view)
        .into_iter()
        .chain(touch_services(&view))
        .collect()
}

/// Kubernetes' EndpointSlice controller backs off for up to 1,000 s after a run of failures, as
/// when the API server has restarted. Members that it has not listed cannot find each other, and so
/// no Pod changes and wakes it. A change to the Service does.
fn touch_services(view: &View) -> Option<Step> {
    let member = view.observation.not_in_dns.clone()?;
    (view.observation.may_touch_services() && !view.spec.suspend && Check::WakeSlices.is_on())
        .then_some(Step::TouchServices { member })
}

pub fn objects(
    observation: &Observation,
    objects: &Objects,
    active: &ActiveTls,
    settings: &Settings,
) -> Vec<Step> {
    let mut changes = refresh_certificates(observation, objects, active);
    if let Some(state) = &observation.state {
        let (view, cluster) = (View::new(observation, state), &*objects.cluster);
        let plain = |name: String| metadata::for_object(cluster, &name, None, &[]);
        changes.extend(services(&view, objects));
        changes.extend(
            objects
                .state
                .iter()
                .filter_map(|it| Change::relabel(&**it, &plain(it.name_any()))),
        );
        changes.extend(
            objects
                .budget
                .iter()
                .filter_map(|it| Change::relabel(&**it, &plain(it.name_any()))),
        );
        changes.extend(super::network_policy::sync(objects, settings));
        changes.extend(view.members.iter().flat_map(|m| member(&view, m, objects)));
        changes.extend(spent_jobs(observation, objects, settings));
    }
    changes.into_iter().map(Step::from).collect()
}

/// The kubelet refreshes a Pod's files about once a minute, and at once when the Pod changes.
fn refresh_certificates(
    observation: &Observation,
    objects: &Objects,
    active: &ActiveTls,
) -> Vec<Change> {
    let ports = active.client.iter().chain(&active.peer);
    let mark = crate::hash::short(String::from_iter(ports.map(|port| port.leaf.cert_pem())), 8);
    let changes = objects.pods.iter().filter_map(|(name, pod)| {
        let facts = observation.members.get(name)?.pod.as_ref()?;
        let has_tls = *facts.tls.as_ref()? != MemberTls::default();
        let due = has_tls
            && !facts.terminating
            && pod.annotations().get(names::CERTIFICATES_ANNOTATION) != Some(&mark);
        due.then(|| {
            Change::patch(
                &**pod,
                json!({"metadata": {"annotations": {names::CERTIFICATES_ANNOTATION: mark}}}),
            )
        })
    });
    changes.collect()
}

fn member(view: &View, member: &Member, objects: &Objects) -> impl Iterator<Item = Change> {
    let (cluster, name) = (&*objects.cluster, member.name());
    let (pod, claim) = (objects.pods.get(name), objects.claims.get(name));
    let object = objects.members.get(name).and_then(|object| {
        let wanted = render::member::member(cluster, view, member.state);
        let status = member_status(view, member, object, pod.and_then(|pod| pod.uid()));
        if object.spec != wanted.spec {
            Some(Change::replace(&EtcdMember {
                spec: wanted.spec,
                ..(**object).clone()
            }))
        } else if object.status.as_ref() != Some(&status) {
            Some(Change::status::<EtcdMember>(
                &ObjectRef::of(&**object),
                &status,
            ))
        } else {
            Change::relabel(&**object, &wanted.metadata)
        }
    });
    let pod =
        pod.and_then(|pod| Change::relabel(&**pod, &render::pod::metadata(cluster, member.state)));
    let claim = claim.and_then(|claim| {
        Change::relabel(
            &**claim,
            &render::volume::claim(cluster, view.state, member.state).metadata,
        )
    });
    [pod, claim, object].into_iter().flatten()
}

fn services(view: &View, objects: &Objects) -> Vec<Change> {
    let (cluster, timeline) = (&*objects.cluster, view.state.timeline);
    // Clients keep the Pods that they have until the new selector finds some, unless a restore
    // has given those up.
    let serves = |member: &Member| member.pod().is_some_and(|pod| pod.serving_label);
    let may_reselect = timeline > 0 || view.members.iter().any(serves);
    let client = service(
        objects,
        render::service::client(cluster, timeline),
        may_reselect,
    );
    let headless = (view.members.iter()).map(|m| view.spec.service_of(m.name()).to_owned());
    let headless = headless.filter(|name| !is_provided(objects, name));
    let headless = BTreeSet::from_iter(headless.chain([cluster.headless_service()]));
    let headless = headless
        .iter()
        .map(|name| render::service::headless(cluster, name));
    let adopted = (objects.services.values())
        .filter(|it| it.annotations().contains_key(names::ADOPTED_ANNOTATION))
        .map(|it| render::service::adopted(cluster, timeline, it));
    let others = headless
        .chain(adopted)
        .filter_map(|it| service(objects, it, true));
    client.into_iter().chain(others).collect()
}

/// Whether somebody else keeps this Service for the members' old names, as Cozystack's chart does.
fn is_provided(objects: &Objects, name: &str) -> bool {
    let mut inherited = objects.inherited_services.iter();
    inherited.any(|it| {
        it.name_any() == name
            && it.owner_references().is_empty()
            && render::service::names_members(it, &objects.cluster)
    })
}

fn service(objects: &Objects, wanted: Service, may_reselect: bool) -> Option<Change> {
    let Some(actual) = objects.services.get(&wanted.name_any()) else {
        return Some(Change::create(&wanted));
    };

    let (is, ought) = (
        actual.spec.clone().unwrap_or_default(),
        wanted.spec.unwrap_or_default(),
    );
    let ports = |spec: &ServiceSpec| {
        Vec::from_iter(
            spec.ports
                .iter()
                .flatten()
                .map(|port| (port.name.clone(), port.port)),
        )
    };
    let mut patch = serde_json::Map::new();
    if is.type_ != ought.type_
        || ports(&is) != ports(&ought)
        || is.publish_not_ready_addresses != ought.publish_not_ready_addresses
    {
        patch.insert("type".into(), json!(ought.type_));
        patch.insert("ports".into(), json!(ought.ports));
        patch.insert(
            "publishNotReadyAddresses".into(),
            json!(ought.publish_not_ready_addresses),
        );
    }
    if may_reselect && is.selector != ought.selector {
        let wanted = ought.selector.unwrap_or_default();
        let keys = is
            .selector
            .iter()
            .flatten()
            .chain(&wanted)
            .map(|(key, _)| key);
        patch.insert(
            "selector".into(),
            keys.map(|key| (key.clone(), json!(wanted.get(key))))
                .collect(),
        );
    }

    match patch.is_empty() {
        true => Change::relabel(&**actual, &wanted.metadata),
        false => Some(Change::patch(&**actual, json!({"spec": patch}))),
    }
}

/// Deletes the Jobs that list the backup folder, if their answer is not needed or will not come, and
/// those of a recovery that have not started under an earlier spec.
fn spent_jobs(
    observation: &Observation,
    objects: &Objects,
    settings: &Settings,
) -> impl Iterator<Item = Change> {
    let cluster = &*objects.cluster;
    let needed = match observation.bootstrap.folder {
        BackupFolder::Irrelevant | BackupFolder::Unanswered(_) => Vec::new(),
        _ => cluster.spec.backup_folders(),
    };
    let needed = Vec::from_iter(
        needed
            .iter()
            .map(|backup| job_name(settings, cluster, backup)),
    );
    let spent = objects.jobs.iter().filter(move |job| {
        let is = |role| job.labels().get(names::MEMBER_LABEL) == Some(&role);
        let has_started =
            (job.status.iter()).any(|it| it.ready > Some(0) || it.succeeded > Some(0));
        let inspects = is(agent_pod::role::<InspectJob>()) && object::belongs_to(&***job, cluster);
        let is_blocked = is(agent_pod::role::<SurvivorJob>()) && !has_started;
        job.metadata.deletion_timestamp.is_none()
            && ((inspects && !needed.contains(&job.name_any()))
                || (is_blocked && job::is_outdated(job, cluster)))
    });
    spent.map(|job| Change::delete::<Job>(ObjectRef::of(&**job).any_version(), None))
}
