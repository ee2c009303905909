//! The EtcdCluster that runs what the StatefulSet ran.

use anyhow::{Result, ensure};
use k8s_openapi::{api::apps::v1::StatefulSet, apimachinery::pkg::apis::meta::v1::LabelSelector};
use kube::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Adopt, Losses,
    plan::Plan,
    related::carried_labels,
    risks::PeerChoice,
    source::{Peers, Running, Source, common},
};
use crate::{
    api::{EtcdCluster, Size, names},
    ctl::objects::Meta,
};

/// Fields of a Pod that an EtcdCluster has under the same name.
const CARRIED: [&str; 6] = [
    "affinity",
    "imagePullSecrets",
    "nodeSelector",
    "priorityClassName",
    "tolerations",
    "topologySpreadConstraints",
];

pub fn translate(
    source: &Source,
    plan: &Plan,
    asked: &Adopt,
    losses: &mut Losses,
) -> Result<Value> {
    let (set, name) = (&source.set, source.set.name());
    let first = &source.members[0].member;
    let options = source
        .members
        .iter()
        .map(|r| Ok(r.member.flags.options(&mut Losses::new())));
    common("etcd settings", options)?;

    let mut spec = json!({
        "replicas": source.members.len(),
        "version": source.version,
        "storage": storage(source, asked.storage_class.as_deref(), losses)?,
        "options": first.flags.options(losses),
        "resources": first.container.resources,
        "headlessServiceName": (plan.headless != name).then_some(&plan.headless),
        "additionalMetadata": {"labels": carried_labels(set), "annotations": carried_annotations(set)},
        "clientService": client_service(source),
        "tls": {"client": source.client.as_ref().map(|client| client.spec())},
        "backup": source.aenix.as_ref().and_then(|aenix| aenix.backup()),
        "suspend": asked.suspend.then_some(true),
    });
    for field in CARRIED {
        spec[field] = pod_spec(source)[field].clone();
    }
    for path in ["/affinity/podAntiAffinity", "/topologySpreadConstraints"] {
        if let Some(placement) = spec.pointer_mut(path) {
            reselect(source, placement, losses);
        }
    }
    if let Some(secret) = &source.root_secret {
        spec["auth"] = json!({"enabled": true, "rootCredentialsSecretRef": {"name": secret}});
        spec["auth"]["allowPlaintext"] = json!(source.client.is_none().then_some(true));
    }
    let mut annotations = json!({names::ADOPTING_ANNOTATION: serde_json::to_string(plan)?});
    match &source.peers {
        Peers::Plain => {}
        Peers::AutoTls => annotations[names::PEER_AUTO_TLS_ANNOTATION] = "true".into(),
        Peers::Certificates(port) => spec["tls"]["peer"] = port.spec("secretRef"),
    }
    let client_name = format!("{}.{}.svc", names::client_service(name), set.namespace());
    if source
        .client
        .as_ref()
        .is_some_and(|client| !client.port.leaf.covers(&client_name))
    {
        losses.push(format!(
            "the server certificate lacks {client_name}, which continuous backup and EtcdUsers need"
        ));
    }
    list_pod_losses(source, losses);
    prune(&mut spec);
    match asked.risks.peer_tls {
        Some(PeerChoice::Managed) => spec["tls"]["peer"] = json!({"managed": {}}),
        Some(PeerChoice::Plaintext) => spec["tls"]["peer"] = json!({"plaintext": true}),
        None => {}
    }
    Ok(json!({
        "apiVersion": EtcdCluster::api_version(&()),
        "kind": EtcdCluster::kind(&()),
        "metadata": {"name": name, "namespace": set.namespace(), "annotations": annotations},
        "spec": spec,
    }))
}

/// Untyped, so that fields of a newer Kubernetes are copied or listed as lost too.
fn pod_spec(source: &Source) -> &Value {
    &source.set.raw.data["spec"]["template"]["spec"]
}

