//! The only writer. It takes the steps that it is given, and chooses nothing.

mod apply;
pub mod error;
mod etcd_calls;
mod objects;
pub mod restore;
mod secrets;
mod standby;
pub mod status;

use super::{
    model::{ObjectRef, Orphans, Part, View, reader_name, server_name},
    observe::Observed,
    plan::{
        gate::permit::Permit,
        step::{Event, Step},
    },
    render::{self, change::Change},
};
use crate::{
    api::{EtcdCluster, EtcdDefrag, EtcdRestore, names},
    etcd::CALL_TIMEOUT,
    runtime::{Context, backups::standing, users},
};
use error::{Outcome, StepError};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::events::EventType};
use serde_json::json;
use std::collections::BTreeMap;

pub struct Actor<'a> {
    pub context: &'a Context,
    pub observed: &'a Observed,
}

/// Consumes a permit. No step reaches its target in another way.
fn redeem<A>(permit: Permit<A>) -> Outcome<A> {
    let why =
        "the last check of the members is too old, because the API server or the manager is slow";
    permit
        .redeem(Timestamp::now())
        .ok_or_else(|| StepError::NotYet(why.into()))
}

fn observed<'a, T>(by_name: &'a BTreeMap<String, T>, name: &str) -> Outcome<&'a T> {
    by_name.get(name).ok_or(StepError::Stale)
}

