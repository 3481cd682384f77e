apiVersion: v1
kind: Service
metadata:
  name: {{ include "gatherd.name" . }}
  labels: {{- include "gatherd.labels" . | nindent 4 }}
spec:
  # The name resolves to every ready pod, and clients spread their calls. A cluster IP would keep
  # each connection on one pod.
  clusterIP: None
  {{- with (.Values.shards).serve }}
  selector: {{- include "gatherd.setLabels" (list $ .) | nindent 4 }}
  {{- else }}
  selector: {{- include "gatherd.serverLabels" . | nindent 4 }}
  {{- end }}
  ports:
    - {name: grpc, port: 50051}
    {{- if .Values.metrics }}
    - {name: metrics, port: 9464}
    {{- end }}
