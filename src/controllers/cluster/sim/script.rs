//! What the scripted histories share.

use super::{
    history::{Ending, Setup},
    manager::Outcome,
    settings::VERSIONS,
    world::{Environment, SECOND, Time, World},
};
use crate::controllers::cluster::{model::Check, plan::step::Next};

pub const MINUTE: Time = 60 * SECOND;
pub const EVER: Time = Time::MAX;

/// Three members at rest. `prepare` may change the world and the spec before they are made.
pub fn formed(env: &Environment, prepare: impl FnOnce(&mut World)) -> World {
    let env = env.clone();
    let mut world = Setup {
        env,
        ..Setup::new(0)
    }
    .world();
    let settings = &mut world.settings;
    (settings.replicas, settings.replace_after) = (3, 60);
    (settings.members.version, settings.members.gibibytes) = (VERSIONS[2], 1);
    world.trace = Some(Vec::new());
    prepare(&mut world);
    world.edit(|_| {});
    world.settle();
    world
}

/// Plays a history without its check, when it must break this promise, and then with. Gives the
/// world that the second leaves.
#[track_caller]
pub fn needs(
    check: Check,
    promise: u8,
    world: impl Fn() -> World,
    play: impl Fn(&mut World),
) -> World {
    let run = || {
        let mut world = world();
        play(&mut world);
        world
    };
    let broken = check.without(run);
    assert!(
        broken.broken().starts_with(&format!("promise {promise}:")),
        "{check:?}:\n{}",
        broken.last_lines()
    );
    let sound = run();
    assert_eq!(sound.broken(), "", "{}", sound.last_lines());
    sound
}

/// Plays a history once for each of its writes, with the manager dying after it, and so before the
/// next, or seeing it land late. `play` sets `restores.interruption` to what it is given.
pub fn at_every_write(least: usize, play: impl Fn(Option<(u32, u8)>) -> World) {
    for kind in [1, 2] {
        let reached = |&writes: &u32| play(Some((writes, kind))).restores.interruption.is_none();
        assert!((0..).take_while(reached).count() > least);
    }
}

impl World {
    pub fn last_lines(&self) -> String {
        let lines = self.trace.as_deref().unwrap_or_default();
        lines[lines.len().saturating_sub(120)..].join("\n")
    }

    pub fn broken(&self) -> &str {
        let violation = self.audit.violation.as_deref().unwrap_or_default();
        violation.lines().next().unwrap_or_default()
    }

    #[track_caller]
    pub fn settle(&mut self) {
        assert_eq!(
            self.converge(),
            Ok(Ending::Settled),
            "{}",
            self.last_lines()
        );
    }

    /// Runs the manager for so long, and returns what it last waited for.
    pub fn manage_for(&mut self, span: Time, mut check: impl FnMut(&Self)) -> String {
        let (end, mut said) = (self.now + span, String::new());
        while self.now < end && self.audit.violation.is_none() {
            let outcome = self.reconcile();
            self.elapse(match outcome {
                Outcome::Idle(Next::Settled) => 8 * SECOND,
                Outcome::Acted => SECOND / 30,
                _ => SECOND,
            });
            match outcome {
                Outcome::Idle(Next::Wait(wait)) => said = format!("{}: {wait}", wait.reason()),
                Outcome::Idle(_) => said = "Settled".into(),
                _ => {}
            }
            check(self);
        }
        said
    }

    pub fn run_for(&mut self, span: Time) -> String {
        self.manage_for(span, |_| {})
    }
}
