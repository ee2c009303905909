//! Sources other than the cluster's present folder.

use super::*;
use object_store::ObjectStoreExt;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use std::{io::Write, sync::Arc};
use testkit::local::{Order, Signer};
use testkit::{harness, testbed};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// Serves the testbed's MinIO over TLS until the set is dropped. Gives its URL and its CA.
async fn over_tls() -> Result<(String, String, JoinSet<Result<()>>)> {
    let minio = testbed::s3().endpoint.replace("http://", "");
    let host = minio.split(':').next().context("no host")?;
    let issued = Signer::new()?.issue(&Order::new("web", &[host]))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(issued.cert.as_bytes())?],
            PrivateKeyDer::from_pem_slice(issued.key.as_bytes())?,
        )?;
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let (listener, mut server) = (TcpListener::bind((host, 0)).await?, JoinSet::new());
    let url = format!("https://{}", listener.local_addr()?);
    server.spawn(async move {
        loop {
            let (client, minio) = (tls.accept(listener.accept().await?.0), minio.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut client.await?,
                    &mut TcpStream::connect(minio).await?,
                )
                .await
            });
        }
    });
    Ok((url, issued.ca, server))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_zip_behind_a_url_fills_a_new_cluster_and_rolls_one_back() {
    harness::test(async |t| {
        let plain = zstd::decode_all(&include_bytes!("../../../testdata/etcd-3.5.db.zst")[..])?;
        let mut zip = zip::ZipWriter::new_stream(Vec::new());
        zip.start_file("/backup/s", zip::write::SimpleFileOptions::default())?;
        zip.write_all(&plain)?;
        let (zip, key) = (zip.finish()?.into_inner(), format!("{}/s.zip", t.name));
        let sha256 = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &zip));
        testbed::s3()
            .client()?
            .put(&key.as_str().into(), zip.into())
            .await?;
        let (endpoint, ca, _server) = over_tls().await?;
        let url = testbed::s3().presigned(&endpoint, &key).await?;
        t.create_secret("link", &[("url", &format!("{url}\n")), ("ca.crt", &ca)])
            .await?;
        let secret = json!({"name": "link"});
        let source = json!({"url": {"secretRef": secret, "caSecretRef": secret, "sha256": sha256}});

        let as_destination = t
            .create_cluster("c", json!({"backup": {"destination": source}}))
            .await;
        ensure!(format!("{as_destination:?}").contains("a url names one snapshot"));
        t.create_cluster(
            "c",
            json!({"replicas": 1, "bootstrap": {"restore": {"source": source}}}),
        )
        .await?;
        t.wait_ready(CLUSTER, "c").await?;
        let keys = async || {
            let all = Some(GetOptions::new().with_all_keys().with_count_only());
            anyhow::Ok(t.etcd("c").client().await?.get("", all).await?.count())
        };
        let before = keys().await?;
        put(t, "later").await?;
        t.apply_spec(
            RESTORE,
            "back",
            json!({"clusterRef": {"name": "c"}, "source": source}),
        )
        .await?;
        let status = restored(t, "back").await?;
        ensure!(
            status["source"] == format!("{endpoint}/backups/{key}"),
            "{status}"
        );
        ensure!(before > 0 && keys().await? == before);
        let everything = t
            .kubectl(&["get", "etcd,events,pods,configmaps", "-ojson"])
            .await?;
        ensure!(!everything.contains("X-Amz"));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_snapshot_restores_from_the_folder_that_it_was_written_to() {
    harness::test(async |t| {
        let backup =
            |folder| json!({"destination": t.s3_location(folder), "schedule": "0 0 1 1 *"});
        drop(running(t, json!({"replicas": 1, "backup": backup("old")})).await?);
        put(t, "good").await?;
        t.apply_spec("EtcdSnapshot", "s", json!({"clusterRef": {"name": "c"}}))
            .await?;
        let key = format!("{}/{}", t.name, stored_object(t, "s").await?);
        put(t, "bad").await?;
        edit(t, json!({"backup": backup("new")})).await?;
        let (store, decoy) = (testbed::s3().client()?, key.replace("/old/", "/new/"));
        store
            .put(&decoy.as_str().into(), "another object of that name".into())
            .await?;
        let spec = json!({"clusterRef": {"name": "c"}, "snapshotRef": {"name": "s"}});
        t.apply_spec(RESTORE, "back", spec.clone()).await?;
        restored(t, "back").await?;
        all_hold(t, "good").await?;

        let other = include_bytes!("../../../testdata/etcd-3.5.db.zst");
        store
            .put(&key.as_str().into(), other.to_vec().into())
            .await?;
        store
            .delete(&key.replace(".db.zst", ".manifest.json").into())
            .await?;
        t.apply_spec(RESTORE, "replaced", spec).await?;
        let cause = refused(t, "replaced", "RestoreFailed").await?;
        ensure!(cause.contains("its SHA-256 is"), "{cause}");
        Ok(())
    });
}
