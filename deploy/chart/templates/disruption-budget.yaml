{{- if and .Values.disruptionBudget (not .Values.writable) }}
{{- range include "gatherd.groups" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ pick . "name" "labels" | toJson }}
spec:
  {{- toYaml $.Values.disruptionBudget | nindent 2 }}
  selector:
    matchLabels: {{ toJson .labels }}
{{- end }}
{{- end }}
