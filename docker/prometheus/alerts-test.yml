# promtool test rules alerts-test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy pipeline with a blip sets nothing off
    interval: 1m
    input_series:
      - {series: 'up{job="rowtide"}', values: 1 0 1x20}
      - {series: 'rowtide_phase{pipeline="p",phase="failed"}', values: 0x20}
      - {series: 'rowtide_stuck{pipeline="p"}', values: 0 1 0x20}
      - {series: 'rowtide_lag_seconds{pipeline="p"}', values: 0 70 0x20}
      - {series: 'rowtide_source_held_bytes{pipeline="p"}', values: 1e6x20}
      - {series: 'rowtide_position_room_bytes{pipeline="p"}', values: 1e10x20}
      - {series: 'rowtide_position_room_seconds{pipeline="p"}', values: 600+60x20}
      - {series: 'rowtide_log_forfeits_total{pipeline="p"}', values: 0x20}
      - {series: 'rowtide_obstacles{pipeline="p"}', values: 0 1 0x20}
      - {series: 'rowtide_dead_letters_total{pipeline="p"}', values: 3x20}
      - {series: 'rowtide_passed_over_total{pipeline="p"}', values: 0x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: each trouble sets off its own alert
    interval: 1m
    input_series:
      - {series: 'up{job="rowtide"}', values: 0x20}
      - {series: 'rowtide_phase{pipeline="failed",phase="failed"}', values: 1x20}
      - {series: 'rowtide_stuck{pipeline="stuck"}', values: 1x20}
      - {series: 'rowtide_lag_seconds{pipeline="flapping"}', values: 70 0 190 0 310 0 430 0 550 0 670 730 790}
      - {series: 'rowtide_source_held_bytes{pipeline="holding"}', values: 3e9x20}
      - {series: 'rowtide_source_held_bytes{pipeline="capped"}', values: 6e8x20}
      - {series: 'rowtide_position_room_bytes{pipeline="capped"}', values: 4e8x20}
      - {series: 'rowtide_lag_seconds{pipeline="late"}', values: 50x20}
      - {series: 'rowtide_position_room_seconds{pipeline="late"}', values: 10x20}
      - {series: 'rowtide_position_room_seconds{pipeline="copying"}', values: 900-60x14}
      - {series: 'rowtide_log_forfeits_total{pipeline="over"}', values: 0 0 1x20}
      - {series: 'rowtide_obstacles{pipeline="keyless"}', values: 1x20}
      - {series: 'rowtide_dead_letters_total{pipeline="bad"}', values: 0+1x20}
      - {series: 'rowtide_passed_over_total{pipeline="bad"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, pipeline) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="RowtideDown"}', value: 1}
          - {labels: '{alertname="RowtideFailed",pipeline="failed"}', value: 1}
          - {labels: '{alertname="RowtideStuck",pipeline="stuck"}', value: 1}
          - {labels: '{alertname="RowtideLagging",pipeline="flapping"}', value: 1}
          - {labels: '{alertname="RowtideHoldingLog",pipeline="holding"}', value: 1}
          - {labels: '{alertname="RowtidePositionAtRisk",pipeline="capped"}', value: 1}
          - {labels: '{alertname="RowtidePositionAtRisk",pipeline="late"}', value: 1}
          - {labels: '{alertname="RowtidePositionAtRisk",pipeline="copying"}', value: 1}
          - {labels: '{alertname="RowtideGaveUpLog",pipeline="over"}', value: 1}
          - {labels: '{alertname="RowtideObstacle",pipeline="keyless"}', value: 1}
          - {labels: '{alertname="RowtideBadRecords",pipeline="bad"}', value: 1}
    alert_rule_test:
      - alertname: RowtideHoldingLog
        eval_time: 12m
        exp_alerts:
          - exp_labels: {pipeline: holding, severity: warning}
            exp_annotations: {summary: The source holds 2.794GiB of log for holding}
