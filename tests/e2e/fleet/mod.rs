//! Sites and a hub, on two real API servers.

mod support;

use std::fs;

use anyhow::{Context, Result};
use etcd_operator::{
    api::{ClusterHealth, ClusterReport},
    controllers::fleet::site::status_patch,
};
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest as Request};
use kube::{Api, ResourceExt, api::Patch};
use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::{
    TIMEOUT, deploy,
    harness::{self, API_VERSION, MANAGER, Namespace},
    local::Pki,
    testbed::{Access, HUB_ADDRESS},
    wait_for, wait_until,
};
use tokio_util::sync::CancellationToken;

use crate::{manager::proxy, support::CLUSTER};
use support::*;

/// Two sites share the test's namespace, whose cluster is the first one's.
const NO_CLUSTERS: &str = "--cluster-selector=site=second";
const RIGHTS: [&str; 5] = [
    "ClusterRoleBinding",
    "ClusterRole",
    "RoleBinding",
    "Role",
    "Lease",
];

#[test]
fn the_chart_grants_nothing_for_a_fleet_unless_asked() -> Result<()> {
    let render =
        |fleet| deploy::render_chart("home", &json!({"crds": {"enabled": false}, "fleet": fleet}));
    let off = render(json!({}))?;
    let site = render(json!({"site": {"name": "east"}}))?;
    for word in [
        "etcdsites",
        "certificatesigningrequests",
        "etcd-fleet",
        "rolebindings",
    ] {
        assert!(!off.contains(word) && !site.contains(word), "{word}");
    }
    assert!(!off.contains("site") && site.contains("etcd-site-east"));
    let hub = |driver| render(json!({"hub": {"enabled": true, "drivers": [driver]}}));
    assert!(!hub("certificate")?.contains("serviceaccounts"));
    assert!(!hub("token")?.contains("kube-apiserver-client"));
    assert!(hub("password").is_err());
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn sites_join_report_and_touch_nothing_but_their_own() {
    harness::test_without_manager(Access::Shared, async |t| {
        let mut fleet = Fleet::start(t).await?;
        let hub = fleet.hub.clone();

        // East is a Pod, as the chart makes it, and uses the chart's bootstrap account.
        let token = hub.kubectl(&["create", "token", "bootstrap"]).await?;
        let mut bootstrap = fleet.plane.kubeconfig(&token);
        bootstrap["clusters"][0]["cluster"] = json!({
            "server": format!("https://{HUB_ADDRESS}:{}", fleet.plane.port.number()),
            "certificate-authority-data": ByteString(fs::read(fleet.plane.pki.ca())?),
        });
        t.create_secret("hub-bootstrap", &[("kubeconfig", &bootstrap.to_string())])
            .await?;
        t.install_manager(json!({"fleet": {"site": {"name": "east"}}}))
            .await?;
        t.create_cluster("c", json!({"replicas": 1, "tls": null}))
            .await?;
        let _west = fleet.site("west", "token", &[NO_CLUSTERS]).await?;

        let pending = fleet.shows("east", "Pending").await?;
        let key = pending["spec"]["key"].as_str().context("no key")?;
        assert!(
            t.kubectl(&["logs", &format!("deployment/{MANAGER}")])
                .await?
                .contains(key)
        );
        assert!(hub.list("ClusterRoleBinding", LABEL).await?.is_empty());

        // Nothing signs certificates yet, which a token does not need.
        fleet.accept("west", true).await?;
        fleet.reports("west").await?;
        fleet.plane.run_controllers("--controllers=csrsigning")?;
        assert!(
            fleet
                .requests("east")
                .await?
                .iter()
                .all(|r| decision(r).is_none())
        );
        fleet.accept("east", true).await?;
        let first = |site: &Value| site["status"]["clusters"][0].clone();
        let healthy =
            |site: &Value| first(site)["health"] == "Healthy" && first(site)["sizeBytes"].is_u64();
        hub.wait(SITE, "east", healthy).await?;
        fleet.reports("east").await?;
        let version = t.get(CLUSTER, "c").await?["spec"]["version"].take();
        let version = version.as_str().context("no version")?;
        let listed = fleet.plugin(&[]).await?;
        assert!(
            listed[1].starts_with(&format!("east {} c Healthy 1/1 {version} ", t.name)),
            "{listed:?}"
        );
        assert_eq!(listed[2], "west - - Healthy - - - - NoClusters");
        let series = |health| {
            format!(
                "etcd_operator_fleet_cluster_health{{site=\"east\",namespace=\"{}\",cluster=\"c\",health=\"{health}\",version=\"{version}\"}} 1",
                t.name
            )
        };
        fleet.exports(&series("Healthy")).await?;

        let east = fleet.stored("east", |_| true).await?;
        let west = fleet.stored("west", |_| true).await?;
        assert_eq!(east["clusters"], bootstrap["clusters"]);
        assert!(!east.to_string().contains(token.trim()));
        assert!(!west.to_string().contains(&fleet.plane.guest_token));
        let (east, west) = (fleet.login(&east).await?, fleet.login(&west).await?);
        for (login, own, other) in [(&east, "east", "west"), (&west, "west", "east")] {
            assert_eq!(status_write(login, own).await?, 200);
            assert_eq!(status_write(login, other).await?, 403);
            assert_eq!(code(login.patch("Lease", own, json!({})).await)?, 200);
            assert_eq!(code(login.patch("Lease", other, json!({})).await)?, 403);
            let elsewhere = login.sibling("kube-system");
            assert_eq!(code(elsewhere.patch("Lease", own, json!({})).await)?, 403);
            assert_eq!(code(login.patch(SITE, own, json!({})).await)?, 403);
            assert_eq!(code(login.get(SITE, other).await)?, 403);
        }
        a_bootstrap_credential_only_asks(&fleet, &fleet.login(&bootstrap).await?).await?;

        // A site that stops is Unknown, whatever it last said, and even with no hub to say so.
        t.stop_manager().await?;
        assert!(healthy(&fleet.shows("east", "Unknown").await?));
        fleet.exports(&series("Unknown")).await?;
        fleet
            .exports("etcd_operator_fleet_site_state{site=\"east\",state=\"Unknown\"} 1")
            .await?;
        fleet.manager = None;
        let claim = Patch::Merge(json!({"status": {"state": "Connected"}}));
        east.api(SITE)?
            .patch_status("east", &Default::default(), &claim)
            .await?;
        let listed = fleet.plugin(&[]).await?;
        assert!(
            listed[1].contains(" c Unknown ") && listed[1].ends_with("SiteSilent"),
            "{listed:?}"
        );

        the_longest_reports_fit(&fleet, &east).await
    });
}

fn decision(request: &Request) -> Option<(String, String)> {
    let condition = request.status.as_ref()?.conditions.as_ref()?.first()?;
    Some((condition.type_.clone(), condition.message.clone()?))
}

async fn a_bootstrap_credential_only_asks(fleet: &Fleet<'_>, guest: &Namespace) -> Result<()> {
    let create = async |name: &str, accepted: bool| {
        let spec = json!({"accepted": accepted, "key": "0".repeat(32)});
        let site = json!({"apiVersion": API_VERSION, "kind": SITE, "metadata": {"name": name}, "spec": spec});
        let site = serde_json::from_value(site)?;
        code(
            guest
                .api(SITE)?
                .create(&Default::default(), &site)
                .await
                .map_err(Into::into),
        )
    };
    assert_eq!(create("north", true).await?, 422);
    assert_eq!(create("north", false).await?, 200);
    let accept = json!({"spec": {"accepted": true}});
    assert_eq!(code(guest.patch(SITE, "north", accept).await)?, 403);
    fleet.hub.delete(SITE, "north").await?;

    let requests = Api::<Request>::all(guest.client.clone());
    for site in ["east", "west"] {
        assert_eq!(create(site, false).await?, 409);
        assert_eq!(code(guest.patch(SITE, site, json!({})).await)?, 403);
        assert_eq!(code(guest.delete(SITE, site).await)?, 403);
        assert_eq!(status_write(guest, site).await?, 403);

        // The site's own request can be read, but holds nothing to log in with.
        let own = fleet.requests(site).await?.remove(0);
        let own = requests.get(&own.name_any()).await?;
        let stored = fleet.stored(site, |_| true).await?;
        if let Some(token) = stored["users"][0]["user"]["token"].as_str() {
            let seen = json!(own).to_string();
            assert!(!seen.contains(token) && !seen.contains(&hex::encode(token)));
        }

        // The same request in all but its key.
        let pem = str::from_utf8(&own.spec.request.0)?;
        let params = rcgen::CertificateSigningRequestParams::from_pem(pem)?.params;
        let signed = params.serialize_request(&rcgen::KeyPair::generate()?)?;
        let mut other = Request::default();
        other.metadata.name = Some(format!("another-{site}"));
        (other.metadata.labels, other.spec) = (own.metadata.labels, own.spec);
        other.spec.request.0 = signed.pem()?.into_bytes();
        let name = requests
            .create(&Default::default(), &other)
            .await?
            .name_any();
        let answer = || async { decision(&requests.get(&name).await?).context("no answer") };
        let (kind, why) = wait_for("the hub's answer", TIMEOUT, answer).await?;
        assert!(
            kind == "Denied" && why.contains("spec.key"),
            "{kind}: {why}"
        );
    }
    let account = fleet.hub.list("ServiceAccount", LABEL).await?.remove(0);
    let minted = guest
        .kubectl(&["create", "token", harness::name_of(&account)])
        .await;
    assert!(minted.is_err_and(|error| error.to_string().contains("forbidden")));
    Ok(())
}

/// Every field is as long as it can be.
async fn the_longest_reports_fit(fleet: &Fleet<'_>, east: &Namespace) -> Result<()> {
    for (count, omitted) in [(1000, 0), (5000, 3000)] {
        let clusters = (1..=count).map(|number| ClusterReport {
            namespace: "n".repeat(63),
            name: format!("{number:063}"),
            health: match number == count {
                true => ClusterHealth::Unavailable,
                false => ClusterHealth::BackupFailing,
            },
            reason: "R".repeat(48),
            version: [u32::MAX; 3].map(|part| part.to_string()).join("."),
            replicas: 15,
            ready: 15,
            size_bytes: Some(99_000_000_000_000),
            last_backup: Some("2026-01-01T00:00:00Z".into()),
        });
        let patch = Patch::Merge(status_patch(clusters.collect()));
        east.api(SITE)?
            .patch_status("east", &Default::default(), &patch)
            .await?;
        let site = fleet.hub.get(SITE, "east").await?;
        eprintln!("{count} clusters take {} bytes", site.to_string().len());
        assert_eq!(site["status"]["omitted"], omitted);
        assert_eq!(site["status"]["clusters"][0]["health"], "Unavailable");
        let listed = fleet.plugin(&["-o", "json"]).await?.concat();
        let listed: Value = serde_json::from_str(&listed)?;
        let rows = listed["items"].as_array().context("no items")?.iter();
        assert_eq!(
            rows.filter(|row| row["site"] == "east").count(),
            count - omitted
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the testbed: cargo xtask e2e"]
fn long_sites_outlast_changes_an_outage_revocation_and_a_rebuilt_hub() {
    harness::test_without_manager(Access::Shared, async |t| {
        let mut fleet = Fleet::start(t).await?;
        fleet.plane.run_controllers("--controllers=csrsigning")?;
        let east = fleet.site("east", "certificate", &[]).await?;
        let west = fleet.site("west", "token", &[NO_CLUSTERS]).await?;
        for site in ["east", "west"] {
            fleet.accept(site, true).await?;
            fleet.reports(site).await?;
        }
        eprintln!("the bootstrap kubeconfig changes");
        each_difference_makes_a_site_register_again(&fleet).await?;

        eprintln!("a token is renewed, with no bootstrap credential");
        fleet.write("west.bootstrap", &json!({}))?;
        let mut due = fleet.stored("west", |_| true).await?;
        due["extensions"][0]["extension"]["renewAt"] = "2020-01-01T00:00:00Z".into();
        let edit = json!({"stringData": {"kubeconfig": due.to_string()}});
        t.patch("Secret", "etcd-site-west", edit).await?;
        fleet.replaced("west", &due).await?;
        assert_eq!(
            fleet.requests_by("west", &due["users"][0]["name"]).await?,
            1
        );
        fleet.reports("west").await?;
        west.logs("it has no current-context").await?;
        fleet.write("west.bootstrap", &fleet.bootstrap())?;

        eprintln!("the hub hangs");
        fleet.plane.freeze(true)?;
        t.create_cluster("c", json!({"replicas": 1, "tls": null}))
            .await?;
        t.wait_ready(CLUSTER, "c").await?;
        east.logs("will try the hub again: no answer").await?;
        fleet.plane.freeze(false)?;
        let healthy = |site: &Value| site["status"]["clusters"][0]["health"] == "Healthy";
        fleet.hub.wait(SITE, "east", healthy).await?;
        fleet.reports("east").await?;

        eprintln!("sites are revoked");
        revocation_ends_every_right(&fleet).await?;

        eprintln!("the hub is rebuilt, first with no token driver");
        let old = fleet.stored("west", |_| true).await?;
        fleet.plane.rebuild().await?;
        fleet.install_hub(&["certificate"]).await?;
        for site in ["east", "west"] {
            fleet.shows(site, "Pending").await?;
            fleet.accept(site, true).await?;
        }
        fleet.shows("west", "Refused").await?;
        fleet.lacks("west", &RIGHTS).await?;
        fleet.reports("east").await?;
        assert!(healthy(&fleet.hub.get(SITE, "east").await?));
        fleet.install_hub(&["certificate", "token"]).await?;
        fleet.replaced("west", &old).await?;
        fleet.reports("west").await?;

        eprintln!("short certificates are renewed");
        let controllers =
            "--controllers=csrsigning,garbagecollector --cluster-signing-duration=60s";
        fleet.plane.run_controllers(controllers)?;
        let mut bootstrap = fleet.bootstrap();
        rename_cluster(&mut bootstrap, "rebuilt");
        fleet.write("east.bootstrap", &bootstrap)?;
        let short = fleet
            .stored("east", |c| c["clusters"][0]["name"] == "rebuilt")
            .await?;
        let guest = json!("guest");
        let registrations = fleet.requests_by("east", &guest).await?;
        fleet.replaced("east", &short).await?;
        assert!(
            fleet
                .requests_by("east", &short["users"][0]["name"])
                .await?
                > 0
        );
        assert_eq!(fleet.requests_by("east", &guest).await?, registrations);
        fleet.reports("east").await?;

        eprintln!("a certificate expires");
        east.signal(Signal::STOP)?;
        let last = fleet.stored("east", |_| true).await?;
        let refused =
            || async { Ok(status_write(&fleet.login(&last).await?, "east").await? == 401) };
        wait_until("the certificate to expire", TIMEOUT, refused).await?;
        fleet.shows("east", "Unknown").await?;
        east.signal(Signal::CONT)?;
        fleet.replaced("east", &last).await?;
        fleet.reports("east").await?;
        assert!(fleet.requests_by("east", &guest).await? > registrations);

        eprintln!("a site is deleted while the hub's manager is down");
        fleet.manager = None;
        fleet.hub.delete(SITE, "west").await?;
        fleet.lacks("west", &RIGHTS).await?;
        fleet.lacks("west", &["ServiceAccount"]).await
    });
}

fn rename_cluster(config: &mut Value, name: &str) {
    config["clusters"][0]["name"] = name.into();
    config["contexts"][0]["context"]["cluster"] = name.into();
}

async fn each_difference_makes_a_site_register_again(fleet: &Fleet<'_>) -> Result<()> {
    let server = format!("{HUB_ADDRESS}:{}", fleet.plane.port.number());
    let (proxy, tunnels) = proxy(server.clone(), CancellationToken::new()).await?;
    let mut cas = [fs::read(fleet.plane.pki.ca())?, fs::read(Pki::new()?.ca())?];
    cas.sort_by_key(|ca| pem::parse(ca).map(pem::Pem::into_contents).ok());
    let mut bootstrap = fleet.bootstrap();
    bootstrap["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = true.into();
    for (field, value) in [
        ("name", json!("renamed")),
        ("server", json!(format!("https://{server}"))),
        (
            "certificate-authority-data",
            json!(ByteString(cas.concat())),
        ),
        ("proxy-url", json!(format!("http://{proxy}"))),
    ] {
        let old = fleet.stored("east", |_| true).await?;
        let registrations = fleet.requests_by("east", &json!("guest")).await?;
        match field {
            "name" => rename_cluster(&mut bootstrap, "renamed"),
            _ => bootstrap["clusters"][0]["cluster"][field] = value.clone(),
        }
        fleet.write("east.bootstrap", &bootstrap)?;
        let new = fleet.replaced("east", &old).await?;
        let cluster = &new["clusters"][0];
        assert!(
            cluster[field] == value || cluster["cluster"][field] == value,
            "{field}: {cluster}"
        );
        assert!(!new.to_string().contains("insecure"));
        assert_eq!(
            fleet.requests_by("east", &json!("guest")).await?,
            registrations + 1
        );
        fleet.reports("east").await?;
    }
    let before = tunnels.lock().unwrap().len();
    fleet.reports("east").await?;
    fleet.reports("east").await?;
    assert!(tunnels.lock().unwrap().len() > before);

    // With the wrong CA, being told to skip verification does not help.
    let old = fleet.stored("east", |_| true).await?;
    let wrong = ByteString(fs::read(Pki::new()?.ca())?);
    bootstrap["clusters"][0]["cluster"]["certificate-authority-data"] = json!(wrong);
    fleet.write("east.bootstrap", &bootstrap)?;
    fleet.shows("east", "Unknown").await?;
    assert_eq!(fleet.stored("east", |_| true).await?, old);
    fleet.write("east.bootstrap", &fleet.bootstrap())?;
    fleet.replaced("east", &old).await?;
    fleet.reports("east").await
}

/// No garbage collector runs, so all of this is the hub's own doing.
async fn revocation_ends_every_right(fleet: &Fleet<'_>) -> Result<()> {
    let hub = &fleet.hub;
    let east = fleet.login(&fleet.stored("east", |_| true).await?).await?;
    let west = fleet.login(&fleet.stored("west", |_| true).await?).await?;

    // The certificate driver cannot clean up after west, who once used it.
    let mut role = hub.get("ClusterRole", "etcd-fleet:hub").await?;
    let rules = role["rules"].clone();
    let mut all = role["rules"].as_array_mut().into_iter().flatten();
    let rule = all.find(|rule| rule["resources"][0] == "certificatesigningrequests");
    rule.context("no rule")?["verbs"] = json!(["get", "list", "watch", "create"]);
    hub.patch(
        "ClusterRole",
        "etcd-fleet:hub",
        json!({"rules": role["rules"]}),
    )
    .await?;
    let account = format!("--as=system:serviceaccount:{}:{MANAGER}", fleet.t.name);
    let denied = || async {
        Ok(hub
            .kubectl(&["auth", "can-i", "delete", "csr", &account])
            .await
            .is_err())
    };
    wait_until("the right to go", TIMEOUT, denied).await?;
    let issued = fleet.requests("east").await?.remove(0).name_any();
    let relabel = Patch::Merge(json!({"metadata": {"labels": {LABEL: "west"}}}));
    let requests = Api::<Request>::all(hub.client.clone());
    requests
        .patch(&issued, &Default::default(), &relabel)
        .await?;
    let refused = fleet.shows("west", "Refused").await?;
    let message = refused["status"]["message"].to_string();
    assert!(message.contains("the Certificate driver"), "{message}");
    wait_for_code(&west, "west", 403).await?;
    fleet.accept("west", false).await?;
    fleet.lacks("west", &["ServiceAccount"]).await?;
    fleet.lacks("west", &RIGHTS).await?;
    wait_for_code(&west, "west", 401).await?;
    requests.get(&issued).await?;
    hub.patch("ClusterRole", "etcd-fleet:hub", json!({"rules": rules}))
        .await?;
    let gone = || async { Ok(requests.get_opt(&issued).await?.is_none()) };
    wait_until("the clean-up to be retried", TIMEOUT, gone).await?;
    fleet.accept("west", true).await?;
    fleet.reports("west").await?;

    fleet.accept("east", false).await?;
    wait_for_code(&east, "east", 403).await?;
    let listed = fleet.plugin(&[]).await?;
    assert!(
        listed[1].contains(" c Unknown ") && listed[1].ends_with("SiteNotAccepted"),
        "{listed:?}"
    );
    fleet.accept("east", true).await?;
    wait_for_code(&east, "east", 200).await?;

    // The site asks again, but its old certificate is worth nothing, even once another has its name.
    hub.delete(SITE, "east").await?;
    fleet.lacks("east", &RIGHTS).await?;
    fleet.shows("east", "Pending").await?;
    let successor = json!({"spec": {"accepted": true, "key": "0".repeat(32)}});
    hub.patch(SITE, "east", successor).await?;
    fleet.shows("east", "Unknown").await?;
    hub.get("ClusterRoleBinding", "etcd-site:east").await?;
    assert_eq!(status_write(&east, "east").await?, 403);
    Ok(())
}
