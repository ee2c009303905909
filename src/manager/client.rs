//! The Kubernetes client: credentials, deadlines, throttling and the fence.

use std::{future::poll_fn, path::Path, pin::pin, sync::Arc, task::Poll, time::Duration};

use anyhow::{Context, Result};
use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{sleep, timeout},
};
use tower::BoxError;

use super::{fence::Fence, metrics::Metrics};
use crate::runtime::answers_event;

/// Covers a whole call, or the start of a watch.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Reads under way at once, routine ones and those that answer an event. Each takes a connection of its own.
const MAX_READS: [usize; 2] = [8, 24];
/// A read gives up its permit by then, so that a few slow ones do not stop all others.
const PERMIT_HELD_FOR: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const CERTIFICATE_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// One set of connections and credentials, from which clients with different fences are made.
#[derive(Clone)]
pub struct ApiServer(Arc<Shared>);

struct Shared {
    config: Config,
    client: Mutex<Client>,
    permits: [Semaphore; 2],
    metrics: Metrics,
}

impl ApiServer {
    pub async fn connect(kubeconfig: Option<&Path>, metrics: Metrics) -> Result<Self> {
        let config = load_config(kubeconfig).await?;
        tracing::info!(url = %config.cluster_url, "using the API server");
        Self::new(config, metrics).await
    }

    async fn new(mut config: Config, metrics: Metrics) -> Result<Self> {
        // It would repeat writes for minutes, long after the decision behind them.
        config.default_retry = false;
        let agent = format!("etcd-operator/{}", super::VERSION);
        let agent = (http::header::USER_AGENT, agent.try_into()?);
        config.headers.push(agent);
        let client = Mutex::new(authenticate(config.clone()).await?);
        Ok(Self(Arc::new(Shared {
            config,
            client,
            permits: MAX_READS.map(Semaphore::new),
            metrics,
        })))
    }

    /// A client whose requests pass `fence` and have a deadline. No write is ever repeated.
    pub fn client(&self, fence: Fence) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().call(fence.clone(), request));
        Client::new(service, &self.0.config.default_namespace)
    }

    /// A client with none of the manager's credentials, for requests that bring their own.
    pub fn anonymous(&self) -> Result<Client> {
        let mut config = self.0.config.clone();
        config.auth_info = Default::default();
        Ok(config.try_into()?)
    }

    async fn call(self, fence: Fence, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let method = request.method().clone();
        let mut sending = pin!(timeout(CALL_TIMEOUT, self.throttle(request)));
        // Checked at every step, as a request may wait for a connection or for credentials.
        let outcome = poll_fn(|cx| {
            if !fence.admits(&method) {
                return Poll::Ready(Err("this manager does not hold the Lease".into()));
            }
            sending.as_mut().poll(cx).map(|answer| {
                answer.unwrap_or_else(|_| Err(format!("no answer in {CALL_TIMEOUT:?}").into()))
            })
        })
        .await;
        let status = outcome.as_ref().ok().map(Response::status);
        self.0.metrics.count_request(&method, status);
        outcome
    }

    /// A read waits for a permit. One that the API server sheds is sent again when it says, and keeps
    /// its permit meanwhile, which slows the whole manager down. A write never waits: the reads
    /// before it were throttled, and what it is based on would go stale.
    async fn throttle(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        // The Lease must be renewed however many reads wait.
        let is_lease = request
            .uri()
            .path()
            .starts_with("/apis/coordination.k8s.io/");
        if is_lease || is_watch(&request) || request.method() != Method::GET {
            return self.send(request).await;
        }
        let permits = &self.0.permits[usize::from(answers_event())];
        let mut permit = Some(permits.acquire().await?);
        let (head, _) = request.into_parts();
        loop {
            let request = Request::from_parts(head.clone(), Body::empty());
            let mut sending = pin!(self.send(request));
            let response = match timeout(PERMIT_HELD_FOR, &mut sending).await {
                Ok(response) => response?,
                Err(_) => {
                    drop(permit.take());
                    sending.await?
                }
            };
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            (self.0.metrics).count_request(&head.method, Some(response.status()));
            sleep(pause_after(&response)).await;
        }
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let is_watch = is_watch(&request);
        let response = self.current().await?.send(request).await?;
        if is_watch {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(
            head,
            body.collect_bytes().await?.into(),
        ))
    }

    /// kube renews an exec plugin's token, but a certificate from one needs a new client.
    async fn current(&self) -> Result<Client> {
        let mut client = self.0.client.lock().await;
        let expiry = *client.valid_until();
        if expiry.is_some_and(|expiry| Timestamp::now().duration_until(expiry) < CERTIFICATE_MARGIN)
        {
            *client = authenticate(self.0.config.clone()).await?;
        }
        Ok(client.clone())
    }
}

fn is_watch(request: &Request<Body>) -> bool {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    query.any(|pair| pair == "watch=true")
}

