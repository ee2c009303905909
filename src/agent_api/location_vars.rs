//! A location as variables and flags, and back.

use anyhow::{Context, Result, bail, ensure};

use super::{Checksum, Env, Location, Place, S3, ServerSideEncryption, Values, Var, secret};

/// The settings that make up a location's place and key. Which of them apply depends on the kind
/// of store, so they are read by name.
#[derive(clap::Args)]
struct Address {
    /// s3://BUCKET/KEY, gs://BUCKET/KEY, az://CONTAINER/KEY, a path or, to read, https://; replaces the kind, bucket and key below
    #[arg(env = "STORE_URL")]
    url: Option<String>,
    /// s3, gcs, azure, pvc or url
    #[arg(long, env = "SNAPSHOT_DEST_KIND")]
    kind: Option<String>,
    /// URL of the GCS service (default: Google)
    #[arg(long, env = "GCS_ENDPOINT")]
    gcs_endpoint: Option<String>,
    /// GCS bucket
    #[arg(long, env = "GCS_BUCKET")]
    gcs_bucket: Option<String>,
    /// Folder or object in the bucket
    #[arg(long, env = "GCS_KEY")]
    gcs_key: Option<String>,
    /// URL of the storage account (default: Azure's public cloud)
    #[arg(long, env = "AZURE_ENDPOINT")]
    azure_endpoint: Option<String>,
    /// Azure storage account
    #[arg(long, env = "AZURE_STORAGE_ACCOUNT")]
    azure_account: Option<String>,
    /// Azure container
    #[arg(long, env = "AZURE_CONTAINER")]
    azure_container: Option<String>,
    /// Folder or blob in the container
    #[arg(long, env = "AZURE_BLOB_KEY")]
    azure_blob_key: Option<String>,
    /// Where the volume is mounted
    #[arg(long, env = "PVC_MOUNT_PATH")]
    pvc_mount_path: Option<String>,
    /// Folder or file in the volume
    #[arg(long, env = "PVC_SUBPATH")]
    pvc_subpath: Option<String>,
    /// S3 bucket
    #[arg(long, env = "S3_BUCKET")]
    s3_bucket: Option<String>,
    /// Folder or object in the bucket
    #[arg(long, env = "S3_KEY")]
    s3_key: Option<String>,
    /// AES256 or aws:kms
    #[arg(long, env = "S3_SERVER_SIDE_ENCRYPTION")]
    s3_server_side_encryption: Option<String>,
    /// Key for aws:kms
    #[arg(long, env = "S3_KMS_KEY_ID")]
    s3_kms_key_id: Option<String>,
}

impl Location {
    pub(super) fn variables() -> Vec<Var> {
        [Var::of::<Address>(), Var::of::<S3>(), Var::of::<Self>()].concat()
    }

    pub(super) fn is_given(values: &Values) -> bool {
        let names = ["STORE_URL", "SNAPSHOT_DEST_KIND", secret::URL];
        names.iter().any(|name| values.get(name).is_some())
    }

    pub(super) fn read(values: &Values) -> Result<Self> {
        let (place, key) = match values.get("STORE_URL") {
            Some(url) => from_url(url, values)?,
            None => from_kind(values)?,
        };
        let mut location = Self {
            place,
            key,
            ..values.parse()?
        };
        if let (Place::Url, Some(url)) = (&location.place, values.get("STORE_URL")) {
            location.credentials.url = Some(url.as_str().into());
        }
        values.refuse_empty("STORE_SHA256", "to check no hash")?;
        location.segments()?;
        Ok(location)
    }

    pub(super) fn write(&self, env: &mut Env) {
        let (kind, key_variable) = match &self.place {
            Place::S3(s3) => {
                s3.write(env);
                ("s3", "S3_KEY")
            }
            Place::Gcs { bucket, endpoint } => {
                env.set("GCS_BUCKET", bucket);
                env.maybe("GCS_ENDPOINT", endpoint.as_ref());
                ("gcs", "GCS_KEY")
            }
            Place::Azure {
                account,
                container,
                endpoint,
            } => {
                env.set("AZURE_STORAGE_ACCOUNT", account);
                env.set("AZURE_CONTAINER", container);
                env.maybe("AZURE_ENDPOINT", endpoint.as_ref());
                ("azure", "AZURE_BLOB_KEY")
            }
            Place::Pvc { mount } => {
                env.set("PVC_MOUNT_PATH", mount.display());
                ("pvc", "PVC_SUBPATH")
            }
            Place::Url => ("url", ""),
        };
        env.set("SNAPSHOT_DEST_KIND", kind);
        env.set(key_variable, &self.key);
        env.path("STORE_CA_PATH", &self.ca_path);
        env.switch("STORE_INSECURE_SKIP_VERIFY", self.insecure_skip_verify);
        env.switch("STORE_WORKLOAD_IDENTITY", self.workload_identity);
        env.duration("STORE_RETRY_FOR", self.retry_for);
        env.maybe("STORE_PARALLEL", self.parallel);
        env.maybe("STORE_SHA256", self.sha256.as_ref());
    }
}

