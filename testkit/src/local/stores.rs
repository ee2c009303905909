//! Object stores beside the plain MinIO, each with one empty bucket and killed on drop.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpConnector, HttpRequest, ReqwestConnector};
use tempfile::TempDir;

use super::{Port, S3};
use crate::process::{Server, last_lines, output};
use crate::{TIMEOUT, tools, wait_for};

/// The last release that runs on Node 20.
const AZURITE: &str = "azurite@3.35.0";

/// A server with its ports and files.
struct Running {
    _server: Server,
    _folder: TempDir,
    _ports: Vec<Port>,
}

impl Running {
    async fn start(
        command: Command,
        folder: TempDir,
        ports: Vec<Port>,
        ready: impl Future<Output = Result<()>>,
    ) -> Result<Self> {
        let log = folder.path().join("log");
        let server = Server::spawn(command, &log)?;
        ready
            .await
            .with_context(|| last_lines(&std::fs::read_to_string(&log).unwrap_or_default(), 20))?;
        Ok(Self {
            _server: server,
            _folder: folder,
            _ports: ports,
        })
    }
}

pub struct S3Server {
    pub s3: S3,
    _running: Running,
}

impl S3Server {
    /// Under this name, [`Self::full_minio`] takes the bucket as a subdomain.
    pub const DOMAIN: &str = "s3.test";
    pub const KMS_KEY: &str = "test-key";

    /// MinIO with server-side encryption and virtual-host addressing.
    pub async fn full_minio() -> Result<Self> {
        let (port, folder) = (Port::reserve()?, TempDir::new()?);
        let s3 = S3::at(&port.address());
        let mut minio = s3.server(folder.path())?;
        minio.env("MINIO_DOMAIN", Self::DOMAIN);
        minio.env(
            "MINIO_KMS_SECRET_KEY",
            format!("{}:{}=", Self::KMS_KEY, "A".repeat(43)),
        );
        let _running = Running::start(minio, folder, vec![port], s3.wait_until_serving()).await?;
        Ok(Self { s3, _running })
    }

    pub async fn seaweedfs() -> Result<Self> {
        let folder = TempDir::new()?;
        let ports = (0..8)
            .map(|_| Port::reserve())
            .collect::<Result<Vec<_>>>()?;
        let s3 = S3::at(&ports[0].address());
        let mut weed = Command::new(tools::conda_program("seaweedfs", "weed")?);
        weed.current_dir(folder.path()).envs([
            ("AWS_ACCESS_KEY_ID", s3.access_key),
            ("AWS_SECRET_ACCESS_KEY", s3.secret_key),
        ]);
        weed.args([
            "server",
            "-s3",
            "-dir=.",
            "-ip=127.0.0.1",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-master.raftHashicorp",
        ]);
        weed.args([
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]);
        for (role, ports) in ["s3", "master", "volume", "filer"]
            .iter()
            .zip(ports.chunks(2))
        {
            weed.arg(format!("-{role}.port={}", ports[0].number()))
                .arg(format!("-{role}.port.grpc={}", ports[1].number()));
        }
        let ready = async {
            wait_for("SeaweedFS", TIMEOUT, || {
                s3.request("PUT", s3.bucket, &[], "")
            })
            .await?;
            s3.wait_until_serving().await
        };
        let _running = Running::start(weed, folder, ports, ready).await?;
        Ok(Self { s3, _running })
    }
}

impl S3 {
    fn keys(&self) -> AwsCredential {
        AwsCredential {
            key_id: self.access_key.into(),
            secret_key: self.secret_key.into(),
            token: None,
        }
    }

    /// Signs a request with this server's keys.
    pub fn sign(&self, request: &mut HttpRequest) -> Result<()> {
        Ok(AwsAuthorizer::new(&self.keys(), "s3", self.region).try_authorize(request, None)?)
    }

    /// The variables of temporary keys for which MinIO allows only these statements.
    pub async fn keys_allowing(
        &self,
        statements: serde_json::Value,
    ) -> Result<Vec<(&'static str, String)>> {
        let policy = serde_json::json!({"Version": "2012-10-17", "Statement": statements});
        let policy = String::from_iter(policy.to_string().bytes().map(|it| format!("%{it:02X}")));
        let form = format!("Action=AssumeRole&Version=2011-06-15&Policy={policy}");
        let kind = [("content-type", "application/x-www-form-urlencoded")];
        let mut request = request("POST", &format!("{}/", self.endpoint), &kind, &form)?;
        AwsAuthorizer::new(&self.keys(), "sts", self.region).try_authorize(&mut request, None)?;
        let reply = send(request).await?;
        let value = |(variable, element)| {
            let rest = reply
                .split_once(&format!("<{element}>"))
                .context("no keys")?
                .1;
            Ok((variable, rest.split('<').next().unwrap_or_default().into()))
        };
        let names = [
            ("AWS_ACCESS_KEY_ID", "AccessKeyId"),
            ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
            ("AWS_SESSION_TOKEN", "SessionToken"),
        ];
        names.into_iter().map(value).collect()
    }

