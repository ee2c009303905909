use super::{PodOverrides::*, Subject::*, *};
use crate::{
    agent_api::RestoreJob,
    api::{Agents, EtcdCluster, Version},
    runtime::agent_pod::{self, Attachments, Platform, RestoreTarget, StoreUse},
};
use serde_json::{Value, from_value, json};

fn template(spec: Value) -> PodTemplate {
    from_value(json!({"spec": spec})).unwrap()
}

fn refused(spec: &Value, subject: Subject, overrides: PodOverrides) -> String {
    refusal("t", &template(spec.clone()), subject, overrides).unwrap_or_default()
}

fn etcd(mut fields: Value) -> Value {
    fields["name"] = "etcd".into();
    json!({"containers": [fields]})
}

fn mounted_at(path: &str) -> Value {
    etcd(json!({"volumeMounts": [{"name": "v", "mountPath": path}]}))
}

fn volume(mut source: Value) -> Value {
    source["name"] = "v".into();
    json!({"volumes": [source]})
}

#[test]
fn harmless_fields_pass() {
    let spec = json!({
        "securityContext": {"runAsUser": 1000, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        "dnsConfig": {"options": [{"name": "ndots", "value": "2"}]},
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": false,
        "hostPID": null,
        "volumes": [
            {"name": "a", "emptyDir": {}},
            {"name": "b", "projected": {"sources": [{"secret": {"name": "s"}}], "defaultMode": 0o440}},
        ],
        "containers": [{
            "name": "etcd",
            "env": [{"name": "GOGC", "value": "50"}],
            "resources": {"limits": {"cpu": 1, "memory": "1Gi"}},
            "volumeMounts": [{"name": "b", "mountPath": "/etc/etcd/jwt", "readOnly": true}],
            "securityContext": {"capabilities": {"drop": ["ALL"]}, "privileged": false},
        }],
        "initContainers": [{"name": "restore", "env": [{"name": "HTTPS_PROXY", "value": "p"}]}],
    });
    assert_eq!(refused(&spec, Member, Restricted), "");
}

#[test]
fn what_could_run_any_pod_needs_all() {
    let security = |fields: Value| etcd(json!({"securityContext": fields}));
    let token = json!({"projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
    #[rustfmt::skip]
    let cases = [
        (json!({"containers": [{"name": "x", "image": "i"}]}), "containers[x]"),
        (json!({"initContainers": [{"name": "x", "image": "i"}]}), "initContainers[x]"),
        (json!({"serviceAccountName": "admin"}), "serviceAccountName"),
        (json!({"serviceAccount": "admin"}), "serviceAccount"),
        (json!({"automountServiceAccountToken": true}), "automountServiceAccountToken"),
        (json!({"hostPID": true}), "hostPID"),
        (json!({"securityContext": {"runAsUser": 0}}), "securityContext.runAsUser"),
        (json!({"securityContext": {"sysctls": []}}), "securityContext.sysctls"),
        (json!({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}), "securityContext.seLinuxOptions.type"),
        (volume(json!({"hostPath": {"path": "/"}})), "volumes[v].hostPath"),
        (volume(json!({"persistentVolumeClaim": {"claimName": "c"}})), "volumes[v].persistentVolumeClaim"),
        (volume(token), "volumes[v].projected.sources[0].serviceAccountToken"),
        (volume(json!({"configMap": {"name": "c", "defaultMode": 0o755}})), "volumes[v].configMap.defaultMode"),
        (security(json!({"privileged": true})), "containers[etcd].securityContext.privileged"),
        (security(json!({"runAsNonRoot": false})), "containers[etcd].securityContext.runAsNonRoot"),
        (security(json!({"capabilities": {"add": ["SYS_ADMIN"]}})), "containers[etcd].securityContext.capabilities.add"),
        (security(json!({"capabilities": {"drop": []}})), "containers[etcd].securityContext.capabilities.drop"),
        (security(json!({"seccompProfile": {"type": "Unconfined"}})), "containers[etcd].securityContext.seccompProfile"),
        (etcd(json!({"lifecycle": {"postStart": {"exec": {"command": ["x"]}}}})), "containers[etcd].lifecycle"),
        (etcd(json!({"env": [{"name": "LD_PRELOAD", "value": "/x"}]})), "containers[etcd].env[LD_PRELOAD]"),
        (mounted_at("/usr/local/bin/etcd"), "containers[etcd].volumeMounts[v]"),
        (mounted_at("//usr/"), "containers[etcd].volumeMounts[v]"),
    ];
    for (spec, field) in cases {
        let said = refused(&spec, Member, Restricted);
        let expected = format!("t.spec.{field} needs a manager with --pod-overrides=all");
        assert!(said.starts_with(&expected), "{spec}: {said}");
        assert_eq!(refused(&spec, Member, All), "");
        let (rest, _) = check::allowed(&template(spec), Member, Restricted);
        assert_eq!(refused(&json!(rest), Member, Restricted), "");
    }
}

#[test]
fn what_would_break_a_promise_and_what_is_no_pod_is_always_refused() {
    let added = |mut fields: Value| {
        fields["name"] = "x".into();
        json!({"containers": [fields]})
    };
    let data = json!({"volumeMounts": [{"name": "data", "mountPath": "/d"}]});
    #[rustfmt::skip]
    let cases = [
        (etcd(json!({"command": ["sh"]})), "containers[etcd].command"),
        (etcd(json!({"args": []})), "containers[etcd].args"),
        (etcd(json!({"image": "i"})), "containers[etcd].image"),
        (etcd(json!({"env": [{"name": "ETCD_NAME"}]})), "containers[etcd].env[ETCD_NAME]"),
        (etcd(json!({"envFrom": []})), "containers[etcd].envFrom"),
        (etcd(json!({"livenessProbe": {}})), "containers[etcd].livenessProbe"),
        (etcd(json!({"readinessProbe": {}})), "containers[etcd].readinessProbe"),
        (etcd(json!({"startupProbe": {}})), "containers[etcd].startupProbe"),
        (etcd(json!({"ports": []})), "containers[etcd].ports"),
        (etcd(data.clone()), "containers[etcd].volumeMounts[data]"),
        (mounted_at("/var/lib/etcd/member/wal"), "containers[etcd].volumeMounts[v]"),
        (mounted_at("/var"), "containers[etcd].volumeMounts[v]"),
        (mounted_at("/tmp/../var/lib/etcd"), "containers[etcd].volumeMounts[v]"),
        (mounted_at("var/lib/etcd"), "containers[etcd].volumeMounts[v]"),
        (json!({"volumes": [{"name": "data", "emptyDir": {}}]}), "volumes[data]"),
        (json!({"subdomain": "x"}), "subdomain"),
        (json!({"restartPolicy": "Never"}), "restartPolicy"),
        (json!({"enableServiceLinks": true}), "enableServiceLinks"),
        (json!({"initContainers": [{"name": "check-image"}]}), "initContainers[check-image]"),
        (json!({"initContainers": [{"name": "restore", "command": []}]}), "initContainers[restore].command"),
        (added(data), "containers[x].volumeMounts[data]"),
        (added(json!({"ports": [{"containerPort": 2379}]})), "containers[x].ports[0]"),
        (json!({"hostnetwork": true}), "hostnetwork"),
        (etcd(json!({"$patch": "delete"})), "containers[etcd].$patch"),
        (json!({"containers": {"name": "etcd"}}), "containers"),
        (json!({"containers": [null]}), "containers[0]"),
        (json!({"securityContext": {"runAsUser": "me"}}), "securityContext.runAsUser"),
    ];
    for (spec, field) in cases {
        for overrides in [Restricted, All] {
            let said = refused(&spec, Member, overrides);
            let is_added = field.contains("[x]") && overrides == Restricted;
            assert!(
                is_added || said.starts_with(&format!("t.spec.{field} ")),
                "{spec}: {said}"
            );
        }
    }
    for key in [names::ROLE_LABEL, names::APP_LABEL, names::MEMBER_LABEL] {
        let labelled = from_value(json!({"metadata": {"labels": {key: "x"}}})).unwrap();
        assert!(refusal("t", &labelled, Member, All).unwrap().contains(key));
    }
    let large = json!({"schedulerName": "x".repeat(40_000)});
    assert!(refused(&large, Member, All).contains("larger than"));
}

#[test]
fn an_agent_gets_what_is_for_any_agent_and_for_its_role() {
    let var = |name: &str, value: &str| json!({"name": name, "value": value});
    let containers = json!([
        {"name": "restore-agent", "env": [var("A", "role")]},
        {"name": "log-agent", "env": [var("B", "other role")]},
        {"name": "agent", "env": [var("A", "any"), var("PVC_SUBPATH", "theirs")]},
        {"name": "proxy", "image": "refused"},
    ]);
    let spec = json!({"containers": containers, "serviceAccountName": "theirs"});
    let agents: Agents = from_value(json!({"podTemplate": {"spec": spec}})).unwrap();
    let pod = |overrides| {
        let mut attached = Attachments::default();
        let source =
            json!({"pvc": {"claimName": "b", "subPath": "ours"}, "serviceAccountName": "ours"});
        let work = RestoreJob::new(attached.store(&from_value(source).unwrap(), StoreUse::Read));
        let platform = Platform {
            overrides,
            ..Default::default()
        };
        json!(agent_pod::pod(&work, &agents, attached, platform))
    };
    let restricted = pod(Restricted);
    let [agent] = &restricted["containers"].as_array().unwrap()[..] else {
        panic!("{restricted}");
    };
    let env = agent["env"].as_array().unwrap();
    assert_eq!(env[0], var("A", "role"));
    assert!(env.contains(&var("PVC_SUBPATH", "ours")));
    assert!(!agent.to_string().contains("theirs") && !agent.to_string().contains("other role"));
    assert_eq!(pod(All)["containers"][1]["name"], "proxy");
    assert_eq!(pod(All)["serviceAccountName"], "ours");
}

#[test]
fn a_restore_follows_the_users_sidecar_and_keeps_its_volumes() {
    let ca = json!({"name": "ca"});
    let restore =
        json!({"source": {"s3": {"bucket": "b", "caSecretRef": ca}}, "identitySecretRef": ca});
    let cluster = json!({"metadata": {"name": "c"}, "spec": {"version": "3.8.0"}});
    let cluster: EtcdCluster = from_value(cluster).unwrap();
    let member = RestoreTarget {
        name: "c-0".into(),
        peer_url: String::new(),
        token: String::new(),
        etcd_image: String::new(),
        version: Version::new(3, 8, 0),
    };
    let init = agent_pod::restore_init(&cluster, &from_value(restore).unwrap(), &member, "i");
    for own in init
        .containers
        .iter()
        .flat_map(|it| &it.volume_mounts)
        .flatten()
    {
        for (name, path) in [(&*own.name, "/free"), ("free", &*own.mount_path)] {
            let mounts = json!([{"name": name, "mountPath": path}]);
            let spec = json!({"initContainers": [{"name": "restore", "volumeMounts": mounts}]});
            assert_ne!(refused(&spec, Member, All), "", "{spec}");
        }
    }

    let proxy = json!({"name": "proxy", "restartPolicy": "Always"});
    let template = template(json!({"initContainers": [{"name": "restore"}, proxy]}));
    let names = |init_containers| {
        let mut pod: PodSpec = from_value(etcd(json!({}))).unwrap();
        pod.init_containers = Some(init_containers);
        apply(&mut pod, &template, Member, All);
        Vec::from_iter(pod.init_containers.unwrap().into_iter().map(|it| it.name))
    };
    assert_eq!(
        names(init.containers),
        ["proxy", "install-tools", "restore"]
    );
    assert_eq!(names(Vec::new()), ["proxy"]);
}

#[test]
fn placement_sees_the_template() {
    let template = json!({"spec": {"nodeSelector": {"pool": "b"}}});
    let tolerations = json!([{"operator": "Exists"}]);
    let settings = json!({"version": "3.6.14", "nodeSelector": {"pool": "a"}, "tolerations": tolerations, "podTemplate": template});
    let effective = effective::<crate::api::Version>(&from_value(settings).unwrap());
    assert_eq!(json!(effective.node_selector), json!({"pool": "b"}));
    assert_eq!(json!(effective.tolerations), tolerations);
}
