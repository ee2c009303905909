//! `keys top`: what fills the database, and what is written most.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;

use super::{
    origin::{Opened, Reading, Start},
    output,
    selection::Selection,
};
use crate::{
    ctl::{
        options::Options,
        term::{self, Table, units},
    },
    keys::{Change, Record, Scope, Since, Span, Values},
};

const WRITES_OF: SignedDuration = SignedDuration::from_hours(1);
/// In each table. Further ones are counted together.
const MAX_GROUPS: usize = 50_000;
const TABLES: [(&str, &str); 3] = [
    ("tenants", "TENANT"),
    ("resources", "TENANT, RESOURCE"),
    ("namespaces", "TENANT, NAMESPACE"),
];

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    start: Start,
    /// In each table, show this many of the largest and of the most written
    #[arg(long, default_value_t = 10, value_name = "COUNT")]
    limit: usize,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    keys: u64,
    bytes: u64,
    writes: u64,
    /// These fill the quota until they are compacted.
    written_bytes: u64,
}

/// For each of [`TABLES`], by tenant and name.
#[derive(Default)]
struct Tally([BTreeMap<(String, String), Usage>; 3]);

impl Tally {
    fn add(&mut self, [tenant, resource, namespace]: [String; 3], count: impl Fn(&mut Usage)) {
        let given = |name: String| Some(name).filter(|name| !name.is_empty());
        let names = [Some(String::new()), given(resource), given(namespace)];
        for (table, name) in self.0.iter_mut().zip(names) {
            let Some(mut group) = name.map(|name| (tenant.clone(), name)) else {
                continue;
            };
            if table.len() >= MAX_GROUPS && !table.contains_key(&group) {
                group = ("(other)".into(), String::new());
            }
            count(table.entry(group).or_default());
        }
    }
}

impl Top {
    async fn writes(&self, opened: &Opened, scope: &Scope, since: Since) -> Result<(Tally, Span)> {
        let mut tally = Tally::default();
        let count = |record: &Record, _| {
            let value = match &record.change {
                Change::Put(new) => new.value.len(),
                Change::Delete(_) => 0,
            };
            tally.add(self.selection.group(record.key()), |it| {
                it.writes += 1;
                it.written_bytes += (record.key().len() + value) as u64;
            });
            Ok(())
        };
        let changes =
            (opened.origin).changes(scope, (since, opened.target), Values::Discard, count);
        let span = changes.await?;
        Ok((tally, span))
    }

    pub async fn run(self, options: &Options) -> Result<()> {
        let scope = self.selection.scope(options, false)?;
        let opened = self.reading.open(options, &self.selection).await?;
        let state = opened.state(&scope, Values::Discard).await?;
        let (since, end) = (self.start.since(), self.reading.moment.time);
        let last_hour = Since::Time(end.unwrap_or_else(Timestamp::now) - WRITES_OF);
        let (mut tally, span) = match since {
            // Without a log, or with one that ended earlier, all that is known counts.
            Since::Start
                if let Ok(recent) = self.writes(&opened, &scope, last_hour).await
                    && !recent.0.0[0].is_empty() =>
            {
                recent
            }
            _ => self.writes(&opened, &scope, since).await?,
        };
        span.warnings.iter().for_each(|it| term::warn(it));
        for (key, version) in &state.keys {
            tally.add(self.selection.group(key), |it| {
                it.keys += 1;
                it.bytes += key.len() as u64 + version.size;
            });
        }
        let (revision, after) = (state.revision, span.after);
        let mut data = json!({"revision": revision, "writesAfterRevision": after});
        let mut text = format!("Keys at revision {revision}, and writes after revision {after}");
        for ((name, headings), groups) in TABLES.into_iter().zip(tally.0) {
            let mut table = Table::new(&format!("{headings}, KEYS, SIZE, WRITES, WRITTEN"));
            let mut items = Vec::new();
            for ((tenant, group), usage) in leading(groups, self.limit) {
                let (mut item, mut row) = (json!(usage), vec![tenant.clone()]);
                item["tenant"] = tenant.into();
                if headings.contains(',') {
                    item["name"] = group.clone().into();
                    row.push(group);
                }
                let size = |bytes| units::size(bytes).replace(' ', "");
                row.extend([usage.keys.to_string(), size(usage.bytes)]);
                row.extend([usage.writes.to_string(), size(usage.written_bytes)]);
                table.row(row);
                items.push(item);
            }
            text.extend((!items.is_empty()).then(|| format!("\n\n{table}")));
            data[name] = items.into();
        }
        match options.output {
            Some(format) => output::data(format, &data),
            None => term::say(text),
        }
    }
}

/// The `limit` largest, then those of the `limit` most written that are not among them.
fn leading<K>(groups: BTreeMap<K, Usage>, limit: usize) -> Vec<(K, Usage)> {
    let mut all = Vec::from_iter(groups);
    all.sort_by_key(|(_, usage)| Reverse(usage.writes));
    let mut ranked = Vec::from_iter(all.into_iter().enumerate());
    ranked.sort_by_key(|(_, (_, usage))| Reverse(usage.bytes));
    let ranked = ranked.into_iter().enumerate();
    let leading = ranked.filter(|(by_size, (by_writes, it))| {
        *by_size < limit || (*by_writes < limit && it.1.writes > 0)
    });
    leading.map(|(_, (_, group))| group).collect()
}
