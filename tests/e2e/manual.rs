//! Pages of the manual, typed into a shell.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition};
use testkit::tools::{self, Release};
use testkit::{deploy, testbed};

use crate::plugin::Plugin;
use crate::support::CLUSTER;

/// Whether `line` is `pattern`, in which `…` stands for any text.
fn fits(pattern: &str, line: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('…') else {
        return pattern == line;
    };
    line.strip_prefix(start).is_some_and(|line| {
        let mut cuts = line.char_indices().map(|(at, _)| at).chain([line.len()]);
        cuts.any(|at| fits(rest, &line[at..]))
    })
}

/// Runs each `sh` block. The lines of a `text` block must be in the output of the last, in order.
async fn follow(t: &Harness, plugin: &Plugin<'_>, page: &str) -> Result<()> {
    let kubeconfig = plugin.home.path().join("kubeconfig");
    t.write_kubeconfig(&kubeconfig)?;
    let example = deploy::parse(&fs::read_to_string(deploy::path("examples/cluster.yaml"))?)?;
    let documented = example[0]["spec"]["version"]
        .as_str()
        .context("no version")?;
    let page = page.replace(documented, &tools::etcd(Release::Newest)?.version);

    let (s3, mut printed, mut compared) = (testbed::s3(), String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", script)) => {
                let mut shell = plugin.program("bash");
                shell.env("KUBECONFIG", &kubeconfig);
                shell.env("AWS_ACCESS_KEY_ID", s3.access_key);
                shell.env("AWS_SECRET_ACCESS_KEY", s3.secret_key);
                shell.args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")]);
                let output = shell.output().await?;
                printed = String::from_utf8(output.stdout)?;
                println!("{script}{printed}");
                ensure!(output.status.success(), "{script}failed:\n{printed}");
            }
            Some(("text", expected)) => {
                let mut lines = printed.lines();
                for pattern in expected.lines() {
                    let found = lines.any(|line| fits(pattern, line));
                    ensure!(found, "wanted {pattern:?} in:\n{printed}");
                    compared += 1;
                }
            }
            _ => anyhow::bail!("this block is neither run nor compared: {block}"),
        }
    }
    ensure!(compared > 0, "the page shows no output");
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn the_quickstart_works_as_written() {
    harness::test(async |t| {
        let page = include_str!("../../docs/quickstart.md");
        follow(t, &Plugin::new(t)?, page).await?;
        t.wait_gone(CLUSTER, "example").await
    });
}

/// Makes the edits that the page asks for, in the example of this name.
fn edit_example(t: &Harness, plugin: &Plugin, name: &str, store: &str) -> Result<()> {
    let text = fs::read_to_string(deploy::path(&format!("examples/{name}")))?;
    let mut cluster = deploy::parse(&text)?.remove(0);
    let s3 = cluster.pointer_mut(store).context("no store")?;
    let ours = &t.s3_location(s3["key"].as_str().context("no key")?)["s3"];
    for field in ["endpoint", "bucket", "key"] {
        s3[field] = ours[field].clone();
    }
    let smaller = json!({
        "replicas": 3,
        "version": tools::etcd(Release::Newest)?.version,
        "storage": {"storageClassName": null},
        "resources": null,
        "nodeSelector": null,
    });
    harness::merge(&mut cluster["spec"], smaller);
    let folder = plugin.home.path().join("deploy/examples");
    fs::create_dir_all(&folder)?;
    Ok(fs::write(folder.join(name), cluster.to_string())?)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_production_example_runs_and_its_folder_restores() {
    harness::test(async |t| {
        let plugin = Plugin::new(t)?;
        let keygen = tools::conda_program("age", "age-keygen")?;
        std::os::unix::fs::symlink(keygen, plugin.home.path().join("age-keygen"))?;
        edit_example(
            t,
            &plugin,
            "cluster-production.yaml",
            "/spec/backup/destination/s3",
        )?;
        edit_example(
            t,
            &plugin,
            "restore-s3.yaml",
            "/spec/bootstrap/restore/source/s3",
        )?;
        follow(t, &plugin, include_str!("../../docs/production.md")).await?;

        // The rehearsal has cost the original nothing.
        let cluster: Value = t.get(CLUSTER, "production").await?;
        assert_eq!(condition(&cluster, "BackupHealthy")["reason"], "BackedUp");
        let newest = &cluster["status"]["backup"]["lastSnapshotURI"];
        assert!(
            newest.as_str().is_some_and(|uri| uri.ends_with(".age")),
            "{newest}"
        );
        Ok(())
    });
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_the_everyday_tasks_work_as_written() {
    let operations = include_str!("../../docs/operations.md");
    let tasks = [
        (include_str!("../../docs/etcd-versions.md"), "Upgrade"),
        (include_str!("../../docs/maintenance.md"), "Defragmentation"),
        (operations, "Storage"),
        (operations, "Scale"),
        (include_str!("../../docs/monitoring.md"), "Events"),
    ];
    harness::test(async |t| {
        let mut page = String::new();
        for (text, heading) in tasks {
            let (_, rest) = (text.split_once(&format!("\n## {heading}\n"))).context(heading)?;
            page.extend(rest.split("\n#").next());
        }
        let [old, new] = tools::upgrade()?.context("there is only one release")?;
        t.create_cluster("example", json!({"version": old.version}))
            .await?;
        t.wait_ready(CLUSTER, "example").await?;
        follow(t, &Plugin::new(t)?, &page).await?;

        let observed = t.get(CLUSTER, "example").await?["status"]["observed"].take();
        assert_eq!(observed["version"], new.version);
        for claim in t.list("PersistentVolumeClaim", "").await? {
            assert_eq!(claim["status"]["capacity"]["storage"], "10Gi");
        }
        Ok(())
    });
}
