openapi: 3.1.0
info:
  title: imdp governance API
  version: "1"
  description: >-
    The governance server has signed routes for sidecars on `listen` (`/aigp/v1`), and routes for operators on
    `local.listen` (`/v1`). That listener also serves the web console at `/console/` (docs/guides/console.md).
    RFC-013 section 5 names REQUEST and RECORD. Their bodies, and all else here, are imdp's own.
servers:
  - {url: "http://127.0.0.1:8700", description: "`listen`: /aigp/v1 and the probes."}
  - {url: "http://127.0.0.1:8710", description: "`local.listen`: /v1, /console/, /metrics and the probes."}
security: [{operator: []}]
paths:
  /aigp/v1/request:
    parameters: &signed
      - $ref: "components.yaml#/components/parameters/Timestamp"
      - $ref: "components.yaml#/components/parameters/AppID"
      - $ref: "components.yaml#/components/parameters/RequestID"
      - $ref: "components.yaml#/components/parameters/Traceparent"
    post:
      operationId: request
      summary: REQUEST, by the sender before DELEGATE
      description: >-
        The originator's policy decides, at every depth. A repeat gets the same answer, and one with other terms gets
        409. A signer that is over its rate for refusals gets 429 in place of a DENY. After a WAIT, a repeat gets
        the ALLOW or the DENY once there is one.
      security: &hmac [{signature: []}]
      requestBody: &request {required: true,
        content: {application/json: {schema: {$ref: "#/components/schemas/Request"}}}}
      responses: &decided
        "200":
          description: The decision, which is stored unless this was a dry run.
          headers: &headers
            X-AIGP-Signature: {$ref: "components.yaml#/components/headers/Signature"}
            X-IMDP-Batch: {description: The most items that a BATCH may hold., schema: {type: integer}}
          content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}
        "400": &unread {$ref: "components.yaml#/components/responses/Unread"}
        "401": &unauthenticated {$ref: "components.yaml#/components/responses/Unauthenticated"}
        "409": &signedProblem {$ref: "components.yaml#/components/responses/SignedProblem"}
        "413": *unread
        "429": *unread
        "503": *signedProblem

  /aigp/v1/verify:
    parameters: *signed
    post:
      operationId: verify
      summary: VERIFY, by the delegate before it accepts, or after it has started under a grant
      description: >-
        ALLOW only for the named delegate of an open ALLOW, if these terms agree with all that its REQUEST stated.
        A sub-delegation's parent must still be open. A repeat is allowed for as long as the ALLOW is open.
      security: *hmac
      requestBody: *request
      responses: *decided

  /aigp/v1/batch:
    parameters: *signed
    post:
      operationId: batch
      summary: BATCH, of REQUESTs and VERIFYs
      description: A sidecar sends one only to a server whose answers carry `X-IMDP-Batch`.
      security: *hmac
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Batch"}}}}
      responses:
        "200": {description: "An answer for each item, in order.", headers: *headers,
          content: {application/json: {schema: {$ref: "#/components/schemas/Answers"}}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *signedProblem

  /aigp/v1/record:
    parameters: *signed
    post:
      operationId: record
      summary: RECORD, by the sender of delegations that have ended
      description: >-
        A record closes its ALLOW and settles its tokens. If a record of a delegation that was never requested is over
        the signer's rate for refusals, the other records are stored and the message gets 429, to be sent again.
      security: *hmac
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Records"}}}}
      responses:
        "200": {description: Every record that is not listed is stored., headers: *headers,
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *signedProblem

  /aigp/v1/meter:
    parameters: *signed
    post:
      operationId: meter
      summary: METER, by a delegate whose sidecar has metered model calls
      description: >-
        Each report is the running total of one delegation, which costs the greater of that and its record. If a report
        is over the signer's rate, the others are stored and the message gets 429, to be sent again.
      security: *hmac
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MeterReports"}}}}
      responses:
        "200": {description: Every report that is not listed is stored., headers: *headers,
          content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *signedProblem

  /aigp/v1/watch:
    parameters: *signed
    post:
      operationId: watch
      summary: WATCH, a long poll for the directory, orders to stop and the app's part of the policy
      description: >-
        The body, of under 4 KiB, says what the sidecar has. Governance answers as soon as it has something else, and
        after 20 seconds with an empty object. An answer with the directory has nothing else.
      security: *hmac
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Watch"}}}}
      responses:
        "200": {description: What the sidecar lacks., headers: *headers,
          content: {application/json: {schema: {$ref: "#/components/schemas/WatchAnswer"}}}}
        "400": *unread
        "401": *unauthenticated
        "413": *unread
        "429": *unread
        "503": *signedProblem

  /v1/audit:
    get:
      operationId: readAudit
      summary: Read the audit log, oldest first
      parameters:
        - {name: after, in: query, schema: {$ref: "components.yaml#/components/schemas/Count"},
          description: The `next` of the page before.}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: delegation_id, in: query, schema: {type: string}, description: A root's id finds its whole chain.}
        - {name: signer, in: query, schema: {type: string}}
        - {name: event, in: query, schema: {$ref: "#/components/schemas/Event"}}
        - {name: outcome, in: query, schema: {$ref: "#/components/schemas/EntryOutcome"}}
        - $ref: "components.yaml#/components/parameters/Originator"
        - $ref: "components.yaml#/components/parameters/Delegate"
        - $ref: "components.yaml#/components/parameters/CapabilityID"
        - &user {name: user_id, in: query, schema: {type: string}}
        - &since {name: since, in: query, schema: {type: string}, description: "A date, or an RFC 3339 time."}
        - &until {name: until, in: query, schema: {type: string}, description: "A date, or an RFC 3339 time."}
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/AuditPage"}}}}
        "400": &problem {$ref: "components.yaml#/components/responses/Problem"}
        "401": *problem
        "403": *problem
        "503": *problem

  /v1/audit/erase-user:
    post:
      operationId: eraseUser
      summary: Erase a user's id without breaking the log's hash chain
      description: It needs the role `admin`. While a suspension names the user, it gets 409.
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, additionalProperties: false, required: [user_id],
          properties: {user_id: {type: string}, reason: &reason {$ref: "#/components/schemas/Reason"}}}}}
      responses:
        "200":
          description: Whether the user was known.
          content: {application/json: {schema: {type: object, required: [erased],
            properties: {erased: {type: boolean}}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "409": *problem
        "503": *problem

  /v1/suspensions:
    get:
      operationId: listSuspensions
      summary: List the suspensions in force, oldest first
      responses:
        "200":
          description: All of them.
          content: {application/json: {schema: {type: object, required: [suspensions],
            properties: {suspensions: {type: array, items: &suspension {$ref: "#/components/schemas/Suspension"}}}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "503": *problem
    post:
      operationId: suspend
      summary: Deny new work that matches, and stop the open work that does
      description: >-
        It needs the role `operator`. Give either `all: true`, or some of `app`, `capability_id` and `user_id`, which
        must then all match. A field that is null or empty is refused. With 1,000 suspensions in force it gets 409.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [reason]
              properties:
                app: &appID {$ref: "components.yaml#/components/schemas/Name"}
                capability_id: *appID
                user_id: {type: string, minLength: 1, maxLength: 256}
                all: {type: boolean}
                reason: *reason
                seconds: {type: integer, minimum: 1, maximum: 31622400, description: It lapses after this time.}
      responses:
        "200":
          description: It is in force on every replica.
          content:
            application/json:
              schema:
                type: object
                allOf: [*suspension]
                required: [stopped]
                properties:
                  stopped: &stopped {type: integer, minimum: 0, description: How many open delegations were ended.}
                  warnings: {type: array, items: {type: string}, description: Such as a name that may be misspelt.}
        "400": *problem
        "401": *problem
        "403": *problem
        "409": *problem
        "503": *problem

  /v1/suspensions/{id}:
    delete:
      operationId: resume
      summary: Lift a suspension
      description: It needs the role `operator`. The reason may also be given as the field `reason` of a JSON body.
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: reason, in: query, schema: *reason}
      responses:
        "200": {description: The suspension that was lifted., content: {application/json: {schema: *suspension}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "503": *problem

  /v1/delegations/{id}/cancel:
    parameters: &oneDelegation
      - {name: id, in: path, required: true, schema: &delegationID
          {$ref: "components.yaml#/components/schemas/DelegationID"}}
      - {name: originator, in: query, schema: *appID,
        description: "Here or in the body. Without it, an id that several originators have used gets 400."}
    post:
      operationId: cancel
      summary: Stop a delegation and all below it
      description: It needs the role `operator`. A delegation that has ended keeps its status.
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false,
          properties: {originator: *appID, reason: *reason}}}}
      responses:
        "200":
          description: How the delegation stands.
          content:
            application/json:
              schema:
                type: object
                required: [delegation_id, originator, status, stopped]
                properties:
                  delegation_id: *delegationID
                  originator: *appID
                  status: {$ref: "#/components/schemas/EntryOutcome"}
                  error_code: {type: string}
                  stopped: *stopped
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "503": *problem

  /v1/delegations/{id}/charge:
    parameters: *oneDelegation
    post:
      operationId: correctCharge
      summary: Replace the charge of one delegation
      description: It needs the role `admin`. A delegation that is open, or was never allowed, gets 409.
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, additionalProperties: false, required: [tokens],
          properties: {originator: *appID, reason: *reason,
            tokens: &tokens {$ref: "components.yaml#/components/schemas/Count"}}}}}
      responses:
        "200":
          description: The new charge, and the one before.
          content: {application/json: {schema: {type: object,
            required: [delegation_id, originator, tokens, previous_tokens],
            properties: {delegation_id: *delegationID, originator: *appID, tokens: *tokens, previous_tokens: *tokens}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "409": *problem
        "503": *problem

  /v1/delegations/{id}/turns:
    parameters: *oneDelegation
    get:
      operationId: listTurns
      summary: Name the turns of the conversation that a delegation belongs to
      responses:
        "200":
          description: The newest 200 turns that the ledger has, refused ones included, oldest first.
          content: {application/json: {schema: {type: object, required: [conversation_id, turns],
            properties: {conversation_id: *delegationID, turns: {type: array, items: *delegationID}}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "503": *problem

  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the approvals that wait for a person, oldest first
      parameters:
        - {name: after, in: query, schema: {$ref: "components.yaml#/components/schemas/Count"},
          description: The `next` of the page before.}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 100}}
        - {name: delegation_id, in: query, schema: {type: string}, description: A root's id finds its whole chain.}
        - $ref: "components.yaml#/components/parameters/Originator"
      responses:
        "200":
          description: One page.
          content: {application/json: {schema: {type: object, required: [approvals, waiting], properties: {
            approvals: {type: array, items: &approval {$ref: "#/components/schemas/Approval"}},
            waiting: {type: integer, description: "How many wait in all, whatever the filters."},
            next: {type: integer, description: Absent on the last page.}}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "503": *problem

  /v1/approvals/{id}:
    parameters: &oneApproval [{name: id, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getApproval
      summary: Get an approval, in any state
      responses:
        "200": &shownApproval {description: How it stands., content: {application/json: {schema: *approval}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "503": *problem

  /v1/approvals/{id}/approve:
    parameters: *oneApproval
    post:
      operationId: approve
      summary: Approve a delegation that waits
      description: &whoDecides >-
        The operator must be in a group of each list in `by`, and must not be the user; anyone else gets 403. An
        approval that no longer waits gets 409. Approved work is judged again at once, and if that denies it, the
        answer has `lapse`.
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false,
          properties: {reason: *reason}}}}
      responses: &decidedApproval
        "200": *shownApproval
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "409": *problem
        "503": *problem

  /v1/approvals/{id}/deny:
    parameters: *oneApproval
    post:
      operationId: deny
      summary: Deny a delegation that waits
      description: *whoDecides
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, additionalProperties: false, required: [reason],
          properties: {reason: *reason}}}}
      responses: *decidedApproval

  /v1/apps:
    get:
      operationId: listApps
      summary: List the directory, with the state and the open work of each app
      responses:
        "200": {description: All apps., content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "503": *problem

  /v1/whoami:
    get:
      operationId: whoAmI
      summary: The operator who holds the token
      responses:
        "200":
          description: The operator, as the config in force lists them.
          content: {application/json: {schema: {type: object, required: [name, roles, groups], properties: {
            name: {type: string},
            subject: {type: string},
            roles: {type: array, items: {type: string, enum: [viewer, operator, admin]}},
            groups: {type: array, items: {type: string}}}}}}
        "400": *problem
        "401": *problem
        "403": *problem

  /v1/usage:
    get:
      operationId: readUsage
      summary: Sum up the delegations created in a period
      parameters:
        - {name: by, in: query, schema: {$ref: "#/components/schemas/Dimension"}}
        - {name: after, in: query, schema: {type: string}, description: The `next` of the page before.}
        - $ref: "components.yaml#/components/parameters/Originator"
        - $ref: "components.yaml#/components/parameters/Delegate"
        - $ref: "components.yaml#/components/parameters/CapabilityID"
        - *user
        - *since
        - *until
      responses:
        "200": {description: "The sums, with the period widened to whole hours.",
          content: {application/json: {schema: {$ref: "#/components/schemas/Usage"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "503": *problem

  /v1/decisions:
    get:
      operationId: readDecisions
      summary: Read past decisions, oldest first, with all that a policy may judge of each
      description: "`imdp policy replay` uses it. A page has at most 500, and may be empty though it is not the last."
      parameters:
        - {name: after, in: query, schema: {$ref: "components.yaml#/components/schemas/Count"},
          description: The `next` of the page before.}
        - $ref: "components.yaml#/components/parameters/Originator"
        - $ref: "components.yaml#/components/parameters/Delegate"
        - $ref: "components.yaml#/components/parameters/CapabilityID"
        - *user
        - *since
        - *until
      responses:
        "200":
          description: One page.
          content: {application/json: {schema: {type: object, required: [decisions, expired], properties: {
            decisions: {type: array, items: {$ref: "#/components/schemas/PastDecision"}},
            expired: {type: integer, description: The decisions of this page's period that `retention` has deleted.},
            next: {type: integer, description: Absent on the last page.}}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "503": *problem

  /healthz: {$ref: "components.yaml#/paths/~1healthz"}
  /readyz: {$ref: "components.yaml#/paths/~1readyz"}
  /metrics: {$ref: "components.yaml#/paths/~1metrics"}

components:
  securitySchemes:
    signature: {$ref: "components.yaml#/components/securitySchemes/signature"}
    operator:
      type: http
      scheme: bearer
      description: >-
        The token of one of `operators`, or `local.token`, which is an admin's. A route needs the role `viewer` unless
        it names another. Without the role, the answer is 403.

  schemas:
    Request:
      type: object
      description: "`app_id` is the originator. `max_tokens`, `models` and `consent_tier` are the capability's."
      required: [protocol_version, message_type, delegation_id, app_id, delegate, capability_id]
      properties:
        protocol_version: &version {$ref: "components.yaml#/components/schemas/Version"}
        message_type: {type: string, enum: [REQUEST, VERIFY], description: That of the route.}
        delegation_id: &id {$ref: "components.yaml#/components/schemas/DelegationID"}
        app_id: &name {$ref: "components.yaml#/components/schemas/Name"}
        delegate: *name
        capability_id: *name
        context_types: {type: array, maxItems: 256, items: *name}
        timeout_seconds: {type: integer, minimum: 1, maximum: 86400, description: Required unless `granted` is set.}
        max_tokens: &count {$ref: "components.yaml#/components/schemas/Count"}
        models: {type: array, maxItems: 256, items: {type: string}}
        consent_tier: *count
        user_id: {type: string, maxLength: 256}
        user_token: {type: string, maxLength: 16384, description: "The user's JWT. Only in the REQUEST of a root."}
        context_sha256: &digest {$ref: "components.yaml#/components/schemas/Digest"}
        inputs_sha256: *digest
        facts: {$ref: "components.yaml#/components/schemas/Facts"}
        dry_run: {type: boolean, description: Store and reserve nothing.}
        continues: {$ref: "components.yaml#/components/schemas/DelegationID"}
        conversation_id: {$ref: "components.yaml#/components/schemas/DelegationID"}
        early: {type: boolean, description: The sender asks again if the answer is `provisional`.}
        wants_grant: {type: boolean, description: The sender passes a `grant` on to the delegate.}
        granted: {type: boolean, description: A VERIFY of work that has started under a grant. It states no terms.}
        can_wait: {type: boolean, description: The sender understands the verdict WAIT.}
        max_wait_seconds: {type: integer, minimum: 0, description: The longest that it waits. 0 sets no limit.}
        traceparent: {type: string}
    Decision:
      type: object
      required: [decision]
      properties:
        decision: {$ref: "components.yaml#/components/schemas/Verdict"}
        reason: {type: string}
        reason_code: {$ref: "components.yaml#/components/schemas/ReasonCode"}
        rule_id: {type: string}
        retry_after_seconds: *count
        governance: {$ref: "components.yaml#/components/schemas/Governance"}
        verified_user_id: {type: string, description: "In a dry run, the subject of a valid user_token."}
        provisional: {type: boolean, description: Nothing was decided or stored. Only an `early` REQUEST gets this.}
        grant: {type: string, maxLength: 2048, description: To be passed to the delegate as `X-IMDP-Grant`.}
        stopped:
          type: boolean
          description: The REQUEST was allowed or waited before. Its work may have begun, so the sender must cancel it.
        approval:
          type: object
          description: In a WAIT, and in the ALLOW that follows one. A dry run has no `id`, and an ALLOW no time.
          required: [groups]
          properties: {id: {type: string}, groups: {type: array, items: {type: string}}, expires_in_seconds: *count}
    Batch:
      type: object
      required: [protocol_version, message_type, requests]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [BATCH]}
        requests: {type: array, maxItems: 512, items: {$ref: "#/components/schemas/Request"}}
    Answers:
      type: object
      required: [answers]
      properties:
        answers:
          type: array
          items:
            type: object
            minProperties: 1
            maxProperties: 1
            properties:
              decision: {$ref: "#/components/schemas/Decision"}
              error: &error {$ref: "components.yaml#/components/schemas/Error"}
    Records:
      type: object
      required: [protocol_version, message_type, records]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [RECORD]}
        can_wait: {type: boolean, description: "The sender understands `later`. Any other gets a 429 in its place."}
        records:
          type: array
          maxItems: 512
          items:
            type: object
            description: >-
              Unless the delegation was metered, a record without `tokens` costs the whole reservation after a VERIFY,
              and otherwise nothing. Tokens that cannot be read cost the whole reservation in both cases.
            required: [delegation_id, app_id, capability_id, status]
            properties:
              delegation_id: *id
              app_id: *name
              delegate: {$ref: "components.yaml#/components/schemas/OptionalName"}
              capability_id: *name
              status: {$ref: "components.yaml#/components/schemas/End"}
              error_code: {type: string, description: It is stored as AGENT_ERROR unless it looks like a constant.}
              user_id: {type: string, maxLength: 256, description: Read only for a root that had no REQUEST.}
              duration_ms: *count
              tokens: {$ref: "components.yaml#/components/schemas/Tokens"}
              result_sha256: *digest
              traceparent: {type: string}
    MeterReports:
      type: object
      required: [protocol_version, message_type, reports]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [METER]}
        reports:
          type: array
          maxItems: 512
          items:
            type: object
            required: [delegation_id, app_id, models]
            properties:
              delegation_id: *id
              app_id: *name
              models: {$ref: "components.yaml#/components/schemas/Metered"}
              final: {type: boolean, description: "The task has ended, and has no call in flight."}
    Receipt:
      type: object
      required: [refused]
      properties:
        refused: {type: array,
          items: {type: object, required: [index, error], properties: {index: *count, error: *error}}}
        later: {type: array, items: *count, description: The records to send again once their grants are over.}
    Watch:
      type: object
      required: [protocol_version, message_type]
      properties:
        protocol_version: *version
        message_type: {type: string, enum: [WATCH]}
        version: {type: string, maxLength: 256, description: The sidecar's release.}
        process: *name
        no_wait: {type: boolean, description: Answer at once.}
        dry_run: {type: boolean, description: "For tools. Answer at once, with no orders, and note nothing."}
        wants_directory: {type: boolean}
        directory_version: *count
        directory_store_id: {type: string}
        wants_policy: {type: boolean}
        policy_digest: {type: string, maxLength: 256}
        wants_time: {type: boolean}
        stops_after: *count
    WatchAnswer:
      type: object
      properties:
        arrived_at: {type: integer, description: "When the watch arrived, in Unix milliseconds."}
        directory:
          type: object
          required: [version, apps]
          properties:
            version: *count
            store_id: {type: string, description: Versions from different stores cannot be compared.}
            apps: {type: array, items: {$ref: "#/components/schemas/App"}}
        stops:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [seq, reason]
            properties:
              seq: *count
              originator: *name
              delegation_id: *id
              recheck: {type: boolean, description: It names no delegation. Send a dry-run VERIFY for each open task.}
              ask_again: {type: boolean, description: It stops nothing. Repeat the REQUEST that was told to wait.}
              reason: {type: string}
        policy:
          type: object
          description: The rules that concern this app. They narrow its lists, and decide nothing.
          required: [digest]
          properties:
            digest: {type: string}
            too_large: {type: boolean}
            omitted: {type: array, items: *name}
            denies:
              type: array
              description: The items of `deny` that have no condition.
              items:
                type: object
                required: [to, capabilities]
                properties: {to: {type: string}, capabilities: {type: array, items: {type: string}}}
            originators:
              type: array
              items:
                type: object
                required: [app_id]
                properties:
                  app_id: {type: string}
                  consent_tier: *count
                  models: &texts {type: array, items: {type: string}}
                  rules:
                    type: array
                    items: {type: object, required: [to],
                      properties: {to: {type: string}, via: *texts, capabilities: *texts, context_types: *texts}}
    App:
      type: object
      required: [app_id]
      properties:
        app_id: *name
        url: {type: string}
        public_keys: *texts
        labels: {type: object, additionalProperties: {type: string}}
    Fleet:
      type: object
      required: [directory_version, apps]
      properties:
        directory_version: *count
        apps:
          type: array
          items:
            type: object
            allOf: [{$ref: "#/components/schemas/App"}]
            required: [state, processes, open_originated, open_received]
            properties:
              state: {type: string, enum: [watching, away, no_watch, never_seen]}
              processes: *count
              versions: *texts
              last_heard: {$ref: "components.yaml#/components/schemas/Time"}
              directory_version: {type: integer, description: The lowest that its processes hold.}
              signs_with:
                type: array
                description: The public keys from which its watches' keys are derived. Empty objects are shared keys.
                items: {type: object, properties: {public_key: {type: string}, governance_key: {type: string}}}
              open_originated: *count
              open_received: *count

    Event: {type: string, enum: [REQUEST, VERIFY, RECORD, CORRECTION, EXPIRY, ERASURE, THROTTLED, DIRECTORY,
      SUSPEND, RESUME, LAPSE, REMOVAL, CANCEL, STOP, CHARGE, INPUTS, APPROVAL, METER]}
    EntryOutcome: {type: string, enum: [ALLOW, DENY, SUCCESS, PARTIAL, FAILED, TIMEOUT, REJECTED, EXPIRED,
      WAIT, ASKED, APPROVED, DENIED, WITHDRAWN]}
    Entry:
      type: object
      description: "`settlement`, `tokens` and `usd` are the delegation's whole charge after the event."
      required: [version, seq, time, event, signer, hash]
      properties:
        version: {type: integer, enum: [1, 2, 3]}
        seq: *count
        time: &time {$ref: "components.yaml#/components/schemas/Time"}
        event: {$ref: "#/components/schemas/Event"}
        signer: {type: string, description: "An app, `governance` or `operator:NAME`."}
        delegation_id: *id
        parent_id: *id
        originator: *name
        delegate: *name
        capability_id: *name
        outcome: {$ref: "#/components/schemas/EntryOutcome"}
        reason_code: {$ref: "components.yaml#/components/schemas/ReasonCode"}
        reason: {type: string}
        rule_id: {type: string}
        error_code: {type: string}
        duration_ms: *count
        settlement: {type: string, enum: [RESERVED, REPORTED, ASSUMED, RELEASED, METERED, CORRECTED]}
        tokens: *count
        usd: &usd {type: number, minimum: 0, description: "US dollars, with at most six decimals."}
        policy_sha256: *digest
        context_sha256: *digest
        result_sha256: *digest
        facts_sha256: *digest
        user_hash: *digest
        user_id: {type: string, description: Absent once erased.}
        user_salt: {type: string, description: Absent once erased.}
        user_verified: {type: boolean}
        hash: *digest
    AuditPage:
      type: object
      required: [entries, head]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        next: {type: integer, description: Absent on the last page.}
        head:
          type: object
          description: The last entry of the whole log, whatever the filters.
          required: [seq, hash]
          properties: {seq: *count, hash: {type: string}}
    Dimension: {type: string, default: originator,
      pattern: "^(originator|delegate|capability|user|model|label:[A-Za-z0-9._-]{1,63}|day|hour)$"}
    Counts:
      type: object
      required: [delegations, allowed, denied, success, partial, failed, timeout, rejected, expired, reserved_tokens,
        reported_tokens, assumed_tokens]
      properties:
        delegations: *count
        allowed: *count
        denied: *count
        success: *count
        partial: *count
        failed: *count
        timeout: *count
        rejected: *count
        expired: *count
        reserved_tokens: *count
        reported_tokens: *count
        assumed_tokens: *count
        questions: *count
        verified: *count
        verified_tokens: *count
        metered_tokens: *count
        usd: *usd
        reserved_usd: *usd
    Usage:
      type: object
      description: "`total` covers the groups of all pages."
      required: [by, groups, total]
      properties:
        by: {$ref: "#/components/schemas/Dimension"}
        since: *time
        until: *time
        groups:
          type: array
          items:
            type: object
            allOf: [{$ref: "#/components/schemas/Counts"}]
            required: [key]
            properties: {key: {type: string, description: "Empty for no such value, or an erased user."}}
        next: {type: string, description: "Absent on the last page. A page has at most 5,000 groups."}
        total: {$ref: "#/components/schemas/Counts"}
        budgets: {type: array, items: {$ref: "#/components/schemas/BudgetUse"}, description: Only on the last page.}
    Quantity: {type: object, minProperties: 1, maxProperties: 1, properties: {usd: *usd, tokens: *count}}
    BudgetUse:
      type: object
      description: The current window of an item of `budgets`, which has `id`, or of the own budget of `originator`.
      required: [each, limit, per_seconds, ends_at, allowances]
      properties:
        id: *name
        originator: *name
        each: {type: string, description: "`user`, `originator` or `label:NAME`."}
        limit: {$ref: "#/components/schemas/Quantity"}
        per_seconds: *count
        ends_at: *time
        allowances:
          type: array
          description: The fullest of those that have been used, fullest first.
          maxItems: 10
          items:
            type: object
            required: [key, used, share]
            properties:
              key: {type: string, description: "An originator, a label's value or a user. Empty if shared or erased."}
              verified: {type: boolean}
              unverified_of: *name
              erased: {type: boolean}
              used: {$ref: "#/components/schemas/Quantity"}
              share: {type: number, minimum: 0}
    Reason: {type: string, minLength: 1, maxLength: 256, description: One line of at most 256 bytes.}
    PastDecision:
      type: object
      required: [delegation_id, request]
      properties:
        delegation_id: {type: string}
        request:
          type: object
          required: [originator, sender, delegate, capability, depth, now]
          properties:
            facts: {$ref: "components.yaml#/components/schemas/Facts"}
            user: {type: object, properties: {id: {type: string}, verified: {type: boolean}, claims: {type: object},
              erased: {type: boolean}}}
            originator: &judgedApp {type: object, required: [id], properties: {id: *name,
              labels: {type: object, additionalProperties: {type: string}}, unlisted: {type: boolean}}}
            sender: *judgedApp
            delegate: *judgedApp
            capability: {type: object, required: [id], properties: {id: *name, inputs_sha256: *digest}}
            depth: {type: integer}
            now: {type: string, format: date-time}
            context_types: {type: array, items: *name}
            consent_tier: {type: integer}
            models: {type: array, items: {type: string}}
        outcome:
          description: What the policy of the time said. Absent for a denial that had another cause, such as a budget.
          type: object
          required: [decision]
          properties:
            decision: {type: string, enum: [allow, deny, approval]}
            reason_code: {type: string}
            rule_id: {type: string}
            by: {type: array, items: {type: array, items: {type: string}}, description: The groups of each rule.}
            reason: {type: string}
        facts_erased: {type: boolean}
        incomplete: {type: boolean, description: The request was not stored whole.}
    Approval:
      type: object
      required: [id, state, delegation_id, originator, chain, delegate, capability_id, context_sha256, rule_id, by,
        groups, asked_at, seconds_left, may_decide]
      properties:
        id: {type: string}
        state: {type: string, enum: [WAITING, APPROVED, DENIED, EXPIRED, WITHDRAWN]}
        delegation_id: *id
        originator: *name
        chain: {type: array, items: *name, description: The apps from the originator to the delegate.}
        delegate: *name
        capability_id: *name
        context_sha256: *digest
        user_id: {type: string}
        user_verified: {type: boolean}
        facts: {$ref: "components.yaml#/components/schemas/Facts"}
        missing_facts: {type: array, items: {type: string}, description: Named by a condition and not in the request.}
        erased: {type: boolean, description: The user and the facts have been erased.}
        rule_id: {type: string}
        by: {type: array, items: *texts, description: The groups of each rule. An approver is in one of every list.}
        groups: *texts
        asked_at: *time
        expires_at: *time
        seconds_left: {type: integer, description: 0 once it can be neither decided nor used.}
        may_decide: {type: boolean, description: Whether the operator who asks may decide it now.}
        why_not: {type: string}
        operator: {type: string, description: Who decided it.}
        reason: {$ref: "#/components/schemas/Reason"}
        decided_at: *time
        used_at: *time
        lapse: {type: string, description: "Why it expired, was withdrawn, or led to no ALLOW."}
    Suspension:
      type: object
      required: [id, operator, reason, created_at]
      properties:
        id: {type: string}
        app: *name
        capability_id: *name
        user_id: {type: string}
        all: {type: boolean}
        operator: {type: string}
        reason: {$ref: "#/components/schemas/Reason"}
        created_at: *time
        ends_at: *time
