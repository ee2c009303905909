//! The members of a new cluster, with the IDs that etcd would give them.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::json;

use super::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    pub name: String,
    pub peer_urls: Vec<String>,
}

impl Member {
    /// As etcd writes it, in its order of fields.
    pub(super) fn json(&self) -> String {
        let (id, urls, name) = (self.id, json!(self.peer_urls), json!(self.name));
        format!(r#"{{"id":{id},"peerURLs":{urls},"name":{name}}}"#)
    }
}

#[derive(Clone, Debug)]
pub struct Membership {
    members: Vec<Member>,
    local: usize,
    token: String,
}

impl Membership {
    /// Takes what etcd's `--name`, `--initial-cluster`, `--initial-cluster-token` and
    /// `--initial-advertise-peer-urls` take. Either list may be empty if the other is not.
    pub fn new(name: &str, initial_cluster: &str, token: &str, peer_urls: &str) -> Result<Self> {
        let mut advertised = items(peer_urls).map(peer_url).collect::<Result<Vec<_>>>()?;
        advertised.sort();
        let mut urls: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for item in items(initial_cluster) {
            let (name, url) = item.split_once('=').ok_or_else(|| {
                Error::Invalid(format!("{item:?} in the initial cluster is not NAME=URL"))
            })?;
            let url = peer_url(url.trim())?;
            if urls.values().flatten().any(|other| *other == url) {
                let message = format!("the initial cluster lists {url} twice");
                return Err(Error::Invalid(message));
            }
            urls.entry(name.trim()).or_default().push(url);
        }
        if urls.is_empty() && !advertised.is_empty() {
            urls.insert(name, advertised.clone());
        }
        let member = |(name, mut peer_urls): (&str, Vec<String>)| {
            peer_urls.sort();
            Member {
                id: id_of((peer_urls.concat() + token).as_bytes()),
                name: name.into(),
                peer_urls,
            }
        };
        let mut members: Vec<_> = urls.into_iter().map(member).collect();
        members.sort_by_key(|member| member.id);
        let local = members.iter().position(|m| m.name == name).ok_or_else(|| {
            Error::Invalid(format!(
                "the member's name {name:?} is not in the initial cluster {initial_cluster:?}"
            ))
        })?;
        if !advertised.is_empty() && advertised != members[local].peer_urls {
            return Err(Error::Invalid(format!(
                "the peer URLs are {}, but the initial cluster gives {name} {}; make them equal",
                advertised.join(","),
                members[local].peer_urls.join(",")
            )));
        }
        Ok(Self {
            members,
            local,
            token: token.into(),
        })
    }

    /// In the order of their IDs.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The member whose data directory this is.
    pub fn local(&self) -> &Member {
        &self.members[self.local]
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn cluster_id(&self) -> u64 {
        let ids = self.members.iter().flat_map(|m| m.id.to_be_bytes());
        id_of(&ids.collect::<Vec<_>>())
    }

    /// The value of `--initial-cluster`.
    pub fn initial_cluster(&self) -> String {
        let pairs = (self.members.iter())
            .flat_map(|m| m.peer_urls.iter().map(|url| format!("{}={url}", m.name)));
        pairs.collect::<Vec<_>>().join(",")
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// IDs hash the URL as text, so it is checked but not rewritten.
fn peer_url(text: &str) -> Result<String> {
    let parts = text.trim_end_matches('/').split_once("://");
    let url = parts.and_then(|(scheme, address)| {
        let scheme = scheme.to_ascii_lowercase();
        let (host, port) = address.rsplit_once(':')?;
        let valid = matches!(scheme.as_str(), "http" | "https" | "unix" | "unixs")
            && !host.is_empty()
            && !host.contains(['/', ' '])
            && (port.parse::<u16>().is_ok() || scheme.starts_with("unix"));
        valid.then(|| format!("{scheme}://{address}"))
    });
    url.ok_or_else(|| Error::Invalid(format!("{text:?} is not a peer URL like https://HOST:2380")))
}

fn id_of(bytes: &[u8]) -> u64 {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes);
    u64::from_be_bytes(std::array::from_fn(|i| hash.as_ref()[i]))
}
