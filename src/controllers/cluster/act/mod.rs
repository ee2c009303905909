//! Carries out one step. It chooses nothing.

mod auth;
mod bootstrap;
pub mod dns;
mod maintenance;
mod network_policy;
pub mod restore;
pub mod secrets;
pub mod status;
pub mod sync;
pub mod takeover;

use super::{
    model::{ClusterState, View},
    observe::Observed,
    plan::step::{Part, Step},
    render,
};
use crate::{
    api::{EtcdCluster, EtcdMember, names},
    etcd::{self, Connection, MemberId, Promotion},
    runtime::{Context, cache::Kind},
};
use anyhow::Context as _;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod},
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use std::{fmt::Debug, sync::Arc, time::Duration};

const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a step did not take place.
#[derive(Debug)]
pub enum StepError {
    /// Something has changed since it was observed.
    Stale,
    /// etcd or a disruption budget declines for now.
    NotYet(String),
    /// One member's object was refused, which need not hold up the others.
    Refused {
        member: String,
        cause: String,
    },
    Failed(anyhow::Error),
}

type Outcome = Result<(), StepError>;

impl From<kube::Error> for StepError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() || status.is_not_found() => {
                Self::Stale
            }
            kube::Error::Api(status) if status.code == 429 => Self::NotYet(status.message),
            kube::Error::Api(status) => Self::Failed(anyhow::anyhow!(status.message)),
            other => Self::Failed(other.into()),
        }
    }
}

impl From<etcd::Error> for StepError {
    fn from(error: etcd::Error) -> Self {
        match error.is_transient() {
            true => Self::NotYet(error.to_string()),
            false => Self::Failed(error.into()),
        }
    }
}

impl From<anyhow::Error> for StepError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Actor<'a> {
    pub context: &'a Context,
    pub observed: &'a Observed,
}

