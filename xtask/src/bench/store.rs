//! The MinIO of the agents' benchmarks, over plain HTTP or TLS.

use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use object_store::aws::AmazonS3Builder;
use object_store::{Certificate, ClientOptions, ObjectStore};
use testkit::local::{Identity, Minio};
use testkit::process::Server;
use testkit::{TIMEOUT, tools, wait_for};

pub struct Store {
    /// Takes the place of `minio`'s own process, at the same address.
    with_tls: Option<Server>,
    pub minio: Minio,
    pub client: Arc<dyn ObjectStore>,
}

impl Store {
    pub async fn start(tls: Option<&Identity>) -> Result<Self> {
        let mut minio = Minio::start().await?;
        let Some(tls) = tls else {
            return Ok(Self {
                client: minio.s3.client()?,
                with_tls: None,
                minio,
            });
        };
        minio.kill();
        let (data, s3) = (minio.data_dir(), &mut minio.s3);
        let certs = data.with_file_name("tls");
        std::fs::create_dir(&certs)?;
        std::fs::copy(&tls.cert, certs.join("public.crt"))?;
        std::fs::copy(&tls.key, certs.join("private.key"))?;
        let address = s3.endpoint.replace("http://", "");
        s3.endpoint = format!("https://{address}");
        let mut command = Command::new(tools::conda_program("minio-server", "minio")?);
        command
            .env("MINIO_ROOT_USER", s3.access_key)
            .env("MINIO_ROOT_PASSWORD", s3.secret_key)
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .args(["server", "--quiet", "--address", &address, "--certs-dir"])
            .args([&certs, &data]);
        let with_tls = Some(Server::spawn(command, &certs.join("log"))?);
        let ca = Certificate::from_pem(&std::fs::read(&tls.ca)?)?;
        let client = AmazonS3Builder::new()
            .with_client_options(ClientOptions::new().with_root_certificate(ca))
            .with_endpoint(&s3.endpoint)
            .with_bucket_name(s3.bucket)
            .with_region(s3.region)
            .with_access_key_id(s3.access_key)
            .with_secret_access_key(s3.secret_key)
            .build()?;
        let list = || async { Ok(client.list_with_delimiter(None).await?) };
        wait_for("MinIO over TLS", TIMEOUT, list).await?;
        Ok(Self {
            with_tls,
            minio,
            client: Arc::new(client),
        })
    }

    pub fn pid(&self) -> Option<u32> {
        self.with_tls.as_ref().map(Server::id).or(self.minio.pid())
    }
}
