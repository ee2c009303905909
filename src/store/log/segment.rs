//! The contents of a segment, before compression and encryption: a magic, a format
//! number, one protobuf message, and the SHA-256 of all that.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use bytes::Bytes;
use prost::Message;

use super::Entry;

const MAGIC: &[u8] = b"etcdlog";
const FORMAT: u8 = 1;

/// A segment is closed once it holds this much.
pub const TARGET_BYTES: usize = 2 << 20;
/// A revision is never split, so one that is larger cannot be archived.
pub const MAX_REVISION_BYTES: usize = 32 << 20;
pub(super) const MAX_BYTES: usize = 2 * MAX_REVISION_BYTES;

#[derive(Clone, PartialEq, Message)]
pub struct Segment {
    #[prost(fixed64, tag = "1")]
    pub timeline: u64,
    /// Consecutive.
    #[prost(message, repeated, tag = "2")]
    pub revisions: Vec<Revision>,
    /// Every lease that the revisions use.
    #[prost(message, repeated, tag = "3")]
    pub leases: Vec<Lease>,
}

/// All that one transaction changed. etcd records no times, so two readings of the
/// agent's clock, in microseconds since 1970, enclose the commit.
#[derive(Clone, PartialEq, Message)]
pub struct Revision {
    #[prost(int64, tag = "1")]
    pub number: i64,
    #[prost(int64, tag = "2")]
    pub not_before: i64,
    #[prost(int64, tag = "3")]
    pub not_after: i64,
    #[prost(message, repeated, tag = "4")]
    pub events: Vec<Event>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    /// etcd's `KeyValue`, as the watch sent it.
    #[prost(bytes = "bytes", tag = "2")]
    pub key_value: Bytes,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The granted TTL in seconds. Absent if the lease had ended when the agent asked.
    #[prost(int64, optional, tag = "2")]
    pub ttl: Option<i64>,
}

impl Segment {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len() + 64);
        bytes.extend_from_slice(MAGIC);
        bytes.push(FORMAT);
        self.encode_raw(&mut bytes);
        let hash = digest(&SHA256, &bytes);
        bytes.extend_from_slice(hash.as_ref());
        bytes
    }

    /// Checks that `bytes` are whole, and are what the object's name promises.
    pub(super) fn from_bytes(mut bytes: Bytes, timeline: u64, entry: &Entry) -> Result<Self> {
        let start = MAGIC.len() + 1;
        ensure!(bytes.starts_with(MAGIC), "it is not a log segment");
        ensure!(bytes.len() >= start + SHA256_OUTPUT_LEN, "it is truncated");
        let format = bytes[MAGIC.len()];
        ensure!(
            format == FORMAT,
            "it has format {format} and this version reads {FORMAT}; use a newer etcd-operator"
        );
        let hash = bytes.split_off(bytes.len() - SHA256_OUTPUT_LEN);
        ensure!(
            digest(&SHA256, &bytes).as_ref() == hash,
            "it does not match its SHA-256, so it was truncated or altered"
        );
        let segment = Self::decode(bytes.slice(start..)).context("it cannot be decoded")?;
        let numbers = segment.revisions.iter().map(|revision| revision.number);
        ensure!(
            segment.timeline == timeline && numbers.eq(entry.first..=entry.last),
            "it does not hold the revisions that its name promises"
        );
        Ok(segment)
    }
}
