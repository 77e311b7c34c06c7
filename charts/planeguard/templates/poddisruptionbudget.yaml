{{- if and .Values.podDisruptionBudget.enabled (gt (int (include "planeguard.replicas" .)) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "planeguard.metadata" (list . dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "planeguard.selectorLabels" . | nindent 6 }}
{{- end }}
