//! Histories of two sites, each with its own manager, between which a person switches over.

use super::{
    history::Setup,
    manager::Outcome,
    script::MINUTE,
    settings::VERSIONS,
    world::{Environment, SECOND, Time, World, trace},
};
use crate::{
    api::Reason,
    controllers::cluster::{
        model::{Asked, Check, DEMOTED, DIVERGED, DemotionPhase, Role},
        plan::step::Next,
    },
    etcd::Freeze,
};
use fastrand::Rng;

/// Longer than any switchover takes once the faults have stopped.
const LIMIT: Time = 60 * MINUTE;

pub struct Sites {
    worlds: [World; 2],
    rng: Rng,
    /// What each manager last had to say, if it had nothing to do.
    said: [Option<Reason>; 2],
    /// One in so many reconciles is followed by a fault, or none for 0.
    faults: u32,
}

type Played<T = ()> = Result<T, String>;

impl Sites {
    /// The first serves, and the second is its standby.
    fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shared = Default::default();
        let worlds = [0, 1].map(|site| {
            let env = Environment {
                nodes: 3,
                local_volumes: rng.bool(),
                unreliable: true,
                ..Default::default()
            };
            let mut world = Setup {
                env,
                ..Setup::new(rng.u64(..))
            }
            .world();
            (world.standby.site, world.standby.shared) = (Some(site), Clone::clone(&shared));
            world.standby.asked = (site == 1).then_some(Asked::Follow);
            // Cluster IDs are serial numbers, and must differ between the sites.
            (world.serial, world.trace) = ((site as u64) << 32, traced.then(Vec::new));
            world.edit(|settings| {
                (settings.replicas, settings.replace_after) = ([1, 3, 3][rng.usize(..3)], 300);
                (settings.members.version, settings.members.gibibytes) = (VERSIONS[4], 1);
            });
            world
        });
        Self {
            worlds,
            rng,
            said: [None; 2],
            faults: 0,
        }
    }

    /// Reconciles whichever site is behind in time.
    fn step(&mut self) -> Played {
        let site = usize::from(self.worlds[1].now < self.worlds[0].now);
        let world = &mut self.worlds[site];
        if self.faults > 0 && self.rng.u32(..self.faults) == 0 {
            let until = world.within(40 * SECOND);
            match self.rng.u8(..9) {
                0 => world.standby.agent_down_until = until,
                1 => world.standby.log_down_until = until,
                2 => world.faults.no_store_until = until,
                3 => world.standby.agent = None,
                4 => drop(world.change_users()),
                5 => (0..world.slots.len())
                    .filter(|_| self.rng.bool())
                    .for_each(|slot| world.kill(slot)),
                kind => world.restores.interruption = Some((self.rng.u32(..4), kind - 6)),
            }
        }
        let outcome = world.reconcile();
        world.elapse(if matches!(outcome, Outcome::Acted) {
            SECOND / 10
        } else {
            SECOND
        });
        self.said[site] = match outcome {
            Outcome::Idle(Next::Wait(wait)) => {
                trace!(world, "{}: {wait}", wait.reason());
                Some(wait.reason())
            }
            Outcome::Idle(_) => Some(Reason::Reconciled),
            _ => None,
        };
        world.audit.violation.clone().map_or(Ok(()), Err)
    }

    fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Played {
        let end = self.worlds[0].now + LIMIT;
        while !holds(self) {
            self.step()?;
            if self.worlds[0].now > end {
                return Err(format!(
                    "promise 5: it never comes to {what}, at {:?}",
                    self.said
                ));
            }
        }
        Ok(())
    }

    fn run_for(&mut self, span: Time) -> Played {
        let end = self.worlds[0].now + span;
        self.until("the time", |sites| sites.worlds[0].now >= end)
    }

    fn ask(&mut self, site: usize, asked: Option<Asked>) {
        let world = &mut self.worlds[site];
        trace!(world, "spec.standby: {asked:?}");
        (world.standby.asked, self.said[site]) = (asked, None);
        world.edit(|_| {});
    }

    fn is_standby(&self, site: usize) -> bool {
        self.worlds[site]
            .state()
            .is_some_and(|it| it.standby.following().is_some())
    }

    fn is_stopping(&self) -> bool {
        let demotion = self.worlds[0].state().and_then(|it| it.standby.demotion());
        demotion.is_some_and(|it| matches!(it.phase, DemotionPhase::Stopping(_)))
    }

    /// Both are at rest, and only `site` serves.
    fn settle(&mut self, site: usize) -> Played {
        self.said = [None; 2];
        self.until("rest", |sites| {
            let serves = sites.worlds[site]
                .state()
                .is_some_and(|it| it.standby.role == Role::Primary);
            sites.said == [Some(Reason::Reconciled); 2] && serves && sites.is_standby(1 - site)
        })
    }

    fn retained(&self, site: usize, label: &str) -> usize {
        let claims = self.worlds[site].slots.iter().flat_map(|slot| &slot.claim);
        claims
            .filter(|it| !it.terminating && it.retained.as_deref() == Some(label))
            .count()
    }

    /// With reverts of the manifest, before the token is out and after.
    fn switch_over(&mut self, from: usize) -> Played {
        let before = self.worlds[from].standby.asked.clone();
        self.ask(from, Some(Asked::Follow));
        while self.faults > 0 && self.rng.u8(..3) == 0 {
            let (first, second) = (self.rng.u64(..40 * SECOND), self.rng.u64(..8 * SECOND));
            self.run_for(first)?;
            self.ask(from, before.clone());
            self.run_for(second)?;
            self.ask(from, Some(Asked::Follow));
        }
        self.until("a token", |sites| {
            sites.worlds[from].standby.token.is_some()
        })?;
        let token = self.worlds[from].standby.token.ok_or("no token")?;
        let is_reverted = self.rng.u8(..3) == 0;
        if self.faults > 0 && self.rng.u8(..4) == 0 {
            let world = &mut self.worlds[from];
            trace!(world, "the cluster state is deleted");
            world.state = None;
        }
        if is_reverted {
            self.ask(from, before);
            self.run_for(MINUTE)?;
        }
        self.ask(1 - from, Some(Asked::Switchover(Ok(token))));
        self.until("a promotion", |sites| {
            !sites.is_standby(1 - from) && sites.said[1 - from] == Some(Reason::Reconciled)
        })?;
        self.ask(from, Some(Asked::Follow));
        self.settle(1 - from)
    }

    /// The old primary goes on for a while, and is then made a standby.
    fn fail_over(&mut self, from: usize) -> Played {
        self.worlds[0].standby.shared.borrow_mut().is_forced = true;
        self.ask(1 - from, Some(Asked::Failover { is_confirmed: true }));
        self.until("a promotion", |sites| !sites.is_standby(1 - from))?;
        self.ask(
            1 - from,
            Some(Asked::Failover {
                is_confirmed: false,
            }),
        );
        self.until("writes that the new primary lacks", |sites| {
            let (world, new) = (&sites.worlds[from], sites.worlds[1 - from].state());
            let promoted = new
                .and_then(|it| it.restores.ancestry.parent)
                .map(|it| it.revision);
            world.the_raft().map(|raft| world.rafts[raft].revision()) > promoted
        })?;
        let before = self.retained(from, DIVERGED);
        self.ask(from, Some(Asked::Follow));
        self.settle(1 - from)?;
        self.worlds[0].standby.shared.borrow_mut().is_forced = false;
        match self.retained(from, DIVERGED) > before {
            true => Ok(()),
            false => {
                Err("promise 2: volumes with writes that the new primary lacks are gone".into())
            }
        }
    }

    fn play(&mut self) -> Played {
        self.settle(0)?;
        self.faults = self.rng.u32(5..40);
        for round in 0..4 {
            match self.rng.u8(..5) {
                0 => self.fail_over(round % 2)?,
                _ => self.switch_over(round % 2)?,
            }
        }
        Ok(())
    }

    fn transcript(&self) -> String {
        let lines = self
            .worlds
            .iter()
            .zip(["east", "west"])
            .flat_map(|(world, name)| {
                world
                    .trace
                    .iter()
                    .flatten()
                    .map(move |line| format!("{line}  [{name}]"))
            });
        let mut lines = Vec::from_iter(lines);
        lines.sort_by(|a, b| a[..9].cmp(&b[..9]));
        lines[lines.len().saturating_sub(200)..].join("\n")
    }
}

