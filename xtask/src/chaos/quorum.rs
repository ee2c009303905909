//! Whether the faults alone explain each loss of quorum, from a series of health probes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::journal::Time;

/// The operator need not have noticed a fault that is younger than this.
const DETECTION: Time = 8.0;
/// Elections, and the return of members whose fault has ended, may take this long.
const ELECTION: Time = 15.0;
/// Two new Pods may dial each other's old address until cluster DNS has forgotten it.
const STALE_DNS: Time = 40.0;

/// One health probe of all of a cluster's members.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Probe {
    /// From etcd's newest member list.
    pub voters: BTreeSet<String>,
    pub pods: BTreeMap<String, PodProbe>,
    /// The Pods that a fault held at some moment of the probe.
    pub faulted: BTreeSet<String>,
    /// A recovery or a switchover is under way, which stops members on purpose.
    pub recovering: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PodProbe {
    pub address: String,
    pub stopping: bool,
    /// It answered a linearizable read.
    pub serves: bool,
    /// It is a learner or was just promoted, and has applied all that a voter had at the probe before.
    pub follows: bool,
}

impl Probe {
    pub fn serves(&self, member: &str) -> bool {
        (self.pods.get(member)).is_some_and(|pod| pod.serves && !pod.stopping)
    }

    fn stays(&self, member: &str) -> bool {
        self.pods.get(member).is_some_and(|pod| !pod.stopping)
    }

    fn follows(&self, member: &str) -> bool {
        self.pods.get(member).is_some_and(|pod| pod.follows)
    }

    pub fn quorum(&self) -> usize {
        self.voters.len() / 2 + 1
    }
}

#[derive(Default)]
pub struct QuorumChecker {
    last: Probe,
    /// The members that have not served since a fault, with the time of its start.
    impaired: BTreeMap<String, Time>,
    /// The members that have not served since the operator stopped them.
    stopped: BTreeSet<String>,
    readdressed: BTreeMap<String, Time>,
    /// A learner may catch up and be promoted between two probes, and must then show that it follows.
    /// By member: when that was, and the finding if it does not answer.
    promoted_unconfirmed: BTreeMap<String, (Time, String)>,
    unexplained_since: Option<Time>,
    pub findings: Vec<String>,
    /// How many of the operator's stops and changes of voters were checked.
    pub steps: usize,
    pub outages: usize,
    pub longest_unexplained: Time,
}

impl QuorumChecker {
    pub fn check(&mut self, now: Time, probe: Probe) {
        for member in &probe.faulted {
            self.impaired.entry(member.clone()).or_insert(now);
        }
        let is_back = |member: &str| probe.serves(member) || probe.follows(member);
        self.impaired
            .retain(|member, _| probe.faulted.contains(member) || !is_back(member));
        self.stopped.retain(|member| !probe.serves(member));
        for (member, pod) in &probe.pods {
            if (self.last.pods.get(member)).is_none_or(|old| old.address != pod.address) {
                self.readdressed.insert(member.clone(), now);
            }
        }
        self.check_promotions(now, &probe);
        self.check_steps(now, &probe);
        self.check_outage(now, &probe);
        self.last = probe;
    }

    /// Whether only its index can tell that this member is healthy.
    pub fn needs_index_of(&self, member: &str) -> bool {
        !self.last.voters.contains(member) || self.promoted_unconfirmed.contains_key(member)
    }

    /// Following takes no quorum, so another voter's fault is no excuse. A fault of the member's own
    /// hides what it was.
    fn check_promotions(&mut self, now: Time, probe: &Probe) {
        self.promoted_unconfirmed.retain(|member, (at, finding)| {
            if probe.serves(member) || probe.follows(member) {
                return false;
            }
            if probe.faulted.contains(member) || !probe.voters.contains(member) {
                self.findings.push(format!(
                    "{finding}, and {member} never showed that it was not"
                ));
                return false;
            }
            let is_overdue = now - *at > DETECTION;
            self.findings.extend(is_overdue.then(|| finding.clone()));
            !is_overdue
        });
    }

    /// A stop or a change of voters must leave a quorum of those not known to be down.
    fn check_steps(&mut self, now: Time, probe: &Probe) {
        let by_operator = |member: &&String| {
            self.last.stays(member) && !probe.stays(member) && !self.impaired.contains_key(*member)
        };
        let stops = Vec::from_iter(probe.voters.iter().filter(by_operator).cloned());
        let changed = !self.last.voters.is_empty() && self.last.voters != probe.voters;
        self.stopped.extend(stops.iter().cloned());
        if probe.recovering || (stops.is_empty() && !changed) {
            return;
        }
        self.steps += 1;
        let known_down = |member: &&String| {
            let impaired = self
                .impaired
                .get(*member)
                .is_some_and(|at| now - at > DETECTION);
            (impaired || self.stopped.contains(*member)) && !probe.serves(member)
        };
        let down = Vec::from_iter(probe.voters.iter().filter(known_down));
        let up = probe.voters.len() - down.len();
        if up >= probe.quorum() {
            return;
        }
        let finding = format!(
            "at {now}, the operator stopped {stops:?} and took the voters from {:?} to {:?}, \
             with {down:?} down",
            self.last.voters, probe.voters
        );
        let may_be_healthy =
            |m: &&&String| !self.last.voters.contains(**m) && !probe.faulted.contains(**m);
        match down.iter().find(may_be_healthy) {
            Some(&promoted) if up + 1 == probe.quorum() => {
                self.promoted_unconfirmed
                    .insert(promoted.clone(), (now, finding));
            }
            _ => self.findings.push(finding),
        }
    }

