//! The ways in which an adoption could leave a cluster less safe. Each needs a flag of its own.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::source::{Peers, Source};

#[derive(Args)]
pub struct AcceptedRisks {
    /// Whether peers that talk in plain text get TLS. Needed where clients use TLS or a login
    #[arg(long, value_name = "CHOICE")]
    pub peer_tls: Option<PeerChoice>,
    /// Go on without the certificate revocation lists, so that revoked certificates work again
    #[arg(long)]
    allow_dropping_crl: bool,
    /// Let in certificates from the members' own CA, beside those from the callers' CA
    #[arg(long)]
    allow_merging_cas: bool,
    /// Let a client certificate log in as the user in its common name, with no password
    #[arg(long)]
    allow_certificate_login: bool,
    /// Let the operator and its agents send root's password without TLS, as the clients do theirs
    #[arg(long)]
    allow_plaintext_password: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PeerChoice {
    /// Certificates from the operator's CA. The adoption can then not be undone in place
    Managed,
    /// As it is: whoever reaches port 2380 can bypass client TLS and authentication
    Plaintext,
}

impl AcceptedRisks {
    /// What has not been accepted yet, each with its remedy. Once the EtcdCluster `exists`, its
    /// spec says what becomes of the peers.
    pub fn missing(&self, source: &Source, exists: bool) -> Result<Vec<String>> {
        let plain = matches!(source.peers, Peers::Plain);
        ensure!(
            plain || self.peer_tls.is_none(),
            "the peers already use TLS, which carries over; leave out --peer-tls"
        );
        let flags = &source.members[0].member.flags;
        let mut missing = Vec::new();
        for flag in ["client-crl-file", "peer-crl-file"] {
            let mut members = source.members.iter();
            if !self.allow_dropping_crl && members.any(|r| r.member.flags.get(flag).is_some()) {
                missing.push(format!(
                    "--{flag} does not carry over, so revoked certificates would work again: move to a new CA first, or add --allow-dropping-crl"
                ));
            }
        }
        let client = source.client.as_ref().map(|client| &client.port);
        let peer = match &source.peers {
            Peers::Certificates(port) => Some(&**port),
            Peers::Plain | Peers::AutoTls => None,
        };
        for (name, port) in [("client", client), ("peer", peer)] {
            if let Some(port) = port.filter(|port| port.trusts_more() && !self.allow_merging_cas) {
                missing.push(format!(
                    "the {name} port would also let in certificates from the CA of Secret {}: use one CA for the members and their callers, or add --allow-merging-cas",
                    port.secret
                ));
            }
        }
        if source.root_secret.is_some()
            && client.is_some_and(|port| port.checks_callers())
            && !flags.is_on("client-cert-auth")
            && !self.allow_certificate_login
        {
            missing.push("the operator sets --client-cert-auth, so a certificate would log in as the user in its common name: check who has one, and add --allow-certificate-login".into());
        }
        if source.root_secret.is_some() && client.is_none() && !self.allow_plaintext_password {
            missing.push("etcd has authentication on without TLS, so the operator would send root's password in the clear: give the client port TLS first, or add --allow-plaintext-password".into());
        }
        let guarded = client.is_some() || source.root_secret.is_some();
        if plain && guarded && self.peer_tls.is_none() && !exists {
            missing.push("the peer port is in plain text, which bypasses client TLS and authentication: add --peer-tls=managed to close it, or --peer-tls=plaintext to be able to return to the StatefulSet".into());
        }
        Ok(missing)
    }
}
