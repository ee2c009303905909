//! `keys diff`: what differs between two moments or two sources.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{super::restore::moment, origin::Reading, output, selection::Selection, show::Showing};
use crate::{
    agent_api::{ClusterId, Target},
    ctl::{
        options::Options,
        term::{self, Table},
    },
    keys::{Values, escape},
};

const ACTIONS: [(&str, char); 3] = [("created", '+'), ("changed", '~'), ("deleted", '-')];

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    /// Compare with this time [default: the newest state]
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "to_revision")]
    to_time: Option<Timestamp>,
    /// Compare with this revision
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
    /// Compare with this backup folder or snapshot [default: the same source]
    #[arg(long = "to", value_name = "FOLDER|FILE", conflicts_with = "to_cluster")]
    to_source: Option<String>,
    /// Compare with this EtcdCluster
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    to_cluster: Option<String>,
    /// Compare with the backups made under this cluster ID [default: the newest]
    #[arg(long, value_name = "ID")]
    to_timeline: Option<ClusterId>,
    /// Show what differs in each value
    #[arg(long)]
    patch: bool,
    #[command(flatten)]
    showing: Showing,
}

impl Diff {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (scope, viewer) = (
            self.selection.scope(options, false)?,
            self.showing.viewer()?,
        );
        let mut to = self.reading.clone();
        let moment = &mut to.moment;
        (moment.time, moment.revision, moment.timeline) =
            (self.to_time, self.to_revision, self.to_timeline);
        let is_another = self.to_source.is_some() || self.to_cluster.is_some();
        if is_another {
            (to.source, to.cluster) = (self.to_source, self.to_cluster);
        }
        let is_newest =
            |it: &Reading| it.moment.target() == Target::Newest && it.moment.timeline.is_none();
        ensure!(
            is_another || !is_newest(&self.reading) || !is_newest(&to),
            "name the earlier state with --time or --revision, or another source with --to or --to-cluster"
        );
        let read = async |it: &Reading| {
            it.open(options, &self.selection)
                .await?
                .state(&scope, Values::Keep)
                .await
        };
        let (old, new) = (read(&self.reading).await?, read(&to).await?);
        if old.keys.is_empty() && new.keys.is_empty() {
            term::warn(&format!(
                "neither has such a key; {}",
                self.selection.hint()
            ));
        }

        let (mut groups, mut changes) = (BTreeMap::<_, [u64; 3]>::new(), Vec::new());
        for key in old.union(&new) {
            let action = match (old.keys.contains_key(key), new.keys.contains_key(key)) {
                (false, _) => 0,
                (_, false) => 2,
                _ if old.agrees_with(&new, key)? => continue,
                _ => 1,
            };
            groups.entry(self.selection.group(key)).or_default()[action] += 1;
            changes.push((key, ACTIONS[action]));
        }
        let patch = |key| match self.patch {
            true => viewer.patch(key, old.value(key)?.as_deref(), new.value(key)?.as_deref()),
            false => Ok(String::new()),
        };
        if let Some(format) = options.output {
            let groups = groups.iter().map(
                |([tenant, resource, namespace], [created, changed, deleted])| {
                    json!({"tenant": tenant, "resource": resource, "namespace": namespace,
                       "created": created, "changed": changed, "deleted": deleted})
                },
            );
            let keys = changes.iter().map(|(key, (action, _))| {
                let mut item = output::item(key);
                item["action"] = (*action).into();
                if self.patch {
                    item["patch"] = patch(key)?.into();
                }
                Ok(item)
            });
            let data = json!({"fromRevision": old.revision, "toRevision": new.revision,
                              "groups": Value::from_iter(groups), "keys": keys.collect::<Result<Value>>()?});
            return output::data(format, &data);
        }
        let (count, from, to) = (changes.len(), old.revision, new.revision);
        term::info(format_args!(
            "{count} keys differ from revision {from} to {to}"
        ));
        if count == 0 {
            return Ok(());
        }
        let mut table = Table::new("TENANT, RESOURCE, NAMESPACE, CREATED, CHANGED, DELETED");
        for (group, counts) in groups {
            table.row([group, counts.map(|it| it.to_string())].concat());
        }
        term::say(format_args!("{table}\n"))?;
        for (key, (_, mark)) in changes {
            output::say(&format!("{mark} {}\n{}", escape(key), patch(key)?))?;
        }
        Ok(())
    }
}