fn storage(source: &Source, class: Option<&str>, losses: &mut Losses) -> Result<Value> {
    let claims = Vec::from_iter(
        source
            .members
            .iter()
            .filter_map(|r| r.claim.as_ref()?.spec.as_ref()),
    );
    let requests = claims
        .iter()
        .filter_map(|claim| claim.resources.as_ref()?.requests.as_ref());
    let sizes = requests.filter_map(|all| all.get("storage").cloned().map(Size));
    let Some(size) = sizes.min_by_key(Size::bytes) else {
        return in_place_of_empty_dir(source, class, losses);
    };
    ensure!(
        class.is_none(),
        "the members keep their claims; leave out --storage-class, and change spec.storage.storageClassName afterwards"
    );
    let set = source.set.spec.clone().unwrap_or_default();
    for template in set.volume_claim_templates.iter().flatten() {
        let (name, spec) = (template.name(), template.spec.clone().unwrap_or_default());
        let fields = [
            (
                "metadata.annotations",
                template.metadata.annotations.is_some(),
            ),
            ("spec.selector", spec.selector.is_some()),
            ("spec.dataSource", spec.data_source.is_some()),
            ("spec.dataSourceRef", spec.data_source_ref.is_some()),
        ];
        for (field, _) in fields.into_iter().filter(|(_, is_set)| *is_set) {
            losses.push(format!(
                "{field} of the claim template {name}, for new volumes"
            ));
        }
    }
    let class = &claims[0].storage_class_name;
    let one_class = claims
        .iter()
        .all(|claim| claim.storage_class_name == *class);
    let policy = set.persistent_volume_claim_retention_policy;
    let deleted = policy.and_then(|it| it.when_deleted).as_deref() == Some("Delete");
    Ok(json!({
        "size": size,
        "storageClassName": one_class.then_some(class),
        "whenDeleted": if deleted { "Delete" } else { "Retain" },
    }))
}

/// Data in memory stays there. Data on a node's disk moves to claims, since in memory it would not
/// outlast a restart of the node.
fn in_place_of_empty_dir(
    source: &Source,
    class: Option<&str>,
    losses: &mut Losses,
) -> Result<Value> {
    const GIB: u64 = 1 << 30;
    let first = &source.members[0];
    let empty_dir = |running: &Running| running.data.volume.empty_dir.clone().unwrap_or_default();
    let limit = empty_dir(first).size_limit.map(|size| size.0);
    let largest = source.members.iter().map(|r| r.status.db_size).max();
    let largest = largest.unwrap_or(0);
    let replaced = "the emptyDir: the members are replaced one at a time by members with new names";
    if (source.members.iter()).all(|r| empty_dir(r).medium.as_deref() == Some("Memory")) {
        ensure!(
            class.is_none(),
            "the members keep their data in memory; leave out --storage-class"
        );
        losses.push(format!("{replaced}, which also keep their data in memory"));
        let enough = format!("{}Gi", 1 + ((3 * largest) >> 30));
        return Ok(json!({"medium": "Memory", "size": limit.unwrap_or(enough)}));
    }
    losses.push(format!("{replaced}, each on a PersistentVolumeClaim"));
    // Room for a full database, its copy during a defragmentation, and the write-ahead log.
    let quota = first.member.flags.get("quota-backend-bytes");
    let quota = quota.and_then(|bytes| bytes.parse::<u64>().ok());
    let quota = quota.filter(|bytes| *bytes > 0).unwrap_or(2 * GIB);
    let enough = format!("{}Gi", 1 + 2 * quota.div_ceil(GIB));
    Ok(json!({"size": limit.unwrap_or(enough), "storageClassName": class}))
}

fn client_service(source: &Source) -> Option<Value> {
    let service = source
        .related
        .service(&names::client_service(source.set.name()))?;
    // Its annotations stay where they are.
    let kind = service
        .spec
        .as_ref()?
        .type_
        .as_ref()
        .filter(|kind| *kind != "ClusterIP")?;
    Some(json!({"type": kind}))
}

fn carried_annotations(set: &StatefulSet) -> Value {
    let template = set
        .spec
        .as_ref()
        .and_then(|it| it.template.metadata.as_ref());
    let mut annotations = template
        .and_then(|it| it.annotations.clone())
        .unwrap_or_default();
    annotations.retain(|key, _| !key.starts_with("checksum/") && !key.starts_with("kubectl."));
    json!(annotations)
}

