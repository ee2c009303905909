//! Asking the operator for something, and waiting for the result.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args};
use http::Method;
use serde_json::{Value, json};

use super::{
    client::{Cluster, Kind, Manager},
    json::Object,
    term::{self, Progress},
};
use crate::agent_api::text;

const POLL: Duration = Duration::from_millis(500);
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
}

/// What one look at the work found.
pub enum Poll {
    Done(Value),
    Failed(String),
    Working { done: u64, message: String },
}

impl Waiting {
    /// Refuses a request that nobody would carry out now, lest it strike later unexpected.
    pub async fn check_manager(&self, cluster: &Cluster) -> Result<()> {
        cluster.require_object().await?;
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
            !self.wait || cluster.object.at("/spec/suspend") != true,
            "{name} has spec.suspend set, so the operator changes nothing; unset it first"
        );
        ensure!(
            cluster.replicas() > 0,
            "{name} is paused at 0 replicas; raise spec.replicas first"
        );
        Ok(())
    }

    pub async fn until(
        &self,
        steps: u64,
        mut poll: impl AsyncFnMut() -> Result<Poll>,
    ) -> Result<Value> {
        let mut progress = Progress::steps(steps);
        let (started, mut answered) = (Instant::now(), Instant::now());
        loop {
            let message = match poll().await {
                Ok(Poll::Done(result)) => return Ok(result),
                Ok(Poll::Failed(cause)) => bail!(cause),
                Ok(Poll::Working { done, message }) => {
                    answered = Instant::now();
                    progress.bar.set_position(done);
                    message
                }
                Err(error) if answered.elapsed() < OUTAGE_LIMIT => format!("{error:#}"),
                Err(error) => return Err(error.context("the request stands, but is out of sight")),
            };
            progress.event(&message);
            ensure!(
                started.elapsed() < self.timeout,
                "not done after {} ({message}); the operator goes on, and `kubectl etcd status` shows how far it is",
                text::show_duration(self.timeout)
            );
            tokio::time::sleep(POLL).await;
        }
    }

    /// Follows a one-shot object to its end. `None` with `--wait=false`, which prints the object.
    pub async fn task(
        &self,
        cluster: &Cluster,
        kind: Kind,
        task: &Value,
        (steps, done): (u64, fn(&Value) -> u64),
    ) -> Result<Option<Value>> {
        let title = format!("{} {}", kind.name, task.name());
        if !self.wait {
            term::show(
                &cluster.options,
                task,
                format!("{title} is left to the operator"),
            )?;
            return Ok(None);
        }
        term::note(format_args!(
            "Waiting for {title}, which goes on if you interrupt"
        ));
        let timeout = FIRST_ANSWER.min(self.timeout.saturating_sub(POLL));
        let mut unanswered_since = Instant::now();
        let poll = async || {
            let Some(task) = cluster.kube.find(kind, task.name()).await? else {
                return Ok(Poll::Failed(format!(
                    "{title} was deleted before it finished"
                )));
            };
            if task["status"].is_null() && unanswered_since.elapsed() >= timeout {
                if !(Manager::find(&cluster.kube).await).is_some_and(|it| it.running) {
                    return withdraw(cluster, kind, &task).await;
                }
                unanswered_since = Instant::now();
            }
            let message = task.condition("Ready").filled("/message");
            let message = message.unwrap_or("the operator has not looked at it yet");
            Ok(match task.text("/status/phase") {
                "Complete" => Poll::Done(task),
                "Failed" => Poll::Failed(format!("{title} failed: {message}")),
                _ => Poll::Working {
                    done: done(&task),
                    message: message.into(),
                },
            })
        };
        self.until(steps, poll).await.map(Some)
    }

    /// Waits until the cluster is ready and none of the `old` objects, of one kind, is left.
    pub async fn settled(&self, cluster: &Cluster, kind: Kind, old: &[Value]) -> Result<Value> {
        let poll = async || {
            let mut gone = 0;
            for object in old {
                let now = cluster.kube.find(kind, object.name()).await?;
                gone += usize::from(now.is_none_or(|now| now.uid() != object.uid()));
            }
            // Read last, so that it is no older than what was found gone.
            let Some(object) = cluster.kube.find(Kind::CLUSTER, &cluster.name).await? else {
                return Ok(Poll::Failed(format!("{} was deleted", cluster.name)));
            };
            let ready = object.condition("Ready");
            let current = ready["observedGeneration"] == object["metadata"]["generation"];
            let settled = current && object.is("Ready");
            if settled && gone == old.len() {
                return Ok(Poll::Done(object));
            }
            let message = if current && !settled {
                ready.text("/message")
            } else {
                "waiting for the operator"
            };
            Ok(Poll::Working {
                done: match old.is_empty() {
                    true => object.count("/status/readyMembers"),
                    false => gone as u64,
                },
                message: message.into(),
            })
        };
        let steps = if old.is_empty() {
            cluster.replicas()
        } else {
            old.len() as u64
        };
        self.until(steps + 1, poll).await
    }
}

/// Deletes a request that no manager has seen, lest it strike when one is installed.
async fn withdraw(cluster: &Cluster, kind: Kind, task: &Value) -> Result<Poll> {
    let path = cluster.kube.path(kind, Some(task.name()))?;
    let version = task.at("/metadata/resourceVersion");
    let unseen = json!({"preconditions": {"uid": task.uid(), "resourceVersion": version}});
    let title = format!("{} {}", kind.name, task.name());
    let error = match cluster.kube.call(Method::DELETE, &path, Some(unseen)).await {
        Ok(_) => {
            return Ok(Poll::Failed(format!(
                "no manager has looked at {title}, so it was withdrawn; check that etcd-operator runs and watches this namespace"
            )));
        }
        Err(error) => error,
    };
    if cluster.kube.find(kind, task.name()).await?.as_ref() != Some(task) {
        // A manager has come just now. The next look tells.
        return Err(error);
    }
    Ok(Poll::Failed(format!(
        "no manager has looked at {title}, and it could not be withdrawn ({error:#}); have it deleted"
    )))
}

/// For work that has no finer measure: pending, started, complete.
pub const BY_PHASE: (u64, fn(&Value) -> u64) =
    (2, |task| (task.text("/status/phase") == "Started").into());
