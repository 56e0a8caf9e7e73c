{{/* Short enough for a Service's name with the longest suffix, -watcher-headless. */}}
{{- define "landfall.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "landfall.host" -}}
{{ include "landfall.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "landfall.serverName" -}}
{{ .Values.tls.serverName | default (include "landfall.host" .) }}
{{- end }}

{{- define "landfall.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "landfall.name" .)) }}
{{- end }}

{{- define "landfall.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "landfall.tierSelector" -}}
{{ include "landfall.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "landfall.labels" -}}
{{ include "landfall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* A namespaced object's metadata. Takes (list $ NAME), or (list $ NAME MORE_LABELS). */}}
{{- define "landfall.metadata" -}}
{{- $root := first . -}}
name: {{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "landfall.labels" $root | nindent 2 }}
  {{- with slice . 2 | first }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/*
The tiers, for fromYamlArray: each one's values, and what sets it apart.
Servers have the same name and labels with watchers as without, so turning those on is an ordinary rolling update.
*/}}
{{- define "landfall.tiers" -}}
- name: {{ include "landfall.name" . }}
  component: server
  follows: {{ .Values.watchers.enabled }}
  expands: {{ .Values.expander.enabled }}
  servesHTTP: {{ .Values.http.enabled }}
  autoscaled: {{ .Values.autoscaling.enabled }}
  {{- toYaml .Values.servers | nindent 2 }}
{{- if .Values.watchers.enabled }}
- name: {{ include "landfall.name" . }}-watcher
  component: watcher
  {{- toYaml .Values.watchers | nindent 2 }}
{{- end }}
{{- end }}

{{/* The ConfigMap's data; empty if there is none. */}}
{{- define "landfall.config" -}}
{{- with .Values.cluster.schedulerConfig }}
scheduler.yaml: {{ toJson . }}
{{- end }}
{{- with .Values.cluster.kueueConfig }}
kueue.yaml: {{ toJson . }}
{{- end }}
{{- with .Values.cluster.workloadKinds }}
workload-kinds.yaml: {{ dict "kinds" . | toYaml | toJson }}
{{- end }}
{{- with .Values.cluster.nodeGroups }}
node-groups.yaml: {{ dict "nodeGroups" . | toYaml | toJson }}
{{- end }}
{{- end }}

{{/* A file of PromQL, with $release as the labels that the ServiceMonitor gives. Takes (list $ PATH). */}}
{{- define "landfall.queries" -}}
{{- $root := first . -}}
{{- $labels := printf "namespace=%q, job=%q" $root.Release.Namespace (include "landfall.name" $root) -}}
{{ $root.Files.Get (last .) | replace "$release" $labels }}
{{- end }}
