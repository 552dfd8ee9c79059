# The hub layout: the operator runs in the control plane, with a policy for each workspace.
# Apply this in the control plane, with the workspace's kubeconfig:
#   kubectl -n syncer-system create secret generic prod --from-file=kubeconfig=FILE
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
      # Deleting a control-plane namespace deletes its databases only after an approval.
      holdDeletions: onNamespaceDeletion
      publishCRD: true
    - apiVersion: apps/v1
      kind: Deployment
      ignoreFields: [/spec/replicas]
  namespaces:
    include: [team-*]
    # The workspace's team-a is prod-team-a here, so that several workspaces can have a team-a.
    controlPlanePrefix: prod-
  orphans:
    deleteAfter: 24h
  deletionGuard:
    max: 20
    window: 30s
