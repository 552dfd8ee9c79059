# A fleet from one manifest. Apply this in the hub's control plane, and add each workspace with:
#   syncer join NAME -f set.yaml --workspace-context CONTEXT --label env=prod
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicySet
metadata:
  name: databases
spec:
  workspaces:
    selector: {matchLabels: {env: prod}}
  template:
    kinds:
      - apiVersion: database.example.com/v1
        kind: Postgres
        publishCRD: true
      # The workspace prod's node-1 is prod-node-1 here.
      - {apiVersion: v1, kind: Node, modes: [observed], prefixNames: true}
    namespaces:
      include: [team-*]
      controlPlanePrefix: "{workspace}-"
