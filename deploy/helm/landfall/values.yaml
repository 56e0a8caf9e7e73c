image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Replaces the name of every object, which is otherwise made from the release's.
fullnameOverride: ""

# The pods that answer callers. Each watches the API server itself, unless there are watchers to follow.
servers:
  # Not used with autoscaling.
  replicas: 2
  # How many may be evicted at once: a count or a percentage.
  maxUnavailable: 25%
  # Landfall's own default is a thread for every core of the node.
  threads: 2
  maxCalls: 1024
  # Short, so that a new replica soon gets its share of long-lived clients.
  maxConnectionAge: 5m
  # 5,000 nodes and 150,000 pods take about 150 MiB, and twice that while they are listed again.
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 1Gi}

# Scales the servers by their CPU use, as a percentage of their request.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 70
  # A HorizontalPodAutoscaler's spec.behavior.
  behavior: {}

# A second tier that alone reads the cluster, so that the API server's load does not grow with the servers.
watchers:
  enabled: false
  replicas: 2
  maxUnavailable: 1
  threads: 2
  maxCalls: 1024
  # Long, because a follower that moves to another watcher takes a whole new snapshot.
  maxConnectionAge: 24h
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}

tls:
  enabled: true
  # A Secret with tls.crt and tls.key, and with ca.crt if there are watchers. If empty, the chart makes one.
  existingSecret: ""
  # The name that followers expect in the certificate. If empty, the Service's: NAME.NAMESPACE.svc.
  serverName: ""
  # Of a certificate that the chart makes.
  validityDays: 3650

auth:
  # Callers present a Kubernetes token, and need one of the roles below.
  tokens: true
  # An audience of its own makes a token given to Landfall worthless at the API server. With [], it is the API server's.
  tokenAudiences: [landfall]
  # Subjects to bind to the ClusterRole NAME-caller (every call but Subscribe) and to NAME-subscriber (Subscribe).
  callers: []
  subscribers: []
  # A Secret with ca.crt. Callers must then present a certificate that it signed.
  clientCASecret: ""
  # A Secret with tls.crt and tls.key, signed by that authority, for followers to present to watchers.
  followerCertSecret: ""
  # For a service mesh that checks callers, or encrypts, in Landfall's place.
  allowUnauthenticated: false
  allowPlaintext: false

# What Landfall cannot read from the cluster. A change restarts the pods.
cluster:
  # The text of a KubeSchedulerConfiguration, as from --set-file.
  schedulerConfig: ""
  # Kueue's own Configuration, as text: --set-file cluster.kueueConfig=controller_manager_config.yaml
  kueueConfig: ""
  # More kinds of workload, as the rows of a --workload-kinds file.
  workloadKinds: []
  # The list of examples/node-groups.yaml.
  nodeGroups: []
  # The API server's if empty.
  kubernetesVersion: ""
  # The gates that differ from the release's defaults, as in {StorageCapacityScoring: true}.
  featureGates: {}
  # More resources or DRA drivers to count as GPUs, each as NAME, NAME=UNIT or NAME=UNIT:MODEL_LABEL.
  accelerators: []
  # Whether the API server runs that admission plugin. If null, Landfall goes by the cluster's pods and provider.
  extendedResourceToleration: null

# JSON over HTTP and the web page, on port 7080 of the Service, with the TLS, checks and callers of the gRPC port.
http:
  enabled: false

# Cluster Autoscaler's expander, on port 7443 of the Service, with the same certificate.
expander:
  enabled: false
  # Returns every option, and only logs and counts what Landfall would have chosen.
  shadow: false

service:
  annotations: {}

# Each list holds a NetworkPolicy's peers, and an empty one admits nobody. Watchers admit only followers and scrapers.
networkPolicy:
  enabled: true
  callers:
    - namespaceSelector: {}
  # These two ports check no credentials.
  scrapers: []
  autoscalers: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap, with the label by which Grafana's sidecar finds it.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
  # Where to send traces, by OTLP over gRPC. Other OTEL_ variables go in pod.env.
  otlpEndpoint: ""
  logFormat: json

# For the pods of both tiers.
pod:
  # "[::]" in an IPv6 cluster.
  listenAddress: 0.0.0.0
  maxStaleness: 5m
  # How long a new pod may take to get its first snapshot before it is restarted.
  startupSeconds: 600
  # How long a stopping pod goes on serving while Services forget it, and then how long its calls have to finish.
  drainDelaySeconds: 10
  drainTimeoutSeconds: 10
  # Longer than DNS answers are kept, so that clients of the headless Service learn of new pods before the old are gone.
  minReadySeconds: 35
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  env: []
  volumes: []
  volumeMounts: []
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
