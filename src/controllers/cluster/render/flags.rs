//! etcd's command line, in the spelling of each version.

use crate::{
    api::{CompactionMode, Version, names},
    controllers::cluster::model::{ClusterState, MemberState, Spec},
};
use std::collections::BTreeMap;

/// The flags that lost their `experimental-` prefix in 3.6, and have no such form in 3.7.
const PROMOTED: &[&str] = &[
    "bootstrap-defrag-threshold-megabytes",
    "compact-hash-check-time",
    "compaction-batch-limit",
    "compaction-sleep-interval",
    "corrupt-check-time",
    "distributed-tracing-address",
    "distributed-tracing-instance-id",
    "distributed-tracing-sampling-rate",
    "distributed-tracing-service-name",
    "downgrade-check-time",
    "enable-distributed-tracing",
    "memory-mlock",
    "peer-skip-client-san-verification",
    "snapshot-catchup-entries",
    "warning-apply-duration",
    "warning-unary-request-duration",
    "watch-progress-notify-interval",
];

/// The switches that became feature gates in 3.6, and are no flags in 3.7.
const GATES: [(&str, &str); 6] = [
    ("compact-hash-check-enabled", "CompactHashCheck"),
    ("enable-lease-checkpoint", "LeaseCheckpoint"),
    ("enable-lease-checkpoint-persist", "LeaseCheckpointPersist"),
    ("initial-corrupt-check", "InitialCorruptCheck"),
    ("stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"),
    (
        "txn-mode-write-with-shared-buffer",
        "TxnModeWriteWithSharedBuffer",
    ),
];

pub fn command(spec: &Spec, state: &ClusterState, member: &MemberState) -> Vec<String> {
    let (version, options) = (member.template.version(), &member.template.settings.options);
    let (client, peer) = (
        member.template.tls.client_scheme(),
        member.template.tls.peer_scheme(),
    );
    let listen = |scheme, port| format!("{scheme}://0.0.0.0:{port}");
    let mut flags = BTreeMap::from(
        [
            ("name", member.name.clone()),
            (
                "data-dir",
                spec.origin(&member.name).data_dir(names::DATA_DIR),
            ),
            ("initial-cluster-token", state.token.clone()),
            ("initial-advertise-peer-urls", spec.peer_url_of(member)),
            (
                "advertise-client-urls",
                format!(
                    "{client}://{}:{}",
                    spec.host(&member.name),
                    names::CLIENT_PORT
                ),
            ),
            // Go listens on IPv6 too when it is given 0.0.0.0.
            ("listen-client-urls", listen(client, names::CLIENT_PORT)),
            ("listen-peer-urls", listen(peer, names::PEER_PORT)),
            ("listen-metrics-urls", listen("http", names::METRICS_PORT)),
        ]
        .map(|(flag, value)| (flag.to_owned(), value)),
    );
    let tls = super::tls::flags(spec, member).into_iter();
    flags.extend(tls.map(|(flag, value)| (spelling(flag, version), value)));
    let legacy = version < Version::new(3, 5, 0);
    let optional = [
        ("logger", legacy.then(|| "zap".into())),
        ("pre-vote", legacy.then(|| "true".into())),
        (
            "quota-backend-bytes",
            options.quota_backend_bytes.map(|bytes| bytes.to_string()),
        ),
        (
            "auto-compaction-retention",
            options.auto_compaction_retention.clone(),
        ),
        (
            "snapshot-count",
            options.snapshot_count.map(|count| count.to_string()),
        ),
        (
            "auto-compaction-mode",
            options.auto_compaction_mode.map(|mode| match mode {
                CompactionMode::Periodic => "periodic".into(),
                CompactionMode::Revision => "revision".into(),
            }),
        ),
    ];
    flags.extend(
        optional
            .into_iter()
            .filter_map(|(flag, value)| Some((flag.into(), value?))),
    );
    // Clients that watch gRPC's health service then skip a member while it is defragmented.
    if version >= Version::new(3, 5, 16) {
        let flag = "experimental-stop-grpc-service-on-defrag";
        flags.insert(flag.into(), "true".into());
    }
    flags.extend(
        options
            .extra_args
            .iter()
            // The cause of a crash is read from a log in JSON.
            .filter(|(flag, _)| !["logger", "log-format"].contains(&flag.as_str()))
            .map(|(flag, value)| (spelling(flag, version), value.clone())),
    );
    if version >= Version::new(3, 6, 0) {
        // It is off by now, or the planner would have refused the upgrade.
        flags.remove("enable-v2");
        fold_into_gates(&mut flags);
    }
    if state.maintenance.unchecked.contains(&member.name) {
        skip_initial_check(&mut flags);
    }

    // Kubernetes would expand $(NAME) in a user's value.
    let arguments = flags
        .iter()
        .map(|(flag, value)| match value.trim_end_matches(['\r', '\n']) {
            "" => format!("--{flag}"),
            value => format!("--{flag}={}", value.replace('$', "$$")),
        });
    ["etcd".into()].into_iter().chain(arguments).collect()
}

