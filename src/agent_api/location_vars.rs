//! A location as variables and flags, and back.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Checksum, Credentials, Env, Location, Place, S3, ServerSideEncryption, Values, Var, secret,
    text,
};

impl Location {
    pub fn variables() -> Vec<Var> {
        use secret::*;
        vec![
            Var::positional(
                "STORE_URL",
                "URL",
                "s3://BUCKET/KEY, gs://BUCKET/KEY, az://CONTAINER/KEY or a path; replaces the kind, bucket and key below",
            ),
            Var::value("SNAPSHOT_DEST_KIND", "kind", "s3, gcs, azure or pvc"),
            Var::value(
                "S3_ENDPOINT",
                "s3-endpoint",
                "URL of the S3 service (default: AWS)",
            ),
            Var::value("S3_BUCKET", "s3-bucket", "S3 bucket"),
            Var::value("S3_KEY", "s3-key", "Folder or object in the bucket"),
            Var::value("S3_REGION", "s3-region", "S3 region (default: us-east-1)"),
            Var::switch(
                "S3_FORCE_PATH_STYLE",
                "s3-force-path-style",
                "Put the bucket in the path, not in the host name",
            ),
            Var::value(
                "S3_CHECKSUM",
                "s3-checksum",
                "Checksum header on uploads: auto (when the store demands it), sha256 or none",
            ),
            Var::value(
                "S3_SERVER_SIDE_ENCRYPTION",
                "s3-server-side-encryption",
                "AES256 or aws:kms",
            ),
            Var::value("S3_KMS_KEY_ID", "s3-kms-key-id", "Key for aws:kms"),
            Var::secret(
                AWS_ACCESS_KEY_ID,
                "aws-access-key-id-file",
                "the S3 access key ID",
            ),
            Var::secret(
                AWS_SECRET_ACCESS_KEY,
                "aws-secret-access-key-file",
                "the S3 secret key",
            ),
            Var::secret(
                AWS_SESSION_TOKEN,
                "aws-session-token-file",
                "the session token of temporary keys",
            ),
            Var::value(
                "GCS_ENDPOINT",
                "gcs-endpoint",
                "URL of the GCS service (default: Google)",
            ),
            Var::value("GCS_BUCKET", "gcs-bucket", "GCS bucket"),
            Var::value("GCS_KEY", "gcs-key", "Folder or object in the bucket"),
            Var::secret(
                GCS_SERVICE_ACCOUNT_KEY,
                "gcs-service-account-key-file",
                "a service account's JSON key",
            ),
            Var::value(
                "AZURE_ENDPOINT",
                "azure-endpoint",
                "URL of the storage account (default: Azure's public cloud)",
            ),
            Var::value(
                "AZURE_STORAGE_ACCOUNT",
                "azure-account",
                "Azure storage account",
            ),
            Var::value("AZURE_CONTAINER", "azure-container", "Azure container"),
            Var::value(
                "AZURE_BLOB_KEY",
                "azure-blob-key",
                "Folder or blob in the container",
            ),
            Var::secret(
                AZURE_STORAGE_KEY,
                "azure-storage-key-file",
                "the account key",
            ),
            Var::secret(
                AZURE_STORAGE_SAS_TOKEN,
                "azure-sas-token-file",
                "a SAS token",
            ),
            Var::value(
                "PVC_MOUNT_PATH",
                "pvc-mount-path",
                "Where the volume is mounted",
            ),
            Var::value("PVC_SUBPATH", "pvc-subpath", "Folder or file in the volume"),
            Var::value(
                "STORE_CA_PATH",
                "store-cacert",
                "CA bundle to trust for the store",
            ),
            Var::switch(
                "STORE_INSECURE_SKIP_VERIFY",
                "store-insecure-skip-verify",
                "Accept any certificate from the store",
            ),
            Var::switch(
                "STORE_WORKLOAD_IDENTITY",
                "workload-identity",
                "Use the cloud's ambient credentials in place of keys",
            ),
            Var::value(
                "STORE_RETRY_FOR",
                "retry-for",
                "How long a failing request is retried (default: 1m)",
            ),
            Var::value(
                "STORE_PARALLEL",
                "parallel",
                "Parts or ranges in flight, 1 to 64 (default: 6)",
            ),
        ]
    }

