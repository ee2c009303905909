//! Whether the faults alone explain each loss of quorum, from a series of roll calls.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::journal::Time;

/// The operator is not blamed for overlooking a fault that is younger than this.
const NOTICE: Time = 8.0;
/// Elections, and the return of members whose fault has ended, may take this long.
const ELECTION: Time = 15.0;
/// Two new Pods may dial each other's old address until cluster DNS has forgotten it.
const STALE_DNS: Time = 40.0;

/// One roll call of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Census {
    /// By etcd's newest word.
    pub voters: BTreeSet<String>,
    pub pods: BTreeMap<String, Presence>,
    /// The Pods that a fault held at some moment of the roll call.
    pub struck: BTreeSet<String>,
    /// A recovery from lost quorum is under way, which stops members on purpose.
    pub recovering: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Presence {
    pub address: String,
    pub stopping: bool,
    /// It answered a linearizable read.
    pub serves: bool,
}

impl Census {
    pub fn serves(&self, member: &str) -> bool {
        (self.pods.get(member)).is_some_and(|pod| pod.serves && !pod.stopping)
    }

    fn stays(&self, member: &str) -> bool {
        self.pods.get(member).is_some_and(|pod| !pod.stopping)
    }

    pub fn quorum(&self) -> usize {
        self.voters.len() / 2 + 1
    }
}

#[derive(Default)]
pub struct Judge {
    last: Census,
    /// The members that have not served since a fault, with the time of its start.
    hurt: BTreeMap<String, Time>,
    /// The members that have not served since the operator stopped them.
    stopped: BTreeSet<String>,
    readdressed: BTreeMap<String, Time>,
    /// A learner refuses the roll call, so whether it was well shows only after its promotion.
    /// By member: when that was, and the finding if it stays silent.
    on_trial: BTreeMap<String, (Time, String)>,
    unexplained_since: Option<Time>,
    pub findings: Vec<String>,
    /// How many of the operator's stops and changes of voters were judged.
    pub steps: usize,
    pub outages: usize,
    pub longest_unexplained: Time,
}

impl Judge {
    pub fn hear(&mut self, now: Time, census: Census) {
        for member in &census.struck {
            self.hurt.entry(member.clone()).or_insert(now);
        }
        self.hurt
            .retain(|member, _| census.struck.contains(member) || !census.serves(member));
        self.stopped.retain(|member| !census.serves(member));
        for (member, pod) in &census.pods {
            if (self.last.pods.get(member)).is_none_or(|old| old.address != pod.address) {
                self.readdressed.insert(member.clone(), now);
            }
        }
        self.judge_promotions(now, &census);
        self.judge_steps(now, &census);
        self.judge_outage(now, &census);
        self.last = census;
    }

    fn judge_promotions(&mut self, now: Time, census: &Census) {
        self.on_trial.retain(|member, _| {
            !census.serves(member) && census.struck.is_disjoint(&census.voters)
        });
        let silent = (self.on_trial).extract_if(.., |_, (at, _)| now - *at > NOTICE);
        self.findings
            .extend(silent.map(|(_, (_, finding))| finding));
    }

    /// A stop or a change of voters must leave a quorum of those not known to be down.
    fn judge_steps(&mut self, now: Time, census: &Census) {
        let by_operator = |member: &&String| {
            self.last.stays(member) && !census.stays(member) && !self.hurt.contains_key(*member)
        };
        let stops = Vec::from_iter(census.voters.iter().filter(by_operator).cloned());
        let changed = !self.last.voters.is_empty() && self.last.voters != census.voters;
        self.stopped.extend(stops.iter().cloned());
        if census.recovering || (stops.is_empty() && !changed) {
            return;
        }
        self.steps += 1;
        let known_down = |member: &&String| {
            let hurt = self.hurt.get(*member).is_some_and(|at| now - at > NOTICE);
            (hurt || self.stopped.contains(*member)) && !census.serves(member)
        };
        let down = Vec::from_iter(census.voters.iter().filter(known_down));
        let up = census.voters.len() - down.len();
        if up >= census.quorum() {
            return;
        }
        let finding = format!(
            "at {now}, the operator stopped {stops:?} and took the voters from {:?} to {:?}, \
             with {down:?} down",
            self.last.voters, census.voters
        );
        let may_be_well =
            |m: &&&String| !self.last.voters.contains(**m) && !census.struck.contains(**m);
        match down.iter().find(may_be_well) {
            Some(&promoted) if up + 1 == census.quorum() => {
                self.on_trial.insert(promoted.clone(), (now, finding));
            }
            _ => self.findings.push(finding),
        }
    }

