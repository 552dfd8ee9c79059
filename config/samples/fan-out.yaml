# One baseline in every workspace of the set "fleet", staging first. The set's kinds must include these two.
# Apply this in the hub's control plane, after a look at: syncer plan -f fan-out.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: baseline
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: same-namespace-only, namespace: baseline}
spec:
  podSelector: {}
  ingress:
    - from: [{podSelector: {}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: baseline}
data: {endpoint: example.com}
---
apiVersion: sync.entigo.com/v1alpha1
kind: SyncFanOut
metadata:
  name: baseline
spec:
  from: {namespace: baseline}
  to:
    set: fleet
    namespaces: [team-*]
  overrides:
    - workspaces: {matchLabels: {region: eu}}
      target: {kind: ConfigMap, name: settings}
      patch: [{op: replace, path: /data/endpoint, value: eu.example.com}]
  waves:
    - {matchLabels: {env: staging}}
