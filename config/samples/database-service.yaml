# Databases as a service, on a hub: tenants order one, read its password and see its warnings, all in the
# control plane. Connect the workspace with:
#   syncer join -f database-service.yaml --workspace-context CONTEXT
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicy
metadata:
  name: database-service
spec:
  workspace:
    kubeconfigSecretRef: {name: prod}
  kinds:
    - apiVersion: database.example.com/v1
      kind: Postgres
      publishCRD: true
      related:
        - {kind: Secret, direction: up, name: "{name}-app", keys: [username, password, uri]}
        - {kind: Secret, direction: down, name: "{/spec/bootstrap/secretRef/name}"}
      events: warnings
      redact: [/spec/environment/*/value]
  namespaces:
    include: [team-*]
    controlPlanePrefix: prod-
    syncLabels: [pod-security.kubernetes.io/*]
