# For `promtool test rules`. Each alert is silent a minute before it is due, and then fires once.
rule_files: [../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: EtcdClusterUnavailable
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="bad",type="Available",reason="QuorumLost"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="good",type="Available",reason="QuorumLost"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="bad",type="Initialized"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="good",type="Initialized"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="paused",type="Available",reason="Paused"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="paused",type="Initialized"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="standby",type="Available",reason="Standby"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="standby",type="Initialized"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdClusterUnavailable 'count by (cluster) (ALERTS{alertname="EtcdClusterUnavailable",alertstate="firing"})'
        eval_time: 1m
      - expr: *EtcdClusterUnavailable
        eval_time: 2m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterNoQuorumMargin
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_quorum_margin{namespace="n",cluster="bad"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_quorum_margin{namespace="n",cluster="good"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_replicas{namespace="n",cluster="bad"}', values: '3x200'}
      - {series: 'etcd_operator_cluster_replicas{namespace="n",cluster="good"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdClusterNoQuorumMargin 'count by (cluster) (ALERTS{alertname="EtcdClusterNoQuorumMargin",alertstate="firing"})'
        eval_time: 14m
      - expr: *EtcdClusterNoQuorumMargin
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterNotReady
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="bad",type="Ready",reason="A"}', values: '0x30 stale'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="bad",type="Ready",reason="B"}', values: '_x30 0x100'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="good",type="Ready",reason="Suspended"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdClusterNotReady 'count by (cluster) (ALERTS{alertname="EtcdClusterNotReady",alertstate="firing"})'
        eval_time: 59m
      - expr: *EtcdClusterNotReady
        eval_time: 60m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterFrequentElections
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_leader_changes_total{namespace="n",cluster="bad"}', values: '0+1x200'}
      - {series: 'etcd_operator_cluster_leader_changes_total{namespace="n",cluster="good"}', values: '7 7 8 9x200'}
    promql_expr_test:
      - expr: &EtcdClusterFrequentElections 'count by (cluster) (ALERTS{alertname="EtcdClusterFrequentElections",alertstate="firing"})'
        eval_time: 10m
      - expr: *EtcdClusterFrequentElections
        eval_time: 11m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterSlowDisk
    interval: 1m
    input_series:
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="bad",member="m",le="0.256"}', values: '0+1x200'}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="good",member="m",le="0.256"}', values: '0+60x200'}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="bad",member="m",le="1.024"}', values: '0+60x200'}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="good",member="m",le="1.024"}', values: '0+60x200'}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="bad",member="m",le="+Inf"}', values: '0+60x200'}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{namespace="n",cluster="good",member="m",le="+Inf"}', values: '0+60x200'}
    promql_expr_test:
      - expr: &EtcdClusterSlowDisk 'count by (cluster) (ALERTS{alertname="EtcdClusterSlowDisk",alertstate="firing"})'
        eval_time: 10m
      - expr: *EtcdClusterSlowDisk
        eval_time: 11m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterQuotaNearlyFull
    interval: 1m
    input_series:
      - {series: 'etcd_operator_member_db_size_bytes{namespace="n",cluster="bad"}', values: '81x200'}
      - {series: 'etcd_operator_member_db_size_bytes{namespace="n",cluster="good"}', values: '80x200'}
      - {series: 'etcd_operator_member_quota_bytes{namespace="n",cluster="bad"}', values: '100x200'}
      - {series: 'etcd_operator_member_quota_bytes{namespace="n",cluster="good"}', values: '100x200'}
    promql_expr_test:
      - expr: &EtcdClusterQuotaNearlyFull 'count by (cluster) (ALERTS{alertname="EtcdClusterQuotaNearlyFull",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterQuotaNearlyFull
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterNoSpace
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_alarm{namespace="n",cluster="bad",alarm="NOSPACE"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_alarm{namespace="n",cluster="good",alarm="NOSPACE"}', values: '1 1 0x200'}
    promql_expr_test:
      - expr: &EtcdClusterNoSpace 'count by (cluster) (ALERTS{alertname="EtcdClusterNoSpace",alertstate="firing"})'
        eval_time: 2m
      - expr: *EtcdClusterNoSpace
        eval_time: 3m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterVolumeNearlyFull
    interval: 1m
    input_series:
      - {series: 'etcd_operator_member_healthy{namespace="n",cluster="bad",member="bad-0"}', values: '1x200'}
      - {series: 'etcd_operator_member_healthy{namespace="n",cluster="good",member="good-0"}', values: '1x200'}
      - {series: 'kubelet_volume_stats_used_bytes{namespace="n",persistentvolumeclaim="data-bad-0"}', values: '90x200'}
      - {series: 'kubelet_volume_stats_used_bytes{namespace="n",persistentvolumeclaim="data-good-0"}', values: '50x200'}
      - {series: 'kubelet_volume_stats_capacity_bytes{namespace="n",persistentvolumeclaim="data-bad-0"}', values: '100x200'}
      - {series: 'kubelet_volume_stats_capacity_bytes{namespace="n",persistentvolumeclaim="data-good-0"}', values: '100x200'}
    promql_expr_test:
      - expr: &EtcdClusterVolumeNearlyFull 'count by (cluster) (ALERTS{alertname="EtcdClusterVolumeNearlyFull",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterVolumeNearlyFull
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterInconsistent
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_inconsistent{namespace="n",cluster="bad"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_inconsistent{namespace="n",cluster="good"}', values: '1 1 0x200'}
    promql_expr_test:
      - expr: &EtcdClusterInconsistent 'count by (cluster) (ALERTS{alertname="EtcdClusterInconsistent",alertstate="firing"})'
        eval_time: 2m
      - expr: *EtcdClusterInconsistent
        eval_time: 3m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterCorruptMemberReplaced
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_corrupt_volumes{namespace="n",cluster="bad"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_corrupt_volumes{namespace="n",cluster="good"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdClusterCorruptMemberReplaced 'count by (cluster) (ALERTS{alertname="EtcdClusterCorruptMemberReplaced",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdClusterCorruptMemberReplaced
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterDefragFailed
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_defrag_failed{namespace="n",cluster="bad"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_defrag_failed{namespace="n",cluster="good"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdClusterDefragFailed 'count by (cluster) (ALERTS{alertname="EtcdClusterDefragFailed",alertstate="firing"})'
        eval_time: 14m
      - expr: *EtcdClusterDefragFailed
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdBackupFailing
    interval: 1m
    input_series:
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="bad"}', values: '0x200'}
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="good"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdBackupFailing 'count by (cluster) (ALERTS{alertname="EtcdBackupFailing",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdBackupFailing
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdBackupTooOld
    interval: 1m
    input_series:
      - {series: 'etcd_operator_backup_last_success_timestamp_seconds{namespace="n",cluster="bad"}', values: '-90000x200'}
      - {series: 'etcd_operator_backup_last_success_timestamp_seconds{namespace="n",cluster="good"}', values: '-90000x200'}
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="bad"}', values: '0x200'}
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="good"}', values: '1x200'}
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="never"}', values: '0x200'}
      - {series: 'etcd_operator_backup_healthy{namespace="n",cluster="recent"}', values: '0x200'}
      - {series: 'etcd_operator_backup_last_success_timestamp_seconds{namespace="n",cluster="recent"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdBackupTooOld 'count by (cluster) (ALERTS{alertname="EtcdBackupTooOld",alertstate="firing"})'
        eval_time: 29m
      - expr: *EtcdBackupTooOld
        eval_time: 30m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}, {labels: '{cluster="never"}', value: 1}]
  - name: EtcdBackupVerifyFailed
    interval: 1m
    input_series:
      - {series: 'etcd_operator_backup_verify_failed{namespace="n",cluster="bad"}', values: '1x200'}
      - {series: 'etcd_operator_backup_verify_failed{namespace="n",cluster="good"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdBackupVerifyFailed 'count by (cluster) (ALERTS{alertname="EtcdBackupVerifyFailed",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdBackupVerifyFailed
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdBackupLogLagging
    interval: 1m
    input_series:
      - {series: 'etcd_operator_backup_log_lag_seconds{namespace="n",cluster="bad"}', values: '301x200'}
      - {series: 'etcd_operator_backup_log_lag_seconds{namespace="n",cluster="good"}', values: '10x200'}
    promql_expr_test:
      - expr: &EtcdBackupLogLagging 'count by (cluster) (ALERTS{alertname="EtcdBackupLogLagging",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdBackupLogLagging
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdMirrorFailing
    interval: 1m
    input_series:
      - {series: 'etcd_operator_mirror_healthy{namespace="n",cluster="bad",mirror="a"}', values: '0x200'}
      - {series: 'etcd_operator_mirror_healthy{namespace="n",cluster="bad",mirror="b"}', values: '1x200'}
      - {series: 'etcd_operator_mirror_healthy{namespace="n",cluster="good",mirror="a"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdMirrorFailing 'count by (cluster) (ALERTS{alertname="EtcdMirrorFailing",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdMirrorFailing
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdMirrorLagging
    interval: 1m
    input_series:
      - {series: 'etcd_operator_mirror_log_lag_seconds{namespace="n",cluster="bad",mirror="a"}', values: '301x200'}
      - {series: 'etcd_operator_mirror_log_lag_seconds{namespace="n",cluster="bad",mirror="b"}', values: '10x200'}
      - {series: 'etcd_operator_mirror_log_lag_seconds{namespace="n",cluster="good",mirror="a"}', values: '10x200'}
    promql_expr_test:
      - expr: &EtcdMirrorLagging 'count by (cluster) (ALERTS{alertname="EtcdMirrorLagging",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdMirrorLagging
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterSlowMember
    interval: 1m
    input_series:
      - {series: 'etcd_operator_member_slow{namespace="n",cluster="bad",member="a"}', values: '1x200'}
      - {series: 'etcd_operator_member_slow{namespace="n",cluster="good",member="a"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdClusterSlowMember 'count by (cluster) (ALERTS{alertname="EtcdClusterSlowMember",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterSlowMember
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterSlowCommit
    interval: 1m
    input_series:
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="bad",member="a",le="0.2"}', values: '0x200'}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="good",member="a",le="0.2"}', values: '0+60x200'}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="bad",member="a",le="1"}', values: '0+60x200'}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="good",member="a",le="1"}', values: '0+60x200'}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="bad",member="a",le="+Inf"}', values: '0+60x200'}
      - {series: 'etcd_disk_backend_commit_duration_seconds_bucket{namespace="n",cluster="good",member="a",le="+Inf"}', values: '0+60x200'}
    promql_expr_test:
      - expr: &EtcdClusterSlowCommit 'count by (cluster) (ALERTS{alertname="EtcdClusterSlowCommit",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterSlowCommit
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterSlowNetwork
    interval: 1m
    input_series:
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="bad",member="a",le="0.1"}', values: '0x200'}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="good",member="a",le="0.1"}', values: '0+2x200'}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="bad",member="a",le="1"}', values: '0+2x200'}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="good",member="a",le="1"}', values: '0+2x200'}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="bad",member="a",le="+Inf"}', values: '0+2x200'}
      - {series: 'etcd_network_peer_round_trip_time_seconds_bucket{namespace="n",cluster="good",member="a",le="+Inf"}', values: '0+2x200'}
    promql_expr_test:
      - expr: &EtcdClusterSlowNetwork 'count by (cluster) (ALERTS{alertname="EtcdClusterSlowNetwork",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterSlowNetwork
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterOverloaded
    interval: 1m
    input_series:
      - {series: 'etcd_server_proposals_committed_total{namespace="n",cluster="bad",member="a"}', values: '2000x200'}
      - {series: 'etcd_server_proposals_committed_total{namespace="n",cluster="good",member="a"}', values: '2000x200'}
      - {series: 'etcd_server_proposals_applied_total{namespace="n",cluster="bad",member="a"}', values: '900x200'}
      - {series: 'etcd_server_proposals_applied_total{namespace="n",cluster="good",member="a"}', values: '1990x200'}
    promql_expr_test:
      - expr: &EtcdClusterOverloaded 'count by (cluster) (ALERTS{alertname="EtcdClusterOverloaded",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdClusterOverloaded
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterFailedProposals
    interval: 1m
    input_series:
      - {series: 'etcd_server_proposals_failed_total{namespace="n",cluster="bad",member="a"}', values: '0+600x200'}
      - {series: 'etcd_server_proposals_failed_total{namespace="n",cluster="good",member="a"}', values: '0+6x200'}
    promql_expr_test:
      - expr: &EtcdClusterFailedProposals 'count by (cluster) (ALERTS{alertname="EtcdClusterFailedProposals",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdClusterFailedProposals
        eval_time: 15m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdRolloutStuck
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_rollout_halted{namespace="n",cluster="bad"}', values: '1x200'}
      - {series: 'etcd_operator_cluster_rollout_halted{namespace="n",cluster="good"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdRolloutStuck 'count by (cluster) (ALERTS{alertname="EtcdRolloutStuck",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdRolloutStuck
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdStandbyLagging
    interval: 1m
    input_series:
      - {series: 'etcd_operator_standby_lag_seconds{namespace="n",cluster="bad"}', values: '301x200'}
      - {series: 'etcd_operator_standby_lag_seconds{namespace="n",cluster="good"}', values: '35x200'}
    promql_expr_test:
      - expr: &EtcdStandbyLagging 'count by (cluster) (ALERTS{alertname="EtcdStandbyLagging",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdStandbyLagging
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdSwitchoverStuck
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="bad",type="Ready",reason="Demoted"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_condition{namespace="n",cluster="good",type="Ready",reason="DemotionHeld"}', values: '0x200'}
    promql_expr_test:
      - expr: &EtcdSwitchoverStuck 'count by (cluster) (ALERTS{alertname="EtcdSwitchoverStuck",alertstate="firing"})'
        eval_time: 9m
      - expr: *EtcdSwitchoverStuck
        eval_time: 10m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdCertificateExpiring
    interval: 1m
    input_series:
      - {series: 'etcd_operator_certificate_expiry_timestamp_seconds{namespace="n",cluster="bad"}', values: '500000x200'}
      - {series: 'etcd_operator_certificate_expiry_timestamp_seconds{namespace="n",cluster="good"}', values: '900000x200'}
    promql_expr_test:
      - expr: &EtcdCertificateExpiring 'count by (cluster) (ALERTS{alertname="EtcdCertificateExpiring",alertstate="firing"})'
        eval_time: 59m
      - expr: *EtcdCertificateExpiring
        eval_time: 60m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdCertificateAboutToExpire
    interval: 1m
    input_series:
      - {series: 'etcd_operator_certificate_expiry_timestamp_seconds{namespace="n",cluster="bad"}', values: '20000x200'}
      - {series: 'etcd_operator_certificate_expiry_timestamp_seconds{namespace="n",cluster="good"}', values: '90000x200'}
    promql_expr_test:
      - expr: &EtcdCertificateAboutToExpire 'count by (cluster) (ALERTS{alertname="EtcdCertificateAboutToExpire",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdCertificateAboutToExpire
        eval_time: 5m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdClusterNotObserved
    interval: 1m
    input_series:
      - {series: 'etcd_operator_cluster_observed_timestamp_seconds{namespace="n",cluster="bad"}', values: '0x200'}
      - {series: 'etcd_operator_cluster_observed_timestamp_seconds{namespace="n",cluster="good"}', values: '0+60x200'}
    promql_expr_test:
      - expr: &EtcdClusterNotObserved 'count by (cluster) (ALERTS{alertname="EtcdClusterNotObserved",alertstate="firing"})'
        eval_time: 10m
      - expr: *EtcdClusterNotObserved
        eval_time: 11m
        exp_samples: [{labels: '{cluster="bad"}', value: 1}]
  - name: EtcdSiteSilent
    interval: 1m
    input_series:
      - {series: 'etcd_operator_fleet_site_state{site="silent",state="Unknown"}', values: '1x200'}
      - {series: 'etcd_operator_fleet_site_state{site="refused",state="Refused"}', values: '1x200'}
      - {series: 'etcd_operator_fleet_site_state{site="good",state="Connected"}', values: '1x200'}
      - {series: 'etcd_operator_fleet_site_state{site="new",state="Pending"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdSiteSilent 'count by (site) (ALERTS{alertname="EtcdSiteSilent",alertstate="firing"})'
        eval_time: 4m
      - expr: *EtcdSiteSilent
        eval_time: 5m
        exp_samples: [{labels: '{site="silent"}', value: 1}, {labels: '{site="refused"}', value: 1}]
  - name: EtcdOperatorDown
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="aa20b3a9.etcd-operator.cozystack.io"}', values: '1x4 0x200'}
    promql_expr_test:
      - expr: &EtcdOperatorDown 'count by (cluster) (ALERTS{alertname="EtcdOperatorDown",alertstate="firing"})'
        eval_time: 14m
      - expr: *EtcdOperatorDown
        eval_time: 15m
        exp_samples: [{labels: '{}', value: 1}]
  - name: EtcdOperatorErrors
    interval: 1m
    input_series:
      - {series: 'controller_runtime_reconcile_errors_total{job="ours",instance="i",controller="ours"}', values: '0+60x200'}
      - {series: 'controller_runtime_reconcile_errors_total{job="other",instance="i",controller="other"}', values: '0+60x200'}
      - {series: 'etcd_operator_build_info{job="ours",instance="i"}', values: '1x200'}
    promql_expr_test:
      - expr: &EtcdOperatorErrors 'count by (cluster) (ALERTS{alertname="EtcdOperatorErrors",alertstate="firing"})'
        eval_time: 15m
      - expr: *EtcdOperatorErrors
        eval_time: 16m
        exp_samples: [{labels: '{}', value: 1}]
