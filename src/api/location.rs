use super::{Reference, is_default};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where backups are kept: exactly one store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "[has(self.s3), has(self.pvc), has(self.gcs), has(self.azure), has(self.url)].exists_one(given, given)",
     "message": "set exactly one of s3, pvc, gcs and azure, or for a source url"},
    {"rule": "has(self.pvc) || has(self.url) || has(self.serviceAccountName) || (has(self.s3) && has(self.s3.credentialsSecretRef)) || (has(self.gcs) && has(self.gcs.credentialsSecretRef)) || (has(self.azure) && has(self.azure.credentialsSecretRef))",
     "message": "the store needs a credentialsSecretRef, or serviceAccountName beside it for workload identity"},
]))]
pub struct Location {
    /// A bucket of S3, or of a store with its API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub s3: Option<S3Location>,
    /// A volume in the same namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pvc: Option<PvcLocation>,
    /// A bucket of Google Cloud Storage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gcs: Option<GcsLocation>,
    /// A container of Azure Blob Storage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub azure: Option<AzureLocation>,
    /// One snapshot behind an HTTPS URL, only as the source of a restore.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<UrlLocation>,
    /// Run the agent as this ServiceAccount and use its workload identity. Without it, an agent
    /// never looks for ambient credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
}

impl Location {
    /// The path inside the store.
    pub fn key(&self) -> &str {
        let keys = [
            self.s3.as_ref().map(|s3| &s3.key),
            self.pvc.as_ref().map(|pvc| &pvc.sub_path),
            self.gcs.as_ref().map(|gcs| &gcs.key),
            self.azure.as_ref().map(|azure| &azure.key),
        ];
        keys.into_iter().flatten().next().map_or("", String::as_str)
    }

    /// The names of the Secrets that reaching the store takes.
    pub fn secrets(&self) -> Vec<&str> {
        let (s3, gcs, azure) = (self.s3.as_ref(), self.gcs.as_ref(), self.azure.as_ref());
        let credentials = [
            s3.and_then(|s3| s3.credentials_secret_ref.as_ref()),
            gcs.and_then(|gcs| gcs.credentials_secret_ref.as_ref()),
            azure.and_then(|azure| azure.credentials_secret_ref.as_ref()),
        ];
        let ca = s3.and_then(|s3| Some(&*s3.ca_secret_ref.as_ref()?.name));
        let names = credentials
            .into_iter()
            .flatten()
            .map(|secret| &*secret.name);
        names.chain(ca).collect()
    }

    /// A destination as the source of a restore: its key then ends in `/`.
    pub fn as_folder(&self) -> Self {
        let key = self.key();
        self.with_key(&format!("{}/", key.strip_suffix('/').unwrap_or(key)))
    }

    /// Another path in the same store.
    pub fn with_key(&self, key: &str) -> Self {
        let mut other = self.clone();
        let keys = [
            other.s3.as_mut().map(|s3| &mut s3.key),
            other.pvc.as_mut().map(|pvc| &mut pvc.sub_path),
            other.gcs.as_mut().map(|gcs| &mut gcs.key),
            other.azure.as_mut().map(|azure| &mut azure.key),
        ];
        for own in keys.into_iter().flatten() {
            *own = key.into();
        }
        other
    }

