//! A loopback port that leads to a port of a Pod.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::{Kube, cluster::member_pods};
use crate::{
    api::names,
    ctl::objects::{Meta, PodExt},
};

#[derive(Clone)]
pub enum Destination {
    Pod(String),
    /// The healthiest member of this cluster, chosen anew for each connection.
    Cluster(String),
}

/// Dropping it closes the port and every connection.
pub struct Tunnel {
    pub address: SocketAddr,
    /// Why the latest connection failed, which its client cannot see.
    pub last_error: watch::Receiver<Option<String>>,
    accepting: JoinHandle<()>,
}

impl Tunnel {
    /// A `local` port of 0 takes a free one. Nothing is forwarded before the first connection.
    pub async fn open(kube: &Kube, to: Destination, port: u16, local: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {local}"))?;
        let address = listener.local_addr()?;
        let (event, last_error) = watch::channel(None);
        let shared = Arc::new((kube.clone(), to, event));
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((mut socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let shared = shared.clone();
                connections.spawn(async move {
                    let (kube, to, event) = &*shared;
                    event.send_replace(None);
                    // Sent before the socket closes, so that its client finds the cause.
                    if let Err(error) = proxy(kube, to, port, &mut socket).await {
                        event.send_replace(Some(format!("{error:#}")));
                    }
                });
            }
        });
        Ok(Self {
            address,
            last_error,
            accepting,
        })
    }

    /// The port-forward's own failure, if it is the cause.
    pub fn explain(&self, error: impl Into<anyhow::Error>) -> anyhow::Error {
        let own = self.last_error.borrow().clone();
        own.map_or_else(|| error.into(), anyhow::Error::msg)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn proxy(kube: &Kube, to: &Destination, port: u16, socket: &mut TcpStream) -> Result<()> {
    let pod = match to {
        Destination::Pod(name) => name.clone(),
        Destination::Cluster(name) => healthiest(kube, name).await?,
    };
    socket.set_nodelay(true)?;
    let mut forwarder = kube.forward(&pod, port).await?;
    let (Some(mut remote), Some(error)) = (forwarder.take_stream(port), forwarder.take_error(port))
    else {
        bail!("the port-forward to {pod} has no port {port}");
    };
    let outcome = tokio::select! {
        biased;
        Some(error) = error => Some(error),
        _ = tokio::io::copy_bidirectional_with_sizes(socket, &mut remote, 64 << 10, 256 << 10) => None,
    };
    forwarder.abort();
    match outcome {
        Some(error) if error.contains("connection refused") => {
            bail!("nothing listens on port {port} of {pod}; see `kubectl logs {pod}`")
        }
        Some(error) => bail!("the port-forward to {pod} broke: {error}"),
        None => Ok(()),
    }
}

async fn healthiest(kube: &Kube, cluster: &str) -> Result<String> {
    let pods = member_pods(kube, cluster).await?;
    let running = pods.iter().filter(|pod| pod.phase() == "Running");
    let healthiest = running.max_by_key(|pod| {
        let serving = pod.label(names::SERVING_LABEL).is_some();
        (!pod.is_terminating(), pod.is_ready(), serving)
    });
    let none = || format!("no member of {cluster} is running; see `kubectl etcd status {cluster}`");
    Ok(healthiest.with_context(none)?.name().into())
}
