//! What a key restore says, within the 4 KiB of a termination message. It never quotes a value.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::plan::{Action, Plan, Step};
use crate::agent::MESSAGE_LIMIT;
use crate::agent_api::{KeyCounts, KeyRestoreReport, Report};
use crate::keys::{State, escape};
use crate::objects::Path;

/// A condition's message has 2,048.
pub const ERROR_BYTES: usize = 1400;
pub const WARNING_BYTES: usize = 350;
const MAX_RESOURCES: usize = 12;
const MAX_KEYS: usize = 100;

/// As many keys as fit, and how many more there are.
pub fn some_of<'a>(keys: impl IntoIterator<Item = &'a Box<[u8]>>, bytes: usize) -> String {
    let (mut shown, mut keys) = (String::new(), keys.into_iter());
    while let Some(key) = keys.next() {
        let key = escape(key);
        if !shown.is_empty() && shown.len() + key.len() > bytes {
            return format!("{shown} and {} more", 1 + keys.count());
        }
        shown += if shown.is_empty() { "" } else { ", " };
        shown += &key[..key.floor_char_boundary(bytes)];
    }
    shown
}

fn count(counts: &mut KeyCounts, step: &Step) {
    *match step.action {
        Action::Create => &mut counts.created,
        Action::Change => &mut counts.changed,
        Action::Delete => &mut counts.deleted,
    } += 1;
}

fn counts(plan: &Plan) -> KeyCounts {
    let mut counts = KeyCounts::default();
    plan.done.iter().for_each(|step| count(&mut counts, step));
    counts
}

pub fn stopped(plan: &Plan) -> String {
    match &plan.done[..] {
        [] => "nothing was written".into(),
        _ => format!("stopped with keys written: {}", counts(plan)),
    }
}

pub fn conflict(plan: &Plan) -> String {
    format!(
        "{}: others have written {} of the keys since revision {}; look at them, and ask again with a later asOfRevision: {}",
        stopped(plan),
        plan.written_since.len(),
        plan.as_of,
        some_of(&plan.written_since, ERROR_BYTES)
    )
}

pub fn of(plan: &Plan, wanted: &State) -> KeyRestoreReport {
    let mut resources = BTreeMap::<_, KeyCounts>::new();
    for step in &plan.done {
        if let Some(path) = Path::find(&step.key) {
            count(resources.entry(path.folder).or_default(), step);
        }
    }
    let named = resources.into_iter();
    let mut resources =
        Vec::from_iter(named.map(|(it, counts)| (escape(it.resource().as_bytes()), counts)));
    resources.sort_by_key(|(_, counts)| Reverse(counts.total()));
    resources.truncate(MAX_RESOURCES);
    // What loses data comes first.
    let of_action = |(action, mark)| {
        let steps = plan.done.iter().filter(move |step| step.action == action);
        steps.map(move |step| format!("{mark} {}", escape(&step.key)))
    };
    let marks = [
        (Action::Delete, '-'),
        (Action::Change, '~'),
        (Action::Create, '+'),
    ];
    let mut warnings = plan.warnings.clone();
    for (keys, why) in [
        (
            &plan.written_since,
            "others have written them since asOfRevision",
        ),
        (&plan.orphans, "their owners are gone or left out"),
    ] {
        if !keys.is_empty() {
            let (count, some) = (keys.len(), some_of(keys, WARNING_BYTES / 2));
            warnings.push(format!("skipped {count} keys, since {why}: {some}"));
        }
    }
    if plan.existing > 0 {
        let count = plan.existing;
        warnings.push(format!(
            "{count} keys exist with other values, which only the mode Replace changes"
        ));
    }
    warnings
        .iter_mut()
        .for_each(|it| it.truncate(it.floor_char_boundary(WARNING_BYTES)));
    let mut report = KeyRestoreReport {
        uri: wanted.uri.clone(),
        restored_revision: wanted.revision,
        as_of_revision: plan.as_of,
        counts: counts(plan),
        skipped: plan.existing + (plan.written_since.len() + plan.orphans.len()) as u64,
        resources,
        keys: marks
            .into_iter()
            .flat_map(of_action)
            .take(MAX_KEYS)
            .collect(),
        warnings,
    };
    while Report::KeyRestore(report.clone()).to_message().len() > MESSAGE_LIMIT
        && (report.keys.pop().is_some()
            || report.resources.pop().is_some()
            || report.warnings.pop().is_some())
    {}
    report
}
