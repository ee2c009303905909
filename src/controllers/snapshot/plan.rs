//! What becomes of a snapshot, as pure functions of what was observed.

use crate::{
    agent_api::Report,
    api::{
        Artifact, EtcdCluster, EtcdSnapshot, EtcdSnapshotStatus, Location, Reason, SnapshotPhase,
        is_restored_request,
    },
    runtime::{
        backups,
        conditions::{self, Condition},
        job::{Outcome, Progress},
        object::{NoCluster, Refusal},
    },
};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use std::sync::Arc;

const READY: &str = "Ready";
/// A snapshot that began much later than asked would not hold the state that its owner expects.
const START_LIMIT: SignedDuration = SignedDuration::from_mins(15);
/// Other work on the cluster may take long without being stuck.
const QUEUE_LIMIT: SignedDuration = SignedDuration::from_hours(2);
/// One `kubectl apply` may create the snapshot just before its cluster.
const CLUSTER_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// What is known of a snapshot that has no Job.
pub struct Facts<'a> {
    pub snapshot: &'a EtcdSnapshot,
    pub cluster: Result<&'a EtcdCluster, &'a NoCluster>,
    pub operator_image: Option<&'a str>,
    pub has_endpoints: bool,
    pub name_taken: Option<Refusal>,
    /// An EtcdSnapshot that goes first.
    pub ahead: Option<String>,
    /// An EtcdDefrag that is running.
    pub defragmenting: Option<String>,
    pub now: Timestamp,
}

pub enum Step<'a> {
    CreateJob {
        cluster: &'a EtcdCluster,
        folder: &'a Location,
        image: &'a str,
    },
    /// Ask for writes to be stopped.
    Freeze(&'a EtcdCluster, Outcome),
    Report(Outcome),
}

impl Facts<'_> {
    /// Pending for `cause`, and Failed once that has lasted too long.
    pub fn wait(&self, reason: Reason, cause: String) -> Outcome {
        self.wait_up_to(START_LIMIT, reason, cause)
    }

    fn wait_up_to(&self, limit: SignedDuration, reason: Reason, cause: String) -> Outcome {
        let created = self.snapshot.metadata.creation_timestamp.as_ref();
        if created.is_some_and(|created| self.now.duration_since(created.0) > limit) {
            Outcome::new(
                SnapshotPhase::Failed,
                reason,
                format!("gave up after {limit:#}: {cause}"),
            )
        } else {
            Outcome::new(SnapshotPhase::Pending, reason, cause)
        }
    }
}

