use super::{Reference, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where backups are kept: exactly one store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.s3) != has(self.pvc)", "message": "set exactly one of s3 and pvc"},
]))]
pub struct Location {
    /// A bucket of S3, or of a store with its API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub s3: Option<S3Location>,
    /// A volume in the same namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pvc: Option<PvcLocation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct S3Location {
    /// The store's URL, such as https://s3.eu-west-1.amazonaws.com.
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
    pub credentials_secret_ref: Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PvcLocation {
    /// The PersistentVolumeClaim.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
    /// For a backup, the folder. For a restore, one file or, ending in `/`, a folder.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub sub_path: String,
}

/// The backup that a new cluster starts from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.source.s3) || (has(self.source.s3.key) && size(self.source.s3.key) > 0)",
     "message": "source.s3.key must name a snapshot, or a backup folder ending in /"},
    {"rule": "!has(self.source.pvc) || (has(self.source.pvc.subPath) && size(self.source.pvc.subPath) > 0)",
     "message": "source.pvc.subPath must name a snapshot, or a backup folder ending in /"},
]))]
pub struct Restore {
    /// One snapshot, or a backup folder for its newest state.
    pub source: Location,
    /// Raise the revision by this much and mark it compacted, so that clients of the source
    /// cluster drop their caches. Use 1000000000 under a Kubernetes API server.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0, max = 1_000_000_000_000_000i64))]
    pub bump_revision: i64,
}
