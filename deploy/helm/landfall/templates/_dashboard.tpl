{{/* Grafana's dashboard model, as YAML: the panels of files/panels.yaml, three to a row. */}}
{{- define "landfall.dashboard" -}}
uid: landfall-{{ include "landfall.host" . | sha256sum | trunc 12 }}
title: Landfall ({{ .Release.Namespace }}/{{ include "landfall.name" . }})
tags: [landfall]
schemaVersion: 39
refresh: 1m
time: {from: now-3h, to: now}
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
panels:
  {{- range $index, $panel := include "landfall.queries" (list . "files/panels.yaml") | fromYamlArray }}
  - id: {{ add1 $index }}
    type: timeseries
    title: {{ quote .title }}
    datasource: {type: prometheus, uid: "${datasource}"}
    gridPos: {"x": {{ mod $index 3 | mul 8 }}, "y": {{ div $index 3 | mul 8 }}, w: 8, h: 8}
    fieldConfig:
      defaults: {unit: {{ .unit }}, min: 0}
      overrides: []
    targets:
      {{- range $number, $series := .series }}
      - {refId: Q{{ $number }}, legendFormat: {{ toJson .legend }}, expr: {{ toJson .expr }}}
      {{- end }}
  {{- end }}
{{- end }}
