{{- $auth := .Values.auth }}
{{- $subjects := dict "reader" list "reviewer" list "caller" $auth.callers "subscriber" $auth.subscribers }}
{{- range include "landfall.tiers" . | fromYamlArray }}
{{- $account := dict "kind" "ServiceAccount" "name" .name "namespace" $.Release.Namespace }}
{{- range list "reviewer" (empty .follows | ternary "reader" "subscriber") }}
{{- $_ := set $subjects . (append (get $subjects .) $account) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "landfall.metadata" (list $ .name) | nindent 2 }}
{{- end }}

{{- range $role, $rules := .Files.Get "files/roles.yaml" | fromYaml }}
{{- if or $auth.tokens (eq $role "reader") }}
{{- $name := printf "%s-%s" (include "landfall.name" $) $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "landfall.labels" $ | nindent 4 }}
rules:
  {{- toYaml $rules | nindent 2 }}
{{- with get $subjects $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "landfall.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
