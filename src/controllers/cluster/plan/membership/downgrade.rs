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
