//! The users that etcd has for one EtcdUser.
//!
//! etcd cannot revoke a certificate: it is good for as long as its common name is a user. So an
//! issued certificate names a user of its own, `NAME:RANDOM`, which lasts only as long as the
//! Secret.

use crate::{
    api::{EtcdUser, KeyAccess, Permission},
    etcd::{self, Admin, Connection, Grants, Login, ROOT},
};
use etcd_client::PermissionType;
use kube::ResourceExt;

pub const ROLE_PREFIX: &str = "etcduser:";
pub const RANDOM_BYTES: usize = 8;
/// What a common name's 64 characters leave for the EtcdUser's name.
const LONGEST_STEM: usize = 64 - 1 - 2 * RANDOM_BYTES;

/// What an EtcdUser's Secret says.
pub struct Account {
    pub login: Login,
    /// The user that its certificates name.
    pub common_name: Option<String>,
}

pub fn role_of(name: &str) -> String {
    format!("{ROLE_PREFIX}{name}")
}

/// No EtcdUser's own name has a colon.
pub fn common_name(name: &str, random: &str) -> String {
    if name.len() <= LONGEST_STEM {
        return format!("{name}:{random}");
    }
    let start = &name[..name.floor_char_boundary(LONGEST_STEM - 9)];
    format!("{start}_{}:{random}", crate::hash::short(name, 4))
}

pub fn is_common_name_of(name: &str, user: &str) -> bool {
    let is_random =
        |text: &str| text.len() == 2 * RANDOM_BYTES && text.bytes().all(|b| b.is_ascii_hexdigit());
    (user.strip_prefix(&common_name(name, ""))).is_some_and(is_random)
}

/// Whether etcd has a user of this name that is somebody else's. One whose role was deleted in etcd
/// is still ours if it has the password that we made.
pub async fn is_taken(
    connection: &Connection,
    admin: &mut Admin,
    name: &str,
    account: Option<&Account>,
) -> etcd::Result<bool> {
    if admin.has_role(&role_of(name)).await? || !admin.has_user(name).await? {
        return Ok(false);
    }
    Ok(match account.filter(|account| account.login.user == name) {
        Some(account) => !accepts(connection, &account.login).await?,
        None => true,
    })
}

/// With authentication off, etcd checks no password.
async fn accepts(connection: &Connection, login: &Login) -> etcd::Result<bool> {
    match connection.accepts(login).await {
        Err(etcd::Error::Auth(_)) => Ok(false),
        outcome => outcome,
    }
}

impl Account {
    /// Leaves etcd with these users and none of an earlier Secret. Says whether that was a change.
    /// The role must exist.
    pub async fn apply(
        &self,
        connection: &Connection,
        admin: &mut Admin,
        user: &EtcdUser,
        check_password: bool,
    ) -> etcd::Result<bool> {
        let (name, login) = (user.name_any(), &self.login);
        let apart = self.common_name.as_ref().filter(|cn| **cn != login.user);
        let wanted = Vec::from_iter([&login.user].into_iter().chain(apart));
        let (present, role, mut changed) = (admin.users().await?, role_of(&name), false);
        for old in present.iter().filter(|old| !wanted.contains(old)) {
            if *old == name || is_common_name_of(&name, old) {
                admin.remove_user(old).await?;
                changed = true;
            }
        }
        if !present.contains(&login.user) || (check_password && !accepts(connection, login).await?)
        {
            admin.set_password(login).await?;
            changed = true;
        }
        if let Some(missing) = apart.filter(|cn| !present.contains(cn)) {
            admin.add_user_without_password(missing).await?;
        }
        let grants = grants(&user.spec.permissions);
        changed |= admin.set_grants(&role, &grants).await?;
        let root = user.spec.root_role.then_some(ROOT);
        let roles = Vec::from_iter(root.into_iter().chain([&*role]));
        for user in wanted {
            changed |= admin.set_roles(user, &roles).await?;
        }
        Ok(changed)
    }
}

/// Removes an EtcdUser's users and then its role. The user of its very name stays if it is `taken`.
pub async fn remove(admin: &mut Admin, name: &str, taken: bool) -> etcd::Result<()> {
    for user in admin.users().await? {
        if (user == name && !taken) || is_common_name_of(name, &user) {
            admin.remove_user(&user).await?;
        }
    }
    let role = role_of(name);
    if admin.has_role(&role).await? {
        admin.remove_role(&role).await?;
    }
    Ok(())
}

fn grants(permissions: &[Permission]) -> Grants {
    let mut grants = Grants::default();
    for permission in permissions {
        let kind = match permission.access {
            KeyAccess::Read => PermissionType::Read,
            KeyAccess::Write => PermissionType::Write,
            KeyAccess::ReadWrite => PermissionType::Readwrite,
        };
        match (&permission.key, &permission.prefix) {
            (Some(key), _) => grants.add(kind, key.clone().into(), Vec::new()),
            (None, Some(prefix)) => grants.add_prefix(kind, prefix),
            (None, None) => {}
        }
    }
    grants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_fits_a_certificate_and_belongs_to_one_user() {
        let names = [
            "app".to_owned(),
            "app2".into(),
            "a".repeat(47),
            "a".repeat(48),
            "a".repeat(64),
        ];
        for name in &names {
            let issued = common_name(name, "0123456789abcdef");
            assert!(issued.len() <= 64, "{issued}");
            for other in &names {
                assert_eq!(is_common_name_of(other, &issued), other == name);
            }
        }
        for user in ["root", "app", "app:", "app:readonly"] {
            assert!(!is_common_name_of("app", user), "{user}");
        }
    }
}
