openapi: 3.1.0
info:
  title: imdp local API
  version: "1"
  description: >-
    What a sidecar serves to its agent and its operator on `local.listen`, and the task that it posts to `run.http`.
    Under `/v1`, a foreign `Host` or `Origin` gets 403, an unknown query parameter gets 400, and the token of a task
    that has ended gets 410. The same listener also serves what this document leaves out: MCP at `/mcp`
    (docs/guides/mcp.md), A2A under `/a2a` (docs/guides/a2a.md), and the model APIs of OpenAI at `/openai/v1` and of
    Anthropic at `/anthropic` (docs/guides/models.md).
servers: [{url: "http://127.0.0.1:8711"}]
security: [{app: []}, {task: []}]
paths:
  /v1/delegations:
    post:
      operationId: createDelegation
      summary: Delegate
      description: >-
        With a task's token the delegation is that task's child. A well-formed request that is refused, by policy or
        otherwise, gets no HTTP error: it makes a delegation whose status is REJECTED. Disconnecting cancels nothing.
        A fault in `continues` or `answer` is an HTTP error, and leaves a question open.
      parameters:
        - &wait {name: wait, in: query, schema: {type: number, minimum: 0, maximum: 86400},
          description: Seconds to wait for the end.}
        - {name: dry_run, in: query, schema: {type: boolean}, description: "Say what would happen, and store nothing."}
        - name: Idempotency-Key
          in: header
          schema: {type: string, maxLength: 256}
          description: A repeat gets the first delegation, and another body gets 409. A retryable rejection frees the
            key, and so does a denial with USER_TOKEN or USER_REQUIRED.
        - {name: X-IMDP-User-Token, in: header, schema: {type: string, maxLength: 16384},
          description: The user_token of a body that has none.}
        - name: Prefer
          in: header
          schema: {type: string}
          description: With `handling=lenient`, a context that is not valid gets the corrections that /mcp makes.
        - $ref: "components.yaml#/components/parameters/Traceparent"
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Request"}}}}
      responses:
        "200":
          description: The delegation has ended, or this was a dry run.
          content: {application/json: {schema: {oneOf: [{$ref: "#/components/schemas/Delegation"},
            {$ref: "#/components/schemas/DryRun"}]}}}
        "202":
          description: The delegation is stored, and has not ended.
          headers: {Location: {required: true, schema: {type: string}}}
          content: &delegation {application/json: {schema: {$ref: "#/components/schemas/Delegation"}}}
        "400": &problem {$ref: "components.yaml#/components/responses/Problem"}
        "401": *problem
        "403": *problem
        "404": *problem
        "409": *problem
        "410": *problem
        "413": *problem
        "422": *problem
        "429": *problem
        "503": *problem
    get:
      operationId: listDelegations
      summary: List delegations, newest first
      description: A task's token sees only that task's children, and by `conversation_id` those of its earlier turns.
      parameters:
        - {name: conversation_id, in: query, schema: {type: string}, description: The id of a conversation's first turn.}
        - $ref: "components.yaml#/components/parameters/Delegate"
        - $ref: "components.yaml#/components/parameters/Originator"
        - $ref: "components.yaml#/components/parameters/CapabilityID"
        - &status {name: status, in: query, schema: {$ref: "#/components/schemas/Status"}}
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
        - &cursor {name: cursor, in: query, schema: {type: string}, description: The `next_cursor` of the page before.}
      responses:
        "200": {description: One page.,
          content: {application/json: {schema: {$ref: "#/components/schemas/DelegationPage"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "503": *problem

  /v1/delegations/{id}:
    parameters: &path [{name: id, in: path, required: true,
      schema: {$ref: "components.yaml#/components/schemas/DelegationID"}}]
    get:
      operationId: getDelegation
      summary: Get a delegation, or wait for its end
      parameters: [*wait]
      responses: &one
        "200": {description: The delegation's current state., content: *delegation}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "410": *problem
        "503": *problem

  /v1/delegations/{id}/cancel:
    parameters: *path
    post:
      operationId: cancelDelegation
      summary: End a delegation FAILED, with code CANCELLED, unless it has ended
      description: If it has ended with a question that is open, the question is cancelled.
      responses: *one

  /v1/delegations/{id}/events:
    parameters: *path
    get:
      operationId: followDelegation
      summary: Follow a delegation as server-sent events
      description: The stream starts with the current state. If it closes without an `end` event, open it again.
        Only `output` and `output_break` events have ids. All of them come before `end`.
      parameters:
        - {name: Last-Event-ID, in: header, schema: {type: string},
          description: "The id of the last event that the client has. Without it, the output is sent from its start."}
      responses:
        "200":
          description: Events, each with JSON as its data.
          content:
            text/event-stream:
              schema: {type: string}
              x-events:
                status: Summary
                progress: Report
                output: Output
                output_break: OutputBreak
                end: Delegation
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "410": *problem
        "503": *problem

  /v1/capabilities:
    get:
      operationId: listCapabilities
      summary: The offers that a rule could allow for the caller
      parameters:
        - {name: all, in: query, schema: {type: boolean}, description: "Also list the others, each with `left_out`."}
      responses:
        "200": {description: The offers.,
          content: {application/json: {schema: {$ref: "#/components/schemas/Capabilities"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "503": *problem

  /v1/peers:
    get:
      operationId: listPeers
      summary: Reachability and key use, since this process started
      security: [{app: []}]
      responses:
        "200": {description: The peers and governance.,
          content: {application/json: {schema: {$ref: "#/components/schemas/Peers"}}}}
        "401": *problem
        "403": *problem
        "410": *problem
        "503": *problem

  /v1/tasks:
    get:
      operationId: listTasks
      summary: List inbound work, newest first
      security: [{app: []}]
      parameters:
        - {name: sender, in: query, schema: {type: string}}
        - $ref: "components.yaml#/components/parameters/Originator"
        - $ref: "components.yaml#/components/parameters/CapabilityID"
        - *status
        - *limit
        - *cursor
      responses:
        "200": {description: One page., content: {application/json: {schema: {$ref: "#/components/schemas/TaskPage"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "503": *problem

  /v1/tasks/{id}:
    parameters: &task
      - {name: id, in: path, required: true, schema: {type: string}}
      - name: sender
        in: query
        schema: {type: string}
        description: Needed only if several senders have used the id, or if the sender is no longer a peer.
    get:
      operationId: getInboundTask
      summary: Read one inbound task, with the cause of its failure
      security: [{app: []}]
      responses: &taskDetail
        "200":
          description: The task.
          content: {application/json: {schema: {$ref: "#/components/schemas/TaskDetail"}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "404": *problem
        "409": *problem
        "410": *problem
        "503": *problem

  /v1/tasks/{id}/cancel:
    parameters: *task
    post:
      operationId: cancelInboundTask
      summary: Cancel an inbound task
      description: An open task ends FAILED with the code CANCELLED. One that has ended stays as it is.
      security: [{app: []}]
      responses: *taskDetail

  /v1/task:
    get:
      operationId: getTask
      summary: The token's own task
      security: [{task: []}]
      responses:
        "200": {description: The task is still wanted.,
          content: {application/json: {schema: {$ref: "#/components/schemas/TaskSummary"}}}}
        "401": *problem
        "403": *problem
        "410": *problem
        "503": *problem

  /v1/task/progress:
    post:
      operationId: reportProgress
      summary: Report progress
      description: It counts as a heartbeat, even without a body.
      security: [{task: []}]
      requestBody: {content: {application/json: {schema: {$ref: "components.yaml#/components/schemas/Progress"}}}}
      responses:
        "200": {description: Taken., content: {application/json: {schema: {type: object, maxProperties: 0}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "413": *problem
        "429": *problem
        "503": *problem

  /v1/task/output:
    post:
      operationId: postOutput
      summary: Pass the next piece of text on to the caller
      description: It does not wait for the caller, and does not count as a heartbeat. A piece that would take the
        task's output over `limits.max_body` gets 413, as do all later ones, and the task goes on.
      security: [{task: []}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Output"}}}}
      responses:
        "200": {description: Taken., content: {application/json: {schema: {type: object, maxProperties: 0}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "413": *problem
        "429": *problem
        "503": *problem

  /v1/task/result:
    post:
      operationId: postResult
      summary: End the task
      description: It may come before the agent's own 202. After the task has ended, one result is still taken,
        for its tokens. A 400 leaves the task open.
      security: [{task: []}]
      requestBody: {required: true,
        content: &answer {application/json: {schema: {$ref: "#/components/schemas/Answer"}}}}
      responses:
        "200": {description: Stored., content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        "400": *problem
        "401": *problem
        "403": *problem
        "410": *problem
        "413": *problem
        "429": *problem
        "503": *problem

  /healthz: {$ref: "components.yaml#/paths/~1healthz"}
  /readyz: {$ref: "components.yaml#/paths/~1readyz"}
  /metrics: {$ref: "components.yaml#/paths/~1metrics"}

webhooks:
  task:
    post:
      operationId: runTask
      summary: The task that a capability's `run.http` receives
      description: The sidecar closes the connection when the task is cancelled or its deadline passes.
      security: [{agent: []}, {}]
      parameters: [{$ref: "components.yaml#/components/parameters/Traceparent"}]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Task"}}}}
      responses:
        "200": {description: The work is done., content: *answer}
        "202": {description: The agent will post its answer to `/v1/task/result`.}
        "429": {description: The work has not started. The sidecar tries again until the deadline.}
        "502": &interrupted {description: The work may have begun. The attempt counts as interrupted.}
        "503": {description: "With `Retry-After`, as 429. Without it, as 502."}
        "504": *interrupted
        default: {description: "The task ends FAILED, with code AGENT_ERROR."}

components:
  securitySchemes:
    app: {type: http, scheme: bearer, description: "`local.token`."}
    task: {type: http, scheme: bearer, description: A task's `sidecar.token`. It belongs to one attempt.}
    agent: {type: http, scheme: bearer, description: "`run.token`, which a loopback URL may do without."}

  schemas:
    Status: {type: string, enum: [PENDING, RUNNING, SUCCESS, PARTIAL, FAILED, TIMEOUT, REJECTED]}
    Report: {$ref: "components.yaml#/components/schemas/Report"}
    Withheld: {type: array, items: {type: string},
      description: "What scoping dropped, as JSON Pointers into `context`."}
    Request:
      type: object
      description: It needs `capability_id`, unless it has `continues`.
      additionalProperties: false
      properties:
        capability_id: &name {$ref: "components.yaml#/components/schemas/Name"}
        context: {$ref: "components.yaml#/components/schemas/Context"}
        delegate: {type: string, description: "If absent, the sidecar chooses."}
        timeout_seconds: {type: integer, minimum: 1, maximum: 86400,
          description: "If absent, the capability's maximum, which does not count a wait for approval."}
        user_id: {type: string, maxLength: 256}
        user_token: {type: string, maxLength: 16384,
          description: "The user's JWT, which governance checks. Only for a root. It is never shown again."}
        continues: {type: string, description: "The turn that this one follows, for the same user."}
        answer: {description: "The answer to the question of that turn. The request then has no `context`."}
    Summary:
      type: object
      required: [delegation_id, originator, delegate, capability_id, delegation_depth, status, duration_ms,
        created_at, deadline]
      properties:
        delegation_id: &id {$ref: "components.yaml#/components/schemas/DelegationID"}
        originator: *name
        delegate: {$ref: "components.yaml#/components/schemas/OptionalName"}
        capability_id: *name
        delegation_depth: {type: integer, minimum: 1, maximum: 3, description: Only a refused hop has depth 3.}
        status: {$ref: "#/components/schemas/Status"}
        waiting_for: {type: string, enum: [governance, approval, peer], description: While PENDING.}
        approval: {$ref: "#/components/schemas/NeededApproval"}
        waiting_reason:
          type: string
          description: >-
            Why an open delegation is not making progress: the error of its last try, or what the delegate's sidecar
            reported. It is absent when nothing is wrong, and after the end.
        error: &error {$ref: "components.yaml#/components/schemas/Error"}
        tokens: {$ref: "components.yaml#/components/schemas/Tokens"}
        duration_ms: &count {$ref: "components.yaml#/components/schemas/Count"}
        created_at: &time {$ref: "components.yaml#/components/schemas/Time"}
        deadline: *time
        ended_at: *time
        conversation_id: *id
        continues: *id
        answer_for: {type: string, description: "If this turn carries an answer, the last earlier turn that did not."}
        question:
          type: object
          allOf: [{$ref: "components.yaml#/components/schemas/Question"}]
          required: [status, expires_at]
          properties:
            status: {type: string, enum: [open, answered, expired, cancelled]}
            expires_at: *time
            answered_by: *id
    NeededApproval:
      type: object
      description: >-
        The approval that a delegation waits for, or has waited for. If the request gave no `timeout_seconds`, the
        delegation's `deadline` is an upper bound during the wait, and is set anew by the ALLOW.
      required: [groups, expires_at]
      properties:
        id: {type: string, description: A dry run has none.}
        groups: {type: array, items: {type: string}, description: The groups whose operators may decide.}
        expires_at: *time
    Delegation:
      type: object
      description: "`late_result` is a result that came after the end. It changed no status."
      allOf: [{$ref: "#/components/schemas/Summary"}]
      required: [sub_delegations, withheld]
      properties:
        result: {$ref: "components.yaml#/components/schemas/Result"}
        sub_delegations: {$ref: "components.yaml#/components/schemas/SubDelegations"}
        withheld: {$ref: "#/components/schemas/Withheld"}
        late_result: {$ref: "components.yaml#/components/schemas/Outcome"}
        progress: {$ref: "components.yaml#/components/schemas/Report"}
    DryRun:
      type: object
      required: [dry_run, allowed, decision, delegate, capability_id, withheld]
      properties:
        dry_run: {type: boolean}
        allowed: {type: boolean}
        decision: {$ref: "components.yaml#/components/schemas/Verdict"}
        delegate: {$ref: "components.yaml#/components/schemas/OptionalName"}
        capability_id: *name
        rule_id: {type: string}
        governance: {$ref: "components.yaml#/components/schemas/Governance"}
        approval: {$ref: "#/components/schemas/NeededApproval"}
        error: *error
        withheld: {$ref: "#/components/schemas/Withheld"}
    DelegationPage:
      type: object
      required: [delegations]
      properties:
        delegations: {type: array, items: {$ref: "#/components/schemas/Summary"}}
        next_cursor: &next {type: string,
          description: Absent on the last page. An earlier page may be short or empty.}
    Capabilities:
      type: object
      required: [capabilities, unavailable]
      properties:
        capabilities:
          type: array
          items:
            type: object
            allOf: [{$ref: "components.yaml#/components/schemas/Capability"}]
            required: [app_id]
            properties:
              app_id: *name
              left_out:
                type: object
                description: Why governance would deny every delegation of this offer by the caller.
                required: [reason_code, reason]
                properties:
                  reason_code: {enum: [CHAIN, NO_RULE, CONTEXT_TYPE, CONSENT_TIER, MODEL, DENY_RULE]}
                  reason: {type: string}
        unavailable:
          type: array
          description: The peers whose manifests are not known.
          items: {type: object, required: [app_id, message], properties: {app_id: *name, message: {type: string}}}
    Peers:
      type: object
      required: [peers, governance]
      properties:
        peers: {type: array, items: {$ref: "#/components/schemas/Peer"}}
        governance: {$ref: "#/components/schemas/Peer"}
        notify_problems: {type: array, items: {type: string},
          description: "For people: the notifications that are overdue or were given up."}
        watch:
          type: object
          description: The long poll to governance, which brings the directory, the policy and orders to stop.
          required: [state, since]
          properties:
            state: {type: string, enum: [connecting, up, down, unsupported]}
            since: *time
            last_error: {type: string}
            directory_version: {type: integer, description: Absent if no directory is in force.}
            problems: {type: array, items: {type: string}, description: Entries of the directory that cannot be used.}
    Peer:
      type: object
      required: [app_id, url, reachable, keys]
      properties:
        app_id: *name
        url: {type: string}
        source: {type: string, enum: [config, directory, both]}
        reachable: {type: [boolean, "null"],
          description: "Null until it has been called. False after no signed answer, or a signed 5xx."}
        last_contact: *time
        last_error: {type: string}
        keys:
          type: array
          items:
            type: object
            required: [fingerprint, signs]
            properties:
              fingerprint: {type: string}
              signs: {type: boolean}
              identity: {type: string, description: "For a derived key, the public key of this sidecar's identity."}
              public_key: {type: string, description: "For a derived key, the other party's public key."}
              last_received: *time
              last_sent: *time
    Task:
      type: object
      required: [delegation_id, originator, chain, capability_id, delegation_depth, deadline, attempt, can_delegate,
        context, governance, sidecar]
      properties:
        delegation_id: *id
        originator: *name
        chain: {type: array, items: *name, description: From the originator to the sender.}
        capability_id: *name
        delegation_depth: {type: integer, minimum: 1, maximum: 2}
        deadline: *time
        attempt: {type: integer, minimum: 1, description: Above 1 only for an `idempotent` capability.}
        can_delegate: {type: boolean}
        conversation_id: *id
        continues: *id
        state: {description: What the agent left in the turn that this one continues.}
        context: {$ref: "components.yaml#/components/schemas/Context"}
        governance: {$ref: "components.yaml#/components/schemas/Governance"}
        sidecar:
          type: object
          required: [url, mcp_url, token]
          properties:
            url: {type: string}
            mcp_url: {type: string}
            openai_url: {type: string, description: "The base URL for OpenAI's SDKs, if a gateway has that API."}
            anthropic_url: {type: string, description: "The base URL for Anthropic's SDKs, if a gateway has that API."}
            token: {type: string}
        traceparent: {type: string}
    Answer:
      type: object
      properties:
        status: {type: string, enum: [SUCCESS, PARTIAL, FAILED, REJECTED, INPUT_REQUIRED], default: SUCCESS}
        question: {$ref: "components.yaml#/components/schemas/Question"}
        state: {description: "Up to 256 KiB for the next turn's task. It never leaves this sidecar."}
        data: {description: "The result, which a SUCCESS must have. It is checked against the output type."}
        error: *error
        tokens:
          description: >-
            Usage as a model provider or its SDK reports it; see docs/guides/agents.md. If it is absent or cannot be
            read, and no model call was metered, the delegation costs its reservation.
    Output:
      type: object
      required: [text]
      properties: {text: {type: string}}
    OutputBreak:
      type: object
      description: The text after this event does not continue the text before it.
      required: [reason]
      properties: {reason: {type: string, enum: [lost, new_attempt, limit]}}
    Receipt:
      type: object
      description: How the task ended, which differs from the answer if that was invalid or late.
      required: [status, late]
      properties: {status: {$ref: "components.yaml#/components/schemas/End"}, error: *error, late: {type: boolean}}
    TaskSummary:
      type: object
      required: [delegation_id, originator, sender, capability_id, delegation_depth, state, status, attempt,
        result_owed, created_at, deadline]
      properties:
        delegation_id: *id
        originator: {type: string}
        sender: *name
        capability_id: {type: string}
        delegation_depth: *count
        state: {type: string, enum: [queued, started, detached, ended, refused],
          description: "`detached` follows the agent's 202."}
        status: {$ref: "#/components/schemas/Status"}
        error: *error
        attempt: *count
        result_owed: {type: boolean, description: The sender has yet to acknowledge the result.}
        created_at: *time
        deadline: *time
    TaskDetail:
      type: object
      allOf: [{$ref: "#/components/schemas/TaskSummary"}]
      properties:
        cause:
          type: string
          description: Why the last call to the agent failed or did not start. It is never sent to a peer.
        metered:
          type: object
          description: What the task's model calls have cost, over all its attempts. It is absent if there were none.
          required: [total_tokens, models, calls, forfeited_calls, calls_in_flight, report_owed]
          properties:
            total_tokens: {$ref: "components.yaml#/components/schemas/Count"}
            models: {$ref: "components.yaml#/components/schemas/Metered"}
            calls: {type: integer, description: The calls that were charged.}
            forfeited_calls: {type: integer, description: Those of them that cost their reservation.}
            calls_in_flight: {type: integer}
            report_owed: {type: boolean, description: Governance has not acknowledged these figures yet.}
    TaskPage:
      type: object
      required: [tasks]
      properties:
        tasks: {type: array, items: {$ref: "#/components/schemas/TaskSummary"}}
        next_cursor: *next
