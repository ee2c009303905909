//! Calls to one member: deadlines, login and metrics.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use etcd_client::ConnectOptions;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::{Request, client::Grpc, metadata::AsciiMetadataValue, transport::Channel};
use tonic_prost::ProstCodec;

use super::{
    CallMetrics, Endpoint, Error, Login, Result, Security,
    link::Link,
    wire::{self, Method},
};

/// The deadline of a call, unless [`Connection::with_timeout`] sets another.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const AUTH_IS_OFF: &str = "authentication is not enabled";

pub(super) type Token = Option<AsciiMetadataValue>;

/// A handle on one member. Clones share the socket and the login.
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    pub(super) timeout: Duration,
}

struct Shared {
    endpoint: Endpoint,
    link: Link,
    login: Option<Login>,
    session: Arc<Session>,
    metrics: CallMetrics,
}

/// What a login has given. It may outlive a socket.
#[derive(Default)]
pub(super) struct Session {
    token: Mutex<Token>,
    /// Held while logging in, which costs etcd a bcrypt round and a raft entry.
    logging_in: tokio::sync::Mutex<()>,
}

impl Connection {
    pub(super) fn new(
        endpoint: &Endpoint,
        security: &Security,
        session: Arc<Session>,
        metrics: CallMetrics,
    ) -> Result<Self> {
        Ok(Self {
            shared: Arc::new(Shared {
                endpoint: endpoint.clone(),
                link: Link::new(endpoint, security.tls.as_ref())?,
                login: security.login.clone(),
                session,
                metrics,
            }),
            timeout: CALL_TIMEOUT,
        })
    }

