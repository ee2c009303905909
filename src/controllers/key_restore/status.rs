//! A key restore's status, as pure functions.

use jiff::Timestamp;

use crate::{
    agent_api::{KeyCounts, REFUSED_STATUS, Report},
    api::{
        EtcdKeyRestore, EtcdKeyRestoreStatus, KeyChanges, Reason, ResourceChanges, SnapshotPhase,
    },
    runtime::{
        conditions::{self, Condition},
        job::{Outcome, Progress},
    },
};

pub fn follow(
    request: &EtcdKeyRestore,
    job: &str,
    progress: Progress,
    status: &mut EtcdKeyRestoreStatus,
) -> Outcome {
    let ready = status.conditions.iter().find(|it| it.type_ == "Ready");
    let (reason, lead) = match request.spec.dry_run {
        true => (Reason::DryRun, "Nothing was written. The keys would be"),
        false => (Reason::Restored, "The keys are"),
    };
    let mut outcome = Outcome::of(job, &progress, ready, reason);
    match progress {
        Progress::Succeeded(Some(Report::KeyRestore(report))) => {
            let (counts, revision) = (report.counts, report.restored_revision);
            outcome.message = format!(
                "{lead} restored from revision {revision}: {counts}, {} skipped",
                report.skipped
            );
            let resources = report.resources.into_iter().map(|(resource, counts)| {
                let counts = changes(counts);
                ResourceChanges { resource, counts }
            });
            *status = EtcdKeyRestoreStatus {
                as_of_revision: Some(report.as_of_revision),
                source: Some(report.uri),
                restored_revision: Some(revision),
                counts: changes(counts),
                skipped: report.skipped.try_into().ok(),
                resources: resources.collect(),
                keys: report.keys,
                warnings: report.warnings,
                ..std::mem::take(status)
            };
        }
        Progress::Succeeded(_) => {
            outcome.message = format!("Job {job} succeeded, but its Pod is gone with the report");
        }
        // The Job's own words add nothing to the agent's refusal.
        Progress::Failed {
            cause: Some(cause),
            summary,
        } if summary.contains(&format!("exit code {REFUSED_STATUS} ")) => {
            (outcome.reason, outcome.message) = (Reason::RestoreFailed, cause);
        }
        _ => {}
    }
    outcome
}

fn changes(counts: KeyCounts) -> KeyChanges {
    KeyChanges {
        created: counts.created.try_into().ok(),
        changed: counts.changed.try_into().ok(),
        deleted: counts.deleted.try_into().ok(),
    }
}

pub fn conclude(
    request: &EtcdKeyRestore,
    outcome: &Outcome,
    status: &mut EtcdKeyRestoreStatus,
    now: Timestamp,
) {
    status.phase = Some(outcome.phase);
    let ready = Condition {
        holds: outcome.phase == SnapshotPhase::Complete,
        reason: outcome.reason,
        message: outcome.message.clone(),
    };
    let (failed, generation) = (
        outcome.phase == SnapshotPhase::Failed,
        request.metadata.generation,
    );
    conditions::set_ready(&mut status.conditions, ready, failed, generation, now);
}