    pub fn read(values: &Values) -> Result<Self> {
        let (place, key) = match values.text("STORE_URL") {
            Some(url) => from_url(&url, values)?,
            None => from_kind(values)?,
        };
        let location = Self {
            place,
            key,
            ca_path: values.path("STORE_CA_PATH"),
            insecure_skip_verify: values.switch("STORE_INSECURE_SKIP_VERIFY")?,
            workload_identity: values.switch("STORE_WORKLOAD_IDENTITY")?,
            retry_for: values.parse("STORE_RETRY_FOR", text::duration)?,
            parallel: values.parse("STORE_PARALLEL", |text| {
                text.parse()
                    .ok()
                    .filter(|n| (1..=64).contains(n))
                    .context("want 1 to 64")
            })?,
            credentials: Credentials {
                aws_access_key_id: values.secret(secret::AWS_ACCESS_KEY_ID),
                aws_secret_access_key: values.secret(secret::AWS_SECRET_ACCESS_KEY),
                aws_session_token: values.secret(secret::AWS_SESSION_TOKEN),
                gcs_service_account_key: values.secret(secret::GCS_SERVICE_ACCOUNT_KEY),
                azure_key: values.secret(secret::AZURE_STORAGE_KEY),
                azure_sas_token: values.secret(secret::AZURE_STORAGE_SAS_TOKEN),
            },
        };
        location.segments()?;
        Ok(location)
    }

    pub fn write(&self, env: &mut Env) {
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
        };
        env.set("SNAPSHOT_DEST_KIND", kind);
        env.set(key_variable, &self.key);
        env.path("STORE_CA_PATH", &self.ca_path);
        env.switch("STORE_INSECURE_SKIP_VERIFY", self.insecure_skip_verify);
        env.switch("STORE_WORKLOAD_IDENTITY", self.workload_identity);
        env.duration("STORE_RETRY_FOR", self.retry_for);
        env.maybe("STORE_PARALLEL", self.parallel);
    }
}

impl S3 {
    fn read(bucket: String, values: &Values) -> Result<Self> {
        let key_id = values.text("S3_KMS_KEY_ID");
        let encryption = values.parse("S3_SERVER_SIDE_ENCRYPTION", |text| {
            match text.to_ascii_lowercase().as_str() {
                "aes256" => Ok(ServerSideEncryption::Aes256),
                "aws:kms" => Ok(ServerSideEncryption::Kms {
                    key_id: key_id.clone(),
                }),
                _ => bail!("want AES256 or aws:kms"),
            }
        })?;
        ensure!(
            key_id.is_none() || matches!(encryption, Some(ServerSideEncryption::Kms { .. })),
            "a KMS key needs {} to be aws:kms",
            values.label("S3_SERVER_SIDE_ENCRYPTION")
        );
        let checksum = values.parse("S3_CHECKSUM", |text| {
            match text.to_ascii_lowercase().as_str() {
                "auto" => Ok(Checksum::Auto),
                "sha256" => Ok(Checksum::Sha256),
                "none" => Ok(Checksum::None),
                _ => bail!("want auto, sha256 or none"),
            }
        })?;
        Ok(Self {
            endpoint: values.text("S3_ENDPOINT"),
            bucket,
            region: values.text("S3_REGION"),
            force_path_style: values.switch("S3_FORCE_PATH_STYLE")?,
            checksum: checksum.unwrap_or_default(),
            encryption,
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
    let Some(kind) = values.text("SNAPSHOT_DEST_KIND") else {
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
        _ => bail!(
            "{} is {kind:?}: want s3, gcs, azure or pvc",
            values.label("SNAPSHOT_DEST_KIND")
        ),
    };
    let root = values.require(root)?;
    let place = match kind.as_str() {
        "pvc" => Place::Pvc { mount: root.into() },
        _ => remote(&kind, root.trim_matches('/'), values)?,
    };
    Ok((place, values.text(key).unwrap_or_default()))
}

/// The key is taken literally, as `aws s3` does: no percent-decoding, query or fragment.
fn from_url(url: &str, values: &Values) -> Result<(Place, String)> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
    let kind = match scheme.to_ascii_lowercase().as_str() {
        "s3" => "s3",
        "gs" | "gcs" => "gcs",
        "az" | "azure" => "azure",
        "file" => return from_path(rest),
        _ => bail!(
            "a location starts with s3://, gs:// or az://, or is a path, not {scheme}://; a service's address goes in {}",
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
            endpoint: values.text("GCS_ENDPOINT"),
        },
        _ => Place::Azure {
            account: values.require("AZURE_STORAGE_ACCOUNT")?,
            container: bucket,
            endpoint: values.text("AZURE_ENDPOINT"),
        },
    })
}
