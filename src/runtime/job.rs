//! Runs an agent's Job: names it, creates it, reads its progress and records the outcome.

use anyhow::Result;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ContainerState, ContainerStateTerminated, ContainerStatus, Pod},
};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{Resource, ResourceExt, api::ListParams, runtime::events::EventType};
use serde::Serialize;

use super::{
    Context, Key,
    cache::Kind,
    claim_holder,
    object::{self, Refusal},
};
use crate::{
    agent_api::{Report, Retention},
    api::{EtcdCluster, NOT_RUN_AGAIN, Reason, SnapshotPhase, Span, names},
};

/// A Job's name becomes a label value on its Pods.
const NAME_LIMIT: usize = 63;

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// No container has started yet, and nothing is known to be wrong.
    Starting,
    /// The Pod cannot be made, placed or started, for this cause.
    Blocked(String),
    Running,
    /// An attempt failed for this cause, and the Job will try again.
    Retrying(String),
    /// There is no report if the Pod was deleted before it was read.
    Succeeded(Option<Report>),
    /// `cause` is the last attempt's, if a Pod is left to tell; `summary` is the Job's own.
    Failed {
        cause: Option<String>,
        summary: String,
    },
}

/// What has a Job's name.
pub enum Found {
    Ours(Box<Job>),
    /// A Job of another owner.
    Foreign(Refusal),
    Absent,
}

/// The state of a task that runs one Job, as its status and Events show it.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub phase: SnapshotPhase,
    pub reason: Reason,
    pub message: String,
}

impl Outcome {
    pub fn new(phase: SnapshotPhase, reason: Reason, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            phase,
            reason,
            message,
        }
    }

    pub fn not_run_again() -> Self {
        Self::new(SnapshotPhase::Failed, Reason::NotRunAgain, NOT_RUN_AGAIN)
    }

    /// `ready` is the task's Ready condition so far, and `done` the reason for success.
    pub fn of(job: &str, progress: &Progress, ready: Option<&Condition>, done: Reason) -> Self {
        let started = |reason, message| Self::new(SnapshotPhase::Started, reason, message);
        // Past its deadline a Job deletes its Pods, and with them the cause that was shown before.
        let shown = |reason: Reason| Some(ready.filter(|c| c.reason == reason)?.message.clone());
        match progress {
            Progress::Starting => match shown(Reason::PodCannotStart) {
                Some(message) => started(Reason::PodCannotStart, message),
                None => started(Reason::JobCreated, format!("Job {job} is starting")),
            },
            Progress::Running => started(Reason::JobRunning, format!("Job {job} is running")),
            Progress::Blocked(cause) => {
                let message = format!("The Pod of Job {job} cannot start: {cause}");
                started(Reason::PodCannotStart, message)
            }
            Progress::Retrying(cause) => {
                started(Reason::Retrying, format!("An attempt failed: {cause}"))
            }
            Progress::Succeeded(_) => {
                let message = format!(
                    "Job {job} succeeded but its report is gone; the backup folder has the details"
                );
                Self::new(SnapshotPhase::Complete, done, message)
            }
            Progress::Failed { cause, summary } => {
                let earlier = shown(Reason::PodCannotStart).or(shown(Reason::Retrying));
                let message = match cause.clone().or(earlier) {
                    Some(cause) => format!("{cause} ({summary})"),
                    None => summary.clone(),
                };
                Self::new(SnapshotPhase::Failed, Reason::JobFailed, message)
            }
        }
    }

    pub fn no_image() -> Self {
        let message =
            "The manager does not know its own image; set its --operator-image or OPERATOR_IMAGE";
        Self::new(
            SnapshotPhase::Failed,
            Reason::OperatorImageNotConfigured,
            message,
        )
    }
}

/// Reads live, so that a lagging cache cannot start a second Job.
pub async fn find(context: &Context, owner: &impl Resource, name: &str) -> kube::Result<Found> {
    let jobs = context.api::<Job>(&Key::of(owner).namespace);
    Ok(match jobs.get_opt(name).await? {
        Some(job) if object::belongs_to(&job, owner) => Found::Ours(job.into()),
        Some(_) => Found::Foreign(Refusal::NameTaken(format!("Job {name}"))),
        None => Found::Absent,
    })
}

