//! The pages that etcd serves on its client port, for members that others have set up.

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::{
    Connection, Error, Result,
    vitals::{self, PAGE_LIMIT, Vitals, unreachable},
};

impl Connection {
    /// What the metrics port would tell. Unlike that, this port is silent until there is a quorum.
    pub async fn vitals(&self) -> Result<Vitals> {
        vitals::parse(&self.page("/metrics").await?)
    }

    /// The arguments that etcd was started with, whatever script made them up.
    pub async fn command_line(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Variables {
            cmdline: Vec<String>,
        }
        match serde_json::from_slice(&self.page("/debug/vars").await?) {
            Ok(Variables { cmdline }) => Ok(cmdline),
            Err(_) => Err(Error::Other("/debug/vars holds no command line".into())),
        }
    }

    async fn page(&self, path: &str) -> Result<Bytes> {
        let request = Request::get(path);
        let invalid = |error: http::Error| Error::Invalid(error.to_string());
        let fetch = async {
            if self.link().encrypted {
                let request = request.body(tonic::body::Body::empty()).map_err(invalid)?;
                let response = self.link().channel().oneshot(request).await;
                return read(response.map_err(unreachable)?).await;
            }
            // Without TLS, etcd takes whatever speaks HTTP/2 for gRPC.
            let address = self.endpoint().authority.as_str();
            let socket = TcpStream::connect(address).await.map_err(unreachable)?;
            let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
            let (mut sender, connection) = handshake.await.map_err(unreachable)?;
            let request = request.header(header::HOST, address);
            let request = request.header(header::CONNECTION, "close");
            let request = request.body(Empty::<Bytes>::new()).map_err(invalid)?;
            let ask =
                async move { read(sender.send_request(request).await.map_err(unreachable)?).await };
            let drive = async { connection.await.map_err(unreachable) };
            tokio::try_join!(ask, drive).map(|(page, ())| page)
        };
        let fetch: futures::future::BoxFuture<'_, Result<Bytes>> = Box::pin(fetch);
        self.timed("Page", fetch).await
    }
}

async fn read<B>(response: Response<B>) -> Result<Bytes>
where
    B: Body<Data = Bytes>,
    B::Error: std::error::Error + Send + Sync + 'static,
{
    if !response.status().is_success() {
        return Err(Error::Other(format!("HTTP {}", response.status())));
    }
    let mut body = std::pin::pin!(response.into_body());
    let mut page = Vec::new();
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(unreachable)?.data_ref() {
            page.extend_from_slice(data);
        }
        if page.len() > PAGE_LIMIT {
            return Err(Error::Other("the page is too large to be etcd's".into()));
        }
    }
    Ok(page.into())
}
