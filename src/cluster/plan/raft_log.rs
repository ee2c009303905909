//! Before 3.6, etcd puts v2 requests in the raft log, and 3.7 panics on one. So before 3.7, each
//! member must have a raft snapshot past them, and must have dropped them from the log that it
//! sends to new members.

use super::{
    step::Plan,
    view::{Member, View},
};
use crate::{
    api::Version,
    cluster::{
        care::V2Requests, observation::Fault, restore::Phase, roster::Stage, template::Template,
    },
};

const WRITES_NONE: Version = Version::new(3, 6, 0);
const READS_NONE: Version = Version::new(3, 7, 0);
const CATCH_UP_FLAGS: [&str; 2] = [
    "snapshot-catchup-entries",
    "experimental-snapshot-catchup-entries",
];
/// The defaults of 3.6.
const SNAPSHOT_COUNT: u64 = 10_000;
const CATCH_UP_ENTRIES: u64 = 5_000;
/// 3.6 shortens the log in memory once in so many entries.
const COMPACTION_STEP: u64 = 100;

/// Records where the v2 requests end and, if they are in the way, the template that is rid of them.
pub fn record(view: &View) -> Option<Plan> {
    let mut roster = view.roster.clone();
    let notes = &mut roster.care;
    notes.v2_requests = v2_requests(view);
    let in_the_way = notes.v2_requests != V2Requests::Gone && is_upgrading(view);
    notes.raft_snapshot_template = in_the_way.then(|| template(view)).flatten();
    if roster.care == view.roster.care {
        return None;
    }
    if roster.care.raft_snapshot_template.is_none()
        || view.roster.care.raft_snapshot_template.is_some()
    {
        return Plan::quietly(vec![roster.into()]);
    }
    let message = "restarting each member on 3.6 to take a raft snapshot, because 3.7 cannot replay what earlier releases wrote";
    Plan::noting(vec![roster.into()], "PreparingUpgrade", message.into())
}

fn is_upgrading(view: &View) -> bool {
    view.spec.template.version() >= READS_NONE && view.refusal.is_none()
}

fn v2_requests(view: &View) -> V2Requests {
    let known = view.roster.care.v2_requests;
    let started = || {
        view.members
            .iter()
            .filter(|m| m.seat.stage != Stage::Planned)
    };
    let may_write = |m: &Member| {
        let given = m.seat.template.version();
        m.seat.ran.map_or(given, |ran| ran.min(given)) < WRITES_NONE
    };
    let panics = |m: &Member| m.fault() == Some(Fault::UnknownRaftEntry);
    if view.members.iter().any(|m| may_write(m) || panics(m)) {
        return V2Requests::Unknown;
    }
    let unwritten = !view.roster.born && started().all(|m| m.seat.stage == Stage::Restoring);
    let restored = (view.roster.restores.current.iter()).any(|r| r.phase == Phase::Starting);
    if unwritten || restored {
        return if view.members.is_empty() {
            known
        } else {
            V2Requests::Gone
        };
    }
    if known == V2Requests::Gone || view.membership.is_none() {
        return known;
    }
    if started().all(|m| is_past(view, m)) && is_upgrading(view) {
        return V2Requests::Gone;
    }
    let answers = started().filter_map(|m| m.seen.answer.as_ref());
    match (known, answers.map(|answer| answer.raft_index).max()) {
        (V2Requests::Unknown, Some(index))
            if started().all(|m| m.healthy && m.seat.ran.is_some()) =>
        {
            V2Requests::UpTo(index)
        }
        _ => known,
    }
}

