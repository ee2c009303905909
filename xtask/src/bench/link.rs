//! A long link on loopback: a TCP proxy that delays each direction and, as TCP would, lets only one
//! window of a connection's bytes be under way until they are acknowledged.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

/// Each way.
const DELAY: Duration = Duration::from_millis(50);
/// The most that Linux grows a send buffer to by default.
const WINDOW: usize = 4 << 20;
const SEGMENT: usize = 128 << 10;

pub struct Link {
    pub url: String,
    _server: JoinSet<()>,
}

impl Link {
    pub async fn to(url: &str) -> Result<Self> {
        let (scheme, upstream) = url.split_once("://").unwrap_or(("http", url));
        let upstream = upstream.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(connect(near, upstream.clone()));
            }
        });
        Ok(Self {
            url,
            _server: server,
        })
    }
}

async fn connect(near: TcpStream, upstream: String) -> Result<()> {
    // The handshake.
    sleep(2 * DELAY).await;
    let far = TcpStream::connect(upstream).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let (near, far) = (near.into_split(), far.into_split());
    tokio::try_join!(carry(near.0, far.1), carry(far.0, near.1)).map(drop)
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> Result<()> {
    let window = Arc::new(Semaphore::new(WINDOW));
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let send = async move {
        loop {
            let mut segment = Vec::with_capacity(SEGMENT);
            if from.read_buf(&mut segment).await? == 0 {
                return anyhow::Ok(());
            }
            let room = window
                .clone()
                .acquire_many_owned(segment.len() as u32)
                .await?;
            sender.send((Instant::now() + DELAY, segment, room))?;
        }
    };
    let deliver = async move {
        while let Some((arrival, segment, room)) = under_way.recv().await {
            sleep_until(arrival).await;
            to.write_all(&segment).await?;
            tokio::spawn(async move {
                sleep(DELAY).await;
                drop(room);
            });
        }
        anyhow::Ok(to.shutdown().await?)
    };
    tokio::try_join!(send, deliver).map(drop)
}
