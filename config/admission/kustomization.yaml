# Enforces who may edit synced objects. Edit settings.yaml, then apply this to the control plane.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policies.yaml
  - settings.yaml
replacements:
  - source: {kind: ConfigMap, name: settings, fieldPath: data.syncerUsers}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=syncerUsers].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.syncerGroups}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=syncerGroups].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.systemUsers}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=systemUsers].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.webUiUsers}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=webUiUsers].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.webUiGroups}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=webUiGroups].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.kubectlAction}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=kubectlAction].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.argocdUrl}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=argocdUrl].expression"]
  - source: {kind: ConfigMap, name: settings, fieldPath: data.fluxUrlTemplate}
    targets:
      - select: {kind: ValidatingAdmissionPolicy}
        fieldPaths: ["spec.variables.[name=fluxUrlTemplate].expression"]