/// Panics with the transcript if the history breaks a promise.
pub fn run(seed: u64) {
    if let Err(broken) = Sites::new(seed, false).play() {
        let mut again = Sites::new(seed, true);
        let _ = again.play();
        panic!("{}\n{broken}\nseed {seed} of two sites", again.transcript());
    }
}

fn at_rest() -> Sites {
    let mut sites = Sites::new(1, true);
    sites.settle(0).unwrap();
    sites
}

#[test]
fn each_check_of_a_switchover_is_missed() {
    for (check, promises) in [
        (Check::ArchivesLastRevision, "58"),
        (Check::UsersInSnapshot, "58"),
        (Check::TokenOnce, "8"),
        (Check::FailoverOnce, "58"),
        (Check::KeepsDiverged, "2"),
    ] {
        let play = |seed| Sites::new(seed, false).play();
        let broken = (0..200).find_map(|seed| Some((seed, check.without(|| play(seed)).err()?)));
        let (seed, first) = broken.unwrap_or_else(|| panic!("no history misses {check:?}"));
        assert_eq!(play(seed), Ok(()), "{check:?}");
        assert!(
            promises
                .chars()
                .any(|it| first.starts_with(&format!("promise {it}:"))),
            "{check:?}: {first}"
        );
    }
}

#[test]
fn a_manager_may_die_at_every_write_of_a_switchover() {
    for (site, kind) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        let is_reached = |&writes: &u32| {
            let mut sites = at_rest();
            sites.worlds[site].restores.interruption = Some((writes, kind));
            let outcome = sites.switch_over(0);
            assert_eq!(outcome, Ok(()), "{}", sites.transcript());
            assert_eq!(sites.retained(0, DEMOTED) + sites.retained(0, DIVERGED), 0);
            sites.worlds[site].restores.interruption.is_none()
        };
        assert!((0..).take_while(is_reached).count() > 8);
    }
}

