//! Tells a slow disk from a slow link, a starved CPU and too much load.
//!
//! Each cause also shows the signs of those after it: a busy member is short of CPU, one that is
//! short of CPU times its syncs late, and either is late to answer its peers. So the first counts.

use std::time::Duration;

use super::{Cause, Finding};
use crate::etcd::{latency::Timing, probe::Sample};

/// Five times what etcd allows the slowest hundredth of its syncs.
const SLOW_SYNC: Duration = Duration::from_millis(50);
const SLOW_COMMIT: Duration = Duration::from_millis(250);
/// etcd's heartbeat.
const SLOW_READ: Duration = Duration::from_millis(100);
/// Beyond the fastest member's reply, which stands for the way from here to the cluster.
const LATE_REPLY: Duration = Duration::from_millis(50);
/// Cores. A member that gets fewer is slow for another reason than its work.
const BUSY: f64 = 0.2;
const NEAR_LIMIT: f64 = 0.8;
const SLOW_REQUESTS: u64 = 3;
/// etcd refuses writes at 5000.
const BACKLOG: u64 = 500;

#[derive(Default)]
pub struct Watched {
    pub name: String,
    pub node: String,
    pub cpu_limit: Option<f64>,
    pub sample: Sample,
    /// Opening a port-forward, in which etcd has no part. Measured only beside a late reply.
    pub to_node: Duration,
}

fn lateness(member: &Watched, all: &[Watched]) -> Option<Duration> {
    let best = all.iter().map(|it| it.sample.reply).min()?;
    let late = member.sample.reply - best;
    (late > LATE_REPLY.max(2 * best)).then_some(late)
}

pub fn has_late_reply(all: &[Watched]) -> bool {
    all.iter().any(|member| lateness(member, all).is_some())
}

/// `arguments` name the cluster to a command.
pub fn diagnose(all: &[Watched], arguments: &str) -> Vec<Finding> {
    let own = |it| {
        load(it, arguments)
            .or_else(|| cpu(it, all))
            .or_else(|| disk(it))
    };
    let mut found = Vec::from_iter(all.iter().map(|member| (member, own(member))));
    let leader = found.iter().find(|(it, _)| it.sample.after.is_leader);
    // Every member's reads go through the leader, so its trouble explains theirs.
    let is_explained = leader.is_none_or(|(_, finding)| finding.is_some());
    let leader_is_far = leader.is_some_and(|(it, _)| link(it).is_some());
    let has_sound_quorum = 2 * found.iter().filter(|it| it.1.is_none()).count() > found.len();
    for (member, finding) in found.iter_mut().filter(|it| it.1.is_none()) {
        if !is_explained && has_sound_quorum && (member.sample.after.is_leader || !leader_is_far) {
            *finding = link(member).filter(|_| all.len() > 1);
        }
    }
    let others_are_fit = found.iter().any(|it| it.1.is_none());
    let findings = found.into_iter().filter_map(|(member, finding)| {
        let mut finding = finding?.of(&member.name, &member.node);
        if member.sample.after.is_leader && others_are_fit && finding.reason != Cause::Overloaded {
            finding.remedy = format!(
                "It leads, which slows every write: first run `kubectl etcd forfeit-leadership {arguments} -p {}`. {}",
                member.name, finding.remedy
            );
        }
        Some(finding)
    });
    findings.collect()
}

fn cores(sample: &Sample) -> f64 {
    let used = (sample.after.latencies.cpu).saturating_sub(sample.before.latencies.cpu);
    used.div_duration_f64(sample.span)
}

fn is_at_limit(member: &Watched) -> bool {
    (member.cpu_limit).is_some_and(|limit| cores(&member.sample) >= NEAR_LIMIT * limit)
}

fn load(member: &Watched, arguments: &str) -> Option<Finding> {
    let Sample {
        before,
        after,
        span,
        ..
    } = &member.sample;
    let (then, now, cores) = (&before.latencies, &after.latencies, cores(&member.sample));
    let slow = now.slow_applies.saturating_sub(then.slow_applies);
    let backlog = now.committed_index.saturating_sub(after.applied_index) + now.pending;
    if cores < BUSY || is_at_limit(member) || (slow < SLOW_REQUESTS && backlog < BACKLOG) {
        return None;
    }
    let rate = now.requests.saturating_sub(then.requests) as f64 / span.as_secs_f64();
    let evidence = format!(
        "it uses {cores:.1} cores for {rate:.0} requests a second; {slow} took over 100 ms in {span:.1?}, and {backlog} writes wait"
    );
    let remedy = format!(
        "Find the clients that list large ranges or write most: the member's log names each slow request. Then limit them, or give it more CPU; `kubectl etcd status {arguments}` shows the database's size"
    );
    Some(Finding::new(Cause::Overloaded, evidence, remedy))
}

