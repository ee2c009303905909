//! What the clusters' owner does: asks for them, changes their specs, and recovers the ruined.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Campaign;
use super::schedule::{Act, Change};
use super::subject::Subject;
use testkit::harness::condition;
use testkit::tools::{self, Release};

pub const CLUSTER: &str = "EtcdCluster";
/// The label of what the person creates beside the clusters.
pub const BY_HAND: &str = "testbed.invalid/by-hand";
pub const ROTATE_CA: &str = "etcd-operator.cozystack.io/rotate-ca";
const IDENTITY_SECRET: &str = "age";

impl Campaign<'_> {
    /// The Secrets that the clusters refer to, and that outlive them.
    pub(super) async fn create_secrets(&self) -> Result<()> {
        self.t.secure_spec().await?;
        let identity = [("identity", self.key.identity.as_str())];
        self.t.create_secret(IDENTITY_SECRET, &identity).await
    }

    pub(super) async fn create_clusters(&self) -> Result<()> {
        for subject in &self.subjects {
            let spec = json!({
                "tls": {"caOverlap": "10s"},
                "storage": {"storageClassName": "fillable", "whenDeleted": "Delete"},
                "resources": {"requests": {"cpu": "10m"}},
                // Often enough for joiners to be sent a snapshot, and for compaction to outrun the log.
                "options": {"snapshotCount": 200, "autoCompactionRetention": "30s"},
                "healing": {"replaceAfter": "30s"},
                "maintenance": {"consistencyCheckInterval": "1m"},
                "backup": {
                    "destination": self.t.s3_location(&subject.name),
                    "schedule": "@every 3m",
                    "retention": {"maxCount": 8},
                    "continuous": {"flushInterval": "2s"},
                    "encryption": {
                        "recipients": [self.key.recipient],
                        "identitySecretRef": {"name": IDENTITY_SECRET},
                    },
                },
            });
            let mut all = self.t.secure_spec().await?;
            testkit::harness::merge(&mut all, spec);
            self.t.create_cluster(&subject.name, all).await?;
        }
        Ok(())
    }

    /// Says whether the API server took the change.
    pub(super) async fn change(&self, change: Change, act: &Act) -> bool {
        let (journal, cluster) = (&self.stage.journal, &self.subject(act).name);
        let outcome = self.ask_for(change, cluster, act.pick).await;
        match &outcome {
            Ok(asked) => journal.say(cluster, format!("{change:?}: {asked}")),
            Err(why) => journal.record(cluster, "missed", format!("{change:?}: {why:#}")),
        }
        outcome.is_ok()
    }

    pub(super) async fn ask_for(
        &self,
        change: Change,
        cluster: &str,
        pick: usize,
    ) -> Result<Value> {
        let spec = |spec: Value| json!({"spec": spec});
        let patch = match change {
            Change::Replicas => spec(json!({"replicas": ([3, 3, 3, 4, 5, 5][pick % 6])})),
            Change::Options => spec(json!({"options": {"snapshotCount": 100 + pick % 200}})),
            Change::Version => {
                let release = [Release::Middle, Release::Newest][pick % 2];
                let (other, newest) = (tools::etcd(release)?, tools::etcd(Release::Newest)?);
                // Only a patch release may be taken back.
                let minor = |version: &str| version.rsplit_once('.').map(|(it, _)| it.to_owned());
                ensure!(minor(&other.version) == minor(&newest.version), "one way");
                spec(json!({"version": other.version}))
            }
            Change::Labels => {
                spec(json!({"additionalMetadata": {"labels": {"pick": pick.to_string()}}}))
            }
            Change::Storage => {
                let megabytes = 1024 + self.stage.journal.now() as u64;
                spec(json!({"storage": {"size": format!("{megabytes}Mi")}}))
            }
            Change::RotateCa => json!({"metadata": {"annotations": {ROTATE_CA: pick.to_string()}}}),
            Change::Defragment => {
                let all = json!({"rule": {"all": true}});
                return self.request("EtcdDefrag", cluster, pick, all).await;
            }
            Change::Snapshot => {
                return self.request("EtcdSnapshot", cluster, pick, json!({})).await;
            }
        };
        self.t.patch(CLUSTER, cluster, patch.clone()).await?;
        Ok(patch)
    }

    async fn request(
        &self,
        kind: &str,
        cluster: &str,
        id: usize,
        mut spec: Value,
    ) -> Result<Value> {
        let name = format!("{cluster}-by-hand-{id}");
        spec["clusterRef"] = json!({"name": cluster});
        let object = json!({
            "apiVersion": testkit::harness::API_VERSION,
            "kind": kind,
            "metadata": {"name": name, "labels": {BY_HAND: "true"}},
            "spec": spec,
        });
        self.t.apply_json(object).await?;
        Ok(name.into())
    }

    /// One look at a cluster. Once a quorum of its disks is gone it gets an EtcdRestore, which is
    /// deleted when it has done its work, and made again if it fails.
    pub(super) async fn tend(&self, subject: &Subject) -> Result<()> {
        let (journal, cluster) = (&self.stage.journal, &subject.name);
        let (ruined, old, number) = {
            let record = subject.record();
            let serves = record.census.pods.values().any(|pod| pod.serves);
            let damaged = !record.destroyed.is_empty();
            let ruined = damaged && record.whole_disks() < record.census.quorum() && !serves;
            (ruined, record.recovering, record.recoveries)
        };
        let Some(old) = old else {
            if ruined {
                journal.say(cluster, "  a quorum of disks is gone: recovering");
                let mut record = subject.record();
                let id = record.cluster_id().context("it never answered")?;
                // etcd writes its database a moment after it has served a revision.
                let wiped = record.destroyed.values().copied().fold(f64::MAX, f64::min);
                record.survivors = record.served_by_survivors(wiped - 1.0);
                (record.recovering, record.recoveries) = (Some(id), number + 1);
            }
            return Ok(());
        };
        let name = format!("{cluster}-by-hand-{number}");
        let Some(restore) = self.t.find("EtcdRestore", &name).await? else {
            let recover = json!({"recover": {}, "clusterID": format!("{old:x}")});
            return (self.request("EtcdRestore", cluster, number, recover).await).map(drop);
        };
        let phase = &restore["status"]["phase"];
        let regrown = {
            let record = subject.record();
            record.cluster_id() != Some(old) && record.census.voters.len() >= 3 && !ruined
        };
        if phase == "Failed" || (phase == "Complete" && regrown) {
            let message = &condition(&restore, "Ready")["message"];
            journal.say(cluster, format!("  the recovery is {phase}: {message}"));
            self.t.delete("EtcdRestore", &name).await?;
            let mut record = subject.record();
            if record.cluster_id() != Some(old) {
                record.recovering = None;
                match saved(&restore, &record.survivors) {
                    Ok(revision) => drop(record.ruined.insert(old, revision)),
                    Err(finding) => record.judge.findings.push(finding.to_string()),
                }
            }
        }
        Ok(())
    }
}

