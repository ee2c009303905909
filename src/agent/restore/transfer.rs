//! `survivor-agent`, which checks a stopped member's database or sends it to a `restore-agent` on
//! another node, and the receiving end.
//!
//! The client sends a hash of the shared age identity. The server answers with one age stream: the
//! revision in eight bytes, then the database file. The recipient is never made public, so only a
//! holder of the identity can read such a stream or make one.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use age::pq;
use anyhow::{Context, Result, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use secrecy::ExposeSecret;
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::survivor::{BUFFER, StoppedMember};
use crate::agent::{listen, say};
use crate::agent_api::{Report, SurvivorJob, SurvivorLink, SurvivorReport};

/// How long either end waits for the other. A Pod runs a moment before it listens.
const TIMEOUT: Duration = Duration::from_secs(30);
const TO_SEND_TOKEN: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CONNECTIONS: usize = 64;

pub async fn run(job: SurvivorJob) -> Result<Report> {
    let Some(link) = job.serve else {
        let report = spawn_blocking(move || StoppedMember::check(&job.data_dir)).await??;
        match &report {
            SurvivorReport::Revision(revision) => say(format!("survivor: revision {revision}")),
            SurvivorReport::NoData(why) => say(format!("survivor: nothing to restore: {why}")),
        }
        return Ok(Report::Survivor(report));
    };
    let (member, key) = (
        StoppedMember::open(&job.data_dir)?,
        Key::load(&link.key_path)?,
    );
    let (listener, shared) = (
        listen(&link.address, "--listen").await?,
        Arc::new((member, key)),
    );
    say(format!("survivor: listening on {}", listener.local_addr()?));
    let slots = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await?;
        let (socket, peer) = listener.accept().await.context("accept a connection")?;
        let shared = shared.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(socket, shared).await {
                tracing::info!("{peer} did not get the whole database: {error:#}");
            }
            drop(slot);
        });
    }
}

async fn answer(
    mut socket: tokio::net::TcpStream,
    shared: Arc<(StoppedMember, Key)>,
) -> Result<()> {
    let mut token = vec![0; shared.1.token.len()];
    timeout(TO_SEND_TOKEN, socket.read_exact(&mut token)).await??;
    let known = verify_slices_are_equal(&token, shared.1.token.as_bytes());
    ensure!(known.is_ok(), "it has another key");
    let socket = socket.into_std()?;
    socket.set_nonblocking(false)?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    spawn_blocking(move || {
        let (member, key) = &*shared;
        let recipient = key.identity.to_public();
        let recipients = std::iter::once(&recipient as &dyn age::Recipient);
        let mut stream = age::Encryptor::with_recipients(recipients)?
            .wrap_output(BufWriter::with_capacity(BUFFER, socket))?;
        stream.write_all(&member.revision.to_be_bytes())?;
        let mut file = BufReader::with_capacity(BUFFER, File::open(&member.database.path)?);
        io::copy(&mut file, &mut stream)?;
        Ok(stream.finish()?.flush()?)
    })
    .await?
}

/// The revision and the database of the member at `link`. The reader fails on a stream that was
/// cut short or changed. This blocks.
pub(super) fn fetch(link: &SurvivorLink) -> Result<(i64, impl Read + use<>)> {
    let (key, deadline) = (Key::load(&link.key_path)?, Instant::now() + TIMEOUT);
    let mut socket = loop {
        match TcpStream::connect(&link.address) {
            Err(error)
                if error.kind() == io::ErrorKind::ConnectionRefused
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(RETRY_PAUSE);
            }
            socket => {
                break socket
                    .context("cannot connect; a NetworkPolicy must admit the new member")?;
            }
        }
    };
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(key.token.as_bytes())?;
    let mut stream = age::Decryptor::new_buffered(BufReader::with_capacity(BUFFER, socket))
        .and_then(|stream| stream.decrypt(std::iter::once(&key.identity as &dyn age::Identity)))
        .context("it sent no database; give both agents the same key")?;
    let mut revision = [0; 8];
    stream.read_exact(&mut revision)?;
    Ok((i64::from_be_bytes(revision), stream))
}

struct Key {
    identity: pq::Identity,
    token: String,
}

impl Key {
    /// Never quotes the file.
    fn load(path: &Path) -> Result<Self> {
        let (mut text, name) = (String::new(), path.display());
        (File::open(path).and_then(|file| file.take(64 << 10).read_to_string(&mut text)))
            .with_context(|| format!("cannot read the key {name}"))?;
        let mut lines = text.trim_start_matches('\u{feff}').lines();
        let identity = lines.find_map(|line| line.trim().parse::<pq::Identity>().ok());
        let identity = identity.with_context(|| {
            format!("{name} holds no post-quantum age identity; make one with `age-keygen -pq`")
        })?;
        let token = crate::hash::short(identity.to_string().expose_secret(), 16);
        Ok(Self { identity, token })
    }
}
