//! Several endpoints of one cluster: fallback, health, and the choice of a member.

use super::{
    Connection, Consistency, Endpoint, Error, Member, Membership, Pool, Result, Security, Status,
};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// How long a leader that could serve a snapshot waits for a follower to offer.
const FOLLOWER_GRACE: Duration = Duration::from_secs(2);

/// Dials only the endpoints it is given, never the addresses that members advertise.
#[derive(Clone, Debug)]
pub struct Cluster {
    connections: Vec<Connection>,
}

/// Every member, sorted by its state.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub membership: Membership,
    /// Members that answered and follow a leader. Alarms are in [`Status::errors`].
    pub healthy: Vec<(Member, Status)>,
    /// Members that have no leader, or that answered at none of the endpoints.
    pub unhealthy: Vec<Member>,
    pub unstarted: Vec<Member>,
    /// Why endpoints gave no answer.
    pub errors: Vec<Error>,
}

/// A member that has just proved to be caught up with a quorum.
#[derive(Clone, Debug)]
pub struct SnapshotSource {
    /// Tuned for streaming. Behind a load balancer too, it stays with the member that was checked.
    pub connection: Connection,
    /// Read after that check, so a snapshot holds at least `status.revision`.
    pub status: Status,
}

impl Cluster {
    pub fn new(pool: &Pool, endpoints: &[Endpoint], security: &Security) -> Result<Self> {
        if endpoints.is_empty() {
            return Err(Error::Invalid("no etcd endpoint was given".into()));
        }
        let connections = endpoints.iter().map(|e| pool.connection(e, security));
        Ok(Self {
            connections: connections.collect::<Result<_>>()?,
        })
    }

    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let connections = self.connections.iter().map(|c| c.with_timeout(timeout));
        Self {
            connections: connections.collect(),
        }
    }

    /// Tries `call` on each endpoint in turn, until one succeeds or fails in a way that all would.
    /// It must be safe to repeat, since a call that timed out may have taken effect.
    pub async fn any<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut errors = Vec::new();
        for connection in &self.connections {
            match call(connection.clone()).await {
                // One member's certificate may be bad while the others' are good.
                Err(error) if error.is_transient() || matches!(error, Error::Tls(_)) => {
                    errors.push(error);
                }
                result => return result,
            }
        }
        Err(summarise(errors))
    }

    /// Asks all endpoints at once. Works without quorum, as long as one voter answers.
    pub async fn survey(&self) -> Result<Survey> {
        let answers = join_all(self.connections.iter().map(Connection::status)).await;
        let mut survey = Survey::default();
        let mut answered = Vec::new();
        for (connection, answer) in self.connections.iter().zip(answers) {
            match answer {
                Ok(status) => answered.push((connection.clone(), status)),
                Err(error) => survey.errors.push(error),
            }
        }
        let Some((first, reference)) = answered.first() else {
            return Err(summarise(survey.errors));
        };
        let foreign = answered
            .iter()
            .find(|(_, status)| status.cluster_id != reference.cluster_id);
        if let Some((other, _)) = foreign {
            return Err(Error::Invalid(format!(
                "{} and {} belong to different etcd clusters",
                first.endpoint(),
                other.endpoint()
            )));
        }
        // The member that has applied the most knows the newest membership.
        answered.sort_by_key(|(_, status)| std::cmp::Reverse(status.applied_index));
        let (connections, statuses): (_, Vec<_>) = answered.into_iter().unzip();
        survey.membership = Self { connections }
            .any(|connection| async move { connection.members(Consistency::Local).await })
            .await?;
        for member in survey.membership.members.iter().cloned() {
            match statuses.iter().find(|status| status.member_id == member.id) {
                Some(status) if status.leader.is_some() => {
                    survey.healthy.push((member, status.clone()));
                }
                _ if member.is_started() => survey.unhealthy.push(member),
                _ => survey.unstarted.push(member),
            }
        }
        Ok(survey)
    }

    /// Chooses whom to take a snapshot from: a follower if possible, to spare the leader.
    /// Endpoints that are dead or hang do not delay the choice by more than two seconds.
    pub async fn snapshot_source(&self) -> Result<SnapshotSource> {
        let mut offers: FuturesUnordered<_> = self.connections.iter().map(offer).collect();
        let mut errors = Vec::new();
        let first = loop {
            match offers.next().await {
                Some(Ok(source)) => break source,
                Some(Err(error)) => errors.push(error),
                None => {
                    return Err(summarise(errors).map_message(|causes| {
                        format!("no member with quorum can serve a snapshot: {causes}")
                    }));
                }
            }
        };
        if first.status.is_leader() {
            let deadline = Instant::now() + FOLLOWER_GRACE;
            while let Ok(Some(offer)) = timeout_at(deadline, offers.next()).await {
                if let Some(follower) = offer.ok().filter(|source| !source.status.is_leader()) {
                    return Ok(follower);
                }
            }
        }
        Ok(first)
    }
}

impl From<Cluster> for Vec<Connection> {
    fn from(cluster: Cluster) -> Self {
        cluster.connections
    }
}

async fn offer(connection: &Connection) -> Result<SnapshotSource> {
    let connection = connection.for_streaming();
    connection.linearizable_revision().await?;
    let status = connection.status().await?;
    let me = format!("memberID:{} ", status.member_id.0);
    let accuses_me = |alarm: &String| alarm.contains(&me) && alarm.contains("CORRUPT");
    if status.errors.iter().any(accuses_me) {
        let endpoint = connection.endpoint();
        return Err(Error::Other(format!("{endpoint} has a CORRUPT alarm")));
    }
    Ok(SnapshotSource { connection, status })
}

/// One error for all endpoints. A cause that will not pass by itself leads, and sets the class.
fn summarise(mut errors: Vec<Error>) -> Error {
    errors.sort_by_key(|e| (e.is_transient(), matches!(e, Error::Unreachable(_))));
    let causes: Vec<_> = errors.iter().map(Error::to_string).collect();
    match errors.into_iter().next() {
        Some(first) => first.map_message(|_| causes.join("; ")),
        None => Error::Invalid("no etcd endpoint was given".into()),
    }
}
