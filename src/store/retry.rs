//! Why a request failed, whether to send it again, and when.
//!
//! `object_store`'s own retries are off: they skip a write whose connection dropped, and go on
//! with a certificate that will never verify.

use std::error::Error;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use object_store::client::HttpError;

/// The longest pause in a reply.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const ARCHIVED: [&str; 3] = ["InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"];
/// The jitter adds up to as much again.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(3200))
    .with_jitter()
    .without_max_times();

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    pub status: Option<u16>,
    /// The store's own name for the error, such as `NoSuchBucket`.
    code: String,
    message: String,
    pub transient: bool,
}

impl Failure {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self {
            status: None,
            code: String::new(),
            message: message.into(),
            transient: false,
        }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self {
            transient: true,
            ..Self::permanent(message)
        }
    }

    /// The object or upload is not there, though its bucket may be.
    pub fn is_absent(&self) -> bool {
        self.status == Some(404)
            && !matches!(self.code.as_str(), "NoSuchBucket" | "ContainerNotFound")
    }

    /// The object is in a storage class that cannot be read.
    pub fn is_archived(&self) -> bool {
        ARCHIVED.contains(&self.code.as_str())
    }

    pub fn behind(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    /// A token service's status says nothing about any object.
    pub fn of_token_service(self, host: &str) -> Self {
        let answer = self.message.trim_start_matches("the store ");
        Self {
            transient: self.transient,
            ..Self::permanent(format!(
                "cannot get credentials: the token service at {host} {answer}"
            ))
        }
    }

    pub fn mentions(&self, lowercase: &str) -> bool {
        self.message.to_ascii_lowercase().contains(lowercase)
    }

    pub fn of_reply(status: Option<u16>, body: &str) -> Self {
        let code = element(body, "Code").unwrap_or_default();
        let detail = element(body, "Message")
            .unwrap_or(body)
            .lines()
            .next()
            .unwrap_or_default();
        let detail = &detail[..detail.floor_char_boundary(300)];
        let remedy = match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound") => "; create it, or correct its name",
            _ if ARCHIVED.contains(&code) => {
                "; it is archived: move it to a class that can be read"
            }
            (_, "RequestTimeTooSkewed") => "; this host's clock is wrong",
            (_, "AuthorizationHeaderMalformed") | (Some(301), _) => "; check the region",
            (Some(401 | 403), _) => "; check the credentials and what they may do",
            _ => "",
        };
        let number = status.map(|status| status.to_string()).unwrap_or_default();
        let words = [
            "the store answered",
            &number,
            code,
            detail.trim().trim_end_matches('.'),
        ];
        let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
        Self {
            status,
            code: code.to_owned(),
            message: words.join(" ") + remedy,
            // No status is S3's error inside a 200; 501 and 507 do not pass with time.
            transient: matches!(status, None | Some(408 | 429 | 500 | 502..=504 | 509..))
                || matches!(
                    code,
                    "RequestTimeout"
                        | "SlowDown"
                        | "IncompleteBody"
                        | "OperationAborted"
                        | "ConditionalRequestConflict"
                ),
        }
    }

    pub fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let cause = causes(error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default();
        if cause.contains("certificate") {
            Self::permanent(format!(
                "the store's certificate is not trusted ({cause}); give its CA (caSecretRef, STORE_CA_PATH)"
            ))
        } else if cause.contains("InvalidContentType") {
            Self::permanent("the store does not speak TLS; start its endpoint with http://")
        } else if causes(error).any(|cause| cause.to_string().contains("dns error")) {
            Self::transient(format!(
                "cannot resolve the store's host name ({cause}); check the endpoint, and for S3 whether it needs forcePathStyle"
            ))
        } else {
            Self::transient(format!("cannot reach the store: {cause}"))
        }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        if let Some(failure) = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return failure.clone();
        }
        if let Some(transport) = causes(&error).find(|cause| cause.is::<HttpError>()) {
            return Self::of_transport(transport);
        }
        // An error inside a successful response shows only as text.
        let text = error.to_string();
        // Azure deletes in batches, whose parts have their own status.
        if let Some((detail, status)) = text.rsplit_once(" (code: ")
            && let Ok(status) = status.trim_end_matches(')').parse()
        {
            return Self::of_reply(Some(status), detail.rsplit(": ").next().unwrap_or(detail));
        }
        match text.split_once("Server returned error response: ") {
            Some((_, body)) => Self::of_reply(None, body),
            None => Self::permanent(text),
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(super) fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Whether the store gave no answer although it was asked again and again.
pub fn is_unreachable(error: &anyhow::Error) -> bool {
    Failure::behind(error).is_some_and(|failure| failure.transient)
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T, Failure> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.map_err(|_| {
        Failure::transient(format!(
            "the store did not answer within {} s",
            limit.as_secs()
        ))
    })
}

/// Repeats `request` with growing waits, until `limit` has passed since its first failure.
pub(super) async fn retry<T, F: Future<Output = Result<T, Failure>>>(
    limit: Duration,
    request: impl FnMut() -> F,
) -> Result<T, Failure> {
    let (mut first_failure, mut tries) = (None, 1);
    let outcome = request
        .retry(BACKOFF)
        .when(|failure| failure.transient)
        // backon's own total would leave out the time that the requests take.
        .adjust(|_, wait| {
            let left = limit.checked_sub(first_failure.get_or_insert_with(Instant::now).elapsed());
            Some(wait?.min(left?))
        })
        .notify(|failure, _| {
            tries += 1;
            tracing::warn!("{failure}; trying again");
        })
        .await;
    outcome.map_err(|mut failure| {
        if failure.transient {
            failure.message += &format!(" (tried {tries} times)");
        }
        failure
    })
}