impl Actor<'_> {
    pub async fn take(&self, step: Step) -> Outcome {
        tracing::debug!(?step, "acting");
        match step {
            Step::Record(state) => self.record(&state).await,
            Step::Retire(permit) => self.record(&redeem(permit)?.0).await,
            Step::SwitchTimeline(permit) => self.record(&redeem(permit)?.0).await,
            Step::EvictPod(permit) => self.evict(redeem(permit)?.pod).await,
            Step::GrowVolume { member, bytes } => self.grow(&member, bytes).await,
            Step::InspectFolder => self.inspect_folder().await,
            Step::TouchServices { member } => self.touch_services(&member).await,

            Step::AddLearner { peer_url } => self.add_learner(&peer_url).await,
            Step::Promote(permit) => self.promote(redeem(permit)?.0).await,
            Step::RemoveMember(permit) => self.remove(redeem(permit)?.0).await,
            Step::UpdatePeerUrl { id, url } => Ok(self.leader()?.update_peer_url(id, &url).await?),
            Step::MoveLeader(permit) => Ok(self.leader()?.move_leader(redeem(permit)?.0).await?),
            Step::EnableDowngrade(permit) => {
                let series = crate::api::AskedVersion::Minor(redeem(permit)?.0);
                Ok(self.leader()?.enable_downgrade(series.into()).await?)
            }
            Step::CancelDowngrade { via } => {
                let member = observed(&self.observed.connections, &via)?;
                Ok(member.cancel_downgrade().await?)
            }
            Step::AppendEntries { count } => Ok(self.leader()?.append_entries(count).await?),
            Step::Defragment(permit) => self.start_defragmenting(redeem(permit)?.0),
            Step::Compact(permit) => {
                let leader = self.leader()?.with_timeout(CALL_TIMEOUT);
                Ok(leader.compact(redeem(permit)?.0).await?)
            }
            Step::Disarm(permit) => Ok(self.leader()?.disarm(redeem(permit)?.0).await?),
            Step::Freeze(permit) => match redeem(permit)?.renew {
                true => Ok(self.leader()?.renew_freeze().await?),
                false => Ok(self.leader()?.set_frozen(true).await?),
            },
            Step::Unfreeze => Ok(self.leader()?.set_frozen(false).await?),
            Step::StartHashCheck(check) => self.start_hash_check(check),

            Step::ReportRestore { uid, progress, .. } => {
                let record = self.view()?.state.restores.current.as_ref();
                let record = record.filter(|it| it.uid == uid);
                restore::report(self.context, self.request(&uid)?, &progress, record).await
            }
            Step::ServeSurvivor { member } => self.serve_survivor(&member).await,
            Step::CreateFirst { part, .. } => self.create_first(part).await,
            Step::AlignUsers => {
                Ok(users::align(self.context, self.cluster(), &self.leader()?).await?)
            }

            Step::ChangeAuth(change) => self.change_auth(change).await,
            Step::StoreAuthorities { renew } => self.store_authorities(&renew).await,
            Step::IssueCertificates | Step::StoreActiveTls => self.store_active_tls().await,
            Step::PublishCertificates { secret } => self.publish_certificates(&secret).await,

            Step::MarkInitialized => {
                let annotations = json!({names::INITIALIZED_ANNOTATION: self.cluster().uid()});
                self.apply(Change::patch(
                    self.cluster(),
                    json!({"metadata": {"annotations": annotations}}),
                ))
                .await
            }
            Step::Create { member, part } => self.apply(self.creation(&member, part)?).await,
            Step::Touch { member } => {
                let annotations = json!({names::TOUCH_ANNOTATION: self.observed.observation.now});
                self.patch_metadata(&member, Part::Pod, json!({"annotations": annotations}))
                    .await
            }
            Step::Label {
                member,
                voter,
                serving,
            } => {
                let timeline = self.view()?.state.timeline.to_string();
                let labels = json!({names::ROLE_LABEL: voter.then_some(names::VOTER), names::SERVING_LABEL: serving.then_some(timeline)});
                self.patch_metadata(&member, Part::Pod, json!({"labels": labels}))
                    .await
            }
            Step::Retain {
                member,
                part,
                label,
            } => {
                self.patch_metadata(
                    &member,
                    part,
                    json!({"labels": {names::RETAINED_LABEL: label}}),
                )
                .await
            }
            Step::Budget { min_available } => self.apply(self.budget(min_available)).await,
            Step::DeletePod(permit) => {
                self.apply(Change::delete::<Pod>(redeem(permit)?.pod, None))
                    .await
            }
            // etcd would wait for its watchers to leave, and they never do. Its log is durable.
            Step::KillPod(permit) => {
                self.apply(Change::delete::<Pod>(
                    redeem(permit)?.pod.any_version(),
                    Some(1),
                ))
                .await
            }
            Step::Destroy(permit) => self.apply(objects::destruction(redeem(permit)?)).await,
            Step::CheckFiles { member } => self.apply(self.file_check(&member)?).await,
            Step::EndCheck { member } => {
                let pod = observed(&self.observed.objects.checks, &member)?;
                self.apply(Change::delete::<Pod>(ObjectRef::of(&**pod), Some(0)))
                    .await
            }
            Step::CreateDefrag { name, rule } => {
                self.apply(Change::create(&render::requests::defrag(
                    self.cluster(),
                    &name,
                    rule,
                )))
                .await
            }
            Step::ReportDefrag(status) => {
                let run = self.observed.observation.maintenance.defrag_run.as_ref();
                let run = run.ok_or(StepError::Stale)?;
                let object = ObjectRef {
                    name: run.name.clone(),
                    uid: None,
                    resource_version: Some(run.resource_version.clone()),
                };
                self.apply(Change::status::<EtcdDefrag>(&object, &status))
                    .await
            }
            Step::CreateRecovery { name, cluster_id } => {
                self.apply(Change::create(&render::requests::recovery(
                    self.cluster(),
                    &name,
                    cluster_id,
                )))
                .await
            }
            Step::DeleteRecovery { uid } => {
                let object = ObjectRef::of(self.request(&uid)?).any_version();
                self.apply(Change::delete::<EtcdRestore>(object, None))
                    .await
            }
            Step::ReadSurvivor { member } => {
                let job = self.restore_inputs(&self.view()?)?.reader(&member)?;
                self.apply(Change::create(&job)).await
            }
            Step::EndRead { member } => {
                self.delete_job(|restore| reader_name(restore, &member))
                    .await
            }
            Step::EndServing => self.delete_job(server_name).await,
            Step::TakeLastSnapshot => {
                let snapshot = render::requests::last_snapshot(
                    &self.restore_inputs(&self.view()?)?,
                    &standing::of(self.context, self.cluster()),
                )?;
                self.apply(Change::create(&snapshot)).await
            }
            Step::TakeDemotionSnapshots => self.take_demotion_snapshots().await,
            Step::CreateStandby { member, part } => self.create_standby(&member, part).await,
            Step::EndStandbyAgent(pod) => self.apply(Change::delete::<Pod>(pod, None)).await,
            Step::OrderPromotion { agent, promotion } => {
                self.order_promotion(&agent, promotion).await
            }
            Step::Apply(change) => self.apply(*change).await,
        }
    }

    /// Records the Event of steps that have all been taken.
    pub async fn announce(&self, Event { reason, message }: Event) {
        (self
            .context
            .event(self.cluster(), EventType::Normal, reason, message))
        .await;
    }

    fn cluster(&self) -> &EtcdCluster {
        &self.observed.objects.cluster
    }

    fn view(&self) -> Outcome<View<'_>> {
        let observation = &self.observed.observation;
        Ok(View::new(
            observation,
            observation.state.as_ref().ok_or(StepError::Stale)?,
        ))
    }

    /// Boxed, since most steps end in it and each would hold a copy.
    fn apply(&self, change: Change) -> BoxFuture<'_, Outcome> {
        let namespace = &self.observed.observation.spec.namespace;
        Box::pin(apply::apply(&self.context.client, namespace, change))
    }
}

/// Takes a step for a cluster that does not exist.
pub async fn take_for_orphans(
    context: &Context,
    namespace: &str,
    orphans: &Orphans,
    step: Step,
) -> Outcome {
    match step {
        Step::Apply(change) => apply::apply(&context.client, namespace, *change).await,
        Step::ReportRestore { uid, progress, .. } => {
            let found = (orphans.restores.iter()).find(|it| it.metadata.uid.as_ref() == Some(&uid));
            restore::report(context, found.ok_or(StepError::Stale)?, &progress, None).await
        }
        other => Err(anyhow::anyhow!("{other:?} needs a cluster").into()),
    }
}
