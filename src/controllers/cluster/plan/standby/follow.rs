//! Keeps a standby's volume and its agent, and looks after the volumes of its former members.

use super::{promote, wait};
use crate::{
    agent_api::Parent,
    api::Reason,
    controllers::cluster::{
        model::{
            Asked, DEMOTED, DIVERGED, Following, Part, Role, STANDBY, Stage, StandbyAgent,
            UNCLAIMED, View, agent_name,
        },
        plan::{
            gate,
            membership::{existing_data, join},
            restore::{self, discard, retain},
            step::{Next, Step},
            wait::Wait,
        },
    },
};
use std::time::Duration;

/// A failure of the agent that has lasted for less is not reported while it keeps up.
const GRACE: Duration = Duration::from_secs(60);

pub fn follow(view: &View) -> Option<Next> {
    let observation = view.observation;
    let Some(following) = view.state.standby.following() else {
        return begin(view).map(|next| observation.or_blocked(next));
    };
    let possible = |next| observation.unless_refused(next);
    let retained = view.unretained(following).into_iter();
    let retained = retained.map(|member| retain(&member, Part::Volume, Some(DEMOTED.into())));
    if let Some(next) = Next::quietly(retained.collect()) {
        return Some(observation.or_blocked(next));
    }
    let tidying = [
        restore::refuse(view),
        clean_up(view, following),
        settle_demotion(view, following),
    ];
    let next = tidying.into_iter().flatten().find_map(possible);
    Some(next.unwrap_or_else(|| observation.or_blocked(keep(view, following))))
}

/// A new cluster. One that asks for its promotion from the start may have had it in an earlier life,
/// and then has backups.
fn begin(view: &View) -> Option<Next> {
    let state = view.state;
    let is_new = !state.initialized && state.members.is_empty() && state.restores.current.is_none();
    let asked = view.observation.standby.asked.as_ref().filter(|_| is_new)?;
    if *asked != Asked::Follow && (view.spec.restore || existing_data::check_folder(view).is_some())
    {
        return None;
    }
    let since = view.now;
    Next::quietly(vec![with(
        view,
        Following {
            since,
            ..Following::default()
        },
    )])
}

pub(super) fn with(view: &View, following: Following) -> Step {
    view.with_role(Role::Standby(following)).into()
}

fn clean_up(view: &View, following: &Following) -> Option<Next> {
    let mut steps = Vec::new();
    for (name, facts) in &view.observation.members {
        let pod = facts.pod.as_ref().filter(|pod| !pod.terminating);
        steps.extend(discard(
            view,
            name,
            &Vec::from_iter(pod.map(|_| Part::Pod).into_iter().chain([Part::Object])),
        ));
        let is_own = following
            .member
            .as_ref()
            .is_none_or(|member| member == name);
        let volume = facts
            .volume
            .as_ref()
            .filter(|it| !it.terminating && !is_own);
        if volume.is_some_and(|it| it.retained.as_deref() == Some(STANDBY)) {
            steps.push(retain(name, Part::Volume, Some(UNCLAIMED.into())));
        }
    }
    let is_wanted = |agent: &StandbyAgent| {
        let own = following.member.as_deref().map(agent_name);
        own.as_ref() == Some(&agent.reference.name) && !agent.outdated && view.spec.replicas > 0
    };
    let unwanted = view
        .observation
        .standby
        .agents
        .iter()
        .filter(|it| !it.terminating && !is_wanted(it));
    steps.extend(unwanted.map(|agent| Step::EndStandbyAgent(agent.reference.clone())));
    Next::quietly(view.observation.unskipped(steps))
}

/// Once the other site has gone on from this cluster's data, the token is spent.
fn settle_demotion(view: &View, following: &Following) -> Option<Next> {
    let demoted = following.demoted.as_ref()?;
    let Parent {
        timeline, revision, ..
    } = view.succession(demoted)?;
    let (mut steps, mut diverged) = (Vec::new(), Vec::new());
    for member in demoted
        .members
        .iter()
        .filter(|it| view.is_demoted_volume(it))
    {
        steps.push(
            gate::release(view, member)
                .map(Step::Destroy)
                .unwrap_or_else(|| {
                    diverged.push(view.spec.claim(member));
                    retain(member, Part::Volume, Some(DIVERGED.into()))
                }),
        );
    }
    steps.push(with(
        view,
        Following {
            demoted: None,
            ..following.clone()
        },
    ));
    let mut message =
        format!("The other site has gone on from revision {revision} of cluster ID {timeline}");
    if !diverged.is_empty() {
        message += &format!("; later writes are retained in {}", diverged.join(", "));
    }
    Next::with_event(steps, Reason::Standby, message)
}

