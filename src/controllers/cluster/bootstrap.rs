//! What a new cluster must know before its first member starts: whether its backup folder holds
//! backups, and where the claims of an earlier cluster came from. The rules are in `plan/`.

use super::{
    act::{Actor, StepError},
    observation::Observation,
    observe::Objects,
    state::Stage,
    sync::SyncWrite,
};
use crate::{
    agent_api::{InspectJob, Report},
    api::{Backup, EtcdCluster, Reason, names, parse_cluster_id},
    runtime::{
        Context, Key,
        agent_pod::{self, Attachments, StoreUse},
        claim_holder,
        conditions::clipped,
        job::{self, Progress},
        object,
    },
};
use anyhow::{Context as _, Result};
use futures::FutureExt;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use serde_json::json;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub folder: Folder,
    /// A claim says that its data came from this very `bootstrap.restore`.
    pub claims_are_restored: bool,
}

/// What is known of the backup folder of a cluster that would start empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Folder {
    /// The cluster has none, or does not start empty.
    #[default]
    Irrelevant,
    /// No Job looks into it.
    Unchecked,
    Checking,
    /// The Job has not got through so far, for this cause.
    Unreadable(String),
    /// The Job has ended with no answer, and must make way for another.
    Unanswered(String),
    Empty,
    HasBackups {
        uri: String,
    },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error(
        "the PersistentVolumeClaims of an earlier EtcdCluster {cluster} are still here, and their data did not come from this spec.bootstrap.restore; \
         to restore the backup and lose that data, run `kubectl delete pvc -n {namespace} -l {label}={cluster}`; \
         to resume from them, create the EtcdCluster again without spec.bootstrap",
        label = names::CLUSTER_LABEL
    )]
    RetainedClaims { cluster: String, namespace: String },
    #[error("checking that spec.backup.destination holds no backups, before starting empty")]
    Checking,
    #[error(
        "spec.backup.destination cannot be read, and no member starts empty while it may hold backups: {0}; correct the destination or its credentials"
    )]
    Unreadable(String),
    #[error(
        "{uri} holds backups, so this new cluster does not start empty; \
         to fill it from them, create an EtcdRestore or run `kubectl etcd restore {cluster} -n {namespace}`; \
         to start empty, name another folder in spec.backup.destination"
    )]
    BackupsExist {
        uri: String,
        cluster: String,
        namespace: String,
    },
}

impl Hold {
    pub fn reason(&self) -> Reason {
        match self {
            Self::RetainedClaims { .. } => Reason::RetainedClaimsExist,
            Self::Checking => Reason::CheckingBackupFolder,
            Self::Unreadable(_) => Reason::BackupFolderUnreadable,
            Self::BackupsExist { .. } => Reason::BackupsExist,
        }
    }
}

/// The same for all spellings of one `bootstrap.restore`, whatever its credentials.
pub fn restore_id(cluster: &EtcdCluster) -> Option<String> {
    let restore = cluster.spec.restore()?;
    let timeline = restore.timeline.as_deref().and_then(parse_cluster_id);
    let what = json!([restore.source.folder_id(), restore.target, timeline]);
    Some(crate::hash::short(what.to_string(), 8))
}

/// Whether the first members have yet to start, and would do so with no data.
pub fn would_start_empty(observation: &Observation) -> bool {
    let unstarted = observation.state.as_ref().is_some_and(|state| {
        let mut stages = state.members.iter().map(|member_state| &member_state.stage);
        !state.initialized && stages.all(|stage| matches!(stage, Stage::Planned | Stage::Retired))
    });
    unstarted && !observation.spec.restore
}

pub async fn observe(
    context: &Context,
    objects: &Objects,
    observation: &Observation,
) -> Result<Facts> {
    let cluster = &*objects.cluster;
    let claims_are_restored = restore_id(cluster).is_some_and(|id| {
        let mut claims = objects.claims.values();
        claims.any(|claim| claim.annotations().get(names::RESTORED_ANNOTATION) == Some(&id))
    });
    let folder = match &cluster.spec.backup {
        Some(backup) if would_start_empty(observation) => folder(context, cluster, backup).await?,
        _ => Folder::Irrelevant,
    };
    Ok(Facts {
        folder,
        claims_are_restored,
    })
}

async fn folder(context: &Context, cluster: &EtcdCluster, backup: &Backup) -> Result<Folder> {
    let jobs = context.api::<Job>(&Key::of(cluster).namespace);
    let Some(job) = jobs.get_opt(&job_name(context, cluster, backup)).await? else {
        return Ok(Folder::Unchecked);
    };
    if job.metadata.deletion_timestamp.is_some() {
        return Ok(Folder::Checking);
    }
    Ok(finding(job::observe(context, &job).await?))
}

