# docs/configuration.md describes every value.

# Cloud resources are named after the cluster, so this must be the --cluster-name that stock had.
clusterName: kubernetes
# The pods' ranges, such as 10.244.0.0/16. Without them no routes are written.
clusterCIDR: ""
# Run beside stock: take no Lease, write nothing, and export what would change.
readOnly: false
fullnameOverride: ""
apiServer: ""
listenAddress: 0.0.0.0

image:
  # No image is published. Build one with scripts/image or the Dockerfile.
  repository: localhost/cloudgate
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Only the four services and the bootstrap pod get any of this.
cloud:
  # azure, gce, openstack or vsphere.
  provider: azure
  config:
    secretName: azure-cloud-provider
    # A ConfigMap in place of the Secret, for a file that holds no credentials.
    configMapName: ""
    key: cloud-config
    # A file on every node, such as /etc/kubernetes/azure.json, in place of the Secret.
    hostPath: ""
    readAsRoot: false
  env:
    secretName: ""
    # Variable: key. For example {AZURE_CLIENT_SECRET: password}.
    keys: {}
    # Make every key of the Secret a variable, such as those of an OpenStack RC file.
    allKeys: false
  ca:
    secretName: ""
    key: ca.crt
  # vSphere: the Secrets that vsphere.conf names in secretName. They are mounted, so they must be in this namespace.
  loginSecrets: []
  volumes: []
  volumeMounts: []
  podLabels: {}
  serviceAccountAnnotations: {}

tls:
  enabled: true
  # chart, cert-manager or existing.
  source: chart
  days: 3650
  # Also make a certificate for an Ingress controller, which may call the HTTP(S) load balancers.
  ingress: false
  # Also make a certificate for a controller of your own, which may make and delete load balancers.
  client: false
  certManager:
    issuerRef: {}
    duration: 2160h

# Each component can override any of these under its own name.
defaults:
  replicas: 2
  minReadySeconds: 35
  resources:
    requests: {cpu: 50m, memory: 32Mi}
  autoscaler:
    enabled: false
    minReplicas: 2
    maxReplicas: 4
    cpuPercent: 80
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  spread:
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  probes:
    startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 150}
    liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
    readiness: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 3}
  priorityClassName: system-cluster-critical
  tolerations:
    - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
  nodeSelector: {kubernetes.io/os: linux}
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  extraArgs: []
  env: {}

gateway: {}

loadbalancer:
  enabled: true
routes:
  enabled: true
instances:
  enabled: true
storage:
  enabled: true
  claimResourceGroups: []

controller:
  controllers: ["*"]
  driftInterval: 60s
  lease:
    name: cloud-controller-manager
    namespace: kube-system

# Initialises nodes and adds routes from the host network, while the rest cannot.
bootstrap:
  enabled: true
  replicas: 1
  healthPort: 7410
  metricsPort: 7411

csi:
  file:
    enabled: false
  disk:
    enabled: false
  cinder:
    enabled: false
  pd:
    enabled: false
  sidecars:
    leaseNamespace: kube-system
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    provisioner:
      enabled: true
      image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
      extraArgs: []
    attacher:
      enabled: true
      image: registry.k8s.io/sig-storage/csi-attacher:v4.9.0
      extraArgs: []
    resizer:
      enabled: true
      image: registry.k8s.io/sig-storage/csi-resizer:v1.14.0
      extraArgs: []

# A simulated cloud in place of a real one. Its addresses lead nowhere.
simulator:
  enabled: false
  writeTime: 1s
  # Only Services of this class are served. Empty serves those without one, as the cluster's provider does.
  loadBalancerClass: cloudgate.io/simulator

rbac:
  create: true
  readOnlySubjects: []
  aggregateToView: false

networkPolicy:
  enabled: true
  nodeCIDRs: []
  gatewayClients: []
  metricsClients: []

telemetry:
  logFormat: text
  logLevel: info
  otlpEndpoint: ""
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
