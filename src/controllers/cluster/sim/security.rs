//! The Secrets, who can dial whom with TLS, and etcd's root password. The keys are real, and the
//! real `certificates::resolve` reads them.

use super::{
    faults::Fault,
    manager::Basis,
    settings::Settings,
    world::{CLUSTER, Time, World},
};
use crate::{
    api::{EtcdCluster, MemberTls, Reason, names},
    controllers::cluster::{
        act::error::{Outcome, StepError},
        model::{
            AuthChange, AuthInputs, AuthState, CertificateSource, CertificateSources, ISSUING,
            Observation, Problem, RootPassword, SecurityInputs, issued_ports, login_denied,
            peers::ExistingPeers, tls_in_use,
        },
        plan::{
            security::certificates::{next_active_tls, resolve},
            step::Step,
        },
        render::secrets::{authorities_data, published_secrets, secret_metadata},
    },
    etcd,
    pki::{Authority, Request, Usage},
    runtime::{
        active_tls::{self, ActiveTls, CLIENT},
        secrets::{self, SecretData},
    },
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};

#[derive(Default)]
pub struct Security {
    clusters: BTreeMap<(bool, u8, bool, bool), Arc<EtcdCluster>>,
    secrets: BTreeMap<String, Arc<Secret>>,
    /// What two of them hold.
    authorities: BTreeMap<&'static str, Authority>,
    active: ActiveTls,
    /// Every CA that was ever made.
    generated: Vec<Authority>,
    /// The CA bundles that reject the stored certificates, and since when.
    rejecting: BTreeMap<String, Time>,
    /// The EtcdCluster's status says that authentication is on.
    auth_enabled: bool,
    /// The Secrets were deleted, and root's password with them, or a late call has set an old one.
    pub lost: bool,
    /// From the last plan.
    pub wanted: MemberTls,
    problem: Option<Reason>,
}

impl Security {
    /// The CAs stay with retained claims.
    pub fn delete_with_cluster(&mut self) {
        self.secrets.retain(|name, _| *name == names::ca(CLUSTER));
        (self.active, self.auth_enabled, self.lost) = (ActiveTls::default(), false, true);
    }

    pub fn can_mount(&self, tls: &MemberTls) -> bool {
        let mut bundles = tls.client_trust.iter().chain(&tls.peer_trust);
        bundles.all(|id| self.active.bundles.contains_key(id))
            && (!tls.client_https() || self.active.client.is_some())
    }

    fn rejects_since(&self, bundle: Option<&String>) -> Option<Time> {
        self.rejecting.get(bundle?).copied()
    }

    fn put(
        &mut self,
        basis: &Basis,
        name: &str,
        seen: Option<&Arc<Secret>>,
        data: SecretData,
    ) -> Outcome {
        if self.secrets.get(name) != seen {
            return Err(StepError::Stale);
        }
        let secret = Secret {
            metadata: secret_metadata(&basis.secrets()?.cluster, name),
            data: Some(data),
            ..Default::default()
        };
        self.secrets.insert(name.into(), secret.into());
        Ok(())
    }

    fn put_active(&mut self, basis: &Basis, next: ActiveTls) -> Outcome {
        let seen = basis.secrets()?.active.iter().flatten().next();
        self.put(basis, &names::active_tls(CLUSTER), seen, next.data())?;
        self.active = next;
        Ok(())
    }
}

impl World {
    /// Kept, since to build it would take longer than the plan.
    fn cluster(&mut self) -> Arc<EtcdCluster> {
        let Settings {
            password,
            rotation,
            peer_tls,
            ..
        } = self.settings;
        let auth_enabled = self.security.auth_enabled;
        let key = (password.is_some(), rotation, peer_tls, auth_enabled);
        if !self.security.clusters.contains_key(&key) {
            let cluster = self.build_cluster();
            self.security.clusters.insert(key, cluster.into());
        }
        self.security.clusters[&key].clone()
    }

