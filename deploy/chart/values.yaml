# Where you pushed the image that deploy/Dockerfile builds, such as registry.example/gatherd:0.1.0.
image: ""
imagePullSecrets: []

# The pods are read-only replicas, which serve sent inputs and the tensors under `load`. A writable
# server also stores its clients' tensors, so it is one pod, and keeps them on the volume `data`.
writable: false
data:
  size: 10Gi # About twice the stored tensors.
  storageClassName: "" # By default the cluster's.
  existingClaim: "" # Takes the place of the chart's own claim.
replicas: 2 # Unless writable or autoscaled.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  cpuUtilization: 70 # Percent of resources.requests.cpu.

# The server needs TLS, with tokens or client certificates; or else `insecure`.
tls:
  secretName: "" # Has tls.crt and tls.key, for the name SERVICE.NAMESPACE.svc.
  clientCertificates: false # Demands them, from the authority in that Secret's ca.crt.
tokens:
  secretName: ""
  key: token # Its entry with the tokens that may do anything.
  readKey: "" # Its entry with read-only tokens, if it has one.
insecure: false

load:
  volume: {} # Any source of a volume, such as {persistentVolumeClaim: {claimName: tables}}.
  path: "" # A file or folder in it; by default its top.
  only: [] # Globs that pick tensors by name; by default all.
  map: false # Serve the files in place, rather than from memory.
  device: cpu
startupSeconds: 600 # How long a pod may take to load before it is restarted.

# Spreads the rows of large tensors over shards. `replicas`, `autoscaling`, `rollingUpdate` and
# `disruptionBudget` then apply to each shard.
shards:
  # A set is all the shards of one version of the files. A refresh has two for a while.
  sets: {}
  #  blue:
  #    count: 4 # How many shards. The rest is optional.
  #    path: monday # Takes the place of load.path. So do `volume` and `only`.
  #    version: monday # Stands in for the files' times, where each node has its own copy.
  #    above: 1MiB # Every pod keeps the tensors of up to this size whole.
  serve: "" # The set that clients reach.
  tokenKey: shard # The entry of tokens.secretName with the shards' own tokens.
  caKey: ca.crt # The entry of tls.secretName with its authority. "" for the system's roots.
  tlsName: "" # The name that shards expect in that certificate; by default SERVICE.NAMESPACE.svc.
  # In place of the one below. An eviction does not wait for minReadySeconds, so a pod that is told
  # to stop must itself outlast DNS caches, or other shards could know of no live replica.
  preStopSeconds: 40

# The server's budget is 3/4 of the memory limit. There is no CPU limit, since the server starts a
# thread for each core that it sees, and a quota would stall them all.
resources:
  requests: {cpu: 2}
  limits: {memory: 4Gi}
gpus: 0 # nvidia.com/gpu
npus: 0 # huawei.com/Ascend910, which needs the image's `ascend` target.
# The group that owns /dev/davinci* on the nodes, which pods with NPUs join: see
# `getent group HwHiAiUser` there. null for none.
npuGroup: 1000

metrics: false # Serves them on port 9464, with neither TLS nor a token.
extraArgs: [] # More flags for gatherd.

# A pod that is told to stop serves on while its address is withdrawn, and then drains.
preStopSeconds: 5
drainSeconds: 8
# A new pod must outlast DNS caches before an old one goes, or clients could know of no live pod.
minReadySeconds: 40
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
disruptionBudget: {maxUnavailable: 1} # null for none.

# The Job that `helm test` runs.
loadTest:
  args: ["--send", "--concurrency=4,16", "--duration=30"] # For `gatherctl load`.
  # Has ca.crt, and with tls.clientCertificates a client's tls.crt and tls.key. Without those, it
  # defaults to the server's Secret, of which the Job sees only ca.crt.
  tlsSecretName: ""
  resources:
    requests: {cpu: 1}
    limits: {memory: 1Gi}

podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
