//! After the faults: each cluster reaches its spec, and holds every write that it acknowledged.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cache::CLUSTER_LABEL;
use super::cluster::{TestCluster, missing};
use super::keys::KEY_RESTORE;
use super::owner::{BY_HAND, CLUSTER, ROTATE_CA};
use super::schedule::Change;
use super::{Campaign, history};
use testkit::harness::{condition, name_of};
use testkit::{TIMEOUT, wait_for, wait_until};

/// The kubelet alone may hold a container back for five minutes.
const CONVERGENCE: Duration = Duration::from_secs(600);

pub(super) fn has_ended(request: &Value) -> bool {
    matches!(
        request["status"]["phase"].as_str(),
        Some("Complete" | "Failed")
    )
}

impl Campaign<'_> {
    pub(super) async fn converge(&self, subject: &TestCluster) -> Result<()> {
        let what = format!("{} to converge", subject.name);
        let version = wait_for(&what, CONVERGENCE, || self.has_converged(subject)).await?;
        let before = std::mem::replace(&mut subject.record().version, version.clone());
        let series = |version: &str| version.rsplit_once('.').map(|it| it.0.to_owned());
        self.totals.borrow_mut().downgrades += usize::from(series(&version) < series(&before));
        Ok(())
    }

    /// Gives the version that it runs.
    async fn has_converged(&self, subject: &TestCluster) -> Result<String> {
        let primary = subject.primary();
        let (probe, is_whole) = {
            let record = subject.record();
            (record.probe.clone(), record.is_whole())
        };
        let voters = &probe.voters;
        ensure!(
            is_whole && probe.faulted.is_empty(),
            "it has not recovered from its faults: {probe:?}"
        );
        ensure!(
            probe.pods.keys().eq(voters) && voters.iter().all(|voter| probe.serves(voter)),
            "not all its Pods vote and serve: {probe:?}"
        );
        let cluster = self.t.get(CLUSTER, primary).await?;
        let version = cluster["spec"]["version"].as_str().unwrap_or_default();
        let ready = condition(&cluster, "Ready");
        ensure!(
            ready["status"] == "True"
                && ready["observedGeneration"] == cluster["metadata"]["generation"]
                && cluster["spec"]["replicas"] == voters.len(),
            "it has {} voters, and says {ready}",
            voters.len()
        );
        let ours = format!("{CLUSTER_LABEL}={primary},!etcd-operator.cozystack.io/kept");
        for (kind, prefix) in [("EtcdMember", ""), ("PersistentVolumeClaim", "data-")] {
            let mut objects = self.t.list(kind, &ours).await?;
            objects.retain(|object| object["metadata"]["deletionTimestamp"].is_null());
            let name = |object: &Value| name_of(object).trim_start_matches(prefix).to_owned();
            let names = BTreeSet::from_iter(objects.iter().map(name));
            ensure!(names == *voters, "{voters:?} have each {kind} of {names:?}");
            let size = |object: &Value| object.pointer("/spec/resources/requests/storage").cloned();
            for size in objects.iter().filter(|_| !prefix.is_empty()).map(size) {
                let wanted = &cluster["spec"]["storage"]["size"];
                ensure!(size.as_ref() == Some(wanted), "a claim has {size:?}");
            }
        }
        for pod in self.t.member_pods(primary).await? {
            let (container, spec) = (&pod["spec"]["containers"][0], &cluster["spec"]);
            let option = format!("\"--snapshot-count={}\"", spec["options"]["snapshotCount"]);
            ensure!(
                container["image"]
                    .to_string()
                    .ends_with(&format!(":v{version}\""))
                    && container["command"].to_string().contains(&option)
                    && pod["metadata"]["labels"]["pick"]
                        == spec["additionalMetadata"]["labels"]["pick"],
                "{} is out of date",
                name_of(&pod)
            );
        }
        for kind in ["EtcdDefrag", "EtcdSnapshot"] {
            for request in self.t.list(kind, BY_HAND).await? {
                let is_ours = request["spec"]["clusterRef"]["name"] == primary;
                ensure!(
                    has_ended(&request) || !is_ours,
                    "{} goes on",
                    name_of(&request)
                );
            }
        }
        self.is_followed(subject).await?;
        Ok(version.into())
    }

    /// The CAs that the cluster's clients are to trust.
    pub(super) async fn trusted(&self, subject: &TestCluster) -> Result<Value> {
        let active_tls = format!("{}-active-tls", subject.name);
        let trusted = self.t.get("Secret", &active_tls).await?["data"]["client-ca.crt"].take();
        ensure!(trusted.is_string(), "{active_tls} has no CA");
        Ok(trusted)
    }

    /// During faults a request may fail. Afterwards each kind must work, and a new CA be in place.
    pub(super) async fn check_requests(
        &self,
        subject: &TestCluster,
        first_ca: &Value,
    ) -> Result<()> {
        let cluster = self.t.get(CLUSTER, &subject.name).await?;
        let rotated = cluster["metadata"]["annotations"][ROTATE_CA].is_string();
        let what = format!("{} to have a new CA if and only if it asked", subject.name);
        let as_asked = || async { Ok(rotated == (self.trusted(subject).await? != *first_ca)) };
        wait_until(&what, TIMEOUT, as_asked).await?;
        for (kind, change) in [
            ("EtcdDefrag", Change::Defragment),
            ("EtcdSnapshot", Change::Snapshot),
            (KEY_RESTORE, Change::RestoreKeys),
        ] {
            let ask = || self.ask_for(change, subject, usize::MAX);
            let name = wait_for(kind, TIMEOUT, ask).await?;
            self.t
                .wait_ready(kind, name.as_str().unwrap_or_default())
                .await?;
        }
        self.check_key_restores(subject).await
    }

    /// What the clients and the probes have shown to be wrong so far.
    pub(super) fn findings(&self, subject: &TestCluster) -> Vec<String> {
        let record = subject.record();
        let successors = record.recoveries + record.tokens.len();
        let violation = history::violation(&record.operations, successors);
        Vec::from_iter(record.checker.findings.iter().cloned().chain(violation))
    }

    /// A write may be missing only if it came after the last revision that a recovery saved.
    pub(super) async fn check_writes(&self, subject: &TestCluster) -> Result<()> {
        let must_hold = subject.record().must_hold();
        let (cache, cluster) = (&self.shared.cache, subject.primary());
        let lacking = wait_for("every member to list its keys", TIMEOUT, || async {
            let mut lacking = Vec::new();
            for pod in cache.members(cluster) {
                let client = cache.dial_member(&pod).await?;
                lacking.push((pod.name, missing(&client, &must_hold).await?));
            }
            Ok(lacking)
        })
        .await?;
        let mut record = subject.record();
        let (_, first) = lacking.first().context("it has no member")?;
        for (member, lacks) in &lacking {
            let lost = lacks.iter().find(|write| {
                (record.lost.get(&write.cluster_id)).is_none_or(|saved| write.revision <= *saved)
            });
            ensure!(
                lost.is_none() && lacks.len() == first.len(),
                "{member} has lost {} acknowledged writes, such as {lost:?}",
                lacks.len()
            );
        }
        record
            .lost_with_quorum
            .extend(first.iter().map(|write| write.value));
        Ok(())
    }
}
