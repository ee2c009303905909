//! A TLS listener with a certificate that lasts as long as the process.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use axum::serve::Listener;
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CONCURRENT_HANDSHAKES: usize = 64;
/// The first byte of a TLS handshake.
const HANDSHAKE_RECORD: u8 = 0x16;
const NOT_HTTPS: &[u8] =
    b"HTTP/1.0 401 Unauthorized\r\n\r\nuse HTTPS, with a bearer token that Kubernetes accepts\n";

pub struct HttpsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
    /// Side by side, so that a stalled client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl HttpsListener {
    pub fn self_signed(tcp: TcpListener) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        Ok(Self {
            tcp,
            acceptor: Arc::new(config).into(),
            handshakes: JoinSet::new(),
        })
    }
}

impl Listener for HttpsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let has_room = self.handshakes.len() < CONCURRENT_HANDSHAKES;
            tokio::select! {
                (socket, peer) = Listener::accept(&mut self.tcp), if has_room => {
                    let secured = timeout(HANDSHAKE_TIMEOUT, handshake(self.acceptor.clone(), socket));
                    self.handshakes.spawn(async move { Some((secured.await.ok()??, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}

async fn handshake(acceptor: TlsAcceptor, mut socket: TcpStream) -> Option<TlsStream<TcpStream>> {
    let mut first = [0];
    socket.peek(&mut first).await.ok()?;
    if first == [HANDSHAKE_RECORD] {
        return acceptor.accept(socket).await.ok();
    }
    socket.write_all(NOT_HTTPS).await.ok()?;
    socket.shutdown().await.ok()?;
    // Closing with the request unread would reset the connection, and lose the answer.
    let mut request = socket.take(64 << 10);
    let _ = tokio::io::copy(&mut request, &mut tokio::io::sink()).await;
    None
}
