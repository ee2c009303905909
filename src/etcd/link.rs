//! The HTTP/2 transport to one member, dialled when first needed.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::io::BufReader;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::{self, Channel};

use super::{Endpoint, Error, Result, Tls, bulk::BulkSocket, error::root_cause};

const DIAL_TIMEOUT: Duration = Duration::from_secs(15);
/// etcd hangs up on a client that pings more often than every 5 s, or with no call open.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that etcd may send ahead of a slow reader. It costs no memory until then.
const WINDOW: u32 = 4 << 20;
/// HTTP/2 alone would make a system call for every 16 KiB frame.
const BULK_READ_BUFFER: usize = 256 << 10;

pub(super) struct Link {
    config: transport::Endpoint,
    pub encrypted: bool,
    /// For bulk transfers: the address that our own, buffered connector dials.
    bulk: Option<String>,
    /// In this order, so that the tasks are woken once the channel has gone.
    channel: Mutex<Option<(Channel, DropGuard)>>,
}

/// Runs a channel's tasks, and wakes them when it is given up. One that waits for a frozen
/// member's TLS handshake would not notice otherwise, and each timeout would leave a socket open.
struct Tasks(CancellationToken);

impl hyper::rt::Executor<BoxFuture<'static, ()>> for Tasks {
    fn execute(&self, mut task: BoxFuture<'static, ()>) {
        let given_up = self.0.clone();
        tokio::spawn(async move {
            if given_up.run_until_cancelled(&mut task).await.is_none() {
                task.await;
            }
        });
    }
}

impl Link {
    pub fn new(endpoint: &Endpoint, tls: Option<&Tls>) -> Result<Self> {
        let encrypted = endpoint.tls.unwrap_or(tls.is_some());
        let scheme = if encrypted { "https" } else { "http" };
        let mut config =
            transport::Endpoint::from_shared(format!("{scheme}://{}", endpoint.authority))
                .map_err(|e| Error::Invalid(format!("endpoint {endpoint}: {}", root_cause(&e))))?
                .connect_timeout(DIAL_TIMEOUT)
                .tcp_keepalive(Some(Duration::from_secs(30)))
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .initial_stream_window_size(WINDOW)
                // Twice, so that a stalled stream leaves room for other calls.
                .initial_connection_window_size(2 * WINDOW)
                .buffer_size(16);
        if encrypted {
            let system_roots = Tls::default();
            let tls = tls.unwrap_or(&system_roots).config(&endpoint.server_name)?;
            config = config.tls_config(tls.timeout(DIAL_TIMEOUT)).map_err(|e| {
                Error::Tls(match root_cause(&e) {
                    cause if cause.contains("KeyMismatch") => {
                        "the client key does not belong to the client certificate".into()
                    }
                    cause => format!("the TLS settings for {endpoint} are unusable: {cause}"),
                })
            })?;
        }
        Ok(Self {
            config,
            encrypted,
            bulk: None,
            channel: Mutex::default(),
        })
    }

    /// A separate link to the same member that spends memory on throughput.
    pub fn bulk(&self, endpoint: &Endpoint) -> Self {
        Self {
            config: self.config.clone(),
            encrypted: self.encrypted,
            bulk: Some(endpoint.authority.clone()),
            channel: Mutex::default(),
        }
    }

    pub fn channel(&self) -> Channel {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        let (channel, _) = channel.get_or_insert_with(|| {
            let given_up = CancellationToken::new();
            (self.open(Tasks(given_up.clone())), given_up.drop_guard())
        });
        channel.clone()
    }

    /// Makes the next call dial afresh; calls under way go on. After a network cut, the old
    /// socket could sit in TCP's back-off for minutes while the member is long back.
    pub fn reset(&self) {
        *self.channel.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn open(&self, tasks: Tasks) -> Channel {
        let config = self.config.clone().executor(tasks);
        let Some(address) = self.bulk.clone() else {
            return config.connect_lazy();
        };
        config.connect_with_connector_lazy(tower::service_fn(move |_| {
            let address = address.clone();
            async move {
                let socket = BulkSocket::connect(&address).await?;
                let socket = BufReader::with_capacity(BULK_READ_BUFFER, socket);
                Ok::<_, std::io::Error>(TokioIo::new(socket))
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncReadExt, net::TcpListener, time::timeout};

    use super::*;
    use crate::{
        etcd::{Pool, Security},
        pki::Authority,
    };

    #[tokio::test]
    async fn a_handshake_that_nobody_waits_for_is_closed() -> anyhow::Result<()> {
        let frozen = TcpListener::bind("127.0.0.1:0").await?;
        let ca = Authority::generate("ca", DIAL_TIMEOUT, None, jiff::Timestamp::now())?;
        let security = Security {
            tls: Some(Tls {
                ca: Some(ca.bundle().pem().into()),
                identity: None,
            }),
            login: None,
        };
        let endpoint = Endpoint::at(frozen.local_addr()?, "member");
        let connection = Pool::default().connection(&endpoint, &security)?;
        // The dialling moves on only while a call waits for it.
        let greeted = async {
            let (mut socket, _) = frozen.accept().await?;
            socket.read_u8().await.map(|_| socket)
        };
        let mut socket = tokio::select! {
            answer = connection.status() => panic!("{answer:?}"),
            socket = greeted => socket?,
        };
        connection.link().reset();
        timeout(DIAL_TIMEOUT / 2, socket.read_to_end(&mut Vec::new())).await??;
        Ok(())
    }
}
