//! S3's options, the quirks of compatible stores, and a bad link.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use object_store::client::HttpRequest;
use tempfile::TempDir;
use testkit::local::{Etcd, Minio, Pki, S3Server};

use crate::proxy::{Action, Proxy};
use crate::support::{Store, fill, unfinished_uploads};

/// One etcd below the size of a part and one above.
async fn small_and_large() -> Result<[(Etcd, i64); 2]> {
    let (small, large) = tokio::try_join!(Etcd::start(), Etcd::start())?;
    let revisions = (fill(&small, 0).await?, fill(&large, 6).await?);
    Ok([(small, revisions.0), (large, revisions.1)])
}

async fn round_trips(store: &Store, sources: &[(Etcd, i64)], folder: &str) -> Result<()> {
    for (index, (etcd, revision)) in sources.iter().enumerate() {
        store
            .snapshot(etcd, folder, &index.to_string())
            .uploads()
            .await
            .context(folder.to_owned())?;
        assert_eq!(
            store
                .restore(&format!("{folder}/{index}.db"))
                .restores()
                .await?
                .revision,
            *revision
        );
    }
    Ok(())
}

fn has_header(request: &HttpRequest, part: &str) -> bool {
    request
        .headers()
        .keys()
        .any(|name| name.as_str().contains(part))
}

#[tokio::test]
async fn one_setting_suits_ceph_and_object_lock() -> Result<()> {
    let (minio, sources, pki) = (Minio::start().await?, small_and_large().await?, Pki::new()?);
    let s3 = &minio.s3;
    // As an older Ceph: no trailers, no checksums, and here no conditional writes either.
    let ceph = |request: &mut HttpRequest| match request {
        _ if has_header(request, "trailer") || has_header(request, "checksum") => {
            Action::Refuse(400, "InvalidArgument")
        }
        _ if has_header(request, "if-none-match") => Action::Refuse(501, "NotImplemented"),
        _ => Action::Pass,
    };
    let ceph = Proxy::start_tls(&s3.endpoint, &pki.loopback("ceph")?, ceph).await?;
    let store = Store::s3(s3).with("S3_ENDPOINT", &ceph.url);
    round_trips(
        &store.with("STORE_CA_PATH", pki.ca().display()),
        &sources,
        "private-ca",
    )
    .await?;
    round_trips(
        &store.with("STORE_INSECURE_SKIP_VERIFY", true),
        &sources[..1],
        "skip-verify",
    )
    .await?;
    store
        .restore("private-ca/0.db")
        .fails("certificate is not trusted")
        .await?;
    let other = Pki::new()?;
    store
        .with("STORE_CA_PATH", other.ca().display())
        .restore("private-ca/0.db")
        .fails("certificate is not trusted")
        .await?;

    s3.request(
        "PUT",
        "locked",
        &[("x-amz-bucket-object-lock-enabled", "true")],
        "",
    )
    .await?;
    let lock = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
        <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";
    s3.request("PUT", "locked?object-lock=", &[], lock).await?;
    // MinIO is more lenient than AWS, which refuses such a write. One object also cannot be deleted.
    let aws = |request: &mut HttpRequest| match request.method().as_str() {
        "PUT" if !has_header(request, "x-amz-checksum-") => Action::Refuse(
            400,
            "InvalidRequest: Content-MD5 OR x-amz-checksum- is required",
        ),
        "DELETE" if request.uri().path().ends_with("/held.db") => {
            Action::Refuse(403, "ObjectLocked")
        }
        _ => Action::Pass,
    };
    let aws = Proxy::start(&s3.endpoint, aws).await?;
    let store = Store {
        root: "s3://locked".into(),
        ..Store::s3(s3)
    }
    .with("S3_ENDPOINT", &aws.url)
    .with("BACKUP_LINEAGE", "one");
    let etcd = &sources[0].0;
    store
        .with("S3_CHECKSUM", "none")
        .snapshot(etcd, "f", "refused")
        .fails("x-amz-checksum")
        .await?;
    round_trips(&store, &sources, "f").await?;
    assert!(
        s3.request("HEAD", "locked/f/1.db", &[], "")
            .await?
            .contains("COMPLIANCE")
    );
    store
        .with("S3_CHECKSUM", "sha256")
        .snapshot(etcd, "f", "held")
        .uploads()
        .await?;
    let folder = store
        .snapshot(etcd, "f", "newest")
        .args(["--max-count=1"])
        .uploads()
        .await?
        .folder
        .context("no report")?;
    assert!(
        folder
            .warning
            .context("no warning")?
            .contains("held.db: the store answered 403 ObjectLocked")
    );
    // The last is another timeline's, which this one has not replaced.
    assert_eq!(store.backups("f").await?, ["newest", "held", "1"]);
    Ok(())
}