    /// The same for all spellings of one folder, whatever the credentials.
    pub fn folder_id(&self) -> String {
        if let Some(url) = &self.url {
            let SecretFile { name, key } = &url.secret_ref;
            return format!("url/{name}/{}", key.as_deref().unwrap_or("url"));
        }
        let (kind, host, root) = match (&self.s3, &self.pvc, &self.gcs, &self.azure) {
            (Some(s3), ..) => ("s3", &*s3.endpoint, &*s3.bucket),
            (_, Some(pvc), ..) => ("pvc", "", &*pvc.claim_name),
            (_, _, Some(gcs), _) => ("gcs", &*gcs.endpoint, &*gcs.bucket),
            (.., Some(azure)) => ("azure", &*azure.account, &*azure.container),
            _ => ("", "", ""),
        };
        let host = host.split_once("://").map_or(host, |(_, rest)| rest);
        let parts = [kind, host, root, self.key()].into_iter();
        let parts = parts.flat_map(|part| part.trim().split('/'));
        Vec::from_iter(parts.filter(|part| !matches!(*part, "" | "."))).join("/")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Location {
    /// The store's URL; AWS unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 2048))]
    pub endpoint: String,
    /// The bucket, which must exist.
    #[schemars(length(min = 1, max = 255))]
    pub bucket: String,
    /// For a backup, the folder. For a restore, one object or, ending in `/`, a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub key: String,
    /// The region that requests are signed for.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 255))]
    pub region: String,
    /// Put the bucket in the path, not in the host name, as MinIO and Ceph usually need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_path_style: bool,
    /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_secret_ref: Option<Reference>,
    /// A Secret whose ca.crt is trusted for the endpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_secret_ref: Option<SecretFile>,
    /// Accept any certificate from the endpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_skip_verify: bool,
    /// Whether uploads carry a checksum header. Unless set, once the store has demanded one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checksum: S3Checksum,
    /// Have the store encrypt what it receives.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_side_encryption: Option<ServerSideEncryption>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum S3Checksum {
    #[default]
    Auto,
    Sha256,
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.kmsKeyID) || self.algorithm == 'aws:kms'", "message": "kmsKeyID needs the algorithm aws:kms"},
]))]
pub struct ServerSideEncryption {
    /// AES256 or aws:kms.
    pub algorithm: SseAlgorithm,
    /// The key for aws:kms; the bucket's own unless set.
    #[serde(default, rename = "kmsKeyID", skip_serializing_if = "is_default")]
    #[schemars(length(min = 1, max = 2048))]
    pub kms_key_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SseAlgorithm {
    #[serde(rename = "AES256")]
    Aes256,
    #[serde(rename = "aws:kms")]
    Kms,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.subPath) || !self.subPath.matches('[^/]{256}')",
     "message": "a name in subPath can have at most 255 characters"},
]))]
pub struct PvcLocation {
    /// The PersistentVolumeClaim.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
    /// For a backup, the folder. For a restore, one file or, ending in `/`, a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub sub_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcsLocation {
    /// The bucket, which must exist.
    #[schemars(length(min = 1, max = 255))]
    pub bucket: String,
    /// For a backup, the folder. For a restore, one object or, ending in `/`, a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub key: String,
    /// The service's URL; Google's unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2048))]
    pub endpoint: String,
    /// A Secret with GCS_SERVICE_ACCOUNT_KEY, the JSON key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_secret_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AzureLocation {
    /// The storage account.
    #[schemars(length(min = 1, max = 63))]
    pub account: String,
    /// The container, which must exist.
    #[schemars(length(min = 1, max = 63))]
    pub container: String,
    /// For a backup, the folder. For a restore, one blob or, ending in `/`, a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub key: String,
    /// The account's URL; in Azure's public cloud unless set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2048))]
    pub endpoint: String,
    /// A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials_secret_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UrlLocation {
    /// A Secret whose entry `url` holds the URL, such as a presigned one.
    pub secret_ref: SecretFile,
    /// The SHA-256 that the file must have, in hex.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 80), pattern(r"^\s*(sha256:)?[0-9a-fA-F]{64}\s*$"))]
    pub sha256: Option<String>,
    /// A Secret whose ca.crt is trusted for the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_secret_ref: Option<SecretFile>,
}

/// One entry of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretFile {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The entry, if it is not the usual one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253), pattern(r"^[-._a-zA-Z0-9]+$"))]
    pub key: Option<String>,
}

/// A past state of a backup folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.revision) != has(self.time)", "message": "set exactly one of revision and time"},
    {"rule": "!has(self.time) || self.time < timestamp('9999-01-01T00:00:00Z')",
     "message": "time must be before the year 9999"},
]))]
pub struct PointInTime {
    /// The last revision to keep.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub revision: Option<i64>,
    /// The moment to return to, such as 2026-12-25T10:00:00Z.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Time>")]
    pub time: Option<Timestamp>,
}

/// The backup that a new cluster starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.source.s3) || (has(self.source.s3.key) && size(self.source.s3.key) > 0)",
     "message": "source.s3.key must name a snapshot, or a backup folder ending in /"},
    {"rule": "!has(self.source.pvc) || (has(self.source.pvc.subPath) && size(self.source.pvc.subPath) > 0)",
     "message": "source.pvc.subPath must name a snapshot, or a backup folder ending in /"},
    {"rule": "!has(self.source.gcs) || (has(self.source.gcs.key) && size(self.source.gcs.key) > 0)",
     "message": "source.gcs.key must name a snapshot, or a backup folder ending in /"},
    {"rule": "!has(self.source.azure) || (has(self.source.azure.key) && size(self.source.azure.key) > 0)",
     "message": "source.azure.key must name a snapshot, or a backup folder ending in /"},
    {"rule": "!has(self.source.url) || !(has(self.target) || has(self.timeline))",
     "message": "a url names one snapshot: target and timeline need a backup folder"},
]))]
pub struct Restore {
    /// One snapshot, or a backup folder for its newest state.
    pub source: Location,
    /// An earlier state of the folder than its newest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<PointInTime>,
    /// Take the backups that were made under this cluster ID. It is needed where a cluster and its
    /// clone have both written to the folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 18), pattern(r"^(0x)?[0-9a-fA-F]{1,16}$"))]
    pub timeline: Option<String>,
    /// A Secret whose entry `identity` decrypts the backup. Unless set, the one of
    /// spec.backup.encryption.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity_secret_ref: Option<SecretFile>,
    /// Raise the revision by this much and mark it compacted, so that clients of the source
    /// cluster drop their caches. Unless set, at least 1000000000. 0 keeps the revisions.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000_000_000_000i64))]
    pub bump_revision: Option<i64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_folder_has_one_id() {
        let id = |endpoint: &str, key: &str| {
            let s3 = serde_json::json!({"s3": {"endpoint": endpoint, "bucket": "b", "key": key}});
            let location: Location = serde_json::from_value(s3).unwrap();
            assert!(location.as_folder().key().ends_with('/'));
            location.folder_id()
        };
        assert_eq!(id("https://s3/", "/a//b/"), id("s3", "a/b"));
        assert_ne!(id("s3", "a"), id("s3", "a/b"));
        assert_ne!(id("s3", "a"), id("other", "a"));
    }
}
