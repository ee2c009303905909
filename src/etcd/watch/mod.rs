//! Follows every change to every key.

mod fragments;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::{Status, Streaming, body::Body, client::Grpc};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::{
    Connection, Error, Result,
    connection::{Token, cheapest_read, request},
    wire::{self, Header, Method},
};

const WATCH: Method = Method {
    path: "/etcdserverpb.Watch/Watch",
    needs_leader: true,
};
const LEASE_TIME_TO_LIVE: Method = Method {
    path: "/etcdserverpb.Lease/LeaseTimeToLive",
    needs_leader: true,
};

#[derive(Clone, Message)]
struct WatchRequest {
    #[prost(message, required, tag = "1")]
    create: CreateRequest,
}

#[derive(Clone, Message)]
struct CreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(int64, tag = "5")]
    compact_revision: i64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    #[prost(bool, tag = "7")]
    fragment: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<WatchEvent>,
}

#[derive(Clone, Message)]
pub struct WatchEvent {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    /// An encoded `KeyValue`.
    #[prost(bytes = "bytes", tag = "2")]
    pub key_value: Bytes,
}

#[derive(Clone, Message)]
struct LeaseRequest {
    #[prost(int64, tag = "1")]
    id: i64,
}

#[derive(Message)]
struct LeaseResponse {
    #[prost(int64, tag = "4")]
    granted_ttl: i64,
}

pub enum WatchReply {
    Events {
        events: Vec<WatchEvent>,
        /// The next reply may go on with the same revision.
        continued: bool,
    },
    /// The watch is over, because history before this revision is gone.
    Compacted(i64),
}

pub struct Watch {
    connection: Connection,
    replies: Streaming<WatchResponse>,
    /// The ID of the cluster that serves this watch.
    pub cluster_id: u64,
}

impl Watch {
    /// Waits for as long as nothing changes. Ends with an error if the member loses its leader.
    pub async fn next(&mut self) -> Result<WatchReply> {
        let reply = receive(&mut self.replies).await;
        let reply = reply.map_err(|error| self.connection.locate(WATCH.name(), error))?;
        Ok(match reply.compact_revision {
            0 => WatchReply::Events {
                events: reply.events,
                continued: reply.fragment,
            },
            revision => WatchReply::Compacted(revision),
        })
    }
}

async fn receive(replies: &mut Streaming<WatchResponse>) -> Result<WatchResponse> {
    match replies.message().await? {
        None => Err(Error::Unreachable("the member ended the watch".into())),
        Some(reply) if reply.canceled && reply.compact_revision == 0 => {
            Err(Status::unknown(reply.cancel_reason).into())
        }
        Some(reply) => Ok(reply),
    }
}

impl Connection {
    /// Watches all keys from `start_revision` on.
    pub async fn watch_all(&self, start_revision: i64) -> Result<Watch> {
        let opening = self.authorized(|token| self.open_watch(start_revision, token));
        self.timed(WATCH.name(), Box::pin(opening)).await
    }

    async fn open_watch(&self, start_revision: i64, token: Token) -> Result<Watch> {
        let create = CreateRequest {
            key: vec![0],
            range_end: vec![0],
            start_revision,
        };
        let requests = stream::iter([WatchRequest { create }]).chain(stream::pending());
        let split = |reply: http::Response<Body>| reply.map(fragments::split);
        let mut grpc = Grpc::new(self.link().channel().map_response(split))
            .max_decoding_message_size(fragments::MAX_FRAGMENT_BYTES);
        if let Err(error) = grpc.ready().await {
            self.link().reset();
            return Err(Status::from_error(error.into()).into());
        }
        let path = PathAndQuery::from_static(WATCH.path);
        let response = grpc.streaming(request(WATCH, requests, token), path, ProstCodec::default());
        let mut replies = response.await?.into_inner();
        let created = receive(&mut replies).await?;
        Ok(Watch {
            connection: self.clone(),
            replies,
            cluster_id: created.header.cluster_id,
        })
    }

    /// The cluster's ID and its revision, from one linearizable read.
    pub async fn cluster_revision(&self) -> Result<(u64, i64)> {
        let reply: wire::HeaderResponse = self.call(wire::RANGE, cheapest_read()).await?;
        Ok((reply.header.cluster_id, reply.header.revision))
    }

    /// The TTL with which a lease was granted, or `None` if it has ended.
    pub async fn granted_ttl(&self, id: i64) -> Result<Option<i64>> {
        let lease: LeaseResponse = self.call(LEASE_TIME_TO_LIVE, LeaseRequest { id }).await?;
        Ok((lease.granted_ttl > 0).then_some(lease.granted_ttl))
    }
}
