//! Older releases put v2 requests in the raft log, on which later ones panic: 3.6 on the reads of
//! 3.4's health check and of `enable-v2`, and 3.7 on what 3.5 writes at each start. So before
//! either upgrade, each member must have a raft snapshot past them, and must have dropped them from
//! the log that it sends to new members.

use super::snapshot_count;
use crate::{
    api::{Reason, Version},
    controllers::cluster::{
        model::{Fault, Member, Phase, Stage, Template, V2Requests, View, enables_v2},
        plan::step::{Next, Step},
    },
};

/// The minor versions that such an upgrade starts from.
const SERIES: [Version; 2] = [Version::new(3, 5, 0), Version::new(3, 6, 0)];
const CATCH_UP_FLAGS: [&str; 2] = [
    "snapshot-catchup-entries",
    "experimental-snapshot-catchup-entries",
];
/// How many entries before its snapshot a member keeps for others. 3.5 has no flag for it.
const CATCH_UP_ENTRIES: u64 = 5_000;
/// 3.6 shortens the log in memory once in so many entries, and 3.5 only at a raft snapshot.
const COMPACTION_STEP: u64 = 100;
const ENTRIES_AT_ONCE: u64 = 1_000;

/// Records where the membership changes and the v2 requests end and, if those requests are in the
/// way, the template that is rid of them.
pub fn record(view: &View) -> Option<Next> {
    let series = series(view);
    let mut state = view.state.clone();
    let stored = &mut state.maintenance;
    stored.membership_since = snapshot_count::membership_since(view);
    stored.v2_requests = series.map_or(V2Requests::Unknown, |series| v2_requests(view, series));
    let gone = matches!(stored.v2_requests, V2Requests::Gone { .. });
    let in_the_way = series.filter(|series| !gone && is_upgrading(view, *series));
    stored.raft_snapshot_template = in_the_way.and_then(|series| template(view, series));
    let begins = (stored.raft_snapshot_template.as_ref())
        .filter(|_| view.state.maintenance.raft_snapshot_template.is_none());
    let Some(version) = begins.map(Template::version) else {
        return (state != *view.state).then(|| Next::Do(vec![state.into()], None));
    };
    let message = format!(
        "Restarting each member on {version} to take a raft snapshot, because {} cannot replay all that earlier releases wrote",
        view.spec.template.version()
    );
    Next::with_event(vec![state.into()], Reason::PreparingUpgrade, message)
}

/// An idle cluster would keep the v2 requests among its catch-up entries for ever.
pub fn extend(view: &View) -> Option<Next> {
    let stored = &view.state.maintenance;
    let V2Requests::UpTo { index, .. } = stored.v2_requests else {
        return None;
    };
    stored.raft_snapshot_template.as_ref()?;
    let leader = view.leader().filter(|leader| leader.healthy)?;
    let since = leader.answer()?.raft_index.saturating_sub(index);
    append((CATCH_UP_ENTRIES + 2 * COMPACTION_STEP).saturating_sub(since))
}

/// Adds the next batch of the entries that are missing, if any are.
pub fn append(missing: u64) -> Option<Next> {
    let count = missing.min(ENTRIES_AT_ONCE);
    Next::quietly(Vec::from_iter(
        (count > 0).then_some(Step::AppendEntries { count }),
    ))
}

/// The oldest minor version among the members, if an upgrade from it needs this.
fn series(view: &View) -> Option<Version> {
    let oldest = view.members.iter().map(|member| {
        let given = member.state.template.version();
        member
            .state
            .ran
            .map_or(given, |ran| ran.min(given))
            .series()
    });
    oldest.min().filter(|oldest| SERIES.contains(oldest))
}

fn is_upgrading(view: &View, series: Version) -> bool {
    // Once every member has been given the new release, only a panic takes one back.
    let is_behind = |member: &Member| {
        member.state.template.version().series() == series
            || member.fault() == Some(Fault::UnknownRaftEntry)
    };
    let has_begun = view.state.maintenance.raft_snapshot_template.is_some();
    (has_begun || view.members.iter().any(is_behind))
        && view.spec.template.version().series() > series
        && view.refusal.is_none()
        && !view.is_held
}

