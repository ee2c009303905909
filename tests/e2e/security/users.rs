//! EtcdUsers.

use super::*;
use etcd_client::Permission;

const USER: &str = "EtcdUser";

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_user_has_its_keys_alone_until_it_is_deleted() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1})).await?;
        // The members' certificate passes TLS and is no user's. It is tried from the very start.
        let nobody = t.etcd("c").with_tls_secret("c-server-tls");
        let let_in = wait_for("the first answer", TIMEOUT, || async {
            may_write(&mut nobody.dial_service().await?, "/first").await
        });
        ensure!(!let_in.await?, "a client came in before authentication");

        let permissions = |shared: &str| {
            json!([
                {"prefix": "/app/", "access": "ReadWrite"},
                {"key": "/shared", "access": "Read"},
                {"prefix": "/shared", "access": shared},
            ])
        };
        add_user(t, "app", permissions("ReadWrite")).await?;
        let secret = values(t, "app").await?;
        ensure!(secret["endpoints"] == format!("https://c-client.{}.svc:2379", t.name));
        let by_password = nobody.with_login(&secret["username"], &secret["password"]);
        let mut app = t.etcd("c").with_tls_secret("app").client().await?;
        for client in [&mut app, &mut by_password.client().await?] {
            ensure!(may_write(client, "/app/a").await? && may_write(client, "/shared/a").await?);
            ensure!(!may_write(client, "/app0").await?);
        }
        add_user(t, "app", permissions("Read")).await?;
        ensure!(!may_write(&mut app, "/shared/a").await?);
        ensure!(app.get("/shared/a", None).await?.count() == 1);

        let mut root = t.etcd("c").client().await?;
        let extra = Permission::read_write("/extra");
        root.role_grant_permission("etcduser:app", extra).await?;
        root.user_grant_role("app", "root").await?;
        root.user_change_password("app", "drifted").await?;
        // Spares the test the wait for the next reconcile.
        let touch = json!({"metadata": {"annotations": {"touched": "1"}}});
        t.patch(USER, "app", touch).await?;
        wait_until("the drift to be put right", TIMEOUT, || async {
            let mut app = by_password.dial_service().await?;
            Ok(!may_write(&mut app, "/extra").await? && may_write(&mut app, "/app/a").await?)
        })
        .await?;

        root.role_delete("etcduser:app").await?;
        let touch = json!({"metadata": {"annotations": {"touched": "2"}}});
        t.patch(USER, "app", touch).await?;
        let returned =
            || async { may_write(&mut by_password.dial_service().await?, "/app/a").await };
        wait_until("the role to return", TIMEOUT, returned).await?;

        root.user_add("legacy", "its own", None).await?;
        let keys = t.get("Secret", harness::S3_SECRET).await?;
        for (name, cluster, secret, reason) in [
            ("legacy", "c", "legacy", "UserExists"),
            ("thief", "c", harness::S3_SECRET, "SecretExists"),
            ("orphan", "none", "orphan", "ClusterNotFound"),
        ] {
            let spec = json!({"clusterRef": {"name": cluster}, "secretName": secret});
            t.apply_spec(USER, name, spec).await?;
            t.wait_condition(USER, name, ("Ready", reason)).await?;
            t.delete(USER, name).await?;
            t.wait_gone(USER, name).await?;
        }
        ensure!(t.get("Secret", harness::S3_SECRET).await? == keys);
        let legacy = t.etcd("c").with_login("legacy", "its own");
        legacy.dial_service().await?;

        t.delete(USER, "app").await?;
        t.wait_gone(USER, "app").await?;
        ensure!(!may_write(&mut app, "/app/a").await?);
        ensure!(root.user_list().await?.users() == ["legacy", "root"]);
        ensure!(root.role_list().await?.roles() == ["root"]);
        t.wait_gone("Secret", "app").await
    });
}
