{{/* Short enough to take a shard's name or "-webhook" and remain a Service's name. */}}
{{- define "syncer.name" -}}
{{- contains "syncer" .Release.Name | ternary .Release.Name (print .Release.Name "-syncer") | trunc 42 | trimSuffix "-" -}}
{{- end -}}

{{- define "syncer.labels" -}}
app.kubernetes.io/name: syncer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The metadata of a namespaced object. Takes root, name and, optionally, labels. */}}
{{- define "syncer.metadata" -}}
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "syncer.labels" .root | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end -}}

{{/* The labels that select one Deployment's pods. Takes root and labels. */}}
{{- define "syncer.selector" -}}
{{ include "syncer.labels" .root }}
{{ toYaml .labels }}
{{- end -}}

{{/*
A Deployment under the restricted Pod Security Standard, with its Service and disruption budget.
Takes root, name, labels, replicas, port (name, service, container), container and pod.
*/}}
{{- define "syncer.workload" -}}
{{- $pods := .root.Values.pods -}}
{{- $image := .root.Values.image -}}
{{- $version := $image.digest | empty | ternary (print ":" ($image.tag | default .root.Chart.AppVersion)) (print "@" $image.digest) -}}
apiVersion: apps/v1
kind: Deployment
{{ include "syncer.metadata" . }}
spec:
  replicas: {{ .replicas }}
  selector:
    matchLabels:
      {{- include "syncer.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "syncer.selector" . | fromYaml) ($pods.labels | default dict) | toYaml | nindent 8 }}
      {{- with $pods.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- toYaml .pod | nindent 6 }}
      # Service links would set SYNCER_* variables, which the binary reads as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- with $pods.runAsUser }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: syncer
          image: {{ print $image.repository $version | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          {{- toYaml .container | nindent 10 }}
          ports:
            - {name: {{ .port.name }}, containerPort: {{ .port.container }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "syncer.selector" . | nindent 14 }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $pods "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
{{ include "syncer.metadata" . }}
spec:
  selector:
    {{- include "syncer.selector" . | nindent 4 }}
  ports:
    - {name: {{ .port.name }}, port: {{ .port.service }}, targetPort: {{ .port.name }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "syncer.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "syncer.selector" . | nindent 6 }}
{{- end -}}

{{/* The ownership values as JSON, with a hub's own ServiceAccount among the syncer's users. */}}
{{- define "syncer.ownership" -}}
{{- $settings := deepCopy .Values.ownership -}}
{{- $_ := set $settings "syncerGroups" ($settings.syncerGroups | default list) -}}
{{- if and .Values.operator.enabled (eq .Values.layout "hub") -}}
{{- $own := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "syncer.name" .) -}}
{{- $_ := set $settings "syncerUsers" (append $settings.syncerUsers $own | uniq) -}}
{{- end -}}
{{- toRawJson $settings -}}
{{- end -}}

{{/* Not empty if the ownership rules are installed as admission policies. */}}
{{- define "syncer.hasAdmission" -}}
{{- $chosen := (.Values.admission).enabled -}}
{{- $hasOther := or (.Values.kyverno).admission (and .Values.webhook.enabled .Values.webhook.register) -}}
{{- $byDefault := and .Values.operator.enabled (eq .Values.layout "hub") (not $hasOther) -}}
{{- if or $chosen (and (kindIs "invalid" $chosen) $byDefault) }}true{{ end -}}
{{- end -}}

{{/* Not empty if the protection policy is installed. */}}
{{- define "syncer.hasProtection" -}}
{{- $chosen := (.Values.protection).enabled -}}
{{- $byDefault := and .Values.operator.enabled (eq .Values.layout "agent") -}}
{{- if or $chosen (and (kindIs "invalid" $chosen) $byDefault) }}true{{ end -}}
{{- end -}}

{{/* Only objects that the syncer holds ever reach a policy or the webhook. */}}
{{- define "syncer.heldObjects" -}}
objectSelector:
  matchExpressions:
    - {key: sync.entigo.com/state, operator: Exists}
{{- end -}}
