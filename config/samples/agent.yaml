# The agent layout: the operator runs in the workspace and dials out to the control plane.
# Apply this in the workspace, with the control plane's kubeconfig:
#   kubectl -n syncer-system create secret generic control-plane --from-file=kubeconfig=FILE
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
      # Deleting a control-plane namespace deletes its databases only after an approval.
      holdDeletions: onNamespaceDeletion
  namespaces:
    include: [team-*]
    exclude: [team-sandbox]
