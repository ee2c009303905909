//! Why a request failed, whether to send it again, and when.
//!
//! `object_store`'s own retries are off: they skip a write whose connection dropped, and go on
//! with a certificate that will never verify.

use std::error::Error;
use std::time::{Duration, Instant};

use object_store::client::HttpError;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    pub status: Option<u16>,
    /// The store's own name for the error, such as `NoSuchBucket`.
    pub code: String,
    message: String,
    transient: bool,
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

    pub fn timed_out(limit: Duration) -> Self {
        Self::transient(format!(
            "the store did not answer within {} s",
            limit.as_secs()
        ))
    }

    /// The object or upload is not there, though its bucket may be.
    pub fn is_absent(&self) -> bool {
        self.status == Some(404)
            && !matches!(self.code.as_str(), "NoSuchBucket" | "ContainerNotFound")
    }

    pub fn mentions(&self, lowercase: &str) -> bool {
        self.message.to_ascii_lowercase().contains(lowercase)
    }

    fn of_reply(status: Option<u16>, body: &str) -> Self {
        let code = element(body, "Code").unwrap_or_default();
        let detail = element(body, "Message")
            .unwrap_or(body)
            .lines()
            .next()
            .unwrap_or_default();
        let detail = &detail[..detail.floor_char_boundary(300)];
        let remedy = match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound") => "; create it, or correct its name",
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

    fn of_transport(error: &(dyn Error + 'static)) -> Self {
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
        if let Some(transport) = causes(&error).find(|cause| cause.is::<HttpError>()) {
            return Self::of_transport(transport);
        }
        // The type that holds the status is private, which leaves its text.
        let text = error.to_string();
        if let Some((_, reply)) = text.split_once("non-2xx status code: ") {
            let body = reply.split_once(": ").map_or("", |(_, body)| body);
            return Self::of_reply(reply.get(..3).and_then(|status| status.parse().ok()), body);
        }
        // Azure deletes in batches, whose parts have their own status.
        if let Some((detail, status)) = text.rsplit_once(" (code: ")
            && let Ok(status) = status.trim_end_matches(')').parse()
        {
            return Self::of_reply(Some(status), detail.rsplit(": ").next().unwrap_or(detail));
        }
        match text.split_once("Server returned error response: ") {
            Some((_, body)) => Self::of_reply(None, body),
            None if text.contains("redirect without LOCATION") => Self::of_reply(Some(301), ""),
            None => Self::permanent(text),
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Growing waits, until a request has failed for longer than its patience.
pub(super) struct Backoff {
    timeout: Duration,
    first_failure: Option<Instant>,
    failures: u32,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            first_failure: None,
            failures: 0,
        }
    }

    /// Returns when it is time for another try, or gives the failure back.
    pub async fn wait(&mut self, mut failure: Failure) -> Result<(), Failure> {
        if !failure.transient {
            return Err(failure);
        }
        self.failures += 1;
        let left = self.timeout.saturating_sub(
            self.first_failure
                .get_or_insert_with(Instant::now)
                .elapsed(),
        );
        if left.is_zero() {
            failure.message += &format!(" (tried {} times)", self.failures);
            return Err(failure);
        }
        let ceiling = Duration::from_millis(50) * 2u32.pow(self.failures.min(7));
        tracing::warn!("{failure}; trying again");
        tokio::time::sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).min(left)).await;
        Ok(())
    }
}
