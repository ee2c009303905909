//! Where a member listens.

use std::{fmt, net::SocketAddr, str::FromStr};

use url::{Host, Url};

use super::{Error, Result};

const CLIENT_PORT: u16 = 2379;

/// The client address of one member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// Whether the URL asked for TLS. Without a scheme, the [`Security`](super::Security) decides.
    pub(super) tls: Option<bool>,
    /// `host:port`, with an IPv6 address in brackets.
    pub(super) authority: String,
    /// What the server's certificate must cover.
    pub(super) server_name: String,
}

impl Endpoint {
    /// Reads `[http[s]://]host[:port]`. The port defaults to 2379.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if text.contains('@') {
            // Not echoed: it may hold a password.
            return Err(Error::Invalid(
                "an etcd endpoint must not hold a user or password; give the login separately"
                    .into(),
            ));
        }
        let invalid = |why: &dyn fmt::Display| {
            Error::Invalid(format!(
                "{text:?} is not an etcd endpoint ({why}); write it like https://host:2379 or http://[::1]:2379"
            ))
        };
        let (tls, rest) = match text.split_once("://") {
            None => (None, text),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (Some(false), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (Some(true), rest),
            Some(_) => return Err(invalid(&"the scheme must be http or https")),
        };
        let rest = rest.trim_end_matches('/');
        if rest.contains(['/', '?', '#', ',']) {
            return Err(invalid(&"only one host and port may follow the scheme"));
        }
        // A scheme with no default port, so that an explicit 80 or 443 survives parsing.
        let url = Url::parse(&format!("etcd://{rest}")).map_err(|e| invalid(&e))?;
        let host = url.host().ok_or_else(|| invalid(&"it has no host"))?;
        Ok(Self {
            tls,
            authority: format!("{host}:{}", url.port().unwrap_or(CLIENT_PORT)),
            server_name: match host {
                Host::Ipv6(ip) => ip.to_string(),
                other => other.to_string(),
            },
        })
    }

    /// Dials `address` and, with TLS, expects a certificate for `server_name`.
    pub fn at(address: SocketAddr, server_name: &str) -> Self {
        Self {
            tls: None,
            authority: address.to_string(),
            server_name: server_name.to_owned(),
        }
    }

    /// Without TLS, whatever the [`Security`](super::Security) holds.
    #[must_use]
    pub fn in_the_clear(self) -> Self {
        let tls = Some(false);
        Self { tls, ..self }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            authority,
            server_name,
            ..
        } = self;
        match self.tls {
            Some(true) => write!(f, "https://{authority}"),
            _ if !authority.contains(server_name.as_str()) => {
                write!(f, "{server_name} ({authority})")
            }
            Some(false) => write!(f, "http://{authority}"),
            None => f.write_str(authority),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_endpoints_as_people_type_them() {
        for (text, shown, name) in [
            ("http://a.b:2379", "http://a.b:2379", "a.b"),
            ("\u{feff} HTTPS://a:443//\r\n", "https://a:443", "a"),
            ("localhost", "localhost:2379", "localhost"),
            ("10.0.0.1:80", "10.0.0.1:80", "10.0.0.1"),
            ("https://[fd00::1]", "https://[fd00::1]:2379", "fd00::1"),
        ] {
            let endpoint = Endpoint::parse(text).unwrap();
            assert_eq!(endpoint.to_string(), shown);
            assert_eq!(endpoint.server_name, name);
        }
    }

    #[test]
    fn refuses_what_is_not_one_endpoint() {
        for text in [
            "",
            "http://",
            "unix://s",
            "a:99999",
            "fd00::1",
            "http://a/v3",
            "a:1,b:2",
            "http://root:hunter2@a",
        ] {
            let message = Endpoint::parse(text).unwrap_err().to_string();
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
