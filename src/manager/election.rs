//! Leader election on a Lease, compatible with client-go's.
//!
//! Clocks of different machines are never compared. A leader acts for `TERM` from the moment it
//! *sent* a renewal; a standby waits `LEASE_SECONDS` from the moment it *saw* one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::{
    client::cause,
    fence::{Deadline, Fence},
};

const LEASE_SECONDS: i32 = 15;
const TERM: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Short enough that one dead connection does not use up the term.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// Without a selector it is cozystack/etcd-operator's Lease, so that the two never both lead.
pub fn lease_name(selector: Option<&str>) -> String {
    let shard = selector.map(|selector| format!("-{}", crate::hash::short(canonical(selector), 5)));
    let shard = shard.unwrap_or_default();
    format!("aa20b3a9{shard}.etcd-operator.cozystack.io")
}

/// Spacing and order do not change what a selector selects, so they must not change its Lease.
fn canonical(selector: &str) -> String {
    let compact: String = selector.replace("==", "=").split_whitespace().collect();
    let mut in_set = false;
    let terms = compact.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let sorted = |mut parts: Vec<String>| {
        parts.sort();
        parts.dedup();
        parts.join(",")
    };
    let term = |term: &str| match term.trim_end_matches(')').split_once('(') {
        Some((key, set)) => format!(
            "{key}({})",
            sorted(set.split(',').map(Into::into).collect())
        ),
        None => term.into(),
    };
    sorted(terms.map(term).collect())
}

pub struct Elector {
    leases: Api<Lease>,
    name: String,
    identity: String,
    fence: Fence,
    seen: Sighting,
}

enum Attempt {
    Held,
    HeldBy(String),
}

/// The Lease as last read, and what follows from when it last changed.
struct Sighting {
    spec: Option<LeaseSpec>,
    /// The last holder and when its claim runs out, unless it has resigned.
    claim: Option<(String, Instant)>,
}

impl Sighting {
    fn update(&mut self, spec: Option<&LeaseSpec>, now: Instant) {
        if self.spec.as_ref() == spec {
            return;
        }
        // A deleted Lease is no resignation: its holder acts on until it notices.
        self.claim = spec.or(self.spec.as_ref()).and_then(|spec| {
            let holder = spec.holder_identity.clone().filter(|h| !h.is_empty())?;
            let seconds = spec.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
            let duration = Duration::from_secs(seconds.max(LEASE_SECONDS).unsigned_abs().into());
            Some((holder, now + duration))
        });
        self.spec = spec.cloned();
    }

    fn holder(&self, now: Instant) -> Option<&str> {
        let (holder, until) = self.claim.as_ref()?;
        (now < *until).then_some(holder)
    }
}

impl Elector {
    pub fn new(
        client: Client,
        namespace: &str,
        name: String,
        instance: &str,
        fence: Fence,
    ) -> Self {
        // A restarted container keeps its Pod's name, but none of its predecessor's rights.
        let identity = format!("{instance}_{:016x}", fastrand::u64(..));
        info!(namespace, lease = name, identity, "standing for election");
        Self {
            leases: Api::namespaced(client, namespace),
            name,
            identity,
            fence,
            seen: Sighting {
                spec: None,
                claim: None,
            },
        }
    }

