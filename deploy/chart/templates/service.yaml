apiVersion: v1
kind: Service
metadata: {{- include "gatherd.metadata" . | nindent 2 }}
spec:
  # The name resolves to every ready pod, and clients spread their calls. A cluster IP would keep
  # each connection on one pod.
  clusterIP: None
  selector: {{- include "gatherd.serverLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    {{- if .Values.metrics }}
    - {name: metrics, port: 9464}
    {{- end }}
