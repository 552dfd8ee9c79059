# Every setting of the admission policies. kustomize writes them into both; this is never applied itself.
# Each value is JSON, inside YAML's single quotes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  annotations: {config.kubernetes.io/local-config: "true"}
data:
  # The users that the syncer acts as in the control plane. Nobody else can write a mirror.
  syncerUsers: '["system:serviceaccount:syncer-system:syncer"]'
  # Groups whose members count as the syncer, such as one that all agents are in.
  syncerGroups: '[]'
  # The namespace controller and the garbage collector. Denying them leaves namespaces Terminating.
  systemUsers: >-
    ["system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:kube-controller-manager"]
  webUiUsers: '["entigo-web"]'
  webUiGroups: '[]'
  # Allow, Warn or Deny: when kubectl updates an object that another tool manages.
  kubectlAction: '"Warn"'
  # For example '"https://argocd.example.com"'.
  argocdUrl: '""'
  # For example '"https://flux.example.com/{kind}/{namespace}/{name}"'.
  fluxUrlTemplate: '""'
