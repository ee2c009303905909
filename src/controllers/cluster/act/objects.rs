//! The steps that write the cluster state and the members' objects.

use super::{
    Actor,
    error::{Outcome, StepError},
    observed,
};
use crate::{
    api::{EtcdMember, Reason, names},
    controllers::cluster::{
        model::{ClusterState, ObjectRef, Part},
        plan::gate::permit::Destroy,
        render::{self, change::Change},
    },
    runtime::{agent_pod::Platform, job},
};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod};
use kube::{api::PostParams, runtime::events::EventType};
use serde_json::{Value, json};

impl Actor<'_> {
    pub(super) async fn record(&self, state: &ClusterState) -> Outcome {
        let wanted =
            render::config_map::config_map(self.cluster(), &self.observed.observation.spec, state);
        let Some(current) = &self.observed.objects.state else {
            // Not through `apply`: one that exists may hold another state, and is no success.
            let api = self
                .context
                .api::<ConfigMap>(&self.observed.observation.spec.namespace);
            return match api.create(&PostParams::default(), &wanted).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Err(StepError::NotYet(
                    format!("{}; delete it if it is not this cluster's", status.message),
                )),
                created => Ok(created.map(drop)?),
            };
        };
        self.apply(Change::replace(&ConfigMap {
            data: wanted.data,
            ..(**current).clone()
        }))
        .await
    }

    pub(super) fn creation(&self, name: &str, part: Part) -> Outcome<Change> {
        let (cluster, view) = (self.cluster(), self.view()?);
        let member = view.member(name).ok_or(StepError::Stale)?;
        Ok(match part {
            Part::Volume => {
                Change::create(&render::volume::claim(cluster, view.state, member.state))
            }
            Part::Pod => Change::create(&render::pod::pod(
                cluster,
                &view,
                member,
                &self.context.settings,
            )?),
            Part::Object => Change::create(&render::member::member(cluster, &view, member.state)),
        })
    }

    pub(super) async fn patch_metadata(
        &self,
        member: &str,
        part: Part,
        metadata: Value,
    ) -> Outcome {
        let (objects, mut patch) = (&self.observed.objects, json!({"metadata": metadata}));
        let change = match part {
            // A label that lands late could mark as expendable what has since been found to be needed.
            Part::Volume => {
                let claim = &**observed(&objects.claims, member)?;
                patch["metadata"]["resourceVersion"] = json!(claim.metadata.resource_version);
                Change::patch(claim, patch)
            }
            Part::Pod => Change::patch(&**observed(&objects.pods, member)?, patch),
            Part::Object => Change::patch(&**observed(&objects.members, member)?, patch),
        };
        self.apply(change).await
    }

    pub(super) fn budget(&self, min_available: usize) -> Change {
        match &self.observed.objects.budget {
            None => Change::create(&render::budget::budget(self.cluster(), min_available)),
            Some(budget) => Change::patch(
                &**budget,
                json!({"spec": {"minAvailable": min_available, "maxUnavailable": null}}),
            ),
        }
    }

    /// Only the API server knows for sure whether a claim can grow, so it is asked by trying.
    pub(super) async fn grow(&self, member: &str, bytes: u64) -> Outcome {
        let claim = observed(&self.observed.objects.claims, member)?;
        let size = &self.cluster().spec.members.storage.size;
        let larger = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        match self.apply(Change::patch(&**claim, larger)).await {
            Err(StepError::Refused(_, cause)) if cause.contains("must support resize") => {
                let annotations = json!({names::CANNOT_GROW_ANNOTATION: bytes.to_string()});
                self.patch_metadata(member, Part::Volume, json!({"annotations": annotations}))
                    .await
            }
            outcome => outcome,
        }
    }

    pub(super) async fn evict(&self, pod: ObjectRef) -> Outcome {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": pod.resource_version}},
        });
        let pods = self
            .context
            .api::<Pod>(&self.observed.observation.spec.namespace);
        pods.create_subresource::<_, Value>(
            "eviction",
            &pod.name,
            &PostParams::default(),
            &eviction,
        )
        .await?;
        Ok(())
    }

    pub(super) fn file_check(&self, member: &str) -> Outcome<Change> {
        let beside = self.observed.objects.pods.get(member);
        let (beside, image) = beside
            .zip(self.context.settings.operator_image.as_ref())
            .ok_or(StepError::Stale)?;
        Ok(Change::create(&render::check::pod(
            self.cluster(),
            &self.observed.observation.spec,
            beside,
            Platform::new(
                image,
                &self.context.settings,
                self.view()?.state.assigned_ids,
            ),
        )))
    }

    pub(super) async fn inspect_folder(&self) -> Outcome {
        let ids = self.view()?.state.assigned_ids;
        for backup in self.cluster().spec.backup_folders() {
            let job = render::inspect::job(&self.context.settings, self.cluster(), &backup, ids)?;
            job::create(self.context, job)
                .await?
                .map_err(|refusal| StepError::refused(refusal.to_string()))?;
        }
        Ok(())
    }

    pub(super) async fn touch_services(&self, member: &str) -> Outcome {
        for service in self.observed.objects.services.values() {
            let annotations = json!({names::TOUCH_ANNOTATION: self.observed.observation.now});
            self.apply(Change::patch(
                &**service,
                json!({"metadata": {"annotations": annotations}}),
            ))
            .await?;
        }
        let message = format!(
            "The EndpointSlices of Service {} lack {member}, so its name does not resolve; \
             asked Kubernetes to list it. If this repeats, check kube-controller-manager",
            self.cluster().headless_service()
        );
        self.context
            .event(
                self.cluster(),
                EventType::Warning,
                Reason::NotInDNS,
                message,
            )
            .await;
        Ok(())
    }
}

pub(super) fn destruction(Destroy { part, object, .. }: Destroy) -> Change {
    match part {
        // It can do no harm, and on a dead node it would never go.
        Part::Pod => Change::delete::<Pod>(object, Some(0)),
        Part::Volume => Change::delete::<PersistentVolumeClaim>(object, None),
        Part::Object => Change::delete::<EtcdMember>(object, None),
    }
}