    fn judge_outage(&mut self, now: Time, census: &Census) {
        let has_quorum = |census: &Census| census.pods.values().any(|pod| pod.serves);
        self.outages += usize::from(has_quorum(&self.last) && !has_quorum(census));
        let is_sound = |m: &&String| !self.hurt.contains_key(*m) && !self.stopped.contains(*m);
        let sound = Vec::from_iter(census.voters.iter().filter(is_sound));
        let is_new =
            |m: &&&String| (self.readdressed.get(**m)).is_some_and(|at| now - at < STALE_DNS);
        let unlinked = sound.iter().filter(is_new).count().saturating_sub(1);
        if has_quorum(census) || census.recovering || sound.len() - unlinked < census.quorum() {
            self.unexplained_since = None;
            return;
        }
        let lasted = now - *self.unexplained_since.get_or_insert(now);
        self.longest_unexplained = self.longest_unexplained.max(lasted);
        if lasted > ELECTION {
            self.unexplained_since = None;
            self.findings.push(format!(
                "at {now}, there had been no quorum for {lasted:.0} s, and no fault touched {sound:?} of {:?}",
                census.voters
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a time and the states of the members a, b and c: `+` serves, `-` is silent,
    /// `x` is struck, `s` is stopping, `r` is no voter, `l` is a struck learner.
    fn findings(story: &[(Time, &str)]) -> Vec<String> {
        let mut judge = Judge::default();
        for (at, states) in [(0.0, "+++")].iter().chain(story) {
            let mut census = Census::default();
            for (member, state) in ["a", "b", "c"].into_iter().zip(states.chars()) {
                let pod = Presence {
                    address: member.into(),
                    stopping: state == 's',
                    serves: state == '+',
                };
                census.pods.insert(member.into(), pod);
                census
                    .voters
                    .extend((!"rl".contains(state)).then(|| member.into()));
                census
                    .struck
                    .extend("xl".contains(state).then(|| member.into()));
            }
            judge.hear(*at, census);
        }
        judge.findings
    }

    #[test]
    fn faults_explain_an_outage_until_their_victims_have_served() {
        let story = [(100.0, "xx-"), (110.0, "---"), (200.0, "---")];
        assert_eq!(findings(&story), [""; 0]);
        let story = [(100.0, "x--"), (110.0, "x--"), (120.0, "x--")];
        assert!(findings(&story)[0].contains("no quorum for 20 s"));
    }

    #[test]
    fn a_fault_that_follows_or_just_precedes_a_stop_is_bad_luck() {
        let story = [(100.0, "+s+"), (101.0, "xs-"), (200.0, "---")];
        assert_eq!(findings(&story), [""; 0]);
        assert_eq!(findings(&[(100.0, "x++"), (102.0, "xs-")]), [""; 0]);
    }

    #[test]
    fn a_learner_that_was_struck_must_serve_soon_after_its_promotion() {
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
    fn a_second_voter_may_not_be_stopped_or_removed() {
        for story in [
            [(100.0, "x++"), (110.0, "xs-")],
            [(100.0, "x++"), (110.0, "xr-")],
            [(100.0, "s++"), (101.0, "-s-")],
        ] {
            assert_eq!(findings(&story).len(), 1, "{story:?}");
        }
        assert_eq!(findings(&[(100.0, "x++"), (110.0, "r++")]), [""; 0]);
    }
}
