{{/* The name of the namespaced objects. Cluster-scoped ones have fixed names, so that Helm refuses a second install. */}}
{{- define "planeguard.fullname" -}}
{{- $derived := contains "planeguard" .Release.Name | ternary .Release.Name (printf "%s-planeguard" .Release.Name) -}}
{{- .Values.fullnameOverride | default $derived | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "planeguard.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "planeguard.fullname" .) -}}
{{- end }}

{{- define "planeguard.selectorLabels" -}}
app.kubernetes.io/name: planeguard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Every object's labels. Takes (list $ extraLabels). */}}
{{- define "planeguard.labelsWith" -}}
{{- $ := first . -}}
{{- $own := include "planeguard.selectorLabels" $ | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" $.Chart.AppVersion -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $.Release.Service -}}
{{- $_ := set $own "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") -}}
{{- merge $own (last . | default dict) ($.Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{- define "planeguard.labels" -}}
{{- include "planeguard.labelsWith" (list . dict) -}}
{{- end }}

{{/* The metadata of a namespaced object. Takes (list $ extraLabels). */}}
{{- define "planeguard.metadata" -}}
name: {{ include "planeguard.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "planeguard.labelsWith" . | nindent 2 }}
{{- end }}

{{- define "planeguard.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "planeguard.replicas" -}}
{{- if kindIs "invalid" .Values.replicaCount -}}
{{- .Values.leaderElection.enabled | ternary 2 1 -}}
{{- else -}}
{{- int .Values.replicaCount -}}
{{- end -}}
{{- end }}