fn v2_requests(view: &View, series: Version) -> V2Requests {
    let known = match view.state.maintenance.v2_requests {
        known @ (V2Requests::UpTo { series: of, .. } | V2Requests::Gone { series: of })
            if of == series =>
        {
            known
        }
        _ => V2Requests::Unknown,
    };
    let started = || {
        view.members
            .iter()
            .filter(|m| m.state.stage != Stage::Planned)
    };
    let writes = |m: &Member| enables_v2(&m.state.template.settings);
    let panics = |m: &Member| m.fault() == Some(Fault::UnknownRaftEntry);
    if view.members.iter().any(|m| writes(m) || panics(m)) {
        return V2Requests::Unknown;
    }
    let unwritten = !view.state.initialized && started().all(|m| m.state.stage == Stage::Restoring);
    let restored = (view.state.restores.current.iter()).any(|r| r.phase == Phase::Starting);
    let settled = view.membership.is_some() && started().all(|m| m.healthy);
    let answers = started().filter_map(|m| m.answer());
    match (known, answers.map(|answer| answer.raft_index).max()) {
        _ if unwritten || restored => V2Requests::Gone { series },
        (V2Requests::Unknown, Some(index)) if settled => V2Requests::UpTo { series, index },
        (V2Requests::UpTo { index, .. }, _)
            if settled
                && is_upgrading(view, series)
                && started().all(|m| is_past(m, series, index)) =>
        {
            V2Requests::Gone { series }
        }
        _ => known,
    }
}

fn is_past(member: &Member, series: Version, index: u64) -> bool {
    if member.state.ran.is_some_and(|ran| ran.series() > series) {
        return true;
    }
    let (template, applied) = (
        &member.state.template,
        member.answer().map_or(0, |a| a.applied_index),
    );
    let options = &template.settings.options;
    let count = snapshot_count::of(template, series);
    let retained = (CATCH_UP_FLAGS.iter()).filter_map(|flag| options.extra_args.get(*flag));
    let retained = retained
        .map(|text| text.trim().parse().unwrap_or(u64::MAX))
        .fold(CATCH_UP_ENTRIES, u64::max);
    let compacted_every = if series.minor == 5 {
        count
    } else {
        COMPACTION_STEP
    };
    member.runs(template)
        && applied.saturating_sub(index) > count.max(retained.saturating_add(compacted_every))
}

