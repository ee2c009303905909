//! The owner deletes keys, and has an EtcdKeyRestore bring them back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use etcd_client::{DeleteOptions, GetOptions, Txn, TxnOp};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Campaign;
use super::checks::has_ended;
use super::cluster::TestCluster;
use testkit::harness::condition;
use testkit::{TIMEOUT, wait_for};

pub const KEY_RESTORE: &str = "EtcdKeyRestore";
const KEYS: usize = 20;
/// A person notices an accident only after the log has it.
const TO_NOTICE: Duration = Duration::from_secs(5);

impl Campaign<'_> {
    pub(super) async fn delete_and_restore_keys(
        &self,
        subject: &TestCluster,
        id: usize,
    ) -> Result<Value> {
        let (cluster, prefix) = (subject.primary(), format!("/tenant-{id}/"));
        let recoveries = subject.record().recoveries;
        let accident = async {
            let mut client = self.shared.cache.dial_service(cluster).await?;
            let keys = (0..KEYS).map(|n| format!("{prefix}{n}"));
            let puts = Vec::from_iter(keys.map(|key| TxnOp::put(&*key, &*key, None)));
            let written = client.txn(Txn::new().and_then(puts)).await?;
            let all = Some(DeleteOptions::new().with_prefix());
            let deleted = client.delete(&*prefix, all).await?;
            let headers = written.header().zip(deleted.header());
            let (written, deleted) = headers.context("no header")?;
            anyhow::Ok((written.revision(), deleted.revision()))
        };
        let (written, deleted) = timeout(TO_NOTICE, accident).await??;
        sleep(TO_NOTICE).await;
        let spec = json!({"select": {"prefix": prefix}, "target": {"revision": written}, "asOfRevision": deleted});
        let name = self.request(KEY_RESTORE, cluster, id, spec).await?;
        let requests = &mut subject.record().key_restores;
        requests.extend(name.as_str().map(|name| (name.into(), recoveries)));
        Ok(name)
    }

    /// One that is complete has brought back every key, and none has written a wrong value.
    pub(super) async fn check_key_restores(&self, subject: &TestCluster) -> Result<()> {
        let requests = std::mem::take(&mut subject.record().key_restores);
        for (name, recoveries) in requests {
            let request = self.t.wait(KEY_RESTORE, &name, has_ended).await?;
            let message = &condition(&request, "Ready")["message"];
            (self.shared.journal).say(&subject.name, format!("  {name}: {message}"));
            let prefix = request["spec"]["select"]["prefix"].as_str();
            let found = wait_for("the restored keys", TIMEOUT, || async {
                let mut client = self.shared.cache.dial_service(subject.primary()).await?;
                let all = Some(GetOptions::new().with_prefix());
                Ok(client.get(prefix.context("no prefix")?, all).await?)
            });
            let found = found.await?;
            let is_right = found.kvs().iter().all(|it| it.key() == it.value());
            ensure!(is_right, "{name} has written a wrong value");
            // A recovery may have lost its writes with the disks.
            if request["status"]["phase"] == "Complete" && subject.record().recoveries == recoveries
            {
                let count = found.kvs().len();
                ensure!(count == KEYS, "{name} has restored {count} of {KEYS} keys");
                self.totals.borrow_mut().key_restores += 1;
            }
        }
        Ok(())
    }
}
