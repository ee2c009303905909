//! Lays the facts out on one screen, the worst first.

use anstyle::Style;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{
    facts::{Facts, Health, Member},
    timeline,
};
use crate::api::StandbyStatus;
use crate::{
    api::Reason,
    ctl::term::{BAD, GOOD, PLAIN, STRONG, Table, WARN, paint, units},
};

const LABEL_WIDTH: usize = 14;
const MOST_TASKS: usize = 5;

pub fn screen(facts: &Facts, width: usize) -> String {
    let mut page = Page {
        lines: Vec::new(),
        width,
        label: "",
    };
    page.headline(facts);
    match &facts.standby {
        Some(standby) => page.standby(standby, facts.time),
        None => {
            page.members(facts);
            page.alarms(facts);
            page.certificates(facts);
            page.backups(facts);
        }
    }
    page.operator(facts);
    page.lines.join("\n")
}

struct Page {
    lines: Vec<String>,
    width: usize,
    /// Goes before the next line.
    label: &'static str,
}

impl Page {
    fn line(&mut self, painted: &str) {
        let label = std::mem::take(&mut self.label);
        let gap = " ".repeat(LABEL_WIDTH - label.len());
        self.lines
            .push(format!("{}{gap}{painted}", paint(STRONG, label)));
    }

    /// Wraps at spaces, but never inside backquotes: commands get copied.
    fn prose(&mut self, style: Style, text: &str) {
        let mut words: Vec<String> = Vec::new();
        for word in text.split_whitespace() {
            match words.last_mut() {
                Some(open) if open.matches('`').count() == 1 => *open += &format!(" {word}"),
                _ => words.push(word.into()),
            }
        }
        let mut line = String::new();
        for word in words {
            if !line.is_empty() && LABEL_WIDTH + line.len() + word.len() > self.width {
                self.line(&paint(style, std::mem::take(&mut line).trim_end()));
            }
            line += &format!("{word} ");
        }
        self.line(&paint(style, line.trim_end()));
    }

    fn headline(&mut self, facts: &Facts) {
        let (style, word) = match facts.health {
            Health::Healthy => (GOOD, "Healthy"),
            Health::Degraded => (WARN, "Degraded"),
            Health::QuorumLost => (BAD, "Quorum lost"),
            Health::Forming => (WARN, "Forming"),
            Health::Paused => (WARN, "Paused"),
            Health::Standby => (PLAIN, "Standby"),
            Health::Unknown => (WARN, "Unknown: the members cannot be asked from here"),
        };
        self.label = "Cluster";
        let (namespace, name) = (&facts.namespace, &facts.name);
        self.line(&format!("{namespace}/{name}: {}", paint(style, word)));
        let (healthy, voters) = (facts.healthy_voters, facts.voters);
        let needed = voters / 2 + 1;
        let margin = match healthy.checked_sub(needed) {
            None => format!("{needed} are needed"),
            Some(0) => "none can fail".into(),
            Some(spare) => match fullest_node(facts).filter(|(count, _)| *count > spare) {
                Some((count, node)) => {
                    format!("{spare} can fail, but not the node {node}, which has {count}")
                }
                None => format!("{spare} can fail"),
            },
        };
        if voters > 0 && !matches!(facts.health, Health::Paused | Health::Unknown) {
            self.label = "Quorum";
            self.line(&format!("{healthy} of {voters} voters healthy; {margin}"));
        }
        if let Some((revision, id)) = facts.revision.zip(facts.cluster_id.as_ref()) {
            self.label = "Data";
            self.line(&format!("revision {revision}, cluster ID {id}"));
        }
    }

    fn standby(&mut self, standby: &StandbyStatus, now: Timestamp) {
        self.label = "Data";
        let StandbyStatus {
            cluster_id: Some(id),
            revision: Some(revision),
            time: Some(time),
            snapshot_time: Some(snapshot),
        } = standby
        else {
            return self.line(&paint(WARN, "none yet"));
        };
        self.prose(PLAIN, &format!("revision {revision} of cluster ID {id}"));
        self.label = "Lag";
        let (lag, moment) = (units::age(time.0, now), units::moment(time.0));
        self.line(&format!("at most {lag}; it has every write until {moment}"));
        self.label = "Users";
        self.line(&format!(
            "as in the snapshot of {}",
            units::ago(snapshot.0, now)
        ));
    }

