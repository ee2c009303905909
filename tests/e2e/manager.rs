//! The manager as a process, against the real API server.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use testkit::{
    TIMEOUT,
    harness::{self, Harness},
    testbed::{self, Access},
    wait_for,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

const LEASE: &str = "aa20b3a9.etcd-operator.cozystack.io";

/// A manager outside any Pod, so that a test can signal it. Killed on drop.
pub struct Manager {
    child: Child,
    log: NamedTempFile,
}

impl Manager {
    pub fn start(t: &Harness, kubeconfig: &Path, flags: &[&str]) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let child = Command::new(env!("CARGO_BIN_EXE_etcd-operator"))
            .env_clear()
            .args(["--leader-elect", "--zap-encoder=json"])
            .args([
                "--metrics-bind-address=127.0.0.1:0",
                "--health-probe-bind-address=:0",
            ])
            .args([
                "--watch-namespace",
                &t.name,
                "--leader-election-namespace",
                &t.name,
            ])
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(flags)
            .stderr(log.reopen()?)
            .spawn()?;
        Ok(Self { child, log })
    }

    /// Waits for the first line whose message holds `text`.
    pub async fn logs(&self, text: &str) -> Result<Value> {
        wait_for(&format!("the log to say {text:?}"), TIMEOUT, || async {
            let log = fs::read_to_string(&self.log)?;
            let lines = log.lines().map(serde_json::from_str::<Value>);
            let mut lines = lines.collect::<Result<Vec<_>, _>>()?.into_iter();
            let says = |line: &Value| line["message"].as_str().is_some_and(|m| m.contains(text));
            lines.find(says).context(log)
        })
        .await
    }

    async fn time_of(&self, text: &str) -> Result<Timestamp> {
        Ok(serde_json::from_value(
            self.logs(text).await?["timestamp"].take(),
        )?)
    }

    pub async fn get(&self, listener: &str, path: &str) -> Result<String> {
        let line = self.logs(&format!("serving {listener}")).await?;
        let address: SocketAddr = serde_json::from_value(line["address"].clone())?;
        testkit::http::reply(&format!("127.0.0.1:{}", address.port()), path).await
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    async fn exit_code(&mut self) -> Result<Option<i32>> {
        let mut poll = || self.child.try_wait()?.context("it still runs");
        let status = wait_for(
            "the manager to exit",
            TIMEOUT,
            || std::future::ready(poll()),
        );
        Ok(status.await?.code())
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// An HTTP proxy for one server. Once `stall` is cancelled, its tunnels swallow everything.
pub async fn proxy(
    server: String,
    stall: CancellationToken,
) -> Result<(SocketAddr, Arc<Mutex<Vec<String>>>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, requests) = (listener.local_addr()?, Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (server, stall, seen) = (server.clone(), stall.clone(), seen.clone());
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while !head.ends_with("\r\n\r\n") {
                    ensure!(client.read_line(&mut head).await? > 0);
                }
                seen.lock().unwrap().push(head);
                let mut server = TcpStream::connect(server).await?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                let tunnel = tokio::io::copy_bidirectional(&mut client, &mut server);
                if stall.run_until_cancelled(tunnel).await.is_none() {
                    std::future::pending::<()>().await;
                }
                Ok(())
            });
        }
    });
    Ok((address, requests))
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn leadership_passes_on_and_a_frozen_leader_does_not_resume() {
    harness::test_without_manager(Access::Shared, async |t| {
        let start = |flags| Manager::start(t, &testbed::kubeconfig(), flags);
        let status = |value| format!("leader_election_master_status{{name=\"{LEASE}\"}} {value}");
        let mut first = start(&[])?;
        first.logs("running the controllers").await?;
        let mut second = start(&[])?;
        second.logs("standing by").await?;
        for path in ["/healthz", "/readyz"] {
            assert!(second.get("probes", path).await?.contains("200 OK"));
        }
        assert!(
            second
                .get("metrics", "/metrics")
                .await?
                .contains(&status(0))
        );
        let page = first.get("metrics", "/metrics").await?;
        for series in [
            &status(1),
            "rest_client_requests_total{code=\"201\",method=\"POST\"} 1",
            "\nprocess_resident_memory_bytes ",
        ] {
            assert!(page.contains(series), "{series} is not in {page}");
        }
        let shard = start(&["--cluster-selector=shard in (a, b)"])?;
        assert_ne!(shard.logs("elected").await?["lease"], LEASE);
        drop(shard);
        let mut mistyped = start(&["--cluster-selector=shard in a"])?;
        assert_eq!(mistyped.exit_code().await?, Some(1));
        mistyped
            .logs("--cluster-selector is not a label selector")
            .await?;

        first.signal(Signal::TERM)?;
        assert_eq!(first.exit_code().await?, Some(0));
        let stopped = first.time_of("stopping").await?;
        let gap = second.time_of("elected").await?.duration_since(stopped);
        eprintln!("a standby took over {gap:#} after SIGTERM");
        // Waiting for the Lease to expire would take at least 13 s.
        assert!(gap.is_positive() && gap.as_secs() < 12, "{gap:#}");

        let third = start(&[])?;
        third.logs("standing by").await?;
        second.signal(Signal::STOP)?;
        let renewed = t.get("Lease", LEASE).await?["spec"]["renewTime"].take();
        let gap = third
            .time_of("elected")
            .await?
            .duration_since(serde_json::from_value(renewed)?);
        assert!(gap.as_secs() >= 15, "{gap:#}");
        second.signal(Signal::CONT)?;
        assert_eq!(second.exit_code().await?, Some(1));
        second.logs("lost the Lease").await?;
        let lease = t.get("Lease", LEASE).await?;
        assert_eq!(
            lease["spec"]["holderIdentity"],
            third.logs("standing for").await?["identity"]
        );
        assert_eq!(lease["spec"]["leaseTransitions"], 2);
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn works_through_a_proxy_and_an_exec_plugin_and_stops_when_cut_off() {
    harness::test_without_manager(Access::Shared, async |t| {
        let admin: Value = serde_yaml::from_slice(&fs::read(testbed::kubeconfig())?)?;
        let server = admin["clusters"][0]["cluster"]["server"]
            .as_str()
            .context("no server")?;
        let server = server.trim_start_matches("https://");
        let stall = CancellationToken::new();
        let (address, requests) = proxy(server.into(), stall.clone()).await?;
        let kubeconfig = |token: &str| {
            let version = "client.authentication.k8s.io/v1";
            let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
            let mut config = admin.clone();
            config["clusters"][0]["cluster"]["proxy-url"] = format!("http://{address}").into();
            config["users"][0]["user"] = json!({"exec": {
                "apiVersion": version,
                "interactiveMode": "Never",
                "command": "/bin/sh",
                "args": ["-c", "printf %s \"$CREDENTIAL\""],
                "env": [{"name": "CREDENTIAL", "value": credential.to_string()}],
            }});
            let file = NamedTempFile::new()?;
            fs::write(&file, config.to_string())?;
            anyhow::Ok(file)
        };

        // An account with no roles is alive but not ready, and takes no Lease.
        let powerless = kubeconfig(&t.kubectl(&["create", "token", "default"]).await?)?;
        let waiting = Manager::start(t, powerless.path(), &[])?;
        waiting.logs("waiting for the roles").await?;
        assert!(waiting.get("probes", "/healthz").await?.contains("200 OK"));
        assert!(waiting.get("probes", "/readyz").await?.contains("503 "));
        drop(waiting);

        let token = admin["users"][0]["user"]["token"]
            .as_str()
            .context("no token")?;
        let powerful = kubeconfig(token)?;
        let mut leader = Manager::start(t, powerful.path(), &["--zap-log-level=trace"])?;
        leader.logs("elected").await?;
        let mut standby = Manager::start(t, powerful.path(), &[])?;
        standby.logs("standing by").await?;
        assert!(requests.lock().unwrap()[0].starts_with(&format!("CONNECT {server} ")));

        stall.cancel();
        // The first signal leaves it waiting for the API server.
        standby.signal(Signal::TERM)?;
        standby.signal(Signal::INT)?;
        assert_eq!(standby.exit_code().await?, Some(1));
        standby.logs("aborted by a second signal").await?;
        assert_eq!(leader.exit_code().await?, Some(1));
        leader.logs("not renewed within 10s").await?;
        assert!(!fs::read_to_string(&leader.log)?.contains(token));
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn as_pid_1_it_releases_the_lease() {
    harness::test(async |t| {
        let holder = |lease: &Value| lease["spec"]["holderIdentity"].as_str().map(String::from);
        let pods = t.list("Pod", harness::MANAGER_PODS).await?;
        let pod = harness::name_of(&pods[0]);
        t.wait("Lease", LEASE, |lease| {
            holder(lease).is_some_and(|h| h.starts_with(pod))
        })
        .await?;
        let log = t.kubectl(&["logs", pod]).await?;
        assert!(!log.contains("names no cluster domain"), "{log}");
        t.stop_manager().await?;
        assert_eq!(
            holder(&t.get("Lease", LEASE).await?).unwrap_or_default(),
            ""
        );
        Ok(())
    });
}