/// Either spelling works with every version, so that an upgrade needs no second edit.
fn spelling(flag: &str, version: Version) -> String {
    let plain = flag.strip_prefix("experimental-").unwrap_or(flag);
    let plain_from = match plain {
        "backend-bbolt-freelist-type" => Version::new(3, 5, 0),
        _ if PROMOTED.contains(&plain) => Version::new(3, 6, 0),
        _ => return flag.into(),
    };
    match version < plain_from {
        true => format!("experimental-{plain}"),
        false => plain.into(),
    }
}

fn skip_initial_check(flags: &mut BTreeMap<String, String>) {
    flags.remove("experimental-initial-corrupt-check");
    if let Some(gates) = flags.get_mut("feature-gates") {
        let others = gates
            .split(',')
            .filter(|gate| !gate.starts_with("InitialCorruptCheck"));
        *gates = Vec::from_iter(others).join(",");
    }
}

/// A gate that `feature-gates` already names keeps its value there.
fn fold_into_gates(flags: &mut BTreeMap<String, String>) {
    let given = flags.remove("feature-gates").unwrap_or_default();
    let given = given.split(',').map(str::trim).filter(|it| !it.is_empty());
    let mut gates = Vec::from_iter(given.map(String::from));
    for (flag, gate) in GATES {
        let Some(value) = flags.remove(&format!("experimental-{flag}")) else {
            continue;
        };
        let named = |entry: &String| entry.split('=').next().map(str::trim) == Some(gate);
        if !gates.iter().any(named) {
            let value = Some(value.trim()).filter(|value| !value.is_empty());
            gates.push(format!("{gate}={}", value.unwrap_or("true")));
        }
    }
    flags.insert("feature-gates".into(), gates.join(","));
}

/// `/readyz` ignores a full quota, under which reads still work.
pub fn readiness_path(version: Version) -> &'static str {
    let since = if version.minor == 4 {
        Version::new(3, 4, 29)
    } else {
        Version::new(3, 5, 11)
    };
    // An alarm is the whole cluster's, and under either kind it still serves reads.
    if version >= since {
        "/readyz?exclude=data_corruption"
    } else {
        "/health?exclude=NOSPACE&exclude=CORRUPT"
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controllers::cluster::model::Template;

    #[test]
    fn switches_join_the_users_gates() {
        let flags = |pairs: &[(&str, &str)]| {
            BTreeMap::from_iter(pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())))
        };
        let mut written = flags(&[
            ("feature-gates", "LeaseCheckpointPersist=false\n"),
            ("experimental-enable-lease-checkpoint", ""),
            ("experimental-enable-lease-checkpoint-persist", "true"),
            ("experimental-stop-grpc-service-on-defrag", "false"),
            ("max-txn-ops", "512"),
        ]);
        fold_into_gates(&mut written);
        let gates =
            "LeaseCheckpointPersist=false,LeaseCheckpoint=true,StopGRPCServiceOnDefrag=false";
        assert_eq!(
            written,
            flags(&[("feature-gates", gates), ("max-txn-ops", "512")])
        );
    }

    fn arguments(version: &str, extra: serde_json::Value, unchecked: bool) -> String {
        let mut state =
            ClusterState::parse(include_str!("../../../../testdata/roster-v1.json")).unwrap();
        let settings = serde_json::json!({"version": version, "options": {"extraArgs": extra}});
        let mut member = state.members[0].clone();
        member.template = Template::new(serde_json::from_value(settings).unwrap());
        state
            .maintenance
            .unchecked
            .extend(unchecked.then(|| member.name.clone()));
        command(&Spec::default(), &state, &member).join(" ")
    }

    #[test]
    fn flags_that_would_stop_a_member_or_hide_why_are_left_out() {
        use serde_json::json;
        let old = arguments(
            "3.4.23",
            json!({"logger": "capnslog", "enable-v2": "false"}),
            false,
        );
        assert!(old.contains("--logger=zap") && old.contains("--enable-v2=false"));
        let new = arguments(
            "3.6.14",
            json!({"log-format": "console", "enable-v2": "false"}),
            false,
        );
        assert!(!new.contains("log-format") && !new.contains("enable-v2"));
        for (version, extra) in [
            (
                "3.5.30",
                json!({"experimental-initial-corrupt-check": "true"}),
            ),
            ("3.6.14", json!({"experimental-initial-corrupt-check": ""})),
            (
                "3.7.1",
                json!({"feature-gates": "LeaseCheckpoint=true, InitialCorruptCheck=true"}),
            ),
        ] {
            let checks = |unchecked| {
                arguments(version, extra.clone(), unchecked)
                    .to_lowercase()
                    .contains("corrupt")
            };
            assert!(checks(false) && !checks(true), "{version}");
        }
    }

    #[test]
    fn flags_follow_the_version() {
        for written in ["corrupt-check-time", "experimental-corrupt-check-time"] {
            assert_eq!(
                spelling(written, Version::new(3, 5, 30)),
                "experimental-corrupt-check-time"
            );
            assert_eq!(
                spelling(written, Version::new(3, 7, 1)),
                "corrupt-check-time"
            );
        }
        let freelist = "experimental-backend-bbolt-freelist-type";
        assert_eq!(spelling(freelist, Version::new(3, 4, 23)), freelist);
        assert_eq!(
            spelling(freelist, Version::new(3, 5, 16)),
            "backend-bbolt-freelist-type"
        );
        assert_eq!(
            spelling("max-txn-ops", Version::new(3, 4, 23)),
            "max-txn-ops"
        );
    }
}