    fn members(&mut self, facts: &Facts) {
        let mut table =
            Table::new("MEMBER, ROLE, NODE, VERSION, RESTARTS, LAG, SIZE, IN USE, QUOTA");
        for member in &facts.members {
            let size = |bytes: Option<u64>| bytes.map(units::size).unwrap_or_default();
            table.row(vec![
                paint(PLAIN, &member.name),
                role(member),
                member.node.clone().unwrap_or_default(),
                paint(PLAIN, member.version.as_deref().unwrap_or_default()),
                member.restarts.to_string(),
                member.lag.map(|lag| lag.to_string()).unwrap_or_default(),
                size(member.db_size),
                size(member.db_size_in_use),
                member
                    .db_size
                    .map(|size| gauge(size, member.quota))
                    .unwrap_or_default(),
            ]);
        }
        self.lines.push(format!("\n{table}\n"));
        self.label = "Trouble";
        for member in facts
            .members
            .iter()
            .filter(|_| facts.health != Health::Paused)
        {
            if let Some(trouble) = &member.trouble {
                let style = if member.healthy { WARN } else { BAD };
                self.prose(style, &format!("{}: {trouble}", member.name));
            }
        }
    }

    fn alarms(&mut self, facts: &Facts) {
        self.label = "Alarms";
        if facts.alarms.is_empty() {
            self.line(facts.revision.map_or("unknown", |_| "none"));
        }
        for alarm in &facts.alarms {
            let member = alarm.member.as_ref().unwrap_or(&alarm.member_id);
            let effect = match alarm.alarm.as_str() {
                "NOSPACE" => "etcd refuses writes until there is room and the alarm is disarmed",
                _ => "its data differs from the others'",
            };
            self.prose(BAD, &format!("{} on {member}: {effect}", alarm.alarm));
        }
    }

    fn certificates(&mut self, facts: &Facts) {
        self.label = "Certificates";
        let lifetimes = facts.certificates.iter().map(|certificate| {
            let end = certificate.not_after;
            let left = end.as_second() - facts.time.as_second();
            let (style, when) = if left <= 0 {
                (BAD, format!("expired {}", units::ago(end, facts.time)))
            } else {
                let late = certificate.is_near_its_end(facts.time);
                (
                    if late { WARN } else { PLAIN },
                    format!("{} left", units::span(left)),
                )
            };
            paint(style, format!("{} {when}", certificate.purpose))
        });
        let mut line = Vec::from_iter(lifetimes).join(", ");
        if line.is_empty() {
            line = if facts.tls {
                "cannot be read"
            } else {
                "none; TLS is off"
            }
            .into();
        }
        self.line(&(line + if facts.auth { "; login required" } else { "" }));
    }

    fn backups(&mut self, facts: &Facts) {
        self.label = "Backups";
        let now = facts.time;
        let Some(backup) = &facts.backup else {
            let none = facts
                .unreadable
                .as_ref()
                .map_or("none; spec.backup is not set", |_| "unknown");
            return self.line(&paint(WARN, none));
        };
        let last = backup.last_snapshot_time.as_ref().map(|time| time.0);
        let mut parts = vec![last.map_or("no snapshot yet".into(), |time| {
            format!("last snapshot {}", units::ago(time, now))
        })];
        let verified = backup.last_verified_time.as_ref().map(|time| time.0);
        parts.extend(verified.map(|time| format!("restore test {}", units::ago(time, now))));
        let window = backup.window();
        self.prose(PLAIN, &parts.join(", "));
        if let Some((from, to)) = window {
            let (from, to) = (units::moment(from), units::moment(to));
            self.prose(PLAIN, &format!("restorable from {from} to {to}"));
        }
        let room = self.width - LABEL_WIDTH;
        if facts.manager.as_ref().is_some_and(|it| !it.running) {
            let text = "That is what the manager last saw; `kubectl etcd backups` reads the folder";
            self.prose(WARN, text);
        } else if let Some(line) = timeline::draw(window.as_slice(), last.as_slice(), now, room) {
            self.line(&line);
        }
        let healthy = facts.condition("BackupHealthy");
        if let Some(healthy) = healthy.filter(|it| it.status == "False") {
            self.prose(BAD, &describe(healthy, now));
        }
    }

