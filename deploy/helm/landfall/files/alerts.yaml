groups:
  - name: landfall
    rules:
      - alert: LandfallDown
        expr: absent(landfall_ready{$release, tier="server"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Landfall server is ready, or none can be scraped.

      - alert: LandfallReplicaUnready
        expr: landfall_ready{$release} == 0 or up{$release} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has no usable snapshot, or cannot be scraped."

      - alert: LandfallStale
        expr: landfall_stale{$release} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} has lost touch with its source, and answers from an old snapshot."

      - alert: LandfallResyncing
        expr: increase(landfall_resyncs_total{$release}[30m]) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps reading the cluster afresh, which is costly for its source."

      # Kinds that cannot be read and objects that cannot be decoded have alerts of their own.
      - alert: LandfallSourceErrors
        expr: |-
          sum by (namespace, pod, kind, reason) (
            rate(landfall_source_errors_total{$release, reason!~"forbidden|not_found|undecodable"}[10m])
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps failing to read {{ $labels.kind }} from its source ({{ $labels.reason }})."

      - alert: LandfallSourceReconnecting
        expr: |-
          sum by (namespace, pod, reason) (
            rate(landfall_source_reconnects_total{$release, reason!="renewal"}[10m])
          ) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps connecting to its source again ({{ $labels.reason }})."

      - alert: LandfallMissingKinds
        expr: sum by (namespace, job) (rate(landfall_warnings_total{$release, type="missing_kind"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Answers depend on kinds of object that Landfall cannot read. `landfall status` names them.

      - alert: LandfallSkippingObjects
        expr: max by (namespace, job) (landfall_skipped_objects{$release}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Answers leave out {{ $value }} objects that cannot be decoded. The log names them.

      - alert: LandfallInternalErrors
        expr: sum by (namespace, job, method) (rate(landfall_calls_total{$release, code="INTERNAL"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} calls fail with INTERNAL, which is a bug in Landfall."

      - alert: LandfallShedding
        expr: sum by (namespace, job, reason) (rate(landfall_shed_total{$release}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Landfall turns away {{ $value | humanize }} calls a second ({{ $labels.reason }}).

      - alert: LandfallWorkersSaturated
        expr: min_over_time(landfall_work_waiting{$release}[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls are always waiting for the {{ $labels.pool }} workers of {{ $labels.pod }}.

      - alert: LandfallSlow
        expr: |-
          histogram_quantile(0.99, sum by (namespace, job, method, le) (
            rate(landfall_call_duration_seconds_bucket{$release, method=~"Filter|Score"}[5m])
          )) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One {{ $labels.method }} call in a hundred takes over {{ $value | humanizeDuration }}.

      - alert: LandfallReviewsFailing
        expr: sum by (namespace, job) (rate(landfall_reviews_total{$release, outcome="failed"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Landfall cannot have tokens checked by the API server, so it refuses their callers.

      # A first failure makes the series appear at 1, which is no increase.
      - alert: LandfallCertificateNotReloaded
        expr: |-
          increase(landfall_certificate_reloads_total{$release, outcome="failed"}[1h]) > 0
          or (
            landfall_certificate_reloads_total{$release, outcome="failed"} > 0
            unless landfall_certificate_reloads_total{$release, outcome="failed"} offset 1h
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} could not load a rotated certificate, and kept the old one."

      - alert: LandfallHandshakesRefused
        expr: sum by (namespace, job) (increase(landfall_refused_handshakes_total{$release}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: TLS handshakes keep being refused. If they are Cluster Autoscaler's, it falls back in silence.

      - alert: LandfallExpanderUndecided
        expr: |-
          sum by (namespace, job, reason) (
            increase(landfall_expander_choices_total{$release, reason=~"unsure|out_of_time"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: The expander left a scale-up to the autoscaler's fallback ({{ $labels.reason }}). The log says why.
