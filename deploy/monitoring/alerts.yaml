# Alert rules for Prometheus. They take each cluster to be one scrape job, whose name starts with "warren" and whose
# targets are its nodes' /metrics.

groups:
  - name: warren
    rules:
      - alert: WarrenNodeDown
        expr: up{job=~"warren.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: WarrenNodeNotReady
        expr: warren_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /health/ready says why."

      - alert: WarrenLinkDown
        expr: warren_link_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to {{ $labels.peer }}."

      - alert: WarrenPartitionNotServed
        expr: max by (job, partition) (warren_partition_serving) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node serves partition {{ $labels.partition }}, so its queues are unavailable."

      - alert: WarrenPartitionStopped
        expr: warren_partition_stopped == 1
        labels: {severity: critical}
        annotations:
          summary: "The store of partition {{ $labels.partition }} has failed on {{ $labels.instance }}."

      - alert: WarrenReplicaLagging
        expr: warren_partition_replica_lag_entries > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} is {{ $value }} entries behind in partition {{ $labels.partition }}."

      - alert: WarrenDiskFull
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        labels: {severity: critical}
        annotations:
          summary: "Publishers wait for disk space on {{ $labels.instance }}."

      - alert: WarrenDiskFilling
        expr: predict_linear(rabbitmq_disk_space_available_bytes[30m], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the disk of {{ $labels.instance }} is full within four hours."

      - alert: WarrenMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Publishers wait for memory on {{ $labels.instance }}."

      - alert: WarrenMemoryNearLimit
        expr: rabbitmq_process_resident_memory_bytes / rabbitmq_resident_memory_limit_bytes > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory."

      - alert: WarrenDescriptorsNearLimit
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8 or rabbitmq_alarms_file_descriptor_limit == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of file descriptors."

      - alert: WarrenPublishersBlocked
        expr: warren_connections_blocked > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} connections are blocked on {{ $labels.instance }}."

      - alert: WarrenShardSaturated
        expr: rate(warren_shard_busy_seconds_total[5m]) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time."

      - alert: WarrenLinkSaturated
        expr: rate(warren_link_stalled_seconds_total[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.peer }} is full most of the time."

      - alert: WarrenConsumersFallingBehind
        expr: sum by (job) (warren_messages_behind) > 10000 and sum by (job) (deriv(warren_messages_behind[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} messages wait for consumers that do not keep up."

      - alert: WarrenShovelStalled
        expr: warren_shovels_stalled > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A shovel on {{ $labels.instance }} is not running. `warren shovel list` says why."

      - alert: WarrenUnroutableMessages
        expr: sum by (job) (increase(rabbitmq_global_messages_unroutable_dropped_total[5m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Messages that reach no queue are being dropped."

      - alert: WarrenLoginsFailing
        expr: rate(rabbitmq_auth_attempts_failed_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Logins keep failing on {{ $labels.instance }}. Its log names the users and addresses."
