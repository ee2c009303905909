# Each alert has an entry under its name in docs/runbook.md, and a case in testdata/alerts.test.yaml.
groups:
  - name: etcd-operator
    rules:
      - alert: EtcdClusterUnavailable
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_condition{type="Available",reason!~"Paused|Standby"}) == 0
          and on (namespace, cluster) etcd_operator_cluster_condition{type="Initialized"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} serves no clients."
          runbook: docs/runbook.md#etcdclusterunavailable
      - alert: EtcdClusterNoQuorumMargin
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_quorum_margin) == 0
          and on (namespace, cluster) etcd_operator_cluster_replicas >= 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} loses its quorum if one more member fails."
          runbook: docs/runbook.md#etcdclusternoquorummargin
      - alert: EtcdClusterNotReady
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_condition{type="Ready",reason!~"Paused|Suspended"}) == 0
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} has not reached its spec for an hour."
          runbook: docs/runbook.md#etcdclusternotready
      - alert: EtcdClusterFrequentElections
        expr: |-
          increase(max by (namespace, cluster) (etcd_operator_cluster_leader_changes_total)[15m:1m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} keeps changing its leader."
          runbook: docs/runbook.md#etcdclusterfrequentelections
      - alert: EtcdClusterSlowDisk
        expr: |-
          histogram_quantile(0.99, sum by (namespace, cluster, member, le) (
            rate(etcd_disk_wal_fsync_duration_seconds_bucket{member!=""}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} is slow."
          runbook: docs/runbook.md#etcdclusterslowdisk
      - alert: EtcdClusterSlowMember
        expr: |-
          max by (namespace, cluster, member) (etcd_operator_member_slow) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} is slow."
          runbook: docs/runbook.md#etcdclusterslowmember
      - alert: EtcdClusterSlowCommit
        expr: |-
          histogram_quantile(0.99, sum by (namespace, cluster, member, le) (
            rate(etcd_disk_backend_commit_duration_seconds_bucket{member!=""}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} is slow to commit its database."
          runbook: docs/runbook.md#etcdclusterslowcommit
      - alert: EtcdClusterSlowNetwork
        expr: |-
          histogram_quantile(0.99, sum by (namespace, cluster, member, le) (
            rate(etcd_network_peer_round_trip_time_seconds_bucket{member!=""}[5m]))) > 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} is slow to reach a peer."
          runbook: docs/runbook.md#etcdclusterslownetwork
      - alert: EtcdClusterOverloaded
        expr: |-
          max by (namespace, cluster, member) (
            etcd_server_proposals_committed_total{member!=""} - etcd_server_proposals_applied_total) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} cannot apply writes as fast as they come."
          runbook: docs/runbook.md#etcdclusteroverloaded
      - alert: EtcdClusterFailedProposals
        expr: |-
          max by (namespace, cluster, member) (rate(etcd_server_proposals_failed_total{member!=""}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Writes through {{ $labels.member }} in etcd {{ $labels.namespace }}/{{ $labels.cluster }} fail."
          runbook: docs/runbook.md#etcdclusterfailedproposals
      - alert: EtcdRolloutStuck
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_rollout{phase="Stuck"} or etcd_operator_cluster_rollout_halted) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A change has left etcd {{ $labels.namespace }}/{{ $labels.cluster }} unhealthy, or is still halted because it did."
          runbook: docs/runbook.md#etcdrolloutstuck
      - alert: EtcdClusterQuotaNearlyFull
        expr: |-
          max by (namespace, cluster) (etcd_operator_member_db_size_bytes / etcd_operator_member_quota_bytes) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} has used {{ $value | humanizePercentage }} of its quota."
          runbook: docs/runbook.md#etcdclusterquotanearlyfull
      - alert: EtcdClusterNoSpace
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_alarm{alarm="NOSPACE"}) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} refuses writes: its quota is full."
          runbook: docs/runbook.md#etcdclusternospace
      - alert: EtcdClusterVolumeNearlyFull
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_condition{type="SpaceHealthy",reason="VolumeNearlyFull"}) == 0
          or max by (namespace, cluster) (
            label_replace(kubelet_volume_stats_used_bytes / kubelet_volume_stats_capacity_bytes,
              "member", "$1", "persistentvolumeclaim", "data-(.+)")
            * on (namespace, member) group_left (cluster)
            group by (namespace, cluster, member) (etcd_operator_member_healthy)) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A volume of etcd {{ $labels.namespace }}/{{ $labels.cluster }} is nearly full."
          runbook: docs/runbook.md#etcdclustervolumenearlyfull
      - alert: EtcdClusterInconsistent
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_inconsistent) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The members of etcd {{ $labels.namespace }}/{{ $labels.cluster }} hold different data, or it has a CORRUPT alarm."
          runbook: docs/runbook.md#etcdclusterinconsistent
      - alert: EtcdClusterCorruptMemberReplaced
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_corrupt_volumes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A member of etcd {{ $labels.namespace }}/{{ $labels.cluster }} held corrupt data and was replaced."
          runbook: docs/runbook.md#etcdclustercorruptmemberreplaced
      - alert: EtcdClusterDefragFailed
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_defrag_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last defragmentation of etcd {{ $labels.namespace }}/{{ $labels.cluster }} failed."
          runbook: docs/runbook.md#etcdclusterdefragfailed
      - alert: EtcdBackupFailing
        expr: |-
          max by (namespace, cluster) (etcd_operator_backup_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Backups of etcd {{ $labels.namespace }}/{{ $labels.cluster }} are not healthy."
          runbook: docs/runbook.md#etcdbackupfailing
      - alert: EtcdBackupTooOld
        expr: |-
          max by (namespace, cluster) (etcd_operator_backup_healthy) == 0
          unless on (namespace, cluster) time() - etcd_operator_backup_last_success_timestamp_seconds <= 86400
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} has no backup from the last day."
          runbook: docs/runbook.md#etcdbackuptooold
      - alert: EtcdBackupVerifyFailed
        expr: |-
          max by (namespace, cluster) (etcd_operator_backup_verify_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A restore test of etcd {{ $labels.namespace }}/{{ $labels.cluster }} failed."
          runbook: docs/runbook.md#etcdbackupverifyfailed
      - alert: EtcdBackupLogLagging
        expr: |-
          max by (namespace, cluster) (etcd_operator_backup_log_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The continuous backup of etcd {{ $labels.namespace }}/{{ $labels.cluster }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/runbook.md#etcdbackuploglagging
      - alert: EtcdMirrorFailing
        expr: |-
          max by (namespace, cluster, mirror) (etcd_operator_mirror_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mirror {{ $labels.mirror }} of etcd {{ $labels.namespace }}/{{ $labels.cluster }} is not healthy."
          runbook: docs/runbook.md#etcdmirrorfailing
      - alert: EtcdMirrorLagging
        expr: |-
          max by (namespace, cluster, mirror) (etcd_operator_mirror_log_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The mirror {{ $labels.mirror }} of etcd {{ $labels.namespace }}/{{ $labels.cluster }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/runbook.md#etcdmirrorlagging
      - alert: EtcdStandbyLagging
        expr: |-
          max by (namespace, cluster) (etcd_operator_standby_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The standby {{ $labels.namespace }}/{{ $labels.cluster }} is {{ $value | humanizeDuration }} behind."
          runbook: docs/runbook.md#etcdstandbylagging
      - alert: EtcdSwitchoverStuck
        expr: |-
          max by (namespace, cluster) (etcd_operator_cluster_condition{type="Ready",
            reason=~"Archiving|Demoted|StandbyRemoved|PromotingStandby|PromotionRefused"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "etcd {{ $labels.namespace }}/{{ $labels.cluster }} is between primary and standby, and neither site may be serving."
          runbook: docs/runbook.md#etcdswitchoverstuck
      - alert: EtcdCertificateExpiring
        expr: |-
          min by (namespace, cluster, certificate) (etcd_operator_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of etcd {{ $labels.namespace }}/{{ $labels.cluster }} expires within a week."
          runbook: docs/runbook.md#etcdcertificateexpiring
      - alert: EtcdCertificateAboutToExpire
        expr: |-
          min by (namespace, cluster, certificate) (etcd_operator_certificate_expiry_timestamp_seconds) - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of etcd {{ $labels.namespace }}/{{ $labels.cluster }} expires within 6 hours."
          runbook: docs/runbook.md#etcdcertificateabouttoexpire
      - alert: EtcdClusterNotObserved
        expr: |-
          time() - max by (namespace, cluster) (etcd_operator_cluster_observed_timestamp_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The operator cannot observe etcd {{ $labels.namespace }}/{{ $labels.cluster }}."
          runbook: docs/runbook.md#etcdclusternotobserved
      - alert: EtcdSiteSilent
        expr: |-
          max by (site) (etcd_operator_fleet_site_state{state=~"Unknown|Refused"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The site {{ $labels.site }} does not report, so the health of its etcd clusters is unknown."
          runbook: docs/runbook.md#etcdsitesilent
      - alert: EtcdOperatorDown
        expr: |-
          absent(leader_election_master_status{name=~".*etcd-operator.cozystack.io"} == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No etcd operator leads, or none is scraped."
          runbook: docs/runbook.md#etcdoperatordown
      - alert: EtcdOperatorErrors
        expr: |-
          sum by (controller) (rate(controller_runtime_reconcile_errors_total[10m])
            and on (job, instance) etcd_operator_build_info) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The etcd operator's {{ $labels.controller }} controller keeps failing."
          runbook: docs/runbook.md#etcdoperatorerrors
