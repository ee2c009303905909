//! Refuses Kubernetes objects that Kubernetes would delete again: those of a namespace that is
//! going, and those whose owners are gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};

use super::plan::{Action, Plan};
use super::report;
use crate::agent_api::KeyRestoreJob;
use crate::keys::{Live, Scope, State, escape};
use crate::objects::{self, Folder, Head, Metadata, Owner, Path, Resource};

const NAMESPACES: Folder = Folder("namespaces");

/// The Kubernetes objects that the plan writes, by key.
pub type Objects = BTreeMap<Box<[u8]>, Object>;

pub struct Object {
    /// Its metadata is not known.
    pub is_encrypted: bool,
    /// The keys of those of its owners that the plan writes too.
    pub owners: Vec<Box<[u8]>>,
}

struct Checker<'a> {
    scope: &'a Scope,
    wanted: &'a State,
    live: &'a Live,
    revision: i64,
    /// `None` for one that is encrypted.
    planned: BTreeMap<&'a [u8], (Path<'a>, Option<Metadata>)>,
    deleted: BTreeSet<&'a [u8]>,
    /// By prefix.
    folders: HashMap<String, BTreeSet<String>>,
}

/// Takes the orphans out of the plan, where that is allowed.
pub async fn check(
    job: &KeyRestoreJob,
    scope: &Scope,
    wanted: &State,
    live: &Live,
    plan: &mut Plan,
) -> Result<Objects> {
    let mut checker = Checker {
        scope,
        wanted,
        live,
        revision: plan.revision,
        planned: BTreeMap::new(),
        deleted: BTreeSet::new(),
        folders: HashMap::new(),
    };
    for step in &plan.steps {
        let path = scope.path(&step.key);
        if step.action == Action::Delete {
            checker.deleted.insert(&step.key);
        } else if let Some(path) = path {
            let metadata = match objects::head(&wanted.value(&step.key)?.unwrap_or_default()) {
                Head::Object(metadata) => Some(metadata),
                Head::Unreadable => None,
                Head::Other => continue,
            };
            checker.planned.insert(&step.key, (path, metadata));
        }
    }
    checker.check_namespaces().await?;
    let going = checker.check_terminating()?;
    let (mut objects, dependents) = checker.find_owners().await?;
    let (mut of_pods, mut orphans) = (BTreeSet::new(), BTreeSet::new());
    let leaves_pods_out = scope.objects.iter().any(|it| it.left_out.contains(&"pods"));
    // What is left out is no owner to the rest.
    let is_orphan = |objects: &Objects, key: &[u8]| {
        (objects.get(key)).is_some_and(|it| !it.owners.iter().any(|it| objects.contains_key(it)))
    };
    while let Some(found) = Some(Vec::from_iter(
        dependents.iter().filter(|it| is_orphan(&objects, &it.0)),
    ))
    .filter(|found| !found.is_empty())
    {
        for (key, has_pod) in found {
            let owners = objects.remove(key).map(|it| it.owners).unwrap_or_default();
            match (*has_pod && leaves_pods_out) || owners.iter().any(|it| of_pods.contains(it)) {
                true => of_pods.insert(key.clone()),
                false => orphans.insert(key.clone()),
            };
        }
    }
    ensure!(
        orphans.is_empty() || job.skip_orphans,
        "Kubernetes would delete {} objects again, since their owners are gone; restore the owners too, \
         or leave these out with skipOrphans (--skip-orphans): {}",
        orphans.len(),
        report::some_of(&orphans, report::ERROR_BYTES)
    );
    let encrypted = objects.values().filter(|it| it.is_encrypted).count();
    if encrypted > 0 {
        let warning = format!(
            "{encrypted} objects are encrypted, so it was not checked that their owners and namespaces stay"
        );
        plan.warnings.push(warning);
    }
    plan.warnings.extend(going);
    orphans.extend(of_pods);
    plan.steps.retain(|step| !orphans.contains(&step.key));
    plan.orphans.extend(orphans);
    Ok(objects)
}

fn is_terminating(value: Option<&[u8]>) -> bool {
    matches!(value.map(objects::head), Some(Head::Object(it)) if it.deletion_timestamp.is_some())
}

impl<'a> Checker<'a> {
    /// A whole tenant comes back as it was, with whatever was on its way out.
    fn is_whole(&self, prefix: &str) -> bool {
        let mut prefixes = self.scope.prefixes.iter();
        prefixes.any(|selected| prefix.as_bytes().starts_with(selected))
    }

    /// Refuses a named object that was being deleted, and warns of the others.
    fn check_terminating(&self) -> Result<Option<String>> {
        let mut going = Vec::new();
        for (key, (path, metadata)) in &self.planned {
            if metadata
                .as_ref()
                .is_some_and(|it| it.deletion_timestamp.is_some())
                && !self.is_whole(path.prefix)
            {
                ensure!(
                    !self.scope.keys.contains(*key),
                    "{} was already terminating at revision {}, and Kubernetes would finish deleting it; \
                     `kubectl etcd keys log --patch` shows the update that began that",
                    escape(key),
                    self.wanted.revision
                );
                going.push(Box::from(*key));
            }
        }
        let some = report::some_of(&going, report::WARNING_BYTES / 2);
        Ok((!going.is_empty()).then(|| {
            format!("Kubernetes will delete the objects that were already terminating: {some}")
        }))
    }

