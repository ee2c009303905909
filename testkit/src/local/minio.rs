use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use tempfile::TempDir;

use super::Port;
use crate::process::{Server, last_lines};
use crate::{TIMEOUT, tools, wait_for};

/// How to reach one bucket. Use path-style addressing.
#[derive(Clone, Debug)]
pub struct S3 {
    pub endpoint: String,
    pub bucket: &'static str,
    pub region: &'static str,
    pub access_key: &'static str,
    pub secret_key: &'static str,
}

impl S3 {
    pub(crate) fn at(address: &str) -> Self {
        Self {
            endpoint: format!("http://{address}"),
            bucket: "backups",
            region: "us-east-1",
            access_key: "testuser",
            secret_key: "testpassword",
        }
    }

    pub fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        let options = ClientOptions::new().with_allow_http(true);
        let store = AmazonS3Builder::new()
            .with_client_options(options.with_timeout_disabled())
            .with_retry(RetryConfig {
                max_retries: 2,
                ..RetryConfig::default()
            })
            .with_endpoint(&self.endpoint)
            .with_bucket_name(self.bucket)
            .with_region(self.region)
            .with_access_key_id(self.access_key)
            .with_secret_access_key(self.secret_key);
        Ok(Arc::new(store.build()?))
    }

    /// The variables that point an agent at this bucket; add `S3_KEY`.
    pub fn agent_env(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("SNAPSHOT_DEST_KIND", "s3"),
            ("S3_ENDPOINT", &self.endpoint),
            ("S3_BUCKET", self.bucket),
            ("S3_REGION", self.region),
            ("S3_FORCE_PATH_STYLE", "true"),
            ("AWS_ACCESS_KEY_ID", self.access_key),
            ("AWS_SECRET_ACCESS_KEY", self.secret_key),
        ];
        variables.map(|(name, value)| (name, value.into())).into()
    }

    /// The command that serves this bucket from `folder`.
    pub(crate) fn server(&self, folder: &std::path::Path) -> Result<Command> {
        std::fs::create_dir_all(folder.join("data").join(self.bucket))?;
        let mut minio = Command::new(tools::conda_program("minio-server", "minio")?);
        minio
            .env("MINIO_ROOT_USER", self.access_key)
            .env("MINIO_ROOT_PASSWORD", self.secret_key)
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .args(["server", "--quiet", "--address"])
            .arg(self.endpoint.trim_start_matches("http://"))
            .arg("--certs-dir")
            .args([folder.join("certs"), folder.join("data")]);
        Ok(minio)
    }

    pub(crate) async fn wait_until_serving(&self) -> Result<()> {
        let client = self.client()?;
        let list = || async { Ok(client.list_with_delimiter(None).await?) };
        wait_for("MinIO", TIMEOUT, list).await.map(drop)
    }
}

/// A MinIO with one empty bucket, killed on drop.
pub struct Minio {
    pub s3: S3,
    server: Option<Server>,
    folder: TempDir,
    _port: Port,
}

impl Minio {
    pub async fn start() -> Result<Self> {
        let port = Port::reserve()?;
        let mut minio = Self {
            s3: S3::at(&port.address()),
            server: None,
            folder: TempDir::new()?,
            _port: port,
        };
        minio.restart().await?;
        Ok(minio)
    }

    pub fn pid(&self) -> Option<u32> {
        self.server.as_ref().map(Server::id)
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Starts again on the same port, with the same objects.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        let log = self.folder.path().join("log");
        let mut server = Server::spawn(self.s3.server(self.folder.path())?, &log)?;
        let log = || last_lines(&std::fs::read_to_string(&log).unwrap_or_default(), 20);
        self.s3.wait_until_serving().await.with_context(log)?;
        ensure!(!server.has_ended(), "MinIO ended:\n{}", log());
        self.server = Some(server);
        Ok(())
    }

    /// MinIO's own files. Unfinished uploads are under `.minio.sys/multipart`.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;

    use super::*;

    #[tokio::test]
    async fn objects_outlive_a_restart() -> Result<()> {
        let mut minio = Minio::start().await?;
        let (client, key) = (minio.s3.client()?, "a/b".into());
        client.put(&key, "value".into()).await?;
        minio.restart().await?;
        assert_eq!(client.get(&key).await?.bytes().await?, "value");
        Ok(())
    }
}
