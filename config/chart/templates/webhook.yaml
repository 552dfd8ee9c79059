{{- define "syncer.webhook.container" -}}
{{- $settings := include "syncer.ownership" . | fromJson -}}
args:
  - webhook
  - --listen={{ .Values.pods.listenAddress }}:8443
  - --tls-cert=/tls/tls.crt
  - --tls-key=/tls/tls.key
  - --shutdown-delay=5
  - --log-format={{ .Values.logFormat }}
  - {{ print "--syncer-users=" (join "," $settings.syncerUsers) | quote }}
  {{- with $settings.syncerGroups }}
  - {{ print "--syncer-groups=" (join "," .) | quote }}
  {{- end }}
  - {{ print "--system-users=" (join "," $settings.systemUsers) | quote }}
  - {{ print "--web-ui-users=" (join "," $settings.webUiUsers) | quote }}
  - {{ print "--web-ui-groups=" (join "," $settings.webUiGroups) | quote }}
  - --kubectl-action={{ $settings.kubectlAction }}
  {{- with $settings.argocdUrl }}
  - {{ print "--argocd-url=" . | quote }}
  {{- end }}
  {{- with $settings.fluxUrlTemplate }}
  - {{ print "--flux-url-template=" . | quote }}
  {{- end }}
readinessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, timeoutSeconds: 5}
resources: {{ toJson .Values.webhook.resources }}
volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $webhook := .Values.webhook }}
{{- $name := print (include "syncer.name" .) "-webhook" }}
{{- $secret := $webhook.tlsSecretName | default (print $name "-tls") }}
{{- include "syncer.workload" (dict
  "root" . "name" $name "replicas" $webhook.replicas
  "labels" (dict "app.kubernetes.io/component" "webhook")
  "port" (dict "name" "https" "service" 443 "container" 8443)
  "container" (include "syncer.webhook.container" . | fromYaml)
  "pod" (dict "automountServiceAccountToken" false
    "volumes" (list (dict "name" "tls" "secret" (dict "secretName" $secret))))) }}
{{- if not $webhook.tlsSecretName }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "syncer.metadata" (dict "root" . "name" (print $name "-root")) }}
spec:
  selfSigned: {}
---
# A lasting authority, so that the API server trusts the old and the new certificate during a renewal.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "syncer.metadata" (dict "root" . "name" (print $name "-ca")) }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  secretName: {{ $name }}-ca
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "syncer.metadata" (dict "root" . "name" $name) }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "syncer.metadata" (dict "root" . "name" $name) }}
spec:
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
    {{- with $webhook.url }}
    - {{ (urlParse .).hostname | quote }}
    {{- end }}
  privateKey: {algorithm: ECDSA}
  secretName: {{ $secret }}
  issuerRef: {name: {{ $name }}}
{{- end }}
{{- if $webhook.register }}
{{- if and $webhook.tlsSecretName (not $webhook.caBundle) (not $webhook.url) }}
{{- fail "webhook.tlsSecretName needs webhook.caBundle, or the API server cannot trust the webhook" }}
{{- end }}
{{- $settings := include "syncer.ownership" . | fromJson }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "syncer.name" . }}-ownership
  labels:
    {{- include "syncer.labels" . | nindent 4 }}
  {{- if not $webhook.tlsSecretName }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: ownership.sync.entigo.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    failurePolicy: {{ $webhook.failurePolicy }}
    clientConfig:
      {{- with $webhook.url }}
      url: {{ quote . }}
      {{- else }}
      service: {name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}, path: /validate}
      {{- end }}
      {{- with $webhook.caBundle }}
      caBundle: {{ b64enc . }}
      {{- end }}
    {{- include "syncer.heldObjects" . | nindent 4 }}
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: [UPDATE, DELETE]}
    # Syncing and the deletion of namespaces go on while the webhook is down.
    matchConditions:
      - name: not-exempt
        expression: >-
          !(request.userInfo.username in {{ concat $settings.syncerUsers $settings.systemUsers (list "system:apiserver") | toRawJson }})
          {{- with $settings.syncerGroups }}
          && !request.userInfo.?groups.orValue([]).exists(group, group in {{ toRawJson . }})
          {{- end }}
{{- end }}
{{- end }}
