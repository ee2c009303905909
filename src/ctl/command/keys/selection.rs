//! The arguments that name keys and objects.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{
    agent_api::DEFAULT_ETCD_PREFIX,
    ctl::{client::bare_name, options::Options},
    keys::{Objects, Scope, escape},
    objects::{self, Path, Resource},
};

#[derive(Args)]
#[group(skip)]
pub struct Selection {
    /// /KEY, /PREFIX/, TYPE or TYPE/NAME, such as deployment/web. Unless one is a key or a prefix,
    /// -n is the namespace of the stored objects, and alone it names all of them
    #[arg(value_name = "KEY|OBJECT")]
    names: Vec<OsString>,
    /// This very key, whatever it starts or ends with
    #[arg(long)]
    key: Vec<OsString>,
    /// Every key that starts with this
    #[arg(long)]
    prefix: Vec<OsString>,
    /// That of the kube-apiserver whose objects are meant [default: /registry]
    #[arg(long, value_name = "PREFIX")]
    pub etcd_prefix: Option<String>,
}

impl Selection {
    fn has_keys(&self) -> bool {
        let is_key = |name: &OsString| name.as_bytes().starts_with(b"/");
        self.names.iter().any(is_key) || !self.key.is_empty() || !self.prefix.is_empty()
    }

    /// Whether `-n` is about the stored objects, and not about the EtcdCluster.
    pub fn takes_namespace(&self) -> bool {
        !self.has_keys()
    }

    pub fn is_empty(&self, options: &Options) -> bool {
        self.names.is_empty() && !self.has_keys() && options.namespace.is_none()
    }

    pub fn objects_prefix(&self) -> String {
        objects::etcd_prefix(self.etcd_prefix.as_deref().unwrap_or(DEFAULT_ETCD_PREFIX))
    }

    /// With `all_are_prefixes`, a key needs no final slash to be a prefix.
    pub fn scope(&self, options: &Options, all_are_prefixes: bool) -> Result<Scope> {
        let namespace = options
            .namespace
            .as_deref()
            .filter(|_| self.takes_namespace());
        let all = Objects {
            prefix: self.objects_prefix(),
            namespace: namespace.map(bare_name).transpose()?.map(Into::into),
            ..Objects::default()
        };
        let mut given = self.names.iter().chain(&self.key).chain(&self.prefix);
        ensure!(
            given.all(|it| !it.is_empty()),
            "a key, a prefix or a name is empty; leave it out to take all keys"
        );
        let mut scope = Scope::default();
        scope
            .keys
            .extend(self.key.iter().map(|it| it.as_bytes().into()));
        scope
            .prefixes
            .extend(self.prefix.iter().map(|it| it.as_bytes().into()));
        for name in self.names.iter().map(|it| it.as_bytes()) {
            match name {
                [b'/', ..] if all_are_prefixes || name.ends_with(b"/") => {
                    scope.prefixes.push(name.into())
                }
                [b'/', ..] => drop(scope.keys.insert(name.into())),
                _ => {
                    ensure!(
                        self.takes_namespace() || options.namespace.is_none(),
                        "beside a key, -n is the EtcdCluster's namespace; ask for the objects in a command of their own"
                    );
                    scope.add(named(name, &all)?);
                }
            }
        }
        match (self.names.is_empty() && !self.has_keys(), &self.etcd_prefix) {
            (false, _) => {}
            (true, _) if all.namespace.is_some() => scope.add(all),
            (true, Some(_)) => scope.prefixes.push(all.prefix.into()),
            (true, None) => scope.prefixes.push(Vec::new()),
        }
        Ok(scope)
    }

    /// What to check where nothing was found.
    pub fn hint(&self) -> String {
        match self.has_keys() {
            true => "a prefix ends in `/`, and `kubectl etcd keys list` shows all keys".into(),
            false => format!(
                "objects are sought under {}, which --etcd-prefix changes, and a key that starts with no slash needs --key",
                escape(self.objects_prefix().as_bytes())
            ),
        }
    }

    /// The tenant, the resource and the namespace that a key counts under. Any may be empty.
    pub fn group(&self, key: &[u8]) -> [String; 3] {
        let given =
            (self.etcd_prefix.as_ref()).and_then(|_| Path::under(&self.objects_prefix(), key));
        let parts = match given.or_else(|| Path::find(key)) {
            Some(path) => [
                path.prefix.into(),
                path.folder.resource().into(),
                path.namespace.unwrap_or_default().into(),
            ],
            None => {
                let end = key.iter().skip(1).position(|byte| *byte == b'/');
                [
                    key[..end.map_or(0, |end| end + 2)].to_vec(),
                    Vec::new(),
                    Vec::new(),
                ]
            }
        };
        parts.map(|part: Vec<u8>| escape(&part))
    }
}

fn named(typed: &[u8], all: &Objects) -> Result<Objects> {
    let text = str::from_utf8(typed).unwrap_or("//");
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let (resource, name) = text.split_once('/').unwrap_or((text, ""));
    let name = Some(name.trim_end_matches('/')).filter(|name| !name.contains('/'));
    let name = name.filter(|_| !resource.is_empty()).with_context(|| {
        format!(
            "{} is neither TYPE/NAME nor a key that starts with a slash; use -n for a namespace, and --key or --prefix for other keys",
            escape(typed)
        )
    })?;
    Ok(Objects {
        resource: Some(Resource::parse(resource)),
        name: Some(name.to_owned()).filter(|name| !name.is_empty()),
        ..all.clone()
    })
}
