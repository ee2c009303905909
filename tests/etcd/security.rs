use std::fs;

use anyhow::Result;
use etcd_operator::etcd::{
    Connection, Consistency, Endpoint, Error, Identity, Login, Pool, Security, Tls,
};
use testkit::{
    TIMEOUT,
    local::{self, Etcd, Pki},
    wait_until,
};

use crate::{checked_snapshot, connect, endpoint, on_every_release, put};

fn tls(files: &local::Identity) -> Result<Tls> {
    Ok(Tls {
        ca: Some(fs::read(&files.ca)?),
        identity: Some(Identity {
            cert: fs::read(&files.cert)?,
            key: fs::read(&files.key)?,
        }),
    })
}

fn secured(tls: Tls) -> Security {
    Security {
        tls: Some(tls),
        login: None,
    }
}

fn root(password: &str) -> Security {
    let login = Login {
        user: "root".into(),
        password: password.into(),
    };
    Security {
        tls: None,
        login: Some(login),
    }
}

async fn enable_auth(member: &Connection) -> Result<()> {
    let mut client = member.client().await?;
    client.user_add("root", "s3cret", None).await?;
    client.role_add("root").await?;
    client.user_grant_role("root", "root").await?;
    client.auth_enable().await?;
    Ok(())
}

#[tokio::test]
async fn a_login_works_before_during_and_after_auth() -> Result<()> {
    on_every_release(async |build| {
        let mut etcd = Etcd::new(build)?
            .with_arg("--bcrypt-cost=4")
            .started()
            .await?;
        let member = connect(&etcd, &root("s3cret"));
        put(&member, "key", vec![1]).await?;
        assert!(!member.auth_enabled().await?);
        enable_auth(&member).await?;
        assert!(member.auth_enabled().await?);
        checked_snapshot(&member).await?;
        put(&member, "key", vec![2]).await?;

        for security in [Security::default(), root("hunter2")] {
            let stranger = connect(&etcd, &security);
            assert!(stranger.auth_enabled().await?);
            assert_matches!(stranger.snapshot().await.err(), Some(Error::Auth(_)));
            assert_matches!(stranger.defragment(0).await, Err(Error::Auth(_)));
            let refusal = stranger.linearizable_revision().await;
            assert_matches!(refusal, Err(Error::Auth(why)) if !why.contains("hunter2"));
        }
        // Each call must recognise its own kind of refusal, so each starts without a token.
        let fresh = || connect(&etcd, &root("s3cret"));
        fresh().status().await?;
        fresh().members(Consistency::Linearizable).await?;
        fresh().hash_kv(0).await?;
        fresh().alarms().await?;
        let learner = fresh().add_learner("http://127.0.0.1:1").await?;
        fresh().remove(learner).await?;

        // Changing the password, even to itself, revokes the user's tokens.
        member
            .client()
            .await?
            .user_change_password("root", "s3cret")
            .await?;
        assert_eq!(member.linearizable_revision().await?, 3);
        etcd.restart().await?;
        checked_snapshot(&member).await?;
        member.client().await?.auth_disable().await?;
        assert_eq!(member.linearizable_revision().await?, 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn tls_failures_name_their_cause() -> Result<()> {
    on_every_release(async |build| {
        let (pki, other) = (Pki::new()?, Pki::new()?);
        let server = pki.issue("server", &["m.c.n.svc", "127.0.0.1"])?;
        let etcd = Etcd::new(build)?.with_tls(server).started().await?;
        let good = tls(&pki.issue("root", &[])?)?;
        let foreign = tls(&other.issue("root", &[])?)?;
        let address = etcd.client_url().trim_start_matches("https://").parse()?;
        let status = async |name, tls: &Tls| {
            let security = secured(tls.clone());
            Pool::default().connection(&Endpoint::at(address, name), &security)?.status().await
        };
        status("m.c.n.svc", &good).await?;
        assert_matches!(status("x.c.n.svc", &good).await, Err(Error::Tls(why)) if why.contains("x.c.n.svc"));
        let wrong_ca = Tls { ca: foreign.ca.clone(), ..good.clone() };
        assert_matches!(status("m.c.n.svc", &wrong_ca).await, Err(Error::Tls(why)) if why.contains("give the CA"));
        // Under TLS 1.3 the refusal follows the handshake, and a reset can overtake it.
        for identity in [None, foreign.identity.clone()] {
            let refused = Tls { identity, ..good.clone() };
            wait_until("etcd's alert", TIMEOUT, || async {
                let error = status("m.c.n.svc", &refused).await.unwrap_err();
                anyhow::ensure!(error.to_string().contains("wants a client certificate"), error);
                Ok(true)
            })
            .await?;
        }

        // With auth on, the certificate's name is the user.
        let member = connect(&etcd, &secured(good));
        assert!(!member.auth_enabled().await?);
        enable_auth(&member).await?;
        assert!(member.auth_enabled().await?);
        checked_snapshot(&member.for_streaming()).await?;
        let nobody = secured(tls(&pki.issue("nobody", &[])?)?);
        assert_matches!(connect(&etcd, &nobody).snapshot().await.err(), Some(Error::Auth(_)));
        let with_login = Security { tls: nobody.tls, ..root("s3cret") };
        checked_snapshot(&connect(&etcd, &with_login)).await?;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pem_is_read_as_people_save_it() -> Result<()> {
    let (pki, other) = (Pki::new()?, Pki::new()?);
    let etcd = Etcd::new(&testkit::tools::etcd(testkit::tools::Release::Newest)?)?;
    let etcd = etcd.with_tls(pki.loopback("server")?).started().await?;
    let from_notepad = |pem: &str| format!("\u{feff}{}", pem.trim().replace('\n', "\r\n"));
    let ca = fs::read_to_string(pki.ca())?;
    let bundle = from_notepad(&fs::read_to_string(other.ca())?) + &from_notepad(&ca);
    let open = |cert: &str, key: &str| {
        let identity = Some(Identity {
            cert: cert.into(),
            key: key.into(),
        });
        let tls = Tls {
            ca: Some(bundle.clone().into()),
            identity,
        };
        Pool::default().connection(&endpoint(&etcd), &secured(tls))
    };

    let issuer = rcgen::KeyPair::from_pem(&fs::read_to_string(pki.ca_key())?)?;
    let issuer = rcgen::Issuer::from_ca_cert_pem(&ca, issuer)?;
    let mut earlier_key = rcgen::KeyPair::generate()?.serialize_pem();
    for (algorithm, label) in [
        (&rcgen::PKCS_RSA_SHA256, "RSA"),
        (&rcgen::PKCS_ECDSA_P256_SHA256, "EC"),
    ] {
        let key = rcgen::KeyPair::generate_for(algorithm)?;
        let chain = rcgen::CertificateParams::default()
            .signed_by(&key, &issuer)?
            .pem()
            + &ca;
        // PKCS#8 is a version, an algorithm, and the key in its traditional form.
        let (_, pkcs8) = x509_parser::der_parser::parse_der(key.serialized_der())?;
        let traditional = pem::Pem::new(
            format!("{label} PRIVATE KEY"),
            pkcs8.as_sequence()?[2].as_slice()?,
        );
        for pem in [
            key.serialize_pem(),
            pem::encode(&traditional).replace('\r', ""),
        ] {
            open(&from_notepad(&chain), &from_notepad(&pem))?
                .status()
                .await?;
        }
        assert_matches!(open(&chain, &earlier_key), Err(Error::Tls(why)) if why.contains("does not belong"));
        assert_matches!(open(&chain, &chain), Err(Error::Tls(why)) if why.contains("client key"));
        assert_matches!(open(&chain[..200], &earlier_key), Err(Error::Tls(why)) if why.contains("cut short"));
        earlier_key = key.serialize_pem();
    }
    Ok(())
}
