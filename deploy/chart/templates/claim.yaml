{{- if and .Values.writable (not .Values.data.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "gatherd.claim" . }}
  labels: {{- include "gatherd.labels" . | nindent 4 }}
  # It may hold the only copy of the tensors, so it outlives the release.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.data.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.data.size }}}
{{- end }}
