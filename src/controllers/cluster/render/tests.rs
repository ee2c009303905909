//! The rendered objects, whole. `INSTA_UPDATE=always cargo test --lib render::` rewrites snapshots/.

use super::*;
use crate::{
    api::{AssignedIds, EtcdCluster, MemberTls, Origin},
    controllers::cluster::model::{ClusterState, MemberState, Observation, Stage, Template, View},
    runtime::{Settings, agent_pod::Platform, pod_template::PodOverrides},
};
use insta::assert_snapshot;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, from_value, json};

/// The cluster `c` of one member.
struct Case {
    cluster: EtcdCluster,
    observation: Observation,
    state: ClusterState,
}

impl Case {
    fn new(mut spec: Value, stage: Stage, tls: MemberTls) -> Self {
        spec["version"] = "3.6.6".into();
        let metadata = json!({"name": "c", "namespace": "n", "uid": "uid-of-c"});
        let cluster: EtcdCluster = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let template =
            Template::with_default_quota(cluster.spec.members.without_catalog()).with_tls(tls);
        let initialized = stage == Stage::Established;
        let mut observation = Observation::default();
        let mut member = MemberState::new("c-0".into(), stage, template.clone(), observation.now);
        (member.voter, member.ran) = (initialized, initialized.then(|| template.version()));
        observation.marked_initialized = initialized;
        let spec = &mut observation.spec;
        (spec.name, spec.namespace, spec.replicas) = ("c".into(), "n".into(), 3);
        spec.template = template;
        let state = json!({
            "format": 1, "token": "token", "lineage": "lineage", "timeline": 0, "born": initialized,
            "defaultQuota": true, "nextOrdinal": 1, "size": 1, "failedJoins": 0, "seats": [member],
        });
        let state = from_value(state).unwrap();
        Self {
            cluster,
            observation,
            state,
        }
    }

    fn established(spec: Value) -> Self {
        Self::new(spec, Stage::Established, MemberTls::default())
    }

    fn pod(&self) -> Pod {
        self.pod_under(PodOverrides::Restricted)
    }

    fn pod_under(&self, pod_overrides: PodOverrides) -> Pod {
        let settings = Settings {
            pod_overrides,
            operator_image: Some("operator:1".into()),
            etcd_image_repository: "etcd".into(),
            ..Default::default()
        };
        let view = View::new(&self.observation, &self.state);
        pod::pod(&self.cluster, &view, &view.members[0], &settings).unwrap()
    }
}

fn platform() -> Platform<'static> {
    Platform {
        image: "operator:1",
        ..Default::default()
    }
}

fn yaml(object: impl serde::Serialize) -> String {
    serde_yaml::to_string(&object).unwrap()
}

#[test]
fn plain_pod() {
    assert_snapshot!(yaml(Case::established(json!({})).pod()));
}

#[test]
fn pod_with_tls_and_auth() {
    let auth = json!({"enabled": true, "rootCredentialsSecretRef": {"name": "root"}});
    let spec = json!({"tls": {"client": {"managed": {}}}, "auth": auth});
    let secret = json!({"name": names::active_tls("c")});
    let tls = json!({
        "clientServerSecretRef": secret, "clientMTLS": true, "clientTrust": "aa",
        "peerSecretRef": secret, "peerTrust": "bb",
    });
    let case = Case::new(spec, Stage::Established, from_value(tls).unwrap());
    assert_snapshot!(yaml(case.pod()));
}

#[test]
fn new_pod_in_memory() {
    let storage = json!({"medium": "Memory", "size": "256Mi"});
    let spec = json!({"storage": storage, "resources": {"limits": {"memory": "1Gi"}}});
    let case = Case::new(spec, Stage::Planned, MemberTls::default());
    assert_snapshot!(yaml(case.pod()));
}

