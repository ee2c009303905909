//! Every way in which a call to etcd fails, classified in one place.

use tonic::Code;

/// Each variant holds a whole message: the call, the member and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No connection, or it broke.
    #[error("{0}")]
    Unreachable(String),
    /// No answer in time. A change may still take effect.
    #[error("{0}")]
    Timeout(String),
    /// The member sees no leader, or the leader changed during the call.
    #[error("{0}")]
    NoLeader(String),
    /// etcd declines for now, as it does a membership change in an "unhealthy cluster".
    #[error("{0}")]
    Refused(String),
    /// Learners do not serve this call.
    #[error("{0}")]
    Learner(String),
    #[error("{0}")]
    Auth(String),
    #[error("{0}")]
    Tls(String),
    /// The revision is no longer kept.
    #[error("{0}")]
    Compacted(String),
    /// The caller's input cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Other(String),
}

type Variant = fn(String) -> Error;

/// Codes differ between etcd's releases and are often just `Unknown`; the texts are stable.
/// The first match wins. The third column is advice for the reader.
const BY_TEXT: &[(&str, Variant, &str)] = &[
    ("not supported for learner", Error::Learner, ""),
    ("no leader", Error::NoLeader, ""),
    ("leader changed", Error::NoLeader, ""),
    ("request timed out", Error::Timeout, ""),
    ("unhealthy cluster", Error::Refused, ""),
    ("not enough started members", Error::Refused, ""),
    ("too many learner", Error::Refused, ""),
    ("in sync with leader", Error::Refused, ""),
    ("too many requests", Error::Refused, ""),
    ("not leader", Error::Refused, ""),
    ("not capable", Error::Refused, ""),
    ("has been compacted", Error::Compacted, ""),
    ("authentication failed", Error::Auth, ""),
    ("authentication is not enabled", Error::Auth, ""),
    ("invalid auth token", Error::Auth, ""),
    ("in auth store is old", Error::Auth, ""),
    ("of auth store is old", Error::Auth, ""),
    ("auth: user not found", Error::Auth, NEEDS_LOGIN),
    ("user name not found", Error::Auth, NEEDS_LOGIN),
    ("user name is empty", Error::Auth, NEEDS_LOGIN),
    ("permission denied", Error::Auth, NEEDS_ROOT),
    ("UnknownIssuer", Error::Tls, WRONG_CA),
    ("BadSignature", Error::Tls, WRONG_CA),
    ("invalid peer certificate", Error::Tls, ""),
    ("received fatal alert", Error::Tls, CLIENT_CERT),
    ("received corrupt message", Error::Tls, NOT_TLS),
    ("tls handshake eof", Error::Unreachable, NOT_TLS),
];
const NEEDS_LOGIN: &str = "; etcd has authentication on, so give a user and password";
const NEEDS_ROOT: &str = "; the user needs etcd's root role";
const WRONG_CA: &str = "; give the CA that signed etcd's certificate";
const CLIENT_CERT: &str = "; etcd wants a client certificate signed by a CA that it trusts";
const NOT_TLS: &str = "; does this port speak TLS?";

impl Error {
    /// Whether the same call may succeed later with nobody's help.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::Timeout(_)
                | Self::NoLeader(_)
                | Self::Refused(_)
                | Self::Learner(_)
        )
    }

    /// The variant's name, for metric labels.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "unreachable",
            Self::Timeout(_) => "timeout",
            Self::NoLeader(_) => "no_leader",
            Self::Refused(_) => "refused",
            Self::Learner(_) => "learner",
            Self::Auth(_) => "auth",
            Self::Tls(_) => "tls",
            Self::Compacted(_) => "compacted",
            Self::Invalid(_) => "invalid",
            Self::Other(_) => "other",
        }
    }

    pub(super) fn says(&self, text: &str) -> bool {
        self.to_string().contains(text)
    }

    /// Rewrites the message and keeps the class.
    pub(super) fn map_message(mut self, rewrite: impl FnOnce(&str) -> String) -> Self {
        let (Self::Unreachable(message)
        | Self::Timeout(message)
        | Self::NoLeader(message)
        | Self::Refused(message)
        | Self::Learner(message)
        | Self::Auth(message)
        | Self::Tls(message)
        | Self::Compacted(message)
        | Self::Invalid(message)
        | Self::Other(message)) = &mut self;
        *message = rewrite(message);
        self
    }
}

/// The innermost cause; the layers above it say only "transport error".
pub(super) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        // Only a status made on this side, from a broken transport, has a source.
        let local = std::error::Error::source(&status).map(root_cause);
        let broken = local.is_some();
        let cause = local.unwrap_or_else(|| status.message().to_owned());
        if let Some((_, variant, advice)) = BY_TEXT.iter().find(|row| cause.contains(row.0)) {
            return variant(format!("{cause}{advice}"));
        }
        match status.code() {
            _ if broken => Self::Unreachable(cause),
            Code::Unavailable | Code::Cancelled => Self::Unreachable(cause),
            Code::DeadlineExceeded => Self::Timeout(cause),
            Code::Unauthenticated | Code::PermissionDenied => Self::Auth(cause),
            code if cause.is_empty() => Self::Other(code.to_string()),
            _ => Self::Other(cause),
        }
    }
}

impl From<etcd_client::Error> for Error {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) => status.into(),
            etcd_client::Error::TransportError(error) => Self::Unreachable(root_cause(&error)),
            other => Self::Other(other.to_string()),
        }
    }
}
