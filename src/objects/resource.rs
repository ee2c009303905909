//! A resource as people name it to kubectl: `deploy`, `Deployment`, `widgets.example.com`.

use super::path::Folder;
use super::schema::{BuiltIn, SCHEMA};

const SHORT_NAMES: &str = "cj=cronjobs cm=configmaps crd=customresourcedefinitions \
    crds=customresourcedefinitions csr=certificatesigningrequests deploy=deployments ds=daemonsets \
    ep=endpoints ev=events hpa=horizontalpodautoscalers ing=ingresses limits=limitranges \
    netpol=networkpolicies no=nodes ns=namespaces pc=priorityclasses pdb=poddisruptionbudgets po=pods \
    pv=persistentvolumes pvc=persistentvolumeclaims quota=resourcequotas rc=replicationcontrollers \
    rs=replicasets sa=serviceaccounts sc=storageclasses sts=statefulsets svc=services";

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    /// In lower case: the plural, or the kind.
    word: String,
    group: Option<String>,
    built_in: Option<&'static BuiltIn>,
}

impl Resource {
    pub fn parse(typed: &str) -> Self {
        let typed = typed.to_lowercase();
        let (word, group) = typed.split_once('.').unwrap_or((&typed, ""));
        // kubectl also takes `deployments.v1.apps`.
        let is_version = |it: &str| {
            (it.strip_prefix('v')).is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
        };
        let group = match group.split_once('.').unwrap_or((group, "")) {
            (first, rest) if is_version(first) => rest,
            _ => group,
        };
        let mut short_names = SHORT_NAMES.split(' ').filter_map(|it| it.split_once('='));
        let long = short_names.find(|it| it.0 == word).map(|it| it.1);
        Self::new(
            long.unwrap_or(word),
            Some(group).filter(|it| !it.is_empty()),
        )
    }

    /// As an owner reference names it.
    pub fn of_kind(api_version: &str, kind: &str) -> Self {
        let group = api_version.split_once('/').map_or("core", |it| it.0);
        Self::new(&kind.to_lowercase(), Some(group))
    }

    fn new(word: &str, group: Option<&str>) -> Self {
        let built_in = SCHEMA.resources.iter().find(|it| {
            (it.plural == word || it.kind.eq_ignore_ascii_case(word))
                && group.is_none_or(|group| group == it.group)
        });
        Self {
            word: word.into(),
            group: group.map(Into::into),
            built_in,
        }
    }

    /// The folder of a built-in resource, and whether its objects have a namespace.
    pub fn built_in(&self) -> Option<(Folder<'static>, bool)> {
        (self.built_in).map(|it| (Folder::of_built_in(it.plural), it.is_namespaced))
    }

    /// The folder of a custom resource, if its word is the plural.
    pub fn custom_folder(&self) -> Option<String> {
        let group = self.group.as_ref().filter(|_| self.built_in.is_none())?;
        Some(format!("{group}/{}", self.word))
    }

    pub fn is_in(&self, folder: Folder) -> bool {
        if let Some((own, _)) = self.built_in() {
            return own == folder;
        }
        let (word, plural) = (self.word.as_str(), folder.plural());
        let stems = (plural.strip_suffix("ies")).zip(word.strip_suffix('y'));
        let is_named = matches!(plural.strip_prefix(word), Some("" | "s" | "es"))
            || stems.is_some_and(|(one, other)| one == other);
        is_named && (self.group.is_none() || self.group.as_deref() == folder.group())
    }

    /// Also where a custom resource's plural does not follow from its kind.
    pub fn may_be_in(&self, folder: Folder) -> bool {
        self.is_in(folder) || (self.built_in.is_none() && self.group.as_deref() == folder.group())
    }
}
