{{- if .Values.grafanaDashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "planeguard.metadata" (list . .Values.grafanaDashboard.labels) | nindent 2 }}
  {{- with .Values.grafanaDashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  planeguard.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
