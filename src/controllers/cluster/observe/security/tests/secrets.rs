use crate::{
    controllers::cluster::{
        observe::security::source::client_port,
        plan::security::tests::{member, secret},
        status::expiry,
    },
    runtime::active_tls::{self, ActiveTls, CLIENT, PEER},
};
use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use testkit::local::{Issued, Order, Signer};

/// The reason and message of the refusal, if any.
fn judged(server: &Issued, operator: &Issued, trust_both: bool) -> Option<String> {
    let (server, operator) = (
        secret("s", &server.values()),
        secret("o", &operator.values()),
    );
    let (members, now) = ("*.c.n.svc", Timestamp::now());
    let problem = client_port(members, &server, Some(operator.into()), trust_both, now).err()?;
    Some(format!("{}: {problem}", problem.reason))
}

#[test]
fn a_refusal_names_the_secret_its_key_and_the_cause() -> Result<()> {
    let (signer, past) = (
        Signer::new()?,
        Timestamp::now() - SignedDuration::from_hours(1),
    );
    let (server, operator) = (signer.issue(&member())?, signer.issue(&Order::client("o"))?);
    let stranger = Signer::new()?.issue(&Order::client("o"))?;
    assert_eq!(judged(&server, &operator, false), None);
    assert_eq!(judged(&server, &stranger, true), None);

    let serving_only = signer.issue(&Order {
        dials: false,
        ..member()
    })?;
    let (old_root, old_link) = (Signer::until(past)?, signer.intermediate(past)?);
    for (server, operator, said) in [
        (
            &server,
            &stranger,
            "CertificateUntrusted: tls.crt in Secret o is not signed",
        ),
        (
            &server,
            &serving_only,
            "UsageMissing: tls.crt in Secret o lacks the extended key usage clientAuth",
        ),
        (
            &signer.issue(&Order::new("one", &["c-0.c.n.svc"]))?,
            &operator,
            "NameMissing: tls.crt in Secret s lacks the name *.c.n.svc",
        ),
        (
            &old_root.issue(&member())?,
            &operator,
            "CertificateExpired: ca.crt in Secret s expired at",
        ),
        (
            &old_link.issue(&member())?,
            &operator,
            "CertificateExpired: tls.crt in Secret s holds an intermediate that expired at",
        ),
    ] {
        let found = judged(server, operator, false).unwrap_or_default();
        assert!(found.starts_with(said), "{found}");
    }
    Ok(())
}

fn samples() -> Result<Vec<Secret>> {
    let signer = Signer::new()?;
    let (leaf, ca) = (signer.issue(&member())?, signer.itself());
    let text = include_str!("../../../../../../testdata/keyring-v1.yaml");
    let stored = testkit::deploy::parse(text)?.into_iter().map(|object| {
        let values = object["stringData"].as_object().unwrap().iter();
        let values = values.map(|(key, value)| {
            let value = match value.as_str().unwrap() {
                "CA" => &ca.cert,
                "CA_KEY" => &ca.key,
                "CERTIFICATE" => &leaf.cert,
                "KEY" => &leaf.key,
                other => other,
            };
            (key.as_str(), value)
        });
        secret("sample", &Vec::from_iter(values))
    });
    Ok(stored.collect())
}

#[test]
fn the_stored_samples_read_and_a_newer_format_does_not() -> Result<()> {
    let samples = samples()?;
    let active_tls = ActiveTls::parse(&samples[0])?;
    assert_eq!(Some(active_tls.data()), samples[0].data);
    assert_eq!(active_tls.next_password.as_deref(), Some("new"));
    assert_eq!(expiry::samples(&active_tls).len(), 5);
    for port in [CLIENT, PEER] {
        let authority = active_tls::authority(&samples[1], port)?;
        assert!(authority.signed(&active_tls.peer.as_ref().unwrap().leaf));
    }
    let newer = ActiveTls::parse(&secret("newer", &[("format", "2")])).err();
    assert!(newer.unwrap().to_string().contains("newer operator"));
    Ok(())
}