fn keep(view: &View, following: &Following) -> Next {
    let facts = &view.observation.standby;
    if view.spec.replicas == 0 {
        return Next::Wait(Wait::Paused);
    }
    let Some(asked) = &facts.asked else {
        let message = "This cluster is a standby, and removing spec.standby starts nothing, since the other site may be serving; \
            put it back, with the other site's demotionToken or with forcePromotion to serve here";
        return wait(Reason::StandbyRemoved, message);
    };
    if let Some(refusal) = &facts.refusal {
        return wait(Reason::DemotionRefused, refusal);
    }
    let volume = (following.member.as_ref()).and_then(|name| view.volume_of(name));
    let Some(member) = following
        .member
        .as_ref()
        .filter(|_| volume.is_none_or(|it| !it.terminating))
    else {
        return name_member(view, following);
    };
    let create = |part| {
        Next::Do(
            vec![Step::CreateStandby {
                member: member.clone(),
                part,
            }],
            None,
        )
    };
    let name = agent_name(member);
    let agent = facts.agents.iter().find(|it| it.reference.name == name);
    let (volume, agent) = match (volume, agent) {
        (None, _) => return create(Part::Volume),
        (_, None) => return create(Part::Pod),
        (Some(volume), Some(agent)) => (volume, agent),
    };
    let (bytes, member) = (
        view.spec.template.settings.storage.size.bytes(),
        member.clone(),
    );
    let grow = Step::GrowVolume {
        member: member.clone(),
        bytes,
    };
    if volume.capacity.is_some()
        && volume.requested < bytes
        && !volume.cannot_grow
        && !view.observation.skips(&grow)
    {
        return Next::Do(vec![grow], None);
    }
    promote::next(view, following, &member, agent, asked).unwrap_or_else(|| report(view))
}

fn name_member(view: &View, following: &Following) -> Next {
    let (mut state, name) = join::with_new_members(view, 1, &Stage::Planned);
    state.members.clear();
    let member = Some(view.observation.standby_volume().cloned().unwrap_or(name));
    state.standby.role = Role::Standby(Following {
        member,
        since: view.now,
        ..following.clone()
    });
    Next::Do(vec![state.into()], None)
}

/// What keeps the agent from its work, if anything does.
pub(super) fn obstacle(view: &View, grace: Duration) -> Option<String> {
    match view.observation.standby.report.as_ref()? {
        Ok(report) => {
            let failure = report
                .failure
                .as_ref()
                .filter(|it| view.has_passed(grace, it.since) || grace.is_zero())?;
            Some(failure.message.replace(
                "choose one with RESTORE_TIMELINE (--timeline)",
                "give each a folder of its own",
            ))
        }
        Err(cause) => Some(cause.clone()),
    }
}

fn report(view: &View) -> Next {
    let observation = view.observation;
    let has_data = observation.standby.data().is_some();
    let cause = |grace| obstacle(view, grace).map(|cause| format!(": {cause}"));
    if view.demotion_token().is_some() {
        let message = "Waiting for the other site to serve; give it status.demotionToken as its spec.standby.promotionToken";
        let cause = obstacle(view, GRACE).map(|cause| format!(". If it has that: {cause}"));
        return wait(
            Reason::Demoted,
            format!("{message}{}", cause.unwrap_or_default()),
        );
    }
    if observation.is_standby_behind() {
        let usual =
            ": the log of spec.standby.source does not go on; check the primary and its log agent";
        let cause = cause(Duration::ZERO).unwrap_or(match observation.standby.reported() {
            Some(report) if report.is_settled => usual.into(),
            _ => ": it is taking up a snapshot".into(),
        });
        return wait(
            Reason::StandbyBehind,
            format!("The standby is behind{cause}"),
        );
    }
    match cause(if has_data { GRACE } else { Duration::ZERO }) {
        None if has_data => view.spec_refused().map_or(Next::Settled, Next::Wait),
        Some(cause) if has_data => wait(
            Reason::StandbyBehind,
            format!("The standby cannot keep up{cause}"),
        ),
        cause => wait(
            Reason::StandbyStarting,
            format!("The standby is starting{}", cause.unwrap_or_default()),
        ),
    }
}
