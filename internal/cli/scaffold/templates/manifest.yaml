# yaml-language-server: $schema=schemas/manifest.json
# What {app} offers to its peers. They see everything here but `run`.
capabilities:
  # A starter that needs no agent. Copy it for your own capability, and allow that in the policy.
  - capability_id: echo
    description: Answer with the message that was sent.
    # Only these context types reach the agent. The sender withholds all others.
    input_context_types:
      - context_type: message
        schema_version: "1.0"
        # With a JSON Schema, the fields that it does not name are withheld too.
        # schema:
        #   type: object
        #   required: [text]
        #   properties:
        #     text: {type: string}
    output_context_type:
      context_type: reply
      schema_version: "1.0"
    max_execution_seconds: 300
    # Each task reserves the budget's default_max_tokens, which also caps its model calls. An agent that reports no
    # tokens is charged all of them, so set 0 for one that uses no model. To set another figure:
    # max_tokens: 50000
    # true lets interrupted work run again. Leave it out if the work has side effects.
    idempotent: true
    run:
      # A command reads the task on standard input and writes {"data": ...} on standard output.
      command: [imdp, echo-agent]
      # For an agent that is a web server, remove `command` and use:
      # http: http://127.0.0.1:9000/echo
