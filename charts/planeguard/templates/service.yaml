apiVersion: v1
kind: Service
metadata:
  {{- include "planeguard.metadata" (list . dict) | nindent 2 }}
spec:
  # Each replica has its own metrics, and an unready one's matter most.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "planeguard.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.ports.metrics }}
      targetPort: metrics