fn is_past(view: &View, member: &Member) -> bool {
    let (notes, template) = (&view.roster.care, &member.seat.template);
    if member.seat.ran >= Some(READS_NONE) {
        return true;
    }
    if !member.healthy || !member.runs(template) {
        return false;
    }
    // A voter is ready only once it has applied an entry of its own.
    if member.votes() && notes.raft_snapshot_template.as_ref() == Some(template) {
        return true;
    }
    let options = &template.settings.options;
    let count = options
        .snapshot_count
        .map_or(SNAPSHOT_COUNT, i64::unsigned_abs);
    let kept = (CATCH_UP_FLAGS.iter()).filter_map(|flag| options.extra_args.get(*flag));
    let kept = kept
        .map(|text| text.trim().parse().unwrap_or(u64::MAX))
        .fold(CATCH_UP_ENTRIES, u64::max);
    let enough = count.max(kept.saturating_add(COMPACTION_STEP));
    let applied = member.seen.answer.as_ref().map_or(0, |a| a.applied_index);
    matches!(notes.v2_requests, V2Requests::UpTo(index) if applied.saturating_sub(index) > enough)
}

/// The spec on the members' 3.6 release, with a raft snapshot after every entry.
fn template(view: &View) -> Option<Template> {
    let asked = view.spec.template_for(view.roster);
    let ran = view.members.iter().filter_map(|member| member.seat.ran);
    let mut settings = (*asked.settings).clone();
    settings.version = ran.filter(|ran| ran.series() == WRITES_NONE).max()?;
    let options = &mut settings.options;
    options.snapshot_count = Some(1);
    (options.extra_args).retain(|flag, _| !CATCH_UP_FLAGS.contains(&flag.as_str()));
    options
        .extra_args
        .insert(CATCH_UP_FLAGS[0].into(), "1".into());
    Some(Template::new(settings).with_tls((*asked.tls).clone()))
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::Fixture, *};
    use serde_json::json;

    /// The version and the snapshot count that members are to get.
    fn wanted(cluster: &mut Fixture) -> (String, Option<i64>) {
        cluster.record();
        let settings = &cluster.view().wanted.settings;
        (
            settings.version.to_string(),
            settings.options.snapshot_count,
        )
    }

    fn upgraded_from_3_5() -> Fixture {
        let mut cluster = Fixture::running(json!({"version": "3.5.30"}));
        cluster.ask_for(json!({"version": "3.6.14"}));
        (0..3).for_each(|member| cluster.roll(member));
        cluster
    }

    #[test]
    fn every_member_takes_a_raft_snapshot_on_3_6_before_any_gets_3_7() {
        let mut cluster = upgraded_from_3_5();
        cluster.ask_for(json!({"version": "3.7.1"}));
        for member in 0..3 {
            assert_eq!(wanted(&mut cluster), ("3.6.14".into(), Some(1)));
            cluster.roll(member);
        }
        assert_eq!(wanted(&mut cluster), ("3.7.1".into(), None));
        cluster.roll(0);
        cluster.crash(1, Fault::Crashed);
        assert_eq!(wanted(&mut cluster), ("3.7.1".into(), None));
    }

    #[test]
    fn enough_entries_on_3_6_spare_that_roll() {
        for (entries, version) in [(10_000, "3.6.14"), (10_001, "3.7.1")] {
            let mut cluster = upgraded_from_3_5();
            (0..3).for_each(|member| cluster.answer(member).applied_index += entries);
            cluster.ask_for(json!({"version": "3.7.1"}));
            assert_eq!(wanted(&mut cluster).0, version);
        }
    }

    #[test]
    fn a_cluster_that_began_on_3_6_is_spared_it() {
        let mut cluster = Fixture::planned(json!({"version": "3.6.14"}));
        cluster.record();
        cluster.form();
        cluster.ask_for(json!({"version": "3.7.1"}));
        assert_eq!(wanted(&mut cluster), ("3.7.1".into(), None));
    }

    #[test]
    fn a_member_that_panics_on_3_7_keeps_its_data_and_returns_to_3_6() {
        let mut cluster = upgraded_from_3_5();
        cluster.roster().care.v2_requests = V2Requests::Gone;
        cluster.ask_for(json!({"version": "3.7.1"}));
        cluster.give_wanted(0);
        cluster.crash(0, Fault::UnknownRaftEntry);
        cluster.record();
        assert_eq!(cluster.reason(), "RecreatingPod");
        let view = cluster.view();
        assert_eq!(view.wanted.settings.options.snapshot_count, Some(1));
        assert!(view.has_shared_fault(&view.members[0]) && view.exit(&view.members[0]).is_none());
    }
}
