//! The keys of kube-apiserver: `PREFIX/[GROUP/]RESOURCE/[NAMESPACE/]NAME`.

use super::schema::SCHEMA;

/// The folders that are not named as their resource is.
const ODD_FOLDERS: [(&str, &str); 5] = [
    ("controllers", "replicationcontrollers"),
    ("ingress", "ingresses"),
    ("minions", "nodes"),
    ("services/endpoints", "endpoints"),
    ("services/specs", "services"),
];
/// kube-apiserver's own records, which it does not serve.
const INTERNAL_FOLDERS: [&str; 3] = ["masterleases", "peerserverleases", "ranges"];

/// `--etcd-prefix` as kube-apiserver uses it, with a slash at each end.
pub fn etcd_prefix(typed: &str) -> String {
    let parts = typed.trim().split('/').filter(|part| !part.is_empty());
    String::from_iter(parts.flat_map(|part| ["/", part])) + "/"
}

/// Where one resource's objects are, below the prefix: `pods` or `example.com/widgets`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder<'a>(pub &'a str);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path<'a> {
    /// With its final slash.
    pub prefix: &'a str,
    pub folder: Folder<'a>,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Folder<'a> {
    pub(super) fn of_built_in(plural: &'a str) -> Self {
        let odd = ODD_FOLDERS.iter().find(|odd| odd.1 == plural);
        Self(odd.map_or(plural, |odd| odd.0))
    }

    /// The folder that `rest`, a key without its prefix, lies in, and what follows it.
    pub fn split(rest: &'a str) -> Option<(Self, &'a str)> {
        let (first, after) = rest.split_once('/')?;
        if !first.contains('.') && first != "services" {
            return Some((Self(first), after));
        }
        let (second, after) = after.split_once('/')?;
        Some((Self(&rest[..first.len() + 1 + second.len()]), after))
    }

    /// Keys of built-in kinds name no group.
    pub fn group(self) -> Option<&'a str> {
        let (first, _) = self.0.split_once('/')?;
        first.contains('.').then_some(first)
    }

    pub fn plural(self) -> &'a str {
        match ODD_FOLDERS.iter().find(|odd| odd.0 == self.0) {
            Some(odd) => odd.1,
            None => self.0.rsplit('/').next().unwrap_or_default(),
        }
    }

    /// As kubectl takes it: `pods` or `widgets.example.com`.
    pub fn resource(self) -> String {
        match self.group() {
            Some(group) => format!("{}.{group}", self.plural()),
            None => self.plural().into(),
        }
    }

    fn is_known(self) -> bool {
        let is_built_in = |plural| Folder::of_built_in(plural) == self;
        self.group().is_some()
            || INTERNAL_FOLDERS.contains(&self.0)
            || SCHEMA.resources.iter().any(|it| is_built_in(it.plural))
    }
}

impl<'a> Path<'a> {
    /// `prefix` comes from [`etcd_prefix`].
    pub fn under(prefix: &str, key: &'a [u8]) -> Option<Self> {
        let key = str::from_utf8(key).ok()?;
        let (folder, rest) = Folder::split(key.strip_prefix(prefix)?)?;
        let (namespace, name) = match rest.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, rest),
        };
        (!name.is_empty() && !name.contains('/')).then_some(Self {
            prefix: &key[..prefix.len()],
            folder,
            namespace,
            name,
        })
    }

    /// Under the shortest prefix after which the key is that of a known resource or of a group.
    pub fn find(key: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(key).ok().filter(|it| it.starts_with('/'))?;
        let prefixes = text.match_indices('/').skip(1).map(|(at, _)| &text[..=at]);
        (prefixes.filter_map(|prefix| Self::under(prefix, key))).find(|it| it.folder.is_known())
    }

    /// The key of another object under the same prefix.
    pub fn sibling(&self, folder: Folder, namespace: Option<&str>, name: &str) -> String {
        let path = Path {
            prefix: self.prefix,
            folder,
            namespace,
            name,
        };
        path.key()
    }

    pub fn key(&self) -> String {
        let (prefix, folder, name) = (self.prefix, self.folder.0, self.name);
        match self.namespace {
            Some(namespace) => format!("{prefix}{folder}/{namespace}/{name}"),
            None => format!("{prefix}{folder}/{name}"),
        }
    }
}
