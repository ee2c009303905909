//! Gathers what `status` shows. Whatever cannot be learned becomes a remark, never a failure.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::{
    api::names,
    ctl::{
        client::{Cluster, Kind, Manager, credentials::Certificate},
        json::Object,
    },
    etcd::{self, Consistency, MemberId, member_metrics},
};

/// What etcd allows when no quota is set.
const ETCD_QUOTA: u64 = 2 << 30;
/// How long the client port has before the metrics port is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// Also the form of `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    pub namespace: String,
    pub name: String,
    pub time: Timestamp,
    pub health: Health,
    pub replicas: u64,
    pub voters: usize,
    pub healthy_voters: usize,
    pub leader: Option<String>,
    pub revision: Option<i64>,
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    pub members: Vec<Member>,
    pub alarms: Vec<Alarm>,
    pub tls: bool,
    pub auth: bool,
    pub certificates: Vec<Certificate>,
    /// The cluster's status.backup; null without spec.backup.
    pub backup: Value,
    pub manager: Option<Manager>,
    /// Whether the operator has seen the present spec.
    pub observed: bool,
    pub conditions: Vec<Value>,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Health {
    Healthy,
    Degraded,
    QuorumLost,
    Forming,
    Paused,
    /// The kubelets call the members ready, but they cannot be asked from here.
    Unknown,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub id: Option<String>,
    pub node: Option<String>,
    pub voter: bool,
    pub leader: bool,
    /// It answers, and follows a leader.
    pub healthy: bool,
    pub pod_ready: bool,
    pub restarts: u64,
    pub version: Option<String>,
    pub applied_index: Option<u64>,
    /// Raft entries behind the member that has applied the most.
    pub lag: Option<u64>,
    pub db_size: Option<u64>,
    pub db_size_in_use: Option<u64>,
    pub quota: u64,
    pub trouble: Option<String>,
}

#[derive(Serialize)]
pub struct Alarm {
    pub alarm: String,
    #[serde(rename = "memberID")]
    pub member_id: String,
    pub member: Option<String>,
}

#[derive(Serialize)]
pub struct Task {
    pub kind: &'static str,
    pub name: String,
    pub message: String,
}

impl Facts {
    pub async fn gather(cluster: &Cluster) -> Self {
        let (asked, objects, manager, tasks) = tokio::join!(
            join_all(cluster.pods.iter().map(|pod| ask(cluster, pod))),
            cluster.owned(Kind::MEMBER),
            Manager::find(&cluster.kube),
            tasks(cluster),
        );
        let (mut members, statuses): (Vec<_>, Vec<_>) = asked.into_iter().unzip();
        let answers = cluster.pods.iter().zip(statuses);
        let newest = answers
            .filter_map(|(pod, status)| Some((pod, status?)))
            .max_by_key(|(_, s)| (!s.is_learner, s.leader.is_some(), s.applied_index));
        add_objects(&mut members, &objects.unwrap_or_default());
        if let Some((pod, _)) = &newest
            && let Some(membership) = membership(cluster, pod).await
        {
            add_membership(&mut members, &membership);
        }
        members.sort_by_key(|member| (member.name.len(), member.name.clone()));
        let furthest = members.iter().filter_map(|m| m.applied_index).max();
        for member in &mut members {
            member.lag = furthest.zip(member.applied_index).map(|(a, b)| a - b);
        }

        let object = &cluster.object;
        let status = newest.map(|(_, status)| status);
        let mut alarms = status.as_ref().map(alarms).unwrap_or_default();
        for alarm in &mut alarms {
            let raised = |member: &&Member| member.id.as_ref() == Some(&alarm.member_id);
            alarm.member = members.iter().find(raised).map(|m| m.name.clone());
        }
        let voters = || members.iter().filter(|member| member.voter);
        Self {
            namespace: cluster.kube.namespace.clone(),
            name: cluster.name.clone(),
            time: Timestamp::now(),
            health: health(object, &members, !alarms.is_empty()),
            replicas: cluster.replicas(),
            voters: voters().count(),
            healthy_voters: voters().filter(|member| member.healthy).count(),
            leader: members.iter().find(|m| m.leader).map(|m| m.name.clone()),
            revision: status.as_ref().map(|status| status.revision),
            cluster_id: (status.map(|status| format!("{:016x}", status.cluster_id)))
                .or(object.filled("/status/clusterID").map(Into::into)),
            members,
            alarms,
            tls: !object.at("/spec/tls").is_null(),
            auth: object.at("/status/authEnabled") == true,
            certificates: cluster.secrets().await.certificates(&cluster.pods),
            backup: match (object.at("/spec/backup"), object.at("/status/backup")) {
                (Value::Null, _) => Value::Null,
                (_, Value::Null) => Value::Object(Default::default()),
                (_, status) => status.clone(),
            },
            manager,
            observed: object.at("/status/observedGeneration") == object.at("/metadata/generation"),
            conditions: object.items("/status/conditions").to_vec(),
            tasks,
        }
    }

