//! What the plugin does with no Kubernetes.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use testkit::local::{Etcd, Port};

use super::{expect, program};

fn ctl(args: &[&str]) -> Command {
    program("/usr/local/bin/kubectl-etcd", args)
}

#[track_caller]
fn refuses(code: i32, args: &[&str], words: &str) {
    let text = expect(code, &mut ctl(args));
    assert!(
        text.starts_with("error: ") && text.contains(words),
        "{args:?}: {text}"
    );
    assert_eq!(text.lines().count(), 1, "{text}");
}

fn kubeconfig(folder: &Path, port: &Port) -> String {
    let config = json!({
        "current-context": "prod",
        "contexts": [{"name": "prod", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", port.address())}}],
        "users": [{"name": "a", "user": {}}],
    });
    let path = folder.join("config");
    fs::write(&path, format!("\u{feff}{config:#}").replace('\n', "\r\n")).unwrap();
    path.display().to_string()
}

#[test]
fn every_mistake_is_one_line_with_a_remedy() {
    let (folder, closed) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let config = &kubeconfig(folder.path(), &closed);
    refuses(2, &["stauts"], "status");
    refuses(2, &["replace"], "<MEMBER>");
    refuses(2, &["status", "-o", "xml"], "json, yaml");
    refuses(2, &["restore", "--time", "2020-12-25 10:00"], "no zone");
    refuses(2, &["restore", "--time", "2999-01-01T00:00:00Z"], "future");
    refuses(
        2,
        &["restore", "--time", "5m ago", "--revision", "7"],
        "cannot be used with",
    );
    refuses(1, &["status"], "--kubeconfig");
    refuses(1, &["leave", "-k", config], "-p");
    refuses(
        1,
        &["status", "-k", config, "--context", "test"],
        "get-contexts",
    );
    refuses(
        1,
        &["status", "-k", config, "My Cluster"],
        "not a Kubernetes name",
    );
    refuses(
        1,
        &["-k", config, "members", "etcdcluster/c"],
        "cannot reach Kubernetes",
    );
    refuses(1, &["inspect", config], config);
}

#[test]
fn a_listing_names_the_backups_that_it_leaves_out() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = include_str!("../../testdata/backup-v1/nightly.manifest.json");
    fs::write(folder.path().join("nightly.db.zst.age"), "short").unwrap();
    for (text, cause) in [(manifest, "truncated"), ("{", "nightly.manifest.json")] {
        fs::write(folder.path().join("nightly.manifest.json"), text).unwrap();
        let mut listing = ctl(&["backups", &format!("{}/", folder.path().display())]);
        let warnings = String::from_utf8(listing.output().unwrap().stderr).unwrap();
        assert!(
            warnings.contains("left out") && warnings.contains(cause),
            "{warnings}"
        );
    }
}

#[test]
fn completes_commands_flags_and_values() {
    let (folder, closed) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let config = &kubeconfig(folder.path(), &closed);
    for (words, expected) in [
        (&["rest"][..], "restore restart :4"),
        (&["-n", "status", "alarm", "d"], "disarm :4"),
        (&["restore", "--ti"], "--time --timeline --timeout :4"),
        (&["status", "-o", ""], "json yaml :4"),
        (&["status", "--output=y"], "yaml :4"),
        (&["status", "-k", config, "--context", ""], "prod :4"),
        (&["status", "-k", config, ""], ":4"),
        (&["inspect", ""], ":0"),
    ] {
        let text = expect(0, &mut program("/bin/kubectl_complete-etcd", words));
        assert_eq!(text.trim().replace('\n', " "), expected, "{words:?}");
    }

    let executable = std::env::var_os("CARGO_BIN_EXE_etcd-operator").unwrap();
    std::os::unix::fs::symlink(executable, folder.path().join("kubectl-etcd")).unwrap();
    let script = "source <(kubectl-etcd completion bash); COMP_WORDS=(kubectl-etcd forf); COMP_CWORD=1; _kubectl_etcd; echo ${COMPREPLY[@]}";
    let mut bash = Command::new("/bin/bash");
    let path = format!("{}:/usr/bin:/bin", folder.path().display());
    bash.env_clear()
        .env("PATH", path)
        .args(["--norc", "-c", script]);
    assert_eq!(expect(0, &mut bash), "forfeit-leadership\n");
}

#[tokio::test]
async fn inspects_and_lists_snapshots_offline() {
    let etcd = Etcd::start().await.unwrap();
    for key in ["/registry/pods/a", "/registry/pods/b", "/\x1b[2J/x/y"] {
        etcd.etcdctl(["put", key, "value"]).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| format!("{}/{name}", folder.path().display());
    etcd.etcdctl(["snapshot", "save", &at("plain.db")]).unwrap();
    let mut agent = program("snapshot-agent", &[&at("backups/")]);
    agent
        .env("ETCD_ENDPOINTS", etcd.client_url())
        .env("SNAPSHOT_NAME", "one");
    expect(0, agent.env("SNAPSHOT_COMPRESSION", "zstd"));

    let json = |args: &[&str]| -> Value {
        serde_json::from_str(&expect(0, ctl(args).arg("-ojson"))).unwrap()
    };
    for source in ["plain.db", "backups/one.db.zst", "backups/"] {
        let summary = json(&["inspect", &at(source)]);
        assert_eq!(
            (&summary["revision"], &summary["keys"]),
            (&json!(4), &json!(3))
        );
        assert_eq!(summary["largestPrefixes"][0]["prefix"], "/registry/pods/");
        assert_eq!(summary["hashVerified"], true);
    }
    let text = expect(0, &mut ctl(&["inspect", &at("plain.db")]));
    assert!(text.contains("[2J/x/") && !text.contains('\x1b'), "{text}");
    let listed = &json(&["backups", &at("backups")])["backups"][0];
    assert_eq!(
        (&listed["name"], &listed["revision"]),
        (&json!("one.db.zst"), &json!(4))
    );

    let mut bytes = fs::read(at("plain.db")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(at("plain.db"), bytes).unwrap();
    refuses(1, &["inspect", &at("plain.db")], "does not match the hash");
}

/// A scripted API server. `answer` gets each request's first line.
fn serve(port: &Port, mut answer: impl FnMut(&str) -> (u16, Value) + Send + 'static) {
    use std::io::{BufRead, BufReader, Write};

    let listener = std::net::TcpListener::bind(port.address()).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let Some(request) = head.first() else {
                continue;
            };
            let (code, body) = answer(request);
            write!(stream, "HTTP/1.0 {code} -\r\n\r\n{body}").unwrap();
        }
    });
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    (
        code,
        json!({"status": "Failure", "code": code, "message": message}),
    )
}

