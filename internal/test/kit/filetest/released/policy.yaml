# yaml-language-server: $schema=schemas/policy.json
# What each app may delegate. Whatever no rule allows is denied.
# The originator's entry holds for its whole chain, sub-delegations included.
#
#   consent_tier   the highest tier of capability that it may use
#   models         the models that agents may use on its behalf
#   budget, rate   tokens and delegations per window; leave one out for no limit
#   may_delegate   its rules. With `via: [APP]`, a rule is only for sub-delegations by APP.
#
# "*", in quotes, stands for any name.
originators:
  - app_id: a
    consent_tier: 0
    models: []
    budget: {tokens: 1000000, per: 24h, default_max_tokens: 10000}
    rate: {delegations: 600, per: 1m}
    may_delegate:
      - id: echo-b
        to: b
        capabilities: [echo]
        context_types: [message]
  - app_id: b
    consent_tier: 0
    models: []
    budget: {tokens: 1000000, per: 24h, default_max_tokens: 10000}
    rate: {delegations: 600, per: 1m}
    may_delegate:
      - id: echo-a
        to: a
        capabilities: [echo]
        context_types: [message]
