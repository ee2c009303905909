//! Asking the operator for something, and waiting for the result.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Preconditions};

use super::{
    client::{Cluster, Manager},
    objects::{Meta, Object, Task, kind},
    term::{self, Progress},
};
use crate::{
    agent_api::text,
    api::{EtcdCluster, Reason},
    runtime::cache::Kind,
};

const POLL: Duration = Duration::from_millis(500);
/// While clients wait for the next step.
const QUICK_POLL: Duration = Duration::from_millis(100);
/// The API server may depend on the very cluster that is being restarted.
const OUTAGE_LIMIT: Duration = Duration::from_secs(120);
/// A manager that runs gives a request its first status within moments.
const FIRST_ANSWER: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Waiting {
    /// Wait for the result; --wait=false only leaves the request with the operator
    #[arg(
        long,
        default_value_t = true,
        default_missing_value = "true",
        value_name = "BOOL"
    )]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    pub wait: bool,
    /// Stop waiting after this long; the operator goes on
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = text::duration)]
    timeout: Duration,
    #[arg(skip = POLL)]
    poll: Duration,
}

/// What one poll found.
pub enum Poll {
    Done(Box<DynamicObject>),
    Failed(String),
    Working { done: u64, message: String },
}

impl Waiting {
    pub fn quickly(&self) -> Self {
        Self {
            poll: QUICK_POLL,
            ..*self
        }
    }

    /// For a step whose result the command needs, whatever `--wait` says.
    pub fn always(&self) -> Self {
        Self {
            wait: true,
            ..*self
        }
    }

    /// Refuses a request that no manager would run now, so that it cannot take effect unexpectedly later.
    pub async fn check_manager(&self, cluster: &Cluster) -> Result<()> {
        cluster.object()?;
        if self.wait
            && let Some(manager) = Manager::find(&cluster.kube).await
        {
            ensure!(
                manager.running,
                "{}, so nothing was asked of it; start it, or leave the request with --wait=false",
                manager.is_down()
            );
        }
        Ok(())
    }

    /// The same, for work that changes the members.
    pub async fn check_can_change(&self, cluster: &Cluster) -> Result<()> {
        self.check_manager(cluster).await?;
        let name = &cluster.name;
        ensure!(
            !self.wait || !cluster.object()?.spec.suspend,
            "{name} has spec.suspend set, so the operator changes nothing; unset it first"
        );
        ensure!(
            cluster.replicas()? > 0,
            "{name} is paused at 0 replicas; raise spec.replicas first"
        );
        Ok(())
    }

    pub async fn until(
        &self,
        steps: u64,
        mut poll: impl AsyncFnMut() -> Result<Poll>,
    ) -> Result<DynamicObject> {
        let mut progress = Progress::steps(steps);
        let (started, mut answered) = (Instant::now(), Instant::now());
        loop {
            let message = match poll().await {
                Ok(Poll::Done(result)) => return Ok(*result),
                Ok(Poll::Failed(cause)) => bail!(cause),
                Ok(Poll::Working { done, message }) => {
                    answered = Instant::now();
                    progress.bar.set_position(done);
                    message
                }
                Err(error) if answered.elapsed() < OUTAGE_LIMIT => format!("{error:#}"),
                Err(error) => {
                    return Err(
                        error.context("the operator goes on, but its progress cannot be read")
                    );
                }
            };
            progress.event(&message);
            ensure!(
                started.elapsed() < self.timeout,
                "not done after {} ({message}); the operator goes on, and `kubectl etcd status` shows how far it is",
                text::show_duration(self.timeout)
            );
            tokio::time::sleep(self.poll).await;
        }
    }

