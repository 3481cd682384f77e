{{/* Short enough for the Job's suffix. */}}
{{- define "gatherd.name" -}}
{{ ternary .Release.Name (print .Release.Name "-gatherd") (contains "gatherd" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "gatherd.claim" -}}
{{ include "gatherd.name" . }}-data
{{- end }}

{{- define "gatherd.host" -}}
{{ include "gatherd.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "gatherd.address" -}}
{{ include "gatherd.host" . }}:50051
{{- end }}

{{- define "gatherd.labels" -}}
app.kubernetes.io/name: gatherd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gatherd.serverLabels" -}}
{{ include "gatherd.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* What the pods of the server and of the load test have in common. */}}
{{- define "gatherd.pod" -}}
automountServiceAccountToken: false
# They would add variables that begin with GATHERD_, as the server's settings do.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}

{{- define "gatherd.container" -}}
image: {{ required "set image to where you pushed the image that deploy/Dockerfile builds" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
{{- end }}

{{/* Refuses now what would only fail, or do harm, in the cluster. */}}
{{- define "gatherd.check" }}
{{- $authenticated := or .tokens.secretName .tls.clientCertificates }}
{{- if not (or .insecure (and .tls.secretName $authenticated)) }}
{{- fail "the whole cluster can reach the server, so set tls.secretName, with tokens.secretName or tls.clientCertificates; or else insecure=true" }}
{{- end }}
{{- if and .tls.clientCertificates (not .tls.secretName) }}
{{- fail "tls.clientCertificates needs tls.secretName" }}
{{- end }}
{{- if and .writable .autoscaling.enabled }}
{{- fail "a writable server is one pod, so it cannot have autoscaling" }}
{{- end }}
{{- if and .data.existingClaim (not .writable) }}
{{- fail "data.existingClaim needs writable=true" }}
{{- end }}
{{- if or (.shards).sets (.shards).serve }}
{{- include "gatherd.checkShards" . }}
{{- end }}
{{- if and .load.map (ne .load.device "cpu") }}
{{- fail "load.map leaves tensors in their files, so load.device must be cpu" }}
{{- end }}
{{- if or (and (hasPrefix "cuda" .load.device) (not .gpus)) (and (hasPrefix "npu" .load.device) (not .npus)) }}
{{- fail (print "load.device is " .load.device ", so set gpus or npus to match") }}
{{- end }}
{{- end }}

{{/* The same, for one of gatherd.groups. */}}
{{- define "gatherd.checkGroup" }}
{{- if and .set (not .load.volume) }}
{{- fail (print "the set " .set " needs load.volume, or a volume of its own") }}
{{- end }}
{{- range $key := list "path" "only" "map" }}
{{- if and (get $.load $key) (not $.load.volume) }}
{{- fail (print "load." $key " needs load.volume") }}
{{- end }}
{{- end }}
{{- if gt (len .name) 63 }}
{{- fail (print .name " is too long for a Service, so shorten the name of the release or the set") }}
{{- end }}
{{- end }}
