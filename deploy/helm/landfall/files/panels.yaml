# The dashboard's panels. Figures of the cluster are a max, since every replica reports the same cluster.
- title: Calls
  unit: reqps
  series:
    - legend: "{{method}}"
      expr: sum by (method) (rate(landfall_calls_total{$release}[$__rate_interval]))
- title: Failed and shed calls
  unit: reqps
  series:
    - legend: "{{method}} {{code}}"
      expr: sum by (method, code) (rate(landfall_calls_total{$release, code!="OK"}[$__rate_interval]))
    - legend: "shed: {{reason}}"
      expr: sum by (reason) (rate(landfall_shed_total{$release}[$__rate_interval]))
- title: Latency, 99th percentile
  unit: s
  series:
    - legend: "{{method}}"
      expr: |-
        histogram_quantile(0.99, sum by (method, le) (
          rate(landfall_call_duration_seconds_bucket{$release, method!~"Subscribe|Watch"}[$__rate_interval])
        ))

- title: Calls by replica
  unit: reqps
  series:
    - legend: "{{pod}}"
      expr: sum by (pod) (rate(landfall_calls_total{$release}[$__rate_interval]))
- title: Open now
  unit: short
  series:
    - {legend: connections, expr: 'sum(landfall_connections{$release})'}
    - {legend: calls, expr: 'sum(landfall_calls_in_flight{$release})'}
    - {legend: subscribers, expr: 'sum(landfall_subscribers{$release})'}
    - {legend: watches, expr: 'sum(landfall_watches{$release})'}
- title: Token reviews
  unit: ops
  series:
    - legend: "{{outcome}}"
      expr: sum by (outcome) (rate(landfall_reviews_total{$release}[$__rate_interval]))

- title: Work on the workers
  unit: short
  series:
    - legend: "running: {{pool}}"
      expr: sum by (pool) (landfall_work_running{$release})
    - legend: "waiting: {{pool}}"
      expr: sum by (pool) (landfall_work_waiting{$release})
- title: Warnings in answers
  unit: ops
  series:
    - legend: "{{type}}"
      expr: sum by (type) (rate(landfall_warnings_total{$release}[$__rate_interval]))
- title: Source errors and reconnects
  unit: ops
  series:
    - legend: "error: {{kind}} {{reason}}"
      expr: sum by (kind, reason) (rate(landfall_source_errors_total{$release}[$__rate_interval]))
    - legend: "reconnect: {{reason}}"
      expr: sum by (reason) (rate(landfall_source_reconnects_total{$release}[$__rate_interval]))

- title: Replicas
  unit: short
  series:
    - legend: "ready: {{tier}}"
      expr: sum by (tier) (landfall_ready{$release})
    - legend: "stale: {{tier}}"
      expr: sum by (tier) (landfall_stale{$release})
- title: Snapshot age
  unit: s
  series:
    - legend: "{{pod}}"
      expr: landfall_snapshot_age_seconds{$release}
- title: Resyncs in an hour
  unit: short
  series:
    - legend: "{{pod}}"
      expr: increase(landfall_resyncs_total{$release}[1h])

- title: GPUs
  unit: short
  series:
    - legend: "free: {{model}} {{resource}}"
      expr: max by (model, resource) (landfall_gpus_free{$release})
    - legend: "all: {{model}} {{resource}}"
      expr: max by (model, resource) (landfall_gpus{$release})
- title: Verdicts and expander choices
  unit: ops
  series:
    - legend: "{{method}} {{verdict}}"
      expr: sum by (method, verdict) (rate(landfall_verdicts_total{$release}[$__rate_interval]))
    - legend: "expander: {{reason}}"
      expr: sum by (reason) (rate(landfall_expander_choices_total{$release}[$__rate_interval]))
- title: Objects
  unit: short
  series:
    - legend: "{{kind}}"
      expr: max by (kind) (landfall_objects{$release}) > 0
    - legend: skipped
      expr: max(landfall_skipped_objects{$release})
