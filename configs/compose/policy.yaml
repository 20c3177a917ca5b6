# Whatever no rule allows is denied. An originator's entry holds for its whole chain.
originators:
  - app_id: identity-service
    consent_tier: 1
    budget: {tokens: 1000000, per: 24h, default_max_tokens: 10000}
    rate: {delegations: 600, per: 1m}
    may_delegate:
      - id: convert-policies
        to: analytics-service
        capabilities: [policy_conversion]
        context_types: [source_policies]
      - id: runbooks-for-gaps
        to: runbook-service
        via: [analytics-service]
        capabilities: [runbook_lookup]
        context_types: [conversion_gaps]

  # analytics-service may export runbooks for itself, but not while it works for identity-service.
  - app_id: analytics-service
    may_delegate:
      - id: export-runbooks
        to: runbook-service
        capabilities: [runbook_export]
