//! `keys get` and `keys list`.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use super::{
    origin::Reading,
    output::{self, Items},
    selection::Selection,
    show::{self, Showing, Viewer},
};
use crate::{
    ctl::{
        Exit,
        options::Options,
        term::{self, Table, units},
    },
    keys::{State, Values, Version, escape},
};

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    showing: Showing,
    /// Write the stored bytes of one key to a file or a pipe
    #[arg(long)]
    raw: bool,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    reading: Reading,
}

fn item(key: &[u8], version: &Version) -> Value {
    let mut item = output::item(key);
    item["createRevision"] = version.create_revision.into();
    item["modRevision"] = version.mod_revision.into();
    item["version"] = version.version.into();
    item["size"] = version.size.into();
    if version.lease != 0 {
        item["lease"] = format!("{:x}", version.lease).into();
    }
    item
}

fn nothing(state: &State, selection: &Selection) -> String {
    let (revision, hint) = (state.revision, selection.hint());
    format!("there is no such key at revision {revision}; {hint}")
}

impl Get {
    pub async fn run(self, options: &Options) -> Result<()> {
        ensure!(
            !self.selection.is_empty(options),
            "name a key, a prefix or an object, such as /app/ or deployment/web -n shop"
        );
        let (scope, viewer) = (
            self.selection.scope(options, false)?,
            self.showing.viewer()?,
        );
        let opened = self.reading.open(options, &self.selection).await?;
        let state = opened.state(&scope, Values::Keep).await?;
        ensure!(!state.keys.is_empty(), nothing(&state, &self.selection));
        if self.raw {
            return raw(&state, &viewer);
        }
        for absent in scope
            .keys
            .iter()
            .filter(|it| !state.keys.contains_key(&it[..]))
        {
            term::warn(&format!("there is no key {}", escape(absent)));
        }
        let is_named =
            scope.keys.len() == 1 && scope.prefixes.is_empty() && scope.objects.is_empty();
        let mut items = options.output.map(Items::new);
        for (key, version) in &state.keys {
            let value = state.value(key)?.unwrap_or_default();
            let content = viewer.content(key, &value, version.mod_revision);
            if let Some(items) = &mut items {
                let mut item = item(key, version);
                show::add_to(&mut item, content, &value);
                items.push(item)?;
            } else if is_named {
                output::say(&show::text(&content, &value)?)?;
            } else {
                let text = show::text(&content, &value)?;
                output::say(&format!("--- # {}\n{text}", escape(key)))?;
            }
        }
        items.map_or(Ok(()), Items::finish)
    }
}

fn raw(state: &State, viewer: &Viewer) -> Result<()> {
    let (Some(key), 1) = (state.keys.keys().next(), state.keys.len()) else {
        bail!("--raw takes one key, and these are {}", state.keys.len());
    };
    let (value, mut stdout) = (state.value(key)?.unwrap_or_default(), std::io::stdout());
    ensure!(
        !stdout.is_terminal(),
        "--raw may write control characters; send it to a file or a pipe"
    );
    ensure!(
        !viewer.is_hidden(key, &value),
        "it is a Secret; add --show-secrets"
    );
    match stdout.write_all(&value).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Exit(141).into()),
        written => Ok(written?),
    }
}

impl List {
    pub async fn run(self, options: &Options) -> Result<()> {
        let scope = self.selection.scope(options, true)?;
        let opened = self.reading.open(options, &self.selection).await?;
        let state = opened.state(&scope, Values::Discard).await?;
        if let Some(mut items) = options.output.map(Items::new) {
            (state.keys.iter()).try_for_each(|(key, version)| items.push(item(key, version)))?;
            return items.finish();
        }
        if state.keys.is_empty() {
            term::warn(&nothing(&state, &self.selection));
            return Ok(());
        }
        let mut table = Table::new("KEY, SIZE, CREATED, MODIFIED, VERSION, LEASE");
        for (key, version) in &state.keys {
            table.row(vec![
                escape(key),
                units::size(version.size).replace(' ', ""),
                version.create_revision.to_string(),
                version.mod_revision.to_string(),
                version.version.to_string(),
                String::from_iter((version.lease != 0).then(|| format!("{:x}", version.lease))),
            ]);
        }
        term::say(table)?;
        let (count, revision) = (state.keys.len(), state.revision);
        term::info(format_args!("{count} keys at revision {revision}"));
        Ok(())
    }
}