/// The last revision that a recovery must have kept. That is all that a survivor had, unless it says
/// that it passed that survivor over.
fn saved(restore: &Value, survivors: &BTreeMap<String, i64>) -> Result<i64> {
    let reported = restore["status"]["restoredRevision"].as_i64();
    let saved = reported.or(survivors.values().copied().max());
    let saved = saved.context("the recovery reports no revision")?;
    let warnings = restore["status"]["warnings"].to_string();
    for (member, had) in survivors {
        ensure!(
            *had <= saved || warnings.contains(member),
            "the recovery ends at {saved}, though {member} had {had}"
        );
    }
    Ok(saved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_is_excused_only_what_it_owns_up_to() {
        let survivors = BTreeMap::from([("a-1".to_owned(), 9)]);
        let judged = |status: Value, survivors| saved(&json!({"status": status}), survivors).ok();
        assert_eq!(
            judged(json!({"restoredRevision": 12}), &survivors),
            Some(12)
        );
        assert_eq!(judged(json!({"restoredRevision": 5}), &survivors), None);
        let warned = json!({"restoredRevision": 5, "warnings": ["a-1 was not read"]});
        assert_eq!(judged(warned, &survivors), Some(5));
        assert_eq!(judged(json!({}), &survivors), Some(9));
        let nobody = BTreeMap::new();
        assert_eq!(judged(json!({}), &nobody), None);
    }
}
