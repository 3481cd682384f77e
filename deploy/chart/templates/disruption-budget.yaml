{{- if and .Values.disruptionBudget (not .Values.writable) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gatherd.metadata" . | nindent 2 }}
spec:
  {{- toYaml .Values.disruptionBudget | nindent 2 }}
  selector:
    matchLabels: {{- include "gatherd.serverLabels" . | nindent 6 }}
{{- end }}
