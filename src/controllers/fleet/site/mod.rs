//! A site: registers with the hub and reports to it. Nothing else in the manager waits for this.

mod enrol;
mod kubeconfig;
mod report;
mod secret;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::{NAMESPACE, request};
use crate::{
    api::{Driver, EtcdSite, EtcdSiteSpec},
    runtime::Context,
};
use enrol::Enrolment;
use kubeconfig::{Access, Credential};
pub use report::status_patch;
use secret::SiteSecret;

const LONGEST_ROUND: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

pub struct Settings {
    pub name: String,
    pub bootstrap: PathBuf,
    pub driver: Driver,
    /// Where the site's Secret lives.
    pub namespace: String,
}

/// Runs until dropped, whatever the hub does.
pub async fn run(context: Arc<Context>, settings: Settings) {
    let mut site = Site {
        context,
        settings,
        started: Timestamp::now(),
        enrolment: Enrolment::default(),
        sent: None,
        last_warning: None,
    };
    let mut retry = FIRST_RETRY;
    loop {
        let round = tokio::time::timeout(LONGEST_ROUND, site.round()).await;
        let round = round.unwrap_or_else(|_| Err(anyhow!("no answer in {LONGEST_ROUND:?}")));
        let pause = round.unwrap_or_else(|error| {
            site.warn(format!("will try the hub again: {error:#}"));
            None
        });
        let wait = pause.unwrap_or(retry);
        retry = pause.map_or((retry * 2).min(SLOWEST_RETRY), |_| FIRST_RETRY);
        tokio::time::sleep(wait.mul_f64(0.8 + 0.2 * fastrand::f64())).await;
    }
}

struct Site {
    context: Arc<Context>,
    settings: Settings,
    started: Timestamp,
    enrolment: Enrolment,
    /// The last report, and the version of the EtcdSite that held it.
    sent: Option<(Value, Option<String>)>,
    /// The last warning, and when it was logged.
    last_warning: Option<(String, tokio::time::Instant)>,
}

impl Site {
    /// Gives the time until the next round, or `None` while it waits for the hub.
    async fn round(&mut self) -> Result<Option<Duration>> {
        // Read live: a manager that is cut off from its own API server must not vouch for its caches.
        let secrets = self.context.api(&self.settings.namespace);
        let secret = SiteSecret::open(secrets, &self.settings.name).await?;
        let spec = EtcdSiteSpec {
            accepted: false,
            key: request::key_fingerprint(&secret.key),
            driver: self.settings.driver,
        };
        let me = EtcdSite::new(&self.settings.name, spec);
        // A registered site can do without it.
        let bootstrap = Access::read(&self.settings.bootstrap);
        let hub = bootstrap.as_ref().ok().map(|access| &access.endpoint);

        let why = match secret.credential() {
            None => "it has no credential".to_owned(),
            Some(own) => match own.flaw(&request::user(&me), hub, Timestamp::now()) {
                Some(flaw) => flaw.to_owned(),
                None => {
                    let client = own.access.connect().await?;
                    match self.report(&client).await {
                        Ok(pause) => {
                            if let Err(error) = self.renew(client, &own, &me, &secret).await {
                                self.warn(format!("cannot renew the credential: {error:#}"));
                            } else if let Err(error) = &bootstrap {
                                self.warn(format!("could not register again: {error:#}"));
                            } else {
                                self.last_warning = None;
                            }
                            return Ok(Some(pause));
                        }
                        Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403 | 404) => {
                            format!("the hub refuses its credential ({})", status.message)
                        }
                        Err(error) => return Err(error).context("report"),
                    }
                }
            },
        };
        self.sent = None;
        let registered = async { self.register(&bootstrap?, &me, &secret).await }.await;
        registered.with_context(|| format!("the site must register, as {why}"))
    }

    async fn register(
        &mut self,
        bootstrap: &Access,
        me: &EtcdSite,
        secret: &SiteSecret,
    ) -> Result<Option<Duration>> {
        let client = bootstrap.connect().await?;
        let sites = Api::<EtcdSite>::all(client.clone());
        match sites.create(&PostParams::default(), me).await {
            Ok(_) => {
                info!(key = me.spec.key, "created the EtcdSite on the hub");
                self.enrolment = Enrolment::default();
            }
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            Err(error) => return Err(error).context("create the EtcdSite"),
        }
        let answer = (self.enrolment).advance(client, &bootstrap.endpoint, me, &secret.key);
        let Some(credential) = answer.await? else {
            return Ok(None);
        };
        secret.store(&credential).await?;
        info!(until = %credential.term.expires_at, "registered with the hub");
        Ok(Some(Duration::ZERO))
    }

    /// With its own credential, as the bootstrap one may be long gone.
    async fn renew(
        &mut self,
        hub: Client,
        own: &Credential,
        me: &EtcdSite,
        secret: &SiteSecret,
    ) -> Result<()> {
        if Timestamp::now() < own.term.renew_at {
            self.enrolment = Enrolment::default();
            return Ok(());
        }
        let answer = (self.enrolment).advance(hub, &own.access.endpoint, me, &secret.key);
        if let Some(credential) = answer.await? {
            secret.store(&credential).await?;
            info!(until = %credential.term.expires_at, "renewed the credential for the hub");
        }
        Ok(())
    }

    /// The Lease comes last, so that it never vouches for a report that did not arrive.
    async fn report(&mut self, hub: &Client) -> kube::Result<Duration> {
        let (name, params) = (&self.settings.name, PatchParams::default());
        let sites = Api::<EtcdSite>::all(hub.clone());
        let version = sites.get_metadata(name).await?.metadata.resource_version;
        let mut report = (
            status_patch(report::gather(&self.context, self.started)),
            version,
        );
        if self.sent.as_ref() != Some(&report) {
            let stored = sites
                .patch_status(name, &params, &Patch::Merge(&report.0))
                .await?;
            report.1 = stored.metadata.resource_version;
            if self.sent.replace(report).is_none() {
                info!("reporting to the hub");
            }
        }
        let now = MicroTime(time_on(hub).await?);
        let renewal = Patch::Merge(json!({"spec": {"holderIdentity": name, "renewTime": now}}));
        let leases = Api::<Lease>::namespaced(hub.clone(), NAMESPACE);
        let lease = leases.patch(name, &params, &renewal).await?;
        let term = lease.spec.and_then(|spec| spec.lease_duration_seconds);
        Ok(Duration::from_secs(term.unwrap_or(0).clamp(4, 3600).unsigned_abs().into()) / 4)
    }

    /// A lasting problem is logged every five minutes.
    fn warn(&mut self, text: String) {
        let is_recent = |(last, at): &(String, tokio::time::Instant)| {
            *last == text && at.elapsed().as_secs() < 300
        };
        if !self.last_warning.as_ref().is_some_and(is_recent) {
            warn!("{text}");
            self.last_warning = Some((text, tokio::time::Instant::now()));
        }
    }
}

/// The Lease is judged on the hub, so it is dated by the hub's clock.
async fn time_on(hub: &Client) -> kube::Result<Timestamp> {
    let request = http::Request::get("/version").body(Vec::new().into());
    let response = hub.send(request.map_err(kube::Error::HttpError)?).await?;
    let date = response.headers().get(http::header::DATE);
    let date = date.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
    Ok(date.unwrap_or_else(Timestamp::now))
}
