//! Damaged backups, wrong keys, private CAs and bad manifests.

use std::sync::Arc;

use object_store::ObjectStoreExt;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use testkit::harness;
use testkit::local::Pki;
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::edit;

async fn restore(t: &Harness, name: &str, restore: Value, options: Value) -> Result<()> {
    let spec = json!({"replicas": 1, "bootstrap": {"restore": restore}, "options": options});
    t.create_cluster(name, spec).await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_bad_backup_fails_its_restore_test_and_every_restore_says_why() {
    harness::test(async |t| {
        let backup = json!({
            "destination": t.s3_location("c"),
            "schedule": SELDOM,
            "encryption": new_key(t, "age").await?,
        });
        t.create_cluster("c", json!({"replicas": 1, "backup": backup}))
            .await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        let mut client = t.etcd("c").client().await?;
        for key in ["a", "b", "c"] {
            client.put(key, vec![0; 1 << 20], None).await?;
        }
        for name in ["good", "cut"] {
            t.apply_spec(SNAPSHOT, name, json!({"clusterRef": {"name": "c"}}))
                .await?;
            t.wait_ready(SNAPSHOT, name).await?;
            client.put("after", name, None).await?;
        }
        let store = testbed::s3().client()?;
        let newest = stored(t, "c").await?.pop().context("no backup")?;
        let whole = store.get(&newest).await?.bytes().await?;
        store.put(&newest, whole.slice(..400).into()).await?;
        edit(t, json!({"backup": {"verifySchedule": "@every 10s"}})).await?;

        new_key(t, "other").await?;
        let from = |key: &str, identity: &str| json!({"source": t.s3_location(key), "identitySecretRef": {"name": identity}});
        let (good, small) = ("c/good.db.zst.age", json!({"quotaBackendBytes": 2 << 20}));
        restore(t, "cut", from("c/", "age"), json!({})).await?;
        restore(t, "locked", from(good, "other"), json!({})).await?;
        restore(t, "small", from(good, "age"), small).await?;
        for (name, cause) in [
            ("cut", good),
            ("locked", "wrong age identity"),
            ("small", "raise the quota"),
        ] {
            complains(t, name, "Available", cause).await?;
            t.delete(CLUSTER, name).await?;
        }

        complains(t, "c", HEALTHY, "the last good backup is").await?;
        assert_eq!(metric(t, "verify_failed").await?, Some(1.0));
        store.put(&newest, whole.into()).await?;
        t.wait_condition(CLUSTER, "c", (HEALTHY, "True")).await?;
        assert_eq!(metric(t, "verify_failed").await?, Some(0.0));
        Ok(())
    });
}

/// Puts TLS in front of the testbed's MinIO until the test ends, and returns the endpoint.
async fn serve_tls(pki: &Pki) -> Result<String> {
    let upstream = testbed::s3().endpoint.replace("http://", "");
    let host = upstream.split(':').next().unwrap_or_default();
    let identity = pki.issue("s3", &[host])?;
    let chain = vec![CertificateDer::from_pem_file(&identity.cert)?];
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(&identity.key)?)?;
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((host, 0)).await?;
    let endpoint = format!("https://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (client, upstream) = (acceptor.accept(client), upstream.clone());
            tokio::spawn(async move {
                let (mut client, mut minio) = (client.await?, TcpStream::connect(upstream).await?);
                tokio::io::copy_bidirectional(&mut client, &mut minio).await
            });
        }
    });
    Ok(endpoint)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_private_ca_is_trusted_only_when_asked() {
    harness::test(async |t| {
        let pki = Pki::new()?;
        let endpoint = serve_tls(&pki).await?;
        let ca = std::fs::read_to_string(pki.ca())?;
        t.create_secret("ca", &[("ca.crt", &ca)]).await?;
        t.create_cluster("c", json!({"replicas": 1})).await?;
        let location = |key, (field, value): (&str, Value)| {
            let mut location = t.s3_location(key);
            location["s3"]["endpoint"] = endpoint.as_str().into();
            location["s3"][field] = value;
            location
        };
        let trusting = ("caSecretRef", json!({"name": "ca"}));
        for (name, setting) in [
            ("strict", ("checksum", "sha256".into())),
            ("careless", ("insecureSkipVerify", true.into())),
            ("trusting", trusting.clone()),
        ] {
            let spec = json!({"clusterRef": {"name": "c"}, "destination": location("c", setting)});
            t.apply_spec(SNAPSHOT, name, spec).await?;
        }
        t.wait_ready(SNAPSHOT, "careless").await?;
        t.wait_ready(SNAPSHOT, "trusting").await?;
        let refused = |s: &Value| s["status"].to_string().contains("certificate");
        t.wait(SNAPSHOT, "strict", refused).await?;

        // The keys of the Secret win, so the account's own identity is not looked for.
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}});
        t.apply_json(account).await?;
        let mut source = location("c/trusting.db", trusting);
        source["serviceAccountName"] = "reader".into();
        restore(t, "new", json!({"source": source}), json!({})).await?;
        let account = |name| move |pod: &Value| pod["spec"]["serviceAccountName"] == name;
        t.wait("Pod", "new-0", account("reader")).await?;
        t.wait_ready(CLUSTER, "new").await?;
        t.wait("Pod", "new-0", account("default")).await.map(drop)
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn admission_refuses_backups_that_cannot_work() {
    harness::test_without_manager(testbed::Access::Shared, async |t| {
        let pvc = json!({"pvc": {"claimName": "b", "subPath": "c/"}});
        let both = json!({"pvc": pvc["pvc"], "gcs": {"bucket": "b"}});
        let keyless = json!({"gcs": {"bucket": "b"}});
        let blind = json!({"destination": pvc, "verifySchedule": "@daily", "encryption": {"recipients": ["age1x"]}});
        let secret =
            json!({"destination": pvc, "encryption": {"recipients": ["AGE-SECRET-KEY-1X"]}});
        let vague = json!({"restore": {"source": pvc, "target": {}}});
        let zoneless = json!({"restore": {"source": pvc, "target": {"time": "2026-12-25 10:00"}}});
        for (spec, cause) in [
            (
                json!({"backup": {"destination": both}}),
                "exactly one of s3",
            ),
            (
                json!({"backup": {"destination": keyless}}),
                "needs a credentialsSecretRef",
            ),
            (
                json!({"backup": blind}),
                "needs encryption.identitySecretRef",
            ),
            (json!({"backup": secret}), "age1"),
            (
                json!({"bootstrap": vague}),
                "exactly one of revision and time",
            ),
            (json!({"bootstrap": zoneless}), "date-time"),
        ] {
            let refusal = format!("{:#}", t.create_cluster("c", spec).await.unwrap_err());
            assert!(refusal.contains(cause), "{refusal}");
        }
        Ok(())
    });
}
