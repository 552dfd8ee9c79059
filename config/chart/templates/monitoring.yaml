{{- $metadata := dict "root" . "name" (include "syncer.name" .) "labels" .Values.monitoring.labels }}
{{- if and .Values.operator.enabled .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "syncer.metadata" $metadata }}
spec:
  selector:
    matchLabels:
      {{- include "syncer.labels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.monitoring.interval }}}
{{- end }}
{{- if and .Values.operator.enabled .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "syncer.metadata" $metadata }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
