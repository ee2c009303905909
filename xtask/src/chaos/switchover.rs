//! The owner switches a cluster over to its standby, by editing the two manifests.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::Campaign;
use super::cluster::{Switchover, TestCluster};
use super::owner::CLUSTER;
use testkit::harness::condition;

impl Campaign<'_> {
    pub(super) async fn begin_switchover(&self, subject: &TestCluster) -> Result<Value> {
        self.is_followed(subject).await?;
        let standby = subject.standby().context("it has no standby")?;
        let mut record = subject.record();
        let is_grown = record.probe.voters.len() > 1;
        ensure!(record.is_whole() && is_grown, "it is not whole");
        record.switchover = Some(Switchover {
            from: record.cluster_id().context("it never answered")?,
            is_handed_over: false,
        });
        Ok(standby.into())
    }

    /// Takes the next step of a switchover, if one is due. Each may be repeated.
    pub(super) async fn continue_switchover(&self, subject: &TestCluster) -> Result<()> {
        let switchover = subject.record().switchover;
        let Some((switchover, standby)) = switchover.zip(subject.standby()) else {
            return Ok(());
        };
        let (journal, primary) = (&self.shared.journal, subject.primary());
        if switchover.is_handed_over {
            let mut record = subject.record();
            let has_moved = record.probe.voters.iter().any(|it| record.probe.serves(it));
            if has_moved && !record.awaits_successor() {
                journal.say(&subject.name, format!("  {primary} serves"));
                record.switchover = None;
            }
            return Ok(());
        }
        let follow = json!({"source": self.t.s3_location(standby), "promotionToken": null});
        let edit = |standby: Value| json!({"spec": {"standby": standby}});
        self.t.patch(CLUSTER, primary, edit(follow)).await?;
        let token = self.t.get(CLUSTER, primary).await?["status"]["demotionToken"].take();
        let is_new = |token: &&str| subject.record().tokens.iter().all(|used| used != token);
        if let Some(token) = token.as_str().filter(is_new) {
            let promote = edit(json!({"promotionToken": token}));
            self.t.patch(CLUSTER, standby, promote).await?;
            journal.say(&subject.name, format!("  {primary} is demoted"));
            let mut record = subject.record();
            record.tokens.push(token.into());
            record.switchover = Some(Switchover {
                is_handed_over: true,
                ..switchover
            });
        }
        Ok(())
    }

    /// Fails if the cluster has a standby that is not Ready with the primary's data.
    pub(super) async fn is_followed(&self, subject: &TestCluster) -> Result<()> {
        let Some(name) = subject.standby() else {
            return Ok(());
        };
        let standby = self.t.get(CLUSTER, name).await?;
        let (ready, id) = (condition(&standby, "Ready"), subject.record().cluster_id());
        let followed = &standby["status"]["standby"]["clusterID"];
        ensure!(
            ready["status"] == "True" && *followed == json!(id.map(|id| format!("{id:016x}"))),
            "{name} follows {followed}, and says {ready}"
        );
        Ok(())
    }
}
