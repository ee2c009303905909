//! A socket for a long stream, which is read in large batches.
//!
//! etcd writes a snapshot 32 KiB at a time. A reader that waits on the socket is woken for each
//! write, which costs more than the bytes do, and etcd pays half of that where the two share a host.
//! So during a burst nothing waits on the socket, and a timer triggers the next read.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf, unix::AsyncFd},
    time::{Sleep, sleep},
};

/// The kernel's buffers hold far more than etcd sends in this time.
const PAUSE: Duration = Duration::from_millis(1);
/// Fewer bytes than this between two waits are a reply or a trickle, and are read as they come.
const BURST: usize = 16 << 10;

pub(super) struct BulkSocket {
    socket: Arc<TcpStream>,
    /// A second descriptor, so that it can stay registered without hearing of arrivals.
    writer: AsyncFd<Arc<TcpStream>>,
    wait: Wait,
    read_since_wait: usize,
}

enum Wait {
    None,
    Pause(Pin<Box<Sleep>>),
    Arrival(AsyncFd<Arc<TcpStream>>),
}

impl BulkSocket {
    pub async fn connect(address: &str) -> io::Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?.into_std()?;
        socket.set_nodelay(true)?;
        Ok(Self {
            writer: register(socket.try_clone()?.into(), Interest::WRITABLE)?,
            socket: socket.into(),
            wait: Wait::None,
            read_since_wait: 0,
        })
    }
}

fn register(socket: Arc<TcpStream>, interest: Interest) -> io::Result<AsyncFd<Arc<TcpStream>>> {
    // SAFETY: a stream keeps its one descriptor open for as long as anybody holds it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl AsyncRead for BulkSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match &mut self.wait {
                Wait::None => {}
                Wait::Pause(pause) => ready!(pause.as_mut().poll(cx)),
                Wait::Arrival(socket) => drop(ready!(socket.poll_read_ready(cx))?),
            }
            self.wait = Wait::None;
            match (&*self.socket).read(buffer.initialize_unfilled()) {
                Ok(count) => {
                    buffer.advance(count);
                    self.read_since_wait = self.read_since_wait.saturating_add(count);
                    return Poll::Ready(Ok(()));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
            self.wait = if std::mem::take(&mut self.read_since_wait) >= BURST {
                Wait::Pause(Box::pin(sleep(PAUSE)))
            } else {
                Wait::Arrival(register(self.socket.clone(), Interest::READABLE)?)
            };
        }
    }
}

impl AsyncWrite for BulkSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut writable = ready!(self.writer.poll_write_ready(cx))?;
            if let Ok(written) = writable.try_io(|socket| (&**socket.get_ref()).write(bytes)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn floods_trickles_and_the_end_all_get_through() -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let socket = BulkSocket::connect(&listener.local_addr()?.to_string()).await?;
        let (mut peer, _) = listener.accept().await?;
        let echo = async move {
            let (mut from, mut to) = peer.split();
            tokio::io::copy(&mut from, &mut to).await
        };
        let talk = async {
            let (mut from, mut to) = tokio::io::split(socket);
            // The largest overflows the kernel's buffers, so the writer has to wait too.
            for size in [1, BURST, 1, 32 << 20, BURST - 1] {
                let sent = b"prime".repeat(size / 5 + 1);
                let mut back = vec![0; size];
                tokio::try_join!(to.write_all(&sent[..size]), from.read_exact(&mut back))?;
                assert!(back == sent[..size]);
            }
            to.shutdown().await?;
            from.read(&mut [0]).await
        };
        let both = async { tokio::try_join!(echo, talk) };
        let (_, after_the_end) = tokio::time::timeout(testkit::TIMEOUT, both).await??;
        assert_eq!(after_the_end, 0);
        Ok(())
    }
}
