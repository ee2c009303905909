//! Which fields of a Pod's spec a template may set. `docs/pods.md` has the same lists.
//!
//! A field is spelled as its path, with `[]` for a list's item. A container is spelled by whose it
//! is: `etcd`, `agent`, `restore` or `added`.

use super::Subject;
use crate::api::names::{self, INIT_CONTAINERS, RESTORE_CONTAINER};
use serde_json::Value;

pub enum Objection {
    /// It would break what the operator promises. The text follows the field's name.
    Always(&'static str),
    /// It is not known to be harmless.
    Restricted,
}

pub const AGENT_ROLES: [&str; 7] = [
    "check-agent",
    "copy-agent",
    "inspect-agent",
    "log-agent",
    "restore-agent",
    "snapshot-agent",
    "survivor-agent",
];

/// Each with all below it, unless [`is_harmful`] objects to the value.
const HARMLESS_IN_POD: &str = "affinity automountServiceAccountToken containers dnsConfig dnsPolicy \
    enableServiceLinks hostAliases hostUsers imagePullSecrets initContainers nodeSelector os \
    priorityClassName runtimeClassName schedulerName terminationGracePeriodSeconds tolerations \
    topologySpreadConstraints \
    securityContext.appArmorProfile securityContext.fsGroup securityContext.fsGroupChangePolicy \
    securityContext.runAsGroup securityContext.runAsNonRoot securityContext.runAsUser \
    securityContext.seLinuxChangePolicy securityContext.seLinuxOptions.level \
    securityContext.seccompProfile securityContext.supplementalGroups \
    securityContext.supplementalGroupsPolicy \
    volumes[].name volumes[].configMap volumes[].downwardAPI volumes[].emptyDir volumes[].secret \
    volumes[].projected.defaultMode volumes[].projected.sources[].configMap \
    volumes[].projected.sources[].downwardAPI volumes[].projected.sources[].secret";
const HARMLESS_IN_CONTAINER: &str = "env imagePullPolicy name resources.limits resources.requests \
    securityContext.allowPrivilegeEscalation securityContext.appArmorProfile \
    securityContext.capabilities.drop securityContext.privileged \
    securityContext.readOnlyRootFilesystem securityContext.runAsGroup securityContext.runAsNonRoot \
    securityContext.runAsUser securityContext.seLinuxOptions.level securityContext.seccompProfile \
    volumeMounts[].mountPath volumeMounts[].name volumeMounts[].readOnly volumeMounts[].subPath";

const OWN_VOLUMES: &str = "age-identity backups data etcd-tls image-check restore-test \
    restore-tools source-backups source-store-ca store-ca survivor survivor-key target-backups \
    target-store-ca tls-client tls-peer";
const OWN_MOUNTS_OF_ETCD: &str = "/dev/termination-log /etc/etcd/tls /var/lib/etcd";
const OWN_MOUNTS_OF_AGENTS: &str = "/dev/termination-log /etc/etcd/pki /manager /secrets /snapshot \
    /source-snapshot /survivors /target-snapshot /tools /var/lib/etcd";
/// A file mounted here could take the place of a program or a library.
const SYSTEM_PATHS: &str = "/bin /dev /etc/ld.so.cache /etc/ld.so.preload /lib /lib64 /opt /proc \
    /sbin /sys /usr/bin /usr/lib /usr/lib64 /usr/local/bin /usr/local/lib /usr/local/sbin /usr/sbin";

/// The spelling of an item of `list`.
pub fn item(subject: Subject, list: &str, item: &Value) -> String {
    let name = item["name"].as_str().unwrap_or_default();
    match (list, subject) {
        ("containers", Subject::Member) if subject.owns(name) => "etcd".into(),
        ("containers", Subject::Agent) if subject.owns(name) => "agent".into(),
        ("initContainers", Subject::Member) if name == RESTORE_CONTAINER => "restore".into(),
        ("containers" | "initContainers", _) => "added".into(),
        _ => format!("{list}[]"),
    }
}

pub fn objection(field: &str, value: &Value) -> Option<Objection> {
    let (first, rest) = field.split_once('.').unwrap_or((field, ""));
    let (always, harmless) = match first {
        "added" => (in_added_container(rest, value), false),
        "etcd" | "agent" | "restore" => (
            in_own_container(first, rest, value),
            rest.is_empty() || is_listed(HARMLESS_IN_CONTAINER, rest) && !is_harmful(rest, value),
        ),
        _ => (
            in_pod(field, value),
            is_listed(HARMLESS_IN_POD, field) && !is_harmful(field, value),
        ),
    };
    (always.map(Objection::Always)).or((!harmless).then_some(Objection::Restricted))
}

fn in_pod(field: &str, value: &Value) -> Option<&'static str> {
    Some(match field {
        "hostname" | "subdomain" | "setHostnameAsFQDN" => {
            "would change the Pod's name in DNS: remove it"
        }
        "hostNetwork" if *value == true => "would put the Pod's ports on its node: remove it",
        "nodeName" => "would put every Pod on one node: use nodeSelector or affinity",
        "restartPolicy" | "activeDeadlineSeconds" | "ephemeralContainers" => {
            "would change how the Pod starts or ends: remove it"
        }
        "enableServiceLinks" if *value == true => "can add ETCD_ variables: remove it",
        "volumes[]" if has(OWN_VOLUMES, &value["name"]) => {
            "is one of the operator's volumes: choose another name"
        }
        _ => return None,
    })
}

