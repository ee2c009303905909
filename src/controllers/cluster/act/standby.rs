//! The steps of a standby and of a demotion.

use super::{
    Actor,
    error::{Outcome, StepError},
};
use crate::{
    agent_api::Promotion,
    api::names,
    controllers::cluster::{
        model::Part,
        observe::standby::keys_version,
        render::{self, change::Change},
    },
    runtime::Key,
};
use kube::ResourceExt;
use serde_json::json;

impl Actor<'_> {
    pub(super) async fn take_demotion_snapshots(&self) -> Outcome {
        let demotion = self
            .view()?
            .state
            .standby
            .demotion()
            .ok_or(StepError::Stale)?;
        let wanted = render::standby::snapshots(self.cluster(), demotion);
        for snapshot in wanted
            .iter()
            .filter(|it| self.context.snapshots.get(&Key::of(*it)).is_none())
        {
            self.apply(Change::create(snapshot)).await?;
        }
        Ok(())
    }

    pub(super) async fn create_standby(&self, member: &str, part: Part) -> Outcome {
        let (cluster, view) = (self.cluster(), self.view()?);
        if part == Part::Volume {
            return self
                .apply(Change::create(&render::standby::claim(
                    cluster, &view, member,
                )))
                .await;
        }
        let mut pod = render::standby::pod(cluster, &view, member, &self.context.settings)?;
        let keys = keys_version(self.context, cluster, &view).await?;
        (pod.annotations_mut()).extend(keys.map(|keys| (names::KEYS_ANNOTATION.into(), keys)));
        self.apply(Change::create(&pod)).await
    }

    pub(super) async fn order_promotion(
        &self,
        agent: &str,
        promotion: Option<Promotion>,
    ) -> Outcome {
        let mut pods = self.observed.objects.standby_agents.iter();
        let pod = pods
            .find(|pod| pod.name_any() == agent)
            .ok_or(StepError::Stale)?;
        let annotations =
            json!({names::PROMOTION_ANNOTATION: promotion.map(|it| json!(it).to_string())});
        self.apply(Change::patch(
            &**pod,
            json!({"metadata": {"annotations": annotations}}),
        ))
        .await
    }
}
