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
      events: warnings
      related:
        - {kind: Secret, direction: up, name: "{name}-app", keys: [username, password]}
    - {apiVersion: v1, kind: ConfigMap}
  namespaces:
    include: [team-*]