    async fn check_namespaces(&self) -> Result<()> {
        let mut namespaces = BTreeMap::new();
        for objects in &self.scope.objects {
            namespaces
                .extend((objects.namespace.as_deref()).map(|it| ((&*objects.prefix, it), false)));
        }
        for (path, _) in self.planned.values() {
            let own = (path.folder == NAMESPACES).then_some(path.name);
            namespaces.extend(path.namespace.or(own).map(|it| ((path.prefix, it), true)));
        }
        for ((prefix, name), gets_objects) in namespaces {
            let (key, name) = (
                format!("{prefix}namespaces/{name}"),
                escape(name.as_bytes()),
            );
            let (key, is_whole) = (key.as_bytes(), self.is_whole(prefix));
            if is_terminating(self.wanted.value(key)?.as_deref()) {
                ensure!(
                    is_whole,
                    "namespace {name} was already terminating at revision {}, so some of it was gone; \
                     `kubectl etcd keys log -n {name}` shows the moment before that",
                    self.wanted.revision
                );
                continue;
            }
            match self.live.get(key, self.revision).await? {
                Some(now) if is_terminating(Some(&now.value)) => bail!(
                    "namespace {name} is still terminating, and Kubernetes would delete its objects again; wait until it is gone"
                ),
                None if gets_objects && !is_whole && !self.planned.contains_key(key) => {
                    bail!("namespace {name} does not exist; restore the namespace, or create it")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Also lists the objects that have owners and no live one, with whether one is a Pod.
    async fn find_owners(&mut self) -> Result<(Objects, Vec<(Box<[u8]>, bool)>)> {
        let planned = self.planned.iter();
        let by_uid = planned.filter_map(|(key, it)| Some((it.1.as_ref()?.uid.clone(), *key)));
        let mut known =
            HashMap::<_, _>::from_iter(by_uid.map(|(uid, key)| (uid, Found::Planned(key))));
        let (mut objects, mut dependents) = (Objects::new(), Vec::new());
        for key in Vec::from_iter(self.planned.keys().copied()) {
            let (path, metadata) = self.planned[key].clone();
            let (mut planned_owners, mut stays) = (Vec::new(), self.is_whole(path.prefix));
            let is_encrypted = metadata.is_none();
            let owners = metadata
                .and_then(|it| it.owner_references)
                .unwrap_or_default();
            for owner in &owners {
                if !known.contains_key(&owner.uid) && !stays {
                    known.insert(owner.uid.clone(), self.look_for(owner, &path).await?);
                }
                match known.get(&owner.uid) {
                    Some(Found::Planned(key)) => planned_owners.push((*key).into()),
                    Some(Found::Live) => stays = true,
                    Some(Found::Gone) | None => {}
                }
            }
            if !stays && !owners.is_empty() {
                dependents.push((key.into(), owners.iter().any(|it| it.kind == "Pod")));
            }
            let object = Object {
                is_encrypted,
                owners: planned_owners,
            };
            objects.insert(key.into(), object);
        }
        Ok((objects, dependents))
    }

    /// An encrypted object of the owner's name is taken to be the owner.
    async fn look_for(&mut self, owner: &Owner, dependent: &Path<'_>) -> Result<Found<'a>> {
        let (resource, prefix) = (
            Resource::of_kind(&owner.api_version, &owner.kind),
            dependent.prefix,
        );
        if !self.folders.contains_key(prefix) {
            let mut all = BTreeSet::from_iter(self.live.folders(prefix, self.revision).await?);
            all.extend(self.planned.values().map(|it| it.0.folder.0.to_owned()));
            self.folders.insert(prefix.into(), all);
        }
        let folders = self.folders[prefix].iter().map(|it| Folder(it));
        for folder in folders.filter(|it| resource.may_be_in(*it)) {
            for namespace in BTreeSet::from([dependent.namespace, None]) {
                let key = dependent.sibling(folder, namespace, &owner.name);
                match self.planned.get_key_value(key.as_bytes()) {
                    Some((key, (_, None))) => return Ok(Found::Planned(key)),
                    Some(_) => continue,
                    None if self.deleted.contains(key.as_bytes()) => continue,
                    None => {}
                }
                let now = self.live.get(key.as_bytes(), self.revision).await?;
                match now.map(|it| objects::head(&it.value)) {
                    Some(Head::Unreadable) => return Ok(Found::Live),
                    Some(Head::Object(it))
                        if it.uid == owner.uid && it.deletion_timestamp.is_none() =>
                    {
                        return Ok(Found::Live);
                    }
                    _ => {}
                }
            }
        }
        Ok(Found::Gone)
    }
}

enum Found<'a> {
    Planned(&'a [u8]),
    Live,
    Gone,
}
