//! Two namespaces with a manager each, as the contexts `east` and `west` of docs/standby.md.

use std::process::Output;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::harness::{self, Harness, condition, merge};
use testkit::{TIMEOUT, deploy, tools, wait_for};

use crate::plugin::Plugin;
use crate::support::CLUSTER;

const PAGE: &str = include_str!("../../../docs/standby.md");
pub const USER: &str = "apiserver";

pub struct Sites<'a> {
    pub east: &'a Harness,
    pub west: &'a Harness,
    plugin: Plugin<'a>,
}

/// `east` serves, with an EtcdUser. `west` is its standby, and has that user's Secret alone.
pub fn test(replicas: u32, body: impl AsyncFnOnce(&Sites) -> Result<()>) {
    harness::test(async |east| {
        let west = east.beside("west").await?;
        let outcome = async { body(&Sites::start(east, &west, replicas).await?).await }.await;
        if outcome.is_err() {
            eprintln!("{}", west.dump().await);
        }
        outcome.and(west.finish().await)
    });
}

fn blocks(language: &str) -> Vec<&'static str> {
    let fence = format!("```{language}\n");
    let rests = PAGE.split(&fence).skip(1);
    rests.filter_map(|rest| rest.split("```").next()).collect()
}

impl<'a> Sites<'a> {
    async fn start(east: &'a Harness, west: &'a Harness, replicas: u32) -> Result<Self> {
        let plugin = Plugin::new(east)?;
        let sites = Self { east, west, plugin };
        sites.write_kubeconfig()?;
        let spec = |own: &Harness, standby: Value| {
            let mut spec = deploy::parse(blocks("yaml")[0])?[0]["spec"].take();
            let version = tools::etcd(tools::Release::Newest)?.version;
            let backup = json!({"destination": own.s3_location("c"), "schedule": "@every 5000w"});
            merge(&mut spec, json!({"replicas": replicas, "version": version}));
            merge(&mut spec, json!({"backup": backup, "standby": standby}));
            anyhow::Ok(spec)
        };
        east.secure_spec().await?;
        east.apply_spec(CLUSTER, "c", spec(east, Value::Null)?)
            .await?;
        tokio::try_join!(add_user(east), west.install_manager(json!({})))?;
        sites.run("for secret in", "").await?;
        let source = json!({"source": east.s3_location("c")});
        west.apply_spec(CLUSTER, "c", spec(west, source)?).await?;
        follows(west, east).await.map(|()| sites)
    }

    fn write_kubeconfig(&self) -> Result<()> {
        let mut config: Value = serde_yaml::from_slice(&std::fs::read(&self.east.kubeconfig)?)?;
        let context = |name, site: &Harness| {
            let mut context = config["contexts"][0].clone();
            merge(
                &mut context,
                json!({"name": name, "context": {"namespace": site.name}}),
            );
            context
        };
        config["contexts"] = json!([context("east", self.east), context("west", self.west)]);
        config["current-context"] = "east".into();
        let path = self.plugin.home.path().join("sites");
        Ok(std::fs::write(path, config.to_string())?)
    }

    /// Runs the page's commands that have these words, with `more` after the last.
    async fn output(&self, words: &str, more: &str, exchanged: bool) -> Result<Output> {
        let block = blocks("sh").into_iter().find(|it| it.contains(words));
        let block = block.with_context(|| format!("the page has no `{words}`"))?;
        let mut script = format!("{} {more}", block.trim_end().replace("example", "c"));
        if exchanged {
            script = (script.replace("east", "\0").replace("west", "east")).replace('\0', "west");
        }
        let mut shell = self.plugin.program("sh");
        shell.env("KUBECONFIG", "sites").args(["-ec", &script]);
        let output = shell.output().await?;
        println!("$ {script}\n{}", text(&output));
        Ok(output)
    }

    pub async fn run(&self, words: &str, more: &str) -> Result<String> {
        self.run_from(self.east, words, more).await
    }

    /// With `primary` in the place of the page's `east`.
    pub async fn run_from(&self, primary: &Harness, words: &str, more: &str) -> Result<String> {
        let exchanged = primary.name != self.east.name;
        let output = self.output(words, more, exchanged).await?;
        ensure!(output.status.success(), "`{words}`: {}", text(&output));
        Ok(text(&output))
    }

    pub async fn refuses(&self, words: &str, more: &str, cause: &str) -> Result<String> {
        let output = self.output(words, more, false).await?;
        let text = text(&output);
        ensure!(
            !output.status.success() && text.contains(cause),
            "wanted {cause:?}: {text}"
        );
        Ok(text)
    }
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into()
}

pub async fn add_user(site: &Harness) -> Result<()> {
    let example = std::fs::read_to_string(deploy::path("examples/user-apiserver.yaml"))?;
    let mut spec = deploy::parse(&example)?[0]["spec"].take();
    merge(
        &mut spec,
        json!({"clusterRef": {"name": "c"}, "rootRole": true}),
    );
    site.apply_spec("EtcdUser", USER, spec).await?;
    site.wait_ready("EtcdUser", USER).await.map(drop)
}

/// Waits until the primary is whole, and the standby is ready with its data.
pub async fn follows(standby: &Harness, primary: &Harness) -> Result<()> {
    primary.wait_ready(CLUSTER, "c").await?;
    let healthy = ("BackupHealthy", "True");
    let id = primary.wait_condition(CLUSTER, "c", healthy).await?["status"]["clusterID"].take();
    wait_for("the standby to follow", TIMEOUT, || async {
        let cluster = standby.wait_ready(CLUSTER, "c").await?;
        ensure!(cluster["status"]["standby"]["clusterID"] == id, "{cluster}");
        ensure!(condition(&cluster, "Available")["status"] == "False");
        Ok(())
    })
    .await?;
    ensure!(standby.members("c").await?.is_empty());
    Ok(())
}

/// How many of a site's claims are retained for this reason.
pub async fn retained(site: &Harness, why: &str) -> Result<usize> {
    let selector = format!("etcd-operator.cozystack.io/kept={why}");
    Ok(site.list("PersistentVolumeClaim", &selector).await?.len())
}