fn cpu(member: &Watched, all: &[Watched]) -> Option<Finding> {
    let cores = cores(&member.sample);
    if let Some(limit) = member.cpu_limit.filter(|_| is_at_limit(member)) {
        let evidence = format!("it uses {cores:.2} cores, and its limit is {limit}");
        let remedy = "Raise or remove the CPU limit in spec.resources";
        return Some(Finding::new(Cause::StarvedCPU, evidence, remedy));
    }
    let late = lateness(member, all).filter(|_| cores < BUSY)?;
    let further = member.to_node - all.iter().map(|it| it.to_node).min()?;
    Some(match further >= late {
        true => Finding::new(
            Cause::SlowNetwork,
            format!(
                "it replies {late:.0?} later than another member, and a port-forward to its node takes {further:.0?} longer too"
            ),
            "Check the node's link, and what else uses it; a node that has no CPU to spare looks the same",
        ),
        false => Finding::new(
            Cause::StarvedCPU,
            format!(
                "it replies {late:.0?} later than another member where neither disk nor peer is needed, and gets {cores:.2} cores"
            ),
            "Raise the CPU request in spec.resources, or move the other work off its node",
        ),
    })
}

fn disk(member: &Watched) -> Option<Finding> {
    let (then, now) = (
        &member.sample.before.latencies,
        &member.sample.after.latencies,
    );
    let slow = |now: Timing, then, limit, what| {
        let timing = now.since(then)?;
        let mean = timing.mean().filter(|mean| *mean > limit)?;
        // A single one may have met a stall.
        (timing.count > 1)
            .then(|| format!("its {} {what} took {mean:.0?} on average", timing.count))
    };
    let syncs = slow(
        now.fsync,
        then.fsync,
        SLOW_SYNC,
        "syncs of the write-ahead log",
    );
    let evidence = syncs.or_else(|| {
        slow(
            now.commit,
            then.commit,
            SLOW_COMMIT,
            "commits of the database",
        )
    })?;
    let remedy = "Give it a disk that syncs within 10 ms, with spec.storage.storageClassName, or stop what else uses this one";
    Some(Finding::new(Cause::SlowDisk, evidence, remedy))
}

fn link(member: &Watched) -> Option<Finding> {
    let read = member.sample.quorum_read.filter(|it| *it > SLOW_READ)?;
    let evidence = format!(
        "a read that asks the quorum takes {read:.0?} longer than one that does not, while its disk and CPU keep up"
    );
    let remedy = "Check the link between its node and the other members' for delay and loss, or move it with `kubectl etcd replace`";
    Some(Finding::new(Cause::SlowNetwork, evidence, remedy))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A word for each of three members, of which the first leads.
    fn diagnosis(signs: &str) -> String {
        let millis = Duration::from_millis;
        let members = signs.split(' ').enumerate().map(|(index, signs)| {
            let mut member = Watched {
                name: index.to_string(),
                cpu_limit: signs.contains("limit").then_some(0.5),
                ..Watched::default()
            };
            let when = |sign: &str, value: u64| if signs.contains(sign) { value } else { 1 };
            member.to_node = millis(when("far", 900));
            let sample = &mut member.sample;
            (sample.span, sample.after.is_leader) = (millis(3000), index == 0);
            sample.reply = millis(when("late", 300));
            sample.quorum_read = Some(millis(when("read", 300)));
            let now = &mut sample.after.latencies;
            (now.fsync.count, now.fsync.micros) = (10, when("sync", 2_000_000));
            (now.cpu, now.slow_applies) = (millis(when("busy", 1400)), when("slow", 20));
            member
        });
        let found = diagnose(&Vec::from_iter(members), "c").into_iter();
        Vec::from_iter(found.map(|it| format!("{:?} {}", it.reason, it.member.unwrap()))).join(", ")
    }

    #[test]
    fn the_cause_is_named_and_not_what_follows_from_it() {
        for (signs, cause) in [
            ("- - -", ""),
            ("busy busy busy", ""),
            ("late late late", ""),
            ("sync,slow,read read read", "SlowDisk 0"),
            ("read sync,read sync,read", "SlowDisk 1, SlowDisk 2"),
            ("- read -", "SlowNetwork 1"),
            ("read read read", "SlowNetwork 0"),
            ("- late,far,read -", "SlowNetwork 1"),
            ("- late,sync,slow,read -", "StarvedCPU 1"),
            ("- busy,slow,limit -", "StarvedCPU 1"),
            ("busy,slow,late,sync,read read read", "Overloaded 0"),
        ] {
            assert_eq!(diagnosis(signs), cause, "{signs}");
        }
    }
}
