{{- range include "landfall.tiers" . | fromYamlArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "landfall.metadata" (list $ .name) | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  {{- /* An unready pod gets no calls, so it need not hold up a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "landfall.tierSelector" (list $ .component) | nindent 6 }}
{{- if .autoscaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "landfall.metadata" (list $ .name) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .name }}}
  minReplicas: {{ int $.Values.autoscaling.minReplicas }}
  maxReplicas: {{ int $.Values.autoscaling.maxReplicas }}
  metrics:
    - type: ContainerResource
      containerResource:
        container: landfall
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $.Values.autoscaling.cpuUtilization }}}
  {{- with $.Values.autoscaling.behavior }}
  behavior:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
