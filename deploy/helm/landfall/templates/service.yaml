{{- range $tier := include "landfall.tiers" . | fromYamlArray }}
{{- range $headless := list false true }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "landfall.metadata" (list $ (print $tier.name (ternary "-headless" "" $headless))) | nindent 2 }}
  {{- if and $.Values.service.annotations (eq $tier.component "server") (not $headless) }}
  annotations:
    {{- toYaml $.Values.service.annotations | nindent 4 }}
  {{- end }}
spec:
  {{- if $headless }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "landfall.tierSelector" (list $ $tier.component) | nindent 4 }}
  ports:
    {{- /* A proxy that is told h2c, or grpc, speaks in the clear. */}}
    - {name: grpc, port: 7070, targetPort: grpc, appProtocol: {{ $.Values.tls.enabled | ternary "https" "kubernetes.io/h2c" }}}
    {{- if $tier.servesHTTP }}
    - {name: web, port: 7080, targetPort: web, appProtocol: {{ $.Values.tls.enabled | ternary "https" "http" }}}
    {{- end }}
    {{- if $headless }}
    {{- /* On one Service only, so that each pod is scraped once. */}}
    - {name: admin, port: 7071, targetPort: admin, appProtocol: http}
    {{- else if $tier.expands }}
    - {name: expander, port: 7443, targetPort: expander, appProtocol: https}
    {{- end }}
{{- end }}
{{- end }}
