{{- $auth := .Values.auth }}
{{- $cluster := .Values.cluster }}
{{- $pod := .Values.pod }}
{{- $tls := .Values.tls }}
{{- $config := include "landfall.config" . }}
{{- range $tier := include "landfall.tiers" . | fromYamlArray }}
{{- $selector := include "landfall.tierSelector" (list $ .component) }}

{{- /* The volumes, by the name of the folder in /etc/landfall at which each is mounted. */}}
{{- $volumes := dict }}
{{- if $config }}
{{- $_ := set $volumes "config" (dict "configMap" (dict "name" (include "landfall.name" $))) }}
{{- end }}
{{- if or $tls.enabled .expands }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" (include "landfall.tlsSecret" $))) }}
{{- end }}
{{- with $auth.clientCASecret }}
{{- /* That key alone, since such a Secret often holds the authority's private key too. */}}
{{- $items := list (dict "key" "ca.crt" "path" "ca.crt") }}
{{- $_ := set $volumes "client-ca" (dict "secret" (dict "secretName" . "items" $items)) }}
{{- end }}
{{- if and .follows $auth.followerCertSecret }}
{{- $_ := set $volumes "follower-cert" (dict "secret" (dict "secretName" $auth.followerCertSecret)) }}
{{- end }}
{{- if and .follows $auth.tokens }}
{{- $token := dict "path" "token" "audience" (first $auth.tokenAudiences | default "") }}
{{- $_ := set $volumes "follower-token" (dict "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "landfall.metadata" (list $ .name) | nindent 2 }}
spec:
  {{- if not .autoscaled }}
  replicas: {{ int .replicas }}
  {{- end }}
  minReadySeconds: {{ int $pod.minReadySeconds }}
  progressDeadlineSeconds: {{ add $pod.startupSeconds $pod.minReadySeconds 120 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $selector) $pod.labels | toYaml | nindent 8 }}
      annotations:
        {{- /* The files are read once, at start. */}}
        checksum/config: {{ sha256sum $config | quote }}
        {{- with $pod.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .name }}
      automountServiceAccountToken: {{ or (not .follows) $auth.tokens }}
      {{- /* A Service named landfall would set LANDFALL_ variables, which are how flags are given. */}}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $pod.drainDelaySeconds $pod.drainTimeoutSeconds 5 }}
      {{- range $field, $value := pick $pod "affinity" "nodeSelector" "priorityClassName" "securityContext" "tolerations" }}
      {{- with $value }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
        {{- end }}
      containers:
        - name: landfall
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - serve
            - --listen={{ $pod.listenAddress }}:7070
            - --admin-listen={{ $pod.listenAddress }}:7071
            - --threads={{ int .threads }}
            - --max-calls={{ int .maxCalls }}
            - --max-connection-age={{ .maxConnectionAge }}
            - --max-staleness={{ $pod.maxStaleness }}
            - --drain-delay={{ int $pod.drainDelaySeconds }}s
            - --drain-timeout={{ int $pod.drainTimeoutSeconds }}s
            - --log-format={{ $.Values.monitoring.logFormat }}

            {{- if $tls.enabled }}
            - --tls-cert=/etc/landfall/tls/tls.crt
            - --tls-key=/etc/landfall/tls/tls.key
            {{- end }}
            {{- if $auth.clientCASecret }}
            - --client-ca=/etc/landfall/client-ca/ca.crt
            {{- end }}
            {{- if $auth.tokens }}
            - --kubernetes-auth
            {{- range $auth.tokenAudiences }}
            - {{ print "--token-audience=" . | quote }}
            {{- end }}
            {{- end }}
            {{- if $auth.allowUnauthenticated }}
            - --allow-unauthenticated
            {{- end }}
            {{- if $auth.allowPlaintext }}
            - --allow-plaintext
            {{- end }}

            {{- if .follows }}
            {{- /* Twice: a follower leaves a stale upstream only if it has another, and the Service may then pick a fresh one. */}}
            {{- range until 2 }}
            - --upstream={{ $tls.enabled | ternary "https" "http" }}://{{ $tier.name }}-watcher.{{ $.Release.Namespace }}.svc:7070
            {{- end }}
            {{- if $tls.enabled }}
            - --ca-cert=/etc/landfall/tls/ca.crt
            - --server-name={{ include "landfall.serverName" $ }}
            {{- end }}
            {{- if $auth.followerCertSecret }}
            - --client-cert=/etc/landfall/follower-cert/tls.crt
            - --client-key=/etc/landfall/follower-cert/tls.key
            {{- end }}
            {{- if $auth.tokens }}
            - --token-file=/etc/landfall/follower-token/token
            {{- end }}
            {{- end }}

            {{- if $cluster.schedulerConfig }}
            - --scheduler-config=/etc/landfall/config/scheduler.yaml
            {{- end }}
            {{- if $cluster.kueueConfig }}
            - --kueue-config=/etc/landfall/config/kueue.yaml
            {{- end }}
            {{- if $cluster.workloadKinds }}
            - --workload-kinds=/etc/landfall/config/workload-kinds.yaml
            {{- end }}
            {{- if $cluster.nodeGroups }}
            - --node-groups=/etc/landfall/config/node-groups.yaml
            {{- end }}
            {{- with $cluster.kubernetesVersion }}
            - --kubernetes-version={{ . }}
            {{- end }}
            {{- range $gate, $on := $cluster.featureGates }}
            - {{ printf "--feature-gates=%s=%t" $gate $on | quote }}
            {{- end }}
            {{- range $cluster.accelerators }}
            - {{ printf "--accelerators=%s" . | quote }}
            {{- end }}
            {{- if kindIs "bool" $cluster.extendedResourceToleration }}
            - --extended-resource-toleration={{ $cluster.extendedResourceToleration }}
            {{- end }}

            {{- if .servesHTTP }}
            - --http-listen={{ $pod.listenAddress }}:7080
            {{- end }}
            {{- if .expands }}
            - --expander-listen={{ $pod.listenAddress }}:7443
            - --expander-cert=/etc/landfall/tls/tls.crt
            - --expander-key=/etc/landfall/tls/tls.key
            {{- if $.Values.expander.shadow }}
            - --expander-shadow
            {{- end }}
            {{- end }}
          env:
            {{- with $.Values.monitoring.otlpEndpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.namespace.name={{ $.Release.Namespace }},k8s.pod.name=$(POD_NAME)
            {{- end }}
            {{- with $pod.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: admin, containerPort: 7071}
            {{- if .servesHTTP }}
            - {name: web, containerPort: 7080}
            {{- end }}
            {{- if .expands }}
            - {name: expander, containerPort: 7443}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: {{ div $pod.startupSeconds 2 }}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- /* Patient, and blind to staleness: a restart would lose the snapshot and cost the API server a list. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - {name: {{ $name }}, mountPath: /etc/landfall/{{ $name }}, readOnly: true}
            {{- end }}
            {{- with $pod.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- range $name, $source := $volumes }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
        {{- with $pod.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