    /// Follows a task to its end. `None` with `--wait=false`, which prints the object.
    pub async fn task<K: Kind>(
        &self,
        cluster: &Cluster,
        task: &DynamicObject,
        (steps, done): Measure,
    ) -> Result<Option<Object<K>>> {
        let kind = kind::<K>();
        let title = format!("{} {}", kind.kind, task.name());
        if !self.wait {
            term::show(
                &cluster.options,
                task,
                format!("{title} is left to the operator"),
            )?;
            return Ok(None);
        }
        term::info(format_args!(
            "Waiting for {title}, which goes on if you interrupt"
        ));
        let timeout = FIRST_ANSWER.min(self.timeout.saturating_sub(POLL));
        let mut unanswered_since = Instant::now();
        let poll = async || {
            let Some(task) = cluster.kube.find_raw(&kind, task.name()).await? else {
                return Ok(Poll::Failed(format!(
                    "{title} was deleted before it finished"
                )));
            };
            let task = Object::<Task>::parse(task)?;
            if !task.has_status() && unanswered_since.elapsed() >= timeout {
                if !(Manager::find(&cluster.kube).await).is_some_and(|it| it.running) {
                    return withdraw(cluster, &kind, &task.raw).await;
                }
                unanswered_since = Instant::now();
            }
            Ok(match task.phase() {
                Some("Complete") => Poll::Done(task.raw.into()),
                Some("Failed") => Poll::Failed(format!("{title} failed: {}", task.message())),
                _ => Poll::Working {
                    done: done(&task),
                    message: task.message().into(),
                },
            })
        };
        Object::parse(self.until(steps, poll).await?).map(Some)
    }

    /// Waits until the cluster is ready and none of the `old` objects, of kind `K`, is left.
    pub async fn settled<K: Kind>(&self, cluster: &Cluster, old: &[K]) -> Result<DynamicObject> {
        let poll = async || {
            let mut gone = 0;
            for object in old {
                let now = cluster.kube.find_raw(&kind::<K>(), object.name()).await?;
                gone += usize::from(now.is_none_or(|now| now.uid() != object.uid()));
            }
            // Read last, so that it is no older than what was found gone.
            let Some(object) = cluster.kube.find::<EtcdCluster>(&cluster.name).await? else {
                return Ok(Poll::Failed(format!("{} was deleted", cluster.name)));
            };
            let ready = object.condition("Ready");
            let message = match ready
                .filter(|it| it.observed_generation == object.metadata.generation)
            {
                Some(ready) if ready.status != "True" => ready.message.clone(),
                Some(_) if gone == old.len() => return Ok(Poll::Done(object.raw.into())),
                // Only a restart replaces Pods, and only that is held.
                Some(ready)
                    if kind::<K>().kind == "Pod" && Reason::of(&ready.reason).defers_rollout() =>
                {
                    return Ok(Poll::Failed(format!(
                        "the request stands. {}",
                        ready.message
                    )));
                }
                _ => "waiting for the operator".into(),
            };
            let done = match (old, &object.status) {
                ([], Some(status)) => status.ready_members.unsigned_abs().into(),
                _ => gone as u64,
            };
            Ok(Poll::Working { done, message })
        };
        let steps = if old.is_empty() {
            cluster.replicas()?
        } else {
            old.len() as u64
        };
        self.until(steps + 1, poll).await
    }
}

/// Deletes a request that no manager has seen, so that it cannot take effect once one is installed.
async fn withdraw(cluster: &Cluster, kind: &ApiResource, task: &DynamicObject) -> Result<Poll> {
    let unchanged = DeleteParams::default().preconditions(Preconditions {
        resource_version: task.metadata.resource_version.clone(),
        uid: None,
    });
    let title = format!("{} {}", kind.kind, task.name());
    let error = match cluster.kube.delete(kind, task, unchanged).await {
        Ok(()) => {
            return Ok(Poll::Failed(format!(
                "no manager has seen {title}, so it was withdrawn; check that etcd-operator runs and watches this namespace"
            )));
        }
        Err(error) => error,
    };
    if cluster.kube.find_raw(kind, task.name()).await?.as_ref() != Some(task) {
        // A manager has just picked it up, which the next poll shows.
        return Err(error);
    }
    Ok(Poll::Failed(format!(
        "no manager has seen {title}, and it could not be withdrawn ({error:#}); have it deleted"
    )))
}

/// The number of steps in a task, and how many of them are done.
pub type Measure = (u64, fn(&Object<Task>) -> u64);

/// For work that has no finer measure: pending, started, complete.
pub const BY_PHASE: Measure = (2, |task| (task.phase() == Some("Started")).into());
