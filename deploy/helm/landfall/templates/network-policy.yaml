{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $servers := dict "matchLabels" (include "landfall.tierSelector" (list . "server") | fromYaml) }}
{{- range include "landfall.tiers" . | fromYamlArray }}
{{- $callers := eq .component "server" | ternary $policy.callers (list (dict "podSelector" $servers)) }}
{{- $webCallers := empty .servesHTTP | ternary list $policy.callers }}
{{- $autoscalers := empty .expands | ternary list $policy.autoscalers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "landfall.metadata" (list $ .name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "landfall.tierSelector" (list $ .component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := dict "grpc" $callers "admin" $policy.scrapers "expander" $autoscalers "web" $webCallers }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $peers }}
    - ports: [{port: {{ $port }}}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
