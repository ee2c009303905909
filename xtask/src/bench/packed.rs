//! A restore from a packed file, against unpacking it and running `etcdutl`.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::measure::{Cost, cost, summary};
use super::{Bench, Target, data};
use testkit::process::output;
use testkit::tools;

/// Each file, how to make it from `s.db`, and how to get that back.
const FORMATS: [(&str, &str, &str); 6] = [
    ("s.gz", "gzip -1 <s.db >s.gz", "gzip -d <../s.gz >s.db"),
    (
        "s.zst",
        "zstd -q s.db -o s.zst",
        "zstd -qd ../s.zst -o s.db",
    ),
    ("s.zip", "zip -q1 s.zip s.db", "unzip -q ../s.zip"),
    ("s.tar", "tar cf s.tar s.db", "tar xf ../s.tar"),
    (
        "s.tar.gz",
        "gzip -1 <s.tar >s.tar.gz",
        "tar xzf ../s.tar.gz",
    ),
    (
        "s.zst.age",
        "age-keygen -o key 2>/dev/null; age -e -i key s.zst >s.zst.age",
        "age -d -i ../key ../s.zst.age | zstd -qd -o s.db",
    ),
];

pub async fn restore(bench: &Bench) -> Result<()> {
    let mut path = Vec::new();
    for package in ["age", "zstd", "zip", "unzip"] {
        path.push(tools::conda(&[package])?.join("bin"));
    }
    path.extend(["/usr/bin".into(), "/bin".into()]);
    let path = std::env::join_paths(path)?;
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", &path).args(["-ec", script]);
        shell
    };
    for &gib in &bench.options.gib {
        let (mut etcd, files) = (
            data::etcd(gib, None).await?,
            TempDir::new_in(tools::home())?,
        );
        etcd.etcdctl([
            "snapshot",
            "save",
            &files.path().join("s.db").to_string_lossy(),
        ])?;
        etcd.kill();
        for (name, pack, unpack) in FORMATS {
            output(shell(pack).current_dir(files.path()))?;
            let (mut stock, mut ours) = (Vec::new(), Vec::new());
            for _ in 0..bench.options.runs {
                let script = format!("{unpack}; \"$0\" snapshot restore s.db --data-dir=data");
                stock.push(measure(
                    bench,
                    shell(&script).arg(etcd.build.etcdutl()),
                    files.path(),
                )?);
                let mut agent = Command::new(&bench.executable);
                agent
                    .env_clear()
                    .args(["restore-agent", "--data-dir=data"])
                    .arg(files.path().join(name));
                agent.args(name.ends_with(".age").then_some("--age-identity=../key"));
                ours.push(measure(bench, &mut agent, files.path())?);
            }
            let (stock, ours) = (summary(&stock), summary(&ours));
            let detail = format!("{:.2} s against {:.2} s", ours.seconds, stock.seconds);
            let what = format!("{gib} GiB, {name}: speed over the stock tools'");
            bench.figure(
                what,
                stock.seconds / ours.seconds,
                "x",
                Target::AtLeast(1.0),
                detail,
            );
            let mib = |bytes| bytes as f64 / f64::from(1 << 20);
            let detail = format!(
                "disk {:.0} MiB against {:.0}",
                mib(ours.peak_disk),
                mib(stock.peak_disk)
            );
            let what = format!("{gib} GiB, {name}: peak memory");
            bench.figure(
                what,
                mib(ours.peak_memory),
                "MiB",
                Target::AtMost(96.0),
                detail,
            );
        }
    }
    Ok(())
}

fn measure(bench: &Bench, command: &mut Command, files: &Path) -> Result<Cost> {
    let (scratch, _quiet) = (TempDir::new_in(files)?, bench.quiet()?);
    rustix::fs::sync();
    cost(command.current_dir(scratch.path()), scratch.path())
}
