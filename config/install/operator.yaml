# Rendered from config/chart by config/render.sh. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: operator
    sync.entigo.com/shard: all
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: syncer
      app.kubernetes.io/instance: "syncer"
      app.kubernetes.io/component: operator
      sync.entigo.com/shard: all
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
rules:
  - {apiGroups: [sync.entigo.com], resources: [syncpolicies], verbs: [get, list, watch, patch]}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicies/status], verbs: [patch]}
  - {apiGroups: [sync.entigo.com], resources: [syncpolicysets, syncfanouts], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # Tells whether the protection policy is installed.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, create]}
  # Tells a kind that is being removed from objects that are being deleted.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: syncer-aggregated
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {sync.entigo.com/aggregate-to-syncer: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer}
subjects:
  - {kind: ServiceAccount, name: syncer, namespace: "syncer-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: syncer-aggregated
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: syncer-aggregated}
subjects:
  - {kind: ServiceAccount, name: syncer, namespace: "syncer-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    sync.entigo.com/ignore: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: syncer}
subjects:
  - {kind: ServiceAccount, name: syncer, namespace: "syncer-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: operator
    sync.entigo.com/shard: all
spec:
  selector:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: operator
    sync.entigo.com/shard: all
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: syncer
  namespace: "syncer-system"
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
    app.kubernetes.io/component: operator
    sync.entigo.com/shard: all
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: syncer
      app.kubernetes.io/instance: "syncer"
      app.kubernetes.io/component: operator
      sync.entigo.com/shard: all
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: syncer
        app.kubernetes.io/name: syncer
        sync.entigo.com/shard: all
    spec:
      serviceAccountName: syncer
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
          - run
          - --namespace=syncer-system
          - --listen=0.0.0.0:8080
          - --leader-elect
          - --log-format=json
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 64Mi
          ports:
            - {name: http, containerPort: 8080}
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
              app.kubernetes.io/component: operator
              sync.entigo.com/shard: all
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: syncer-protection
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  failurePolicy: Fail
  matchConstraints:
    # The syncer takes the first label off before its own delete, so it needs no exemption.
    objectSelector:
      matchLabels:
        sync.entigo.com/protected: "true"
        entigo.com/management-policy: full
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE]}
  variables:
    # Not all of kube-system, where deployment tools run too.
    - name: kubernetesAccounts
      expression: >-
        ['namespace-controller', 'generic-garbage-collector', 'ttl-after-finished-controller',
        'pod-garbage-collector', 'node-controller', 'persistent-volume-binder']
    - name: byKubernetes
      expression: >-
        request.userInfo.username in ['system:apiserver', 'system:kube-controller-manager', 'system:kube-scheduler']
        || variables.kubernetesAccounts.exists(name, request.userInfo.username == 'system:serviceaccount:kube-system:' + name)
        || 'system:nodes' in request.userInfo.?groups.orValue([])
    # Controllers copy labels and annotations to their children, some of which have their parent's name and no
    # owner. Only managedFields shows who wrote the label. An object that has none stays protected.
    - name: isCopy
      expression: >-
        !has(oldObject.metadata.managedFields) || oldObject.metadata.managedFields.exists(entry,
        entry.?manager.orValue('') == 'syncer'
        && entry.?fieldsV1[?'f:metadata'][?'f:labels'][?'f:sync.entigo.com/protected'].hasValue())
    # A controller must stay free to replace what it owns.
    - name: hasController
      expression: oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
    - name: target
      expression: >-
        (request.?namespace.orValue('') == '' ? '' : '-n ' + request.namespace + ' ') + request.resource.resource
        + (request.resource.group == '' ? '' : '.' + request.resource.group) + '/' + string(oldObject.metadata.name)
  validations:
    - expression: >-
        variables.byKubernetes || !variables.isCopy || variables.hasController
        || has(oldObject.metadata.deletionTimestamp)
      reason: Forbidden
      messageExpression: >-
        'this object is a protected copy of one in the control plane: delete it there. '
        + 'To delete it here, first hand it back: kubectl label --overwrite ' + variables.target
        + ' entigo.com/management-policy=observed'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: syncer-protection
  labels:
    app.kubernetes.io/name: syncer
    app.kubernetes.io/instance: "syncer"
spec:
  policyName: syncer-protection
  validationActions: [Deny]
