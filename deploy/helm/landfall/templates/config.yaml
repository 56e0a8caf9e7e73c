{{- with include "landfall.config" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "landfall.metadata" (list $ (include "landfall.name" $)) | nindent 2 }}
data:
  {{- trim . | nindent 2 }}
{{- end }}
