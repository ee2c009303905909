//! The JSON file, written last, that makes an object a backup.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Damaged, Digest, Folder};
use crate::agent_api::{Ancestry, ClusterId, Compression, LogPoint, Retention};

pub(super) const SUFFIX: &str = ".manifest.json";
pub(super) const SIZE_LIMIT: u64 = 1 << 20;
const OBJECT_SUFFIXES: [&str; 4] = [".db", ".db.zst", ".db.age", ".db.zst.age"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    /// The snapshot's object, in the same folder.
    pub object: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub lineage: String,
    /// etcd's cluster ID in hex. Revisions compare only within one timeline.
    pub timeline: String,
    #[serde(flatten)]
    pub ancestry: Ancestry,
    /// Other clusters' timelines that this one has taken the folder over from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<ClusterId>,
    /// Above that of every manifest that its writer found. One that lists no folder has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
    pub etcd_version: String,
    pub revision: Revisions,
    /// The snapshot holds every write acknowledged before this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// The snapshot holds no write made after this.
    pub time: Timestamp,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub compression: Compression,
    pub recipients: Vec<String>,
    /// What its writer applied to the folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// The object as it is stored.
    pub stored: Digest,
    /// The file that `etcdutl` takes, once decrypted and decompressed.
    pub snapshot: Digest,
}

/// etcd does not say which revision it streams, so the member's is read before and after it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revisions {
    pub at_least: i64,
    pub at_most: i64,
}

impl Manifest {
    pub const FORMAT: u32 = 1;

    /// The backup's name: its object's, without the suffixes.
    pub fn name(&self) -> &str {
        backup_name(&self.object).unwrap_or(&self.object)
    }

    /// The timeline as a number.
    pub fn cluster_id(&self) -> ClusterId {
        self.timeline.parse().unwrap_or_default()
    }

    /// What the snapshot surely holds, and until when that was all there was.
    pub(crate) fn start(&self) -> LogPoint {
        let Revisions { at_least, at_most } = self.revision;
        let started = self.started.filter(|_| at_least < at_most);
        LogPoint {
            revision: at_least,
            time: started.unwrap_or(self.time),
        }
    }

    pub(super) fn file_name(name: &str) -> String {
        format!("{name}{SUFFIX}")
    }

    /// The manifest of the backup called `name`, if there is one.
    pub async fn load(folder: &Folder, name: &str) -> Result<Option<Self>> {
        let file = Self::file_name(name);
        let bytes = folder.get(&file, SIZE_LIMIT).await?;
        bytes
            .map(|bytes| {
                Self::parse(name, &bytes).with_context(|| format!("read {}", folder.uri(&file)))
            })
            .transpose()
    }

    pub(super) fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let damaged = |error| Damaged(format!("it is not a backup's manifest: {error}"));
        let Version { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        ensure!(
            format == Self::FORMAT,
            "it has format {format}, and this version reads {}; use a newer one",
            Self::FORMAT
        );
        let manifest: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        // Retention deletes the object, so a manifest may name only its own.
        if backup_name(&manifest.object) != Some(name) {
            return Err(Damaged(format!(
                "it describes {:?}, which is another backup's object",
                manifest.object
            ))
            .into());
        }
        Ok(manifest)
    }

    pub(super) fn to_bytes(&self) -> Result<Bytes> {
        Ok((serde_json::to_string_pretty(self)? + "\n").into())
    }
}

/// `NAME` of `NAME.db`, with or without the codecs' suffixes.
pub(super) fn backup_name(object: &str) -> Option<&str> {
    OBJECT_SUFFIXES
        .iter()
        .find_map(|suffix| object.strip_suffix(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_with_its_retention_opens_whole() {
        let sample = include_bytes!("../../testdata/manifest-v1-retention.json");
        let retention = Manifest::parse("nightly", sample).unwrap().retention;
        let days = |days: u64| Some(std::time::Duration::from_hours(days * 24));
        let expected = Retention {
            max_count: Some(3),
            max_age: days(30),
            hourly: Some(24),
            daily: Some(7),
            weekly: Some(4),
            monthly: Some(12),
            time_zone: Some("Europe/Berlin".into()),
            log_max_age: days(7),
        };
        assert_eq!(retention, Some(expected));
    }
}
