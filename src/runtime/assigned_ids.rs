//! The user and group IDs that OpenShift assigns to a namespace. It refuses Pods with any others.

use super::Context;
use crate::api::AssignedIds;
use k8s_openapi::api::core::v1::{Namespace, PodSpec};
use kube::{Api, ResourceExt};
use std::{collections::BTreeMap, ops::RangeInclusive};

const USERS: &str = "openshift.io/sa.scc.uid-range";
const GROUPS: &str = "openshift.io/sa.scc.supplemental-groups";

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub users: RangeInclusive<i64>,
    /// The first user, and the one group that may be `fsGroup`.
    pub ids: AssignedIds,
}

/// `None` too where the manager may not read the namespace, which only OpenShift makes necessary.
pub async fn read(context: &Context, namespace: &str) -> kube::Result<Option<Assignment>> {
    let namespaces = Api::<Namespace>::all(context.client.clone());
    match namespaces.get_metadata(namespace).await {
        Ok(namespace) => Ok(parse(namespace.annotations())),
        Err(kube::Error::Api(status)) if status.is_forbidden() => {
            tracing::debug!("cannot see whether the namespace assigns IDs: {status}");
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn parse(annotations: &BTreeMap<String, String>) -> Option<Assignment> {
    let users = first_block(annotations.get(USERS)?)?;
    let groups = annotations.get(GROUPS).and_then(|text| first_block(text));
    let ids = AssignedIds {
        user: *users.start(),
        group: *groups.as_ref().unwrap_or(&users).start(),
    };
    Some(Assignment { users, ids })
}

/// Of blocks such as `1000680000/10000` or `1000680000-1000689999`, with commas between.
fn first_block(text: &str) -> Option<RangeInclusive<i64>> {
    let block = text.split(',').next()?;
    let number = |text: &str| text.trim().parse::<u32>().ok().map(i64::from);
    let (first, second) = block.split_once(['/', '-'])?;
    let (first, second) = (number(first)?, number(second)?);
    let last = match block.contains('/') {
        true => first + second - 1,
        false => second,
    };
    (first > 0 && first <= last).then_some(first..=last)
}

/// Puts the IDs in the place of the operator's usual one.
pub fn apply(pod: &mut PodSpec, ids: Option<AssignedIds>) {
    let Some(AssignedIds { user, group }) = ids else {
        return;
    };
    pod.security_context.get_or_insert_default().fs_group = Some(group);
    let init = pod.init_containers.iter_mut().flatten();
    for container in init.chain(&mut pod.containers) {
        let security = container.security_context.get_or_insert_default();
        (security.run_as_user, security.run_as_group) = (Some(user), Some(group));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_notations_and_nothing_else() {
        let read = |users: &str, groups: &str| {
            let all = [(USERS.into(), users.into()), (GROUPS.into(), groups.into())];
            parse(&all.into()).map(|it| (it.users, it.ids.user, it.ids.group))
        };
        assert_eq!(read("1000/10", ""), Some((1000..=1009, 1000, 1000)));
        assert_eq!(
            read("1000-1005", "2000/10,3000/10"),
            Some((1000..=1005, 1000, 2000))
        );
        for bad in ["", "1000", "0/10", "1000/0", "9-1", "-1/5", "99999999999/1"] {
            assert_eq!(read(bad, "2000/10"), None, "{bad}");
        }
        assert_eq!(parse(&BTreeMap::new()), None);
    }
}
