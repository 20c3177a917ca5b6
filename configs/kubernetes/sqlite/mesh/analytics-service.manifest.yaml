capabilities:
  - capability_id: policy_conversion
    description: Turn access policies into IAM policy documents.
    input_context_types: [{context_type: source_policies, schema_version: "1.0"}]
    output_context_type: {context_type: conversion_state, schema_version: "1.0"}
    idempotent: true
    run: {http: "http://127.0.0.1:9000/task", token: "file:analytics-agent.token"}
