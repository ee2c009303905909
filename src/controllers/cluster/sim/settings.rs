//! The specs that a history can ask for.

use super::world::{CLUSTER, World, trace};
use crate::{
    api::{Medium, MemberSettings, Options, Size, Storage, Version},
    controllers::cluster::model::{Spec, Template},
};
use std::{cell::RefCell, collections::BTreeMap, fmt::Debug, time::Duration};

/// For each GiB of the volume.
pub const QUOTA: u64 = 256 << 20;

pub const VERSIONS: [Version; 6] = [
    Version::new(3, 4, 23),
    Version::new(3, 5, 16),
    Version::new(3, 5, 30),
    Version::new(3, 6, 6),
    Version::new(3, 6, 11),
    Version::new(3, 7, 1),
];

/// How a template breaks every member that gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    BadFlag,
    TooLittleMemory,
    MissingImage,
    FitsNoNode,
    /// etcd runs, but reaches no peer and serves no client.
    Hangs,
}

impl Flaw {
    pub const ALL: [Self; 5] = [
        Self::BadFlag,
        Self::TooLittleMemory,
        Self::MissingImage,
        Self::FitsNoNode,
        Self::Hangs,
    ];

    /// A template carries its flaw as the first letter of its priority class.
    pub fn of(template: &Template) -> Option<Self> {
        let letter = *template.settings.priority_class_name.as_bytes().first()?;
        Self::ALL
            .get(usize::from(letter.checked_sub(b'a')?))
            .copied()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub replicas: usize,
    pub replace_after: u64,
    pub suspend: bool,
    pub peer_tls: bool,
    /// Root's. It comes with client TLS.
    pub password: Option<u8>,
    /// Counts the requests for new CAs.
    pub rotation: u8,
    pub members: Members,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Members {
    pub version: Version,
    /// Stands for any harmless change to the Pod.
    pub variant: u8,
    pub flaw: Option<Flaw>,
    pub in_memory: bool,
    pub gibibytes: u8,
    pub class: u8,
}

impl Members {
    /// Cached, because a template's hash is of its JSON.
    pub fn template(self) -> Template {
        thread_local!(static CACHE: RefCell<BTreeMap<Members, Template>> = RefCell::default());
        CACHE.with_borrow_mut(|cache| cache.entry(self).or_insert_with(|| self.build()).clone())
    }

    fn build(self) -> Template {
        let flaw = self.flaw.map_or('-', |flaw| char::from(b'a' + flaw as u8));
        Template::new(MemberSettings {
            version: self.version,
            priority_class_name: format!("{flaw}{}", self.variant),
            options: Options {
                quota_backend_bytes: Some((QUOTA * u64::from(self.gibibytes)).cast_signed()),
                ..Default::default()
            },
            storage: Storage {
                medium: if self.in_memory {
                    Medium::Memory
                } else {
                    Medium::Volume
                },
                size: Size::new(format!("{}Gi", self.gibibytes)),
                storage_class_name: Some(format!("class-{}", self.class)),
                ..Default::default()
            },
            ..Default::default()
        })
    }
}

pub fn describe(template: &Template) -> String {
    let variant = template
        .settings
        .priority_class_name
        .get(1..)
        .unwrap_or_default();
    let flaw = Flaw::of(template).map_or(String::new(), |flaw| format!(" {flaw:?}"));
    let tls = &template.tls;
    let peers = tls.peer_trust.as_ref().map_or("", |_| {
        if tls.peer_https() {
            " https"
        } else {
            " dials https"
        }
    });
    format!("{}/{variant}{flaw}{peers}", template.version())
}

impl World {
    pub fn edit(&mut self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        let settings = self.settings;
        let template = settings.members.template();
        trace!(self, "spec: {settings:?}");
        self.spec = Spec {
            name: CLUSTER.into(),
            namespace: "n".into(),
            replicas: settings.replicas,
            template_without_quota: template.clone(),
            template,
            replace_after: Duration::from_secs(settings.replace_after),
            restore: self.env.restore,
            suspend: settings.suspend,
            ..Default::default()
        };
        // An edit ends every backoff.
        (self.refusals, self.audit.writes) = Default::default();
        self.audit.size = self.audit.size.min(settings.replicas);
    }
}