/// The spec on the members' present release, with a raft snapshot after every entry.
fn template(view: &View, series: Version) -> Option<Template> {
    let asked = view.spec.template_for(view.state);
    let ran = view.members.iter().filter_map(|member| member.state.ran);
    let mut settings = (*asked.settings).clone();
    settings.version = ran.filter(|ran| ran.series() == series).max()?;
    // The spec may already hold flags that only the next release has.
    let present = view
        .members
        .iter()
        .map(|m| &m.state.template)
        .filter(|t| t.version().series() == series);
    // The spec's image holds the next release.
    let same = (present.clone()).find(|it| it.version() == settings.version);
    settings.image = same.map(|it| it.settings.image.clone()).unwrap_or_default();
    let present = Vec::from_iter(present.map(|template| &template.settings.options.extra_args));
    let is_new = |flag: &String| present.iter().any(|flags| !flags.contains_key(flag));
    let options = &mut settings.options;
    options.snapshot_count = Some(1);
    (options.extra_args)
        .retain(|flag, _| !is_new(flag) && !CATCH_UP_FLAGS.contains(&flag.as_str()));
    if let Some(gates) = options.extra_args.get_mut("feature-gates")
        && let Some(known) = present
            .iter()
            .filter_map(|flags| flags.get("feature-gates"))
            .min()
    {
        gates.clone_from(known);
    }
    Some(Template::new(settings).with_tls((*asked.tls).clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::plan::fixture::Fixture;
    use serde_json::json;

    const PATHS: [[&str; 3]; 2] = [
        ["3.4.23", "3.5.30", "3.6.14"],
        ["3.5.30", "3.6.14", "3.7.1"],
    ];

    /// The version and the snapshot count that members are to get.
    fn wanted(cluster: &mut Fixture) -> (String, Option<i64>) {
        cluster.record();
        let settings = &cluster.view().wanted.settings;
        (
            settings.version.to_string(),
            settings.options.snapshot_count,
        )
    }

    fn upgraded(from: &str, to: &str) -> Fixture {
        let mut cluster = Fixture::running(json!({"version": from}));
        cluster.ask_for(json!({"version": to}));
        (0..3).for_each(|member| cluster.roll(member));
        cluster
    }

    #[test]
    fn every_member_takes_a_raft_snapshot_before_any_gets_the_next_release() {
        for [first, second, third] in PATHS {
            let mut cluster = upgraded(first, second);
            cluster.ask_for(json!({"version": third}));
            while let Some(Next::Do(steps, _)) = extend(&cluster.view())
                && let [Step::AppendEntries { count }] = steps[..]
            {
                cluster.append(count);
            }
            for member in 0..3 {
                assert_eq!(wanted(&mut cluster), (second.into(), Some(1)));
                cluster.roll(member);
            }
            assert_eq!(wanted(&mut cluster), (third.into(), None));
            cluster.roll(0);
            cluster.crash(1, Fault::Crashed);
            assert_eq!(wanted(&mut cluster), (third.into(), None));
        }
    }

    #[test]
    fn that_roll_has_none_of_the_next_releases_flags() {
        let spec = |version, flags| json!({"version": version, "options": {"extraArgs": flags}});
        let old = json!({"feature-gates": "LeaseCheckpoint=true"});
        let mut cluster = Fixture::running(spec("3.6.14", old.clone()));
        cluster.state().maintenance.v2_requests = V2Requests::Unknown;
        cluster.ask_for(spec(
            "3.7.1",
            json!({"feature-gates": "PriorityRequest=true", "new": "1"}),
        ));
        assert_eq!(
            json!(cluster.view().wanted.settings.options.extra_args),
            old
        );
    }

    #[test]
    fn enough_entries_spare_that_roll() {
        for ([first, second, third], enough) in PATHS.into_iter().zip([105_001, 10_001]) {
            for (entries, version) in [(enough - 1, second), (enough, third)] {
                let mut cluster = upgraded(first, second);
                cluster.append(entries);
                cluster.ask_for(json!({"version": third}));
                assert_eq!(wanted(&mut cluster).0, version);
            }
        }
    }

    #[test]
    fn a_cluster_that_began_on_its_release_is_spared_it_unless_it_served_v2() {
        for (first, flags, next, count) in [
            ("3.6.14", json!({}), "3.7.1", None),
            ("3.5.30", json!({}), "3.6.14", None),
            ("3.5.30", json!({"enable-v2": "true"}), "3.6.14", Some(1)),
        ] {
            let mut cluster =
                Fixture::running(json!({"version": first, "options": {"extraArgs": flags}}));
            cluster.ask_for(json!({"version": next}));
            assert_eq!(wanted(&mut cluster).1, count);
        }
    }

    #[test]
    fn a_member_that_panics_on_the_next_release_keeps_its_data_and_goes_back() {
        for [_, second, third] in PATHS {
            let mut cluster = Fixture::running(json!({"version": second}));
            cluster.ask_for(json!({"version": third}));
            cluster.give_wanted(0);
            cluster.crash(0, Fault::UnknownRaftEntry);
            assert_eq!(wanted(&mut cluster), (second.into(), Some(1)));
            assert_eq!(cluster.reason(), "RecreatingPod");
            let view = cluster.view();
            assert!(
                view.has_shared_fault(&view.members[0])
                    && view.replacement_reason(&view.members[0]).is_none()
            );
        }
    }
}
