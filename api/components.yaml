openapi: 3.1.0
info:
  title: What imdp's APIs share
  version: "1"
  description: The probes that every listener serves, and the components of the three *.openapi.yaml documents.
paths:
  /healthz:
    get:
      operationId: health
      summary: Whether the process is up
      security: []
      responses:
        "200": &probe {description: "The status, in words.", content: {text/plain: {schema: {type: string}}}}
  /readyz:
    get:
      operationId: ready
      summary: Whether the process can take work
      description: It does not depend on the agent, the peers or governance.
      security: []
      responses:
        "200": *probe
        "503": *probe
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      description: On the local listener. The bearer token is `local.token` or `local.metrics_token`.
      responses:
        "200": {description: The metrics of docs/reference/observability.md.,
          content: {text/plain: {schema: {type: string}}}}
        "401": {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    signature:
      type: apiKey
      in: header
      name: X-AIGP-Signature
      description: "`hmac-sha256=` and 64 hexadecimal digits. docs/reference/protocol.md gives the signed string."

  parameters:
    Timestamp: {name: X-AIGP-Timestamp, in: header, required: true, schema: {type: string},
      description: "ISO 8601, within 300 s of the receiver's clock."}
    AppID: {name: X-AIGP-App-Id, in: header, required: true, schema: {$ref: "#/components/schemas/Name"},
      description: The sender of this hop.}
    RequestID: {name: X-IMDP-Request-Id, in: header, schema: {type: string},
      description: "The delegation's id, where there is one. It is signed, and used only in logs."}
    Traceparent: {name: traceparent, in: header, schema: {type: string}, description: W3C trace context.}
    Originator: {name: originator, in: query, schema: {type: string}}
    Delegate: {name: delegate, in: query, schema: {type: string}}
    CapabilityID: {name: capability_id, in: query, schema: {type: string}}

  headers:
    Signature:
      required: true
      description: Binds the status and the body to the request's signature. An answer without it decides nothing.
      schema: {type: string, pattern: "^hmac-sha256=[0-9a-f]{64}$"}
    RetryAfter: {description: "Seconds to wait, where waiting can help.", schema: {type: integer, minimum: 1}}

  responses:
    Problem:
      description: The call failed; `code` says why. After a 503 it may still have taken effect.
      headers: {Retry-After: {$ref: "#/components/headers/RetryAfter"}}
      content: &problem {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    SignedProblem:
      description: The message failed; `code` says why. A 429 or 503 means try again, and any other 4xx is final.
      headers: {X-AIGP-Signature: {$ref: "#/components/headers/Signature"},
        Retry-After: {$ref: "#/components/headers/RetryAfter"}}
      content: *problem
    Unauthenticated:
      description: >-
        The signature, timestamp or app id is wrong. The answer is unsigned and the same for every cause, which only the
        receiver's log gives.
      content: *problem
    Unread:
      description: >-
        The body is malformed or stalled (400), is over a limit (413), or found no room (429).
        The answer is signed only if the body was read far enough to check the request's signature.
      headers: {Retry-After: {$ref: "#/components/headers/RetryAfter"}}
      content: *problem

  schemas:
    Name: {type: string, pattern: "^[A-Za-z0-9._-]{1,63}$",
      description: "An app id, a capability id or a context type."}
    OptionalName: {type: string, pattern: "^[A-Za-z0-9._-]{0,63}$",
      description: The delegate; empty if the delegation ended before one was chosen.}
    DelegationID:
      type: string
      pattern: "^[A-Za-z0-9._-]{1,128}((~[A-Za-z0-9._-]{1,63}){2,3}~[A-Za-z0-9._-]{1,128})?$"
      description: A root's id, or `<root id>~<originator>~<sender>~<random>`.
    Version: {type: string, enum: ["1"]}
    Time: {type: string, format: date-time}
    Count: {type: integer, minimum: 0}
    Metered:
      type: array
      maxItems: 32
      description: The usage of a task's model calls, with an entry for each model. No token is in two counts.
      items:
        type: object
        required: [model]
        properties:
          model: {type: string, maxLength: 256, description: "The policy's name, or empty for all that have no entry."}
          input_tokens: {$ref: "#/components/schemas/Count"}
          cached_input_tokens: {$ref: "#/components/schemas/Count"}
          cache_write_tokens: {$ref: "#/components/schemas/Count"}
          output_tokens: {$ref: "#/components/schemas/Count"}
    Digest: {type: string, pattern: "^[0-9a-fA-F]{64}$", description: SHA-256.}
    End: {type: string, enum: [SUCCESS, PARTIAL, FAILED, TIMEOUT, REJECTED],
      description: The five statuses of RFC-013 section 6.3.}
    Verdict: {type: string, enum: [ALLOW, DENY, WAIT]}
    ReasonCode: {type: string, enum: [NO_RULE, CONTEXT_TYPE, CONSENT_TIER, MODEL, BUDGET, RATE, CHAIN, NOT_REQUESTED,
      SUSPENDED, USER_TOKEN, USER_REQUIRED, CONDITION, DENY_RULE, APPROVAL_REQUIRED, APPROVAL_DENIED, APPROVAL_EXPIRED,
      APPROVAL_LIMIT]}
    Facts: {type: object, maxProperties: 17,
      description: "Values from the scoped context, by name: up to 16, and `answer`. At most 4 KiB."}
    Context: {type: object, description: Values keyed by context type. Numbers and strings travel as they were written.}

    Details:
      type: array
      items:
        type: object
        required: [path, message]
        properties: {path: {type: string, description: A JSON Pointer.}, message: {type: string}}
    Problem:
      type: object
      description: RFC 9457, with the members of Error.
      required: [title, status, detail, code, retryable]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        code:
          type: string
          enum: [INVALID_MESSAGE, UNSUPPORTED_VERSION, AUTHENTICATION_FAILED, FORBIDDEN, NOT_FOUND,
            DELEGATION_CONFLICT, CONFLICT, TASK_ENDED, CONTEXT_INVALID, CANNOT_CONTINUE, QUESTION_ANSWERED,
            QUESTION_EXPIRED, LIMIT_EXCEEDED, CHILD_LIMIT, OVERLOADED, GOVERNANCE_UNAVAILABLE, ISSUER_UNAVAILABLE,
            UNAVAILABLE]
        retryable: {type: boolean}
        retry_after_seconds: {$ref: "#/components/schemas/Count"}
        details: {$ref: "#/components/schemas/Details"}
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: string, description: "One of those in docs/reference/protocol.md, or an agent's identifier."}
        message: {type: string}
        retryable: {type: boolean, description: Whether a new delegation of the same work may succeed.}
        retry_after_seconds: {$ref: "#/components/schemas/Count"}
        reason_code: {type: string, description: "A ReasonCode for GOVERNANCE_DENIED, or an agent's identifier."}
        details: {$ref: "#/components/schemas/Details"}
    Tokens:
      type: object
      description: The delegate's own use. A budget is charged the total, or the sum of the parts if that is more.
      properties:
        input_tokens: {$ref: "#/components/schemas/Count"}
        output_tokens: {$ref: "#/components/schemas/Count"}
        total_tokens: {$ref: "#/components/schemas/Count"}
    Result:
      type: object
      required: [context_type, schema_version, data]
      properties:
        context_type: {$ref: "#/components/schemas/Name"}
        schema_version: {type: string}
        data: {description: Any JSON that the output type's schema allows.}
    SubDelegations:
      type: array
      items:
        type: object
        required: [delegation_id, delegate, capability_id, status, duration_ms]
        properties:
          delegation_id: {$ref: "#/components/schemas/DelegationID"}
          delegate: {$ref: "#/components/schemas/OptionalName"}
          capability_id: {$ref: "#/components/schemas/Name"}
          status: {$ref: "#/components/schemas/End"}
          duration_ms: {$ref: "#/components/schemas/Count"}
          tokens: {$ref: "#/components/schemas/Tokens"}
          error: {$ref: "#/components/schemas/Error"}
    Question:
      type: object
      description: What an agent asks. Its delegation ends FAILED with the code INPUT_REQUIRED.
      required: [message]
      properties:
        message: {type: string, description: "Cut to 8,192 bytes."}
        schema: {description: "A JSON Schema of at most 64 KiB, which prunes and validates the answer."}
    Outcome:
      type: object
      required: [status]
      properties:
        status: {$ref: "#/components/schemas/End"}
        duration_ms: {$ref: "#/components/schemas/Count"}
        result: {$ref: "#/components/schemas/Result"}
        error: {$ref: "#/components/schemas/Error"}
        question: {$ref: "#/components/schemas/Question"}
        error_author:
          type: string
          enum: [sidecar]
          description: Present if a sidecar wrote the error. Without it, the error's text travels no further.
        sub_delegations: {$ref: "#/components/schemas/SubDelegations"}
        tokens: {$ref: "#/components/schemas/Tokens"}
    Progress:
      type: object
      properties:
        message: {type: string, description: "Cut to 1,024 bytes."}
        fraction: {type: number, minimum: 0, maximum: 1}
    Report:
      type: object
      allOf: [{$ref: "#/components/schemas/Progress"}]
      required: [sequence]
      properties:
        sequence: {type: integer, minimum: 0, description: "Of two reports, the higher is the newer."}
        waiting: {type: string, description: "From the delegate's sidecar: why the task cannot start yet."}
    Governance:
      type: object
      description: The originator's authority, under which the work is done (RFC-013 section 8.3).
      required: [app_id, models, consent_tier]
      properties:
        app_id: {$ref: "#/components/schemas/Name"}
        user_id: {type: string}
        user_verified: {type: boolean, description: Governance took user_id from a token that it checked. Absent if not.}
        max_tokens: {type: integer, minimum: 0,
          description: What was reserved. Absent if neither capability nor budget names a figure.}
        models: {type: array, items: {type: string}}
        consent_tier: {$ref: "#/components/schemas/Count"}
    ContextType:
      type: object
      required: [context_type, schema_version]
      properties:
        context_type: {$ref: "#/components/schemas/Name"}
        schema_version: {type: string}
        description: {type: string}
        schema: {description: A JSON Schema.}
    Capability:
      type: object
      description: An item of a manifest, without `run`. docs/reference/configuration.md explains each key.
      required: [capability_id, input_context_types, output_context_type]
      properties:
        capability_id: {$ref: "#/components/schemas/Name"}
        description: {type: string}
        input_context_types:
          type: array
          items: {type: object, allOf: [{$ref: "#/components/schemas/ContextType"}],
            properties: {required: {type: boolean}}}
        output_context_type: {$ref: "#/components/schemas/ContextType"}
        max_execution_seconds: {type: integer, minimum: 1, maximum: 86400}
        max_tokens: {$ref: "#/components/schemas/Count"}
        models: {type: array, items: {type: string}}
        consent_tier: {$ref: "#/components/schemas/Count"}
        idempotent: {type: boolean}
        heartbeat_seconds: {$ref: "#/components/schemas/Count"}
        max_concurrency: {$ref: "#/components/schemas/Count"}
        max_queue: {$ref: "#/components/schemas/Count"}
        facts: {type: object, maxProperties: 16, additionalProperties: {type: string, description: A JSON Pointer.}}
        inputs_sha256: {$ref: "#/components/schemas/Digest"}
        can_continue: {type: boolean, description: "The sidecar takes follow-ups. It sets this itself."}