fn pause_after(refusal: &Response<Body>) -> Duration {
    let asked = refusal.headers().get(RETRY_AFTER);
    let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
    let pause = Duration::from_secs(seconds.unwrap_or(1).max(1)).min(LONGEST_PAUSE);
    pause.mul_f64(1.0 + 0.25 * fastrand::f64())
}

/// Building a client runs the kubeconfig's exec plugin, which blocks.
async fn authenticate(config: Config) -> Result<Client> {
    let building = tokio::task::spawn_blocking(|| Client::try_from(config));
    let built = timeout(CALL_TIMEOUT, building).await;
    let built = built.context("the kubeconfig's credential plugin did not finish")?;
    built?.context("cannot use the Kubernetes credentials")
}

/// Looks where controller-runtime does, in its order.
async fn load_config(flag: Option<&Path>) -> Result<Config> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let kubeconfig = match flag {
        Some(path) => Kubeconfig::read_from(path)
            .with_context(|| format!("cannot read --kubeconfig {}", path.display()))?,
        None if is_set("KUBECONFIG") => Kubeconfig::read().context("cannot read $KUBECONFIG")?,
        None if is_set("KUBERNETES_SERVICE_HOST") => {
            return Config::incluster().context("cannot use the Pod's service account");
        }
        None => Kubeconfig::read()
            .context("not in a Pod and no ~/.kube/config; set --kubeconfig or KUBECONFIG")?,
    };
    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .context("cannot use the kubeconfig")
}

/// An error with its innermost cause, which kube's own messages leave out.
pub fn cause(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let text = error.to_string();
    match anyhow::Chain::new(error).last().map(ToString::to_string) {
        Some(root) if !text.contains(&root) => format!("{text}: {root}"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::{super::fence::Deadline, *};

    async fn serving(routes: axum::Router) -> Result<ApiServer> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let config = Config::new(format!("http://{}", listener.local_addr()?).parse()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        ApiServer::new(config, Metrics::default()).await
    }

    async fn status_of(client: &Client, method: &str, path: &str) -> Result<u16> {
        let request = Request::builder().method(method).uri(path);
        let response = client.send(request.body(Body::empty())?).await?;
        Ok(response.status().as_u16())
    }

    #[tokio::test]
    async fn a_shed_read_is_sent_again_and_a_shed_write_is_not() -> Result<()> {
        let received = Arc::new(AtomicUsize::new(0));
        let shedding = axum::Router::new().fallback(move || {
            std::future::ready(match received.fetch_add(1, SeqCst) {
                0 | 1 => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::OK,
            })
        });
        let client = serving(shedding).await?.client(Fence::open());
        assert_eq!(status_of(&client, "PUT", "/api").await?, 429);
        assert_eq!(status_of(&client, "GET", "/api").await?, 200);
        Ok(())
    }

    #[tokio::test]
    async fn with_every_seat_taken_writes_watches_and_the_lease_pass() -> Result<()> {
        let server = serving(axum::Router::new().fallback(async || "")).await?;
        let client = server.client(Fence::open());
        let permits = server.0.permits[0]
            .acquire_many(MAX_READS[0] as u32)
            .await?;
        let mut waiting = pin!(status_of(&client, "GET", "/api"));
        for (method, path) in [
            ("GET", "/apis/coordination.k8s.io/v1/leases"),
            ("GET", "/api?watch=true"),
            ("DELETE", "/api"),
        ] {
            tokio::select! {
                biased;
                _ = &mut waiting => panic!("a call went without a permit"),
                status = status_of(&client, method, path) => assert_eq!(status?, 200),
            }
        }
        drop(permits);
        assert_eq!(waiting.await?, 200);
        Ok(())
    }

    #[tokio::test]
    async fn a_request_is_sent_once_or_not_at_all() -> Result<()> {
        let received = Arc::new(AtomicUsize::new(0));
        let counter = received.clone();
        let overloaded = axum::Router::new().fallback(move || {
            counter.fetch_add(1, SeqCst);
            std::future::ready(http::StatusCode::SERVICE_UNAVAILABLE)
        });
        let fence = Fence::standby();
        let client = serving(overloaded).await?.client(fence.clone());
        let arrivals = async |method: &str| {
            let request = Request::builder().method(method).uri("/api");
            let _ = client.send(request.body(Vec::new().into()).unwrap()).await;
            received.swap(0, SeqCst)
        };

        assert_eq!((arrivals("GET").await, arrivals("PATCH").await), (1, 0));
        fence.lead_until(Deadline::after(Duration::from_secs(3600)));
        assert_eq!((arrivals("GET").await, arrivals("PATCH").await), (1, 1));
        fence.lead_until(Deadline::after(Duration::ZERO));
        assert_eq!((arrivals("GET").await, arrivals("PATCH").await), (0, 0));
        Ok(())
    }
}
