//! The steps that call etcd.

use super::{
    Actor,
    error::{Outcome, StepError},
    observed,
};
use crate::{
    controllers::cluster::model::{DefragMember, HashCheck},
    etcd::{self, Connection, MemberId, Promotion},
    runtime::{Key, cluster_metrics::COMPARED},
};
use jiff::Timestamp;
use std::time::Duration;

const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

impl Actor<'_> {
    /// The leader or, if it is out of our reach, a voter that forwards to it.
    pub(super) fn leader(&self) -> Result<Connection, StepError> {
        let view = self.view()?;
        let answering = view.voters().filter(|member| member.facts.answer.is_some());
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

    pub(super) async fn add_learner(&self, peer_url: &str) -> Outcome {
        let add = |via: Connection| async move { via.add_learner(peer_url).await.map(drop) };
        self.change_members(None, add).await
    }

    pub(super) async fn promote(&self, id: MemberId) -> Outcome {
        match self.leader()?.promote(id).await? {
            Promotion::Done => Ok(()),
            Promotion::NotCaughtUp => Err(StepError::NotYet("it has not caught up yet".into())),
        }
    }

    pub(super) async fn remove(&self, id: MemberId) -> Outcome {
        self.change_members(Some(id), |via| async move { via.remove(id).await })
            .await
    }

    pub(super) fn start_defragmenting(&self, call: DefragMember) -> Outcome {
        let member = observed(&self.observed.connections, &call.member)?.clone();
        self.context
            .defragmentations
            .start(&Key::of(self.cluster()), call.tag(), async move {
                member.defragment(call.size_before).await?;
                Ok(member.status().await?.db_size)
            });
        Ok(())
    }

    pub(super) fn start_hash_check(&self, check: HashCheck) -> Outcome {
        let connection = |(id, name): &(MemberId, String)| {
            Some((*id, self.observed.connections.get(name)?.clone()))
        };
        let members: Option<Vec<_>> = check.members.iter().map(connection).collect();
        let members = members.ok_or(StepError::Stale)?;
        let (gauges, key) = (self.context.gauges.clone(), Key::of(self.cluster()));
        self.context
            .comparisons
            .start(&key.clone(), check.tag, async move {
                let outcome = etcd::compare(&members, check.voters).await;
                match &outcome {
                    Ok(finding) => {
                        tracing::debug!(?finding, "compared the members' data");
                        let now = Timestamp::now().as_second() as f64;
                        gauges.set(&key, "comparison", vec![COMPARED.is(now)]);
                    }
                    Err(error) => tracing::warn!("the consistency check will be repeated: {error}"),
                }
                outcome.map(Some)
            });
        Ok(())
    }
}
