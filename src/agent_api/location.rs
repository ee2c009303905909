//! Where backups are kept.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use secrecy::SecretString;

use super::{secret, text};

/// A folder or an object in a store, and how to reach it.
#[derive(Args, Clone, Debug, Default)]
pub struct Location {
    #[arg(skip)]
    pub place: Place,
    /// The path inside the bucket, container or mount. To a restore, a final `/` means a folder.
    #[arg(skip)]
    pub key: String,
    /// CA bundle to trust for the store
    #[arg(long = "store-cacert", env = "STORE_CA_PATH")]
    pub ca_path: Option<PathBuf>,
    /// Accept any certificate from the store
    #[arg(
        long = "store-insecure-skip-verify",
        env = "STORE_INSECURE_SKIP_VERIFY"
    )]
    pub insecure_skip_verify: bool,
    /// Use the cloud's ambient credentials in place of keys
    #[arg(long, env = "STORE_WORKLOAD_IDENTITY")]
    pub workload_identity: bool,
    /// How long a failing request is retried (default: 1m)
    #[arg(long, env = "STORE_RETRY_FOR", value_parser = text::duration)]
    pub retry_for: Option<Duration>,
    /// Parts or ranges in flight, 1 to 64 (default: 6)
    #[arg(long, env = "STORE_PARALLEL", value_parser = parallel)]
    pub parallel: Option<usize>,
    /// The SHA-256 that the one file to read must have, as it is stored
    #[arg(long, env = "STORE_SHA256", value_parser = sha256)]
    pub sha256: Option<String>,
    /// Read by the agent, never rendered.
    #[command(flatten)]
    pub credentials: Credentials,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    S3(S3),
    Gcs {
        bucket: String,
        endpoint: Option<String>,
    },
    Azure {
        account: String,
        container: String,
        endpoint: Option<String>,
    },
    Pvc {
        mount: PathBuf,
    },
    /// One file, whose URL is among the credentials.
    Url,
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct S3 {
    /// URL of the S3 service (default: AWS)
    #[arg(long = "s3-endpoint", env = "S3_ENDPOINT")]
    pub endpoint: Option<String>,
    #[arg(skip)]
    pub bucket: String,
    /// S3 region (default: us-east-1)
    #[arg(long = "s3-region", env = "S3_REGION")]
    pub region: Option<String>,
    /// Put the bucket in the path, not in the host name
    #[arg(long = "s3-force-path-style", env = "S3_FORCE_PATH_STYLE")]
    pub force_path_style: bool,
    /// Checksum header on uploads: auto (when the store demands it), sha256 or none
    #[arg(long = "s3-checksum", env = "S3_CHECKSUM", default_value = "auto")]
    pub checksum: Checksum,
    #[arg(skip)]
    pub encryption: Option<ServerSideEncryption>,
}

/// Whether uploads carry an `x-amz-checksum-sha256` header.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Checksum {
    /// Only once the store has demanded one, as Object Lock does.
    #[default]
    Auto,
    Sha256,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ServerSideEncryption {
    Aes256,
    Kms { key_id: Option<String> },
}

#[derive(Args, Clone, Debug, Default)]
pub struct Credentials {
    /// File with the S3 access key ID
    #[arg(long = "aws-access-key-id-file", env = secret::AWS_ACCESS_KEY_ID)]
    pub aws_access_key_id: Option<SecretString>,
    /// File with the S3 secret key
    #[arg(long = "aws-secret-access-key-file", env = secret::AWS_SECRET_ACCESS_KEY)]
    pub aws_secret_access_key: Option<SecretString>,
    /// File with the session token of temporary keys
    #[arg(long = "aws-session-token-file", env = secret::AWS_SESSION_TOKEN)]
    pub aws_session_token: Option<SecretString>,
    /// File with a service account's JSON key
    #[arg(long = "gcs-service-account-key-file", env = secret::GCS_SERVICE_ACCOUNT_KEY)]
    pub gcs_service_account_key: Option<SecretString>,
    /// File with the account key
    #[arg(long = "azure-storage-key-file", env = secret::AZURE_STORAGE_KEY)]
    pub azure_key: Option<SecretString>,
    /// File with a SAS token
    #[arg(long = "azure-sas-token-file", env = secret::AZURE_STORAGE_SAS_TOKEN)]
    pub azure_sas_token: Option<SecretString>,
    /// File with the https:// URL of a snapshot to read, such as a presigned one
    #[arg(long = "snapshot-url-file", env = secret::URL)]
    pub url: Option<SecretString>,
}

/// Also as a status shows it, or as `sha256sum` prints it.
fn sha256(text: &str) -> Result<String> {
    let word = text.split_whitespace().next().unwrap_or_default();
    let hex = word.to_ascii_lowercase().replace("sha256:", "");
    ensure!(
        hex.len() == 64 && hex::decode(&hex).is_ok(),
        "want 64 hexadecimal digits"
    );
    Ok(hex)
}

fn parallel(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|count| (1..=64).contains(count));
    count.context("want 1 to 64")
}

/// Names no bucket. It stands in until [`Location::read`] has found the place.
impl Default for Place {
    fn default() -> Self {
        Self::S3(S3::default())
    }
}

impl Place {
    /// The keys that this store's Secret may hold, each the name of a variable. Map them all as
    /// optional: the agent says which one is missing.
    pub fn secret_variables(&self) -> &'static [&'static str] {
        use secret::*;
        match self {
            Self::S3(_) => &[AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN],
            Self::Gcs { .. } => &[GCS_SERVICE_ACCOUNT_KEY],
            Self::Azure { .. } => &[AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN],
            Self::Pvc { .. } | Self::Url => &[],
        }
    }
}

impl Location {
    pub fn new(place: Place, key: impl Into<String>) -> Self {
        Self {
            place,
            key: key.into(),
            ..Self::default()
        }
    }

    /// The parts of the key, without the empty ones that stray slashes make.
    pub fn segments(&self) -> Result<Vec<&str>> {
        let segments: Vec<_> = self
            .key
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        ensure!(
            !segments.contains(&".."),
            "the key {:?} holds `..`; give the path without it",
            self.key
        );
        ensure!(
            !self.key.contains(char::is_control),
            "the key {:?} holds a control character",
            self.key
        );
        Ok(segments)
    }

    pub fn names_folder(&self) -> bool {
        self.place != Place::Url && (self.key.is_empty() || self.key.ends_with('/'))
    }
}