pub fn start<'a>(facts: &Facts<'a>) -> Step<'a> {
    let name = &facts.snapshot.spec.cluster_ref.name;
    if is_restored_request(facts.snapshot) {
        return Step::Report(Outcome::not_run_again());
    }
    if facts.snapshot.phase() == Some(SnapshotPhase::Started) {
        let message =
            "the Job was deleted before its result was recorded; create another EtcdSnapshot";
        return Step::Report(Outcome::new(
            SnapshotPhase::Failed,
            Reason::SnapshotJobLost,
            message,
        ));
    }
    let Some(image) = facts.operator_image else {
        return Step::Report(Outcome::no_image());
    };
    let cluster = match facts.cluster {
        Ok(cluster) => cluster,
        Err(missing) => {
            let (reason, cause) = missing.explain(name);
            return Step::Report(match missing {
                NoCluster::Absent => facts.wait_up_to(CLUSTER_GRACE, reason, cause),
                NoCluster::Unreadable(_) => Outcome::new(SnapshotPhase::Pending, reason, cause),
            });
        }
    };
    let own_folder = cluster.spec.backup.as_ref().map(|b| &b.destination);
    let Some(folder) = facts.snapshot.spec.destination.as_ref().or(own_folder) else {
        let cause = format!("set spec.destination, or spec.backup of EtcdCluster {name}");
        return Step::Report(facts.wait_up_to(CLUSTER_GRACE, Reason::NoDestination, cause));
    };
    // If the move is cancelled, only the cluster's own folder gets a newer snapshot.
    if facts.snapshot.spec.is_final
        && own_folder.is_none_or(|own| own.folder_id() != folder.folder_id())
    {
        let cause = format!(
            "a final snapshot goes only to the folder in spec.backup of EtcdCluster {name}; \
             set that, leave out spec.destination, and use an EtcdBackupCopy to reach another folder"
        );
        return Step::Report(facts.wait_up_to(CLUSTER_GRACE, Reason::NotOwnFolder, cause));
    }
    let (reason, cause) = if cluster.spec.replicas == 0 {
        (
            Reason::ClusterPaused,
            format!("EtcdCluster {name} is paused; raise its spec.replicas above 0"),
        )
    } else if !cluster.is("Available") || !facts.has_endpoints {
        let condition = cluster
            .condition("Available")
            .filter(|c| c.status != "True");
        let why = condition.map_or("no member serves clients yet", |c| &c.reason);
        (
            Reason::ClusterNotAvailable,
            format!("EtcdCluster {name} is not available ({why})"),
        )
    } else if let Some(refusal) = &facts.name_taken {
        (refusal.job_reason(), refusal.to_string())
    } else if let Some(other) = &facts.ahead {
        let cause = format!("EtcdSnapshot {other} goes into the cluster's folder first");
        return Step::Report(facts.wait_up_to(QUEUE_LIMIT, Reason::Queued, cause));
    } else if let Some(defrag) = &facts.defragmenting {
        let cause = format!("EtcdDefrag {defrag} is running");
        return Step::Report(facts.wait_up_to(QUEUE_LIMIT, Reason::Defragmenting, cause));
    } else if facts.snapshot.spec.is_final && !is_frozen(cluster) {
        let refusal = cluster
            .condition(backups::FROZEN)
            .filter(|c| c.status != "True");
        let cause = refusal.map_or(format!("stopping the writes of EtcdCluster {name}"), |c| {
            c.message.clone()
        });
        let outcome = facts.wait_up_to(QUEUE_LIMIT, Reason::Freezing, cause);
        return match backups::frozen_by(cluster) {
            None if outcome.phase == SnapshotPhase::Pending => Step::Freeze(cluster, outcome),
            _ => Step::Report(outcome),
        };
    } else {
        return Step::CreateJob {
            cluster,
            folder,
            image,
        };
    };
    Step::Report(facts.wait(reason, cause))
}

fn is_frozen(cluster: &EtcdCluster) -> bool {
    backups::frozen_by(cluster).is_some() && cluster.is(backups::FROZEN)
}

/// Snapshots into one of the cluster's own folders go one at a time, oldest first, since each prunes it
/// and a final one must be its newest.
pub fn ahead(
    snapshot: &EtcdSnapshot,
    cluster: &EtcdCluster,
    all: &[Arc<EtcdSnapshot>],
) -> Option<String> {
    let first = &cluster.spec.backup.as_ref()?.destination;
    let own = cluster
        .spec
        .backup_to(snapshot.destination().unwrap_or(first))?;
    let own = own.destination.folder_id();
    let shares = |s: &EtcdSnapshot| s.destination().unwrap_or(first).folder_id() == own;
    let place = |s: &EtcdSnapshot| {
        let waits = s.phase() != Some(SnapshotPhase::Started);
        (waits, s.creation_timestamp(), s.name_any())
    };
    let mut others = all.iter().filter(|other| {
        other.metadata.name != snapshot.metadata.name
            && other.metadata.deletion_timestamp.is_none()
            && other.finished_at().is_none()
            && shares(other)
    });
    let first = others.find(|other| place(other) < place(snapshot))?;
    Some(first.name_any())
}

