# docs/operations.md says what to do about each.
groups:
  - name: rowtide
    rules:
      - alert: RowtideDown
        expr: up{job="rowtide"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Rowtide at {{ $labels.instance }} does not answer, and Postgres keeps its log meanwhile"

      - alert: RowtideFailed
        expr: rowtide_phase{phase="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has stopped, and needs a person"

      - alert: RowtideStuck
        expr: rowtide_stuck == 1
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has work, and has not moved for five minutes"

      - alert: RowtideLagging
        # The lag dips for a moment at each retry.
        expr: max_over_time(rowtide_lag_seconds[1m]) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind"

      - alert: RowtideHoldingLog
        expr: rowtide_source_held_bytes > 2 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source holds {{ $value | humanize1024 }}B of log for {{ $labels.pipeline }}"

      - alert: RowtidePositionAtRisk
        expr: >-
          rowtide_position_room_bytes < rowtide_source_held_bytes
          or rowtide_position_room_seconds < rowtide_lag_seconds
          or rowtide_position_room_seconds < max_over_time(rowtide_position_room_seconds[1d]) / 2
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has used half of the room that it has before it loses its position"

      - alert: RowtideGaveUpLog
        expr: increase(rowtide_log_forfeits_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} has given up its slot, and needs a new copy"

      - alert: RowtideObstacle
        expr: rowtide_obstacles > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} cannot capture some tables"

      - alert: RowtideBadRecords
        expr: increase(rowtide_dead_letters_total[10m]) + increase(rowtide_passed_over_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is setting bad records aside"