#[test]
fn restoring_pod() {
    let s3 = json!({"bucket": "b", "key": "c/", "credentialsSecretRef": {"name": "s3"}});
    let spec = json!({"bootstrap": {"restore": {"source": {"s3": s3}}}});
    let case = Case::new(spec, Stage::Restoring, MemberTls::default());
    assert_snapshot!(yaml(case.pod()));
}

#[test]
fn adopted_pod_and_its_check() {
    let mut case = Case::established(json!({}));
    let origin = Origin {
        claim: Some("old-c-0".into()),
        service: Some("old-headless".into()),
        sub_path: Some("default.etcd".into()),
        user: Some(1001),
    };
    case.observation.spec.origins.insert("c-0".into(), origin);
    let mut member = case.pod();
    assert_snapshot!("adopted_pod", yaml(&member));

    member.metadata.uid = Some("uid-of-c-0".into());
    member.spec.as_mut().unwrap().node_name = Some("node1".into());
    let check = check::pod(&case.cluster, &case.observation.spec, &member, platform());
    assert_snapshot!("check_pod", yaml(check));
}

#[test]
fn pod_with_a_template_and_an_image() {
    let etcd = json!({"name": "etcd", "resources": {"limits": {"memory": "1Gi"}}});
    let spec = json!({
        "securityContext": {"runAsUser": 1234, "fsGroup": 1234},
        "containers": [{"name": "exporter", "image": "exporter:1"}, etcd],
    });
    let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": spec});
    let case = Case::established(json!({"image": "vendor/etcd:1", "podTemplate": template}));
    assert_snapshot!(yaml(case.pod_under(PodOverrides::All)));

    // As when the stored settings were edited, or the manager's flag has changed.
    let restricted = case.pod().spec.unwrap();
    let images = Vec::from_iter(restricted.containers.iter().flat_map(|it| &it.image));
    assert_eq!(images, ["etcd:v3.6.6"]);
    assert_eq!(restricted.security_context.unwrap().run_as_user, Some(1234));
}

#[test]
fn whatever_opens_a_members_files_runs_as_its_user() {
    let user = |pod: &k8s_openapi::api::core::v1::PodSpec| {
        let shared = pod.security_context.clone().unwrap();
        let init = pod.init_containers.iter().flatten();
        let users = init.chain(&pod.containers).map(|container| {
            let own = container.security_context.as_ref().unwrap();
            (own.run_as_user.or(shared.run_as_user), shared.fs_group)
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(users))
    };
    let security = json!({"securityContext": {"runAsUser": 7}});
    let of_etcd = json!({"containers": [{"name": "etcd", "securityContext": {"runAsUser": 7}}]});
    for (spec, expected) in [(json!({}), 1000), (security, 7), (of_etcd, 7)] {
        let restore = json!({"source": {"pvc": {"claimName": "b"}}});
        let spec = json!({"podTemplate": {"spec": spec}, "bootstrap": {"restore": restore}});
        let mut case = Case::new(spec, Stage::Restoring, MemberTls::default());
        case.state.assigned_ids = Some(AssignedIds {
            user: 1000,
            group: 2000,
        });
        let member = case.pod();
        let check = check::pod(&case.cluster, &case.observation.spec, &member, platform());
        let view = View::new(&case.observation, &case.state);
        let owner = pod::owner(&view, "c-0", &Settings::default());
        for pod in [member.spec.unwrap(), check.spec.unwrap(), owner] {
            assert_eq!(user(&pod), [(Some(expected), Some(2000))]);
        }
    }
}

#[test]
fn services_budget_and_claim() {
    let Case { cluster, state, .. } = &Case::established(json!({}));
    assert_snapshot!("headless_service", yaml(service::headless(cluster, "c")));
    assert_snapshot!("client_service", yaml(service::client(cluster, 2)));
    assert_snapshot!("budget", yaml(budget::budget(cluster, 2)));
    let claim = volume::claim(cluster, state, &state.members[0]);
    assert_snapshot!("claim", yaml(claim));
}
