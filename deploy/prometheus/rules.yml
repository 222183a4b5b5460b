# docs/operations.md says what to do about each alert. Test with: promtool test rules rules_test.yml

groups:
  - name: facepin
    rules:
      # Probes and pages are excluded, because on a quiet service they would dilute the error rate.
      - record: job:facepin_requests:rate5m
        expr: sum by (job) (rate(facepin_requests_total{route=~"/align.*"}[5m]))

      - record: job:facepin_failures:ratio_rate5m
        expr: |
          (
            sum by (job) (rate(facepin_requests_total{route=~"/align.*", status=~"5.."}[5m]))
            or 0 * job:facepin_requests:rate5m
          ) / (job:facepin_requests:rate5m > 0)

      # Latency is measured on /align only, since batches and previews are expected to take longer.
      - record: job:facepin_request_duration_seconds:p99_5m
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            rate(facepin_request_duration_seconds_bucket{route="/align", status="200"}[5m])
          ))

      # A replica runs one process per core, so the mean over its processes is its CPU utilisation.
      - record: job:facepin_process_cpu:avg_rate5m
        expr: avg by (job) (rate(process_cpu_seconds_total{job="facepin"}[5m]))

      # How full a replica's queue is, from 0 to 1: its fullest lane or its memory, whichever is higher.
      - record: instance:facepin_queue_fullness:ratio
        expr: |
          max by (job, instance) (
            facepin_queue_depth / ignoring (lane) group_left facepin_queue_depth_limit
            or facepin_queue_bytes / facepin_queue_limit_bytes
          )

      - record: model:facepin_face_score_sum:rate5m
        expr: sum by (job, model) (rate(facepin_face_score_sum[5m]))

      - record: model:facepin_face_score_count:rate5m
        expr: sum by (job, model) (rate(facepin_face_score_count[5m]))

      - alert: FacepinDown
        expr: absent(up{job="facepin"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica answers
          runbook: docs/operations.md#facepindown

      # A stopped container disappears from the targets instead of showing as down, so also count them.
      - alert: FacepinReplicaDown
        expr: |
          sum by (job) (up{job="facepin"}) > 0
          and (sum by (job) (up{job="facepin"}) < 2 or min by (job) (up{job="facepin"}) == 0)
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A replica is down, which leaves {{ $value }}
          runbook: docs/operations.md#facepinreplicadown

      - alert: FacepinErrors
        expr: job:facepin_failures:ratio_rate5m > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail with a 5xx status"
          runbook: docs/operations.md#facepinerrors

      - alert: FacepinSlow
        expr: job:facepin_request_duration_seconds:p99_5m > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 latency of /align is {{ $value | humanizeDuration }}
          runbook: docs/operations.md#facepinslow

      - alert: FacepinCpuSaturated
        expr: job:facepin_process_cpu:avg_rate5m > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The processes each use {{ $value | humanizePercentage }} of a core
          runbook: docs/operations.md#facepincpusaturated

      - alert: FacepinQueueSaturated
        expr: avg_over_time(instance:facepin_queue_fullness:ratio[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue of {{ $labels.instance }} is {{ $value | humanizePercentage }} full
          runbook: docs/operations.md#facepinqueuesaturated

      # Compare with the day before, since the normal score depends on the photos. It needs 100 faces.
      - alert: FacepinScoresDropped
        expr: |
          (
            sum_over_time(model:facepin_face_score_sum:rate5m[1d] offset 30m)
            / sum_over_time(model:facepin_face_score_count:rate5m[1d] offset 30m)
            -
            sum_over_time(model:facepin_face_score_sum:rate5m[30m])
            / sum_over_time(model:facepin_face_score_count:rate5m[30m])
          ) > 0.1
          and avg_over_time(model:facepin_face_score_count:rate5m[30m]) * 1800 >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The mean score of {{ $labels.model }} fell by {{ $value | printf "%.1f" }}
          runbook: docs/operations.md#facepinscoresdropped
