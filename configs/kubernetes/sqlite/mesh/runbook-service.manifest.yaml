capabilities:
  - capability_id: runbook_lookup
    description: Find the runbook for each kind of gap.
    input_context_types: [{context_type: conversion_gaps, schema_version: "1.0"}]
    output_context_type: {context_type: runbooks, schema_version: "1.0"}
    idempotent: true
    run: {http: "http://127.0.0.1:9000/task", token: "file:runbook-agent.token"}
