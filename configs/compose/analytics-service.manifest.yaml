capabilities:
  - capability_id: policy_conversion
    description: Turn access policies into IAM policy documents that never grant more.
    input_context_types:
      - context_type: source_policies
        schema_version: "1.0"
        schema:
          type: object
          required: [account_id, region, policies]
          properties:
            account_id: {type: string}
            region: {type: string}
            # A policy is sent whole: to prune a restriction from it would widen it.
            policies: {type: array, items: {type: object}}
    output_context_type:
      context_type: conversion_state
      schema_version: "1.0"
    max_execution_seconds: 300
    # The agent uses no model, so it reports zero tokens and this reservation is handed back.
    max_tokens: 20000
    consent_tier: 1
    idempotent: true
    run:
      http: http://analytics-agent:9000/task
      token: file:/keys/analytics-agent.token
