# Rendered from config/chart by config/render.sh. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: syncer-webhook
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: webhook
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: syncer
      app.kubernetes.io/instance: "syncer"
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: Service
metadata:
  name: syncer-webhook
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: syncer-webhook
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: webhook
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: syncer
      app.kubernetes.io/instance: "syncer"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: syncer
        app.kubernetes.io/name: syncer
    spec:
      automountServiceAccountToken: false
      volumes:
      - name: tls
        secret:
          secretName: syncer-webhook-tls
      # Service links would set SYNCER_* variables, which the binary reads as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: syncer
          image: "syncer:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
          - webhook
          - --listen=0.0.0.0:8443
          - --tls-cert=/tls/tls.crt
          - --tls-key=/tls/tls.key
          - --shutdown-delay=5
          - --log-format=json
          - --syncer-users=system:serviceaccount:syncer-system:syncer
          - --system-users=system:serviceaccount:kube-system:namespace-controller,system:serviceaccount:kube-system:generic-garbage-collector,system:kube-controller-manager
          - --web-ui-users=entigo-web
          - --web-ui-groups=
          - --kubectl-action=Warn
          livenessProbe:
            httpGet:
              path: /healthz
              port: https
              scheme: HTTPS
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz
              port: https
              scheme: HTTPS
            periodSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
          - mountPath: /tls
            name: tls
            readOnly: true
          ports:
            - {name: https, containerPort: 8443}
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
              app.kubernetes.io/name: syncer
              app.kubernetes.io/instance: "syncer"
              app.kubernetes.io/component: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: syncer-ownership
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
  annotations:
    cert-manager.io/inject-ca-from: syncer-system/syncer-webhook
webhooks:
  - name: ownership.sync.entigo.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    failurePolicy: Fail
    clientConfig:
      service: {name: syncer-webhook, namespace: "syncer-system", path: /validate}
    objectSelector:
      matchExpressions:
        - {key: sync.entigo.com/state, operator: Exists}
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: [UPDATE, DELETE]}
    # Syncing and the deletion of namespaces go on while the webhook is down.
    matchConditions:
      - name: not-exempt
        expression: >-
          !(request.userInfo.username in ["system:serviceaccount:syncer-system:syncer","system:serviceaccount:kube-system:namespace-controller","system:serviceaccount:kube-system:generic-garbage-collector","system:kube-controller-manager","system:apiserver"])
---
# A lasting authority, so that the API server trusts the old and the new certificate during a renewal.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: syncer-webhook-ca
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  isCA: true
  commonName: syncer-webhook-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  secretName: syncer-webhook-ca
  issuerRef: {name: syncer-webhook-root}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: syncer-webhook
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  dnsNames:
    - syncer-webhook.syncer-system.svc
  privateKey: {algorithm: ECDSA}
  secretName: syncer-webhook-tls
  issuerRef: {name: syncer-webhook}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: syncer-webhook-root
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: syncer-webhook
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  ca: {secretName: syncer-webhook-ca}
