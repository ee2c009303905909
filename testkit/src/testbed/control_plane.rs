//! All that runs in the hub.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::network::{self, API_SERVICE_ADDRESS, HUB_ADDRESS, SERVICE_RANGE};
use super::{daemon, kubectl, retry, s3, state_dir};
use crate::apiserver::{self, RBAC};
use crate::local::Pki;
use crate::tools::{self, Release};

/// Set as kubeadm sets it, so misses and answers are cached for as long as on users' clusters.
const COREFILE: &str = "\
.:53 {
    errors
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        kubeconfig kubeconfig test
        pods insecure
        ttl 30
    }
    cache 30
}
";

pub fn configure() -> Result<()> {
    let state = state_dir();
    let names = [HUB_ADDRESS, API_SERVICE_ADDRESS, "kubernetes.default.svc"];
    apiserver::configure(&state, &Pki::new()?, &format!("{HUB_ADDRESS}:6443"), &names)?;
    fs::write(state.join("Corefile"), COREFILE)?;
    // A copy, since the original may be rebuilt or removed while the testbed runs.
    fs::copy(std::env::current_exe()?, state.join("xtask"))?;
    Ok(())
}

/// Starts each part that is not running. Paths are relative to the state folder.
pub fn start() -> Result<()> {
    let etcd = tools::etcd(Release::Middle)?.etcd();
    run(
        "etcd",
        &etcd,
        "--data-dir=etcd --unsafe-no-fsync --log-level=warn",
    )?;
    start_api_server()?;
    let client = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
                  --kube-api-qps=200 --kube-api-burst=400";
    let controllers = format!(
        "{client} --root-ca-file=ca.crt --service-account-private-key-file=accounts.key
         --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key
         --flex-volume-plugin-dir=flex --node-monitor-grace-period=40s"
    );
    run(
        "controllers",
        "kube-controller-manager".as_ref(),
        &controllers,
    )?;
    run("scheduler", "kube-scheduler".as_ref(), client)?;
    run("coredns", "coredns".as_ref(), "-conf Corefile")?;
    let mut provisioner = Command::new(state_dir().join("xtask"));
    provisioner.args(["testbed", "provision"]);
    provisioner.env("ETCD_TESTBED_HOME", tools::home());
    daemon::start("provisioner", &network::hub(), &provisioner)?;
    start_store()
}

fn run(name: &str, program: &Path, flags: &str) -> Result<bool> {
    let mut command = Command::new(program);
    daemon::start(
        name,
        &network::hub(),
        command.args(flags.split_whitespace()),
    )
}

pub fn start_api_server() -> Result<()> {
    let flags = format!(
        "{RBAC} --advertise-address={HUB_ADDRESS} --service-cluster-ip-range={SERVICE_RANGE}
         --kubelet-preferred-address-types=InternalIP"
    );
    let command = apiserver::command("http://127.0.0.1:2379", &flags)?;
    if daemon::start("apiserver", &network::hub(), &command)? {
        retry("the API server", || kubectl(&["get", "--raw=/readyz"]))?;
    }
    Ok(())
}

pub fn start_store() -> Result<()> {
    let minio = s3().server(&state_dir().join("minio"))?;
    daemon::start("minio", &network::hub(), &minio).map(drop)
}
