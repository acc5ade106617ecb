# Alert rules for Prometheus's `rule_files`. They assume that the scrape job is named `kraal`.
groups:
  - name: kraal
    rules:
      - alert: KraalDown
        expr: up{job="kraal"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer" }
      - alert: KraalServerNearLimit
        expr: kraal_server_usage / kraal_server_limit > 0.9
        for: 10m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is running out of {{ $labels.resource }}" }
      - alert: KraalNotAccepting
        expr: oxphp_accept_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} has all of max_connections open" }
      - alert: KraalTenantBroken
        expr: kraal_broken == 1
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.tenant }} answers 503: see `kraal logs {{ $labels.tenant }}`" }
      - alert: KraalTenantFailing
        expr: >
          sum by (tenant) (rate(oxphp_responses_by_status_total{status="5xx"}[5m]))
          / sum by (tenant) (rate(oxphp_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.tenant }} fails {{ $value | humanizePercentage }} of its requests" }
      - alert: KraalTenantRefused
        expr: rate(kraal_refusals_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.tenant }} keeps meeting {{ $labels.limit }}" }
      - alert: KraalTenantNearLimit
        expr: kraal_usage{limit=~"limits.(memory|disk|files)"} / kraal_limit > 0.9
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.tenant }} uses {{ $value | humanizePercentage }} of {{ $labels.limit }}" }
      - alert: KraalTenantThrottled
        expr: rate(kraal_throttled_seconds_total[5m]) > 0.5
        for: 15m
        labels: { severity: info }
        annotations: { summary: "{{ $labels.tenant }} waits for limits.cpu most of the time" }
      - alert: KraalTenantCrashing
        expr: increase(kraal_traps_total{cause="crash"}[15m]) > 3
        labels: { severity: warning }
        annotations: { summary: "PHP keeps crashing for {{ $labels.tenant }}" }
