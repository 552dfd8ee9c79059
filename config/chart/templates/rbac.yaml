{{/* A role and its binding to the operator. Takes root, name, body and, for a Role, namespace. */}}
{{- define "syncer.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "syncer.grant.metadata" . }}
{{ .body | trim }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "syncer.grant.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "syncer.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "syncer.grant.metadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "syncer.labels" .root | nindent 4 }}
    {{- /* A policy that syncs RBAC kinds must not carry the operator's own rights to the other cluster. */}}
    sync.entigo.com/ignore: "true"
{{- end }}

{{- define "syncer.rules.cluster" -}}
rules:
  - {apiGroups: [sync.entigo.com], resources: [syncpolicies], verbs: [get, list, watch, patch]}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicies/status], verbs: [patch]}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicysets, syncfanouts], verbs: [get, list, watch{{ if eq .Values.layout "hub" }}, patch{{ end }}]}
  {{- if eq .Values.layout "hub" }}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicysets/status, syncfanouts/status], verbs: [patch]}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicies], verbs: [create, update, delete]}
  - {apiGroups: [sync.entigo.com], resources: [syncreports], verbs: [create, patch, delete]}
  {{- end }}
  {{- if .Values.rbac.repeatEvents }}
  - {apiGroups: [""], resources: [events], verbs: {{ eq .Values.layout "hub" | ternary "[get, create, patch]" "[list, watch]" }}}
  {{- end }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if ne .Values.layout "hub" }}
  # Tells whether the protection policy is installed.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch]
  {{- end }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch{{ if .Values.rbac.createNamespaces }}, create{{ end }}{{ if .Values.rbac.labelNamespaces }}, patch{{ end }}]}
  # Tells a kind that is being removed from objects that are being deleted.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- if .Values.rbac.publishCRDs }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: {{ eq .Values.layout "hub" | ternary "[create, update]" "[list, watch]" }}
  {{- end }}
{{- end }}

{{- define "syncer.rules.own" -}}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch{{ if .Values.rbac.renewTokens }}, patch{{ end }}]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
{{- end }}

{{- define "syncer.rules.kinds" -}}
{{- $hub := eq .Values.layout "hub" -}}
rules:
  {{- range .Values.rbac.kinds }}
  - apiGroups: [{{ quote .apiGroup }}]
    resources: {{ toJson .resources }}
    verbs: [get, list, watch{{ if or $hub (not .observeOnly) }}, create, patch, delete{{ end }}{{ if $hub }}, update{{ end }}]
  {{- if and .escalate (or $hub (not .observeOnly)) }}
  {{- range .resources }}
  {{- $verb := hasSuffix "bindings" . | ternary "bind" "escalate" }}
  {{- $roles := eq . "rolebindings" | ternary "roles, clusterroles" (replace "binding" "" .) }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [{{ $roles }}], verbs: [{{ $verb }}]}
  {{- end }}
  {{- end }}
  {{- if $hub }}
  - apiGroups: [{{ quote .apiGroup }}]
    resources:
      {{- range .resources }}
      - {{ . }}/status
      {{- end }}
    verbs: [update]
  {{- end }}
  {{- end }}
  {{- if and $hub .Values.rbac.readCredentials }}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
  {{- end }}
{{- end }}

{{- define "syncer.rules.aggregated" -}}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {sync.entigo.com/aggregate-to-syncer: "true"}
{{- end }}

{{- if and .Values.operator.enabled .Values.rbac.create }}
{{- $name := include "syncer.name" . }}
{{- include "syncer.grant" (dict "root" . "name" $name "body" (include "syncer.rules.cluster" .)) }}
---
{{ include "syncer.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "body" (include "syncer.rules.own" .)) }}
---
{{ include "syncer.grant" (dict "root" . "name" (print $name "-aggregated") "body" (include "syncer.rules.aggregated" .)) }}
{{- $kinds := include "syncer.rules.kinds" . }}
{{- if (fromYaml $kinds).rules }}
{{- range .Values.rbac.namespaces | default (list "") }}
---
{{ include "syncer.grant" (dict "root" $ "name" (print $name "-kinds") "namespace" . "body" $kinds) }}
{{- end }}
{{- end }}
{{- end }}
