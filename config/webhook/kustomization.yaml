# The admission webhook and the editability API, for the control plane. Needs cert-manager, the
# namespace syncer-system, and an overlay that names your image: see docs/ownership.md.
# The settings are the Deployment's arguments; the chart sets them from values.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - webhook.yaml
