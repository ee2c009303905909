//! Credentials that were revoked stay so.

use super::*;
use etcd_operator::pki::{Authority, Request, Usage};

const USER: &str = "EtcdUser";

fn may_use(prefix: &str) -> Value {
    json!([{"prefix": prefix, "access": "ReadWrite"}])
}

/// What a client has copied from an EtcdUser's Secret.
struct Copied {
    certificate: Issued,
    username: String,
    password: String,
}

impl Copied {
    async fn of(t: &Harness, secret: &str) -> Result<Self> {
        let values = values(t, secret).await?;
        Ok(Self {
            certificate: issued(t, secret).await?,
            username: values["username"].clone(),
            password: values["password"].clone(),
        })
    }

    async fn password_writes(&self, t: &Harness, cluster: &str, key: &str) -> Result<bool> {
        // The members' certificate passes TLS and is no user's.
        let nobody = t.etcd(cluster);
        let nobody = nobody.with_tls_secret(&format!("{cluster}-server-tls"));
        let access = nobody.with_login(&self.username, &self.password);
        match access.dial_service().await {
            Err(error) if format!("{error:#}").contains("authentication failed") => Ok(false),
            client => may_write(&mut client?, key).await,
        }
    }

    /// Whether the certificate works, and whether the password does.
    async fn work(&self, t: &Harness) -> Result<[bool; 2]> {
        let access = t.etcd("c").with_tls(self.certificate.client_tls());
        let by_certificate = may_write(&mut access.dial_service().await?, "key").await?;
        Ok([by_certificate, self.password_writes(t, "c", "key").await?])
    }

    /// Waits until the Secret `app` holds others that work.
    async fn replaced(&self, t: &Harness) -> Result<Self> {
        let new = wait_for("new credentials", TIMEOUT, || async {
            let new = Self::of(t, "app").await?;
            ensure!(new.password != self.password && new.work(t).await? == [true; 2]);
            Ok(new)
        })
        .await?;
        let old = self.work(t).await?;
        ensure!(old == [false; 2], "old certificate, password: {old:?}");
        Ok(new)
    }
}

/// Makes the Secret `app` as the first release did, with the user's own name in the certificate.
async fn issue_for_the_name(t: &Harness) -> Result<Copied> {
    let ca = values(t, "c-ca").await?;
    let request = Request {
        common_name: "app".into(),
        names: Default::default(),
        usages: &[Usage::Client],
        validity: Duration::from_hours(90 * 24),
    };
    let authority = Authority::parse(ca["client.crt"].as_bytes(), ca["client.key"].as_bytes())?;
    let leaf = authority.issue(&request, jiff::Timestamp::now())?;
    let pair = json!({"tls.crt": leaf.cert_pem(), "tls.key": leaf.key_pem()});
    let patch = json!({"data": {"commonName": null}, "stringData": pair});
    t.patch("Secret", "app", patch).await?;
    let seen = |secret: &Value| secret["data"]["commonName"].is_string();
    t.wait("Secret", "app", seen).await?;
    let copied = Copied::of(t, "app").await?;
    ensure!(
        copied.certificate.cert == leaf.cert_pem(),
        "it was replaced"
    );
    Ok(copied)
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn a_revocation_ends_the_password_and_the_certificate_for_good() {
    harness::test(async |t| {
        t.create_cluster("c", json!({"replicas": 1})).await?;
        t.wait_ready(CLUSTER, "c").await?;
        add_user(t, "app", may_use("")).await?;
        let create_again = async || {
            t.delete(USER, "app").await?;
            t.wait_gone(USER, "app").await?;
            t.wait_gone("Secret", "app").await?;
            add_user(t, "app", may_use("")).await
        };
        t.etcd("c").client().await?;
        let first = Copied::of(t, "app").await?;
        ensure!(first.work(t).await? == [true; 2]);
        t.delete("Secret", "app").await?;
        let second = first.replaced(t).await?;
        create_again().await?;
        ensure!(second.replaced(t).await?.username == "app");

        let named = issue_for_the_name(t).await?;
        ensure!(named.work(t).await? == [true; 2]);
        t.delete("Secret", "app").await?;
        let next = named.replaced(t).await?;
        create_again().await?;
        let last = next.replaced(t).await?;
        ensure!(named.work(t).await? == [false; 2]);
        let users = t.etcd("c").client().await?.user_list().await?;
        ensure!(users.users() == [&last.username, "root"], "{users:?}");
        Ok(())
    });
}

/// Asks from before the client Service lists a member, and gives the first answer.
async fn first_answer(t: &Harness, user: &Copied, cluster: &str, key: &str) -> Result<bool> {
    wait_for("the first answer", TIMEOUT, || {
        user.password_writes(t, cluster, key)
    })
    .await
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_no_revoked_user_returns_with_retained_claims_or_a_restore() {
    harness::test(async |t| {
        let spec = json!({"replicas": 1, "storage": {"whenDeleted": "Retain"}});
        t.create_cluster("c", spec.clone()).await?;
        t.wait_ready(CLUSTER, "c").await?;
        let copied = async |name| {
            add_user(t, name, may_use("")).await?;
            Copied::of(t, name).await
        };
        let (deleted, renewed) = (copied("deleted").await?, copied("renewed").await?);
        let narrowed = copied("narrowed").await?;
        let mut root = t.etcd("c").client().await?;
        root.user_add("foreign", "its own", None).await?;
        auth::snapshot(t, "before").await?;

        t.delete(CLUSTER, "c").await?;
        t.wait_gone("Pod", "c-0").await?;
        t.delete(USER, "deleted").await?;
        t.wait_gone(USER, "deleted").await?;
        t.delete("Secret", "renewed").await?;
        let less = json!({"spec": {"permissions": may_use("/own/")}});
        t.patch(USER, "narrowed", less).await?;
        t.create_cluster("c", spec).await?;
        let ask = |user, key| first_answer(t, user, "c", key);
        let answers = tokio::try_join!(
            ask(&deleted, "key"),
            ask(&renewed, "key"),
            ask(&narrowed, "key"),
            ask(&narrowed, "/own/key"),
        )?;
        ensure!(answers == (false, false, false, true), "{answers:?}");

        // No EtcdUser names this cluster, and root has had another password since the snapshot.
        t.create_secret("second", &[("password", "second")]).await?;
        let spec = json!({
            "replicas": 1,
            "auth": {"rootCredentialsSecretRef": {"name": "second"}},
            "bootstrap": {"restore": {"source": t.s3_location("manual/before.db")}},
        });
        t.create_cluster("new", spec).await?;
        let old_root = Copied {
            username: "root".into(),
            password: harness::ROOT_PASSWORD.into(),
            ..renewed
        };
        let ask = |user| first_answer(t, user, "new", "key");
        let answers = tokio::try_join!(ask(&deleted), ask(&old_root))?;
        ensure!(answers == (false, false), "{answers:?}");
        t.wait_ready(CLUSTER, "new").await?;
        let root = t.etcd("new").with_login("root", "second");
        let users = root.client().await?.user_list().await?;
        ensure!(users.users() == ["foreign", "root"], "{users:?}");
        Ok(())
    });
}
