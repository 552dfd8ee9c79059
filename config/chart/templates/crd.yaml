{{- if and .Values.operator.enabled .Values.crd.install }}
{{- $base := .Files.Get "files/crds/kustomization.yaml" | fromYaml }}
{{- range $base.resources }}
{{- $crd := $.Files.Get (print "files/crds/" .) | fromYaml }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $base.commonAnnotations)) | toYaml }}
{{- end }}
{{- end }}
