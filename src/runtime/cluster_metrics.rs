//! The metrics of each cluster, which a site also reports to its hub.

use super::gauges::Metric;

macro_rules! metrics {
    ($($constant:ident = $kind:ident($name:literal, $help:literal);)*) => {
        $(pub const $constant: Metric = Metric::$kind(concat!("etcd_operator_", $name), $help);)*
    };
}

metrics! {
    CONDITION = gauge("cluster_condition", "1 if the condition is true, 0 if not");
    REPLICAS = gauge("cluster_replicas", "Voters that the spec asks for");
    OBSERVED = gauge("cluster_observed_timestamp_seconds", "When the members were last asked");
    VOTERS = gauge("cluster_voters", "Voters");
    HEALTHY = gauge("cluster_healthy_voters", "Voters that answer, follow the leader and have caught up");
    MARGIN = gauge("cluster_quorum_margin", "Healthy voters beyond a quorum");
    ELECTIONS = counter("cluster_leader_changes", "Raft terms, each of which began with an election");
    ALARM = gauge("cluster_alarm", "1 while the alarm is raised");
    INCONSISTENT = gauge("cluster_inconsistent", "1 while members are known to hold different data");
    COMPARED = gauge("cluster_consistency_check_timestamp_seconds", "When the members' data was last compared");
    DEFRAG_FAILED = gauge("cluster_defrag_failed", "1 if the newest finished EtcdDefrag failed");
    CORRUPT_VOLUMES = gauge("cluster_corrupt_volumes", "Volumes retained from corrupt members");
    ROLLOUT = gauge("cluster_rollout", "1 for the phase of its voluntary work");
    HALTED = gauge("cluster_rollout_halted", "1 while a change that failed here starts on no other cluster");
    STANDBY_REVISION = gauge("standby_revision", "The revision that a standby has");
    STANDBY_TIME = gauge("standby_timestamp_seconds", "A standby has every write from before this time");
    STANDBY_LAG = gauge("standby_lag_seconds", "The age of that time or, with no data yet, of the standby");
    SLOW = gauge("member_slow", "1 while the member's disk or network is slow");
    UP = gauge("member_healthy", "1 if the member is healthy");
    LEADS = gauge("member_leader", "1 if the member leads");
    SIZE = gauge("member_db_size_bytes", "The database file, which counts against the quota");
    IN_USE = gauge("member_db_in_use_bytes", "The part of the database that holds data");
    QUOTA = gauge("member_quota_bytes", "The size at which writes stop");
}
