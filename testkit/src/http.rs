//! Plain HTTP, for probes and metrics.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::TIMEOUT;

/// The whole reply, with its head, whatever its status.
pub async fn reply(address: &str, path: &str) -> Result<String> {
    let fetch = async {
        let (mut socket, mut reply) = (TcpStream::connect(address).await?, String::new());
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_string(&mut reply).await?;
        Ok(reply)
    };
    tokio::time::timeout(TIMEOUT, fetch).await?
}

/// The body of a reply that must be a success.
pub async fn get(address: &str, path: &str) -> Result<String> {
    let reply = reply(address, path).await?;
    let status = reply.split(' ').nth(1);
    ensure!(status == Some("200"), "{address}{path} says {status:?}");
    Ok(reply.split_once("\r\n\r\n").context("no body")?.1.into())
}
