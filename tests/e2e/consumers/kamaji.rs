//! Kamaji, which signs its tenants' certificates and makes their users itself.

use super::*;
use etcd_client::{Client, Permission, UserAddOptions};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, KeyUsagePurpose};

const NAME: &str = "tenants";
/// The user and the schema are the TenantControlPlane's UID.
const TENANT: &str = "6f1d2c3a-8a4b-4c5d-9e6f-0a1b2c3d4e5f";

struct DataStore<'a> {
    t: &'a Harness,
    spec: &'a Value,
}

impl DataStore<'_> {
    /// `part` is `certificateAuthority` or `clientCertificate`.
    async fn pair(&self, part: &str) -> Result<(String, String)> {
        let read = async |field: &str| {
            let reference = &self.spec["tlsConfig"][part][field]["secretReference"];
            ensure!(reference["namespace"] == self.t.name);
            let (name, key) = (reference["name"].as_str(), reference["keyPath"].as_str());
            entry(self.t, name.context("no name")?, key.context("no keyPath")?).await
        };
        Ok((read("certificate").await?, read("privateKey").await?))
    }

    async fn client(&self, holder: &Issued) -> Result<Client> {
        self.t
            .etcd(NAME)
            .with_tls(holder.client_tls())
            .client()
            .await
    }

    async fn root(&self) -> Result<Client> {
        let (ca, _) = self.pair("certificateAuthority").await?;
        let (cert, key) = self.pair("clientCertificate").await?;
        self.client(&Issued { cert, key, ca }).await
    }

    /// An RSA certificate with no chain. The CA's entry is also all that the tenant trusts.
    async fn sign(&self) -> Result<Issued> {
        let (ca, ca_key) = self.pair("certificateAuthority").await?;
        let issuer = Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&ca_key)?)?;
        let (mut params, key) = (
            CertificateParams::default(),
            KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?,
        );
        params.distinguished_name.push(DnType::CommonName, TENANT);
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ClientAuth,
            ExtendedKeyUsagePurpose::ServerAuth,
        ];
        params.use_authority_key_identifier_extension = true;
        Ok(Issued {
            cert: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
            ca,
        })
    }

    async fn apiserver(&self, tenant: &Issued) -> Result<ApiServer> {
        let endpoint = self.spec["endpoints"][0].as_str().context("no endpoint")?;
        let flags = [
            "--etcd-compaction-interval=0",
            &format!("--etcd-prefix=/{TENANT}"),
        ];
        ApiServer::with_certificate(&format!("https://{endpoint}"), tenant, &flags).await
    }

    /// Everything that etcd says of users and roles.
    async fn accounts(&self) -> Result<String> {
        let mut root = self.root().await?;
        let (users, roles) = (root.user_list().await?, root.role_list().await?);
        let (user, role) = (root.user_get(TENANT).await?, root.role_get(TENANT).await?);
        Ok(format!(
            "{:?}",
            (
                users.users(),
                roles.roles(),
                user.roles(),
                role.permissions()
            )
        ))
    }
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_a_kamaji_tenant_serves_through_a_ca_rotation_and_keeps_its_user() {
    harness::test(async |t| {
        let version = json!({"version": tools::etcd(Release::Middle)?.version});
        let objects = apply_example(t, "consumers/kamaji.yaml", version).await?;
        let kamaji = DataStore {
            t,
            spec: &objects[1]["spec"],
        };
        let mut root = kamaji.root().await?;
        root.user_add(TENANT, "", Some(UserAddOptions::new().with_no_pwd()))
            .await?;
        root.role_add(TENANT).await?;
        let prefix = Permission::read_write(format!("/{TENANT}/")).with_prefix();
        root.role_grant_permission(TENANT, prefix).await?;
        root.user_grant_role(TENANT, TENANT).await?;
        let (accounts, old) = (kamaji.accounts().await?, kamaji.sign().await?);
        ensure!(
            kamaji
                .client(&old)
                .await?
                .put("/other/", "", None)
                .await
                .is_err()
        );
        let api = kamaji.apiserver(&old).await?;
        serves_in_full(&api).await?;

        let (pods, before) = (
            t.member_pods(NAME).await?,
            t.get("Secret", "tenants-ca").await?,
        );
        let rotate = json!({"etcd-operator.cozystack.io/rotate-ca": "1"});
        t.patch(CLUSTER, NAME, json!({"metadata": {"annotations": rotate}}))
            .await?;
        // Kamaji signs anew as soon as its entry changes, so every member must be ready for that.
        let changed =
            |now: &Value| now["data"]["client-signer.crt"] != before["data"]["client-signer.crt"];
        t.wait("Secret", "tenants-ca", changed).await?;
        for now in t.member_pods(NAME).await? {
            let is_old = |pod: &Value| pod["metadata"]["uid"] == now["metadata"]["uid"];
            ensure!(
                !pods.iter().any(is_old),
                "{} trusts only the old CA",
                name_of(&now)
            );
        }
        store(&api, "ConfigMap", "by-the-old-certificate").await?;
        drop(api);
        let api = kamaji.apiserver(&kamaji.sign().await?).await?;

        let retire = json!({"spec": {"tls": {"caOverlap": "10s"}}});
        t.patch(CLUSTER, NAME, retire).await?;
        t.wait_condition(CLUSTER, NAME, ("CertificatesReady", "Valid"))
            .await?;
        t.wait_ready(CLUSTER, NAME).await?;
        serves_in_full(&api).await?;
        api.default
            .get("ConfigMap", "by-the-old-certificate")
            .await?;
        ensure!(kamaji.accounts().await? == accounts);
        let stale = t.etcd(NAME).with_tls(old.client_tls());
        let key = format!("/{TENANT}/stale");
        let write = async { anyhow::Ok(stale.dial_service().await?.put(key, "", None).await?) };
        ensure!(write.await.is_err(), "the old CA is still trusted");
        Ok(())
    });
}
