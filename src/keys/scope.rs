//! Which keys a command is about.

use std::collections::BTreeSet;

use crate::agent_api::{KeySelection, LEFT_OUT};
use crate::objects::{self, Folder, Path, Resource};

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub keys: BTreeSet<Vec<u8>>,
    pub prefixes: Vec<Vec<u8>>,
    pub objects: Vec<Objects>,
}

/// Objects of one kube-apiserver. What is unset matches all.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// With a slash at each end.
    pub prefix: String,
    pub resource: Option<Resource>,
    /// Without a resource, it takes in the Namespace itself.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub left_out: Vec<&'static str>,
}

impl Scope {
    pub fn of(selection: &KeySelection) -> Self {
        let is_asked = |folder: &str| {
            selection
                .include
                .iter()
                .any(|it| it.eq_ignore_ascii_case(folder))
        };
        let namespace = selection.namespace.as_ref().map(|namespace| Objects {
            prefix: objects::etcd_prefix(selection.etcd_prefix()),
            namespace: Some(namespace.clone()),
            left_out: LEFT_OUT.into_iter().filter(|it| !is_asked(it)).collect(),
            ..Objects::default()
        });
        Self {
            keys: selection.keys.iter().map(|it| it.clone().into()).collect(),
            prefixes: selection
                .prefix
                .iter()
                .map(|it| it.clone().into())
                .collect(),
            objects: namespace.into_iter().collect(),
        }
    }

    /// One object of a built-in kind has one key, which is cheaper to find.
    pub fn add(&mut self, objects: Objects) {
        match objects.key() {
            Some(key) => drop(self.keys.insert(key.into())),
            None => self.objects.push(objects),
        }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.keys.contains(key)
            || self.prefixes.iter().any(|prefix| key.starts_with(prefix))
            || self.objects.iter().any(|objects| objects.contains(key))
    }

    /// Under the prefix that was given, which need not be guessed.
    pub fn path<'a>(&self, key: &'a [u8]) -> Option<Path<'a>> {
        let given = self
            .objects
            .first()
            .and_then(|it| Path::under(&it.prefix, key));
        given.or_else(|| Path::find(key))
    }

    /// Whether it names its keys one by one.
    pub(super) fn is_by_name(&self) -> bool {
        self.prefixes.is_empty() && self.objects.iter().all(|it| it.name.is_some())
    }
}

impl Objects {
    pub fn key(&self) -> Option<String> {
        let (folder, is_namespaced) = self.resource.as_ref()?.built_in()?;
        let path = Path {
            prefix: &self.prefix,
            folder,
            namespace: match is_namespaced {
                true => Some(self.namespace.as_deref()?),
                false => None,
            },
            name: self.name.as_deref()?,
        };
        Some(path.key())
    }

    /// The same for a custom resource that is named by its plural and its group.
    pub fn custom_key(&self) -> Option<String> {
        let path = Path {
            prefix: &self.prefix,
            folder: Folder(&self.resource.as_ref()?.custom_folder()?),
            namespace: self.namespace.as_deref(),
            name: self.name.as_deref()?,
        };
        Some(path.key())
    }

    pub(super) fn has_folder(&self, folder: Folder) -> bool {
        !self.left_out.contains(&folder.0)
            && self.resource.as_ref().is_none_or(|it| it.is_in(folder))
    }

    fn contains(&self, key: &[u8]) -> bool {
        let is_ours = key.starts_with(self.prefix.as_bytes());
        let Some(path) = is_ours.then(|| Path::under(&self.prefix, key)).flatten() else {
            return false;
        };
        let is_in_namespace = match (self.namespace.as_deref(), path.namespace) {
            (None, _) => true,
            (Some(wanted), Some(namespace)) => wanted == namespace,
            // As kubectl does, for a resource that has no namespaces.
            (Some(_), None) if self.resource.is_some() => true,
            (Some(wanted), None) => path.folder.0 == "namespaces" && path.name == wanted,
        };
        is_in_namespace
            && self.name.as_ref().is_none_or(|name| name == path.name)
            && self.has_folder(path.folder)
    }
}
