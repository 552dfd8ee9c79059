{{- /* Deleting the CRD would delete every policy, so each tool that could is told to keep it. */}}
{{- define "syncer.kept" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{- if and .Values.operator.enabled .Values.crd.install }}
{{- range list "syncpolicy" "syncpolicyset" "syncreport" }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" .) | fromYaml }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (include "syncer.kept" $ | fromYaml))) | toYaml }}
{{- end }}
{{- end }}
