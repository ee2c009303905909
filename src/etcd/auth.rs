//! Authentication, users and their permissions. Every change may be repeated safely.

use std::collections::BTreeMap;

use etcd_client::{
    Client, Permission, PermissionType, RoleRevokePermissionOptions, UserAddOptions,
};

use super::{Connection, Login, Result, wire};
use crate::agent_api::AuthRevision;

pub const ROOT: &str = "root";

/// Which keys a role may read and write: etcd keeps one entry for each range.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants(BTreeMap<(Vec<u8>, Vec<u8>), PermissionType>);

impl Grants {
    /// Two permissions on one range add up.
    pub fn add(&mut self, kind: PermissionType, key: Vec<u8>, end: Vec<u8>) {
        let entry = self.0.entry((key, end)).or_insert(kind);
        if *entry != kind {
            *entry = PermissionType::Readwrite;
        }
    }

    pub fn add_prefix(&mut self, kind: PermissionType, prefix: &str) {
        let mut end = Vec::from(prefix);
        // UTF-8 has no byte 0xff. From zero to zero is how etcd spells every key.
        let Some(last) = end.last_mut() else {
            return self.add(kind, vec![0], vec![0]);
        };
        *last += 1;
        self.add(kind, prefix.into(), end);
    }
}

/// A session that manages users and roles.
pub struct Admin {
    connection: Connection,
    client: Client,
}

impl Connection {
    /// Only 3.5 and later tell this.
    pub async fn auth_revision(&self) -> Result<AuthRevision> {
        let status: wire::AuthStatusResponse = self.call(wire::AUTH_STATUS, ()).await?;
        Ok(AuthRevision {
            enabled: status.enabled,
            revision: status.revision,
        })
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(Admin {
            client: self.client().await?,
            connection: self.clone(),
        })
    }
}

/// One call of the general client, under the connection's deadline.
macro_rules! call {
    ($admin:ident, $name:literal, $($call:tt)*) => {
        $admin.connection.timed($name, Box::pin($admin.client.$($call)*)).await?
    };
}

impl Admin {
    pub async fn users(&mut self) -> Result<Vec<String>> {
        Ok(call!(self, "UserList", user_list()).users().into())
    }

    pub async fn has_user(&mut self, user: &str) -> Result<bool> {
        Ok(self.users().await?.iter().any(|name| name == user))
    }

    /// Only a certificate can identify this user.
    pub async fn add_user_without_password(&mut self, user: &str) -> Result<()> {
        if !self.has_user(user).await? {
            let options = Some(UserAddOptions::new().with_no_pwd());
            call!(self, "UserAdd", user_add(user, "", options));
        }
        Ok(())
    }

    pub async fn roles(&mut self) -> Result<Vec<String>> {
        Ok(call!(self, "RoleList", role_list()).roles().into())
    }

    pub async fn has_role(&mut self, role: &str) -> Result<bool> {
        Ok(self.roles().await?.iter().any(|name| name == role))
    }

    pub async fn add_role(&mut self, role: &str) -> Result<()> {
        call!(self, "RoleAdd", role_add(role));
        Ok(())
    }

    /// Gives a user this password, and creates the user if need be.
    pub async fn set_password(&mut self, Login { user, password }: &Login) -> Result<()> {
        if self.has_user(user).await? {
            call!(
                self,
                "UserChangePassword",
                user_change_password(user, password)
            );
        } else {
            call!(self, "UserAdd", user_add(user, password, None));
        }
        Ok(())
    }

    /// Leaves a user with these roles and no others. Says whether that was a change.
    pub async fn set_roles(&mut self, user: &str, roles: &[&str]) -> Result<bool> {
        let held = call!(self, "UserGet", user_get(user));
        let held = Vec::from_iter(held.roles().iter().map(String::as_str));
        let mut changed = false;
        for role in held.iter().filter(|role| !roles.contains(role)) {
            call!(self, "UserRevokeRole", user_revoke_role(user, *role));
            changed = true;
        }
        for role in roles.iter().filter(|role| !held.contains(role)) {
            call!(self, "UserGrantRole", user_grant_role(user, *role));
            changed = true;
        }
        Ok(changed)
    }

    /// Leaves a role with these permissions and no others. Says whether that was a change.
    pub async fn set_grants(&mut self, role: &str, wanted: &Grants) -> Result<bool> {
        let entries = call!(self, "RoleGet", role_get(role)).permissions();
        let mut held = Grants::default();
        for permission in &entries {
            let kind = PermissionType::try_from(permission.get_type());
            let (key, end) = (permission.key().into(), permission.range_end().into());
            held.add(kind.unwrap_or(PermissionType::Readwrite), key, end);
        }
        // Granted first, so that keys in both an old and a new range are never refused.
        for (range @ (key, end), kind) in &wanted.0 {
            let before = held.0.get(range);
            if before == Some(kind) {
                continue;
            }
            // Of the entries that start at one key, etcd updates only the first and doubles the rest.
            if before.is_some() && entries.iter().filter(|p| p.key() == key).count() > 1 {
                self.revoke(role, range).await?;
            }
            let permission = Permission::new(*kind, key.clone()).with_range_end(end.clone());
            call!(
                self,
                "RoleGrantPermission",
                role_grant_permission(role, permission)
            );
        }
        for range in held.0.keys().filter(|r| !wanted.0.contains_key(r)) {
            self.revoke(role, range).await?;
        }
        Ok(held != *wanted)
    }

    async fn revoke(&mut self, role: &str, (key, end): &(Vec<u8>, Vec<u8>)) -> Result<()> {
        let range = Some(RoleRevokePermissionOptions::new().with_range_end(end.clone()));
        call!(
            self,
            "RoleRevokePermission",
            role_revoke_permission(role, key.clone(), range)
        );
        Ok(())
    }

    pub async fn remove_user(&mut self, user: &str) -> Result<()> {
        if self.has_user(user).await? {
            call!(self, "UserDelete", user_delete(user));
        }
        Ok(())
    }

    pub async fn remove_role(&mut self, role: &str) -> Result<()> {
        call!(self, "RoleDelete", role_delete(role));
        Ok(())
    }

    pub async fn enable_auth(&mut self, root_password: &str) -> Result<()> {
        self.set_password(&Login::root(root_password)).await?;
        if !self.has_role(ROOT).await? {
            self.add_role(ROOT).await?;
        }
        call!(self, "UserGrantRole", user_grant_role(ROOT, ROOT));
        call!(self, "AuthEnable", auth_enable());
        Ok(())
    }

    pub async fn disable_auth(&mut self) -> Result<()> {
        call!(self, "AuthDisable", auth_disable());
        Ok(())
    }
}

impl Login {
    pub fn root(password: &str) -> Self {
        Self {
            user: ROOT.into(),
            password: password.into(),
        }
    }
}
