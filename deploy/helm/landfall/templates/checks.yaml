{{- /* Renders nothing. Refuses values that are each valid but contradict one another. */ -}}
{{- $auth := .Values.auth }}
{{- $tls := .Values.tls }}
{{- $policy := .Values.networkPolicy }}
{{- $monitoring := .Values.monitoring }}

{{- if not .Values.image.repository }}
{{- fail "Set image.repository to where you pushed the image of deploy/Dockerfile." }}
{{- end }}

{{- if not (or $auth.tokens $auth.clientCASecret $auth.allowUnauthenticated) }}
{{- fail "Nothing would check callers: set auth.tokens or auth.clientCASecret, or else auth.allowUnauthenticated." }}
{{- end }}
{{- if and $auth.allowUnauthenticated (or $auth.tokens $auth.clientCASecret) }}
{{- fail "auth.allowUnauthenticated has no effect while auth.tokens or auth.clientCASecret is set." }}
{{- end }}
{{- if and $auth.tokens (not $tls.enabled) (not $auth.allowPlaintext) }}
{{- fail "Tokens would travel unencrypted: set tls.enabled, or else auth.allowPlaintext." }}
{{- end }}
{{- if and $auth.allowPlaintext $tls.enabled }}
{{- fail "auth.allowPlaintext has no effect while tls.enabled is set." }}
{{- end }}
{{- if and $auth.clientCASecret (not $tls.enabled) }}
{{- fail "auth.clientCASecret needs tls.enabled." }}
{{- end }}
{{- if and (or $auth.callers $auth.subscribers) (not $auth.tokens) }}
{{- fail "auth.callers and auth.subscribers restrict nobody without auth.tokens." }}
{{- end }}
{{- if and $auth.clientCASecret .Values.watchers.enabled (not $auth.followerCertSecret) }}
{{- fail "Watchers would refuse their followers: with auth.clientCASecret, set auth.followerCertSecret too." }}
{{- end }}
{{- if and $auth.followerCertSecret (not (and $auth.clientCASecret .Values.watchers.enabled)) }}
{{- fail "auth.followerCertSecret needs auth.clientCASecret and watchers.enabled." }}
{{- end }}
{{- if and $tls.serverName (not $tls.existingSecret) }}
{{- fail "tls.serverName needs tls.existingSecret: the chart's own certificate is for the Services' names." }}
{{- end }}

{{- if and $policy.enabled .Values.expander.enabled (not $policy.autoscalers) }}
{{- fail "Nothing could reach the expander: name Cluster Autoscaler's pods in networkPolicy.autoscalers." }}
{{- end }}
{{- if and $policy.enabled $monitoring.serviceMonitor.enabled (not $policy.scrapers) }}
{{- fail "Nothing could reach the metrics: name Prometheus's pods in networkPolicy.scrapers." }}
{{- end }}
{{- if and (or $monitoring.alerts.enabled $monitoring.dashboard.enabled) (not $monitoring.serviceMonitor.enabled) }}
{{- fail "The alerts and the dashboard need the labels that monitoring.serviceMonitor.enabled gives." }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end }}
{{- if not (dig "resources" "requests" "cpu" "" .Values.servers) }}
{{- fail "autoscaling needs servers.resources.requests.cpu, of which its target is a percentage." }}
{{- end }}
{{- end }}
