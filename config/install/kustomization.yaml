# The operator, as an agent in syncer-system. To uninstall it, delete operator.yaml alone: the CRDs hold
# your policies and the namespace their Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../chart/files/crds
  - operator.yaml