/// Members spread by the operator's labels: the old ones may change, and the agents get them too.
fn reselect(source: &Source, placement: &mut Value, losses: &mut Losses) {
    if let Some(selector) = placement.get_mut("labelSelector") {
        let Ok(parsed) = LabelSelector::deserialize(&*selector) else {
            return;
        };
        if source.related.selects_just_members(&parsed) {
            let labels = json!({names::CLUSTER_LABEL: source.set.name(), names::APP_LABEL: "etcd"});
            *selector = json!({"matchLabels": labels});
        } else if source.related.selects_a_member(&parsed) {
            losses.push(format!("the placement by {selector} covers other Pods too and is copied as it is: check it against the members' and agents' new labels"));
        }
        return;
    }
    match placement {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| reselect(source, item, losses)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| reselect(source, field, losses)),
        _ => {}
    }
}

fn list_pod_losses(source: &Source, losses: &mut Losses) {
    let (set, etcd) = (
        source.set.spec.clone().unwrap_or_default(),
        &source.members[0].member,
    );
    let pod = set.template.spec.unwrap_or_default();
    let image = etcd.container.image.as_deref().unwrap_or_default();
    if image != format!("quay.io/coreos/etcd:v{}", source.version) {
        losses.push(format!(
            "the image {image}: members run v{} from the manager's --etcd-image-repository",
            source.version
        ));
    }
    for container in pod
        .containers
        .iter()
        .chain(pod.init_containers.iter().flatten())
    {
        if container.name != etcd.container.name {
            losses.push(format!("the container {}", container.name));
        }
    }
    let templates = set.volume_claim_templates.iter().flatten().map(Meta::name);
    let volumes = pod
        .volumes
        .iter()
        .flatten()
        .filter(|it| it.secret.is_none());
    for volume in templates.chain(volumes.map(|volume| &*volume.name)) {
        if source.members[0].data.volume.name != volume {
            losses.push(format!("the volume {volume}"));
        }
    }
    if etcd.user() == Some(0) {
        losses.push("the image's user: members go on as root until they are replaced; if they run as another, set runAsUser first".into());
    }
    if etcd
        .container
        .lifecycle
        .iter()
        .any(|it| it.pre_stop.is_some())
    {
        losses.push("the preStop hook, which runs once more: if it takes its member out of etcd, as Bitnami's does, a member with a new name replaces it".into());
    }
    for flag in ["listen-client-urls", "listen-metrics-urls"] {
        for url in etcd.flags.urls(flag) {
            if !matches!(url.port(), Some(names::CLIENT_PORT | names::METRICS_PORT)) {
                losses.push(format!("the listener on {url}"));
            }
        }
    }

    let usual = json!({
        "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30, "automountServiceAccountToken": false,
        "enableServiceLinks": false, "securityContext": {},
    });
    let listed = ["containers", "initContainers", "volumes", "serviceAccount"];
    let of_pod = pod_spec(source)
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, value)| {
            !CARRIED.contains(&field.as_str())
                && !listed.contains(&field.as_str())
                && usual[*field] != **value
        });
    let of_etcd = [
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
        "securityContext",
        "lifecycle",
    ];
    let container = json!(etcd.container);
    let of_etcd = of_etcd
        .into_iter()
        .filter(|field| !container[*field].is_null());
    for (owner, fields) in [
        (
            "Pod",
            Vec::from_iter(of_pod.map(|(field, _)| field.as_str())),
        ),
        ("container", Vec::from_iter(of_etcd)),
    ] {
        if !fields.is_empty() {
            losses.push(format!(
                "the {owner}'s {}: the operator sets its own",
                fields.join(", ")
            ));
        }
    }
}

/// Drops unset fields. Lists are copies, in which an empty selector has a meaning.
fn prune(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.values_mut().for_each(prune);
        fields.retain(|_, field| !field.is_null() && *field != json!({}));
    }
}
