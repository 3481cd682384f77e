{{- include "gatherd.check" .Values }}
{{- with .Values }}
{{- $resources := deepCopy .resources }}
{{- if .gpus }}{{ $_ := set $resources.limits "nvidia.com/gpu" .gpus }}{{ end }}
{{- if .npus }}{{ $_ := set $resources.limits "huawei.com/Ascend910" .npus }}{{ end }}
{{- $security := deepCopy (default dict .podSecurityContext) }}
{{- if and .npus (not (kindIs "invalid" .npuGroup)) }}
{{- $_ := set $security "supplementalGroups" (append (default list $security.supplementalGroups) .npuGroup) }}
{{- end }}
{{- $annotations := deepCopy .podAnnotations }}
{{- if .metrics }}{{ $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464") }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gatherd.metadata" $ | nindent 2 }}
spec:
  {{- if .writable }}
  replicas: 1
  # The old pod must let go of the data folder before the new one can start.
  strategy: {type: Recreate}
  {{- else }}
  {{- if not .autoscaling.enabled }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy: {type: RollingUpdate, rollingUpdate: {{ toJson .rollingUpdate }}}
  minReadySeconds: {{ .minReadySeconds }}
  {{- end }}
  progressDeadlineSeconds: {{ add .startupSeconds .minReadySeconds 600 }}
  selector:
    matchLabels: {{- include "gatherd.serverLabels" $ | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gatherd.serverLabels" $ | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "gatherd.pod" $ | nindent 6 }}
      securityContext: {{ toJson $security }}
      # The rest is for the workers to close their devices. A checkpoint that is cut short loses nothing.
      terminationGracePeriodSeconds: {{ add .preStopSeconds .drainSeconds 10 }}
      {{- with .runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      affinity: {{ toJson .affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gatherd.serverLabels" $ | nindent 14 }}
      containers:
        - name: gatherd
          {{- include "gatherd.container" $ | nindent 10 }}
          args:
            - --listen=0.0.0.0:50051
            - --listen=unix:/run/gatherd/gatherd.sock
            - --drain-timeout={{ .drainSeconds }}
            {{- if .writable }}
            - --data-dir=/data
            {{- else }}
            - --replica
            {{- end }}
            {{- if .insecure }}
            - --insecure
            {{- end }}
            {{- if .tls.secretName }}
            - --tls-cert=/etc/gatherd/tls/tls.crt
            - --tls-key=/etc/gatherd/tls/tls.key
            {{- end }}
            {{- if .tls.clientCertificates }}
            - --tls-client-ca=/etc/gatherd/tls/ca.crt
            {{- end }}
            {{- if .tokens.secretName }}
            - {{ print "--token-file=/etc/gatherd/tokens/" .tokens.key | quote }}
            {{- with .tokens.readKey }}
            - {{ print "--read-token-file=/etc/gatherd/tokens/" . | quote }}
            {{- end }}
            {{- end }}
            {{- if .load.volume }}
            - {{ print (ternary "--map" "--load" .load.map) "=/tensors/" .load.path | quote }}
            {{- range .load.only }}
            - {{ print "--only=" . | quote }}
            {{- end }}
            - --load-device={{ .load.device }}
            {{- end }}
            {{- if .metrics }}
            - --metrics-listen=0.0.0.0:9464
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: GATHERD_ADDRESS, value: "unix:/run/gatherd/gatherd.sock"}
          ports:
            - {name: grpc, containerPort: 50051}
            {{- if .metrics }}
            - {name: metrics, containerPort: 9464}
            {{- end }}
          resources: {{ toJson $resources }}
          # Kubernetes' own gRPC probe cannot speak TLS, so these ask over the socket.
          startupProbe:
            exec: {command: [gatherctl, health]}
            timeoutSeconds: 6
            periodSeconds: 2
            failureThreshold: {{ div .startupSeconds 2 }}
          readinessProbe:
            exec: {command: [gatherctl, health]}
            timeoutSeconds: 6
          livenessProbe:
            exec: {command: [gatherctl, health]}
            timeoutSeconds: 6
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote .preStopSeconds }}]}
          volumeMounts:
            - {name: socket, mountPath: /run/gatherd}
            {{- if .writable }}
            - {name: data, mountPath: /data}
            {{- end }}
            {{- if .tls.secretName }}
            - {name: tls, mountPath: /etc/gatherd/tls, readOnly: true}
            {{- end }}
            {{- if .tokens.secretName }}
            - {name: tokens, mountPath: /etc/gatherd/tokens, readOnly: true}
            {{- end }}
            {{- if .load.volume }}
            - {name: tensors, mountPath: /tensors, readOnly: true}
            {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- if .writable }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ default (include "gatherd.claim" $) .data.existingClaim | quote }}
        {{- end }}
        {{- with .tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .tokens.secretName }}
        - {name: tokens, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .load.volume }}
        - {{ merge (dict "name" "tensors") . | toJson }}
        {{- end }}
{{- end }}
