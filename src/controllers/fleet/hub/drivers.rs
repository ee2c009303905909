//! The registration drivers, which answer sites' requests with certificates or tokens.

use anyhow::{Context, Result};
use k8s_openapi::api::{
    authentication::v1::TokenRequest, certificates::v1::CertificateSigningRequest as Request,
    core::v1::ServiceAccount,
};
use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::owned::{Owned, Wanted};
use crate::{
    api::{Driver, EtcdSite, Reason},
    controllers::fleet::request::{self, Requested, Token},
    runtime::Queue,
};

/// A flood of requests must not hold up a site's revocation. Each answer wakes the site again.
const ANSWERS_PER_RECONCILE: usize = 10;

pub struct Drivers {
    pub configured: Vec<Driver>,
    requests: Owned<Request>,
    /// With the token driver only.
    accounts: Option<Owned<ServiceAccount>>,
}

impl Drivers {
    pub fn start(client: &Client, queue: &Queue, configured: Vec<Driver>) -> Self {
        let has_tokens = configured.contains(&Driver::Token);
        Self {
            requests: Owned::cluster_wide(client, queue),
            accounts: has_tokens.then(|| Owned::in_fleet_namespace(client, queue)),
            configured,
        }
    }

    pub async fn synced(&self) {
        self.requests.cache.synced().await;
        if let Some(accounts) = &self.accounts {
            accounts.cache.synced().await;
        }
    }

    /// A driver agrees to an accepted site once it is ready to serve it or, if the site is
    /// another driver's or not accepted, has withdrawn all that it gave under that name.
    pub async fn sync(
        &self,
        driver: Driver,
        name: &str,
        accepted: Option<&EtcdSite>,
    ) -> Result<()> {
        let served = accepted.filter(|site| site.spec.driver == driver);
        if let (Driver::Token, Some(accounts)) = (driver, &self.accounts) {
            let wanted = served.map(|site| Wanted {
                site,
                name: request::account(site),
                body: json!({"automountServiceAccountToken": false}),
            });
            accounts.sync(name, wanted).await?;
        }
        let is_withdrawn = |request: &Request| {
            served.is_none()
                && request.spec.signer_name == request::signer(driver)
                && request::condition(request, "Approved").is_some()
        };
        self.requests.remove(name, is_withdrawn).await
    }

    /// Denies the requests that are not the site's own, and approves the rest once it is admitted.
    pub async fn answer(&self, site: &EtcdSite, admitted: bool) -> Result<()> {
        let mut open = self.requests.of(&site.name_any());
        open.retain(|request| {
            let mut signers = self.configured.iter().copied().map(request::signer);
            let is_decided = |kind: &&str| request::condition(request, kind).is_some();
            signers.any(|signer| signer == request.spec.signer_name)
                && !["Approved", "Denied", "Failed"].iter().any(is_decided)
        });
        let (mut answers, mut outcome) = (0, Ok(()));
        for request in open {
            let (decision, reason, message) = match request::check(&request, site) {
                Err(flaw) => ("Denied", Reason::NotTheSite, flaw.to_string()),
                Ok(_) if !admitted => continue,
                Ok(Requested::Certificate) => (
                    "Approved",
                    Reason::SiteAdmitted,
                    "the site is accepted".into(),
                ),
                Ok(Requested::Token(reader)) => {
                    let sealed = self.issue_token(site).await?.seal(&reader)?;
                    ("Approved", Reason::SiteAdmitted, sealed)
                }
            };
            let name = request.name_any();
            // The version ties the decision to the request that was checked, and not to its name.
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": request.resource_version()},
                "status": {"conditions": [{"type": decision, "status": "True", "reason": reason, "message": message}]},
            }));
            let params = PatchParams::default();
            match self
                .requests
                .api
                .patch_approval(&name, &params, &patch)
                .await
            {
                Ok(_) => tracing::info!(request = name, decision, "answered a request"),
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                Err(error) => {
                    outcome = Err(error).context(format!("answer the request {name}"));
                    continue;
                }
            }
            answers += 1;
            if answers == ANSWERS_PER_RECONCILE {
                break;
            }
        }
        outcome
    }

    async fn issue_token(&self, site: &EtcdSite) -> Result<Token> {
        let accounts = self.accounts.as_ref().context("the token driver is off")?;
        let (name, params) = (request::account(site), PostParams::default());
        let requested =
            json!({"spec": {"audiences": [], "expirationSeconds": request::LIFETIME_SECONDS}});
        let requested: TokenRequest = serde_json::from_value(requested)?;
        let issued = accounts
            .api
            .create_token_request(&name, &params, &requested)
            .await;
        let issued = issued.with_context(|| format!("get a token for {name}"))?;
        let status = issued.status.context("the API server gave no token")?;
        Ok(Token {
            token: status.token,
            expires_at: status.expiration_timestamp.0,
        })
    }
}
