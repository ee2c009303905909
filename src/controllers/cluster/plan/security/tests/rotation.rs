use super::{cluster, member, port};
use crate::{
    api::{EtcdCluster, MemberTls},
    controllers::cluster::{
        model::{CertificateSource, CertificateSources, Problem, SecurityFacts},
        plan::security::{
            rotation::{self, RotationPhase},
            tls_migration,
        },
    },
    pki::{Authority, Request, Usage},
    runtime::active_tls::{ActiveTls, Port},
};
use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use std::{collections::BTreeSet, time::Duration};
use testkit::local::Signer;

const HOUR: Duration = Duration::from_secs(3600);

/// The peer port of three members. Only what the Secret stores passes from one pass to the next.
struct Model {
    cluster: EtcdCluster,
    active_tls: ActiveTls,
    members: Vec<MemberTls>,
    now: Timestamp,
}

fn managed(authority: &Authority) -> CertificateSource {
    CertificateSource::Managed {
        authority: authority.clone(),
        leaf: Request {
            common_name: "member".into(),
            names: ["*.c.n.svc".into()].into(),
            usages: &[Usage::Server, Usage::Client],
            validity: 9 * HOUR,
        },
        operator: None,
    }
}

fn users() -> Result<Port> {
    Ok(port(&Signer::new()?.issue(&member())?))
}

impl Model {
    fn formed(source: CertificateSource) -> Self {
        let mut model = Self {
            cluster: cluster(json!({"peer": {"managed": {}}})),
            active_tls: ActiveTls::default(),
            members: Vec::new(),
            now: Timestamp::now(),
        };
        model.pass(source);
        model.members = vec![model.wanted(); 3];
        model
    }

    fn pass(&mut self, peer: CertificateSource) -> RotationPhase {
        let sources = CertificateSources {
            client: CertificateSource::Off,
            peer,
            advice: None,
        };
        let (cluster, members) = (&self.cluster, &self.members);
        let (next, phase) = rotation::advance(
            cluster,
            &self.active_tls,
            &sources,
            members,
            self.now,
            &mut |ca, request| ca.issue(request, self.now).map(Some),
        )
        .unwrap();
        let secret = Secret {
            data: Some(next.data()),
            ..Secret::default()
        };
        self.active_tls = ActiveTls::parse(&secret).unwrap();
        assert!(self.active_tls == next);
        phase
    }

    fn wanted(&self) -> MemberTls {
        tls_migration::wanted(&self.cluster, &self.active_tls, &Default::default())
    }

    fn port(&self) -> Port {
        self.active_tls.peer.clone().unwrap()
    }

    fn restart_one(&mut self) -> bool {
        let wanted = self.wanted();
        let outdated = self.members.iter_mut().find(|tls| **tls != wanted);
        outdated.map(|tls| *tls = wanted).is_some()
    }

    fn all_accept_each_other(&self) -> bool {
        let mut ids = self.members.iter().flat_map(|tls| &tls.peer_trust);
        ids.all(|id| (self.port()).is_accepted_by(&self.active_tls.bundles[id], self.now))
    }

    /// How many bundles are dead, and how many are known to be.
    fn dead(&self) -> [usize; 2] {
        let dead = rotation::dead_bundles(&self.active_tls, &self.members, self.now);
        let closed = rotation::closed_to_peers(&self.active_tls, &dead);
        [dead[1].ids.len(), closed.len()]
    }

    fn rotates_in_three_phases(&mut self, source: impl Fn() -> CertificateSource) {
        let old = self.port();
        for _ in 0..3 {
            // However slow this member is.
            self.now += HOUR;
            assert_eq!(self.pass(source()), RotationPhase::Trusting);
            assert_eq!(self.port().leaf, old.leaf);
            assert!(self.restart_one() && self.all_accept_each_other());
        }
        let until = self.now + HOUR;
        for _ in 0..2 {
            assert_eq!(self.pass(source()), RotationPhase::Retiring { until });
            assert_ne!(self.port().leaf, old.leaf);
            assert!(!self.restart_one() && self.all_accept_each_other());
            assert!(old.is_accepted_by(&self.port().trust, self.now));
            self.now += HOUR / 2;
        }
        for _ in 0..3 {
            assert_eq!(self.pass(source()), RotationPhase::Current);
            assert!(self.restart_one() && self.all_accept_each_other());
            assert_eq!(self.dead(), [0, 0]);
        }
        self.pass(source());
        assert!(!self.restart_one() && self.active_tls.bundles.len() == 1);
        assert!(!old.is_accepted_by(&self.port().trust, self.now));
    }
}

#[test]
fn a_users_ca_changes_in_three_phases() -> Result<()> {
    let next = users()?;
    Model::formed(CertificateSource::Given(users()?))
        .rotates_in_three_phases(|| CertificateSource::Given(next.clone()));
    Ok(())
}

#[test]
fn our_ca_changes_in_three_phases_with_or_without_its_old_key() -> Result<()> {
    let now = Timestamp::now();
    let first = Authority::generate("ca", 99 * HOUR, None, now)?;
    for predecessor in [Some(&first), None] {
        let next = Authority::generate("ca", 99 * HOUR, predecessor, now)?;
        Model::formed(managed(&first)).rotates_in_three_phases(|| managed(&next));
    }
    Ok(())
}

#[test]
fn a_leaf_is_renewed_when_due_or_long_expired_and_restarts_nobody() -> Result<()> {
    let authority = Authority::generate("ca", 99 * HOUR, None, Timestamp::now())?;
    let mut model = Model::formed(managed(&authority));
    for (hours, renewed) in [(5, false), (2, true), (50, true), (0, false)] {
        let before = model.port().leaf;
        model.now += hours * HOUR;
        assert_eq!(model.pass(managed(&authority)), RotationPhase::Current);
        assert_eq!(model.port().leaf != before, renewed);
        assert!(!model.restart_one() && model.all_accept_each_other());
    }
    Ok(())
}

