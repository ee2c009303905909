//! A member of 3.6 that starts with a lower `snapshot-count` takes raft snapshots while it replays its
//! log, and puts the member list of the log's end in each. Its next start then skips the membership
//! changes after the last of those, and raft counts the wrong voters. That snapshot is at most one
//! count from the log's end, so before such a restart the log must run that far past the last change.

use crate::{
    api::Version,
    controllers::cluster::model::{Member, MembershipSince, Template, View},
};

const AFFECTED_FROM: Version = Version::new(3, 6, 0);
/// The members and their indexes are read a moment apart.
const MARGIN: u64 = 100;

/// The flag's value, or its default in that version, which 3.6 lowered.
pub fn of(template: &Template, version: Version) -> u64 {
    let default = match version < AFFECTED_FROM {
        true => 100_000,
        false => 10_000,
    };
    (template.settings.options.snapshot_count).map_or(default, i64::unsigned_abs)
}

/// The count that the member is to get, if it would take a raft snapshot short of its log's end.
fn lowered(view: &View, member: &Member) -> Option<u64> {
    let applied = member.answer()?.applied_index;
    let (own, wanted) = (&member.state.template, view.wanted_for(member));
    let count = of(&wanted, wanted.version());
    // A member gets its template before its eviction, which may then be refused.
    let is_due = !member.runs(own) && view.state.maintenance.membership_since.is_some();
    // With 1, the last snapshot is at the log's end.
    let is_lower = count > 1 && (is_due || count < of(own, own.version()));
    (is_lower && applied > count && wanted.version() >= AFFECTED_FROM).then_some(count)
}

/// What the cluster state is to hold, for as long as a member's count is to be lowered.
pub fn membership_since(view: &View) -> Option<MembershipSince> {
    let stored = view.state.maintenance.membership_since.clone();
    let Some(membership) = view.membership else {
        return stored;
    };
    view.members.iter().find_map(|it| lowered(view, it))?;
    let mut members = Vec::from_iter((membership.members.iter()).map(|it| (it.id, it.is_learner)));
    members.sort();
    let answers = view.members.iter().filter_map(Member::answer);
    let index = answers.map(|answer| answer.raft_index).max()?;
    stored
        .filter(|stored| stored.members == members)
        .or(Some(MembershipSince { members, index }))
}

/// How many more entries must come before this member's restart.
pub fn missing_entries(view: &View, member: &Member) -> Option<u64> {
    let count = lowered(view, member).filter(|_| member.healthy)?;
    let since = view.state.maintenance.membership_since.as_ref()?;
    (since.index + count + MARGIN).checked_sub(member.answer()?.applied_index)
}

#[cfg(test)]
mod tests {
    use crate::{
        api::Reason,
        controllers::cluster::plan::{
            self,
            fixture::Fixture,
            step::{Next, Step},
        },
        etcd::MemberId,
    };
    use serde_json::{Value, json};

    fn spec(version: &str, count: Option<u64>) -> Value {
        json!({"version": version, "options": {"snapshotCount": count}})
    }

    fn changing(from: Value, entries: u64, to: Value) -> Fixture {
        let mut cluster = Fixture::running(from);
        cluster.append(entries);
        cluster.ask_for(to);
        cluster
    }

    /// How many entries the planner adds before it restarts a member.
    fn appended(cluster: &mut Fixture) -> u64 {
        let mut all = 0;
        while let Next::Do(steps, _) = plan::next(&cluster.0)
            && let [Step::AppendEntries { count }] = steps[..]
        {
            cluster.append(count);
            all += count;
        }
        assert_eq!(cluster.reason(), Reason::Draining);
        all
    }

    #[test]
    fn the_log_grows_by_the_lower_count_before_a_member_gets_it() {
        let (old, new) = ("3.5.30", "3.6.14");
        for (from, entries, to, expected) in [
            (spec(old, None), 20_000, spec(new, None), 10_100),
            (spec(new, None), 600, spec(new, Some(500)), 600),
            (spec(old, None), 9_000, spec(new, None), 0),
            (spec(old, None), 600, spec(old, Some(500)), 0),
            (spec(new, Some(400)), 600, spec(new, Some(500)), 0),
            (spec(new, None), 600, spec(new, Some(1)), 0),
        ] {
            let case = format!("{from} with {entries} entries to {to}");
            let mut cluster = changing(from, entries, to);
            assert_eq!(appended(&mut cluster), expected, "{case}");
        }
    }

    #[test]
    fn it_grows_once_for_a_roll_and_again_after_a_membership_change() {
        let mut cluster = changing(spec("3.6.14", None), 600, spec("3.6.14", Some(500)));
        assert_eq!(appended(&mut cluster), 600);
        cluster.roll(1);
        assert_eq!(appended(&mut cluster), 0);

        cluster.roll(2);
        let wanted = cluster.view().wanted.clone();
        cluster.state().members[0].adopt(&wanted);
        let since = &mut cluster.state().maintenance.membership_since;
        since.as_mut().unwrap().members.push((MemberId(9), false));
        cluster.record();
        assert_eq!(appended(&mut cluster), 600);

        cluster.roll(0);
        assert_eq!(cluster.state().maintenance.membership_since, None);
    }
}
