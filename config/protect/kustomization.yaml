# Refuses to delete the copies of kinds with protectCopies. Apply this to the workspace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
