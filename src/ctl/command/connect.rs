//! `connect`: a local port to the cluster, and the variables with which etcdctl uses it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::Permissions,
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use crate::{
    api::names,
    ctl::{
        Exit,
        client::{Cluster, Destination, Tunnel},
        options::{Options, Which},
        term,
    },
};

const PASSWORD: &str = "ETCDCTL_PASSWORD";

#[derive(Args)]
pub struct Connect {
    #[command(flatten)]
    which: Which,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Run this with the variables set, such as: -- etcdctl get --prefix /
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Connect {
    pub async fn run(self, options: &Options) -> Result<()> {
        let cluster = Cluster::open(options, self.which.cluster.as_deref()).await?;
        let (link, status) = cluster.best().await?;
        let pod = cluster.pod(&link.pod).context("the member has no Pod")?;
        let mut security = cluster.security(pod).await?;
        if status.leader.is_none() {
            // A login needs a quorum, and etcdctl would wait for it before any request.
            security.login = None;
            term::warn(&format!(
                "{} has no leader, so this goes to {} alone, without a login; only its status and serializable reads work",
                cluster.name, link.pod
            ));
        }
        let to = match &cluster.chosen {
            Some(pod) => Destination::Pod(pod.clone()),
            None if status.leader.is_none() => Destination::Pod(link.pod.clone()),
            None => Destination::Cluster(cluster.name.clone()),
        };
        let local = self.port.unwrap_or(0);
        let tunnel = Tunnel::open(&cluster.kube, to, names::CLIENT_PORT, local).await?;
        let port = tunnel.address.port();

        let mut private = tempfile::Builder::new();
        let private = private
            .prefix("kubectl-etcd-")
            .permissions(Permissions::from_mode(0o700));
        let folder = private
            .tempdir()
            .context("make a folder for the keys; set TMPDIR")?;
        let save = |name: &str, content: &[u8]| {
            let path = folder.path().join(name);
            std::fs::write(&path, content).map(|()| path.display().to_string())
        };
        // Members' certificates cover localhost, and not always its address.
        let origin = if security.tls.is_some() {
            "https://localhost"
        } else {
            "http://127.0.0.1"
        };
        let mut variables = BTreeMap::from([("ETCDCTL_ENDPOINTS", format!("{origin}:{port}"))]);
        let tls = security.tls.unwrap_or_default();
        if let Some(ca) = &tls.ca {
            variables.insert("ETCDCTL_CACERT", save("ca.crt", ca)?);
        }
        if let Some(identity) = &tls.identity {
            variables.insert("ETCDCTL_CERT", save("tls.crt", &identity.cert)?);
            variables.insert("ETCDCTL_KEY", save("tls.key", &identity.key)?);
        }
        variables.extend(
            security
                .login
                .as_ref()
                .map(|login| ("ETCDCTL_USER", login.user.clone())),
        );
        let password = security.login.map(|login| login.password);

        let mut last_error = tunnel.last_error.clone();
        let log_errors = async {
            while last_error.changed().await.is_ok() {
                last_error
                    .borrow()
                    .iter()
                    .for_each(|cause| term::warn(cause));
            }
            Ok(())
        };
        let Some((program, arguments)) = self.command.split_first() else {
            // The password stays off the screen and out of the shell's history.
            let file = password
                .map(|text| save("password", text.as_bytes()))
                .transpose()?;
            let exports = variables
                .iter()
                .map(|(name, value)| format!("export {name}={}", quoted(value)));
            let login = file
                .iter()
                .map(|file| format!("export {PASSWORD}=\"$(cat {})\"", quoted(file)));
            let script = Vec::from_iter(exports.chain(login)).join("\n");
            term::show(
                options,
                &json!({"variables": variables, "passwordFile": file}),
                script,
            )?;
            term::info(
                "# Paste these into another shell. Ctrl-C closes the port and deletes the keys.",
            );
            return log_errors.await;
        };
        let mut command = tokio::process::Command::new(program);
        // Settings for another cluster must not mix with these.
        for name in ["CACERT", "CERT", "KEY", "USER", "PASSWORD"] {
            command.env_remove(format!("ETCDCTL_{name}"));
        }
        command.args(arguments).envs(variables).kill_on_drop(true);
        let running = command.envs(password.map(|text| (PASSWORD, text))).status();
        let status = tokio::select! {
            status = running => status.with_context(|| format!("cannot run {program:?}"))?,
            ended = log_errors => return ended,
        };
        match status.code().or(status.signal().map(|signal| 128 + signal)) {
            Some(0) => Ok(()),
            code => Err(Exit(code.unwrap_or(1) as u8).into()),
        }
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