impl S3 {
    fn read(bucket: String, values: &Values) -> Result<Self> {
        let Address {
            s3_server_side_encryption: method,
            s3_kms_key_id: key_id,
            ..
        } = values.parse()?;
        let label = values.label("S3_SERVER_SIDE_ENCRYPTION");
        let encryption = match (
            method.map(|method| method.to_ascii_lowercase()).as_deref(),
            key_id,
        ) {
            (None, None) => None,
            (Some("aes256"), None) => Some(ServerSideEncryption::Aes256),
            (Some("aws:kms"), key_id) => Some(ServerSideEncryption::Kms { key_id }),
            (None | Some("aes256"), Some(_)) => bail!("a KMS key needs {label} to be aws:kms"),
            (Some(other), _) => bail!("{label} is {other:?}: want AES256 or aws:kms"),
        };
        Ok(Self {
            bucket,
            encryption,
            ..values.parse()?
        })
    }

    fn write(&self, env: &mut Env) {
        env.maybe("S3_ENDPOINT", self.endpoint.as_ref());
        env.set("S3_BUCKET", &self.bucket);
        env.maybe("S3_REGION", self.region.as_ref());
        env.switch("S3_FORCE_PATH_STYLE", self.force_path_style);
        match self.checksum {
            Checksum::Auto => {}
            Checksum::Sha256 => env.set("S3_CHECKSUM", "sha256"),
            Checksum::None => env.set("S3_CHECKSUM", "none"),
        }
        match &self.encryption {
            None => {}
            Some(ServerSideEncryption::Aes256) => env.set("S3_SERVER_SIDE_ENCRYPTION", "AES256"),
            Some(ServerSideEncryption::Kms { key_id }) => {
                env.set("S3_SERVER_SIDE_ENCRYPTION", "aws:kms");
                env.maybe("S3_KMS_KEY_ID", key_id.as_ref());
            }
        }
    }
}

fn from_kind(values: &Values) -> Result<(Place, String)> {
    let implied = values.get(secret::URL).map(|_| "url");
    let Some(kind) = values
        .get("SNAPSHOT_DEST_KIND")
        .map(String::as_str)
        .or(implied)
    else {
        bail!(
            "no location: give {} (s3://, gs://, az:// or a path), or set {}",
            values.label("STORE_URL"),
            values.label("SNAPSHOT_DEST_KIND")
        );
    };
    let kind = kind.to_ascii_lowercase();
    let (root, key) = match kind.as_str() {
        "s3" => ("S3_BUCKET", "S3_KEY"),
        "gcs" => ("GCS_BUCKET", "GCS_KEY"),
        "azure" => ("AZURE_CONTAINER", "AZURE_BLOB_KEY"),
        "pvc" => ("PVC_MOUNT_PATH", "PVC_SUBPATH"),
        "url" => return Ok((Place::Url, String::new())),
        _ => bail!(
            "{} is {kind:?}: want s3, gcs, azure, pvc or url",
            values.label("SNAPSHOT_DEST_KIND")
        ),
    };
    let root = values.require(root)?;
    let place = match kind.as_str() {
        "pvc" => Place::Pvc { mount: root.into() },
        _ => remote(&kind, root.trim_matches('/'), values)?,
    };
    Ok((place, values.get(key).cloned().unwrap_or_default()))
}

/// The key is taken literally, as `aws s3` does: no percent-decoding, query or fragment.
fn from_url(url: &str, values: &Values) -> Result<(Place, String)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
    let kind = match scheme.to_ascii_lowercase().as_str() {
        "s3" => "s3",
        "gs" | "gcs" => "gcs",
        "az" | "azure" => "azure",
        "file" => return from_path(rest),
        "https" => return Ok((Place::Url, String::new())),
        _ => bail!(
            "a location starts with s3://, gs://, az:// or, for one snapshot to read, https://, or is a path, not {scheme}://; a service's address goes in {}",
            values.label("S3_ENDPOINT")
        ),
    };
    let rest = rest.trim_start_matches('/');
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Ok((
        remote(kind, bucket, values)?,
        if key.is_empty() { "/" } else { key }.to_owned(),
    ))
}

fn from_path(path: &str) -> Result<(Place, String)> {
    let absolute =
        std::path::absolute(path).with_context(|| format!("resolve the path {path:?}"))?;
    // The part that exists plays the mount, so that `..` in it is the file system's business.
    let mount = absolute
        .ancestors()
        .find(|dir| dir.is_dir())
        .unwrap_or(&absolute);
    let mut key = absolute.strip_prefix(mount)?.to_string_lossy().into_owned();
    if key.is_empty() || path.ends_with('/') {
        key.push('/');
    }
    Ok((
        Place::Pvc {
            mount: mount.canonicalize()?,
        },
        key,
    ))
}

fn remote(kind: &str, bucket: &str, values: &Values) -> Result<Place> {
    ensure!(
        !bucket.is_empty()
            && bucket
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._:$".contains(c)),
        "{bucket:?} is not the name of a bucket; give the name alone, and any folder as the key"
    );
    let bucket = bucket.to_owned();
    Ok(match kind {
        "s3" => Place::S3(S3::read(bucket, values)?),
        "gcs" => Place::Gcs {
            bucket,
            endpoint: values.get("GCS_ENDPOINT").cloned(),
        },
        _ => Place::Azure {
            account: values.require("AZURE_STORAGE_ACCOUNT")?.clone(),
            container: bucket,
            endpoint: values.get("AZURE_ENDPOINT").cloned(),
        },
    })
}
