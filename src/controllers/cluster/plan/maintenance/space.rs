//! The way out of a NOSPACE alarm: compact what the spec lets go, defragment, disarm.

use super::defrag;
use crate::{
    api::{CompactionMode, DefragRule, Options, Reason, Size},
    controllers::cluster::{
        model::{Space, View},
        plan::{
            gate,
            step::{Next, Step},
            wait::{MaintenanceWait, Wait},
        },
    },
    etcd::{Alarm, AlarmKind},
};

pub fn relieve(view: &View) -> Option<Next> {
    let advice = view.lack_of_space()?;
    let rules = [disarm, compact, defragment];
    let step = rules
        .iter()
        .find_map(|rule| view.observation.unless_refused(rule(view)?));
    step.or(Some(Next::Wait(Wait::Maintenance(
        MaintenanceWait::NoSpace(advice),
    ))))
}

fn disarm(view: &View) -> Option<Next> {
    let kind = AlarmKind::NoSpace;
    let alarms = view
        .alarmed(kind)
        .into_iter()
        .map(|member| Alarm { member, kind });
    let steps = alarms.filter_map(|alarm| gate::disarm(view, alarm).map(Step::Disarm));
    let message = "Disarming the NOSPACE alarm, because every member has room";
    Next::with_event(steps.collect(), Reason::AlarmDisarmed, message.into())
}

/// etcd would do the same, but only every five minutes. History that is kept by age it drops on
/// time, and nobody else knows which revision is how old.
fn compact(view: &View) -> Option<Next> {
    let options = &view.wanted.settings.options;
    let keep = retention(options)?.parse::<i64>().ok()?;
    let revision = view.leader()?.answer()?.revision - keep;
    let allowed = options.auto_compaction_mode == Some(CompactionMode::Revision);
    if !allowed || revision <= view.state.maintenance.compacted {
        return None;
    }
    let mut state = view.state.clone();
    state.maintenance.compacted = revision;
    let steps = vec![Step::Compact(gate::compact(view, revision)?), state.into()];
    let message = format!(
        "Compacting to revision {revision}, because the quota is full and autoCompactionRetention is {keep}"
    );
    Next::with_event(steps, Reason::Compacting, message)
}

fn defragment(view: &View) -> Option<Next> {
    let full = Space::of_all(view)?
        .into_iter()
        .filter(|(_, space)| !space.has_room());
    let full = Vec::from_iter(full.map(|(_, space)| space));
    // A member that would gain less than this has just been defragmented.
    let least = full.first()?.quota / 100 + 1;
    let helps = |space: &Space| {
        let afterwards = Space {
            size: space.in_use,
            ..*space
        };
        afterwards.has_room() && space.size - space.in_use > least
    };
    let rule = DefragRule {
        free_space_above: Some(Size::new(least.to_string())),
        ..DefragRule::default()
    };
    full.iter()
        .all(helps)
        .then(|| defrag::request(view, rule, "the quota is full"))?
}

/// `None` if etcd keeps all history.
fn retention(options: &Options) -> Option<&str> {
    let retention = options.auto_compaction_retention.as_deref();
    retention.filter(|text| text.contains(|c| ('1'..='9').contains(&c)))
}

impl View<'_> {
    /// What to tell a person while the NOSPACE alarm is raised.
    pub fn lack_of_space(&self) -> Option<String> {
        self.alarmed(AlarmKind::NoSpace).first()?;
        let advice = match self.observation.maintenance.defrag_run {
            Some(_) => "a defragmentation is under way".into(),
            None if self.keeps_nospace() => "before 3.6, the alarm also stays for as long as the cluster is frozen or has a CORRUPT alarm".into(),
            None => self.how_to_make_room(),
        };
        Some(format!(
            "The quota is full, so etcd refuses writes until there is room: {advice}"
        ))
    }

    pub fn how_to_make_room(&self) -> String {
        let options = &self.spec.template_without_quota.settings.options;
        let raise = match options.quota_backend_bytes {
            None if self.state.default_quota => "raise storage.size, which the quota follows",
            _ => "raise options.quotaBackendBytes, with storage.size at over twice that",
        };
        let history = match retention(options) {
            Some(_) => " and shorten options.autoCompactionRetention",
            None if options.auto_compaction_retention.is_none() => "",
            None => " and compact the history, as options.autoCompactionRetention would",
        };
        let defrag = match self.observation.maintenance.policy {
            Some(_) => "",
            None => "; maintenance.defrag frees unused pages before the quota fills",
        };
        format!("{raise}; or delete keys{history}{defrag}")
    }
}

#[cfg(test)]
mod tests {
    use crate::controllers::cluster::plan::fixture::Fixture;

    #[test]
    fn before_3_6_nospace_stays_under_a_freeze_or_a_corrupt_alarm() {
        for (version, frozen, corrupt, lifted) in [
            ("3.5.30", false, false, true),
            ("3.5.30", true, false, false),
            ("3.4.23", false, true, false),
            ("3.6.14", true, true, true),
        ] {
            let mut cluster = Fixture::running(serde_json::json!({"version": version}));
            cluster.0.maintenance.frozen = frozen;
            let errors = &mut cluster.answer(0).errors;
            errors.push("memberID:1 alarm:NOSPACE ".into());
            errors.extend(corrupt.then(|| "memberID:2 alarm:CORRUPT".into()));
            assert_eq!(cluster.reason() == "AlarmDisarmed", lifted, "{version}");
        }
    }
}