fn in_own_container(whose: &str, field: &str, value: &Value) -> Option<&'static str> {
    let name = value["name"].as_str().unwrap_or_default();
    let is_etcd = whose == "etcd";
    let own_mounts = match is_etcd {
        true => OWN_MOUNTS_OF_ETCD,
        false => OWN_MOUNTS_OF_AGENTS,
    };
    Some(match field {
        "command" | "args" if is_etcd => "is the operator's own: use spec.options for flags",
        "image" if is_etcd => "is the operator's own: use spec.image",
        "env[]" if is_etcd && name.starts_with("ETCD_") => {
            "would set a flag of etcd: use spec.options"
        }
        "envFrom" if is_etcd => "can add ETCD_ variables: name each variable under env",
        "env[]" if name == "AGENT_TIMEOUT" => {
            "would not move the operator's deadline: use agents.env"
        }
        "env[]" if name.starts_with("ETCD_") || name == "GOTRACEBACK" => {
            "is the operator's own: remove it"
        }
        "securityContext" if whose == "restore" => "follows that of the etcd container: remove it",
        "command" | "args" | "image" | "ports" | "restartPolicy" | "livenessProbe"
        | "readinessProbe" | "startupProbe" => "is the operator's own: remove it",
        "terminationMessagePath" | "terminationMessagePolicy" => {
            "would hide why the container ended: remove it"
        }
        "volumeMounts[]" | "volumeDevices[]" if has(OWN_VOLUMES, &value["name"]) => {
            "mounts one of the operator's volumes: remove it"
        }
        "volumeMounts[]" if !is_plain_path(mount_path(value)) => {
            "needs an absolute mountPath with no . or .. in it"
        }
        "volumeMounts[]" if overlaps(own_mounts, mount_path(value)) => {
            "overlaps a path that the operator uses: choose another mountPath"
        }
        _ => return None,
    })
}

fn in_added_container(field: &str, value: &Value) -> Option<&'static str> {
    let mut own_names = INIT_CONTAINERS
        .iter()
        .chain(&AGENT_ROLES)
        .chain(&[names::CONTAINER]);
    let ports = [names::CLIENT_PORT, names::PEER_PORT, names::METRICS_PORT];
    let is_data = value["name"] == names::DATA_VOLUME;
    Some(match field {
        "" if own_names.any(|name| value["name"] == *name) => {
            "has the name of one of the operator's containers: choose another"
        }
        "ports[]" if ports.iter().any(|port| value["containerPort"] == *port) => {
            "is one of etcd's ports: choose another"
        }
        "volumeMounts[]" if is_data && value["readOnly"] != true => {
            "could change etcd's data: set readOnly"
        }
        _ => return None,
    })
}

/// The values of a listed field that weaken the container, or let it run another program.
fn is_harmful(field: &str, value: &Value) -> bool {
    let name = value["name"].as_str().unwrap_or_default();
    let last = field.rsplit('.').next().unwrap_or_default();
    match last {
        "automountServiceAccountToken" | "allowPrivilegeEscalation" | "privileged" => {
            *value == true
        }
        "runAsNonRoot" => *value == false,
        "runAsUser" => *value == 0,
        "seccompProfile" | "appArmorProfile" => value["type"] == "Unconfined",
        "drop" => !(value.as_array()).is_some_and(|all| all.iter().any(|it| *it == "ALL")),
        "defaultMode" | "mode" => value.as_i64().is_some_and(|mode| mode & 0o111 != 0),
        "env[]" => name.starts_with("LD_") || has("GCONV_PATH GLIBC_TUNABLES PATH", &value["name"]),
        "volumeMounts[]" => overlaps(SYSTEM_PATHS, mount_path(value)),
        _ => false,
    }
}

/// Whether the field is in the list, below one that is, or on the way to one.
fn is_listed(list: &str, field: &str) -> bool {
    let is_within = |inner: &str, outer: &str| {
        let rest = inner.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    (list.split(' ')).any(|listed| is_within(field, listed) || is_within(listed, field))
}

fn has(list: &str, name: &Value) -> bool {
    list.split(' ').any(|listed| *name == listed)
}

fn mount_path(mount: &Value) -> &str {
    mount["mountPath"].as_str().unwrap_or_default()
}

fn is_plain_path(path: &str) -> bool {
    path.starts_with('/') && path.split('/').all(|part| !matches!(part, "." | ".."))
}

fn overlaps(list: &str, path: &str) -> bool {
    let path = std::path::Path::new(path);
    (list.split(' ').map(std::path::Path::new))
        .any(|listed| path.starts_with(listed) || listed.starts_with(path))
}
