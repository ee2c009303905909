//! Values as people read them, and the difference between two.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::Args;
use serde_json::Value;
use similar::TextDiff;

use crate::{
    api::to_yaml,
    keys::escape_lines,
    objects::{self, Content, EncryptionKeys, Path},
};

/// After this, a patch is right but may be longer than it need be.
const DIFF_LIMIT: Duration = Duration::from_secs(1);
const HIDDEN: &str = "a Secret's value, which only --show-secrets shows";

#[derive(Args)]
#[group(skip)]
pub struct Showing {
    /// Show the data of Secrets
    #[arg(long)]
    show_secrets: bool,
    /// Keep metadata.managedFields, as in kubectl
    #[arg(long)]
    show_managed_fields: bool,
    /// kube-apiserver's EncryptionConfiguration, to open what aescbc, aesgcm or secretbox encrypted
    #[arg(long, value_name = "FILE")]
    encryption_config: Option<PathBuf>,
}

pub struct Viewer<'a> {
    flags: &'a Showing,
    keys: EncryptionKeys,
}

impl Showing {
    pub fn viewer(&self) -> Result<Viewer<'_>> {
        let keys = self.encryption_config.as_deref().map(EncryptionKeys::load);
        Ok(Viewer {
            flags: self,
            keys: keys.transpose()?.unwrap_or_default(),
        })
    }
}

impl Viewer<'_> {
    /// Whether the stored bytes would give a Secret away.
    pub fn is_hidden(&self, key: &[u8], value: &[u8]) -> bool {
        let is_secret = || match objects::decode(key, value, &self.keys) {
            Content::Object(object, _) => object["kind"] == "Secret",
            _ => Path::find(key).is_some_and(|path| path.folder.0 == "secrets"),
        };
        !self.flags.show_secrets && is_secret()
    }

    fn decode(&self, key: &[u8], value: &[u8]) -> Content {
        let mut content = objects::decode(key, value, &self.keys);
        match &mut content {
            Content::Object(object, _) if !self.flags.show_managed_fields => {
                metadata(object).map(|it| it.remove("managedFields"));
            }
            Content::Other if self.is_hidden(key, value) => {
                return Content::Unreadable(HIDDEN.into());
            }
            _ => {}
        }
        content
    }

    fn hide(&self, content: &mut Content, earlier: Option<&Content>) {
        let earlier = match earlier {
            Some(Content::Object(earlier, _)) => Some(earlier),
            _ => None,
        };
        if let (Content::Object(object, _), false) = (content, self.flags.show_secrets) {
            objects::hide_secrets(object, earlier);
        }
    }

    /// An object gets its `resourceVersion`, which is not stored.
    pub fn content(&self, key: &[u8], value: &[u8], revision: i64) -> Content {
        let mut content = self.decode(key, value);
        self.hide(&mut content, None);
        if let Content::Object(object, _) = &mut content {
            metadata(object)
                .map(|it| it.insert("resourceVersion".into(), revision.to_string().into()));
        }
        content
    }

    /// A unified diff, without its heading.
    pub fn patch(&self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) -> Result<String> {
        let [mut before, mut after] = [old, new].map(|value| value.map(|it| self.decode(key, it)));
        if let Some(after) = &mut after {
            self.hide(after, before.as_ref());
        }
        if let Some(before) = &mut before {
            self.hide(before, None);
        }
        let lines = |content: Option<Content>, value: Option<&[u8]>| match content.zip(value) {
            Some((content, value)) => text(&content, value),
            None => Ok(String::new()),
        };
        let (before, after) = (lines(before, old)?, lines(after, new)?);
        let diff = TextDiff::configure()
            .timeout(DIFF_LIMIT)
            .diff_lines(&before, &after);
        let patch = diff.unified_diff().missing_newline_hint(false).to_string();
        Ok(
            match before.lines().next().filter(|it| it.starts_with("# ")) {
                // Such as two values that are both encrypted.
                Some(note) if patch.is_empty() => format!("{note}\n"),
                _ => patch,
            },
        )
    }
}

fn metadata(object: &mut Value) -> Option<&mut serde_json::Map<String, Value>> {
    object.get_mut("metadata")?.as_object_mut()
}

/// YAML for an object, and otherwise the value itself.
pub fn text(content: &Content, value: &[u8]) -> Result<String> {
    Ok(match content {
        Content::Object(object, None) => to_yaml(object)?,
        Content::Object(object, Some(note)) => format!("# {note}\n{}", to_yaml(object)?),
        Content::Unreadable(why) => format!("# {why}\n"),
        Content::Other => escape_lines(value.strip_suffix(b"\n").unwrap_or(value)) + "\n",
    })
}

/// The same for `-o`.
pub fn add_to(item: &mut Value, content: Content, value: &[u8]) {
    match (content, str::from_utf8(value)) {
        (Content::Object(object, note), _) => {
            item["object"] = object;
            note.into_iter().for_each(|note| item["note"] = note.into());
        }
        (Content::Unreadable(why), _) => item["note"] = why.into(),
        (Content::Other, Ok(text)) => item["value"] = text.into(),
        (Content::Other, Err(_)) => item["valueBase64"] = BASE64_STANDARD.encode(value).into(),
    }
}
