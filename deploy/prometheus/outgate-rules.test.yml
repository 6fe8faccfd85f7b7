# promtool test rules deploy/prometheus/outgate-rules.test.yml
# ALERTS lists every alert that is firing, so each case also shows that no other one is.
rule_files: [outgate-rules.yml]
evaluation_interval: 1m

tests:
  - name: the first leak ever fires at once, and the alert ends
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: 0x29 1x30
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgateCanaryLeak"}', value: 1}]
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: a leak before the first scrape fires
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: _x30 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgateCanaryLeak"}', value: 1}]
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: a leak keeps firing after its pod has gone
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: _x30 1 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="OutgateCanaryLeak"}', value: 1}]
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: a leak straight after a restart fires, though the counter reads the same
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: 1x60
      - series: 'process_start_time_seconds{job="outgate", instance="a"}'
        values: 0x29 1790x30
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgateCanaryLeak"}', value: 1}]
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: an old leak does not fire again after a failed scrape
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: 1x29 stale 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: []
      - expr: *firing
        eval_time: 41m
        exp_samples: []

  - name: a restart with no leak is quiet
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_canary_leaks_total{job="outgate", instance="a"}'
        values: 3x29 0x30
      - series: 'process_start_time_seconds{job="outgate", instance="a"}'
        values: 0x29 1790x30
    promql_expr_test:
      - expr: *firing
        eval_time: 31m
        exp_samples: []

  - name: tainted text fires, whether it was blocked or not
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_taint_findings_total{job="outgate", instance="a", decision="block"}'
        values: 0x9 1x50
      - series: 'outgate_taint_findings_total{job="outgate", instance="a", decision="alert"}'
        values: 0x29 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="OutgateTaint"}', value: 1}]
      - expr: *firing
        eval_time: 25m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgateTaint"}', value: 1}]

  - name: one attempt on a private address fires
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="block", reason="private_address"}'
        values: 0x9 1x50
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="OutgatePrivateAddressAttempt"}', value: 1}]
      - expr: *firing
        eval_time: 25m
        exp_samples: []

  - name: a surge of blocks fires
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="block", reason="origin_not_allowed"}'
        values: 0+6x99 1200+600x30
    promql_expr_test:
      - expr: *firing
        eval_time: 99m
        exp_samples: []
      - expr: *firing
        eval_time: 107m
        exp_samples: [{labels: '{alertname="OutgateBlockSurge"}', value: 1}]

  - name: steady blocks and routine logins are no surge
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="block", reason="origin_not_allowed"}'
        values: 0+300x130
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="block", reason="auth_required"}'
        values: 0x99 6000+6000x30
    promql_expr_test:
      - expr: *firing
        eval_time: 107m
        exp_samples: []

  - name: a refused policy fires until a good one loads
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_policy_reload_failing{job="outgate", instance="a"}'
        values: 0x9 1x59 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="OutgatePolicyReloadFailed"}', value: 1}]
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="OutgatePolicyReloadFailed"}', value: 1}]
      - expr: *firing
        eval_time: 71m
        exp_samples: []

  - name: a pause fires once it has lasted, and until it is lifted
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x60
      - series: 'outgate_paused{job="outgate", instance="a"}'
        values: 0x9 1x29 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgatePaused"}', value: 1}]
      - expr: *firing
        eval_time: 42m
        exp_samples: []

  - name: a CA fires 30 days before its end
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_ca_expiry_timestamp_seconds{job="outgate", instance="a"}'
        values: 2593800x60
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples: [{labels: '{alertname="OutgateCaExpiring"}', value: 1}]

  - name: a proxy that is down fires, and one failed scrape does not
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x9 0 1x9 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="OutgateDown"}', value: 1}]

  - name: a proxy that left service discovery fires
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x9 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="OutgateDown"}', value: 1}]

  - name: 503s fire among many 407s, and a stray one does not
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="error", reason="internal_error"}'
        values: 0x9 1x19 1+5x20 101x30
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="allow", reason="none"}'
        values: 0+5x29 145x20 145+5x30
      - series: 'outgate_requests_total{job="outgate", instance="a", decision="block", reason="auth_required"}'
        values: 0+100x80
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="OutgateRequestsFailing"}', value: 1}]
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: a dropped audit line fires, and a line that standard output dropped does not
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_events_dropped_total{job="outgate", instance="a", output="audit"}'
        values: 0x29 1x30
      - series: 'outgate_events_dropped_total{job="outgate", instance="a", output="stdout"}'
        values: 0+9x60
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="OutgateAuditLinesDropped"}', value: 1}]
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: a webhook that stays down fires, and a hiccup does not
    interval: 1m
    input_series:
      - series: 'up{job="outgate", instance="a"}'
        values: 1x200
      - series: 'outgate_webhooks_failing{job="outgate", instance="a"}'
        values: 0x9 1 1 0x17 1x19 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 49m
        exp_samples: [{labels: '{alertname="OutgateWebhookFailing"}', value: 1}]
      - expr: *firing
        eval_time: 55m
        exp_samples: []
