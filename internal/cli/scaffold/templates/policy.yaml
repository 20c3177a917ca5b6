# yaml-language-server: $schema=schemas/policy.json
# What each app may delegate. Whatever no rule allows is denied.
# The originator's entry holds for its whole chain, sub-delegations included.
#
#   consent_tier   the highest tier of capability that it may use
#   models         the models that agents may use on its behalf; a sidecar's `model_gateways` enforces them
#   budget, rate   tokens and delegations per window; leave one out for no limit
#   may_delegate   its rules. With `via: [APP]`, a rule is only for sub-delegations by APP.
#
# Beside `originators`, `prices` and `budgets` limit money or tokens for each user, originator or label.
# "*", in quotes, stands for any name.
originators:
