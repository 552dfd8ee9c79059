# The agent layout: the operator runs in the workspace and dials out to the control plane.
# With the workspace as your current context:
#   syncer join -f agent.yaml --control-plane-context CONTEXT
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicy
metadata:
  name: databases
spec:
  controlPlane:
    kubeconfigSecretRef: {name: control-plane}
  kinds:
    - apiVersion: database.example.com/v1
      kind: Postgres
  namespaces:
    include: [team-*]
    exclude: [team-sandbox]
