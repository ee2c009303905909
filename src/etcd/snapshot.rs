//! Streams a member's database.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use http::uri::PathAndQuery;
use tonic::Streaming;
use tonic_prost::ProstCodec;

use super::{
    Connection, Error, Result,
    connection::{Token, request},
    wire::{self, SnapshotResponse},
};

/// The bbolt file in chunks, then its SHA-256 as etcd's trailer. The caller checks that.
///
/// While it is open, a defragmentation of the member hangs, and the member with it.
pub struct SnapshotStream {
    size: u64,
    chunks: BoxStream<'static, Result<Bytes>>,
}

impl SnapshotStream {
    /// The database's size as etcd announced it, without the trailer.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Stream for SnapshotStream {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.chunks.poll_next_unpin(cx)
    }
}

impl Connection {
    /// Returns once the first chunk has come, so the snapshot's revision is fixed by then.
    /// The connection's deadline applies to each chunk, not to the whole. etcd checks neither
    /// quorum nor freshness: see [`Cluster::snapshot_source`](super::Cluster::snapshot_source).
    pub async fn snapshot(&self) -> Result<SnapshotStream> {
        let call = wire::SNAPSHOT.name();
        let opening = self.authorized(|token| self.open_snapshot(token));
        let (first, messages) = self.timed(call, Box::pin(opening)).await?;
        let rest = stream::try_unfold(
            (messages, self.clone()),
            move |(mut messages, connection)| async move {
                let timeout = connection.timeout;
                let error = match tokio::time::timeout(timeout, messages.message()).await {
                    Ok(Ok(next)) => return Ok(next.map(|m| (m.blob, (messages, connection)))),
                    Ok(Err(status)) => status.into(),
                    Err(_) => Error::Timeout(format!("the stream stalled for {timeout:?}")),
                };
                Err(connection.locate(call, error))
            },
        );
        Ok(SnapshotStream {
            size: first
                .remaining_bytes
                .saturating_add(first.blob.len() as u64),
            chunks: stream::iter([Ok(first.blob)]).chain(rest).boxed(),
        })
    }

    /// A refusal may arrive in place of the first message, so that is part of opening.
    async fn open_snapshot(
        &self,
        token: Token,
    ) -> Result<(SnapshotResponse, Streaming<SnapshotResponse>)> {
        let request = request(wire::SNAPSHOT, (), token);
        let path = PathAndQuery::from_static(wire::SNAPSHOT.path);
        let mut grpc = self.grpc().await?;
        let response = grpc.server_streaming(request, path, ProstCodec::default());
        let mut messages = response.await?.into_inner();
        match messages.message().await? {
            Some(first) => Ok((first, messages)),
            None => Err(Error::Other("the stream was empty".into())),
        }
    }
}
