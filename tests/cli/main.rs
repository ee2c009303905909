//! The executable's roles and the manager's flags, with no cluster.

mod ctl;
mod manual;

use std::{
    os::unix::process::CommandExt,
    process::{Command, Output},
};

use serde::Deserialize;
use serde_json::{Value, json};
use testkit::local::Port;

/// With an empty environment, so that no test finds a real cluster.
fn program(name: &str, args: &[&str]) -> Command {
    let executable = std::env::var_os("CARGO_BIN_EXE_etcd-operator").unwrap();
    let mut command = Command::new(executable);
    command
        .arg0(name)
        .args(args)
        .env_clear()
        .env("HOME", "/nonexistent");
    command
}

fn manager(args: &[&str]) -> Command {
    let mut command = program(
        "/manager",
        &["-health-probe-bind-address=0", "-metrics-bind-address", "0"],
    );
    command.args(args);
    command
}

#[track_caller]
fn expect(code: i32, command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{command:?}: {text}");
    text
}

#[test]
fn every_listed_role_answers_by_argument_and_by_name() {
    let help = expect(0, &mut program("etcd-operator", &["--help"]));
    let (_, list) = help.split_once("Roles").unwrap();
    let roles = list
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next());
    let mut pages = std::collections::BTreeSet::new();
    for role in roles {
        let page = expect(0, &mut program("/manager", &[role, "--help"]));
        assert_eq!(
            page,
            expect(0, &mut program(&format!("/bin/{role}"), &["--help"]))
        );
        assert!(pages.insert(page), "{role} shows another role's help");
        let version = expect(0, &mut program("etcd-operator", &[role, "--version"]));
        assert!(
            version.contains(env!("CARGO_PKG_VERSION")),
            "{role}: {version}"
        );
    }
    assert!(pages.len() >= 2);
    let refusal = expect(2, &mut program("/manager", &["snapshot"]));
    assert!(refusal.contains("\"snapshot\" is not a role") && refusal.contains("crds"));
}

#[test]
fn crds_prints_definitions() {
    let text = expect(0, &mut program("etcd-operator", &["crds"]));
    let documents =
        serde_yaml::Deserializer::from_str(&text).map(|d| Value::deserialize(d).unwrap());
    let kinds: Vec<_> = documents
        .map(|crd| crd["spec"]["names"]["kind"].clone())
        .collect();
    assert!(kinds.contains(&json!("EtcdCluster")) && kinds.contains(&json!("EtcdSnapshot")));
}

#[test]
fn bad_settings_name_their_remedy() {
    for (code, flag, remedy) in [
        (1, "--operator-image=controller:latest", "OPERATOR_IMAGE"),
        (
            1,
            "--etcd-image-repository=mirror/etcd:v3.5.30",
            "spec.version",
        ),
        (1, "--watch-namespace=a b", "commas"),
        (1, "--cluster-domain=a..b", "cluster.local"),
        (
            1,
            "--kubeconfig=/nonexistent/k",
            "--kubeconfig /nonexistent/k",
        ),
        (1, "--leader-elect", "set --kubeconfig or KUBECONFIG"),
        (2, "--metrics-bind-address=8080", ":PORT"),
        (2, "--zap-log-level=loud", "debug"),
        (2, "-leader-elec", "--leader-elect"),
    ] {
        let text = expect(code, &mut manager(&[flag]));
        assert!(text.contains(remedy), "{flag}: {text}");
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!(
        "--health-probe-bind-address={}",
        taken.local_addr().unwrap()
    );
    let text = expect(1, &mut manager(&[&flag]));
    assert!(
        text.contains("--health-probe-bind-address") && text.contains("in use"),
        "{text}"
    );
}

#[test]
fn variables_yield_to_flags_and_a_dead_server_is_fatal() {
    let closed = Port::reserve().unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", closed.address())}}],
    });
    std::fs::write(
        &kubeconfig,
        format!("\u{feff}{config:#}").replace('\n', "\r\n"),
    )
    .unwrap();
    let mut command = manager(&[
        "-operator-image=from-flag",
        "--zap-devel=false",
        "--zap-time-encoding=rfc3339nano",
        "--zap-stacktrace-level=panic",
    ]);
    command.env("KUBECONFIG", kubeconfig.path()).envs([
        ("OPERATOR_IMAGE", "controller:latest"),
        ("ETCD_IMAGE_REPOSITORY", "mirror/etcd\n"),
        ("WATCH_NAMESPACE", "b, a"),
    ]);
    let text = expect(1, &mut command);
    let lines: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let start = lines
        .iter()
        .find(|line| line["message"] == "starting")
        .unwrap();
    assert_eq!(start["operator_image"], "from-flag");
    assert_eq!(start["etcd_image_repository"], "mirror/etcd");
    assert_eq!(start["namespaces"], r#"["a", "b"]"#);
    start["timestamp"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    let last = lines.last().unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(
        last["message"]
            .as_str()
            .unwrap()
            .contains("Connection refused"),
        "{last}"
    );

    let quiet = expect(
        1,
        command.args(["--zap-log-level=error", "--zap-encoder=console"]),
    );
    assert!(
        quiet.lines().count() == 1 && !quiet.starts_with('{'),
        "{quiet}"
    );
}
