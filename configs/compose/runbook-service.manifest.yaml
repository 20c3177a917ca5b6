x-common: &common
  output_context_type:
    context_type: runbooks
    schema_version: "1.0"
  max_execution_seconds: 300
  max_tokens: 0
  idempotent: true
  run:
    http: http://runbook-agent:9000/task
    token: file:/keys/runbook-agent.token

capabilities:
  - <<: *common
    capability_id: runbook_lookup
    description: Find the runbook for each kind of gap that a conversion left.
    input_context_types:
      - context_type: conversion_gaps
        schema_version: "1.0"
        schema:
          type: object
          required: [kinds]
          properties:
            kinds: {type: array, items: {type: string}}

  - <<: *common
    capability_id: runbook_export
    description: Hand over the whole library of runbooks.
    input_context_types: []
