//! The manager's command line.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, builder::BoolishValueParser};

use super::{discovery, fleet::FleetFlags, logging::LogFlags, server::BindAddress};
use crate::runtime::{Settings, pod_template::PodOverrides, windows::Window};

const DEFAULT_ETCD_REPOSITORY: &str = "quay.io/coreos/etcd";
/// What kubebuilder's manifests hold until an image is put in.
const PLACEHOLDER_IMAGE: &str = "controller:latest";

/// A Kubernetes operator for etcd. With no role it runs as the manager, which takes these options.
#[derive(Debug, Parser)]
#[command(
    name = "etcd-operator",
    version,
    no_binary_name = true,
    args_override_self = true,
    override_usage = "etcd-operator [ROLE] [OPTIONS]"
)]
pub struct Flags {
    /// Where /metrics is served; 0 turns it off
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080")]
    pub(super) metrics_bind_address: BindAddress,

    /// Serve /metrics over HTTPS, to tokens that Kubernetes allows to get that path
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", action = ArgAction::Set,
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) metrics_secure: bool,

    /// Where /healthz and /readyz are served; 0 turns them off
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8081")]
    pub(super) health_probe_bind_address: BindAddress,

    /// Act only while holding the Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true,
        default_value = "false", default_missing_value = "true", action = ArgAction::Set,
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) leader_elect: bool,

    /// Where the Lease lives [default: the Pod's namespace, else the kubeconfig's]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    /// The cluster's DNS suffix [default: from /etc/resolv.conf, else cluster.local]
    #[arg(long, value_name = "DOMAIN")]
    cluster_domain: Option<String>,

    /// This program's own image, from which snapshots and restores run
    #[arg(long, value_name = "IMAGE", env = "OPERATOR_IMAGE")]
    operator_image: Option<String>,

    /// Where etcd images come from; the tag is v<spec.version> [default: quay.io/coreos/etcd]
    #[arg(long, value_name = "REPOSITORY", env = "ETCD_IMAGE_REPOSITORY")]
    etcd_image_repository: Option<String>,

    /// The release of each minor version, for clusters whose spec.version names no more. It is read
    /// again when it changes
    #[arg(long, value_name = "FILE")]
    etcd_catalog: Option<String>,

    /// When voluntary work may start on clusters that name no window, such as
    /// "0 2 * * 6 3h Europe/Berlin"; repeatable [default: always]
    #[arg(long, value_name = "SCHEDULE DURATION [ZONE]")]
    maintenance_window: Vec<String>,

    /// How many clusters may do voluntary work at once; 0 is no limit
    #[arg(long, value_name = "COUNT", default_value = "0")]
    max_concurrent_rollouts: usize,

    /// What the author of an EtcdCluster may set through podTemplate, and whether spec.image
    #[arg(long, value_name = "LEVEL", default_value = "restricted")]
    pod_overrides: PodOverrides,

    /// Comma-separated namespaces to manage [default: all]
    #[arg(long, value_name = "NAMESPACES", env = "WATCH_NAMESPACE")]
    watch_namespace: Option<String>,

    /// Manage only the EtcdClusters that match this label selector, under a Lease of its own
    #[arg(long, value_name = "SELECTOR")]
    cluster_selector: Option<String>,

    /// Labels of this manager's Pods, by which the clusters' NetworkPolicies admit them
    /// [default: they admit its whole namespace]
    #[arg(long, value_name = "KEY=VALUE,...", env = "POD_LABELS")]
    pod_labels: Option<String>,

    /// [default: $KUBECONFIG, else the Pod's service account, else ~/.kube/config]
    #[arg(long, value_name = "FILE", value_parser = |path: &str| Ok::<_, String>(PathBuf::from(path)))]
    kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    pub(super) logs: LogFlags,

    #[command(flatten)]
    pub(super) fleet: FleetFlags,
}

impl Flags {
    /// Parses `args`, or prints the help (ending in `epilogue`) or the mistake and exits.
    pub fn read(args: Vec<OsString>, epilogue: String) -> Self {
        Self::try_read(args, epilogue).unwrap_or_else(|error| error.exit())
    }

    fn try_read(args: Vec<OsString>, epilogue: String) -> Result<Self, clap::Error> {
        let command = Self::command().after_help(epilogue);
        // Go programs take `-flag` as well as `--flag`.
        let args = args.into_iter().map(|arg| match arg.to_str() {
            Some(text) if text.len() > 2 && text.starts_with('-') && !text.starts_with("--") => {
                format!("-{text}").into()
            }
            _ => arg,
        });
        Self::from_arg_matches(&command.try_get_matches_from(args)?)
    }

    pub(super) fn kubeconfig(&self) -> Option<&Path> {
        let path = self.kubeconfig.as_deref();
        path.filter(|path| !path.as_os_str().is_empty())
    }