/// Creates the Job, on the node that has its ReadWriteOnce claim. It is safe to repeat.
pub async fn create(context: &Context, mut job: Job) -> Result<Result<(), Refusal>> {
    claim_holder::join(context, &mut job).await?;
    Ok(object::create(context, &job).await?)
}

/// Whether the cluster's spec has changed since the Job was made. The change may be what lets a
/// blocked Pod start, and a Job's template cannot be edited.
pub fn is_outdated(job: &Job, cluster: &EtcdCluster) -> bool {
    let made_for = job.annotations().get(names::GENERATION_ANNOTATION);
    made_for.is_some_and(|it| it.parse().ok() < cluster.metadata.generation)
}

/// Writes the task's status if it differs from `old`, with an Event if the task has finished.
pub async fn record<K, S>(
    context: &Context,
    task: &K,
    old: Option<&S>,
    new: &S,
    outcome: Outcome,
) -> Result<()>
where
    K: Kind + Resource<Scope = NamespaceResourceScope>,
    S: PartialEq + Serialize,
{
    if old == Some(new) {
        return Ok(());
    }
    context.write_status(task, new).await?;
    object::mark_seen(context, task).await;
    let kind = match outcome.phase {
        SnapshotPhase::Complete => EventType::Normal,
        SnapshotPhase::Failed => EventType::Warning,
        SnapshotPhase::Pending | SnapshotPhase::Started => return Ok(()),
    };
    (context.event(task, kind, outcome.reason, outcome.message)).await;
    Ok(())
}

/// `TASK-SUFFIX`, with a hash in place of what does not fit.
pub fn name(task: &str, suffix: &str) -> String {
    let plain = format!("{task}-{suffix}");
    if plain.len() <= NAME_LIMIT {
        return plain;
    }
    let hash = fingerprint(task);
    let room = NAME_LIMIT - suffix.len() - hash.len() - 2;
    let stem = task[..task.floor_char_boundary(room)].trim_end_matches(['.', '-']);
    format!("{stem}-{hash}-{suffix}")
}

/// Ten hexadecimal digits that stand for `text` in a name.
pub fn fingerprint(text: &str) -> String {
    crate::hash::short(text, 5)
}

pub fn limits(max_count: Option<i32>, max_age: Option<&Span>) -> Retention {
    Retention {
        max_count: max_count.and_then(|count| count.try_into().ok()),
        max_age: max_age.map(Span::duration),
        ..Retention::default()
    }
}

/// Reads the Pods live: a cache could show the Job finished before it shows the Pod's report.
pub async fn observe(context: &Context, job: &Job) -> Result<Progress> {
    let namespace = job.namespace().unwrap_or_default();
    let uid = job.uid().unwrap_or_default();
    let of_job = ListParams::default().labels(&format!("batch.kubernetes.io/controller-uid={uid}"));
    let mut pods = context.api::<Pod>(&namespace).list(&of_job).await?.items;
    pods.sort_by_key(ResourceExt::creation_timestamp);
    let progress = progress(job, &pods);
    if progress != Progress::Starting {
        return Ok(progress);
    }
    let subject = pods.last().and_then(ResourceExt::uid).unwrap_or(uid);
    let warning = object::latest_warning(context, &namespace, &subject).await;
    Ok(warning.map_or(progress, Progress::Blocked))
}

/// `pods` are oldest first.
fn progress(job: &Job, pods: &[Pod]) -> Progress {
    let mut ends = pods
        .iter()
        .filter_map(|pod| state(pod)?.terminated.as_ref());
    if let Some(success) = ends.find(|end| end.exit_code == 0) {
        let message = success.message.as_deref().unwrap_or_default();
        return Progress::Succeeded(Report::from_message(message).ok());
    }
    let condition = |kind: &str| {
        let conditions = job.status.as_ref()?.conditions.as_ref()?;
        conditions
            .iter()
            .find(|c| c.type_ == kind && c.status == "True")
    };
    if condition("Complete").is_some() {
        return Progress::Succeeded(None);
    }
    let cause = pods.iter().rev().find_map(failure);
    if let Some(failed) = condition("Failed") {
        let summary = failed
            .message
            .clone()
            .unwrap_or_else(|| "the Job failed".into());
        return Progress::Failed { cause, summary };
    }
    let newest = pods.last();
    match (newest.and_then(blocker), cause) {
        (Some(blocker), _) => Progress::Blocked(blocker),
        (None, Some(cause)) => Progress::Retrying(cause),
        _ if newest.and_then(state).is_some_and(|s| s.running.is_some()) => Progress::Running,
        _ => Progress::Starting,
    }
}