#[test]
fn no_order_of_changes_restarts_and_flaws_splits_the_members() -> Result<()> {
    let given = [users()?, users()?, users()?];
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut authority = Authority::generate("ca", 99 * HOUR, None, Timestamp::now())?;
        let (mut model, mut choice) = (Model::formed(managed(&authority)), 3);
        for step in 0..60 {
            let stormy = step < 40;
            if stormy && random.u8(..4) == 0 {
                choice = random.usize(..5);
                authority = Authority::generate("ca", 99 * HOUR, Some(&authority), model.now)?;
            }
            model.pass(match given.get(choice) {
                Some(port) => CertificateSource::Given(port.clone()),
                None if choice == 4 && stormy => {
                    CertificateSource::Unusable(Problem::new(crate::api::Reason::KeyMismatch, ""))
                }
                None => managed(&authority),
            });
            if !stormy || random.bool() {
                model.restart_one();
            }
            model.now += HOUR / 6;
            assert!(model.all_accept_each_other(), "seed {seed}, step {step}");
            assert_eq!(model.dead(), [0, 0]);
        }
        let trusted = BTreeSet::from_iter(model.members.iter().map(|tls| &tls.peer_trust));
        let last = (given.get(choice)).map_or(authority.bundle(), |port| port.trust.clone());
        assert_eq!(trusted, [&Some(last.id())].into(), "seed {seed}");
    }
    Ok(())
}

#[test]
fn an_expired_ca_is_replaced_at_once_and_its_members_are_named() -> Result<()> {
    let first = Authority::generate("ca", HOUR, None, Timestamp::now())?;
    let mut model = Model::formed(managed(&first));
    model.now += 2 * HOUR;
    // While there is nothing better, a restart would not help.
    assert_eq!(model.dead(), [0, 0]);
    let next = Authority::generate("ca", 99 * HOUR, Some(&first), model.now)?;
    assert_eq!(model.pass(managed(&next)), RotationPhase::Current);
    assert_eq!(model.dead(), [1, 1]);
    while model.restart_one() {}
    assert!(model.dead() == [0, 0] && model.all_accept_each_other());
    Ok(())
}

#[test]
fn a_active_secret_lost_in_a_rotation_lets_pods_start_and_convicts_no_quorum() -> Result<()> {
    let (mut model, next) = (Model::formed(CertificateSource::Given(users()?)), users()?);
    model.pass(CertificateSource::Given(next.clone()));
    while model.restart_one() {}
    model.active_tls = ActiveTls::default();
    model.pass(CertificateSource::Given(next));
    assert!(model.all_accept_each_other());
    assert_eq!(model.dead(), [1, 0]);
    Ok(())
}

#[test]
fn others_sign_with_a_new_client_ca_only_once_every_member_trusts_it() -> Result<()> {
    let now = Timestamp::now();
    let old = Authority::generate("old", 99 * HOUR, None, now)?;
    let new = Authority::generate("new", 99 * HOUR, Some(&old), now)?;
    let both = new.bundle().with_valid_of(&old.bundle(), now);
    let trusting = |bundle: &crate::pki::Bundle| MemberTls {
        client_trust: Some(bundle.id()),
        ..MemberTls::default()
    };
    let mut port = Model::formed(managed(&old)).port();
    let mut switched = |issuer: &Authority, last_member| {
        port.leaf = Model::formed(managed(issuer)).port().leaf;
        let active_tls = ActiveTls {
            client: Some(port.clone()),
            bundles: [old.bundle(), both.clone()].map(|it| (it.id(), it)).into(),
            ..ActiveTls::default()
        };
        active_tls.has_switched_to(&new, &[trusting(&both), trusting(&last_member)])
    };
    assert!(!switched(&old, both.clone()));
    // A certificate that falls due meanwhile is issued by the new CA, through the cross-signed one.
    assert!(!switched(&new, old.bundle()));
    assert!(switched(&new, both.clone()));
    Ok(())
}

#[test]
fn a_bundle_of_both_ports_may_be_dead_on_one_alone() {
    let now = Timestamp::now();
    let [old, new] = ["old", "new"].map(|name| {
        let ca = Authority::generate(name, HOUR, None, now).unwrap();
        let request = Request {
            common_name: name.into(),
            names: ["member".into()].into(),
            usages: &[Usage::Server],
            validity: HOUR,
        };
        Port {
            trust: ca.bundle(),
            leaf: ca.issue(&request, now).unwrap(),
            operator: None,
            retiring_since: None,
        }
    });
    let (old_id, new_id) = (old.trust.id(), new.trust.id());
    let stored = ActiveTls {
        bundles: [(old_id.clone(), old.trust.clone())].into(),
        client: Some(new),
        peer: Some(old),
        ..ActiveTls::default()
    };
    let trusting = |client: &String| MemberTls {
        client_trust: Some(client.clone()),
        peer_trust: Some(old_id.clone()),
        ..MemberTls::default()
    };
    let facts = SecurityFacts {
        dead_bundles: rotation::dead_bundles(&stored, &[trusting(&old_id)], now),
        ..SecurityFacts::default()
    };
    assert!(rotation::closed_to_peers(&stored, &facts.dead_bundles).is_empty());
    for before in [&old_id, &new_id] {
        assert_eq!(
            facts.without_dead_bundles(trusting(before)),
            trusting(&new_id)
        );
    }
}
