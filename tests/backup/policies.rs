//! Stores as they are run: narrow keys, no overwriting, archived objects and odd endpoints.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use http::StatusCode;
use object_store::client::HttpRequest;
use serde_json::json;
use tempfile::TempDir;
use testkit::local::{Etcd, Minio, S3, S3Server};

use crate::proxy::{Action, Proxy, is_part};
use crate::support::{Store, fill, unfinished_uploads, write};
use crate::timelines::log_goes_on;

/// Keys for the folder `f` with exactly the actions of this row of the manual.
async fn documented(s3: &S3, row: &str, without: &str) -> Result<Store> {
    let mut rows = include_str!("../../docs/stores.md").lines();
    let row = rows
        .find(|line| line.starts_with(&format!("| {row}")))
        .context("no such row")?;
    let actions = row
        .split('|')
        .nth(2)
        .context("no actions")?
        .split('`')
        .skip(1)
        .step_by(2);
    let statements = actions.filter(|action| *action != without).map(|action| match action {
        "ListBucket" => json!({
            "Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::backups"],
            "Condition": {"StringLike": {"s3:prefix": ["f/*"]}},
        }),
        _ => json!({"Effect": "Allow", "Action": [format!("s3:{action}")], "Resource": ["arn:aws:s3:::backups/f/*"]}),
    });
    let keys = s3.keys_allowing(statements.collect()).await?.into_iter();
    Ok(keys.fold(Store::s3(s3), |store, (name, value)| {
        store.with(name, value)
    }))
}

#[tokio::test]
async fn each_documented_permission_set_is_enough() -> Result<()> {
    let (etcd, minio, volume) = (Etcd::start().await?, Minio::start().await?, TempDir::new()?);
    let (s3, revision) = (&minio.s3, fill(&etcd, 6).await?);
    let writer = documented(s3, "Write", "")
        .await?
        .with("BACKUP_MAX_COUNT", 1);
    writer
        .snapshot(&etcd, "elsewhere", "s")
        .fails("403")
        .await?;
    // Ceph answers 403 for a key that is not there.
    let as_ceph = |status: &mut StatusCode, body: &mut String| {
        if *status == StatusCode::NOT_FOUND {
            (*status, *body) = (
                StatusCode::FORBIDDEN,
                body.replace("NoSuchKey", "AccessDenied"),
            );
        }
    };
    let ceph = Proxy::start(&s3.endpoint, move |_| Action::Edit(as_ceph)).await?;
    writer
        .with("S3_ENDPOINT", &ceph.url)
        .snapshot(&etcd, "f", "a")
        .uploads()
        .await?;
    let snapshot = writer.snapshot(&etcd, "f", "s").uploads().await?;
    assert_eq!(writer.names("f").await?, ["s.db", "s.manifest.json"]);
    log_goes_on(&writer, &snapshot).await?;
    let refuse_parts = |request: &mut HttpRequest| match is_part(request) {
        true => Action::Refuse(400, "EntityTooLarge"),
        false => Action::Pass,
    };
    let proxy = Proxy::start(&s3.endpoint, refuse_parts).await?;
    writer
        .with("S3_ENDPOINT", &proxy.url)
        .snapshot(&etcd, "f", "x")
        .fails("TooLarge")
        .await?;
    assert_eq!(unfinished_uploads(s3).await?, 0);

    let one = documented(s3, "Restore one object into a new", "").await?;
    assert_eq!(one.restore("f/s.db").restores().await?.revision, revision);
    let in_place = |store: &Store| store.restore("f/s.db").args(["--revision-floor=1"]);
    in_place(&one).fails("needs ListBucket").await?;
    in_place(&documented(s3, "Roll back to one object", "").await?)
        .restores()
        .await?;
    let reader = documented(s3, "Restore a folder", "").await?;
    assert_eq!(
        reader.restore("f/").restores().await?.revision,
        revision + 1
    );
    let copied = reader
        .copy("f", &Store::disk(volume.path()), "")
        .copies()
        .await?;
    assert!(copied.bytes > snapshot.size);
    let missing = reader.with("S3_ENDPOINT", &ceph.url).restore("f/none.db");
    missing.fails("none.db does not exist").await.map(drop)
}

#[tokio::test]
async fn a_store_that_forbids_overwriting_and_deleting_takes_backups() -> Result<()> {
    let (etcd, minio, volume) = (Etcd::start().await?, Minio::start().await?, TempDir::new()?);
    let (mut written, mut has_failed) = (BTreeSet::new(), false);
    let rule = move |request: &mut HttpRequest| {
        let query = request.uri().query().unwrap_or_default();
        let makes_an_object = (request.method() == "PUT" && query.is_empty())
            || (request.method() == "POST" && query.contains("uploadId"));
        if is_part(request) && !std::mem::replace(&mut has_failed, true) {
            Action::Refuse(400, "Interrupted")
        } else if makes_an_object && !written.insert(request.uri().path().to_owned()) {
            Action::Refuse(403, "RetentionPolicyNotMet")
        } else {
            Action::Pass
        }
    };
    let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
    let store = documented(&minio.s3, "Write", "DeleteObject").await?;
    let store = store
        .with("S3_ENDPOINT", &proxy.url)
        .with("BACKUP_MAX_COUNT", 1);
    store.snapshot(&etcd, "f", "small").uploads().await?;
    let revision = fill(&etcd, 6).await?;
    let large = || store.snapshot(&etcd, "f", "large").args(["--uid=u"]);
    large().fails("Interrupted").await?;
    let snapshot = large().uploads().await?;
    log_goes_on(&store, &snapshot).await?;
    let warning = snapshot
        .folder
        .and_then(|it| it.warning)
        .context("no warning")?;
    assert!(warning.contains("deletions failed"), "{warning}");
    assert_eq!(store.backups("f").await?, ["large", "small"]);

    let disk = Store::disk(volume.path());
    store.copy("f", &disk, "").copies().await?;
    for copied in [2, 0] {
        assert_eq!(
            disk.copy("", &store, "f/back").copies().await?.copied,
            copied
        );
    }
    assert_eq!(
        store.restore("f/back/").restores().await?.revision,
        revision + 1
    );
    Ok(())
}

