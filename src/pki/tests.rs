use super::*;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;
use testkit::local::{Issued, KeyForm, Order, Signer};

const DAY: Duration = Duration::from_secs(86_400);

fn read(issued: &Issued) -> Result<(Leaf, Bundle), Flaw> {
    let leaf = Leaf::parse(issued.cert.as_bytes(), issued.key.as_bytes())?;
    Ok((leaf, Bundle::parse(issued.ca.as_bytes())?))
}

fn validate(issued: &Issued, usage: Usage) -> Result<(), Flaw> {
    let (leaf, trust) = read(issued)?;
    leaf.check(usage, &trust, Timestamp::now())
}

fn in_hours(hours: i64) -> Timestamp {
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    now + SignedDuration::from_hours(hours)
}

fn order() -> Order {
    Order::new("member", &["*.C.n.svc", "::1"])
}

fn request() -> Request {
    Request {
        common_name: "member".into(),
        names: ["*.c.n.svc".into(), "127.0.0.1".into()].into(),
        usages: &[Usage::Server, Usage::Client],
        validity: 90 * DAY,
    }
}

#[test]
fn every_form_of_key_loads_with_a_chain_and_after_an_editor() -> anyhow::Result<()> {
    use KeyForm::*;
    let signer = Signer::new()?.intermediate(in_hours(48))?;
    for key in [EcPkcs8, EcSec1, RsaPkcs1, RsaPkcs8] {
        let clean = signer.issue(&Order { key, ..order() })?;
        let joined = Issued {
            cert: clean.cert.replace("-\n-----BEGIN", "------BEGIN"),
            key: clean.key.replace('\n', "\n  "),
            ca: format!("Our root\n{}", clean.ca.trim_end()),
        };
        for messy in [clean.with_crlf_and_bom(), joined] {
            assert_eq!(read(&messy)?, read(&clean)?, "{key:?}");
            assert_eq!(validate(&messy, Usage::Server), Ok(()));
            assert_eq!(validate(&messy, Usage::Client), Ok(()));
        }
        let (leaf, _) = read(&clean)?;
        let again = Leaf::parse(leaf.cert_pem().as_bytes(), leaf.key_pem().as_bytes())?;
        assert_eq!(again, leaf);
    }
    Ok(())
}

#[test]
fn each_flaw_is_told_apart() -> anyhow::Result<()> {
    let signer = Signer::new()?;
    let (good, other) = (signer.issue(&order())?, Signer::new()?.issue(&order())?);
    let with = |change: &dyn Fn(&mut Issued)| {
        let mut issued = good.clone();
        change(&mut issued);
        issued
    };
    let (past, future) = (in_hours(-1), in_hours(1));
    let valid = |valid| signer.issue(&Order { valid, ..order() });
    for (issued, flaw) in [
        (with(&|i| i.cert = "text".into()), Flaw::NoCertificate),
        (with(&|i| i.cert.truncate(200)), Flaw::Damaged),
        (with(&|i| i.key = i.cert.clone()), Flaw::BadKey),
        (with(&|i| i.key = other.key.clone()), Flaw::KeyMismatch),
        (with(&|i| i.cert.insert_str(0, &good.ca)), Flaw::KeyMismatch),
        (with(&|i| i.ca = other.ca.clone()), Flaw::Untrusted),
        (Signer::until(past)?.issue(&order())?, Flaw::Untrusted),
        (valid(in_hours(-2)..past)?, Flaw::Expired(past)),
        (valid(future..in_hours(2))?, Flaw::NotYetValid(future)),
        (
            signer.intermediate(past)?.issue(&order())?,
            Flaw::IntermediateExpired(past),
        ),
        (
            signer.issue(&Order::client("a"))?,
            Flaw::UsageMissing(Usage::Server),
        ),
        (
            signer.itself(),
            Flaw::Refused("it is a CA; have it sign a certificate".into()),
        ),
    ] {
        assert_eq!(validate(&issued, Usage::Server), Err(flaw));
    }
    Ok(())
}

#[test]
fn a_wildcard_covers_one_label() -> anyhow::Result<()> {
    let (leaf, _) = read(&Signer::new()?.issue(&order())?)?;
    let names = ["*.c.n.svc", "c-0.c.n.svc", "::1", "c.n.svc", "a.b.c.n.svc"];
    assert_eq!(
        names.map(|name| leaf.covers(name)),
        [true, true, true, false, false]
    );
    Ok(())
}

#[test]
fn a_bundle_is_a_set_and_ends_with_its_first_link() -> anyhow::Result<()> {
    let (root_end, link_end) = (in_hours(100), in_hours(50));
    let (a, b) = (Signer::until(root_end)?, Signer::new()?);
    let bundle = |roots: &[&str]| Bundle::parse(roots.concat().as_bytes());
    let both = bundle(&[a.root(), b.root()])?;
    assert_eq!(both.id(), bundle(&[b.root(), a.root(), b.root()])?.id());
    assert_ne!(both.id(), bundle(&[a.root()])?.id());

    let (direct, _) = read(&a.issue(&order())?)?;
    let (chained, _) = read(&a.intermediate(link_end)?.issue(&order())?)?;
    assert_eq!(both.expiry_for(&direct), Some(root_end));
    assert_eq!(both.expiry_for(&chained), Some(link_end));
    assert_eq!(bundle(&[b.root()])?.expiry_for(&direct), None);
    Ok(())
}

#[test]
fn a_certificate_is_due_with_a_third_left_or_when_the_request_changes() -> anyhow::Result<()> {
    let now = Timestamp::now();
    let leaf = Authority::generate("ca", 3650 * DAY, None, now)?.issue(&request(), now)?;
    assert!(request().is_met_by(&leaf, now + 59 * DAY));
    assert!(!request().is_met_by(&leaf, now + 61 * DAY));
    let (validity, names) = (30 * DAY, ["*.c.n.svc".into()].into());
    for changed in [
        Request {
            validity,
            ..request()
        },
        Request { names, ..request() },
    ] {
        assert!(!changed.is_met_by(&leaf, now));
    }
    Ok(())
}

#[test]
fn a_client_that_never_reloads_its_ca_outlasts_three_rotations() -> anyhow::Result<()> {
    let now = Timestamp::now();
    let first = Authority::generate("ca", 3650 * DAY, None, now)?;
    let (mut current, mut accepted) = (first.clone(), Vec::new());
    for _ in 0..4 {
        current = Authority::generate("ca", 3650 * DAY, Some(&current), now)?;
        let leaf = current.issue(&request(), now)?;
        assert!(current.signed(&leaf) && !first.signed(&leaf));
        accepted.push(leaf.check(Usage::Server, &first.bundle(), now).is_ok());
    }
    assert_eq!(accepted, [true, true, true, false]);

    let old = first.issue(&request(), now)?;
    let checked = old.check(Usage::Client, &current.bundle(), now);
    assert_eq!(checked, Err(Flaw::Untrusted));
    Ok(())
}
