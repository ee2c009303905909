//! A password without TLS, as the users of Bitnami's chart have.

use super::*;
use crate::support::{archived, change, edit, events, last_revision, stored_object};
use harness::ROOT_SECRET;

async fn lets_anybody_in(t: &Harness, cluster: &str) -> Result<bool> {
    match t.etcd(cluster).dial_service().await?.get("key", None).await {
        Err(error) if error.to_string().contains("user name is empty") => Ok(false),
        outcome => Ok(outcome.map(|_| true)?),
    }
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_password_works_without_tls_only_where_that_is_allowed() {
    harness::test(async |t| {
        apply_example(t, "consumers/apisix.yaml", one_member(Release::Newest)?).await?;
        let endpoint = format!("http://gateway-client.{}.svc:2379", t.name);
        ensure!(entry(t, "apisix-etcd", "endpoints").await? == endpoint);
        let password = entry(t, "apisix-etcd", "password").await?;
        let mut apisix = t
            .etcd("gateway")
            .with_login("apisix", &password)
            .client()
            .await?;
        apisix.put("/apisix/routes/1", "{}", None).await?;
        ensure!(apisix.put("/other", "", None).await.is_err());
        ensure!(!lets_anybody_in(t, "gateway").await?);
        let members = apisix.member_list().await?;
        ensure!(members.members()[0].peer_urls()[0].starts_with("https:"));

        let unsaid = json!({"spec": {"auth": {"allowPlaintext": null}}});
        let refusal = format!("{:?}", t.patch(CLUSTER, "gateway", unsaid).await);
        ensure!(refusal.contains("set auth.allowPlaintext"), "{refusal}");

        let spec =
            json!({"clusterRef": {"name": "gateway"}, "destination": t.s3_location("manual")});
        t.apply_spec("EtcdSnapshot", "now", spec).await?;
        t.wait_ready("EtcdSnapshot", "now").await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_plaintext_login_outlasts_scaling_a_new_password_a_restore_and_tls() {
    harness::test(async |t| {
        let mut auth = t.secure_spec().await?["auth"].take();
        auth["allowPlaintext"] = true.into();
        let plain = json!({"tls": {"peer": {"managed": {}}}, "auth": auth});
        t.create_cluster("c", plain.clone()).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let continuous = json!({"flushInterval": "200ms"});
        let backup = json!({"destination": t.s3_location("c"), "schedule": "0 0 1 1 *", "continuous": continuous});
        change(t, json!({"replicas": 4, "backup": backup})).await?;
        change(t, json!({"replicas": 3})).await?;

        t.create_secret(ROOT_SECRET, &[("password", "second")])
            .await?;
        let root = t.etcd("c").with_login("root", "second");
        let writes = root.writer().await?.stop().await?;
        archived(t, last_revision(&writes)?).await?;
        t.apply_spec("EtcdSnapshot", "now", json!({"clusterRef": {"name": "c"}}))
            .await?;
        let mut copy = plain;
        copy["replicas"] = 1.into();
        copy["bootstrap"] =
            json!({"restore": {"source": t.s3_location(&stored_object(t, "now").await?)}});
        t.create_cluster("copy", copy).await?;
        t.wait_ready(CLUSTER, "copy").await?;
        t.etcd("copy")
            .with_login("root", "second")
            .verify(&writes)
            .await?;
        t.delete(CLUSTER, "copy").await?;

        let tls = |client: Value, allowed: bool| json!({"tls": {"client": client}, "auth": {"allowPlaintext": allowed}, "backup": null});
        change(t, tls(json!({"managed": {}}), false)).await?;
        root.verify(&writes).await?;
        change(t, tls(Value::Null, true)).await?;
        root.verify(&writes).await?;
        ensure!(!lets_anybody_in(t, "c").await?);
        ensure!(events(t, "DisablingAuth").await?.is_empty());

        edit(t, json!({"auth": null})).await?;
        testkit::wait_until("authentication to go off", TIMEOUT, || {
            lets_anybody_in(t, "c")
        })
        .await
    });
}