    fn build_cluster(&self) -> EtcdCluster {
        let (password, rotation) = (self.settings.password, self.settings.rotation);
        let peer = match self.settings.peer_tls {
            true => json!({"managed": {}}),
            false => json!({"plaintext": true}),
        };
        let client =
            password.map(|_| json!({"managed": {"requireClientCert": !self.env.needs_login}}));
        let annotations = json!({names::ROTATE_CA_ANNOTATION: rotation.to_string()});
        let mut cluster: EtcdCluster = serde_json::from_value(json!({
            "metadata": {"name": CLUSTER, "namespace": "n", "uid": "1", "annotations": annotations},
            "spec": {
                "version": "3.6.11",
                "tls": {"peer": peer, "client": client},
                "auth": {"enabled": password.is_some(), "rootCredentialsSecretRef": {"name": "root"}},
            },
        }))
        .unwrap();
        cluster.status.get_or_insert_default().auth_enabled = self.security.auth_enabled;
        cluster
    }

    /// Completes the observation, and gives the Secrets that were read and the sync steps.
    pub fn resolve_security(
        &mut self,
        observation: &mut Observation,
    ) -> Option<(SecurityInputs, Vec<Step>)> {
        let cluster = self.env.has_secrets.then(|| self.cluster())?;
        let (security, now) = (&self.security, observation.now);
        let secret = |name: &str| security.secrets.get(name).cloned();
        let ports = issued_ports(&cluster, &security.active, observation);
        let managed = ports.iter().any(|(_, lifetimes)| lifetimes.is_some());
        let [client, peer] = ports.map(|(port, lifetimes)| {
            let authority =
                (security.authorities.get(port)).filter(|ca| now < ca.stored().not_after());
            let request = |lifetimes| Request {
                common_name: port.into(),
                names: ["*.c.n.svc".into()].into(),
                usages: &[Usage::Server, Usage::Client],
                validity: active_tls::validity(lifetimes),
            };
            match (&lifetimes, authority) {
                (None, _) => CertificateSource::Off,
                (_, None) => CertificateSource::Unusable(Problem::new(ISSUING, "creating the CA")),
                (Some(lifetimes), Some(authority)) => CertificateSource::Managed {
                    authority: authority.clone(),
                    leaf: request(lifetimes),
                    operator: (port == CLIENT).then(|| request(lifetimes)),
                },
            }
        });
        let claims = self.slots.iter().filter_map(|slot| slot.claim.as_ref());
        let schemes = Vec::from_iter(claims.filter(|it| it.retained.is_none()).map(|it| it.https));
        let https = schemes.iter().filter(|https| **https).count() * 2 >= schemes.len();
        let existing = ExistingPeers {
            any: !schemes.is_empty(),
            https: schemes.first().map(|_| https),
            adopted: false,
        };
        let ca = names::ca(CLUSTER);
        let published = published_secrets(&cluster, &security.active).into_iter();
        let inputs = SecurityInputs {
            existing,
            plaintext_data: existing.is_plaintext(&cluster),
            plaintext_peers: None,
            active: Ok(secret(&names::active_tls(CLUSTER))),
            stored: security.active.clone(),
            authorities: managed.then(|| (ca.clone(), secret(&ca))),
            published: published
                .map(|(name, _)| (name.clone(), Ok(secret(&name))))
                .collect(),
            sources: CertificateSources {
                client,
                peer,
                advice: None,
            },
            certificates: Default::default(),
            refused_names: None,
            auth: self.ask_auth(observation),
            cluster,
        };
        let steps = resolve(&inputs, observation).unwrap();
        let (security, facts) = (&mut self.security, &observation.security);
        security.wanted = (*observation.spec.template.tls).clone();
        security.problem = facts.problem.as_ref().map(|problem| problem.reason);
        security.auth_enabled = facts.auth_enabled.unwrap_or(security.auth_enabled);
        Some((inputs, steps))
    }

