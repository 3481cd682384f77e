# gatherd beside an application, which reaches it through a socket and gets its results in shared
# memory. The server opens no port. Needs Kubernetes 1.29 or later.
apiVersion: v1
kind: Pod
metadata:
  name: gatherd-sidecar
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    fsGroup: 2000 # Both containers join this group.
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - {name: socket, emptyDir: {}}

  initContainers:
    - name: gatherd
      image: registry.example/gatherd:0.1.0
      restartPolicy: Always # A sidecar: it serves before the application starts, and stops after it.
      args: ["--listen=unix:/run/gatherd/gatherd.sock", "--socket-group=2000"]
      env: &address
        - {name: GATHERD_ADDRESS, value: "unix:/run/gatherd/gatherd.sock"}
      volumeMounts: &socket
        - {name: socket, mountPath: /run/gatherd}
      startupProbe:
        exec: {command: [gatherctl, health]}
        periodSeconds: 1
        timeoutSeconds: 6
        failureThreshold: 600
      resources:
        limits: {memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true

  containers:
    # Put your own image here. In Python: gatherd.connect(os.environ["GATHERD_ADDRESS"]).
    - name: application
      image: registry.example/gatherd:0.1.0
      command: [gatherctl, load]
      args: ["--rows=4096", "--duration=1"]
      env: *address
      volumeMounts: *socket
      resources:
        limits: {memory: 1Gi}
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