    /// A URL that gets `key` through `endpoint`, which stands in front of this server.
    pub async fn presigned(&self, endpoint: &str, key: &str) -> Result<String> {
        use object_store::signer::Signer;
        let store = object_store::aws::AmazonS3Builder::new()
            .with_endpoint(endpoint)
            .with_bucket_name(self.bucket)
            .with_region(self.region)
            .with_access_key_id(self.access_key)
            .with_secret_access_key(self.secret_key);
        let (store, key) = (store.build()?, key.into());
        let hour = std::time::Duration::from_hours(1);
        Ok(store.signed_url("GET".parse()?, &key, hour).await?.into())
    }

    /// Any S3 call, such as `GET` of `bucket?uploads`. Returns the reply's headers and body as text.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&'static str, &str)],
        body: &str,
    ) -> Result<String> {
        let mut request = request(method, &format!("{}/{path}", self.endpoint), headers, body)?;
        self.sign(&mut request)?;
        send(request).await
    }
}

/// Microsoft's emulator of Azure Blob Storage.
pub struct Azurite {
    pub endpoint: String,
    _running: Running,
}

impl Azurite {
    pub const ACCOUNT: &str = "testaccount";
    pub const CONTAINER: &str = "backups";
    /// "testkey0" in base64.
    pub const KEY: &str = "dGVzdGtleTA=";

    pub async fn start() -> Result<Self> {
        let (port, folder) = (Port::reserve()?, TempDir::new()?);
        let endpoint = format!("http://{}/{}", port.address(), Self::ACCOUNT);
        let (node, script) = install_azurite()?;
        let mut azurite = Command::new(node);
        azurite.arg(script).current_dir(folder.path()).env(
            "AZURITE_ACCOUNTS",
            format!("{}:{}", Self::ACCOUNT, Self::KEY),
        );
        azurite.args([
            "--disableTelemetry",
            "--skipApiVersionCheck",
            "--inMemoryPersistence",
            "--silent",
        ]);
        azurite.args([
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            &port.number().to_string(),
        ]);
        let create_container = || async {
            let mut request = request(
                "PUT",
                &format!("{endpoint}/{}?restype=container", Self::CONTAINER),
                &[],
                "",
            )?;
            let key = object_store::azure::AzureCredential::AccessKey(
                object_store::azure::AzureAccessKey::try_new(Self::KEY)?,
            );
            object_store::azure::AzureAuthorizer::new(&key, Self::ACCOUNT)
                .try_authorize(&mut request)?;
            send(request).await.map(drop)
        };
        let _running = Running::start(
            azurite,
            folder,
            vec![port],
            wait_for("Azurite", TIMEOUT, create_container),
        )
        .await?;
        Ok(Self { endpoint, _running })
    }
}

/// Returns Node and Azurite's script.
fn install_azurite() -> Result<(PathBuf, PathBuf)> {
    let (node, npm) = match tools::which("node").zip(tools::which("npm")) {
        Some(own) => own,
        None => (
            tools::conda_program("nodejs", "node")?,
            tools::conda_program("nodejs", "npm")?,
        ),
    };
    let folder = tools::home().join("tools").join(AZURITE);
    let _lock = tools::lock("install-azurite")?;
    if !folder.join(".installed").exists() {
        eprintln!("Installing {AZURITE} in {}", folder.display());
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(
            node.parent()
                .map(Into::into)
                .into_iter()
                .chain(std::env::split_paths(&path)),
        )?;
        let mut install = Command::new(npm);
        install.env("PATH", path).args([
            "install",
            "--no-audit",
            "--no-fund",
            "--ignore-scripts",
            "--prefix",
        ]);
        output(install.arg(&folder).arg(AZURITE))?;
        std::fs::write(folder.join(".installed"), "")?;
    }
    Ok((node, folder.join("node_modules/.bin/azurite-blob")))
}

fn request(
    method: &str,
    url: &str,
    headers: &[(&'static str, &str)],
    body: &str,
) -> Result<HttpRequest> {
    let mut request = HttpRequest::new(body.to_owned().into());
    *request.method_mut() = method.parse()?;
    *request.uri_mut() = url.parse()?;
    request
        .headers_mut()
        .insert("content-length", body.len().into());
    for (name, value) in headers {
        request.headers_mut().insert(*name, value.parse()?);
    }
    Ok(request)
}

async fn send(request: HttpRequest) -> Result<String> {
    let options = ClientOptions::new()
        .with_allow_http(true)
        .with_no_system_certificates(true);
    let (head, body) = ReqwestConnector::default()
        .connect(&options)?
        .execute(request)
        .await?
        .into_parts();
    let text = format!(
        "{:?}\n{}",
        head.headers,
        String::from_utf8_lossy(&body.bytes().await?)
    );
    ensure!(head.status.is_success(), "{}: {text}", head.status);
    Ok(text)
}