#[tokio::test]
async fn an_archived_manifest_stops_only_what_may_need_it() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    let store = Store::s3(&minio.s3);
    let archiving = async |name: &str| {
        let path = format!("/{name}.manifest.json");
        let rule = move |request: &mut HttpRequest| match request.method() == "GET"
            && request.uri().path().ends_with(&path)
        {
            true => Action::Refuse(403, "InvalidObjectState"),
            false => Action::Pass,
        };
        let proxy = Proxy::start(&minio.s3.endpoint, rule).await?;
        anyhow::Ok((store.with("S3_ENDPOINT", &proxy.url), proxy))
    };
    for name in ["old", "middle"] {
        store.snapshot(&etcd, "f", name).uploads().await?;
    }
    store.copy("f", &store, "g").copies().await?;
    let (revision, (old, _proxy)) = (write(&etcd, 1).await?, archiving("old").await?);
    let report = old
        .snapshot(&etcd, "f", "new")
        .args(["--max-count=1"])
        .uploads()
        .await?;
    let warning = report
        .folder
        .and_then(|it| it.warning)
        .context("no warning")?;
    assert!(
        warning.contains("old.manifest.json") && warning.contains("archived"),
        "{warning}"
    );
    assert_eq!(store.backups("f").await?, ["new", "old"]);
    assert_eq!(old.restore("f/").restores().await?.revision, revision);
    assert_eq!(old.copy("f", &store, "h").copies().await?.copied, 1);
    assert_eq!(store.copy("f", &old, "g").copies().await?.copied, 1);
    old.restore("f/old.db").restores().await?;

    let (new, _proxy) = archiving("new").await?;
    new.restore("f/")
        .fails("the last good backup is s3://backups/f/old.db")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_key_that_is_no_path_stops_nothing() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    // MinIO itself refuses such keys.
    let with_odd_keys = |_: &mut StatusCode, body: &mut String| {
        let odd = "<CommonPrefixes><Prefix>f//</Prefix></CommonPrefixes></ListBucketResult>";
        *body = body.replace("</ListBucketResult>", odd);
    };
    let proxy = Proxy::start(&minio.s3.endpoint, move |_| Action::Edit(with_odd_keys)).await?;
    let store = Store::s3(&minio.s3).with("S3_ENDPOINT", &proxy.url);
    let snapshot = store
        .snapshot(&etcd, "f", "s")
        .args(["--exclusive"])
        .uploads()
        .await?;
    log_goes_on(&store, &snapshot).await?;
    assert_eq!(
        store.restore("f/").restores().await?.revision,
        snapshot.revision + 1
    );
    Ok(())
}

#[tokio::test]
async fn a_token_services_404_is_not_a_missing_backup() -> Result<()> {
    let (minio, scratch) = (Minio::start().await?, TempDir::new()?);
    let tokens = Proxy::start(&minio.s3.endpoint, |_| Action::Refuse(404, "NotFound")).await?;
    let token = scratch.path().join("token");
    std::fs::write(&token, "pod-token")?;
    let store = (Store::s3(&minio.s3).with("AWS_ACCESS_KEY_ID", ""))
        .with("STORE_WORKLOAD_IDENTITY", true)
        .with("AWS_CONTAINER_CREDENTIALS_FULL_URI", &tokens.url)
        .with("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.display());
    let cause = "cannot get credentials: the token service at 127.0.0.1 answered 404";
    store.restore("f/s.db").fails(cause).await.map(drop)
}

#[tokio::test]
async fn an_endpoint_with_the_buckets_name_is_refused_before_a_write() -> Result<()> {
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    for s3 in [&minio.s3, &S3Server::seaweedfs().await?.s3] {
        let right = Store::s3(s3);
        let pasted = right.with("S3_ENDPOINT", format!("{}/{}/", s3.endpoint, s3.bucket));
        let remedy = format!(
            "set the endpoint to {}; what these settings have stored is then under the key backups/f/",
            s3.endpoint
        );
        pasted.snapshot(&etcd, "f", "s").fails(&remedy).await?;
        assert_eq!(right.folder("")?.subfolders().await?, [""; 0]);

        right
            .snapshot(&etcd, "backups/f", "earlier")
            .uploads()
            .await?;
        pasted.restore("f/earlier.db").restores().await?;
        pasted.restore("f/").fails(&remedy).await?;
        pasted.snapshot(&etcd, "f", "s").fails(&remedy).await?;
        right.restore("backups/f/").restores().await?;
    }
    Ok(())
}
