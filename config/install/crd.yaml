# Rendered from config/chart by config/render.sh. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: syncpolicies.sync.entigo.com
spec:
  group: sync.entigo.com
  names:
    kind: SyncPolicy
    plural: syncpolicies
    singular: syncpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.summary.kinds
      name: Kinds
      type: integer
    - jsonPath: .status.summary.full
      name: Full
      type: integer
    - jsonPath: .status.summary.observed
      name: Observed
      type: integer
    - jsonPath: .status.summary.orphaned
      name: Orphaned
      type: integer
    - jsonPath: .status.summary.problems
      name: Problems
      type: integer
    - jsonPath: .status.heldDeletions.count
      name: Held
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.servers.controlPlane
      name: Control-Plane
      priority: 1
      type: string
    - jsonPath: .status.servers.workspace
      name: Workspace
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A SyncPolicy keeps the named kinds in step between a control
          plane and a workspace. The label entigo.com/management-policy decides, object
          by object, which side is the truth.
        properties:
          spec:
            description: What to keep in step, and between which two clusters.
            properties:
              controlPlane:
                description: The API where people define and view resources. Left
                  out, it is the operator's own cluster. Immutable.
                nullable: true
                properties:
                  kubeconfigSecretRef:
                    description: A Secret in the operator's namespace that holds a
                      kubeconfig. Changes to it are followed.
                    properties:
                      key:
                        default: kubeconfig
                        description: The key that holds the kubeconfig.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - kubeconfigSecretRef
                type: object
              credentials:
                description: Whose rights workspace writes use. By default, those
                  of the policy's own connection.
                nullable: true
                properties:
                  namespaceSecret:
                    description: The name of a Secret, in each object's own control-plane
                      namespace, with token or tls.crt and tls.key. The annotation
                      sync.entigo.com/credential-from overrides it. If the Secret
                      is missing there is no fallback.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
              defaultReconcilePolicy:
                default: manage
                description: 'What may be done to a full object''s workspace copy,
                  unless the annotation sync.entigo.com/reconcile-policy on the object
                  or its namespace says otherwise. manage: everything. skip: no write
                  or delete. detach-on-delete: changes go down, but the copy outlives
                  its source.'
                enum:
                - manage
                - skip
                - detach-on-delete
                type: string
              deletionGuard:
                description: Holds a burst of workspace deletions until a person approves
                  it. Off by default.
                nullable: true
                properties:
                  max:
                    description: When more deletions than this are waiting, all are
                      held until they are approved.
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  window:
                    description: How long each workspace deletion waits, such as 30s.
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                    type: string
                required:
                - max
                - window
                type: object
              kinds:
                description: The kinds to keep in step. Each gets its own controller.
                items:
                  description: One kind to keep in step.
                  properties:
                    apiVersion:
                      description: The group and version, such as apps/v1, or v1 for
                        the core group.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    events:
                      description: Which of the workspace's Events about an object
                        are repeated in the control plane. The default is none.
                      enum:
                      - none
                      - warnings
                      - all
                      - null
                      nullable: true
                      type: string
                    holdDeletions:
                      description: 'Which of this kind''s workspace deletions wait
                        for a person''s approval, with or without a deletionGuard.
                        always: all. onNamespaceDeletion: those whose control-plane
                        namespace is being deleted. The default is never.'
                      enum:
                      - never
                      - onNamespaceDeletion
                      - always
                      - null
                      nullable: true
                      type: string
                    ignoreFields:
                      description: JSON pointers, such as /spec/replicas, to fields
                        that are sent when a full copy is created and left to the
                        workspace afterwards. * stands for every list item.
                      items:
                        maxLength: 512
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    kind:
                      description: The kind, such as Deployment.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    manageFields:
                      description: JSON pointers to fields that are ignored by default,
                        such as /spec/crossplane/compositionRevisionRef, and that
                        should follow the source like any other.
                      items:
                        maxLength: 512
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    modes:
                      description: 'The behaviours allowed: full (content down, status
                        up) and observed (a read-only mirror). The default is both,
                        but only full for Secrets, ServiceAccounts, RBAC kinds and
                        admission configuration, whose mirrors leak values or grant
                        rights.'
                      items:
                        enum:
                        - full
                        - observed
                        type: string
                      maxItems: 2
                      minItems: 1
                      nullable: true
                      type: array
                      x-kubernetes-list-type: set
                    namespaceFields:
                      description: JSON pointers to strings that hold a namespace.
                        They gain controlPlanePrefix going up, and lose it going down.
                      items:
                        maxLength: 512
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    orphans:
                      description: Overrides the policy's orphans setting for this
                        kind.
                      nullable: true
                      properties:
                        deleteAfter:
                          description: Deletes an orphaned mirror that nobody else
                            wrote after this long, such as 10m or 24h. Nothing in
                            the workspace is deleted. The default is never.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                          type: string
                      type: object
                    prefixNames:
                      description: Puts controlPlanePrefix before each object's name
                        in the control plane. For cluster-scoped kinds only. Immutable.
                      nullable: true
                      type: boolean
                    protectCopies:
                      description: Labels each full copy sync.entigo.com/protected=true.
                        With the protection policy installed in the workspace, only
                        the syncer can then delete it.
                      nullable: true
                      type: boolean
                    publishCRD:
                      default: false
                      description: Copies the workspace's CRD to the control plane
                        and keeps it current. A CRD that is already there is never
                        changed.
                      type: boolean
                    redact:
                      description: 'JSON pointers to fields that mirrors hide: a string
                        becomes (redacted), and any other value is left out. * stands
                        for every list item or map value.'
                      items:
                        maxLength: 512
                        pattern: ^(/([^/~]|~[01])+)+$
                        type: string
                      maxItems: 64
                      type: array
                    related:
                      description: The Secrets and ConfigMaps that go down before,
                        or come up from, each full object. For namespaced kinds only.
                      items:
                        description: A Secret or ConfigMap that each full object of
                          the kind brings into scope, in its own namespace.
                        properties:
                          direction:
                            description: 'down: an input, which is sent before its
                              parent. up: made in the workspace, and mirrored.'
                            enum:
                            - up
                            - down
                            type: string
                          keys:
                            description: 'Up only: the keys that the mirror has. The
                              default is all.'
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            maxItems: 64
                            minItems: 1
                            nullable: true
                            type: array
                          kind:
                            description: Secret or ConfigMap.
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          name:
                            description: Its name. {name} is the parent's name, and
                              {/pointer} a string in the parent. * in a pointer gives
                              one name for each list item.
                            maxLength: 253
                            pattern: ^([-a-z0-9.]|\{name\}|\{(/([^/~{}]|~[01])+)+\})+$
                            type: string
                          requireOwner:
                            description: 'Up only: false mirrors the object whoever
                              owns it. The name must then have no placeholder.'
                            nullable: true
                            type: boolean
                          via:
                            description: 'Up only: the kinds of the owners, at most
                              three, through which the object may belong to its parent.'
                            items:
                              description: Names a kind at one version.
                              properties:
                                apiVersion:
                                  description: The group and version, such as apps/v1,
                                    or v1 for the core group.
                                  maxLength: 317
                                  pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                                  type: string
                                kind:
                                  description: The kind, such as Deployment.
                                  maxLength: 63
                                  pattern: ^[A-Za-z][-A-Za-z0-9]*$
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              type: object
                            maxItems: 8
                            type: array
                        required:
                        - direction
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .keys
                          message: 'keys is only for direction: up'
                          rule: self.direction == 'up' || !has(self.keys)
                        - fieldPath: .via
                          message: 'via is only for direction: up'
                          rule: self.direction == 'up' || !has(self.via)
                        - fieldPath: .requireOwner
                          message: 'requireOwner is only for direction: up'
                          rule: self.direction == 'up' || !has(self.requireOwner)
                        - fieldPath: .requireOwner
                          message: 'requireOwner: false needs a name with no placeholder,
                            or a tenant could name any object'
                          rule: '!has(self.requireOwner) || self.requireOwner || !self.name.contains(''{'')'
                      maxItems: 16
                      type: array
                    selector:
                      description: Only pairs whose source has these labels are in
                        scope.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to the values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 64
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: values must be given for In and NotIn, and
                                left out for Exists and DoesNotExist
                              rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                && size(self.values) > 0)
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must all be present, with these
                            values.
                          maxProperties: 32
                          type: object
                      type: object
                  required:
                  - apiVersion
                  - kind
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .prefixNames
                    message: 'prefixNames is immutable: make a new policy'
                    rule: (has(self.prefixNames) && self.prefixNames) == (has(oldSelf.prefixNames)
                      && oldSelf.prefixNames)
                maxItems: 128
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - apiVersion
                - kind
                x-kubernetes-list-type: map
              namespaces:
                description: The namespaces in scope. Needed when a kind is namespaced.
                nullable: true
                properties:
                  controlPlanePrefix:
                    description: 'Put before each namespace''s name in the control
                      plane: with prod-, the workspace''s team-a is prod-team-a there.
                      Immutable.'
                    maxLength: 62
                    pattern: ^([a-z0-9][-a-z0-9]*)?$
                    type: string
                  createMissing:
                    default: true
                    description: Creates a missing namespace when an object needs
                      it. None is ever deleted.
                    type: boolean
                  exclude:
                    description: Names or globs to leave out.
                    items:
                      maxLength: 63
                      pattern: ^[-a-z0-9*?!\[\]{},]+$
                      type: string
                    maxItems: 256
                    type: array
                  include:
                    description: Workspace namespace names, or globs such as team-*.
                      With a selector, the default is *. kube-system, kube-public,
                      kube-node-lease and the operator's namespace match only when
                      named exactly.
                    items:
                      maxLength: 63
                      pattern: ^[-a-z0-9*?!\[\]{},]+$
                      type: string
                    maxItems: 256
                    type: array
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to put on the namespaces that the syncer creates.
                    maxProperties: 32
                    type: object
                  selector:
                    description: 'Labels that the namespace must have: the workspace''s
                      if it exists, else the control plane''s.'
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 64
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: values must be given for In and NotIn, and left
                              out for Exists and DoesNotExist
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 32
                        type: object
                    type: object
                  syncLabels:
                    description: 'Label keys, or globs such as pod-security.kubernetes.io/*,
                      that follow between the two namespaces: down to one that is
                      labelled full, else up to one that is labelled observed.'
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 32
                    type: array
                type: object
                x-kubernetes-validations:
                - message: namespaces needs include or selector
                  rule: (has(self.include) && size(self.include) > 0) || has(self.selector)
              orphans:
                description: What happens to orphaned mirrors. By default they stay.
                nullable: true
                properties:
                  deleteAfter:
                    description: Deletes an orphaned mirror that nobody else wrote
                      after this long, such as 10m or 24h. Nothing in the workspace
                      is deleted. The default is never.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                    type: string
                type: object
              report:
                description: Keeps a SyncReport in the control plane, with this policy's
                  health and a heartbeat each minute.
                nullable: true
                properties:
                  name:
                    description: The SyncReport's name. Each policy needs its own.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: A namespace that exists in the control plane.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
              suspend:
                default: false
                description: Stops all writes to synced objects, release aside. Counts
                  stay current.
                type: boolean
              takeOverFrom:
                description: Ids of rebuilt or restored clusters whose claims on objects
                  this policy may take over.
                items:
                  maxLength: 128
                  minLength: 1
                  type: string
                maxItems: 16
                type: array
              workspace:
                description: The cluster where the resources run. Left out, it is
                  the operator's own cluster. Immutable.
                nullable: true
                properties:
                  kubeconfigSecretRef:
                    description: A Secret in the operator's namespace that holds a
                      kubeconfig. Changes to it are followed.
                    properties:
                      key:
                        default: kubeconfig
                        description: The key that holds the kubeconfig.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - kubeconfigSecretRef
                type: object
            required:
            - kinds
            type: object
            x-kubernetes-validations:
            - message: 'set controlPlane, workspace or both: a side that is left out
                is the operator''s own cluster'
              rule: has(self.controlPlane) || has(self.workspace)
            - fieldPath: .controlPlane
              message: 'controlPlane is immutable: change the Secret''s content, or
                make a new policy'
              rule: has(self.controlPlane) == has(oldSelf.controlPlane) && (!has(self.controlPlane)
                || self.controlPlane == oldSelf.controlPlane)
            - fieldPath: .workspace
              message: 'workspace is immutable: change the Secret''s content, or make
                a new policy'
              rule: has(self.workspace) == has(oldSelf.workspace) && (!has(self.workspace)
                || self.workspace == oldSelf.workspace)
            - fieldPath: .namespaces.controlPlanePrefix
              message: 'controlPlanePrefix is immutable: make a new policy'
              rule: '(has(self.namespaces) && has(self.namespaces.controlPlanePrefix)
                ? self.namespaces.controlPlanePrefix : '''') == (has(oldSelf.namespaces)
                && has(oldSelf.namespaces.controlPlanePrefix) ? oldSelf.namespaces.controlPlanePrefix
                : '''')'
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw. It follows a change within two
              seconds.
            nullable: true
            properties:
              clusters:
                description: 'The two clusters'' ids: the UID of kube-system, or of
                  default where there is none.'
                nullable: true
                properties:
                  controlPlane:
                    description: The control plane's id.
                    type: string
                  workspace:
                    description: The workspace's id.
                    type: string
                required:
                - controlPlane
                - workspace
                type: object
              conditions:
                description: Ready, Orphaned and Degraded; Reconciling and Stalled
                  while they are true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              heldDeletions:
                description: The workspace deletions that await approval, while there
                  are any.
                nullable: true
                properties:
                  count:
                    description: How many deletions are held.
                    format: int64
                    type: integer
                  guardTripped:
                    description: Whether the deletion guard has tripped, so that every
                      further deletion is held too. False when only holdDeletions
                      holds these. Absent means true.
                    nullable: true
                    type: boolean
                  token:
                    description: Annotate the policy sync.entigo.com/approve-deletions=TOKEN
                      to let these deletions, and no others, go.
                    type: string
                required:
                - count
                - token
                type: object
              kinds:
                description: Each kind's health and counts. A kind that left the spec
                  stays here until its objects are released.
                items:
                  description: One kind's health and counts.
                  properties:
                    apiVersion:
                      description: The group and version, such as apps/v1, or v1 for
                        the core group.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    full:
                      description: Pairs whose truth is the control plane.
                      format: int64
                      type: integer
                    kind:
                      description: The kind, such as Deployment.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    message:
                      description: What is wrong, and the remedy.
                      type: string
                    observed:
                      description: Pairs whose truth is the workspace.
                      format: int64
                      type: integer
                    orphaned:
                      description: Objects whose other side is missing.
                      format: int64
                      type: integer
                    problems:
                      description: Objects with a problem.
                      format: int64
                      type: integer
                    ready:
                      description: Whether the kind's controller runs and has made
                        one full pass.
                      type: boolean
                    reason:
                      description: Why, in one of the Ready condition's reasons.
                      type: string
                  required:
                  - apiVersion
                  - full
                  - kind
                  - observed
                  - orphaned
                  - problems
                  - ready
                  - reason
                  type: object
                type: array
              namespaces:
                description: The workspace namespaces whose objects may carry this
                  policy's marks, or * for any. One that left the spec stays here
                  until its objects are released.
                items:
                  type: string
                type: array
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until the
                  operator has seen the policy.
                format: int64
                type: integer
              orphans:
                description: The first 50 orphans, by kind, namespace and name.
                items:
                  description: An object whose other side is missing.
                  properties:
                    apiVersion:
                      description: The group and version, such as apps/v1, or v1 for
                        the core group.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    kind:
                      description: The kind, such as Deployment.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: 'The namespace: in the control plane if the object
                        exists there, else in the workspace.'
                      type: string
                    reason:
                      description: MissingInWorkspace or MissingInControlPlane.
                      type: string
                    since:
                      description: When it became an orphan.
                      format: date-time
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - name
                  - reason
                  - since
                  type: object
                type: array
              problems:
                description: The first 50 objects with a problem, by kind, namespace
                  and name.
                items:
                  description: An object that cannot be kept in step.
                  properties:
                    apiVersion:
                      description: The group and version, such as apps/v1, or v1 for
                        the core group.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    kind:
                      description: The kind, such as Deployment.
                      maxLength: 63
                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                      type: string
                    message:
                      description: What is wrong, and the remedy.
                      type: string
                    name:
                      description: The object's name.
                      type: string
                    namespace:
                      description: 'The namespace: in the control plane if the object
                        exists there, else in the workspace.'
                      type: string
                    reason:
                      description: The kind of problem, such as Rejected.
                      type: string
                  required:
                  - apiVersion
                  - kind
                  - message
                  - name
                  - reason
                  type: object
                type: array
              servers:
                description: The two API servers' addresses.
                nullable: true
                properties:
                  controlPlane:
                    description: The control plane's host and port.
                    type: string
                  workspace:
                    description: The workspace's host and port.
                    type: string
                required:
                - controlPlane
                - workspace
                type: object
              summary:
                description: Counts over all kinds.
                nullable: true
                properties:
                  full:
                    description: Pairs whose truth is the control plane.
                    format: int64
                    type: integer
                  kinds:
                    description: How many kinds the spec names.
                    format: int64
                    type: integer
                  observed:
                    description: Pairs whose truth is the workspace.
                    format: int64
                    type: integer
                  orphaned:
                    description: Objects whose other side is missing.
                    format: int64
                    type: integer
                  problems:
                    description: Objects with a problem.
                    format: int64
                    type: integer
                required:
                - full
                - kinds
                - observed
                - orphaned
                - problems
                type: object
            type: object
        required:
        - spec
        title: SyncPolicy
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters, because it is used
            as a label value
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: syncpolicysets.sync.entigo.com
spec:
  group: sync.entigo.com
  names:
    kind: SyncPolicySet
    plural: syncpolicysets
    singular: syncpolicyset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.summary.workspaces
      name: Workspaces
      type: integer
    - jsonPath: .status.summary.ready
      name: Synced
      type: integer
    - jsonPath: .status.summary.full
      name: Full
      type: integer
    - jsonPath: .status.summary.observed
      name: Observed
      type: integer
    - jsonPath: .status.summary.orphaned
      name: Orphaned
      type: integer
    - jsonPath: .status.summary.problems
      name: Problems
      type: integer
    - jsonPath: .status.summary.held
      name: Held
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A SyncPolicySet keeps one SyncPolicy for each workspace that
          it selects. A workspace is a kubeconfig Secret in the operator's namespace
          with the label sync.entigo.com/workspace.
        properties:
          spec:
            description: Which workspaces get a SyncPolicy, and what it says.
            properties:
              template:
                description: Each policy's spec, without workspace. {workspace} stands
                  for the workspace's name in namespaces.controlPlanePrefix, which
                  must have it, and in report.
                properties:
                  controlPlane:
                    description: The API where people define and view resources. Left
                      out, it is the operator's own cluster. Immutable.
                    nullable: true
                    properties:
                      kubeconfigSecretRef:
                        description: A Secret in the operator's namespace that holds
                          a kubeconfig. Changes to it are followed.
                        properties:
                          key:
                            default: kubeconfig
                            description: The key that holds the kubeconfig.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - kubeconfigSecretRef
                    type: object
                  credentials:
                    description: Whose rights workspace writes use. By default, those
                      of the policy's own connection.
                    nullable: true
                    properties:
                      namespaceSecret:
                        description: The name of a Secret, in each object's own control-plane
                          namespace, with token or tls.crt and tls.key. The annotation
                          sync.entigo.com/credential-from overrides it. If the Secret
                          is missing there is no fallback.
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    type: object
                  defaultReconcilePolicy:
                    default: manage
                    description: 'What may be done to a full object''s workspace copy,
                      unless the annotation sync.entigo.com/reconcile-policy on the
                      object or its namespace says otherwise. manage: everything.
                      skip: no write or delete. detach-on-delete: changes go down,
                      but the copy outlives its source.'
                    enum:
                    - manage
                    - skip
                    - detach-on-delete
                    type: string
                  deletionGuard:
                    description: Holds a burst of workspace deletions until a person
                      approves it. Off by default.
                    nullable: true
                    properties:
                      max:
                        description: When more deletions than this are waiting, all
                          are held until they are approved.
                        format: int32
                        maximum: 1000000
                        minimum: 0
                        type: integer
                      window:
                        description: How long each workspace deletion waits, such
                          as 30s.
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                        type: string
                    required:
                    - max
                    - window
                    type: object
                  kinds:
                    description: The kinds to keep in step. Each gets its own controller.
                    items:
                      description: One kind to keep in step.
                      properties:
                        apiVersion:
                          description: The group and version, such as apps/v1, or
                            v1 for the core group.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        events:
                          description: Which of the workspace's Events about an object
                            are repeated in the control plane. The default is none.
                          enum:
                          - none
                          - warnings
                          - all
                          - null
                          nullable: true
                          type: string
                        holdDeletions:
                          description: 'Which of this kind''s workspace deletions
                            wait for a person''s approval, with or without a deletionGuard.
                            always: all. onNamespaceDeletion: those whose control-plane
                            namespace is being deleted. The default is never.'
                          enum:
                          - never
                          - onNamespaceDeletion
                          - always
                          - null
                          nullable: true
                          type: string
                        ignoreFields:
                          description: JSON pointers, such as /spec/replicas, to fields
                            that are sent when a full copy is created and left to
                            the workspace afterwards. * stands for every list item.
                          items:
                            maxLength: 512
                            pattern: ^(/([^/~]|~[01])+)+$
                            type: string
                          maxItems: 64
                          type: array
                        kind:
                          description: The kind, such as Deployment.
                          maxLength: 63
                          pattern: ^[A-Za-z][-A-Za-z0-9]*$
                          type: string
                        manageFields:
                          description: JSON pointers to fields that are ignored by
                            default, such as /spec/crossplane/compositionRevisionRef,
                            and that should follow the source like any other.
                          items:
                            maxLength: 512
                            pattern: ^(/([^/~]|~[01])+)+$
                            type: string
                          maxItems: 64
                          type: array
                        modes:
                          description: 'The behaviours allowed: full (content down,
                            status up) and observed (a read-only mirror). The default
                            is both, but only full for Secrets, ServiceAccounts, RBAC
                            kinds and admission configuration, whose mirrors leak
                            values or grant rights.'
                          items:
                            enum:
                            - full
                            - observed
                            type: string
                          maxItems: 2
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: set
                        namespaceFields:
                          description: JSON pointers to strings that hold a namespace.
                            They gain controlPlanePrefix going up, and lose it going
                            down.
                          items:
                            maxLength: 512
                            pattern: ^(/([^/~]|~[01])+)+$
                            type: string
                          maxItems: 64
                          type: array
                        orphans:
                          description: Overrides the policy's orphans setting for
                            this kind.
                          nullable: true
                          properties:
                            deleteAfter:
                              description: Deletes an orphaned mirror that nobody
                                else wrote after this long, such as 10m or 24h. Nothing
                                in the workspace is deleted. The default is never.
                              maxLength: 32
                              nullable: true
                              pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                              type: string
                          type: object
                        prefixNames:
                          description: Puts controlPlanePrefix before each object's
                            name in the control plane. For cluster-scoped kinds only.
                            Immutable.
                          nullable: true
                          type: boolean
                        protectCopies:
                          description: Labels each full copy sync.entigo.com/protected=true.
                            With the protection policy installed in the workspace,
                            only the syncer can then delete it.
                          nullable: true
                          type: boolean
                        publishCRD:
                          default: false
                          description: Copies the workspace's CRD to the control plane
                            and keeps it current. A CRD that is already there is never
                            changed.
                          type: boolean
                        redact:
                          description: 'JSON pointers to fields that mirrors hide:
                            a string becomes (redacted), and any other value is left
                            out. * stands for every list item or map value.'
                          items:
                            maxLength: 512
                            pattern: ^(/([^/~]|~[01])+)+$
                            type: string
                          maxItems: 64
                          type: array
                        related:
                          description: The Secrets and ConfigMaps that go down before,
                            or come up from, each full object. For namespaced kinds
                            only.
                          items:
                            description: A Secret or ConfigMap that each full object
                              of the kind brings into scope, in its own namespace.
                            properties:
                              direction:
                                description: 'down: an input, which is sent before
                                  its parent. up: made in the workspace, and mirrored.'
                                enum:
                                - up
                                - down
                                type: string
                              keys:
                                description: 'Up only: the keys that the mirror has.
                                  The default is all.'
                                items:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                maxItems: 64
                                minItems: 1
                                nullable: true
                                type: array
                              kind:
                                description: Secret or ConfigMap.
                                enum:
                                - Secret
                                - ConfigMap
                                type: string
                              name:
                                description: Its name. {name} is the parent's name,
                                  and {/pointer} a string in the parent. * in a pointer
                                  gives one name for each list item.
                                maxLength: 253
                                pattern: ^([-a-z0-9.]|\{name\}|\{(/([^/~{}]|~[01])+)+\})+$
                                type: string
                              requireOwner:
                                description: 'Up only: false mirrors the object whoever
                                  owns it. The name must then have no placeholder.'
                                nullable: true
                                type: boolean
                              via:
                                description: 'Up only: the kinds of the owners, at
                                  most three, through which the object may belong
                                  to its parent.'
                                items:
                                  description: Names a kind at one version.
                                  properties:
                                    apiVersion:
                                      description: The group and version, such as
                                        apps/v1, or v1 for the core group.
                                      maxLength: 317
                                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                    kind:
                                      description: The kind, such as Deployment.
                                      maxLength: 63
                                      pattern: ^[A-Za-z][-A-Za-z0-9]*$
                                      type: string
                                  required:
                                  - apiVersion
                                  - kind
                                  type: object
                                maxItems: 8
                                type: array
                            required:
                            - direction
                            - kind
                            - name
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .keys
                              message: 'keys is only for direction: up'
                              rule: self.direction == 'up' || !has(self.keys)
                            - fieldPath: .via
                              message: 'via is only for direction: up'
                              rule: self.direction == 'up' || !has(self.via)
                            - fieldPath: .requireOwner
                              message: 'requireOwner is only for direction: up'
                              rule: self.direction == 'up' || !has(self.requireOwner)
                            - fieldPath: .requireOwner
                              message: 'requireOwner: false needs a name with no placeholder,
                                or a tenant could name any object'
                              rule: '!has(self.requireOwner) || self.requireOwner
                                || !self.name.contains(''{'')'
                          maxItems: 16
                          type: array
                        selector:
                          description: Only pairs whose source has these labels are
                            in scope.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                description: A requirement on one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for In and NotIn.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 64
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: values must be given for In and NotIn,
                                    and left out for Exists and DoesNotExist
                                  rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                    && size(self.values) > 0)
                              maxItems: 32
                              type: array
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these
                                values.
                              maxProperties: 32
                              type: object
                          type: object
                      required:
                      - apiVersion
                      - kind
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .prefixNames
                        message: 'prefixNames is immutable: make a new policy'
                        rule: (has(self.prefixNames) && self.prefixNames) == (has(oldSelf.prefixNames)
                          && oldSelf.prefixNames)
                    maxItems: 128
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - apiVersion
                    - kind
                    x-kubernetes-list-type: map
                  namespaces:
                    description: The namespaces in scope. Needed when a kind is namespaced.
                    nullable: true
                    properties:
                      controlPlanePrefix:
                        description: 'Put before each namespace''s name in the control
                          plane: with prod-, the workspace''s team-a is prod-team-a
                          there. Immutable.'
                        maxLength: 62
                        pattern: ^([a-z0-9][-a-z0-9]*)?\{workspace\}[-a-z0-9]*$
                        type: string
                      createMissing:
                        default: true
                        description: Creates a missing namespace when an object needs
                          it. None is ever deleted.
                        type: boolean
                      exclude:
                        description: Names or globs to leave out.
                        items:
                          maxLength: 63
                          pattern: ^[-a-z0-9*?!\[\]{},]+$
                          type: string
                        maxItems: 256
                        type: array
                      include:
                        description: Workspace namespace names, or globs such as team-*.
                          With a selector, the default is *. kube-system, kube-public,
                          kube-node-lease and the operator's namespace match only
                          when named exactly.
                        items:
                          maxLength: 63
                          pattern: ^[-a-z0-9*?!\[\]{},]+$
                          type: string
                        maxItems: 256
                        type: array
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels to put on the namespaces that the syncer
                          creates.
                        maxProperties: 32
                        type: object
                      selector:
                        description: 'Labels that the namespace must have: the workspace''s
                          if it exists, else the control plane''s.'
                        nullable: true
                        properties:
                          matchExpressions:
                            description: Requirements that must all hold.
                            items:
                              description: A requirement on one label.
                              properties:
                                key:
                                  description: The label's key.
                                  maxLength: 317
                                  minLength: 1
                                  type: string
                                operator:
                                  description: How the label relates to the values.
                                  enum:
                                  - In
                                  - NotIn
                                  - Exists
                                  - DoesNotExist
                                  type: string
                                values:
                                  description: The values for In and NotIn.
                                  items:
                                    maxLength: 63
                                    type: string
                                  maxItems: 64
                                  type: array
                              required:
                              - key
                              - operator
                              type: object
                              x-kubernetes-validations:
                              - message: values must be given for In and NotIn, and
                                  left out for Exists and DoesNotExist
                                rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                                  && size(self.values) > 0)
                            maxItems: 32
                            type: array
                          matchLabels:
                            additionalProperties:
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                              type: string
                            description: Labels that must all be present, with these
                              values.
                            maxProperties: 32
                            type: object
                        type: object
                      syncLabels:
                        description: 'Label keys, or globs such as pod-security.kubernetes.io/*,
                          that follow between the two namespaces: down to one that
                          is labelled full, else up to one that is labelled observed.'
                        items:
                          maxLength: 317
                          minLength: 1
                          type: string
                        maxItems: 32
                        type: array
                    required:
                    - controlPlanePrefix
                    type: object
                    x-kubernetes-validations:
                    - message: namespaces needs include or selector
                      rule: (has(self.include) && size(self.include) > 0) || has(self.selector)
                  orphans:
                    description: What happens to orphaned mirrors. By default they
                      stay.
                    nullable: true
                    properties:
                      deleteAfter:
                        description: Deletes an orphaned mirror that nobody else wrote
                          after this long, such as 10m or 24h. Nothing in the workspace
                          is deleted. The default is never.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h))+$
                        type: string
                    type: object
                  report:
                    description: Keeps a SyncReport in the control plane, with this
                      policy's health and a heartbeat each minute.
                    nullable: true
                    properties:
                      name:
                        description: The SyncReport's name. Each policy needs its
                          own.
                        maxLength: 253
                        pattern: ^([-a-z0-9.]|\{workspace\})+$
                        type: string
                      namespace:
                        description: A namespace that exists in the control plane.
                        maxLength: 63
                        pattern: ^([-a-z0-9.]|\{workspace\})+$
                        type: string
                    required:
                    - name
                    - namespace
                    type: object
                  suspend:
                    default: false
                    description: Stops all writes to synced objects, release aside.
                      Counts stay current.
                    type: boolean
                  takeOverFrom:
                    description: Ids of rebuilt or restored clusters whose claims
                      on objects this policy may take over.
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                required:
                - kinds
                - namespaces
                type: object
                x-kubernetes-validations:
                - fieldPath: .controlPlane
                  message: 'controlPlane is immutable: change the Secret''s content,
                    or make a new policy'
                  rule: has(self.controlPlane) == has(oldSelf.controlPlane) && (!has(self.controlPlane)
                    || self.controlPlane == oldSelf.controlPlane)
                - fieldPath: .namespaces.controlPlanePrefix
                  message: 'controlPlanePrefix is immutable: make a new policy'
                  rule: '(has(self.namespaces) && has(self.namespaces.controlPlanePrefix)
                    ? self.namespaces.controlPlanePrefix : '''') == (has(oldSelf.namespaces)
                    && has(oldSelf.namespaces.controlPlanePrefix) ? oldSelf.namespaces.controlPlanePrefix
                    : '''')'
              workspaces:
                default:
                  key: kubeconfig
                description: Which kubeconfig Secrets get a policy. The default is
                  all that name a workspace.
                properties:
                  key:
                    default: kubeconfig
                    description: The key that holds the kubeconfig. Cluster API's
                      Secrets use value.
                    maxLength: 253
                    minLength: 1
                    type: string
                  selector:
                    description: Labels that the Secret must have.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 64
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: values must be given for In and NotIn, and left
                              out for Exists and DoesNotExist
                            rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                              && size(self.values) > 0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 32
                        type: object
                    type: object
                type: object
            required:
            - template
            type: object
          status:
            default:
              observedGeneration: -1
            description: The sum of what the set's policies report.
            nullable: true
            properties:
              conditions:
                description: As a policy's. A message names the first workspaces at
                  fault.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                default: -1
                description: The generation that this status describes; -1 until the
                  operator has seen the set.
                format: int64
                type: integer
              summary:
                description: Counts over all its policies.
                nullable: true
                properties:
                  full:
                    description: Pairs whose truth is the control plane.
                    format: int64
                    type: integer
                  held:
                    description: Workspace deletions that await approval.
                    format: int64
                    type: integer
                  observed:
                    description: Pairs whose truth is the workspace.
                    format: int64
                    type: integer
                  orphaned:
                    description: Objects whose other side is missing.
                    format: int64
                    type: integer
                  problems:
                    description: Objects with a problem.
                    format: int64
                    type: integer
                  ready:
                    description: How many of those policies are Ready.
                    format: int64
                    type: integer
                  workspaces:
                    description: How many workspaces have a policy.
                    format: int64
                    type: integer
                required:
                - full
                - held
                - observed
                - orphaned
                - problems
                - ready
                - workspaces
                type: object
            type: object
        required:
        - spec
        title: SyncPolicySet
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 61 characters, because the policies'
            names begin with it
          rule: size(self.metadata.name) <= 61
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: syncreports.sync.entigo.com
spec:
  group: sync.entigo.com
  names:
    kind: SyncReport
    plural: syncreports
    singular: syncreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.summary.full
      name: Full
      type: integer
    - jsonPath: .status.summary.observed
      name: Observed
      type: integer
    - jsonPath: .status.summary.orphaned
      name: Orphaned
      type: integer
    - jsonPath: .status.summary.problems
      name: Problems
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.heartbeat
      name: Heartbeat
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A SyncReport shows a SyncPolicy's health in its control plane.
          The operator writes it, and nobody else should.
        properties:
          spec:
            description: Whose report this is.
            properties:
              policy:
                description: The SyncPolicy's name, in the cluster where its operator
                  runs.
                type: string
              workspace:
                description: The workspace's cluster id, once the operator has reached
                  it.
                nullable: true
                type: string
            required:
            - policy
            type: object
          status:
            description: What the operator last said.
            nullable: true
            properties:
              conditions:
                description: The policy's conditions.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              heartbeat:
                description: When the operator last wrote this report. It does so
                  each minute.
                format: date-time
                nullable: true
                type: string
              held:
                default: 0
                description: Workspace deletions that await approval.
                format: int64
                type: integer
              summary:
                description: The policy's counts.
                nullable: true
                properties:
                  full:
                    description: Pairs whose truth is the control plane.
                    format: int64
                    type: integer
                  kinds:
                    description: How many kinds the spec names.
                    format: int64
                    type: integer
                  observed:
                    description: Pairs whose truth is the workspace.
                    format: int64
                    type: integer
                  orphaned:
                    description: Objects whose other side is missing.
                    format: int64
                    type: integer
                  problems:
                    description: Objects with a problem.
                    format: int64
                    type: integer
                required:
                - full
                - kinds
                - observed
                - orphaned
                - problems
                type: object
              version:
                default: ""
                description: The operator's version.
                type: string
            type: object
        required:
        - spec
        title: SyncReport
        type: object
    served: true
    storage: true
    subresources: {}