    pub(super) fn lease_namespace(&self) -> Option<&str> {
        given(&self.leader_election_namespace)
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let operator_image = given(&self.operator_image);
        ensure!(
            operator_image != Some(PLACEHOLDER_IMAGE),
            "the operator image is the placeholder {PLACEHOLDER_IMAGE:?}, from which no snapshot or \
             restore could run; set --operator-image or OPERATOR_IMAGE to this program's image"
        );
        let repository = given(&self.etcd_image_repository).unwrap_or(DEFAULT_ETCD_REPOSITORY);
        let repository = repository.trim_end_matches('/');
        let image_name = repository.rsplit('/').next().unwrap_or_default();
        ensure!(
            !image_name.contains([':', '@']) && !repository.contains("://"),
            "--etcd-image-repository {repository:?} must have no scheme, tag or digest, like \
             {DEFAULT_ETCD_REPOSITORY}; the tag comes from each cluster's spec.version"
        );
        let cluster_domain = match given(&self.cluster_domain) {
            Some(domain) => domain.trim_matches('.').to_ascii_lowercase(),
            None => discovery::cluster_domain(),
        };
        ensure!(
            cluster_domain.split('.').all(is_dns_label),
            "the cluster domain {cluster_domain:?} is not a DNS name; set --cluster-domain to one \
             like cluster.local"
        );
        let windows = (self.maintenance_window.iter()).filter(|line| !line.trim().is_empty());
        let windows = windows.map(|line| {
            Window::parse(line).with_context(|| format!("--maintenance-window {line:?}"))
        });
        Ok(Settings {
            etcd_catalog: given(&self.etcd_catalog).map(Into::into),
            windows: windows.collect::<Result<_>>()?,
            max_concurrent_rollouts: Some(self.max_concurrent_rollouts).filter(|it| *it > 0),
            cluster_domain,
            operator_image: operator_image.map(Into::into),
            etcd_image_repository: repository.into(),
            pod_overrides: self.pod_overrides,
            namespaces: self.namespaces()?,
            cluster_selector: given(&self.cluster_selector).map(Into::into),
            instance: discovery::host_name(),
            namespace: discovery::pod_namespace(),
            pod_labels: self.pod_labels()?,
        })
    }

    fn pod_labels(&self) -> Result<BTreeMap<String, String>> {
        let pairs = given(&self.pod_labels).unwrap_or_default().split(',');
        let is_word = |word: &str| {
            word.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        };
        let label = |pair: &str| match pair.split_once('=').map(|(k, v)| (k.trim(), v.trim())) {
            Some((key, value)) if !key.is_empty() && is_word(key) && is_word(value) => {
                Ok((key.into(), value.into()))
            }
            _ => {
                bail!("{pair:?} in --pod-labels is no label; write KEY=VALUE, with commas between")
            }
        };
        pairs
            .filter(|pair| !pair.trim().is_empty())
            .map(label)
            .collect()
    }

    fn namespaces(&self) -> Result<Vec<String>> {
        let list = given(&self.watch_namespace).unwrap_or_default();
        let names = list.split(',').map(str::trim).filter(|n| !n.is_empty());
        let mut names: Vec<_> = names.collect();
        let mut all = names.iter().copied().chain(self.lease_namespace());
        if let Some(bad) = all.find(|name| !is_dns_label(name)) {
            bail!(
                "{bad:?} is not a namespace's name (lower-case letters, digits and hyphens); \
                 separate several with commas"
            );
        }
        names.sort_unstable();
        names.dedup();
        Ok(names.into_iter().map(Into::into).collect())
    }
}

/// Charts render an unset value as an empty string.
pub(super) fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(str::trim).filter(|v| !v.is_empty())
}

pub(super) fn is_dns_label(label: &str) -> bool {
    let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-');
    (1..=63).contains(&label.len()) && label.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(args: &[&str]) -> Flags {
        Flags::try_read(args.iter().map(Into::into).collect(), String::new()).unwrap()
    }

    #[test]
    fn takes_go_spellings() {
        assert!(!read(&[]).leader_elect);
        for yes in ["--leader-elect", "-leader-elect", "-leader-elect=T"] {
            assert!(read(&[yes]).leader_elect);
            assert!(!read(&[yes, "--leader-elect=false"]).leader_elect);
        }
        assert_eq!(read(&["-kubeconfig", "k"]).kubeconfig(), Some("k".as_ref()));
        assert_eq!(read(&["--kubeconfig="]).kubeconfig(), None);
    }

    #[test]
    fn a_fleet_is_off_unless_asked_for_in_full() {
        let site = |args: &[&str]| read(args).fleet.site("n").map(|site| site.map(|s| s.name));
        let (name, file) = ("--site-name= east\n", "--hub-bootstrap-kubeconfig=k");
        assert_eq!(site(&["--site-name="]).unwrap(), None);
        assert_eq!(site(&[name, file]).unwrap().unwrap(), "east");
        for bad in [
            &[name][..],
            &[file],
            &["--site-name=a/b", file],
            &["--site-name=a-", file],
        ] {
            assert!(site(bad).unwrap_err().to_string().contains("--site-name"));
        }
        assert!(read(&[]).fleet.hub().unwrap().is_none());
        assert!(
            read(&["--hub", "--hub-lease-duration=1s"])
                .fleet
                .hub()
                .is_err()
        );
        let hub = read(&["--hub", "--hub-drivers=Token, token"]).fleet.hub();
        assert_eq!(hub.unwrap().unwrap().drivers, [crate::api::Driver::Token]);
    }

    #[test]
    fn tidies_values_and_reads_empty_ones_as_unset() {
        let flags = read(&[
            "--watch-namespace= b, a,,b\n",
            "--cluster-domain=.Cozy.Local.",
            "--etcd-image-repository=mirror:5000/etcd/",
            "--operator-image=",
            "--cluster-selector= ",
            "--pod-labels=a.io/b = c,\n",
        ]);
        let settings = flags.settings().unwrap();
        assert_eq!(settings.namespaces, ["a", "b"]);
        assert_eq!(settings.cluster_domain, "cozy.local");
        assert_eq!(settings.etcd_image_repository, "mirror:5000/etcd");
        assert_eq!(settings.operator_image, None);
        assert_eq!(settings.cluster_selector, None);
        assert_eq!(settings.pod_labels, [("a.io/b".into(), "c".into())].into());
        assert!(read(&["--pod-labels=a!=b"]).settings().is_err());
        let settings = read(&["--etcd-image-repository="]).settings().unwrap();
        assert_eq!(settings.etcd_image_repository, "quay.io/coreos/etcd");
    }
}
