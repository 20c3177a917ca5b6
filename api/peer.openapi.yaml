openapi: 3.1.0
info:
  title: imdp peer API
  version: "1"
  description: >-
    What a sidecar serves to other sidecars on `listen`. The capability query, DELEGATE and DELEGATE_RESULT come from
    AIGP RFC-013 section 6. The other routes are imdp's own. Unknown fields are ignored, a repeated key is
    refused, and a null in an optional field counts as absent. docs/reference/protocol.md describes the signing, the
    order of checks and the retries.
servers: [{url: "http://127.0.0.1:8701"}]
security: [{signature: []}]
paths:
  /imdp/v1/capabilities:
    parameters: &signed
      - $ref: "components.yaml#/components/parameters/Timestamp"
      - $ref: "components.yaml#/components/parameters/AppID"
      - $ref: "components.yaml#/components/parameters/RequestID"
      - $ref: "components.yaml#/components/parameters/Traceparent"
    get:
      operationId: queryCapabilities
      summary: CAPABILITY_QUERY (RFC-013 section 6.1)
      responses:
        "200":
          description: The manifest.
          headers: &signature
            X-AIGP-Signature: {$ref: "components.yaml#/components/headers/Signature"}
            X-IMDP-Batch: {description: The most items that a BATCH may hold., schema: {type: integer}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Manifest"}}}
        "401": &unauthenticated {$ref: "components.yaml#/components/responses/Unauthenticated"}

  /imdp/v1/delegate:
    parameters: *signed
    post:
      operationId: delegate
      summary: DELEGATE (RFC-013 section 6.2)
      description: >-
        A repeat starts no second run, and gets the first refusal or a 202. It may differ in its two time fields,
        `takes_result` and `stored_results`.
      parameters:
        - {name: X-IMDP-Delegation-Depth, in: header, required: true, schema: {type: integer, minimum: 1, maximum: 2}}
        - {name: X-IMDP-Grant, in: header, description: The `grant` of the ALLOW., schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Delegate"}}}}
      responses:
        "200":
          description: The task has ended already. Only a DELEGATE with `takes_result` can get this answer.
          headers: *signature
          content: {application/json: {schema: {$ref: "#/components/schemas/DelegateResult"}}}
        "202": {description: Stored. One DELEGATE_RESULT will be sent to the callback., headers: *signature}
        "400": {$ref: "#/components/responses/RefusedOrUnread"}
        "401": *unauthenticated
        "403": {$ref: "#/components/responses/Refused"}
        "404": {$ref: "#/components/responses/Refused"}
        "409": {$ref: "#/components/responses/Refused"}
        "410": {$ref: "#/components/responses/Refused"}
        "413": {$ref: "#/components/responses/RefusedOrUnread"}
        "422": {$ref: "#/components/responses/Refused"}
        "429": {$ref: "#/components/responses/RefusedOrUnread"}
        "503": &problem {$ref: "components.yaml#/components/responses/SignedProblem"}

  /imdp/v1/result:
    parameters: *signed
    post:
      operationId: deliverResult
      summary: DELEGATE_RESULT (RFC-013 section 6.3)
      description: >-
        The first end that is stored is final, but a repeat or a late result also gets 200. The answer is 404 unless the
        delegation was sent to the signer.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/DelegateResult"}}}
      responses: &acknowledgement
        "200": {description: Stored., headers: *signature}
        "400": &unread {$ref: "components.yaml#/components/responses/Unread"}
        "401": *unauthenticated
        "404": *problem
        "413": *unread
        "429": *unread
        "503": *problem

  /imdp/v1/progress:
    parameters: *signed
    post:
      operationId: reportProgress
      summary: PROGRESS, from the delegate
      description: Sent once and never retried. A report that is out of order, or comes after the end, changes nothing.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}}
      responses: *acknowledgement

  /imdp/v1/output:
    parameters: *signed
    post:
      operationId: sendOutput
      summary: OUTPUT, from the delegate
      description: What agents have written so far. Text that the sender already has changes nothing.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Output"}}}}
      responses:
        "200":
          description: What the sender now has of each stream, in order. It need not be durable.
          headers: *signature
          content: {application/json: {schema: {$ref: "#/components/schemas/OutputAnswer"}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *problem

  /imdp/v1/cancel:
    parameters: *signed
    post:
      operationId: cancel
      summary: CANCEL, from the delegation's sender
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Cancel"}}}}
      responses:
        "200": {description: Stored. A DELEGATE that comes later with this id is refused., headers: *signature}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *problem

  /imdp/v1/batch:
    parameters: *signed
    post:
      operationId: batchMessages
      summary: BATCH, of DELEGATEs, DELEGATE_RESULTs or CANCELs
      description: >-
        A sidecar sends a batch only to a peer whose answers carry `X-IMDP-Batch`. Each message is answered as it would
        be on its own route.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
      responses:
        "200":
          description: An answer for each message, in order.
          headers: *signature
          content: {application/json: {schema: {$ref: "#/components/schemas/Answers"}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread

  /healthz: {$ref: "components.yaml#/paths/~1healthz"}
  /readyz: {$ref: "components.yaml#/paths/~1readyz"}

components:
  securitySchemes:
    signature: {$ref: "components.yaml#/components/securitySchemes/signature"}

  responses:
    Refused:
      description: Final for this id. No callback follows.
      headers: *signature
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    RefusedOrUnread:
      description: >-
        A DELEGATE_RESULT is a signed refusal, which is final for this id. A problem document means that the body
        stalled, was too large or found no room, or that the signer has had too many refusals.
      headers: {Retry-After: {$ref: "components.yaml#/components/headers/RetryAfter"}}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Refusal"}}
        application/problem+json: {schema: {$ref: "components.yaml#/components/schemas/Problem"}}

  schemas:
    Manifest:
      type: object
      required: [protocol_version, message_type, app_id, capabilities]
      properties:
        protocol_version: &version {$ref: "components.yaml#/components/schemas/Version"}
        message_type: {type: string, enum: [CAPABILITY_MANIFEST]}
        app_id: &name {$ref: "components.yaml#/components/schemas/Name"}
        capabilities: {type: array, items: {$ref: "components.yaml#/components/schemas/Capability"}}
    Delegate:
      type: object
      required:
        [protocol_version, message_type, delegation_id, originator, delegate, capability_id, delegation_depth, context,
         callback_url, timeout_seconds]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [DELEGATE, FOLLOW_UP], description: FOLLOW_UP if there is a `continues`.}
        delegation_id: &id {$ref: "components.yaml#/components/schemas/DelegationID"}
        continues: *id
        originator: *name
        delegate: *name
        capability_id: *name
        delegation_depth: {type: integer, minimum: 1, maximum: 2}
        max_execution_seconds: {type: integer, minimum: 1}
        context:
          type: object
          required: [payload]
          properties:
            assembled_by: {type: string}
            acp_sources:
              type: array
              description: One for each member of `payload`.
              items:
                type: object
                required: [context_type, schema_version]
                properties: {provider: {type: string}, context_type: *name, schema_version: {type: string}}
            payload: {$ref: "components.yaml#/components/schemas/Context"}
        callback_url:
          type: string
          description: The sender's `url`, from the directory or `peers`, followed by `/imdp/v1/result`, or one of its
            `callback_urls`.
        timeout_seconds: {type: integer, minimum: 1}
        takes_result: {type: boolean, description: The answer may be a 200 with the result.}
        stored_results:
          type: array
          description: Earlier results that came in such an answer and are stored. They need no callback.
          maxItems: 16
          items: *id
    DelegateResult:
      type: object
      description: The short form has only the envelope, `delegation_id`, `status` and `error`.
      allOf: [{$ref: "components.yaml#/components/schemas/Outcome"}]
      required: [protocol_version, message_type, delegation_id]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [DELEGATE_RESULT]}
        delegation_id: *id
        delegate: *name
        originator: *name
        capability_id: *name
        output_end: {$ref: "#/components/schemas/Position"}
    Refusal:
      type: object
      allOf: [{$ref: "components.yaml#/components/schemas/Outcome"}]
      required: [protocol_version, message_type, delegation_id, error]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [DELEGATE_RESULT]}
        delegation_id: {type: string, description: Empty if the DELEGATE had no valid one.}
        status: {type: string, enum: [REJECTED]}
    Progress:
      type: object
      allOf: [{$ref: "components.yaml#/components/schemas/Report"}]
      required: [protocol_version, message_type, delegation_id]
      properties: {protocol_version: *version, message_type: {type: string, enum: [PROGRESS]}, delegation_id: *id}
    Position:
      type: object
      description: A place in a delegation's output.
      required: [attempt, part, offset]
      properties:
        attempt: {type: integer, minimum: 0, maximum: 1000000000}
        part: {type: integer, minimum: 0, maximum: 1000000000}
        offset: {type: integer, minimum: 0, description: In bytes of UTF-8.}
    Output:
      type: object
      required: [protocol_version, message_type, streams]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [OUTPUT]}
        streams:
          type: array
          maxItems: 512
          items:
            type: object
            required: [delegation_id, after]
            properties:
              delegation_id: *id
              after: {$ref: "#/components/schemas/Position"}
              pieces:
                type: array
                maxItems: 1024
                items:
                  type: object
                  allOf: [{$ref: "#/components/schemas/Position"}]
                  properties: {text: {type: string}}
    OutputAnswer:
      type: object
      required: [streams]
      properties:
        streams:
          type: array
          items:
            type: object
            required: [end]
            properties:
              end: {$ref: "#/components/schemas/Position"}
              closed: {type: boolean, description: "The delegation has ended, or was not sent to the signer."}
    Cancel:
      type: object
      required: [protocol_version, message_type, delegation_id]
      properties: {protocol_version: *version, message_type: {type: string, enum: [CANCEL]}, delegation_id: *id}
    Batch:
      type: object
      required: [protocol_version, message_type, messages]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [BATCH]}
        messages:
          type: array
          maxItems: 512
          items:
            type: object
            required: [kind, request_id, message]
            properties:
              kind: {type: string, enum: [DELEGATE, DELEGATE_RESULT, CANCEL]}
              request_id: {type: string, description: In place of `X-IMDP-Request-Id`.}
              depth: {type: string, description: In place of `X-IMDP-Delegation-Depth`.}
              traceparent: {type: string}
              grant: {type: string, description: In place of `X-IMDP-Grant`.}
              message:
                oneOf:
                  - $ref: "#/components/schemas/Delegate"
                  - $ref: "#/components/schemas/DelegateResult"
                  - $ref: "#/components/schemas/Cancel"
    Answers:
      type: object
      required: [answers]
      properties:
        answers:
          type: array
          items:
            type: object
            required: [status]
            properties:
              status: {type: integer, description: The HTTP status that the message would have had alone.}
              retry_after_seconds: {type: integer, minimum: 1}
              body:
                anyOf:
                  - $ref: "#/components/schemas/DelegateResult"
                  - $ref: "#/components/schemas/Refusal"
                  - $ref: "components.yaml#/components/schemas/Problem"
