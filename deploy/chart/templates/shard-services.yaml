{{- range include "gatherd.groups" . | fromJsonArray }}
{{- if .set }}
---
# Where the other shards find this one's replicas.
apiVersion: v1
kind: Service
metadata: {{ pick . "name" "labels" | toJson }}
spec:
  clusterIP: None
  selector: {{ toJson .labels }}
  ports:
    - {name: grpc, port: 50051}
{{- end }}
{{- end }}
