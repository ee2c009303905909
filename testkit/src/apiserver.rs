//! The files and flags of every kube-apiserver that tests start. Paths are relative to its folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::harness::connect;
use crate::local::Pki;
use crate::process::{Server, last_lines};
use crate::{TIMEOUT, testbed, wait_for};

/// Authorizes as a real cluster does.
pub const RBAC: &str = "--client-ca-file=ca.crt --authorization-mode=RBAC \
                        --enable-admission-plugins=OwnerReferencesPermissionEnforcement";
/// For a server on a port of its own, with no nodes.
pub const STANDALONE: &str =
    "--endpoint-reconciler-type=none --service-cluster-ip-range=10.80.0.0/24";

/// Writes the certificates, the static tokens and an administrator's `kubeconfig`.
/// Returns the token of the user `guest`, who has no rights.
pub fn configure(folder: &Path, pki: &Pki, address: &str, names: &[&str]) -> Result<String> {
    let serving = pki.issue("apiserver", names)?;
    for (source, name) in [
        (pki.ca(), "ca.crt"),
        (pki.ca_key(), "ca.key"),
        (serving.cert, "apiserver.crt"),
        (serving.key, "apiserver.key"),
    ] {
        fs::copy(source, folder.join(name))?;
    }
    let [admin, guest] = [(); 2].map(|()| format!("{:032x}", fastrand::u128(..)));
    let tokens = format!("{admin},admin,admin,system:masters\n{guest},guest,guest\n");
    fs::write(folder.join("tokens.csv"), tokens)?;
    let config = kubeconfig(address, &folder.join("ca.crt"), &admin);
    fs::write(folder.join("kubeconfig"), serde_yaml::to_string(&config)?)?;
    replace_account_key(folder)?;
    Ok(guest)
}

/// From the server's next start, no earlier service account token is valid.
pub fn replace_account_key(folder: &Path) -> Result<()> {
    let key = rcgen::KeyPair::generate()?;
    fs::write(folder.join("accounts.key"), key.serialize_pem())?;
    Ok(fs::write(
        folder.join("accounts.pub"),
        key.public_key_pem(),
    )?)
}

pub fn kubeconfig(address: &str, ca: &Path, token: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": {"token": token.trim()}}],
        "clusters": [{"name": "test", "cluster": {
            "server": format!("https://{address}"),
            "certificate-authority": ca,
        }}],
    })
}

/// To be run in a folder that [`configure`] has filled. `flags` override the common ones.
pub fn command(etcd: &str, flags: &str) -> Result<Command> {
    let mut command = testbed::tool("kube-apiserver")?;
    command.args(arguments(etcd, flags));
    Ok(command)
}

pub fn arguments(etcd: &str, flags: &str) -> Vec<String> {
    let common = "--tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key
        --token-auth-file=tokens.csv --service-account-issuer=https://kubernetes.default.svc
        --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
        --enable-priority-and-fairness=false --profiling=false";
    let all = format!("--etcd-servers={etcd} {common} {flags}");
    all.split_whitespace().map(String::from).collect()
}

/// Runs a [`command`] as a child of this process, and waits until a GET of `ready` succeeds.
pub async fn start(folder: &Path, mut command: Command, ready: &str) -> Result<Server> {
    let log = folder.join("kube-apiserver.log");
    command.current_dir(folder);
    let server = Server::spawn(command, &log)?;
    let client = connect(&folder.join("kubeconfig")).await?;
    let answers = || async {
        // `get` takes only a name, with no slash.
        let request = kube::core::Request::new(format!("/{ready}")).list(&Default::default())?;
        Ok(client.request_text(request).await?)
    };
    let waited = wait_for("kube-apiserver", TIMEOUT, answers).await;
    waited.with_context(|| last_lines(&fs::read_to_string(log).unwrap_or_default(), 15))?;
    Ok(server)
}
