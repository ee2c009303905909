//! Every moment reads as etcd itself reads it.

use std::os::unix::ffi::OsStrExt;

use testkit::local::Minio;
use testkit::tools;

use super::*;

/// Puts and deletes over two tenants, with values from nothing to several pages.
async fn churn(client: &Client, random: &mut fastrand::Rng, count: usize) -> Result<i64> {
    for _ in 0..count {
        let key = format!(
            "/{}/{}",
            random.choice(['a', 'b', 'b']).unwrap(),
            random.u8(..40)
        );
        let size = random.choice([0, 10, 900, 3000, 20_000]).unwrap();
        match random.u8(..20) {
            0 => drop(delete_prefix(client, &key).await?),
            _ => drop(put(client, &key, &random.alphabetic().to_string().repeat(size)).await?),
        }
    }
    revision(client).await
}

async fn assert_reads(client: &Client, command: &mut Command, prefix: &str, at: i64) -> Result<()> {
    let mut expected = contents(client, at).await?;
    expected.retain(|it| it.0.starts_with(prefix.as_bytes()));
    let row = |item: &Value| {
        let text = |name: &str| item[name].as_str().unwrap().as_bytes().to_vec();
        let numbers = ["createRevision", "modRevision", "version", "lease"];
        let numbers = numbers.map(|name| item[name].as_i64().unwrap_or(0));
        (text("key"), text("value"), numbers)
    };
    let found = Vec::from_iter(items(command)?.iter().map(row));
    ensure!(found == expected, "{command:?} differs at revision {at}");
    Ok(())
}

#[tokio::test]
async fn a_folder_and_a_file_read_as_etcd_does_on_every_release() -> Result<()> {
    for build in tools::etcds()? {
        let etcd = Etcd::new(&build)?.with_arg("--unsafe-no-fsync");
        let (etcd, archive) = (etcd.started().await?, Archive::on_disk()?);
        let (client, random) = (etcd.client().await?, &mut fastrand::Rng::with_seed(1));
        put(&client, "/quiet", "only in the snapshot").await?;
        // The compaction leaves free pages that still hold old keys.
        let compacted = churn(&client, random, 400).await?;
        etcd.etcdctl(["compact", "--physical", &compacted.to_string()])?;
        let taken = churn(&client, random, 60).await?;
        archive.snapshot(&etcd, "first", &[])?;
        let log = archive.log_agent([&etcd])?;
        put(&client, "/logged", "only in the log").await?;
        let last = churn(&client, random, 100).await?;
        log.archived(last).await?;

        let folder = archive.folder().display().to_string();
        let file = format!("{folder}/first.db");
        for (from, at) in [
            (&file, compacted),
            (&file, taken - 20),
            (&folder, taken),
            (&folder, last - 30),
        ] {
            let mut get = plugin(&format!("get /a/ --revision={at}"), from);
            assert_reads(&client, &mut get, "/a/", at).await?;
        }
        assert_reads(&client, &mut plugin("get /", &file), "/", taken).await?;
        for key in ["/quiet", "/logged"] {
            assert_reads(
                &client,
                &mut plugin(&format!("get {key}"), &folder),
                key,
                last,
            )
            .await?;
        }
        let absent = printed(&mut plugin("get /absent", &file));
        assert_says(absent, &[&format!("no such key at revision {taken}")]);
        for (flag, cause) in [
            (format!("--revision={}", compacted - 1), "is compacted at"),
            (format!("--revision={}", taken + 1), "ends at revision"),
            ("--time=2026-01-01T00:00:00Z".into(), "records no times"),
        ] {
            assert_says(
                printed(&mut plugin(&format!("list {flag}"), &file)),
                &[cause],
            );
        }
        let mut bytes = std::fs::read(&file)?;
        bytes[20_000] ^= 1;
        std::fs::write(&file, bytes)?;
        assert_says(printed(&mut plugin("list /a/", &folder)), &["damaged"]);
    }
    Ok(())
}

