//! etcd's settings, from its arguments and its environment.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod};
use serde_json::{Value, json};

use super::Losses;
use crate::ctl::client::Kube;

/// The operator sets these to the same effect.
const REPLACED: &[&str] = &[
    "advertise-client-urls",
    "auto-tls",
    "cert-file",
    "client-cert-auth",
    "config-file",
    "data-dir",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "key-file",
    "listen-client-urls",
    "listen-metrics-urls",
    "listen-peer-urls",
    "name",
    "peer-auto-tls",
    "peer-cert-file",
    "peer-client-cert-auth",
    "peer-key-file",
    "peer-trusted-ca-file",
    "trusted-ca-file",
    "wal-dir",
];

/// Every argument is a flag, but a variable may be a start script's, and hold a password. So
/// only these are taken from the environment.
const TUNABLES: &[&str] = &[
    "auth-token",
    "auth-token-ttl",
    "auto-compaction-mode",
    "auto-compaction-retention",
    "backend-batch-interval",
    "backend-batch-limit",
    "backend-bbolt-freelist-type",
    "bcrypt-cost",
    "cipher-suites",
    "client-cert-allowed-hostname",
    "client-crl-file",
    "cors",
    "election-timeout",
    "enable-grpc-gateway",
    "enable-pprof",
    "enable-v2",
    "feature-gates",
    "grpc-keepalive-interval",
    "grpc-keepalive-min-time",
    "grpc-keepalive-timeout",
    "heartbeat-interval",
    "host-whitelist",
    "log-format",
    "log-level",
    "logger",
    "max-concurrent-streams",
    "max-request-bytes",
    "max-snapshots",
    "max-txn-ops",
    "max-wals",
    "metrics",
    "peer-cert-allowed-cn",
    "peer-cert-allowed-hostname",
    "peer-crl-file",
    "pre-vote",
    "quota-backend-bytes",
    "snapshot-count",
    "tls-max-version",
    "tls-min-version",
    "v2-deprecation",
];

pub type Environment = BTreeMap<String, String>;

#[derive(Default)]
pub struct Flags {
    values: BTreeMap<String, String>,
    /// The names of the other variables.
    foreign: Vec<String>,
}

impl Flags {
    /// Words that are no flag or value are skipped, so that a script can be read too.
    pub fn read(words: &[String], environment: &Environment) -> Self {
        let mut flags = Self::default();
        for (name, value) in environment.iter().filter(|(_, value)| !value.is_empty()) {
            let flag = name.strip_prefix("ETCD_").unwrap_or_default();
            let flag = flag.to_lowercase().replace('_', "-");
            let known = REPLACED.contains(&&*flag) || TUNABLES.contains(&&*flag);
            match known || flag.starts_with("experimental-") {
                true => drop(flags.values.insert(flag, value.clone())),
                false => flags.foreign.push(name.clone()),
            }
        }
        let is_flag = |word: &str| word.starts_with('-') && word.parse::<i64>().is_err();
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if !is_flag(word) {
                continue;
            }
            let word = word.trim_start_matches('-');
            let (flag, value) = word.split_once('=').unwrap_or_else(|| {
                (
                    word,
                    words
                        .next_if(|next| !is_flag(next))
                        .map_or("true", |next| next),
                )
            });
            flags.values.insert(flag.into(), value.into());
        }
        flags
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        let value = self.values.get(flag)?;
        Some(value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, flag: &str) -> bool {
        matches!(
            self.get(flag),
            Some("1" | "t" | "T" | "true" | "TRUE" | "True")
        )
    }

    pub fn urls(&self, flag: &str) -> Vec<url::Url> {
        let list = self.get(flag).unwrap_or_default().split(',');
        list.filter_map(|url| url.trim().parse().ok()).collect()
    }

