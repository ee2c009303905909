//! What a new cluster must know before its first member starts: whether its backup folder holds
//! backups, and where the claims of an earlier cluster came from.

use crate::{
    agent_api::Report,
    api::{Backup, EtcdCluster, names},
    controllers::cluster::{
        model::{
            BackupFolder, BootstrapFacts, Objects, Observation, restore_id, would_start_empty,
        },
        render::inspect::job_name,
    },
    runtime::{
        Context, Key,
        conditions::clipped,
        job::{self, Progress},
    },
};
use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

pub async fn observe(
    context: &Context,
    objects: &Objects,
    observation: &Observation,
) -> Result<BootstrapFacts> {
    let cluster = &*objects.cluster;
    let claims_are_restored = restore_id(cluster).is_some_and(|id| {
        let mut claims = objects.claims.values();
        claims.any(|claim| claim.annotations().get(names::RESTORED_ANNOTATION) == Some(&id))
    });
    let mut findings = Vec::new();
    for backup in cluster.spec.backup_folders() {
        if would_start_empty(observation) {
            findings.push(folder(context, cluster, &backup).await?);
        }
    }
    let folder = findings.into_iter().max_by_key(urgency).unwrap_or_default();
    let claims = objects.claims.values();
    let done = claims.filter_map(|claim| claim.annotations().get(names::RESTORES_ANNOTATION));
    let done = done.max_by_key(|names| names.len());
    Ok(BootstrapFacts {
        restores_done: done
            .iter()
            .flat_map(|names| names.split(','))
            .map(String::from)
            .collect(),
        folder,
        claims_are_restored,
    })
}

/// Of the first folder and the mirrors, the highest speaks for all.
fn urgency(finding: &BackupFolder) -> u8 {
    match finding {
        BackupFolder::Irrelevant | BackupFolder::Empty => 0,
        BackupFolder::Checking => 1,
        BackupFolder::Unreadable(_) => 2,
        BackupFolder::Unanswered(_) => 3,
        BackupFolder::Unchecked => 4,
        BackupFolder::HasBackups { .. } => 5,
    }
}

async fn folder(context: &Context, cluster: &EtcdCluster, backup: &Backup) -> Result<BackupFolder> {
    let jobs = context.api::<Job>(&Key::of(cluster).namespace);
    let Some(job) = jobs
        .get_opt(&job_name(&context.settings, cluster, backup))
        .await?
    else {
        return Ok(BackupFolder::Unchecked);
    };
    if job.metadata.deletion_timestamp.is_some() {
        return Ok(BackupFolder::Checking);
    }
    Ok(finding(job::observe(context, &job).await?))
}

fn finding(progress: Progress) -> BackupFolder {
    // The remedy after it must fit into the condition.
    let short = |cause| clipped(cause, 1600);
    match progress {
        Progress::Starting | Progress::Running => BackupFolder::Checking,
        Progress::Blocked(cause) | Progress::Retrying(cause) => {
            BackupFolder::Unreadable(short(cause))
        }
        Progress::Failed { cause, summary } => {
            BackupFolder::Unanswered(short(cause.unwrap_or(summary)))
        }
        Progress::Succeeded(Some(Report::Inspect(report))) => match report.backups {
            0 => BackupFolder::Empty,
            _ => BackupFolder::HasBackups { uri: report.uri },
        },
        Progress::Succeeded(_) => BackupFolder::Unanswered("the Job left no report".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        agent_api::InspectReport,
        controllers::cluster::{
            model::{ClusterState, MemberState, Stage, Template},
            render,
        },
    };
    use serde_json::{Value, json};

    fn cluster(mut spec: Value) -> EtcdCluster {
        spec["version"] = "3.6.14".into();
        serde_json::from_value(json!({"metadata": {"name": "c", "uid": "1"}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn only_a_count_of_zero_is_an_empty_folder() {
        let counted = |backups| {
            let uri = "s3://b/c/".into();
            let report = Report::Inspect(InspectReport { uri, backups });
            Progress::Succeeded(Report::from_message(&report.to_message()).ok())
        };
        assert_eq!(finding(counted(0)), BackupFolder::Empty);
        assert!(matches!(
            finding(counted(2)),
            BackupFolder::HasBackups { .. }
        ));
        let uncounted = Report::from_message(r#"{"format":1,"inspect":{"uri":"u"}}"#);
        let (cause, summary) = (None, "deadline".into());
        for progress in [
            Progress::Succeeded(uncounted.ok()),
            Progress::Failed { cause, summary },
        ] {
            assert!(matches!(finding(progress), BackupFolder::Unanswered(_)));
        }
        let denied = finding(Progress::Retrying("denied".into()));
        assert_eq!(denied, BackupFolder::Unreadable("denied".into()));
    }

    #[test]
    fn a_restore_is_known_by_its_source_and_target() {
        let id = |key: &str, secret: &str, target: Value| {
            let s3 = json!({"bucket": "b", "key": key, "credentialsSecretRef": {"name": secret}});
            let restore = json!({"source": {"s3": s3}, "target": target});
            restore_id(&cluster(json!({"bootstrap": {"restore": restore}}))).unwrap()
        };
        let newest = id("c/", "old", Value::Null);
        assert_eq!(newest, id("/c//", "new", Value::Null));
        assert_ne!(newest, id("c/monday.db", "old", Value::Null));
        assert_ne!(newest, id("c/", "old", json!({"revision": 7})));
        let of_timeline = |timeline: &str| {
            let restore = json!({"source": {"pvc": {"claimName": "b"}}, "timeline": timeline});
            restore_id(&cluster(json!({"bootstrap": {"restore": restore}})))
        };
        assert_eq!(of_timeline("0x0A"), of_timeline("a"));
        assert_ne!(of_timeline("a"), of_timeline("b"));
    }

    #[test]
    fn claims_with_data_outlive_a_cluster_with_backups_and_no_member_restarts_for_it() {
        let backup = json!({"destination": {"pvc": {"claimName": "b"}}});
        let plain = Template::with_default_quota(cluster(json!({})).spec.members.without_catalog());
        let mut state =
            ClusterState::parse(include_str!("../../../../testdata/roster-v1.json")).unwrap();
        let member = MemberState::new(
            "c-0".into(),
            Stage::Established,
            plain.clone(),
            Default::default(),
        );
        for (backup, when_deleted, initialized, retained) in [
            (&backup, None, true, true),
            (&backup, Some("Delete"), true, false),
            (&Value::Null, None, true, false),
            (&Value::Null, Some("Retain"), true, true),
            // The next cluster would take blank volumes for members that have lost their data.
            (&backup, None, false, false),
        ] {
            let cluster =
                cluster(json!({"backup": backup, "storage": {"whenDeleted": when_deleted}}));
            state.initialized = initialized;
            let claim = render::volume::claim(&cluster, &state, &member);
            assert_eq!(claim.owner_references().is_empty(), retained);
            assert_eq!(
                Template::with_default_quota(cluster.spec.members.without_catalog()),
                plain
            );
        }
    }
}