#[tokio::test]
async fn a_part_altered_on_a_plain_link_never_becomes_a_backup() -> Result<()> {
    let (minio, etcd) = (Minio::start().await?, Etcd::start().await?);
    fill(&etcd, 6).await?;
    let alter = |request: &mut HttpRequest| {
        let is_spared = request.uri().path().contains("/spared");
        let body = request.body().as_bytes();
        if let Some(part) = body.filter(|body| body.len() > 1 << 20 && !is_spared) {
            let mut part = part.to_vec();
            part[9999] ^= 1;
            *request.body_mut() = part.into();
        }
        Action::Pass
    };
    let proxy = Proxy::start(&minio.s3.endpoint, alter).await?;
    let store = Store::s3(&minio.s3).with("S3_ENDPOINT", &proxy.url);
    store
        .snapshot(&etcd, "f", "s")
        .fails("SHA256Mismatch")
        .await?;
    assert_eq!(
        (
            store.names("f").await?,
            unfinished_uploads(&minio.s3).await?
        ),
        (vec![], 0)
    );
    store.snapshot(&etcd, "spared", "s").uploads().await?;
    store.restore("spared/").restores().await?;
    Ok(())
}

#[tokio::test]
async fn either_addressing_style_and_server_side_encryption() -> Result<()> {
    let (minio, sources) = (S3Server::full_minio().await?, small_and_large().await?);
    let s3 = &minio.s3;
    for (path_style, host) in [
        (true, S3Server::DOMAIN.to_owned()),
        (false, format!("{}.{}", s3.bucket, S3Server::DOMAIN)),
    ] {
        let only_one_style = move |request: &mut HttpRequest| {
            if request.headers()["host"] == host {
                Action::Pass
            } else {
                Action::Refuse(400, "WrongStyle")
            }
        };
        // As the agent's HTTP proxy, it also saves these names from needing DNS.
        let proxy = Proxy::start(&s3.endpoint, only_one_style).await?;
        let store = Store::s3(s3)
            .with("HTTP_PROXY", &proxy.url)
            .with("S3_ENDPOINT", format!("http://{}", S3Server::DOMAIN));
        round_trips(
            &store.with("S3_FORCE_PATH_STYLE", path_style),
            &sources,
            &path_style.to_string(),
        )
        .await?;
        store
            .with("S3_FORCE_PATH_STYLE", !path_style)
            .restore("true/0.db")
            .fails("WrongStyle")
            .await?;
    }
    for (folder, kind, key) in [("s3", "AES256", ""), ("kms", "aws:kms", S3Server::KMS_KEY)] {
        round_trips(
            &Store::s3(s3)
                .with("S3_SERVER_SIDE_ENCRYPTION", kind)
                .with("S3_KMS_KEY_ID", key),
            &sources,
            folder,
        )
        .await?;
        for object in ["0.db", "1.db", "1.manifest.json"] {
            let headers = s3
                .request("HEAD", &format!("{}/{folder}/{object}", s3.bucket), &[], "")
                .await?;
            assert!(headers.contains(kind) && headers.contains(key), "{headers}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_request_survives_every_kind_of_fault() -> Result<()> {
    let (minio, etcd) = (Minio::start().await?, Etcd::start().await?);
    let sources = [fill(&etcd, 6).await.map(|revision| (etcd, revision))?];
    let resumed = Arc::new(AtomicUsize::new(0));
    let faults = [
        Action::Refuse(503, "SlowDown"),
        Action::Refuse(500, "InternalError"),
        Action::Refuse(429, ""),
        Action::DropRequest,
        Action::DropReply,
        Action::CutReply,
    ];
    for (index, fault) in faults.into_iter().enumerate() {
        let (mut tries, resumed) = (HashMap::new(), resumed.clone());
        let every_other_try = move |request: &mut HttpRequest| {
            let range = request
                .headers()
                .get("range")
                .and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-'));
            if range.is_some_and(|(start, _)| start.parse::<u64>().unwrap() % (3 << 20) != 0) {
                resumed.fetch_add(1, Relaxed);
            }
            let fails = tries
                .entry(format!(
                    "{} {} {:?}",
                    request.method(),
                    request.uri(),
                    range.map(|range| range.1)
                ))
                .or_insert(false);
            *fails = !*fails;
            if *fails { fault.clone() } else { Action::Pass }
        };
        let proxy = Proxy::start(&minio.s3.endpoint, every_other_try).await?;
        let folder = format!("fault-{index}");
        round_trips(
            &Store::s3(&minio.s3).with("S3_ENDPOINT", &proxy.url),
            &sources,
            &folder,
        )
        .await?;
        assert_eq!(
            Store::s3(&minio.s3).names(&folder).await?,
            ["0.db", "0.manifest.json"]
        );
    }
    assert!(
        resumed.load(Relaxed) > 0,
        "no download went on from where it was cut"
    );

    // A store that dies half-way is not a damaged backup.
    let dying = |request: &mut HttpRequest| match request.headers().get("range") {
        Some(range) if !range.as_bytes().starts_with(b"bytes=0-") => {
            Action::Refuse(503, "ServiceUnavailable")
        }
        _ => Action::Pass,
    };
    let proxy = Proxy::start(&minio.s3.endpoint, dying).await?;
    Store::s3(&minio.s3)
        .snapshot(&sources[0].0, "zstd", "s")
        .args(["--compression=zstd"])
        .uploads()
        .await?;
    let store = Store::s3(&minio.s3)
        .with("S3_ENDPOINT", &proxy.url)
        .with("STORE_RETRY_FOR", "300ms");
    assert!(
        !store
            .restore("zstd/")
            .fails("503 ServiceUnavailable")
            .await?
            .contains("damaged")
    );
    // Two faults lose the answers to starts, whose uploads no client can know of.
    assert!(unfinished_uploads(&minio.s3).await? <= 2);
    Ok(())
}

#[tokio::test]
async fn ambient_credentials_are_used_only_when_asked_for() -> Result<()> {
    let (minio, etcd, scratch) = (Minio::start().await?, Etcd::start().await?, TempDir::new()?);
    let token = scratch.path().join("token");
    std::fs::write(&token, "pod-token")?;
    let keys = serde_json::json!({"AccessKeyId": minio.s3.access_key, "SecretAccessKey": minio.s3.secret_key, "Token": "", "Expiration": "2999-01-01T00:00:00Z"});
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let pod_identity = move |request: &mut HttpRequest| {
        count.fetch_add(1, Relaxed);
        let has_token = request
            .headers()
            .get("authorization")
            .is_some_and(|login| login == "pod-token");
        if has_token {
            Action::Answer(keys.to_string())
        } else {
            Action::Pass
        }
    };
    // It is the proxy for everything, so whatever an agent sends ends here.
    let proxy = Proxy::start(&minio.s3.endpoint, pod_identity).await?;
    let store = (Store::s3(&minio.s3)
        .with("AWS_ACCESS_KEY_ID", "")
        .with("AWS_SECRET_ACCESS_KEY", "")
        .with("ALL_PROXY", &proxy.url))
    .with("AWS_CONTAINER_CREDENTIALS_FULL_URI", &proxy.url)
    .with("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.display())
    .with("GCS_ENDPOINT", &proxy.url)
    .with("AZURE_ENDPOINT", &proxy.url)
    .with("AZURE_STORAGE_ACCOUNT", "account");
    for root in ["s3://backups", "gs://backups", "az://backups"] {
        Store {
            root: root.into(),
            ..store.clone()
        }
        .snapshot(&etcd, "f", "s")
        .fails("the store has no credentials")
        .await?;
    }
    assert_eq!(requests.load(Relaxed), 0);
    store
        .snapshot(&etcd, "f", "s")
        .args(["--workload-identity"])
        .uploads()
        .await
        .map(drop)
}