    /// As `spec.options`.
    pub fn options(&self, losses: &mut Losses) -> Value {
        let mut options = json!({});
        for (flag, value) in &self.values {
            let owned = ["-urls", "-file"].iter().any(|end| flag.ends_with(end))
                || ["discovery", "proxy", "log-output"]
                    .iter()
                    .any(|start| flag.starts_with(start))
                || matches!(&**flag, "force-new-cluster" | "strict-reconfig-check");
            let number = || json!(value.parse::<i64>().ok());
            match &**flag {
                _ if REPLACED.contains(&&**flag) || value.is_empty() => {}
                _ if value.starts_with('/') || value.contains("=/") => {
                    losses.push(format!("the flag --{flag}, since it names a file"));
                }
                _ if owned => losses.push(format!("the flag --{flag}, which the operator owns")),
                "log-format" | "logger" if !matches!(&**value, "json" | "zap") => {
                    losses.push(format!(
                        "the flag --{flag}={value}: the operator reads why a member crashed from JSON logs"
                    ));
                }
                // Each is the default where it exists, and stops etcd 3.6 from starting.
                "enable-v2" if !self.is_on(flag) => {}
                "v2-deprecation" if value == "not-yet" => {}
                "quota-backend-bytes" => options["quotaBackendBytes"] = number(),
                "snapshot-count" => options["snapshotCount"] = number(),
                "auto-compaction-mode" => options["autoCompactionMode"] = json!(value),
                "auto-compaction-retention" => options["autoCompactionRetention"] = json!(value),
                _ => options["extraArgs"][flag] = json!(value),
            }
        }
        if !self.foreign.is_empty() {
            losses.push(format!("the variables {}", self.foreign.join(", ")));
        }
        options
    }
}

/// A container's variables, as the kubelet would set them now.
pub async fn environment(kube: &Kube, pod: &Pod, container: &Container) -> Result<Environment> {
    let entries = async |map: Option<&str>, secret: Option<&str>| {
        anyhow::Ok(match (map, secret) {
            (Some(map), _) => {
                let map = kube.find::<ConfigMap>(map).await?;
                map.and_then(|map| map.typed.data).unwrap_or_default()
            }
            (_, Some(secret)) => {
                let entries = kube.secret(secret).await?.unwrap_or_default().into_iter();
                let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
                entries.map(|(key, bytes)| (key, text(bytes))).collect()
            }
            _ => Environment::new(),
        })
    };
    let mut all = Environment::new();
    for source in container.env_from.iter().flatten() {
        let found = entries(
            source.config_map_ref.as_ref().map(|it| &*it.name),
            source.secret_ref.as_ref().map(|it| &*it.name),
        );
        let prefix = source.prefix.as_deref().unwrap_or_default();
        all.extend(
            (found.await?.into_iter()).map(|(key, value)| (format!("{prefix}{key}"), value)),
        );
    }
    for variable in container.env.iter().flatten() {
        let from = variable.value_from.clone().unwrap_or_default();
        let value = if let Some(field) = from.field_ref {
            let (pod, path) = (
                json!(pod),
                format!("/{}", field.field_path.replace('.', "/")),
            );
            pod.pointer(&path).and_then(Value::as_str).map(Into::into)
        } else if let Some(it) = from.config_map_key_ref {
            entries(Some(&it.name), None).await?.remove(&it.key)
        } else if let Some(it) = from.secret_key_ref {
            entries(None, Some(&it.name)).await?.remove(&it.key)
        } else {
            variable.value.as_ref().map(|value| expand(value, &all))
        };
        all.insert(variable.name.clone(), value.unwrap_or_default());
    }
    Ok(all)
}

/// A container's command, and whether that is etcd itself. A script is cut into words.
pub fn declared(container: &Container, environment: &Environment) -> (Vec<String>, bool) {
    let words = container.command.iter().chain(&container.args).flatten();
    let words = Vec::from_iter(words.map(|word| expand(word, environment)));
    if words
        .first()
        .is_some_and(|program| program.rsplit('/').next() == Some("etcd"))
    {
        return (words, true);
    }
    let pieces = words.iter().flat_map(|word| word.split_whitespace());
    let pieces = pieces.map(|piece| piece.replace(['"', '\'', '\\'], ""));
    (pieces.filter(|piece| !piece.is_empty()).collect(), false)
}

