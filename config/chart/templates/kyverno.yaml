{{- /* The ownership rules for Kyverno, made of the admission policies' CEL. */}}

{{/* Takes root, name, action and validations, and for admission failurePolicy and operations. */}}
{{- define "syncer.kyvernoPolicy" -}}
{{- $rules := printf "validations:%s\nvariables:%s" (nindent 2 .validations) (include "syncer.cel.variables" .root | nindent 2) -}}
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- include "syncer.labels" .root | nindent 4 }}
spec:
  validationActions: [{{ .action }}]
  {{- if .operations }}
  failurePolicy: {{ .failurePolicy }}
  # A background scan has no request to judge.
  evaluation:
    background: {enabled: false}
  matchConstraints:
    {{- include "syncer.heldObjects" . | nindent 4 }}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: {{ toJson .operations }}}
  {{- else }}
  # The payload is `object`, and has the fields request, object and oldObject.
  evaluation:
    mode: JSON
  {{- $rules = regexReplaceAll `\b(request|object|oldObject)(\.[a-z?]|\[k\])` $rules "object.${1}${2}" }}
  {{- $rules = regexReplaceAll ` in (object|oldObject)\)` $rules " in object.${1})" }}
  {{- end }}
  {{- regexReplaceAll `(?m)^ +$` (nindent 2 $rules) "" }}
{{- end }}

{{- $name := print (include "syncer.name" .) "-ownership" }}
{{- $deny := dict "root" . "action" "Deny" "validations" (include "syncer.cel.denials" .) }}
{{- $warn := dict "root" . "action" "Warn" "validations" (include "syncer.cel.warnings" .) }}
{{- if (.Values.kyverno).admission }}
---
{{ include "syncer.kyvernoPolicy" (merge (dict "name" $name "failurePolicy" "Fail" "operations" (list "UPDATE" "DELETE")) $deny) }}
---
{{ include "syncer.kyvernoPolicy" (merge (dict "name" (print $name "-warning") "failurePolicy" "Ignore" "operations" (list "UPDATE")) $warn) }}
{{- end }}
{{- if (.Values.kyverno).json }}
---
{{ include "syncer.kyvernoPolicy" (merge (dict "name" (print $name "-json")) $deny) }}
---
{{ include "syncer.kyvernoPolicy" (merge (dict "name" (print $name "-json-warning")) $warn) }}
{{- end }}
