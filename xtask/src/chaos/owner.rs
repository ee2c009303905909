//! What the clusters' owner does: asks for them, changes their specs, and recovers lost quorums.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Campaign;
use super::backups::{MIRROR, mirror_folder};
use super::cluster::TestCluster;
use super::schedule::{Action, Change};
use testkit::harness::condition;
use testkit::{TIMEOUT, tools, wait_for};

pub const CLUSTER: &str = "EtcdCluster";
/// The label of what the owner creates beside the clusters.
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
        let sites = self.subjects.iter().flat_map(|subject| {
            (subject.sites.iter()).map(|site| (site, Some(&subject.name).filter(|it| *it != site)))
        });
        for (site, primary) in sites {
            let spec = json!({
                "standby": primary.map(|it| json!({"source": self.t.s3_location(it)})),
                "tls": {"caOverlap": "10s"},
                "storage": {"storageClassName": "fillable", "whenDeleted": "Delete"},
                "resources": {"requests": {"cpu": "10m"}},
                // Often enough for new members to be sent a snapshot, and for compaction to outrun the log.
                "options": {"snapshotCount": 200, "autoCompactionRetention": "30s"},
                "healing": {"replaceAfter": "30s"},
                "maintenance": {"consistencyCheckInterval": "1m"},
                "backup": {
                    "destination": self.t.s3_location(site),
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
            self.t.create_cluster(site, all).await?;
        }
        Ok(())
    }

    /// Says whether the API server took the change.
    pub(super) async fn change(&self, change: Change, action: &Action) -> bool {
        let subject = match self.with_standby() {
            Some(subject) if change == Change::Switchover => subject,
            _ => self.subject(action),
        };
        let (journal, cluster) = (&self.shared.journal, &subject.name);
        let outcome = self.ask_for(change, subject, action.pick).await;
        match &outcome {
            Ok(asked) => journal.say(cluster, format!("{change:?}: {asked}")),
            Err(why) => journal.record(cluster, "missed", format!("{change:?}: {why:#}")),
        }
        outcome.is_ok()
    }

    pub(super) async fn ask_for(
        &self,
        change: Change,
        subject: &TestCluster,
        pick: usize,
    ) -> Result<Value> {
        let (cluster, spec) = (subject.primary(), |spec: Value| json!({"spec": spec}));
        let patch = match change {
            Change::Replicas => spec(json!({"replicas": ([3, 3, 3, 4, 5, 5][pick % 6])})),
            // It only rises: with a lower one, 3.6 can keep a removed member in raft's quorum.
            Change::Options => {
                let count = 200 + self.shared.journal.now() as u64 / 10;
                spec(json!({"options": {"snapshotCount": count}}))
            }
            Change::Version => {
                let [old, new] = tools::upgrade()?.context("there is only one release")?;
                let can_downgrade = new.number() >= [3, 6, 0] && subject.standby().is_none();
                ensure!(old.series() == new.series() || can_downgrade, "one way");
                let is_new = self.t.get(CLUSTER, cluster).await?["spec"]["version"] == new.version;
                let goes_back = is_new && !pick.is_multiple_of(3);
                spec(json!({"version": if goes_back { old } else { new }.version}))
            }
            Change::Labels => {
                spec(json!({"additionalMetadata": {"labels": {"pick": pick.to_string()}}}))
            }
            Change::Storage => {
                let megabytes = 1024 + self.shared.journal.now() as u64;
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
            Change::Mirror => {
                let destination = self.t.s3_location(&mirror_folder(cluster));
                let mirror = json!([{"name": MIRROR, "destination": destination}]);
                let wanted = !pick.is_multiple_of(4);
                let patch = spec(json!({"backup": {"mirrors": wanted.then_some(mirror)}}));
                self.t.patch(CLUSTER, cluster, patch).await?;
                return Ok(wanted.into());
            }
            Change::RestoreKeys => return self.delete_and_restore_keys(subject, pick).await,
            Change::Switchover => return self.begin_switchover(subject).await,
        };
        // Both sites must have the same spec, and so get the changes in the same order.
        let _turn = self.editing.lock().await;
        self.t.patch(CLUSTER, cluster, patch.clone()).await?;
        for other in subject.sites.iter().filter(|site| *site != cluster) {
            let edit = || self.t.patch(CLUSTER, other, patch.clone());
            wait_for("the API server", TIMEOUT, edit).await?;
        }
        Ok(patch)
    }

    pub(super) async fn request(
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

    /// Checks one cluster. Once a quorum of its disks is gone it gets an EtcdRestore, which is
    /// deleted when it has done its work, and made again if it fails.
    pub(super) async fn recover_if_lost(&self, subject: &TestCluster) -> Result<()> {
        let (journal, cluster) = (&self.shared.journal, subject.primary());
        let (lost, old, number) = {
            let record = subject.record();
            let serves = record.probe.pods.values().any(|pod| pod.serves);
            let damaged = !record.destroyed.is_empty() && record.switchover.is_none();
            let lost = damaged && record.whole_disks() < record.probe.quorum() && !serves;
            (lost, record.recovering, record.recoveries)
        };
        let Some(old) = old else {
            if lost {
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
            record.cluster_id() != Some(old) && record.probe.voters.len() >= 3 && !lost
        };
        if phase == "Failed" || (phase == "Complete" && regrown) {
            let message = &condition(&restore, "Ready")["message"];
            journal.say(cluster, format!("  the recovery is {phase}: {message}"));
            self.t.delete("EtcdRestore", &name).await?;
            let mut record = subject.record();
            if record.cluster_id() != Some(old) {
                record.recovering = None;
                match saved(&restore, &record.survivors) {
                    Ok(revision) => drop(record.lost.insert(old, revision)),
                    Err(finding) => record.checker.findings.push(finding.to_string()),
                }
            }
        }
        Ok(())
    }
}

/// The last revision that a recovery must have kept. That is all that a survivor had, unless it says
/// that it skipped that survivor.
fn saved(restore: &Value, survivors: &BTreeMap<String, i64>) -> Result<i64> {
    let reported = restore["status"]["restoredRevision"].as_i64();
    let saved = reported.or(survivors.values().copied().max());
    let saved = saved.context("the recovery reports no revision")?;
    let warnings = restore["status"]["warnings"].to_string();
    let words = Vec::from_iter(warnings.split(|c: char| !c.is_alphanumeric() && c != '-'));
    for (member, had) in survivors {
        ensure!(
            *had <= saved || words.contains(&member.as_str()),
            "the recovery ends at {saved}, though {member} had {had}"
        );
    }
    Ok(saved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_may_lose_only_what_it_reports() {
        let survivors = BTreeMap::from([("a-1".to_owned(), 9)]);
        let checked = |status: Value, survivors| saved(&json!({"status": status}), survivors).ok();
        assert_eq!(
            checked(json!({"restoredRevision": 12}), &survivors),
            Some(12)
        );
        assert_eq!(checked(json!({"restoredRevision": 5}), &survivors), None);
        let warned = json!({"restoredRevision": 5, "warnings": ["a-1 was not read"]});
        assert_eq!(checked(warned, &survivors), Some(5));
        let of_another = json!({"restoredRevision": 5, "warnings": ["a-12 was not read"]});
        assert_eq!(checked(of_another, &survivors), None);
        assert_eq!(checked(json!({}), &survivors), Some(9));
        let nobody = BTreeMap::new();
        assert_eq!(checked(json!({}), &nobody), None);
    }
}
