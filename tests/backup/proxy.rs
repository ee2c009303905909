//! A loopback proxy that makes a real store misbehave, or look like another.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use testkit::TIMEOUT;
use testkit::local::Identity;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub enum Action {
    Pass,
    /// Answers with this status and S3 error code.
    Refuse(u16, &'static str),
    Answer(String),
    /// Closes the connection before the store has seen the request.
    DropRequest,
    /// Closes the connection after the store has acted.
    DropReply,
    /// Closes the connection half-way through the reply's body.
    CutReply,
    /// Changes the store's reply.
    Edit(fn(&mut StatusCode, &mut String)),
    /// Passes once [`Proxy::release`] is called.
    Hold,
}

type Rule = Box<dyn FnMut(&mut HttpRequest) -> Action + Send>;

struct Shared {
    upstream: String,
    client: HttpClient,
    rule: Mutex<Rule>,
    holding: watch::Sender<bool>,
    released: watch::Sender<bool>,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Proxy {
    pub async fn start(
        upstream: &str,
        rule: impl FnMut(&mut HttpRequest) -> Action + Send + 'static,
    ) -> Result<Self> {
        Self::serve(upstream, None, Box::new(rule)).await
    }

    pub async fn start_tls(
        upstream: &str,
        identity: &Identity,
        rule: impl FnMut(&mut HttpRequest) -> Action + Send + 'static,
    ) -> Result<Self> {
        let chain = vec![CertificateDer::from_pem_file(&identity.cert)?];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&identity.key)?)?;
        Self::serve(upstream, Some(Arc::new(config).into()), Box::new(rule)).await
    }

    /// Holds every part of a multipart upload.
    pub async fn holding_parts(upstream: &str) -> Result<Self> {
        Self::start(upstream, |request| {
            if is_part(request) {
                Action::Hold
            } else {
                Action::Pass
            }
        })
        .await
    }

    async fn serve(upstream: &str, tls: Option<TlsAcceptor>, rule: Rule) -> Result<Self> {
        let options = ClientOptions::new()
            .with_allow_http(true)
            .with_no_system_certificates(true)
            .with_timeout(TIMEOUT);
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            client: ReqwestConnector::default().connect(&options)?,
            rule: Mutex::new(rule),
            holding: watch::Sender::new(false),
            released: watch::Sender::new(false),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!(
            "{}://{}",
            if tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        let app = axum::Router::new()
            .fallback(relay)
            .with_state(shared.clone());
        let mut server = JoinSet::new();
        match tls {
            Some(acceptor) => {
                server.spawn(axum::serve(TlsListener(listener, acceptor), app).into_future())
            }
            None => server.spawn(axum::serve(listener, app).into_future()),
        };
        Ok(Self {
            url,
            shared,
            _server: server,
        })
    }

    pub async fn until_holding(&self) -> Result<()> {
        tokio::time::timeout(
            TIMEOUT,
            self.shared.holding.subscribe().wait_for(|holding| *holding),
        )
        .await??;
        Ok(())
    }

    pub fn release(&self) {
        self.shared.released.send_replace(true);
    }
}

/// A part of an upload, other than the few bytes that try out its checksum.
pub fn is_part(request: &HttpRequest) -> bool {
    request.body().content_length() > 100
        && request
            .uri()
            .query()
            .is_some_and(|query| query.contains("partNumber"))
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        hang_up()
    };
    let mut request = HttpRequest::from_parts(head, body.into());
    let path = request
        .uri()
        .path_and_query()
        .map_or("/", |path| path.as_str());
    *request.uri_mut() = format!("{}{path}", shared.upstream).parse().unwrap();
    let action = (shared.rule.lock().unwrap())(&mut request);
    match &action {
        Action::Refuse(status, code) => {
            return (
                StatusCode::from_u16(*status).unwrap(),
                format!("<Error><Code>{code}</Code><Message>as the test asked</Message></Error>"),
            )
                .into_response();
        }
        Action::Answer(body) => return body.clone().into_response(),
        Action::DropRequest => hang_up(),
        Action::Hold => {
            shared.holding.send_replace(true);
            let _ = shared
                .released
                .subscribe()
                .wait_for(|released| *released)
                .await;
        }
        _ => {}
    }
    let Ok(reply) = shared.client.execute(request).await else {
        hang_up()
    };
    let (mut head, body) = reply.into_parts();
    let Ok(body) = body.bytes().await else {
        hang_up()
    };
    head.headers.remove("transfer-encoding");
    let body = match action {
        Action::DropReply => hang_up(),
        Action::CutReply => {
            // Yielding lets the first half out before the error closes the connection.
            let cut = async {
                tokio::task::yield_now().await;
                Err(std::io::Error::other("cut"))
            };
            Body::from_stream(
                stream::iter([Ok(body.slice(..body.len() / 2))]).chain(stream::once(cut)),
            )
        }
        Action::Edit(edit) => {
            let mut text = String::from_utf8_lossy(&body).into_owned();
            edit(&mut head.status, &mut text);
            if text == String::from_utf8_lossy(&body) {
                Body::from(body)
            } else {
                head.headers.remove("content-length");
                Body::from(text)
            }
        }
        _ => Body::from(body),
    };
    Response::from_parts(head, body)
}

/// Ends the connection's task, and so closes its socket, without a panic's message.
fn hang_up() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            if let Ok((socket, address)) = self.0.accept().await
                && let Ok(stream) = self.1.accept(socket).await
            {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
