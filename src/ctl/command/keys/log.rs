//! `keys log`: what changed when.

use anyhow::Result;
use bytes::Bytes;
use clap::Args;

use super::{
    origin::{Reading, Start},
    output::{self, Items},
    selection::Selection,
    show::Showing,
};
use crate::{
    ctl::{options::Options, term},
    keys::{Change, Record, Values, escape},
};

#[derive(Args)]
pub struct Log {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    start: Start,
    /// Show what changed in each value
    #[arg(long)]
    patch: bool,
    #[command(flatten)]
    showing: Showing,
}

fn line(time: &str, revision: &str, action: &str, key: &str) -> String {
    format!("{time:<24}   {revision:>13}   {action:<6}   {key}")
}

impl Log {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (scope, viewer) = (
            self.selection.scope(options, false)?,
            self.showing.viewer()?,
        );
        let opened = self.reading.open(options, &self.selection).await?;
        let (mut items, mut count) = (options.output.map(Items::new), 0u64);
        let print = |record: &Record, earlier: Option<Bytes>| {
            let (key, revision) = (record.key(), record.revision);
            let (action, value) = match &record.change {
                Change::Put(new) if new.version == 1 => ("create", Some(&new.value[..])),
                Change::Put(new) => ("update", Some(&new.value[..])),
                Change::Delete(_) => ("delete", None),
            };
            let patch = self
                .patch
                .then(|| viewer.patch(key, earlier.as_deref(), value));
            let patch = patch.transpose()?;
            count += 1;
            if let Some(items) = &mut items {
                let mut item = output::item(key);
                (item["revision"], item["action"]) = (revision.into(), action.into());
                if let Some(time) = &record.time {
                    item["notBefore"] = time.start().to_string().into();
                    item["time"] = time.end().to_string().into();
                }
                patch.into_iter().for_each(|it| item["patch"] = it.into());
                return items.push(item);
            }
            if count == 1 {
                output::say(&line("TIME", "REVISION", "ACTION", "KEY"))?;
            }
            let time = (record.time.as_ref()).map_or("-".into(), |it| format!("{:.3}", it.end()));
            let line = line(&time, &revision.to_string(), action, &escape(key));
            output::say(&format!("{line}\n{}", patch.unwrap_or_default()))
        };
        let values = if self.patch {
            Values::Keep
        } else {
            Values::Discard
        };
        let stretch = (self.start.since(), opened.target);
        let span = opened
            .origin
            .changes(&scope, stretch, values, print)
            .await?;
        items.map_or(Ok(()), Items::finish)?;
        span.warnings.iter().for_each(|it| term::warn(it));
        let (after, last) = (span.after, span.last);
        let hint = match count {
            0 => self.selection.hint(),
            _ => "the state before a change is at its revision less one".into(),
        };
        term::info(format_args!(
            "{count} changes after revision {after}, up to {last}; {hint}"
        ));
        Ok(())
    }
}
