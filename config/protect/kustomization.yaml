# Refuses to delete protected copies. Apply this to a workspace that `syncer join` did not connect.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
