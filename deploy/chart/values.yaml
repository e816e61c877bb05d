image:
  # Required: build deploy/Dockerfile, and set its repository here. With staticPods, only the hooks run it.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # Such as sha256:..., which overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Runs one read-only pod that measures the running controller.
dryRun: false

# replace: the built-in controllers are disabled.
# alongside: they stay enabled, and only Services with the slicekeeper/selector annotation are managed.
mode: replace

# The roles grant only what these need. Alongside mode uses only the first.
controllers:
  - endpointslice-controller
  - endpointslice-mirroring-controller
  - endpoints-controller

# Manage this namespace only. The only cluster-wide permission is then to list and watch Nodes.
namespace: ""

# Above 1, each shard is a StatefulSet that manages the namespaces which hash to it.
shards: 1

# Per shard. One replica is the leader, and the others are standbys with synced caches.
replicas: 2

# By default kube-system, or the value of namespace if that is set.
leaseNamespace: ""

# Installs only the roles, bound to the user "slicekeeper", for deploy/static-pod.yaml.
staticPods: false

# By default the cluster IP of the "kubernetes" Service, whose endpoints the API server writes itself.
# Set host to remove the dependency on kube-proxy. The Node's resolver resolves a DNS name.
apiServer:
  host: ""
  port: 6443

# Additional flags for "slicekeeper run", such as --log-level=debug or --profiling.
extraArgs: []

# Additional environment variables, as EnvVar objects.
env: []

# Creates FlowSchemas that give slicekeeper's requests the priority levels of the built-in controllers.
flowSchemas: true

# An upgrade first runs the new values in temporary pods, and fails if they are not ready within this timeout.
# Keep it below Helm's --timeout.
upgradeTimeoutSeconds: 240

# Renders the upgrade hooks outside "helm upgrade" too. Set it after the first sync, for tools that use "helm template".
alwaysGuardUpgrades: false

# The port of /healthz, /readyz and /metrics.
port: 10265

monitoring:
  # These two need the Prometheus Operator's resource types.
  podMonitor: false
  alerts: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false
  labels: {}

# Allows ingress to port only from these NetworkPolicy peers. Egress is not restricted.
networkPolicy:
  enabled: false
  from: []

# Removes the dependency on the pod network. Each pod binds port on its Node, and an upgrade one of the next ten ports.
hostNetwork: false

priorityClassName: system-cluster-critical
# docs/operations.md has memory by cluster size.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
# labels applies to every object, and podLabels only to the pods.
labels: {}
podLabels: {}
podAnnotations: {}
# By default the replicas prefer different Nodes and zones, and control-plane Nodes.
affinity: {}
# A constraint without a labelSelector gets the selector of its shard.
topologySpreadConstraints: []
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
  - key: node-role.kubernetes.io/control-plane
    effect: NoSchedule
  # The pods of a failed Node must be withdrawn, so slicekeeper's own pods are evicted after 20 s instead of 300 s.
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 20
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 20
