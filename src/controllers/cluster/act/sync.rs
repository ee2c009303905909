//! What needs no plan because it disturbs no member: the Services, labels, annotations, owners,
//! and the EtcdMembers' contents.

use super::{Actor, Namespaced, StepError};
use crate::{
    api::names,
    controllers::cluster::{model::View, observe::Observed, render, status},
    runtime::metadata,
};
use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{ResourceExt, api::PostParams};
use serde_json::json;
use std::sync::Arc;

/// A write that is due. It starts when it is awaited.
pub type SyncWrite<'a> = BoxFuture<'a, Result<(), StepError>>;

pub fn sync<'a>(actor: &'a Actor<'a>) -> Vec<SyncWrite<'a>> {
    let Observed {
        observation,
        objects,
        ..
    } = actor.observed;
    let (cluster, spec) = (&*objects.cluster, &observation.spec);
    let Some(state) = observation
        .state
        .as_ref()
        .filter(|_| !observation.forbids_sync())
    else {
        return super::secrets::sync(actor);
    };
    let view = View::new(observation, state);
    let plain = |name: &str, member| metadata::for_object(cluster, name, member, &[]);

    let mut sync = vec![
        // Clients keep the Pods that they have until the new selector finds some, unless a restore
        // has given those up.
        service(
            actor,
            render::service::client(cluster, state.timeline),
            state.timeline > 0
                || view
                    .members
                    .iter()
                    .any(|member| member.pod().is_some_and(|pod| pod.serving_label)),
        ),
        relabel(
            actor,
            objects.state.as_ref(),
            &plain(&names::state_config_map(&spec.name), None),
        ),
        relabel(actor, objects.budget.as_ref(), &plain(&spec.name, None)),
        super::network_policy::sync(actor),
    ];
    let headless = view
        .members
        .iter()
        .map(|m| spec.service_of(m.name()).to_owned());
    for name in std::collections::BTreeSet::from_iter(headless.chain([cluster.headless_service()]))
    {
        sync.push(service(
            actor,
            render::service::headless(cluster, &name),
            true,
        ));
    }
    for adopted in objects.services.values() {
        if adopted
            .annotations()
            .contains_key(names::ADOPTED_ANNOTATION)
        {
            let wanted = render::service::adopted(cluster, state.timeline, adopted);
            sync.push(service(actor, wanted, true));
        }
    }
    for member in &view.members {
        let name = member.name();
        sync.push(relabel(
            actor,
            objects.pods.get(name),
            &plain(name, Some(name)),
        ));
        sync.push(relabel(
            actor,
            objects.claims.get(name),
            &render::volume::claim(cluster, state, member.state).metadata,
        ));
        let Some(object) = objects.members.get(name) else {
            continue;
        };
        let wanted = render::member::member(cluster, &view, member.state);
        let status = status::of_member(
            &view,
            member,
            object,
            objects.pods.get(name).and_then(|pod| pod.uid()),
        );
        sync.push(if object.spec != wanted.spec {
            let mut object = (**object).clone();
            object.spec = wanted.spec;
            let api = actor.context.api(&spec.namespace);
            Some(
                async move {
                    Ok(api
                        .replace(&object.name_any(), &PostParams::default(), &object)
                        .await
                        .map(drop)?)
                }
                .boxed(),
            )
        } else if object.status.as_ref() != Some(&status) {
            Some(
                async move {
                    Ok(actor
                        .context
                        .write_status(&**object, &status)
                        .await
                        .map(drop)?)
                }
                .boxed(),
            )
        } else {
            relabel(actor, Some(object), &wanted.metadata)
        });
    }
    sync.extend(super::secrets::sync(actor).into_iter().map(Some));
    sync.extend(super::bootstrap::sync(actor).into_iter().map(Some));
    sync.into_iter().flatten().collect()
}

fn relabel<'a, K: Namespaced>(
    actor: &'a Actor,
    object: Option<&'a Arc<K>>,
    wanted: &ObjectMeta,
) -> Option<SyncWrite<'a>> {
    let live = object.filter(|object| object.meta().deletion_timestamp.is_none())?;
    let difference = metadata::difference(live.meta(), wanted)?;
    Some(actor.patch(object, json!({"metadata": difference})).boxed())
}

fn service<'a>(actor: &'a Actor, wanted: Service, may_reselect: bool) -> Option<SyncWrite<'a>> {
    let Some(actual) = actor.observed.objects.services.get(&wanted.name_any()) else {
        return Some(async move { actor.create(&wanted).await }.boxed());
    };
    let (is, ought) = (
        actual.spec.clone().unwrap_or_default(),
        wanted.spec.unwrap_or_default(),
    );
    let ports = |spec: &k8s_openapi::api::core::v1::ServiceSpec| {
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
        true => relabel(actor, Some(actual), &wanted.metadata),
        false => Some(actor.patch(Some(actual), json!({"spec": patch})).boxed()),
    }
}