    fn check_outage(&mut self, now: Time, probe: &Probe) {
        let has_quorum = |probe: &Probe| probe.pods.values().any(|pod| pod.serves);
        self.outages += usize::from(has_quorum(&self.last) && !has_quorum(probe));
        let is_unaffected =
            |m: &&String| !self.impaired.contains_key(*m) && !self.stopped.contains(*m);
        let unaffected = Vec::from_iter(probe.voters.iter().filter(is_unaffected));
        let is_new =
            |m: &&&String| (self.readdressed.get(**m)).is_some_and(|at| now - at < STALE_DNS);
        let unlinked = unaffected.iter().filter(is_new).count().saturating_sub(1);
        if has_quorum(probe) || probe.recovering || unaffected.len() - unlinked < probe.quorum() {
            self.unexplained_since = None;
            return;
        }
        let lasted = now - *self.unexplained_since.get_or_insert(now);
        self.longest_unexplained = self.longest_unexplained.max(lasted);
        if lasted > ELECTION {
            self.unexplained_since = None;
            self.findings.push(format!(
                "at {now}, there had been no quorum for {lasted:.0} s, and no fault touched {unaffected:?} of {:?}",
                probe.voters
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a time and the states of the members a, b and c: `+` serves, `-` does not answer,
    /// `x` has a fault, `s` is stopping, `r` is no voter, `l` is a learner with a fault, `f` one that follows,
    /// `F` a voter that only follows.
    fn findings(probes: &[(Time, &str)]) -> Vec<String> {
        let mut checker = QuorumChecker::default();
        for (at, states) in [(0.0, "+++")].iter().chain(probes) {
            let mut probe = Probe::default();
            for (member, state) in ["a", "b", "c"].into_iter().zip(states.chars()) {
                let pod = PodProbe {
                    address: member.into(),
                    stopping: state == 's',
                    serves: state == '+',
                    follows: "fF".contains(state),
                };
                probe.pods.insert(member.into(), pod);
                probe
                    .voters
                    .extend((!"rlf".contains(state)).then(|| member.into()));
                probe
                    .faulted
                    .extend("xl".contains(state).then(|| member.into()));
            }
            checker.check(*at, probe);
        }
        checker.findings
    }

    #[test]
    fn faults_explain_an_outage_until_their_targets_have_served() {
        let probes = [(100.0, "xx-"), (110.0, "---"), (200.0, "---")];
        assert_eq!(findings(&probes), [""; 0]);
        let probes = [(100.0, "x--"), (110.0, "x--"), (120.0, "x--")];
        assert!(findings(&probes)[0].contains("no quorum for 20 s"));
    }

    #[test]
    fn a_fault_that_follows_or_just_precedes_a_stop_is_no_finding() {
        let probes = [(100.0, "+s+"), (101.0, "xs-"), (200.0, "---")];
        assert_eq!(findings(&probes), [""; 0]);
        assert_eq!(findings(&[(100.0, "x++"), (102.0, "xs-")]), [""; 0]);
    }

    #[test]
    fn a_faulted_learner_must_serve_soon_after_its_promotion() {
        let promotion = |as_promoted, later| {
            let learner = [(10.0, "++r"), (20.0, "+rr"), (100.0, "+lr"), (110.0, "+rr")];
            let voter = [(120.0, as_promoted), (121.0, later), (130.0, later)];
            findings(&[&learner[..], &voter].concat()).len()
        };
        assert_eq!(promotion("+-r", "++r"), 0);
        assert_eq!(promotion("+-r", "--r"), 1);
        assert_eq!(promotion("-xr", "++r"), 1);
    }

    #[test]
    fn no_later_fault_hides_a_bad_promotion() {
        let promotion = |as_learner, later: [&str; 3]| {
            let learner = [
                (10.0, "++r"),
                (20.0, "+rr"),
                (100.0, "+lr"),
                (110.0, as_learner),
            ];
            let voter = [
                (120.0, "+-r"),
                (121.0, later[0]),
                (129.0, later[1]),
                (160.0, later[2]),
            ];
            findings(&[learner, voter].concat()).len()
        };
        assert_eq!(promotion("+rr", ["x-r", "--r", "--r"]), 1);
        assert_eq!(promotion("+rr", ["x-r", "x-r", "++r"]), 1);
        assert_eq!(promotion("+rr", ["-xr", "++r", "++r"]), 1);
        assert_eq!(promotion("+rr", ["xFr", "x-r", "++r"]), 0);
        assert_eq!(promotion("+fr", ["-xr", "++r", "++r"]), 0);
    }

    #[test]
    fn a_second_voter_may_not_be_stopped_or_removed() {
        for probes in [
            [(100.0, "x++"), (110.0, "xs-")],
            [(100.0, "x++"), (110.0, "xr-")],
            [(100.0, "s++"), (101.0, "-s-")],
        ] {
            assert_eq!(findings(&probes).len(), 1, "{probes:?}");
        }
        assert_eq!(findings(&[(100.0, "x++"), (110.0, "r++")]), [""; 0]);
    }
}
