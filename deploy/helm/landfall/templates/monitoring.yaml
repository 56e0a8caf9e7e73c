{{- $name := include "landfall.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "landfall.metadata" (list . $name $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "landfall.selector" . | nindent 6 }}
  endpoints:
    - port: admin
      path: /metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $name }}}
        - {action: replace, targetLabel: tier, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}

{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "landfall.metadata" (list . $name $monitoring.alerts.labels) | nindent 2 }}
spec:
  {{- include "landfall.queries" (list . "files/alerts.yaml") | trim | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "landfall.metadata" (list . (print $name "-dashboard") $monitoring.dashboard.labels) | nindent 2 }}
data:
  {{ .Release.Namespace }}-{{ $name }}.json: |
    {{- include "landfall.dashboard" . | fromYaml | toPrettyJson | nindent 4 }}
{{- end }}
