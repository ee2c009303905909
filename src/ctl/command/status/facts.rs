//! Gathers what `status` shows. Whatever cannot be learned is shown as unknown, and fails nothing.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Condition};
use kube::api::{ApiResource, DynamicObject};
use serde::Serialize;
use serde_json::Value;

use crate::{api::StandbyStatus, ctl::client::standby};
use crate::{
    api::{BackupStatus, EtcdCluster, EtcdDefrag, EtcdMember, EtcdRestore, EtcdSnapshot, names},
    ctl::{
        client::{Cluster, Manager, credentials::Certificate},
        objects::{Meta, PodExt, Task, kind, parse},
    },
    etcd::{self, Consistency, MemberId, member_metrics},
};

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
    pub replicas: Option<u64>,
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
    pub backup: Option<BackupStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby: Option<StandbyStatus>,
    pub manager: Option<Manager>,
    /// Whether the operator has seen the present spec.
    pub observed: bool,
    pub conditions: Vec<Condition>,
    /// Why the EtcdCluster could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    pub tasks: Vec<OpenTask>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Health {
    Healthy,
    Degraded,
    QuorumLost,
    Forming,
    Paused,
    Standby,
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
    pub restarts: i32,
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
pub struct OpenTask {
    pub kind: String,
    pub name: String,
    pub message: String,
}

impl Facts {
    pub async fn gather(cluster: &Cluster) -> Self {
        let member_kind = kind::<EtcdMember>();
        let (asked, objects, manager, tasks) = tokio::join!(
            join_all(cluster.pods.iter().map(|pod| ask(cluster, pod))),
            cluster.owned(&member_kind),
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

        let (object, published) = (
            cluster.object().ok(),
            cluster.status().cloned().unwrap_or_default(),
        );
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
            replicas: cluster.replicas().ok(),
            voters: voters().count(),
            healthy_voters: voters().filter(|member| member.healthy).count(),
            leader: members.iter().find(|m| m.leader).map(|m| m.name.clone()),
            revision: status.as_ref().map(|status| status.revision),
            cluster_id: (status.map(|status| format!("{:016x}", status.cluster_id)))
                .or(published.cluster_id),
            members,
            alarms,
            tls: object.is_none_or(|it| it.spec.tls.is_some()),
            auth: published.auth_enabled,
            certificates: cluster.secrets().await.certificates(&cluster.pods),
            backup: object
                .and_then(|it| it.spec.backup.as_ref())
                .map(|_| published.backup.unwrap_or_default()),
            standby: standby::position(cluster).await,
            manager,
            observed: object
                .is_some_and(|it| it.metadata.generation == published.observed_generation),
            conditions: published.conditions,
            unreadable: cluster.object().err().map(|error| error.to_string()),
            tasks,
        }
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.type_ == kind)
    }
}

fn health(cluster: Option<&EtcdCluster>, members: &[Member], alarmed: bool) -> Health {
    let voters = || members.iter().filter(|member| member.voter);
    let healthy = voters().filter(|member| member.healthy).count();
    let answered = members.iter().any(|member| member.db_size.is_some());
    let ready = voters().filter(|member| member.pod_ready).count();
    let is_degraded = cluster.is_some_and(|it| it.is("Degraded"));
    let is_new = |it: &EtcdCluster| it.status.as_ref().is_none_or(|s| s.cluster_id.is_none());
    if cluster.is_some_and(|it| it.spec.replicas == 0) {
        Health::Paused
    } else if cluster.is_some_and(|it| it.standby().is_some()) {
        Health::Standby
    } else if healthy == voters().count() && healthy > 0 && !alarmed && !is_degraded {
        Health::Healthy
    } else if healthy > voters().count() / 2 || voters().any(|m| m.healthy && m.leader) {
        Health::Degraded
    } else if cluster.is_some_and(is_new) {
        Health::Forming
    } else if healthy > 0 || (!answered && ready > voters().count() / 2) {
        Health::Unknown
    } else {
        Health::QuorumLost
    }
}

