originators:
  - app_id: identity-service
    rate: {delegations: 600, per: 1m}
    may_delegate:
      - {id: convert-policies, to: analytics-service, capabilities: [policy_conversion], context_types: [source_policies]}
      - {id: runbooks-for-gaps, to: runbook-service, via: [analytics-service], capabilities: [runbook_lookup], context_types: [conversion_gaps]}
