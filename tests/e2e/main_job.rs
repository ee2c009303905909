//! Form a cluster, snapshot it to S3, and restore it into a new one.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use etcd_client::{Client, GetOptions};
use object_store::ObjectStoreExt;
use serde_json::json;
use testkit::harness::{self, Harness, condition};
use testkit::{TIMEOUT, testbed, wait_for};

/// A key, its value, and its create revision, mod revision and version.
type Pair = (Vec<u8>, Vec<u8>, [i64; 3]);

/// One member's own revision and keys.
async fn contents(mut member: Client) -> Result<(i64, Vec<Pair>)> {
    let all = GetOptions::new().with_all_keys().with_serializable();
    let reply = member.get("", Some(all)).await?;
    let pairs = reply.kvs().iter().map(|pair| {
        let history = [pair.create_revision(), pair.mod_revision(), pair.version()];
        (pair.key().to_vec(), pair.value().to_vec(), history)
    });
    Ok((reply.header().unwrap().revision(), pairs.collect()))
}

/// Waits for three healthy voters on three nodes, and gives the cluster's ID.
async fn formed(t: &Harness, name: &str) -> Result<u64> {
    let cluster = t.wait_ready("EtcdCluster", name).await?;
    assert_eq!(condition(&cluster, "Available")["reason"], "QuorumHealthy");
    assert_eq!(cluster["status"]["readyMembers"], 3);

    let pods = t.member_pods(name).await?;
    let nodes = pods.iter().map(|pod| pod["spec"]["nodeName"].as_str());
    assert_eq!(nodes.collect::<BTreeSet<_>>().len(), 3);

    let list = t.etcd(name).client().await?.member_list().await?;
    let voters = list.members().iter().filter(|member| !member.is_learner());
    let mut voters: Vec<_> = voters.map(|member| member.name()).collect();
    voters.sort_unstable();
    assert_eq!(voters, t.members(name).await?);
    Ok(list.header().unwrap().cluster_id())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_snapshot_in_s3_restores_into_a_new_cluster() {
    harness::test(async |t| {
        t.create_cluster("old", json!({})).await?;
        let old_id = formed(t, "old").await?;

        let mut client = t.etcd("old").client().await?;
        for n in 0..60 {
            client
                .put(format!("/key/{}", n % 40), vec![n; 2000], None)
                .await?;
        }
        client.delete("/key/7", None).await?;
        // A linearizable read, after which this member has applied every write.
        client.get("/key/0", None).await?;
        let expected = contents(client.clone()).await?;
        assert_eq!((expected.0, expected.1.len()), (62, 39));

        let spec = json!({"clusterRef": {"name": "old"}, "destination": t.s3_location("backups")});
        t.apply_spec("EtcdSnapshot", "first", spec).await?;
        let snapshot = t.wait_ready("EtcdSnapshot", "first").await?;
        let (s3, key) = (testbed::s3(), format!("{}/backups/first.db", t.name));
        let artifact = &snapshot["status"]["artifact"];
        assert_eq!(snapshot["status"]["phase"], "Complete");
        assert_eq!(artifact["uri"], format!("s3://{}/{key}", s3.bucket));
        assert_eq!(
            artifact["sizeBytes"],
            s3.client()?.head(&key.into()).await?.size
        );
        client.put("/after", "the snapshot", None).await?;

        let restore = json!({"restore": {"source": t.s3_location("backups/first.db")}});
        t.create_cluster("new", json!({"bootstrap": restore}))
            .await?;
        assert_ne!(formed(t, "new").await?, old_id);
        for member in t.members("new").await? {
            wait_for(
                &format!("{member} to hold the snapshot"),
                TIMEOUT,
                || async {
                    let found = contents(t.etcd("new").member(&member).await?).await?;
                    ensure!(
                        found.1 == expected.1 && found.0 >= expected.0 + 1_000_000_000,
                        "{} keys at revision {}",
                        found.1.len(),
                        found.0
                    );
                    Ok(())
                },
            )
            .await?;
        }

        let mut writer = t.etcd("new").writer().await?;
        writer.wait_for_writes(10).await?;
        assert!(writer.finish().await?.acknowledged[0].1 > expected.0);
        Ok(())
    });
}