impl Actor<'_> {
    pub async fn take(&self, step: &Step) -> Outcome {
        let objects = &self.observed.objects;
        if step.has_lapsed(self.observed.asked.elapsed()) {
            let why =
                "the API server or the manager was so slow that the members must be asked again";
            return Err(StepError::NotYet(why.into()));
        }
        match step {
            Step::Record(state) => self.record(state).await,
            Step::Maintenance(action) => maintenance::take(self, action).await,
            Step::InspectFolder => bootstrap::inspect_folder(self).await,
            Step::MarkInitialized => {
                let patch = json!({"metadata": {"annotations": {names::INITIALIZED_ANNOTATION: objects.cluster.uid()}}});
                self.patch::<EtcdCluster>(Some(&objects.cluster), patch)
                    .await
            }
            Step::Create { member, part } => {
                refusal_of(member, self.create_part(member, *part).await)
            }
            Step::Delete { member, part, .. } => match part {
                Part::Pod => {
                    // A removed member can do no harm, and on a dead node its Pod would never go.
                    let view = self.view()?;
                    let removed = view.members.iter().all(|m| m.name() != member);
                    self.delete(objects.pods.get(member), removed.then_some(0))
                        .await
                }
                Part::Volume => self.delete(objects.claims.get(member), None).await,
                Part::Object => {
                    self.delete::<EtcdMember>(objects.members.get(member), None)
                        .await
                }
            },
            Step::Evict { member, .. } => self.evict(member).await,
            Step::Touch { member } => {
                let patch = json!({"metadata": {"annotations": {names::TOUCH_ANNOTATION: self.observed.observation.now}}});
                self.patch(objects.pods.get(member), patch).await
            }
            Step::Label {
                member,
                voter,
                serving,
            } => {
                let timeline = self.view()?.state.timeline.to_string();
                let labels = json!({names::ROLE_LABEL: voter.then_some(names::VOTER), names::SERVING_LABEL: serving.then_some(timeline)});
                self.patch(
                    objects.pods.get(member),
                    json!({"metadata": {"labels": labels}}),
                )
                .await
            }
            Step::Budget { min_available } => match &objects.budget {
                None => {
                    self.create(&render::budget::budget(&objects.cluster, *min_available))
                        .await
                }
                budget => {
                    self.patch(
                        budget.as_ref(),
                        json!({"spec": {"minAvailable": min_available, "maxUnavailable": null}}),
                    )
                    .await
                }
            },
            Step::GrowVolume { member, bytes } => {
                refusal_of(member, self.grow(member, *bytes).await)
            }
            Step::AddLearner { peer_url } => {
                let add =
                    |via: Connection| async move { via.add_learner(peer_url).await.map(drop) };
                self.change_members(None, add).await
            }
            Step::Promote { id, .. } => match self.leader()?.promote(*id).await? {
                Promotion::Done => Ok(()),
                Promotion::NotCaughtUp => Err(StepError::NotYet("it has not caught up yet".into())),
            },
            Step::Remove { id, .. } => {
                let remove = |via: Connection| async move { via.remove(*id).await };
                self.change_members(Some(*id), remove).await
            }
            Step::UpdatePeerUrl { id, url } => Ok(self.leader()?.update_peer_url(*id, url).await?),
            Step::Auth(action) => auth::act(self, *action).await,
            Step::MoveLeader { to } => Ok(self.leader()?.move_leader(*to).await?),
            Step::Restore(action) => restore::take(self, action).await,
        }
    }

    pub fn view(&self) -> anyhow::Result<View<'_>> {
        let observation = &self.observed.observation;
        Ok(View::new(
            observation,
            observation.state.as_ref().context("no cluster state")?,
        ))
    }

    /// The leader or, if it is out of our reach, a voter that forwards to it.
    pub fn leader(&self) -> Result<Connection, StepError> {
        let view = self.view()?;
        let answering = view.voters().filter(|member| member.seen.answer.is_some());
        let best = answering.max_by_key(|member| (member.leads, member.healthy));
        let connection = best.and_then(|member| self.observed.connections.get(member.name()));
        Ok(connection
            .ok_or_else(|| StepError::NotYet("no voter answers".into()))?
            .with_timeout(CHANGE_TIMEOUT))
    }

    /// Asks the leader and, while they decline, its fallback endpoints.
    async fn change_members<F: Future<Output = etcd::Result<()>>>(
        &self,
        leaving: Option<MemberId>,
        request: impl Fn(Connection) -> F,
    ) -> Outcome {
        let view = self.view()?;
        let fallback_endpoints = view.fallback_endpoints(leaving);
        let fallback_endpoints = Vec::from_iter(
            fallback_endpoints.filter_map(|m| self.observed.connections.get(m.name())),
        );
        let mut outcome = request(self.leader()?).await;
        for fallback in fallback_endpoints {
            if matches!(outcome, Err(etcd::Error::Refused(_))) {
                outcome = request(fallback.with_timeout(CHANGE_TIMEOUT)).await;
            }
        }
        Ok(outcome?)
    }

    async fn record(&self, state: &ClusterState) -> Outcome {
        let Observed {
            observation,
            objects,
            ..
        } = self.observed;
        let wanted = render::config_map::config_map(&objects.cluster, &observation.spec, state);
        let Some(current) = &objects.state else {
            if !state.initialized {
                network_policy::before_first_member(self).await?;
            }
            return self.create(&wanted).await;
        };
        let replacement = ConfigMap {
            data: wanted.data,
            ..(**current).clone()
        };
        self.api()
            .replace(&current.name_any(), &PostParams::default(), &replacement)
            .await?;
        Ok(())
    }

    async fn create_part(&self, name: &str, part: Part) -> Outcome {
        let (cluster, view) = (&*self.observed.objects.cluster, self.view()?);
        let member = view
            .members
            .iter()
            .find(|member| member.name() == name)
            .context("no such member")?;
        match part {
            Part::Volume => {
                self.create(&render::volume::claim(cluster, view.state, member.state))
                    .await
            }
            Part::Pod => {
                self.create(&render::pod::pod(
                    cluster,
                    &view,
                    member,
                    &self.context.settings,
                )?)
                .await
            }
            Part::Object => {
                self.create(&render::member::member(cluster, &view, member.state))
                    .await
            }
        }
    }

    /// Only the API server knows for sure whether a claim can grow, so it is asked by trying.
    async fn grow(&self, member: &str, bytes: u64) -> Outcome {
        let claim = self.observed.objects.claims.get(member);
        let size = &self.observed.objects.cluster.spec.members.storage.size;
        match self.patch::<PersistentVolumeClaim>(claim, json!({"spec": {"resources": {"requests": {"storage": size}}}})).await {
            Err(StepError::Failed(error)) if error.to_string().contains("must support resize") => {
                self.patch(claim, json!({"metadata": {"annotations": {names::CANNOT_GROW_ANNOTATION: bytes.to_string()}}})).await
            }
            outcome => outcome,
        }
    }

    async fn evict(&self, member: &str) -> Outcome {
        let pod = self
            .observed
            .objects
            .pods
            .get(member)
            .ok_or(StepError::Stale)?;
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": member},
            "deleteOptions": as_observed(&**pod, None),
        });
        self.api::<Pod>()
            .create_subresource::<_, Value>("eviction", member, &PostParams::default(), &eviction)
            .await?;
        Ok(())
    }

    fn api<K: Namespaced>(&self) -> kube::Api<K> {
        self.context.api(&self.observed.observation.spec.namespace)
    }

    pub async fn create<K: Namespaced>(&self, object: &K) -> Outcome {
        self.api().create(&PostParams::default(), object).await?;
        Ok(())
    }

    /// A merge patch of this very object, not of another that has taken its name.
    pub async fn patch<K: Namespaced>(&self, object: Option<&Arc<K>>, mut patch: Value) -> Outcome {
        let object = object.ok_or(StepError::Stale)?;
        patch["metadata"]["uid"] = json!(object.uid());
        self.api::<K>()
            .patch(
                &object.name_any(),
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await?;
        Ok(())
    }

    pub async fn delete<K: Namespaced>(
        &self,
        object: Option<&Arc<K>>,
        grace_seconds: Option<u32>,
    ) -> Outcome {
        let object = object.ok_or(StepError::Stale)?;
        self.api::<K>()
            .delete(&object.name_any(), &as_observed(&**object, grace_seconds))
            .await?;
        Ok(())
    }
}

pub trait Namespaced: Kind + Resource<Scope = NamespaceResourceScope> + Serialize {}
impl<K: Kind + Resource<Scope = NamespaceResourceScope> + Serialize> Namespaced for K {}

fn as_observed(object: &impl Resource, grace_period_seconds: Option<u32>) -> DeleteParams {
    let preconditions = Preconditions {
        uid: object.uid(),
        resource_version: object.resource_version(),
    };
    DeleteParams {
        preconditions: Some(preconditions),
        grace_period_seconds,
        ..Default::default()
    }
}

pub fn refusal_of(member: &str, outcome: Outcome) -> Outcome {
    outcome.map_err(|error| match error {
        StepError::Failed(error) => StepError::Refused {
            member: member.into(),
            cause: format!("{error:#}"),
        },
        other => other,
    })
}
