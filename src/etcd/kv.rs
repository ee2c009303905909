//! Reading keys in pages, and writing them only where they have not changed.

use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic_prost::ProstCodec;

use super::{
    Connection, Result,
    connection::request,
    wire::{self, Header, Method},
};
use crate::datadir::KeyValue;

const TXN: Method = Method {
    path: "/etcdserverpb.KV/Txn",
    needs_leader: true,
};
const LEASE_GRANT: Method = Method {
    path: "/etcdserverpb.Lease/LeaseGrant",
    needs_leader: true,
};
/// etcd advises against values over 10 MiB.
const MAX_PAGE_BYTES: usize = 16 << 20;
const COMPARE_MOD_REVISION: i32 = 2;

#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub start: Vec<u8>,
    /// Empty for `start` alone, and one zero byte for no end.
    #[prost(bytes = "vec", tag = "2")]
    pub end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
}

#[derive(Message)]
pub struct Page {
    #[prost(message, repeated, tag = "2")]
    pub keys: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

pub struct GuardedWrite {
    pub key: Bytes,
    /// The revision that the key must still have; 0 if it must be absent.
    pub expected: i64,
    /// The value and the lease. Without them the key is deleted.
    pub put: Option<(Bytes, i64)>,
}

#[derive(Debug, PartialEq)]
pub enum Commit {
    /// At this revision.
    Done(i64),
    /// A key has another revision.
    Conflict,
    /// For this etcd's `max-txn-ops` or `max-request-bytes`.
    TooLarge,
    LeaseEnded,
}

#[derive(Clone, Message)]
struct Txn {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

#[derive(Clone, Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "bytes", tag = "3")]
    key: Bytes,
    #[prost(int64, optional, tag = "6")]
    mod_revision: Option<i64>,
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Delete>,
}

#[derive(Clone, Message)]
struct Put {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, Message)]
struct Delete {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Clone, Message)]
struct LeaseGrant {
    #[prost(int64, tag = "1")]
    ttl: i64,
    #[prost(int64, tag = "2")]
    id: i64,
}

impl Connection {
    /// Gives fewer keys than the limit where their values are large.
    pub async fn page_of_keys(&self, mut range: Range) -> Result<Page> {
        loop {
            let ask = |token| {
                let request = request(wire::RANGE, range.clone(), token);
                async move {
                    let mut grpc = self.grpc().await?.max_decoding_message_size(MAX_PAGE_BYTES);
                    let path = PathAndQuery::from_static(wire::RANGE.path);
                    let reply = grpc.unary(request, path, ProstCodec::default()).await?;
                    Ok(reply.into_inner())
                }
            };
            let asked = Box::pin(self.authorized(ask));
            match self.timed(wire::RANGE.name(), asked).await {
                Err(error) if range.limit > 1 && error.says("length too large") => {
                    range.limit = (range.limit / 8).max(1);
                }
                result => return result,
            }
        }
    }

    /// One transaction. After a transient error it may have been committed.
    pub async fn commit(&self, writes: &[GuardedWrite]) -> Result<Commit> {
        let mut txn = Txn::default();
        for GuardedWrite { key, expected, put } in writes {
            txn.compare.push(Compare {
                target: COMPARE_MOD_REVISION,
                key: key.clone(),
                mod_revision: Some(*expected),
            });
            txn.success.push(Operation {
                put: put.clone().map(|(value, lease)| Put {
                    key: key.clone(),
                    value,
                    lease,
                }),
                delete: put.is_none().then(|| Delete { key: key.clone() }),
            });
        }
        let too_large = ["too many operations", "is too large", "larger than max"];
        match self.call::<_, TxnResponse>(TXN, txn).await {
            Ok(reply) if reply.succeeded => Ok(Commit::Done(reply.header.revision)),
            Ok(_) => Ok(Commit::Conflict),
            Err(error) if error.says("lease not found") => Ok(Commit::LeaseEnded),
            Err(error) if too_large.iter().any(|it| error.says(it)) => Ok(Commit::TooLarge),
            Err(error) => Err(error),
        }
    }

    /// A lease of this ID that exists is left as it is.
    pub async fn grant_lease(&self, id: i64, ttl: i64) -> Result<()> {
        match self.call(LEASE_GRANT, LeaseGrant { ttl, id }).await {
            Err(error) if error.says("lease already exists") => Ok(()),
            result => result,
        }
    }
}
