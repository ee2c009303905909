//! One page over plain HTTP/1, on a connection of its own.

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Empty};
use hyper::body::Body;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::{Error, Result, error::root_cause};

/// Hands the body to `feed` as it arrives. The caller sets the deadline.
pub async fn get(address: &str, path: &str, feed: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let request = Request::get(path)
        .header(header::HOST, address)
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let socket = TcpStream::connect(address).await.map_err(unreachable)?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.map_err(unreachable)?;
    let ask = async move {
        read(
            sender.send_request(request).await.map_err(unreachable)?,
            feed,
        )
        .await
    };
    // Driven here and not spawned, so that a timeout closes the socket.
    let drive = async { connection.await.map_err(unreachable) };
    tokio::try_join!(ask, drive).map(drop)
}

pub(super) async fn read<B>(
    response: Response<B>,
    mut feed: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()>
where
    B: Body<Data = Bytes>,
    B::Error: std::error::Error + Send + Sync + 'static,
{
    if !response.status().is_success() {
        return Err(Error::Other(format!("HTTP {}", response.status())));
    }
    let mut body = std::pin::pin!(response.into_body());
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(unreachable)?.data_ref() {
            feed(data)?;
        }
    }
    Ok(())
}

/// A `feed` that gathers up to `limit` bytes.
pub fn gather(page: &mut Vec<u8>, limit: usize) -> impl FnMut(&[u8]) -> Result<()> {
    move |data| {
        if page.len() + data.len() > limit {
            return Err(Error::Other(format!(
                "the page is larger than {limit} bytes"
            )));
        }
        page.extend_from_slice(data);
        Ok(())
    }
}

pub(super) fn unreachable(error: impl std::error::Error + 'static) -> Error {
    Error::Unreachable(root_cause(&error))
}