    /// Returns once this manager leads.
    pub async fn campaign(&mut self) {
        let mut reported = String::new();
        loop {
            match self.attempt().await {
                Ok(Attempt::Held) => return info!(lease = self.name, "elected"),
                Ok(Attempt::HeldBy(leader)) if leader != reported => {
                    info!(leader, "standing by");
                    reported = leader;
                }
                Err(error) if error.to_string() != reported => {
                    warn!(lease = self.name, "cannot take the Lease yet: {error}");
                    reported = error.to_string();
                }
                _ => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease, and returns why it no longer can. The fence is closed by then.
    pub async fn hold(&mut self) -> anyhow::Error {
        let mut pause = RENEW_INTERVAL;
        let mut last_error = "the process was frozen, or the API server slow".to_owned();
        while let Some(deadline) = self.fence.deadline() {
            let renewal = async {
                sleep(pause).await;
                if deadline.has_passed() {
                    return None;
                }
                Some(self.attempt().await)
            };
            match timeout_at(deadline.monotonic, renewal).await {
                Ok(Some(Ok(Attempt::Held))) => pause = RENEW_INTERVAL,
                Ok(Some(Ok(Attempt::HeldBy(other)))) => {
                    self.fence.close();
                    return anyhow!("lost the Lease {} to {other}", self.name);
                }
                Ok(Some(Err(error))) => {
                    warn!(lease = self.name, "cannot renew the Lease: {error}");
                    (pause, last_error) = (POLL_INTERVAL / 2, error.to_string());
                }
                Ok(None) | Err(_) => break,
            }
        }
        self.fence.close();
        let name = &self.name;
        anyhow!("lost the Lease {name}: not renewed within {TERM:?} ({last_error})")
    }

    /// Stops this manager's requests, then frees the Lease if it holds it.
    pub async fn resign(self) {
        self.fence.close();
        let release = async {
            loop {
                let lease = self.leases.get_opt(&self.name).await?;
                let Some(mut lease) = lease.filter(|lease| self.is_mine(lease)) else {
                    return Ok(());
                };
                let spec = lease.spec.get_or_insert_default();
                spec.holder_identity = Some(String::new());
                spec.lease_duration_seconds = Some(1);
                match self.write(&lease).await {
                    // A renewal that was cancelled in flight has landed.
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    result => return result.map(|()| info!("released the Lease")),
                }
            }
        };
        if let Err(error) = within_attempt_timeout(release).await {
            warn!("cannot release the Lease, so it will expire instead: {error}");
        }
    }

    async fn attempt(&mut self) -> Result<Attempt> {
        within_attempt_timeout(self.take_or_renew()).await
    }

    async fn take_or_renew(&mut self) -> kube::Result<Attempt> {
        let lease = self.leases.get_opt(&self.name).await?;
        let spec = lease.as_ref().and_then(|lease| lease.spec.as_ref());
        self.seen.update(spec, Instant::now());
        let holder = self.seen.holder(Instant::now());
        if let Some(other) = holder.filter(|holder| *holder != self.identity) {
            return Ok(Attempt::HeldBy(other.into()));
        }
        let mut lease = lease.unwrap_or_default();
        let renewing = self.is_mine(&lease);
        let succeeding = lease.spec.is_some();
        let now = MicroTime(Timestamp::now());
        lease.metadata.name = Some(self.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if !renewing {
            let transitions = spec.lease_transitions.unwrap_or(0);
            spec.lease_transitions = Some(transitions.saturating_add(succeeding.into()));
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(LEASE_SECONDS);
        let deadline = Deadline::after(TERM);
        self.write(&lease).await?;
        self.fence.lead_until(deadline);
        Ok(Attempt::Held)
    }

    /// Fails if anyone has written the Lease since it was read.
    async fn write(&self, lease: &Lease) -> kube::Result<()> {
        let params = PostParams::default();
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &params, lease).await?,
            None => self.leases.create(&params, lease).await?,
        };
        Ok(())
    }

    fn is_mine(&self, lease: &Lease) -> bool {
        let spec = lease.spec.as_ref();
        spec.and_then(|spec| spec.holder_identity.as_ref()) == Some(&self.identity)
    }
}

async fn within_attempt_timeout<T>(work: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match timeout(ATTEMPT_TIMEOUT, work).await {
        Ok(result) => result.map_err(|error| anyhow!(cause(&error))),
        Err(_) => Err(anyhow!("no answer in {ATTEMPT_TIMEOUT:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_set_of_clusters_has_one_lease() {
        assert_eq!(lease_name(None), "aa20b3a9.etcd-operator.cozystack.io");
        let name = |selector| lease_name(Some(selector));
        assert_eq!(name("a=1,b in (x,y)"), name(" b in (y, x), a == 1"));
        assert_ne!(name("a in (x,y),b in (z)"), name("a in (x),b in (y,z)"));
        assert_ne!(name("a=1"), name("a!=1"));
        // Managers of two releases must agree on it during an upgrade.
        assert_eq!(
            name("shard=a"),
            "aa20b3a9-3d8dfb268d.etcd-operator.cozystack.io"
        );
    }

    #[test]
    fn a_claim_runs_from_its_last_change_and_survives_deletion() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let held = |holder: &str, seconds| LeaseSpec {
            holder_identity: Some(holder.into()),
            lease_duration_seconds: Some(seconds),
            // The holder's clock is decades behind, which must not matter.
            renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
            ..LeaseSpec::default()
        };
        let mut seen = Sighting {
            spec: None,
            claim: None,
        };
        for (second, spec, holder) in [
            (0, None, None),
            (1, Some(held("a", 15)), Some("a")),
            (15, Some(held("a", 15)), Some("a")),
            (16, Some(held("a", 15)), None),
            (20, Some(held("b", 60)), Some("b")),
            (70, None, Some("b")),
            (129, None, Some("b")),
            (130, None, None),
            (131, Some(held("c", 15)), Some("c")),
            (132, Some(held("", 1)), None),
        ] {
            seen.update(spec.as_ref(), at(second));
            assert_eq!(seen.holder(at(second)), holder, "at {second} s");
        }
    }
}
