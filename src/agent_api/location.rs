//! Where backups are kept.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Secret, secret};

/// A folder or an object in a store, and how to reach it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub place: Place,
    /// The path inside the bucket, container or mount. To a restore, a final `/` means a folder.
    pub key: String,
    pub ca_path: Option<PathBuf>,
    pub insecure_skip_verify: bool,
    /// Permits the search for ambient credentials.
    pub workload_identity: bool,
    /// How long one request is retried.
    pub retry_for: Option<Duration>,
    /// Parts or ranges in flight.
    pub parallel: Option<usize>,
    /// Read by the agent, never rendered.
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct S3 {
    /// AWS itself when absent.
    pub endpoint: Option<String>,
    pub bucket: String,
    pub region: Option<String>,
    pub force_path_style: bool,
    pub checksum: Checksum,
    pub encryption: Option<ServerSideEncryption>,
}

/// Whether uploads carry an `x-amz-checksum-sha256` header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    pub aws_access_key_id: Option<Secret>,
    pub aws_secret_access_key: Option<Secret>,
    pub aws_session_token: Option<Secret>,
    pub gcs_service_account_key: Option<Secret>,
    pub azure_key: Option<Secret>,
    pub azure_sas_token: Option<Secret>,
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
            Self::Pvc { .. } => &[],
        }
    }
}

impl Location {
    pub fn new(place: Place, key: impl Into<String>) -> Self {
        Self {
            place,
            key: key.into(),
            ca_path: None,
            insecure_skip_verify: false,
            workload_identity: false,
            retry_for: None,
            parallel: None,
            credentials: Credentials::default(),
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
        self.key.is_empty() || self.key.ends_with('/')
    }
}
