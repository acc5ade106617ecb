image:
  # Build the image from the Containerfile, and put your registry's name here.
  repository: localhost/kraal
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2
# It scales on CPU only, because idle instances keep their memory until it is needed elsewhere.
autoscaling:
  enabled: false
  maxReplicas: 10
  cpuUtilization: 80

resources:
  requests: { cpu: "1", memory: 2Gi }
  limits: { cpu: "2", memory: 2Gi }

# The manifest's [server]. A change replaces the pods.
server:
  # Who may use the internal routes other than the probes. Add your Prometheus.
  internal_allow_ips: [127.0.0.1]
  drain_timeout_seconds: 25
  # A reload can add any tenant whose directory is below one of these.
  roots: [/srv, /usr/share/kraal]
  # Usage for billing must outlive the pods, so it is on the sites' volume. No tenant can see it.
  records_dir: /srv/.kraal

# The manifest's [defaults] and [tenants]. The running pods reload a change. With no tenant, they serve a welcome page.
defaults: {}
tenants: {}

# The name of a Secret of yours, whose keys become files in /run/kraal-secrets.
existingSecret: ""

# Listens for TLS on port 443, and lets the replicas keep certificates in Secrets, for tenants with `tls: acme`.
# Kubernetes cannot limit that right to some of a namespace's Secrets, so give Kraal a namespace of its own.
acme:
  enabled: false

service:
  type: ClusterIP
  annotations: {}

# The tenants' directories, which every replica mounts at /srv.
sites:
  # A ReadWriteMany claim of yours. Without it the chart makes one, which it never deletes.
  existingClaim: ""
  storageClass: ""
  size: 10Gi

# Keeps PHP's sessions, for each tenant that sets no `session.save_handler` or `session.save_path` of its own.
valkey:
  enabled: true
  image: docker.io/valkey/valkey:9.1.0-alpine
  # The tenants' passwords are derived from this. By default it is random, and kept across upgrades. Set it if you
  # render the chart without access to the cluster, as `helm template` and Argo CD do.
  passwordSeed: ""
  # Beyond this, the sessions that were used longest ago are dropped.
  maxMemory: 256mb
  storageClass: ""
  size: 2Gi
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 512Mi }

clusterDomain: cluster.local
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
