//! A plain kube-apiserver under the documented user.

use super::*;

const KEYS: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Follows the EtcdUser's advice where that needs no other release.
async fn run_on(t: &Harness, version: &str) -> Result<()> {
    let spec = json!({"replicas": 1, "version": version});
    apply_example(t, "cluster-secure.yaml", spec).await?;
    apply_example(t, "user-apiserver.yaml", json!({})).await?;
    let user = t.get(USER, "apiserver").await?;
    let (found, ready) = (condition(&user, SUFFICIENT), condition(&user, "Ready"));
    let advises = ready["message"].to_string().contains("spec.version");
    ensure!(advises == (found["status"] == "False"), "{found} {ready}");

    let mut client = t
        .etcd("secure")
        .with_tls_secret("apiserver")
        .client()
        .await?;
    let needs_root = found["reason"] == "StatusNeedsRoot";
    ensure!(client.status().await.is_err() == needs_root, "{found}");
    ensure!(client.put("/other", "", None).await.is_err());
    let grant_root = async |granted: bool| {
        t.patch(USER, "apiserver", json!({"spec": {"rootRole": granted}}))
            .await?;
        t.wait_ready(USER, "apiserver").await
    };
    if needs_root {
        ensure!(condition(&grant_root(true).await?, SUFFICIENT)["status"] == "True");
    }

    let api = apiserver_of(t, "apiserver", KEYS, &["--etcd-compaction-interval=0"]).await?;
    if found["reason"] == "NoWatchProgress" {
        let maps = api.default.api("ConfigMap")?;
        let first = async {
            next_added(&mut pin!(
                maps.watch(&WatchParams::streaming_lists(), "").await?
            ))
            .await
        };
        let refusal = format!("{:?}", first.await);
        ensure!(refusal.contains("RequestWatchProgress"), "{refusal}");
        store(&api, "ConfigMap", "stored").await?;
    } else {
        serves_in_full(&api).await?;
    }
    ensure!(holds(t, "secure", "/registry/namespaces/default").await?);

    grant_root(false).await?;
    ensure!(client.put("/other", "", None).await.is_err());
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn kube_apiserver_serves_in_full_under_its_user() {
    harness::test(async |t| run_on(t, &tools::etcd(Release::Newest)?.version).await);
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_kube_apiserver_serves_in_full_on_older_releases_or_its_user_says_why_not() -> Result<()> {
    for build in tools::etcds()?.iter().rev().skip(1) {
        harness::test(async |t| run_on(t, &build.version).await);
    }
    Ok(())
}