fn finding(progress: Progress) -> Folder {
    // The remedy after it must fit into the condition.
    let short = |cause| clipped(cause, 1600);
    match progress {
        Progress::Starting | Progress::Running => Folder::Checking,
        Progress::Blocked(cause) | Progress::Retrying(cause) => Folder::Unreadable(short(cause)),
        Progress::Failed {
            cause,
            verdict: summary,
        } => Folder::Unanswered(short(cause.unwrap_or(summary))),
        Progress::Succeeded(Some(Report::Inspect(report))) => match report.backups {
            0 => Folder::Empty,
            _ => Folder::HasBackups { uri: report.uri },
        },
        Progress::Succeeded(_) => Folder::Unanswered("the Job left no report".into()),
    }
}

/// An answer counts for one cluster and one destination, and corrected settings get a new Job.
fn job_name(context: &Context, cluster: &EtcdCluster, backup: &Backup) -> String {
    let (spec, image) = (&cluster.spec, &context.settings.operator_image);
    let pulled = (image, &spec.members.image_pull_secrets);
    let inputs = json!([cluster.uid(), backup.destination, spec.agents, pulled]);
    let suffix = format!("inspect-{}", job::fingerprint(&inputs.to_string()));
    job::name(&cluster.name_any(), &suffix)
}

pub async fn inspect_folder(actor: &Actor<'_>) -> Result<(), StepError> {
    let (context, cluster) = (actor.context, &*actor.world.objects.cluster);
    let backup = cluster.spec.backup.as_ref().ok_or(StepError::Stale)?;
    let image = context.settings.operator_image.as_deref().context(
        "spec.backup needs the operator's image: start the manager with --operator-image or OPERATOR_IMAGE",
    )?;
    let mut attached = Attachments::default();
    // A new volume has no file system yet, and gets none if it is mounted read-only.
    let location = attached.store(&backup.destination.as_folder(), StoreUse::Write);
    let (name, work) = (job_name(context, cluster, backup), InspectJob { location });
    let mut job = agent_pod::job(&name, cluster, cluster, &work, attached, image);
    claim_holder::join(context, &mut job).await?;
    actor.create(&job).await
}

/// Deletes the Jobs whose answer is not needed, or will not come.
pub fn sync<'a>(actor: &'a Actor<'a>) -> Vec<SyncWrite<'a>> {
    let (context, cluster) = (actor.context, &*actor.world.objects.cluster);
    let needed = match actor.world.observation.bootstrap.folder {
        Folder::Irrelevant | Folder::Unanswered(_) => None,
        _ => (cluster.spec.backup.as_ref()).map(|backup| job_name(context, cluster, backup)),
    };
    let role = agent_pod::role::<InspectJob>();
    let spent = context
        .jobs
        .of(&Key::of(cluster))
        .into_iter()
        .filter(|job| {
            job.labels().get(names::MEMBER_LABEL) == Some(&role)
                && object::belongs_to(&**job, cluster)
                && job.metadata.name != needed
                && job.metadata.deletion_timestamp.is_none()
        });
    spent
        .map(|job| async move { Ok(object::delete(context, &*job).await?) }.boxed())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        agent_api::InspectReport,
        controllers::cluster::{
            render,
            state::{ClusterState, MemberState},
            template::Template,
        },
    };
    use serde_json::Value;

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
        assert_eq!(finding(counted(0)), Folder::Empty);
        assert!(matches!(finding(counted(2)), Folder::HasBackups { .. }));
        let uncounted = Report::from_message(r#"{"format":1,"inspect":{"uri":"u"}}"#);
        let (cause, summary) = (None, "deadline".into());
        for progress in [
            Progress::Succeeded(uncounted.ok()),
            Progress::Failed {
                cause,
                verdict: summary,
            },
        ] {
            assert!(matches!(finding(progress), Folder::Unanswered(_)));
        }
        let denied = finding(Progress::Retrying("denied".into()));
        assert_eq!(denied, Folder::Unreadable("denied".into()));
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
        let plain = Template::with_default_quota(cluster(json!({})).spec.members);
        let mut state =
            ClusterState::parse(include_str!("../../../testdata/roster-v1.json")).unwrap();
        let member_state = MemberState::new(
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
            let claim = render::volume::claim(&cluster, &state, &member_state);
            assert_eq!(claim.owner_references().is_empty(), retained);
            assert_eq!(Template::with_default_quota(cluster.spec.members), plain);
        }
    }
}
