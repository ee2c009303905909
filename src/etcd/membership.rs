//! Who is in the cluster, and changes to that. Every change may be repeated safely.

use std::{fmt, str::FromStr};

use super::{Connection, Error, Result, wire};

/// Shown and parsed as hex, like etcd's own logs.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member has started once.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub cluster_id: u64,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// What this member believes. It answers without quorum, and may be stale.
    Local,
    Linearizable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    Done,
    NotCaughtUp,
}

impl Member {
    pub fn is_started(&self) -> bool {
        !self.name.is_empty()
    }
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_learner)
    }

    /// Members that were added but have never run.
    pub fn unstarted(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_started())
    }

    pub fn get(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn with_peer_url(&self, url: &str) -> Option<&Member> {
        let has_url = |member: &&Member| member.peer_urls.iter().any(|own| own == url);
        self.members.iter().find(has_url)
    }
}

impl Connection {
    pub async fn members(&self, consistency: Consistency) -> Result<Membership> {
        let linearizable = consistency == Consistency::Linearizable;
        if linearizable {
            // 3.4 ignores the flag, but a member that has served this read is up to date.
            let caught_up = async {
                match self.anonymous_read().await {
                    Err(Error::Auth(_)) => Ok(()),
                    Err(error) if error.says("corrupt cluster") => Ok(()),
                    result => result,
                }
            };
            self.timed(wire::RANGE.name(), Box::pin(caught_up)).await?;
        }
        let request = wire::MemberListRequest { linearizable };
        let response: wire::MemberListResponse = self.call(wire::MEMBER_LIST, request).await?;
        let members = response.members.into_iter().map(|member| Member {
            id: MemberId(member.id),
            name: member.name,
            peer_urls: member.peer_urls,
            client_urls: member.client_urls,
            is_learner: member.is_learner,
        });
        Ok(Membership {
            cluster_id: response.header.cluster_id,
            members: members.collect(),
        })
    }

    /// Adds a learner, or finds the member that already has `peer_url`.
    pub async fn add_learner(&self, peer_url: &str) -> Result<MemberId> {
        let request = wire::MemberAddRequest {
            peer_url: peer_url.to_owned(),
            is_learner: true,
        };
        let added: Result<wire::MemberAddResponse> = self.call(wire::MEMBER_ADD, request).await;
        match added {
            Ok(response) => Ok(MemberId(response.member.id)),
            // A repeat is refused in one of four wordings, depending on which check it meets first.
            Err(refusal @ (Error::Refused(_) | Error::Other(_))) => {
                let membership = self.members(Consistency::Linearizable).await?;
                let existing = membership.with_peer_url(peer_url);
                existing.map(|member| member.id).ok_or(refusal)
            }
            Err(error) => Err(error),
        }
    }

    /// etcd deems a learner caught up at 90% of the leader's index, which can be far behind:
    /// compare applied indexes first.
    pub async fn promote(&self, id: MemberId) -> Result<Promotion> {
        let request = wire::MemberRequest { id: id.0 };
        match self.call(wire::MEMBER_PROMOTE, request).await {
            Ok(()) => Ok(Promotion::Done),
            Err(error) if error.says("in sync with leader") => Ok(Promotion::NotCaughtUp),
            Err(error) if error.says("can only promote a learner") => Ok(Promotion::Done),
            Err(error) => Err(error),
        }
    }

    /// Refuses a learner, which etcd before 3.5.31 and 3.6.12 would promote as a side effect.
    pub async fn update_peer_url(&self, id: MemberId, peer_url: &str) -> Result<()> {
        match self.members(Consistency::Linearizable).await?.get(id) {
            Some(member) if member.peer_urls == [peer_url] => return Ok(()),
            Some(member) if member.is_learner => {
                return Err(Error::Invalid(format!(
                    "member {id} is a learner; to change its peer URL, remove it and add it again"
                )));
            }
            _ => {}
        }
        let request = wire::MemberUpdateRequest {
            id: id.0,
            peer_url: peer_url.to_owned(),
        };
        self.call(wire::MEMBER_UPDATE, request).await
    }

    /// Success means that a quorum agrees that `id` is no member. Ask another member than `id`:
    /// that one may stop before it answers.
    pub async fn remove(&self, id: MemberId) -> Result<()> {
        let request = wire::MemberRequest { id: id.0 };
        match self.call(wire::MEMBER_REMOVE, request).await {
            // A repeat may meet etcd's health checks before the one that says "not found".
            Err(refusal @ (Error::Refused(_) | Error::Other(_))) => {
                match self.members(Consistency::Linearizable).await?.get(id) {
                    None => Ok(()),
                    Some(_) => Err(refusal),
                }
            }
            result => result,
        }
    }

    /// Hands leadership to the voter `id`. This connection must be to the leader.
    pub async fn move_leader(&self, id: MemberId) -> Result<()> {
        let request = wire::MemberRequest { id: id.0 };
        match self.call(wire::MOVE_LEADER, request).await {
            Err(Error::Refused(_)) if self.status().await?.leader == Some(id) => Ok(()),
            result => result,
        }
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl fmt::Debug for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for MemberId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim();
        u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16)
            .map(Self)
            .map_err(|_| {
                Error::Invalid(format!(
                    "{text:?} is not a member ID, which has up to 16 hex digits"
                ))
            })
    }
}
