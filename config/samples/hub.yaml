# The hub layout: the operator runs in the control plane, with a policy for each workspace.
# With the control plane as your current context:
#   syncer join -f hub.yaml --workspace-context CONTEXT
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicy
metadata:
  name: prod
spec:
  workspace:
    kubeconfigSecretRef: {name: prod}
  kinds:
    - apiVersion: database.example.com/v1
      kind: Postgres
      publishCRD: true
    - apiVersion: apps/v1
      kind: Deployment
  namespaces:
    include: [team-*]
    # The workspace's team-a is prod-team-a here, so that several workspaces can have a team-a.
    controlPlanePrefix: prod-
  orphans:
    deleteAfter: 24h