    fn operator(&mut self, facts: &Facts) {
        self.label = "Operator";
        if let Some(cause) = &facts.unreadable {
            self.prose(WARN, cause);
        }
        let down = facts.manager.as_ref().filter(|manager| !manager.running);
        if let Some(manager) = down {
            let text = format!(
                "{}: nothing is healed or backed up, and it last said:",
                manager.is_down()
            );
            self.prose(BAD, &text);
        } else if !facts.observed && facts.unreadable.is_none() {
            self.prose(
                WARN,
                "has not seen the present spec yet; if this lasts, check that the manager runs",
            );
        }
        let ready = facts.condition("Ready");
        if let Some(ready) = ready.filter(|it| it.status == "True") {
            let state = match &facts.manager {
                Some(manager) if manager.running => "idle: ",
                Some(_) => "",
                None => "cannot be seen from here, and last said: ",
            };
            self.prose(PLAIN, &format!("{state}{}", ready.message));
        } else if let Some(ready) = ready {
            self.prose(WARN, &describe(ready, facts.time));
        }
        // Every other abnormal condition, including those of newer operators.
        for condition in &facts.conditions {
            let is_abnormal = match condition.type_.as_str() {
                "Ready" | "Available" | "Initialized" | "BackupHealthy" => false,
                "Progressing" => condition.reason == Reason::DeadlineExceeded,
                kind if kind == "VersionSafe"
                    || kind.contains("Healthy")
                    || kind.ends_with("Ready") =>
                {
                    condition.status == "False"
                }
                _ => condition.status == "True",
            };
            if is_abnormal && ready.is_none_or(|ready| ready.message != condition.message) {
                self.prose(WARN, &describe(condition, facts.time));
            }
        }
        for task in facts.tasks.iter().take(MOST_TASKS) {
            self.prose(
                PLAIN,
                &format!("{} {}: {}", task.kind, task.name, task.message),
            );
        }
        if let Some(more @ 1..) = facts.tasks.len().checked_sub(MOST_TASKS) {
            self.line(&format!("and {more} more tasks"));
        }
    }
}

/// The node with the most healthy voters, and their number.
fn fullest_node(facts: &Facts) -> Option<(usize, &String)> {
    let voters = facts.members.iter().filter(|m| m.voter && m.healthy);
    let nodes = voters.filter_map(|member| member.node.as_ref());
    let count = |node| nodes.clone().filter(|other| *other == node).count();
    nodes.clone().map(|node| (count(node), node)).max()
}

fn describe(condition: &Condition, now: Timestamp) -> String {
    let since = units::age(condition.last_transition_time.0, now);
    let mirror = condition.type_.strip_prefix(crate::api::MIRROR_HEALTHY);
    let whose = mirror
        .map(|name| format!("mirror {name}: "))
        .unwrap_or_default();
    format!(
        "{whose}{} ({since}): {}",
        condition.reason, condition.message
    )
}

fn role(member: &Member) -> String {
    match (member.healthy, member.voter, member.db_size) {
        (true, true, _) if member.leader => paint(GOOD, "leader"),
        (true, true, _) => "follower".into(),
        (true, false, _) => paint(WARN, "learner"),
        (false, _, Some(_)) => paint(BAD, "leaderless"),
        (false, _, None) if member.pod_ready => paint(WARN, "unknown"),
        (false, true, None) => paint(BAD, "down"),
        (false, false, None) => paint(WARN, "joining"),
    }
}

fn gauge(size: u64, quota: u64) -> String {
    let percent = size.saturating_mul(100) / quota.max(1);
    let style = match percent {
        ..80 => PLAIN,
        80..95 => WARN,
        _ => BAD,
    };
    paint(style, format!("{percent}% of {}", units::size(quota)))
}