/// A real API server answers so only for a moment after its start.
#[test]
fn waits_for_an_api_server_that_is_starting() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let mut first = Some(failure(429, "storage is (re)initializing"));
    serve(&port, move |_| {
        first.take().unwrap_or(failure(403, "the second answer"))
    });
    let config = &kubeconfig(folder.path(), &port);
    refuses(1, &["-k", config, "members", "c"], "the second answer");
}

#[test]
fn an_object_of_a_newer_operator_is_named_and_never_counts_as_absent() {
    let (folder, port) = (tempfile::tempdir().unwrap(), Port::reserve().unwrap());
    let object = |name, medium| {
        let spec = json!({"version": "3.6.6", "clusterName": "new", "storage": {"medium": medium}});
        json!({"metadata": {"name": name, "namespace": "default"}, "spec": spec})
    };
    serve(&port, move |request| {
        let items = match request.split(['?', ' ']).nth(1).unwrap().rsplit('/').next() {
            Some("new") => return (200, object("new", "Tape")),
            Some("etcdclusters") => vec![object("new", "Tape"), object("old", "")],
            Some("etcdmembers") => vec![object("new-0", "Tape")],
            _ => Vec::new(),
        };
        (200, json!({"items": items}))
    });
    let config = &kubeconfig(folder.path(), &port);
    let json = |args: &[&str]| -> Value {
        let output = ctl(args).args(["-k", config, "-ojson"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let items = json(&["status", "-A"])["items"].take();
    assert_eq!(
        [&items[0]["name"], &items[0]["status"], &items[1]["version"]],
        ["new", "ObjectUnreadable", "3.6.6"]
    );
    assert_eq!(json(&["backups", "-A"])["items"][0]["name"], "old");
    let status = json(&["status", "new"]);
    assert!(status["unreadable"].as_str().unwrap().contains("Tape"));
    assert_eq!(status["members"][0]["name"], "new-0");

    refuses(1, &["-k", config, "compact"], "name one: new, old");
    refuses(1, &["-k", config, "restart", "new"], "upgrade this plugin");
    refuses(
        1,
        &["-k", config, "remove-member", "new-0"],
        "cannot read EtcdMember new-0",
    );
}