/// Falls back on the metrics port if the client port does not answer or wants a login, as after
/// a restart without quorum.
async fn ask(cluster: &Cluster, pod: &Pod) -> (Member, Option<etcd::Status>) {
    let quota = pod.etcd_flag("--quota-backend-bytes");
    let quota = quota.and_then(|bytes| bytes.parse().ok());
    let mut member = Member {
        name: pod.name().into(),
        node: pod.node().map(Into::into),
        voter: pod.label(names::ROLE_LABEL) == Some(names::VOTER),
        pod_ready: pod.is_ready(),
        restarts: pod.etcd_status().map_or(0, |etcd| etcd.restart_count),
        quota: quota
            .filter(|&bytes| bytes > 0)
            .unwrap_or(etcd::DEFAULT_QUOTA),
        trouble: pod_problem(pod),
        ..Member::default()
    };
    let scrape = futures::FutureExt::shared(async {
        tokio::time::sleep(HEAD_START).await;
        let tunnel = cluster
            .tunnel(pod, names::METRICS_PORT)
            .await
            .map_err(|_| None)?;
        let timeout = cluster.options.short_timeout();
        let scraped = member_metrics::scrape(tunnel.address, timeout).await;
        scraped.map_err(|_| tunnel.last_error.borrow().clone())
    });
    let beside = async {
        let _ = scrape.clone().await;
        std::future::pending().await
    };
    let answer = tokio::select! {
        answer = cluster.ask(pod) => answer,
        answer = beside => answer,
    };
    let (seen, status) = match answer {
        Ok((_, status)) => (Some(as_member_metrics(&status)), Some(status)),
        Err(error) => {
            // Without a port-forward, no Secret would help.
            let scraped = scrape.await;
            let unreachable = scraped.as_ref().err().cloned().flatten();
            let cause = unreachable.filter(|it| it.contains("port-forward"));
            member
                .trouble
                .get_or_insert(cause.unwrap_or(format!("{error:#}")));
            (scraped.ok(), None)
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
fn pod_problem(pod: &Pod) -> Option<String> {
    if pod.is_terminating() {
        return Some("its Pod is being deleted".into());
    }
    let mut conditions = pod.status.iter().flat_map(|s| &s.conditions).flatten();
    if let Some(unplaced) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")
    {
        return Some(format!(
            "fits no node: {}",
            unplaced.message.as_deref().unwrap_or_default()
        ));
    }
    let etcd = pod.etcd_status()?.clone();
    let (state, before) = (etcd.state?, etcd.last_state.unwrap_or_default());
    let (waiting, ended) = (
        state.waiting.unwrap_or_default(),
        state.terminated.unwrap_or_default(),
    );
    let reason = waiting.reason.or(ended.reason)?;
    let message = ended
        .message
        .or(before.terminated.and_then(|it| it.message))
        .or(waiting.message);
    let last_line = message
        .as_ref()
        .and_then(|text| text.trim().lines().next_back());
    let Some(line) = last_line else {
        return Some(reason);
    };
    let logged = serde_json::from_str::<Value>(line).unwrap_or_default();
    let field = |name: &str| logged[name].as_str().filter(|text| !text.is_empty());
    let cause = field("error").or(field("msg")).unwrap_or(line);
    Some(format!(
        "{reason}: {}",
        &cause[..cause.floor_char_boundary(200)]
    ))
}

/// Members that have no Pod, and what is known of those that do not answer.
fn add_objects(members: &mut Vec<Member>, objects: &[DynamicObject]) {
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
        match parse::<EtcdMember>(object).map(|it| it.status) {
            Ok(Some(status)) if member.id.is_none() => {
                let id = status.member_id.and_then(|id| id.parse::<MemberId>().ok());
                member.id = id.map(|id| id.to_string());
                member.voter |= status.is_voter;
            }
            Ok(_) => {}
            Err(error) => drop(member.trouble.get_or_insert(error.to_string())),
        }
        if object.is_terminating() {
            member.trouble.get_or_insert("is being replaced".into());
        }
    }
}

async fn membership(cluster: &Cluster, pod: &Pod) -> Option<etcd::Membership> {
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

/// Reads the likes of `memberID:123 alarm:NOSPACE`, which a member reports without quorum too.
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

async fn tasks(cluster: &Cluster) -> Vec<OpenTask> {
    let unfinished = async |kind: ApiResource| {
        let objects = cluster.owned(&kind).await.unwrap_or_default();
        Vec::from_iter(objects.iter().filter_map(|object| {
            let message = match parse::<Task>(object) {
                Ok(task) if task.is_finished() => return None,
                Ok(task) => task.message().into(),
                Err(error) => error.to_string(),
            };
            Some(OpenTask {
                kind: kind.kind.clone(),
                name: object.name().into(),
                message,
            })
        }))
    };
    let kinds = [
        kind::<EtcdRestore>(),
        kind::<crate::api::EtcdKeyRestore>(),
        kind::<EtcdDefrag>(),
        kind::<EtcdSnapshot>(),
    ];
    let found = join_all(kinds.map(unfinished)).await;
    found.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// A letter a voter: Leader, Follower, No leader, unreachable but Ready, Down.
    #[test]
    fn quorum_is_called_lost_only_on_evidence() {
        let formed =
            json!({"metadata": {}, "spec": {"version": "3.6.6"}, "status": {"clusterID": "a"}});
        let formed = serde_json::from_value(formed).unwrap();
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
            assert_eq!(health(Some(&formed), &members, false), expected, "{voters}");
        }
    }
}
