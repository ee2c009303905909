//! Watches one member for a few seconds through its metrics port. Nothing is written to etcd.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Error, Result,
    http::unreachable,
    maintenance::release,
    member_metrics::{self, MemberMetrics, PAGE_LIMIT},
};

pub const SPAN: Duration = Duration::from_secs(3);
const ROUNDS: u32 = 7;
/// A read that takes longer counts as this long.
const LONGEST_READ: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub before: MemberMetrics,
    pub after: MemberMetrics,
    pub span: Duration,
    /// The median of a request that needs neither disk nor peer, with the way there and back.
    pub reply: Duration,
    /// What a linearizable read takes beyond a local one: the way to the leader and its quorum. It is
    /// of the fastest of each, since a slow link delays them all, and a busy node only some.
    pub quorum_read: Option<Duration>,
}

/// One connection for all requests, so that none of them pays for a new port-forward.
struct Probe {
    sender: SendRequest<Empty<Bytes>>,
    deadline: Duration,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Probe {
    async fn open(address: SocketAddr, deadline: Duration) -> Result<Self> {
        let socket = TcpStream::connect(address).await.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await.map_err(unreachable)?;
        let mut probe = Self {
            sender,
            deadline,
            _connection: JoinSet::from_iter([connection]),
        };
        probe.time("/").await?;
        Ok(probe)
    }

    async fn get(&mut self, path: &str) -> Result<Bytes> {
        let request = Request::get(path).header(header::HOST, "localhost");
        let request = request.body(Empty::new()).map_err(unreachable)?;
        let ask = async {
            self.sender.ready().await.map_err(unreachable)?;
            let reply = self
                .sender
                .send_request(request)
                .await
                .map_err(unreachable)?;
            let body = Limited::new(reply.into_body(), PAGE_LIMIT).collect().await;
            Ok(body
                .map_err(|it| Error::Unreachable(it.to_string()))?
                .to_bytes())
        };
        let late = || Error::Timeout(format!("no answer in {:?}", self.deadline));
        timeout(self.deadline, ask).await.map_err(|_| late())?
    }

    async fn time(&mut self, path: &str) -> Result<Duration> {
        let start = Instant::now();
        self.get(path).await.map(|_| start.elapsed())
    }

    async fn metrics(&mut self) -> Result<MemberMetrics> {
        member_metrics::parse(&self.get("/metrics").await?)
    }
}

/// `deadline` is for each request.
pub async fn sample(address: SocketAddr, deadline: Duration) -> Result<Sample> {
    let mut probe = Probe::open(address, deadline).await?;
    let (before, start) = (probe.metrics().await?, Instant::now());
    // The health check of 3.4 is a write.
    let mut reads =
        before.has_leader && release(before.version.as_deref().unwrap_or("")) >= [3, 5, 0];
    let [mut replies, mut local_reads, mut quorum_reads] = [const { Vec::new() }; 3];
    for round in 1..=ROUNDS {
        replies.push(probe.time("/").await?);
        if reads {
            local_reads.push(
                probe
                    .time("/health?serializable=true&exclude=NOSPACE")
                    .await?,
            );
            match timeout(LONGEST_READ, probe.time("/health?exclude=NOSPACE")).await {
                Ok(read) => quorum_reads.push(read?),
                Err(_) => {
                    quorum_reads.push(LONGEST_READ);
                    (probe, reads) = (Probe::open(address, deadline).await?, false);
                }
            }
        }
        if start.elapsed() > 2 * SPAN {
            break;
        }
        sleep_until(start + SPAN * round / ROUNDS).await;
    }
    replies.sort();
    let fastest = quorum_reads.iter().min().zip(local_reads.iter().min());
    Ok(Sample {
        before,
        after: probe.metrics().await?,
        span: start.elapsed(),
        reply: replies[replies.len() / 2],
        quorum_read: fastest.map(|(quorum, local)| quorum.saturating_sub(*local)),
    })
}
