openapi: 3.1.0
info:
  title: Syncer editability API
  version: v1
  description: Tells a Web UI beforehand what admission would say to it. `syncer webhook` serves it, without authentication.
paths:
  /v1/editability:
    post:
      operationId: getEditability
      summary: Whether the Web UI may edit or delete control-plane objects
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Question"}
      responses:
        "200":
          description: The answer has the shape of the question, and its items are in the same order.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Answer"}
        "400":
          description: The body is malformed, is an API server's Status, or has more than 10,000 items.
          content: &error
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        "408":
          description: The body took more than 10 s to arrive.
          content: *error
        "413":
          description: The body is over 20 MiB.
          content: *error
        "429":
          description: Too many bytes of other requests are in flight.
          headers:
            Retry-After:
              description: Seconds to wait.
              schema: {type: integer}
          content: *error
components:
  schemas:
    Question:
      anyOf:
        - $ref: "#/components/schemas/Object"
        - $ref: "#/components/schemas/Objects"
        - description: A Kubernetes list.
          type: object
          required: [items]
          properties:
            items:
              anyOf: [{$ref: "#/components/schemas/Objects"}, {type: "null"}]
    Objects:
      type: array
      maxItems: 10000
      items: {$ref: "#/components/schemas/Object"}
    Object:
      description: An object as the control plane returned it. Only its metadata is read.
      type: object
      required: [metadata]
      properties:
        metadata:
          type: object
          properties:
            labels: {type: [object, "null"], additionalProperties: {type: string}}
            annotations: {type: [object, "null"], additionalProperties: {type: string}}
            managedFields:
              description: With these, the reason can tell that an object was adopted from its manager.
              type: [array, "null"]
              items: {type: object}
    Answer:
      oneOf:
        - $ref: "#/components/schemas/Editability"
        - {type: array, items: {$ref: "#/components/schemas/Editability"}}
        - type: object
          additionalProperties: false
          required: [items]
          properties:
            items: {type: array, items: {$ref: "#/components/schemas/Editability"}}
    Editability:
      type: object
      additionalProperties: false
      required: [canEdit, canDelete, reason, behaviour, manager]
      properties:
        canEdit: {type: boolean}
        canDelete: {type: boolean}
        reason:
          description: The denial that admission would give.
          type: [string, "null"]
        behaviour:
          description: Null for an object that the syncer does not hold.
          type: [string, "null"]
          enum: [full, observed, orphaned, null]
        manager:
          oneOf: [{$ref: "#/components/schemas/Manager"}, {type: "null"}]
    Manager:
      type: object
      additionalProperties: false
      required: [type, name, namespace, url]
      properties:
        type: {type: string, enum: [web-ui, argocd, flux, helm, kustomize, other]}
        name:
          description: The application, Kustomization or release. For `other`, the value of `managed-by`.
          type: [string, "null"]
        namespace: {type: [string, "null"]}
        url:
          description: The manager's own page, with its values encoded.
          type: [string, "null"]
    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: {type: string}