    pub fn condition(&self, kind: &str) -> &Value {
        let found = self.conditions.iter().find(|c| c["type"] == kind);
        found.unwrap_or(&Value::Null)
    }
}

fn health(cluster: &Value, members: &[Member], alarmed: bool) -> Health {
    let voters = || members.iter().filter(|member| member.voter);
    let healthy = voters().filter(|member| member.healthy).count();
    let heard = members.iter().any(|member| member.db_size.is_some());
    let ready = voters().filter(|member| member.pod_ready).count();
    if cluster.at("/spec/replicas") == 0 {
        Health::Paused
    } else if healthy == voters().count() && healthy > 0 && !alarmed && !cluster.is("Degraded") {
        Health::Healthy
    } else if healthy > voters().count() / 2 || voters().any(|m| m.healthy && m.leader) {
        Health::Degraded
    } else if cluster.filled("/status/clusterID").is_none() {
        Health::Forming
    } else if healthy > 0 || (!heard && ready > voters().count() / 2) {
        Health::Unknown
    } else {
        Health::QuorumLost
    }
}

/// The metrics port stands in where the client port is silent or wants a login, as it is after
/// a restart without quorum.
async fn ask(cluster: &Cluster, pod: &Value) -> (Member, Option<etcd::Status>) {
    let quota = pod.etcd_flag("--quota-backend-bytes");
    let quota = quota.and_then(|bytes| bytes.parse().ok());
    let mut member = Member {
        name: pod.name().into(),
        node: pod.filled("/spec/nodeName").map(Into::into),
        voter: pod.label(names::ROLE_LABEL) == Some(names::VOTER),
        pod_ready: pod.is("Ready"),
        restarts: (pod.etcd_container("/status/containerStatuses")).count("/restartCount"),
        quota: quota.filter(|&bytes| bytes > 0).unwrap_or(ETCD_QUOTA),
        trouble: pod_trouble(pod),
        ..Member::default()
    };
    let scrape = futures::FutureExt::shared(async {
        tokio::time::sleep(HEAD_START).await;
        let tunnel = cluster.tunnel(pod, names::METRICS_PORT).await.ok()?;
        let timeout = cluster.options.short_timeout();
        member_metrics::scrape(tunnel.address, timeout).await.ok()
    });
    let beside = async {
        scrape.clone().await;
        std::future::pending().await
    };
    let answer = tokio::select! {
        answer = cluster.ask(pod) => answer,
        answer = beside => answer,
    };
    let (seen, status) = match answer {
        Ok((_, status)) => (Some(as_member_metrics(&status)), Some(status)),
        Err(error) => {
            member.trouble.get_or_insert(format!("{error:#}"));
            (scrape.await, None)
        }
    };
    if let Some(seen) = seen {
        member.id = seen.id.map(|id| id.to_string());
        (member.voter, member.leader) = (!seen.is_learner, seen.is_leader);
        (member.healthy, member.version) = (seen.has_leader, seen.version);
        member.applied_index = Some(seen.applied_index).filter(|&index| index > 0);
        member.db_size = Some(seen.db_size);
        member.db_size_in_use = Some(seen.db_size_in_use);
        if !seen.has_leader {
            member.trouble = Some("runs, but sees no leader".into());
        }
    }
    (member, status)
}

fn as_member_metrics(status: &etcd::Status) -> member_metrics::MemberMetrics {
    member_metrics::MemberMetrics {
        id: Some(status.member_id),
        version: Some(status.version.clone()),
        has_leader: status.leader.is_some(),
        is_leader: status.is_leader(),
        is_learner: status.is_learner,
        applied_index: status.applied_index,
        db_size: status.db_size,
        db_size_in_use: status.db_size_in_use,
        ..Default::default()
    }
}

/// Why Kubernetes is not running etcd in this Pod, if it says.
fn pod_trouble(pod: &Value) -> Option<String> {
    let etcd = pod.etcd_container("/status/containerStatuses");
    let scheduled = pod.condition("PodScheduled");
    if pod.is_terminating() {
        return Some("its Pod is being deleted".into());
    }
    if scheduled["status"] == "False" {
        return Some(format!("fits no node: {}", scheduled.text("/message")));
    }
    let reason =
        (etcd.filled("/state/waiting/reason")).or(etcd.filled("/state/terminated/reason"))?;
    let last_message = [
        "/state/terminated",
        "/lastState/terminated",
        "/state/waiting",
    ];
    let last_message = (last_message.iter()).find_map(|state| etcd.at(state).filled("/message"));
    let last_line = last_message.and_then(|text| text.trim().lines().next_back());
    let Some(line) = last_line else {
        return Some(reason.into());
    };
    let logged = serde_json::from_str::<Value>(line).unwrap_or_default();
    let cause = logged
        .filled("/error")
        .or(logged.filled("/msg"))
        .unwrap_or(line);
    Some(format!(
        "{reason}: {}",
        &cause[..cause.floor_char_boundary(200)]
    ))
}

