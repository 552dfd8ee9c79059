# Rendered from config/chart by config/render.sh. Do not edit.
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: syncer-ownership-json
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  validationActions: [Deny]
  # The payload is `object`, and has the fields request, object and oldObject.
  evaluation:
    mode: JSON
  validations:
    - expression: "!(variables.state == 'full' && variables.fanOut != '' && variables.judged)"
      reason: Forbidden
      messageExpression: "'SyncFanOut ' + variables.fanOut + ' writes this object: change its template, or the fan-out'"
    - expression: >-
        !(variables.state == 'full' && variables.fanOut == '' && variables.tool != ''
        && (variables.webUi || variables.kubectl && variables.kubectlAction.lowerAscii() == 'deny')
        && variables.judged)
      reason: Forbidden
      messageExpression: variables.managedMessage
    - expression: "!(variables.state == 'observed' && variables.judged)"
      reason: Forbidden
      messageExpression: >-
        variables.unlistedSyncer ? variables.unlistedMessage :
        'this object is a read-only mirror of one that ' + (variables.tool == ''
        ? "the workspace manages: change it there, or, if its policy's modes allow full, "
        + 'label it entigo.com/management-policy=full there to manage it from here'
        : variables.manager + ' manages in the workspace: ' + variables.advice)
    - expression: "!(variables.state == 'orphaned' && variables.judged && variables.edits)"
      reason: Forbidden
      messageExpression: >-
        variables.unlistedSyncer ? variables.unlistedMessage :
        "this object mirrors one that is gone from the workspace: delete it, or, if its policy's modes allow full, "
        + 'label it entigo.com/management-policy=full to provision it, and edit it afterwards'
  variables:
    # Settings
    - name: argocdUrl
      expression: '""'
    - name: fluxUrlTemplate
      expression: '""'
    - name: kubectlAction
      expression: '"Warn"'
    - name: syncerGroups
      expression: '[]'
    - name: syncerUsers
      expression: '["system:serviceaccount:syncer-system:syncer"]'
    - name: systemUsers
      expression: '["system:serviceaccount:kube-system:namespace-controller","system:serviceaccount:kube-system:generic-garbage-collector","system:kube-controller-manager"]'
    - name: webUiGroups
      expression: '[]'
    - name: webUiUsers
      expression: '["entigo-web"]'
    # The client
    - name: exempt
      expression: |-
        object.request.userInfo.username in variables.syncerUsers + variables.systemUsers + ['system:apiserver']
          || object.request.userInfo.?groups.orValue([]).exists(group, group in variables.syncerGroups)
    - name: webUi
      expression: |-
        object.request.userInfo.username in variables.webUiUsers
          || object.request.userInfo.?groups.orValue([]).exists(group, group in variables.webUiGroups)
    - name: kubectl
      expression: |-
        !variables.webUi && object.request.operation == 'UPDATE'
          && string(object.request.?options.?fieldManager.orValue('')).startsWith('kubectl')
    - name: unlistedSyncer
      expression: |-
        !variables.webUi && object.request.operation == 'UPDATE'
          && string(object.request.?options.?fieldManager.orValue('')) == 'syncer'
    # The object as it was before the request
    - name: labels
      expression: dyn(object.oldObject.metadata.?labels.orValue({}))
    - name: annotations
      expression: dyn(object.oldObject.metadata.?annotations.orValue({}))
    - name: state
      expression: string(variables.labels[?'sync.entigo.com/state'].orValue(''))
    - name: fanOut
      expression: string(variables.labels[?'sync.entigo.com/fan-out'].orValue(''))
    # What the request does to it
    - name: newLabels
      expression: dyn(object.object.metadata.?labels.orValue({}))
    - name: newAnnotations
      expression: dyn(object.object.metadata.?annotations.orValue({}))
    - name: changedFields
      expression: |-
        object.oldObject.filter(k, !(k in object.object) || object.object[k] != object.oldObject[k])
          + object.object.filter(k, !(k in object.oldObject))
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.newLabels) || variables.newLabels[k] != variables.labels[k])
          + variables.newLabels.filter(k, !(k in variables.labels))
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.newAnnotations) || variables.newAnnotations[k] != variables.annotations[k])
          + variables.newAnnotations.filter(k, !(k in variables.annotations))
    - name: bookkeeping
      expression: "['kubectl.kubernetes.io/last-applied-configuration', 'applyset.kubernetes.io/part-of']"
    # A tenant may lift the hold on a source, whichever tool manages it.
    - name: freeAnnotations
      expression: "variables.bookkeeping + (variables.state == 'full' ? ['sync.entigo.com/allow-deletion'] : [])"
    - name: edits
      expression: |-
        object.request.operation == 'UPDATE' && (
          variables.changedFields.exists(k, !(k in ['apiVersion', 'kind', 'metadata']))
            || variables.changedLabels.exists(k, !(k in variables.bookkeeping) && k != 'entigo.com/management-policy')
            || variables.changedAnnotations.exists(k, !(k in variables.freeAnnotations))
            || ('sync.entigo.com/workspace-object' in object.oldObject.metadata.?finalizers.orValue([]))
              != ('sync.entigo.com/workspace-object' in object.object.metadata.?finalizers.orValue([])))
    - name: judged
      expression: |-
        !variables.exempt && (object.request.operation == 'DELETE'
          ? !('sync.entigo.com/displaced' in variables.annotations
            || variables.state == 'observed' && 'sync.entigo.com/inherited' in variables.annotations)
          : variables.edits || 'entigo.com/management-policy' in variables.changedLabels)
    # The tool that manages it: '' for none, and for the Web UI
    - name: managedBy
      expression: string(variables.labels[?'app.kubernetes.io/managed-by'].orValue(''))
    - name: trackedBy
      expression: string(variables.annotations[?'argocd.argoproj.io/tracking-id'].orValue('')).split(':', 2)[0]
    - name: application
      expression: |-
        variables.trackedBy != '' ? variables.trackedBy :
        string(variables.labels[?'argocd.argoproj.io/instance'].orValue('')) != ''
          ? string(variables.labels[?'argocd.argoproj.io/instance'].orValue(''))
          : string(variables.annotations[?'argocd.argoproj.io/instance'].orValue(''))
    - name: helmRelease
      expression: |-
        string(variables.labels[?'helm.toolkit.fluxcd.io/name'].orValue('')) != ''
          ? string(variables.labels[?'helm.toolkit.fluxcd.io/name'].orValue(''))
          : string(variables.annotations[?'helm.toolkit.fluxcd.io/name'].orValue(''))
    - name: helmReleaseNamespace
      expression: |-
        string(variables.labels[?'helm.toolkit.fluxcd.io/namespace'].orValue('')) != ''
          ? string(variables.labels[?'helm.toolkit.fluxcd.io/namespace'].orValue(''))
          : string(variables.annotations[?'helm.toolkit.fluxcd.io/namespace'].orValue(''))
    - name: kustomization
      expression: |-
        string(variables.labels[?'kustomize.toolkit.fluxcd.io/name'].orValue('')) != ''
          ? string(variables.labels[?'kustomize.toolkit.fluxcd.io/name'].orValue(''))
          : string(variables.annotations[?'kustomize.toolkit.fluxcd.io/name'].orValue(''))
    - name: kustomizationNamespace
      expression: |-
        string(variables.labels[?'kustomize.toolkit.fluxcd.io/namespace'].orValue('')) != ''
          ? string(variables.labels[?'kustomize.toolkit.fluxcd.io/namespace'].orValue(''))
          : string(variables.annotations[?'kustomize.toolkit.fluxcd.io/namespace'].orValue(''))
    - name: release
      expression: string(variables.annotations[?'meta.helm.sh/release-name'].orValue(''))
    - name: releaseNamespace
      expression: string(variables.annotations[?'meta.helm.sh/release-namespace'].orValue(''))
    - name: by
      expression: variables.managedBy.lowerAscii()
    - name: tool
      expression: |-
        variables.by == 'entigo-web' ? ''
          : variables.application != '' || variables.by == 'argocd' ? 'Argo CD'
          : variables.kustomization != '' || variables.helmRelease != '' || variables.by == 'flux' ? 'Flux'
          : variables.release != '' || variables.by == 'helm' ? 'Helm'
          : variables.by == 'kustomize' || variables.by.startsWith('kustomize-') ? 'Kustomize'
          : variables.managedBy
    # Whether the syncer copied the tool's marks from the workspace, and no such tool deploys to the control plane
    - name: writers
      expression: dyn(object.oldObject.metadata.?managedFields.orValue([]))
    - name: managerMarks
      expression: |-
        ['app.kubernetes.io/managed-by', 'argocd.argoproj.io/tracking-id', 'argocd.argoproj.io/instance',
          'kustomize.toolkit.fluxcd.io/name', 'kustomize.toolkit.fluxcd.io/namespace',
          'helm.toolkit.fluxcd.io/name', 'helm.toolkit.fluxcd.io/namespace',
          'meta.helm.sh/release-name', 'meta.helm.sh/release-namespace']
    - name: adopted
      expression: |-
        variables.writers.exists(writer, writer.?manager.orValue('') == 'syncer'
          && ['f:labels', 'f:annotations'].exists(section, variables.managerMarks.exists(mark,
            writer.?fieldsV1[?'f:metadata'][?section][?('f:' + mark)].hasValue())))
          && !variables.writers.exists(writer,
            writer.?manager.orValue('') in ['argocd-controller', 'kustomize-controller', 'helm-controller', 'helm'])
    # The words of a denial. `source` is [kind, namespace, name].
    - name: source
      expression: |-
        variables.application.matches('^[^_]+_.') ? ['Application'] + variables.application.split('_', 2)
          : variables.tool == 'Argo CD' ? ['Application', '', variables.application]
          : variables.kustomization != '' ? ['Kustomization', variables.kustomizationNamespace, variables.kustomization]
          : variables.tool == 'Flux' ? ['HelmRelease', variables.helmReleaseNamespace, variables.helmRelease]
          : ['Release', variables.releaseNamespace, variables.release]
    # CEL cannot percent-encode, so a name that would need it is neither shown nor linked.
    - name: named
      expression: (variables.source[1] + ' ' + variables.source[2]).matches('^[-.~\\w]{0,253} [-.~\\w]{1,253}$')
    - name: path
      expression: "(variables.source[1] == '' ? '' : variables.source[1] + '/') + variables.source[2]"
    - name: manager
      expression: "variables.tool + (variables.named ? ' (' + variables.source[0] + ' ' + variables.path + ')' : '')"
    - name: link
      expression: |-
        !variables.named ? ''
          : variables.tool == 'Argo CD' && variables.argocdUrl != ''
            ? variables.argocdUrl.find('^.*[^/]') + '/applications/' + variables.path
          : variables.tool == 'Flux' && (variables.source[1] != '' || !variables.fluxUrlTemplate.contains('{namespace}'))
            ? variables.fluxUrlTemplate.replace('{kind}', variables.source[0])
                .replace('{namespace}', variables.source[1]).replace('{name}', variables.source[2])
          : ''
    - name: advice
      expression: |-
        'change it ' + (variables.tool in ['Argo CD', 'Flux'] ? 'in Git'
            : variables.tool == 'Helm' ? 'with helm upgrade'
            : variables.tool == 'Kustomize' ? 'in its kustomization'
            : 'there')
          + (variables.link == '' ? '' : ', see ' + variables.link)
    - name: managedMessage
      expression: |-
        variables.adopted
          ? 'this object was adopted from ' + variables.manager + ', whose changes in the workspace are undone: retire that, '
            + 'and take its marks off here, or label the object app.kubernetes.io/managed-by=entigo-web'
          : variables.manager + ' manages this object: ' + variables.advice
    - name: unlistedMessage
      expression: |-
        'this object is a read-only mirror, and ' + object.request.userInfo.username + " is not among the syncer's users: "
          + "if it is an operator's, add it to syncerUsers, or its group to syncerGroups"
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: syncer-ownership-json-warning
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  validationActions: [Warn]
  # The payload is `object`, and has the fields request, object and oldObject.
  evaluation:
    mode: JSON
  validations:
    - expression: >-
        !(variables.state == 'full' && variables.fanOut == '' && variables.tool != ''
        && variables.kubectl && !(variables.kubectlAction.lowerAscii() in ['allow', 'deny'])
        && variables.judged)
      messageExpression: variables.managedMessage
  variables:
    # Settings
    - name: argocdUrl
      expression: '""'
    - name: fluxUrlTemplate
      expression: '""'
    - name: kubectlAction
      expression: '"Warn"'
    - name: syncerGroups
      expression: '[]'
    - name: syncerUsers
      expression: '["system:serviceaccount:syncer-system:syncer"]'
    - name: systemUsers
      expression: '["system:serviceaccount:kube-system:namespace-controller","system:serviceaccount:kube-system:generic-garbage-collector","system:kube-controller-manager"]'
    - name: webUiGroups
      expression: '[]'
    - name: webUiUsers
      expression: '["entigo-web"]'
    # The client
    - name: exempt
      expression: |-
        object.request.userInfo.username in variables.syncerUsers + variables.systemUsers + ['system:apiserver']
          || object.request.userInfo.?groups.orValue([]).exists(group, group in variables.syncerGroups)
    - name: webUi
      expression: |-
        object.request.userInfo.username in variables.webUiUsers
          || object.request.userInfo.?groups.orValue([]).exists(group, group in variables.webUiGroups)
    - name: kubectl
      expression: |-
        !variables.webUi && object.request.operation == 'UPDATE'
          && string(object.request.?options.?fieldManager.orValue('')).startsWith('kubectl')
    - name: unlistedSyncer
      expression: |-
        !variables.webUi && object.request.operation == 'UPDATE'
          && string(object.request.?options.?fieldManager.orValue('')) == 'syncer'
    # The object as it was before the request
    - name: labels
      expression: dyn(object.oldObject.metadata.?labels.orValue({}))
    - name: annotations
      expression: dyn(object.oldObject.metadata.?annotations.orValue({}))
    - name: state
      expression: string(variables.labels[?'sync.entigo.com/state'].orValue(''))
    - name: fanOut
      expression: string(variables.labels[?'sync.entigo.com/fan-out'].orValue(''))
    # What the request does to it
    - name: newLabels
      expression: dyn(object.object.metadata.?labels.orValue({}))
    - name: newAnnotations
      expression: dyn(object.object.metadata.?annotations.orValue({}))
    - name: changedFields
      expression: |-
        object.oldObject.filter(k, !(k in object.object) || object.object[k] != object.oldObject[k])
          + object.object.filter(k, !(k in object.oldObject))
    - name: changedLabels
      expression: |-
        variables.labels.filter(k, !(k in variables.newLabels) || variables.newLabels[k] != variables.labels[k])
          + variables.newLabels.filter(k, !(k in variables.labels))
    - name: changedAnnotations
      expression: |-
        variables.annotations.filter(k, !(k in variables.newAnnotations) || variables.newAnnotations[k] != variables.annotations[k])
          + variables.newAnnotations.filter(k, !(k in variables.annotations))
    - name: bookkeeping
      expression: "['kubectl.kubernetes.io/last-applied-configuration', 'applyset.kubernetes.io/part-of']"
    # A tenant may lift the hold on a source, whichever tool manages it.
    - name: freeAnnotations
      expression: "variables.bookkeeping + (variables.state == 'full' ? ['sync.entigo.com/allow-deletion'] : [])"
    - name: edits
      expression: |-
        object.request.operation == 'UPDATE' && (
          variables.changedFields.exists(k, !(k in ['apiVersion', 'kind', 'metadata']))
            || variables.changedLabels.exists(k, !(k in variables.bookkeeping) && k != 'entigo.com/management-policy')
            || variables.changedAnnotations.exists(k, !(k in variables.freeAnnotations))
            || ('sync.entigo.com/workspace-object' in object.oldObject.metadata.?finalizers.orValue([]))
              != ('sync.entigo.com/workspace-object' in object.object.metadata.?finalizers.orValue([])))
    - name: judged
      expression: |-
        !variables.exempt && (object.request.operation == 'DELETE'
          ? !('sync.entigo.com/displaced' in variables.annotations
            || variables.state == 'observed' && 'sync.entigo.com/inherited' in variables.annotations)
          : variables.edits || 'entigo.com/management-policy' in variables.changedLabels)
    # The tool that manages it: '' for none, and for the Web UI
    - name: managedBy
      expression: string(variables.labels[?'app.kubernetes.io/managed-by'].orValue(''))
    - name: trackedBy
      expression: string(variables.annotations[?'argocd.argoproj.io/tracking-id'].orValue('')).split(':', 2)[0]
    - name: application
      expression: |-
        variables.trackedBy != '' ? variables.trackedBy :
        string(variables.labels[?'argocd.argoproj.io/instance'].orValue('')) != ''
          ? string(variables.labels[?'argocd.argoproj.io/instance'].orValue(''))
          : string(variables.annotations[?'argocd.argoproj.io/instance'].orValue(''))
    - name: helmRelease
      expression: |-
        string(variables.labels[?'helm.toolkit.fluxcd.io/name'].orValue('')) != ''
          ? string(variables.labels[?'helm.toolkit.fluxcd.io/name'].orValue(''))
          : string(variables.annotations[?'helm.toolkit.fluxcd.io/name'].orValue(''))
    - name: helmReleaseNamespace
      expression: |-
        string(variables.labels[?'helm.toolkit.fluxcd.io/namespace'].orValue('')) != ''
          ? string(variables.labels[?'helm.toolkit.fluxcd.io/namespace'].orValue(''))
          : string(variables.annotations[?'helm.toolkit.fluxcd.io/namespace'].orValue(''))
    - name: kustomization
      expression: |-
        string(variables.labels[?'kustomize.toolkit.fluxcd.io/name'].orValue('')) != ''
          ? string(variables.labels[?'kustomize.toolkit.fluxcd.io/name'].orValue(''))
          : string(variables.annotations[?'kustomize.toolkit.fluxcd.io/name'].orValue(''))
    - name: kustomizationNamespace
      expression: |-
        string(variables.labels[?'kustomize.toolkit.fluxcd.io/namespace'].orValue('')) != ''
          ? string(variables.labels[?'kustomize.toolkit.fluxcd.io/namespace'].orValue(''))
          : string(variables.annotations[?'kustomize.toolkit.fluxcd.io/namespace'].orValue(''))
    - name: release
      expression: string(variables.annotations[?'meta.helm.sh/release-name'].orValue(''))
    - name: releaseNamespace
      expression: string(variables.annotations[?'meta.helm.sh/release-namespace'].orValue(''))
    - name: by
      expression: variables.managedBy.lowerAscii()
    - name: tool
      expression: |-
        variables.by == 'entigo-web' ? ''
          : variables.application != '' || variables.by == 'argocd' ? 'Argo CD'
          : variables.kustomization != '' || variables.helmRelease != '' || variables.by == 'flux' ? 'Flux'
          : variables.release != '' || variables.by == 'helm' ? 'Helm'
          : variables.by == 'kustomize' || variables.by.startsWith('kustomize-') ? 'Kustomize'
          : variables.managedBy
    # Whether the syncer copied the tool's marks from the workspace, and no such tool deploys to the control plane
    - name: writers
      expression: dyn(object.oldObject.metadata.?managedFields.orValue([]))
    - name: managerMarks
      expression: |-
        ['app.kubernetes.io/managed-by', 'argocd.argoproj.io/tracking-id', 'argocd.argoproj.io/instance',
          'kustomize.toolkit.fluxcd.io/name', 'kustomize.toolkit.fluxcd.io/namespace',
          'helm.toolkit.fluxcd.io/name', 'helm.toolkit.fluxcd.io/namespace',
          'meta.helm.sh/release-name', 'meta.helm.sh/release-namespace']
    - name: adopted
      expression: |-
        variables.writers.exists(writer, writer.?manager.orValue('') == 'syncer'
          && ['f:labels', 'f:annotations'].exists(section, variables.managerMarks.exists(mark,
            writer.?fieldsV1[?'f:metadata'][?section][?('f:' + mark)].hasValue())))
          && !variables.writers.exists(writer,
            writer.?manager.orValue('') in ['argocd-controller', 'kustomize-controller', 'helm-controller', 'helm'])
    # The words of a denial. `source` is [kind, namespace, name].
    - name: source
      expression: |-
        variables.application.matches('^[^_]+_.') ? ['Application'] + variables.application.split('_', 2)
          : variables.tool == 'Argo CD' ? ['Application', '', variables.application]
          : variables.kustomization != '' ? ['Kustomization', variables.kustomizationNamespace, variables.kustomization]
          : variables.tool == 'Flux' ? ['HelmRelease', variables.helmReleaseNamespace, variables.helmRelease]
          : ['Release', variables.releaseNamespace, variables.release]
    # CEL cannot percent-encode, so a name that would need it is neither shown nor linked.
    - name: named
      expression: (variables.source[1] + ' ' + variables.source[2]).matches('^[-.~\\w]{0,253} [-.~\\w]{1,253}$')
    - name: path
      expression: "(variables.source[1] == '' ? '' : variables.source[1] + '/') + variables.source[2]"
    - name: manager
      expression: "variables.tool + (variables.named ? ' (' + variables.source[0] + ' ' + variables.path + ')' : '')"
    - name: link
      expression: |-
        !variables.named ? ''
          : variables.tool == 'Argo CD' && variables.argocdUrl != ''
            ? variables.argocdUrl.find('^.*[^/]') + '/applications/' + variables.path
          : variables.tool == 'Flux' && (variables.source[1] != '' || !variables.fluxUrlTemplate.contains('{namespace}'))
            ? variables.fluxUrlTemplate.replace('{kind}', variables.source[0])
                .replace('{namespace}', variables.source[1]).replace('{name}', variables.source[2])
          : ''
    - name: advice
      expression: |-
        'change it ' + (variables.tool in ['Argo CD', 'Flux'] ? 'in Git'
            : variables.tool == 'Helm' ? 'with helm upgrade'
            : variables.tool == 'Kustomize' ? 'in its kustomization'
            : 'there')
          + (variables.link == '' ? '' : ', see ' + variables.link)
    - name: managedMessage
      expression: |-
        variables.adopted
          ? 'this object was adopted from ' + variables.manager + ', whose changes in the workspace are undone: retire that, '
            + 'and take its marks off here, or label the object app.kubernetes.io/managed-by=entigo-web'
          : variables.manager + ' manages this object: ' + variables.advice
    - name: unlistedMessage
      expression: |-
        'this object is a read-only mirror, and ' + object.request.userInfo.username + " is not among the syncer's users: "
          + "if it is an operator's, add it to syncerUsers, or its group to syncerGroups"