    fn ask_auth(&self, observation: &Observation) -> Option<AuthInputs> {
        let asked = self.settings.password.map(|n| n.to_string());
        let stored = &self.security.active;
        let stale = (observation.state.iter()).any(|state| state.restores.stale_users);
        let concerned = asked.is_some() || stored.password.is_some() || self.security.auth_enabled;
        let asks = concerned || stale || self.env.restore || login_denied(observation);
        let via = self.slots.iter().find(|slot| {
            observation.members.get(&slot.name).is_some_and(|seen| {
                seen.answer.as_ref().is_some_and(etcd::Status::is_leader)
                    || matches!(seen.error, Some(etcd::Error::Auth(_)))
            })
        });
        let known = [&stored.password, &stored.next_password, &asked];
        let state =
            via.and_then(|slot| slot.data)
                .map(|data| match &self.rafts[data.raft].password {
                    None => AuthState::Off,
                    actual => AuthState::On(actual.clone().filter(|_| known.contains(&actual))),
                });
        let password = asked.map(|clean| {
            Ok(RootPassword {
                verbatim: clean.clone(),
                clean,
            })
        });
        asks.then_some(AuthInputs { password, state })
    }

    pub fn verify_certificates(&mut self) {
        let timestamp = self.timestamp();
        let (active, rejecting) = (&self.security.active, &mut self.security.rejecting);
        for (id, bundle) in &active.bundles {
            match (active.client.iter().chain(&active.peer))
                .any(|port| port.is_accepted_by(bundle, timestamp))
            {
                true => drop(rejecting.remove(id)),
                false => drop(rejecting.entry(id.clone()).or_insert(self.now)),
            }
        }
    }

    /// Whether every CA that it trusts on one of its ports has expired.
    pub fn has_expired_ca(&self, slot: usize) -> bool {
        let Some(tls) = self.pod(slot).map(|pod| &pod.template.tls) else {
            return false;
        };
        let (security, now) = (&self.security, self.timestamp());
        let valid = (security.generated.iter()).filter(|ca| now < ca.stored().not_after());
        (tls.client_trust.iter().chain(&tls.peer_trust))
            .filter_map(|id| security.active.bundles.get(id))
            .any(|bundle| !valid.clone().any(|ca| bundle.includes(&ca.bundle())))
    }

    fn has_expired_client_certificate(&self) -> bool {
        (self.security.active.client.iter()).any(|port| port.leaf.not_after() < self.timestamp())
    }

    /// Why a running member turns the manager away.
    pub fn rejection(&self, slot: usize) -> Option<etcd::Error> {
        let (tls, active) = (&self.pod(slot)?.template.tls, &self.security.active);
        let rejects = self.security.rejects_since(tls.client_trust.as_ref());
        if (tls.client_https() && self.has_expired_client_certificate()) || rejects.is_some() {
            return Some(etcd::Error::Tls("bad certificate".into()));
        }
        let password = &self.rafts[self.slots[slot].data?.raft].password;
        (password.is_some() && *password != active.password && !tls.client_mtls)
            .then(|| etcd::Error::Auth("authentication failed".into()))
    }

    /// Whether `to` listens on the URL that etcd has for it, and the handshake succeeds. A
    /// connection outlives the certificates that it was made with.
    pub fn can_dial(&self, from: usize, to: usize) -> bool {
        let (Some(a), Some(b)) = (self.pod(from), self.pod(to)) else {
            return false;
        };
        let https = b.template.tls.peer_https();
        let announced =
            (self.entry(to)).is_none_or(|entry| entry.peer_urls[0].starts_with("https") == https);
        let accepts = |tls: &MemberTls| {
            let since = self.security.rejects_since(tls.peer_trust.as_ref());
            let connected = |since| {
                [a, b]
                    .iter()
                    .all(|pod| pod.process.is_some_and(|it| it.started < since))
            };
            tls.peer_trust.is_some() && since.is_none_or(connected)
        };
        announced && (!https || (accepts(&a.template.tls) && accepts(&b.template.tls)))
    }

    pub fn peer_url(&self, slot: usize) -> String {
        let scheme = self
            .pod(slot)
            .map_or("http", |pod| pod.template.tls.peer_scheme());
        format!(
            "{scheme}://{}:{}",
            self.spec.host(&self.slots[slot].name),
            names::PEER_PORT
        )
    }

