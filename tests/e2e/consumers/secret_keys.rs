//! HyperShift, vcluster and Cilium, which read a Secret under keys of their own.

use super::*;
use etcd_client::PutOptions;

const ETCD_CLIENT: [&str; 3] = ["etcd-client-ca.crt", "etcd-client.crt", "etcd-client.key"];

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_hypershifts_apiserver_serves_with_its_secret() {
    harness::test(async |t| {
        apply_example(t, "consumers/hypershift.yaml", one_member(Release::Middle)?).await?;
        let flags = ["--etcd-prefix=kubernetes.io", "--storage-backend=etcd3"];
        let api = apiserver_of(t, "hosted-etcd", ETCD_CLIENT, &flags).await?;
        serves_in_full(&api).await?;
        ensure!(holds(t, "hosted", "/kubernetes.io/namespaces/default").await?);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_vclusters_apiserver_serves_and_compacts_with_its_secret() {
    harness::test(async |t| {
        apply_example(t, "consumers/vcluster.yaml", one_member(Release::Middle)?).await?;
        let keys = [
            "ca.crt",
            "apiserver-etcd-client.crt",
            "apiserver-etcd-client.key",
        ];
        // vcluster leaves compaction on, at 5 minutes.
        let api =
            apiserver_of(t, "vcluster-etcd", keys, &["--etcd-compaction-interval=5s"]).await?;
        let compacts = || holds(t, "virtual", "compact_rev_key");
        testkit::wait_until("a compaction", TIMEOUT, compacts).await?;
        serves_in_full(&api).await?;
        ensure!(holds(t, "virtual", "/registry/namespaces/default").await?);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn ciliums_secret_has_its_keys_and_follows_a_change_of_them() {
    harness::test(async |t| {
        const SECRET: &str = "cilium-etcd-secrets";
        apply_example(t, "consumers/cilium.yaml", one_member(Release::Middle)?).await?;
        let as_holder = async |keys| {
            let tls = certificate(t, SECRET, keys).await?.client_tls();
            t.etcd("kvstore").with_tls(tls).client().await
        };
        let mut agent = as_holder(ETCD_CLIENT).await?;
        ensure!(entry(t, SECRET, "tls.key").await.is_err());
        agent.status().await?;
        let lease = PutOptions::new().with_lease(agent.lease_grant(600, None).await?.id());
        agent.put("cilium/.initlock/1", "", Some(lease)).await?;
        ensure!(agent.put("other", "", None).await.is_err());

        let rename = async |keys: Value| {
            t.patch(USER, "cilium", json!({"spec": {"secretKeys": keys}}))
                .await
        };
        for (keys, cause) in [
            (json!({"ca": "etcd-client.crt"}), "three different names"),
            (json!({"key": "password"}), "choose another name"),
            (json!({"key": "..data"}), "should match"),
        ] {
            let refusal = format!("{:?}", rename(keys).await);
            ensure!(refusal.contains(cause), "{refusal}");
        }
        rename(json!({"cert": null, "key": "client.pem"})).await?;
        t.wait_ready(USER, "cilium").await?;
        let mut renamed = as_holder([ETCD_CLIENT[0], "tls.crt", "client.pem"]).await?;
        ensure!(entry(t, SECRET, ETCD_CLIENT[2]).await.is_err());
        for client in [&mut agent, &mut renamed] {
            ensure!(client.get("cilium/.initlock/1", None).await?.count() == 1);
        }

        let optional = json!({"tls": {"client": {"managed": {"requireClientCert": false}}}});
        t.patch(CLUSTER, "kvstore", json!({"spec": optional}))
            .await?;
        let user = t
            .wait_condition(USER, "cilium", ("Ready", "SecretKeyMissing"))
            .await?;
        ensure!(
            condition(&user, "Ready")["message"]
                .to_string()
                .contains("client.pem")
        );
        Ok(())
    });
}