/// Members that have no Pod, and what is known of those that do not answer.
fn add_objects(members: &mut Vec<Member>, objects: &[Value]) {
    for object in objects {
        let index = members.iter().position(|m| m.name == object.name());
        let index = index.unwrap_or_else(|| {
            members.push(Member {
                name: object.name().into(),
                trouble: Some("has no Pod".into()),
                ..Member::default()
            });
            members.len() - 1
        });
        let member = &mut members[index];
        if member.id.is_none() {
            let id = object.text("/status/memberID").parse::<MemberId>();
            member.id = id.ok().map(|id| id.to_string());
            member.voter |= object.at("/status/isVoter") == true;
        }
        if object.is_terminating() {
            member.trouble.get_or_insert("is being replaced".into());
        }
    }
}

async fn membership(cluster: &Cluster, pod: &Value) -> Option<etcd::Membership> {
    let etcd = cluster.link(pod).await.ok()?.etcd;
    let quick = etcd.with_timeout(cluster.options.short_timeout());
    quick.members(Consistency::Local).await.ok()
}

/// etcd's own list decides who votes.
fn add_membership(members: &mut Vec<Member>, membership: &etcd::Membership) {
    members.iter_mut().for_each(|member| member.voter = false);
    for entry in &membership.members {
        let id = Some(entry.id.to_string());
        let is_it = |member: &&mut Member| member.id == id || member.name == entry.name;
        match members.iter_mut().find(is_it) {
            Some(member) => (member.id, member.voter) = (id, !entry.is_learner),
            None => members.push(Member {
                name: match entry.is_started() {
                    true => entry.name.clone(),
                    false => entry.id.to_string(),
                },
                id,
                voter: !entry.is_learner,
                trouble: Some("is in etcd's list, but has no Pod or EtcdMember".into()),
                ..Member::default()
            }),
        }
    }
}

/// Reads the likes of `memberID:123 alarm:NOSPACE`, which a member tells without quorum too.
pub fn alarms(status: &etcd::Status) -> Vec<Alarm> {
    let parse = |error: &String| {
        let field = |name| error.split_whitespace().find_map(|w| w.strip_prefix(name));
        let member = field("memberID:").and_then(|id| id.parse().ok());
        Some((field("alarm:")?.to_owned(), MemberId(member.unwrap_or(0))))
    };
    let found = BTreeSet::from_iter(status.errors.iter().filter_map(parse));
    let alarms = found.into_iter().map(|(alarm, id)| Alarm {
        alarm,
        member_id: id.to_string(),
        member: None,
    });
    alarms.collect()
}

async fn tasks(cluster: &Cluster) -> Vec<Task> {
    let unfinished = async |kind: Kind| {
        let mut objects = cluster.owned(kind).await.unwrap_or_default();
        objects.retain(|object| !object.is_finished());
        Vec::from_iter(objects.iter().map(|object| Task {
            kind: kind.name,
            name: object.name().into(),
            message: object.condition("Ready").text("/message").into(),
        }))
    };
    let kinds = [Kind::RESTORE, Kind::DEFRAG, Kind::SNAPSHOT];
    let found = join_all(kinds.map(unfinished)).await;
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A letter a voter: Leader, Follower, No leader, silent but Ready, Down.
    #[test]
    fn quorum_is_called_lost_only_on_evidence() {
        let formed = json!({"spec": {"replicas": 3}, "status": {"clusterID": "a"}});
        for (voters, expected) in [
            ("LFF", Health::Healthy),
            ("LFD", Health::Degraded),
            ("LRR", Health::Degraded),
            ("FRR", Health::Unknown),
            ("RRR", Health::Unknown),
            ("NRR", Health::QuorumLost),
            ("RDD", Health::QuorumLost),
            ("", Health::QuorumLost),
        ] {
            let members = Vec::from_iter(voters.chars().map(|state| Member {
                voter: true,
                leader: state == 'L',
                healthy: "LF".contains(state),
                pod_ready: "LFR".contains(state),
                db_size: "LFN".contains(state).then_some(1),
                ..Member::default()
            }));
            assert_eq!(health(&formed, &members, false), expected, "{voters}");
        }
    }
}
