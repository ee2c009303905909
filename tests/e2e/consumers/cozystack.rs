//! What Cozystack's etcd chart installs, and what its backup driver does.

use super::*;
use testkit::local::{KeyForm, Order, Signer};
use testkit::wait_until;

const NAME: &str = "etcd";

/// With the chart's names, which lack `etcd-client` and the cluster domain.
async fn issue_certificates(t: &Harness) -> Result<Issued> {
    let services = ["etcd", "*.etcd", "*.etcd-headless"].map(|it| format!("{it}.{}.svc", t.name));
    let names = [
        &services[..],
        &["etcd", "localhost", "127.0.0.1"].map(String::from),
    ]
    .concat();
    let (ca, peer_ca) = (Signer::new()?, Signer::new()?);
    for (secret, ca, order) in [
        ("etcd-server-tls", &ca, Order::new("etcd-server", &names)),
        ("etcd-peer-tls", &peer_ca, Order::new("etcd-peer", &names)),
        ("etcd-client-tls", &ca, Order::client("root")),
    ] {
        let issued = ca.issue(&Order {
            key: KeyForm::RsaPkcs1,
            ..order
        })?;
        t.create_secret(secret, &issued.values()).await?;
    }
    ca.issue(&Order::client("tenant"))
}

async fn back_up(t: &Harness) -> Result<Value> {
    let mut location = t.s3_location("backups");
    let spec = json!({"clusterRef": {"name": NAME}, "destination": location});
    t.apply_spec("EtcdSnapshot", "job", spec).await?;
    let done = t
        .wait("EtcdSnapshot", "job", |it| {
            it["status"]["phase"] == "Complete"
        })
        .await?;
    let uri = done["status"]["artifact"]["uri"]
        .as_str()
        .context("no URI")?;
    let bucket = format!("s3://{}/", testkit::testbed::s3().bucket);
    location["s3"]["key"] = uri.strip_prefix(&bucket).context("another bucket")?.into();
    Ok(location)
}

async fn restore(t: &Harness, source: Value) -> Result<()> {
    let mut spec = t.get(CLUSTER, NAME).await?["spec"].take();
    t.delete(CLUSTER, NAME).await?;
    wait_until("the cluster and its claims to go", TIMEOUT, || async {
        let claims = t
            .list("PersistentVolumeClaim", "app.kubernetes.io/instance=etcd")
            .await?;
        Ok(claims.is_empty() && t.find(CLUSTER, NAME).await?.is_none())
    })
    .await?;
    spec["bootstrap"] = json!({"restore": {"source": source}});
    t.apply_spec(CLUSTER, NAME, spec).await?;
    t.wait_condition(CLUSTER, NAME, ("Available", "True"))
        .await
        .map(drop)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_cozystacks_cluster_is_backed_up_and_restored_under_a_running_apiserver() {
    harness::test(async |t| {
        let tenant = issue_certificates(t).await?;
        let version = json!({"version": tools::etcd(Release::Newest)?.version});
        let objects = apply_example(t, "consumers/cozystack.yaml", version).await?;
        let service = t.get("Service", "etcd-headless").await?;

        // What its monitors and its autoscaler select.
        let selector = t.get(CLUSTER, NAME).await?["status"]["selector"].take();
        let monitored = "app.kubernetes.io/name=etcd,app.kubernetes.io/instance=etcd,\
                         app.kubernetes.io/managed-by=etcd-operator,cozystack.io/service=etcd";
        for selector in [monitored, selector.as_str().context("no selector")?] {
            ensure!(t.list("Pod", selector).await?.len() == 3, "{selector}");
        }
        let endpoint = format!("https://etcd.{}.svc:2379", t.name);
        let flags = ["--etcd-prefix=/tenant", "--etcd-compaction-interval=0"];
        let api = ApiServer::with_certificate(&endpoint, &tenant, &flags).await?;
        serves_in_full(&api).await?;

        store(&api, "ConfigMap", "early").await?;
        let backup = back_up(t).await?;
        store(&api, "ConfigMap", "late").await?;
        restore(t, backup).await?;
        let (maps, cached) = (
            api.default.api("ConfigMap")?,
            kube::api::ListParams::default().match_any(),
        );
        wait_for(
            "the API server's cache to show the backup",
            TIMEOUT,
            || async {
                let names = Vec::from_iter(
                    maps.list(&cached)
                        .await?
                        .into_iter()
                        .filter_map(|it| it.metadata.name),
                );
                let has = |name: &str| names.iter().any(|it| it == name);
                ensure!(has("early") && !has("late"), "{names:?}");
                Ok(())
            },
        )
        .await?;

        // The release is resumed, with a manifest that has no bootstrap.
        t.wait_ready(CLUSTER, NAME).await?;
        let params = kube::api::PatchParams::apply("helm").force();
        t.api(CLUSTER)?
            .patch(NAME, &params, &kube::api::Patch::Apply(&objects[0]))
            .await?;
        serves_in_full(&api).await?;
        ensure!(t.get("Service", "etcd-headless").await? == service);
        Ok(())
    });
}
