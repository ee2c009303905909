//! Asks Kubernetes whether the bearer of a token may read the metrics.
//!
//! The question is a SelfSubjectAccessReview, sent with that very token. So the manager needs no
//! right for it, where a TokenReview would need a ClusterRole.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use http::{
    HeaderValue, Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use kube::Client;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::timeout};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const REVIEW_TIMEOUT: Duration = Duration::from_secs(8);
const CONCURRENT_REVIEWS: usize = 4;
/// Also how long a right outlasts its withdrawal.
const ALLOWED_FOR: Duration = Duration::from_secs(60);

pub type Refusal = (StatusCode, &'static str);
const NO_TOKEN: Refusal = (
    StatusCode::UNAUTHORIZED,
    "send a bearer token that Kubernetes accepts\n",
);
const FORBIDDEN: Refusal = (
    StatusCode::FORBIDDEN,
    "this account may not get the non-resource URL /metrics; bind it to a ClusterRole that may\n",
);
const NO_ANSWER: Refusal = (
    StatusCode::SERVICE_UNAVAILABLE,
    "the API server did not say whether this account may read the metrics; try again\n",
);

pub struct Authorizer {
    /// Has no credentials of its own.
    client: Client,
    reviews: Semaphore,
    /// Until when, by the token's hash. Refusals are not kept, so strangers cannot fill it.
    allowed: Mutex<HashMap<String, Instant>>,
}

impl Authorizer {
    pub fn new(anonymous: Client) -> Self {
        Self {
            client: anonymous,
            reviews: Semaphore::new(CONCURRENT_REVIEWS),
            allowed: Mutex::default(),
        }
    }

    /// Takes a request's `Authorization` header.
    pub async fn admit(&self, header: Option<&HeaderValue>) -> Result<(), Refusal> {
        let token = header.and_then(bearer_token).ok_or(NO_TOKEN)?;
        let hash = crate::hash::short(token, 32);
        if self.allowed().contains_key(&hash) {
            return Ok(());
        }
        let answer = timeout(REVIEW_TIMEOUT, self.review(token)).await;
        match answer.unwrap_or_else(|late| Err(late.into())) {
            Ok(true) => {
                self.allowed().insert(hash, Instant::now() + ALLOWED_FOR);
                Ok(())
            }
            Ok(false) => Err(FORBIDDEN),
            Err(error) => match error.downcast_ref() {
                Some(kube::Error::Api(status)) if status.code == 401 => Err(NO_TOKEN),
                Some(kube::Error::Api(status)) if status.code == 403 => Err(FORBIDDEN),
                _ => {
                    tracing::debug!("a scrape could not be authorized: {error:#}");
                    Err(NO_ANSWER)
                }
            },
        }
    }

    async fn review(&self, token: &str) -> Result<bool> {
        let _turn = self.reviews.acquire().await?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
        bearer.set_sensitive(true);
        let review =
            json!({"spec": {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}});
        let request = Request::post(REVIEWS)
            .header(AUTHORIZATION, bearer)
            .header(CONTENT_TYPE, "application/json")
            .body(review.to_string().into_bytes())?;
        let answer: Value = serde_json::from_str(&self.client.request_text(request).await?)?;
        Ok(answer["status"]["allowed"] == true)
    }

    fn allowed(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        let mut allowed = self.allowed.lock().unwrap_or_else(PoisonError::into_inner);
        allowed.retain(|_, until| Instant::now() < *until);
        allowed
    }
}

fn bearer_token(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::client::Body;

    /// Asks an API server that gives these answers, one for each review.
    fn authorizer(answers: &[(u16, bool)]) -> Authorizer {
        let mut answers = Vec::from(answers).into_iter();
        let server = tower::service_fn(move |_: Request<Body>| {
            let (code, allowed) = answers.next().expect("one review too many");
            let body = match code {
                201 => json!({"status": {"allowed": allowed}}),
                _ => json!({"status": "Failure", "code": code}),
            };
            let body = Body::from(body.to_string().into_bytes());
            std::future::ready(http::Response::builder().status(code).body(body))
        });
        Authorizer::new(Client::new(server, "n"))
    }

    #[tokio::test]
    async fn only_a_yes_admits_and_only_that_token_is_remembered() {
        let authorizer = authorizer(&[(500, true), (201, false), (201, true), (401, false)]);
        let ask = async |header| {
            authorizer
                .admit(Some(&HeaderValue::from_static(header)))
                .await
        };
        for header in ["", "Bearer ", "Basic YTpi"] {
            assert_eq!(ask(header).await, Err(NO_TOKEN));
        }
        assert_eq!(ask("Bearer a").await, Err(NO_ANSWER));
        assert_eq!(ask("Bearer a").await, Err(FORBIDDEN));
        assert_eq!(ask("Bearer a").await, Ok(()));
        assert_eq!(ask("bearer  a").await, Ok(()));
        assert_eq!(ask("Bearer b").await, Err(NO_TOKEN));
    }
}
