{{- with .Values }}
{{- /* Left out if it has no certificate to show, since it must not see the server's key. */}}
{{- if or .loadTest.tlsSecretName (not .tls.clientCertificates) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "gatherd.name" $ }}-load-test
  labels: {{- include "gatherd.labels" $ | nindent 4 }}
  annotations: {helm.sh/hook: test}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "gatherd.labels" $ | nindent 8 }}
        app.kubernetes.io/component: load-test
    spec:
      {{- include "gatherd.pod" $ | nindent 6 }}
      securityContext: {{ toJson .podSecurityContext }}
      restartPolicy: Never
      containers:
        - name: load-test
          {{- include "gatherd.container" $ | nindent 10 }}
          command: [gatherctl, load]
          args:
            - --address={{ include "gatherd.address" $ }}
            {{- if .tls.secretName }}
            - --tls-ca=/etc/gatherd/tls/ca.crt
            {{- end }}
            {{- if .tls.clientCertificates }}
            - --tls-cert=/etc/gatherd/tls/tls.crt
            - --tls-key=/etc/gatherd/tls/tls.key
            {{- end }}
            {{- if .tokens.secretName }}
            - {{ print "--token-file=/etc/gatherd/tokens/" .tokens.key | quote }}
            {{- end }}
            {{- range .loadTest.args }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .loadTest.resources }}
          volumeMounts:
            {{- if .tls.secretName }}
            - {name: tls, mountPath: /etc/gatherd/tls, readOnly: true}
            {{- end }}
            {{- if .tokens.secretName }}
            - {name: tokens, mountPath: /etc/gatherd/tokens, readOnly: true}
            {{- end }}
      volumes:
        {{- if .tls.secretName }}
        - name: tls
          secret:
            secretName: {{ default .tls.secretName .loadTest.tlsSecretName | quote }}
            {{- if not .tls.clientCertificates }}
            items: [{key: ca.crt, path: ca.crt}]
            {{- end }}
        {{- end }}
        {{- with .tokens.secretName }}
        - {name: tokens, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- end }}
{{- end }}
