//! A key restore's Job, as a pure function.

use k8s_openapi::api::{batch::v1::Job, core::v1::Volume};
use serde_json::{from_value, json};

use super::source::Source;
use crate::{
    agent_api::{KeyMode, KeyRestoreJob, KeySelection, REFUSED_STATUS},
    api::{EtcdCluster, EtcdKeyRestore, KeyRestoreMode, parse_cluster_id},
    runtime::{
        access::AgentAccess,
        agent_pod::{self, Attachments, Platform, StoreUse},
        backups::ancestry,
    },
};

const SCRATCH: &str = "keys-scratch";

pub fn render(
    name: &str,
    request: &EtcdKeyRestore,
    cluster: &EtcdCluster,
    source: &Source,
    access: AgentAccess,
    platform: Platform,
) -> Job {
    let (spec, select) = (&request.spec, request.spec.select.clone());
    let id = cluster
        .status
        .as_ref()
        .and_then(|it| it.cluster_id.as_deref());
    let has_log = (cluster.spec.backup.iter()).any(|it| it.continuous.is_some());
    let mut attached = Attachments::default();
    let mut location = attached.store(&source.location, StoreUse::Read);
    location.sha256 = location.sha256.or(source.sha256.clone());
    let work = KeyRestoreJob {
        etcd: attached.etcd(access),
        location,
        target: agent_pod::target(spec.target),
        rollback: ancestry::rollback(cluster, id.and_then(parse_cluster_id))
            .filter(|_| source.is_own),
        select: KeySelection {
            prefix: select.prefix,
            keys: select.keys,
            namespace: select.namespace,
            etcd_prefix: select.etcd_prefix,
            include: select.include.iter().map(ToString::to_string).collect(),
        },
        mode: match spec.mode {
            KeyRestoreMode::Missing => KeyMode::Missing,
            KeyRestoreMode::Replace => KeyMode::Replace,
        },
        as_of_revision: spec.as_of_revision,
        dry_run: spec.dry_run,
        skip_orphans: spec.skip_orphans,
        wait_for_log: source.is_own && has_log,
        timeline: spec.timeline.as_ref().and_then(|id| id.parse().ok()),
        identity_path: attached.identity(source.identity.as_ref()),
    };
    attached.volumes.push(Volume {
        name: SCRATCH.into(),
        empty_dir: Some(Default::default()),
        ..Volume::default()
    });
    attached.mounts.push(agent_pod::mount(SCRATCH, "/tmp"));
    let mut job = agent_pod::job(name, request, cluster, &work, attached, platform);
    // A refusal is not tried again, and an eviction uses up no attempt.
    let refusal = json!({"containerName": agent_pod::role::<KeyRestoreJob>(), "operator": "In", "values": [REFUSED_STATUS]});
    let policy = json!({"rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": refusal},
    ]});
    job.spec.get_or_insert_default().pod_failure_policy = from_value(policy).ok();
    job
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent_api::{Invocation, Target};

    #[test]
    fn the_agent_reads_back_the_keys_as_they_were_written() {
        let keys = [" a, b #c\n", "$(AWS_SECRET_ACCESS_KEY)"];
        let spec = json!({"clusterRef": {"name": "c"}, "select": {"keys": keys}, "mode": "Replace",
                          "asOfRevision": 9, "target": {"revision": 7}});
        let object = |spec| json!({"metadata": {"name": "c", "uid": "1"}, "spec": spec});
        let source = Source {
            location: from_value(json!({"pvc": {"claimName": "b", "subPath": "c/"}})).unwrap(),
            ..Source::default()
        };
        let access = AgentAccess {
            endpoints: vec!["http://c-0:2379".into()],
            ..AgentAccess::default()
        };
        let request = from_value(object(spec)).unwrap();
        let cluster = from_value(object(json!({"version": "3.6.14"}))).unwrap();
        let job = render(
            "j",
            &request,
            &cluster,
            &source,
            access,
            Platform::default(),
        );
        let job = job.spec.unwrap();
        assert_eq!(job.pod_failure_policy.unwrap().rules.len(), 2);
        let env = job.template.spec.unwrap().containers.remove(0).env.unwrap();
        let expanded = |name: &str| {
            let value = env.iter().find(|var| var.name == name)?.value.as_ref()?;
            assert!(!value.replace("$$", "").contains('$'));
            Some(value.replace("$$", "$").into())
        };
        let work = Invocation::<KeyRestoreJob>::parse([], expanded)
            .unwrap()
            .job;
        assert_eq!(work.select.keys, keys);
        assert_eq!(
            (work.mode, work.as_of_revision, work.target),
            (KeyMode::Replace, Some(9), Target::Revision(7))
        );
    }
}
