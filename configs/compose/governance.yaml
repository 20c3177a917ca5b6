listen: 0.0.0.0:8700
store: /data/governance.db
policy: policy.yaml
local:
  listen: 0.0.0.0:8710
  token: file:/keys/governance.token
apps:
  - app_id: identity-service
    keys: [file:/keys/governance--identity-service]
  - app_id: analytics-service
    keys: [file:/keys/analytics-service--governance]
  - app_id: runbook-service
    keys: [file:/keys/governance--runbook-service]
