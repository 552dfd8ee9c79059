# The CRDs, for config/install. The chart gives them the same annotations.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - syncfanout.yaml
  - syncpolicy.yaml
  - syncpolicyset.yaml
  - syncreport.yaml
# Deleting a CRD would delete every policy, so each tool that could is told to keep it.
commonAnnotations:
  helm.sh/resource-policy: keep
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  kustomize.toolkit.fluxcd.io/prune: disabled
