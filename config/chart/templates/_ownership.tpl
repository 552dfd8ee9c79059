{{/*
The ownership rules' vocabulary in CEL. src/ownership is the same in Rust, and src/ownership/cases.rs holds
the two to one answer. A variable is evaluated only when used, so `judged`, which compares the objects, comes last.
*/}}

{{- define "syncer.cel.label" }}string(variables.labels[?'{{ . }}'].orValue('')){{ end }}
{{- define "syncer.cel.annotation" }}string(variables.annotations[?'{{ . }}'].orValue('')){{ end }}

{{/* The label with this key, else the annotation, else ''. */}}
{{- define "syncer.cel.mark" -}}
{{ include "syncer.cel.label" . }} != ''
  ? {{ include "syncer.cel.label" . }}
  : {{ include "syncer.cel.annotation" . }}
{{- end }}

{{/* The keys whose values differ between two maps. */}}
{{- define "syncer.cel.changedKeys" -}}
{{ .old }}.filter(k, !(k in {{ .new }}) || {{ .new }}[k] != {{ .old }}[k])
  + {{ .new }}.filter(k, !(k in {{ .old }}))
{{- end }}

{{- define "syncer.cel.variables" -}}
# Settings
{{- range $name, $value := include "syncer.ownership" . | fromJson }}
- name: {{ $name }}
  expression: {{ toRawJson $value | toYaml }}
{{- end }}

# The client
- name: exempt
  expression: |-
    request.userInfo.username in variables.syncerUsers + variables.systemUsers + ['system:apiserver']
      || request.userInfo.?groups.orValue([]).exists(group, group in variables.syncerGroups)
- name: webUi
  expression: |-
    request.userInfo.username in variables.webUiUsers
      || request.userInfo.?groups.orValue([]).exists(group, group in variables.webUiGroups)
- name: kubectl
  expression: |-
    !variables.webUi && request.operation == 'UPDATE'
      && string(request.?options.?fieldManager.orValue('')).startsWith('kubectl')
- name: unlistedSyncer
  expression: |-
    !variables.webUi && request.operation == 'UPDATE'
      && string(request.?options.?fieldManager.orValue('')) == 'syncer'

# The object as it was before the request
- name: labels
  expression: dyn(oldObject.metadata.?labels.orValue({}))
- name: annotations
  expression: dyn(oldObject.metadata.?annotations.orValue({}))
- name: state
  expression: {{ include "syncer.cel.label" "sync.entigo.com/state" }}
- name: fanOut
  expression: {{ include "syncer.cel.label" "sync.entigo.com/fan-out" }}

# What the request does to it
- name: newLabels
  expression: dyn(object.metadata.?labels.orValue({}))
- name: newAnnotations
  expression: dyn(object.metadata.?annotations.orValue({}))
- name: changedFields
  expression: |-
    {{- include "syncer.cel.changedKeys" (dict "old" "oldObject" "new" "object") | nindent 4 }}
- name: changedLabels
  expression: |-
    {{- include "syncer.cel.changedKeys" (dict "old" "variables.labels" "new" "variables.newLabels") | nindent 4 }}
- name: changedAnnotations
  expression: |-
    {{- include "syncer.cel.changedKeys" (dict "old" "variables.annotations" "new" "variables.newAnnotations") | nindent 4 }}
- name: bookkeeping
  expression: "['kubectl.kubernetes.io/last-applied-configuration', 'applyset.kubernetes.io/part-of']"
# A tenant may lift the hold on a source, whichever tool manages it.
- name: freeAnnotations
  expression: "variables.bookkeeping + (variables.state == 'full' ? ['sync.entigo.com/allow-deletion'] : [])"
- name: edits
  expression: |-
    request.operation == 'UPDATE' && (
      variables.changedFields.exists(k, !(k in ['apiVersion', 'kind', 'metadata']))
        || variables.changedLabels.exists(k, !(k in variables.bookkeeping) && k != 'entigo.com/management-policy')
        || variables.changedAnnotations.exists(k, !(k in variables.freeAnnotations))
        || ('sync.entigo.com/workspace-object' in oldObject.metadata.?finalizers.orValue([]))
          != ('sync.entigo.com/workspace-object' in object.metadata.?finalizers.orValue([])))
- name: judged
  expression: |-
    !variables.exempt && (request.operation == 'DELETE'
      ? !('sync.entigo.com/displaced' in variables.annotations
        || variables.state == 'observed' && 'sync.entigo.com/inherited' in variables.annotations)
      : variables.edits || 'entigo.com/management-policy' in variables.changedLabels)

# The tool that manages it: '' for none, and for the Web UI
- name: managedBy
  expression: {{ include "syncer.cel.label" "app.kubernetes.io/managed-by" }}
- name: trackedBy
  expression: {{ include "syncer.cel.annotation" "argocd.argoproj.io/tracking-id" }}.split(':', 2)[0]
- name: application
  expression: |-
    variables.trackedBy != '' ? variables.trackedBy :
    {{- include "syncer.cel.mark" "argocd.argoproj.io/instance" | nindent 4 }}
{{- range $name, $controller := dict "kustomization" "kustomize" "helmRelease" "helm" }}
- name: {{ $name }}
  expression: |-
    {{- include "syncer.cel.mark" (print $controller ".toolkit.fluxcd.io/name") | nindent 4 }}
- name: {{ $name }}Namespace
  expression: |-
    {{- include "syncer.cel.mark" (print $controller ".toolkit.fluxcd.io/namespace") | nindent 4 }}
{{- end }}
- name: release
  expression: {{ include "syncer.cel.annotation" "meta.helm.sh/release-name" }}
- name: releaseNamespace
  expression: {{ include "syncer.cel.annotation" "meta.helm.sh/release-namespace" }}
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
  expression: dyn(oldObject.metadata.?managedFields.orValue([]))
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
    'this object is a read-only mirror, and ' + request.userInfo.username + " is not among the syncer's users: "
      + "if it is an operator's, add it to syncerUsers, or its group to syncerGroups"
{{- end -}}

{{/* A policy and its binding. Takes root, name, action, failurePolicy, operations and validations. */}}
{{- define "syncer.admissionPolicy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- include "syncer.labels" .root | nindent 4 }}
spec:
  failurePolicy: {{ .failurePolicy }}
  matchConstraints:
    {{- include "syncer.heldObjects" . | nindent 4 }}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: {{ toJson .operations }}}
  validations:
    {{- .validations | nindent 4 }}
  variables:
    {{- include "syncer.cel.variables" .root | nindent 4 | replace "\n    \n" "\n\n" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels:
    {{- include "syncer.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [{{ .action }}]
{{- end -}}
