//! One conformance suite, run on every store.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::client::HttpRequest;
use tempfile::TempDir;
use testkit::local::{Azurite, Etcd, Minio, S3, S3Server};

use crate::proxy::{Action, Proxy};
use crate::support::{Store, fill, sha256, write};

/// What would break in a URL, a header or XML if it were not escaped.
const FOLDER: &str = "a b/ü+%41&=#?";

async fn conforms(store: &Store) -> Result<()> {
    let folder = store.folder(FOLDER)?;
    assert!(
        folder.list().await?.is_empty()
            && folder.stat("x").await?.is_none()
            && folder.get("x", 9).await?.is_none()
    );
    assert!(
        folder.create("x", "first".into()).await? && !folder.create("x", "other".into()).await?
    );
    assert_eq!(folder.get("x", 5).await?.context("gone")?, "first");
    assert!(folder.get("x", 4).await.is_err());
    folder.delete("x").await?;
    folder.delete("x").await?;

    let etcd = Etcd::start().await?;
    let snapshot = |name, uid| store.snapshot(&etcd, FOLDER, name).args(["--uid", uid]);
    let revision = write(&etcd, 1).await?;
    let small = snapshot("small", "1").uploads().await?;
    assert_eq!(
        store
            .restore(&format!("{FOLDER}/small.db"))
            .restores()
            .await?
            .revision,
        revision
    );

    let revision = fill(&etcd, 11).await?;
    assert_eq!(snapshot("small", "1").uploads().await?, small);
    snapshot("small", "2")
        .fails("refusing to overwrite")
        .await?;
    folder.put("foreign.db", "theirs".into()).await?;
    snapshot("foreign", "3")
        .fails("refusing to overwrite")
        .await?;

    let large = snapshot("in parts", "4")
        .args(["--compression=zstd", "--max-count=1"])
        .uploads()
        .await?;
    assert_eq!(
        sha256(
            &folder
                .get("in parts.db.zst", u64::MAX)
                .await?
                .context("gone")?
        ),
        large.sha256
    );
    assert_eq!(
        store.names(FOLDER).await?,
        ["foreign.db", "in parts.db.zst", "in parts.manifest.json"]
    );

    // A page holds 1,000, and these sort before the backup.
    stream::iter(0..1001)
        .map(async |index| folder.put(&format!("{index:04}"), "x".into()).await)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;
    folder.child("below").put("x", "x".into()).await?;
    assert_eq!(
        (folder.list().await?.len(), folder.subfolders().await?),
        (1004, vec!["below".into()])
    );

    let volume = TempDir::new()?;
    let disk = Store::disk(volume.path());
    assert_eq!(
        store.copy(FOLDER, &disk, "").copies().await?.bytes,
        large.size
    );
    assert_eq!(
        disk.copy("", store, "back").copies().await?.bytes,
        large.size
    );
    assert_eq!(store.restore("back/").restores().await?.revision, revision);
    Ok(())
}

#[tokio::test]
async fn a_volume_conforms() -> Result<()> {
    conforms(&Store::disk(TempDir::new()?.path())).await
}

#[tokio::test]
async fn minio_conforms() -> Result<()> {
    conforms(&Store::s3(&Minio::start().await?.s3)).await
}

#[tokio::test]
async fn seaweedfs_conforms() -> Result<()> {
    conforms(&Store::s3(&S3Server::seaweedfs().await?.s3)).await
}

#[tokio::test]
async fn azurite_conforms() -> Result<()> {
    let azurite = Azurite::start().await?;
    let store = Store {
        root: format!("az://{}", Azurite::CONTAINER),
        env: Vec::new(),
    };
    let store = store
        .with("AZURE_ENDPOINT", &azurite.endpoint)
        .with("AZURE_STORAGE_ACCOUNT", Azurite::ACCOUNT);
    store
        .with("AZURE_STORAGE_KEY", "d3Jvbmc=")
        .restore("f/")
        .fails("check the credentials")
        .await?;
    store
        .with("AZURE_STORAGE_KEY", "not base64")
        .restore("f/")
        .fails("is not an account key")
        .await?;
    conforms(&store.with("AZURE_STORAGE_KEY", Azurite::KEY)).await
}

/// Stands in for GCS, whose XML API is S3's but for the login and the preconditions.
fn as_gcs(s3: &S3, request: &mut HttpRequest) -> Action {
    let headers = request.headers_mut();
    if !headers
        .remove("authorization")
        .is_some_and(|login| login.as_bytes().starts_with(b"Bearer ey"))
    {
        return Action::Refuse(401, "AuthenticationRequired");
    }
    if headers
        .remove("x-goog-if-generation-match")
        .is_some_and(|generation| generation == "0")
    {
        headers.insert("if-none-match", http::HeaderValue::from_static("*"));
    }
    // The client escapes more of the path than S3's signatures allow.
    let uri = [("%2F", "/"), ("%2E", "."), ("%2D", "-"), ("%5F", "_")]
        .iter()
        .fold(request.uri().to_string(), |uri, (from, to)| {
            uri.replace(from, to)
        });
    *request.uri_mut() = uri.parse().unwrap();
    s3.sign(request).unwrap();
    Action::Pass
}

#[tokio::test]
async fn a_stand_in_for_gcs_conforms() -> Result<()> {
    let minio = Minio::start().await?;
    let s3 = minio.s3.clone();
    let gcs = Proxy::start(&minio.s3.endpoint, move |request| as_gcs(&s3, request)).await?;
    let key = serde_json::json!({
        "private_key": rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?.serialize_pem(),
        "private_key_id": "1",
        "client_email": "agent@project.test",
    });
    let store = Store {
        root: format!("gs://{}", minio.s3.bucket),
        env: Vec::new(),
    }
    .with("GCS_ENDPOINT", &gcs.url);
    store
        .with("GCS_SERVICE_ACCOUNT_KEY", "\"testpassword\"")
        .restore("f/")
        .fails("is not the JSON key file")
        .await?;
    conforms(&store.with("GCS_SERVICE_ACCOUNT_KEY", key)).await
}

#[tokio::test]
async fn an_inspection_tells_an_empty_folder_from_one_that_cannot_be_read() -> Result<()> {
    use crate::support::Agent;
    use etcd_operator::agent_api::Report;
    let (etcd, minio) = (Etcd::start().await?, Minio::start().await?);
    let store = Store::s3(&minio.s3);
    let inspect = |key: &str| {
        let agent = Agent::new("inspect").envs("", &store.env);
        agent.args([&*store.url(key)])
    };
    let count = async |key| match inspect(key).succeeds().await?.report {
        Report::Inspect(report) => Ok(report.backups),
        other => anyhow::bail!("{other:?}"),
    };
    store.folder("f")?.put("notes.txt", "text".into()).await?;
    store.folder("f/g")?.put("theirs.db", "data".into()).await?;
    assert_eq!([count("f").await?, count("none").await?], [0, 0]);
    assert_eq!(count("f/g").await?, 1);
    store.snapshot(&etcd, "f", "s").uploads().await?;
    assert_eq!(count("f").await?, 1);
    store.folder("f")?.delete("s.db").await?;
    assert_eq!(count("f").await?, 1);
    let denied = inspect("none").env("AWS_SECRET_ACCESS_KEY", "wrong");
    denied.fails("SignatureDoesNotMatch").await.map(drop)
}
