{{- define "syncer.operator.container" -}}
{{- $operator := .root.Values.operator -}}
args:
  - run
  - --namespace={{ .root.Release.Namespace }}
  - --listen={{ .root.Values.pods.listenAddress }}:8080
  # Also with one replica: a rolling update runs two for a moment.
  - --leader-elect
  - --log-format={{ .root.Values.logFormat }}
  {{- with .shard.policySelector }}
  - {{ print "--policy-selector=" . | quote }}
  {{- end }}
  {{- with $operator.concurrency }}
  - --concurrency={{ int . }}
  {{- end }}
  {{- if $operator.allowKubeconfigExec }}
  - --allow-kubeconfig-exec
  {{- end }}
readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
resources: {{ mergeOverwrite (deepCopy ($operator.resources | default dict)) (.shard.resources | default dict) | toJson }}
{{- with $operator.env }}
env: {{ toJson . }}
{{- end }}
{{- with $operator.volumeMounts }}
volumeMounts: {{ toJson . }}
{{- end }}
{{- end }}

{{- if .Values.operator.enabled }}
{{- $name := include "syncer.name" . }}
{{- $pod := dict "serviceAccountName" $name }}
{{- with .Values.operator.volumes }}
{{- $_ := set $pod "volumes" . }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "syncer.metadata" (dict "root" . "name" $name) }}
  {{- with .Values.operator.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $taken := list "webhook" }}
{{- range $shard := .Values.operator.shards | default (list dict) }}
{{- if has $shard.name $taken }}
{{- fail (printf "operator.shards: the name %q is taken; give each shard a name of its own" $shard.name) }}
{{- end }}
{{- $taken = append $taken $shard.name }}
---
{{ include "syncer.workload" (dict
  "root" $ "name" (list $name $shard.name | compact | join "-") "replicas" $.Values.operator.replicas
  "labels" (dict "app.kubernetes.io/component" "operator" "sync.entigo.com/shard" ($shard.name | default "all"))
  "port" (dict "name" "http" "service" 8080 "container" 8080)
  "container" (include "syncer.operator.container" (dict "root" $ "shard" $shard) | fromYaml)
  "pod" $pod) }}
{{- end }}
{{- end }}
