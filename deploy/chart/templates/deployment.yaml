{{- include "gatherd.check" .Values }}
{{- include "gatherd.checkUpgrade" . }}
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
{{- range $group := include "gatherd.groups" $ | fromJsonArray }}
{{- include "gatherd.checkGroup" $group }}
{{- with $.Values }}
{{- $preStop := .preStopSeconds }}
{{- if $group.set }}{{ $preStop = .shards.preStopSeconds }}{{ end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $group.name }}
  labels: {{ toJson $group.labels }}
  {{- with $group.layout }}
  annotations: {gatherd/layout: {{ quote . }}}
  {{- end }}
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
    matchLabels: {{ toJson $group.labels }}
  template:
    metadata:
      labels: {{ toJson $group.labels }}
      annotations: {{ toJson $annotations }}
    spec:
      {{- include "gatherd.pod" $ | nindent 6 }}
      securityContext: {{ toJson $security }}
      # The rest is for the workers to close their devices. A checkpoint that is cut short loses nothing.
      terminationGracePeriodSeconds: {{ add $preStop .drainSeconds 10 }}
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
            matchLabels: {{ toJson $group.labels }}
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
            {{- if $group.load.volume }}
            - {{ print (ternary "--map" "--load" .load.map) "=/tensors/" $group.load.path | quote }}
            {{- range $group.load.only }}
            - {{ print "--only=" . | quote }}
            {{- end }}
            - --load-device={{ .load.device }}
            {{- end }}
            {{- if $group.set }}
            {{- range $group.flags }}
            - {{ quote . }}
            {{- end }}
            {{- if .tokens.secretName }}
            - {{ print "--shard-token-file=/etc/gatherd/tokens/" .shards.tokenKey | quote }}
            {{- end }}
            {{- if .tls.secretName }}
            - {{ print "--shard-tls-name=" (default (include "gatherd.host" $) .shards.tlsName) | quote }}
            {{- with .shards.caKey }}
            - {{ print "--shard-tls-ca=/etc/gatherd/tls/" . | quote }}
            {{- end }}
            {{- end }}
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
              exec: {command: [sleep, {{ quote $preStop }}]}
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
            {{- if $group.load.volume }}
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
        {{- with $group.load.volume }}
        - {{ merge (dict "name" "tensors") . | toJson }}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