#[tokio::test]
async fn log_diff_and_top_tell_what_happened_when() -> Result<()> {
    let (etcd, minio) = tokio::try_join!(Etcd::start(), Minio::start())?;
    let (archive, client) = (Archive::sealed_in(&minio)?, etcd.client().await?);
    let web = "/t1/deployments/shop/web";
    let object = |replicas: u8| {
        let object =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": replicas}});
        object.to_string()
    };
    let first = put(&client, web, &object(1)).await?;
    put(&client, "/t2/configmaps/ops/big", &"x".repeat(5000)).await?;
    archive.snapshot(&etcd, "first", &[])?;
    let log = archive.log_agent([&etcd])?;
    log.archived(first).await?;
    let scaled = put(&client, web, &object(2)).await?;
    for turn in 0..5 {
        put(&client, "/t3/leases/ops/busy", &turn.to_string()).await?;
    }
    log.archived(scaled).await?;
    let deleted = delete_prefix(&client, "/t1/").await?;
    log.archived(deleted).await?;
    let keys = |line: &str| {
        let mut command = plugin(line, "s3://backups/backups/");
        command.envs(archive.variables.clone());
        command.arg("-i").arg(archive.scratch.path().join("key"));
        command
    };

    let changes = items(&mut keys(
        "log deploy/web -n shop --etcd-prefix t1/ --patch",
    ))?;
    let told = changes
        .iter()
        .map(|it| json!([it["revision"], it["action"]]));
    assert_eq!(
        Value::from_iter(told),
        json!([[scaled, "update"], [deleted, "delete"]])
    );
    let patch = changes[0]["patch"].as_str().unwrap();
    assert!(
        patch.contains("\n-  replicas: 1\n+  replicas: 2\n"),
        "{patch}"
    );
    let time = changes[1]["time"].as_str().unwrap();
    let before = time.parse::<jiff::Timestamp>()? - jiff::SignedDuration::from_micros(1);
    let then = printed(&mut keys(&format!(
        "get deployment/web -n shop --etcd-prefix /t1 --time {before}"
    )))?;
    assert_eq!(
        then,
        "apiVersion: apps/v1\nkind: Deployment\nspec:\n  replicas: 2\n"
    );
    assert_says(
        printed(&mut keys(&format!("get {web} --time {time}"))),
        &["no such key"],
    );
    assert_eq!(
        items(&mut keys(&format!("log /t1/ --since {time}")))?.len(),
        1
    );
    assert_eq!(
        items(&mut keys(&format!(
            "log --since-revision {scaled} --revision {}",
            scaled + 2
        )))?
        .len(),
        2
    );

    let flat = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    assert_eq!(
        flat(printed(&mut keys(&format!("diff --revision {scaled}")))?),
        format!(
            "TENANT RESOURCE NAMESPACE CREATED CHANGED DELETED /t1/ deployments shop 0 0 1 /t3/ leases ops 1 0 0 \
             - {web} + /t3/leases/ops/busy"
        )
    );
    let file = save(&etcd, archive.scratch.path())?.display().to_string();
    let mut two_sources = keys(&format!(
        "diff /t1/ --revision {scaled} --to {file} --to-revision {first} --patch"
    ));
    assert!(printed(&mut two_sources)?.contains("+  replicas: 1\n"));
    let untimed = items(&mut plugin("log /t1/ --patch", &file))?;
    assert!(untimed.len() == 3 && untimed[1]["patch"] == patch && untimed[1]["time"].is_null());

    let top: Value = serde_json::from_str(&printed(&mut keys("top --limit 1 -ojson"))?)?;
    let rows = |table: &str| {
        let rows = top[table].as_array().unwrap().iter();
        Value::from_iter(rows.map(|it| json!([it["tenant"], it["name"], it["keys"], it["writes"]])))
    };
    assert_eq!(
        rows("tenants"),
        json!([["/t2/", null, 1, 0], ["/t3/", null, 1, 5]])
    );
    assert_eq!(
        rows("resources"),
        json!([["/t2/", "configmaps", 1, 0], ["/t3/", "leases", 1, 5]])
    );
    assert_eq!(top["namespaces"][0]["bytes"], 5022);
    Ok(())
}

/// With colour forced, since escapes are stripped where the output is no terminal.
#[tokio::test]
async fn no_key_or_value_steers_the_terminal() -> Result<()> {
    let (etcd, scratch) = (Etcd::start().await?, tempfile::tempdir()?);
    let (key, text) = (b"/\x1b[2J/\xff\n", "\x1b]0;title\x07\u{9b}\r\x7f");
    let mut client = etcd.client().await?;
    client
        .put(&key[..], [text.as_bytes(), b"\xfe"].concat(), None)
        .await?;
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {text: text}});
    put(
        &client,
        &format!("/t/configmaps/{text}/c"),
        &object.to_string(),
    )
    .await?;
    let file = save(&etcd, scratch.path())?.display().to_string();
    for line in [
        "get /",
        "list",
        "log --patch",
        "diff --revision=1 --patch",
        "top",
    ] {
        for format in ["", "-ojson", "-oyaml"] {
            let mut command = plugin(&format!("{line} {format}"), &file);
            let output = command.env("CLICOLOR_FORCE", "1").output()?;
            // The bold of a table's headings is the plugin's own.
            let shown = String::from_utf8(output.stdout)?
                .replace("\x1b[1m", "")
                .replace("\x1b[0m", "");
            let is_control = |c: char| c.is_control() && c != '\n';
            assert!(
                !shown.contains(is_control) && shown.contains("2J"),
                "{line} {format}: {shown:?}"
            );
        }
    }
    assert_eq!(items(&mut plugin("get /t/", &file))?[0]["object"], object);
    let mut raw = plugin("get --raw", &file);
    raw.arg(std::ffi::OsStr::from_bytes(key));
    assert_eq!(raw.output()?.stdout, [text.as_bytes(), b"\xfe"].concat());
    Ok(())
}
