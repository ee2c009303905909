//! Enables etcd's downgrade, and cancels it as soon as it is not needed.

use crate::{
    api::{AskedVersion, Reason},
    controllers::cluster::{
        model::{Member, Preparation, View},
        plan::{
            gate,
            step::{Next, Step},
        },
    },
};

pub fn enable(view: &View) -> Option<Next> {
    if view.awaits != Some(Preparation::Downgrade) || view.downgrade_target().is_some() {
        return None;
    }
    let series = view.spec.template.version().series();
    let message = format!(
        "Enabling etcd's downgrade to {}",
        AskedVersion::Minor(series)
    );
    let step = Step::EnableDowngrade(gate::downgrade(view, series)?);
    Next::with_event(vec![step], Reason::Downgrading, message)
}

pub fn cancel(view: &View) -> Option<Next> {
    let series = view.membership.and(view.downgrade_target())?;
    let has_arrived = |member: &Member| {
        member.healthy && member.state.ran.is_some_and(|ran| ran.series() == series)
    };
    // The cluster version would rise again, and that member could not start.
    let is_on_its_way = |member: &Member| {
        member.state.template.version().series() == series && !has_arrived(member)
    };
    let is_unwanted =
        view.spec.template.version().series() != series || view.is_refused() || view.is_held;
    let why = if is_unwanted && !view.voters().any(is_on_its_way) {
        "the spec does not call for it now".into()
    } else if let Some(member) = view.voters().find(|member| has_arrived(member)) {
        format!("{} keeps the cluster version down", member.name())
    } else {
        let is_stopping = |it: &Member| !it.has_staying_pod() && it.answer().is_some();
        if view.voters().any(|it| is_on_its_way(it) && is_stopping(it)) {
            return None;
        }
        format!("{} could not join", view.new_members().next()?.name())
    };
    let knows = |member: &&Member| {
        member
            .answer()
            .is_some_and(|it| it.downgrade_target.is_some())
    };
    let via = view.voters().filter(knows).max_by_key(|it| it.healthy)?;
    let step = Step::CancelDowngrade {
        via: via.name().into(),
    };
    let message = format!("Ending etcd's downgrade mode, because {why}");
    Next::with_event(vec![step], Reason::Downgrading, message)
}

#[cfg(test)]
mod tests {
    use crate::{
        controllers::cluster::{model::Fault, plan::fixture::Fixture},
        runtime::windows::Openness,
    };
    use serde_json::{Value, json};

    fn release(version: &str) -> Value {
        json!({"version": version})
    }

    fn converted(from: &str, to: &str) -> Fixture {
        let mut cluster = Fixture::running(release(from));
        cluster.ask_for(release(to));
        for member in 0..3 {
            let answer = cluster.answer(member);
            answer.storage_version = to.into();
            answer.downgrade_target = Some(format!("{}.0", &to[..3]));
        }
        cluster
    }

    /// c-1 has been given the older release, and still runs the newer.
    fn begun(from: &str, to: &str) -> Fixture {
        let mut cluster = converted(from, to);
        let wanted = cluster.view().wanted.clone();
        assert_eq!(wanted.version().to_string(), to);
        cluster.state().members[1].adopt(&wanted);
        cluster.facts(1).pod.as_mut().unwrap().terminating = true;
        cluster
    }

    #[test]
    fn a_second_downgrade_waits_for_the_first() {
        let mut cluster = converted("3.7.1", "3.6.14");
        cluster.roll(1);
        cluster.ask_for(release("3.5.30"));
        let refusal = cluster.view().refusal.unwrap();
        assert!(refusal.contains("to a 3.6 release first"), "{refusal}");
    }

    #[test]
    fn no_upgrade_skips_a_minor_version_from_the_one_that_a_member_was_given() {
        let mut cluster = begun("3.6.14", "3.5.30");
        cluster.ask_for(release("3.7.1"));
        let refusal = cluster.view().refusal.unwrap();
        assert!(refusal.contains("to a 3.6 release first"), "{refusal}");
    }

    #[test]
    fn it_is_not_cancelled_under_a_member_that_is_about_to_start() {
        let is_cancelled = |mut cluster: Fixture| {
            cluster.0.rollout.window = Openness::Closed(None);
            super::cancel(&cluster.view()).is_some()
        };
        assert!(is_cancelled(converted("3.6.14", "3.5.30")));
        assert!(!is_cancelled(begun("3.6.14", "3.5.30")));
    }

    #[test]
    fn a_held_member_goes_back_to_the_release_that_can_start() {
        let mut cluster = begun("3.6.14", "3.5.30");
        cluster.start(1);
        cluster.crash(1, Fault::Crashed);
        cluster.0.rollout.window = Openness::Closed(None);
        let view = cluster.view();
        assert_eq!(view.wanted_for(&view.members[1]).version().minor, 6);
    }

    #[test]
    fn data_is_converted_first_also_before_the_cluster_has_formed() {
        let mut cluster = Fixture::running(release("3.7.1"));
        cluster.ask_for(release("3.6.14"));
        cluster.state().initialized = false;
        assert_eq!(cluster.view().wanted.version().minor, 7);
    }

    #[test]
    fn a_member_that_never_ran_says_nothing_of_the_conversion() {
        let mut cluster = Fixture::running(release("3.7.1"));
        cluster.ask_for(release("3.6.14"));
        (0..3).for_each(|member| cluster.crash(member, Fault::Crashed));
        let asked = cluster.0.spec.template.clone();
        cluster.state().members[2].adopt(&asked);
        cluster.state().members[2].ran = None;
        assert_eq!(cluster.view().wanted.version().minor, 7);
    }
}
