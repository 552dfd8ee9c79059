# What this cluster is to the operator, which decides its rights here.
#   agent: the workspace. The operator dials out to the control plane.
#   hub:   the control plane. The operator dials out to each workspace.
layout: agent

image:
  # Build the Dockerfile, push the image to a registry of yours, and name it here.
  repository: syncer
  # Defaults to the chart's appVersion. A digest beats the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

logFormat: json

crd:
  # The CRDs are upgraded with the release, and stay when the release is uninstalled.
  install: true

operator:
  # false installs only admission, protection or the webhook, for the cluster that the operator does not run in.
  enabled: true
  # One replica leads; the others stand by.
  replicas: 2
  # One Deployment, with a Lease of its own, for each entry. Every policy must match exactly one.
  #   - {name: eu, policySelector: region=eu}
  #   - {name: rest, policySelector: region!=eu, resources: {limits: {memory: 1Gi}}}
  shards: []
  # Objects synced at once; null leaves the operator's default.
  concurrency: null
  # Lets a kubeconfig Secret run a program in the pod. The image must then hold that program.
  allowKubeconfigExec: false
  # Enough for about 10,000 pairs, with headroom. docs/performance.md has sizes for more.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  serviceAccountAnnotations: {}
  env: []
  volumes: []
  volumeMounts: []

# For the pods of both the operator and the webhook.
pods:
  labels: {}
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # "[::]" in an IPv6 cluster.
  listenAddress: 0.0.0.0
  # null lets the platform choose, as OpenShift requires.
  runAsUser: 65532

rbac:
  create: true
  # The kinds that policies may sync in this cluster. A ClusterRole labelled
  # sync.entigo.com/aggregate-to-syncer: "true" adds more.
  #   - {apiGroup: database.example.com, resources: [postgreses]}
  #   - {apiGroup: apps, resources: [deployments], observeOnly: true}   # an agent then cannot write them
  # List the kinds in related too, and on an agent those in via, with observeOnly.
  # Roles and bindings need escalate, which lets the operator grant any right wherever it may write them.
  #   - {apiGroup: rbac.authorization.k8s.io, resources: [roles, rolebindings], escalate: true}
  kinds: []
  # Grants the kinds in these namespaces alone, with Roles. Policies must then name namespaces exactly.
  # On a hub a Role goes with its namespace, whose deletion then cannot finish if it holds full objects.
  namespaces: []
  # For a policy's namespaces.createMissing.
  createNamespaces: true
  # For a policy's namespaces.syncLabels.
  labelNamespaces: false
  # For a kind's events.
  repeatEvents: false
  # For a kind's publishCRD.
  publishCRDs: false
  # For credential-from and credentials.namespaceSecret: lets a hub read Secrets in the synced namespaces.
  readCredentials: false
  # For kubeconfig Secrets with the renew-token annotation: lets the operator update the Secrets in its namespace.
  renewTokens: false

# Who may edit synced objects in the control plane. Admission and the webhook share these settings.
ownership:
  # The users that the syncer acts as in the control plane. A hub's own ServiceAccount is added.
  syncerUsers:
    - system:serviceaccount:syncer-system:syncer
  # Groups whose members count as the syncer, such as one that all agents are in.
  syncerGroups: []
  # The namespace controller and the garbage collector. Denying them leaves namespaces Terminating.
  systemUsers:
    - system:serviceaccount:kube-system:namespace-controller
    - system:serviceaccount:kube-system:generic-garbage-collector
    - system:kube-controller-manager
  webUiUsers: [entigo-web]
  webUiGroups: []
  # Allow, Warn or Deny: when kubectl updates an object that another tool manages.
  kubectlAction: Warn
  argocdUrl: ""
  # With {kind}, {namespace} and {name} in it.
  fluxUrlTemplate: ""

admission:
  # ValidatingAdmissionPolicies, for the control plane. They need Kubernetes 1.30.
  # null turns them on for a hub's operator, unless the webhook or Kyverno enforces the same rules.
  enabled: null

protection:
  # A ValidatingAdmissionPolicy, for the workspace: it refuses to delete protected copies.
  # null turns it on for an agent's operator. syncer join installs it in a hub's workspaces.
  enabled: null

# The ownership rules as ValidatingPolicies of Kyverno 1.17 or later.
kyverno:
  # Enforces them in the control plane, in place of the admission policies.
  admission: false
  # The form that judges a JSON payload with no cluster. It is for helm template, with operator.enabled=false.
  json: false

webhook:
  # The server of the admission webhook and the editability API.
  enabled: false
  # false serves the editability API without sending admission requests to the server.
  register: true
  replicas: 2
  failurePolicy: Fail
  # A kubernetes.io/tls Secret of yours, and its issuer in PEM form. Without one, cert-manager makes both.
  tlsSecretName: ""
  caBundle: ""
  # Where the API server reaches /validate, if not through the Service.
  url: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# Both need the Prometheus Operator's CRDs.
monitoring:
  serviceMonitor: false
  prometheusRule: false
  # The labels by which your Prometheus selects them.
  labels: {}
  interval: 30s
