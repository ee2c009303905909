//! Asks the hub for a credential, and waits for the answer over several rounds.

use std::time::Duration;

use age::pq;
use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest as Request};
use kube::{Api, Client, ResourceExt, api::PostParams};
use rcgen::KeyPair;
use serde_json::json;
use tokio::time::Instant;

use super::kubeconfig::{Access, Credential, Endpoint, Term};
use crate::{
    api::{Driver, EtcdSite},
    controllers::fleet::request::{self, Token},
    pki::Leaf,
};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Forgetting it costs one more request.
#[derive(Default)]
pub struct Enrolment {
    open: Option<Open>,
    /// When the last request was made, and how long to wait before another: a hub that denies
    /// each one, or refuses what it has issued, must not be flooded.
    last: Option<(Instant, Duration)>,
}

struct Open {
    name: String,
    user: String,
    reader: pq::Identity,
}

impl Enrolment {
    /// Gives the credential once the hub has issued it.
    pub async fn advance(
        &mut self,
        hub: Client,
        endpoint: &Endpoint,
        site: &EtcdSite,
        key: &KeyPair,
    ) -> Result<Option<Credential>> {
        let (requests, user) = (Api::<Request>::all(hub), request::user(site));
        let Some(open) = self.open.as_ref().filter(|open| open.user == user) else {
            if self.last.is_none_or(|(at, pause)| at.elapsed() >= pause) {
                let reader = pq::Identity::generate();
                let request = request::new(site, key, &reader.to_public())?;
                let made = requests.create(&PostParams::default(), &request).await;
                let name = made.context("ask the hub for a credential")?.name_any();
                tracing::info!(
                    request = name,
                    key = site.spec.key,
                    "asked the hub for a credential, which it gives once the EtcdSite is accepted"
                );
                let pause = self.last.map_or(FIRST_PAUSE, |(_, pause)| pause * 2);
                self.last = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
                self.open = Some(Open { name, user, reader });
            }
            return Ok(None);
        };
        let found = requests.get_opt(&open.name).await;
        let Some(request) = found.context("read the request on the hub")? else {
            self.open = None;
            return Ok(None);
        };
        let answer = open.answer(&request, endpoint, site.spec.driver, key);
        if !matches!(answer, Ok(None)) {
            self.open = None;
        }
        answer
    }
}

impl Open {
    fn answer(
        &self,
        request: &Request,
        endpoint: &Endpoint,
        driver: Driver,
        key: &KeyPair,
    ) -> Result<Option<Credential>> {
        let message = |kind| {
            let condition = request::condition(request, kind)?;
            Some(condition.message.as_deref().unwrap_or_default())
        };
        if let Some(cause) = message("Denied").or(message("Failed")) {
            bail!("the hub refused the request for a credential: {cause}");
        }
        let certificate = request.status.as_ref().and_then(|s| s.certificate.as_ref());
        let (login, expires_at) = match (driver, certificate, message("Approved")) {
            (Driver::Certificate, Some(certificate), _) => {
                let leaf = Leaf::parse(&certificate.0, key.serialize_pem().as_bytes());
                let leaf =
                    leaf.map_err(|flaw| anyhow!("the hub's certificate is unusable: {flaw}"))?;
                let login = json!({
                    "client-certificate-data": ByteString(leaf.cert_pem().into_bytes()),
                    "client-key-data": ByteString(leaf.key_pem().into()),
                });
                (login, leaf.not_after())
            }
            (Driver::Certificate, None, Some(_)) if is_overdue(request, Timestamp::now()) => bail!(
                "the hub approved the request and issued no certificate, as on EKS; use the token driver"
            ),
            (Driver::Token, _, Some(sealed)) => {
                let token = Token::open(sealed, &self.reader).context(
                    "the request was approved without a token; leave that to the hub's manager",
                )?;
                (json!({"token": token.token}), token.expires_at)
            }
            _ => return Ok(None),
        };
        Ok(Some(Credential {
            access: Access {
                endpoint: endpoint.clone(),
                user: self.user.clone(),
                login,
            },
            term: Term::new(Timestamp::now(), expires_at),
        }))
    }
}

/// A signer answers within seconds of the approval.
fn is_overdue(request: &Request, now: Timestamp) -> bool {
    let approved =
        request::condition(request, "Approved").and_then(|it| it.last_update_time.as_ref());
    approved.is_some_and(|at| now.duration_since(at.0).as_secs() > 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_overdue_a_minute_after_its_approval() {
        let approved =
            json!({"type": "Approved", "status": "True", "lastUpdateTime": Timestamp::UNIX_EPOCH});
        let request =
            serde_json::from_value(json!({"status": {"conditions": [approved]}})).unwrap();
        let after = |seconds| is_overdue(&request, Timestamp::constant(seconds, 0));
        assert_eq!((after(30), after(90)), (false, true));
    }
}
