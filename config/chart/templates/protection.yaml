{{- if include "syncer.hasProtection" . }}
{{- $name := print (include "syncer.name" .) "-protection" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "syncer.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The syncer takes the first label off before its own delete, so it needs no exemption.
    objectSelector:
      matchLabels:
        sync.entigo.com/protected: "true"
        entigo.com/management-policy: full
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE]}
  variables:
    # Not all of kube-system, where deployment tools run too.
    - name: kubernetesAccounts
      expression: >-
        ['namespace-controller', 'generic-garbage-collector', 'ttl-after-finished-controller',
        'pod-garbage-collector', 'node-controller', 'persistent-volume-binder']
    - name: byKubernetes
      expression: >-
        request.userInfo.username in ['system:apiserver', 'system:kube-controller-manager', 'system:kube-scheduler']
        || variables.kubernetesAccounts.exists(name, request.userInfo.username == 'system:serviceaccount:kube-system:' + name)
        || 'system:nodes' in request.userInfo.?groups.orValue([])
    # Controllers copy labels and annotations to their children, some of which have their parent's name and no
    # owner. Only managedFields shows who wrote the label. An object that has none stays protected.
    - name: isCopy
      expression: >-
        !has(oldObject.metadata.managedFields) || oldObject.metadata.managedFields.exists(entry,
        entry.?manager.orValue('') == 'syncer'
        && entry.?fieldsV1[?'f:metadata'][?'f:labels'][?'f:sync.entigo.com/protected'].hasValue())
    # A controller must stay free to replace what it owns.
    - name: hasController
      expression: oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    - name: target
      expression: >-
        (request.?namespace.orValue('') == '' ? '' : '-n ' + request.namespace + ' ') + request.resource.resource
        + (request.resource.group == '' ? '' : '.' + request.resource.group) + '/' + string(oldObject.metadata.name)
  validations:
    - expression: >-
        variables.byKubernetes || !variables.isCopy || variables.hasController
        || has(oldObject.metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: >-
        'this object is a protected copy of one in the control plane: delete it there. '
        + 'To delete it here, first hand it back: kubectl label --overwrite ' + variables.target
        + ' entigo.com/management-policy=observed'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "syncer.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