/// Kubernetes' `$(NAME)`, where `$$` is a dollar.
pub fn expand(text: &str, environment: &Environment) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let reference = after
            .strip_prefix('(')
            .and_then(|inner| inner.split_once(')'));
        let known = reference.and_then(|(name, tail)| Some((&**environment.get(name)?, tail)));
        let (value, tail) = known.unwrap_or(("$", after.strip_prefix('$').unwrap_or(after)));
        expanded.extend([before, value]);
        rest = tail;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_in_every_spelling_and_no_password_is_repeated() {
        let environment = [
            ("POD", "c-0"),
            ("ETCD_MAX_TXN_OPS", "512"),
            ("ETCD_SNAPSHOT_COUNT", "7"),
            ("ETCD_ROOT_PASSWORD", "hunter2"),
            ("ETCD_AUTH_TOKEN", "jwt,priv-key=/keys/jwt.pem"),
        ];
        let environment = environment
            .map(|(k, v)| (k.to_owned(), v.to_owned()))
            .into();
        let script = "exec etcd --name \"$(POD)\" \\\r\n -data-dir=/d/$$(POD)$(NONE) --pre-vote --log-outputs stdout --max-wals -1";
        let container = serde_json::from_value(json!({"args": [script]})).unwrap();
        let (words, direct) = declared(&container, &environment);
        let flags = Flags::read(&words, &environment);
        assert!(!direct && flags.is_on("pre-vote"));
        assert_eq!(flags.get("name"), Some("c-0"));
        assert_eq!(flags.get("data-dir"), Some("/d/$(POD)$(NONE)"));

        let mut losses = Losses::new();
        let extra = json!({"max-txn-ops": "512", "max-wals": "-1", "pre-vote": "true"});
        assert_eq!(
            flags.options(&mut losses),
            json!({"snapshotCount": 7, "extraArgs": extra})
        );
        assert_eq!(
            losses,
            [
                "the flag --auth-token, since it names a file",
                "the flag --log-outputs, which the operator owns",
                "the variables ETCD_ROOT_PASSWORD, POD",
            ]
        );
    }

    /// What `extraArgs` gets of one setting, and what is listed as lost. It must not matter
    /// whether that was a flag or a variable.
    fn carried(flag: &str, value: &str) -> (Value, Losses) {
        let variable = format!("ETCD_{}", flag.to_uppercase().replace('-', "_"));
        let [as_flag, as_variable] = [
            Flags::read(&[format!("--{flag}={value}")], &Environment::new()),
            Flags::read(&[], &[(variable, value.to_owned())].into()),
        ]
        .map(|flags| {
            let mut losses = Losses::new();
            (
                flags.options(&mut losses)["extraArgs"][flag].clone(),
                losses,
            )
        });
        assert_eq!(as_flag, as_variable);
        as_flag
    }

    #[test]
    fn limits_on_callers_are_read_from_variables_too() {
        for flag in [
            "client-cert-allowed-hostname",
            "peer-cert-allowed-hostname",
            "cors",
            "host-whitelist",
        ] {
            assert_eq!(carried(flag, "a.example").0, "a.example");
        }
        for flag in ["client-crl-file", "peer-crl-file"] {
            assert!(carried(flag, "/crl.pem").1[0].contains(flag));
        }
    }

    #[test]
    fn only_json_logs_carry_over() {
        for (flag, json, text) in [
            ("log-format", "json", "console"),
            ("logger", "zap", "capnslog"),
        ] {
            let (kept, losses) = carried(flag, text);
            assert!(kept.is_null() && losses[0].contains(flag), "{kept}");
            assert_eq!(carried(flag, json), (json.into(), Losses::new()));
        }
    }

    #[test]
    fn the_v2_api_carries_over_only_if_it_is_on() {
        for off in ["false", "0", "False"] {
            assert_eq!(carried("enable-v2", off), (Value::Null, Losses::new()));
        }
        assert_eq!(carried("enable-v2", "true").0, "true");
    }

    #[test]
    fn the_v2_deprecation_stage_that_later_releases_refuse_is_dropped() {
        let dropped = carried("v2-deprecation", "not-yet");
        assert_eq!(dropped, (Value::Null, Losses::new()));
        assert_eq!(carried("v2-deprecation", "write-only").0, "write-only");
    }
}
