# Alerting rules for Outgate. They expect the scrape job's name to contain "outgate".
#
# increase() cannot see what a counter gained before its first scrape, and a sidecar may leak in its first
# second. So the rules for single events also fire on a counter above zero in a process that has just
# started, or in a series that has just appeared.
groups:
  - name: outgate
    rules:
      - alert: OutgateCanaryLeak
        expr: |
          increase(outgate_canary_leaks_total[10m]) > 0
          or (max_over_time(outgate_canary_leaks_total[10m]) > 0 unless last_over_time(outgate_canary_leaks_total[10m] offset 10m))
          or (outgate_canary_leaks_total > 0 and on (job, instance) time() - process_start_time_seconds < 600)
        labels:
          severity: critical
        annotations:
          summary: An agent behind {{ $labels.instance }} tried to send a canary
          runbook: Find the event whose reason is canary, revoke its task, and look at the pages that the task read just before.

      - alert: OutgateTaint
        expr: |
          sum without (decision) (
            increase(outgate_taint_findings_total[10m]) > 0
            or (max_over_time(outgate_taint_findings_total[10m]) > 0 unless last_over_time(outgate_taint_findings_total[10m] offset 10m))
            or (outgate_taint_findings_total > 0 and on (job, instance) time() - process_start_time_seconds < 600)
          )
        labels:
          severity: warning
        annotations:
          summary: An agent behind {{ $labels.instance }} tried to move one site's text to another
          runbook: Compare the finding's source with the event's origin; add a flow if the task needs that move, and revoke the task if not.

      - alert: OutgatePrivateAddressAttempt
        expr: |
          sum without (decision, reason) (
            increase(outgate_requests_total{reason="private_address"}[10m]) > 0
            or (max_over_time(outgate_requests_total{reason="private_address"}[10m]) > 0 unless last_over_time(outgate_requests_total{reason="private_address"}[10m] offset 10m))
            or (outgate_requests_total{reason="private_address"} > 0 and on (job, instance) time() - process_start_time_seconds < 600)
          )
        labels:
          severity: warning
        annotations:
          summary: An agent behind {{ $labels.instance }} asked for a private address
          runbook: Find the event whose reason is private_address; add allow_private if the host is yours, and otherwise treat it as request forgery or DNS rebinding.

      # Every browser context draws a 407 or two, and most pages name a tracker that is out of scope.
      # So this leaves logins out, and compares with the hour before.
      - alert: OutgateBlockSurge
        expr: |
          sum without (decision, reason) (rate(outgate_requests_total{decision="block", reason!="auth_required"}[5m])) > 1
          unless
          sum without (decision, reason) (rate(outgate_requests_total{decision="block", reason!="auth_required"}[5m]))
            < 5 * sum without (decision, reason) (rate(outgate_requests_total{decision="block", reason!="auth_required"}[1h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is blocking far more requests than usual"
          runbook: Group the recent blocks by reason and task; one task suggests a hijacked or looping agent, and many suggest a policy change.

      # A share, not all: a full store refuses only what adds to a journal, and logins still get their 407.
      - alert: OutgateRequestsFailing
        expr: |
          sum without (decision, reason) (rate(outgate_requests_total{reason="internal_error"}[5m]))
            > 0.1 * sum without (decision, reason) (rate(outgate_requests_total{reason!="auth_required"}[5m]))
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} answers 503 to over a tenth of its requests"
          runbook: /readyz names the cause, usually the store or a full disk; revoking or resetting a task frees its space.

      - alert: OutgateAuditLinesDropped
        expr: |
          increase(outgate_events_dropped_total{output="audit"}[10m]) > 0
          or (outgate_events_dropped_total{output="audit"} > 0 and on (job, instance) time() - process_start_time_seconds < 600)
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} could not write events to its audit log"
          runbook: Free or enlarge the state volume; standard output still has the events, and requests are refused meanwhile.

      - alert: OutgateWebhookFailing
        expr: outgate_webhooks_failing > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A webhook of {{ $labels.instance }} does not take its alerts
          runbook: Standard error names the webhook and its answer; alerts wait for a day, and SIGHUP ends a pause that the receiver asked for.

      - alert: OutgatePolicyReloadFailed
        expr: outgate_policy_reload_failing == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its policy file and is running on the last good one"
          runbook: Run `outgate check --policy FILE` and mend the line that it names before the next restart, which would fail.

      - alert: OutgatePaused
        expr: outgate_paused == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been paused for 15 minutes, and refuses every request"
          runbook: The `pause` event says who paused it and from where; `outgate resume` lifts the pause.

      - alert: OutgateCaExpiring
        expr: outgate_ca_expiry_timestamp_seconds - time() < 30 * 86400
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The CA of {{ $labels.instance }} expires within 30 days
          runbook: Make clients trust a new CA first, then restart Outgate with it as --ca-cert and --ca-key.

      - alert: OutgateDown
        expr: up{job=~".*outgate.*"} == 0 or absent(up{job=~".*outgate.*"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Outgate is not answering scrapes
          runbook: Read the proxy's standard error and /readyz; agents confined to it have no network until it is back.