#[test]
fn a_freeze_that_lapses_while_the_manager_is_away_loses_no_write() {
    let play = || {
        let mut sites = at_rest();
        sites.ask(0, Some(Asked::Follow));
        sites.until("the stop", Sites::is_stopping)?;
        sites.worlds[0].rafts[0].freeze = Some(Freeze::Lapsed);
        sites.worlds[0].standby.log_down_until = sites.worlds[0].now + MINUTE;
        sites.worlds[0].elapse(10 * SECOND);
        sites.switch_over(0)
    };
    assert!(Check::FreezeBeforeToken.without(play).is_err());
    assert_eq!(play(), Ok(()));
}

#[test]
fn a_cluster_state_that_is_lost_with_the_token_out_starts_nothing() {
    let play = || {
        let mut sites = at_rest();
        sites.worlds[0].refuse("set the retained label");
        sites.ask(0, Some(Asked::Follow));
        sites.run_for(3 * MINUTE)?;
        if let Some(token) = sites.worlds[0].standby.token {
            sites.ask(1, Some(Asked::Switchover(Ok(token))));
        }
        sites.worlds[0].state = None;
        sites.ask(0, None);
        sites.run_for(3 * MINUTE)
    };
    assert!(
        Check::RetainedBeforeToken
            .without(play)
            .is_err_and(|it| it.starts_with("promise 8:"))
    );
    assert_eq!(play(), Ok(()));
}

#[test]
fn a_forced_promotion_goes_back_to_the_clusters_own_data_if_the_other_site_never_served() {
    let mut sites = at_rest();
    sites.switch_over(0).unwrap();
    sites.ask(1, Some(Asked::Follow));
    sites
        .until("a token", |sites| sites.worlds[1].standby.token.is_some())
        .unwrap();
    sites.run_for(MINUTE).unwrap();
    sites.ask(
        1,
        Some(Asked::Failover {
            is_confirmed: false,
        }),
    );
    // The eighth promise holds here too: it has every write.
    assert_eq!(sites.settle(1), Ok(()), "{}", sites.transcript());
}

#[test]
fn a_forced_promotion_that_a_primary_found_in_its_spec_is_spent_too() {
    let (mut sites, forced) = (
        at_rest(),
        Asked::Failover {
            is_confirmed: false,
        },
    );
    sites.ask(0, Some(forced.clone()));
    sites.settle(0).unwrap();
    sites.switch_over(0).unwrap();
    sites.ask(0, Some(forced));
    sites.run_for(3 * MINUTE).unwrap();
    assert_eq!(sites.said[0], Some(Reason::PromotionRefused));
}

#[test]
fn a_lapsed_freeze_is_found_although_the_members_do_not_answer_at_first() {
    let mut sites = at_rest();
    sites.ask(0, Some(Asked::Follow));
    sites.until("the stop", Sites::is_stopping).unwrap();
    let world = &mut sites.worlds[0];
    (world.rafts[0].freeze, world.standby.log_down_until) =
        (Some(Freeze::Lapsed), world.now + MINUTE);
    world.elapse(10 * SECOND);
    (0..world.slots.len()).for_each(|slot| world.kill(slot));
    assert_eq!(sites.switch_over(0), Ok(()), "{}", sites.transcript());
}

#[test]
fn an_old_primary_that_has_changed_its_id_since_the_failover_keeps_its_volumes() {
    let mut sites = at_rest();
    sites.worlds[0].standby.shared.borrow_mut().is_forced = true;
    let forced = Some(Asked::Failover { is_confirmed: true });
    sites.ask(0, Some(Asked::Follow));
    sites
        .until("a token", |it| it.worlds[0].standby.token.is_some())
        .unwrap();
    // Each is forced without knowing of the other.
    sites.worlds[1].faults.no_store_until = sites.worlds[1].now + 3 * MINUTE;
    sites.ask(1, forced.clone());
    sites.until("a promotion", |it| !it.is_standby(1)).unwrap();
    sites.ask(0, forced);
    sites.run_for(5 * MINUTE).unwrap();
    assert!(!sites.is_standby(0));
    sites.ask(0, Some(Asked::Follow));
    assert_eq!(sites.settle(1), Ok(()), "{}", sites.transcript());
    assert!(sites.retained(0, DIVERGED) > 0);
}
