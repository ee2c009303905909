//! A copy's Job and status, as pure functions.

use crate::{
    agent_api::{Contract, CopyJob, CopyReport, Report, text},
    api::{
        AssignedIds, EtcdBackupCopy, EtcdBackupCopyStatus, Reason,
        SnapshotPhase::{self, Complete, Failed},
        names,
    },
    runtime::{
        Settings,
        agent_pod::{self, Attachments, Platform, StoreUse},
        conditions::{self, Condition},
        job::{self, Outcome, Progress},
        metadata,
        pod_template::{self, Subject},
    },
};
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        batch::v1::{
            Job, PodFailurePolicy, PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
        },
        core::v1::EnvVar,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use std::collections::BTreeMap;

pub fn is_finished(copy: &EtcdBackupCopy) -> bool {
    let phase = copy.status.as_ref().and_then(|status| status.phase);
    phase.is_some_and(SnapshotPhase::is_final)
}

/// The Job to create, or why there is none. A copy can be repeated, so a lost Job is made again.
pub fn start(
    copy: &EtcdBackupCopy,
    name: &str,
    settings: &Settings,
    ids: Option<AssignedIds>,
) -> Result<Job, Outcome> {
    if crate::api::is_restored_request(copy) {
        return Err(Outcome::not_run_again());
    }
    if copy.spec.source.folder_id() == copy.spec.target.folder_id() {
        let cause = "source and target are the same folder";
        return Err(Outcome::new(Failed, Reason::SameFolder, cause));
    }
    let (path, template) = ("spec.agents.podTemplate", &copy.spec.agents.pod_template);
    if let Some(cause) =
        pod_template::refusal(path, template, Subject::Agent, settings.pod_overrides)
    {
        return Err(Outcome::new(Failed, Reason::PodTemplateRefused, cause));
    }
    let image = settings
        .operator_image
        .as_ref()
        .ok_or_else(Outcome::no_image)?;
    Ok(render(copy, name, Platform::new(image, settings, ids)))
}

fn render(copy: &EtcdBackupCopy, name: &str, platform: Platform) -> Job {
    let spec = &copy.spec;
    let wait = spec.wait_for_final_snapshot.as_ref().filter(|w| w.enabled);
    let mut attached = Attachments::default();
    let work = CopyJob {
        source: attached.prefixed_store(CopyJob::SOURCE, &spec.source, StoreUse::Read),
        target: attached.prefixed_store(CopyJob::TARGET, &spec.target, StoreUse::Write),
        limits: job::limits(spec.max_backups, spec.max_backup_age.as_ref()),
        wait_for_final: wait.map(|wait| wait.timeout.duration()),
    };
    let mut agents = spec.agents.clone();
    let has_limit = agents.env.iter().any(|var| var.name == "AGENT_TIMEOUT");
    if let (Some(wait), Some(usual), false) = (work.wait_for_final, CopyJob::TIME_LIMIT, has_limit)
    {
        agents.env.push(EnvVar {
            name: "AGENT_TIMEOUT".into(),
            value: Some(text::show_duration(wait + usual)),
            value_from: None,
        });
    }
    let (own, template) = (&mut agents.metadata, &spec.agents.pod_template.metadata);
    own.labels.extend(template.labels.clone());
    own.annotations.extend(template.annotations.clone());
    let users = |mut map: BTreeMap<String, String>| {
        map.retain(|key, _| !key.starts_with(names::PREFIX));
        map
    };
    let mut labels = users(agents.metadata.labels.clone());
    labels.extend([
        (names::APP_LABEL.into(), agent_pod::APP.into()),
        (names::MEMBER_LABEL.into(), agent_pod::role::<CopyJob>()),
        ("app.kubernetes.io/managed-by".into(), names::MANAGER.into()),
    ]);
    let meta = ObjectMeta {
        name: Some(name.into()),
        namespace: copy.namespace(),
        labels: Some(labels),
        annotations: Some(users(agents.metadata.annotations.clone())),
        owner_references: Some(metadata::owned_by(copy)),
        ..ObjectMeta::default()
    };
    let pod = agent_pod::pod(&work, &agents, attached, platform);
    let mut job = agent_pod::job_of::<CopyJob>(meta, pod, &agents);
    if let Some(spec) = job.spec.as_mut().filter(|_| wait.is_some()) {
        // Each retry would wait the whole timeout again, so only an eviction gets one.
        spec.backoff_limit = Some(0);
        spec.pod_failure_policy = Some(ignore_evictions());
    }
    job
}

