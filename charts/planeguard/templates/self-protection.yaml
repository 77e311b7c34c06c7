{{- define "planeguard.subjects" -}}
subjects:
  - kind: ServiceAccount
    serviceAccount:
      namespace: {{ .Release.Namespace | quote }}
      name: {{ include "planeguard.serviceAccountName" . | quote }}
{{- end }}

{{- if .Values.selfProtection.enabled -}}
{{- $precedence := int .Values.selfProtection.precedence -}}
# A level of planeguard's own: a burst of mirroring must not take the seats of a pool's operators.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: planeguard-self
  labels:
    {{- include "planeguard.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ int .Values.selfProtection.shares }}
    lendablePercent: 50
    limitResponse:
      type: Queue
      queuing:
        queues: 64
        handSize: 4
        queueLengthLimit: 50
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: planeguard-self
  labels:
    {{- include "planeguard.labels" . | nindent 4 }}
spec:
  matchingPrecedence: {{ $precedence }}
  priorityLevelConfiguration:
    name: planeguard-self
  rules:
    - {{- include "planeguard.subjects" . | nindent 6 }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
      nonResourceRules:
        - nonResourceURLs: ["*"]
          verbs: ["*"]
{{- if .Values.mirroring.enabled }}
---
# Each schema is a flow with its own queues, so planeguard's other requests don't wait behind these.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: planeguard-self-mirroring
  labels:
    {{- include "planeguard.labels" . | nindent 4 }}
spec:
  matchingPrecedence: {{ sub $precedence 1 }}
  priorityLevelConfiguration:
    name: planeguard-self
  rules:
    - {{- include "planeguard.subjects" . | nindent 6 }}
      resourceRules:
        - apiGroups: ["", discovery.k8s.io]
          resources: [endpoints, endpointslices]
          verbs: [create, update, patch, delete]
          namespaces: ["*"]
{{- end }}
{{- if .Values.leaderElection.enabled }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: planeguard-self-lease
  labels:
    {{- include "planeguard.labels" . | nindent 4 }}
spec:
  matchingPrecedence: {{ sub $precedence 2 }}
  priorityLevelConfiguration:
    name: leader-election
  distinguisherMethod:
    type: ByUser
  rules:
    - {{- include "planeguard.subjects" . | nindent 6 }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, watch, create, update]
          namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
{{- end }}