    pub fn store_authorities(&mut self, basis: &Basis, renew: &[&'static str]) -> Outcome {
        let (inputs, mut authorities) = (basis.secrets()?, self.security.authorities.clone());
        let (name, seen) = inputs.authorities.as_ref().ok_or(StepError::Stale)?;
        let mut data = authorities_data(inputs, seen.as_deref(), &tls_in_use(&basis.observation));
        for port in renew {
            let validity = active_tls::ca_validity(&Default::default());
            let next =
                Authority::generate(port, validity, authorities.get(port), basis.observation.now)?;
            data.extend(secrets::data(active_tls::pair(port, next.stored())));
            self.security.generated.push(next.clone());
            authorities.insert(port, next);
        }
        self.security.put(basis, name, seen.as_ref(), data)?;
        self.security.authorities = authorities;
        Ok(())
    }

    pub fn store_active_tls(&mut self, basis: &Basis) -> Outcome {
        let now = basis.observation.now;
        let (next, ..) =
            next_active_tls(basis.secrets()?, &basis.observation, &mut |ca, request| {
                ca.issue(request, now).map(Some)
            })?;
        self.security.put_active(basis, next)?;
        self.verify_certificates();
        Ok(())
    }

    pub fn publish_certificates(&mut self, basis: &Basis, name: &str) -> Outcome {
        let inputs = basis.secrets()?;
        let mut wanted = BTreeMap::from_iter(published_secrets(&inputs.cluster, &inputs.stored));
        let seen = inputs.published[name].iter().flatten().next();
        self.security
            .put(basis, name, seen, wanted.remove(name).unwrap())
    }

    pub fn change_auth(&mut self, basis: &Basis, change: AuthChange) -> Outcome {
        let (raft, mut next) = (self.raft_called(basis)?, basis.secrets()?.stored.clone());
        if change == AuthChange::ChangePassword {
            next.password = next.next_password.take();
        }
        self.rafts[raft].password = next
            .password
            .clone()
            .filter(|_| change != AuthChange::Disable);
        // The manager may die between etcd's answer and the write of the Secret.
        match change == AuthChange::ChangePassword && self.rng.bool() {
            true => self.security.put_active(basis, next),
            false => Ok(()),
        }
    }

    /// A person supplies what only a person can: the password of restored or retained data, and
    /// peer TLS for claims that need it.
    pub fn follow_security_advice(&mut self) -> bool {
        // Only a person restarts a member whose data goes with its Pod.
        let stuck = |&slot: &usize| self.loses_data_with_pod(slot) && self.has_expired_ca(slot);
        if let Some(slot) = (0..self.slots.len()).find(stuck) {
            self.remove_pod(slot);
            self.note_fault(Fault::DeleteClaim);
            return true;
        }
        let problem = self.security.problem.take();
        if problem == Some(Reason::PeerTLSRequired) {
            self.edit(|settings| settings.peer_tls = true);
            return true;
        }
        let Some(raft) = self.the_raft().map(|raft| &self.rafts[raft]) else {
            return false;
        };
        let password = raft.password.as_ref().and_then(|it| it.parse().ok());
        let excused = self.security.lost || raft.origin.is_some();
        let supplies = excused && problem == Some(Reason::AuthCredentialsRejected);
        if supplies {
            self.edit(|settings| settings.password = password);
        }
        supplies
    }

    /// Whether TLS and authentication are as the spec asks, with no old CA left.
    pub fn is_secured(&self, raft: usize) -> bool {
        let (active, authorities) = (&self.security.active, &self.security.authorities);
        let (wanted, raft) = (&self.security.wanted, &self.rafts[raft]);
        let peer_tls = self.settings.peer_tls;
        let password = self.settings.password.map(|n| n.to_string());
        let current =
            |port: &active_tls::Port| authorities.values().any(|ca| ca.bundle() == port.trust);
        // Authentication that the operator has not turned on is not its to turn off.
        let foreign = password.is_none() && (self.security.lost || raft.origin.is_some());
        (raft.membership.members.iter()).all(|it| it.peer_urls[0].starts_with("https") == peer_tls)
            && (wanted.peer_trust.is_some(), wanted.client_https())
                == (peer_tls, password.is_some())
            && (raft.password == password || foreign)
            && active.client.iter().chain(&active.peer).all(current)
    }
}