fn ignore_evictions() -> PodFailurePolicy {
    let evicted = PodFailurePolicyOnPodConditionsPattern {
        type_: "DisruptionTarget".into(),
        status: "True".into(),
    };
    PodFailurePolicy {
        rules: vec![PodFailurePolicyRule {
            action: "Ignore".into(),
            on_pod_conditions: Some(vec![evicted]),
            ..PodFailurePolicyRule::default()
        }],
    }
}

pub fn follow(
    copy: &EtcdBackupCopy,
    job: &str,
    progress: Progress,
) -> (Outcome, Option<CopyReport>) {
    let mut conditions = copy.status.iter().flat_map(|status| &status.conditions);
    let ready = conditions.find(|condition| condition.type_ == "Ready");
    let mut outcome = Outcome::of(job, &progress, ready, Reason::Copied);
    let Progress::Succeeded(Some(Report::Copy(report))) = progress else {
        return (outcome, None);
    };
    outcome.message = format!(
        "{} backups were copied and {} were there already; the newest is {}",
        report.copied, report.skipped, report.newest_uri
    );
    (outcome, Some(report))
}

pub fn status(
    copy: &EtcdBackupCopy,
    outcome: &Outcome,
    report: Option<CopyReport>,
    now: Timestamp,
) -> EtcdBackupCopyStatus {
    let mut status = copy.status.clone().unwrap_or_default();
    status.phase = Some(outcome.phase);
    for (kind, phase) in [
        ("Ready", Complete),
        ("Succeeded", Complete),
        ("Failed", Failed),
    ] {
        let condition = Condition {
            holds: outcome.phase == phase,
            reason: outcome.reason,
            message: outcome.message.clone(),
        };
        let generation = copy.metadata.generation;
        match kind {
            "Ready" => conditions::set_ready(
                &mut status.conditions,
                condition,
                outcome.phase == Failed,
                generation,
                now,
            ),
            _ => conditions::set(&mut status.conditions, kind, condition, generation, now),
        }
    }
    if !matches!(
        outcome.reason,
        Reason::JobCreated | Reason::JobRunning | Reason::Copied
    ) {
        status.last_error = Some(conditions::clipped(outcome.message.clone(), 2048));
    }
    if let Some(report) = report {
        status.copied = report.copied.try_into().ok();
        status.skipped = report.skipped.try_into().ok();
        status.newest_uri = Some(report.newest_uri);
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, from_value, json};

    fn pod(source: Value, target: Value) -> Value {
        let wait = json!({"enabled": true, "timeout": "2d"});
        let spec = json!({"source": source, "target": target, "waitForFinalSnapshot": wait});
        let copy = from_value(json!({"metadata": {"name": "c", "uid": "1"}, "spec": spec}));
        let job = json!(render(&copy.unwrap(), "c-copy", Platform::default()));
        assert!(job["spec"]["activeDeadlineSeconds"].as_i64() > Some(54 * 3600));
        job["spec"]["template"]["spec"].clone()
    }

    #[test]
    fn each_side_has_its_own_credentials() {
        let azure =
            json!({"account": "a", "container": "c", "credentialsSecretRef": {"name": "k"}});
        let gcs = json!({"gcs": {"bucket": "b"}, "serviceAccountName": "writer"});
        let pod = pod(json!({"azure": azure}), gcs);
        let env = pod["containers"][0]["env"].as_array().unwrap();
        let var = |name: &str| env.iter().find(|var| var["name"] == name);
        let key = &var("SOURCE_AZURE_STORAGE_KEY").unwrap()["valueFrom"]["secretKeyRef"];
        assert_eq!(key["name"], "k");
        assert_eq!(var("TARGET_GCS_SERVICE_ACCOUNT_KEY"), None);
        let is_ambient = |name| var(name).is_some_and(|var| var["value"] == "true");
        assert!(is_ambient("TARGET_STORE_WORKLOAD_IDENTITY"));
        assert!(!is_ambient("SOURCE_STORE_WORKLOAD_IDENTITY"));
        assert_eq!(pod["serviceAccountName"], "writer");
    }

    #[test]
    fn two_folders_of_one_claim_share_a_writable_volume() {
        let folder = |path| json!({"pvc": {"claimName": "b", "subPath": path}});
        let volumes = pod(folder("x"), folder("y"))["volumes"].take();
        let only = json!({"name": "source-backups", "persistentVolumeClaim": {"claimName": "b"}});
        assert_eq!(volumes, json!([only]));
    }
}