    pub(super) fn link(&self) -> &Link {
        &self.shared.link
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    /// The same connection with another deadline for each call, dialling and login included.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            shared: self.shared.clone(),
            timeout,
        }
    }

    /// A connection of its own to the same endpoint, with the buffers that a snapshot wants.
    #[must_use]
    pub fn for_streaming(&self) -> Self {
        let shared = &self.shared;
        Self {
            shared: Arc::new(Shared {
                endpoint: shared.endpoint.clone(),
                link: shared.link.bulk(&shared.endpoint),
                login: shared.login.clone(),
                session: Arc::default(),
                metrics: shared.metrics.clone(),
            }),
            timeout: self.timeout,
        }
    }

    /// The general client on the same socket, for keys, users, roles and watches. It is logged in
    /// if authentication is on now, so ask again after turning it on. Its calls have no deadline:
    /// wrap them in [`Connection::timed`].
    pub async fn client(&self) -> Result<etcd_client::Client> {
        let open = |options| {
            let channel = etcd_client::Channel::Tonic(self.shared.link.channel());
            etcd_client::Client::from_channel(channel, options)
        };
        if let Some(login) = &self.shared.login {
            let options = ConnectOptions::new()
                .with_user(&login.user, &login.password)
                .with_auto_token_refresh(true);
            match self.timed("Authenticate", open(Some(options))).await {
                Err(error) if error.says(AUTH_IS_OFF) => {}
                result => return result,
            }
        }
        Ok(open(None).await?)
    }

    /// Runs `work` under this connection's deadline, and counts it in the metrics as `call`.
    pub async fn timed<T, E: Into<Error>>(
        &self,
        call: &'static str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let started = Instant::now();
        let result = match tokio::time::timeout(self.timeout, work).await {
            Ok(result) => result.map_err(Into::into),
            Err(_) => {
                self.shared.link.reset();
                Err(Error::Timeout(format!("no answer in {:?}", self.timeout)))
            }
        };
        let metrics = &self.shared.metrics;
        metrics.record(call, started.elapsed(), result.as_ref().err());
        result.map_err(|error| self.locate(call, error))
    }

    /// Whether the cluster asks for a login. Needs quorum, and writes nothing to the raft log.
    pub async fn auth_enabled(&self) -> Result<bool> {
        // 3.4 has no AuthStatus call. A read without a token settles it, unless a client
        // certificate stands in for the token; then a login as nobody does.
        let probe = async {
            match self.anonymous_read().await {
                Err(Error::Auth(_)) => return Ok(true),
                result => result?,
            }
            let nobody = wire::AuthenticateRequest::default();
            match self.send::<_, ()>(wire::AUTHENTICATE, nobody, None).await {
                Err(error) if error.says(AUTH_IS_OFF) => Ok(false),
                Ok(()) | Err(Error::Auth(_)) => Ok(true),
                Err(error) => Err(error),
            }
        };
        self.timed("AuthStatus", probe).await
    }

    /// Whether etcd takes this password. Needs quorum, and authentication on.
    pub async fn accepts(&self, login: &Login) -> Result<bool> {
        let request = wire::AuthenticateRequest {
            name: login.user.clone(),
            password: login.password.clone(),
        };
        let attempt = self.send::<_, ()>(wire::AUTHENTICATE, request, None);
        match self.timed("Authenticate", Box::pin(attempt)).await {
            Err(error) if error.says("authentication failed") => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The cluster's revision. Success proves that this member is in a quorum and has caught up.
    pub async fn linearizable_revision(&self) -> Result<i64> {
        let response: wire::HeaderResponse = self.call(wire::RANGE, cheapest_read()).await?;
        Ok(response.header.revision)
    }

    /// A linearizable read with no token. etcd catches up before it checks permissions.
    pub(super) async fn anonymous_read(&self) -> Result<()> {
        self.send(wire::RANGE, cheapest_read(), None).await
    }

    pub(super) fn locate(&self, call: &str, error: Error) -> Error {
        error.map_message(|cause| format!("etcd {call} at {}: {cause}", self.endpoint()))
    }

    /// One unary call, with deadline and login.
    pub(super) async fn call<Q, R>(&self, method: Method, request: Q) -> Result<R>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let work = self.authorized(|token| self.send(method, request.clone(), token));
        // Boxed, or every caller's future would embed several copies of the gRPC machinery.
        self.timed(method.name(), Box::pin(work)).await
    }

    /// Logs in only once etcd refuses `attempt`, since a login needs quorum and a voter while
    /// many calls need neither. That also covers a stale token and auth turned on or off later.
    pub(super) async fn authorized<T, F>(&self, attempt: impl Fn(Token) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let token = self.token().clone();
        match (attempt(token.clone()).await, &self.shared.login) {
            (Err(Error::Auth(_)), Some(login)) => attempt(self.log_in(login, token).await?).await,
            (result, _) => result,
        }
    }

    async fn log_in(&self, login: &Login, refused: Token) -> Result<Token> {
        let _turn = self.shared.session.logging_in.lock().await;
        {
            let mut current = self.token();
            if current.is_some() && *current != refused {
                return Ok(current.clone());
            }
            *current = None;
        }
        let request = wire::AuthenticateRequest {
            name: login.user.clone(),
            password: login.password.clone(),
        };
        let response: wire::AuthenticateResponse =
            match self.send(wire::AUTHENTICATE, request, None).await {
                Ok(response) => response,
                Err(error) if error.says(AUTH_IS_OFF) => return Ok(None),
                Err(error) => {
                    let user = &login.user;
                    return Err(error.map_message(|why| format!("login as {user:?}: {why}")));
                }
            };
        let mut token = AsciiMetadataValue::try_from(response.token)
            .map_err(|_| Error::Auth("etcd issued a token that is not text".into()))?;
        token.set_sensitive(true);
        *self.token() = Some(token.clone());
        Ok(Some(token))
    }

    async fn send<Q, R>(&self, method: Method, message: Q, token: Token) -> Result<R>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let request = request(method, message, token);
        let path = PathAndQuery::from_static(method.path);
        let mut grpc = self.grpc().await?;
        let response = grpc.unary(request, path, ProstCodec::default()).await?;
        Ok(response.into_inner())
    }

    pub(super) async fn grpc(&self) -> Result<Grpc<Channel>> {
        let mut grpc = Grpc::new(self.shared.link.channel());
        match grpc.ready().await {
            Ok(()) => Ok(grpc),
            Err(error) => {
                self.shared.link.reset();
                Err(tonic::Status::from_error(error.into()).into())
            }
        }
    }

    fn token(&self) -> MutexGuard<'_, Token> {
        let token = self.shared.session.token.lock();
        token.unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn request<Q>(method: Method, message: Q, token: Token) -> Request<Q> {
    let mut request = Request::new(message);
    if let Some(token) = token {
        request.metadata_mut().insert("token", token);
    }
    if method.needs_leader {
        let yes = AsciiMetadataValue::from_static("true");
        request.metadata_mut().insert("hasleader", yes);
    }
    request
}

pub(super) fn cheapest_read() -> wire::RangeRequest {
    wire::RangeRequest {
        key: "health".into(),
        count_only: true,
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({})", self.endpoint())
    }
}
