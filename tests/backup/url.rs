//! Restores from an HTTPS URL, which MinIO has presigned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use object_store::client::HttpRequest;
use tempfile::TempDir;
use testkit::local::{Minio, Pki};

use crate::formats::{save, shell};
use crate::proxy::{Action, Proxy};
use crate::support::{Agent, Store, sha256};

struct Server {
    minio: Minio,
    pki: Pki,
    files: TempDir,
    revision: i64,
}

impl Server {
    async fn start() -> Result<Self> {
        let (minio, files) = (Minio::start().await?, TempDir::new()?);
        let revision = save(files.path(), 4).await?;
        shell(files.path(), "zip -q1 s.zip plain")?;
        for name in ["plain", "s.zip"] {
            let bytes = std::fs::read(files.path().join(name))?;
            Store::s3(&minio.s3)
                .folder("")?
                .put(name, bytes.into())
                .await?;
        }
        let pki = Pki::new()?;
        Ok(Self {
            minio,
            pki,
            files,
            revision,
        })
    }

    async fn url(
        &self,
        name: &str,
        rule: impl FnMut(&mut HttpRequest) -> Action + Send + 'static,
    ) -> Result<(String, Proxy)> {
        let s3 = &self.minio.s3;
        let proxy = Proxy::start_tls(&s3.endpoint, &self.pki.loopback("web")?, rule).await?;
        Ok((s3.presigned(&proxy.url, name).await?, proxy))
    }

    fn restore(&self, url: &str) -> Agent {
        let agent = Agent::new("restore").env("SNAPSHOT_URL", format!("\u{feff}{url}\r\n"));
        let data = self.files.path().join(fastrand::u64(..).to_string());
        (agent
            .env("STORE_CA_PATH", self.pki.ca())
            .env("ETCD_DATA_DIR", data))
        .env("RUST_LOG", "debug")
        .args(["--bump-revision=0"])
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_download_resumes_and_is_checked() -> Result<()> {
    let server = Server::start().await?;
    for (name, has_ranges) in [
        ("plain", true),
        ("plain", false),
        ("s.zip", true),
        ("s.zip", false),
    ] {
        let (mut requests, ranges) = (0, Arc::new(AtomicUsize::new(0)));
        let count = ranges.clone();
        let rule = move |request: &mut HttpRequest| {
            count.fetch_add(request.headers().contains_key("range").into(), Relaxed);
            if !has_ranges {
                request.headers_mut().remove("range");
            }
            requests += 1;
            match requests {
                1 | 3 => Action::CutReply,
                2 => Action::Refuse(503, "SlowDown"),
                _ => Action::Pass,
            }
        };
        let (url, proxy) = server.url(name, rule).await?;
        let hash = sha256(&std::fs::read(server.files.path().join(name))?);
        let restore = server
            .restore(&url)
            .env("STORE_SHA256", hash.to_uppercase());
        let done = restore.succeeds().await?;
        let said = format!("{}{}{}", done.stdout, done.stderr, done.report.to_message());
        assert!(
            said.contains(&format!("\"{}/backups/{name}\"", proxy.url)),
            "{said}"
        );
        assert!(
            said.contains(&format!("at revision {};", server.revision)),
            "{said}"
        );
        assert!(
            !said.contains("X-Amz") && ranges.load(Relaxed) > 0,
            "{said}"
        );
        let other = server.restore(&url).env("STORE_SHA256", "0".repeat(64));
        other.fails(&format!("its SHA-256 is {hash}")).await?;
    }
    let (url, _proxy) = server.url("s.zip", |_| Action::Pass).await?;
    let store = Store::disk(server.files.path()).with("STORE_CA_PATH", server.pki.ca().display());
    let summary = store.with("SNAPSHOT_URL", url).plugin(&["inspect"])?;
    assert!(summary.contains("matches the hash") && !summary.contains("X-Amz"));
    Ok(())
}

#[tokio::test]
async fn a_url_that_cannot_be_used_is_named_without_its_query() -> Result<()> {
    let server = Server::start().await?;
    let (url, _proxy) = server.url("plain", |_| Action::Pass).await?;
    for (url, cause) in [
        (
            format!("{url}0"),
            "403 Forbidden SignatureDoesNotMatch; check that the URL is whole",
        ),
        (url.replace("https:", "http:"), "must start with https://"),
        (url.replace("https://", "https://[/"), "cannot be read"),
    ] {
        server.restore(&url).fails(cause).await?;
    }
    let untrusted = server.restore(&url).env("STORE_CA_PATH", "");
    untrusted.fails("certificate is not trusted").await?;
    server
        .restore(&url)
        .args(["--revision=1"])
        .fails("needs a backup folder")
        .await?;
    let snapshot = Agent::new("snapshot").args([&*url, "--endpoints=http://127.0.0.1:1"]);
    snapshot
        .fails("a URL can only name one snapshot to read")
        .await?;

    let mut replies = [Action::CutReply, Action::Hold].into_iter();
    let (url, proxy) = server
        .url("plain", move |_| replies.next().unwrap_or(Action::Pass))
        .await?;
    let restore = server.restore(&url).spawn()?;
    proxy.until_holding().await?;
    let other = vec![1; std::fs::read(server.files.path().join("plain"))?.len()];
    Store::s3(&server.minio.s3)
        .folder("")?
        .put("plain", other.into())
        .await?;
    proxy.release();
    restore
        .fails("was replaced while it was read")
        .await
        .map(drop)
}
