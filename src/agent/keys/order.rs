//! The order of the writes, such that Kubernetes' controllers undo none of them.
//!
//! An object must not come before its owner, or it is collected. Nor should it come much later, or
//! the owner's controller makes another of its name. So the two go into one transaction.

use std::collections::{BTreeMap, HashMap};

use super::owners::Objects;
use super::plan::{Action, Step};
use crate::keys::Scope;
use crate::objects::{Folder, Path};

/// Owner references may form a cycle.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Definitions,
    Namespaces,
    /// Such as the Secrets and ServiceAccounts that workloads need.
    Single,
    WithDependents,
    /// Their owners are not known, so they follow all that might be one.
    Encrypted,
    Deletions,
    DeletionsOfContainers,
}

/// Each group should be written at once, and lists its owners first.
pub fn groups(scope: &Scope, steps: Vec<Step>, objects: &Objects) -> Vec<Vec<Step>> {
    let index = HashMap::<_, _>::from_iter(steps.iter().enumerate().map(|(at, it)| (&*it.key, at)));
    let owners = Vec::from_iter(steps.iter().map(|step| {
        let Some(object) = objects.get(&step.key) else {
            return Vec::new();
        };
        let implied = scope.path(&step.key).and_then(made_for);
        let keys = object.owners.iter().map(|key| &**key);
        let keys = keys.chain(implied.as_ref().map(String::as_bytes));
        let found = keys.filter_map(|key| index.get(key).copied());
        Vec::from_iter(found.filter(|&at| steps[at].action != Action::Delete))
    }));
    // Spreads each group's lowest index through it, and each depth downwards.
    let (mut group, mut depth) = (Vec::from_iter(0..steps.len()), vec![0; steps.len()]);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (at, owners) in owners.iter().enumerate() {
            for &owner in owners {
                let lowest = group[at].min(group[owner]);
                let below = depth[at].max(depth[owner] + 1).min(MAX_DEPTH);
                has_changed |= group[at] != group[owner] || depth[at] != below;
                (group[at], group[owner], depth[at]) = (lowest, lowest, below);
            }
        }
    }
    let mut ordered = Vec::from_iter(steps.into_iter().enumerate());
    ordered.sort_by_key(|(at, _)| depth[*at]);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, step) in ordered {
        groups.entry(group[at]).or_default().push(step);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_cached_key(|group| {
        group
            .iter()
            .map(|it| stage(scope, it, group.len(), objects))
            .min()
    });
    groups
}

/// The object for which a controller makes this one, without naming it as the owner.
fn made_for(path: Path) -> Option<String> {
    let namespace = path.namespace?;
    match (path.folder.0, path.name) {
        ("serviceaccounts", "default") | ("configmaps", "kube-root-ca.crt") => {
            Some(path.sibling(Folder("namespaces"), None, namespace))
        }
        ("services/endpoints", name) => {
            Some(path.sibling(Folder("services/specs"), path.namespace, name))
        }
        _ => None,
    }
}

fn stage(scope: &Scope, step: &Step, group_size: usize, objects: &Objects) -> Stage {
    let container = match scope.path(&step.key).map(|path| path.folder.0) {
        Some("apiextensions.k8s.io/customresourcedefinitions") => Some(Stage::Definitions),
        Some("namespaces") => Some(Stage::Namespaces),
        _ => None,
    };
    match (step.action, container) {
        (Action::Delete, None) => Stage::Deletions,
        (Action::Delete, Some(_)) => Stage::DeletionsOfContainers,
        (_, Some(stage)) => stage,
        _ if objects.get(&step.key).is_some_and(|it| it.is_encrypted) => Stage::Encrypted,
        _ if group_size > 1 => Stage::WithDependents,
        _ => Stage::Single,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::owners::Object, *};

    #[test]
    fn owners_come_first_and_in_one_group_with_their_dependents() {
        let key =
            |short: &str| Box::<[u8]>::from(format!("/clusters/a.example.com/{short}").as_bytes());
        let (mut steps, mut objects) = (Vec::new(), Objects::new());
        for (name, action, owner) in [
            ("a.io/cycles/n/a", Action::Create, Some("a.io/cycles/n/b")),
            ("a.io/cycles/n/b", Action::Create, Some("a.io/cycles/n/a")),
            (
                "apiextensions.k8s.io/customresourcedefinitions/c",
                Action::Create,
                None,
            ),
            ("configmaps/n/new", Action::Delete, None),
            ("deployments/n/web", Action::Create, None),
            ("namespaces/n", Action::Create, None),
            (
                "pods/n/web-1-a",
                Action::Create,
                Some("replicasets/n/web-1"),
            ),
            (
                "replicasets/n/web-1",
                Action::Change,
                Some("deployments/n/web"),
            ),
            ("secrets/n/sealed", Action::Create, None),
            ("secrets/n/tls", Action::Create, None),
            ("serviceaccounts/n/default", Action::Create, None),
        ] {
            let object = Object {
                is_encrypted: name.ends_with("sealed"),
                owners: owner.into_iter().map(key).collect(),
            };
            objects.insert(key(name), object);
            let (key, expected) = (key(name), 0);
            steps.push(Step {
                key,
                action,
                expected,
            });
        }
        let scope = Scope::of(&crate::agent_api::KeySelection {
            namespace: Some("n".into()),
            etcd_prefix: Some("/clusters/a.example.com".into()),
            ..Default::default()
        });
        let name = |step: &Step| scope.path(&step.key).unwrap().name.to_owned();
        let groups = groups(&scope, steps, &objects).into_iter();
        let groups = groups.map(|group| Vec::from_iter(group.iter().map(name)).join(" "));
        assert_eq!(
            Vec::from_iter(groups),
            [
                "c",
                "n default",
                "tls",
                "a b",
                "web web-1 web-1-a",
                "sealed",
                "new"
            ]
        );
    }
}
