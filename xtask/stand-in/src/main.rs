//! Answers as healthy etcd members do, on ports 2379 and 2381 of every loopback address. It takes
//! those ports on all addresses, so it belongs in a network namespace of its own.
//!
//! `127.A.B.N` is member N of the cluster that the file `127.A.B.json` in the working folder
//! describes. `/freeze` on its metrics port makes it accept connections and answer nothing, as
//! SIGSTOP would, until `/thaw`.

mod answers;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{RootCertStore, ServerConfig, server::WebPkiClientVerifier};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

#[derive(serde::Deserialize)]
struct Description {
    ca: String,
    cert: String,
    key: String,
    /// The members' DNS names.
    hosts: Vec<String>,
    version: String,
}

struct Cluster {
    id: u64,
    description: Description,
    tls: TlsAcceptor,
}

#[derive(Clone)]
struct Member {
    address: Ipv4Addr,
    cluster: Arc<Cluster>,
}

static CLUSTERS: LazyLock<Mutex<HashMap<u32, Arc<Cluster>>>> = LazyLock::new(Mutex::default);
static FROZEN: LazyLock<watch::Sender<HashSet<Ipv4Addr>>> = LazyLock::new(Default::default);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tokio::try_join!(listen(2379, serve_clients), listen(2381, serve_metrics))?;
    Ok(())
}

async fn listen<F>(port: u16, serve: fn(TcpStream, Member) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        match Member::at(socket.local_addr()?.ip()) {
            Ok(member) => drop(tokio::spawn(serve(socket, member))),
            Err(error) => eprintln!("no member at {:?}: {error:#}", socket.local_addr()),
        }
    }
}

async fn serve_clients(socket: TcpStream, member: Member) -> Result<()> {
    member.awake().await;
    let stream = TokioIo::new(member.cluster.tls.accept(socket).await?);
    let service = service_fn(|request| {
        let member = member.clone();
        async move {
            member.awake().await;
            answers::call(&member, request).await
        }
    });
    let server = http2::Builder::new(TokioExecutor::new());
    Ok(server.serve_connection(stream, service).await?)
}

async fn serve_metrics(socket: TcpStream, member: Member) -> Result<()> {
    let member = &member;
    let service = service_fn(|request: Request<Incoming>| async move {
        let mut page = String::new();
        match request.uri().path() {
            "/freeze" => FROZEN.send_modify(|all| _ = all.insert(member.address)),
            "/thaw" => FROZEN.send_modify(|all| _ = all.remove(&member.address)),
            _ => {
                member.awake().await;
                page = answers::metrics(member);
            }
        }
        anyhow::Ok(Response::new(Full::new(Bytes::from(page))))
    });
    let server = http1::Builder::new();
    Ok((server.serve_connection(TokioIo::new(socket), service)).await?)
}

impl Member {
    fn at(address: IpAddr) -> Result<Self> {
        let IpAddr::V4(address) = address else {
            bail!("it is not IPv4");
        };
        let mut clusters = CLUSTERS.lock().unwrap_or_else(PoisonError::into_inner);
        let network = address.to_bits() >> 8;
        let cluster = match clusters.get(&network) {
            Some(cluster) => cluster.clone(),
            None => Arc::new(Cluster::read(address)?),
        };
        clusters.insert(network, cluster.clone());
        Ok(Self { address, cluster })
    }

    fn id(&self) -> u64 {
        self.address.octets()[3].into()
    }

    async fn awake(&self) {
        let mut frozen = FROZEN.subscribe();
        let _ = frozen.wait_for(|all| !all.contains(&self.address)).await;
    }
}

impl Cluster {
    fn read(address: Ipv4Addr) -> Result<Self> {
        let [a, b, c, _] = address.octets();
        let file = std::fs::read(format!("{a}.{b}.{c}.json"))?;
        let description: Description = serde_json::from_slice(&file)?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(description.ca.as_bytes())?)?;
        let cert = CertificateDer::from_pem_slice(description.cert.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(description.key.as_bytes())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(vec![cert], key)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self {
            id: (address.to_bits() >> 8).into(),
            description,
            tls: Arc::new(config).into(),
        })
    }
}
