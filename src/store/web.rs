//! One file behind an HTTPS URL. The query may be a signature, so no message shows it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderValue, StatusCode};
use reqwest::{Certificate, Client, Response};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use url::{Position, Url};

use super::backend::Chunks;
use super::retry::{Failure, IDLE_TIMEOUT, element, retry, within};
use super::{client, folder};
use crate::agent_api::{Location, secret};

pub(super) struct Web {
    /// The URL without its login, query and fragment.
    pub uri: String,
    request: Request,
    version: Version,
    /// The reply that `open` got, since some URLs work only once.
    first: Mutex<Option<Response>>,
}

struct Request {
    client: Client,
    url: Url,
    retry_for: Duration,
}

/// What tells a file from one that has replaced it.
#[derive(PartialEq)]
struct Version {
    size: Option<u64>,
    tag: Option<HeaderValue>,
}

/// A reply that is being read.
struct Body {
    reply: Response,
    /// The offset of its next byte.
    at: u64,
}

impl Web {
    pub async fn open(location: &Location) -> Result<Arc<Self>> {
        let text = location.credentials.url.as_ref();
        let text = text.with_context(|| format!("{} is not set", secret::URL))?;
        let url = Url::parse(text.expose_secret().trim_matches(['"', '\''])).map_err(|error| {
            anyhow!("the snapshot's URL cannot be read: {error}; give it whole, from https:// on")
        })?;
        ensure!(
            url.scheme() == "https",
            "the snapshot's URL must start with https://, since the file holds all of etcd's data"
        );
        let uri = format!(
            "https://{}",
            &url[Position::BeforeHost..Position::AfterPath]
        );
        let authorities = client::authorities(location)?;
        let authorities = authorities.iter().map(|der| Certificate::from_der(der));
        let client = Client::builder()
            .https_only(true)
            // A redirect would pass the query on in that header.
            .referer(false)
            .user_agent(concat!("etcd-operator/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .tls_certs_merge(authorities.collect::<Result<Vec<_>, _>>()?)
            .tls_danger_accept_invalid_certs(location.insecure_skip_verify)
            .build()?;
        let request = Request {
            client,
            url,
            retry_for: location.retry_for.unwrap_or(folder::RETRY_FOR),
        };
        let first = retry(request.retry_for, || request.send(0)).await;
        let (body, version) = first.with_context(|| format!("read {uri}"))?;
        Ok(Arc::new(Self {
            uri,
            request,
            version,
            first: Mutex::new(Some(body.reply)),
        }))
    }

    pub fn size(&self) -> Option<u64> {
        self.version.size
    }

    /// A broken transfer resumes, and each chunk that arrives restarts the time limit.
    pub fn read_from(self: Arc<Self>, start: u64) -> Chunks {
        let next = |(web, offset, body): (Arc<Self>, u64, Mutex<Option<Body>>)| async move {
            let attempt = || async { web.next(offset, &mut *body.lock().await).await };
            let chunk = retry(web.request.retry_for, attempt).await;
            let chunk = chunk.with_context(|| format!("read {}", web.uri))?;
            Ok(chunk.map(|chunk| {
                let offset = offset + chunk.len() as u64;
                (chunk, (web, offset, body))
            }))
        };
        stream::try_unfold((self, start, Mutex::new(None)), next).boxed()
    }

    /// The bytes at `offset`. After a failure, `open` holds no reply.
    async fn next(&self, offset: u64, open: &mut Option<Body>) -> Result<Option<Bytes>, Failure> {
        if self.size().is_some_and(|size| offset >= size) {
            return Ok(None);
        }
        let mut body = match open.take() {
            Some(body) => body,
            None => self.reopen(offset).await?,
        };
        // A server without ranges sends all of it again.
        loop {
            let chunk = within(IDLE_TIMEOUT, body.reply.chunk()).await?;
            let Some(chunk) = chunk.map_err(transport)? else {
                return match self.size().is_none() && body.at == offset {
                    true => Ok(None),
                    false => Err(Failure::transient("the server's reply ended early")),
                };
            };
            let known = offset - body.at;
            body.at += chunk.len() as u64;
            if body.at > offset {
                *open = Some(body);
                return Ok(Some(chunk.slice(known as usize..)));
            }
        }
    }

    async fn reopen(&self, offset: u64) -> Result<Body, Failure> {
        if let Some(reply) = self.first.lock().await.take_if(|_| offset == 0) {
            return Ok(Body { reply, at: 0 });
        }
        let (body, version) = self.request.send(offset).await?;
        match version == self.version {
            true => Ok(body),
            false => Err(Failure::permanent(
                "the file was replaced while it was read",
            )),
        }
    }
}

impl Request {
    /// Always a GET: a URL that is signed for that allows no HEAD.
    async fn send(&self, offset: u64) -> Result<(Body, Version), Failure> {
        let mut request = self.client.get(self.url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let reply = within(IDLE_TIMEOUT, request.send())
            .await?
            .map_err(transport)?;
        let (at, size) = match reply.status() {
            StatusCode::OK => (0, reply.content_length()),
            StatusCode::PARTIAL_CONTENT => content_range(&reply)
                .filter(|(at, _)| *at <= offset)
                .ok_or_else(|| {
                    Failure::permanent("the server sent another range than was asked for")
                })?,
            _ => return Err(refusal(reply).await),
        };
        let headers = reply.headers();
        let tag = headers.get(ETAG).or(headers.get(LAST_MODIFIED)).cloned();
        Ok((Body { reply, at }, Version { size, tag }))
    }
}

/// Where a partial reply starts, and the size of the whole.
fn content_range(reply: &Response) -> Option<(u64, Option<u64>)> {
    let range = reply.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
    Some((start.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
}

fn transport(error: reqwest::Error) -> Failure {
    match error.is_redirect() || error.is_builder() {
        true => Failure::permanent("the server redirects without end, or away from https://"),
        false => Failure::of_transport(&error.without_url()),
    }
}

/// Only the status and a store's error code: the rest of the body may quote the URL.
async fn refusal(mut reply: Response) -> Failure {
    let status = reply.status();
    let body = within(IDLE_TIMEOUT, reply.chunk()).await.ok();
    let body = body.and_then(|chunk| chunk.ok()?).unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    let is_word = |code: &&str| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphabetic());
    let code = element(&body, "Code").filter(is_word);
    let answer = format!("the server answered {status} {}", code.unwrap_or_default());
    match status.as_u16() {
        408 | 429 | 500 | 502..=504 => Failure::transient(answer.trim_end()),
        _ => Failure::permanent(format!(
            "{}; check that the URL is whole and has not expired",
            answer.trim_end()
        )),
    }
}