/// Why an agent that is restarted whenever it ends does not run.
pub fn why_not_running(pod: &Pod) -> Option<String> {
    let is_running = state(pod).is_some_and(|state| state.running.is_some());
    let last_end = container(pod).and_then(|c| c.last_state.as_ref()?.terminated.as_ref());
    let cause = failure(pod).or(last_end.map(exit_cause)).or(blocker(pod));
    cause.filter(|_| !is_running)
}

fn state(pod: &Pod) -> Option<&ContainerState> {
    container(pod)?.state.as_ref()
}

/// The agent's container, among any that a webhook has injected.
fn container(pod: &Pod) -> Option<&ContainerStatus> {
    let role = pod.labels().get(names::MEMBER_LABEL);
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    statuses.iter().find(|status| Some(&status.name) == role)
}

fn failure(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    // An eviction explains more than the agent's "stopped by SIGTERM".
    let by_kubelet = status
        .message
        .clone()
        .filter(|_| status.phase.as_deref() == Some("Failed"));
    by_kubelet.or_else(|| state(pod)?.terminated.as_ref().map(exit_cause))
}

fn exit_cause(end: &ContainerStateTerminated) -> String {
    match Report::from_message(end.message.as_deref().unwrap_or_default()) {
        _ if end.reason.as_deref() == Some("OOMKilled") => {
            "the agent ran out of memory; raise spec.agents.resources of the EtcdCluster".into()
        }
        Err(cause) if !cause.is_empty() => cause,
        _ => format!(
            "the agent ended with exit code {} and no message",
            end.exit_code
        ),
    }
}

fn blocker(pod: &Pod) -> Option<String> {
    if let Some(waiting) = state(pod).and_then(|state| state.waiting.as_ref()) {
        let (reason, message) = waiting.reason.as_ref().zip(waiting.message.as_ref())?;
        return Some(format!("{reason}: {message}"));
    }
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    let unplaced = conditions
        .iter()
        .find(|c| c.type_ == "PodScheduled" && c.status == "False");
    unplaced?.message.clone()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn long_names_fit_and_stay_apart() {
        assert_eq!(name("nightly", "snapshot"), "nightly-snapshot");
        let stem = "a.".repeat(100);
        let [one, two] = ["x", "y"].map(|end| name(&format!("{stem}{end}"), "snapshot"));
        assert!(
            one != two && one.len() <= NAME_LIMIT && !one.contains(".-"),
            "{one}"
        );
    }

    #[test]
    fn the_cause_comes_from_the_newest_pod_that_knows_one() {
        let pod = |status: Value| -> Pod {
            let labels = json!({names::MEMBER_LABEL: "agent"});
            from_value(json!({"metadata": {"labels": labels}, "status": status})).unwrap()
        };
        let agent = |state: Value| {
            let sidecar = json!({"name": "mesh", "state": {"terminated": {"exitCode": 0}}});
            pod(json!({"containerStatuses": [sidecar, {"name": "agent", "state": state}]}))
        };
        let ended = |reason, message| {
            agent(json!({"terminated": {"exitCode": 1, "reason": reason, "message": message}}))
        };
        let denied = ended("Error", "snapshot agent failed: access denied\n");
        let running = agent(json!({"running": {}}));
        let creating = agent(json!({"waiting": {"reason": "ContainerCreating"}}));
        let evicted = pod(json!({"phase": "Failed", "message": "low on memory"}));
        let active = Job::default();
        let job = |kind| {
            from_value(json!({"status": {"conditions": [{"type": kind, "status": "True", "message": "limit"}]}})).unwrap()
        };

        assert_eq!(progress(&active, &[creating]), Progress::Starting);
        assert_eq!(
            progress(&active, &[denied.clone(), running]),
            Progress::Retrying("access denied".into())
        );
        let (cause, summary) = (Some("low on memory".into()), "limit".into());
        assert_eq!(
            progress(&job("Failed"), &[denied, evicted]),
            Progress::Failed { cause, summary }
        );
        assert_eq!(progress(&job("Complete"), &[]), Progress::Succeeded(None));
        let killed = progress(&active, &[ended("OOMKilled", "a log line")]);
        assert!(matches!(killed, Progress::Retrying(cause) if cause.contains("out of memory")));
    }
}
