{{- if and (or .Values.tls.enabled .Values.expander.enabled) (not .Values.tls.existingSecret) }}
{{- $name := include "landfall.name" . }}
{{- $secret := include "landfall.tlsSecret" . }}
{{- /* Callers hold the authority's certificate, so an upgrade must not replace it. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $data }}
{{- $hosts := list }}
{{- range list $name (print $name "-headless") }}
{{- $qualified := printf "%s.%s" . $.Release.Namespace }}
{{- $hosts = concat $hosts (list . $qualified (print $qualified ".svc") (print $qualified ".svc.cluster.local")) }}
{{- end }}
{{- $days := int .Values.tls.validityDays }}
{{- /* The authority's key is not kept, so nothing else can ever be signed by it. */}}
{{- $ca := genCA (print $name "-ca") $days }}
{{- $leaf := genSignedCert $name nil $hosts $days $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "landfall.metadata" (list . $secret) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
---
{{- /* For callers, who should not need the right to read the key. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "landfall.metadata" (list . (print $name "-ca")) | nindent 2 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
{{- end }}