pub fn follow(
    snapshot: &EtcdSnapshot,
    job: &str,
    progress: Progress,
) -> (Outcome, Option<Artifact>) {
    let mut outcome = Outcome::of(job, &progress, snapshot.ready(), Reason::SnapshotStored);
    let Progress::Succeeded(Some(Report::Snapshot(report))) = progress else {
        return (outcome, None);
    };
    outcome.message = format!("revision {} is stored at {}", report.revision, report.uri);
    if let Some(warning) = report.folder.and_then(|folder| folder.warning) {
        outcome.message += &format!("; retention: {warning}");
    }
    let artifact = Artifact {
        uri: report.uri,
        size_bytes: report.size.try_into().ok(),
        checksum: Some(format!("sha256:{}", report.sha256)),
        revision: Some(report.revision),
        time: Some(conditions::time(report.time)),
        cluster_id: Some(format!("{:0>16}", report.timeline)),
    };
    (outcome, Some(artifact))
}

pub fn status(
    snapshot: &EtcdSnapshot,
    (outcome, artifact): (Outcome, Option<Artifact>),
    now: Timestamp,
) -> EtcdSnapshotStatus {
    let mut status = snapshot.status.clone().unwrap_or_default();
    if outcome.phase.is_final() {
        // The transition time then says when it finished, also where Ready stays false.
        status
            .conditions
            .retain(|condition| condition.type_ != READY);
    }
    let condition = Condition {
        holds: outcome.phase == SnapshotPhase::Complete,
        reason: outcome.reason,
        message: outcome.message,
    };
    conditions::set_ready(
        &mut status.conditions,
        condition,
        outcome.phase == SnapshotPhase::Failed,
        snapshot.metadata.generation,
        now,
    );
    status.phase = Some(outcome.phase);
    status.artifact = artifact;
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use SnapshotPhase::{Failed, Pending};
    use serde_json::{from_value, json};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn snapshot() -> EtcdSnapshot {
        let spec = json!({"clusterRef": {"name": "c"}, "destination": {"pvc": {"claimName": "b"}}});
        from_value(json!({"metadata": {"name": "s", "creationTimestamp": at(0)}, "spec": spec}))
            .unwrap()
    }

    fn cluster(replicas: i32, available: &str) -> EtcdCluster {
        let condition = json!({"type": "Available", "status": available, "reason": "Why", "message": "", "lastTransitionTime": at(0)});
        let spec = json!({"version": "3.5.30", "replicas": replicas});
        from_value(
            json!({"metadata": {"name": "c"}, "spec": spec, "status": {"conditions": [condition]}}),
        )
        .unwrap()
    }

    #[test]
    fn a_job_is_created_once_and_only_for_a_serving_cluster() {
        let unreadable = NoCluster::Unreadable("unknown variant".into());
        let step = |snapshot, cluster, operator_image, second| {
            let facts = Facts {
                snapshot,
                cluster,
                operator_image,
                has_endpoints: true,
                name_taken: None,
                ahead: None,
                defragmenting: None,
                now: at(second),
            };
            match start(&facts) {
                Step::CreateJob { .. } => None,
                Step::Freeze(_, outcome) | Step::Report(outcome) => {
                    Some((outcome.phase, outcome.reason.as_str()))
                }
            }
        };
        let (new, mut started, image) = (snapshot(), snapshot(), Some("operator"));
        started.status = Some(status(&new, follow(&new, "j", Progress::Starting), at(1)));
        let (up, down, paused) = (cluster(3, "True"), cluster(3, "False"), cluster(0, "False"));
        assert_eq!(step(&new, Ok(&up), image, 0), None);
        assert_eq!(
            step(&new, Err(&unreadable), image, 86_400),
            Some((Pending, "ObjectUnreadable"))
        );
        assert_eq!(
            step(&started, Ok(&up), image, 2),
            Some((Failed, "SnapshotJobLost"))
        );
        assert_eq!(
            step(&new, Ok(&up), None, 0),
            Some((Failed, "OperatorImageNotConfigured"))
        );
        assert_eq!(
            step(&new, Err(&NoCluster::Absent), image, 1),
            Some((Pending, "ClusterNotFound"))
        );
        assert_eq!(
            step(&new, Err(&NoCluster::Absent), image, 11),
            Some((Failed, "ClusterNotFound"))
        );
        assert_eq!(
            step(&new, Ok(&down), image, 900),
            Some((Pending, "ClusterNotAvailable"))
        );
        assert_eq!(
            step(&new, Ok(&paused), image, 901),
            Some((Failed, "ClusterPaused"))
        );
    }

    #[test]
    fn a_final_snapshot_queues_and_then_for_writes_to_stop() {
        let (mut last, mut cluster) = (snapshot(), cluster(3, "True"));
        last.spec.is_final = true;
        cluster.metadata.uid = Some("1".into());
        cluster.spec.backup = from_value(json!({"destination": last.spec.destination})).unwrap();
        let step = |cluster: &EtcdCluster, all: &[_], defrag: Option<&str>| {
            let facts = Facts {
                snapshot: &last,
                cluster: Ok(cluster),
                operator_image: Some("operator"),
                has_endpoints: true,
                name_taken: None,
                ahead: ahead(&last, cluster, all),
                defragmenting: defrag.map(String::from),
                now: at(1),
            };
            match start(&facts) {
                Step::CreateJob { .. } => "create",
                Step::Freeze(..) => "freeze",
                Step::Report(outcome) => outcome.reason.as_str(),
            }
        };
        let other = |name: &str| {
            let mut other = snapshot();
            (other.metadata.name, other.spec.destination) = (Some(name.into()), None);
            [Arc::new(other)]
        };
        let mut elsewhere = cluster.clone();
        for backup in [
            json!({"destination": {"pvc": {"claimName": "own"}}}),
            json!(null),
        ] {
            elsewhere.spec.backup = from_value(backup).unwrap();
            assert_eq!(step(&elsewhere, &[], None), "NotOwnFolder");
        }
        assert_eq!(step(&cluster, &other("a"), None), "Queued");
        assert_eq!(step(&cluster, &[], Some("d")), "Defragmenting");
        assert_eq!(step(&cluster, &other("z"), None), "freeze");
        let mark = backups::freeze_mark("s", &cluster);
        cluster
            .annotations_mut()
            .insert(crate::api::names::FROZEN_ANNOTATION.into(), mark);
        assert_eq!(step(&cluster, &[], None), "Freezing");
        let all = &mut cluster.status.as_mut().unwrap().conditions;
        conditions::set(
            all,
            backups::FROZEN,
            Condition::yes(Reason::FinalSnapshot, ""),
            None,
            at(1),
        );
        assert_eq!(step(&cluster, &[], None), "create");
        // A copy of the manifest is another cluster, and not frozen.
        cluster.metadata.uid = Some("2".into());
        assert_eq!(step(&cluster, &[], None), "freeze");
    }

    #[test]
    fn the_cause_outlives_the_pod_and_the_ttl_counts_from_the_failure() {
        let mut snapshot = snapshot();
        let mut apply = |progress, second| {
            let next = status(&snapshot, follow(&snapshot, "j", progress), at(second));
            snapshot.status.replace(next.clone()) != Some(next)
        };
        assert!(apply(Progress::Blocked("no such Secret".into()), 1));
        assert!(!apply(Progress::Blocked("no such Secret".into()), 2));
        assert!(!apply(Progress::Starting, 1800));
        assert!(apply(
            Progress::Failed {
                cause: None,
                summary: "deadline".into()
            },
            1801
        ));
        assert!(
            snapshot
                .ready()
                .unwrap()
                .message
                .ends_with("no such Secret (deadline)")
        );
        assert_eq!(snapshot.finished_at(), Some(at(1801)));
    }
}
